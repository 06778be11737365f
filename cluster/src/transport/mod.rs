//! Authenticated connections between nodes. Each carries one [`PeerRequest`], and whatever follows from that.

mod frames;
mod handshake;
mod raft_client;
mod snapshot;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::async_runtime::watch::WatchReceiver;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

pub use self::frames::PeerSocket;
pub(crate) use self::frames::{receive, send, within};
use self::handshake::PeerCredentials;
pub use self::handshake::{FEATURE_VERSION, is_mismatch};
pub(crate) use self::raft_client::RaftClientFactory;
pub(crate) use self::snapshot::SnapshotReceiver;
use crate::protocol::{IneligibleReason, MembershipRequest, MembershipResult, PeerRequest, ProcessId};
use crate::raft::{DataDirKind, MetricsReceiver, ReplicaConfig};
use crate::{ClusterChangeError, ClusterSettings, NodeId};

/// How long a peer is not dialed after a configuration mismatch. Each attempt writes a line to both nodes' logs.
const MISMATCH_PAUSE: Duration = Duration::from_secs(2);

pub trait PeerDialer: Send + Sync {
    /// Connects to another node's `host:port`.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn PeerSocket>>>;
}

/// Knows who this process is and where the other nodes are, and makes and accepts connections.
pub(crate) struct Transport {
    pub settings: ClusterSettings,
    pub process: ProcessId,
    /// The handshake refuses the nodes of any cluster but the one that this names.
    pub data_dir: Mutex<DataDirKind>,
    /// The first caller that belongs to a cluster and is not in `peers`.
    pub unlisted_caller: OnceLock<NodeId>,
    /// Set while a replica runs. Its membership has the addresses of the nodes that were added later.
    pub raft_metrics: Mutex<Option<MetricsReceiver>>,
    dialer: Box<dyn PeerDialer>,
    last_mismatches: Mutex<BTreeMap<NodeId, Instant>>,
}

impl Transport {
    pub(crate) fn new(settings: ClusterSettings, data_dir: DataDirKind, dialer: Box<dyn PeerDialer>) -> Self {
        Self {
            settings,
            process: crate::host::random(),
            data_dir: data_dir.into(),
            unlisted_caller: OnceLock::new(),
            raft_metrics: Mutex::default(),
            dialer,
            last_mismatches: Mutex::default(),
        }
    }

    /// Authenticates a caller, and returns its node, its process and its request.
    pub(crate) async fn accept(
        &self,
        mut stream: &mut dyn PeerSocket,
    ) -> io::Result<(NodeId, (ProcessId, PeerRequest))> {
        let opening = async { Ok((self.credentials().answer(stream).await?, receive(&mut stream).await?)) };
        let ((from, cluster), request) = within(self.settings.rpc_timeout(), opening).await?;
        if cluster.is_some() && !self.settings.peers.contains_key(&from) {
            _ = self.unlisted_caller.set(from);
        }
        Ok((from, request))
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, to: NodeId, request: &PeerRequest) -> io::Result<T> {
        self.start_call(to, request).await.map(|(answer, _)| answer)
    }

    /// Returns the first answer, and the connection for the rest of the exchange.
    pub(crate) async fn start_call<T: DeserializeOwned>(
        &self,
        to: NodeId,
        request: &PeerRequest,
    ) -> io::Result<(T, Box<dyn PeerSocket>)> {
        let mut stream = self.open(to, &self.address_of(to)?, request).await?;
        let timeout = self.settings.rpc_timeout()
            * if let PeerRequest::Membership(_) | PeerRequest::Drain(_) = request { 5 } else { 1 };
        Ok((within(timeout, receive(&mut stream)).await?, stream))
    }

    pub(crate) async fn request_change(&self, to: NodeId, request: MembershipRequest) -> MembershipResult {
        self.call(to, &PeerRequest::Membership(request)).await.unwrap_or(Err(ClusterChangeError::NoLeader))
    }

    /// Asks the node itself, since the view lists a node as answering for some time after it has died.
    pub(crate) async fn eligibility_of(&self, node: NodeId) -> Result<(), IneligibleReason> {
        self.call(node, &PeerRequest::Eligibility).await.unwrap_or(Err(IneligibleReason::Unreachable))
    }

    pub(crate) fn address_of(&self, id: NodeId) -> io::Result<String> {
        let membership = self.raft_metrics().map(|metrics| metrics.borrow_watched().membership_config.clone());
        let replica = membership.iter().flat_map(|it| it.nodes()).find(|(replica, _)| replica.node() == id);
        self.resolve(id, replica.map(|(_, config)| config))
    }

    /// The address that a node was added with takes precedence over `peers`.
    pub(crate) fn resolve(&self, id: NodeId, config: Option<&ReplicaConfig>) -> io::Result<String> {
        let address = config.and_then(|it| it.address.as_ref()).or(self.settings.peers.get(&id)).cloned();
        address.ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("node {id} is not in cluster.peers")))
    }

    /// Connects to a node and sends a request, without reading the answer.
    async fn open(&self, to: NodeId, address: &str, request: &PeerRequest) -> io::Result<Box<dyn PeerSocket>> {
        if self.last_mismatches.lock().get(&to).is_some_and(|at| at.elapsed() < MISMATCH_PAUSE) {
            return Err(io::Error::other("the handshake with it has just failed"));
        }
        let open = async {
            let mut stream = self.dialer.dial(address).await?;
            self.credentials().call(&mut *stream, to).await?;
            send(&mut stream, &(self.process, request)).await.map(|()| stream)
        };
        within(self.settings.rpc_timeout(), open).await.inspect_err(|error| {
            if is_mismatch(error) {
                self.last_mismatches.lock().insert(to, Instant::now());
                tracing::warn!(node = to, address, reason = %error, "cannot talk to a peer");
            }
        })
    }

    fn credentials(&self) -> PeerCredentials {
        let cluster = if let DataDirKind::Replica(cluster) = *self.data_dir.lock() { Some(cluster) } else { None };
        PeerCredentials::new(&self.settings.secret, self.settings.id, cluster)
    }

    fn raft_metrics(&self) -> Option<MetricsReceiver> {
        self.raft_metrics.lock().clone()
    }
}
