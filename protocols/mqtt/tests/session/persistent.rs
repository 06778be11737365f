use std::time::Duration;

use weir_model::Overflow;

use crate::rig::*;

#[test]
fn a_session_keeps_qos_1_and_2_until_it_expires_and_then_leaves_nothing() {
    let rig = Rig::new();
    drop(rig.lasting("s", "a", 2));
    let mut publisher = rig.client("p");
    publisher.send(&publish("a", 0, 0, &[], b"missed"));
    assert_eq!(code_of(&publisher.ask(&publish("a", 1, 1, &[], b"kept"))[0]), 0);
    rig.pass(EXPIRY - Duration::from_millis(1));
    let rig = rig.after_power_loss();
    let (_, session_present, packets) = rig.resume("s");
    assert_eq!((session_present, payloads(&packets)), (true, vec!["kept".to_owned()]));

    rig.pass(EXPIRY);
    rig.catch_up();
    assert_eq!((rig.topics.stats().subscriptions, rig.server.stats().clients_expired), (0, 1));
    assert!(rig.engine.session_queues().queues().is_empty());
    assert!(!rig.after_power_loss().resume("s").1);
}

/// The packet id of the session queue's first message.
const FIRST: u16 = 0x8000;
const DUP: u8 = 0b1000;

#[test]
fn only_what_a_persistent_session_gets_waits_for_the_disk() {
    let rig = Rig::new();
    let (_lasting, mut clean) = (rig.lasting("s", "kept", 1), rig.client("clean"));
    clean.subscribe("#", 2, &[]);
    let mut publisher = rig.resume("p").0;
    let appended = rig.engine.appended();
    publisher.send(&[publish("other", 1, 1, &[], b""), publish("other", 2, 2, &[], b""), ack(0x62, 2)].concat());
    assert_eq!(publisher.ready(), [ack(0x40, 1), ack(0x50, 2), ack(0x70, 2)].concat());
    assert_eq!(rig.engine.appended(), appended);
    publisher.send(&publish("kept", 1, 3, &[], b""));
    assert_eq!(publisher.ready(), b"");
    assert_eq!(publisher.read(), [ack(0x40, 3)]);
}

#[test]
fn what_was_in_flight_resumes_with_its_ids_and_order() {
    for power_fails in [false, true] {
        let rig = Rig::new();
        let mut subscriber = rig.lasting("s", "a", 2);
        rig.client("p").ask(&[(1, 1), (2, 2), (1, 3), (2, 4)].map(|(qos, n)| publish("a", qos, n, &[], &[n])).concat());
        assert_eq!(subscriber.deliveries().len(), 4);
        subscriber.send(&[ack(0x40, FIRST), ack(0x50, FIRST + 1)].concat());
        assert_eq!(subscriber.ready(), b"", "PUBREL waits until PUBREC is on disk");
        assert_eq!(subscriber.read(), [ack(0x62, FIRST + 1)]);

        let rig = if power_fails { rig.after_power_loss() } else { rig };
        drop(subscriber);
        rig.client("p").ask(&publish("a", 1, 5, &[], &[5]));
        let (mut subscriber, _, packets) = rig.resume("s");
        let sent = |first, n: u8| publish_as(first, "a", FIRST + u16::from(n) - 1, b"", &[n]);
        assert_eq!(packets, [ack(0x62, FIRST + 1), sent(0x32 | DUP, 3), sent(0x34 | DUP, 4), sent(0x32, 5)]);
        subscriber.ask(&[ack(0x70, FIRST + 1), ack(0x40, FIRST + 2), ack(0x50, FIRST + 3)].concat());
        subscriber.ask(&[ack(0x70, FIRST + 3), ack(0x40, FIRST + 4)].concat());
        assert!(rig.after_power_loss().resume("s").2.is_empty());
    }
}

#[test]
fn a_smaller_receive_maximum_holds_back_what_is_sent_again() {
    let rig = Rig::new();
    let mut subscriber = rig.lasting("s", "a", 2);
    rig.client("p").ask(&[1, 2].map(|n| publish("a", 2, n, &[], &[n])).concat());
    subscriber.read();
    let mut subscriber = rig.open();
    assert_eq!(subscriber.greet(&resume("s", b"\x21\0\x01"))[1..], [publish_as(0x34 | DUP, "a", FIRST, b"", &[1])]);
    assert!(subscriber.ask(&ack(0x50, FIRST + 1)).is_empty(), "a PUBREL now would make its PUBLISH a new message");
    subscriber.ask(&ack(0x50, FIRST));
    assert_eq!(subscriber.ask(&ack(0x70, FIRST)), [publish_as(0x34 | DUP, "a", FIRST + 1, b"", &[2])]);
}

