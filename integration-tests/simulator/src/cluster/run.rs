//! The phases of a cluster's run: faults, healing, draining, a last power loss everywhere, and draining again.

use weir_cluster::{AdminCommand, NodeId, VerificationResult};

use super::SimCluster;
use super::faults::FaultInjector;
use super::membership::OperatorTask;
use crate::rng::{Odds, Rng};
use crate::run::{drain, drain_after_faults};
use crate::scenario::FaultRates;
use crate::scheduler::Scheduler;
use crate::{Counter, run_record};

/// A cluster takes more steps than a single node for the same work.
const STEPS_FACTOR: u64 = 3;
/// A request has reached the leader, and its answer has come back, within this time unless it waits for a commit.
const ROUND_TRIP_MS: u64 = 8;
const TURNS_PER_TICK: usize = 50;
/// Without faults, whatever the run waits for happens within this time.
const PATIENCE_MS: u64 = 120_000;

struct ClusterRun {
    scheduler: Scheduler,
    cluster: SimCluster,
}

pub(crate) fn run(seed: u64) {
    let scheduler = Scheduler::new(seed);
    scheduler.state().oracle.is_cluster = true;
    let cluster = SimCluster::new(Rng::new(scheduler.state().rng.next_u64()));
    let mut run = ClusterRun { scheduler: scheduler.clone(), cluster };
    let mut faults = FaultInjector::new(&mut run.cluster.rng);
    run.with_faults(&mut faults);

    scheduler.state().end_faults();
    run.cluster.heal();
    run.wait_until("every node is ready", |run| {
        !faults.finish_stops(&mut run.cluster, &mut run.scheduler.state()) && run.cluster.is_whole()
    });
    run.compare_replicas();
    drain_after_faults(&scheduler, &mut run.machines());

    // Anything that is delivered after this is a settled message that has come back.
    run.wait_until("the clients have left", |run| {
        let mut state = run.scheduler.state();
        run.cluster.machines.keys().for_each(|&id| state.shut_down_sessions(Some(id)));
        state.nodes.values().all(|node| node.uplink.clients() == 0) && state.is_served()
    });
    run.cluster.leadership.is_stopping = true;
    run.wait_until("the leader has stopped", |run| run.cluster.leadership.node().is_none());
    (1..=run.cluster.machines.len() as NodeId).for_each(|id| run.cluster.cut_power(id, &mut scheduler.state()));
    run.cluster.leadership.is_stopping = false;
    run.cluster.heal();
    drain(&scheduler, &mut run.machines());
    scheduler.state().check_gaps_told();
    scheduler.state().oracle.check_retained_arrived();
    run.compare_replicas();
    scheduler.state().end_incarnation(false);
}

impl ClusterRun {
    fn with_faults(&mut self, faults: &mut FaultInjector) {
        let (steps, rates) = {
            let state = &mut *self.scheduler.state();
            let rates = FaultRates::only_pauses(Odds(state.scenario.faults.pause.0 * 4));
            (state.faults, state.scenario.pace_ms) = (Some(rates), self.cluster.rng.pick(&[20, 60, 200]));
            (state.scenario.steps * STEPS_FACTOR, rates)
        };
        for _ in 0..steps {
            faults.inject(&mut self.cluster, &mut self.scheduler.state());
            self.scheduler.state().inject_faults(&rates);
            self.pass(0);
            if self.scheduler.state().broker.is_none() {
                self.pass(self.cluster.quiet_tick_ms() * 2);
            }
            self.scheduler.step();
            // A commit takes a few milliseconds.
            let ms = self.cluster.rng.coin_flip().into();
            self.pass(ms);
        }
    }

    fn pass(&mut self, ms: u64) {
        let state = &mut *self.scheduler.state();
        state.advance_clock(ms);
        self.cluster.catch_up(state);
    }

    /// Lets the machines catch up, and lets time pass while the clients wait for a leader or for a commit. The function
    /// returns whether they do.
    fn machines(&mut self) -> impl FnMut() -> bool {
        let (mut idle_at, mut busy_at) = (self.cluster.now, self.cluster.now);
        move || {
            let was_behind = self.cluster.now < self.scheduler.state().elapsed_ms;
            self.pass(0);
            let state = self.scheduler.state();
            let engine = state.broker.as_ref().map(|broker| &broker.engine);
            if was_behind || !state.is_served() || engine.is_some_and(|it| it.committed() < it.appended()) {
                busy_at = state.elapsed_ms;
            }
            let is_busy = state.elapsed_ms < busy_at.max(state.last_turn_ms) + ROUND_TRIP_MS;
            let ms = engine.map_or(self.cluster.quiet_tick_ms(), |_| is_busy.into());
            drop(state);
            idle_at = if was_behind || ms == 0 { self.cluster.now } else { idle_at };
            check!(Drains, self.cluster.now - idle_at < PATIENCE_MS, "the cluster has no leader that commits");
            self.pass(ms);
            was_behind || ms > 0
        }
    }

    fn wait_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.cluster.now + PATIENCE_MS;
        while !is_done(self) {
            check!(Drains, self.cluster.now < deadline, "it never happens that {what}");
            _ = (0..TURNS_PER_TICK).all(|_| self.scheduler.run_everyone());
            self.pass(self.cluster.quiet_tick_ms());
        }
    }

    /// Has every node compute a digest from its own files. A difference is logged, which fails the run.
    fn compare_replicas(&mut self) {
        let mut has_asked = false;
        self.wait_until("all replicas are found to be the same", |ClusterRun { cluster, .. }| {
            let leader = cluster.leadership.node().filter(|_| cluster.operator.task.is_none());
            let Some(process) = leader.and_then(|id| cluster.machines[&id].process.as_ref()) else { return false };
            let status = process.status();
            let same = status.members.iter().filter(|it| it.verification == Some(VerificationResult::Same));
            let is_done = has_asked && !status.is_verifying && same.count() == cluster.machines.len();
            if !is_done && !status.is_verifying {
                (cluster.operator.task, has_asked) = (Some(OperatorTask::Once(AdminCommand::Verify)), true);
            }
            is_done
        });
        run_record::count(Counter::Compared);
    }
}
