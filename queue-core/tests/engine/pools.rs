//! Pools of healthy workers on the default settings, over many timings: what runs twice, and how work spreads.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use weir_model::{Delivery, Outcome, Time};

use crate::rig::{Member, Rig, properties, seeded};

const STEP_MS: u64 = 50;
const STEAL_INTERVAL_MS: u64 = 5000;
const MAX_JITTER_MS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
struct WorkerPlan {
    joins_at_ms: u64,
    concurrency: usize,
    prefetch: Option<u16>,
    by_command: bool,
}

const SEQUENTIAL: WorkerPlan = WorkerPlan { joins_at_ms: 0, concurrency: 1, prefetch: None, by_command: false };

struct Worker {
    plan: WorkerPlan,
    member: Member,
    waiting: VecDeque<Delivery>,
    /// Each job, with the time at which its ack reaches the broker.
    running: Vec<(Time, Delivery)>,
    runs: usize,
}

struct Run {
    runs_by_worker: Vec<usize>,
    duplicates: usize,
    took: Duration,
}

impl Worker {
    fn join(plan: WorkerPlan, rig: &mut Rig) -> Self {
        let prefetch = plan.prefetch.map(|prefetch| prefetch.to_string());
        let options = Vec::from_iter(prefetch.as_deref().map(|prefetch| ("prefetch", prefetch)));
        let member = if plan.by_command { rig.commander("$queue/q", &options) } else { rig.join("$queue/q", &options) };
        Self { plan, member, waiting: VecDeque::new(), running: Vec::new(), runs: 0 }
    }

    fn step(&mut self, rig: &mut Rig, next_length_ms: &mut impl FnMut() -> u64) {
        let now = rig.now;
        for (_, done) in self.running.extract_if(.., |(ends, _)| *ends <= now) {
            if self.plan.by_command {
                let all = properties(&done);
                rig.command("$queue/q/$ack", &["message-id", "group-id", "receipt"].map(|it| (it, &*all[it]))).unwrap();
            } else {
                self.member.consumer.settle(done.ack_token(), Outcome::Ack);
            }
        }
        self.member.poll(now);
        self.waiting.extend(self.member.inbox.drain(..));
        while self.running.len() < self.plan.concurrency
            && let Some(job) = self.waiting.pop_front()
        {
            self.running.push((now + Duration::from_millis(next_length_ms()), job));
            self.runs += 1;
        }
    }
}

/// Runs until every worker has finished all that it was sent. `bursts` says when how many jobs are published, and each
/// run of a job takes the next of `lengths_ms`.
fn run(plans: &[WorkerPlan], bursts: &[(u64, usize)], lengths_ms: &[u64]) -> Run {
    let (mut rig, mut workers, mut lengths) = (Rig::on_defaults(), Vec::new(), lengths_ms.iter().cycle());
    let last_burst = bursts.iter().map(|&(at, _)| at).max().unwrap();
    for ms in (0..3_600_000).step_by(STEP_MS as usize) {
        let is_now = |at: u64| at / STEP_MS * STEP_MS == ms;
        bursts.iter().filter(|&&(at, _)| is_now(at)).for_each(|&(_, count)| rig.publish("$queue/q", count));
        workers.extend(plans.iter().filter(|it| is_now(it.joins_at_ms)).map(|&plan| Worker::join(plan, &mut rig)));
        workers.iter_mut().for_each(|worker| worker.step(&mut rig, &mut || *lengths.next().unwrap()));
        if ms >= last_burst && workers.iter().all(|worker| worker.running.is_empty()) && rig.held("q") == 0 {
            assert_eq!(rig.held("q.dlq"), 0);
            let runs_by_worker = Vec::from_iter(workers.iter().map(|worker| worker.runs));
            let duplicates = runs_by_worker.iter().sum::<usize>() - bursts.iter().map(|it| it.1).sum::<usize>();
            return Run { runs_by_worker, duplicates, took: Duration::from_millis(ms) };
        }
        rig.now = rig.now + Duration::from_millis(STEP_MS);
        rig.run();
    }
    panic!("the jobs were not done in an hour");
}

