//! The counts that an operator is given before an action, and those that depend on a filter.

use weir_core::*;
use weir_model::*;

use super::{EVERYTHING, both_rigs};
use crate::rig::{Rig, tiny_storage};

#[test]
fn a_seek_destroys_what_it_has_said_and_refuses_a_unix_time() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(2);
    rig.create_group("audit", |new| new.filter = Some("eu/#")).unwrap();
    rig.publish("$queue/q/eu", 3);
    rig.publish("$queue/q/us", 5);
    rig.offsets(&mut worker);
    rig.settle(&mut worker, 0, Outcome::Ack);
    let (queue, to) = (rig.admin("q"), |offset| StartPosition::Offset(Offset(offset)));
    assert!(queue.seek_group("workers", to(1_798_761_600), rig.now).is_err());
    assert_eq!(queue.seek_impact("workers", StartPosition::First, rig.now).unwrap().1.repeated, 1);
    let deletion = queue.group_deletion_impact("audit@eu/#", rig.now).unwrap();
    assert_eq!((deletion.skipped, deletion.destroyed), (3, 1));

    let (_, impact) = queue.seek_impact("workers", to(7), rig.now).unwrap();
    assert_eq!(impact, GroupImpact { skipped: 6, destroyed: 4, repeated: 0, pending: 2 });
    queue.seek_group("workers", to(7), rig.now).unwrap();
    assert_eq!(rig.held("q"), 4);
}

#[test]
fn a_purge_spares_what_came_after_its_count() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(1);
    rig.publish("$queue/q", 4);
    rig.offsets(&mut worker);
    let impact = rig.admin("q").purge_impact(rig.now);
    assert_eq!(impact, PurgeImpact { removed: 3, in_flight: 1, kept: 0, end: Offset(4) });
    rig.publish("$queue/q", 2);
    assert_eq!(rig.admin("q").purge_below(impact.end, rig.now).messages, 3);
    assert_eq!(rig.contents(), [0, 4, 5]);
}

#[test]
fn a_filtered_stream_group_lags_only_by_its_own_messages() {
    let mut rig = Rig::with(tiny_storage);
    rig.declare("q", &[("x-queue-type", "stream")]).unwrap();
    rig.publish("$queue/q/us", 1500);
    rig.publish("$queue/q/eu", 2);
    let id = rig.create_group("readers", |new| new.filter = Some("eu/#")).unwrap();
    rig.publish("$queue/q/us", 40);
    rig.publish("$queue/q/eu", 1);
    let lag = |rig: &mut Rig| {
        let GroupReport { lag, unfiltered, oldest, .. } = rig.group(&id);
        (lag, unfiltered, oldest.map(|oldest| oldest.offset.0))
    };
    assert_eq!(lag(&mut rig), (3, 0, Some(1500)));
    rig.crash();
    assert_eq!(lag(&mut rig), (3, 0, Some(1500)));
    for (to, expected) in [(1502, (1, 0, Some(1542))), (0, (3, 0, Some(1500)))] {
        rig.admin("q").seek_group(&id, StartPosition::Offset(Offset(to)), rig.now).unwrap();
        assert_eq!(lag(&mut rig), expected);
    }
}

#[test]
fn dead_letters_are_counted_by_group_as_they_come_and_go() {
    for mut rig in both_rigs() {
        let mut workers = ["a", "b"].map(|group| rig.join("$queue/q", &[("consumer-group", group)]));
        let count = |rig: &Rig| {
            let selection = DeadLetterSelection { group: Some("b"), ..DeadLetterSelection::new(EVERYTHING) };
            rig.admin("q.dlq").find_dead_letters(&selection, rig.now).unwrap()
        };
        for offset in 0..3 {
            rig.publish("$queue/q", 1);
            for worker in &mut workers {
                rig.offsets(worker);
                rig.settle(worker, offset, Outcome::Reject(None));
            }
            assert_eq!(count(&rig), (offset + 1, Some(Offset(1))));
        }
        rig.admin("q.dlq").discard(&DeadLetterSelection::new(Offset(0)..Offset(2)), rig.now).unwrap();
        assert_eq!(count(&rig), (2, Some(Offset(3))));
    }
}

#[test]
fn a_cancel_that_is_too_late_says_what_it_destroys_all_the_same() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(1);
    rig.create_group("audit", |_| {}).unwrap();
    (0..3).for_each(|_| _ = rig.send("$queue/q", b"job", &[("cancel-id", "k")]).unwrap());
    rig.offsets(&mut worker);
    rig.settle(&mut worker, 0, Outcome::Ack);
    rig.offsets(&mut worker);
    let (queue, target) = (rig.admin("q"), CancelTarget::with_id(Value::Text("k")).unwrap());
    assert_eq!(queue.cancel_impact(target, rig.now), Ok(CancelImpact { destroyed: 2, started: 1, running: 1 }));
    queue.cancel(target, rig.now).0.unwrap();
    assert_eq!(rig.contents(), [1]);
}
