//! Who gets a publish that is refused.

use std::rc::Rc;

use weir_core::QueueOverrides;
use weir_model::{Filter, Overflow, QueueName};

use crate::rig::*;

/// Backlogs hold one message, and so does a queue that stores `stored/#`.
fn cramped() -> Rc<Rig> {
    Rig::with(|settings| {
        settings.session_queues.retention.max_messages = Some(1);
        settings.session_queues.overflow = Overflow::Refuse;
        let mut own = QueueOverrides::default();
        own.topics = Some(vec![Filter::parse("stored/#").unwrap()]);
        own.set_retention(settings.session_queues.retention);
        settings.virtual_host("/").queues.insert(QueueName::new("one").unwrap(), own);
    })
}

#[test]
fn a_refused_qos_2_publish_reaches_nobody() {
    for (topic, filter) in [("a", "a"), ("a", "$share/g/a"), ("stored/a", "other")] {
        let rig = cramped();
        drop(rig.lasting("full", filter, 2));
        let mut clean = rig.client("clean");
        clean.subscribe("#", 2, &[]);
        let acks = rig.client("p").ask(&[1, 2].map(|n| publish_as(0x35, topic, n, b"", &[b'0' + n as u8])).concat());
        assert_eq!([code_of(&acks[0]), code_of(&acks[1])], [0, 0x97], "{filter}");
        assert_eq!(payloads(&clean.read()), ["1"], "{filter}");

        let mut lasting = rig.resume("lasting").0;
        lasting.subscribe("#", 0x22, &[]);
        assert_eq!(code_of(&rig.client("p").ask(&publish(topic, 2, 1, &[], b"2"))[0]), 0x97);
        assert!(lasting.read().is_empty());
        assert_eq!(payloads(&rig.client("late").ask(&subscribe("#", 0, &[]))[1..]), ["1"], "it is not retained");
    }
}

#[test]
fn a_qos_2_publish_that_is_sent_until_it_fits_arrives_once() {
    let rig = cramped();
    let (mut full, mut healthy) = (rig.lasting("full", "+", 2), rig.lasting("healthy", "a", 2));
    rig.client("p").ask(&publish("fills", 1, 1, &[], b""));
    let send = || {
        let connect = packet(0x10, &[b"\0\x04MQTT\x04\0\0\0", &text("p")]);
        rig.connect(connect).ask(&packet(0x3C, &[&text("a"), b"\0\x01once"]))
    };
    assert!(send().is_empty() && healthy.read().is_empty());
    let id = full.deliveries()[0].pkid;
    full.ask(&ack(0x40, id));
    assert_eq!(send(), [ack(0x50, 1)]);
    assert_eq!([payloads(&healthy.read()), payloads(&full.read())], [["once"], ["once"]]);
}

#[test]
fn a_topic_that_is_too_long_to_store_reaches_nobody() {
    let rig = cramped();
    let mut subscriber = rig.client("s");
    subscriber.subscribe("#", 0, &[]);
    for (start, bytes, code) in [("stored/", 1025, 0x90), ("stored/", 1024, 0), ("other/", 1025, 0)] {
        let acks = rig.client("p").ask(&publish(&format!("{start:x<bytes$}"), 1, 1, &[], b""));
        assert_eq!((code_of(&acks[0]), subscriber.read().len()), (code, usize::from(code == 0)));
    }
}

#[test]
fn a_qos_2_will_reaches_whoever_has_room() {
    let rig = cramped();
    drop(rig.lasting("full", "a", 2));
    rig.client("p").ask(&publish("a", 1, 1, &[], b"fills"));
    let mut healthy = rig.lasting("healthy", "a", 2);
    drop(rig.connect(packet(0x10, &[b"\0\x04MQTT\x04\x16\0\0", &text("w"), &text("a"), &text("gone")])));
    assert_eq!(payloads(&healthy.read()), ["gone"]);
}
