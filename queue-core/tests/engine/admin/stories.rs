//! What has happened to one message, and what the broker says once it no longer knows.

use weir_core::MessageStatus::*;
use weir_core::*;
use weir_model::*;

use super::EVERYTHING;
use crate::rig::Rig;

impl Rig {
    fn story(&mut self, queue: &str, offset: u64) -> MessageStory {
        self.run();
        self.admin(queue).story(Offset(offset), self.now).unwrap()
    }

    /// Each event's kind, and whatever it has of a reason and another message.
    fn told(&mut self, offset: u64) -> Vec<String> {
        let line = |StoryEvent { kind, reason, other, .. }| {
            let other = other.map(|(queue, offset)| queue.message_id(offset));
            Vec::from_iter([kind.to_string()].into_iter().chain(reason).chain(other)).join(" ")
        };
        self.story("q", offset).events.into_iter().map(line).collect()
    }
}

#[test]
fn each_attempt_has_its_worker_and_reason_and_a_redrive_links_both_ids() {
    let mut rig = Rig::with_queue(false, |own| own.max_delivery_count = Some(3));
    let mut first = rig.commander("$queue/q", &[("consumer-group", "workers")]);
    rig.publish("$queue/q", 1);
    rig.offsets(&mut first);
    rig.command("$queue/q/$nack", &[("message-id", "q:0"), ("group-id", "workers"), ("reason", "busy")]).unwrap();
    rig.offsets(&mut first);
    rig.lose(first);
    let mut second = rig.try_join("$queue/q", &[("consumer-group", "workers")], |it| it.client = "second").unwrap();
    rig.offsets(&mut second);
    rig.wait(31);
    rig.admin("q.dlq").redrive(&DeadLetterSelection::new(EVERYTHING), rig.now).unwrap();

    let attempts = ["delivered", "nacked busy", "delivered", "worker-lost", "delivered", "timed-out"];
    assert_eq!(
        rig.told(0),
        [&["stored"][..], &attempts, &["dead-lettered max-deliveries q.dlq:0", "redriven q:1"]].concat()
    );
    let MessageStory { events, groups, is_complete, .. } = rig.story("q", 0);
    let workers = Vec::from_iter(events.iter().filter_map(|event| event.worker.as_deref()));
    assert_eq!(workers, ["test", "test", "test", "test", "second", "second"]);
    assert_eq!(events[6].at.since(events[0].at).as_secs(), 31);
    assert_eq!((&groups[0].status, groups[0].deliveries, is_complete), (&Redriven, 3, true));
    assert_eq!(rig.told(1), ["stored", "redriven-from q:0"]);
}

#[test]
fn one_group_keeps_its_ack_when_the_others_lose_the_message() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(1);
    ["audit", "search"].into_iter().for_each(|name| _ = rig.create_group(name, |_| {}).unwrap());
    rig.publish("$queue/q", 1);
    rig.offsets(&mut worker);
    rig.settle(&mut worker, 0, Outcome::Ack);
    rig.admin("q").seek_group("search", StartPosition::Next, rig.now).unwrap();
    rig.admin("q").purge(rig.now);
    rig.create_group("late", |_| {}).unwrap();
    assert_eq!(rig.statuses(0), [Removed, BeforeGroup, Skipped, Settled]);
    rig.crash();
    assert_eq!(rig.statuses(0), [Unknown, Unknown, Unknown, Unknown]);
    assert!(!rig.story("q", 0).is_complete);
}

#[test]
fn a_dead_letter_is_found_after_a_restart_and_a_discard_is_no_ack() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(2);
    rig.publish("$queue/q", 2);
    rig.offsets(&mut worker);
    [0, 1].into_iter().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Reject(None)));
    rig.admin("q.dlq").discard(&DeadLetterSelection::new(Offset(0)..Offset(1)), rig.now).unwrap();
    assert_eq!(rig.statuses(0), [Discarded]);
    rig.crash();
    assert_eq!([rig.statuses(0), rig.statuses(1)], [[Unknown], [Dead { letter: Some(Offset(1)) }]]);
}

