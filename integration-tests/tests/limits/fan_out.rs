//! A message that goes to many queues or sessions costs its bytes once.

use std::fs;
use std::io::Write;

use amqprs::BasicProperties;
use fe2o3_amqp::types::messaging::Message;
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, amqp10, amqp091, soon, wait_until};

use crate::memory::capped;
use crate::{assert_served, raw};

/// The lowest subscription identifier that takes two bytes.
const FIRST_ID: usize = 128;

/// All that the process has passed to `write`, for files and sockets.
fn written_bytes(broker: &Broker) -> usize {
    let io = fs::read_to_string(format!("/proc/{}/io", broker.pid())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap()
}

fn checkpoints(broker: &Broker) -> f64 {
    broker.metric("weir_checkpoints_total").unwrap_or_default()
}

/// Each poll of the metrics is written to a socket, so this looks at the data directory instead.
fn wait_for_segments(broker: &Broker, bytes: usize) {
    wait_until("a checkpoint", || {
        let files = fs::read_dir(broker.data_dir()).unwrap().flatten();
        let segments = files.filter(|file| file.file_name().to_string_lossy().starts_with("segment"));
        segments.filter_map(|file| Some(file.metadata().ok()?.len() as usize)).sum::<usize>() >= bytes
    });
    wait_until("its end", || checkpoints(broker) > 0.0);
}

async fn bind_queues(broker: &Broker, count: usize) -> amqp091::Client {
    let client = amqp091::Client::connect(broker).await;
    for queue in (0..count).map(|index| format!("q{index}")) {
        client.declare(&queue).await;
        client.bind(&queue, "amq.fanout", "").await;
    }
    client
}

/// Each has a subscription identifier of its own, so no two get quite the same message.
fn leave_sessions(broker: &Broker, count: usize) {
    let packet = |first: u8, rest: Vec<u8>| [vec![first, rest.len() as u8], rest].concat();
    let leave = |index: usize| {
        let (client_id, id) = (format!("\0\x0adevice{index:04}"), index + FIRST_ID);
        let connect = [&b"\0\x04MQTT\x05\0\0\0\x05\x11\0\x01\0\0"[..], client_id.as_bytes()].concat();
        let subscribe = [&[0, 1, 3, 0x0b, id as u8 | 0x80, (id >> 7) as u8][..], b"\0\x03all\x01"].concat();
        let mut socket = raw::dial(broker.mqtt_port());
        socket.write_all(&[packet(0x10, connect), packet(0x82, subscribe), vec![0xe0, 0]].concat()).unwrap();
        socket
    };
    for first in (0..count).step_by(100) {
        Vec::from_iter((first..first + 100).map(leave)).iter().for_each(|socket| _ = raw::read_to_close(socket));
    }
}

#[tokio::test]
async fn a_large_message_to_forty_queues_is_written_once_to_the_log_and_once_to_a_segment() {
    let (mut broker, _turn) = capped("").await;
    let (mut client, body) = (bind_queues(&broker, 40).await, vec![7; 15_000_000]);
    let before = written_bytes(&broker);
    let sequence = client.route(("amq.fanout", ""), BasicProperties::default(), body.clone()).await;
    client.confirmed(sequence).await;
    wait_for_segments(&broker, body.len());
    let written = written_bytes(&broker) - before;
    assert!(written < 3 * body.len() + 200 * 40, "{written} bytes");

    broker.restart();
    let client = amqp091::Client::connect(&broker).await;
    for queue in ["q0", "q39"] {
        assert!(client.consume(queue, &[]).await.next().await.body == body);
    }
}

#[tokio::test]
async fn a_mebibyte_to_two_thousand_absent_sessions_is_written_once_to_the_log_and_once_to_a_segment() {
    let (mut broker, _turn) = capped("").await;
    leave_sessions(&broker, 2000);
    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    // Up to 8 MiB stay in memory, wherever the checkpoints fall.
    let (count, before) = (16, written_bytes(&broker));
    for fill in 0..count {
        publisher.publish("all", vec![fill as u8; 1 << 20]).await;
    }
    wait_for_segments(&broker, (count - 8) << 20);
    let written = (written_bytes(&broker) - before) / count;
    assert!(written < (3 << 20) + 200 * 2000, "{written} bytes");

    broker.restart();
    for index in [0, 1999] {
        let mut device = MqttClient::resume(&broker, &format!("device{index:04}")).await;
        for fill in 0..count {
            let message = device.next().await;
            assert!(message.payload == vec![fill as u8; 1 << 20]);
            assert_eq!(message.properties.unwrap().subscription_identifiers, [index + FIRST_ID]);
        }
    }
}

const BURST: usize = 400;

async fn assert_each_has_the_burst(broker: &Broker, client: &amqp091::Client) {
    wait_until("the whole burst", || broker.metric("weir_messages_stored_total") == Some(200.0 * BURST as f64));
    let mut consumer = client.consume("q199", &[]).await;
    for index in 0..BURST {
        assert_eq!(consumer.next().await.text(), index.to_string());
    }
    assert_served(broker).await;
}

#[tokio::test]
async fn an_mqtt_burst_that_fans_out_widely_is_paused_and_arrives_whole_though_its_sender_closes() {
    let broker = Broker::start();
    let client = bind_queues(&broker, 200).await;
    for index in 0..200 {
        client.bind(&format!("q{index}"), "amq.topic", "t").await;
    }
    let packet = |body: String| [&[0x30, 3 + body.len() as u8, 0, 1, b't'], body.as_bytes()].concat();
    raw::mqtt(&broker).unwrap().write_all(&Vec::from_iter((0..BURST).flat_map(|it| packet(it.to_string())))).unwrap();
    assert_each_has_the_burst(&broker, &client).await;
}

#[tokio::test]
async fn an_amqp091_burst_that_fans_out_widely_is_paused_and_arrives_whole_though_its_sender_closes() {
    let broker = Broker::start();
    let client = bind_queues(&broker, 200).await;
    let frames = |body: String| raw::publish_to(("amq.fanout", ""), b"", body.len() as u64, body.as_bytes());
    let burst = Vec::from_iter((0..BURST).flat_map(|index| frames(index.to_string())));
    raw::RawAmqpClient::connect(&broker).0.write_all(&burst).unwrap();
    assert_each_has_the_burst(&broker, &client).await;
}

#[tokio::test]
async fn an_amqp10_burst_that_fans_out_widely_is_paused_and_arrives_whole() {
    let broker = Broker::start();
    let (client, mut publisher) = (bind_queues(&broker, 200).await, amqp10::Client::connect(&broker).await);
    let (mut sender, mut outcomes) = (publisher.sender("/exchanges/amq.fanout").await, Vec::new());
    for index in 0..BURST {
        let message = Message::builder().data(index.to_string().into_bytes()).build();
        outcomes.push(soon(sender.send_batchable(message)).await.unwrap());
    }
    for outcome in outcomes {
        assert!(soon(outcome).await.unwrap().is_accepted());
    }
    assert_each_has_the_burst(&broker, &client).await;
}
