//! `$cancel`, and making a delayed job due.

use std::task::Waker;
use std::time::Duration;

use weir_core::{AdminError, MessageStatus, QueuePublisher};
use weir_model::*;

use crate::admin::both_rigs;
use crate::counters::counting;
use crate::rig::{NONE, Rig, tiny_storage};

const CANCEL: &str = "$queue/q/$cancel";

/// How many were cancelled, and for how many it was too late.
fn cancel(rig: &mut Rig, name: &str, value: &str) -> Result<(u64, u64), String> {
    match rig.receipts(&[(CANCEL, &[(name, value)])]).remove(0) {
        Ok(Some(PublishReceipt::Cancelled(CancelOutcome { count, too_late }))) => Ok((count, too_late)),
        Ok(other) => panic!("{other:?}"),
        Err(refusal) => Err(refusal.to_string()),
    }
}

fn too_late(reason: &str) -> Result<(u64, u64), String> {
    Err(format!("too late to cancel: {reason}"))
}

#[test]
fn a_cancelled_job_leaves_every_group_for_good_wherever_it_waited() {
    for mut rig in both_rigs() {
        let (mut worker, other) = (rig.worker(1), rig.join("q", &[]));
        rig.leave(other);
        rig.publish_job(&[]);
        rig.offsets(&mut worker);
        rig.settle(&mut worker, 0, Outcome::Postpone(Duration::from_mins(1)));
        let in_order = ("ordering-key", "k");
        let options: [&[_]; 6] =
            [&[], &[("delay", "1m")], &[("fairness-key", "a")], &[in_order, ("delay", "1m")], &[in_order], &[in_order]];
        options.into_iter().for_each(|options| rig.publish_job(options));
        // The worker has not collected 1 yet.
        for offset in 0..6 {
            assert_eq!(cancel(&mut rig, "message-id", &format!("q:{offset}")), Ok((1, 0)), "{offset}");
        }
        assert_eq!(rig.offsets(&mut worker), [6]);
        rig.publish("$queue/other", 30);
        rig.crash();
        rig.wait(61);
        let (mut worker, mut other) = (rig.worker(10), rig.join("q", &[]));
        assert_eq!((rig.offsets(&mut worker), rig.offsets(&mut other)), (vec![6], vec![6]));
        assert_eq!(rig.statuses(2), [MessageStatus::Cancelled, MessageStatus::Cancelled]);
        assert_eq!(cancel(&mut rig, "message-id", "q:2"), Ok((1, 0)), "a cancel may be sent again");
    }
}

#[test]
fn it_is_too_late_once_a_group_has_started_and_the_other_groups_still_lose_the_job() {
    let mut rig = Rig::new();
    let (mut worker, other) = (rig.worker(10), rig.join("q", &[]));
    rig.leave(other);
    rig.publish("$queue/q", 2);
    assert_eq!(rig.offsets(&mut worker), [0, 1]);
    rig.settle(&mut worker, 1, Outcome::Ack);
    assert_eq!(
        cancel(&mut rig, "message-id", "q:0"),
        too_late("a worker has the message, and only the other groups lose it")
    );
    assert_eq!(
        cancel(&mut rig, "message-id", "q:1"),
        too_late("a group has had the message, and only the others lose it")
    );
    assert_eq!(rig.statuses(1), [MessageStatus::Cancelled, MessageStatus::Settled]);
    assert!(matches!(rig.statuses(0)[..], [MessageStatus::Cancelled, MessageStatus::Held { .. }]));
    let mut other = rig.join("q", &[]);
    assert_eq!(rig.offsets(&mut other), NONE);
    rig.settle(&mut worker, 0, Outcome::Ack);
    assert_eq!(cancel(&mut rig, "message-id", "q:0"), too_late("no such message is waiting"));
    assert_eq!(rig.admin("q").message_count(rig.now), 0);
}

