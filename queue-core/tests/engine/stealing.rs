//! Idle members steal deliveries from those that have gone silent.

use weir_model::Outcome;

use crate::rig::{Member, NONE, Rig, properties};

const WORKERS: (&str, &str) = ("consumer-group", "workers");

fn with_a_busy_member(messages: usize) -> (Rig, Member) {
    let mut rig = Rig::on_defaults();
    rig.publish("$queue/q", messages);
    let mut busy = rig.worker(100);
    assert_eq!(rig.offsets(&mut busy).len(), messages);
    (rig, busy)
}

/// Acks all that the member is delivered, until nothing more comes.
fn finish_all(rig: &mut Rig, member: &mut Member) -> Vec<u64> {
    let mut finished = Vec::new();
    while let offsets = rig.offsets(member)
        && !offsets.is_empty()
    {
        offsets.iter().for_each(|&offset| rig.settle(member, offset, Outcome::Ack));
        finished.extend(offsets);
    }
    finished
}

#[test]
fn each_idle_member_takes_the_newest_job_of_a_silent_one_without_raising_the_count() {
    let (mut rig, _busy) = with_a_busy_member(7);
    let mut idle = [rig.worker(9), rig.worker(9)];
    rig.wait(7);
    assert_eq!(rig.offsets(&mut idle[0]), NONE);
    rig.wait(1);
    assert_eq!(idle.each_mut().map(|it| rig.counts(it)), [[(6, 1)], [(5, 1)]]);
    assert!(idle[0].seen[&6].is_redelivery());
}

#[test]
fn the_rest_of_a_hung_members_jobs_move_before_the_timeout() {
    let (mut rig, _hung) = with_a_busy_member(5);
    let mut idle = rig.worker(9);
    let mut after = |seconds| {
        rig.wait(seconds);
        finish_all(&mut rig, &mut idle)
    };
    assert_eq!([after(8), after(14), after(1), after(6), after(1)], [&[4][..], &[], &[3, 2, 1], &[], &[0]]);
}

#[test]
fn nothing_is_taken_from_a_member_that_keeps_settling() {
    let (mut rig, mut busy) = with_a_busy_member(20);
    let mut idle = rig.worker(9);
    for offset in 0..20 {
        rig.wait(7);
        assert_eq!(rig.offsets(&mut idle), NONE);
        rig.settle(&mut busy, offset, Outcome::Ack);
    }
}

#[test]
fn a_member_may_be_silent_for_over_twice_as_long_as_before_but_not_until_the_timeout() {
    for (silence, tolerated) in [(6, 13), (25, 22)] {
        let (mut rig, mut busy) = with_a_busy_member(5);
        rig.wait(silence);
        rig.settle(&mut busy, 0, Outcome::Ack);
        let mut idle = rig.worker(9);
        rig.wait(tolerated);
        assert_eq!(rig.offsets(&mut idle), NONE);
        rig.wait(1);
        assert_eq!(rig.offsets(&mut idle), [4]);
    }
}

#[test]
fn a_member_that_settles_only_after_its_whole_buffer_keeps_within_its_lease() {
    // The first four jobs of 8 seconds are too many, which the broker can learn only by sending them.
    for (seconds, most_repeats) in [(1, 0), (2, 0), (4, 0), (7, 0), (8, 4)] {
        let mut rig = Rig::on_defaults();
        rig.publish("$queue/q", 100);
        let (mut worker, mut runs) = (rig.join("$queue/q", &[WORKERS]), 0);
        while let buffer = rig.deliveries(&mut worker)
            && !buffer.is_empty()
        {
            runs += buffer.len();
            rig.wait(seconds * buffer.len() as u64);
            buffer.iter().for_each(|delivery| worker.consumer.settle(delivery.ack_token(), Outcome::Ack));
            worker.poll(rig.now);
            assert!(runs == 4 || seconds * (buffer.len() as u64) < 30, "{} jobs of {seconds} s", buffer.len());
        }
        assert!((100..=100 + most_repeats).contains(&runs), "{runs} runs of {seconds} s");
    }
}

#[test]
fn an_allowance_that_instant_jobs_won_does_not_survive_idleness() {
    let mut rig = Rig::on_defaults();
    rig.publish("$queue/q", 200);
    let mut member = rig.join("$queue/q", &[WORKERS]);
    finish_all(&mut rig, &mut member);
    rig.wait(2);
    rig.publish("$queue/q", 40);
    assert_eq!(rig.offsets(&mut member).len(), 4);
}

#[test]
fn a_member_that_holds_a_job_steals_nothing() {
    let (mut rig, _busy) = with_a_busy_member(10);
    let mut thief = rig.worker(9);
    rig.wait(8);
    assert_eq!(rig.offsets(&mut thief), [9]);
    rig.wait(21);
    assert_eq!(rig.offsets(&mut thief), NONE);
}

