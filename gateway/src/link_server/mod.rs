//! The leader's end of the links from the nodes of its cluster, its own among them.
//!
//! It keeps a gateway for each of their clients, and carries out each client's requests in order. The answers commit
//! together with the changes, and stay in the log until the node has them. So whichever leader comes next sends the
//! answers that are missing, and is asked again for exactly those requests that have had no effect.
//!
//! A new leader serves nobody until each node has told it what its clients hold, or has been given up on.

mod connection;
mod consumer;
mod directory;
mod executor;
mod forwarder;
mod links;
mod node;
mod outbox;
mod publisher;
mod schedule;
mod session;
mod table;
mod turn;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use weir_core::{StorageError, Worker, WorkerProgress};
use weir_model::Time;

pub use self::directory::{
    ConnectionDirectory, LeaseStatus, LinkHost, ListedConnection, SessionDirectory, SessionGrant, SessionLease,
};
use self::executor::Executor;
use self::links::NewPort;
use crate::wire::{LinkEpoch, LinkPort, LinkTimeouts, PortEnd};

/// Clones share it. One of them has to be run as a [`Worker`], like those of the engine.
#[derive(Clone)]
pub struct LinkServer(Arc<ServerState>);

struct ServerState {
    /// None once it has been closed.
    executor: Mutex<Option<Executor>>,
    control: Mutex<ServerControl>,
    worker: AtomicWaker,
}

#[derive(Default)]
struct ServerControl {
    new_ports: Vec<(u64, PortEnd)>,
    lease_end: Option<Time>,
    /// When it last ran with a lease.
    last_step: Option<Time>,
    is_serving: bool,
    is_finishing: bool,
    has_finished: bool,
    is_closed: bool,
    watcher: Option<Waker>,
}

impl LinkServer {
    /// Reads from disk which nodes to wait for. The engine must [await their rejoin](weir_core::Engine::await_rejoin).
    ///
    /// It runs `session_worker`, which is MQTT's. `last_leader` is as this node's [`Uplink`](crate::Uplink) has it.
    pub fn open(
        host: LinkHost,
        session_worker: Box<dyn Worker>,
        (epoch, timeouts): (LinkEpoch, LinkTimeouts),
        last_leader: Option<(u64, Duration)>,
        now: Time,
    ) -> Result<Self, StorageError> {
        let executor = Executor::open(host, session_worker, (epoch, timeouts), last_leader, now)?;
        let control = ServerControl { last_step: Some(now), ..ServerControl::default() };
        Ok(Self(Arc::new(ServerState {
            executor: Some(executor).into(),
            control: control.into(),
            worker: AtomicWaker::new(),
        })))
    }

    /// Takes a new connection from `node`.
    pub fn accept(&self, node: u64) -> LinkPort {
        let ((end, port), mut control) = (PortEnd::open(), self.0.control.lock());
        if !control.is_closed {
            control.new_ports.push((node, end));
            self.0.worker.wake();
        }
        port
    }

    /// After `end` it does nothing. So a leader that was paused delivers nothing until it knows that it still leads.
    pub fn set_lease(&self, end: Time) {
        self.0.control.lock().lease_end = Some(end);
        self.0.worker.wake();
    }

    /// Ready once the nodes have rejoined. Nothing else may use the engine's queues or sessions before that.
    pub fn poll_serving(&self, waker: &Waker) -> Poll<()> {
        self.poll_control(waker, |control| control.is_serving)
    }

    /// Has it take no more requests, and is ready once all its answers are on their way.
    pub fn poll_finish(&self, waker: &Waker) -> Poll<()> {
        if !mem::replace(&mut self.0.control.lock().is_finishing, true) {
            self.0.worker.wake();
        }
        self.poll_control(waker, |control| control.has_finished)
    }

    /// Ends the links. Dropping the result drops the clients' consumers and sessions, which can take a while. Nothing
    /// may commit by then, since the clients keep those.
    pub fn close(&self) -> impl Send + use<> {
        *self.0.control.lock() = ServerControl { is_closed: true, ..ServerControl::default() };
        let mut executor = self.0.executor.lock().take();
        if let Some(Executor { nodes, new_ports, refusals, .. }) = &mut executor {
            (*nodes, *new_ports, *refusals) = Default::default();
        }
        executor
    }

    fn poll_control(&self, waker: &Waker, is_ready: impl FnOnce(&ServerControl) -> bool) -> Poll<()> {
        let mut control = self.0.control.lock();
        control.watcher = Some(waker.clone());
        if is_ready(&control) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Worker for LinkServer {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        self.0.worker.register(waker);
        let (mut executor, mut control) = (self.0.executor.lock(), self.0.control.lock());
        let Some(executor) = executor.as_mut().filter(|_| control.lease_end.is_none_or(|end| now < end)) else {
            return Ok(WorkerProgress::Idle { until: None });
        };
        let timeouts = executor.timeouts;
        let gap = control.last_step.replace(now).map_or(Duration::ZERO, |last| now.since(last));
        executor.excuse(gap.saturating_sub(timeouts.heartbeat));
        let new_port = |(node, port)| NewPort { node, port, deadline: now + timeouts.silence };
        executor.new_ports.extend(control.new_ports.drain(..).map(new_port));
        let is_finishing = control.is_finishing;
        drop(control);

        let (progress, has_finished) = match is_finishing {
            true => (WorkerProgress::Idle { until: None }, executor.write(now, waker)),
            false => (executor.step(now, waker)?, false),
        };
        let (mut control, reached) = (self.0.control.lock(), (!executor.is_rejoining, has_finished));
        if (control.is_serving, control.has_finished) != reached {
            (control.is_serving, control.has_finished) = reached;
            control.watcher.take().into_iter().for_each(Waker::wake);
        }
        Ok(progress)
    }
}
