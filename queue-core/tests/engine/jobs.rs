//! Ordering keys, delays, backoff, extension and deduplication: the cases that the model does not reach.

use std::task::Waker;
use std::time::Duration;

use weir_core::RetryPolicy;
use weir_model::{Content, Outcome, PropertyFormat, QueueSource};

use crate::counters::counting;
use crate::rig::{Member, NONE, Rig, tiny_storage};

const FIRST: [(&str, &str); 2] = [("message-id", "q:0"), ("group-id", "workers")];

/// How many milliseconds pass, in steps of ten, before the member is delivered something.
fn next_delivery_after(rig: &mut Rig, member: &mut Member) -> u64 {
    let has_come = |&waited: &u64| {
        rig.pass(if waited == 0 { 0 } else { 10 });
        !rig.deliveries(member).is_empty()
    };
    (0..60_000).step_by(10).find(has_come).unwrap()
}

#[test]
fn delayed_messages_come_on_time_in_any_order_from_memory_or_disk() {
    for (tiny, crash_at) in [(false, None), (true, None), (true, Some(4500))] {
        let mut rig = Rig::with(|settings| _ = tiny.then(|| tiny_storage(settings)));
        let (start, delay) = (rig.now, |offset: u64| 1000 + offset * 37 % 100 * 100);
        (0..100).for_each(|offset| rig.publish_job(&[("delay", &delay(offset).to_string())]));
        let (mut plain, mut delivered) = (rig.join("q", &[]), 0);
        for elapsed in (10..11_500).step_by(10) {
            rig.pass(10);
            if crash_at == Some(elapsed) {
                // A checkpoint is taken while some messages are nearly due.
                rig.publish("$queue/other", 30);
                rig.crash();
                plain = rig.join("q", &[]);
            }
            for offset in rig.offsets(&mut plain) {
                let late = rig.now.since(start).as_millis() as u64 - delay(offset);
                assert!((1..=20).contains(&late), "{offset} is {late} ms late");
                rig.settle(&mut plain, offset, Outcome::Ack);
                delivered += 1;
            }
        }
        assert_eq!(delivered, 100);
    }
}

#[test]
fn waiting_messages_are_not_read_and_hold_up_neither_ready_ones_nor_a_stream_group() {
    counting(|counter| {
        let mut rig = Rig::with(tiny_storage);
        (0..100).for_each(|_| rig.publish_job(&[("delay", "365days")]));
        let mut plain = rig.join("q", &[]);
        rig.publish_job(&[]);
        rig.wait(364 * 24 * 3600);
        assert_eq!((rig.offsets(&mut plain), counter("weir_blocks_read_total")), (vec![100], 0));
        assert_eq!((rig.held("q"), rig.contents().len()), (0, 101));
        rig.wait(24 * 3600 + 1);
        assert_eq!(rig.offsets(&mut plain), Vec::from_iter(0..100));
    });
}

#[test]
fn backoff_grows_to_its_maximum_with_a_little_jitter() {
    let mut rig = Rig::with(|settings| {
        settings.defaults.retry = RetryPolicy::BACKOFF;
        settings.defaults.retry.max_backoff = Duration::from_secs(3);
    });
    let mut worker = rig.worker(1);
    rig.publish_job(&[]);
    rig.deliveries(&mut worker);
    for expected in [1000..=1210, 2000..=2410, 3000..=3010, 3000..=3010] {
        rig.settle(&mut worker, 0, Outcome::Nack);
        let waited = next_delivery_after(&mut rig, &mut worker);
        assert!(expected.contains(&waited), "{waited} ms");
    }
}

#[test]
fn a_nack_command_may_name_its_delay() {
    let mut rig = Rig::new();
    let mut worker = rig.commander("$queue/q", &[("consumer-group", "workers")]);
    rig.publish_job(&[]);
    rig.deliveries(&mut worker);
    assert!(rig.command("$queue/q/$nack", &[FIRST[0], FIRST[1], ("delay", "soon")]).is_err());
    rig.command("$queue/q/$nack", &[FIRST[0], FIRST[1], ("x-delay", "2s")]).unwrap();
    assert_eq!(next_delivery_after(&mut rig, &mut worker), 2010);
}

