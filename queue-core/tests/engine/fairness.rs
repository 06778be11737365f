//! A group takes fairness keys in turn.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use weir_core::DeadLetterSelection;
use weir_model::*;

use crate::admin::both_rigs;
use crate::counters::counting;
use crate::rig::{NONE, Rig, seeded, tiny_storage};

#[test]
fn keys_take_turns_from_memory_from_disk_and_after_a_crash() {
    for crashes in [false, true] {
        for mut rig in both_rigs() {
            rig.publish_keyed(&format!("{}---bbc", "a".repeat(40)));
            crashes.then(|| rig.crash());
            let mut worker = rig.worker(1);
            assert_eq!(rig.work(&mut worker, 11), "a-bca-ba-aa");
        }
    }
}

#[test]
fn a_new_key_does_not_wait_for_the_round() {
    let mut rig = Rig::new();
    rig.publish_keyed(&"abcdefghij".repeat(3));
    let mut worker = rig.worker(1);
    assert_eq!(rig.work(&mut worker, 2), "ab");
    rig.publish_keyed("XYZ");
    assert_eq!(rig.work(&mut worker, 7), "cXdYeZf");
}

#[test]
fn finding_the_keys_of_a_backlog_reads_no_message() {
    counting(|counter| {
        let mut rig = Rig::with(tiny_storage);
        rig.publish_keyed(&format!("{}b", "a".repeat(300)));
        rig.publish("$queue/other", 30);
        rig.crash();
        let mut worker = rig.worker(1);
        assert_eq!(rig.work(&mut worker, 2), "ab");
        assert!(counter("weir_blocks_read_total") <= 4);
    });
}

#[test]
fn the_copies_of_a_shared_body_keep_their_keys() {
    let mut rig = Rig::with(tiny_storage);
    for key in "aaaaaaaaaaaaaaaaaaaab".split_inclusive(|_| true) {
        let headers = [("fairness-key", Value::Text(key))];
        let options = PublishOptions::parse(headers, OptionSpelling::Any, rig.now, UnixTime::default()).unwrap();
        let content = Content::new(PropertyFormat::Mqtt, &[0; 60], key.as_bytes()).with_options(&options);
        rig.fan_out(&["q", "r", "s"], &Message::new("", content));
        rig.run();
    }
    rig.publish("$queue/other", 30);
    rig.crash();
    let mut worker = rig.worker(1);
    assert_eq!(rig.work(&mut worker, 3), "aba");
}

#[test]
fn a_higher_priority_goes_first_and_keys_take_turns_within_it() {
    let mut rig = Rig::with_queue(false, |queue| queue.max_priority = Some(Some(5)));
    for (key, priority) in [("a", 0), ("b", 0), ("A", 5), ("A", 5), ("B", 5), ("a", 0)] {
        let mut publisher = rig.engine.publisher(std::task::Waker::noop().clone(), "test");
        let content = Content { priority, ..Content::new(PropertyFormat::Mqtt, b"", key.as_bytes()) };
        publisher.push("$queue/q", content, [("fairness-key", Value::Text(key))], (), rig.now);
        publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
    }
    let mut worker = rig.worker(1);
    assert_eq!(rig.work(&mut worker, 9), "ABAaba");
}

#[test]
fn delayed_jobs_and_retries_that_come_due_together_take_their_turns() {
    for mut rig in both_rigs() {
        (0..20).for_each(|_| rig.send("$queue/q", b"a", &[("fairness-key", "a"), ("delay", "1m")]).map(drop).unwrap());
        rig.publish_keyed(&"b".repeat(20));
        let mut worker = rig.worker(20);
        for offset in rig.offsets(&mut worker) {
            rig.settle(&mut worker, offset, Outcome::Postpone(Duration::from_mins(1)));
        }
        rig.leave(worker);
        rig.wait(61);
        rig.publish_keyed("cc");
        let mut worker = rig.worker(1);
        assert_eq!(rig.work(&mut worker, 8), "abcabcab");
    }
}

#[test]
fn an_ordering_key_holds_within_a_fairness_key_and_not_across() {
    let mut rig = Rig::new();
    for key in ["a", "a", "b", "b"] {
        rig.publish_job(&[("fairness-key", key), ("ordering-key", "order-1")]);
    }
    let mut worker = rig.worker(10);
    assert_eq!(rig.offsets(&mut worker), [0, 2]);
    rig.settle(&mut worker, 2, Outcome::Ack);
    assert_eq!(rig.offsets(&mut worker), [3]);
}

