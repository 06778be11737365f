//! Policies with a regular expression, which have RabbitMQ's meaning.

use serde_json::{Value, json};
use weir_tests::Broker;
use weir_tests::amqp091::Client;

use crate::http::assert_has;
use crate::runner::CliRunner;
use crate::{As, table};

#[tokio::test]
async fn only_the_highest_policy_that_matches_applies() {
    let broker = Broker::start();
    let (api, mut client) = (As("", &broker), Client::connect(&broker).await);
    api.put("policies/%2F/all", json!({ "pattern": "", "definition": { "max-length": 1 } }));
    api.put("policies/%2F/jobs", json!({ "pattern": "^jobs$", "priority": 1, "definition": { "expires": 900_000 } }));
    for (queue, policy, kept) in [("jobs", "jobs", 2), ("other", "all", 1)] {
        client.declare(queue).await;
        client.publish(queue, "1").await;
        client.publish(queue, "2").await;
        assert_has(&api.get(&format!("queues/%2F/{queue}")), json!({ "policy": policy, "messages": kept }));
    }
}

#[tokio::test]
async fn a_length_limit_for_all_queues_spares_a_stream() {
    let broker = Broker::start();
    let (api, mut client) = (As("", &broker), Client::connect(&broker).await);
    api.put("policies/%2F/all", json!({ "pattern": ".*", "apply-to": "queues", "definition": { "max-length": 1 } }));
    client.declare_with("events", table(json!({ "x-queue-type": "stream" }))).await;
    client.publish("events", "1").await;
    client.publish("events", "2").await;
    assert_eq!(api.get("queues/%2F/events")["messages"], 2);
}

#[tokio::test]
async fn a_policy_gives_an_exchange_its_alternate() {
    let broker = Broker::start();
    let (api, mut client) = (As("", &broker), Client::connect(&broker).await);
    client.declare_exchange("orders", "direct", true).await;
    client.declare("lost").await;
    client.bind("lost", "amq.fanout", "").await;
    api.put("policies/%2F/rest", json!({ "pattern": "^ord", "definition": { "alternate-exchange": "amq.fanout" } }));
    client.route(("orders", "nowhere"), <_>::default(), "stray").await;
    assert_eq!(client.consume("lost", &[]).await.next().await.text(), "stray");
}

#[test]
fn a_policy_that_would_drop_messages_or_has_an_unknown_key_is_refused() {
    let broker = Broker::start();
    let api = As("", &broker);
    api.put("queues/%2F/jobs", json!({ "durable": true }));
    broker.fill("jobs", 10);
    let short = json!({ "pattern": "jobs", "definition": { "max-length": 3 } });
    let refusal = api.call("PUT", "policies/%2F/short", short.clone());
    assert!(refusal.status == 400 && String::from_utf8_lossy(&refusal.body).contains("?confirm=true"));
    assert_eq!(api.status("PUT", "policies/%2F/p", json!({ "pattern": "", "definition": { "max-lenght": 3 } })), 400);
    assert_eq!(api.status("GET", "policies/%2F/short", Value::Null), 404);

    api.put("policies/%2F/short?confirm=true", short.clone());
    assert_has(&api.get("policies/%2F/short"), short);
    weir_tests::wait_until("the drop", || api.get("queues/%2F/jobs")["messages"] == 3);
}