#[test]
fn a_message_that_expires_into_an_exchange_is_dead_for_its_group() {
    let mut rig = Rig::new();
    let route = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "late")];
    rig.declare("late", &[]).unwrap();
    rig.declare("q", &[&route[..], &[("x-message-ttl", "1000")]].concat()).unwrap();
    rig.create_group("workers", |_| {}).unwrap();
    rig.publish("$queue/q", 1);
    rig.wait(2);
    assert_eq!(rig.told(0), ["stored", "removed expired", "dead-lettered expired late:0"]);
    assert_eq!(rig.statuses(0), [Dead { letter: None }]);
}

#[test]
fn a_commit_settles_only_what_a_stream_group_has_read() {
    let mut rig = Rig::with_queue(false, |own| own.mode = Some(Mode::Stream));
    rig.publish("$queue/q", 3);
    let options = [("consumer-group", "readers"), ("auto-commit", "false")];
    rig.create_group("readers", |_| {}).unwrap();
    let mut reader = rig.commander("$queue/q", &[&options[..], &[("stream-offset", "1")]].concat());
    assert_eq!(rig.offsets(&mut reader), [1, 2]);
    rig.command("$queue/q/$commit", &[("offset", "1"), ("group-id", "readers")]).unwrap();
    rig.leave(reader);
    assert_eq!([rig.statuses(0), rig.statuses(1)], [[Unknown], [Settled]]);
}

#[test]
fn a_purge_of_a_stream_is_blamed_only_for_what_a_group_was_to_get() {
    let mut rig = Rig::with_queue(false, |own| own.mode = Some(Mode::Stream));
    rig.create_group("all", |_| {}).unwrap();
    rig.create_group("europe", |new| new.filter = Some("eu/#")).unwrap();
    rig.publish("$queue/q/us", 1);
    rig.admin("q").purge(rig.now);
    rig.create_group("late", |_| {}).unwrap();
    assert_eq!(rig.statuses(0), [Removed, Unknown, BeforeGroup]);
    assert_eq!(rig.story("q", 0).groups[0].reason.as_deref(), Some("purge"));
}

#[test]
fn a_dead_letter_is_found_among_many_and_its_purge_is_told() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(600);
    rig.publish("$queue/q", 601);
    rig.offsets(&mut worker);
    (0..600).rev().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Reject(None)));
    rig.crash();
    let letters = [0, 343, 344, 599].map(|offset| match rig.statuses(offset)[..] {
        [Dead { letter: Some(letter) }] => rig.story("q.dlq", letter.0).message.unwrap().dead_letter().unwrap().offset,
        _ => None,
    });
    assert_eq!(letters, [0, 343, 344, 599].map(|offset| Some(Offset(offset))));

    let mut worker = rig.worker(1);
    rig.offsets(&mut worker);
    rig.settle(&mut worker, 600, Outcome::Reject(None));
    rig.run();
    rig.admin("q.dlq").purge(rig.now);
    assert_eq!((rig.statuses(600), rig.told(600).pop().unwrap()), (vec![Discarded], "discarded purge".into()));
}

#[test]
fn a_busy_queue_forgets_its_old_acks_and_not_its_failures() {
    let mut rig = Rig::new();
    rig.engine.set_memory_budget(64 << 10, || 0);
    let mut worker = rig.worker(1);
    for offset in 0..200 {
        rig.publish("$queue/q", 1);
        rig.offsets(&mut worker);
        rig.settle(&mut worker, offset, if offset == 1 { Outcome::Reject(Some("bad".into())) } else { Outcome::Ack });
    }
    assert_eq!([rig.statuses(0), rig.statuses(199)], [[Unknown], [Settled]]);
    assert_eq!(rig.told(1), ["rejected bad", "dead-lettered rejected q.dlq:0"]);
    assert_eq!([1, 199].map(|offset| rig.story("q", offset).is_complete), [false, true]);
}
