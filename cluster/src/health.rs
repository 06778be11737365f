//! Nodes poll each other to learn which process is at each address, how their clocks compare, and the cluster's time.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use weir_core::{ClockReadings, Uptime};
use weir_model::UnixTime;

use crate::protocol::{BootstrapState, HealthReport, LeaderTime, PeerRequest, ProcessId};
use crate::raft::DataDirKind;
use crate::transport::{FEATURE_VERSION, Transport};
use crate::{ClockSource, Error, NodeId, ReplicaStanding};

/// A larger difference between two nodes' clocks is logged as a warning.
const MAX_CLOCK_OFFSET_SECONDS: f64 = 1.0;

pub(crate) struct HealthPoller {
    pub transport: Arc<Transport>,
    pub clocks: ClockSource,
    pub cluster_time: ClusterClock,
    view: watch::Receiver<ReplicaStanding>,
    last_polls: Mutex<BTreeMap<NodeId, PollResult>>,
}

#[derive(Clone)]
struct PollResult {
    asked_at: Instant,
    uptime: Option<Uptime>,
    process: ProcessId,
    clock_offset: f64,
    feature_version: u16,
}

impl HealthPoller {
    pub(crate) fn new(transport: Arc<Transport>, clocks: ClockSource, view: watch::Receiver<ReplicaStanding>) -> Self {
        Self { clocks, cluster_time: ClusterClock::default(), transport, view, last_polls: Mutex::default() }
    }

    /// Answers another node's poll.
    pub(crate) async fn answer(&self, caller: NodeId, process: ProcessId) -> HealthReport {
        let finds_caller = self.is_at_address(caller, process).await.ok();
        let (system_time, cluster_time) = ((self.clocks.system)(), self.cluster_time.now());
        let (uptime, data_dir) = ((self.clocks.readings)().uptime, *self.transport.data_dir.lock());
        let state = match data_dir {
            DataDirKind::Empty => BootstrapState::Empty { peers: self.transport.settings.peer_ids() },
            DataDirKind::SingleNode => BootstrapState::SingleNode,
            DataDirKind::Replica(_) => BootstrapState::Replica { has_leader: self.view.borrow().leader.is_some() },
        };
        let (process, feature_version) = (self.transport.process, FEATURE_VERSION);
        HealthReport { state, process, finds_caller, system_time, uptime, cluster_time, feature_version }
    }

    /// Polls those of the nodes that are not this one, and returns the reports of those that answer.
    pub(crate) async fn poll_others(&self, nodes: &BTreeSet<NodeId>) -> BTreeMap<NodeId, HealthReport> {
        let others = nodes.iter().filter(|&&node| node != self.transport.settings.id);
        join_all(others.map(|&node| self.poll(node))).await.into_iter().flatten().collect()
    }

    /// Whether `process` is the one that answers at the node's address.
    pub(crate) async fn is_at_address(&self, node: NodeId, process: ProcessId) -> io::Result<bool> {
        let is_known = self.recent_poll(node).is_some_and(|poll| poll.process == process);
        Ok(is_known || self.transport.call::<ProcessId>(node, &PeerRequest::Process).await? == process)
    }

    /// Fails if the nodes find another process at this node's address.
    pub(crate) async fn check_own_address(&self, nodes: &BTreeSet<NodeId>) -> Result<(), Error> {
        let (own, mut reports) = (self.transport.settings.id, self.poll_others(nodes).await);
        // The node asks itself only as a last resort, since a copy's own config may give it a different address.
        if reports.is_empty() {
            reports.extend(self.poll(own).await);
        }
        let count = |finds| reports.values().filter(|report| report.finds_caller == Some(finds)).count();
        if count(false) > count(true) { Err(Error::Duplicate(own)) } else { Ok(()) }
    }

    /// A lower bound on the seconds by which the node's system clock is ahead of this node's.
    pub(crate) fn clock_offset_of(&self, node: NodeId) -> Option<f64> {
        self.recent_poll(node).map(|poll| poll.clock_offset).or((node == self.transport.settings.id).then_some(0.0))
    }

    /// As of its last answer, however old that is.
    pub(crate) fn feature_version_of(&self, node: NodeId) -> Option<u16> {
        let own = (node == self.transport.settings.id).then_some(FEATURE_VERSION);
        own.or_else(|| self.last_polls.lock().get(&node).map(|poll| poll.feature_version))
    }

