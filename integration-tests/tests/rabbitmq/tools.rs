//! The requests of RabbitMQ's usual tools get the fields that those read.

use serde_json::{Value, json};
use weir_tests::amqp091::{Client, Consumer};
use weir_tests::{Broker, wait_until};

use crate::http::assert_has;
use crate::runner::each;
use crate::{As, table};

/// The quorum queue `jobs` has three messages, of which a consumer holds one.
async fn busy(broker: &Broker) -> (Client, Consumer) {
    let mut client = Client::connect(broker).await;
    client.declare_with("jobs", table(json!({ "x-queue-type": "quorum" }))).await;
    client.bind("jobs", "amq.fanout", "").await;
    for body in ["1", "2", "3"] {
        client.publish("jobs", body).await;
    }
    client.qos(1).await;
    let mut consumer = client.consume("jobs", &[]).await;
    consumer.next().await;
    (client, consumer)
}

#[tokio::test]
async fn keda_and_flower_read_the_length_and_the_rates() {
    let broker = Broker::start();
    let (api, _busy) = (As("", &broker), busy(&broker).await);
    let counts = json!({ "name": "jobs", "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1 });
    assert_has(&api.get("queues/%2F/jobs"), counts.clone());
    let page = api.get("queues/%2F?page=1&use_regex=true&pagination=false&name=jo.*&page_size=100");
    assert_has(&page["items"][0], counts);
    assert_eq!(page["page_count"], 1);
    assert_has(&api.get("queues//")[0], json!({ "name": "jobs", "messages": 3, "consumers": 1 }));
    for rate in ["publish_details", "deliver_get_details"] {
        wait_until(rate, || api.get("queues/%2F/jobs")["message_stats"][rate]["rate"].as_f64().unwrap() > 0.0);
    }
}

#[tokio::test]
async fn nservicebus_checks_the_broker_and_lifts_the_delivery_limit() {
    let broker = Broker::start();
    let (api, _busy) = (As("", &broker), busy(&broker).await);
    assert!(api.get("overview")["rabbitmq_version"].as_str().unwrap().starts_with("4."));
    assert_has(&api.get("feature-flags?name=stream_queue")[0], json!({ "name": "stream_queue", "state": "enabled" }));
    let definition = json!({ "delivery-limit": -1 });
    api.put("policies/%2F/nsb", json!({ "pattern": "^jobs$", "apply-to": "quorum_queues", "definition": definition }));
    let expected = json!({
        "type": "quorum",
        "arguments": { "x-queue-type": "quorum" },
        "delivery_limit": "unlimited",
        "policy": "nsb",
        "effective_policy_definition": definition,
    });
    assert_has(&api.get("queues/%2F/jobs"), expected);
    assert_eq!(each(&api.get("queues/%2F/jobs/bindings"), "source"), json!(["", "amq.fanout"]));
    assert_eq!(each(&api.get("exchanges/%2F/amq.fanout/bindings/source"), "destination"), json!(["jobs"]));
}

#[tokio::test]
async fn telegraf_reads_the_totals_and_the_node() {
    let broker = Broker::start();
    let (api, _busy) = (As("", &broker), busy(&broker).await);
    let (overview, node) = (api.get("overview"), api.get("nodes")[0].take());
    assert_has(&overview["queue_totals"], json!({ "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1 }));
    assert_has(&overview["object_totals"], json!({ "connections": 1, "channels": 1, "queues": 1, "consumers": 1 }));
    assert_has(&overview["message_stats"], json!({ "publish": 3, "deliver_get": 1, "ack": 0 }));
    assert_eq!(overview["object_totals"]["exchanges"], api.get("exchanges").as_array().unwrap().len());
    assert_has(
        &node,
        json!({ "name": overview["node"], "running": true, "mem_alarm": false, "disk_free_alarm": false }),
    );
    for figure in ["mem_used", "mem_limit", "disk_free", "disk_free_limit", "fd_used", "fd_total", "uptime"] {
        assert!(node[figure].as_u64().is_some_and(|it| it > 0), "{figure} in {node}");
    }
    assert_eq!(node["os_pid"], Value::from(broker.pid().to_string()));
    assert_eq!(api.get("aliveness-test/%2F"), json!({ "status": "ok" }));
}
