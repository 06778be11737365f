//! Prometheus's own checks, of what the broker exposes and of the example alerts.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use weir_tests::amqp091::Client;
use weir_tests::{Broker, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/prometheus/alerts.yaml");

fn promtool(arguments: &[&str], input: impl Into<Stdio>) {
    let output = Command::new("promtool").args(arguments).stdin(input).output().expect("promtool is installed");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[tokio::test]
async fn awkward_names_pass_and_every_alert_has_its_metrics() {
    let broker = Broker::with_config("queue_manager: { retention: { max_messages: 1 } }");
    let mut client = Client::connect(&broker).await;
    let names = ["a\\", "a\\\\", "a\"} 1\nforged 1", "<i>\x1b[2J\r\u{2028}é"];
    for name in names {
        client.declare(name).await;
        client.publish(name, "").await;
        client.join(name, name).await;
    }
    // A series with a `reason` label appears only after its first event.
    client.purge(names[0]).await;
    client.send(names[1], Default::default(), "one too many").await;
    client.notice().await;
    // A full queue without a consumer is a finding.
    client.publish("$queue/\"abandoned\"\n", "").await;
    wait_until("the finding", || broker.get("/metrics").1.contains("weir_finding_messages{"));

    let page = broker.get("/metrics").1;
    assert_eq!(page.lines().filter(|line| line.starts_with("weir_group_members{")).count(), names.len());
    assert!(!page.contains(['\x1b', '\r', '\u{2028}']) && !page.contains("\nforged"), "{page}");
    let saved = tempfile::NamedTempFile::new().unwrap();
    fs::write(&saved, &page).unwrap();
    promtool(&["check", "metrics"], File::open(&saved).unwrap());

    let alerts = fs::read_to_string(ALERTS).unwrap();
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    // The suite `cluster` looks for the series that only a cluster has.
    for name in words.filter(|word| word.starts_with("weir_") && !word.starts_with("weir_cluster_")) {
        assert!(page.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }
}

#[test]
fn the_alerts_are_valid_and_fire_when_they_should() {
    promtool(&["check", "rules", "--lint-fatal", ALERTS], Stdio::null());
    promtool(&["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promtool/firing.yaml")], Stdio::null());
}
