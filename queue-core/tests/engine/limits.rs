//! `rate_limit` and `max_in_flight`, for a group and for each fairness key.

use std::time::Duration;

use weir_core::{MessageStatus, QueueOverrides, Rate};
use weir_model::{Offset, Outcome};

use crate::rig::{Member, NONE, Rig};

fn per_second(count: u32) -> Option<Option<Rate>> {
    Some(Some(Rate { count, period: Duration::from_secs(1) }))
}

fn per_hour(count: u32) -> Option<Option<Rate>> {
    Some(Some(Rate { count, period: Duration::from_hours(1) }))
}

fn change_settings(rig: &mut Rig, change: impl FnOnce(&mut QueueOverrides)) {
    change(rig.settings.virtual_host("/").queues.get_mut("q").unwrap());
    rig.follow_settings();
}

/// The milliseconds, up to `ms`, at which the members are delivered something. They ack at once.
fn delivery_times(rig: &mut Rig, members: &mut [Member], ms: usize) -> Vec<usize> {
    let mut times = Vec::new();
    for elapsed in 0..ms {
        members.iter_mut().for_each(|member| times.extend(rig.work(member, usize::MAX).chars().map(|_| elapsed)));
        rig.pass(1);
    }
    times
}

#[test]
fn a_rate_holds_for_all_members_together_and_for_each_group_apart() {
    let mut rig = Rig::with_queue(false, |queue| (queue.rate_limit, queue.burst) = (per_second(20), Some(3)));
    let (mut workers, other) = ([(); 3].map(|()| rig.worker(10)), rig.join("q", &[]));
    rig.publish_keyed(&"-".repeat(30));
    assert_eq!(delivery_times(&mut rig, &mut workers, 201), [0, 0, 0, 50, 100, 150, 200]);
    assert_eq!(rig.statuses(29), [MessageStatus::RateLimited, MessageStatus::RateLimited]);
    assert_eq!(delivery_times(&mut rig, &mut [other], 1).len(), 7);
    assert_eq!(rig.contents().len(), 3, "a reader's cursor is a group too");
}

#[test]
fn waiting_for_a_limit_costs_no_attempt_and_no_lease() {
    let mut rig = Rig::with_queue(false, |queue| (queue.rate_limit, queue.max_delivery_count) = (per_hour(1), Some(1)));
    let mut worker = rig.worker(10);
    rig.publish("$queue/q", 3);
    for offset in 0..3 {
        assert_eq!(rig.counts(&mut worker), [(offset, 1)]);
        rig.settle(&mut worker, offset, Outcome::Ack);
        rig.wait(3599);
        assert_eq!(rig.offsets(&mut worker), NONE);
        rig.wait(1);
    }
    assert_eq!(rig.held("q.dlq"), 0);
}

#[test]
fn a_crash_grants_no_new_burst_to_a_group_or_a_key() {
    for (tiny, is_per_key) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut rig = Rig::with_queue(tiny, |queue| match is_per_key {
            true => (queue.key_rate_limit, queue.key_burst) = (per_hour(1), Some(2)),
            false => (queue.rate_limit, queue.burst) = (per_hour(1), Some(2)),
        });
        rig.publish_keyed("aaaa");
        let mut worker = rig.worker(10);
        assert_eq!(rig.work(&mut worker, 9), "aa");
        rig.publish("$queue/other", 30);
        rig.crash();
        let mut worker = rig.worker(10);
        rig.wait(3590);
        assert_eq!(rig.work(&mut worker, 9), "");
        rig.wait(10);
        assert_eq!(rig.work(&mut worker, 9), "a");
    }
}

#[test]
fn a_delivery_waits_until_its_use_of_the_rate_is_on_disk() {
    let mut rig = Rig::with_queue(false, |queue| queue.rate_limit = per_second(100));
    rig.publish("$queue/q", 500);
    let mut worker = rig.worker(500);
    for _ in 0..90 {
        rig.now = rig.now + Duration::from_millis(10);
        rig.workers.timers.step(rig.now, std::task::Waker::noop()).unwrap();
        worker.poll(rig.now);
    }
    assert!(worker.inbox.is_empty());
    let after_the_stall = rig.offsets(&mut worker).len();
    assert!((1..=13).contains(&after_the_stall), "{after_the_stall} left at once");
}

#[test]
fn a_changed_limit_applies_at_once() {
    let mut rig = Rig::with_queue(false, |queue| (queue.rate_limit, queue.key_rate_limit) = (per_hour(1), per_hour(1)));
    let mut worker = [rig.worker(10)];
    rig.publish_keyed("aaaaaa");
    assert_eq!(delivery_times(&mut rig, &mut worker, 10), [0]);
    change_settings(&mut rig, |queue| (queue.rate_limit, queue.key_rate_limit) = (per_second(100), per_second(10)));
    assert_eq!(delivery_times(&mut rig, &mut worker, 200), [90, 190]);
    change_settings(&mut rig, |queue| (queue.rate_limit, queue.key_rate_limit) = (None, None));
    assert_eq!(delivery_times(&mut rig, &mut worker, 1), [0, 0, 0]);
}