#[test]
fn a_redriven_job_keeps_its_key() {
    let mut rig = Rig::with_queue(false, |queue| queue.key_max_in_flight = Some(Some(1)));
    let mut worker = rig.worker(10);
    rig.publish_keyed("aa");
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.settle(&mut worker, 0, Outcome::Reject(None));
    assert_eq!(rig.offsets(&mut worker), [1]);
    rig.admin("q.dlq").redrive(&DeadLetterSelection::new(Offset(0)..Offset(1)), rig.now).unwrap();
    assert_eq!(rig.offsets(&mut worker), NONE);
    rig.settle(&mut worker, 1, Outcome::Ack);
    assert_eq!(rig.offsets(&mut worker), [2]);
}

#[test]
fn the_lines_survive_the_loss_of_most_of_their_messages() {
    let mut rig = Rig::with_queue(false, |queue| {
        (queue.max_messages, queue.overflow) = (Some(Some(4)), Some(Overflow::DropOldest));
    });
    let mut worker = rig.worker(1);
    worker.window = 0;
    worker.poll(rig.now);
    (0..5000).for_each(|index| _ = rig.send("$queue/q", b"x", &[("fairness-key", &(index % 700).to_string())]));
    rig.publish_keyed("aabb");
    worker.window = usize::MAX;
    worker.poll(rig.now);
    let mut done = Vec::from_iter(rig.work(&mut worker, 9).chars());
    assert_ne!(done[0], done[1]);
    done.sort_unstable();
    assert_eq!(done, ['a', 'a', 'b', 'b']);
}

#[test]
fn a_backlog_on_disk_is_not_read_again_for_each_job_however_its_keys_lie() {
    let in_stretches: fn(u64) -> u64 = |index| index / 200;
    let at_random: fn(u64) -> u64 = |index| DedupId::short(&index.to_string()) % 200;
    for key_of in [in_stretches, at_random] {
        counting(|counter| {
            let mut rig = Rig::with(|settings| {
                let storage = &mut settings.storage;
                (storage.tail_bytes, storage.block_bytes, storage.cache_bytes) = (20_000, 5000, 20_000);
            });
            (0..6000).for_each(|index| rig.publish_job(&[("fairness-key", &key_of(index).to_string())]));
            let mut worker = rig.worker(100);
            assert_eq!(rig.work(&mut worker, usize::MAX).len(), 6000 * "job".len());
            let reads = counter("weir_blocks_read_total");
            assert!(reads < 600, "{reads} reads");
        });
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    /// A step publishes a job with a fairness key and an ordering key, where 0 is none, or works, or crashes.
    #[test]
    fn every_job_is_done_in_the_order_of_its_keys(steps in prop::collection::vec((0..10u8, 0..4u8, 0..3u8), 1..120)) {
        let mut rig = Rig::with_queue(true, |queue| queue.key_max_in_flight = Some(Some(2)));
        let (mut worker, mut waiting) = (rig.worker(3), BTreeMap::new());
        let work = |rig: &mut Rig, worker: &mut crate::rig::Member, waiting: &mut BTreeMap<u64, (u8, u8)>, outcome: Outcome| {
            let offsets = rig.offsets(worker);
            for &offset in &offsets {
                let keys = waiting[&offset];
                assert!(keys.1 == 0 || waiting.range(..offset).all(|(_, other)| *other != keys), "{offset} overtakes");
                assert!(keys.0 == 0 || offsets.iter().filter(|&it| waiting[it].0 == keys.0).count() <= 2);
            }
            for &offset in &offsets {
                rig.settle(worker, offset, outcome.clone());
                waiting.retain(|&other, _| other != offset || outcome != Outcome::Ack);
            }
            offsets.len()
        };
        let mut next = 0;
        for (step, fairness, ordering) in steps {
            match step {
                0 => {
                    rig.crash();
                    worker = rig.worker(3);
                }
                1 => _ = work(&mut rig, &mut worker, &mut waiting, Outcome::Ack),
                2 => _ = work(&mut rig, &mut worker, &mut waiting, Outcome::Defer(Duration::ZERO)),
                _ => {
                    let keys = [("fairness-key", fairness.to_string()), ("ordering-key", ordering.to_string())];
                    rig.publish_job(&Vec::from_iter(keys.iter().filter(|it| it.1 != "0").map(|it| (it.0, &*it.1))));
                    waiting.insert(next, (fairness, ordering));
                    next += 1;
                }
            }
        }
        while work(&mut rig, &mut worker, &mut waiting, Outcome::Ack) > 0 {}
        prop_assert_eq!(waiting, BTreeMap::new());
    }
}
