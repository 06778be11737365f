//! `weir import rabbitmq URL --messages`. The source is another Weir, which speaks the same API and protocol.

use std::fs;
use std::process::Stdio;

use serde_json::json;
use weir_tests::amqp091::BasicProperties;
use weir_tests::{Broker, wait_until};

use crate::runner::{CliRunner, REFUSED, fails};
use crate::{As, PASSWORD, broker_with_root, table};

/// A broker whose queue `jobs` has the numbers below `count`.
fn source_with(count: usize) -> Broker {
    let source = broker_with_root();
    As("root", &source).put("queues/%2F/jobs", json!({ "durable": true }));
    As("root", &source).fill("jobs", count);
    source
}

fn import(source: &Broker, options: &str) -> String {
    format!("import rabbitmq http://root:{PASSWORD}@127.0.0.1:{} --messages {options}", source.http_port())
}

fn count(broker: &Broker, queue: &str) -> u64 {
    let reply = As("root", broker).call("GET", &format!("queues/%2F/{queue}"), json!(null));
    if reply.status == 404 { 0 } else { reply.ok()["messages"].as_u64().unwrap() }
}

#[tokio::test]
async fn a_message_keeps_its_route_and_properties_and_is_not_routed_again() {
    let (source, target) = (source_with(0), Broker::start());
    let mut publisher = As("root", &source).connect().await;
    publisher.declare("audit").await;
    publisher.bind("jobs", "amq.direct", "new").await;
    publisher.bind("audit", "amq.direct", "new").await;
    let mut properties = BasicProperties::default();
    properties.with_message_id("m1").with_persistence(true).with_user_id("root").with_headers(table(json!({ "n": 1 })));
    let sequence = publisher.route(("amq.direct", "new"), properties.clone(), [0, 255]).await;
    publisher.confirmed(sequence).await;

    assert!(target.run(import(&source, "--dry-run")).contains("move 2 messages"));
    assert_eq!((count(&source, "jobs"), count(&target, "jobs")), (1, 0));
    target.run(import(&source, ""));
    assert_eq!(["jobs", "audit"].map(|queue| (count(&source, queue), count(&target, queue))), [(0, 1); 2]);
    let moved = As("root", &target).connect().await.consume("jobs", &[]).await.next().await;
    assert_eq!((&*moved.exchange, &*moved.routing_key, &*moved.body), ("amq.direct", "new", &[0, 255][..]));
    assert_eq!(moved.properties.to_string(), properties.to_string());
}

#[tokio::test]
async fn an_import_that_is_killed_loses_nothing_and_keeps_the_order() {
    const COUNT: usize = 10_000;
    let (source, target) = (source_with(COUNT), Broker::start());
    let mut first = target.command(import(&source, "")).stdout(Stdio::null()).spawn().unwrap();
    wait_until("a first batch", || count(&target, "jobs") > 0);
    first.kill().and_then(|()| first.wait()).unwrap();
    wait_until("the consumer to go", || As("root", &source).get("queues/%2F/jobs")["consumers"] == 0);
    As("root", &target).run(import(&source, ""));

    let (stored, client) = (count(&target, "jobs") as usize, As("root", &target).connect().await);
    assert!((COUNT..=COUNT + 500).contains(&stored) && count(&source, "jobs") == 0, "{stored}");
    let (mut jobs, mut next) = (client.consume("jobs", &[]).await, 0);
    for _ in 0..stored {
        let number: usize = jobs.next().await.text().parse().unwrap();
        assert!(number <= next, "{number} came before {next}");
        next = next.max(number + 1);
    }
    assert_eq!(next, COUNT);
}

#[tokio::test]
async fn a_second_import_adds_only_a_streams_new_messages() {
    let (source, target) = (source_with(0), Broker::start());
    let mut publisher = As("root", &source).connect().await;
    publisher.declare_with("events", table(json!({ "x-queue-type": "stream" }))).await;
    for expected in [1, 2] {
        publisher.publish("events", "event").await;
        As("root", &target).run(import(&source, ""));
        assert_eq!(count(&target, "events"), expected);
    }
}

#[test]
fn a_message_that_weir_refuses_stays_at_the_source_with_those_behind_it() {
    let (source, target) = (source_with(3), Broker::with_config("limits: { max_message_size: 4KiB }"));
    As("root", &source).run(["publish", "jobs", &"x".repeat(5000)]);
    As("root", &source).fill("jobs", 2);
    assert!(target.fails(REFUSED, import(&source, "")).contains("some messages stay"));
    assert_eq!((count(&target, "jobs"), count(&source, "jobs")), (3, 3));
}

#[test]
fn a_wrong_password_is_named_and_never_shown() {
    let (source, target) = (source_with(0), Broker::start());
    let error = target.fails(REFUSED, import(&source, "").replace(PASSWORD, "hunter2"));
    assert!(error.contains(r#"refuses the user "root""#) && !error.contains("hunter2"), "{error}");
}

#[test]
fn an_import_never_pushes_a_message_out_of_a_full_queue() {
    for (overflow, expected) in [("drop-head", (4, 2)), ("reject-publish", (6, 0))] {
        let (source, target) = (source_with(0), Broker::start());
        for broker in [&source, &target] {
            let arguments = json!({ "x-max-length": 4, "x-overflow": overflow });
            As("root", broker).put("queues/%2F/short", json!({ "durable": true, "arguments": arguments }));
            As("root", broker).fill("short", 3);
        }
        let is_complete = target.command(import(&source, "")).output().unwrap().status.success();
        assert_eq!(((count(&target, "short"), count(&source, "short")), is_complete), (expected, expected.1 == 0));
    }
}

#[test]
fn a_refusal_uses_up_the_last_delivery_of_one_message_and_saves_that() {
    let (source, target) = (source_with(0), Broker::with_config("limits: { max_message_size: 4KiB }"));
    let arguments = json!({ "x-queue-type": "quorum", "x-delivery-limit": 0 });
    As("root", &source).put("queues/%2F/once", json!({ "durable": true, "arguments": arguments }));
    As("root", &source).run_with_input("publish once --lines", format!("1\n{}\n3\n4\n", "x".repeat(6000)));
    let dir = tempfile::tempdir().unwrap();
    fails(REFUSED, target.command(import(&source, "")).current_dir(&dir));
    wait_until("the source to drop one", || count(&source, "once") == 2);
    let saved = fs::read_to_string(fs::read_dir(&dir).unwrap().next().unwrap().unwrap().path()).unwrap();
    assert!(saved.contains(&"eHh4".repeat(2000)));
    As("root", &target).run(import(&source, ""));
    assert_eq!(count(&target, "once"), 3);
}

#[test]
fn a_stream_that_has_been_emptied_goes_on_with_the_new_messages() {
    let (source, target) = (source_with(0), Broker::start());
    As("root", &source).put("queues/%2F/events", json!({ "durable": true, "arguments": { "x-queue-type": "stream" } }));
    for published in [3, 2] {
        As("root", &source).fill("events", published);
        As("root", &target).run(import(&source, ""));
        assert_eq!(count(&target, "events"), published as u64);
        assert_eq!(As("root", &target).status("DELETE", "queues/%2F/events/contents", json!(null)), 400);
        As("root", &target).run("queue purge events --yes");
    }
}
