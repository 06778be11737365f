//! Forgotten and slow sessions, and the disk space that their backlogs may take together.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use weir_core::Disk;
use weir_model::Overflow;

use crate::rig::*;

const RESERVE_BYTES: u64 = 256 << 10;
/// What the disk has besides its reserve and its ballast.
const USABLE_BYTES: u64 = 2 << 20;
const BODY_BYTES: usize = 2000;
/// This many bodies would fill the usable space.
const DISK_FULL: u32 = (USABLE_BYTES as usize / BODY_BYTES) as u32;

fn on_a_small_disk(overflow: Overflow) -> Rc<Rig> {
    let rig = Rig::with(|settings| {
        let storage = &mut settings.storage;
        (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (64 << 10, 256 << 10, 32 << 10);
        (storage.block_bytes, storage.reserve_bytes) = (8 << 10, RESERVE_BYTES);
        settings.session_queues.overflow = overflow;
    });
    rig.disk.set_capacity(Some(USABLE_BYTES + RESERVE_BYTES + RESERVE_BYTES / 2));
    rig.pass(Duration::from_secs(5));
    rig.catch_up();
    rig
}

/// Publishes numbered bodies while no time passes, and returns how many were refused.
fn flood(rig: &Rc<Rig>, topic: &str, numbers: Range<u32>) -> usize {
    let (mut publisher, mut refused) = (rig.client("p"), 0);
    for batch in Vec::from_iter(numbers).chunks(10) {
        let packets = batch.iter().flat_map(|n| publish(topic, 1, 1, &[], format!("{n:BODY_BYTES$}").as_bytes()));
        let acks = publisher.ask(&Vec::from_iter(packets));
        assert_eq!(acks.len(), batch.len());
        refused += acks.iter().filter(|ack| code_of(ack) != 0).count();
        let backlogs = rig.server.backlogs(0, rig.now.get());
        assert!(backlogs.limit_bytes <= USABLE_BYTES / 2 && backlogs.used_bytes <= USABLE_BYTES / 2, "{backlogs:?}");
    }
    refused
}

/// The numbers in `packets`, and in all that follow them once they are acknowledged.
fn drain(subscriber: &mut Peer, mut packets: Vec<Vec<u8>>) -> Vec<u32> {
    let mut numbers = Vec::new();
    while !packets.is_empty() {
        numbers.extend(payloads(&packets).iter().map(|body| body.trim().parse::<u32>().unwrap()));
        packets = subscriber.ask(&Vec::from_iter(packets.iter().flat_map(|it| ack(0x40, delivery(it).pkid))));
    }
    numbers
}

fn drain_on_return(rig: &Rc<Rig>, id: &str) -> Vec<u32> {
    let (mut subscriber, _, packets) = rig.resume(id);
    drain(&mut subscriber, packets)
}

fn missed(rig: &Rig, id: &str) -> u32 {
    rig.server.session(id, rig.now.get()).unwrap().missed as u32
}

#[test]
fn nothing_is_dropped_while_there_is_room() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    drop(rig.lasting("away", "#", 1));
    let count = DISK_FULL * 44 / 100;
    assert_eq!(flood(&rig, "a", 0..count), 0);
    assert_eq!(drain_on_return(&rig, "away"), Vec::from_iter(0..count));
}

#[test]
fn the_session_furthest_behind_loses_its_oldest_and_no_publish_is_refused() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    drop([rig.lasting("forgotten", "#", 1), rig.lasting("sleepy", "command", 1)]);
    assert_eq!(flood(&rig, "command", 0..20) + flood(&rig, "reading", 20..2 * DISK_FULL), 0);
    let behind = rig.server.backlogs(5, rig.now.get()).furthest_behind;
    assert_eq!(Vec::from_iter(behind.iter().map(|(id, _)| &**id)), ["forgotten", "sleepy"]);

    let rig = rig.after_power_loss();
    let gap = missed(&rig, "forgotten");
    assert!((2 * DISK_FULL - gap) > DISK_FULL * 4 / 10, "{gap}");
    assert_eq!(drain_on_return(&rig, "forgotten"), Vec::from_iter(gap..2 * DISK_FULL));
    assert_eq!((missed(&rig, "sleepy"), drain_on_return(&rig, "sleepy")), (0, Vec::from_iter(0..20)));
}

#[test]
fn sessions_that_share_their_messages_each_keep_many_and_lose_the_same_ones() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    let ids = Vec::from_iter((0..20).map(|n| format!("s{n}")));
    ids.iter().for_each(|id| drop(rig.lasting(id, "#", 1)));
    assert_eq!(flood(&rig, "a", 0..2 * DISK_FULL), 0);
    let gap = missed(&rig, "s0");
    assert!(gap > 0 && 2 * DISK_FULL - gap > DISK_FULL / 4, "{gap}");
    assert!(ids.iter().all(|id| missed(&rig, id) == gap));
    assert_eq!(drain_on_return(&rig, "s19"), Vec::from_iter(gap..2 * DISK_FULL));
}

