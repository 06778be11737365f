//! What the API shows. Nothing here changes the data.

use serde_json::{Value, json};
use weir_tests::Broker;

use super::COPIES;
use crate::http::{Api, assert_has};

/// With their numbers of messages.
const QUEUES: [(&str, u64); 19] = [
    ("chores", 0),
    ("converted", 1),
    ("due", 1),
    ("events", 4),
    ("expiring", 2),
    ("inbox", 1),
    ("keyed", 3),
    ("later", 4),
    ("leased", 1),
    ("mixed", 3),
    ("once", 1),
    ("orders", 8),
    ("quorum", 1),
    ("ranked", 3),
    ("rejects", 1),
    ("released", 1),
    ("routed", 1),
    ("tasks", 1),
    ("unique", 1),
];

/// Checks that the data is as the release left it.
pub(crate) fn assert_listed(broker: &Broker) {
    let api = Api::of(broker);
    let mut queues = vec![("spanning".to_owned(), 2)];
    for copy in COPIES {
        queues.extend(QUEUES.map(|(name, messages)| (format!("{name}-{copy}"), messages)));
        queues.push((format!("orders-{copy}.dlq"), 1));
        groups(api, copy);
        settings(api, copy);
        delays(api, copy);
        exchanges(api, copy);
        sessions(api, copy);
    }
    queues.sort();
    assert_eq!(rows(api, "/queues", &["name", "messages"]), json!(queues));
    assert_eq!(
        rows(api, "/queues?vhost=shop", &["name", "messages"]),
        json!([["orders-early", 1], ["orders-late", 1]])
    );
}

/// Checks that the changes of [`check`](super::check) have persisted, and that the rest is untouched.
pub(crate) fn assert_used(broker: &Broker) {
    let api = Api::of(broker);
    assert_eq!(rows(api, "/queues/spanning/messages", &["offset", "body"]), json!([[4, "new"]]));
    for copy in COPIES {
        settings(api, copy);
        delays(api, copy);
        exchanges(api, copy);
        assert_eq!(api.column(&format!("/queues/orders-{copy}/dead-letters"), "body"), ["order 1", "order 3"]);
        assert_eq!(rows(api, &format!("/queues/deleted-{copy}/messages"), &["offset", "body"]), json!([[3, "new"]]));
        api.get(&format!("/queues/orders-{copy}/groups/dropped")).fails(404, "no-such-group");
    }
    assert_eq!(api.column("/sessions", "client_id"), ["device-early", "device-late", "midway-early", "midway-late"]);
}

fn groups(api: Api, copy: &str) {
    let of = |queue, fields: &[&str]| rows(api, &format!("/queues/{queue}-{copy}/groups"), fields);
    let orders = json!([["audit", true, 7], ["billing@eu/#", false, 4], ["skipper", false, 2], ["workers", false, 4]]);
    assert_eq!(of("orders", &["id", "paused", "lag"]), orders);
    assert_eq!(of("chores", &["id", "named"]), json!([["named", true], ["unnamed", false]]));
    assert_eq!(of("events", &["id", "mode", "committed_offset"]), json!([["readers", "stream", 3]]));

    // The log says that a group is done with a message, and not how that came about.
    let states = ["unknown", "dead", "unknown", "waiting", "waiting", "unknown", "waiting", "waiting"];
    for (offset, state) in states.into_iter().enumerate() {
        let message = api.get(&format!("/queues/orders-{copy}/messages/{offset}")).ok();
        assert_has(&message["groups"][3], json!({ "group": "workers", "state": state }));
        assert_eq!(message["message"]["stored_at"].as_str().unwrap()[..10], *"2026-12-30");
    }
    let dead = api.list(&format!("/queues/orders-{copy}/dead-letters"));
    assert_has(&dead[0], json!({ "offset": 0, "key": "us/ny", "body": "order 1" }));
    let cause = json!({ "reason": "rejected", "detail": "no such customer", "group": "workers", "offset": 1 });
    assert_has(&dead[0]["dead_letter"], cause);
}

fn settings(api: Api, copy: &str) {
    let queue = |name| api.get(&format!("/queues/{name}-{copy}")).ok();
    let orders = json!({ "max_delivery_count": 2, "visibility_timeout": "1h", "steal_enabled": false, "group_expiry": "36500d" });
    assert_eq!(queue("orders")["own_settings"], orders);
    let leased = json!({
        "auto_commit_interval": "11s",
        "consumer_timeout": "3m",
        "default_prefetch": 9,
        "overflow": "drop-oldest",
        "retention": { "max_age": "36500d", "max_bytes": "1MiB", "max_messages": 10 },
        "retry": { "initial_backoff": "2s", "max_backoff": "1m", "multiplier": 1.5 },
        "steal_interval": "7s",
        "visibility_timeout": "1h",
    });
    assert_eq!(queue("leased")["own_settings"], leased);
    assert_eq!(queue("converted")["type"], "stream");
}

/// A nack's delay, `delay`, `deliver-at`, and `x-delay` on a delayed-message exchange.
fn delays(api: Api, copy: &str) {
    let minutes = ["2060-02-01T12:00", "2060-03-01T12:00", "2060-04-01T00:00", "2060-01-21T12:00"];
    for (offset, minute) in minutes.into_iter().enumerate() {
        let group = &api.get(&format!("/queues/later-{copy}/messages/{offset}")).ok()["groups"][0];
        assert_eq!(group["state"], "delayed", "{group}");
        assert!(group["until_at"].as_str().unwrap().starts_with(minute), "{group}");
    }
}

fn exchanges(api: Api, copy: &str) {
    let name = |name| format!("{name}-{copy}");
    let expected = json!([
        [name("alternating"), "direct", false, false, name("direct"), 0],
        [name("delaying"), "x-delayed-message", false, false, null, 1],
        [name("direct"), "direct", false, false, null, 2],
        [name("dlx"), "direct", false, false, null, 1],
        [name("fanout"), "fanout", false, true, null, 1],
        [name("headers"), "headers", false, false, null, 1],
        [name("topic"), "topic", true, false, null, 1],
    ]);
    let fields = ["name", "type", "auto_delete", "internal", "alternate", "bindings"];
    assert_eq!(rows(api, &format!("/exchanges?search={copy}"), &fields), expected);
}

fn sessions(api: Api, copy: &str) {
    let filters = [format!("$queue/inbox-{copy}"), format!("$share/pool/shared/{copy}"), format!("news/{copy}/#")];
    let expected = json!([
        [format!("device-{copy}"), filters, 3],
        [format!("midway-{copy}"), [format!("m/{copy}")], 3],
        [format!("vanished-{copy}"), [], 0],
    ]);
    let path = format!("/sessions?search={copy}");
    assert_eq!(rows(api, &path, &["client_id", "subscriptions", "backlog"]), expected);
    let expiries = api.column(&path, "expires_at");
    assert_eq!(Vec::from_iter(expiries.iter().map(|it| Some(&it.as_str()?[..10]))), [Some("2126-12-06"), None, None]);
}

/// These fields of each item of a list.
fn rows(api: Api, path: &str, fields: &[&str]) -> Value {
    api.list(path).iter().map(|item| Value::from_iter(fields.iter().map(|&field| item[field].clone()))).collect()
}
