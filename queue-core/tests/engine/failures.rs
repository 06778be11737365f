//! What counts towards `max_delivery_count`, and how failed messages are retried.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_core::Settings;
use weir_model::{AckSupport, Outcome};

use crate::rig::{Member, NONE, Rig, properties, tiny_storage};

const WORKERS: (&str, &str) = ("consumer-group", "workers");

fn dead_letters(rig: &mut Rig, property: &str) -> Vec<Option<String>> {
    let mut reader = rig.join("$queue/q.dlq", &[("stream-offset", "first")]);
    rig.deliveries(&mut reader).iter().map(|letter| properties(letter).remove(property)).collect()
}

/// A member like `mosquitto_sub` with a group.
fn printer(rig: &mut Rig) -> Member {
    let member = rig.try_join("$queue/q", &[WORKERS], |it| {
        (it.ack_support, it.settles_by_command, it.may_only_read) = (AckSupport::Arrival, true, true);
    });
    member.unwrap()
}

fn holding(rig: &mut Rig, count: u16) -> Member {
    let mut worker = rig.worker(count);
    rig.publish("$queue/q", count.into());
    assert_eq!(rig.offsets(&mut worker).len(), count.into());
    worker
}

#[test]
fn a_member_that_never_settles_gets_each_job_exactly_as_often_as_the_limit() {
    let joins: [fn(&mut Rig) -> Member; 4] = [
        printer,
        |rig| rig.commander("$queue/q", &[WORKERS]),
        |rig| rig.commander("$queue/q", &[WORKERS, ("prefetch", "20")]),
        |rig| rig.join("$queue/q", &[WORKERS]),
    ];
    for join in joins {
        let mut rig = Rig::on_defaults();
        let (mut member, mut deliveries) = (join(&mut rig), BTreeMap::new());
        for second in 0..600 {
            rig.publish("$queue/q", usize::from(second < 50));
            rig.offsets(&mut member).into_iter().for_each(|offset| *deliveries.entry(offset).or_insert(0) += 1);
            rig.wait(1);
        }
        assert_eq!(deliveries, (0..50).map(|offset| (offset, 5)).collect());
        assert_eq!((rig.held("q"), rig.held("q.dlq")), (0, 50));
    }
}

#[test]
fn a_tool_that_only_prints_gets_new_messages_at_once_while_old_ones_are_retried() {
    let mut rig = Rig::on_defaults();
    let killed = holding(&mut rig, 10);
    rig.lose(killed);
    let mut tool = printer(&mut rig);
    assert_eq!(rig.offsets(&mut tool), Vec::from_iter(0..10));
    rig.command("$queue/q/$ack", &[("message-id", "q:3"), ("group-id", "workers")]).unwrap();
    for offset in 10..100 {
        rig.wait(3);
        rig.publish("$queue/q", 1);
        assert!(rig.offsets(&mut tool).contains(&offset), "{offset}");
    }
}

#[test]
fn only_the_job_that_kills_its_worker_becomes_a_dead_letter() {
    for (limit, restarts_broker) in [(5, false), (2, false), (2, true)] {
        let mut rig = Rig::with(|settings| {
            *settings = Settings::default();
            settings.defaults.max_delivery_count = limit;
            tiny_storage(settings);
        });
        rig.publish("$queue/q", 40);
        let (mut worker, mut crashes) = (rig.worker(8), 0);
        for _ in 0..100 {
            let held = rig.offsets(&mut worker);
            if held.contains(&3) {
                crashes += 1;
                rig.lose(worker);
                if restarts_broker {
                    rig.publish("$queue/other", 60);
                    rig.crash();
                }
                worker = rig.worker(8);
            } else {
                held.into_iter().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
            }
            rig.wait(1);
        }
        assert_eq!((crashes, rig.held("q")), (limit, 0));
        assert_eq!(dead_letters(&mut rig, "dead-letter-offset"), [Some("3".into())]);
    }
}

#[test]
fn what_a_silent_member_held_is_retried_together_by_another() {
    let mut rig = Rig::new();
    let mut hung = rig.commander("$queue/q", &[WORKERS]);
    rig.publish("$queue/q", 3);
    rig.deliveries(&mut hung);
    let mut other = rig.worker(9);
    rig.wait(30);
    assert_eq!((rig.counts(&mut other), rig.counts(&mut hung)), (vec![(0, 2), (1, 2), (2, 2)], vec![]));
}

#[test]
fn a_member_holds_one_suspect_at_a_time_and_other_jobs_beside_it() {
    let mut rig = Rig::new();
    let first = holding(&mut rig, 3);
    rig.lose(first);
    rig.publish("$queue/q", 3);
    let mut second = rig.worker(5);
    assert_eq!(rig.offsets(&mut second), [0, 1, 2, 3, 4]);
    rig.lose(second);
    let mut third = rig.worker(9);
    assert_eq!(rig.counts(&mut third), [(0, 3), (3, 2), (4, 2), (5, 1)]);
    rig.settle(&mut third, 3, Outcome::Ack);
    assert_eq!(rig.offsets(&mut third), NONE);
    rig.settle(&mut third, 0, Outcome::Ack);
    assert_eq!(rig.offsets(&mut third), [1]);
}

