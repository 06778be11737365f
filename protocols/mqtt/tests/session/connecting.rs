use std::time::Duration;

use mqttbytes::v5;
use weir_gateway::ConnectionStatus;

use crate::rig::*;

fn connect_with_will(id: &str, topic: &str) -> Vec<u8> {
    packet(0x10, &[b"\0\x04MQTT\x05\x06\0\0\0", &text(id), b"\x05\x18\0\0\0\x09", &text(topic), &text("gone")])
}

#[test]
fn connack_assigns_an_id_and_states_the_limits() {
    let rig = Rig::with_mqtt(|settings| {
        settings.max_session_expiry = Some(Duration::from_secs(60));
        settings.max_keep_alive_secs = Some(10);
    });
    let mut peer = rig.open();
    let connack = peer.ask(&connect("", 0, b"\x11\0\0\x01\0")).remove(0);
    let Ok(v5::Packet::ConnAck(connack)) = v5::read(&mut connack[..].into(), usize::MAX) else { panic!() };
    let terms = connack.properties.unwrap();
    assert!(!connack.session_present && terms.assigned_client_identifier.unwrap().starts_with("default-"));
    assert_eq!((terms.session_expiry_interval, terms.server_keep_alive), (Some(60), Some(10)));
    assert_eq!((terms.receive_max, terms.topic_alias_max), (Some(1024), Some(64)));
    rig.pass(Duration::from_secs(15));
    assert_eq!(peer.closed_with(), 0x8D);

    let mut old = rig.open();
    assert_eq!(old.ask(&connect_v3("old")), [b"\x20\x02\0\0"]);
    rig.pass(Duration::from_secs(14));
    assert!(old.read().is_empty() && old.wants_input());
    rig.pass(Duration::from_secs(1));
    assert!(old.read().is_empty() && !old.wants_input());
}

#[test]
fn a_bad_connect_is_refused_in_its_own_version() {
    let rig = Rig::new();
    for (connect, code) in [
        (packet(0x10, &[b"\0\x04MQTT\x06\x02\0\0\0\0"]), Some(1)),
        (packet(0x10, &[b"\0\x04MQTT\x04\0\0\0\0\0"]), Some(2)),
        (packet(0x10, &[b"\0\x06MQIsdp\x03\x02\0\0\0\0"]), Some(2)),
        (packet(0x10, &[b"\0\x04MQTT\x04\x03\0\0\0\0"]), None),
        (packet(0x10, &[b"\0\x04MQTT\x05\x03\0\0\0\0\0"]), Some(0x81)),
        (connect("c", 0, b"\x21\0\0"), Some(0x82)),
        (connect("c", 0, b"\x15\0\x01x"), Some(0x8C)),
        (connect_with_will("c", "a/#"), Some(0x90)),
        (connect_with_will("c", "$queue/q/$akc"), Some(0x90)),
        (connect_with_will("c", "$SYS/broker/uptime"), Some(0x90)),
        (b"GET / HTTP/1.1".to_vec(), None),
        (b"\x10\xFF\xFF\xFF\x7F".to_vec(), None),
    ] {
        let mut peer = rig.open();
        assert_eq!(peer.ask(&connect).first().map(|connack| connack[3]), code, "{connect:02x?}");
        assert_eq!(peer.status, ConnectionStatus::Closing);
    }
}

#[test]
fn packets_may_arrive_a_byte_at_a_time() {
    let mut peer = Rig::new().open();
    [&connect_v3("c"), PING].concat().chunks(1).for_each(|byte| peer.send(byte));
    assert_eq!(peer.read(), [b"\x20\x02\0\0", PONG]);
}

#[test]
fn a_handshake_that_drags_on_is_closed() {
    let rig = Rig::new();
    let mut peer = rig.open();
    let patience = weir_model::Limits::default().handshake;
    let deadline = Some(rig.now.get() + patience);
    rig.pass(patience / 2);
    peer.send(b"\x10");
    assert_eq!(peer.status, ConnectionStatus::Open { deadline, wants_input: true });
    rig.pass(patience / 2);
    peer.read();
    assert_eq!(peer.status, ConnectionStatus::Closing);
}

