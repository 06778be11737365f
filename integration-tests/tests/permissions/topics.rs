//! A denied topic cannot be reached by any route.

use weir_tests::Broker;
use weir_tests::amqp091::BasicProperties;
use weir_tests::mqtt::QoS;

use crate::clients::Operation::*;
use crate::clients::Protocol::*;
use crate::clients::{amqp091, mqtt5};
use crate::users::{OPEN_METRICS, config, may, user};

fn broker() -> Broker {
    let rules = may(&["allow: all, topics: ['#'], queues: ['*']", "deny: all, topics: [news/secret/#]"]);
    let device = may(&["allow: all, topics: ['devices/{client}/#', 'users/{user}']"]);
    let queues = "queues: [{ name: all, topics: [news/#] }, { name: sport, topics: [news/sport/#] }]";
    Broker::with_config(&format!("{queues}\n{}", config([user("ann", &rules), user("device", &device)])))
}

#[tokio::test]
async fn a_wildcard_brings_neither_live_nor_retained_nor_stored_messages_of_a_denied_topic() {
    let broker = broker();
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    for topic in ["news/secret/kept", "news/sport/kept"] {
        root.raw.publish(topic, QoS::AtLeastOnce, true, "x").await.unwrap();
        root.reply().await;
    }
    let mut persistent_options = mqtt5::options(&broker, "ann", "lasting");
    persistent_options.set_session_expiry_interval(Some(60));
    let mut subscribers = [
        mqtt5::connect(&broker, "ann", "ann").await,
        weir_tests::mqtt::MqttClient::connect_with(persistent_options).await,
    ];
    for subscriber in &mut subscribers {
        assert!(mqtt5::subscribe(subscriber, "#", &[]).await);
        assert_eq!(subscriber.next().await.topic, "news/sport/kept");
    }
    let mut over_amqp = amqp091::connect(&broker, "root").await;
    assert!(amqp091::publish(&mut over_amqp, ("amq.topic", "news.secret.a"), BasicProperties::default()).await);
    root.publish("news/secret", "x").await;
    root.publish("news/last", "x").await;
    for subscriber in &mut subscribers {
        assert_eq!(subscriber.next().await.topic, "news/last");
    }
}

#[tokio::test]
async fn what_cannot_withhold_single_messages_is_refused_if_it_reaches_a_denied_topic() {
    let broker = broker();
    for (protocol, operation, expected) in [
        (Mqtt5, Subscribe("news/secret/+"), false),
        (Mqtt5, Subscribe("$share/desk/news/+/eu"), false),
        (Mqtt5, Subscribe("$share/desk/news/sport/#"), true),
        (Mqtt5, Consume("$queue/all", "a"), false),
        (Amqp10, Consume("$queue/all.dlq", "a"), false),
        (Amqp091, Consume("all", "a"), false),
        (Amqp091, Consume("sport", "a"), true),
        (Amqp091, Bind("sport", "amq.topic", "#.eu"), false),
        (Amqp091, Bind("sport", "amq.topic", "*.*"), false),
        (Amqp091, Bind("sport", "amq.topic", "news.sport.#"), true),
        (Amqp091, Route("amq.topic", "news.secret"), false),
        (Amqp091, Publish("$reply/topic/news/secret"), false),
        (Amqp091, Declare("new", &[("x-dead-letter-exchange", "amq.topic")]), false),
    ] {
        assert_eq!(protocol.attempt(&broker, "ann", operation).await, expected, "{operation:?}");
    }
}

#[tokio::test]
async fn a_topic_with_a_dot_does_not_pass_for_another_in_amqp() {
    let broker = broker();
    let root = amqp091::connect(&broker, "root").await;
    root.declare("bound").await;
    root.bind("bound", "amq.topic", "news.#").await;
    let mut ann = mqtt5::connect(&broker, "ann", "ann").await;
    ann.publish("news.secret", "x").await;
    ann.publish("news/ann.smith", "x").await;
    ann.publish("news/sport", "x").await;
    let mut bound = root.consume("bound", &[]).await;
    for key in ["news.ann/smith", "news.sport"] {
        assert_eq!(bound.next().await.routing_key, key);
    }

    let mut subscriber = mqtt5::connect(&broker, "root", "root").await;
    assert!(mqtt5::subscribe(&mut subscriber, "#", &[]).await);
    let mut over_amqp = amqp091::connect(&broker, "ann").await;
    assert!(amqp091::publish(&mut over_amqp, ("amq.topic", "news/secret"), BasicProperties::default()).await);
    assert_eq!(subscriber.next().await.topic, "news.secret");
}

#[tokio::test]
async fn a_topic_crosses_amq_topic_and_comes_back_as_it_was() {
    let broker = broker();
    let mut root = amqp091::connect(&broker, "root").await;
    root.declare("bound").await;
    root.bind("bound", "amq.topic", "#").await;
    let (mut bound, mut ann) = (root.consume("bound", &[]).await, mqtt5::connect(&broker, "ann", "ann").await);
    assert!(mqtt5::subscribe(&mut ann, "#", &[]).await);
    for topic in ["spBv1.0/plant", "hosts/10.0.0.7/load", "/tank//50%", "a.b", "plain/topic"] {
        ann.publish(topic, "there").await;
        let key = bound.next().await.routing_key;
        let sequence = root.route(("amq.topic", &key), BasicProperties::default(), "back").await;
        root.confirmed(sequence).await;
        assert_eq!(bound.next().await.text(), "back");
        assert_eq!([ann.next().await.topic, ann.next().await.topic], [topic; 2]);
    }
}

