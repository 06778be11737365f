use weir_core::*;
use weir_model::*;

use super::{EVERYTHING, both_rigs};
use crate::rig::{Member, NONE, Rig};

fn reject_all(rig: &mut Rig, member: &mut Member) {
    for offset in rig.offsets(member) {
        rig.settle(member, offset, Outcome::Reject(Some("no such customer".into())));
    }
}

fn redrive(rig: &mut Rig, selection: &DeadLetterSelection<'_>) -> DeadLetterBatchResult {
    rig.run();
    rig.admin("q.dlq").redrive(selection, rig.now).unwrap()
}

#[test]
fn a_dead_letter_returns_to_the_group_that_failed_it_and_to_no_other() {
    for (tiny, mode) in [(false, Mode::Classic), (true, Mode::Classic), (true, Mode::Stream)] {
        let mut rig = Rig::with_queue(tiny, |own| own.mode = Some(mode));
        let join = |rig: &mut Rig, name| rig.join("$queue/q/#", &[("consumer-group", name), ("mode", "classic")]);
        let (mut failing, mut other) = (join(&mut rig, "failing"), join(&mut rig, "other"));
        rig.publish("$queue/q/eu", 20);
        rig.offsets(&mut other).into_iter().for_each(|offset| rig.settle(&mut other, offset, Outcome::Ack));
        reject_all(&mut rig, &mut failing);
        let letter = rig.browse("q.dlq")[3].dead_letter().unwrap();
        assert_eq!((letter.reason, letter.detail.as_deref()), ("rejected", Some("no such customer")));
        assert_eq!((letter.group.as_deref(), letter.offset), (Some("failing"), Some(Offset(3))));

        assert_eq!(redrive(&mut rig, &DeadLetterSelection::new(Offset(3)..Offset(4))).done, 1);
        assert_eq!(redrive(&mut rig, &DeadLetterSelection::new(EVERYTHING)).done, 19);
        rig.run();
        rig.crash();
        let (mut failing, mut other, mut new) =
            (join(&mut rig, "failing"), join(&mut rig, "other"), join(&mut rig, "new"));
        let returned = rig.deliveries(&mut failing);
        assert_eq!(Vec::from_iter(returned.iter().map(|it| it.offset().0)), Vec::from_iter(20..40));
        assert!(
            returned.iter().all(|it| it.count() == 1 && it.message().key() == "eu" && !it.message().is_dead_letter())
        );
        let history = Vec::from_iter((0..20).filter(|_| mode == Mode::Stream));
        assert_eq!(
            (rig.offsets(&mut other), rig.offsets(&mut new), rig.contents()),
            (vec![], history.clone(), history)
        );
        (20..40).for_each(|offset| rig.settle(&mut failing, offset, Outcome::Ack));
        assert_eq!((rig.held("q.dlq"), rig.held("q")), (0, if mode == Mode::Stream { 40 } else { 0 }));
    }
}

#[test]
fn a_redriven_job_is_the_last_of_its_key_and_neither_delayed_nor_a_repeat() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(10);
    rig.send("$queue/q", b"", &[("ordering-key", "k"), ("dedup-id", "1"), ("delay", "10s")]).unwrap();
    rig.send("$queue/q", b"", &[("ordering-key", "k")]).unwrap();
    rig.offsets(&mut worker);
    rig.wait(11);
    reject_all(&mut rig, &mut worker);
    assert_eq!((redrive(&mut rig, &DeadLetterSelection::new(EVERYTHING)).done, rig.offsets(&mut worker)), (1, vec![1]));
    rig.settle(&mut worker, 1, Outcome::Ack);
    reject_all(&mut rig, &mut worker);
    // It has failed again, and is a dead letter like any other.
    assert_eq!(rig.browse("q.dlq")[0].dead_letter().unwrap().offset, Some(Offset(2)));
    let mut reader = rig.join("q.dlq", &[]);
    assert_eq!(rig.offsets(&mut reader), [1]);
}

#[test]
fn what_cannot_go_back_stays_and_says_why() {
    let mut rig = Rig::with_queue(false, |own| own.max_messages = Some(Some(1)));
    let (mut kept, mut gone) = (rig.worker(1), rig.join("$queue/q", &[("consumer-group", "gone")]));
    for _ in 0..2 {
        rig.publish("q", 1);
        reject_all(&mut rig, &mut kept);
        reject_all(&mut rig, &mut gone);
    }
    rig.leave(gone);
    rig.admin("q").delete_group("gone", rig.now).unwrap();
    rig.publish("q.dlq", 1);
    let mut reason_for =
        |offset| redrive(&mut rig, &DeadLetterSelection::new(Offset(offset)..Offset(offset + 1))).reason;
    assert_eq!(reason_for(0), None);
    assert_eq!(reason_for(1).unwrap(), r#"the group "gone" no longer exists"#);
    assert_eq!(reason_for(2).unwrap(), r#"the queue "q" is full"#);
    assert_eq!(reason_for(4).unwrap(), "it was published here, and has nowhere to go back to");
    assert_eq!(rig.held("q.dlq"), 4);
}

#[test]
fn a_selection_goes_in_batches_and_by_group() {
    for mut rig in both_rigs() {
        let (mut first, mut second) = (rig.worker(100), rig.join("$queue/q", &[("consumer-group", "second")]));
        rig.publish("$queue/q", 10);
        reject_all(&mut rig, &mut first);
        reject_all(&mut rig, &mut second);
        let mut selection = DeadLetterSelection::new(EVERYTHING);
        (selection.group, selection.limit) = (Some("second"), 15);
        let batch = rig.admin("q.dlq").discard(&selection, rig.now).unwrap();
        assert_eq!((batch.looked_at, batch.done, batch.next), (15, 5, Some(Offset(15))));
        selection.offsets.start = Offset(15);
        let batch = redrive(&mut rig, &selection);
        assert_eq!((batch.done, batch.next), (5, None));
        assert_eq!((rig.offsets(&mut first), rig.offsets(&mut second).len(), rig.held("q.dlq")), (NONE.into(), 5, 10));
    }
}

#[test]
fn a_letter_from_an_exchange_returns_with_its_own_key() {
    let mut rig = Rig::new();
    rig.declare("q.dlq", &[]).unwrap();
    rig.declare("q", &[("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "q.dlq")]).unwrap();
    let mut plain = rig.join("q", &[]);
    rig.publish("$queue/q/eu", 1);
    reject_all(&mut rig, &mut plain);
    assert_eq!(rig.browse("q.dlq")[0].message.key(), "");
    redrive(&mut rig, &DeadLetterSelection::new(EVERYTHING));
    assert_eq!(rig.deliveries(&mut plain)[0].message().key(), "eu");
}

#[test]
fn a_power_cut_leaves_a_redriven_message_in_exactly_one_place() {
    for operations in 0..6 {
        let mut rig = Rig::new();
        let mut worker = rig.worker(10);
        rig.publish("$queue/q", 3);
        reject_all(&mut rig, &mut worker);
        redrive(&mut rig, &DeadLetterSelection::new(EVERYTHING));
        rig.disk.fail_after(Some(operations));
        _ = rig.workers.run_until_idle(rig.now);
        rig.crash();
        let places = (rig.held("q"), rig.held("q.dlq"));
        assert_eq!(places, if operations < 2 { (0, 3) } else { (3, 0) }, "after {operations}");
    }
}
