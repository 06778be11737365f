//! Arguments and methods of AMQP 0.9.1 that have the effect which RabbitMQ gives them.

use std::collections::HashMap;

use amqprs::channel::{BasicPublishArguments, BasicQosArguments, QueueDeclareArguments};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weir_tests::amqp091::{BasicProperties, Client, Notice, open_channel};
use weir_tests::{Broker, soon, wait_until};

use crate::{As, table};

/// Declares `jobs`, whose dead letters go to `failed`.
async fn with_dead_letters(broker: &Broker, mut arguments: Value) -> Client {
    let client = Client::connect(broker).await;
    client.declare("failed").await;
    (arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"]) = ("".into(), "failed".into());
    client.declare_with("jobs", table(arguments)).await;
    client
}

fn messages_in(broker: &Broker, queue: &str) -> u64 {
    As("", broker).get(&format!("queues/%2F/{queue}"))["messages"].as_u64().unwrap()
}

#[tokio::test]
async fn a_quorum_queue_dead_letters_a_message_after_21_deliveries() {
    let broker = Broker::start();
    let mut client = with_dead_letters(&broker, json!({ "x-queue-type": "quorum" })).await;
    client.publish("jobs", "poison").await;
    let (mut jobs, mut failed) = (client.consume("jobs", &[]).await, client.consume("failed", &[]).await);
    for _ in 0..21 {
        client.nack(&jobs.next().await).await;
    }
    assert_eq!(failed.next().await.text(), "poison");
    assert_eq!(As("", &broker).get("queues/%2F/jobs")["delivery_limit"], 20);
}

#[tokio::test]
async fn a_crash_counts_against_every_prefetched_message() {
    let broker = Broker::start();
    let mut client = with_dead_letters(&broker, json!({ "x-queue-type": "quorum", "x-delivery-limit": 2 })).await;
    for body in ["1", "2", "3", "4"] {
        client.publish("jobs", body).await;
    }
    for _ in 0..3 {
        let worker = Client::connect(&broker).await;
        let mut jobs = worker.consume("jobs", &[]).await;
        for _ in 0..4 {
            jobs.next().await;
        }
        worker.close().await;
    }
    wait_until("four dead letters", || messages_in(&broker, "failed") == 4);
}

#[tokio::test]
async fn a_consumer_that_never_acks_loses_its_channel_and_its_message() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare_with("jobs", table(json!({ "x-consumer-timeout": 50 }))).await;
    client.publish("jobs", "slow").await;
    let mut jobs = client.consume("jobs", &[]).await;
    jobs.next().await;
    assert_eq!(client.notice().await, Notice::Closed(406));
    assert!(Client::connect(&broker).await.consume("jobs", &[]).await.next().await.redelivered);
}

#[tokio::test]
async fn a_higher_priority_takes_over_as_a_quorum_queues_single_active_consumer() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare_with("jobs", table(json!({ "x-queue-type": "quorum", "x-single-active-consumer": true }))).await;
    let mut low = client.consume_with("jobs", table(json!({ "x-priority": 1 }))).await;
    client.publish("jobs", "first").await;
    let first = low.next().await;
    let mut high = client.consume_with("jobs", table(json!({ "x-priority": 10 }))).await;
    client.publish("jobs", "second").await;
    client.ack(&first).await;
    assert_eq!(high.next().await.text(), "second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_dead_letters_each_refused_publish_and_leaves_the_channel_open() {
    let broker = Broker::start();
    let client = with_dead_letters(&broker, json!({ "x-max-length": 1, "x-overflow": "reject-publish-dlx" })).await;
    let (channel, _) = open_channel(&client.connection).await;
    for _ in 0..5 {
        channel.basic_publish(<_>::default(), vec![], BasicPublishArguments::new("", "jobs")).await.unwrap();
    }
    wait_until("four dead letters", || messages_in(&broker, "failed") == 4);
    let declare = QueueDeclareArguments::new("jobs").passive(true).finish();
    assert_eq!(soon(channel.queue_declare(declare)).await.unwrap().unwrap().1, 1);
}

#[tokio::test]
async fn a_message_expires_in_a_queue_that_a_client_has_named_dlq() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare("jobs").await;
    let back = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs" });
    client.declare_with("jobs.dlq", table(back)).await;
    client.publish_with("jobs.dlq", BasicProperties::default().with_expiration("10").finish(), "again").await;
    assert_eq!(client.consume("jobs", &[]).await.next().await.text(), "again");
}

