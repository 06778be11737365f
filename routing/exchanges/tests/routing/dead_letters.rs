//! Dead letters that meet a full backlog or a full disk.

use std::task::Waker;
use std::time::Duration;

use weir_core::{QueueRef, Settings};
use weir_model::{Content, PropertyFormat, QueueArguments, QueueSource, Time, Value};
use weir_topics::{Qos, TopicSubscriber};

use crate::rig::*;

/// The queue `q`, whose messages expire at once, and a persistent session with room for three.
struct Scene {
    rig: Rig,
    backlog: QueueRef,
    now: Time,
    _session: TopicSubscriber,
}

impl Scene {
    fn new(exchange: &str, strategy: &str) -> Self {
        let mut settings = Settings::default();
        settings.session_queues.retention.max_messages = Some(3);
        settings.session_queues.overflow = weir_model::Overflow::Refuse;
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (16 << 10, 32 << 10, 32 << 10);
        (storage.block_bytes, storage.reserve_bytes) = (4 << 10, 256 << 10);
        let rig = Rig::with(settings);
        rig.disk.set_capacity(Some(1 << 20));
        let arguments =
            [("x-dead-letter-exchange", exchange), ("x-dead-letter-strategy", strategy), ("x-message-ttl", "1")];
        rig.queue("q", QueueArguments::parse(arguments.map(|(name, text)| (name, Value::Text(text)))).unwrap());
        let (session_queues, name) = (rig.engine.session_queues(), QueueSource::parse("session").unwrap());
        session_queues.declare(&name, Some(&QueueArguments::default()), NOW).unwrap();
        let backlog = session_queues.queue(&name).unwrap();
        let mut session = rig.topics.persistent_subscriber(backlog.clone(), Qos::AtLeastOnce);
        session.subscribe("#", Qos::AtLeastOnce.into()).unwrap();
        Self { rig, backlog, now: NOW, _session: session }
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.rig.workers.run_until_idle(self.now).unwrap();
        }
    }

    /// Returns how many of them were accepted.
    fn send(&mut self, count: usize) -> u64 {
        let is_accepted = |_: &usize| {
            let mut publisher = self.rig.engine.publisher(Waker::noop().clone(), "test");
            publisher.push("q", Content::new(PropertyFormat::Amqp091, b"", &[0; 1000]), [], (), self.now);
            let is_accepted = publisher.flush(self.now).1.all(|((), result)| result.is_ok());
            self.wait(1);
            is_accepted
        };
        (0..count).filter(is_accepted).count() as u64
    }

    /// Empties the backlog once a second, and returns how much it had in all.
    fn receive(&mut self, seconds: u64) -> u64 {
        let name = self.backlog.name().clone();
        let take = |_| {
            self.wait(1);
            let taken =
                self.rig.engine.session_queues().purge(&QueueSource::parse(name.as_str()).unwrap(), self.now).unwrap();
            assert!(taken.messages <= 3);
            taken.messages
        };
        (0..seconds).map(take).sum()
    }

    fn dropped(&self) -> u64 {
        self.rig.engine.admin().queue("q").unwrap().report(self.now).totals.dropped
    }
}

#[test]
fn at_least_once_they_wait_for_room_in_a_backlog() {
    let mut scene = Scene::new("amq.topic", "at-least-once");
    assert_eq!((scene.send(10), scene.receive(5), scene.dropped()), (10, 10, 0));
}

#[test]
fn at_most_once_those_that_a_backlog_refuses_are_counted() {
    let mut scene = Scene::new("amq.topic", "at-most-once");
    assert_eq!((scene.send(10), scene.receive(5), scene.dropped()), (10, 3, 7));
}

#[test]
fn those_that_fill_the_disk_can_be_given_a_route_and_then_reach_a_backlog() {
    let mut scene = Scene::new("dlx", "at-least-once");
    let accepted = scene.send(800);
    assert!(!scene.rig.engine.has_disk_space());
    scene.rig.declare("dlx", durable(ExchangeKind::Fanout));
    scene.rig.bind("dlx", Exchange("amq.topic"), "");
    assert_eq!(scene.receive(accepted), accepted);
}
