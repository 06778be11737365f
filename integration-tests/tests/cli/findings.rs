//! What `weir status`, the API and the metrics say needs attention.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until, weir};

use crate::runner::*;

/// Waits until `weir status` has exactly `count` findings.
#[track_caller]
fn findings(broker: &Broker, count: usize) -> Vec<Value> {
    let mut found = Vec::new();
    wait_until(&format!("{count} findings"), || {
        found = broker.json("status")["findings"].as_array().unwrap().clone();
        found.len() == count
    });
    found
}

/// The values of these fields.
fn fields(finding: &Value, names: &str) -> Value {
    names.split(' ').map(|name| finding[name].clone()).collect()
}

/// Runs the first command that `weir --url URL status` suggests in a shell, as it is printed, and confirms it.
#[track_caller]
fn follow_advice(broker: &Broker) -> String {
    let status = succeeds(weir().args(["--url", &broker.url(), "status"]));
    let line = status.lines().find(|line| line.starts_with("    weir ")).unwrap_or_else(|| panic!("{status}"));
    assert!(line.contains(&broker.url()), "{line}");
    let program = r#"weir() { [ "$3" = show ] || yes=--yes; "$PROGRAM" "${@:1:3}" $yes "${@:4}"; }"#;
    succeeds(Command::new("bash").args(["-c", &format!("{program}\n{line}")]).env("PROGRAM", weir().get_program()))
}