#[test]
fn it_is_too_late_for_a_job_whose_worker_never_answered_and_that_is_not_tried_again() {
    let mut rig = Rig::new();
    let mut worker = rig.worker(10);
    rig.publish("$queue/q", 1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.lose(worker);
    assert_eq!(
        cancel(&mut rig, "message-id", "q:0"),
        too_late("a group has had the message, and only the others lose it")
    );
    assert_eq!(rig.admin("q").message_count(rig.now), 0);
}

#[test]
fn a_cancel_id_finds_all_its_jobs_after_a_crash_without_reading_any() {
    counting(|counter| {
        let mut rig = Rig::with(tiny_storage);
        (0..90).for_each(|index| rig.publish_job(&[("cancel-id", &(index % 30).to_string()), ("delay", "1h")]));
        rig.crash();
        rig.publish_job(&[("cancel-id", "7")]);
        let mut worker = rig.worker(10);
        assert_eq!(rig.offsets(&mut worker), [90]);
        assert_eq!(cancel(&mut rig, "cancel-id", "7"), Ok((3, 1)));
        assert_eq!(cancel(&mut rig, "x-cancel-id", "nobody"), too_late("no such message is waiting"));
        assert_eq!(counter("weir_blocks_read_total"), 0);
        rig.settle(&mut worker, 90, Outcome::Ack);
        rig.wait(3601);
        let mut rest = rig.worker(100);
        let mut offsets = [rig.offsets(&mut worker), rig.offsets(&mut rest)].concat();
        offsets.sort_unstable();
        assert_eq!(offsets, Vec::from_iter((0..90).filter(|offset| offset % 30 != 7)));
    });
}

#[test]
fn cancel_ids_are_found_among_many_of_which_most_have_gone() {
    let mut rig = Rig::with_queue(false, |queue| {
        (queue.max_messages, queue.overflow) = (Some(Some(1000)), Some(Overflow::DropOldest));
    });
    for batch in 0..10 {
        let ids = Vec::from_iter((0..1000).map(|index| (batch * 1000 + index).to_string()));
        let options = Vec::from_iter(ids.iter().map(|id| [("cancel-id", id.as_str())]));
        rig.receipts(&Vec::from_iter(options.iter().map(|options| ("$queue/q", &options[..]))));
    }
    let results = ["8999", "9000", "9500", "9999"].map(|id| cancel(&mut rig, "cancel-id", id).is_ok());
    assert_eq!(results, [false, true, true, true]);
}

#[test]
fn a_cancel_takes_what_was_published_before_it_in_its_batch_and_nothing_after() {
    let mut rig = Rig::new();
    let (mut worker, id): (_, &[_]) = (rig.worker(10), &[("cancel-id", "reminder")]);
    let results = rig.receipts(&[("$queue/q", id), (CANCEL, id), ("$queue/q", id)]);
    assert_eq!(results[1], Ok(Some(PublishReceipt::Cancelled(CancelOutcome { count: 1, too_late: 0 }))));
    assert_eq!(rig.offsets(&mut worker), [1]);
}

#[test]
fn a_cancel_that_repeats_a_dedup_id_gets_the_first_answer_and_spares_newer_jobs() {
    for mut rig in both_rigs() {
        let (job, command): (&[_], &[_]) = (&[("cancel-id", "a")], &[("cancel-id", "a"), ("dedup-id", "once")]);
        let answer = Ok(Some(PublishReceipt::Cancelled(CancelOutcome { count: 2, too_late: 0 })));
        rig.publish_job(job);
        let results = rig.receipts(&[("$queue/q", job), (CANCEL, command), ("$queue/q", job), (CANCEL, command)]);
        assert_eq!([&results[1], &results[3]], [&answer; 2]);
        rig.publish("$queue/other", 30);
        rig.crash();
        assert_eq!((rig.receipts(&[(CANCEL, command)]), rig.contents()), (vec![answer], vec![2]));
        assert_eq!(cancel(&mut rig, "cancel-id", "a"), Ok((1, 0)));
    }
}

#[test]
fn a_resent_cancel_that_was_too_late_spares_the_job_that_followed_it() {
    let mut rig = Rig::new();
    rig.publish_job(&[]);
    let moved: [(_, &[_]); 2] =
        [(CANCEL, &[("cancel-id", "a"), ("dedup-id", "1")]), ("$queue/q", &[("cancel-id", "a"), ("dedup-id", "2")])];
    for _ in 0..2 {
        assert!(matches!(rig.receipts(&moved)[..], [Err(Refusal::TooLate(_)), Ok(_)]));
    }
    assert_eq!(rig.contents(), [0, 1]);
}

#[test]
fn a_dedup_id_makes_no_repeat_of_a_cancel_with_another_target_or_after_the_window() {
    let mut rig = Rig::with(|settings| settings.defaults.dedup_window = Duration::from_secs(10));
    for (id, wait) in [("a", 0), ("b", 0), ("a", 11)] {
        rig.wait(wait);
        rig.publish_job(&[("cancel-id", id)]);
        rig.command(CANCEL, &[("cancel-id", id), ("dedup-id", "same")]).unwrap();
        assert_eq!(rig.held("q"), 0, "{id}");
    }
}

/// A transaction with these addresses and cancel ids, as far as its check.
fn prepared(rig: &Rig, publishes: &[(&str, &str)]) -> Result<QueuePublisher<()>, Refusal> {
    let mut publisher = rig.engine.publisher(Waker::noop().clone(), "test");
    for &(address, id) in publishes {
        publisher.push(
            address,
            Content::new(PropertyFormat::Mqtt, b"", b""),
            [("cancel-id", Value::Text(id))],
            (),
            rig.now,
        );
    }
    publisher.prepare(rig.now).map(|()| publisher)
}

#[test]
fn no_worker_gets_a_job_between_the_check_of_a_transaction_that_cancels_it_and_the_commit() {
    let mut rig = Rig::new();
    rig.publish_job(&[("cancel-id", "old")]);
    let mut transaction = prepared(&rig, &[(CANCEL, "old"), ("$queue/q", "new")]).unwrap();
    let mut worker = rig.worker(10);
    assert_eq!(rig.offsets(&mut worker), NONE);
    assert!(transaction.flush(rig.now).1.all(|((), result)| result.is_ok()));
    assert_eq!(rig.offsets(&mut worker), [1]);
}

#[test]
fn a_refused_transaction_cancels_nothing() {
    let mut rig = Rig::with_queue(false, |queue| queue.max_messages = Some(Some(1)));
    rig.publish_job(&[("cancel-id", "there")]);
    rig.command("$queue/r", &[("cancel-id", "there")]).unwrap();
    let (there, more, in_r) = ((CANCEL, "there"), ("$queue/q", "more"), ("$queue/r/$cancel", "there"));
    for (publishes, reason) in [
        (&[there, (CANCEL, "gone")][..], "too late"),
        (&[there, more, more], "full"),
        (&[in_r, more], "full"),
        (&[there, in_r], "only one queue"),
    ] {
        assert!(prepared(&rig, publishes).err().unwrap().to_string().contains(reason), "{publishes:?}");
    }
    assert_eq!((rig.held("q"), rig.held("r")), (1, 1));
}

#[test]
fn a_cancel_makes_room_for_the_publish_that_follows_it() {
    for overflow in [Overflow::Refuse, Overflow::DropOldest] {
        let mut rig =
            Rig::with_queue(false, |queue| (queue.max_messages, queue.overflow) = (Some(Some(2)), Some(overflow)));
        let id: &[_] = &[("cancel-id", "b")];
        rig.publish_job(&[]);
        rig.publish_job(id);
        assert!(rig.receipts(&[(CANCEL, id), ("$queue/q", id)]).iter().all(Result::is_ok));
        assert_eq!(rig.contents(), [0, 2]);
        prepared(&rig, &[(CANCEL, "b"), ("$queue/q", "b")]).unwrap().flush(rig.now);
        assert_eq!(rig.contents(), [0, 3]);
    }
}

#[test]
fn a_job_that_a_plain_consumer_has_nacked_is_cancelled_in_time_after_a_crash() {
    for mut rig in both_rigs() {
        rig.publish("$queue/q", 1);
        let mut plain = rig.join("q", &[]);
        assert_eq!(rig.offsets(&mut plain), [0]);
        plain.window = 0;
        rig.settle(&mut plain, 0, Outcome::Nack);
        rig.publish("$queue/other", 30);
        rig.crash();
        assert_eq!(cancel(&mut rig, "message-id", "q:0"), Ok((1, 0)));
    }
}

#[test]
fn a_cancel_that_names_nothing_is_refused() {
    let mut rig = Rig::new();
    rig.publish_job(&[]);
    rig.declare("$queue/s", &[("x-queue-type", "stream")]).unwrap();
    let refusal = |rig: &mut Rig, address, options: &[_]| rig.command(address, options).unwrap_err().to_string();
    assert!(refusal(&mut rig, CANCEL, &[]).contains("message-id or cancel-id"));
    assert!(refusal(&mut rig, CANCEL, &[("message-id", "q:0"), ("cancel-id", "x")]).contains("not both"));
    assert!(refusal(&mut rig, CANCEL, &[("cancelId", "x")]).contains("expected cancel-id"));
    assert!(refusal(&mut rig, CANCEL, &[("message-id", "q:1")]).contains("no message has had the offset 1"));
    assert!(refusal(&mut rig, "$queue/s/$cancel", &[("cancel-id", "x")]).contains("stream"));
}

#[test]
fn a_job_that_is_made_due_goes_out_at_once_and_stays_due_after_a_crash() {
    for crashes in [false, true] {
        for mut rig in both_rigs() {
            let mut worker = rig.worker(10);
            rig.publish_job(&[]);
            rig.offsets(&mut worker);
            rig.settle(&mut worker, 0, Outcome::Postpone(Duration::from_hours(1)));
            let (later, in_order) = (("delay", "1h"), ("ordering-key", "k"));
            let options: [&[_]; 4] = [&[later], &[later, in_order], &[later, in_order], &[later]];
            options.into_iter().for_each(|options| rig.publish_job(options));
            (0..4).for_each(|offset| _ = rig.admin("q").make_due(Offset(offset), rig.now).unwrap());
            rig.publish("$queue/other", 30);
            if crashes {
                rig.crash();
                worker = rig.worker(10);
            }
            rig.run();
            let shown = rig.admin("q").browse(Offset(1)..Offset(5), 9, rig.now).unwrap().messages;
            assert_eq!(Vec::from_iter(shown.iter().map(|it| it.deliver_at.is_some())), [false, false, false, true]);
            assert_eq!(rig.work(&mut worker, 99), "job".repeat(4));
            assert!(matches!(rig.statuses(4)[..], [MessageStatus::Delayed { .. }]));
            let again = [1, 9].map(|offset| rig.admin("q").make_due(Offset(offset), rig.now));
            assert!(matches!(again, [Err(AdminError::Refused(_)), Err(AdminError::NoSuchMessage(_))]));
        }
    }
}
