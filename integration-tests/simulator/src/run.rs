//! The phases of a run: faults, draining, a last restart, draining again, and a last purge.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::{Disk, MemoryDisk, StorageError};

use crate::broker::{SimBroker, WorkerKind};
use crate::disk::FaultyDisk;
use crate::rng::Odds;
use crate::scenario::{Features, MAX_WILL_DELAY, Scenario};
use crate::scheduler::{Scheduler, fail};
use crate::state::WorkerStep;
use crate::{Counter, operator, run_record};

/// How often the clock may advance, each time further, before everything must have drained.
const DRAIN_ROUNDS: u32 = 1000;
const RATE_LIMITED_ROUNDS: u32 = 6;
const SHORT_ROUND_MS: u64 = 20;
const MAX_ROUND_MS: u64 = 3_600_000;
/// Far more than any run needs while its clock stands still.
const MAX_BUSY_STEPS: usize = 200_000;
/// How long a takeover can take, and how often the broker tries again what has waited for the disk.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A checkpoint frees space five seconds after a removal.
const RECLAIM_MS: u64 = 5100;

/// Runs the machines of a cluster, and returns whether the broker is waiting for them.
type Machines<'a> = &'a mut dyn FnMut() -> bool;

pub(crate) fn run(seed: u64) {
    let scheduler = Scheduler::new(seed);
    run_with_faults(&scheduler);
    scheduler.state().end_faults();
    // A log that waits for room tries again only then.
    scheduler.state().advance_clock(RETRY_DELAY.as_millis() as u64);
    if scheduler.state().broker.is_none() {
        start(&scheduler);
    }
    drain_after_faults(&scheduler, &mut || false);
    // A restart could hide space that the running broker never gives back, and a purge could hide a settled message.
    if scheduler.state().rng.chance(Odds(3)) {
        check_space_returns(&scheduler);
    }

    // Anything that is delivered after one more restart is a settled message that has come back.
    stop(&scheduler);
    scheduler.state().lose_power();
    start(&scheduler);
    drain(&scheduler, &mut || false);
    scheduler.state().check_gaps_told();
    scheduler.state().oracle.check_retained_arrived();
    check_space_returns(&scheduler);
    scheduler.state().end_incarnation(false);
}

/// Delivers all that is left, and has the oracle check the whole run.
pub(crate) fn drain_after_faults(scheduler: &Scheduler, machines: Machines<'_>) {
    drain(scheduler, machines);
    // No report shows the wills and retained messages that are still to be sent.
    let Features { wills, retained, .. } = scheduler.state().scenario.features;
    if wills || retained {
        for _ in 0..MAX_WILL_DELAY.as_secs() + 3 {
            scheduler.state().advance_clock(RETRY_DELAY.as_millis() as u64);
            run_until_idle(scheduler, machines);
        }
        drain(scheduler, machines);
    }
    operator::read_archives(&scheduler.0);
    scheduler.state().oracle.drained();
}

fn run_with_faults(scheduler: &Scheduler) {
    let Scenario { steps, faults, .. } = scheduler.state().scenario;
    for _ in 0..steps {
        let mut state = scheduler.state();
        state.damage.check_reported();
        state.inject_faults(&faults);
        if state.broker.is_none() {
            drop(state);
            start(scheduler);
        } else if state.rng.chance(faults.crash) {
            state.crash();
        } else if state.rng.chance(faults.clean_stop) {
            drop(state);
            stop(scheduler);
        } else {
            drop(state);
            scheduler.step();
        }
    }
    scheduler.state().damage.check_reported();
}

fn start(scheduler: &Scheduler) {
    let mut guard = scheduler.state();
    let state = &mut *guard;
    let faults = state.faults;
    let downtime = state.rng.in_range(1..=2000);
    state.advance_clock(downtime);
    if faults.is_some_and(|faults| state.rng.chance(faults.clock_step_while_down)) {
        state.machine.step(&mut state.rng);
    }
    let is_flipped = faults.is_some_and(|faults| state.rng.chance(faults.flipped_bit))
        && state.damage.flip_bit(&state.memory_disk, &mut state.rng);
    // A second fault could hide the flipped bit, by tearing the later batch that proves it to be damage.
    state.faults = faults.filter(|_| !is_flipped);
    state.worker_steps.push(WorkerStep::of(WorkerKind::Recovery));
    let (settings, clocks, incarnation) =
        (state.scenario.settings.clone(), state.machine.clocks(state.now), state.incarnation);
    let disk =
        Arc::new(FaultyDisk { scheduler: scheduler.clone(), memory_disk: state.memory_disk.clone(), incarnation });
    let ticks = state.ticks.clone();
    drop(guard);

    let result = SimBroker::start(disk, settings, clocks).and_then(|it| ticks.attach(it.engine.started_at(), it));

    let state = &mut *scheduler.state();
    state.faults = faults;
    let mut step = state.worker_steps.pop().unwrap();
    if result.is_err() || state.incarnation != incarnation {
        state.machine.observed();
    }
    match result {
        _ if state.incarnation != incarnation => {}
        Ok(broker) => {
            check!(Recovers, !step.must_fail, "the broker starts after a failed sync");
            note!("the broker has started");
            state.resume_time(&broker.engine);
            state.broker = Some(broker);
        }
        Err(error) => {
            // Only a new data directory needs room.
            step.may_fail |= state.capacity.is_some() && state.oracle.next_number() == 0;
            if let StorageError::Damaged { .. } | StorageError::UnknownFormat { .. } = error {
                step.may_fail = state.damage.explains(&error, &state.memory_disk);
            }
            fail(state, &step, &error);
        }
    }
    state.damage.started();
}

