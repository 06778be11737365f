//! A node of a cluster: it runs an engine while it leads, and otherwise passes its clients on to the leader.

mod dial;
mod file_offer;
mod leader_router;
mod peer_server;

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use weir_cluster::{ClockSource, Cluster, LeaderTerm, ReplicaStanding, TermEnd};
use weir_core::{Disk, Engine, StorageError, Workers};

use self::dial::Dialer;
pub(crate) use self::leader_router::LeaderRoute;
pub(crate) use self::peer_server::PeerServer;
use super::{MetadataStore, Node, ServingEngine, WorkerThreads, committed};
use crate::clock;
use crate::config::ClusterConfig;
use crate::net::{ShutdownSignal, peer_connector};

/// How long a departing leader waits for its clients to be told. Nobody is served meanwhile, so it is short.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// A node that is known to be part of a cluster.
#[derive(Clone)]
pub(crate) struct ClusterNode {
    cluster: Cluster,
    node: Arc<Node>,
}

pub(super) fn open(config: &ClusterConfig, disk: Arc<dyn Disk>, metadata: &MetadataStore) -> Result<Cluster> {
    let dialer = Dialer(config.tls_ca.as_deref().map(peer_connector).transpose()?);
    let clocks = ClockSource { steady: clock::steady, system: SystemTime::now, readings: clock::read };
    Ok(Cluster::new(config.settings.clone(), disk, Box::new(dialer), clocks, metadata.observer())?)
}

impl ClusterNode {
    pub(crate) fn of(node: &Arc<Node>) -> Option<Self> {
        Some(Self { cluster: node.cluster.clone()?, node: node.clone() })
    }

    /// Takes part in the cluster, and returns only with a failure.
    pub(crate) async fn run(&self, stopping: &watch::Sender<bool>) -> Error {
        let start = |journal| self.node.spawner.start(clock::steady, [("journal", journal)]);
        let serve = async |engine, workers, term: &LeaderTerm<'_>| self.lead(engine, workers, term, stopping).await;
        // The cluster's futures are boxed, since they nest too deeply for the compiler's default recursion limit.
        let running =
            Box::pin(self.cluster.run(start, WorkerThreads::stop, || self.node.local_settings.clone(), serve));
        let Err(failure) = running.await;
        failure
    }

    /// Offers the file that this node has started with. If that is refused the node serves all the same, since the
    /// cluster has its metadata.
    pub(crate) async fn offer_first_file(&self) {
        let Some(file) = self.node.file_to_offer() else { return };
        if let Err(error) = Box::pin(self.offer_file(&file)).await {
            tracing::error!(%error, "cannot apply the configuration file to the cluster");
        }
        self.node.note_offered(file);
    }

    pub(crate) async fn retire(&self) {
        if let Err(reason) = Box::pin(self.cluster.retire()).await {
            tracing::warn!(%reason, "stopping without handing over");
        }
    }

    pub(crate) fn why_not_ready(&self) -> Option<&'static str> {
        match &*self.cluster.views().borrow() {
            ReplicaStanding { leader: None, .. } => Some("no leader\n"),
            ReplicaStanding { has_caught_up: false, is_stuck: true, .. } => Some("cannot take a checkpoint\n"),
            ReplicaStanding { has_caught_up: false, .. } => Some("catching up\n"),
            ReplicaStanding { is_voter: false, .. } => Some("not a voter\n"),
            ReplicaStanding { awaits_copy: true, .. } => Some("waiting for a second node to have the data\n"),
            view if view.leader == Some(self.cluster.id()) && self.node.serving().is_none() => Some("taking over\n"),
            _ if self.node.file_to_offer().is_some() => Some("offering the configuration file\n"),
            _ => None,
        }
    }

    async fn lead(
        &self,
        engine: Engine,
        workers: Workers,
        term: &LeaderTerm<'_>,
        stopping: &watch::Sender<bool>,
    ) -> Result<()> {
        let mut shutdown = ShutdownSignal::of(stopping);
        clock::attach(&engine, term.now());
        // The protocol servers read their tables from the disk, which blocks.
        let node = self.node.clone();
        let tasks = tokio::task::spawn_blocking(move || node.start(engine, workers)).await?;
        if let Some(damage) = tasks.as_ref().err().and_then(Error::downcast_ref::<StorageError>)
            && damage.is_damage()
        {
            term.report_damage(damage).await;
            return Ok(());
        }
        let tasks = tasks?;
        let lease_end = |until: Instant| clock::now() + until.saturating_duration_since(Instant::now());
        let extend = |until| tasks.serving.connections.set_lease(lease_end(until));
        extend(Instant::now());
        self.node.set_serving(Some(tasks.serving.clone()));
        let ending = tokio::select! {
            ending = term.wait_for_end(extend) => Some(ending),
            () = shutdown.requested() => None,
        };
        self.node.set_serving(None);
        if ending != Some(TermEnd::Deposed) {
            tokio::select! {
                () = wind_down(&tasks.serving) => {}
                () = term.lost(extend) => {}
            }
        }
        tasks.end().await;
        clock::detach();
        if ending.is_none() {
            drop(shutdown);
            pending::<()>().await;
        }
        Ok(())
    }
}

/// Closes the connections and commits their last acks, as a single node does, so that no settled message is
/// redelivered.
async fn wind_down(serving: &ServingEngine) {
    serving.stopping.send_replace(true);
    serving.connections.emptied().await;
    committed(&serving.engine, serving.engine.appended()).await;
    _ = timeout(CLOSE_TIMEOUT, serving.stopping.closed()).await;
}
