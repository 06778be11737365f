use std::time::Duration;

use weir_core::*;
use weir_model::*;

use super::both_rigs;
use crate::rig::Rig;

const MINUTE: u64 = 60;
const HUGE_BYTES: u64 = 100_000;

impl Rig {
    fn holdups(&mut self, queue: &str) -> Vec<Holdup> {
        self.run();
        self.admin(queue).holdups(HUGE_BYTES, self.now)
    }

    /// The only holdup of `q`, which must be a backlog.
    #[track_caller]
    fn unattended(&mut self) -> UnattendedBacklog {
        let [Holdup::Backlog(backlog)] = &self.holdups("q")[..] else { panic!("{:?}", self.holdups("q")) };
        backlog.clone()
    }

    #[track_caller]
    fn silent(&mut self) -> SilentConsumer {
        let [Holdup::Consumer(consumer)] = &self.holdups("q")[..] else { panic!("{:?}", self.holdups("q")) };
        consumer.clone()
    }

    /// Publishes one message a minute.
    fn trickle(&mut self, address: &str, minutes: u64) {
        for _ in 0..minutes {
            self.publish(address, 1);
            self.wait(MINUTE);
        }
    }

    fn burst(&mut self, count: usize, body_bytes: usize) {
        (0..count).for_each(|_| _ = self.send("$queue/q", &vec![0; body_bytes], &[]).unwrap());
        self.run();
    }
}

#[test]
fn a_growing_backlog_without_a_consumer_is_reported_after_ten_minutes() {
    for mut rig in both_rigs() {
        let start = rig.now;
        rig.trickle("$queue/q", 9);
        assert_eq!(rig.holdups("q"), []);
        rig.trickle("$queue/q", 1);
        rig.crash();
        let UnattendedBacklog { group, messages, bytes, since, fullness, .. } = rig.unattended();
        assert_eq!((group, messages, since, fullness), (None, 10, start, None));
        assert_eq!(bytes, rig.admin("q").report(rig.now).bytes);
        let _worker = rig.worker(1);
        assert_eq!(rig.holdups("q"), []);
    }
}

#[test]
fn a_backlog_that_has_stopped_growing_is_reported_only_if_it_is_large() {
    let mut rig = Rig::new();
    rig.burst(9_999, 0);
    rig.wait(60 * MINUTE);
    assert_eq!(rig.admin("q").holdups(u64::MAX, rig.now), []);
    rig.burst(1, 0);
    rig.wait(60 * MINUTE);
    assert_eq!(rig.admin("q").holdups(u64::MAX, rig.now).len(), 1);
}

#[test]
fn a_group_without_members_is_named_and_the_working_one_is_not() {
    let mut rig = Rig::new();
    let mut worker = rig.join("$queue/q", &[("consumer-group", "workers")]);
    let audit = rig.join("$queue/q", &[("consumer-group", "audit")]);
    rig.leave(audit);
    // It had nothing to do for most of the time that it was away.
    rig.wait(60 * MINUTE);
    let start = rig.now;
    for offset in 0..10 {
        assert_eq!(rig.holdups("q"), []);
        rig.publish("$queue/q", 1);
        rig.deliveries(&mut worker);
        rig.settle(&mut worker, offset, Outcome::Ack);
        rig.wait(MINUTE);
    }
    let backlog = rig.unattended();
    assert_eq!((backlog.group.as_deref(), backlog.messages, backlog.since), (Some("audit"), 10, start));
    rig.admin("q").pause_group("audit", true, rig.now).unwrap();
    assert_eq!(rig.holdups("q"), []);
}

#[test]
fn workers_with_an_old_and_huge_backlog_have_a_minute_to_reconnect() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(1);
    worker.window = 0;
    worker.poll(rig.now);
    rig.burst(20, 10_000);
    rig.wait(60 * MINUTE);
    assert_eq!(rig.holdups("q"), []);
    rig.leave(worker);
    for _ in ["after they leave", "after the broker restarts"] {
        rig.wait(MINUTE - 1);
        assert_eq!(rig.holdups("q"), []);
        rig.wait(1);
        assert_eq!(rig.unattended().since + Duration::from_secs(MINUTE), rig.now);
        rig.crash();
    }
}

#[test]
fn a_queue_that_plain_consumers_have_left_is_named_in_place_of_their_group() {
    let mut rig = Rig::new();
    rig.declare("q", &[]).unwrap();
    let consumer = rig.join("q", &[]);
    rig.leave(consumer);
    rig.trickle("$queue/q", 10);
    assert_eq!(rig.unattended().group, None);
}

