use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, QoS};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, soon, wait_until};

async fn next_packet(events: &mut EventLoop) -> Packet {
    loop {
        if let Event::Incoming(packet) = soon(events.poll()).await.unwrap() {
            return packet;
        }
    }
}

async fn subscriber(broker: &Broker, id: &str, filter: &str) -> (AsyncClient, EventLoop) {
    let (client, mut events) = AsyncClient::new(MqttOptions::new(id, "127.0.0.1", broker.mqtt_port()), 8);
    client.subscribe(filter, QoS::AtLeastOnce).await.unwrap();
    while !matches!(next_packet(&mut events).await, Packet::SubAck(_)) {}
    (client, events)
}

async fn next_payload((_, events): &mut (AsyncClient, EventLoop)) -> Vec<u8> {
    let Packet::Publish(delivery) = next_packet(events).await else { panic!("expected a delivery") };
    delivery.payload.into()
}

#[tokio::test]
async fn a_device_that_returns_to_a_backlog_gets_a_window_at_a_time() {
    for (config, window) in [("", 20), ("mqtt: { max_inflight: 3 }", 3)] {
        let broker = Broker::with_config(config);
        let mut options = MqttOptions::new("device", "127.0.0.1", broker.mqtt_port());
        options.set_clean_session(false).set_manual_acks(true);
        let (client, mut events) = AsyncClient::new(options.clone(), 8);
        client.subscribe("commands", QoS::AtLeastOnce).await.unwrap();
        while !matches!(next_packet(&mut events).await, Packet::SubAck(_)) {}
        drop((client, events));
        let mut publisher = MqttClient::connect(&broker, "").await;
        for number in 0..50 {
            publisher.publish("commands", number.to_string()).await;
        }

        let (client, mut events) = AsyncClient::new(options, 64);
        let (mut received, mut acked) = (Vec::new(), 0);
        while acked < 50 {
            while received.len() < (acked + window).min(50) {
                if let Packet::Publish(delivery) = next_packet(&mut events).await {
                    received.push(delivery);
                }
            }
            // Anything beyond the window would come before this answer.
            client.unsubscribe("nothing").await.unwrap();
            assert!(matches!(next_packet(&mut events).await, Packet::UnsubAck(_)), "{config}");
            client.ack(&received[acked]).await.unwrap();
            acked += 1;
        }
        assert!(received.iter().enumerate().all(|(number, delivery)| delivery.payload == number.to_string()));
    }
}

#[tokio::test]
async fn the_client_id_or_a_share_name_is_the_group_and_puback_settles() {
    let broker = Broker::start();
    let mut first = subscriber(&broker, "worker-1", "$queue/jobs").await;
    let mut second = subscriber(&broker, "other", "$share/worker/$queue/jobs").await;
    let mut audit = subscriber(&broker, "audit-1", "$queue/jobs").await;
    let mut publisher = MqttClient::connect(&broker, "").await;
    publisher.publish("$queue/jobs", "1").await;
    publisher.publish("$queue/jobs", "2").await;

    let mut shared = [next_payload(&mut first).await, next_payload(&mut second).await];
    shared.sort();
    assert_eq!(shared, [b"1", b"2"]);
    assert_eq!([next_payload(&mut audit).await, next_payload(&mut audit).await], [b"1", b"2"]);
    wait_until("four settlements", || broker.metric("weir_acknowledgements_total") == Some(4.0));
}
