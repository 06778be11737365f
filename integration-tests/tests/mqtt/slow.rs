//! A subscriber that reads slowly suffers alone.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

const CONFIG: &str = "limits: { max_memory: 64MiB }";
const BYTES: usize = 256 << 10;
/// More than the whole memory budget.
const MESSAGES: usize = 400;
static BODY: [u8; BYTES] = [0; BYTES];
const DROPPED: &str = r#"weir_topic_messages_dropped_total{reason="stalled"}"#;

/// The MQTT 3 client `dashboard`, which subscribes to `#` at QoS 0, and reads only when the test does.
fn dashboard(broker: &Broker) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
    socket.write_all(b"\x10\x15\0\x04MQTT\x04\x02\0\0\0\x09dashboard\x82\x06\0\x01\0\x01#\0").unwrap();
    socket.read_exact(&mut [0; 9]).unwrap();
    socket
}

fn listed(broker: &Broker) -> Value {
    let page: Value = serde_json::from_str(&broker.get("/api/v1/connections?search=dashboard").1).unwrap();
    page["items"][0].clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn others_get_all_at_once_and_what_it_misses_is_counted_and_logged() {
    for healthy_filter in ["#", "alarm"] {
        let broker = Broker::with_config(CONFIG);
        let mut slow = dashboard(&broker);
        let mut healthy = MqttClient::member(&broker, "healthy", healthy_filter, &[]).await;
        let mut gateway = MqttClient::connect(&broker, "gateway").await;
        // The dashboard reads only after a publish has been answered, so a publisher that waited for it would hang.
        for number in 0..MESSAGES {
            if number % 100 == 0 {
                gateway.publish("alarm", number.to_string()).await;
                assert_eq!(healthy.next().await.payload, number.to_string());
            }
            gateway.publish("readings", &BODY[..]).await;
            if healthy_filter == "#" {
                assert_eq!(healthy.next().await.payload.len(), BYTES);
            }
            slow.read_exact(&mut vec![0; BYTES / 8]).unwrap();
        }
        let lag = listed(&broker);
        assert!(lag["lag_bytes"].as_u64() > Some(8 << 20) && lag["slow_since"].is_string(), "{lag}");
        wait_until("the count", || {
            broker.metric(DROPPED).is_some_and(|it| Some(it) == listed(&broker)["missed"].as_f64())
        });
        drop(slow);
        broker.wait_for_log("a slow subscriber has lost messages");
        let log = broker.log();
        assert!(log.lines().any(|line| line.contains("has lost messages") && line.contains("dashboard")), "{log}");
        assert!(!log.contains("memory is running out"), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_subscriber_that_keeps_reading_loses_nothing() {
    let broker = Broker::with_config(CONFIG);
    let (mut slow, publisher) = (dashboard(&broker), MqttClient::connect(&broker, "publisher").await);
    for _ in 0..MESSAGES {
        publisher.raw.publish("t", QoS::AtMostOnce, false, &BODY[..]).await.unwrap();
    }
    // It takes its first messages only while it is behind.
    let mut packet = vec![0; 7 + BYTES];
    for left in (0..MESSAGES).rev() {
        if left > MESSAGES - 20 {
            wait_until("it to be behind", || listed(&broker)["slow_since"].is_string());
        }
        slow.read_exact(&mut packet).unwrap();
    }
    assert_eq!((&listed(&broker)["missed"], &packet[4..7]), (&0.into(), &b"\0\x01t"[..]));
    assert!(!broker.log().contains("memory is running out"));
}
