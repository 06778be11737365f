//! Fan-out and its flow control, in virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use weir_core::{Engine, MemoryDisk, Settings};
use weir_model::{Content, PropertyFormat, Time};
use weir_topics::Qos::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use weir_topics::{
    BACKLOG_BYTES, Qos, STALL_TIMEOUT, SubscribeError, SubscriberLag, SubscriberOverflow, SubscriptionTerms,
    TopicDelivery, TopicPublish, TopicPublisher, TopicSubscriber, Topics,
};

const START: Time = Time::from_ms(1_000_000);
const MIB: usize = 1 << 20;
const ROOM_BYTES: usize = 8 * BACKLOG_BYTES;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Wakes {
    fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }
}

fn engine() -> Engine {
    Engine::open(Arc::new(MemoryDisk::default()), Settings::default(), START).unwrap().0
}

/// A subscriber has [`ROOM_BYTES`], so it is behind at [`BACKLOG_BYTES`].
fn open() -> Topics {
    open_with_heap(|| 60 * MIB - ROOM_BYTES)
}

/// With a memory budget of 100 MiB.
fn open_with_heap(used_bytes: impl Fn() -> usize + Send + Sync + 'static) -> Topics {
    let engine = engine();
    engine.set_memory_budget(100 * MIB as u64, move || used_bytes() as u64);
    Topics::open(&engine, START).unwrap()
}

fn lag(subscriber: &TopicSubscriber) -> SubscriberLag {
    subscriber.lag_gauge().unwrap().read()
}

fn subscriber(topics: &Topics, filter: &str, qos: Qos) -> TopicSubscriber {
    let mut subscriber = topics.subscriber(Waker::noop().clone());
    subscriber.subscribe(filter, qos.into()).unwrap();
    subscriber
}

fn publish(publisher: &mut TopicPublisher, topics: &[&str], bytes: usize, qos: Qos, now: Time) {
    let body = vec![0; bytes];
    let content = Content::new(PropertyFormat::Mqtt, &[], &body);
    let mut queues = engine().publisher(Waker::noop().clone(), "test");
    for topic in topics {
        queues.push_result(Ok(()), ());
        publisher.publish(TopicPublish { topic, content, mode: qos.into() }, &mut queues, now);
    }
    publisher.flush(&mut queues, now);
}

fn take(subscriber: &mut TopicSubscriber, count: usize, now: Time) -> Vec<(String, Qos)> {
    let mut taken = Vec::new();
    let take = |offer: TopicDelivery<'_>| {
        let wanted = taken.len() < count;
        taken.extend(wanted.then(|| (offer.message.key().to_owned(), offer.attributes.qos)));
        wanted
    };
    subscriber.poll(now, take).unwrap();
    taken
}

fn topics_of(subscriber: &mut TopicSubscriber, now: Time) -> Vec<String> {
    take(subscriber, usize::MAX, now).into_iter().map(|(topic, _)| topic).collect()
}

#[test]
fn a_batch_keeps_its_order_and_wakes_a_subscriber_once() {
    let (topics, wakes) = (open(), Arc::new(Wakes::default()));
    let mut all = topics.subscriber(wakes.clone().into());
    all.subscribe("#", SubscriptionTerms::default()).unwrap();
    let mut some = subscriber(&topics, "a/+", AtMostOnce);
    publish(
        &mut topics.publisher(Waker::noop().clone()),
        &["a/1", "b", "$other/x", "a/2", "a/2"],
        1,
        AtMostOnce,
        START,
    );
    assert_eq!(wakes.take(), 1);
    assert_eq!(topics_of(&mut all, START), ["a/1", "b", "a/2", "a/2"]);
    assert_eq!(topics_of(&mut some, START), ["a/1", "a/2", "a/2"]);
}

#[test]
fn overlapping_filters_give_one_copy_at_the_best_level_both_sides_allow() {
    let topics = open();
    let mut subscriber = subscriber(&topics, "a/#", AtMostOnce);
    subscriber.subscribe("+/b", AtLeastOnce.into()).unwrap();
    let mut publisher = topics.publisher(Waker::noop().clone());
    publish(&mut publisher, &["a/b", "a/c"], 1, ExactlyOnce, START);
    publish(&mut publisher, &["a/b"], 1, AtMostOnce, START);
    let expected = [("a/b".into(), AtLeastOnce), ("a/c".into(), AtMostOnce), ("a/b".into(), AtMostOnce)];
    assert_eq!(take(&mut subscriber, 9, START), expected);
}

#[test]
fn a_publisher_follows_changes_to_subscriptions() {
    let topics = open();
    let mut publisher = topics.publisher(Waker::noop().clone());
    publish(&mut publisher, &["a"], 1, AtMostOnce, START);
    let mut subscriber = subscriber(&topics, "a", AtMostOnce);
    publish(&mut publisher, &["a"], 1, AtMostOnce, START);
    assert!(subscriber.unsubscribe("a"));
    publish(&mut publisher, &["a"], 1, AtMostOnce, START);
    assert_eq!(topics_of(&mut subscriber, START), ["a"]);
}