#[test]
fn a_backlog_that_nearly_fills_a_refusing_queue_is_reported_at_once() {
    for (overflow, is_reported) in [(Overflow::Refuse, true), (Overflow::DropOldest, false)] {
        let mut rig = Rig::with(|settings| {
            (settings.defaults.retention.max_messages, settings.defaults.overflow) = (Some(10), overflow);
        });
        rig.publish("$queue/q", 7);
        rig.create_group("audit", |_| {}).unwrap();
        assert_eq!(rig.holdups("q"), []);
        rig.publish("$queue/q", 1);
        assert_eq!(rig.holdups("q").len(), usize::from(is_reported));
        if is_reported {
            assert_eq!(rig.unattended().fullness, Some(0.8));
        }
    }
}

#[test]
fn an_unnamed_group_is_not_said_to_fill_a_queue_with_what_others_have_settled() {
    let mut rig = Rig::with(|settings| settings.defaults.retention.max_messages = Some(10));
    let (mut worker, look) = (rig.worker(10), rig.join("$queue/q", &[]));
    rig.leave(look);
    rig.publish("$queue/q", 9);
    for offset in rig.offsets(&mut worker) {
        rig.settle(&mut worker, offset, Outcome::Ack);
    }
    assert_eq!(rig.holdups("q"), []);
    rig.wait(5 * MINUTE);
    rig.publish("$queue/q", 1);
    rig.wait(5 * MINUTE);
    let UnattendedBacklog { group, fullness, .. } = rig.unattended();
    assert_eq!((group.as_deref(), fullness), (Some("default"), None));
}

#[test]
fn messages_that_are_meant_to_wait_are_not_reported() {
    let mut rig = Rig::new();
    rig.declare("stream", &[("x-queue-type", "stream")]).unwrap();
    rig.declare("retries", &[("x-dead-letter-exchange", "")]).unwrap();
    for _ in 0..20 {
        rig.send("$queue/delayed", &[0; 10_000], &[("delay", "1h")]).unwrap();
        for address in ["$queue/stream", "$queue/retries", "$queue/q.dlq"] {
            rig.send(address, &[0; 10_000], &[]).unwrap();
        }
        rig.wait(MINUTE);
    }
    for queue in ["stream", "retries", "q.dlq", "delayed"] {
        assert_eq!(rig.holdups(queue), [], "{queue}");
    }
}

#[test]
fn a_consumer_that_sends_no_commands_is_reported_at_its_first_timeout() {
    let mut rig = Rig::new();
    let mut consumer = rig.commander("$queue/q", &[("consumer-group", "workers")]);
    rig.publish("$queue/q", 2);
    rig.deliveries(&mut consumer);
    rig.wait(29);
    assert_eq!(rig.holdups("q"), []);
    rig.wait(1);
    let SilentConsumer { group, client, since, symptom, .. } = rig.silent();
    assert_eq!((&*group, &*client, since, symptom), ("workers", "test", rig.now, SilenceSymptom::SendsNoCommands));

    let id = format!("q:{}", rig.offsets(&mut consumer)[0]);
    rig.command("$queue/q/$ack", &[("message-id", &id), ("group-id", "workers")]).unwrap();
    assert_eq!(rig.holdups("q"), []);
}

#[test]
fn a_long_job_is_not_reported_while_its_lease_is_extended() {
    let mut rig = Rig::new();
    let mut worker = rig.commander("$queue/q", &[("consumer-group", "workers")]);
    rig.publish("$queue/q", 2);
    rig.deliveries(&mut worker);
    for _ in 0..200 {
        rig.wait(20);
        rig.command("$queue/q/$extend", &[("message-id", "q:0"), ("group-id", "workers")]).unwrap();
        assert_eq!(rig.holdups("q"), []);
    }
}

#[test]
fn a_worker_that_overruns_its_lease_is_reported_only_once_it_seems_hung() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(1);
    rig.publish("$queue/q", 1);
    rig.deliveries(&mut worker);
    rig.wait(30);
    rig.wait(2 * MINUTE - 1);
    assert_eq!(rig.holdups("q"), []);
    rig.wait(1);
    assert_eq!(rig.silent().symptom, SilenceSymptom::Hung);
    rig.settle(&mut worker, 0, Outcome::Ack);
    assert_eq!(rig.holdups("q"), []);
}

#[test]
fn a_plain_consumer_is_reported_only_if_it_has_never_acked() {
    let mut rig = Rig::new();
    rig.declare("q", &[]).unwrap();
    let mut consumer = rig.join("q", &[]);
    rig.publish("$queue/q", 3);
    rig.deliveries(&mut consumer);
    rig.wait(30 * MINUTE - 1);
    assert_eq!(rig.holdups("q"), []);
    rig.wait(1);
    let SilentConsumer { messages, symptom, .. } = rig.silent();
    assert_eq!((messages, symptom), (3, SilenceSymptom::NeverAcks));
    rig.settle(&mut consumer, 0, Outcome::Ack);
    rig.wait(600 * MINUTE);
    assert_eq!(rig.holdups("q"), []);
}
