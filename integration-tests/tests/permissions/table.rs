//! Every operation on every protocol that has it: allowed with exactly the rights listed, refused without any one of
//! them, and refused to an administrator who is denied any one of them.
//!
//! `devices.rs` has the refusals that a client is not told of.

use weir_tests::Broker;

use crate::clients::Operation::{self, *};
use crate::clients::Protocol::{self, *};
use crate::clients::amqp091;
use crate::users::{OPEN_METRICS, config, may, user};

const ALL: &[Protocol] = &[Mqtt3, Mqtt5, Amqp091, Amqp10];
const WITH_PROPERTIES: &[Protocol] = &[Mqtt5, Amqp091, Amqp10];
const MQTT: &[Protocol] = &[Mqtt3, Mqtt5];
const AMQP: &[Protocol] = &[Amqp091, Amqp10];
const CLASSIC: &[Protocol] = &[Amqp091];

const JOB: &[(&str, &str)] = &[("message-id", "jobs:0"), ("group-id", "workers")];
const WORKER: &[&str] = &["consume, queues: [jobs], groups: [workers]"];
const BINDER: &[&str] = &["consume, exchanges: [events]", "configure, queues: [open]", "publish, queues: [open]"];
const JOINER: &[&str] = &["consume, exchanges: [events]", "configure, exchanges: [more]", "publish, exchanges: [more]"];
const REQUESTER: &[&str] = &["configure, queues: [amq.*]", "consume, queues: [amq.*]"];
const EXCHANGE: &str = "x-dead-letter-exchange";

#[rustfmt::skip]
const TABLE: &[(Operation, &[Protocol], &[&str])] = &[
    (Publish("$queue/open/eu"), ALL, &["publish, queues: [open]"]),
    (Publish("$queue/new-%"), ALL, &["publish, queues: [new-*]", "configure, queues: [new-*]"]),
    (Publish("open"), AMQP, &["publish, queues: [open]"]),
    (Publish("/queues/open"), &[Amqp10], &["publish, queues: [open]"]),
    (Publish("news/eu"), &[Mqtt5], &["publish, topics: [news/+]"]),
    (Publish("readings/1"), &[Mqtt5], &["publish, topics: [readings/#]"]),
    (Publish("$reply/topic/news/eu"), ALL, &["publish, topics: [news/eu]"]),
    (Publish("$reply/queue/open"), ALL, &["publish, queues: [open]"]),
    (Publish("$reply/exchange/events/k"), ALL, &["publish, exchanges: [events]"]),
    (Publish("$reply/exchange/amq.topic/news.eu"), ALL, &["publish, topics: [news/eu]"]),
    (Publish("$reply/exchange//open"), ALL, &["publish, queues: [open]"]),
    (Route("events", "k"), AMQP, &["publish, exchanges: [events]"]),
    (Route("amq.topic", "news.eu"), AMQP, &["publish, topics: [news/eu]"]),
    (Relay("$queue/open"), &[Amqp10], &["publish, queues: [open]"]),
    (Relay("/exchanges/events/k"), &[Amqp10], &["publish, exchanges: [events]"]),
    (Copy("log"), CLASSIC, &["publish, queues: [open]", "publish, queues: [log]"]),
    (InTransaction, CLASSIC, &["publish, queues: [open]"]),
    (Will("$queue/new-%"), MQTT, &["publish, queues: [new-*]", "configure, queues: [new-*]"]),
    (Will("$reply/queue/open"), MQTT, &["publish, queues: [open]"]),

    (Command("$queue/jobs/$ack", JOB), WITH_PROPERTIES, WORKER),
    (Command("$queue/jobs/$nack", JOB), WITH_PROPERTIES, WORKER),
    (Command("$queue/jobs/eu/$reject", JOB), WITH_PROPERTIES, WORKER),
    (Command("$queue/jobs/$defer", &[("message-id", "jobs:0"), ("group-id", "workers"), ("delay", "1s")]),
        WITH_PROPERTIES, WORKER),
    (Command("$queue/jobs/$extend", JOB), WITH_PROPERTIES, WORKER),
    (Command("$queue/log/$commit", &[("offset", "0"), ("x-group-id", "readers")]), WITH_PROPERTIES,
        &["consume, queues: [log], groups: [readers]"]),
    (Command("$queue/jobs/$ack", &[("message-id", "jobs:0"), ("group-id", "own"), ("x-group-id", "workers")]),
        WITH_PROPERTIES, &["consume, queues: [jobs], groups: [own]", "consume, queues: [jobs], groups: [workers]"]),

    (Consume("$queue/jobs/eu/#", "workers"), ALL, WORKER),
    (Consume("jobs", "workers"), AMQP, WORKER),
    (Consume("$queue/new-%", "a"), ALL, &["consume, queues: [new-*]", "configure, queues: [new-*]"]),
    (Consume("$queue/stored", "a"), ALL, &["consume, queues: [stored]"]),
    (Get("jobs"), CLASSIC, &["consume, queues: [jobs], groups: [default]"]),
    (Subscribe("news/+"), MQTT, &["consume, topics: [news/#]"]),
    (Subscribe("$share/desk/news/#"), MQTT, &["consume, topics: [news/#], groups: [desk]"]),
    (Subscribe("$SYS/#"), MQTT, &["consume, topics: [$SYS/#]"]),
    (ReplyQueue, AMQP, REQUESTER),
    (DirectReply, CLASSIC, REQUESTER),

    (Declare("new-%", &[]), CLASSIC, &["configure, queues: [new-*]"]),
    (Declare("$queue/new-%", &[]), CLASSIC, &["configure, queues: [new-*]"]),
    (Declare("new-%", &[(EXCHANGE, "events")]), CLASSIC,
        &["configure, queues: [new-*]", "consume, queues: [new-*]", "publish, exchanges: [events]"]),
    (Declare("new-%", &[(EXCHANGE, ""), ("x-dead-letter-routing-key", "open")]), CLASSIC,
        &["configure, queues: [new-*]", "consume, queues: [new-*]", "publish, queues: [open]"]),
    (Declare("new-%", &[(EXCHANGE, "")]), CLASSIC,
        &["configure, queues: [new-*]", "consume, queues: [new-*]", "publish, queues: ['*']"]),
    (Declare("new-%", &[(EXCHANGE, "amq.topic")]), CLASSIC,
        &["configure, queues: [new-*]", "consume, queues: [new-*]", "publish, topics: ['#']"]),
    (Inspect("open"), CLASSIC, &["all, queues: [open]"]),
    (Purge("open"), CLASSIC, &["configure, queues: [open]"]),
    (Delete("old"), CLASSIC, &["configure, queues: [old]"]),
    (DeclareExchange("new", &[]), CLASSIC, &["configure, exchanges: [new]"]),
    (DeclareExchange("main", &[("alternate-exchange", "events")]), CLASSIC,
        &["configure, exchanges: [main]", "consume, exchanges: [main]", "publish, exchanges: [events]"]),
    (InspectExchange("events"), CLASSIC, &["all, exchanges: [events]"]),
    (DeleteExchange("new"), CLASSIC, &["configure, exchanges: [new]"]),
    (Bind("open", "events", "k"), CLASSIC, BINDER),
    (Unbind("open", "events", "k"), CLASSIC, BINDER),
    (Bind("open", "amq.topic", "news.*"), CLASSIC,
        &["consume, topics: [news/+]", "configure, queues: [open]", "publish, queues: [open]"]),
    (BindExchange("more", "events"), CLASSIC, JOINER),
    (UnbindExchange("more", "events"), CLASSIC, JOINER),
    (BindExchange("amq.topic", "events"), CLASSIC,
        &["consume, exchanges: [events]", "configure, exchanges: [amq.topic]", "publish, topics: ['#']"]),
];

