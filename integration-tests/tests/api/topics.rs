//! Watching ordinary topics, and their retained messages.

use serde_json::json;
use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, QoS, user_properties};

use crate::http::{Api, assert_has};

#[tokio::test]
async fn a_watch_sees_what_is_published_and_is_no_subscriber() {
    let broker = Broker::start();
    let (api, live) = (Api::of(&broker), "/topics/live?filter=sensors/%2B");
    assert_eq!(api.get(live).ok()["matched"], 0);
    let mut device = MqttClient::connect(&broker, "device").await;
    for (topic, body) in [("sensors/heat", "€".repeat(1000)), ("other", String::new())] {
        device.publish_with(topic, body, user_properties(&[("unit", "C")])).await;
    }
    let seen = api.get(live).ok();
    assert_eq!(seen["matched"], 1);
    let headers = json!([{ "name": "unit", "value": "C" }]);
    assert_has(
        &seen["items"][0],
        json!({ "body": "€".repeat(682), "size": 3000, "truncated": true, "headers": headers }),
    );

    assert_eq!(api.post("/topics/messages", json!({ "topic": "sensors/door", "body": "" })).ok()["routed"], false);
    for _ in 0..149 {
        device.publish_with("sensors/door", "open", user_properties(&[])).await;
    }
    let seen = api.get(live).ok();
    assert_eq!((&seen["matched"], seen["items"].as_array().unwrap().len()), (&json!(151), 100));
    assert_eq!(seen["items"][0]["number"], 151);
    (1..16).for_each(|filter| _ = api.get(&format!("/topics/live?filter={filter}")).ok());
    api.get("/topics/live").fails(409, "too-many");
    api.get("/topics/live?filter=$queue/orders").fails(400, "bad-request");
}

#[tokio::test]
async fn retained_messages_are_published_listed_and_removed() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    let mut device = MqttClient::connect(&broker, "device").await;
    device.subscribe("a/1", QoS::AtLeastOnce, &[]).await;
    for topic in ["a/1", "a/2", "a/3", "a/3/deep", "b/1"] {
        assert_eq!(
            api.post("/topics/messages", json!({ "topic": topic, "body": topic, "retain": true })).ok()["routed"],
            true
        );
    }
    assert_eq!(device.next().await.payload, "a/1");
    assert_eq!(api.post("/topics/messages", json!({ "topic": "c", "body": "" })).ok()["routed"], false);
    for topic in ["a/#", "a/+", "", "a/\0", "a/\n", "$queue/orders", "$SYS/broker"] {
        api.post("/topics/messages", json!({ "topic": topic, "body": "" })).fails(400, "bad-request");
    }
    assert_eq!(api.column("/topics/retained?filter=a/%2B", "body"), ["a/1", "a/2", "a/3"]);

    api.delete("/topics/retained?topic=a/2").ok();
    api.delete("/topics/retained?topic=a/2").fails(404, "no-such-message");
    api.delete("/topics/retained?topic=$SYS/broker/version").fails(400, "bad-request");
    broker.restart();
    assert_eq!(Api::of(&broker).column("/topics/retained", "topic"), ["a/1", "a/3", "a/3/deep", "b/1"]);
}
