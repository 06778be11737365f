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
