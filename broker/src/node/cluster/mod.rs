//! A node of a cluster: it serves its own clients over a link to the leader, and runs an engine while it leads.

mod dial;
mod drain;
mod file_offer;
mod leader_router;
mod peer_server;
mod term;

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Error, Result};
use tokio::sync::watch;
use weir_access::Authenticator;
use weir_cluster::{ClockSource, Cluster, LeaderTerm, ReplicaStanding};
use weir_core::{Disk, Settings};
use weir_gateway::Uplink;

use self::dial::Dialer;
pub(crate) use self::leader_router::LeaderRoute;
pub(crate) use self::peer_server::PeerServer;
use super::client_server::{ClientBackend, ClientServer, view_readers};
use super::{MetadataStore, Node, WorkerThreads, memory};
use crate::clock;
use crate::config::ClusterConfig;
use crate::net::{LargeMessagePermits, peer_connector};

/// A node that is known to be part of a cluster.
#[derive(Clone)]
pub(crate) struct ClusterNode {
    cluster: Cluster,
    uplink: Uplink,
    node: Arc<Node>,
}

pub(super) fn open(config: &ClusterConfig, disk: Arc<dyn Disk>, metadata: &MetadataStore) -> Result<Cluster> {
    let dialer = Dialer(config.tls_ca.as_deref().map(peer_connector).transpose()?);
    let clocks = ClockSource { steady: clock::steady, system: SystemTime::now, readings: clock::read };
    Ok(Cluster::new(config.settings.clone(), disk, Box::new(dialer), clocks, metadata.observer())?)
}

pub(super) fn start_uplink(
    cluster: &Cluster,
    settings: &Settings,
    logins: &Authenticator,
    memory_budget: u64,
) -> Uplink {
    let (uplink, running) = cluster.open_uplink(settings.limits.clone(), view_readers(), logins.clone());
    uplink.set_memory_budget(memory_budget, memory::used_bytes);
    tokio::spawn(running);
    uplink
}

impl ClusterNode {
    pub(crate) fn of(node: &Arc<Node>) -> Option<Self> {
        Some(Self { cluster: node.cluster.clone()?, uplink: node.uplink.clone()?, node: node.clone() })
    }

    /// For this node's own clients. Call it once.
    pub(crate) fn client_server(&self) -> ClientServer {
        ClientServer {
            backend: ClientBackend::Cluster(
                self.uplink.clone(),
                weir_mqtt::LinkedServer::new(&self.uplink, self.node.mqtt.clone()),
            ),
            guard: self.node.guard.clone(),
            connections: Arc::default(),
            large_permits: LargeMessagePermits::default(),
        }
    }

    /// Takes part in the cluster, and returns only with a failure. A leader ends its term when it is `stopping`.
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

    /// Tells the leader that this node has closed its clients.
    pub(crate) async fn leave(&self) {
        Box::pin(self.cluster.leave()).await;
    }

    pub(crate) fn why_not_ready(&self) -> Option<&'static str> {
        match &*self.cluster.views().borrow() {
            _ if self.is_draining() => Some("draining\n"),
            ReplicaStanding { leader: None, .. } => Some("no leader\n"),
            ReplicaStanding { has_caught_up: false, is_stuck: true, .. } => Some("cannot take a checkpoint\n"),
            ReplicaStanding { has_caught_up: false, .. } => Some("catching up\n"),
            ReplicaStanding { is_voter: false, .. } => Some("not a voter\n"),
            ReplicaStanding { awaits_copy: true, .. } => Some("waiting for a second node to have the data\n"),
            view if view.leader == Some(self.cluster.id()) && self.node.serving().is_none() => Some("taking over\n"),
            _ if !self.uplink.is_served() => Some("connecting to the leader\n"),
            _ if self.node.file_to_offer().is_some() => Some("offering the configuration file\n"),
            _ => None,
        }
    }
}
