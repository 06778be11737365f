use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::DisconnectReasonCode;
use rumqttc::v5::{ConnectionError, StateError};
use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, QoS};

#[tokio::test]
async fn a_publish_that_cannot_be_retained_still_reaches_subscribers() {
    for config in ["mqtt: { max_retained_bytes: 1KiB }", "limits: { disk_reserve: 1000TiB }"] {
        let broker = Broker::with_config(config);
        let mut subscriber = MqttClient::member(&broker, "subscriber", "state", &[]).await;
        let publisher = MqttClient::connect(&broker, "publisher").await;
        publisher.raw.publish("state", QoS::AtMostOnce, true, vec![7; 2000]).await.unwrap();
        assert_eq!(subscriber.next().await.payload, vec![7; 2000], "{config}");
        broker.wait_for_log("refused");
    }
}

#[tokio::test]
async fn a_burst_reaches_each_subscriber_whole_and_in_order_at_every_qos() {
    let broker = Broker::start();
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let mut options = MqttClient::options(&broker, "");
        options.set_receive_maximum(Some(20));
        let mut clients = [MqttClient::connect_with(options).await, MqttClient::connect(&broker, "").await];
        clients[0].subscribe("sensors/+/heat", qos, &[]).await;
        clients[1].subscribe("sensors/#", qos, &[]).await;
        // This is several times the backlog at which a publisher is blocked. Here it is blocked by its own
        // subscription.
        for n in 0..500 {
            clients[0].raw.publish(format!("sensors/{n}/heat"), qos, false, vec![0; 16 << 10]).await.unwrap();
        }
        for client in &mut clients {
            for n in 0..500 {
                let delivery = client.next().await;
                assert_eq!((delivery.topic, delivery.qos), (format!("sensors/{n}/heat").into(), qos));
            }
        }
    }
}

#[tokio::test]
async fn a_second_connection_takes_over_a_client_id() {
    let broker = Broker::start();
    let mut first = MqttClient::connect(&broker, "twin").await;
    let mut second = MqttClient::connect(&broker, "twin").await;
    let error = first.closed().await;
    let ConnectionError::MqttState(StateError::ServerDisconnect { reason_code, .. }) = error else { panic!("{error}") };
    assert_eq!(reason_code, DisconnectReasonCode::SessionTakenOver);
    second.publish("a", "still here").await;
}

#[tokio::test]
async fn a_malformed_packet_closes_only_its_own_connection() {
    let broker = Broker::start();
    let mut bystander = MqttClient::member(&broker, "bystander", "a", &[]).await;
    let mut socket = TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.write_all(b"\x10\x0E\0\x04MQTT\x05\x02\0\0\0\0\x01c\x36\0").unwrap();
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();
    let disconnect = &replies[2 + usize::from(replies[1])..];
    assert_eq!((disconnect[0], disconnect[2]), (0xE0, 0x81));
    broker.wait_for_log("the QoS is 3");
    bystander.publish("a", "fine").await;
    assert_eq!(bystander.next().await.payload, "fine");
}

#[tokio::test]
async fn a_client_that_reconnects_at_once_loses_no_publish_and_leaves_no_will() {
    const ROUNDS: u8 = 30;
    let broker = Broker::start();
    let mut watcher = MqttClient::member(&broker, "watcher", "a", &[]).await;
    // More than one read takes, so that the next connection arrives before the broker has read all of this one.
    let filler = [&b"\x30\x7F\0\x01b"[..], &[0; 124]].concat().repeat(4000);
    for round in 0..ROUNDS {
        let mut socket = TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.write_all(b"\x10\x16\0\x04MQTT\x04\x06\0\0\0\x01x\0\x01a\0\x04will").unwrap();
        socket.read_exact(&mut [0; 4]).unwrap();
        socket.write_all(&[&filler, &b"\x30\x04\0\x01a"[..], &[round], b"\xE0\0"].concat()).unwrap();
    }
    for round in 0..ROUNDS {
        assert_eq!(watcher.next().await.payload, [round][..]);
    }
}