#[test]
fn a_lone_slow_subscriber_holds_the_publisher_back_and_loses_nothing() {
    let (topics, wakes) = (open(), Arc::new(Wakes::default()));
    let mut slow = subscriber(&topics, "#", AtMostOnce);
    let mut publisher = topics.publisher(wakes.clone().into());
    publish(&mut publisher, &["a"; 4], BACKLOG_BYTES / 2, AtMostOnce, START);
    let mut now = START;
    for _ in 0..3 {
        now = now + (STALL_TIMEOUT - Duration::from_millis(1));
        assert_eq!((publisher.blocked_until(now), wakes.take()), (Some(now + Duration::from_millis(1)), 0));
        assert_eq!(take(&mut slow, 1, now).len(), 1);
    }
    assert_eq!((wakes.take(), publisher.blocked_until(now)), (1, None));
    publish(&mut publisher, &["b"], 1, AtMostOnce, now);
    assert_eq!(topics_of(&mut slow, now), ["a", "b"]);
}

#[test]
fn a_publisher_waits_until_any_one_of_its_subscribers_keeps_up() {
    for quick_topic in ["a", "b"] {
        let (topics, wakes) = (open(), Arc::new(Wakes::default()));
        let (_slow, mut quick) = (subscriber(&topics, "#", AtLeastOnce), subscriber(&topics, quick_topic, AtLeastOnce));
        let mut publisher = topics.publisher(wakes.clone().into());
        for (topic, bytes) in [(quick_topic, 1), (quick_topic, BACKLOG_BYTES), ("a", 1)] {
            publish(&mut publisher, &[topic], bytes, AtLeastOnce, START);
            assert_eq!(publisher.blocked_until(START).is_some(), lag(&quick).bytes >= BACKLOG_BYTES as u64);
        }
        topics_of(&mut quick, START);
        assert_eq!((wakes.take(), publisher.blocked_until(START)), (1, None), "{quick_topic}");
    }
}

/// Publishes a message of 1 MiB on each of the topics `n/<number>`, and asserts that the publisher never waits.
fn flood(publisher: &mut TopicPublisher, numbers: std::ops::Range<usize>, qos: Qos) {
    for number in numbers {
        publish(publisher, &[&format!("n/{number}")], MIB, qos, START);
        assert_eq!(publisher.blocked_until(START), None);
    }
}

/// A publisher that has another subscriber, which keeps up.
fn gateway(topics: &Topics) -> (TopicPublisher, TopicSubscriber) {
    let (mut publisher, other) = (topics.publisher(Waker::noop().clone()), subscriber(topics, "alarm", AtMostOnce));
    publish(&mut publisher, &["alarm"], 1, AtMostOnce, START);
    (publisher, other)
}

#[test]
fn a_subscriber_that_nobody_waits_for_loses_nothing_while_there_is_room_and_then_the_oldest() {
    let topics = open();
    let (mut slow, (mut publisher, _other)) = (subscriber(&topics, "n/+", AtMostOnce), gateway(&topics));
    flood(&mut publisher, 0..16, AtMostOnce);
    assert_eq!((lag(&slow).messages, lag(&slow).missed, lag(&slow).slow_since), (16, 0, Some(START)));
    flood(&mut publisher, 16..20, AtMostOnce);
    assert_eq!((lag(&slow).messages, lag(&slow).missed, topics.stats().dropped), (16, 4, 4));
    assert_eq!(topics_of(&mut slow, START), Vec::from_iter((4..20).map(|number| format!("n/{number}"))));
    assert_eq!(lag(&slow), SubscriberLag { missed: 4, ..SubscriberLag::default() });
}

#[test]
fn only_qos_0_is_dropped_to_make_room_and_too_much_else_overflows_the_subscriber() {
    let topics = open();
    let (mut slow, (mut publisher, _other)) = (subscriber(&topics, "n/+", AtLeastOnce), gateway(&topics));
    flood(&mut publisher, 0..2, AtLeastOnce);
    flood(&mut publisher, 2..30, AtMostOnce);
    assert_eq!(topics_of(&mut slow, START)[..3], ["n/0", "n/1", "n/16"]);
    flood(&mut publisher, 0..17, AtLeastOnce);
    assert_eq!(slow.poll(START, |_| true), Err(SubscriberOverflow));
}

#[test]
fn a_publisher_is_not_shut_out_by_a_subscriber_that_another_keeps_behind() {
    let topics = open();
    let (mut slow, (mut gateway, _other)) = (subscriber(&topics, "n/+", AtMostOnce), gateway(&topics));
    let mut device = topics.publisher(Waker::noop().clone());
    for _ in 0..20 {
        flood(&mut gateway, 0..2, AtMostOnce);
        take(&mut slow, 1, START);
        publish(&mut device, &["n/device"], 100, AtMostOnce, START);
        assert_eq!(device.blocked_until(START), None);
    }
}