fn plans() -> impl Strategy<Value = Vec<WorkerPlan>> {
    let plan = (0..20_000u64, prop_oneof![Just(1), 2..9usize], prop::option::of(1..40u16), any::<bool>());
    let plan = plan.prop_map(|(joins_at_ms, concurrency, prefetch, by_command)| WorkerPlan {
        joins_at_ms,
        concurrency,
        prefetch,
        by_command,
    });
    prop::collection::vec(plan, 2..6)
}

fn bursts() -> impl Strategy<Value = Vec<(u64, usize)>> {
    prop::collection::vec((0..40_000u64, 1..25usize), 1..4)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn jobs_of_up_to_the_steal_interval_never_run_twice(
        plans in plans(),
        bursts in bursts(),
        lengths in prop::collection::vec(
            prop_oneof![0..STEAL_INTERVAL_MS, STEAL_INTERVAL_MS..=STEAL_INTERVAL_MS + MAX_JITTER_MS],
            1..8,
        ),
    ) {
        prop_assert_eq!(run(&plans, &bursts, &lengths).duplicates, 0);
    }

    #[test]
    fn longer_jobs_run_twice_at_most_once_for_each_member(
        plans in plans(),
        bursts in bursts(),
        lengths in prop::collection::vec(prop_oneof![1 => 0..STEAL_INTERVAL_MS, 3 => STEAL_INTERVAL_MS..22_000], 1..8),
    ) {
        prop_assert!(run(&plans, &bursts, &lengths).duplicates <= plans.len());
    }
}

#[test]
fn a_second_worker_shares_the_backlog_of_a_slow_one() {
    for (length_ms, by_command) in [(1000, false), (1000, true), (5000, true), (20_000, false)] {
        let first = WorkerPlan { by_command, ..SEQUENTIAL };
        let outcome = run(&[first, WorkerPlan { joins_at_ms: 2 * length_ms, ..first }], &[(0, 30)], &[length_ms]);
        assert_eq!(outcome.duplicates, 0);
        assert!(outcome.runs_by_worker.iter().all(|&runs| runs >= 13), "{:?}", outcome.runs_by_worker);
    }
}

#[test]
fn a_slow_worker_does_not_keep_jobs_from_a_fast_one() {
    let outcome = run(&[SEQUENTIAL, WorkerPlan { concurrency: 20, ..SEQUENTIAL }], &[(0, 400)], &[2000]);
    // Together they can finish 21 jobs in two seconds.
    assert!(outcome.took < Duration::from_secs(50), "{:?}", outcome.took);
}

#[test]
fn a_worker_that_runs_many_slow_jobs_at_once_is_kept_busy() {
    let worker = WorkerPlan { concurrency: 100, by_command: true, ..SEQUENTIAL };
    for lengths_ms in [&[4000][..], &[10_000], &[500, 4100, 2300, 5000, 1200, 3400, 2900]] {
        let mean = Duration::from_millis(lengths_ms.iter().sum::<u64>() / lengths_ms.len() as u64);
        // At full speed, 500 jobs take five times as long as one.
        let [first, all] = [500, 1000].map(|jobs| run(&[worker], &[(0, jobs)], lengths_ms).took);
        assert!(first < 18 * mean && all - first < 6 * mean, "{lengths_ms:?}: {first:?}, {all:?}");
    }
}

#[test]
fn a_concurrent_worker_is_kept_busy_when_its_jobs_get_longer() {
    let worker = WorkerPlan { concurrency: 100, by_command: true, ..SEQUENTIAL };
    // The lengths vary, so that the worker is never left without a job.
    let lengths_ms = Vec::from_iter((0..1600).map(|job| if job < 1000 { 100 } else { 2900 } + job % 5 * 50));
    let [quick, all] = [1000, 1600].map(|jobs| run(&[worker], &[(0, jobs)], &lengths_ms).took);
    // At full speed, the long jobs take 18 seconds.
    assert!(all - quick < Duration::from_secs(30), "{quick:?}, {all:?}");
}
