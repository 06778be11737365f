//! Hands each leader's engine to the simulator, and takes it back when the term ends, as the broker does.

use std::collections::BTreeMap;
use std::task::Waker;

use weir_cluster::{NodeId, TermEnd};
use weir_core::{CLOCK_TOLERANCE, Lsn};
use weir_model::Time;

use super::SimCluster;
use super::machine::MAX_DRIFT;
use super::process::{NewTerm, Term};
use crate::broker::SimBroker;
use crate::state::{EPOCH_MS, SimState};
use crate::{Counter, run_record};

pub(super) struct Leadership {
    serving: Option<ServingTerm>,
    /// Who has served in each term.
    leaders: BTreeMap<u64, NodeId>,
    /// Set to have the leader wind down as it does for SIGTERM, and no other begin.
    pub is_stopping: bool,
    has_skew: bool,
    drifts: bool,
    /// A leader may have nothing but system clocks to take the time from, until one has committed a record, and once a
    /// process has ended.
    has_committed: bool,
    has_process_ended: bool,
    /// The most that the cluster's time has been ahead of the true time after such a guess.
    most_ahead_ms: i64,
}

struct ServingTerm {
    node: NodeId,
    /// The broker, while its process is paused or its lease has run out.
    suspended: Option<SimBroker>,
    /// The last of the records with which it began, which include the time.
    first_records: Lsn,
    /// Once it winds down, the record that has yet to commit.
    last_record: Option<Lsn>,
    term: Term,
}

impl Leadership {
    pub(super) fn new(has_skew: bool, drifts: bool) -> Self {
        let most_ahead_ms = if has_skew { i64::MIN } else { 0 };
        let (serving, leaders) = Default::default();
        Self {
            serving,
            leaders,
            is_stopping: false,
            has_skew,
            drifts,
            has_committed: false,
            has_process_ended: false,
            most_ahead_ms,
        }
    }

    pub(super) fn node(&self) -> Option<NodeId> {
        self.serving.as_ref().map(|serving| serving.node)
    }

    /// Notes that a node's process has ended, with its engine if it had one.
    pub(super) fn end_on(&mut self, node: NodeId, state: &mut SimState) {
        self.has_process_ended = true;
        if self.node() == Some(node) {
            self.end(false, state);
        }
    }

    fn end(&mut self, is_clean: bool, state: &mut SimState) {
        let Some(ServingTerm { node, suspended, first_records, term, .. }) = self.serving.take() else { return };
        note!("node {node} serves no more in term {}", term.number);
        state.broker = state.broker.take().or(suspended);
        if let Some(broker) = &state.broker {
            self.has_committed |= broker.engine.committed() >= first_records;
            state.end_incarnation(is_clean);
        }
    }

    /// A time that is ahead would expire messages early.
    fn check_time(&mut self, time: Time, now: u64) {
        let ahead_ms = time.as_ms() as i64 - (EPOCH_MS + now) as i64;
        if self.has_skew && (self.has_process_ended || !self.has_committed) {
            self.most_ahead_ms = self.most_ahead_ms.max(ahead_ms);
        }
        // One machine's uptime may be measured with a slow clock, and continued with a fast one.
        let drift_ms = if self.drifts { now * 2 * MAX_DRIFT / 1000 } else { 0 };
        let excess_ms = ahead_ms - self.most_ahead_ms - drift_ms as i64;
        check!(TimeRunsEvenly, excess_ms <= CLOCK_TOLERANCE.as_millis() as i64, "the time is {excess_ms} ms ahead");
    }
}

impl SimCluster {
    /// Ends the leader's process if a worker of its engine has failed.
    pub(super) fn follow_engine(&mut self, state: &mut SimState) {
        if let Some(ServingTerm { node, suspended: None, .. }) = self.leadership.serving
            && state.broker.is_none()
        {
            self.kill(node, state);
        }
    }

    pub(super) fn follow_leaders(&mut self, state: &mut SimState) {
        self.follow_term(state);
        if self.leadership.is_stopping {
            return;
        }
        for id in 1..=self.machines.len() as NodeId {
            if let Some(new) = self.machine(id).process.as_ref().and_then(|process| process.take_new_term()) {
                self.begin_term(id, new, state);
                self.follow_term(state);
            }
        }
    }

    fn has_lease(&self, serving: &ServingTerm) -> bool {
        self.machines[&serving.node].instant(self.now).is_some_and(|now| now < serving.term.lease.get())
    }

    pub(super) fn follow_term(&mut self, state: &mut SimState) {
        let Some(serving) = &self.leadership.serving else { return };
        let (machine, end) = (&self.machines[&serving.node], serving.term.end.get());
        state.has_faulty_disk = machine.has_faulty_disk();
        if end == Some(TermEnd::Deposed) {
            run_record::count(Counter::Deposed);
            return self.leadership.end(false, state);
        }
        let may_serve = self.has_lease(serving) && machine.paused_until <= self.now;
        let Leadership { serving: Some(serving), is_stopping, .. } = &mut self.leadership else { return };
        let broker = state.broker.take().or(serving.suspended.take());
        *(if may_serve { &mut state.broker } else { &mut serving.suspended }) = broker;
        let Some(broker) = state.broker.as_mut().filter(|_| end.is_some() || *is_stopping) else { return };
        let engine = broker.engine.clone();
        if broker.links.as_ref().is_some_and(|links| links.poll_finish(Waker::noop()).is_pending()) {
            return;
        }
        let last = *serving.last_record.get_or_insert_with(|| {
            note!("node {} winds down", serving.node);
            engine.wake_at(engine.appended(), Waker::noop());
            engine.appended()
        });
        if engine.committed() >= last {
            run_record::count(Counter::HandOver);
            self.leadership.end(engine.committed() == engine.appended(), state);
        }
    }

    fn begin_term(&mut self, node: NodeId, new: NewTerm, state: &mut SimState) {
        let NewTerm { engine, workers, time, term, link_terms, serve_links } = new;
        let number = term.number;
        let first = *self.leadership.leaders.entry(number).or_insert(node);
        check!(OneLeader, first == node, "nodes {first} and {node} both lead in term {number}");
        if term.end.get() == Some(TermEnd::Deposed) {
            return note!("node {node} has lost term {number} while it opened its engine");
        } else if let Some(earlier) = &self.leadership.serving {
            check!(OneLeader, !self.has_lease(earlier), "node {node} serves while node {} has a lease", earlier.node);
            run_record::count(Counter::StaleLeader);
            self.leadership.end(false, state);
        }
        note!("node {node} serves in term {number}");
        run_record::count(Counter::Term);
        self.leadership.check_time(time, self.now);
        let machine = &self.machines[&node];
        engine.observe_clock(machine.system_time(self.now), time);
        match SimBroker::over(engine, workers, time, Some(link_terms)).and_then(|it| state.ticks.attach(time, it)) {
            Ok(broker) => {
                _ = serve_links.send(broker.links.clone().expect("it has link terms"));
                let first_records = broker.engine.appended();
                self.leadership.serving =
                    Some(ServingTerm { node, suspended: None, first_records, last_record: None, term });
                // The clock may be ahead of the machines.
                state.adopt_time(Time::from_ms(time.as_ms() + state.elapsed_ms - self.now));
                state.broker = Some(broker);
            }
            Err(error) => {
                check!(Recovers, machine.has_faulty_disk(), "node {node} cannot serve: {error}");
                self.kill(node, state);
            }
        }
    }
}
