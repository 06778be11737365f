//! Schedules.

use serde_json::{Value, json};
use weir_tests::Broker;

use crate::http::{Api, JSON, Reply, assert_has, encode};

fn put(api: Api, name: &str, keys: &Value) -> Reply {
    api.send("PUT", &format!("/schedules/{}", encode(name)), &[JSON], &keys.to_string())
}

#[test]
fn a_schedule_is_set_listed_replaced_and_removed() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let keys = json!({
        "cron": "0 0 29 2 *", "timezone": "Asia/Tokyo", "queue": "q", "key": "a/b", "body": "1",
        "content_type": "text/plain", "headers": { "ordering-key": "k" },
    });
    let names = ["..", "100%25 ?a=b", "a/b", "grüße"];
    for name in names {
        let schedule = put(api, name, &keys).ok();
        assert_has(&schedule, keys.clone());
        assert_has(
            &schedule,
            json!({ "name": name, "vhost": "/", "last_tick": null, "last_error": null, "owner": "api" }),
        );
        assert!(schedule["next_tick"].as_str().unwrap().ends_with("-02-28T15:00:00.000Z"), "{schedule}");
    }
    assert_eq!(api.column("/schedules", "name"), names);

    put(api, "a/b", &json!({ "cron": "0 0 29 2 *", "queue": "other" })).ok();
    let replaced = json!({ "queue": "other", "timezone": "UTC", "key": null, "body": "", "headers": {} });
    assert_has(&api.get("/schedules/a%2Fb").ok(), replaced);
    api.delete("/schedules/a%2Fb").ok();
    api.get("/schedules/a%2Fb").fails(404, "no-such-schedule");
    api.delete("/schedules/a%2Fb").fails(404, "no-such-schedule");
}

#[test]
fn a_bad_value_is_refused_by_its_key() {
    let broker = Broker::with_config(
        "queue_manager: { auto_create_queues: false }\nqueues: [{ name: q }]\nlimits: { max_message_size: 1KiB }",
    );
    let api = Api::of(&broker);
    for (key, value, reason) in [
        ("cron", json!(""), "expected five fields"),
        ("cron", json!("0 3 * *"), "expected five fields"),
        ("cron", json!("0 0 3 * * * 2030"), "expected five fields"),
        ("cron", json!("@reboot"), "expected five fields"),
        ("cron", json!("0 3 * * \u{1b}é"), "expected five fields"),
        ("cron", json!("0 24 * * *"), "out of bounds"),
        ("cron", json!("*/0 * * * *"), "cannot be zero"),
        ("cron", json!("0 3 * * FUN"), "illegal character"),
        ("cron", json!("0 0 30 2 *"), "no time ever matches"),
        // Each of these times is in the hour that Paris skips.
        ("cron", json!("* 2 * 3 SUNL"), "no time ever matches"),
        ("timezone", json!("Europe/Pariss"), "expected the name of a time zone"),
        ("timezone", json!("Etc/Unknown"), "expected the name of a time zone"),
        ("timezone", json!("+01:00"), "expected the name of a time zone"),
        ("queue", json!("$queue/q"), "expected a queue's name"),
        ("queue", json!("q/eu"), "expected a queue's name"),
        ("queue", json!(""), "expected a queue's name"),
        ("queue", json!("missing"), r#"no queue "missing""#),
        ("key", json!("eu/#"), "cannot be part"),
        ("key", json!("$ack"), "is a command"),
        ("body", json!("x".repeat(16 * 1024 + 1)), "at most 16KiB"),
        ("body", json!("x".repeat(1025)), "over the limit of 1024"),
        ("content_type", json!("a\nb"), "without control characters"),
        ("headers", json!({ "delay": "soon" }), "bad delay"),
        ("headers", json!({ "x-dedup-id": "a" }), "same value at every tick"),
        ("headers", json!({ "scheduled-at": "now" }), "set by the schedule"),
        ("headers", json!({ "a": "x".repeat(4096) }), "over 4KiB"),
        ("headers", json!({ "a": "\0" }), "NUL"),
    ] {
        let mut keys = json!({ "cron": "@daily", "timezone": "Europe/Paris", "queue": "q" });
        keys[key] = value;
        let error = put(api, "s", &keys).fails(400, "bad-request");
        assert!(error.starts_with(&format!("{key}: ")) && error.contains(reason), "{error}");
    }
    assert!(
        put(api, "two\nlines", &json!({ "cron": "@daily", "queue": "q" }))
            .fails(400, "bad-request")
            .starts_with("name: ")
    );
    assert_eq!(api.list("/schedules").len(), 0);
}