/// Rights on other resources, which must have no effect.
const ELSEWHERE: [&str; 2] = [
    "allow: all, topics: [other/#], queues: [other], exchanges: [other]",
    "allow: consume, queues: [jobs, log], groups: [other]",
];

/// For one row: each user's name, its keys, and whether it is allowed.
fn users(row: usize, needs: &[&str]) -> Vec<(String, String, bool)> {
    let all_but = |missing: Option<usize>| {
        let kept = needs.iter().enumerate().filter(|&(index, _)| Some(index) != missing);
        let rules = Vec::from_iter(kept.map(|(_, need)| format!("allow: {need}")));
        may(&Vec::from_iter(rules.iter().map(String::as_str).chain(ELSEWHERE)))
    };
    let mut users = Vec::new();
    for (index, need) in needs.iter().enumerate() {
        users.push((format!("lacks{row}x{index}"), all_but(Some(index)), false));
        users.push((
            format!("denied{row}x{index}"),
            format!("admin: full, {}", may(&[&format!("deny: {need}")])),
            false,
        ));
    }
    users.push((format!("has{row}"), all_but(None), true));
    users
}

#[tokio::test]
async fn every_operation_needs_exactly_its_rights_on_every_protocol() {
    let rows = Vec::from_iter(TABLE.iter().enumerate().map(|(row, (.., needs))| users(row, needs)));
    let queues = "queues: [{ name: open }, { name: log, type: stream }, { name: stored, topics: [readings/#] }]";
    let entries = rows.iter().flatten().map(|(name, keys, _)| user(name, keys));
    let broker = Broker::with_config(&format!("{OPEN_METRICS}{queues}\n{}", config(entries)));

    let mut root = amqp091::connect(&broker, "root").await;
    root.declare_exchange("events", "direct", true).await;
    root.declare_exchange("more", "direct", true).await;
    let mut own = root.join("$queue/jobs", "own").await;
    for (address, group) in [("$queue/jobs", "workers"), ("$queue/log", "readers")] {
        let mut consumer = root.join(address, group).await;
        root.publish(address, "first").await;
        root.ack(&consumer.next().await).await;
    }
    root.ack(&own.next().await).await;
    root.close().await;

    for (&(operation, protocols, _), users) in TABLE.iter().zip(rows) {
        for protocol in protocols {
            for (name, keys, expected) in &users {
                println!("{operation:?} over {protocol:?} with {keys}");
                assert_eq!(protocol.attempt(&broker, name, operation).await, *expected);
            }
        }
    }
    let metrics = broker.get("/metrics").1;
    assert!(metrics.contains("new-has") && !metrics.contains("new-lacks") && !metrics.contains("new-denied"));
}
