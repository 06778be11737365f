//! Rates and backlogs over time.

use serde_json::json;
use weir_tests::cluster::Cluster;
use weir_tests::{Broker, wait_until};

use crate::http::{Api, assert_has};

fn stored_in_all(api: Api, path: &str) -> f64 {
    let points = api.get(&format!("{path}?range=5m")).ok()["points"].take();
    points.as_array().unwrap().iter().map(|point| point["stored"].as_f64().unwrap() * 5.0).sum::<f64>().round()
}

#[test]
fn a_host_a_queue_and_a_group_each_have_a_history_that_outlasts_a_stop() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    (0..3).for_each(|_| api.publish("orders", "job"));
    api.create_group("orders", "billing");
    for range in ["4s", "8d", "soon"] {
        api.get(&format!("/history?range={range}")).fails(400, "bad-request");
    }
    api.get("/queues/mail/history").fails(404, "no-such-queue");
    api.get("/queues/orders/groups/audit/history").fails(404, "no-such-group");

    assert!(broker.stop().success());
    broker.restart();
    let api = Api::of(&broker);
    wait_until("the sample of the stop", || stored_in_all(api, "/queues/orders/history") == 3.0);
    assert_eq!(stored_in_all(api, "/history"), 3.0);
    let week = api.get("/queues/orders/groups/billing/history?range=7d").ok();
    assert_eq!(week["step_ms"], 1_680_000);
    assert_has(week["points"].as_array().unwrap().last().unwrap(), json!({ "lag": 3, "pending": 0 }));
}

#[test]
fn the_next_leader_has_the_history() {
    let cluster = Cluster::start();
    cluster.make_leader(1);
    let api = Api::of(&cluster[3]);
    (0..3).for_each(|_| api.publish("orders", "job"));
    cluster.make_leader(2);
    wait_until("the first leader's sample", || stored_in_all(api, "/queues/orders/history") == 3.0);
}
