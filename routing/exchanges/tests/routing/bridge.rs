//! `amq.topic` and ordinary topics as one space, and replies that cross between them.

use std::task::Waker;

use weir_core::{QueueOverrides, Settings};
use weir_exchanges::DotMatching;
use weir_model::{Content, Filter, PropertyFormat, QueueName};
use weir_topics::{Qos, TopicPublish, TopicSubscriber};

use crate::rig::*;

fn subscriber(rig: &Rig, filters: &[&str]) -> TopicSubscriber {
    let mut subscriber = rig.topics.subscriber(Waker::noop().clone());
    filters.iter().for_each(|filter| _ = subscriber.subscribe(filter, Qos::AtLeastOnce.into()).unwrap());
    subscriber
}

fn heard(subscriber: &mut TopicSubscriber) -> Vec<String> {
    let mut topics = Vec::new();
    let took_all = subscriber.poll(NOW, |offer| {
        topics.push(offer.message.key().to_owned());
        true
    });
    took_all.map(|()| topics).unwrap()
}

/// Publishes as the MQTT adapter does, and returns the queues that were reached.
fn publish_topic(rig: &mut Rig, topic: &str) -> Vec<String> {
    publish_topic_as(rig, topic, DotMatching::StayInWords)
}

fn publish_topic_as(rig: &mut Rig, topic: &str, dots: DotMatching) -> Vec<String> {
    let (waker, content) = (Waker::noop(), Content::new(PropertyFormat::Mqtt, &[], b"body"));
    let (mut publisher, mut queues) = (rig.publisher(), rig.engine.publisher(waker.clone(), "test"));
    queues.push_result(Ok(()), ());
    publisher.topics.publish(TopicPublish::at_least_once(topic, content), &mut queues, NOW);
    publisher.also_from_topic(topic, dots, content, &mut queues);
    publisher.topics.flush(&mut queues, NOW);
    assert_eq!(Vec::from_iter(queues.flush(NOW).1), [((), Ok(()))]);
    rig.drain()
}

#[test]
fn a_topic_that_led_nowhere_follows_a_new_binding_at_once() {
    let rig = Rig::new();
    let (mut publisher, mut queues) = (rig.publisher(), rig.engine.publisher(Waker::noop().clone(), "test"));
    let mut is_bound = |topic, dots| {
        queues.push_result(Ok(()), ());
        publisher.also_from_topic(topic, dots, Content::new(PropertyFormat::Mqtt, &[], b"body"), &mut queues)
    };
    rig.bind("amq.topic", Queue("a"), "us");
    assert!(!is_bound("eu", DotMatching::StayInWords) && is_bound("us", DotMatching::StayInWords));
    rig.bind("amq.topic", Queue("a"), "eu.#");
    assert!(is_bound("eu", DotMatching::StayInWords));
    assert!(!is_bound("eu.fr", DotMatching::StayInWords) && is_bound("eu.fr", DotMatching::AlsoSeparateWords));
}

#[test]
fn every_receiver_gets_one_copy_whichever_side_publishes() {
    let (mut settings, mut stored) = (Settings::default(), QueueOverrides::default());
    stored.topics = Some(vec![Filter::parse("eu/#").unwrap()]);
    settings.virtual_host("/").queues.insert(QueueName::new("stored").unwrap(), stored);
    let mut rig = Rig::with(settings);
    let (mut all, publisher) = (subscriber(&rig, &["#"]), rig.publisher());
    assert!(!publisher.topics_are_bound());
    [Queue("a"), Queue("stored"), Exchange("amq.fanout")].into_iter().for_each(|to| rig.bind("amq.topic", to, "eu.#"));
    rig.bind("amq.fanout", Exchange("amq.topic"), "");
    assert!(publisher.topics_are_bound());

    assert_eq!(rig.route("amq.topic", "eu.fr"), ["a", "stored"]);
    assert_eq!(rig.route("amq.fanout", "eu.de"), ["a", "stored"]);
    assert_eq!(publish_topic(&mut rig, "eu/v1.2"), ["a", "stored"]);
    assert_eq!(rig.publish("amq.topic", "us.+"), Ok(true));
    assert_eq!(heard(&mut all), ["eu/fr", "eu/de", "eu/v1.2", "us/%2B"]);

    let long = format!("eu/{}/end", "%".repeat(60_000));
    rig.bind("amq.topic", Queue("b"), "*.*.end");
    assert_eq!(publish_topic(&mut rig, &long.replacen("eu", "us", 1)), ["b"]);
}

#[test]
fn the_brokers_own_topics_and_other_virtual_hosts_do_not_cross() {
    let mut rig = Rig::new();
    let mut all = subscriber(&rig, &["#", "$SYS/#", "$share/g/#"]);
    for key in ["$queue.a", "$queue/a", "$share.g.x", "$SYS.broker", ""] {
        assert_eq!(rig.route("amq.topic", key), NOWHERE);
    }
    for topic in ["$queue/a", "$SYS/broker", "a/#", ""] {
        assert_eq!(rig.route("", &format!("$reply/topic/{topic}")), NOWHERE);
    }
    rig.bind("amq.topic", Queue("a"), "#");
    assert_eq!(rig.route("", "$queue/b/eu"), ["b"]);
    assert_eq!(heard(&mut all), NOWHERE);

    rig.engine = rig.engine.in_virtual_host("other").unwrap();
    assert_eq!(rig.route("amq.topic", "eu"), NOWHERE);
    assert_eq!(rig.route("", "$reply/topic/eu"), NOWHERE);
    assert_eq!(heard(&mut all), NOWHERE);
}

#[test]
fn other_topics_with_a_dollar_cross_and_with_users_a_binding_must_name_them() {
    let mut rig = Rig::new();
    let mut things = subscriber(&rig, &["$aws/#"]);
    rig.bind("amq.topic", Queue("a"), "#");
    rig.bind("amq.topic", Queue("b"), "$aws.#");
    assert_eq!(publish_topic_as(&mut rig, "$aws/things/1", DotMatching::AlsoSeparateWords), ["a", "b"]);
    assert_eq!(publish_topic(&mut rig, "$aws/things/2"), ["b"]);
    assert_eq!(rig.route("amq.topic", "$aws.things.3"), ["a", "b"]);
    assert_eq!(heard(&mut things), ["$aws/things/1", "$aws/things/2", "$aws/things/3"]);
}

#[test]
fn a_reply_address_leads_where_it_says_and_creates_nothing() {
    let mut rig = Rig::new();
    let mut requester = subscriber(&rig, &["replies/#"]);
    assert_eq!(rig.publish("", "$reply/topic/replies/v1.2/50%"), Ok(true));
    assert_eq!(heard(&mut requester), ["replies/v1.2/50%"]);
    rig.bind("amq.direct", Queue("b"), "a/b");
    assert_eq!(rig.route("", "$reply/queue/a"), ["a"]);
    assert_eq!(rig.route("", "$reply/exchange/amq.direct/a%2Fb"), ["b"]);
    assert_eq!(rig.route("", "$reply/queue/gone"), NOWHERE);
    assert_eq!(rig.route("", "$reply/queue/$queue%2Fgone"), NOWHERE);
}