#[test]
fn a_member_with_an_extended_lease_is_not_drained() {
    for extends_first in [true, false] {
        let mut rig = Rig::with(|settings| settings.defaults.max_delivery_count = 2);
        let (dying, mut busy) = (holding(&mut rig, 1), holding(&mut rig, 2));
        let extend = |rig: &mut Rig| rig.command("$queue/q/$extend", &[("message-id", "q:1"), ("group-id", "workers")]);
        extends_first.then(|| extend(&mut rig).unwrap());
        rig.lose(dying);
        rig.publish("$queue/q", 1);
        rig.settle(&mut busy, 2, Outcome::Ack);
        (!extends_first).then(|| extend(&mut rig).unwrap());
        assert_eq!(rig.offsets(&mut busy), [3]);
    }
}

#[test]
fn hung_jobs_in_the_only_worker_do_not_hold_up_healthy_ones() {
    let mut rig = Rig::on_defaults();
    let mut worker = rig.commander("$queue/q", &[WORKERS]);
    let work = |rig: &mut Rig, worker: &mut Member| {
        let mut done = 0;
        while let healthy = Vec::from_iter(rig.offsets(worker).into_iter().filter(|&offset| offset >= 3))
            && !healthy.is_empty()
        {
            done += healthy.len();
            for id in healthy.iter().map(|offset| format!("q:{offset}")) {
                rig.command("$queue/q/$ack", &[("message-id", &id), ("group-id", "workers")]).unwrap();
            }
        }
        done
    };
    rig.publish("$queue/q", 4);
    assert_eq!(work(&mut rig, &mut worker), 1);
    for _ in 0..3 {
        rig.wait(35);
        work(&mut rig, &mut worker);
        rig.publish("$queue/q", 100);
        assert_eq!(work(&mut rig, &mut worker), 100);
    }
}

#[test]
fn a_job_that_workers_keep_leaving_on_lets_the_others_pass_and_is_no_dead_letter() {
    for prefetch in [1, 9] {
        let mut rig = Rig::on_defaults();
        rig.publish("$queue/q", 3);
        for _ in 0..5 {
            let mut crashing = rig.worker(prefetch);
            assert_eq!(rig.offsets(&mut crashing)[0], 0);
            rig.leave(crashing);
        }
        let mut worker = rig.worker(9);
        assert_eq!(rig.offsets(&mut worker), [1, 2]);
        (1..3).for_each(|offset| rig.settle(&mut worker, offset, Outcome::Ack));
        for backoff in [1, 2, 4] {
            rig.wait(backoff);
            assert_eq!(rig.offsets(&mut worker), NONE);
            rig.wait(1);
            assert_eq!(rig.offsets(&mut worker), [0]);
            rig.leave(worker);
            worker = rig.worker(9);
        }
    }
}

#[test]
fn a_buffer_that_is_nacked_around_a_cancel_has_not_failed() {
    let mut rig = Rig::with(|settings| settings.defaults.max_delivery_count = 3);
    rig.publish("$queue/q", 3);
    for restart in 0..8 {
        let mut worker = rig.worker(9);
        assert_eq!(rig.offsets(&mut worker), [0, 1, 2]);
        [1, 2, 1].into_iter().for_each(|offset| rig.settle(&mut worker, offset, Outcome::Nack));
        if restart % 2 == 0 {
            worker.consumer.cancel(rig.now);
            rig.settle(&mut worker, 0, Outcome::Release);
        }
        rig.leave(worker);
        rig.crash();
    }
    assert_eq!(rig.held("q.dlq"), 0);
}

#[test]
fn a_nack_of_the_oldest_job_or_well_before_leaving_stays_a_failure() {
    for (nacked, seconds) in [(0, 0), (1, 2)] {
        let mut rig = Rig::with(|settings| settings.defaults.max_delivery_count = 2);
        rig.publish("$queue/q", 2);
        for _ in 0..2 {
            let mut worker = rig.worker(9);
            rig.deliveries(&mut worker);
            rig.settle(&mut worker, nacked, Outcome::Nack);
            rig.wait(seconds);
            rig.leave(worker);
        }
        assert_eq!(dead_letters(&mut rig, "dead-letter-offset"), [Some(nacked.to_string())]);
    }
}

