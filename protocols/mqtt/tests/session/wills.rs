use std::rc::Rc;
use std::time::Duration;

use weir_topics::DropReason;

use crate::rig::*;

const DELAY: Duration = Duration::from_secs(30);

/// A session that lasts `expiry` seconds, with a retained will that waits for [`DELAY`].
fn testator(rig: &Rc<Rig>, topic: &str, expiry: u8) -> Peer {
    let head = b"\0\x04MQTT\x05\x2C\0\0\x05\x11\0\0\0";
    rig.connect(packet(0x10, &[head, &[expiry], &text("c"), b"\x05\x18\0\0\0\x1E", &text(topic), &text("gone")]))
}

/// How many wills a new subscriber finds.
fn found(rig: &Rc<Rig>, topic: &str) -> usize {
    rig.client("watcher").ask(&subscribe(topic, 0, &[])).len() - 1
}

#[test]
fn a_will_waits_for_its_delay_or_the_end_of_its_session() {
    for topic in ["status", "$queue/status"] {
        for (expiry, wait) in [(100, DELAY), (10, Duration::from_secs(10))] {
            let rig = Rig::new();
            drop(testator(&rig, topic, expiry));
            rig.pass(wait - Duration::from_millis(1));
            assert_eq!(found(&rig, topic), 0);
            let rig = rig.after_power_loss();
            rig.pass(Duration::from_millis(1));
            rig.catch_up();
            assert_eq!(found(&rig.after_power_loss(), topic), 1, "{topic} {expiry}");
        }
    }
}

#[test]
fn resuming_in_time_withdraws_a_will_and_a_clean_start_publishes_it() {
    for (connect, wills) in [(resume("c", &[]), 0), (connect("c", 0, &[]), 1)] {
        let rig = Rig::new();
        let _old = testator(&rig, "status", 100);
        let _new = rig.connect(connect);
        assert_eq!(found(&rig, "status"), wills);
        rig.pass(DELAY);
        assert_eq!(found(&rig.after_power_loss(), "status"), wills);
    }
}

#[test]
fn the_delay_of_a_client_that_a_crash_cut_off_starts_at_the_restart() {
    let rig = Rig::new();
    let _connected = testator(&rig, "status", 100);
    rig.pass(EXPIRY * 2);
    let rig = rig.after_power_loss();
    assert_eq!(found(&rig, "status"), 0);
    rig.pass(DELAY);
    assert_eq!(found(&rig, "status"), 1);
}

/// The bits of CONNECT's flags that may go with a will at QoS 1.
const CLEAN: u8 = 0x02;
const RETAIN: u8 = 0x20;

/// An MQTT 3 client with a will at QoS 1.
fn device(rig: &Rc<Rig>, id: &str, flags: u8, topic: &str, will: &str) -> Peer {
    rig.connect(packet(0x10, &[b"\0\x04MQTT\x04", &[0x0C | flags, 0, 0], &text(id), &text(topic), &text(will)]))
}

#[test]
fn a_crash_publishes_the_will_of_a_clean_session_once() {
    let rig = Rig::new();
    drop(rig.lasting("monitor", "status", 1));
    let _connected = device(&rig, "a", CLEAN, "status", "cut off");
    device(&rig, "b", CLEAN, "status", "withdrawn").ask(b"\xE0\0");
    drop(device(&rig, "c", CLEAN, "status", "published before"));
    rig.catch_up();
    let rig = rig.after_power_loss();
    rig.catch_up();
    assert_eq!(payloads(&rig.after_power_loss().resume("monitor").2), ["published before", "cut off"]);
}

#[test]
fn a_connack_does_not_wait_for_the_will_to_be_synced() {
    let rig = Rig::new();
    let mut client = rig.open();
    client.send(&packet(0x10, &[b"\0\x04MQTT\x04\x06\0\0", &text("c"), &text("status"), &text("gone")]));
    assert_eq!(client.ready(), b"\x20\x02\0\0");
}

#[test]
fn a_client_that_returns_after_a_crash_comes_after_its_will() {
    let rig = Rig::new();
    let _connected = device(&rig, "a", CLEAN | RETAIN, "status", "offline");
    let rig = rig.after_power_loss();
    let connect = packet(0x10, &[b"\0\x04MQTT\x04\x26\0\0", &text("new id"), &text("status"), &text("offline")]);
    let mut back = rig.open();
    back.ask(&[connect, packet(0x31, &[&text("status"), b"online"])].concat());
    assert_eq!(payloads(&rig.client("late").ask(&subscribe("status", 0, &[]))[1..]), ["online"]);
}

