//! Transient queues that nobody drains.

use std::fs;

use amqprs::channel::QueueDeclareArguments;
use weir_tests::amqp091::Client;
use weir_tests::mqtt::{MqttClient, PubAckReason};
use weir_tests::{Broker, soon, wait_until, weir};

use crate::assert_served;

const BODY_BYTES: usize = 256 << 10;

fn spilled_files(broker: &Broker) -> usize {
    let names = fs::read_dir(broker.data_dir()).unwrap().flatten().map(|file| file.file_name());
    names.filter(|name| name.to_string_lossy().starts_with("spill-")).count()
}

async fn declare(client: &Client, queue: &str, exclusive: bool) {
    soon(client.channel.queue_declare(QueueDeclareArguments::new(queue).exclusive(exclusive).finish())).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_beyond_the_memory_budget_throttles_nobody_and_comes_back_in_order() {
    let broker = Broker::with_config("limits: { max_memory: 64MiB }");
    let mut client = Client::connect(&broker).await;
    declare(&client, "abandoned", true).await;
    let syncs = broker.metric("weir_disk_sync_seconds_count");
    let body = |number: u16| number.to_be_bytes().repeat(BODY_BYTES / 2);
    for number in 0..320 {
        client.publish("abandoned", body(number)).await;
    }
    assert!(spilled_files(&broker) > 0);
    assert!(broker.metric("weir_disk_sync_seconds_count").unwrap() <= syncs.unwrap() + 1.0, "only the log's seal");
    assert_served(&broker).await;

    client.qos(4).await;
    let mut consumer = client.consume("abandoned", &[]).await;
    for number in 0..320 {
        let delivery = consumer.next().await;
        assert!(delivery.body == body(number), "message {number}");
        client.ack(&delivery).await;
    }
    wait_until("the space to come back", || spilled_files(&broker) == 0);
    assert!(!broker.log().contains("memory is running out"));
}

#[tokio::test(flavor = "multi_thread")]
async fn spilled_messages_can_be_browsed_are_in_no_backup_and_go_at_the_next_start() {
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    declare(&client, "abandoned", false).await;
    client.publish("abandoned", "the first").await;
    for _ in 0..40 {
        client.publish("abandoned", vec![0; BODY_BYTES]).await;
    }
    wait_until("a spill", || broker.metric("weir_spilled_bytes_total") > Some(0.0));
    let (status, page) = broker.get("/api/v1/queues/abandoned/messages?limit=1");
    assert!(status == 200 && page.contains("the first"), "{page}");

    let backup = broker.data_dir().with_file_name("backup.tar");
    let url = format!("http://127.0.0.1:{}", broker.http_port());
    assert!(weir().arg("backup").arg(&backup).args(["--url", &url]).output().unwrap().status.success());
    assert!(fs::metadata(backup).unwrap().len() < BODY_BYTES as u64);

    broker.kill();
    assert!(weir().args(["check", "--data-dir"]).arg(broker.data_dir()).output().unwrap().status.success());
    assert!(spilled_files(&broker) > 0);
    broker.restart();
    assert_eq!(spilled_files(&broker), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_with_no_room_to_spill_keeps_no_message_from_subscribers_and_is_named() {
    let broker = Broker::with_config("limits: { disk_reserve: 1000PiB }");
    let client = Client::connect(&broker).await;
    declare(&client, "abandoned", false).await;
    client.bind("abandoned", "amq.topic", "#").await;
    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    let mut publish = async |topic, bytes| publisher.publish_with(topic, vec![0; bytes], <_>::default()).await.reason;
    while publish("filling", BODY_BYTES).await == PubAckReason::Success {}

    let mut subscriber = MqttClient::member(&broker, "panel", "news", &[]).await;
    assert_eq!(publish("news", 3).await, PubAckReason::QuotaExceeded);
    assert_eq!(subscriber.next().await.payload.len(), 3);
    wait_until("a finding", || broker.get("/api/v1/status").1.contains("abandoned_queue"));
}