#[test]
fn one_busy_member_is_drained_for_a_last_attempt_while_the_others_go_on() {
    let mut rig = Rig::with(|settings| settings.defaults.max_delivery_count = 2);
    let (dying, mut light, mut heavy) = (holding(&mut rig, 1), holding(&mut rig, 2), holding(&mut rig, 4));
    rig.publish("$queue/q", 10);
    rig.lose(dying);
    rig.settle(&mut light, 1, Outcome::Ack);
    rig.settle(&mut heavy, 3, Outcome::Ack);
    assert_eq!((rig.offsets(&mut light), rig.offsets(&mut heavy)), (vec![], vec![7]));
    rig.settle(&mut light, 2, Outcome::Ack);
    assert_eq!(rig.offsets(&mut light), [0]);
    rig.settle(&mut light, 0, Outcome::Ack);
    assert_eq!(rig.offsets(&mut light), [8, 9]);
}

#[test]
fn a_job_that_times_out_by_itself_holds_up_no_other() {
    let mut rig = Rig::new();
    let mut worker = rig.join("$queue/q", &[WORKERS]);
    rig.publish("$queue/q", 2);
    rig.deliveries(&mut worker);
    rig.settle(&mut worker, 1, Outcome::Ack);
    rig.wait(30);
    rig.publish("$queue/q", 1);
    assert_eq!(rig.counts(&mut worker), [(0, 2), (2, 1)]);
}

#[test]
fn leaving_in_good_order_is_no_failure_and_being_lost_is() {
    let mut rig = Rig::with(|settings| settings.defaults.max_delivery_count = 1);
    let left = holding(&mut rig, 2);
    rig.leave(left);
    for is_lost in [true, false] {
        let mut cancelled = rig.worker(2);
        assert_eq!(rig.offsets(&mut cancelled), [0, 1]);
        cancelled.consumer.cancel(rig.now);
        if is_lost { rig.lose(cancelled) } else { rig.wait(30) }
    }
    let mut replaced = rig.worker(2);
    assert_eq!(rig.counts(&mut replaced), [(0, 4), (1, 4)]);
    replaced.consumer.retire(rig.now);
    rig.lose(replaced);
    assert_eq!(rig.held("q.dlq"), 2);
}

#[test]
fn a_delivery_limit_counts_a_plain_consumers_close_as_rabbitmq_does() {
    let mut rig = Rig::on_defaults();
    rig.declare("q", &[("x-queue-type", "quorum"), ("x-delivery-limit", "1")]).unwrap();
    rig.publish("q", 3);
    for expected in [&[0, 1, 2][..], &[0, 1, 2], &[]] {
        let mut plain = rig.join("q", &[]);
        assert_eq!(rig.offsets(&mut plain), expected);
        rig.leave(plain);
    }
}

#[test]
fn the_first_retry_is_immediate_and_later_ones_back_off_except_for_a_plain_consumer() {
    for (address, waits_ms) in [("$queue/q", [0, 1000, 2000, 4000]), ("q", [0; 4])] {
        let mut rig = Rig::on_defaults();
        rig.publish("$queue/q", 1);
        let mut worker = rig.join(address, &[]);
        rig.deliveries(&mut worker);
        for wait_ms in waits_ms {
            let failed_at = rig.now;
            rig.settle(&mut worker, 0, Outcome::Nack);
            while rig.offsets(&mut worker) == NONE && rig.now.since(failed_at).as_secs() < 9 {
                rig.now = rig.now + Duration::from_millis(1);
            }
            let waited = rig.now.since(failed_at).as_millis();
            assert!((wait_ms..=wait_ms + wait_ms / 4).contains(&waited), "{address}: {waited} ms");
        }
    }
}

#[test]
fn a_dead_letter_has_the_last_reason_that_was_given_even_before_a_restart() {
    for (checkpoints, last, cause) in
        [(false, "$nack", "max-deliveries"), (true, "$nack", "max-deliveries"), (true, "$reject", "rejected")]
    {
        let mut rig = Rig::with(|settings| {
            settings.defaults.max_delivery_count = 3;
            checkpoints.then(|| tiny_storage(settings));
        });
        rig.publish("$queue/q", 1);
        let long = "é".repeat(200);
        for (verb, reason) in [("$nack", Some("first")), ("$nack", Some(&*long)), (last, None)] {
            rig.publish("$queue/other", 60);
            rig.crash();
            let mut worker = rig.commander("$queue/q", &[WORKERS]);
            assert_eq!(rig.offsets(&mut worker), [0]);
            let ids = [("message-id", "q:0"), ("group-id", "workers")];
            let headers = Vec::from_iter(ids.into_iter().chain(reason.map(|reason| ("reason", reason))));
            worker.window = 0;
            worker.poll(rig.now);
            rig.command(&format!("$queue/q/{verb}"), &headers).unwrap();
        }
        assert_eq!(dead_letters(&mut rig, "dead-letter-reason"), [Some(cause.into())]);
        assert_eq!(dead_letters(&mut rig, "dead-letter-detail"), [Some("é".repeat(128))]);
    }
}
