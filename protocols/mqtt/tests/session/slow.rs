//! Subscribers that read steadily, and more slowly than a publisher writes.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use weir_topics::{BACKLOG_BYTES, STALL_TIMEOUT};

use crate::rig::*;

const BYTES: usize = 64 << 10;

/// A subscriber that takes one message at a time.
fn trickler(rig: &Rc<Rig>) -> Peer {
    let mut trickler = rig.connect(connect("trickler", 0, b"\x21\0\x01"));
    trickler.subscribe("a", 1, &[]);
    trickler
}

/// A publisher that has put the subscribers of `a` well behind, and waits with one more message, to `topic`.
fn held_up(rig: &Rc<Rig>, mut publisher: Peer, topic: &str) -> Peer {
    publisher.ask(&publish("a", 1, 1, &[], &[0; BYTES]).repeat(2 * BACKLOG_BYTES / BYTES));
    assert!(publisher.ask(&publish(topic, 1, 2, &[], b"waits")).is_empty());
    rig.catch_up();
    publisher
}

fn trickle(rig: &Rig, trickler: &mut Peer, time: Duration) {
    for _ in 0..time.as_secs() {
        let id = trickler.deliveries()[0].pkid;
        rig.pass(Duration::from_secs(1));
        trickler.send(&ack(0x40, id));
    }
}

#[test]
fn acknowledgements_count_as_progress_while_the_socket_is_full() {
    let rig = Rig::new().with_little_room();
    let mut subscriber = rig.client("s");
    subscriber.subscribe("a", 1, &[]);
    rig.client("p").send(&publish("a", 1, 1, &[], b"small").repeat(10));
    let mut unanswered = VecDeque::from(subscriber.deliveries());
    let mut publisher = held_up(&rig, rig.client("p"), "a");
    while let Some(delivery) = unanswered.pop_front() {
        subscriber.send(&ack(0x40, delivery.pkid));
        rig.pass(STALL_TIMEOUT / 2);
        assert!(publisher.read().is_empty() && subscriber.wants_input());
    }
}

#[test]
fn a_publisher_that_closes_its_side_while_it_waits_is_heard_and_answered() {
    let rig = Rig::new().with_little_room();
    let (_trickler, mut other) = (trickler(&rig), rig.client("other"));
    other.subscribe("b", 0, &[]);
    let mut publisher = held_up(&rig, rig.client("p"), "b");
    assert_eq!(publisher.session.finish_input(rig.now.get(), &mut publisher.out), None);
    assert_eq!(publisher.ready(), ack(0x40, 2));
    assert_eq!(payloads(&other.read()), ["waits"]);
}

#[test]
fn reading_a_large_message_counts_as_progress() {
    let rig = Rig::new().with_little_room();
    let (mut subscriber, mut publisher) = (rig.client("s"), rig.client("p"));
    subscriber.subscribe("a", 1, &[]);
    publisher.ask(&publish("a", 1, 1, &[], &vec![0; BACKLOG_BYTES]).repeat(2));
    subscriber.send(b"");
    publisher.send(&publish("a", 1, 2, &[], b"waits"));
    assert!(subscriber.out.ready(rig.engine.committed()).count() > 0);
    for _ in 0..4 {
        rig.pass(STALL_TIMEOUT / 2);
        subscriber.out.advance(BYTES);
        subscriber.send(b"");
        assert!(publisher.read().is_empty() && subscriber.wants_input());
    }
}

#[test]
fn a_slow_subscriber_delays_nothing_that_its_publisher_sends_to_others() {
    let others = [("$queue/q", true), ("a", true), ("b", true), ("a", false), ("b", false), ("$share/g/b", false)];
    for (filter, is_persistent) in others {
        let (rig, topic) = (Rig::new().with_little_room(), filter.trim_start_matches("$share/g/"));
        let (_trickler, mut publisher) = (trickler(&rig), rig.client("p"));
        let mut other = if is_persistent { rig.resume("o").0 } else { rig.client("o") };
        other.subscribe(filter, 1, &[]);
        publisher.ask(&publish(topic, 1, 1, &[], b"first"));
        for _ in 0..4 {
            assert_eq!(publisher.ask(&publish("a", 1, 1, &[], &vec![0; BACKLOG_BYTES])), [ack(0x40, 1)], "{filter}");
            other.read();
        }
        let confirm = if topic == "$queue/q" { stored_as(0x40, 2, "q:1") } else { ack(0x40, 2) };
        assert_eq!(publisher.ask(&publish(topic, 1, 2, &[], b"last")), [confirm], "{filter}");
        assert_eq!(payloads(&other.read()), ["last"], "{filter}");
    }
}

#[test]
fn a_session_that_is_away_does_not_cost_a_lone_subscriber_its_pacing() {
    let rig = Rig::new().with_little_room();
    drop(rig.lasting("away", "#", 1));
    let mut trickler = trickler(&rig);
    let mut publisher = held_up(&rig, rig.client("p"), "a");
    trickle(&rig, &mut trickler, 2 * STALL_TIMEOUT);
    assert!(publisher.read().is_empty());
}

#[test]
fn a_slow_subscriber_sets_the_pace_only_until_another_wants_the_messages() {
    for filter in ["a", "$share/g/a"] {
        let rig = Rig::new().with_little_room();
        let mut trickler = trickler(&rig);
        let mut publisher = held_up(&rig, rig.client("p"), "a");
        trickle(&rig, &mut trickler, 2 * STALL_TIMEOUT);
        assert!(publisher.read().is_empty());

        let mut quick = rig.client("quick");
        quick.subscribe(filter, 0, &[]);
        publisher.wait_for_deadline();
        assert_eq!((publisher.read(), payloads(&quick.read())), (vec![ack(0x40, 2)], vec!["waits".to_owned()]));
        let mut last = None;
        while let Some(delivery) = trickler.deliveries().pop() {
            trickler.send(&ack(0x40, delivery.pkid));
            last = Some(delivery.payload);
        }
        assert_eq!(last.unwrap(), "waits", "the slow one has lost nothing");
    }
}

#[test]
fn a_slow_subscriber_that_runs_out_of_room_at_qos_1_is_disconnected() {
    let rig = Rig::new().with_little_room();
    let (mut trickler, mut quick, mut publisher) = (trickler(&rig), rig.client("quick"), rig.client("p"));
    quick.subscribe("a", 0, &[]);
    for mib in 0..(ROOM_BYTES >> 20) + 4 {
        assert_eq!(publisher.ask(&publish("a", 1, 3, &[], &vec![0; 1 << 20])), [ack(0x40, 3)]);
        assert_eq!(quick.read().len(), 1);
        if mib + 1 == ROOM_BYTES >> 20 {
            assert_eq!(trickler.ask(PING).iter().filter(|packet| *packet == PONG).count(), 1);
        }
    }
    assert_eq!(trickler.closed_with(), 0x97);
}
