//! A connected subscriber gets messages in the order in which they were published, whatever their QoS.

use std::rc::Rc;
use std::time::Duration;

use weir_model::Overflow;

use crate::rig::*;

/// Receive Maximum 1.
const ONE_AT_A_TIME: &[u8] = b"\x21\0\x01";

/// The payloads of all that comes, each acknowledged as it arrives.
fn read_all(subscriber: &mut Peer) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let packets = subscriber.read();
        if packets.is_empty() {
            return all;
        }
        all.extend(payloads(&packets));
        let ids = packets.iter().map(|packet| delivery(packet).pkid).filter(|&id| id != 0);
        subscriber.send(&Vec::from_iter(ids.flat_map(|id| ack(0x40, id))));
    }
}

fn subscriber(rig: &Rc<Rig>, is_persistent: bool, properties: &[u8], filters: &[&str]) -> Peer {
    let mut peer = rig.connect(if is_persistent { resume("s", properties) } else { connect("s", 0, properties) });
    filters.iter().for_each(|filter| assert_eq!(peer.subscribe(filter, 1, &[]), 1));
    peer
}

#[test]
fn every_mix_of_qos_keeps_its_order_in_one_read_or_in_many() {
    let filters = [["a", "b"], ["a", "$share/g/b"], ["$share/g/a", "$share/g/b"]];
    for (filters, is_persistent) in filters.iter().flat_map(|filters| [(filters, false), (filters, true)]) {
        for (properties, per_read) in [(&b""[..], 1), (b"", 5), (b"", 512), (ONE_AT_A_TIME, 1), (ONE_AT_A_TIME, 512)] {
            let rig = Rig::new();
            let (mut subscriber, mut publisher) =
                (subscriber(&rig, is_persistent, properties, filters), rig.client("p"));
            // Every sequence of three choices of a topic and a QoS.
            let choices = (0..64_u8).flat_map(|sequence| [0, 2, 4].map(|shift| sequence >> shift & 3));
            let numbers = Vec::from_iter((0..192).map(|number: u8| number.to_string()));
            let packets = Vec::from_iter(choices.zip(&numbers).map(|(choice, number)| {
                publish(["a", "b"][usize::from(choice >> 1)], choice & 1, 1, &[], number.as_bytes())
            }));
            for read in packets.chunks(per_read) {
                publisher.send(&read.concat());
                subscriber.follow_wakes();
            }
            assert_eq!(read_all(&mut subscriber), numbers, "{filters:?} {is_persistent} {properties:?} {per_read}");
        }
    }
}

#[test]
fn a_will_comes_before_what_its_client_publishes_on_its_return_and_needs_no_further_event() {
    let rig = Rig::new();
    let mut monitor = rig.lasting("monitor", "status", 1);
    let connect = packet(0x10, &[b"\0\x04MQTT\x04\x0E\0\0", &text("device"), &text("status"), &text("offline")]);
    drop(rig.connect(connect.clone()));
    let mut device = rig.open();
    device.send(&[connect, packet(0x30, &[&text("status"), b"online"])].concat());
    monitor.follow_wakes();
    rig.catch_up();
    monitor.follow_wakes();
    let expected = [publish_as(0x32, "status", 0x8000, b"", b"offline"), publish("status", 0, 0, &[], b"online")];
    assert_eq!(monitor.ready(), expected.concat());
}

#[test]
fn a_backlog_from_before_the_connection_comes_first() {
    let rig = Rig::new();
    drop(rig.lasting("s", "a", 1));
    rig.client("p").ask(&[b"1", b"2", b"3"].map(|body| publish("a", 1, 1, &[], body)).concat());
    let rig = rig.after_power_loss();
    let mut subscriber = rig.open();
    subscriber.send(&resume("s", ONE_AT_A_TIME));
    rig.client("p").ask(&publish("a", 0, 0, &[], b"4"));
    let first = delivery(&subscriber.read()[1]);
    subscriber.send(&ack(0x40, first.pkid));
    assert_eq!((&first.payload[..], read_all(&mut subscriber)), (&b"1"[..], ["2", "3", "4"].map(String::from).into()));
}

