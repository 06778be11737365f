//! A message that goes to several queues is stored once.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;
use weir_core::*;
use weir_model::*;

use crate::rig::{NONE, Rig, WakeFlag, seeded, tiny_storage};

const MIB: usize = 1 << 20;

fn content(body: &[u8]) -> Content<'_> {
    Content::new(PropertyFormat::Mqtt, b"", body)
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("q{index}")).collect()
}

fn file_bytes(rig: &Rig, kind: &str) -> usize {
    let names = rig.disk.list().unwrap().into_iter().filter(|name| name.starts_with(kind));
    names.map(|name| rig.disk.open(&name).unwrap().size().unwrap() as usize).sum()
}

fn purge(rig: &mut Rig, queue: &str) {
    rig.engine.admin().queue(queue).unwrap().purge(rig.now);
}

/// Lets the checkpoints that free space happen.
fn reclaim(rig: &mut Rig) {
    (0..3).for_each(|_| rig.wait(5));
}

/// A small tail, so that every large message reaches a segment at once.
fn eager() -> Rig {
    Rig::with(|settings| settings.storage.tail_bytes = 200_000)
}

#[test]
fn the_log_the_segments_and_memory_each_have_one_copy() {
    let (queues, body) = (names(40), vec![7; MIB]);
    for (tail_bytes, copies_in_segments) in [(8 << 20, 0), (200_000, 1)] {
        let mut rig = Rig::with(|settings| settings.storage.tail_bytes = tail_bytes);
        rig.fan_out(&queues, &Message::new("", content(&body)));
        rig.run();
        assert_eq!((file_bytes(&rig, "log") / MIB, file_bytes(&rig, "segment") / MIB), (1, copies_in_segments));
        rig.crash();
        let mut members = Vec::from_iter(queues.iter().map(|queue| rig.join(queue, &[])));
        let deliveries = Vec::from_iter(members.iter_mut().flat_map(|member| rig.deliveries(member)));
        assert!(deliveries.len() == queues.len() && deliveries[0].message().body() == body);
        assert!(deliveries.iter().all(|it| ptr::eq(it.message().body(), deliveries[0].message().body())));
    }
}

#[test]
fn a_body_that_is_only_still_on_its_way_to_a_socket_is_not_read_again() {
    let (mut rig, queues) = (Rig::with(|it| (it.storage.tail_bytes, it.storage.cache_bytes) = (1000, 1000)), names(2));
    rig.fan_out(&queues, &Message::new("", content(&vec![7; MIB])));
    rig.run();
    let sending = Vec::from_iter(queues.iter().map(|queue| {
        let mut member = rig.join(queue, &[]);
        let message = rig.deliveries(&mut member)[0].message().clone();
        message.share(message.body())
    }));
    assert!(ptr::eq(&*sending[0], &*sending[1]));
}

#[test]
fn space_comes_back_when_the_last_queue_lets_go_however_it_does() {
    let (mut rig, queues) = (eager(), names(4));
    rig.declare("q3", &[("x-message-ttl", "1000000")]).unwrap();
    rig.fan_out(&queues, &Message::new("", content(&vec![7; MIB])));
    rig.run();
    purge(&mut rig, "q0");
    rig.engine.admin().queue("q1").unwrap().delete(DeleteConditions::default(), rig.now).unwrap();
    reclaim(&mut rig);
    rig.crash();
    let mut worker = rig.join("q2", &[]);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.settle(&mut worker, 0, Outcome::Ack);
    reclaim(&mut rig);
    assert_eq!((rig.held("q3"), file_bytes(&rig, "segment") / MIB), (1, 1));
    rig.wait(1000);
    reclaim(&mut rig);
    assert_eq!((rig.held("q3"), file_bytes(&rig, "segment") / 1000), (0, 0));
}

#[test]
fn a_small_message_costs_each_further_queue_a_few_bytes() {
    let (mut rig, queues) = (eager(), names(50));
    for _ in 0..400 {
        rig.fan_out(&queues, &Message::new("sensors/kitchen", content(&[7; 256])));
        rig.run();
    }
    assert!((1..400 * (320 + 50 * 12)).contains(&file_bytes(&rig, "segment")), "{}", file_bytes(&rig, "segment"));
}

#[test]
fn the_index_does_not_grow_with_bytes_times_queues() {
    let (mut rig, queues, body) = (eager(), names(20), vec![7; 300_000]);
    for _ in 0..60 {
        rig.fan_out(&queues, &Message::new("", content(&body)));
        rig.run();
    }
    // An entry of the index takes over 30 bytes.
    assert!(file_bytes(&rig, "checkpoint-copy") < 60 * 20 * 10, "{}", file_bytes(&rig, "checkpoint-copy"));
}

