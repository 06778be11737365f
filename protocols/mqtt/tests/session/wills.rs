use std::rc::Rc;
use std::time::Duration;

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