#[test]
fn a_packet_id_is_not_used_again_while_it_is_in_flight() {
    let rig = Rig::new();
    let mut subscriber = rig.lasting("s", "a", 1);
    rig.client("p").ask(&[publish("a", 1, 1, &[], b"").repeat(0x8000), publish("a", 1, 1, &[], b"wraps")].concat());
    let mut received = 0;
    while let batch @ [_, ..] = &subscriber.deliveries()[..] {
        received += batch.len();
        subscriber.send(&Vec::from_iter(batch.iter().filter(|it| it.pkid != FIRST).flat_map(|it| ack(0x40, it.pkid))));
    }
    assert_eq!(received, 0x8000);
    assert_eq!(subscriber.ask(&ack(0x40, FIRST)), [publish_as(0x32, "a", FIRST, b"", b"wraps")]);
}

#[test]
fn a_qos_2_publish_is_stored_once_wherever_the_power_fails() {
    for (topic, is_synced) in [("a", false), ("a", true), ("$queue/q", false), ("$queue/q", true)] {
        let rig = Rig::new();
        drop(rig.lasting("s", topic, 1));
        let mut publisher = rig.resume("p").0;
        publisher.send(&publish(topic, 2, 1, &[], b"first"));
        if is_synced {
            rig.catch_up();
        }
        let rig = rig.after_power_loss();
        let mut publisher = rig.resume("p").0;
        let pubrec = if topic == "$queue/q" && !is_synced { stored_as(0x50, 1, "q:0") } else { ack(0x50, 1) };
        assert_eq!(publisher.ask(&publish_as(0x34 | DUP, topic, 1, b"", b"first")), [pubrec]);
        publisher.send(&ack(0x62, 1));
        assert_eq!((publisher.ready(), publisher.read()), (vec![], vec![ack(0x70, 1)]));

        let rig = rig.after_power_loss();
        rig.resume("p").0.ask(&publish(topic, 2, 1, &[], b"second"));
        assert_eq!(payloads(&rig.resume("s").2), ["first", "second"], "{topic} {is_synced}");
    }
}

#[test]
fn clean_start_and_an_expiry_of_0_end_a_session() {
    let rig = Rig::new();
    let mut old = rig.lasting("s", "a", 1);
    let (mut new, session_present, _) = rig.resume("s");
    assert_eq!((session_present, old.closed_with()), (true, 0x8E));
    new.send(b"\xE0\x07\0\x05\x11\0\0\0\0");
    let _lasting = rig.lasting("s", "a", 1);
    let mut clean = rig.client("s");
    rig.client("p").ask(&publish("a", 1, 1, &[], b""));
    assert!(clean.read().is_empty() && !rig.after_power_loss().resume("s").1);
}

#[test]
fn subscriptions_survive_with_their_options_and_ended_ones_do_not() {
    let rig = Rig::new();
    let mut subscriber = rig.lasting("s", "gone", 1);
    subscriber.ask(&packet(0x82, &[b"\0\x01\x02\x0B\x07", &text("a"), b"\x0D"]));
    subscriber.ask(&packet(0xA2, &[b"\0\x02\0", &text("gone")]));
    let rig = rig.after_power_loss();
    rig.client("p").ask(&[publish("gone", 1, 1, &[], b""), publish_as(0x35, "a", 2, b"", b"x")].concat());
    let (mut subscriber, _, packets) = rig.resume("s");
    assert_eq!(packets, [publish_as(0x33, "a", FIRST, b"\x0B\x07", b"x")]);
    assert_eq!(subscriber.ask(&publish("a", 1, 1, &[], b"own")), [ack(0x40, 1)]);
}

#[test]
fn a_job_waits_in_no_session_but_is_sent_again_and_its_late_ack_counts() {
    let rig = Rig::new();
    let mut first = rig.lasting("w-1", "$queue/q", 1);
    rig.client("p").ask(&publish("$queue/q", 1, 1, &[], b"job"));
    let id = first.deliveries()[0].pkid;
    drop(first);
    let mut second = rig.client("w-2");
    assert_eq!(payloads(&second.ask(&subscribe("$queue/q", 1, &[]))[1..]), ["job"]);

    let (mut first, _, packets) = rig.resume("w-1");
    let [again] = &Vec::from_iter(packets.iter().map(|it| delivery(it)))[..] else { panic!("{packets:?}") };
    assert_eq!((again.pkid, again.dup), (id, true));
    first.ask(&ack(0x40, id));
    drop(second);
    rig.client("p").ask(&publish("$queue/q", 1, 1, &[], b"next"));
    assert_eq!(payloads(&first.read()), ["next"]);
}

