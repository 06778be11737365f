//! Browsing messages, and tracing one.

use serde_json::json;
use weir_tests::amqp091::{BasicProperties, table};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, amqp10, amqp091};

use crate::http::{Api, assert_has};

const PATH: &str = "/queues/orders/messages";

#[test]
fn browsing_starts_anywhere_and_consumes_nothing() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let bodies = ["0", "1", "2", "3", "4"];
    bodies.into_iter().for_each(|body| api.publish("orders", body));
    for (from, first) in [("first", 0), ("3", 3), ("last", 4), ("next", 5), ("1h", 0), ("2999-01-01T00:00:00Z", 5)] {
        assert_eq!(api.column(&format!("{PATH}?from={from}"), "body"), bodies[first..], "from {from}");
    }
    assert_has(&api.get(&format!("{PATH}?limit=1")).ok(), json!({ "total": 5, "end": 5 }));
    assert_has(&api.get(&format!("{PATH}?from=99")).ok(), json!({ "items": [], "next": null, "end": 5 }));
    for query in ["from=soon", "cursor=x", "max_body=-1"] {
        api.get(&format!("{PATH}?{query}")).fails(400, "bad-request");
    }
    for offset in [5, u64::MAX] {
        api.get(&format!("{PATH}/{offset}")).fails(404, "no-such-message");
    }
}

#[tokio::test]
async fn messages_of_every_protocol_are_shown_and_cut_between_characters() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    MqttClient::connect(&broker, "device").await.publish("$queue/orders/eu", [0, 255, 1]).await;
    let mut properties = BasicProperties::default();
    properties.with_content_type("text/plain").with_correlation_id("c-1").with_headers(table(&[("note", "<b>\n")]));
    amqp091::Client::connect(&broker).await.publish_with("$queue/orders", properties, "aéb").await;
    let mut client = amqp10::Client::connect(&broker).await;
    amqp10::publish(&mut client.sender("$queue/orders").await, "hi").await;

    let messages = api.list(&format!("{PATH}?max_body=2"));
    let expected = [
        json!({ "protocol": "mqtt", "key": "eu", "body": "AP8=", "encoding": "base64", "size": 3, "truncated": true }),
        json!({
            "protocol": "amqp091", "body": "a", "encoding": "text", "size": 4, "truncated": true,
            "content_type": "text/plain", "correlation_id": "c-1", "headers": [{ "name": "note", "value": "<b>\n" }],
        }),
        json!({ "protocol": "amqp10", "message_id": "orders:2", "body": "hi", "truncated": false }),
    ];
    assert_eq!(messages.len(), expected.len());
    messages.iter().zip(expected).for_each(|(message, expected)| assert_has(message, expected));
}

#[tokio::test]
async fn a_message_has_a_state_in_each_group() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let mut worker = MqttClient::member(&broker, "w", "$queue/orders", &[("consumer-group", "busy")]).await;
    api.create_group("orders", "idle");
    api.post("/queues/orders/groups", json!({ "name": "picky", "filter": "eu/#" })).ok();
    for command in ["$ack", "$reject"] {
        api.publish("orders", "");
        let delivery = worker.next().await;
        worker.settle(&delivery, command).await;
    }
    for headers in [json!({ "ordering-key": "k" }), json!({ "ordering-key": "k" }), json!({ "delay": "1h" })] {
        api.post(PATH, json!({ "body": "", "headers": headers })).ok();
    }
    worker.next().await;

    let trace = |offset: u64| api.get(&format!("{PATH}/{offset}")).ok();
    let in_busy = [
        json!({ "state": "settled" }),
        json!({ "state": "dead", "dead_letter_offset": 0 }),
        json!({ "state": "held", "holder": "w", "delivery_count": 1 }),
        json!({ "state": "blocked", "blocked_by": 2 }),
        json!({ "state": "delayed", "until_at": trace(4)["message"]["deliver_at"].as_str().unwrap() }),
    ];
    (0..).zip(in_busy).for_each(|(offset, expected)| assert_has(&trace(offset)["groups"][0], expected));
    assert_has(&trace(0)["groups"][1], json!({ "group": "idle", "state": "waiting" }));
    assert_has(&trace(0)["groups"][2], json!({ "group": "picky@eu/#", "state": "filtered" }));
    assert_eq!(trace(3)["message"]["ordering_key"], "k");

    api.trigger("/queues/orders/purge").ok();
    assert_has(&trace(0), json!({ "message_id": "orders:0", "message": null }));
    assert_eq!(trace(0)["groups"][1]["state"], "removed");
}
