//! What RabbitMQ's AMQP 1.0 clients expect.

use fe2o3_amqp::types::messaging::{AmqpValue, Body, Header, Message, Properties};
use fe2o3_amqp::types::primitives::{OrderedMap, Symbol, Value};
use fe2o3_amqp::{Receiver, Sender};
use serde_json::json;
use weir_tests::amqp10::{Client, body, next, publish};
use weir_tests::amqp091::{self, BasicProperties};
use weir_tests::{Broker, soon, wait_until};

use crate::{As, table};

struct ManagementNode(Sender, Receiver);

impl ManagementNode {
    /// Returns the status and the body.
    async fn call(&mut self, method: &str, path: &str, fields: &[(&str, &str)]) -> (String, Value) {
        let fields = OrderedMap::from_iter(fields.iter().map(|&(name, value)| (Value::from(name), Value::from(value))));
        let properties = Properties::builder().message_id(7).to(path).subject(method).reply_to("$me").build();
        soon(self.0.send(Message::builder().properties(properties).value(Value::Map(fields)).build())).await.unwrap();
        let response = next(&mut self.1).await.into_message();
        let (properties, Body::Value(AmqpValue(body))) = (response.properties.unwrap(), response.body) else {
            panic!()
        };
        assert_eq!(properties.correlation_id, Some(7.into()));
        (properties.subject.unwrap(), body)
    }
}

#[tokio::test]
async fn the_management_node_declares_binds_purges_and_deletes() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let mut node = ManagementNode(client.sender("/management").await, client.receiver("/management", &[]).await);
    assert_eq!(node.call("GET", "/queues/a%20b", &[]).await.0, "404");
    assert_eq!(node.call("PUT", "/queues/a%20b", &[]).await.0, "200");
    assert_eq!(node.call("PUT", "/exchanges/orders", &[("type", "direct")]).await.0, "204");
    assert_eq!(node.call("PUT", "/exchanges/orders", &[("type", "topic")]).await.0, "409");
    let binding = [("source", "orders"), ("destination_queue", "a b"), ("binding_key", "new")];
    assert_eq!(node.call("POST", "/bindings", &binding).await.0, "204");
    publish(&mut client.sender("/exchanges/orders/new").await, "job").await;

    let one = OrderedMap::from_iter([(Value::from("message_count"), Value::Ulong(1))]);
    assert_eq!(node.call("DELETE", "/queues/a%20b/messages", &[]).await.1, Value::Map(one));
    assert_eq!(node.call("DELETE", "/bindings/src=orders;dstq=a%20b;key=new;args=", &[]).await.0, "204");
    assert_eq!(As("", &broker).get("exchanges/%2F/orders/bindings/source"), json!([]));
    assert_eq!(node.call("DELETE", "/queues/a%20b", &[]).await.0, "200");
    assert_eq!(As("", &broker).get("queues"), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_older_addresses_reach_queues_and_exchanges() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    for (source, target) in [
        ("/queue/q", "/amq/queue/q"),
        ("/topic/eu.#", "/topic/eu.a"),
        ("/exchange/amq.direct/k", "/exchange/amq.direct/k"),
    ] {
        let mut receiver = client.receiver(source, &[]).await;
        publish(&mut client.sender(target).await, target).await;
        assert_eq!(body(&next(&mut receiver).await), target.as_bytes());
    }
    drop(client);
    wait_until("the receivers' own queues to go", || {
        As("", &broker).get("queues?columns=name") == json!([{ "name": "q" }])
    });
}

#[tokio::test]
async fn a_streams_offset_and_x_headers_are_annotations() {
    let broker = Broker::start();
    let (mut publisher, mut client) = (amqp091::Client::connect(&broker).await, Client::connect(&broker).await);
    publisher.declare_with("events", table(json!({ "x-queue-type": "stream" }))).await;
    let mut reader = client.receiver("/queues/events", &[]).await;
    let headers = table(json!({ "x-tenant": "eu" }));
    publisher.publish_with("events", BasicProperties::default().with_headers(headers).finish(), "event").await;
    let annotations = next(&mut reader).await.into_message().message_annotations.unwrap();
    let annotation = |name: &str| annotations.0.iter().find(|(key, _)| **key == Symbol::from(name).into()).unwrap().1;
    assert_eq!((annotation("x-stream-offset"), annotation("x-tenant")), (&Value::Long(0), &Value::from("eu")));
}

#[tokio::test]
async fn a_delivery_has_what_is_left_of_its_ttl() {
    const TTL: u32 = 600_000;
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let message = Message::builder().header(Header { ttl: Some(TTL), ..Header::default() }).value("job").build();
    soon(client.sender("$queue/jobs").await.send(message)).await.unwrap();
    // A restart takes more than a millisecond.
    broker.restart();
    let mut client = Client::connect(&broker).await;
    let left = next(&mut client.receiver("/queues/jobs", &[]).await).await.into_message().header.unwrap().ttl.unwrap();
    assert!((TTL - 60_000..TTL).contains(&left), "{left}");
}