#[test]
fn a_late_ack_counts_though_the_client_has_subscribed_again() {
    for reconnects_again in [false, true] {
        let rig = Rig::new();
        let mut first = rig.lasting("w-1", "$queue/q", 1);
        rig.client("p").ask(&publish("$queue/q", 1, 1, &[], b"job"));
        let id = first.deliveries()[0].pkid;
        drop(first);
        let mut second = rig.client("w-2");
        second.ask(&subscribe("$queue/q", 1, &[]));

        let mut first = rig.resume("w-1").0;
        first.subscribe("$queue/q", 1, &[("ack-mode", "auto")]);
        if reconnects_again {
            drop(first);
            first = rig.resume("w-1").0;
        }
        first.ask(&ack(0x40, id));
        drop(second);
        assert!(first.read().is_empty(), "{reconnects_again}");
    }
}

#[test]
fn a_job_that_is_never_answered_does_not_pile_up_in_a_session() {
    let rig = Rig::with(|settings| settings.defaults.retry = weir_core::RetryPolicy::IMMEDIATE);
    let mut worker = rig.lasting("w", "$queue/q", 1);
    rig.client("p").ask(&publish("$queue/q", 1, 1, &[], b"job"));
    worker.read();
    drop(worker);
    for _ in 0..4 {
        let sent_again = Vec::from_iter(rig.resume("w").2.iter().map(|packet| delivery(packet).dup));
        assert_eq!(sent_again, [true, false]);
    }
}

#[test]
fn a_resumed_stream_reader_does_not_seek_again() {
    let rig = Rig::with(|settings| {
        let mut own = weir_core::QueueOverrides::default();
        own.mode = Some(weir_model::Mode::Stream);
        settings.virtual_host("/").queues.insert(weir_model::QueueName::new("log").unwrap(), own);
    });
    let mut reader = rig.resume("reader").0;
    reader.subscribe("$queue/log", 0, &[("stream-offset", "first")]);
    rig.client("p").ask(&publish("$queue/log", 1, 1, &[], b"read"));
    assert_eq!(payloads(&reader.read()), ["read"]);
    drop(reader);
    rig.client("p").ask(&publish("$queue/log", 1, 1, &[], b"new"));
    assert_eq!(payloads(&rig.resume("reader").2), ["new"]);
}

#[test]
fn a_waiting_message_expires_and_one_in_flight_does_not() {
    let rig = Rig::new();
    let lasting = |secs, payload| publish_as(0x34, "a", secs, &[2, 0, 0, 0, secs as u8], payload);
    let mut subscriber = rig.lasting("s", "a", 2);
    rig.client("p").ask(&lasting(1, b"begun"));
    subscriber.read();
    subscriber.ask(&ack(0x50, FIRST));
    drop(subscriber);
    rig.client("p").ask(&[lasting(2, b"stale"), lasting(10, b"fresh")].concat());
    rig.pass(Duration::from_secs(3));
    rig.catch_up();
    assert_eq!(rig.resume("s").2, [ack(0x62, FIRST), publish_as(0x34, "a", FIRST + 2, b"\x02\0\0\0\x07", b"fresh")]);
}

#[test]
fn a_full_backlog_refuses_or_drops_its_oldest() {
    for (overflow, code, kept) in [(Overflow::Refuse, 0x97, "1"), (Overflow::DropOldest, 0, "2")] {
        let rig = Rig::with(|settings| {
            (settings.session_queues.retention.max_messages, settings.session_queues.overflow) = (Some(1), overflow);
        });
        drop(rig.lasting("s", "a", 1));
        let mut publisher = rig.client("p");
        let codes = [b"1", b"2"].map(|payload| code_of(&publisher.ask(&publish("a", 1, 1, &[], payload))[0]));
        assert_eq!((codes, payloads(&rig.resume("s").2)), ([0, code], vec![kept.to_owned()]));
    }
}

#[test]
fn sessions_are_bounded_in_number() {
    let rig = Rig::with_mqtt(|settings| settings.max_sessions = 1);
    drop(rig.resume("first"));
    let rig = rig.after_power_loss();
    assert_eq!(rig.open().ask(&resume("second", &[]))[0][3], 0x97);
    assert_eq!(rig.open().ask(&packet(0x10, &[b"\0\x04MQTT\x04\0\0\0", &text("third")])), [b"\x20\x02\0\x03"]);
    drop(rig.client("first"));
    assert!(!rig.resume("second").1);
}

#[test]
fn a_full_disk_refuses_what_would_add_to_it() {
    let rig = Rig::new();
    let mut client = rig.lasting("s", "a", 1);
    rig.set_disk_full(true);
    assert_eq!(rig.open().ask(&resume("new", &[]))[0][3], 0x97);
    assert_eq!([client.subscribe("b", 1, &[]), client.subscribe("a", 1, &[])], [0x97, 1]);
    let publishes = [(0x32, "a", &b"x"[..]), (0x33, "b", b"x"), (0x33, "b", b""), (0x32, "b", b"x")];
    let codes =
        publishes.map(|(first, topic, payload)| code_of(&client.ask(&publish_as(first, topic, 1, b"", payload))[0]));
    assert_eq!(codes, [0x97, 0x97, 0, 0]);
}
