//! Limits on what a queue holds.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;
use weir_model::{Content, Filter, Message, Mode, Outcome, Overflow, PropertyFormat, QueueSource, Refusal, Retention};

use crate::counters::counting;
use crate::rig::{NONE, Rig, seeded};

const ENVELOPE_BYTES: u64 = 12;

fn limited(tiny: bool, mode: Mode, overflow: Option<Overflow>, limit: impl FnOnce(&mut Retention)) -> Rig {
    Rig::with_queue(tiny, |own| {
        (own.mode, own.overflow) = (Some(mode), overflow);
        let mut retention = Retention::default();
        limit(&mut retention);
        own.set_retention(retention);
    })
}

#[test]
fn a_stream_drops_its_oldest_and_a_removed_offset_starts_at_the_first_held() {
    for tiny in [false, true] {
        let mut rig = limited(tiny, Mode::Stream, Some(Overflow::Refuse), |it| it.max_messages = Some(20));
        rig.publish("$queue/q", 50);
        rig.crash();
        let mut reader = rig.join("q", &[("stream-offset", "3")]);
        assert_eq!(rig.offsets(&mut reader), Vec::from_iter(30..50));
    }
}

#[test]
fn age_applies_on_an_idle_queue_and_after_a_restart() {
    for (tiny, mode) in [(false, Mode::Stream), (true, Mode::Stream), (true, Mode::Classic)] {
        let mut rig = limited(tiny, mode, None, |it| it.max_age = Some(Duration::from_secs(100)));
        for _ in 0..30 {
            rig.publish("$queue/q", 1);
            rig.wait(1);
        }
        rig.wait(69);
        for held in (0..=30).rev() {
            assert_eq!(rig.held("q"), held);
            if held == 20 {
                rig.crash();
            }
            rig.wait(1);
        }
    }
}

#[test]
fn a_full_classic_queue_refuses_until_something_is_settled() {
    let two_jobs = 2 * (ENVELOPE_BYTES + 3);
    for (max_messages, max_bytes) in [(Some(2), None), (None, Some(two_jobs))] {
        let mut rig =
            limited(false, Mode::Classic, None, |it| (it.max_messages, it.max_bytes) = (max_messages, max_bytes));
        let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
        let content = Content::new(PropertyFormat::Mqtt, b"", b"job");
        ["$queue/other", "q", "q", "q"].iter().for_each(|address| publisher.push(address, content, [], (), rig.now));
        let results: Vec<_> = publisher.flush(rig.now).1.map(|((), result)| result).collect();
        assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(Refusal::QueueFull("q".into()))]);

        let mut worker = rig.worker(1);
        rig.deliveries(&mut worker);
        rig.settle(&mut worker, 0, Outcome::Ack);
        rig.publish("q", 1);
        assert_eq!(rig.contents(), [1, 2]);
    }
}

#[test]
fn a_publish_can_be_checked_and_then_withdrawn_or_insisted_on() {
    let mut rig = limited(false, Mode::Classic, None, |it| it.max_messages = Some(2));
    rig.publish("$queue/q", 1);
    let (now, queue) = (rig.now, [rig.engine.queue(&QueueSource::parse("q").unwrap()).unwrap()]);
    let (full, job) =
        (Refusal::QueueFull("q".into()), Message::new("", Content::new(PropertyFormat::Mqtt, b"", b"job")));
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    publisher.push_routed(&job, &queue, ());
    assert_eq!(publisher.check_last(now), Ok(()));
    publisher.push_routed(&job, &queue, ());
    assert_eq!(publisher.check_last(now), Err(full.clone()));
    publisher.withdraw(full.clone());
    assert_eq!(publisher.backlog(&queue[0], &job, now).fullness, 1.5);
    publisher.push_routed(&job, &queue, ());
    publisher.exempt_from_limits();
    assert_eq!(Vec::from_iter(publisher.flush(now).1.map(|((), result)| result)), [Ok(()), Err(full), Ok(())]);
    assert_eq!(rig.contents(), [0, 1, 2]);
}

#[test]
fn dropping_what_a_group_owes_is_counted_and_takes_it_from_every_stage() {
    counting(|counter| {
        let mut rig = limited(false, Mode::Classic, Some(Overflow::DropOldest), |it| it.max_messages = Some(3));
        let mut worker = rig.worker(3);
        rig.publish("q", 2);
        rig.deliveries(&mut worker);
        worker.window = 0;
        rig.settle(&mut worker, 1, Outcome::Nack);
        let mut other = rig.worker(1);
        rig.publish("q", 4);
        assert_eq!(counter("weir_messages_dropped_total{limit}"), 3);

        rig.settle(&mut worker, 0, Outcome::Nack);
        rig.leave(worker);
        other.inbox.clear();
        rig.leave(other);
        let mut fresh = rig.worker(9);
        assert_eq!(rig.offsets(&mut fresh), [3, 4, 5]);
    });
}

