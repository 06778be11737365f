//! A cluster node's end of its link to the leader, which carries all that its clients do.
//!
//! The protocols run here, and call a [`RemoteConnection`] in place of the engine. The `worker` sends their requests,
//! and passes on what comes back. It outlasts any leader, and so do the clients.

mod connection;
mod consumer;
mod credit;
mod events;
mod publisher;
mod session;
mod state;
mod topic_inbox;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use weir_access::Authenticator;
use weir_core::Worker;
use weir_model::{Limits, MemoryLevel, Time, ViewReaders};

pub(crate) use self::connection::{Arrival, RemoteConnection};
pub(crate) use self::consumer::RemoteConsumer;
pub(crate) use self::publisher::RemotePublisher;
pub(crate) use self::session::RemoteSession;
use self::state::LinkState;
use self::worker::UplinkWorker;
use crate::session_terms::{MqttTraffic, SessionRules};
use crate::wire::{LinkPort, LinkTimeouts, PortEnd};

/// Clones share the link. All its times are by the node's own steady clock.
#[derive(Clone)]
pub struct Uplink(pub(crate) Arc<LinkState>);

impl Uplink {
    /// `incarnation` must differ from that of the node's earlier processes, so take a random number. The worker does not
    /// block.
    pub fn new(
        (node, incarnation): (u64, u64),
        limits: Limits,
        readers: ViewReaders,
        authenticator: Authenticator,
        timeouts: LinkTimeouts,
        now: Time,
    ) -> (Self, Box<dyn Worker>) {
        let state = Arc::new(LinkState::new(node, limits, readers, authenticator));
        (Self(state.clone()), Box::new(UplinkWorker::new(state, incarnation, timeouts, now)))
    }

    /// Gives the link a new connection to `leader`, in place of any other.
    pub fn connect(&self, leader: u64) -> LinkPort {
        let (end, port) = PortEnd::open();
        self.0.standing.lock().new_port = Some((leader, end));
        self.0.worker.wake();
        port
    }

    /// Whether a leader serves this node's clients.
    pub fn is_served(&self) -> bool {
        self.0.standing.lock().is_served
    }

    /// How many connections it carries.
    pub fn clients(&self) -> usize {
        self.0.standing.lock().clients
    }

    /// The last leader that the node has heard from, and for how long that has been silent.
    pub fn last_leader(&self, now: Time) -> Option<(u64, Duration)> {
        self.0.standing.lock().last_heard.map(|(leader, at)| (leader, now.since(at)))
    }

    /// Has the link end once every connection has closed, and returns `Ready` when the leader has heard of that.
    pub fn poll_leave(&self, waker: &Waker) -> Poll<()> {
        let mut standing = self.0.standing.lock();
        if standing.leaver.replace(waker.clone()).is_none() {
            self.0.worker.wake();
        }
        if standing.has_left { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives the process a memory budget, and a way to learn the bytes in use. Call it once at most.
    pub fn set_memory_budget(&self, bytes: u64, meter: impl Fn() -> u64 + Send + Sync + 'static) {
        self.0.memory.set(bytes, Box::new(meter));
    }

    /// Has `take` asked for what to report to the leader. Only the first call counts.
    pub fn set_traffic_source(&self, take: impl Fn() -> MqttTraffic + Send + Sync + 'static) {
        self.0.traffic.get_or_init(|| Box::new(take));
    }

    /// This node's level or the leader's, whichever is higher.
    pub fn memory(&self, now: Time) -> MemoryLevel {
        self.0.memory.level(now).max(MemoryLevel::at(self.0.leader_memory.load(Relaxed)))
    }

    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// As the leader has last given them, which it does before it answers a login.
    pub fn session_rules(&self) -> Arc<SessionRules> {
        self.0.rules.read().clone()
    }
}