    /// Returns the clock readings that an engine on this node starts from, and when they were taken.
    pub(crate) async fn read_clocks(&self, voters: &BTreeSet<NodeId>) -> (ClockReadings, Instant) {
        let reports = if self.cluster_time.now().is_none() { self.poll_others(voters).await } else { BTreeMap::new() };
        let lowest_offset = reports.into_keys().filter_map(|node| self.clock_offset_of(node)).fold(0.0, f64::min);
        let (clocks, at) = ((self.clocks.readings)(), Instant::now());
        let slowest = UnixTime::from_ms(clocks.system.as_ms().saturating_sub((lowest_offset * -1000.0) as u64));
        let (carried, other_uptimes) = (self.cluster_time.now().map(|it| it.time), self.other_uptimes());
        (ClockReadings { slowest, carried, other_uptimes, ..clocks }, at)
    }

    /// The other machines' uptimes as of now. They err on the high side, so a later downtime is never overestimated.
    fn other_uptimes(&self) -> Vec<Uptime> {
        let current = |PollResult { asked_at, uptime, .. }: &PollResult| {
            uptime.clone().map(|then| Uptime { elapsed: then.elapsed + asked_at.elapsed(), ..then })
        };
        self.last_polls.lock().values().filter_map(current).collect()
    }

    async fn poll(&self, node: NodeId) -> Option<(NodeId, HealthReport)> {
        let (asked, asked_at) = ((self.clocks.system)(), Instant::now());
        let call = self.transport.call::<HealthReport>(node, &PeerRequest::Health);
        let report = timeout(self.transport.settings.rpc_timeout(), call).await.ok()?.ok()?;
        let clock_offset = clock_offset(report.system_time, asked, (self.clocks.system)());
        let HealthReport { process, feature_version, .. } = report;
        let poll = PollResult { asked_at, uptime: report.uptime.clone(), process, clock_offset, feature_version };
        let former = self.last_polls.lock().insert(node, poll);
        log_clock_change(node, former.map_or(0.0, |it| it.clock_offset), clock_offset);
        if let Some(time) = report.cluster_time {
            self.cluster_time.update(time, Instant::now(), self.view.borrow().leader == Some(node));
        }
        Some((node, report))
    }

    fn recent_poll(&self, node: NodeId) -> Option<PollResult> {
        let longest_round = self.transport.settings.poll_interval() + self.transport.settings.rpc_timeout();
        self.last_polls.lock().get(&node).filter(|poll| poll.asked_at.elapsed() < 2 * longest_round).cloned()
    }
}

fn log_clock_change(node: NodeId, former: f64, offset: f64) {
    match [former, offset].map(|it| it.abs() > MAX_CLOCK_OFFSET_SECONDS) {
        [false, true] => {
            tracing::warn!(node, seconds_ahead = offset.round(), "a peer's clock disagrees with this node's")
        }
        [true, false] => tracing::info!(node, "a peer's clock agrees with this node's again"),
        _ => {}
    }
}

/// The seconds by which a peer's reading lies outside the round trip that fetched it. So a slow answer adds no offset.
fn clock_offset(theirs: SystemTime, asked: SystemTime, answered: SystemTime) -> f64 {
    let seconds = |later: SystemTime, earlier| later.duration_since(earlier).unwrap_or_default().as_secs_f64();
    seconds(theirs, answered) - seconds(asked, theirs)
}

/// The time that each leader takes over from the last. A node's system clock may differ from it by any amount.
#[derive(Default)]
pub(crate) struct ClusterClock(Mutex<Option<(LeaderTime, Instant)>>);

impl ClusterClock {
    pub(crate) fn now(&self) -> Option<LeaderTime> {
        self.0.lock().map(|(then, at)| LeaderTime { time: then.time + at.elapsed(), ..then })
    }

    /// Within a term only the leader's own reading corrects the time, since the nodes' clocks drift apart.
    pub(crate) fn update(&self, new: LeaderTime, at: Instant, is_from_leader: bool) {
        let mut known = self.0.lock();
        if known.is_none_or(|(known, _)| known.term < new.term || (known.term == new.term && is_from_leader)) {
            *known = Some((new, at));
        }
    }
}