#[test]
fn a_few_stuck_messages_do_not_pin_the_bodies_around_them() {
    let (mut rig, queues) = (Rig::with(|settings| settings.storage.tail_bytes = 1_000_000), names(2));
    for _ in 0..300 {
        rig.fan_out(&queues, &Message::new("", content(&[7; 10_000])));
        rig.run();
    }
    purge(&mut rig, "q0");
    let mut worker = rig.join("q1", &[]);
    for offset in rig.offsets(&mut worker).into_iter().filter(|offset| offset % 30 != 0) {
        rig.settle(&mut worker, offset, Outcome::Ack);
    }
    reclaim(&mut rig);
    assert!(file_bytes(&rig, "segment") < 200_000, "{}", file_bytes(&rig, "segment"));
    rig.crash();
    let mut worker = rig.join("q1", &[]);
    assert_eq!(rig.offsets(&mut worker), Vec::from_iter((0..300).step_by(30)));
}

/// One block of each queue refers to a hundred bodies that take a block each.
fn with_long_blocks(mut message: impl FnMut(&Rig, u64) -> Message) -> Rig {
    let mut rig = Rig::with(|settings| (settings.storage.tail_bytes, settings.storage.block_bytes) = (400_000, 4000));
    rig.settings.virtual_host("/").queues.entry(QueueName::new("q0").unwrap()).or_default().mode = Some(Mode::Stream);
    rig.crash();
    for index in 0..100 {
        let message = message(&rig, index);
        rig.fan_out(&names(2), &message);
        rig.wait(1);
    }
    assert!(file_bytes(&rig, "segment") > 0);
    rig
}

#[test]
fn a_time_or_a_deadline_in_a_long_block_is_found_without_reading_the_bodies_before_it() {
    let mut start = None;
    let mut rig = with_long_blocks(|rig, index| {
        start = start.or((index == 70).then_some(rig.now));
        let time_to_live = (index == 80).then_some(Duration::from_secs(100));
        Message::new("", Content { time_to_live, ..content(&[7; 4000]) })
    });
    // The deadline and the seek together may take this many disk operations. Each body takes two.
    rig.disk.fail_after(Some(60));
    rig.wait(81);
    assert_eq!(rig.held("q1"), 99);
    let position = format!("timestamp={}", start.unwrap().as_ms());
    let mut reader = rig.join("$queue/q0", &[("stream-offset", &position), ("prefetch", "1")]);
    assert_eq!(rig.offsets(&mut reader).first(), Some(&70));
}

#[test]
fn a_long_block_is_browsed_and_delivered_whole_and_in_order() {
    let mut rig = with_long_blocks(|_, index| Message::new("", content(&[index as u8; 4000])));
    let page = rig.engine.admin().queue("q1").unwrap().browse(Offset(5)..Offset(95), 1000, rig.now).unwrap();
    assert!(page.messages.iter().map(|it| it.message.body()[0]).eq(5..95));
    let mut worker = rig.join("q1", &[("prefetch", "1")]);
    for index in 0..100 {
        assert_eq!(rig.deliveries(&mut worker)[0].message().body(), [index; 4000]);
        rig.settle(&mut worker, index.into(), Outcome::Ack);
        rig.wait(1);
    }
    assert_eq!(rig.offsets(&mut worker), NONE);
}

#[test]
fn messages_that_are_consumed_promptly_bring_on_no_checkpoint() {
    let (mut rig, queues) = (eager(), names(2));
    let mut members = Vec::from_iter(queues.iter().map(|queue| {
        rig.declare(queue, &[]).unwrap();
        rig.join(queue, &[])
    }));
    let before = file_bytes(&rig, "checkpoint");
    for offset in 0..100 {
        rig.fan_out(&queues, &Message::new("", content(&[7; 10_000])));
        for member in &mut members {
            rig.deliveries(member);
            rig.settle(member, offset, Outcome::Ack);
            member.seen.clear();
        }
    }
    assert_eq!(file_bytes(&rig, "checkpoint"), before);
}

#[test]
fn a_large_publish_holds_up_its_own_publisher_and_not_a_light_one() {
    let mut rig = Rig::new();
    let publish = |rig: &Rig, bytes: usize| {
        let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
        publisher.push("$queue/q", content(&vec![0; bytes]), [], (), rig.now);
        assert_eq!(publisher.flush(rig.now).1.count(), 1);
        publisher
    };
    let mut heavy = publish(&rig, 16 * MIB);
    rig.workers.log.step(rig.now, Waker::noop()).unwrap();
    assert!(heavy.is_blocked() && heavy.is_blocked());
    let blocked = Vec::from_iter((0..10).map(|_| {
        let is_blocked = publish(&rig, 400_000).is_blocked();
        rig.workers.log.step(rig.now, Waker::noop()).unwrap();
        is_blocked
    }));
    assert_eq!(blocked, [[false; 5], [true; 5]].concat(), "together they may add 2 MiB");
}

