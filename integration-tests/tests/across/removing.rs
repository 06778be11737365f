use fe2o3_amqp::Receiver;
use fe2o3_amqp::types::messaging::Data;
use weir_tests::amqp091::{Client, Notice};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, soon};

use crate::clients::{Member, Protocol, amqp10, fill};

const JOBS: &str = "$queue/jobs";

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_and_a_delete_outlast_a_kill_and_no_offset_is_reused() {
    let mut broker = Broker::start();
    fill(&broker, JOBS, 3).await;
    assert_eq!(Client::connect(&broker).await.purge("jobs").await, 3);
    broker.restart();

    fill(&broker, JOBS, 2).await;
    let mut worker = Member::join(Protocol::Mqtt, &broker, JOBS, "workers", 1).await;
    assert_eq!(worker.next().await.offset(), 3);
    assert_eq!(Client::connect(&broker).await.delete("jobs").await, 1);
    broker.restart();

    let mut client = Client::connect(&broker).await;
    client.send("jobs", Default::default(), "lost").await;
    assert_eq!(client.notice().await, Notice::Returned("lost".into()));
    fill(&broker, JOBS, 1).await;
    assert_eq!(Member::join(Protocol::Mqtt, &broker, JOBS, "workers", 1).await.next().await.offset(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_protocol_tells_its_consumer_of_a_delete() {
    let broker = Broker::start();
    let mut mqtt = MqttClient::member(&broker, "worker", JOBS, &[]).await;
    let mut amqp091 = Client::connect(&broker).await;
    let consumer = amqp091.consume(JOBS, &[]).await;
    let mut handles = amqp10::connect(&broker).await;
    let mut receiver = soon(Receiver::attach(&mut handles.0, "worker", JOBS)).await.unwrap();
    Client::connect(&broker).await.delete(JOBS).await;

    let disconnect = format!("{:?}", mqtt.closed().await);
    assert!(disconnect.contains("AdministrativeAction"), "{disconnect}");
    assert_eq!(amqp091.notice().await, Notice::Cancelled(consumer.tag));
    let detach = format!("{:?}", soon(receiver.recv::<Data>()).await.unwrap_err());
    assert!(detach.contains("ResourceDeleted"), "{detach}");

    let mut receiver = soon(Receiver::attach(&mut handles.0, "again", JOBS)).await.unwrap();
    amqp091.publish(JOBS, "new").await;
    assert_eq!(soon(receiver.recv::<Data>()).await.unwrap().body().0.as_slice(), b"new");
}
