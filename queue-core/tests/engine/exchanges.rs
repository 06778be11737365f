//! Expiry, and dead letters that go through an exchange.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use weir_core::*;
use weir_model::*;

use crate::counters::counting;
use crate::rig::{NONE, Rig, properties, tiny_storage};

const TO_DEAD: [(&str, &str); 2] = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")];

fn send_for(rig: &mut Rig, seconds: Option<u64>) {
    let mut content = Content::new(PropertyFormat::Mqtt, b"", b"job");
    content.time_to_live = seconds.map(Duration::from_secs);
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    publisher.push("$queue/q", content, [], (), rig.now);
    publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
    rig.run();
}

fn with_dead_letters(tiny: bool, arguments: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
    rig.declare("dead", &[]).unwrap();
    rig.declare("q", &[arguments, &TO_DEAD].concat()).unwrap();
    rig
}

/// Each dead letter's deaths, as queue, reason and count.
fn deaths(rig: &mut Rig) -> Vec<String> {
    let mut reader = rig.join("dead", &[]);
    let describe = |death: &DeathRecord| format!("{} {} {}", death.queue.as_str(), death.reason.as_str(), death.count);
    let letters = rig.deliveries(&mut reader);
    letters.iter().map(|it| it.message().deaths().iter().map(describe).collect::<Vec<_>>().join(", ")).collect()
}

#[test]
fn a_short_time_to_live_does_not_wait_behind_a_long_one() {
    for tiny in [false, true] {
        counting(|counter| {
            let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
            (0..30).for_each(|offset| send_for(&mut rig, [None, Some(60), Some(10)][offset % 3]));
            rig.crash();
            rig.wait(9);
            assert_eq!(rig.held("q"), 30);
            rig.wait(1);
            assert_eq!(rig.contents(), Vec::from_iter((0..30).filter(|offset| offset % 3 < 2)));
            rig.wait(50);
            assert_eq!((rig.held("q"), counter("weir_messages_dropped_total{expired}")), (10, 20));
        });
    }
}

#[test]
fn a_message_that_is_out_expires_only_if_it_comes_back() {
    let mut rig = with_dead_letters(false, &[("x-message-ttl", "0")]);
    let mut plain = rig.join("q", &[("prefetch", "1")]);
    rig.publish("q", 2);
    assert_eq!(rig.offsets(&mut plain), [0]);
    rig.wait(1);
    assert_eq!(rig.held("dead"), 1);
    rig.settle(&mut plain, 0, Outcome::Nack);
    assert_eq!(rig.offsets(&mut plain), NONE);
    rig.wait(1);
    assert_eq!(deaths(&mut rig), ["q expired 1"; 2]);
}

#[test]
fn a_message_expires_while_it_waits_for_a_slow_connection() {
    let mut rig = with_dead_letters(false, &[]);
    let mut slow = rig.join("q", &[]);
    assert_eq!(rig.offsets(&mut slow), NONE);
    for seconds in [None, None, None, Some(1), Some(60)] {
        send_for(&mut rig, seconds);
    }
    // It takes one message at a time, and often enough to keep the others.
    for _ in 0..4 {
        rig.now = rig.now + Duration::from_millis(900);
        rig.run();
        slow.consumer.poll(rig.now, DeliveryCredit { messages: 10, bytes: 1 }, &mut slow.inbox);
    }
    assert_eq!(rig.offsets(&mut slow), [0, 1, 2, 4]);
    rig.wait(1);
    assert_eq!(deaths(&mut rig), ["q expired 1"]);
}

#[test]
fn every_way_of_dying_reaches_the_exchange_from_memory_or_disk() {
    for tiny in [false, true] {
        let mut rig = with_dead_letters(tiny, &[("x-max-length", "20"), ("x-delivery-limit", "1")]);
        (0..21).for_each(|_| send_for(&mut rig, Some(100)));
        let mut plain = rig.join("q", &[("prefetch", "1")]);
        for (offset, outcome) in [(1, Outcome::Reject(None)), (2, Outcome::Nack), (2, Outcome::Nack)] {
            assert_eq!(rig.offsets(&mut plain), [offset]);
            rig.settle(&mut plain, offset, outcome);
        }
        rig.crash();
        rig.wait(100);
        // Each time that dead letters fill the tiny tail, the rest wait for a checkpoint and the next tick.
        (0..5).for_each(|_| rig.wait(1));
        let expected = [&["q maxlen 1", "q rejected 1", "q delivery_limit 1"][..], &["q expired 1"; 18]].concat();
        assert_eq!((deaths(&mut rig), rig.held("q.dlq")), (expected.iter().map(|it| it.to_string()).collect(), 0));
    }
}

#[test]
fn a_refused_publish_can_be_dead_lettered_too() {
    let mut rig = with_dead_letters(false, &[("x-max-length", "0"), ("x-overflow", "reject-publish-dlx")]);
    assert!(matches!(rig.send("q", b"", &[]), Err(Refusal::RejectPublish(_))));
    assert_eq!(deaths(&mut rig), ["q maxlen 1"]);
}

