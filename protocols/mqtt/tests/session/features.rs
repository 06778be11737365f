//! Aliases, identifiers, expiry, bridges and counts.

use std::time::Duration;

use crate::rig::*;

fn aliased(topic: &str, alias: u8, payload: &[u8]) -> Vec<u8> {
    publish_as(0x30, topic, 0, &[0x23, 0, alias], payload)
}

#[test]
fn aliases_are_separate_in_each_direction() {
    let rig = Rig::new();
    let (mut plain, mut thrifty) = (rig.client("plain"), rig.connect(connect("thrifty", 0, b"\x22\0\x01")));
    plain.subscribe("#", 0, &[]);
    thrifty.subscribe("#", 0, &[]);
    rig.client("p").send(&["a", "", "b", ""].map(|topic| aliased(topic, 7, b"")).concat());
    let full = |topic| publish(topic, 0, 0, &[], b"");
    assert_eq!(plain.read(), ["a", "a", "b", "b"].map(full));
    assert_eq!(thrifty.read(), [aliased("a", 1, b""), aliased("", 1, b""), full("b"), full("b")]);
}

#[test]
fn an_alias_is_left_out_where_it_would_make_a_packet_too_large() {
    let rig = Rig::new();
    let mut small = rig.connect(connect("small", 0, b"\x22\0\x01\x27\0\0\0\x40"));
    small.subscribe("a", 0, &[]);
    let largest = publish("a", 0, 0, &[], &[0; 58]);
    rig.client("p").send(&[largest.clone(), publish("a", 0, 0, &[], b"")].concat());
    assert_eq!(small.read(), [largest, aliased("a", 1, b"")]);
}

#[test]
fn a_message_has_the_identifier_of_each_subscription_that_matches() {
    let rig = Rig::new();
    let mut subscriber = rig.client("s");
    for (id, filter) in [(1, "a/#"), (2, "a/b"), (3, "other"), (4, "$queue/q")] {
        subscriber.ask(&packet(0x82, &[b"\0\x01\x02\x0B", &[id], &text(filter), b"\0"]));
    }
    rig.client("p").send(&publish("a/b", 0, 0, &[], b""));
    assert_eq!(subscriber.read(), [publish_as(0x30, "a/b", 0, b"\x0B\x01\x0B\x02", b"")]);
    rig.client("p").send(&publish("$queue/q", 0, 0, &[], b""));
    assert!(subscriber.read()[0].windows(3).any(|bytes| bytes == b"\x0B\x04\x26"));
}

#[test]
fn messages_expire_in_memory_and_in_queues_and_say_what_is_left() {
    for topic in ["a", "$queue/q"] {
        let rig = Rig::new();
        let mut subscriber = rig.connect(connect("s", 0, b"\x21\0\x01"));
        subscriber.subscribe(topic, 1, &[]);
        let lasting = |secs| publish_as(0x32, topic, 1, &[2, 0, 0, 0, secs], &[secs]);
        rig.client("p").ask(&[publish(topic, 1, 1, &[], b"fills"), lasting(2), lasting(10)].concat());
        let id = subscriber.deliveries()[0].pkid;
        rig.pass(Duration::from_secs(3));
        subscriber.send(&ack(0x40, id));
        let next = subscriber.deliveries().remove(0);
        assert_eq!((next.payload[0], next.properties.unwrap().message_expiry_interval), (10, Some(7)), "{topic}");
    }
}

#[test]
fn a_reason_may_have_line_breaks_which_no_mqtt_subscriber_is_sent() {
    let rig = Rig::new();
    let (mut worker, mut undertaker) = (rig.client("w"), rig.client("u"));
    worker.subscribe("$queue/q", 0, &[]);
    undertaker.subscribe("$queue/q.dlq", 0, &[]);
    rig.client("p").send(&publish_as(0x30, "$queue/q", 0, b"\x02\0\0\0\x09\x26\0\x01k\0\x03a\tb", b""));
    assert_eq!(property(&worker.deliveries()[0], "k"), Some("a\u{FFFD}b"));
    let reject = [("message-id", "q:0"), ("group-id", "w"), ("reason", "panic\n at main")];
    assert_eq!(worker.ask(&publish("$queue/q/$reject", 1, 1, &reject, b"")), [ack(0x40, 1)]);
    let letter = undertaker.deliveries().remove(0);
    assert_eq!(property(&letter, "dead-letter-detail"), Some("panic\u{FFFD} at main"));
    assert_eq!(letter.properties.unwrap().message_expiry_interval, None, "a dead letter does not expire");
}

#[test]
fn a_bridge_does_not_hear_itself_and_is_told_what_is_retained() {
    let rig = Rig::new();
    let mut bridge = rig.connect(packet(0x10, &[b"\0\x04MQTT\x84\x02\0\0", &text("bridge")]));
    bridge.ask(&packet(0x82, &[b"\0\x01", &text("#"), b"\0"]));
    bridge.send(&packet(0x30, &[&text("a"), b"own"]));
    rig.client("p").send(&publish_as(0x31, "a", 0, b"", b"theirs"));
    assert_eq!(bridge.read(), [packet(0x31, &[&text("a"), b"theirs"])]);
}

#[test]
fn stats_count_clients_and_traffic() {
    let rig = Rig::new();
    let sent =
        [resume("s", &[]), subscribe("a", 0, &[]), subscribe("$queue/q", 0, &[]), publish_as(0x31, "a", 0, b"", b"x")];
    let mut client = rig.open();
    let received = Vec::from_iter(sent.iter().flat_map(|packet| client.ask(packet)));
    let stats = rig.server.stats();
    assert_eq!(
        (stats.messages_received, stats.publishes_received, stats.messages_sent, stats.publishes_sent),
        (4, 1, 4, 1)
    );
    assert_eq!([stats.bytes_received, stats.bytes_sent], [sent.concat().len() as u64, received.concat().len() as u64]);
    assert_eq!((stats.subscriptions, stats.retained_messages), (2, 1));
    let _other = rig.client("other");
    drop(client);
    let stats = rig.server.stats();
    assert_eq!((stats.clients_connected, stats.clients_disconnected, stats.clients_total), (1, 1, 2));
    assert_eq!((stats.clients_maximum, stats.subscriptions), (2, 1));
}
