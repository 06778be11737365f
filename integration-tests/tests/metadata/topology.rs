//! Virtual hosts, exchanges and bindings.

use amqprs::connection::OpenConnectionArguments;
use serde_json::json;
use weir_tests::amqp091::{BasicProperties, Client, Notice, table};
use weir_tests::{Broker, soon};

use crate::runner::{CliRunner, NOT_CONFIRMED, NOT_FOUND, REFUSED, each};

async fn enter(broker: &Broker, host: &str) -> Option<Client> {
    let mut arguments = OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), "guest", "guest");
    Client::open(arguments.virtual_host(host)).await.ok()
}

#[tokio::test]
async fn a_virtual_host_is_added_and_deleted_with_all_that_is_in_it() {
    let mut broker = Broker::start();
    assert!(enter(&broker, "shop").await.is_none());
    broker.run("vhost add shop");
    broker.fails(REFUSED, "vhost add shop");
    broker.restart();
    let mut client = enter(&broker, "shop").await.unwrap();
    client.publish("$queue/orders", "x").await;
    client.declare_exchange("transient", "fanout", false).await;
    broker.run("policy set all * message_ttl=1h --vhost shop");

    assert!(broker.fails(NOT_CONFIRMED, "vhost delete shop").contains("1 queue and 1 message"));
    broker.run("vhost delete shop --yes");
    soon(async {
        while client.connection.is_open() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    broker.run("vhost add shop");
    assert_eq!(["queue", "policy"].map(|it| broker.json(format!("{it} list --vhost shop"))), [json!([]), json!([])]);
    assert!(!broker.run("exchange list --vhost shop").contains("transient"));
    broker.fails(REFUSED, "vhost delete / --yes");
}

#[tokio::test]
async fn a_virtual_host_that_leaves_the_file_keeps_its_data_and_returns_without_a_restart() {
    let mut broker = Broker::with_config("virtual_hosts: [shop]");
    for command in ["publish orders kept", "exchange create events", "binding create events orders key"] {
        broker.run(format!("{command} --vhost shop"));
    }
    broker.restart_with("");
    broker.fails(NOT_FOUND, "queue list --vhost shop");
    broker.reload_with("virtual_hosts: [shop, more]");
    let mut client = enter(&broker, "shop").await.unwrap();
    let sequence = client.route(("events", "key"), BasicProperties::default(), "new").await;
    client.confirmed(sequence).await;
    assert_eq!(each(&broker.json("queue browse orders --vhost shop"), "body"), json!(["kept", "new"]));
}

#[tokio::test]
async fn exchanges_and_bindings_from_the_command_line_route_and_outlast_a_crash() {
    let mut broker = Broker::start();
    for command in [
        "queue create eu",
        "exchange create front --type topic",
        "exchange create regions --type headers --internal",
        "binding create front regions orders.* --to-exchange",
        "binding create regions $queue/eu --argument region=eu",
    ] {
        broker.run(command);
    }
    broker.fails(REFUSED, "exchange create front");
    broker.fails(NOT_FOUND, "binding create front missing");
    broker.fails(REFUSED, "binding create regions eu --argument x-match=most");
    broker.restart();
    let mut client = Client::connect(&broker).await;
    for (region, notice) in [("eu", Notice::Acked(1)), ("us", Notice::Returned("us".into()))] {
        let properties = BasicProperties::default().with_headers(table(&[("region", region)])).finish();
        client.route(("front", "orders.new"), properties, region).await;
        assert_eq!(client.notice().await, notice);
    }
    assert_eq!(each(&broker.json("queue browse eu"), "body"), json!(["eu"]));
}