/// Stops the broker as SIGTERM does. On a full disk the stop turns into a crash.
fn stop(scheduler: &Scheduler) {
    note!("the broker is told to stop");
    let mut state = scheduler.state();
    state.oracle.stopping();
    state.shut_down_sessions(None);
    let (engine, _) = state.engine();
    let last = engine.appended();
    engine.wake_at(last, Waker::noop());
    drop(state);
    while engine.committed() < last && scheduler.run_worker() {}
    let mut state = scheduler.state();
    if state.broker.is_some() && engine.committed() < last {
        check!(Drains, state.faults.is_some(), "the broker cannot stop");
        state.crash();
    } else if state.broker.is_some() {
        run_record::count(Counter::CleanStop);
        note!("the broker has stopped");
        let is_clean = engine.committed() == engine.appended();
        state.end_incarnation(is_clean);
    }
}

pub(crate) fn drain(scheduler: &Scheduler, machines: Machines<'_>) {
    let mut unfinished = None;
    for round in 0..DRAIN_ROUNDS {
        if round >= RATE_LIMITED_ROUNDS {
            operator::lift_rate_limits(&scheduler.0);
        }
        if scheduler.state().scenario.features.redrives {
            run_until_idle(scheduler, machines);
            operator::redrive_all(&scheduler.0);
        }
        run_until_idle(scheduler, machines);
        let (engine, now) = scheduler.state().engine();
        let [queues, session_queues] = [engine.admin(), engine.session_queues().admin()]
            .map(|admin| Vec::from_iter(admin.queues().iter().map(|queue| queue.report(now))));
        let mut state = scheduler.state();
        state.damage.check_reported();
        unfinished = state.unfinished(&queues, &session_queues);
        if unfinished.is_none() {
            return state.list_gaps();
        }
        // A long round makes connections time out, so a short one follows, in which their clients reconnect.
        state.advance_clock(if round % 2 == 0 { SHORT_ROUND_MS } else { MAX_ROUND_MS.min(250 << round.min(20)) });
    }
    check!(Drains, unfinished.is_none(), "{}", unfinished.unwrap_or_default());
}

fn run_until_idle(scheduler: &Scheduler, machines: Machines<'_>) {
    let mut is_busy = || machines() | scheduler.run_everyone();
    check!(Drains, (0..MAX_BUSY_STEPS).any(|_| !is_busy()), "the broker is busy for ever");
}

/// Purges what is left, and checks that the segments give its space back. The archives keep their messages, unless a
/// checkpoint could not read which bodies a queue had released: those stay until no queue shares any.
fn check_space_returns(scheduler: &Scheduler) {
    let keeps_archives = !scheduler.state().has_checkpoint_misread;
    let before = segments(&scheduler.state().memory_disk);
    operator::purge_all(&scheduler.0, keeps_archives);
    run_until_idle(scheduler, &mut || false);
    scheduler.state().advance_clock(RECLAIM_MS);
    run_until_idle(scheduler, &mut || false);
    if keeps_archives {
        operator::read_archives(&scheduler.0);
    }

    let state = scheduler.state();
    let after = segments(&state.memory_disk);
    before.iter().filter(|segment| !after.contains(segment)).for_each(|_| run_record::count(Counter::SpaceReturned));
    state.oracle.check_segments(&after, keeps_archives);
}

fn segments(disk: &MemoryDisk) -> Vec<(String, Vec<u8>)> {
    let read = |name: String| {
        let file = disk.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        (name, bytes)
    };
    disk.list().unwrap().into_iter().filter(|name| name.contains("segment")).map(read).collect()
}
