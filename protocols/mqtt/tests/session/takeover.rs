//! A client id that another connection still has.

use std::task::Waker;

use weir_access::{AccessPolicy, AdminLevel, AnonymousAccess, PasswordHash, User, UserPermissions, hash_password};
use weir_gateway::ConnectionStatus;

use crate::rig::*;

const DISCONNECT: &[u8] = b"\xE0\0";

fn connect_with_will() -> Vec<u8> {
    packet(0x10, &[b"\0\x04MQTT\x05\x06\0\0\0", &text("c"), b"\0", &text("a"), &text("will")])
}

fn say(payload: &str) -> Vec<u8> {
    publish("a", 0, 0, &[], payload.as_bytes())
}

#[test]
fn what_the_old_connection_had_sent_comes_first_and_its_disconnect_counts() {
    let rig = Rig::new();
    let mut watcher = rig.client("watcher");
    watcher.subscribe("a", 0, &[]);
    let (mut old, mut new, third) = (rig.connect(connect_with_will()), rig.open(), say("3"));
    new.send(&[&connect("c", 0, &[]), &say("2"), &third[..3]].concat());
    old.read();
    old.send(&[&say("1"), DISCONNECT].concat());
    assert_eq!(new.read()[0][..1], [0x20]);
    new.send(&third[3..]);
    assert_eq!(payloads(&watcher.read()), ["1", "2", "3"]);
}

#[test]
fn the_newcomer_waits_only_so_long_for_one_that_is_silent_busy_or_stuck() {
    for (old_sends, waits_ms) in [(Some(&b""[..]), 20), (Some(PING), 1000), (None, 1000)] {
        let rig = Rig::new();
        let (mut old, mut new, start) = (rig.client("c"), rig.open(), rig.now.get());
        new.send(&connect("c", 0, &[]));
        while new.read().is_empty() {
            rig.pass(std::time::Duration::from_millis(10));
            match old_sends {
                Some([]) => old.status = old.session.poll(rig.now.get(), &mut old.out),
                Some(bytes) => old.send(bytes),
                None => {}
            }
        }
        assert_eq!((rig.now.get().since(start).as_millis(), old.closed_with()), (waits_ms, 0x8E));
    }
}

#[test]
fn a_newcomer_that_goes_while_it_waits_loses_nothing() {
    let rig = Rig::new();
    let (mut watcher, _old) = (rig.client("watcher"), rig.client("c"));
    watcher.subscribe("a", 0, &[]);
    rig.open().send(&[&connect_with_will(), &say("hasty"), DISCONNECT].concat());
    assert_eq!(payloads(&watcher.read()), ["hasty"]);
}

#[test]
fn the_last_of_several_newcomers_keeps_the_id() {
    let rig = Rig::new();
    let (old, mut earlier, mut last) = (rig.client("c"), rig.open(), rig.open());
    earlier.send(&connect("c", 0, &[]));
    last.send(&connect("c", 0, &[]));
    drop(old);
    assert_eq!(last.read()[0][3], 0);
    assert!(earlier.read().is_empty());
    earlier.wait_for_deadline();
    assert!(earlier.read().is_empty());
    assert_eq!((earlier.status, last.ask(PING)), (ConnectionStatus::Closing, vec![PONG.to_vec()]));
}

#[test]
fn a_newcomer_that_a_later_one_displaces_loses_no_publish() {
    let rig = Rig::new();
    let (mut watcher, old, mut earlier, mut last) = (rig.client("watcher"), rig.client("c"), rig.open(), rig.open());
    watcher.subscribe("a", 0, &[]);
    let third = publish("a", 2, 1, &[], b"3");
    earlier.send(&[&connect_with_will(), &say("1"), PING, &say("2"), &third[..3]].concat());
    last.send(&connect("c", 0, &[]));
    assert!(earlier.read().is_empty());
    earlier.send(&[&third[3..], DISCONNECT, &say("too late")].concat());
    drop(old);
    assert_eq!((earlier.status, last.read()[0][3]), (ConnectionStatus::Closing, 0));
    assert_eq!(payloads(&watcher.read()), ["1", "2", "3"]);
}

#[test]
fn a_displaced_connection_leaves_qos_2_to_the_session_that_it_would_have_resumed() {
    let rig = Rig::new();
    let (mut watcher, old, mut earlier, mut last) = (rig.client("watcher"), rig.resume("c"), rig.open(), rig.open());
    watcher.subscribe("a", 0, &[]);
    for newcomer in [&mut earlier, &mut last] {
        newcomer.send(&[resume("c", &[]), publish("a", 2, 1, &[], b"once")].concat());
    }
    drop((old, earlier));
    last.read();
    assert_eq!(payloads(&watcher.read()), ["once"]);
}

#[test]
fn a_newcomer_that_has_closed_its_side_still_waits_for_the_old_connection() {
    let rig = Rig::new();
    let (mut watcher, mut old, mut new) = (rig.client("watcher"), rig.client("c"), rig.open());
    watcher.subscribe("a", 0, &[]);
    new.send(&[&connect("c", 0, &[]), &say("2"), DISCONNECT].concat());
    assert!(new.session.finish_input(rig.now.get(), &mut new.out).is_some());
    old.send(&[&say("1"), DISCONNECT].concat());
    assert_eq!(new.session.finish_input(rig.now.get(), &mut new.out), None);
    assert_eq!(payloads(&watcher.read()), ["1", "2"]);
}

#[test]
fn connections_that_wait_for_one_login_publish_in_the_order_in_which_they_came() {
    let (rig, mut policy, mut profile) = (Rig::new(), AccessPolicy::default(), UserPermissions::default());
    profile.admin = AdminLevel::Full;
    let hash = PasswordHash::parse(&hash_password(b"secret").unwrap()).ok();
    policy.users.push(User { name: "device".into(), password: hash, profile: Some(profile.clone().into()) });
    policy.anonymous = AnonymousAccess::Limited(profile.into());
    rig.gate.reload(policy);
    let mut watcher = rig.client("watcher");
    watcher.subscribe("a", 0, &[]);

    let login = packet(0x10, &[b"\0\x04MQTT\x05\xC2\0\0\0", &text("c"), &text("device"), &text("secret")]);
    let mut visits = ["1", "2", "3"].map(|payload| {
        let mut peer = rig.open();
        peer.send(&[&login, &say(payload), DISCONNECT].concat());
        peer
    });
    rig.gate.checker(Default::default).step(rig.now.get(), Waker::noop()).unwrap();
    for _ in 0..3 {
        visits.iter_mut().rev().for_each(Peer::follow_wakes);
    }
    assert_eq!(payloads(&watcher.read()), ["1", "2", "3"]);
}
