//! One step of the link server: it reads the links, gives connections their turns, and logs what they are to be told.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;
use std::time::Duration;

use rustc_hash::FxHashMap;
use weir_core::{Engine, Lsn, StorageError, Worker, WorkerProgress};
use weir_model::Time;

use super::connection::ServedConnection;
use super::directory::LinkHost;
use super::links::NewPort;
use super::node::ServedNode;
use super::outbox::Outbox;
use super::schedule::{ConnectionKey, Schedule};
use super::table::LinkTable;
use super::turn::Turn;
use crate::wire::{Frame, LeaderReport, LinkEpoch, LinkTimeouts, PortEnd};

/// Nothing commits during a step, so it ends once its requests have cost this much.
const STEP_COST: usize = 1 << 20;
/// How many wills or expired sessions one step sees to.
const SESSION_STEPS: usize = 256;

pub(super) struct Executor {
    pub host: LinkHost,
    pub epoch: LinkEpoch,
    pub timeouts: LinkTimeouts,
    pub table: LinkTable,
    pub nodes: BTreeMap<u64, ServedNode>,
    /// For each node, the last incarnation that this leader has dropped.
    pub dropped: BTreeMap<u64, u64>,
    pub new_ports: Vec<NewPort>,
    /// The connections of nodes that are refused, each with what must commit first.
    pub refusals: Vec<(Lsn, PortEnd)>,
    pub connections: FxHashMap<ConnectionKey, Box<ServedConnection>>,
    pub last_key: ConnectionKey,
    pub schedule: Schedule,
    /// It runs here, so that a will and the frames that carry it commit together.
    session_worker: Box<dyn Worker>,
    /// Until every node has made its claims or been given up on, no client is served.
    pub is_rejoining: bool,
    /// Whether any node has been running since before this leader.
    pub has_survivors: bool,
    next_heartbeat: Time,
    /// The last position that the log was asked to wake it at.
    watched: Lsn,
    /// The last that it has asked the log to commit. Asking again would wake its own thread, which also runs the log.
    flushed: Lsn,
}

impl Executor {
    pub(super) fn open(
        host: LinkHost,
        session_worker: Box<dyn Worker>,
        (epoch, timeouts): (LinkEpoch, LinkTimeouts),
        last_leader: Option<(u64, Duration)>,
        now: Time,
    ) -> Result<Self, StorageError> {
        let (table, stored) = LinkTable::open(&host.services.0.engine, now)?;
        let deadline = |id| match last_leader {
            // Its silence is the likely reason for the election, so it has had most of its time.
            Some((leader, silence)) if leader == id => {
                now + timeouts.reconnect.saturating_sub(silence).max(timeouts.heartbeat / 2)
            }
            _ => now + timeouts.reconnect,
        };
        Ok(Self {
            nodes: stored.into_iter().map(|(id, stored)| (id, ServedNode::new(id, stored, deadline(id)))).collect(),
            host,
            epoch,
            timeouts,
            table,
            dropped: BTreeMap::new(),
            new_ports: Vec::new(),
            refusals: Vec::new(),
            connections: FxHashMap::default(),
            last_key: 0,
            schedule: Schedule::default(),
            session_worker,
            is_rejoining: true,
            has_survivors: false,
            next_heartbeat: now,
            watched: Lsn::default(),
            flushed: Lsn::default(),
        })
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.host.services.0.engine
    }

    /// The leader has not been listening for this long, which is no node's fault.
    pub(super) fn excuse(&mut self, pause: Duration) {
        self.nodes.values_mut().for_each(|node| node.deadline = node.deadline + pause);
    }

