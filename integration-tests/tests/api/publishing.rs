//! Publishing through the API.

use serde_json::json;
use weir_tests::mqtt::{MqttClient, property};
use weir_tests::{Broker, amqp091};

use crate::http::{Api, JSON};

const PATH: &str = "/queues/orders/messages";

#[tokio::test]
async fn a_message_is_on_disk_when_answered_and_reaches_consumers_whole() {
    let mut broker = Broker::start();
    let message = json!({
        "body": "AP8=", "encoding": "base64", "key": "eu/fr", "content_type": "image/png", "correlation_id": "c-1",
        "headers": { "note": "<b>\n\"", "dedup-id": "once" },
    });
    for _ in 0..2 {
        Api::of(&broker).post(PATH, message.clone()).ok();
    }
    Api::of(&broker).publish("orders", "second");
    broker.restart();

    let mut device = MqttClient::member(&broker, "device", "$queue/orders/#", &[]).await;
    let client = amqp091::Client::connect(&broker).await;
    let mut worker = client.join("$queue/orders", "workers").await;
    let delivery = device.next().await;
    assert_eq!((&*delivery.payload, property(&delivery, "key")), (&[0, 255][..], Some("eu/fr")));
    assert_eq!(device.next().await.payload, "second");
    let delivery = worker.next().await;
    assert_eq!(delivery.header("note"), Some("<b>\n\"".into()));
    assert_eq!(delivery.properties.content_type().unwrap(), "image/png");
    assert_eq!(delivery.properties.correlation_id().unwrap(), "c-1");
}

#[tokio::test]
async fn a_name_with_a_slash_is_one_queue_and_not_a_queue_and_a_key() {
    let broker = Broker::start();
    let (api, client) = (Api::of(&broker), amqp091::Client::connect(&broker).await);
    api.post("/queues/a%2Fb/messages", json!({ "body": "" })).fails(404, "no-such-queue");
    client.declare("a/b").await;
    api.publish("a/b", "job");
    api.post("/queues/a%2Fb/messages", json!({ "body": "", "key": "k" })).fails(400, "bad-request");
    assert_eq!((client.declare("a/b").await.0, client.declare("a").await.0), (1, 0));
}

#[test]
fn what_cannot_be_stored_is_refused_with_its_reason() {
    let broker = Broker::with_config("queues: [{ name: orders, retention: { max_messages: 1 } }]");
    let api = Api::of(&broker);
    for (message, reason) in [
        (json!({ "body": "!", "encoding": "base64" }), "not base64"),
        (json!({ "body": "", "key": "eu/#" }), "bad address"),
        (json!({ "body": "", "key": "$ack" }), "is a command"),
        (json!({ "body": "", "headers": { "delay": "soon" } }), "bad delay"),
        (json!({ "body": "", "headers": { "a\nb": "" } }), "control character"),
        (json!({ "body": "", "headers": { "a": "\0" } }), "NUL"),
        (json!({ "body": "", "correlation_id": "c".repeat(65_536) }), "65,535"),
    ] {
        assert!(api.post(PATH, message).fails(400, "bad-request").contains(reason), "{reason}");
    }
    api.post("/queues/%24queue%2Forders/messages", json!({ "body": "" })).fails(400, "bad-request");
    api.publish("orders", "fits");
    api.post(PATH, json!({ "body": "" })).fails(409, "queue-full");
}

#[test]
fn a_body_may_be_as_large_as_any_message() {
    let broker = Broker::with_config("limits: { max_message_size: 3MiB }");
    let api = Api::of(&broker);
    api.post(PATH, json!({ "body": "A".repeat(4 << 20), "encoding": "base64" })).ok();
    assert!(api.post(PATH, json!({ "body": "a".repeat((3 << 20) + 1) })).fails(413, "too-large").contains("limit"));
    api.send("POST", PATH, &[JSON], &" ".repeat((7 << 20) + 1)).fails(413, "too-large");
}
