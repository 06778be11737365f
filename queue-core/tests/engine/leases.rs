//! Visibility timeouts, failures and late settlement.

use std::task::Waker;
use std::time::Duration;

use weir_model::{LeaveReason, Outcome, QueueName};

use crate::rig::{Member, NONE, Rig, tiny_storage};

const WORKERS: (&str, &str) = ("consumer-group", "workers");

fn strict() -> Rig {
    Rig::with(|settings| settings.defaults.max_delivery_count = 1)
}

/// A worker that has been delivered `count` messages.
fn busy_worker(rig: &mut Rig, count: u16) -> Member {
    let mut worker = rig.worker(count);
    rig.publish("$queue/q", count.into());
    assert_eq!(rig.offsets(&mut worker).len(), count.into());
    worker
}

#[test]
fn an_expired_lease_goes_to_another_member_ahead_of_new_messages() {
    let mut rig = Rig::new();
    let _stuck = busy_worker(&mut rig, 1);
    let mut other = rig.worker(9);
    rig.wait(29);
    assert_eq!(rig.offsets(&mut other), NONE);
    other.window = 0;
    other.poll(rig.now);
    rig.publish("$queue/q", 1);
    rig.wait(1);
    other.window = 9;
    other.poll(rig.now);
    assert_eq!(rig.counts(&mut other), [(0, 2), (1, 1)]);
}

#[test]
fn a_member_may_choose_its_own_timeout() {
    let mut rig = Rig::new();
    let mut member = rig.commander("$queue/q", &[("visibility-timeout", "2s")]);
    rig.publish("$queue/q", 1);
    assert_eq!(rig.counts(&mut member), [(0, 1)]);
    rig.wait(2);
    assert_eq!(rig.counts(&mut member), [(0, 2)]);
}

#[test]
fn a_nack_goes_to_another_member_if_one_has_room() {
    let mut rig = Rig::new();
    let (mut first, mut second) = (rig.worker(9), rig.worker(1));
    rig.publish("$queue/q", 2);
    assert_eq!((rig.offsets(&mut first), rig.offsets(&mut second)), (vec![0], vec![1]));
    rig.settle(&mut first, 0, Outcome::Nack);
    assert_eq!(rig.counts(&mut first), [(0, 2)]);
    rig.settle(&mut second, 1, Outcome::Ack);
    rig.settle(&mut first, 0, Outcome::Nack);
    assert_eq!((rig.counts(&mut first), rig.counts(&mut second)), (vec![], vec![(0, 3)]));
}

#[test]
fn a_release_raises_the_delivery_count_but_not_the_attempts() {
    let mut rig = Rig::new();
    let mut worker = busy_worker(&mut rig, 1);
    for (outcome, expected) in [(Outcome::Release, (2, 0)), (Outcome::Nack, (3, 1))] {
        rig.settle(&mut worker, 0, outcome);
        let delivery = rig.deliveries(&mut worker).remove(0);
        assert_eq!((delivery.count(), delivery.earlier_attempts()), expected);
    }
}

#[test]
fn ten_slow_jobs_under_one_prefetch_use_up_no_retries() {
    let mut rig = strict();
    let mut worker = busy_worker(&mut rig, 10);
    for offset in 0..10 {
        rig.wait(29);
        rig.settle(&mut worker, offset, Outcome::Ack);
        assert_eq!(rig.offsets(&mut worker), NONE);
    }
    assert_eq!((rig.held("q"), rig.held("q.dlq")), (0, 0));
}

#[test]
fn settling_a_later_message_does_not_renew_an_earlier_one() {
    let mut rig = Rig::new();
    let mut worker = busy_worker(&mut rig, 3);
    rig.wait(20);
    rig.settle(&mut worker, 1, Outcome::Ack);
    let mut other = rig.worker(9);
    rig.wait(10);
    assert_eq!(rig.offsets(&mut other), [0]);
    rig.settle(&mut other, 0, Outcome::Ack);
    rig.wait(19);
    assert_eq!(rig.offsets(&mut other), NONE);
    rig.wait(1);
    assert_eq!(rig.offsets(&mut other), [2]);
}

#[test]
fn the_brokers_own_stop_or_crash_is_no_failure() {
    let mut rig = strict();
    busy_worker(&mut rig, 1).consumer.close(rig.now, LeaveReason::BrokerStopping);
    rig.run();
    let mut members = Vec::new();
    for count in [2, 3] {
        rig.crash();
        let mut worker = rig.worker(1);
        assert_eq!(rig.counts(&mut worker), [(0, count)]);
        members.push(worker);
    }
}

#[test]
fn a_late_ack_counts_and_a_late_nack_or_reject_does_not() {
    for (late, held) in [(Outcome::Ack, 0), (Outcome::Nack, 1), (Outcome::Reject(None), 1)] {
        let mut rig = Rig::new();
        let mut slow = busy_worker(&mut rig, 1);
        let mut other = rig.worker(1);
        rig.wait(30);
        assert_eq!(rig.offsets(&mut other), [0]);
        rig.settle(&mut slow, 0, late);
        assert_eq!((rig.held("q"), rig.held("q.dlq"), rig.offsets(&mut slow)), (held, 0, vec![]));
    }
}