#[test]
fn a_stream_counts_only_what_a_classic_group_owed() {
    counting(|counter| {
        let mut rig = limited(false, Mode::Stream, None, |it| it.max_messages = Some(1));
        rig.publish("q", 3);
        assert_eq!(counter("weir_messages_dropped_total{limit}"), 0);
        let worker = rig.join("$queue/q", &[("consumer-group", "workers"), ("mode", "classic")]);
        rig.leave(worker);
        rig.publish("q", 2);
        assert_eq!(counter("weir_messages_dropped_total{limit}"), 2);
    });
}

#[test]
fn a_worker_whose_message_is_dropped_gets_the_next_at_once() {
    let mut rig = limited(false, Mode::Classic, Some(Overflow::DropOldest), |it| it.max_messages = Some(2));
    let mut worker = rig.commander("$queue/q", &[("prefetch", "1")]);
    rig.publish("q", 2);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.publish("q", 1);
    assert_eq!(rig.offsets(&mut worker), [1]);
}

#[test]
fn an_idle_stream_does_not_keep_reading_its_first_block_for_its_age() {
    counting(|counter| {
        let mut rig = limited(true, Mode::Stream, None, |it| it.max_age = Some(Duration::from_secs(100)));
        rig.settings.storage.cache_bytes = 0;
        rig.publish("q", 1);
        rig.wait(90);
        rig.publish("q", 30);
        rig.crash();
        (0..50).for_each(|_| rig.wait(1));
        assert_eq!((rig.held("q"), counter("weir_blocks_read_total")), (30, 1));
    });
}

#[test]
fn an_argument_drops_the_head_counting_as_rabbitmq_does() {
    for limit in [("x-max-length", "2"), ("x-max-length-bytes", "6")] {
        let mut rig = Rig::new();
        rig.declare("q", &[limit]).unwrap();
        let mut plain = rig.join("q", &[("prefetch", "1")]);
        rig.publish("q", 1);
        assert_eq!(rig.offsets(&mut plain), [0]);
        rig.crash();
        let mut plain = rig.join("q", &[("prefetch", "1")]);
        rig.deliveries(&mut plain);
        rig.publish("q", 4);
        assert_eq!(rig.contents(), [0, 3, 4]);
    }
}

#[test]
fn a_member_with_room_gets_what_a_limit_would_drop() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-max-length", "1")]).unwrap();
    let mut plain = rig.join("q", &[]);
    rig.publish("q", 5);
    assert_eq!(rig.offsets(&mut plain), [0, 1, 2, 3, 4]);
}

#[test]
fn an_argument_can_ask_for_refusal() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-max-length", "0"), ("x-overflow", "reject-publish")]).unwrap();
    assert!(matches!(rig.send("q", b"", &[]), Err(Refusal::RejectPublish(_))));
    assert_eq!(rig.contents(), NONE);
}

#[test]
fn stored_topics_become_keys() {
    let mut rig = Rig::with_queue(false, |own| {
        own.topics = Some(["sensors/#", "+/alarm"].map(|it| Filter::parse(it).unwrap()).into())
    });
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    for topic in ["sensors/alarm", "other", "$SYS/alarm", "hall/alarm"] {
        publisher.push_topic(topic, Content::new(PropertyFormat::Mqtt, b"", b""), (), rig.now);
    }
    let (lsn, results) = publisher.flush(rig.now);
    assert!(lsn > rig.engine.committed() && results.filter(|((), result)| result.is_ok()).count() == 4);
    let mut worker = rig.worker(9);
    let keys: Vec<_> = rig.deliveries(&mut worker).iter().map(|it| it.message().key().to_owned()).collect();
    assert_eq!(keys, ["sensors/alarm", "hall/alarm"]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_byte_limit_keeps_exactly_the_newest_that_fit_wherever_they_are(
        sizes in prop::collection::vec((0..90usize, 0..20u8), 1..80),
        limit in 1..1500u64,
    ) {
        let mut rig = limited(true, Mode::Stream, None, |it| it.max_bytes = Some(limit));
        let mut expected = VecDeque::new();
        for (offset, (size, luck)) in (0..).zip(sizes) {
            rig.send("q", &vec![0; size], &[]).unwrap();
            rig.run();
            if luck == 0 {
                rig.crash();
            }
            expected.push_back((offset, ENVELOPE_BYTES + size as u64));
            while expected.iter().map(|(_, bytes)| bytes).sum::<u64>() > limit {
                expected.pop_front();
            }
            prop_assert_eq!(rig.held("q"), expected.len() as u64);
        }
        prop_assert_eq!(rig.contents(), expected.iter().map(|&(offset, _)| offset).collect::<Vec<u64>>());
    }
}
