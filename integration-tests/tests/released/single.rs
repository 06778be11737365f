//! A single node's directory, and its backup.

use std::fs;

use serde_json::{Value, json};
use weir_tests::amqp091::Client;
use weir_tests::{Broker, wait_until, weir};

use crate::contents;
use crate::fixtures::{self, CONFIG};
use crate::http::assert_has;

#[tokio::test]
async fn the_directory_of_a_node_that_was_stopped_opens_whole() {
    opens_whole(fixtures::with_data("stopped")).await;
}

#[tokio::test]
async fn the_directory_of_a_node_that_was_killed_opens_whole() {
    opens_whole(fixtures::with_data("killed")).await;
}

#[tokio::test]
async fn a_backup_is_restored_whole() {
    let broker = fixtures::without_data();
    let archive = fixtures::path("backup.tar");
    let output = weir().arg("restore").arg(archive).arg("--data-dir").arg(broker.data_dir()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    opens_whole(broker).await;
}

#[tokio::test]
async fn a_new_checkpoint_keeps_all_of_it() {
    let mut broker = fixtures::with_data("stopped");
    broker.restart_with(CONFIG);
    let checkpoint = || fs::read(broker.data_dir().join("checkpoint")).unwrap();
    let (first, mut client) = (checkpoint(), Client::connect(&broker).await);
    client.publish("$queue/filler", vec![0; 9 << 20]).await;
    wait_until("a checkpoint", || checkpoint() != first);
    client.delete("filler").await;
    broker.restart();
    contents::check(&broker).await;
}

async fn opens_whole(mut broker: Broker) {
    assert_has(&findings(&broker), json!({ "sound": true, "queues": 43, "messages": 82 }));
    broker.restart_with(CONFIG);
    contents::check(&broker).await;
    broker.restart();
    contents::assert_used(&broker);
    assert!(broker.stop().success());
    assert_has(&findings(&broker), json!({ "sound": true }));
}

fn findings(broker: &Broker) -> Value {
    let output = weir().args(["check", "--json", "--data-dir"]).arg(broker.data_dir()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn every_file_is_in_the_version_that_the_release_writes() {
    for fixture in
        ["stopped", "killed", "cluster/1", "cluster/2", "cluster/3", "founding/1", "founding/2", "founding/3"]
    {
        for file in std::fs::read_dir(crate::fixtures::path(fixture)).unwrap().map(|file| file.unwrap().path()) {
            assert!(std::fs::read(&file).unwrap().get(7).is_none_or(|&version| version == 1), "{file:?}");
        }
    }
}

#[test]
fn a_limit_that_an_entry_lifted_stays_lifted_for_a_queue_from_that_time() {
    let mut broker = fixtures::with_data("stopped");
    let defaults = "queue_manager: { overflow: drop-oldest, retention: { max_messages: 1 } }";
    let entries =
        "queues: [{ name: spanning, retention: { max_bytes: 1GiB } }, { name: new, retention: { max_bytes: 1GiB } }]";
    broker.restart_with(&format!("{defaults}\n{entries}"));
    let [old, new] = ["spanning", "new"].map(|name| crate::http::Api::of(&broker).get(&format!("/queues/{name}")).ok());
    assert!(old["messages"].as_u64() > Some(1) && old["totals"]["dropped"] == 0, "{old}");
    assert_eq!([old, new].map(|queue| queue["settings"]["retention"]["max_messages"].clone()), [json!(null), json!(1)]);
}
