//! Changing a queue's settings.

use serde_json::json;
use weir_tests::Broker;
use weir_tests::mqtt::MqttClient;

use crate::http::{Api, assert_has};

const PATH: &str = "/queues/orders/settings";

#[test]
fn a_patch_merges_takes_effect_and_outlasts_a_crash() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    api.publish("orders", "job");
    api.patch(PATH, json!({ "visibility_timeout": "90s", "retention": { "max_bytes": "2MiB" } })).ok();
    api.patch(PATH, json!({ "retention": { "max_messages": 1 } })).ok();
    broker.restart();
    let api = Api::of(&broker);
    api.post("/queues/orders/messages", json!({ "body": "" })).fails(409, "queue-full");

    let queue = api.patch(PATH, json!({ "visibility_timeout": null, "retention": { "max_messages": null } })).ok();
    assert_eq!(queue["own_settings"], json!({ "retention": { "max_bytes": "2MiB" } }));
    assert_eq!(queue["settings"]["visibility_timeout"], "30s");
    api.publish("orders", "fits again");
    assert_eq!(api.patch(PATH, json!({ "retention": { "max_bytes": null } })).ok()["own_settings"], json!({}));
}

#[test]
fn every_setting_is_shown_as_it_can_be_written() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let settings = json!({
        "visibility_timeout": "1s 500ms", "max_delivery_count": 7, "auto_commit_interval": "250ms",
        "consumer_timeout": "3m", "steal_enabled": false, "steal_interval": "2h", "default_prefetch": 9,
        "group_expiry": "400d", "retention": { "max_age": "61s", "max_bytes": 1000, "max_messages": u64::MAX },
        "overflow": "drop-oldest", "retry": { "initial_backoff": "2s", "multiplier": 1.5, "max_backoff": "1h" },
        "dedup_window": "1d", "dedup_max_ids": 11, "message_ttl": "0s", "expires": "9h", "dead_letter_exchange": "1.10",
        "dead_letter_routing_key": "", "dead_letter_strategy": "at-least-once", "dead_letter_refused": true,
        "delivery_limit": 0, "max_priority": 255, "single_active_consumer": true, "topics": ["#", "a/+"],
        "ack_timeout": "30m", "rate_limit": "5/10s", "burst": 3, "max_in_flight": 4,
        "per_key": { "rate_limit": "600/m", "burst": 2, "max_in_flight": 1 },
    });
    api.post("/queues", json!({ "name": "orders", "settings": settings })).ok();
    assert_has(&api.patch(PATH, json!({})).ok(), json!({ "settings": settings, "own_settings": settings }));
}

#[test]
fn the_overflow_in_effect_is_what_a_full_queue_does() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    for (r#type, overflow, status) in [("classic", "refuse", 409), ("stream", "drop-oldest", 204)] {
        let new = json!({ "name": r#type, "type": r#type, "settings": { "retention": { "max_messages": 1 } } });
        assert_eq!(api.post("/queues", new).ok()["settings"]["overflow"], overflow);
        api.publish(r#type, "fills it");
        assert_eq!(api.post(&format!("/queues/{type}/messages"), json!({ "body": "" })).status, status);
    }
}

#[test]
fn a_patch_with_any_invalid_value_changes_nothing() {
    let broker = Broker::with_config("queues: [{ name: orders, type: stream, max_delivery_count: 3 }]");
    let api = Api::of(&broker);
    for (mut patch, reason) in [
        (json!({ "visibility_timeout": 30 }), "visibility_timeout: expected a duration"),
        (json!({ "visibilty_timeout": null }), "visibilty_timeout"),
        (json!({ "retry": { "factor": null } }), "factor"),
        (json!({ "retry": { "initial_backoff": "2m", "max_backoff": "1m" } }), "is below"),
        (json!({ "retention": "7d" }), "retention"),
        (json!({ "rate_limit": 20 }), "rate_limit: expected a rate"),
        (json!({ "rate_limit": "0/s" }), "rate_limit: expected a rate"),
        (json!({ "rate_limit": "600/M" }), "rate_limit: expected a rate"),
        (json!({ "per_key": { "rate_limit": "20/.5s" } }), "rate_limit: expected a rate"),
        (json!({ "per_key": { "max_in_flight": 0 } }), "max_in_flight: expected a number"),
        (json!({ "overflow": "refuse" }), "a stream always drops"),
        (json!({ "type": "classic" }), "type"),
    ] {
        patch["steal_enabled"] = false.into();
        let message = api.patch(PATH, patch).fails(400, "bad-request");
        assert!(message.contains(reason), "{message}");
    }
    assert!(api.patch(PATH, json!({ "max_delivery_count": 9 })).fails(409, "conflict").contains("configuration file"));
    assert_has(&api.get("/queues/orders").ok(), json!({ "own_settings": {}, "configured": ["max_delivery_count"] }));
    api.patch("/queues/other/settings", json!({})).fails(404, "no-such-queue");
}

#[tokio::test]
async fn the_longest_durations_leave_a_queue_working() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let mut worker = MqttClient::member(&broker, "worker", "$queue/orders", &[]).await;
    for long in [format!("{}s", u64::MAX), format!("{}s 999ms", u64::MAX)] {
        let settings = json!({
            "visibility_timeout": long, "auto_commit_interval": long, "consumer_timeout": long, "steal_interval": long,
            "group_expiry": long, "dedup_window": long, "retention": { "max_age": long, "max_bytes": u64::MAX },
            "retry": { "initial_backoff": long, "multiplier": 1000, "max_backoff": long },
        });
        let queue = api.patch(PATH, settings).ok();
        assert_eq!(api.patch(PATH, json!({})).ok()["own_settings"], queue["own_settings"]);
        api.post("/queues/orders/messages", json!({ "body": long, "headers": { "dedup-id": long } })).ok();
        let delivery = worker.next().await;
        assert_eq!(delivery.payload, long);
        worker.settle(&delivery, "$nack").await;
    }
    assert_has(&api.get("/queues/orders/messages/0").ok()["groups"][0], json!({ "state": "delayed" }));
}
