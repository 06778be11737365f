use std::collections::VecDeque;

use weir_topics::{BACKLOG_BYTES, STALL_TIMEOUT};

use crate::rig::*;

#[test]
fn qos_2_passes_a_message_on_once_in_each_direction() {
    let rig = Rig::new();
    let (mut subscriber, mut publisher) = (rig.client("s"), rig.client("p"));
    assert_eq!(subscriber.subscribe("a/+", 2, &[]), 2);
    let message = publish("a/b", 2, 1, &[("k", "v")], b"once");
    assert_eq!(publisher.ask(&message.repeat(2)), [ack(0x50, 1), ack(0x50, 1)]);
    assert_eq!(publisher.ask(&ack(0x62, 1)), [ack(0x70, 1)]);
    assert_eq!(publisher.ask(&ack(0x62, 1)), [b"\x70\x04\0\x01\x92\0"]);
    assert_eq!(subscriber.read(), [message]);
    assert_eq!(subscriber.ask(&ack(0x50, 1)), [ack(0x62, 1)]);
    assert!(subscriber.ask(&ack(0x70, 1)).is_empty() && subscriber.wants_input());
}

#[test]
fn receive_maximum_and_maximum_packet_size_are_kept() {
    let rig = Rig::new();
    let mut subscriber = rig.connect(connect("s", 0, b"\x21\0\x01\x27\0\0\0\x40"));
    subscriber.subscribe("a", 1, &[]);
    let sized = |id, bytes| publish("a", 1, id, &[], &vec![0; bytes]);
    rig.client("p").send(&[sized(1, 56), sized(2, 57), sized(3, 1)].concat());
    assert_eq!(subscriber.read(), [sized(1, 56)]);
    assert_eq!(subscriber.ask(&ack(0x40, 1)), [sized(2, 1)]);
}

#[test]
fn no_local_leaves_out_a_clients_own_messages() {
    let rig = Rig::new();
    let mut client = rig.client("c");
    client.subscribe("a", 0b100, &[]);
    client.send(&publish("a", 0, 0, &[], b"mine"));
    rig.client("other").send(&publish("a", 0, 0, &[], b"theirs"));
    assert_eq!(client.read(), [publish("a", 0, 0, &[], b"theirs")]);
}

#[test]
fn a_waiting_publisher_is_answered_pings_and_loses_nothing_by_leaving() {
    let rig = Rig::new().with_little_room();
    let (mut subscriber, mut publisher) = (rig.client("s"), rig.connect(connect("p", 1, &[])));
    subscriber.subscribe("a", 0, &[]);
    publisher.send(&publish("a", 0, 0, &[], &vec![0; BACKLOG_BYTES]));
    assert_eq!(publisher.ask(&[&publish("a", 1, 1, &[], &[0; 70_000]), PING].concat()), [PONG]);
    assert!(!publisher.wants_input());
    rig.pass(STALL_TIMEOUT / 2);
    assert!(publisher.read().is_empty(), "the wait is not the client's silence");
    drop(publisher);
    assert_eq!(subscriber.deliveries().len(), 2);
}

#[test]
fn a_stalled_subscriber_frees_the_publisher_and_is_told_what_it_cost() {
    let rig = Rig::new().with_little_room();
    let (mut subscriber, mut publisher) = (rig.client("s"), rig.client("p"));
    subscriber.subscribe("a", 1, &[]);
    publisher.send(&publish("a", 0, 0, &[], &vec![0; BACKLOG_BYTES]));
    assert!(publisher.ask(&publish("a", 1, 1, &[], b"waits")).is_empty());
    rig.pass(STALL_TIMEOUT);
    assert_eq!(publisher.read(), [ack(0x40, 1)]);
    assert_eq!(subscriber.deliveries().len(), 2, "there was room for both");

    publisher.send(&publish("a", 1, 2, &[], &vec![0; BACKLOG_BYTES]));
    rig.pass(STALL_TIMEOUT);
    for _ in 0..ROOM_BYTES / BACKLOG_BYTES {
        publisher.ask(&publish("a", 1, 2, &[], &vec![0; BACKLOG_BYTES]));
    }
    assert_eq!(subscriber.closed_with(), 0x97);
}

#[test]
fn a_subscriber_whose_output_is_full_can_still_unsubscribe() {
    let rig = Rig::new();
    let mut client = rig.client("c");
    client.subscribe("a", 0, &[]);
    rig.client("p").send(&publish("a", 0, 0, &[], &vec![0; BACKLOG_BYTES]));
    client.send(PING);
    assert_eq!(client.out.room(), 0);
    let replies = client.ask(&packet(0xA2, &[b"\0\x02\0", &text("a"), &text("b")]));
    assert_eq!(replies.last().unwrap(), b"\xB0\x05\0\x02\0\0\x11");
}

#[test]
fn a_client_that_floods_itself_does_not_wait_for_ever() {
    let rig = Rig::new().with_little_room();
    let mut client = rig.connect(connect("c", 0, b"\x21\0\x01"));
    client.subscribe("a", 1, &[]);
    let mut socket: VecDeque<_> = (1..=40).map(|id| publish("a", 1, id, &[], &vec![id; BACKLOG_BYTES / 8])).collect();
    let mut received = Vec::new();
    while let Some(bytes) = socket.pop_front() {
        assert!(client.wants_input());
        for packet in client.ask(&bytes).iter().filter(|packet| packet[0] == 0x32) {
            let delivery = delivery(packet);
            received.push(delivery.payload[0]);
            socket.push_back(ack(0x40, delivery.pkid));
        }
    }
    assert_eq!(received, Vec::from_iter(1..=40));
}