#[test]
fn silence_for_one_and_a_half_keep_alives_ends_the_connection() {
    let rig = Rig::new();
    let mut peer = rig.connect(connect("c", 10, &[]));
    rig.pass(Duration::from_secs(14));
    assert_eq!(peer.ask(PING), [PONG]);
    assert_eq!(
        peer.status,
        ConnectionStatus::Open { deadline: Some(rig.now.get() + Duration::from_secs(15)), wants_input: true }
    );
    rig.pass(Duration::from_secs(15));
    assert_eq!(peer.closed_with(), 0x8D);
}

#[test]
fn a_violation_gets_a_disconnect_with_its_code() {
    let rig = Rig::new();
    for (bytes, code) in [
        (packet(0x36, &[]), 0x81),
        (connect("again", 0, &[]), 0x82),
        (packet(0xF0, &[]), 0x82),
        (packet(0xE0, &[b"\0\x05\x11\0\0\0\x01"]), 0x82),
        (publish("a/+", 1, 1, &[], b""), 0x90),
        (publish_as(0x30, "a", 0, b"\x23\0\0", b""), 0x94),
        (publish_as(0x30, "a", 0, b"\x23\0\x41", b""), 0x94),
        (publish_as(0x30, &"a".repeat(2049), 0, b"\x23\0\x01", b""), 0x94),
        (publish_as(0x30, "", 0, b"\x23\0\x01", b""), 0x82),
        ((1..=1025).flat_map(|id| publish_as(0x34, "a", id, b"", b"")).collect(), 0x93),
        (b"\x30\xFF\xFF\xFF\x7F".to_vec(), 0x95),
        (b"\x82\x80\x80\x80\x01".to_vec(), 0x95),
    ] {
        let mut peer = rig.client("c");
        peer.send(&bytes);
        assert_eq!(peer.closed_with(), code, "{bytes:02x?}");
    }
}

#[test]
fn a_takeover_publishes_the_old_will_before_anything_new() {
    let rig = Rig::new();
    let mut watcher = rig.client("watcher");
    watcher.subscribe("status", 0, &[]);
    let mut old = rig.connect(connect_with_will("c", "status"));
    let mut new = rig.client("c");
    new.send(&publish("status", 0, 0, &[], b"back"));
    assert_eq!(old.closed_with(), 0x8E);
    assert_eq!(watcher.read(), [publish("status", 0, 0, &[], b"gone"), publish("status", 0, 0, &[], b"back")]);

    drop(old);
    let _newest = rig.client("c");
    assert_eq!(new.closed_with(), 0x8E);
}

#[test]
fn only_a_normal_disconnect_withdraws_the_will() {
    for topic in ["status", "$queue/status"] {
        for (goodbye, wills) in [(&b""[..], 1), (b"\xE0\x01\x04", 1), (b"\0\0", 1), (b"\xE0\0", 0)] {
            let rig = Rig::new();
            let mut watcher = rig.client("watcher");
            watcher.subscribe(topic, 0, &[]);
            rig.connect(connect_with_will("c", topic)).send(goodbye);
            assert_eq!(watcher.deliveries().len(), wills, "{topic} {goodbye:?}");
        }
    }
}

#[test]
fn a_stopping_broker_says_so() {
    let rig = Rig::new();
    let mut peer = rig.client("c");
    peer.session.shut_down(weir_gateway::BROKER_STOPPING, rig.now.get(), &mut peer.out);
    assert_eq!(peer.closed_with(), 0x8B);
}

#[test]
fn no_packet_is_over_the_clients_maximum_packet_size() {
    let rig = Rig::new();
    let limited = |id, bytes| connect(id, 0, &[0x27, 0, 0, 0, bytes]);
    let mut client = rig.connect(limited("c", 16));
    assert_eq!(rig.open().ask(&limited("c", 15)), [b"\x20\x03\0\x95\0"]);
    assert_eq!(rig.open().ask(&limited("", 16)), [b"\x20\x03\0\x95\0"]);
    assert!(rig.open().ask(&limited("c", 4)).is_empty());
    let filters = [text("a"), vec![0]].concat().repeat(12);
    assert_eq!(client.ask(&[&packet(0x82, &[b"\0\x01\0", &filters]), PING].concat()), [PONG]);
}
