//! Each key under `limits` lets through what is at the limit, and refuses what is past it.

use std::io::Write;

use fe2o3_amqp::{Sender, Session};
use serde_amqp::Value;
use weir_tests::mqtt::{MqttClient, PubAckReason, QoS, user_properties};
use weir_tests::{Broker, amqp10, soon};

use crate::raw::{self, RawAmqpClient};

const CLOSE_CONNECTION: raw::Method = (10, 50);
const CLOSE_CHANNEL: raw::Method = (20, 40);

fn broker(limits: &str) -> Broker {
    Broker::with_config(&format!("limits: {{ {limits} }}"))
}

/// Returns the reason why the publish is refused, or an empty string.
async fn publish(client: &mut MqttClient, topic: &str, header: &str) -> String {
    let puback = client.publish_with(topic, "", user_properties(&[("h", header)])).await;
    let reason = puback.properties.and_then(|it| it.reason_string);
    assert_eq!(puback.reason == PubAckReason::Success, reason.is_none());
    reason.unwrap_or_default()
}

/// Returns the reason why the subscription is refused, or an empty string.
async fn subscribe(client: &mut MqttClient, filter: &str) -> String {
    client.subscribe(filter, QoS::AtLeastOnce, &[]).await.properties.and_then(|it| it.reason_string).unwrap_or_default()
}

#[tokio::test]
async fn headers_and_topics() {
    let broker = broker("max_header_size: 1KiB, max_topic_size: 4");
    let mut client = MqttClient::connect(&broker, "a").await;
    for topic in ["$queue/jobs", "news"] {
        assert_eq!(publish(&mut client, topic, &"x".repeat(1000)).await, "");
        assert!(publish(&mut client, topic, &"x".repeat(1024)).await.contains("over the limit of 1024"));
    }
    assert_eq!(subscribe(&mut client, "ab/#").await, "");
    assert!(subscribe(&mut client, "abc/#").await.contains("limits.max_topic_size"));
    assert!(publish(&mut client, "newsy", "").await.contains("limits.max_topic_size"));

    let mut client = RawAmqpClient::connect(&broker);
    client
        .0
        .write_all(&raw::publish("$queue/jobs", &[b"\x01hS", &raw::long(&[b'x'; 1024])[..]].concat(), 0, b""))
        .unwrap();
    assert!(client.expect(CLOSE_CHANNEL).contains("over the limit of 1024"));
}

#[tokio::test]
async fn queues_groups_and_subscriptions() {
    let broker = broker("max_groups: 2, max_consumers: 3, max_subscriptions: 1");
    let mut client = MqttClient::connect(&broker, "a").await;
    for (filter, refusal) in [
        ("one", ""),
        ("two", "the limit of 1 subscriptions is reached"),
        ("one", ""),
        ("$queue/q/1", ""),
        ("$queue/q/2", ""),
        ("$queue/q/3", "the limit of 2 groups on a queue is reached"),
        ("$queue/r", ""),
        ("$queue/s", "the limit of 3 subscriptions to queues is reached"),
    ] {
        assert_eq!(subscribe(&mut client, filter).await, refusal, "{filter}");
    }
    let mut client = RawAmqpClient::connect(&broker);
    (0..4).for_each(|_| client.send(1, (60, 20), b"\0\0\x08$queue/r\0\0\0\0\0\0"));
    (0..3).for_each(|_| _ = client.expect((60, 21)));
    assert!(client.expect(CLOSE_CONNECTION).contains("the limit of 3 consumers"));

    let broker = self::broker("max_queues: 2");
    let mut client = MqttClient::connect(&broker, "a").await;
    for (queue, refusal) in [("a", ""), ("b", ""), ("c", "the limit of 2 queues is reached"), ("a", "")] {
        assert_eq!(publish(&mut client, &format!("$queue/{queue}"), "").await, refusal);
    }
}

#[test]
fn exchanges_and_bindings() {
    let broker = broker("max_exchanges: 6, max_bindings: 1");
    let mut client = RawAmqpClient::connect(&broker);
    client.send(1, (40, 10), b"\0\0\x01a\x06direct\0\0\0\0\0");
    client.expect((40, 11));
    client.send(1, (40, 10), b"\0\0\x01b\x06direct\0\0\0\0\0");
    assert!(client.expect(CLOSE_CHANNEL).contains("the limit of 6 exchanges"));

    let mut client = RawAmqpClient::connect(&broker);
    client.declare_transient("q");
    client.send(1, (50, 20), b"\0\0\x01q\x01a\x011\0\0\0\0\0");
    client.expect((50, 21));
    client.send(1, (50, 20), b"\0\0\x01q\x01a\x012\0\0\0\0\0");
    assert!(client.expect(CLOSE_CHANNEL).contains("the limit of 1 bindings"));
}

#[tokio::test]
async fn channels_sessions_and_links() {
    let broker = broker("max_channels: 1, max_links: 2");
    let mut client = RawAmqpClient::connect(&broker);
    client.send(2, (20, 10), &[0]);
    assert!(client.expect(CLOSE_CONNECTION).contains("channel 2 is over channel_max 1"));

    let mut client = amqp10::Client::connect(&broker).await;
    let mut second = soon(Session::begin(&mut client.connection)).await.unwrap();
    assert!(soon(Session::begin(&mut client.connection)).await.is_err());
    let _links = (client.sender("$queue/a").await, client.sender("$queue/b").await);
    assert!(soon(Sender::attach(&mut second, "third", "$queue/c")).await.is_err());
    broker.wait_for_log("the limit of 2 links");
}

#[tokio::test]
async fn nesting() {
    let broker = broker("max_nesting: 128");
    let mut reader = MqttClient::member(&broker, "reader", "$queue/deep", &[]).await;
    let mut client = RawAmqpClient::connect(&broker);
    client.0.write_all(&raw::publish("$queue/deep", &raw::nested_table(128), 1, b"x")).unwrap();
    assert_eq!(reader.next().await.payload, "x");
    client.0.write_all(&raw::publish("$queue/deep", &raw::nested_table(129), 1, b"x")).unwrap();
    assert!(client.expect(CLOSE_CONNECTION).contains("nested too deeply"));

    let broker = self::broker("max_nesting: 3");
    let mut client = amqp10::Client::connect(&broker).await;
    let mut sender = client.sender("$queue/deep").await;
    for (lists, is_accepted) in [(2, true), (3, false)] {
        let value = (0..lists).fold(Value::Int(1), |inner, _| Value::List(vec![inner]));
        let annotations = fe2o3_amqp::types::messaging::MessageAnnotations::builder().insert("x-deep", value).build();
        let message =
            fe2o3_amqp::types::messaging::Message::builder().message_annotations(annotations).value("x").build();
        assert_eq!(soon(sender.send(message)).await.unwrap().is_accepted(), is_accepted);
    }
}
