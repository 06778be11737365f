//! Picks who acts in each step of a run: a worker, a connection, a client, the clock or the operator.

use std::io::ErrorKind;

use parking_lot::MutexGuard;
use weir_core::StorageError;

use crate::broker::WorkerKind;
use crate::operator;
use crate::scenario::Actor;
use crate::state::{SharedState, SimState, WorkerStep};

#[derive(Clone)]
pub(crate) struct Scheduler(pub SharedState);

impl Scheduler {
    pub(crate) fn new(seed: u64) -> Self {
        Self(SharedState::new(seed))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, SimState> {
        self.0.lock()
    }

    pub(crate) fn step(&self) {
        let mut guard = self.state();
        let state = &mut *guard;
        match state.rng.weighted(&state.scenario.actor_weights) {
            Actor::Connection => _ = state.run_connection(),
            Actor::Client => _ = state.run_client(),
            Actor::Clock => {
                let ms = state.rng.in_range(1..=state.scenario.pace_ms);
                state.advance_clock(ms);
            }
            Actor::Worker => {
                drop(guard);
                self.run_worker();
            }
            Actor::Operator => {
                drop(guard);
                operator::act(&self.0);
            }
        }
    }

    /// Gives one of each kind of actor a turn. Returns whether any had something to do.
    pub(crate) fn run_everyone(&self) -> bool {
        let has_acted = self.state().run_connection();
        let has_acted = has_acted | self.state().run_client();
        has_acted | self.run_worker()
    }

    /// Lets others act while a worker waits for the disk.
    pub(crate) fn overlap(&self) {
        let goes_on = || {
            let state = &mut *self.state();
            // The operator's reads hold a lock that a checkpoint would wait for.
            let is_exclusive = state.worker_steps.last().is_some_and(|step| step.kind == WorkerKind::Operator);
            let is_possible = state.faults.is_some() && state.broker.is_some() && state.overlaps_left > 0;
            is_possible && !is_exclusive && state.rng.chance(state.scenario.overlap)
        };
        while goes_on() {
            self.state().overlaps_left -= 1;
            self.step();
        }
    }

    /// Steps some worker. Returns whether one was due.
    pub(crate) fn run_worker(&self) -> bool {
        let mut guard = self.state();
        let SimState { broker: Some(broker), rng, worker_steps, now, incarnation, .. } = &mut *guard else {
            return false;
        };
        let (now, incarnation) = (*now, *incarnation);
        let Some(index) = rng.rotated_indexes(broker.threads.len()).find(|&index| {
            let thread = &broker.threads[index];
            thread.worker.is_some() && thread.schedule.is_due(now)
        }) else {
            return false;
        };
        let thread = &mut broker.threads[index];
        thread.schedule.reset();
        worker_steps.push(WorkerStep::of(thread.kind));
        let (mut worker, waker) = (thread.worker.take().unwrap(), thread.schedule.waker());
        drop(guard);

        let result = worker.step(now, &waker);

        let mut state = self.state();
        let step = state.worker_steps.pop().unwrap();
        let is_alive = state.incarnation == incarnation;
        let Some(broker) = state.broker.as_mut().filter(|_| is_alive) else { return true };
        let thread = &mut broker.threads[index];
        thread.worker = Some(worker);
        check!(Recovers, result.is_err() || !step.must_fail, "{:?} goes on after a failed sync", step.kind);
        match result {
            Ok(weir_core::WorkerProgress::Busy) => waker.wake(),
            Ok(weir_core::WorkerProgress::Idle { until }) => thread.schedule.deadline = until,
            Err(error) => fail(&mut state, &step, &error),
        }
        true
    }
}

/// Ends the broker after a storage error, which only an injected fault may have caused.
pub(crate) fn fail(state: &mut SimState, step: &WorkerStep, error: &StorageError) {
    note!("the broker exits: {error}");
    let has_no_room = matches!(error, StorageError::Io { cause, .. } if cause.kind() == ErrorKind::StorageFull);
    let log_lacks_room = (has_no_room && step.kind == WorkerKind::Log) || matches!(error, StorageError::NoRoomToStart);
    let may_fail = step.may_fail || log_lacks_room || state.has_faulty_disk;
    check!(Recovers, may_fail, "{:?} fails, though the disk has not: {error}", step.kind);
    state.end_incarnation(false);
    if state.rng.coin_flip() {
        state.lose_power();
    }
}