#[test]
fn a_key_is_freed_when_its_message_is_dropped() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(9);
    rig.publish_job(&[("ordering-key", "k"), ("delay", "1h")]);
    rig.publish_job(&[("ordering-key", "k")]);
    assert_eq!(rig.offsets(&mut worker), NONE);
    rig.engine.purge(&QueueSource::parse("q").unwrap(), rig.now).unwrap();
    rig.publish_job(&[("ordering-key", "k")]);
    assert_eq!(rig.offsets(&mut worker), [2]);
}

#[test]
fn a_priority_does_not_overtake_within_a_key() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-max-priority", "9")]).unwrap();
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    for (priority, key) in [(0, Some("k")), (9, Some("k")), (1, None)] {
        let mut content = Content::new(PropertyFormat::Mqtt, b"", b"job");
        content.priority = priority;
        publisher.push("$queue/q", content, key.map(|key| ("ordering-key", weir_model::Value::Text(key))), (), rig.now);
    }
    assert_eq!(publisher.flush(rig.now).1.count(), 3);
    let mut worker = rig.worker(9);
    assert_eq!(rig.offsets(&mut worker), [2, 0]);
}

#[test]
fn a_dead_letter_has_no_key_and_no_dedup_id() {
    let mut rig = Rig::new();
    let mut workers = [rig.worker(9), rig.join("$queue/q", &[("consumer-group", "audit")])];
    rig.publish_job(&[("ordering-key", "k"), ("dedup-id", "1")]);
    for worker in &mut workers {
        rig.deliveries(worker);
        rig.settle(worker, 0, Outcome::Reject(None));
    }
    let mut reader = rig.join("q.dlq", &[]);
    assert_eq!(rig.offsets(&mut reader), [0, 1]);
}

#[test]
fn a_repeat_is_confirmed_no_sooner_than_the_first() {
    let mut rig = Rig::new();
    let [first, repeat] = [(); 2].map(|()| rig.send("$queue/q", b"job", &[("dedup-id", "1")]).unwrap());
    assert!(repeat >= first && first > rig.engine.committed());
    assert_eq!(rig.held("q"), 1);
}

#[test]
fn the_oldest_ids_make_room_and_are_counted() {
    counting(|counter| {
        let mut rig = Rig::with(|settings| settings.defaults.dedup_max_ids = 2);
        ["1", "2", "3", "3", "2", "1"].into_iter().for_each(|id| rig.publish_job(&[("dedup-id", id)]));
        assert_eq!((rig.held("q"), counter("weir_repeats_total"), counter("weir_dedup_ids_evicted_total")), (4, 2, 2));
    });
}

#[test]
fn members_coming_and_going_hold_up_no_key_but_the_one_that_is_out() {
    let mut rig = Rig::new();
    let mut first = rig.worker(1);
    ["a", "a", "b", "b"].into_iter().for_each(|key| rig.publish_job(&[("ordering-key", key)]));
    assert_eq!(rig.offsets(&mut first), [0]);

    let mut second = rig.worker(9);
    assert_eq!(rig.offsets(&mut second), [2]);
    rig.settle(&mut second, 2, Outcome::Ack);
    assert_eq!(rig.offsets(&mut second), [3]);

    rig.leave(first);
    assert_eq!(rig.offsets(&mut second), [0]);
    rig.settle(&mut second, 0, Outcome::Ack);
    assert_eq!(rig.offsets(&mut second), [1]);
}

#[test]
fn a_delivered_message_is_not_delayed_again_by_a_clock_that_was_set_back() {
    for headers in [&[("delay", "60s")][..], &[("delay", "60s"), ("ordering-key", "k")]] {
        let mut rig = Rig::new();
        let (start, mut worker) = (rig.now, rig.worker(1));
        rig.publish_job(headers);
        rig.wait(61);
        assert_eq!(rig.offsets(&mut worker), [0]);
        rig.run();

        rig.now = start;
        rig.crash();
        let mut worker = rig.worker(1);
        assert_eq!(rig.counts(&mut worker), [(0, 2)]);
        rig.settle(&mut worker, 0, Outcome::Ack);
        rig.wait(61);
        assert!(rig.offsets(&mut worker).is_empty());
    }
}
