//! Connections and MQTT sessions.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weir_tests::mqtt::{MqttClient, QoS, property};
use weir_tests::{Broker, amqp10, amqp091, soon, wait_until};

use crate::http::{Api, assert_has, encode};

fn close_the_first(api: Api) {
    let path = format!("/connections/{}", api.list("/connections")[0]["id"]);
    api.delete(&path).ok();
    api.delete(&path).fails(404, "no-such-connection");
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_of_every_protocol_are_listed_while_they_last() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let device = MqttClient::connect(&broker, "<b>\"Device\"/1").await;
    let mut named = amqprs::connection::OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), "a", "b");
    let _others = (
        amqp091::Client::open(named.connection_name("billing-3")).await.unwrap(),
        amqp10::Client::connect(&broker).await,
    );
    let listed = api.list("/connections");
    assert_has(&listed[0], json!({ "protocol": "mqtt", "client": "<b>\"Device\"/1", "vhost": "/" }));
    let name = format!("billing-3 ({})", listed[1]["peer"].as_str().unwrap());
    assert_has(&listed[1], json!({ "protocol": "amqp091", "client": name, "vhost": "/" }));
    assert_has(&listed[2], json!({ "protocol": "amqp10", "client": listed[2]["peer"], "vhost": "/" }));
    assert_eq!(api.list("/connections?search=device"), listed[..1]);
    drop(device);
    wait_until("the connection to go", || api.list("/connections") == listed[1..]);
}

#[tokio::test]
async fn a_closed_mqtt_worker_is_told_why_and_its_job_moves_on() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let mut stuck = MqttClient::member(&broker, "workers-1", "$queue/orders", &[]).await;
    api.publish("orders", "job");
    stuck.next().await;
    let mut other = MqttClient::member(&broker, "workers-2", "$queue/orders", &[]).await;
    close_the_first(api);
    let end = format!("{:?}", stuck.closed().await);
    assert!(end.contains("AdministrativeAction") && end.contains("an operator closed"), "{end}");
    assert_eq!(property(&other.next().await, "delivery-count"), Some("2"));
}

#[tokio::test]
async fn a_closed_amqp10_client_is_told_why() {
    let broker = Broker::start();
    let mut client = amqp10::Client::connect(&broker).await;
    close_the_first(Api::of(&broker));
    let end = format!("{:?}", soon(client.connection.on_close()).await);
    assert!(end.contains("ConnectionForced") && end.contains("an operator closed"), "{end}");
}

#[tokio::test]
async fn an_amqp091_client_is_told_why_even_during_its_handshake() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let mut socket = TcpStream::connect(("127.0.0.1", broker.amqp_port())).await.unwrap();
    socket.write_all(b"AMQP\0\0\x09\x01").await.unwrap();
    soon(socket.read_u8()).await.unwrap();
    assert_has(&api.list("/connections")[0], json!({ "client": "", "vhost": "" }));
    close_the_first(api);
    let mut bytes = Vec::new();
    soon(socket.read_to_end(&mut bytes)).await.unwrap();
    let close_320 = [0, 10, 0, 50, 1, 64];
    assert!(bytes.windows(6).any(|it| it == close_320));
    assert!(String::from_utf8_lossy(&bytes).contains("an operator closed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_is_listed_with_its_backlog_until_it_is_deleted() {
    let mut broker = Broker::start();
    let (api, id) = (Api::of(&broker), "<i>50%/..");
    let mut sensor = MqttClient::connect(&broker, "has-no-session").await;
    let mut device = MqttClient::resume(&broker, id).await;
    device.subscribe("news/#", QoS::AtLeastOnce, &[]).await;
    let connected = json!({
        "client_id": id, "connected": true, "left_at": null, "expires_at": null, "subscriptions": ["news/#"],
        "backlog": 0, "backlog_bytes": 0, "missed": 0,
    });
    assert_eq!(api.list("/sessions"), [connected]);

    drop(device);
    wait_until("the client to be away", || api.column("/sessions", "connected") == [false]);
    sensor.publish("news/today", "kept").await;
    let away = &api.list("/sessions?search=50")[0];
    assert!(away["expires_at"].is_string() && away["backlog"] == 1, "{away}");
    assert!(away["left_at"].is_string() && away["backlog_bytes"].as_u64() > Some(4), "{away}");
    assert_eq!(api.get("/sessions?search=other").ok()["total"], 0);

    api.delete("/sessions/has-no-session").fails(404, "no-such-session");
    api.delete(&format!("/sessions/{}", encode(id))).ok();
    assert_eq!(api.get("/sessions").ok()["total"], 0);
    broker.restart();
    assert_eq!(Api::of(&broker).get("/sessions").ok()["total"], 0);
}

#[tokio::test]
async fn deleting_a_session_closes_its_connection() {
    let broker = Broker::start();
    let mut device = MqttClient::resume(&broker, "device").await;
    Api::of(&broker).delete("/sessions/device").ok();
    let end = format!("{:?}", device.closed().await);
    assert!(end.contains("AdministrativeAction"), "{end}");
    assert_eq!(Api::of(&broker).get("/sessions").ok()["total"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_are_deleted_by_pattern_and_by_age() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    for id in ["test-1", "test-{#}", "a-test-2", "device"] {
        MqttClient::resume(&broker, id).await.subscribe("a", QoS::AtLeastOnce, &[]).await;
    }
    wait_until("the clients to be away", || api.column("/sessions", "connected") == [false; 4]);
    MqttClient::connect(&broker, "p").await.publish("a", "kept").await;
    let mut connected = MqttClient::resume(&broker, "test-3").await;

    for query in ["", "?pattern=", "?absent_for=old", "?pattern=*&absentfor=1d", "?pattern=*&search=test"] {
        api.delete(&format!("/sessions{query}")).fails(400, "bad-request");
    }
    assert_eq!(api.delete("/sessions?absent_for=1h").ok(), json!({ "sessions": 0, "messages": 0 }));
    assert_eq!(api.column(&format!("/sessions?pattern={}", encode("*{#}")), "client_id"), ["test-{#}"]);
    let absent = "/sessions?pattern=test-*&absent_for=0s";
    assert_eq!(api.column(absent, "client_id"), ["test-1", "test-{#}"]);
    assert_eq!(api.delete(absent).ok(), json!({ "sessions": 2, "messages": 2 }));
    assert_eq!(api.delete("/sessions?pattern=test-*").ok(), json!({ "sessions": 1, "messages": 0 }));
    connected.closed().await;
    broker.restart();
    assert_eq!(Api::of(&broker).column("/sessions", "client_id"), ["a-test-2", "device"]);
}
