//! What a client is told of the messages that its session has missed.

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use mqttbytes::v5;
use weir_model::Overflow::DropOldest;

use crate::rig::*;

const MISSED: &str = "missed-messages";
/// The packet id of a backlog's first message.
const FIRST: u16 = 0x8000;
/// Receive Maximum 1.
const ONE_AT_A_TIME: &[u8] = b"\x21\0\x01";

/// Publishes each digit as a message.
fn send(rig: &Rc<Rig>, qos: u8, digits: &str) {
    for digit in digits.bytes() {
        assert_eq!(code_of(&rig.client("p").ask(&publish("a", qos, 1, &[], &[digit]))[0]), 0);
    }
}

/// The client, the gap in its CONNACK, and the packets that follow.
fn come_back(rig: &Rc<Rig>, properties: &[u8]) -> (Peer, Option<String>, Vec<Vec<u8>>) {
    let mut peer = rig.open();
    let mut packets = peer.greet(&resume("s", properties));
    let connack = v5::read(&mut BytesMut::from(&packets.remove(0)[..]), usize::MAX);
    let Ok(v5::Packet::ConnAck(v5::ConnAck { session_present: true, properties: Some(told), .. })) = connack else {
        panic!("{connack:?}");
    };
    (peer, told.user_properties.into_iter().find(|(name, _)| name == MISSED).map(|(_, count)| count), packets)
}

fn gap_in(packet: &[u8]) -> Option<String> {
    property(&delivery(packet), MISSED).map(str::to_owned)
}

fn acknowledge(subscriber: &mut Peer, packet: &[u8]) -> Vec<Vec<u8>> {
    subscriber.ask(&ack(0x40, delivery(packet).pkid))
}

#[test]
fn connack_tells_of_a_gap_until_the_client_has_acknowledged_a_message() {
    for takes_checkpoint in [false, true] {
        let rig = Rig::with(|settings| {
            settings.session_queues.retention.max_messages = Some(2);
            settings.storage.checkpoint_log_bytes = if takes_checkpoint { 1 } else { 1 << 20 };
        });
        drop(rig.lasting("s", "a", 1));
        send(&rig, 1, "12345");
        let rig = rig.after_power_loss();
        assert_eq!(come_back(&rig, b"").1.as_deref(), Some("3"));

        let (mut subscriber, gap, packets) = come_back(&rig, b"");
        assert_eq!((gap.as_deref(), payloads(&packets).concat(), gap_in(&packets[0])), (Some("3"), "45".into(), None));
        packets.iter().for_each(|packet| _ = acknowledge(&mut subscriber, packet));
        let rig = rig.after_power_loss();
        assert_eq!(come_back(&rig, b"").1, None);
        send(&rig, 1, "678");
        assert_eq!(come_back(&rig, b"").1.as_deref(), Some("1"));
        assert_eq!(rig.server.session("s", rig.now.get()).unwrap().missed, 4);
    }
}

#[test]
fn a_connected_client_is_told_by_the_next_message() {
    for acknowledges in [false, true] {
        let rig = Rig::with_backlogs_of(2, DropOldest);
        drop(rig.lasting("s", "a", 1));
        let mut subscriber = come_back(&rig, ONE_AT_A_TIME).0;
        send(&rig, 1, "1");
        let first = subscriber.read().remove(0);
        send(&rig, 1, "23456");
        let next = acknowledge(&mut subscriber, &first).remove(0);
        assert_eq!((gap_in(&first), gap_in(&next).as_deref(), &*delivery(&next).payload), (None, Some("3"), &b"5"[..]));
        if acknowledges {
            assert_eq!(gap_in(&acknowledge(&mut subscriber, &next)[0]), None);
        }
        drop(subscriber);
        assert_eq!(come_back(&rig, b"").1.as_deref(), (!acknowledges).then_some("3"));
    }
}

#[test]
fn handshakes_that_are_under_way_outlast_a_limit_and_an_age() {
    for by_age in [false, true] {
        let rig = Rig::with(|settings| match by_age {
            true => settings.session_queues.retention.max_age = Some(Duration::from_secs(10)),
            false => settings.session_queues.retention.max_messages = Some(2),
        });
        let mut subscriber = rig.lasting("s", "a", 2);
        send(&rig, 2, "12");
        assert_eq!(subscriber.read().len(), 2);
        subscriber.ask(&ack(0x50, FIRST));
        drop(subscriber);
        send(&rig, 2, "345");
        rig.pass(Duration::from_secs(20));
        send(&rig, 2, "67");

        let (_subscriber, gap, packets) = come_back(&rig.after_power_loss(), b"");
        assert_eq!((gap.as_deref(), &packets[0]), (Some("3"), &ack(0x62, FIRST)), "{by_age}");
        assert_eq!(packets[1], publish_as(0x3C, "a", FIRST + 1, b"", b"2"));
        assert_eq!(payloads(&packets[2..]).concat(), "67");
    }
}

#[test]
fn a_message_that_expires_leaves_no_gap() {
    let rig = Rig::new();
    drop(rig.lasting("s", "a", 1));
    rig.client("p").ask(&publish_as(0x32, "a", 1, b"\x02\0\0\0\x01", b"brief"));
    rig.pass(Duration::from_secs(2));
    rig.catch_up();
    let (_, gap, packets) = come_back(&rig, b"");
    assert_eq!((gap, packets.len()), (None, 0));
}

#[test]
fn the_news_waits_for_a_packet_that_the_client_can_take() {
    let rig = Rig::with_backlogs_of(1, DropOldest);
    drop(rig.lasting("s", "a", 1));
    send(&rig, 1, "12");
    let (mut subscriber, gap, packets) = come_back(&rig, b"\x27\0\0\0\x14");
    assert_eq!((gap, gap_in(&packets[0])), (None, None));
    acknowledge(&mut subscriber, &packets[0]);
    drop(subscriber);
    assert_eq!(come_back(&rig, b"").1.as_deref(), Some("1"));
}

#[test]
fn a_publisher_cannot_feign_a_gap() {
    let rig = Rig::new();
    let mut subscriber = rig.lasting("s", "a", 1);
    rig.client("p").ask(&publish("a", 1, 1, &[(MISSED, "9")], b""));
    let received = subscriber.deliveries().remove(0);
    assert_eq!((property(&received, MISSED), property(&received, "original-missed-messages")), (None, Some("9")));
}
