use serde_json::json;
use weir_tests::amqp091::Client;
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

use crate::runner::*;

#[tokio::test(flavor = "multi_thread")]
async fn connections_of_each_protocol_are_listed() {
    let broker = Broker::start();
    let _clients = (MqttClient::connect(&broker, "sensor").await, Client::connect(&broker).await);
    assert_eq!(each(&broker.json("connection list"), "protocol"), json!(["mqtt", "amqp091"]));
    assert_row(&broker.run("connection list"), &["mqtt", "sensor"]);
    broker.fails(NOT_FOUND, "connection close 999 --yes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_is_listed_and_deleted() {
    let broker = Broker::start();
    let mut sensor = MqttClient::resume(&broker, "hall/sensor").await;
    sensor.subscribe("lights/#", QoS::AtLeastOnce, &[]).await;
    assert_row(&broker.run("session list"), &["hall/sensor", "yes", "0", "lights/#"]);
    assert_eq!(broker.run("session list --search attic"), "No sessions match.\n");

    broker.fails(NOT_CONFIRMED, "session delete hall/sensor");
    broker.run("session delete hall/sensor --yes");
    sensor.closed().await;
    assert_eq!(broker.json("session list"), json!([]));
    broker.fails(NOT_FOUND, "session delete hall/sensor --yes");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_sessions_are_deleted_after_a_dry_run_and_a_question() {
    let broker = Broker::start();
    drop([MqttClient::resume(&broker, "test-1").await, MqttClient::resume(&broker, "device").await]);
    let _connected = MqttClient::resume(&broker, "test-2").await;
    let ids = |command: &str| each(&broker.json(command), "client_id");
    wait_until("two clients to leave", || ids("session list --absent-for 0s") == json!(["device", "test-1"]));

    assert_eq!(ids("session delete --pattern test-* --dry-run"), json!(["test-1", "test-2"]));
    let question = broker.fails(NOT_CONFIRMED, "session delete --pattern test-*");
    assert!(question.contains("delete 2 sessions (1 connected) and 0 messages"), "{question}");
    for arguments in ["", " --dry-run", " device --pattern *", " device --dry-run", " --absent-for old"] {
        broker.fails(USAGE, &*format!("session delete --yes{arguments}"));
    }
    assert_eq!(broker.run("session delete --absent-for 30d"), "No sessions match.\n");
    assert_eq!(broker.run("session delete --pattern test-* --absent-for 0s -y"), "Deleted 1 session and 0 messages.\n");
    assert_eq!(ids("session list"), json!(["device", "test-2"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn exchanges_and_bindings_are_listed_and_deleted() {
    let broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.declare_exchange("shop", "topic", true).await;
    for queue in ["orders", "audit"] {
        client.declare(queue).await;
        client.bind(queue, "shop", "order.*").await;
    }
    assert_row(&broker.run("exchange list"), &["shop", "topic", "2", "yes"]);
    assert_row(&broker.run("binding list"), &["shop", "order.*", "queue", "orders"]);

    let id = broker.json("binding list --destination audit")[0]["id"].as_str().unwrap().to_owned();
    broker.fails(NOT_CONFIRMED, ["binding", "delete", &id]);
    broker.run(["binding", "delete", &id, "--yes"]);
    assert_eq!(each(&broker.json("binding list --source shop"), "destination"), json!(["orders"]));

    broker.fails(NOT_CONFIRMED, "exchange delete shop");
    broker.run("exchange delete shop --yes");
    assert_eq!(broker.run("binding list --source shop"), "No bindings match.\n");
    broker.fails(NOT_FOUND, "exchange delete shop --yes");
    broker.fails(REFUSED, "exchange delete amq.topic --yes");
}