    /// All that it changes commits together, with the frames that tell of it.
    pub(super) fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        let engine = self.engine().clone();
        let progress = engine.atomically(|| {
            self.read_links(now, waker);
            if self.is_rejoining && self.nodes.values().all(|node| node.has_rejoined) {
                self.finish_rejoin(now);
            }
            let progress =
                if self.is_rejoining { Ok(WorkerProgress::Idle { until: None }) } else { self.serve(now, waker) };
            let report = LeaderReport { memory: engine.memory(now), rules: self.host.sessions.rules() };
            for node in self.nodes.values_mut() {
                node.tell(&report);
                node.end_frame(&self.table, &engine, now);
            }
            progress
        })?;
        self.write(now, waker);
        let WorkerProgress::Idle { until } = progress else { return Ok(progress) };
        if !self.is_rejoining && self.schedule.has_woken(waker) {
            return Ok(WorkerProgress::Busy);
        }
        let next_turn = self.schedule.next_deadline().filter(|_| !self.is_rejoining);
        let deadlines = self.nodes.values().map(|node| node.deadline).chain(until).chain(next_turn);
        Ok(WorkerProgress::Idle { until: Some(deadlines.fold(self.next_heartbeat, Time::min)) })
    }

    fn finish_rejoin(&mut self, now: Time) {
        self.is_rejoining = false;
        if !self.has_survivors {
            // The whole cluster has restarted.
            self.engine().delete_transient_queues(now);
            self.host.services.exchanges().delete_transient(now);
        }
        self.engine().finish_rejoin(now);
    }

    fn serve(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        self.wake_waiting(now);
        let (mut woken, mut cost, mut executed) = (self.schedule.take_woken(), 0, 0);
        while cost < STEP_COST
            && let Some(&key) = woken.get(executed)
        {
            self.give_turn(key, now, |connection, turn| cost += connection.execute(turn));
            executed += 1;
        }
        let mut progress = WorkerProgress::Busy;
        for _ in 0..SESSION_STEPS {
            progress = self.session_worker.step(now, waker)?;
            if matches!(progress, WorkerProgress::Idle { .. }) {
                break;
            }
        }
        // Those that have had no turn come first in the next step. Subscribers get what has just been published in this
        // one, so that it is logged with the publisher's answer.
        woken.rotate_left(executed);
        let mut may_have_taken_over = false;
        for key in woken.into_iter().chain(self.schedule.take_woken()) {
            self.give_turn(key, now, |connection, turn| {
                connection.schedule.begin_turn();
                if connection.awaits_client_id() {
                    connection.execute(turn);
                    may_have_taken_over |= !connection.awaits_client_id();
                }
                connection.poll(turn);
                if connection.has_work() {
                    connection.schedule.waker.wake_by_ref();
                }
            });
        }
        if may_have_taken_over {
            self.poll_woken(now);
        }
        Ok(progress)
    }

    /// Tells a connection that has just lost its client id, in the commit of the takeover. Its node would otherwise
    /// claim the session from the next leader, which would publish its will again.
    fn poll_woken(&mut self, now: Time) {
        for key in self.schedule.take_woken() {
            self.give_turn(key, now, |connection, turn| {
                connection.schedule.begin_turn();
                connection.poll(turn);
                // It may have been woken for its requests too.
                connection.schedule.waker.wake_by_ref();
            });
        }
    }

    /// Wakes the connections whose deadline has come, or whose node has room again.
    fn wake_waiting(&mut self, now: Time) {
        while let Some(key) = self.schedule.pop_due(now) {
            let Some(connection) = self.connections.get_mut(&key) else { continue };
            self.schedule.clear(&mut connection.schedule);
            connection.schedule.waker.wake_by_ref();
        }
        let with_room = self.nodes.values_mut().filter(|node| node.outbox.bytes() < node.outbox_limit() / 2);
        for key in with_room.flat_map(|node| mem::take(&mut node.waiting_for_room)) {
            self.connections.get(&key).inspect(|connection| connection.schedule.waker.wake_by_ref());
        }
    }

    pub(super) fn give_turn(
        &mut self,
        key: ConnectionKey,
        now: Time,
        act: impl FnOnce(&mut ServedConnection, &mut Turn<'_>),
    ) {
        let Some(connection) = self.connections.get_mut(&key) else { return };
        let (mut node, unsent) = (connection.node.and_then(|id| self.nodes.get_mut(&id)), &mut Outbox::default());
        let (outbox_limit, forwarding_window, outbox) = match &mut node {
            Some(node) => (node.outbox_limit(), node.report.forwarding_window, &mut node.outbox),
            None => (0, 0, unsent),
        };
        let (host, id, input_bytes) = (&self.host, connection.id, connection.input_bytes);
        let mut turn =
            Turn { host, now, id, outbox, outbox_limit, forwarding_window, lacked_room: false, deadline: None };
        act(connection, &mut turn);
        let Turn { lacked_room, deadline, .. } = turn;
        deadline.into_iter().for_each(|deadline| self.schedule.wake_by(&mut connection.schedule, deadline));
        if let Some(node) = node {
            node.waiting_for_room.extend(lacked_room.then_some(key));
            node.input_bytes -= input_bytes - if connection.is_closed { 0 } else { connection.input_bytes };
            if connection.is_closed {
                node.connections.remove(&id);
            }
        }
        if connection.is_closed {
            self.schedule.clear(&mut connection.schedule);
            self.connections.remove(&key);
        }
    }

    /// Sends what has committed, and says whether that was all. If not, `waker` is woken when more has.
    pub(super) fn write(&mut self, now: Time, waker: &Waker) -> bool {
        let (committed, is_beat) = (self.engine().committed(), now >= self.next_heartbeat);
        if is_beat {
            self.next_heartbeat = now + self.timeouts.heartbeat;
        }
        let refused = self.refusals.extract_if(.., |(lsn, _)| *lsn <= committed);
        refused.for_each(|(_, port)| port.send(Frame::Refused.encode(&[])));
        let held = self.nodes.values_mut().filter_map(|node| node.write(committed, is_beat));
        let Some(awaited) = held.chain(self.refusals.iter().map(|&(lsn, _)| lsn)).min() else { return true };
        if mem::replace(&mut self.watched, awaited) != awaited {
            self.engine().wake_at(awaited, waker);
        }
        // Later frames are flushed too, without waiting for the first.
        let appended = self.engine().appended();
        if mem::replace(&mut self.flushed, appended) != appended {
            self.engine().flush();
        }
        false
    }
}