#[test]
fn a_place_in_flight_is_freed_however_the_delivery_ends() {
    for is_per_key in [false, true] {
        let mut rig = Rig::with_queue(false, |queue| match is_per_key {
            true => queue.key_max_in_flight = Some(Some(2)),
            false => queue.max_in_flight = Some(Some(2)),
        });
        let mut worker = rig.worker(100);
        rig.publish_keyed("aaaaaaaaaa");
        assert_eq!(rig.offsets(&mut worker), [0, 1]);
        assert_eq!(rig.statuses(2), [MessageStatus::RateLimited]);
        let hour = Duration::from_hours(1);
        let outcomes = [Outcome::Ack, Outcome::Reject(None), Outcome::Postpone(hour), Outcome::Defer(hour)];
        for (offset, outcome) in (0..).zip(outcomes) {
            rig.settle(&mut worker, offset, outcome);
            assert_eq!(rig.offsets(&mut worker), [offset + 2]);
        }
        let mut second = rig.worker(100);
        assert_eq!(rig.offsets(&mut second), NONE);
        rig.lose(worker);
        assert_eq!(rig.offsets(&mut second), [4, 5]);
        rig.wait(31);
        assert_eq!(rig.offsets(&mut second).len(), 2, "their leases have expired");
        rig.admin("q").seek_group("workers", weir_model::StartPosition::Offset(Offset(7)), rig.now).unwrap();
        assert_eq!(rig.offsets(&mut second), [7, 8]);
    }
}

#[test]
fn a_member_that_needs_no_acks_or_takes_back_its_credit_holds_no_place() {
    let mut rig = Rig::with_queue(false, |queue| queue.key_max_in_flight = Some(Some(1)));
    let mut full = rig.worker(10);
    rig.publish_keyed("aaa");
    full.window = 0;
    full.poll(rig.now);
    let no_acks = |request: &mut weir_model::JoinRequest<'_>| request.ack_support = weir_model::AckSupport::None;
    let mut reader = rig.try_join("$queue/q", &[("consumer-group", "workers")], no_acks).unwrap();
    assert_eq!(rig.offsets(&mut reader), [0, 1, 2]);
}

#[test]
fn a_key_at_its_limit_holds_up_no_other_and_no_job_without_a_key() {
    for tiny in [false, true] {
        let mut rig = Rig::with_queue(tiny, |queue| queue.key_rate_limit = per_second(1));
        rig.publish_keyed("aaaaaaaaaaaaaaaaaaaab---c");
        let mut worker = rig.worker(1);
        assert_eq!(rig.work(&mut worker, 99), "ab-c--");
        assert_eq!(rig.statuses(1), [MessageStatus::RateLimited]);
        rig.publish_keyed("db");
        assert_eq!(rig.work(&mut worker, 99), "d");
        rig.wait(1);
        assert_eq!(rig.work(&mut worker, 99), "ab");
    }
}

#[test]
fn retries_count_towards_a_rate() {
    let mut rig = Rig::with_queue(false, |queue| queue.key_rate_limit = per_second(1));
    let mut worker = rig.worker(10);
    rig.publish_keyed("aa");
    assert_eq!(rig.counts(&mut worker), [(0, 1)]);
    rig.settle(&mut worker, 0, Outcome::Nack);
    assert_eq!(rig.offsets(&mut worker), NONE);
    rig.wait(1);
    assert_eq!(rig.counts(&mut worker), [(0, 2)]);
    rig.lose(worker);
    let mut worker = rig.worker(10);
    assert_eq!(rig.offsets(&mut worker), NONE);
    rig.wait(1);
    assert_eq!(rig.counts(&mut worker), [(0, 3)]);
}

#[test]
fn nothing_is_stolen_under_a_limit() {
    let mut rig =
        Rig::with_queue(false, |queue| (queue.max_in_flight, queue.steal_enabled) = (Some(Some(3)), Some(true)));
    let mut silent = rig.worker(10);
    rig.publish("$queue/q", 3);
    assert_eq!(rig.offsets(&mut silent), [0, 1, 2]);
    let mut idle = rig.worker(10);
    (0..29).for_each(|_| rig.wait(1));
    assert_eq!(rig.offsets(&mut idle), NONE);
}

#[test]
fn a_retry_that_waits_for_the_rate_does_not_keep_the_loader_busy() {
    let mut rig = Rig::with_queue(true, |queue| queue.rate_limit = per_hour(1));
    rig.publish_keyed("-a");
    let mut worker = rig.worker(1);
    assert_eq!(rig.offsets(&mut worker), [0]);
    rig.publish("$queue/other", 30);
    rig.settle(&mut worker, 0, Outcome::Nack);
    let polls = (0..100).take_while(|_| {
        rig.run();
        worker.poll_if_woken(rig.now)
    });
    assert!(polls.count() < 5);
}

#[test]
fn a_hung_worker_does_not_come_to_hold_every_place() {
    for is_per_key in [false, true] {
        let mut rig = Rig::with_queue(false, |queue| match is_per_key {
            true => queue.key_max_in_flight = Some(Some(2)),
            false => queue.max_in_flight = Some(Some(2)),
        });
        let (mut hung, mut healthy) = (rig.worker(10), rig.worker(10));
        let mut done = 0;
        for _ in 0..20 {
            rig.publish_keyed("a");
            rig.offsets(&mut hung);
            done += rig.work(&mut healthy, 9).len();
        }
        assert_eq!(done, 19);
    }
}