#[tokio::test]
async fn a_streams_reader_gets_only_the_values_of_its_filter() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare_with("events", table(json!({ "x-queue-type": "stream" }))).await;
    client.publish("events", "plain").await;
    for value in ["us", "eu"] {
        let headers = table(json!({ "x-stream-filter-value": value }));
        client.publish_with("events", BasicProperties::default().with_headers(headers).finish(), value).await;
    }
    client.qos(10).await;
    for (unfiltered, expected) in [(false, &["eu"][..]), (true, &["plain", "eu"])] {
        let options =
            json!({ "x-stream-offset": "first", "x-stream-filter": "eu", "x-stream-match-unfiltered": unfiltered });
        let mut reader = client.consume_with("events", table(options)).await;
        for body in expected {
            assert_eq!(reader.next().await.text(), *body);
        }
    }
}

#[tokio::test]
async fn a_consistent_hash_exchange_keeps_a_key_with_one_queue_across_a_restart() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker).await;
    client.declare_exchange("shards", "x-consistent-hash", true).await;
    for (queue, weight) in [("light", "1"), ("heavy", "3")] {
        client.declare(queue).await;
        client.bind(queue, "shards", weight).await;
    }
    for _ in 0..2 {
        broker.restart();
        let (mut client, mut last) = (Client::connect(&broker).await, 0);
        for key in 0..400 {
            last = client.route(("shards", &key.to_string()), <_>::default(), "").await;
        }
        client.confirmed(last).await;
    }
    let (client, light) = (Client::connect(&broker).await, messages_in(&broker, "light"));
    assert!((140..260).contains(&light) && light + messages_in(&broker, "heavy") == 800, "{light}");
    let (mut reader, mut counts) = (client.consume("light", &[]).await, HashMap::new());
    for _ in 0..light {
        *counts.entry(reader.next().await.routing_key).or_insert(0) += 1;
    }
    assert!(counts.values().all(|&count| count == 2), "{counts:?}");
}

#[tokio::test]
async fn a_virtual_hosts_default_queue_type_applies_to_a_declare_without_one() {
    let mut broker = Broker::start();
    As("", &broker).put("vhosts/shop", json!({ "default_queue_type": "quorum" }));
    for arguments in [json!({}), json!({ "x-queue-type": "quorum" }), json!({})] {
        As("guest", &broker).connect_to("shop").await.unwrap().declare_with("jobs", table(arguments)).await;
        assert_eq!(As("", &broker).get("queues/shop/jobs")["type"], "quorum");
        broker.restart();
    }
}

#[tokio::test]
async fn a_limit_for_each_consumer_replaces_the_channels() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare("jobs").await;
    soon(client.channel.basic_qos(BasicQosArguments::new(0, 1, true))).await.unwrap();
    client.qos(2).await;
    client.publish("jobs", "1").await;
    client.publish("jobs", "2").await;
    let mut jobs = client.consume("jobs", &[]).await;
    assert_eq!([jobs.next().await.text(), jobs.next().await.text()], ["1", "2"]);
}

/// Sends a method, and returns the class and the method of the next one from the broker.
async fn exchange(socket: &mut TcpStream, channel: u8, methods: &[&[u8]]) -> (u16, u16) {
    for method in methods {
        let frame = [&[1, 0, channel][..], &(method.len() as u32).to_be_bytes(), method, &[0xce]].concat();
        socket.write_all(&frame).await.unwrap();
    }
    soon(socket.read_exact(&mut [0; 3])).await.unwrap();
    let mut rest = vec![0; socket.read_u32().await.unwrap() as usize + 1];
    socket.read_exact(&mut rest).await.unwrap();
    (u16::from_be_bytes([rest[0], rest[1]]), u16::from_be_bytes([rest[2], rest[3]]))
}

#[tokio::test]
async fn an_old_client_is_served_with_its_greeting_and_its_access_request() {
    let broker = Broker::start();
    let mut socket = TcpStream::connect(("127.0.0.1", broker.amqp_port())).await.unwrap();
    socket.write_all(b"AMQP\x01\x01\x00\x09").await.unwrap();
    assert_eq!(exchange(&mut socket, 0, &[]).await, (10, 10));
    let start_ok = b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x04\0a\0b\x05en_US";
    assert_eq!(exchange(&mut socket, 0, &[start_ok]).await, (10, 30));
    let (tune_ok, open) = (b"\0\x0a\0\x1f\0\x09\0\x02\0\0\0\0", b"\0\x0a\0\x28\x01/\0\0");
    assert_eq!(exchange(&mut socket, 0, &[tune_ok, open]).await, (10, 41));
    assert_eq!(exchange(&mut socket, 1, &[b"\0\x14\0\x0a\0"]).await, (20, 11));
    assert_eq!(exchange(&mut socket, 1, &[b"\0\x1e\0\x0a\x05/data\x1e"]).await, (30, 11));
}
