use serde_json::json;
use weir_tests::Broker;

use crate::runner::*;

#[test]
fn a_queue_is_created_listed_purged_and_deleted() {
    let broker = Broker::start();
    assert!(broker.run("status").contains("There are no queues yet"));
    assert_eq!(broker.run("queue list"), "No queues.\n");
    assert_eq!(broker.json("queue list"), json!([]));

    broker.run("queue create events --type stream");
    broker.fails(REFUSED, "queue create events");
    broker.fill("orders", 3);
    assert_row(&broker.run("queue list"), &["orders", "classic", "3"]);
    assert_row(&broker.run("queue show $queue/events"), &["Type:", "stream"]);
    assert_eq!(each(&broker.json("queue list --sort messages"), "name"), json!(["orders", "events"]));
    assert_eq!(each(&broker.json("queue list --search ven"), "name"), json!(["events"]));
    assert_row(&broker.run("status"), &["Messages:", "3"]);
    assert_row(&broker.run("status"), &["orders", "3"]);

    broker.fails(REFUSED, "queue delete orders --if-empty --yes");
    assert_eq!(broker.run("queue purge orders --yes"), "Removed 3 messages from \"orders\".\n");
    assert_eq!(broker.json("queue delete orders --if-empty -y"), json!({ "removed": 0 }));
    broker.fails(NOT_FOUND, "queue show orders");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conditional_delete_keeps_a_queue_in_use() {
    let broker = Broker::start();
    let _worker = worker(&broker, "w", "workers").await;
    broker.fails(REFUSED, "queue delete orders --if-unused --yes");
    assert_row(&broker.run("queue show orders"), &["orders", "workers", "idle"]);
}

#[test]
fn settings_are_set_and_unset_by_their_dotted_keys() {
    let broker = Broker::with_config("queues: [{ name: reports, visibility_timeout: 10m }]");
    broker.run("queue create orders max_delivery_count=3 retry.initial_backoff=2s");
    let changed = broker.run("queue set orders steal_enabled=false retention.max_messages=2 --yes");
    for row in [["max_delivery_count", "3"], ["retry.initial_backoff", "2s"], ["steal_enabled", "false"]] {
        assert_row(&changed, &[row[0], row[1], "operator"]);
    }
    broker.fill("orders", 2);
    assert!(broker.fails(REFUSED, "publish orders third").contains("full"));

    let changed = broker.run("queue set orders --unset max_delivery_count --unset retention.max_messages --yes");
    assert_row(&changed, &["max_delivery_count", "5", "default"]);
    broker.run("publish orders third");

    assert_row(&broker.run("queue show reports"), &["visibility_timeout", "10m", "config file"]);
    broker.fails(REFUSED, "queue set reports visibility_timeout=1s");
    assert!(broker.fails(REFUSED, "queue set orders colour=red").contains("colour"));
    broker.fails(USAGE, "queue set orders retry=1 retry.multiplier=2");
    broker.fails(USAGE, "queue set orders");
}

#[test]
fn a_list_goes_on_past_its_first_page() {
    let queues = String::from_iter((0..1100).map(|n| format!("{{ name: q{n:04} }},")));
    let broker = Broker::with_config(&format!("queues: [{queues}]"));
    assert_eq!(each(&broker.json("queue list"), "name"), json!(Vec::from_iter((0..1100).map(|n| format!("q{n:04}")))));
}

#[test]
fn a_virtual_host_has_queues_of_its_own() {
    let broker = Broker::with_config("virtual_hosts: [staging]");
    broker.run("--vhost staging publish orders one");
    assert_eq!(broker.json("queue show orders --vhost staging")["messages"], 1);
    broker.fails(NOT_FOUND, "queue show orders");
    broker.fails(NOT_FOUND, "queue list --vhost elsewhere");
}