#[test]
fn the_backlog_waits_for_earlier_messages_that_the_output_has_no_room_for() {
    let rig = Rig::new();
    let mut subscriber = rig.lasting("s", "a", 1);
    let bodies = Vec::from_iter(('a'..='j').map(|letter| letter.to_string().repeat(200_000)));
    let packets =
        bodies.iter().zip(1..).map(|(body, number)| publish("a", u8::from(number % 5 == 0), 1, &[], body.as_bytes()));
    rig.client("p").ask(&Vec::from_iter(packets.flatten()));
    assert!(read_all(&mut subscriber) == bodies);
}

#[test]
fn nothing_waits_for_a_message_that_the_backlog_has_refused_or_dropped() {
    for (overflow, expected) in [(Overflow::Refuse, ["1", "2", "3", "5"]), (Overflow::DropOldest, ["2", "3", "4", "5"])]
    {
        let rig = Rig::with(|settings| {
            (settings.session_queues.retention.max_messages, settings.session_queues.overflow) = (Some(2), overflow);
        });
        drop(rig.lasting("s", "a", 1));
        // It does not read its backlog yet.
        let mut subscriber = rig.open();
        subscriber.session.receive(&resume("s", b""), rig.now.get(), &mut subscriber.out);
        let packets = [(1, b"1"), (1, b"2"), (0, b"3"), (1, b"4"), (0, b"5")];
        rig.client("p").ask(&packets.map(|(qos, body)| publish("a", qos, 1, &[], body)).concat());
        assert_eq!(payloads(&subscriber.read()[1..]), expected);
    }
}

#[test]
fn nothing_waits_long_for_a_message_that_expires_in_the_backlog() {
    let rig = Rig::new();
    let mut subscriber = subscriber(&rig, true, ONE_AT_A_TIME, &["a"]);
    let brief = publish_as(0x32, "a", 1, b"\x02\0\0\0\x01", b"brief");
    rig.client("p").ask(&[publish("a", 1, 1, &[], b"unacked"), brief, publish("a", 0, 0, &[], b"last")].concat());
    assert_eq!(payloads(&subscriber.read()), ["unacked"]);
    subscriber.wait_for_deadline();
    rig.pass(Duration::from_secs(1));
    assert_eq!(payloads(&subscriber.read()), ["last"]);
}

#[test]
fn a_subscriptions_retained_messages_follow_what_was_already_waiting() {
    for is_persistent in [false, true] {
        let rig = Rig::new();
        let (mut subscriber, mut publisher) = (subscriber(&rig, is_persistent, ONE_AT_A_TIME, &["a"]), rig.client("p"));
        publisher.ask(&[(1, b"1"), (1, b"2"), (0, b"3")].map(|(qos, body)| publish("a", qos, 1, &[], body)).concat());
        publisher.ask(&publish_as(0x31, "b", 0, b"", b"4"));
        let first = subscriber.deliveries()[0].pkid;
        assert_eq!(subscriber.ask(&subscribe("b", 1, &[])).len(), 1);
        publisher.ask(&publish("b", 0, 0, &[], b"5"));
        subscriber.send(&ack(0x40, first));
        assert_eq!(read_all(&mut subscriber), ["2", "3", "4", "5"], "{is_persistent}");
    }
}

#[test]
fn live_messages_keep_their_order_amid_a_long_replay_and_no_older_retained_one_follows() {
    let rig = Rig::with(|settings| settings.session_queues.retention.max_messages = Some(10));
    let mut publisher = rig.client("p");
    publisher.ask(&Vec::from_iter((10..40).flat_map(|n| publish_as(0x33, &format!("a/{n}"), 1, b"", b"retained"))));
    let mut subscriber = rig.resume("s").0;
    subscriber.send(&subscribe("a/#", 1, &[]));
    publisher.ask(&[publish("a/39", 0, 0, &[], b"first"), publish("a/live", 1, 1, &[], b"second")].concat());
    let packets = subscriber.read().split_off(1);
    let ids = packets.iter().map(|packet| delivery(packet).pkid).filter(|&id| id != 0);
    subscriber.send(&Vec::from_iter(ids.flat_map(|id| ack(0x40, id))));
    let mut all = [payloads(&packets), read_all(&mut subscriber)].concat();
    assert_eq!(all.extract_if(.., |payload| payload == "retained").count(), 29);
    assert_eq!(all, ["first", "second"]);
}
