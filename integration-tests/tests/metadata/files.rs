//! The configuration file beside changes at run time, on a single node.

use serde_json::json;
use weir_tests::Broker;
use weir_tests::mqtt::MqttClient;

use crate::runner::{CliRunner, each};

const OPEN: &str = "allow_anonymous: true\nanonymous: { admin: full }\n";

#[test]
fn the_file_owns_what_it_lists_until_that_is_changed_at_run_time() {
    let mut broker = Broker::with_config(&format!("{OPEN}users: [{{ name: a }}, {{ name: b }}, {{ name: c }}]"));
    broker.run("user add d --no-password");
    broker.run("user disable b");
    broker.run("user delete c --yes");
    broker.restart();
    let users = broker.json("user list");
    assert_eq!(
        (each(&users, "name"), each(&users, "owner")),
        (json!(["a", "b", "d"]), json!(["file", "changed", "api"]))
    );
    let status = broker.run("status");
    assert!(
        status.contains(r#"user "b", which has been changed"#)
            && status.contains(r#"user "c", which has been removed"#)
    );

    broker.reload_with(&format!("{OPEN}users: [{{ name: b, roles: [monitor] }}]"));
    let users = broker.json("user list");
    assert_eq!((each(&users, "name"), each(&users, "disabled")), (json!(["b", "d"]), json!([false, false])));
    assert_eq!(broker.json("status")["findings"], json!([]));
    assert!(broker.log().contains(r#"removed metadata by="the configuration file" objects="user \"a\"""#));
}

#[test]
fn a_start_never_acts_on_a_limit_that_the_file_has_lifted_meanwhile() {
    let mut broker = Broker::with_config("queues: [{ name: q, message_ttl: 2h }]");
    broker.fill("q", 10);
    broker.restart_with("queue_manager: { retention: { max_messages: 1 } }");
    broker.restart_with("queue_manager: { overflow: drop-oldest }");
    assert_eq!(broker.json("queue show q")["messages"], 10);
    broker.reload_with("queue_manager: { overflow: drop-oldest, retention: { max_messages: 4 } }");
    assert_eq!(broker.json("queue show q")["messages"], 4);
    assert!(broker.log().contains("messages=6 queues=1"), "{}", broker.log());
}

#[tokio::test]
async fn a_reload_changes_which_topics_a_queue_stores() {
    let mut broker = Broker::with_config("queues: [{ name: q, topics: [old] }]");
    let mut device = MqttClient::connect(&broker, "device").await;
    for config in ["queues: [{ name: q, topics: [new] }]", ""] {
        broker.reload_with(config);
        device.publish("old", "old").await;
        device.publish("new", "new").await;
    }
    assert_eq!(each(&broker.json("queue browse q"), "body"), json!(["new"]));
}

#[test]
fn a_closed_virtual_host_loses_no_message_to_the_defaults() {
    let limit = "queue_manager: { overflow: drop-oldest, retention: { max_messages: 1 } }\n";
    let open = format!("{limit}virtual_hosts: [shop]\nqueues: [{{ name: q, vhost: shop, retention: {{}} }}]");
    let mut broker = Broker::with_config(&open);
    broker.run_with_input("publish q --lines --vhost shop", "1\n2\n3\n");
    broker.restart_with(limit);
    broker.restart_with(&open);
    assert_eq!(broker.json("queue show q --vhost shop")["messages"], 3);
}

#[test]
fn a_listed_queue_comes_back_with_its_bindings() {
    let config = "queues: [{ name: q }]\nbindings: [{ source: amq.fanout, destination: q }]";
    let mut broker = Broker::with_config(config);
    broker.run("queue delete q --yes");
    broker.reload_with(config);
    assert_eq!(each(&broker.json("binding list"), "destination"), json!(["q"]));
}
