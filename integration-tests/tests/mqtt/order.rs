//! A persistent session gets QoS 0 from memory and QoS 1 from disk, and both in the order of their publishes.

use rumqttc::v5::mqttbytes::v5::LastWill;
use weir_tests::Broker;
use weir_tests::mqtt::{MqttClient, QoS};

async fn monitor(broker: &Broker) -> MqttClient {
    let mut monitor = MqttClient::resume(broker, "monitor").await;
    monitor.subscribe("status/#", QoS::AtLeastOnce, &[]).await;
    monitor
}

#[tokio::test(flavor = "multi_thread")]
async fn a_will_comes_before_the_message_of_the_device_that_has_returned() {
    let broker = Broker::start();
    let mut monitor = monitor(&broker).await;
    let mut options = MqttClient::options(&broker, "device");
    options.set_last_will(LastWill::new("status/device", "offline", QoS::AtLeastOnce, false, None));
    let mut device = MqttClient::connect_with(options.clone()).await;
    for _ in 0..50 {
        drop(device);
        device = MqttClient::connect_with(options.clone()).await;
        device.raw.publish("status/device", QoS::AtMostOnce, false, "online").await.unwrap();
        assert_eq!([monitor.next().await.payload, monitor.next().await.payload], ["offline", "online"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_publishers_that_mix_qos_each_keep_their_order() {
    const MESSAGES: u32 = 500;
    let broker = Broker::start();
    let mut monitor = monitor(&broker).await;
    let mut publishers = Vec::new();
    for id in 0..3 {
        let publisher = MqttClient::connect(&broker, &format!("publisher-{id}")).await;
        publishers.push(tokio::spawn(async move {
            for number in 0..MESSAGES {
                let qos = if number.count_ones() % 3 == id { QoS::AtLeastOnce } else { QoS::AtMostOnce };
                publisher.raw.publish(format!("status/{id}"), qos, false, number.to_string()).await.unwrap();
            }
            publisher
        }));
    }
    let mut next = [0; 3];
    for _ in 0..3 * MESSAGES {
        let delivery = monitor.next().await;
        let expected = &mut next[usize::from(delivery.topic.last().unwrap() - b'0')];
        assert_eq!(delivery.payload, expected.to_string());
        *expected += 1;
    }
}
