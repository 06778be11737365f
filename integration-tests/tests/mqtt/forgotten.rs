//! A persistent session whose client never comes back.

use rumqttc::v5::mqttbytes::v5::Packet as Packet5;
use rumqttc::{AsyncClient, Event, MqttOptions, Packet};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, soon, wait_until};

/// Leaves a session that subscribes to everything, and a healthy subscriber.
async fn forget_a_laptop(broker: &Broker) -> MqttClient {
    MqttClient::resume(broker, "laptop").await.subscribe("#", QoS::AtLeastOnce, &[]).await;
    wait_until("the laptop to leave", || broker.get("/api/v1/sessions").1.contains(r#""connected":false"#));
    MqttClient::member(broker, "healthy", "#", &[]).await
}

/// An MQTT 3 device publishes 30 readings. All are acknowledged, and the healthy subscriber gets each once.
async fn publish_readings(broker: &Broker, healthy: &mut MqttClient) {
    let (device, mut events) = AsyncClient::new(MqttOptions::new("device", "127.0.0.1", broker.mqtt_port()), 8);
    for n in 0..30 {
        device.publish("readings", rumqttc::QoS::AtLeastOnce, false, n.to_string()).await.unwrap();
        while !matches!(soon(events.poll()).await.unwrap(), Event::Incoming(Packet::PubAck(_))) {}
    }
    for n in 0..30 {
        assert_eq!(healthy.next().await.payload, n.to_string());
    }
}

/// The gap that CONNACK tells the laptop of. It acknowledges nothing.
async fn gap_on_return(broker: &Broker) -> Option<String> {
    let mut options = MqttClient::options(broker, "laptop");
    options.set_clean_start(false).set_session_expiry_interval(Some(3600));
    let (_client, mut events) = rumqttc::v5::AsyncClient::new(options, 8);
    let rumqttc::v5::Event::Incoming(Packet5::ConnAck(connack)) = soon(events.poll()).await.unwrap() else {
        panic!("expected CONNACK");
    };
    connack.properties?.user_properties.into_iter().find(|(name, _)| name == "missed-messages").map(|(_, count)| count)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_backlog_stops_no_device_and_its_gap_is_made_known() {
    let mut broker = Broker::with_config("mqtt: { session_backlog: { max_messages: 10 } }");
    let mut healthy = forget_a_laptop(&broker).await;
    publish_readings(&broker, &mut healthy).await;

    broker.wait_for_log("a session has missed messages");
    let log = broker.log();
    let line_of = |text| log.lines().position(|line| line.contains(text) && line.contains(r#"client="laptop""#));
    assert!(line_of("over halfway").unwrap() < line_of("has missed").unwrap(), "{log}");
    assert_eq!(broker.metric("weir_backlog_warnings_total"), Some(1.0));
    assert_eq!(broker.metric(r#"weir_messages_dropped_total{reason="limit"}"#), Some(20.0));

    broker.restart();
    assert!(broker.get("/api/v1/sessions").1.contains(r#""missed":20"#));
    assert_eq!(gap_on_return(&broker).await.as_deref(), Some("20"));
    let mut laptop = MqttClient::resume(&broker, "laptop").await;
    for n in 20..30 {
        assert_eq!(laptop.next().await.payload, n.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_it_stop_one_when_the_disk_is_full() {
    let mut broker = Broker::start();
    drop(forget_a_laptop(&broker).await);
    broker.restart_with("limits: { disk_reserve: 100000GiB }");
    let mut healthy = MqttClient::member(&broker, "healthy", "#", &[]).await;
    publish_readings(&broker, &mut healthy).await;
    assert_eq!(broker.metric(r#"weir_messages_dropped_total{reason="disk-full"}"#), Some(30.0));
    assert_eq!(gap_on_return(&broker).await.as_deref(), Some("30"));
}