#[test]
fn publishers_that_leave_at_once_keep_a_subscriber_within_its_room_and_shut_nobody_out() {
    let topics = open();
    let slow = subscriber(&topics, "#", AtMostOnce);
    (0..30).for_each(|_| publish(&mut topics.publisher(Waker::noop().clone()), &["a"], MIB, AtMostOnce, START));
    assert_eq!((lag(&slow).messages, lag(&slow).missed), (16, 14));
    let mut device = topics.publisher(Waker::noop().clone());
    publish(&mut device, &["b"], 1, AtMostOnce, START);
    assert_eq!(device.blocked_until(START), None);
}

#[test]
fn a_stalled_subscriber_is_not_waited_for_until_it_reads_again() {
    let topics = open();
    let (mut slow, mut publisher) = (subscriber(&topics, "#", AtMostOnce), topics.publisher(Waker::noop().clone()));
    publish(&mut publisher, &["fills"], BACKLOG_BYTES, AtMostOnce, START);
    let later = START + STALL_TIMEOUT;
    assert!(publisher.blocked_until(later.before(Duration::from_millis(1))).is_some());
    for _ in 0..20 {
        assert_eq!(publisher.blocked_until(later), None);
        publish(&mut publisher, &["stalled"], MIB, AtMostOnce, later);
    }
    let missed = lag(&slow).missed;
    assert_eq!(missed, 5);

    // Its publisher is paced so that it catches up.
    for _ in 0..50 {
        take(&mut slow, 1, later);
        if publisher.blocked_until(later).is_none() {
            publish(&mut publisher, &["reading"], MIB, AtMostOnce, later);
        }
    }
    assert_eq!((lag(&slow).missed, lag(&slow).messages), (missed, 2));
}

#[test]
fn slow_subscribers_together_stay_below_the_levels_that_throttle_everybody() {
    let heap = Arc::new(AtomicUsize::new(20 * MIB));
    let meter = heap.clone();
    let topics = open_with_heap(move || meter.load(Ordering::Relaxed));
    let slow = Vec::from_iter((0..20).map(|number| subscriber(&topics, &format!("n/{number}"), AtMostOnce)));
    let (mut publisher, _other) = gateway(&topics);
    for step in 0..2000 {
        let now = START + Duration::from_millis(step);
        publish(&mut publisher, &[&format!("n/{}", step % 20)], 128 << 10, AtMostOnce, now);
        assert_eq!(publisher.blocked_until(now), None);
        let used = 20 * MIB + slow.iter().map(|it| lag(it).bytes as usize).sum::<usize>();
        assert!(used < 65 * MIB, "{used} at step {step}");
        heap.store(used, Ordering::Relaxed);
    }
    assert!(heap.load(Ordering::Relaxed) > 55 * MIB, "they use the room that there is");
}

#[test]
fn a_stalled_subscriber_gives_memory_back_when_others_need_it() {
    let heap = Arc::new(AtomicUsize::new(0));
    let meter = heap.clone();
    let topics = open_with_heap(move || meter.load(Ordering::Relaxed));
    let (mut slow, (mut publisher, _other)) = (subscriber(&topics, "n/+", AtMostOnce), gateway(&topics));
    flood(&mut publisher, 0..30, AtMostOnce);
    heap.store(60 * MIB, Ordering::Relaxed);
    take(&mut slow, 0, START + STALL_TIMEOUT);
    assert_eq!((lag(&slow).messages, lag(&slow).missed), (5, 25));
}

#[test]
fn a_subscriber_that_leaves_frees_its_publishers() {
    let (topics, wakes) = (open(), Arc::new(Wakes::default()));
    let subscriber = subscriber(&topics, "#", AtMostOnce);
    let mut publisher = topics.publisher(wakes.clone().into());
    publish(&mut publisher, &["a"], BACKLOG_BYTES, AtMostOnce, START);
    assert!(publisher.blocked_until(START).is_some());
    drop(subscriber);
    assert_eq!((wakes.take(), publisher.blocked_until(START)), (1, None));
}

#[test]
fn filters_are_bounded_in_depth_and_in_total() {
    let mut subscriber = subscriber(&open(), &"/".repeat(127), AtMostOnce);
    assert!(matches!(
        subscriber.subscribe(&"/".repeat(128), SubscriptionTerms::default()),
        Err(SubscribeError::BadFilter(_))
    ));
    let deep = |n| format!("{}{n}", "/".repeat(127));
    let refused = (0..5000).find_map(|n| subscriber.subscribe(&deep(n), SubscriptionTerms::default()).err());
    assert_eq!(refused, Some(SubscribeError::TooMany));
    subscriber.unsubscribe(&deep(1000));
    assert_eq!(subscriber.subscribe(&deep(9999), SubscriptionTerms::default()), Ok(true));
}