#[tokio::test]
async fn a_name_with_a_dot_has_its_own_rights_on_amq_topic() {
    let own = may(&["allow: all, topics: ['u/{user}/#'], queues: ['*']"]);
    let broker = Broker::with_config(&config([user("ann", &own), user("ann.smith", &own)]));
    let (ann, smith) = (amqp091::connect(&broker, "ann").await, amqp091::connect(&broker, "ann.smith").await);
    for (client, queue, key) in [(&ann, "ann", "u.ann.#"), (&smith, "smith", "u.ann/smith.#")] {
        client.declare(queue).await;
        client.bind(queue, "amq.topic", key).await;
    }
    for (name, operation) in [
        ("ann", Bind("ann", "amq.topic", "u.ann/smith.#")),
        ("ann", Route("amq.topic", "u.ann/smith.mail")),
        ("ann.smith", Bind("smith", "amq.topic", "u.ann.smith.#")),
        ("ann.smith", Route("amq.topic", "u.ann.smith.mail")),
    ] {
        assert!(!Amqp091.attempt(&broker, name, operation).await, "{name} {operation:?}");
    }
    mqtt5::connect(&broker, "ann.smith", "s").await.publish("u/ann.smith/mail", "x").await;
    assert_eq!([ann.declare("ann").await.0, smith.declare("smith").await.0], [0, 1]);
    let mut worker = mqtt5::connect(&broker, "ann.smith", "s").await;
    assert!(mqtt5::subscribe(&mut worker, "$queue/smith/u/ann.smith/#", &[]).await);
    assert_eq!(worker.next().await.topic, "$queue/smith/u/ann.smith/mail");
}

#[tokio::test]
async fn a_message_that_is_withheld_is_counted() {
    let rules = may(&["allow: all, topics: ['#']", "deny: consume, topics: [secret]"]);
    let broker = Broker::with_config(&format!("{OPEN_METRICS}{}", config([user("ann", &rules)])));
    let mut ann = mqtt5::connect(&broker, "ann", "ann").await;
    assert!(mqtt5::subscribe(&mut ann, "#", &[]).await);
    ann.publish("secret", "x").await;
    ann.publish("open", "x").await;
    assert_eq!(ann.next().await.topic, "open");
    assert_eq!(broker.metric(r#"weir_topic_messages_dropped_total{reason="denied"}"#), Some(1.0));
}

#[tokio::test]
async fn a_placeholder_never_acts_as_a_wildcard() {
    let broker = broker();
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    for (id, own) in [("d1", Some("devices/d1/heat")), ("+", None), ("#", None), ("d1/heat", None)] {
        let mut device = mqtt5::connect(&broker, "device", id).await;
        assert!(!mqtt5::subscribe(&mut device, "users/ann", &[]).await);
        assert!(mqtt5::subscribe(&mut device, "#", &[]).await);
        for topic in ["devices/d2/heat", "users/ann", "devices/d1/heat", "users/device"] {
            root.publish(topic, "x").await;
        }
        for topic in own.into_iter().chain(["users/device"]) {
            assert_eq!(device.next().await.topic, topic, "{id}");
        }
    }
}

#[tokio::test]
async fn a_wide_subscription_stores_only_what_its_user_may_read_at_the_time() {
    let with = |topics: &str| {
        format!("{OPEN_METRICS}{}", config([user("ann", &may(&[&format!("allow: consume, topics: {topics}")]))]))
    };
    let mut broker = Broker::with_config(&with("[home/#]"));
    let mut options = mqtt5::options(&broker, "ann", "ann");
    options.set_session_expiry_interval(Some(600));
    let mut ann = weir_tests::mqtt::MqttClient::connect_with(options).await;
    assert!(mqtt5::subscribe(&mut ann, "#", &[]).await);
    assert!(!mqtt5::subscribe(&mut ann, "work/#", &[]).await && !mqtt5::subscribe(&mut ann, "$share/g/#", &[]).await);

    broker.restart();
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    for topic in ["home/a", "work/a"] {
        root.publish(topic, "x").await;
    }
    broker.reload_with(&with("[home/#, work/#]"));
    root.publish("work/a", "x").await;
    let sessions = broker.get("/api/v1/sessions").1;
    assert!(sessions.contains(r#""backlog":2,"#), "{sessions}");
}

#[tokio::test]
async fn under_mosquittos_acl_a_shared_message_goes_to_a_member_that_may_read_it() {
    let users = [user("all", "mosquitto_acl: ['topic read #']"), user("none", "mosquitto_acl: []")];
    let broker = Broker::with_config(&config(users));
    let (mut all, mut none) =
        (mqtt5::connect(&broker, "all", "all").await, mqtt5::connect(&broker, "none", "none").await);
    assert!(
        mqtt5::subscribe(&mut all, "$share/g/a", &[]).await && mqtt5::subscribe(&mut none, "$share/g/a", &[]).await
    );
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    for payload in ["1", "2", "3"] {
        root.publish("a", payload).await;
        assert_eq!(all.next().await.payload, payload);
    }
}