#[test]
fn the_commands_for_a_group_and_a_queue_work_as_printed_in_any_virtual_host() {
    let broker = Broker::with_config("virtual_hosts: [\"the shop\"]");
    let (queue, group) = ("-it's $(a) \"queue\" \\\x1b[2J\n", "--help *");
    broker.run(["queue", "create", "--vhost=the shop", "--", queue, "retention.max_messages=2"]);
    broker.run(["group", "create", "--vhost=the shop", "--", queue, group]);
    for _ in 0..2 {
        broker.run(["publish", "--vhost=the shop", "--", queue, "job"]);
    }
    let found = fields(&findings(&broker, 1)[0], "kind severity vhost queue group client messages");
    assert_eq!(found, json!(["unused_group", "critical", "the shop", queue, group, null, 2]));
    let status = broker.run("status");
    assert!(status.contains("critical: The group \"--help *\" of ") && status.contains("100% full"), "{status}");
    assert_eq!(broker.metric(r#"weir_findings{kind="unused_group",severity="critical"}"#), Some(1.0));
    follow_advice(&broker);

    // No group has settled the messages, so they stay.
    wait_until("the queue to be named", || findings(&broker, 1)[0]["kind"] == "abandoned_queue");
    follow_advice(&broker);
    findings(&broker, 0);
    assert_eq!(broker.json(["queue", "list", "--vhost=the shop"]), json!([]));
    assert!(!broker.run("status").contains("Needs attention"));
}

#[test]
fn the_list_and_its_series_are_bounded_and_have_the_worst_first() {
    let broker = Broker::with_config("queue_manager: { retention: { max_messages: 1 } }");
    for size in 1..=12 {
        broker.run(["publish", &format!("q{size}"), &"x".repeat(size)]);
    }
    wait_until("all to be counted", || broker.json("status")["findings_omitted"] == 2);
    let queues = each(&findings(&broker, 10).into(), "queue");
    assert_eq!(queues, Value::from_iter((3..=12).rev().map(|size| format!("q{size}"))));
    assert!(broker.run("status").contains("And 2 more"));

    let labels = r#"kind="abandoned_queue",severity="critical""#;
    assert_eq!(broker.metric(&format!("weir_findings{{{labels}}}")), Some(12.0));
    assert_eq!(broker.metric(&format!(r#"weir_finding_messages{{{labels},vhost="/",queue="q12"}}"#)), Some(1.0));
    assert_eq!(broker.get("/metrics").1.matches("weir_finding_messages{").count(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_never_settles_is_named_with_the_hint() {
    let broker = Broker::start();
    let options = [("consumer-group", "workers"), ("visibility-timeout", "50")];
    let consumer = MqttClient::member(&broker, "forgetful", "$queue/orders", &options).await;
    broker.fill("orders", 1);
    let finding = &findings(&broker, 1)[0];
    let found = fields(finding, "kind vhost queue group client");
    assert_eq!(found, json!(["consumer_not_settling", "/", "orders", "workers", "forgetful"]));
    assert!(broker.run("status").contains("ack-mode=auto"));
    assert!(broker.get("/metrics").1.contains(r#"vhost="/",queue="orders",group="workers",client="forgetful"}"#));
    assert!(follow_advice(&broker).contains("forgetful"));
    drop(consumer);
    findings(&broker, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_worker_a_burst_and_a_device_that_is_offline_need_no_attention() {
    let broker = Broker::start();
    let options = [("consumer-group", "workers"), ("visibility-timeout", "1h")];
    let mut busy = MqttClient::member(&broker, "busy", "$queue/orders", &options).await;
    let mut device = MqttClient::resume(&broker, "device").await;
    device.subscribe("commands", QoS::AtLeastOnce, &[]).await;
    drop(device);
    wait_until("the device to be offline", || broker.json("session list")[0]["connected"] == false);
    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    for _ in 0..50 {
        for address in ["$queue/orders", "$queue/later", "commands"] {
            publisher.publish(address, [0; 10_000]).await;
        }
    }
    busy.next().await;
    assert_eq!(fields(&broker.json("status"), "findings findings_omitted"), json!([[], 0]));
    let page = broker.get("/metrics").1;
    let counts = Vec::from_iter(page.lines().filter(|line| line.starts_with("weir_findings{")));
    assert!(!counts.is_empty() && counts.iter().all(|line| line.ends_with(" 0")), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forgotten_session_is_named_before_it_loses_messages_and_after() {
    let broker = Broker::with_config("mqtt: { session_backlog: { max_messages: 10 } }");
    let id = "--pattern=* o'clock";
    for (id, filter) in [(id, "#"), ("thermostat", "once")] {
        MqttClient::resume(&broker, id).await.subscribe(filter, QoS::AtLeastOnce, &[]).await;
    }
    wait_until("both to be offline", || each(&broker.json("session list"), "connected") == json!([false, false]));
    let mut device = MqttClient::connect(&broker, "device").await;
    device.publish("once", "").await;
    for _ in 0..5 {
        device.publish("readings", "").await;
    }
    wait_until("the whole backlog", || findings(&broker, 1)[0]["messages"] == 6);
    let found = fields(&findings(&broker, 1)[0], "kind severity vhost queue client");
    assert_eq!(found, json!(["session_behind", "warning", "/", null, id]));
    for _ in 0..7 {
        device.publish("readings", "").await;
    }
    wait_until("the gap to be shown", || broker.run("status").contains("It has missed 3 messages."));
    let series =
        format!(r#"weir_finding_messages{{kind="session_behind",severity="critical",vhost="/",client="{id}"}}"#);
    assert_eq!(broker.metric(&series), Some(10.0));

    follow_advice(&broker);
    findings(&broker, 0);
    assert_eq!(each(&broker.json("session list"), "client_id"), json!(["thermostat"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_subscriber_is_named_and_the_healthy_one_is_not() {
    let broker = Broker::with_config("limits: { max_memory: 64MiB }");
    // An MQTT 3 client that subscribes to # at QoS 0, and reads no message.
    let mut slow = TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap();
    slow.write_all(b"\x10\x15\0\x04MQTT\x04\x02\0\0\0\x09dashboard\x82\x06\0\x01\0\x01#\0").unwrap();
    slow.read_exact(&mut [0; 9]).unwrap();
    let mut healthy = MqttClient::member(&broker, "healthy", "#", &[]).await;
    let mut device = MqttClient::connect(&broker, "device").await;
    for _ in 0..200 {
        device.publish("readings", vec![0; 256 << 10]).await;
        healthy.next().await;
    }
    wait_until("its losses", || findings(&broker, 1)[0]["severity"] == "critical");
    assert_eq!(fields(&findings(&broker, 1)[0], "kind vhost client"), json!(["slow_subscriber", "/", "dashboard"]));
    assert_eq!(broker.metric(r#"weir_findings{kind="slow_subscriber",severity="critical"}"#), Some(1.0));
    follow_advice(&broker);
    findings(&broker, 0);
    assert_eq!(each(&broker.json("connection list"), "client"), json!(["healthy", "device"]));
}