#[test]
fn a_cycle_ends_unless_a_consumer_rejects_along_it() {
    let back_to_q = [("x-message-ttl", "1000"), TO_DEAD[0], ("x-dead-letter-routing-key", "q")];
    let mut rig = Rig::new();
    rig.declare("dead", &back_to_q).unwrap();
    rig.declare("q", &[TO_DEAD[0], TO_DEAD[1], ("x-message-ttl", "1000")]).unwrap();
    rig.publish("q", 1);
    (0..2).for_each(|_| rig.wait(1));
    assert_eq!((rig.held("q"), rig.held("dead")), (0, 0));

    let mut plain = rig.join("q", &[]);
    rig.publish("q", 1);
    for offset in 1..=50 {
        assert_eq!(rig.offsets(&mut plain), [offset]);
        rig.settle(&mut plain, offset, Outcome::Reject(None));
        rig.wait(1);
    }
    let counts: Vec<_> =
        rig.deliveries(&mut plain)[0].message().deaths().iter().map(|it| (it.reason, it.count)).collect();
    assert_eq!(counts, [(XDeathReason::Expired, 50), (XDeathReason::Rejected, 50)]);
}

/// A fanout exchange `dlx`, which counts how often it is asked.
#[derive(Default)]
pub(crate) struct Bindings(pub Mutex<Vec<QueueRef>>, pub AtomicUsize);

impl DeadLetterRouter for Bindings {
    fn route(&self, virtual_host: &str, route: ExchangeRoute<'_>, _: &Message, _: Time) -> DeadLetterRoute {
        assert_eq!((virtual_host, route), ("/", ExchangeRoute { exchange: "dlx", routing_key: "q" }));
        self.1.fetch_add(1, SeqCst);
        DeadLetterRoute {
            queues: self.0.lock().unwrap().iter().map(|queue| (queue.clone(), None)).collect(),
            topic: None,
        }
    }

    fn publish_to_subscribers(
        &self,
        _: &str,
        _: &Message,
        _: ForwardLimits,
        _: Time,
    ) -> Result<DeadLetterFanOut, Refusal> {
        unreachable!("it routes to no topic")
    }

    fn queue_deleted(&self, queue: &QueueRef) {
        self.0.lock().unwrap().retain(|bound| bound != queue);
    }
}

#[test]
fn a_groups_dead_letter_falls_back_to_the_dlq_when_the_exchange_routes_nowhere() {
    let (mut rig, bindings, dead) = (Rig::new(), Arc::new(Bindings::default()), QueueSource::parse("dead").unwrap());
    rig.engine.set_router(Arc::downgrade(&bindings) as _);
    rig.declare("dead", &[]).unwrap();
    rig.declare("q", &[("x-dead-letter-exchange", "dlx")]).unwrap();
    bindings.0.lock().unwrap().push(rig.engine.queue(&dead).unwrap());
    let (mut worker, mut plain, mut reader) = (rig.worker(9), rig.join("q", &[]), rig.join("dead", &[]));
    rig.publish("q", 2);
    assert_eq!((rig.offsets(&mut worker).len(), rig.offsets(&mut plain).len()), (2, 2));
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    assert_eq!(properties(&rig.deliveries(&mut reader)[0])["dead-letter-group"], "workers");

    rig.engine.delete(&dead, DeleteConditions::default(), rig.now).unwrap();
    assert!(bindings.0.lock().unwrap().is_empty());
    [&mut worker, &mut plain].into_iter().for_each(|member| rig.settle(member, 1, Outcome::Reject(None)));
    assert_eq!(rig.held("q.dlq"), 1);
}

#[test]
fn two_full_queues_that_push_each_others_messages_out_come_to_rest() {
    counting(|counter| {
        let mut rig = Rig::new();
        for (name, other) in [("a", "b"), ("b", "a")] {
            rig.declare(name, &[("x-max-length", "5000"), TO_DEAD[0], ("x-dead-letter-routing-key", other)]).unwrap();
            (0..5000).for_each(|_| _ = rig.send(name, b"job", &[]).unwrap());
        }
        rig.publish("a", 1);
        assert_eq!((rig.held("a"), rig.held("b"), counter("weir_messages_dropped_total{cycle}")), (5000, 5000, 1));
    });
}

#[test]
fn an_expired_backlog_is_dead_lettered_no_faster_than_checkpoints_make_room() {
    let mut rig = with_dead_letters(true, &[("x-message-ttl", "1000")]);
    rig.publish("q", 200);
    rig.now = rig.now + Duration::from_secs(2);
    for _ in 0..500 {
        for worker in [&mut rig.workers.timers, &mut rig.workers.loaders[0], &mut rig.workers.log] {
            worker.step(rig.now, Waker::noop()).unwrap();
        }
    }
    assert!(rig.engine.declare(&QueueSource::parse("dead").unwrap(), None, rig.now).unwrap().messages < 20);
    (0..100).for_each(|_| rig.wait(1));
    assert_eq!(rig.held("dead"), 200);
}
