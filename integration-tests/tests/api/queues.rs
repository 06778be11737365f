//! Queues.

use weir_tests::Broker;
use weir_tests::mqtt::MqttClient;

use crate::ODD_NAMES;
use crate::http::{Api, encode};

#[test]
fn a_queue_of_any_name_is_purged_and_deleted_for_good() {
    let mut broker = Broker::start();
    let api = Api::of(&broker);
    for name in ODD_NAMES {
        let path = format!("/queues/{}", encode(name));
        api.publish(name, "purged");
        assert_eq!(api.trigger(&format!("{path}/purge")).ok()["removed"], 1);
        api.publish(name, "deleted");
        assert_eq!(api.delete(&path).ok()["removed"], 1);
    }
    broker.restart();
    for name in ODD_NAMES {
        Api::of(&broker).trigger(&format!("/queues/{}/purge", encode(name))).fails(404, "no-such-queue");
    }
}

#[test]
fn a_browser_reaches_a_name_of_dots_behind_a_nul() {
    let broker = Broker::start();
    Api::of(&broker).publish("..", "job");
    assert_eq!(Api::of(&broker).delete("/queues/%00..").ok()["removed"], 1);
}

#[tokio::test]
async fn a_delete_keeps_to_its_conditions() {
    let broker = Broker::start();
    let api = Api::of(&broker);
    let _worker = MqttClient::member(&broker, "worker", "$queue/orders/eu", &[]).await;
    api.publish("orders", "for nobody");
    assert!(api.delete("/queues/orders?if_unused=true").fails(409, "conflict").contains("in use"));
    assert!(api.delete("/queues/orders?if_empty=true").fails(409, "conflict").contains("not empty"));
    api.delete("/queues/orders?if_emtpy=true").fails(400, "bad-request");
    assert_eq!(api.delete("/queues/orders?if_empty=false&vhost=%2F").ok()["removed"], 1);
}
