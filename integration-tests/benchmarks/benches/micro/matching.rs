//! Finding the one receiver of a message among many that it is not for.

use std::task::Waker;

use divan::{Bencher, black_box};
use weir_exchanges::{Binding, BindingDestination, ExchangePublisher, Exchanges};
use weir_model::{Content, ExchangeRoute, Filter, PropertyFormat, QueueArguments, QueueSource, ViewReaders};
use weir_topics::{Qos, TopicPublish, Topics};

use crate::{BATCH, BODY, NOW, engine};

#[divan::bench(args = ["#", "eu/fr/paris", "eu/+/paris", "eu/#"])]
fn queue_filter(bencher: Bencher, pattern: &str) {
    let filter = Filter::parse(pattern).unwrap();
    bencher.bench_local(|| filter.matches(black_box("eu/fr/paris")));
}

/// Each message has another topic than the last, so no match is reused.
#[divan::bench(args = [BATCH, 100_000], items_count = BATCH)]
fn subscriptions(bencher: Bencher, count: usize) {
    let (engine, _workers) = engine();
    let topics = Topics::open(&engine, NOW).unwrap();
    let mut subscriber = topics.subscriber(Waker::noop().clone());
    (0..count).for_each(|n| _ = subscriber.subscribe(&format!("plant/{n}/+"), Qos::AtMostOnce.into()).unwrap());
    let names = Vec::from_iter((0..count).map(|n| format!("plant/{n}/heat")));
    let (mut names, content) = (names.iter().cycle(), Content::new(PropertyFormat::Mqtt, &[], &BODY));
    let mut publisher = topics.publisher(Waker::noop().clone());
    let mut queues = engine.publisher::<()>(Waker::noop().clone(), "bench");
    bencher.bench_local(|| {
        for name in names.by_ref().take(BATCH) {
            let publish = TopicPublish { topic: name, content, mode: Qos::AtMostOnce.into() };
            assert!(publisher.publish(publish, &mut queues, NOW));
        }
        publisher.flush(&mut queues, NOW);
        subscriber.poll(NOW, |_| true).unwrap();
    });
}

/// On `amq.topic`, to a queue in memory.
#[divan::bench(args = [BATCH, 100_000], items_count = BATCH)]
fn bindings(bencher: Bencher, count: usize) {
    let (engine, _workers) = engine();
    let topics = Topics::open(&engine, NOW).unwrap();
    let exchanges = Exchanges::open(&engine, topics.clone(), ViewReaders::default(), NOW).unwrap();
    let (queue, mut arguments) = (QueueSource::parse("q").unwrap(), QueueArguments::default());
    arguments.transient = true;
    engine.declare(&queue, Some(&arguments), NOW).unwrap();
    for routing_key in (0..count).map(|n| format!("plant.{n}.*")) {
        let (to, arguments) = (BindingDestination::Queue("q"), Vec::new());
        exchanges
            .bind(&engine, Binding { exchange: "amq.topic", to, routing_key: &routing_key, arguments }, NOW)
            .unwrap();
    }
    let keys = Vec::from_iter((0..count).map(|n| format!("plant.{n}.heat")));
    let (mut keys, content) = (keys.iter().cycle(), Content::new(PropertyFormat::Amqp091, &[], &BODY));
    let mut publisher = ExchangePublisher::new(&exchanges, &engine, topics.publisher(Waker::noop().clone()));
    let mut queues = engine.publisher(Waker::noop().clone(), "bench");
    bencher.bench_local(|| {
        for routing_key in keys.by_ref().take(BATCH) {
            let route = ExchangeRoute { exchange: "amq.topic", routing_key };
            assert!(publisher.publish(route, &[], content, &mut queues, NOW).unwrap());
        }
        publisher.topics.flush(&mut queues, NOW);
        queues.flush(NOW).1.for_each(drop);
        engine.purge(&queue, NOW).unwrap();
    });
}
