//! How many deliveries an MQTT 3 client may have unacknowledged.

use crate::rig::*;

fn subscribe_v3(filter: &str, qos: u8) -> Vec<u8> {
    packet(0x82, &[&[0, 1], &text(filter), &[qos]])
}

/// The id of a delivery on the topic `a`.
fn id_of(delivery: &[u8]) -> u16 {
    u16::from_be_bytes([delivery[5], delivery[6]])
}

#[test]
fn each_acknowledgement_lets_one_more_message_through() {
    for (flags, qos) in [(0, 1), (0, 2), (2, 1), (2, 2)] {
        let rig = Rig::new();
        let mut device = rig.connect(packet(0x10, &[b"\0\x04MQTT\x04", &[flags, 0, 0], &text("device")]));
        device.ask(&subscribe_v3("a", qos));
        rig.client("p").ask(&Vec::from_iter((1..=50).flat_map(|id| publish("a", qos, id, &[], b"x"))));
        let sent = device.read();
        assert_eq!(sent.len(), 20);
        let id = id_of(&sent[0]);
        if qos == 2 {
            assert_eq!(device.ask(&ack(0x50, id)), [ack(0x62, id)]);
        }
        assert_eq!(device.ask(&ack(if qos == 2 { 0x70 } else { 0x40 }, id)).len(), 1);
    }
}

#[test]
fn jobs_are_limited_by_their_prefetch_and_take_none_of_the_window() {
    let rig = Rig::with_mqtt(|settings| settings.max_inflight = 2);
    let (mut worker, mut publisher) = (rig.connect(connect_v3("worker")), rig.client("p"));
    worker.ask(&[subscribe_v3("$queue/q", 1), subscribe_v3("a", 1)].concat());
    publisher.ask(&publish("$queue/q", 1, 1, &[], b"job").repeat(4));
    assert_eq!(worker.read().len(), 4);
    publisher.ask(&publish("a", 1, 1, &[], b"news").repeat(5));
    assert_eq!(worker.read().len(), 2);
}
