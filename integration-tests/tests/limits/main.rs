//! Clients that ask for too much are refused, slowed or closed, and the others are served all the while.

mod connections;
mod disk;
mod fan_out;
mod keys;
mod memory;
mod raw;
mod spilling;

use weir_tests::Broker;
use weir_tests::mqtt::MqttClient;

/// A new client gets a job through a durable queue, and a message through a topic.
async fn assert_served(broker: &Broker) {
    let mut client = MqttClient::member(broker, "well-behaved", "$queue/fine", &[]).await;
    client.publish("$queue/fine", "job").await;
    let job = client.next().await;
    client.settle(&job, "$ack").await;
    client.subscribe("fine", weir_tests::mqtt::QoS::AtLeastOnce, &[]).await;
    client.publish("fine", "news").await;
    assert_eq!((job.payload, client.next().await.payload), ("job".into(), "news".into()));
}
