use std::process::Stdio;

use serde_json::json;
use weir_tests::{Broker, wait_until};

use crate::runner::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_consumer_of_a_stuck_job_is_found_and_disconnected() {
    let broker = Broker::with_config("queue_manager: { steal_enabled: false }");
    let mut stuck = worker(&broker, "worker-7", "workers").await;
    broker.run("publish orders job");
    stuck.next().await;
    let mut healthy = worker(&broker, "worker-8", "workers").await;

    let shown = broker.run("group show orders workers");
    assert_row(&shown, &["worker-7", "1", "100"]);
    assert_row(&shown, &["worker-8", "0", "100"]);
    assert_row(&shown, &["orders:0", "worker-7", "1", "0"]);
    assert_row(&broker.run("message orders:0"), &["workers", "held", "worker-7"]);
    broker.fails(REFUSED, "group delete orders workers --yes");

    let id = &broker.json("connection list --search worker-7")[0]["id"];
    assert!(broker.run(format!("connection close {id} --yes")).contains("worker-7"));
    stuck.closed().await;
    assert_eq!(healthy.next().await.payload, "job");
    assert_eq!(broker.json("group show orders workers")["pending"][0]["holder"], "worker-8");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_oldest_pending_deliveries_are_listed_at_first() {
    let broker = Broker::start();
    broker.fill("orders", 25);
    let options = [("consumer-group", "workers"), ("prefetch", "25")];
    let mut worker = weir_tests::mqtt::MqttClient::member(&broker, "w", "$queue/orders", &options).await;
    for _ in 0..25 {
        worker.next().await;
    }
    let shown = broker.run("group show orders workers");
    assert_eq!(shown.matches("orders:").count(), 20);
    assert!(shown.ends_with("And 5 more: --all\n"));
    assert_eq!(broker.run("group show orders workers --all").matches("orders:").count(), 25);
}

#[test]
fn groups_are_listed_with_the_furthest_behind_first() {
    let broker = Broker::start();
    broker.run("queue create orders");
    broker.run("group create orders europe@eu/#");
    broker.run("group create orders workers");
    broker.fails(REFUSED, "group create orders workers");
    broker.run("publish $queue/orders/eu/fr one");
    broker.run("publish orders two --key us");
    let groups = broker.json("group list");
    assert_eq!((each(&groups, "id"), each(&groups, "lag")), (json!(["workers", "europe@eu/#"]), json!([2, 1])));
    assert_eq!(each(&broker.json("group list --search euro"), "filter"), json!(["eu/#"]));
    assert_row(&broker.run("status"), &["orders", "workers", "classic", "0", "2", "no members"]);

    assert_eq!(broker.json("group delete orders europe@eu/# --yes"), json!({}));
    assert_eq!(each(&broker.json("group list orders"), "id"), json!(["workers"]));
    broker.fails(NOT_FOUND, "group show orders europe@eu/#");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_group_gets_nothing_until_it_is_resumed() {
    let broker = Broker::start();
    let mut worker = worker(&broker, "w", "workers").await;
    broker.run("group pause orders workers");
    broker.run("publish orders job");
    assert_row(&broker.run("group list"), &["workers", "1", "1", "0", "paused"]);
    assert!(broker.fails(FAILED, "group wait orders workers --timeout 1ms").contains("time is up"));
    let mut waiting = broker.command("group wait orders workers").stdout(Stdio::null()).spawn().unwrap();

    assert_eq!(broker.json("group resume orders workers")["paused"], false);
    let job = worker.next().await;
    assert_eq!(waiting.try_wait().unwrap(), None);
    worker.settle(&job, "$ack").await;
    wait_until("the lag to be zero", || waiting.try_wait().unwrap().is_some());
    assert!(waiting.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_starts_where_it_is_told_and_can_be_moved() {
    let broker = Broker::start();
    broker.run("queue create orders --type stream");
    broker.fill("orders", 5);
    let created = broker.json("group create orders workers --mode classic --from next");
    assert_eq!((&created["mode"], &created["lag"]), (&json!("classic"), &json!(0)));
    assert!(broker.run("group seek orders workers 3 --yes").ends_with("Its lag is 2.\n"));
    broker.fails(REFUSED, "group seek orders workers sideways --yes");
    assert_eq!(worker(&broker, "w", "workers").await.next().await.payload, "3");
}
