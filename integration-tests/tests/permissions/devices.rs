//! Devices that cannot be told of a refusal, or that nobody can reconfigure.

use rumqttc::{AsyncClient, Event, EventLoop, LastWill, MqttOptions, Packet, QoS};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, soon};

use crate::clients::mqtt5;
use crate::users::{OPEN_METRICS, PASSWORD, config, may, user};

/// A user whose name is a MAC address, and who may publish under it.
const DEVICE: &str = "aa:bb:cc";

/// The subscriber gets every topic, and a stream stores those under `other`.
async fn broker_with_subscriber() -> (Broker, MqttClient) {
    let users = config([user(&format!("'{DEVICE}'"), &may(&["allow: publish, topics: ['{user}/#']"]))]);
    let broker = Broker::with_config(&format!("{OPEN_METRICS}queues: [{{ name: log, topics: [other/#] }}]\n{users}"));
    let mut root = mqtt5::connect(&broker, "root", "root").await;
    assert!(mqtt5::subscribe(&mut root, "#", &[]).await);
    (broker, root)
}

/// Connects with MQTT 3.1.1.
async fn connect(broker: &Broker, will_topic: &str) -> (AsyncClient, EventLoop) {
    let mut options = MqttOptions::new(will_topic, "127.0.0.1", broker.mqtt_port());
    options.set_credentials(DEVICE, PASSWORD).set_last_will(LastWill::new(will_topic, "", QoS::AtLeastOnce, false));
    let (client, mut events) = AsyncClient::new(options, 8);
    soon(events.poll()).await.unwrap();
    (client, events)
}

#[tokio::test]
async fn a_denied_publish_is_acked_and_dropped_and_the_next_one_arrives() {
    let (broker, mut root) = broker_with_subscriber().await;
    let (client, mut events) = connect(&broker, "$SYS/broker/connection/edge/state").await;
    for qos in [QoS::AtLeastOnce, QoS::ExactlyOnce] {
        for topic in ["other/a", "aa:bb:cc/a"] {
            client.publish(topic, qos, false, "x").await.unwrap();
            while !matches!(soon(events.poll()).await.unwrap(), Event::Incoming(Packet::PubAck(_) | Packet::PubComp(_)))
            {
            }
        }
        assert_eq!(root.next().await.topic, "aa:bb:cc/a");
    }
    assert_eq!(broker.metric(r#"weir_publishes_refused_total{reason="denied"}"#), Some(2.0));
    assert_eq!(broker.metric("weir_messages"), Some(0.0));
    broker.wait_for_log(r#"may not publish to the topic "other/a""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_connects_with_a_denied_will_which_is_never_published() {
    let (broker, mut root) = broker_with_subscriber().await;
    drop(connect(&broker, "other/gone").await);
    broker.wait_for_log(r#"may not publish to the topic "other/gone""#);
    drop(connect(&broker, "aa:bb:cc/gone").await);
    assert_eq!(root.next().await.topic, "aa:bb:cc/gone");
}
