//! Exchanges and bindings.

use amqprs::channel::{ExchangeBindArguments, QueueBindArguments, QueueDeclareArguments};
use serde_json::json;
use weir_tests::Broker;
use weir_tests::amqp091::{Client, table};

use crate::ODD_NAMES;
use crate::http::{Api, assert_has, encode};

#[tokio::test]
async fn exchanges_are_listed_and_deleted_for_good() {
    let mut broker = Broker::with_config("virtual_hosts: [staging]");
    let (api, client) = (Api::of(&broker), Client::connect(&broker).await);
    let built_in = ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];
    client.declare_exchange("logs", "topic", true).await;
    client.declare("orders").await;
    client.bind("orders", "logs", "eu.#").await;
    let expected = json!({ "name": "logs", "type": "topic", "durable": true, "alternate": null, "bindings": 1 });
    assert_has(&api.list("/exchanges")[5], expected);
    assert_eq!(api.column("/exchanges?search=LOG", "name"), ["logs"]);
    assert_eq!(api.column("/exchanges?vhost=staging", "name"), built_in);

    api.delete("/exchanges/logs?vhost=staging").fails(404, "no-such-exchange");
    api.delete("/exchanges/amq.topic").fails(409, "conflict");
    api.delete("/exchanges/logs").ok();
    assert_eq!(api.get("/bindings").ok()["total"], 0);
    for name in ODD_NAMES {
        client.declare_exchange(name, "fanout", true).await;
        assert!(api.column("/exchanges", "name").contains(&name.into()));
        api.delete(&format!("/exchanges/{}", encode(name))).ok();
    }
    broker.restart();
    assert_eq!(Api::of(&broker).column("/exchanges", "name"), built_in);
}

#[tokio::test]
async fn each_binding_has_an_id_of_its_own_that_deletes_it() {
    let mut broker = Broker::start();
    let (api, client) = (Api::of(&broker), Client::connect(&broker).await);
    client.declare("orders").await;
    for region in ["eu", "us", "asia"] {
        let binding = QueueBindArguments::new("orders", "amq.headers", "").arguments(table(&[("in", region)])).finish();
        client.channel.queue_bind(binding).await.unwrap();
    }
    client.channel.exchange_bind(ExchangeBindArguments::new("amq.fanout", "amq.direct", "all")).await.unwrap();
    let expected = json!({ "destination": "amq.fanout", "destination_type": "exchange", "routing_key": "all" });
    assert_has(&api.list("/bindings?source=amq.direct")[0], expected);

    let mut bound = api.list("/bindings?destination=orders");
    assert_eq!(bound.len(), 3);
    let eu = bound.remove(bound.iter().position(|it| it["arguments"] == json!({ "in": "eu" })).unwrap());
    let path = format!("/bindings/{}", eu["id"].as_str().unwrap());
    api.delete(&path).ok();
    api.delete(&path).fails(404, "no-such-binding");
    broker.restart();
    assert_eq!(Api::of(&broker).list("/bindings?destination=orders"), bound);
}

#[tokio::test]
async fn the_binding_of_an_exclusive_queue_can_be_deleted() {
    let broker = Broker::start();
    let (api, client) = (Api::of(&broker), Client::connect(&broker).await);
    client.channel.queue_declare(QueueDeclareArguments::new("mine").exclusive(true).finish()).await.unwrap();
    client.bind("mine", "amq.fanout", "").await;
    api.delete(&format!("/bindings/{}", api.list("/bindings")[0]["id"].as_str().unwrap())).ok();
    assert_eq!(api.get("/bindings").ok()["total"], 0);
}