#[test]
fn a_message_is_stolen_at_most_once() {
    let (mut rig, mut busy) = with_a_busy_member(2);
    let mut thief = rig.worker(9);
    rig.wait(8);
    assert_eq!(rig.offsets(&mut thief), [1]);
    rig.settle(&mut busy, 0, Outcome::Ack);
    rig.wait(29);
    assert_eq!(rig.offsets(&mut busy), NONE);
}

#[test]
fn the_first_members_ack_still_counts() {
    let (mut rig, mut busy) = with_a_busy_member(2);
    let mut thief = rig.worker(9);
    rig.wait(8);
    assert_eq!(rig.offsets(&mut thief), [1]);
    (0..2).for_each(|offset| rig.settle(&mut busy, offset, Outcome::Ack));
    rig.leave(thief);
    assert_eq!((rig.offsets(&mut busy), rig.held("q")), (vec![], 0));
}

#[test]
fn a_command_about_a_stolen_job_renews_the_leases_behind_it() {
    let mut rig = Rig::on_defaults();
    let ack = |rig: &mut Rig, member: &Member, offset| {
        let all = properties(&member.seen[&offset]);
        rig.command("$queue/q/$ack", &["message-id", "group-id", "receipt"].map(|it| (it, &*all[it]))).unwrap();
    };
    let mut busy = rig.commander("$queue/q", &[WORKERS, ("prefetch", "9")]);
    rig.publish("$queue/q", 2);
    rig.deliveries(&mut busy);
    let mut thief = rig.worker(9);
    rig.wait(8);
    assert_eq!(finish_all(&mut rig, &mut thief), [1]);
    rig.leave(thief);
    rig.publish("$queue/q", 1);
    assert_eq!(rig.offsets(&mut busy), [2]);
    for offset in 0..3 {
        rig.wait(20);
        assert_eq!(rig.offsets(&mut busy), NONE);
        ack(&mut rig, &busy, offset);
    }
    assert_eq!(rig.held("q"), 0);
}

#[test]
fn a_keyed_message_is_not_stolen() {
    let (mut rig, mut busy) = with_a_busy_member(2);
    rig.send("$queue/q", b"job", &[("ordering-key", "k")]).unwrap();
    rig.deliveries(&mut busy);
    let mut idle = rig.worker(9);
    rig.wait(29);
    assert_eq!(finish_all(&mut rig, &mut idle), [1]);
}

#[test]
fn nothing_is_stolen_from_a_member_that_has_extended_a_lease() {
    let (mut rig, _busy) = with_a_busy_member(5);
    rig.command("$queue/q/$extend", &[("message-id", "q:0"), ("group-id", "workers")]).unwrap();
    let mut idle = rig.worker(9);
    rig.wait(29);
    assert_eq!(rig.offsets(&mut idle), NONE);
}

#[test]
fn a_plain_consumer_is_sent_everything_and_nothing_is_stolen_from_it() {
    let mut rig = Rig::on_defaults();
    rig.publish("$queue/q", 10);
    let mut plain = rig.join("q", &[]);
    assert_eq!(rig.offsets(&mut plain).len(), 10);
    let mut idle = rig.join("$queue/q", &[]);
    rig.wait(60);
    assert_eq!(rig.offsets(&mut idle), NONE);
}

#[test]
fn what_is_stolen_goes_only_to_a_member_that_it_fits() {
    let (mut rig, mut busy) = with_a_busy_member(6);
    let mut narrow = rig.try_join("$queue/q", &[WORKERS], |it| it.fits = Some(Box::new(|_| false))).unwrap();
    let mut thief = rig.worker(9);
    rig.wait(8);
    assert_eq!([&mut busy, &mut narrow, &mut thief].map(|it| rig.offsets(it)), [vec![], vec![], vec![5]]);
}

#[test]
fn a_fast_members_allowance_doubles_with_each_round_trip() {
    let mut rig = Rig::on_defaults();
    rig.publish("$queue/q", 1020);
    let mut fast = rig.join("$queue/q", &[WORKERS]);
    for expected in [4, 8, 16, 32, 64, 128, 256, 512] {
        let round = rig.deliveries(&mut fast);
        assert_eq!(round.len(), expected);
        round.iter().for_each(|delivery| fast.consumer.settle(delivery.ack_token(), Outcome::Ack));
        fast.poll(rig.now);
    }
}

#[test]
fn a_trickle_of_jobs_does_not_raise_the_allowance() {
    let mut rig = Rig::on_defaults();
    let mut member = rig.join("$queue/q", &[WORKERS]);
    for _ in 0..50 {
        rig.publish("$queue/q", 1);
        finish_all(&mut rig, &mut member);
    }
    rig.publish("$queue/q", 50);
    assert_eq!(rig.offsets(&mut member).len(), 4);
}
