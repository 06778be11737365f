//! This node's part in one Raft group.
//!
//! A [`Shard`] lives as long as the process, and a [`RaftReplica`] until its files are closed or replaced. Each other
//! module is one job that is done for the running replica.

mod compaction;
pub(crate) mod eligibility;
mod leader_term;
pub(crate) mod membership;
pub(crate) mod raft_server;
mod rejoin;
mod replica;
mod verification;
pub(crate) mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use weir_core::{DefinitionObserver, Disk, StorageSettings, Worker};
use weir_gateway::LinkServer;

pub(crate) use self::leader_term::lead_whenever_elected;
pub use self::leader_term::{LeaderTerm, TermEnd};
pub(crate) use self::replica::{RaftReplica, StartMode};
use self::verification::Verifications;
use crate::health::HealthPoller;
use crate::host::blocking;
use crate::raft::{DataDir, DataDirKind, StateMachine};
use crate::transport::Transport;
use crate::{ClockSource, Error, ReplicaStanding, bootstrap};

/// The state that survives when this node's replica is replaced.
pub(crate) struct Shard {
    pub transport: Arc<Transport>,
    pub health: HealthPoller,
    pub view: watch::Sender<ReplicaStanding>,
    /// Set once the node is stopping, and so must not lead again.
    pub is_retiring: AtomicBool,
    /// While the node is draining, the time over which it closes its clients.
    pub drain: watch::Sender<Option<Duration>>,
    /// Set while this node leads, and has started its engine.
    pub link_server: watch::Sender<Option<LinkServer>>,
    verifications: Verifications,
    disk: Arc<dyn Disk>,
    observer: Arc<dyn DefinitionObserver>,
}

impl Shard {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        transport: Arc<Transport>,
        clocks: ClockSource,
        observer: Arc<dyn DefinitionObserver>,
    ) -> Self {
        let view = watch::Sender::default();
        let health = HealthPoller::new(transport.clone(), clocks, view.subscribe());
        let (is_retiring, drain, link_server) = Default::default();
        Self {
            transport,
            health,
            view,
            is_retiring,
            drain,
            link_server,
            verifications: Verifications::new(),
            disk,
            observer,
        }
    }

    /// Opens the replica's files. If there are none that can be used, it first founds or joins a cluster.
    pub(crate) async fn open_storage(
        &self,
        mut mode: StartMode,
        storage: StorageSettings,
    ) -> Result<(StateMachine, Box<dyn Worker>), Error> {
        let (id, clock) = (self.transport.settings.id, self.health.clocks.steady);
        loop {
            let dir = DataDir {
                disk: self.disk.clone(),
                settings: storage.clone(),
                clock,
                observer: Some(self.observer.clone()),
            };
            let kind = *self.transport.data_dir.lock();
            mode = match mode {
                StartMode::Open if matches!(kind, DataDirKind::Replica(_)) => {
                    match blocking(move || dir.open_as(id)).await {
                        Err(Error::Storage(error)) if error.is_damage() && self.transport.settings.peers.len() > 1 => {
                            tracing::error!(%error, "this node's data is damaged, and will be fetched from the others");
                            StartMode::Join
                        }
                        opened => return opened,
                    }
                }
                StartMode::Exit => return Err(Error::LeaderLacksData),
                StartMode::Open | StartMode::Join => {
                    StartMode::Create(bootstrap::found_or_join(&self.transport, &self.health).await?)
                }
                StartMode::Create(replica) => {
                    *self.transport.data_dir.lock() = DataDirKind::Replica(replica.identity.cluster);
                    blocking(move || dir.create(kind, replica)).await?;
                    StartMode::Open
                }
            };
        }
    }
}

/// Runs the replica's background tasks until it is to stop, and returns how to start the next.
pub(crate) async fn run_tasks(replica: &RaftReplica) -> Result<StartMode, Error> {
    // The set polls only the tasks that have been woken.
    let mut tasks = FuturesUnordered::from_iter([
        view::keep_current(replica).boxed(),
        compaction::run(replica).boxed(),
        eligibility::stand_while_unique(replica).boxed(),
        membership::seek_promotion(replica).map(Ok).boxed(),
        membership::finish_joint_changes(replica).map(Ok).boxed(),
        eligibility::hand_over_when_ineligible(replica).map(Ok).boxed(),
        rejoin::when_damaged_or_superseded(replica).map(Ok).boxed(),
        rejoin::when_out_of_room(replica).map(Ok).boxed(),
        replica.shard.verifications.verify_periodically(replica).map(Ok).boxed(),
    ]);
    let failure = tokio::select! {
        next = replica.stopping() => return Ok(next),
        Some(Err(failure)) = tasks.next() => failure,
    };
    drop(tasks);
    if matches!(failure, Error::Duplicate(_)) || !replica.log.damage.is_found() {
        return Err(failure);
    }
    // Reopening the damaged files shows whether they can still be used.
    replica.stop(StartMode::Open);
    Ok(replica.stopping().await)
}