#[test]
fn a_late_ack_withdraws_a_redelivery_that_has_not_gone_out() {
    let mut rig = Rig::new();
    let mut slow = busy_worker(&mut rig, 1);
    let mut other = rig.worker(1);
    rig.wait(30);
    rig.settle(&mut slow, 0, Outcome::Ack);
    assert_eq!(rig.offsets(&mut other), NONE);
}

#[test]
fn an_expired_delivery_keeps_its_slot_only_where_the_protocol_settles() {
    let mut rig = Rig::new();
    let mut by_command = rig.commander("$queue/q", &[("prefetch", "1")]);
    let mut by_protocol = busy_worker(&mut rig, 1);
    rig.deliveries(&mut by_command);
    rig.wait(30);
    assert_eq!((rig.offsets(&mut by_command), rig.offsets(&mut by_protocol)), (vec![0], vec![]));
    rig.settle(&mut by_protocol, 0, Outcome::Nack);
    assert_eq!(rig.counts(&mut by_protocol), [(0, 2)]);
}

#[test]
fn after_a_cancel_deliveries_can_still_be_settled() {
    let mut rig = Rig::new();
    let mut worker = busy_worker(&mut rig, 1);
    worker.consumer.cancel(rig.now);
    rig.publish("$queue/q", 1);
    assert!(!worker.consumer.is_finished());
    rig.settle(&mut worker, 0, Outcome::Ack);
    assert!(worker.consumer.is_finished());
    assert_eq!((rig.offsets(&mut worker), rig.held("q")), (vec![], 1));
}

#[test]
fn only_a_member_that_let_a_lease_expire_can_go_stale() {
    let mut rig = Rig::new();
    let mut worker = busy_worker(&mut rig, 1);
    assert_eq!(worker.consumer.consumer_timeout(), None);
    rig.wait(30);
    rig.deliveries(&mut worker);
    assert_eq!(worker.consumer.consumer_timeout(), Some(Duration::from_secs(120)));
    rig.settle(&mut worker, 0, Outcome::Ack);
    assert_eq!(worker.consumer.consumer_timeout(), None);
}

#[test]
fn a_plain_consumer_has_no_timeout_limit_or_dead_letters() {
    let mut rig = strict();
    rig.publish("$queue/q", 1);
    let mut plain = rig.join("q", &[]);
    rig.deliveries(&mut plain);
    rig.wait(24 * 3600);
    assert_eq!(rig.offsets(&mut plain), NONE);
    rig.settle(&mut plain, 0, Outcome::Nack);
    assert_eq!(rig.counts(&mut plain), [(0, 2)]);
    rig.settle(&mut plain, 0, Outcome::Reject(None));
    rig.leave(plain);
    assert_eq!((rig.held("q"), rig.held("q.dlq")), (0, 0));
}

#[test]
fn a_queues_own_settings_reach_its_plain_consumers() {
    let mut rig = Rig::with(|settings| {
        let own = settings.virtual_host("/").queues.entry(QueueName::new("q").unwrap()).or_default();
        (own.visibility_timeout, own.max_delivery_count) = (Some(Duration::from_secs(3)), Some(1));
    });
    let mut plain = rig.join("q", &[]);
    rig.publish("q", 1);
    rig.deliveries(&mut plain);
    rig.wait(3);
    assert_eq!(rig.held("q.dlq"), 1);
}

#[test]
fn an_arrival_settles_only_with_auto_ack() {
    for (mode, held) in [("manual", 1), ("auto", 0)] {
        let mut rig = Rig::new();
        let mut member = rig.commander("$queue/q", &[WORKERS, ("ack-mode", mode)]);
        rig.publish("$queue/q", 1);
        rig.deliveries(&mut member);
        rig.settle(&mut member, 0, Outcome::Ack);
        assert_eq!(rig.held("q"), held);
    }
}

#[test]
fn stuck_messages_whose_leases_are_out_of_step_still_end_as_dead_letters() {
    let mut rig = Rig::new();
    let mut member = rig.commander("$queue/q", &[WORKERS]);
    for round in 0..100 {
        rig.publish("$queue/q", usize::from(round < 2));
        rig.deliveries(&mut member);
        rig.wait(10);
    }
    assert_eq!((rig.held("q"), rig.held("q.dlq")), (0, 2));
}

#[test]
fn what_a_member_without_a_prefetch_limit_gives_back_stays_on_disk() {
    let mut rig = Rig::with(tiny_storage);
    rig.publish("$queue/q", 500);
    let mut greedy = rig.join("q", &[]);
    assert_eq!(rig.offsets(&mut greedy).len(), 500);
    rig.leave(greedy);

    // While the disk cannot be read, only a body that was kept in memory could be delivered.
    rig.disk.fail_after(Some(0));
    let mut next = rig.join("q", &[]);
    rig.workers.loaders[0].step(rig.now, Waker::noop()).unwrap();
    next.poll(rig.now);
    assert_eq!(next.inbox.len(), 0);
    rig.disk.fail_after(None);
    rig.wait(5);
    assert_eq!(rig.offsets(&mut next), Vec::from_iter(0..500));
}