#[test]
fn a_will_waits_for_a_full_disk_and_reaches_each_subscriber_once() {
    for flags in [0, CLEAN, RETAIN, CLEAN | RETAIN] {
        let rig = Rig::new();
        let mut subscribers = [rig.client("clean"), rig.client("clean member")];
        subscribers[0].subscribe("status", 1, &[]);
        subscribers[1].subscribe("$share/clean/status", 1, &[]);
        let lasting = [rig.lasting("lasting", "status", 1), rig.lasting("member", "$share/lasting/status", 1)];
        let (device, mut subscribers) =
            (device(&rig, "a", flags, "status", "gone"), Vec::from_iter(subscribers.into_iter().chain(lasting)));
        let mut heard = || Vec::from_iter(subscribers.iter_mut().map(|it| it.read().len()));
        rig.set_disk_full(true);
        drop(device);
        assert_eq!(heard(), [1, 1, 0, 0], "{flags:#x}");
        rig.set_disk_full(false);
        assert_eq!(heard(), [0, 0, 1, 1], "{flags:#x}");
        assert_eq!(found(&rig, "status"), usize::from(flags & RETAIN != 0));
    }
}

#[test]
fn a_will_that_is_over_the_retained_limit_reaches_subscribers_and_removes_the_older_status() {
    let rig = Rig::with_mqtt(|settings| settings.max_retained_bytes = 1000);
    let mut subscribers = [rig.client("clean"), rig.lasting("lasting", "status", 1)];
    subscribers[0].subscribe("status", 1, &[]);
    let (will, mut publisher) = ("x".repeat(1000), rig.client("p"));
    publisher.ask(&publish_as(0x31, "status", 0, b"", b"online"));
    drop(device(&rig, "a", CLEAN | RETAIN, "status", &will));
    subscribers.iter_mut().for_each(|subscriber| assert_eq!(payloads(&subscriber.read()), ["online", &will]));
    assert_eq!(found(&rig, "status"), 0);
}

#[test]
fn a_will_that_waits_for_the_disk_outlasts_a_crash() {
    for flags in [0, CLEAN] {
        let rig = Rig::new();
        let device = device(&rig, "a", flags, "$queue/status", "gone");
        rig.set_disk_full(true);
        drop(device);
        rig.catch_up();
        let rig = rig.after_power_loss();
        rig.set_disk_full(false);
        assert_eq!(found(&rig.after_power_loss(), "$queue/status"), 1, "{flags:#x}");
    }
}

#[test]
fn a_retained_will_that_waits_is_dropped_when_its_client_is_back() {
    let rig = Rig::new();
    rig.set_disk_full(true);
    drop(device(&rig, "a", CLEAN | RETAIN, "status", "offline"));
    let _back = device(&rig, "a", CLEAN | RETAIN, "status", "offline");
    rig.set_disk_full(false);
    assert_eq!((found(&rig, "status"), rig.topics.dropped(DropReason::Superseded)), (0, 1));
}

#[test]
fn wills_take_only_so_much_of_a_full_disk_and_of_memory() {
    let rig = Rig::new();
    rig.set_disk_full(true);
    let (will, before) = ("x".repeat(60_000), rig.engine.appended());
    let _connected =
        Vec::from_iter((0..30).map(|n| device(&rig, &format!("{n}"), CLEAN | RETAIN, &format!("on/{n}"), &will)));
    let written = rig.engine.appended();
    (0..1200).for_each(|n| drop(device(&rig, "", CLEAN | RETAIN, &format!("off/{n}"), &will)));
    assert!(before < written && written == rig.engine.appended());
    let dropped = rig.topics.dropped(DropReason::TooManyWills);
    assert!((80..100).contains(&dropped), "{dropped}");

    rig.set_disk_full(false);
    assert_eq!(rig.topics.stats().retained_messages, 1200 - dropped);
    let rig = rig.after_power_loss();
    rig.catch_up();
    assert_eq!(rig.topics.stats().retained_messages, 1230 - dropped);
}