#[test]
fn a_publisher_pauses_within_a_wide_batch_until_that_has_committed() {
    let (mut rig, woken) = (Rig::new(), Arc::new(WakeFlag::default()));
    let target = |name: &String| rig.engine.target_queue(&format!("$queue/{name}"), rig.now).unwrap();
    let (queues, message) = (Vec::from_iter(names(100).iter().map(target)), Message::new("", content(b"job")));
    let mut publisher = rig.engine.publisher(woken.clone().into(), "test");
    let mut published = 0;
    while !publisher.must_pause() {
        publisher.push_routed(&message, &queues, ());
        published += 1;
        assert!(published < 200);
    }
    assert_eq!(publisher.flush(rig.now).1.count(), published);
    assert!(woken.take() && publisher.must_pause());
    rig.run();
    assert!(woken.take() && !publisher.must_pause());
}

#[derive(Clone, Debug)]
enum Step {
    /// The queues as bits, the body's size, and whether the copies differ in their heads.
    Publish(u8, usize, bool),
    /// Settles every `n`th message of a queue.
    Consume(usize, usize),
    Purge(usize),
    Delete(usize),
    Wait,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (1..16u8, prop_oneof![0..40usize, 100..400usize], any::<bool>()).prop_map(|(a, b, c)| Step::Publish(a, b, c)),
        3 => (0..4usize, 1..4usize).prop_map(|(queue, n)| Step::Consume(queue, n)),
        1 => prop_oneof![(0..4usize).prop_map(Step::Purge), (0..4usize).prop_map(Step::Delete)],
        2 => Just(Step::Wait),
        1 => Just(Step::Crash),
    ]
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn each_queue_keeps_its_own_messages_and_nothing_stays_behind(
        steps in prop::collection::vec(step(), 1..120),
        scale in 1..8u64,
    ) {
        let mut rig = Rig::with(|settings| {
            tiny_storage(settings);
            (settings.storage.tail_bytes, settings.storage.checkpoint_log_bytes) = (600 * scale, 1500 * scale);
        });
        let (names, mut expected) = (names(4), <[BTreeMap<u64, Message>; 4]>::default());
        for (number, step) in steps.into_iter().enumerate() {
            let target = |name: &String| rig.engine.target_queue(&format!("$queue/{name}"), rig.now).unwrap();
            let queues = Vec::from_iter(names.iter().map(target));
            match step {
                Step::Publish(bits, size, heads_differ) => {
                    let (body, mut publisher) = (vec![number as u8; size], rig.engine.publisher(Waker::noop().clone(), ""));
                    publisher.push_result(Ok(()), ());
                    for index in (0..4).filter(|index| bits >> index & 1 == 1) {
                        let message = Message::new(if heads_differ { &names[index] } else { "key" }, content(&body));
                        expected[index].insert(rig.engine.offsets(&queues[index], rig.now).end.0, message.clone());
                        publisher.also_store_in(message, &queues[index]);
                    }
                    publisher.flush(rig.now).1.for_each(|((), result)| result.unwrap());
                }
                Step::Consume(index, n) => {
                    let mut member = rig.join(&names[index], &[]);
                    let deliveries = rig.deliveries(&mut member);
                    prop_assert!(deliveries.iter().map(|it| (it.offset().0, it.message())).eq(expected[index].iter().map(|(a, b)| (*a, b))));
                    for delivery in deliveries.iter().step_by(n) {
                        rig.settle(&mut member, delivery.offset().0, Outcome::Ack);
                        expected[index].remove(&delivery.offset().0);
                    }
                    rig.leave(member);
                }
                Step::Purge(index) => {
                    purge(&mut rig, &names[index]);
                    expected[index].clear();
                }
                Step::Delete(index) => {
                    rig.engine.admin().queue(&names[index]).unwrap().delete(DeleteConditions::default(), rig.now).unwrap();
                    expected[index].clear();
                }
                Step::Wait => rig.wait(5),
                Step::Crash => {
                    rig.run();
                    rig.crash();
                }
            }
            rig.run();
        }
        prop_assert!(DamageScan::of(&rig.disk, rig.now, |_, _| ()).unwrap().unwrap().findings().faults.is_empty());
        for queue in rig.engine.admin().queues() {
            let index = names.iter().position(|name| name == queue.name().as_str()).unwrap();
            let page = queue.browse(Offset(0)..Offset(u64::MAX), 1000, rig.now).unwrap();
            prop_assert_eq!(&BTreeMap::from_iter(page.messages.into_iter().map(|it| (it.offset.0, it.message))), &expected[index]);
            queue.purge(rig.now);
            reclaim(&mut rig);
        }
        // The record of the clock stays.
        prop_assert!(file_bytes(&rig, "segment") < 150, "{} bytes stay", file_bytes(&rig, "segment"));
    }
}
