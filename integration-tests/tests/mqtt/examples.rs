//! The examples of consumer groups, with `rumqttc` in the place of the Mosquitto clients.

use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, PubAckReason, QoS, property, user_properties};

async fn member(broker: &Broker, id: &str, filter: &str, group: &str) -> MqttClient {
    MqttClient::member(broker, id, filter, &[("consumer-group", group)]).await
}

#[tokio::test]
async fn each_worker_in_a_pool_gets_one_order() {
    let broker = Broker::start();
    let mut workers = Vec::new();
    for id in ["worker-1", "worker-2", "worker-3"] {
        workers.push(member(&broker, id, "$queue/orders/#", "workers").await);
    }
    let publisher = MqttClient::connect(&broker, "").await;
    let orders = ["order-1", "order-2", "order-3"];
    for order in orders {
        publisher.raw.publish("$queue/orders", QoS::AtMostOnce, false, order).await.unwrap();
    }
    let mut received = Vec::new();
    for worker in &mut workers {
        received.push(worker.next().await.payload);
    }
    received.sort();
    assert_eq!(received, orders);
}

#[tokio::test]
async fn every_group_gets_the_order() {
    let broker = Broker::start();
    let mut members = Vec::new();
    for group in ["processors", "audit", "analytics"] {
        members.push((group, member(&broker, "", "$queue/orders/#", group).await));
    }
    MqttClient::connect(&broker, "").await.publish("$queue/orders", "order-1").await;
    for (group, member) in &mut members {
        let order = member.next().await;
        assert_eq!((&order.payload[..], property(&order, "group-id")), (&b"order-1"[..], Some(*group)));
    }
}

#[tokio::test]
async fn filters_choose_what_a_group_gets() {
    let broker = Broker::start();
    let mut eu = member(&broker, "", "$queue/orders/eu/#", "eu-processors").await;
    let mut us = member(&broker, "", "$queue/orders/us/#", "us-processors").await;
    let mut images = member(&broker, "", "$queue/orders/+/images/#", "image-processors").await;
    let mut publisher = MqttClient::connect(&broker, "").await;
    publisher.publish("$queue/orders/eu/images/resize", "photo.png").await;
    publisher.publish("$queue/orders/us/books", "later").await;
    assert_eq!(eu.next().await.payload, "photo.png");
    assert_eq!(images.next().await.topic, "$queue/orders/eu/images/resize");
    assert_eq!(us.next().await.payload, "later");
}

#[tokio::test]
async fn any_connection_settles_with_the_bare_name_of_a_filtered_group() {
    let broker = Broker::start();
    let mut worker = member(&broker, "", "$queue/orders/eu/#", "workers").await;
    let mut other = MqttClient::connect(&broker, "").await;
    other.publish("$queue/orders/eu", "order").await;
    assert_eq!(property(&worker.next().await, "group-id"), Some("workers@eu/#"));

    let names = [("message-id", "orders:0"), ("group-id", "workers"), ("reason", "invalid payload")];
    let puback = other.publish_with("$queue/orders/$nack", "", user_properties(&names[..2])).await;
    assert_eq!(puback.reason, PubAckReason::Success);
    assert_eq!(property(&worker.next().await, "delivery-count"), Some("2"));

    other.publish_with("$queue/orders/$reject", "", user_properties(&names)).await;
    let letter = MqttClient::member(&broker, "", "$queue/orders.dlq", &[]).await.next().await;
    assert_eq!(property(&letter, "dead-letter-detail"), Some("invalid payload"));
}
