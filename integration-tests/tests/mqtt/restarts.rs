//! What outlasts `kill -9`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::Packet;
use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, QoS};

/// An MQTT 3.1.1 client with a persistent session, for stopping a handshake half way.
struct RawMqttClient(TcpStream);

impl RawMqttClient {
    fn connect(broker: &Broker, id: u8, session_present: u8) -> Self {
        let mut wire = Self(TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap());
        wire.0.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        wire.ask(&[b"\x10\x0D\0\x04MQTT\x04\0\0\0\0\x01", &[id][..]].concat(), &[0x20, 2, session_present, 0]);
        wire
    }

    #[track_caller]
    fn ask(&mut self, request: &[u8], expected: &[u8]) {
        self.0.write_all(request).unwrap();
        let mut reply = vec![0; expected.len()];
        self.0.read_exact(&mut reply).unwrap();
        assert_eq!(reply, expected);
    }
}

#[test]
fn qos_2_is_exactly_once_with_a_crash_at_each_step() {
    let mut broker = Broker::start();
    RawMqttClient::connect(&broker, b's', 0).ask(b"\x82\x06\0\x01\0\x01a\x02", b"\x90\x03\0\x01\x02");
    RawMqttClient::connect(&broker, b'p', 0).ask(b"\x34\x06\0\x01a\0\x071", b"\x50\x02\0\x07");

    broker.restart();
    let mut publisher = RawMqttClient::connect(&broker, b'p', 1);
    publisher.ask(b"\x3C\x06\0\x01a\0\x071", b"\x50\x02\0\x07");
    publisher.ask(b"\x62\x02\0\x07", b"\x70\x02\0\x07");
    RawMqttClient::connect(&broker, b's', 1).ask(b"", b"\x34\x06\0\x01a\x80\x001");

    broker.restart();
    let mut subscriber = RawMqttClient::connect(&broker, b's', 1);
    subscriber.ask(b"", b"\x3C\x06\0\x01a\x80\x001");
    subscriber.ask(b"\x50\x02\x80\0", b"\x62\x02\x80\0");

    broker.restart();
    let mut subscriber = RawMqttClient::connect(&broker, b's', 1);
    subscriber.ask(b"", b"\x62\x02\x80\0");
    RawMqttClient::connect(&broker, b'p', 1).ask(b"\x34\x06\0\x01a\0\x072", b"\x50\x02\0\x07");
    subscriber.ask(b"\x70\x02\x80\0", b"\x34\x06\0\x01a\x80\x012");
}

#[tokio::test]
async fn the_log_says_whose_backlog_is_full() {
    let mut broker = Broker::with_config("mqtt: { session_backlog: { max_messages: 1, overflow: refuse } }");
    RawMqttClient::connect(&broker, b's', 0).ask(b"\x82\x06\0\x01\0\x01a\x01", b"\x90\x03\0\x01\x01");
    broker.restart();
    let mut publisher = MqttClient::connect(&broker, "p").await;
    publisher.publish("a", "fills").await;
    publisher.publish_with("a", "refused", Default::default()).await;
    broker.wait_for_log(r#"queue="backlog of s""#);
}

fn peak_memory_bytes(broker: &Broker) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<usize>().unwrap() << 10
}

#[tokio::test]
async fn a_backlog_larger_than_the_brokers_memory_arrives_in_order() {
    const MESSAGES: usize = 4000;
    const BYTES: usize = 64 << 10;
    let mut broker = Broker::start();
    MqttClient::resume(&broker, "away").await.subscribe("a/+", QoS::AtLeastOnce, &[]).await;
    let mut publisher = MqttClient::connect(&broker, "").await;
    for n in 0..MESSAGES {
        publisher.publish(&format!("a/{n}"), vec![0; BYTES]).await;
    }
    assert!(peak_memory_bytes(&broker) < MESSAGES * BYTES / 2);
    broker.restart();
    let mut subscriber = MqttClient::resume(&broker, "away").await;
    for n in 0..MESSAGES {
        assert_eq!(subscriber.next().await.topic, format!("a/{n}"));
    }
    assert!(peak_memory_bytes(&broker) < MESSAGES * BYTES / 2);
}

#[tokio::test]
async fn retained_messages_and_a_sessions_group_survive_a_restart() {
    let mut broker = Broker::start();
    let mut client = MqttClient::resume(&broker, "c").await;
    client.subscribe("$queue/jobs", QoS::AtLeastOnce, &[("consumer-group", "pool")]).await;
    for (topic, payload) in [("a/1", "removed"), ("a/2", "old"), ("a/2", "new"), ("a/1", "")] {
        client.raw.publish(topic, QoS::AtLeastOnce, true, payload).await.unwrap();
        assert!(matches!(client.reply().await, Packet::PubAck(_)));
    }
    broker.restart();
    let retained = MqttClient::member(&broker, "", "a/#", &[]).await.next().await;
    assert_eq!((retained.retain, retained.payload), (true, "new".into()));
    let mut client = MqttClient::resume(&broker, "c").await;
    client.publish("$queue/jobs", "job").await;
    assert_eq!(weir_tests::mqtt::property(&client.next().await, "group-id"), Some("pool"));
}