#[test]
fn what_a_forgotten_session_is_the_last_to_hold_does_not_count_against_the_others() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    let fleet = Vec::from_iter((0..20).map(|n| format!("device{n}")));
    fleet.iter().map(String::as_str).chain(["forgotten"]).for_each(|id| drop(rig.lasting(id, "#", 1)));
    let (first, end) = (DISK_FULL * 35 / 100, DISK_FULL * 55 / 100);
    assert_eq!(flood(&rig, "a", 0..first), 0);
    fleet.iter().for_each(|id| assert_eq!(drain_on_return(&rig, id).len(), first as usize));
    assert_eq!(flood(&rig, "a", first..end), 0);
    assert!(fleet.iter().all(|id| missed(&rig, id) == 0));
    let gap = missed(&rig, "forgotten");
    assert!(gap > 0 && end - gap > DISK_FULL / 3, "{gap}");
}

#[test]
fn a_retained_message_that_many_sessions_ask_for_is_in_the_segments_once() {
    let rig = Rig::with(|settings| settings.storage.tail_bytes = 200_000);
    let body = format!("{:60000}", 7);
    rig.client("p").ask(&publish_as(0x33, "firmware", 1, b"", body.as_bytes()));
    for n in 0..30 {
        rig.connect(resume(&format!("s{n}"), b"")).ask(&subscribe("firmware", 1, &[]));
    }
    let segments = rig.disk.list().unwrap().into_iter().filter(|name| name.starts_with("segment"));
    let bytes: u64 = segments.map(|name| rig.disk.open(&name).unwrap().size().unwrap()).sum();
    assert!((60_000..200_000).contains(&bytes), "{bytes}");
    assert_eq!(drain_on_return(&rig.after_power_loss(), "s3"), [7]);
}

#[test]
fn a_client_that_reads_and_never_acknowledges_does_not_fill_the_disk() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    let (mut hung, mut packets) = (rig.lasting("hung", "#", 1), Vec::new());
    for start in (0..2 * DISK_FULL).step_by(20) {
        assert_eq!(flood(&rig, "a", start..(start + 20).min(2 * DISK_FULL)), 0);
        packets.extend(hung.read());
    }
    let (sent, gap) = (packets.len() as u32, missed(&rig, "hung"));
    assert!(sent > 0 && gap > 0);
    assert_eq!(drain(&mut hung, packets), Vec::from_iter((0..sent).chain(sent + gap..2 * DISK_FULL)));
}

#[test]
fn each_such_client_leaves_less_for_the_next() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    rig.disk.set_capacity(Some(16 * USABLE_BYTES));
    let mut publisher = rig.client("p");
    let in_flight = ["a", "b", "c", "d"].map(|id| {
        let mut hung = rig.lasting(id, id, 1);
        (0..12).for_each(|_| _ = publisher.ask(&publish(id, 1, 1, &[], &vec![0; 100_000])));
        rig.pass(Duration::from_secs(5));
        let count = (0..12).map(|_| hung.read().len()).sum::<usize>();
        rig.pass(Duration::from_secs(5));
        rig.catch_up();
        count
    });
    assert!(in_flight[0] < 12 && in_flight[3] < in_flight[0], "{in_flight:?}");
}

#[test]
fn backlogs_give_way_to_a_queue_that_needs_the_disk() {
    for queue_is_first in [true, false] {
        let rig = on_a_small_disk(Overflow::DropOldest);
        drop(rig.lasting("forgotten", "a", 1));
        let mut floods = [("$queue/q", DISK_FULL * 6 / 10), ("a", DISK_FULL)];
        floods.rotate_left(usize::from(!queue_is_first));
        assert_eq!(floods.map(|(topic, count)| flood(&rig, topic, 0..count)), [0, 0], "{queue_is_first}");
    }
}

#[test]
fn a_queue_that_fills_the_disk_does_not_cost_a_sleeping_device_its_messages() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    drop(rig.lasting("sleepy", "a", 1));
    flood(&rig, "a", 0..20);
    assert!(flood(&rig, "$queue/q", 0..DISK_FULL) > 0);
    rig.pass(Duration::from_secs(10));
    assert_eq!(drain_on_return(&rig, "sleepy"), Vec::from_iter(0..20));
}

#[test]
fn nothing_is_dropped_from_a_disk_that_would_stay_full() {
    let rig = on_a_small_disk(Overflow::DropOldest);
    drop(rig.lasting("away", "a", 1));
    flood(&rig, "a", 0..20);
    rig.disk.set_capacity(Some(rig.disk.used_bytes() + RESERVE_BYTES / 2 + (16 << 10)));
    for _ in 0..3 {
        rig.pass(Duration::from_secs(5));
        rig.catch_up();
    }
    assert_eq!((rig.engine.has_disk_space(), missed(&rig, "away")), (false, 0));
}

