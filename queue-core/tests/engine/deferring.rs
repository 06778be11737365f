//! `$defer` hands a job back without counting a failure.

use std::time::Duration;

use weir_model::Outcome;

use crate::admin::both_rigs;
use crate::rig::{NONE, Rig};

const DEFER: &str = "$queue/q/$defer";
const FOR_A_MINUTE: [(&str, &str); 3] = [("message-id", "q:0"), ("group-id", "workers"), ("delay", "1m")];

#[test]
fn a_job_may_be_deferred_any_number_of_times_and_through_a_crash() {
    for mut rig in both_rigs() {
        rig.publish_job(&[]);
        let mut worker = rig.commander("$queue/q", &[("consumer-group", "workers")]);
        for round in 0..10 {
            assert_eq!(rig.counts(&mut worker), [(0, 1)]);
            rig.command(DEFER, &FOR_A_MINUTE).unwrap();
            if round % 2 == 0 {
                rig.crash();
                worker = rig.commander("$queue/q", &[("consumer-group", "workers")]);
            }
            rig.wait(59);
            assert_eq!(rig.offsets(&mut worker), NONE);
            rig.wait(2);
        }
        assert_eq!(rig.held("q.dlq"), 0);
    }
}

#[test]
fn settling_a_deferred_delivery_only_frees_its_prefetch_slot() {
    for outcome in [Outcome::Ack, Outcome::Nack, Outcome::Reject(None)] {
        let mut rig = Rig::new();
        rig.publish("$queue/q", 2);
        let mut worker = rig.worker(1);
        assert_eq!(rig.offsets(&mut worker), [0]);
        rig.command(DEFER, &FOR_A_MINUTE).unwrap();
        rig.settle(&mut worker, 0, outcome);
        assert_eq!(rig.work(&mut worker, 9), "job");
        rig.wait(61);
        assert_eq!(rig.counts(&mut worker), [(0, 1)]);
    }
}

#[test]
fn a_deferral_needs_a_valid_delay() {
    let mut rig = Rig::new();
    rig.publish_job(&[]);
    assert!(rig.command(DEFER, &FOR_A_MINUTE[..2]).unwrap_err().to_string().ends_with("needs the property delay"));
    assert!(rig.command(DEFER, &[("delay", "soon")]).unwrap_err().to_string().starts_with("bad delay"));
}

#[test]
fn a_key_whose_jobs_are_all_deferred_is_stopped_before_it_stops_the_group() {
    let mut rig = Rig::new();
    rig.receipts(&vec![("$queue/q", &[("fairness-key", "a")][..]); 101_000]);
    let (mut worker, mut deferred) = (rig.worker(500), 0);
    while let deliveries = rig.deliveries(&mut worker)
        && !deliveries.is_empty()
    {
        deferred += deliveries.len();
        deliveries
            .iter()
            .for_each(|it| worker.consumer.settle(it.ack_token(), Outcome::Defer(Duration::from_hours(1))));
        worker.poll(rig.now);
    }
    assert!((100_000..=100_500).contains(&deferred), "{deferred}");
    rig.publish_keyed("ab");
    assert_eq!(rig.work(&mut worker, 9), "b");
}
