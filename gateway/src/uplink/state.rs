//! What the link's worker shares with the connections, and with the broker.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use atomic_waker::AtomicWaker;
use parking_lot::{Mutex, RwLock};
use weir_access::Authenticator;
use weir_core::MemoryBudget;
use weir_model::{Limits, Time, ViewReaders};
use weir_topics::DropReason;

use super::RemoteConnection;
use crate::session_terms::{MqttTraffic, SessionRules};
use crate::wire::PortEnd;

pub(crate) struct LinkState {
    pub node: u64,
    pub limits: Limits,
    pub readers: ViewReaders,
    /// This node's own. It says which ways to log in to offer, and the leader checks each login.
    pub authenticator: Authenticator,
    /// For connections, and for the names that they make up.
    pub last_number: AtomicU64,
    pub(super) worker: AtomicWaker,
    pub(super) standing: Mutex<LinkStanding>,
    /// The connections that have something to send.
    pub(super) senders: Mutex<Vec<Arc<RemoteConnection>>>,
    /// Those to look at again with the next heartbeat.
    pub(super) watched: Mutex<Vec<Arc<RemoteConnection>>>,
    pub(super) memory: MemoryBudget,
    pub(super) leader_memory: AtomicU64,
    pub(super) rules: RwLock<Arc<SessionRules>>,
    pub(super) dropped: Mutex<Vec<(DropReason, usize)>>,
    pub(super) traffic: OnceLock<Box<dyn Fn() -> MqttTraffic + Send + Sync>>,
}

#[derive(Default)]
pub(super) struct LinkStanding {
    /// With the leader that it leads to.
    pub new_port: Option<(u64, PortEnd)>,
    pub is_served: bool,
    pub clients: usize,
    pub last_heard: Option<(u64, Time)>,
    /// Set once the node is to leave.
    pub leaver: Option<Waker>,
    pub has_left: bool,
}

impl LinkState {
    pub(super) fn new(node: u64, limits: Limits, readers: ViewReaders, authenticator: Authenticator) -> Self {
        let (last_number, worker, standing, senders, watched) = Default::default();
        let (memory, leader_memory, rules, dropped, traffic) = Default::default();
        Self {
            node,
            limits,
            readers,
            authenticator,
            last_number,
            worker,
            standing,
            senders,
            watched,
            memory,
            leader_memory,
            rules,
            dropped,
            traffic,
        }
    }

    /// The leader keeps the counts.
    pub(crate) fn count_dropped(&self, reason: DropReason, messages: usize) {
        if messages > 0 {
            let mut dropped = self.dropped.lock();
            match dropped.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, count)) => *count += messages,
                None => dropped.push((reason, messages)),
            }
        }
    }
}
