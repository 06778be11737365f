//! A group that nobody named and nobody uses.

use weir_model::{AckSupport, Outcome, Refusal};

use crate::rig::{Member, Rig, tiny_storage};

fn limited_to_ten() -> Rig {
    Rig::with_queue(false, |own| own.max_messages = Some(Some(10)))
}

/// Publishes jobs that the worker finishes at once, and returns how many of `count` were accepted.
fn keep_up(rig: &mut Rig, worker: &mut Member, count: usize, body: &[u8]) -> usize {
    let accepted = (0..count).filter(|_| {
        let result = rig.send("$queue/q", body, &[]);
        rig.offsets(worker).into_iter().for_each(|offset| rig.settle(worker, offset, Outcome::Ack));
        result.is_ok()
    });
    accepted.count()
}

fn look(rig: &mut Rig, options: &[(&str, &str)], seconds: u64) {
    let member = rig.join("$queue/q", options);
    rig.wait(seconds);
    rig.leave(member);
}

#[test]
fn it_keeps_messages_while_there_is_room_and_then_refuses_no_one() {
    let mut rig = limited_to_ten();
    let mut worker = rig.worker(9);
    look(&mut rig, &[], 5);
    assert_eq!((keep_up(&mut rig, &mut worker, 10, b"job"), rig.contents().len()), (10, 10));
    assert_eq!(keep_up(&mut rig, &mut worker, 25, b"job"), 25);
    let mut returned = rig.join("$queue/q", &[]);
    assert_eq!(rig.offsets(&mut returned), [30, 31, 32, 33, 34]);
}

#[test]
fn a_named_group_and_one_with_a_member_still_fill_the_queue() {
    for is_named in [true, false] {
        let mut rig = limited_to_ten();
        let mut worker = rig.worker(9);
        let _member = if is_named { None } else { Some(rig.join("$queue/q", &[])) };
        is_named.then(|| look(&mut rig, &[("consumer-group", "audit")], 0));
        assert_eq!(keep_up(&mut rig, &mut worker, 20, b"job"), 10);
    }
}

#[test]
fn what_no_other_group_has_finished_is_never_dropped() {
    let mut rig = limited_to_ten();
    look(&mut rig, &[], 0);
    rig.publish("$queue/q", 10);
    assert!(matches!(rig.send("$queue/q", b"job", &[]), Err(Refusal::QueueFull(_))));
    assert_eq!(rig.contents().len(), 10);
}

#[test]
fn workers_without_a_group_name_have_a_minute_to_come_back() {
    for restarts_broker in [false, true] {
        let mut rig = limited_to_ten();
        let member = rig.join("$queue/q", &[]);
        rig.wait(60);
        if restarts_broker {
            rig.crash()
        } else {
            rig.lose(member)
        }
        let mut worker = rig.worker(9);
        rig.wait(59);
        assert_eq!(keep_up(&mut rig, &mut worker, 20, b"job"), 10);
        rig.wait(1);
        assert_eq!(keep_up(&mut rig, &mut worker, 20, b"job"), 20);
    }
}

#[test]
fn a_group_that_a_worker_has_acked_in_keeps_its_messages_even_after_a_restart() {
    for (acks_by, accepted) in [("protocol", 10), ("command", 10), ("puback", 20)] {
        for checkpoints in [false, true] {
            let mut rig = limited_to_ten();
            checkpoints.then(|| tiny_storage(&mut rig.settings));
            rig.crash();
            rig.publish("$queue/q", 1);
            let support = if acks_by == "protocol" { AckSupport::Settlement } else { AckSupport::Arrival };
            let mut member = rig.try_join("$queue/q", &[], |it| it.ack_support = support).unwrap();
            rig.deliveries(&mut member);
            if acks_by == "command" {
                rig.command("$queue/q/$ack", &[("message-id", "q:0"), ("group-id", "default")]).unwrap();
            } else {
                rig.settle(&mut member, 0, Outcome::Ack);
            }
            rig.leave(member);
            rig.publish("$queue/other", 60);
            rig.crash();
            rig.wait(61);
            let mut audit = rig.worker(9);
            assert_eq!(keep_up(&mut rig, &mut audit, 20, b"job"), accepted, "{acks_by}");
        }
    }
}
