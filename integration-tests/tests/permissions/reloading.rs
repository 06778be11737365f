//! A reload reaches the connections that are open.

use weir_tests::amqp091::{BasicProperties, Notice};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, soon};

use crate::clients::{amqp10, amqp091, mqtt5};
use crate::users::{config, hash, may, user};

fn ann_with(rule: &str) -> String {
    config([user("ann", &may(&[rule]))])
}

#[tokio::test]
async fn a_lost_right_stops_consumers_and_publishers_and_a_new_one_starts_them() {
    let mut broker = Broker::with_config(&ann_with("allow: all, topics: ['#'], queues: ['*']"));
    let mut subscribers = Vec::new();
    for (id, filter) in [("a", "news"), ("b", "$queue/jobs"), ("c", "kept")] {
        subscribers.push(mqtt5::connect(&broker, "ann", id).await);
        assert!(mqtt5::subscribe(subscribers.last_mut().unwrap(), filter, &[]).await);
    }
    let [on_topic, on_queue, unaffected] = &mut subscribers[..] else { unreachable!() };
    let (mut classic, mut modern) = (amqp091::connect(&broker, "ann").await, amqp10::connect(&broker, "ann").await);
    let _consumer = classic.join("$queue/jobs", "workers").await;
    let mut receiver = modern.receiver("$queue/jobs", &[]).await;
    let mut publisher = amqp091::connect(&broker, "ann").await;
    publisher.publish("$queue/out", "x").await;
    assert!(mqtt5::publish(unaffected, "out", &[]).await);

    broker.reload_with(&ann_with("allow: all, topics: [kept]"));
    mqtt5::expect_disconnect(on_topic).await;
    mqtt5::expect_disconnect(on_queue).await;
    assert_eq!(classic.notice().await, Notice::Closed(403));
    amqp10::denied(soon(receiver.recv::<String>()).await.unwrap_err());
    assert!(!amqp091::publish(&mut publisher, ("", "$queue/out"), BasicProperties::default()).await);
    assert!(!mqtt5::publish(unaffected, "out", &[]).await);

    broker.reload_with(&ann_with("allow: all, topics: [kept, out]"));
    assert!(mqtt5::publish(unaffected, "out", &[]).await);
}

#[tokio::test]
async fn a_user_who_is_removed_or_disabled_or_loses_the_host_is_disconnected_on_every_protocol() {
    let before = config([user("ann", "admin: full")]);
    let mut broker = Broker::with_config(&before);
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    for after in
        [String::new(), user("ann", "admin: full, disabled: true"), user("ann", "admin: full, virtual_hosts: [other]")]
    {
        broker.reload_with(&before);
        let mut mqtt = mqtt5::connect(&broker, "ann", "ann").await;
        let (classic, mut modern) = (amqp091::connect(&broker, "ann").await, amqp10::connect(&broker, "ann").await);
        broker.reload_with(&config([after]));
        mqtt5::expect_disconnect(&mut mqtt).await;
        amqp10::denied(soon(modern.connection.on_close()).await.unwrap_err());
        amqp091::closed(&classic).await;
        root.publish("still/here", "x").await;
    }
}

#[tokio::test]
async fn a_new_password_leaves_connections_alone_and_ends_the_old_one() {
    let mut broker = Broker::with_config(&config([user("ann", "admin: full")]));
    let (mut mqtt, mut classic) = (mqtt5::connect(&broker, "ann", "ann").await, amqp091::connect(&broker, "ann").await);
    broker.reload_with(&config([format!("- {{ name: ann, admin: full, password_hash: '{}' }}\n", hash("new"))]));
    assert!(MqttClient::try_connect_with(mqtt5::options(&broker, "ann", "again")).await.is_err());
    mqtt.publish("still/here", "x").await;
    classic.publish("$queue/jobs", "x").await;
}

#[tokio::test]
async fn adding_the_first_user_ends_open_access_and_the_last_cannot_be_removed() {
    let mut broker = Broker::start();
    let mut anybody = MqttClient::connect(&broker, "anybody").await;
    broker.reload_with(&config([]));
    mqtt5::expect_disconnect(&mut anybody).await;

    broker.restart();
    let outcome = broker.reload_with("");
    assert!(outcome.contains("ERROR") && outcome.contains("anybody would be let in"), "{outcome}");
    assert!(MqttClient::try_connect_with(MqttClient::options(&broker, "anybody")).await.is_err());
}

#[tokio::test]
async fn a_publisher_who_may_not_create_a_queue_does_not_bring_a_deleted_one_back() {
    let broker = Broker::with_config(&ann_with("allow: publish, queues: [jobs]"));
    let (root, mut ann) = (amqp091::connect(&broker, "root").await, mqtt5::connect(&broker, "ann", "ann").await);
    root.declare("jobs").await;
    assert!(mqtt5::publish(&mut ann, "$queue/jobs", &[]).await);
    root.delete("jobs").await;
    assert!(!mqtt5::publish(&mut ann, "$queue/jobs", &[]).await);
}