#[test]
fn an_operator_who_chose_refusals_loses_nothing_and_other_sessions_go_on() {
    let rig = on_a_small_disk(Overflow::Refuse);
    drop([rig.lasting("forgotten", "a", 1), rig.lasting("sleepy", "b", 1)]);
    let accepted = DISK_FULL - flood(&rig, "a", 0..DISK_FULL) as u32;
    assert!((DISK_FULL * 4 / 10..=DISK_FULL / 2).contains(&accepted), "{accepted}");
    assert_eq!(flood(&rig, "b", 0..1), 0);
    assert_eq!(drain_on_return(&rig, "forgotten"), Vec::from_iter(0..accepted));
    assert_eq!((flood(&rig, "a", 0..10), missed(&rig, "forgotten")), (0, 0));
}

#[test]
fn a_full_disk_refuses_nothing_that_others_want_for_the_sake_of_an_absent_session() {
    for (qos, filter) in [(1, "#"), (2, "#"), (1, "$share/g/#")] {
        let rig = Rig::new();
        drop(rig.lasting("forgotten", filter, 2));
        let mut healthy = rig.client("healthy");
        healthy.subscribe("wanted", 1, &[]);
        rig.set_disk_full(true);
        let code = |topic| code_of(&rig.client("p").ask(&publish(topic, qos, 1, &[], b"x"))[0]);
        assert_eq!([code("wanted"), code("unwanted")], [0, 0x97], "{qos} {filter}");
        assert_eq!((healthy.read().len(), missed(&rig.after_power_loss(), "forgotten")), (1, 1));
    }
}

#[test]
fn a_full_disk_still_refuses_for_a_session_that_keeps_up_or_if_the_operator_chose_that() {
    for (overflow, stays) in [(Overflow::DropOldest, true), (Overflow::Refuse, false)] {
        let rig = Rig::with(|settings| settings.session_queues.overflow = overflow);
        let _session = Some(rig.lasting("s", "a", 1)).filter(|_| stays);
        let mut clean = rig.client("clean");
        clean.subscribe("a", 1, &[]);
        rig.set_disk_full(true);
        assert_eq!((code_of(&rig.client("p").ask(&publish("a", 1, 1, &[], b"x"))[0]), missed(&rig, "s")), (0x97, 0));
    }
}

#[test]
fn retained_messages_enter_a_backlog_only_as_its_client_reads_them() {
    let rig = Rig::new();
    let retained =
        (0..100).flat_map(|n| publish_as(0x33, &format!("a/{n:02}"), 1, b"", format!("{n:20000}").as_bytes()));
    rig.client("p").ask(&Vec::from_iter(retained));
    let mut subscriber = rig.connect(resume("s", b"\x21\0\x01"));
    let mut packets = subscriber.ask(&subscribe("a/#", 1, &[])).split_off(1);
    (0..5).for_each(|_| packets.extend(subscriber.read()));
    assert!(rig.server.session("s", rig.now.get()).unwrap().backlog < 20);
    assert_eq!(drain(&mut subscriber, packets), Vec::from_iter(0..100));
}

#[test]
fn sessions_do_not_use_up_the_queues() {
    let rig = Rig::with(|settings| settings.limits.queues = 1);
    drop(["a", "b"].map(|id| rig.lasting(id, "x", 1)));
    let code = |address| code_of(&rig.client("p").ask(&publish(address, 1, 1, &[], b""))[0]);
    assert_eq!([code("$queue/first"), code("$queue/second")], [0, 0x97]);
}

#[test]
fn at_the_limit_on_sessions_one_that_is_long_forgotten_gives_way() {
    let rig = Rig::with_mqtt(|settings| settings.max_sessions = 2);
    let connect =
        |rig: &Rc<Rig>, id| rig.open().ask(&packet(0x10, &[b"\0\x04MQTT\x04\0\0\0", &text(id)]))[0][2..].to_vec();
    for id in ["older", "newer"] {
        assert_eq!(connect(&rig, id), [0, 0]);
        rig.pass(Duration::from_hours(11));
    }
    assert_eq!(connect(&rig, "third"), [0, 3]);
    rig.pass(Duration::from_hours(24));
    rig.catch_up();
    let rig = rig.after_power_loss();
    assert_eq!(connect(&rig, "newer"), [1, 0]);
    assert_eq!(rig.server.session_ids(|_, _| true).len(), 2, "a client that has a session needs no room");
    assert_eq!([connect(&rig, "third"), connect(&rig, "newer"), connect(&rig, "older")], [[0, 0], [1, 0], [0, 3]]);
}
