//! One node, from its start until it fails.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use openraft::async_runtime::watch::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{Config, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use weir_core::replication::Past;
use weir_core::{Disk, Engine, StorageSettings, Time, Worker, Workers};

use crate::formation::Admission;
use crate::net::{Credentials, Mismatches, Network, Request};
use crate::orders::Petition;
use crate::store::{self, Clock, Log, Machine};
use crate::types::{Metrics, Place, Raft, Types};
use crate::view::Backing;
use crate::{Dial, Error, Guest, NodeId, Order, Refusal, Reign, Report, Settings, Stream, View, Visit, blocking};

/// Clones share it.
#[derive(Clone)]
pub struct Cluster(Arc<Node>);

pub(crate) struct Node {
    pub settings: Settings,
    pub dialer: Box<dyn Dial>,
    /// As it was at the start.
    pub past: Past,
    /// Tells this process from another with the same id.
    pub incarnation: u64,
    /// Until it is a member: the peers that may have data.
    pub awaited: parking_lot::Mutex<BTreeSet<NodeId>>,
    pub mismatches: Mismatches,
    pub view: watch::Sender<View>,
    /// Empty until the node is a member.
    pub core: OnceLock<Arc<Core>>,
    disk: Arc<dyn Disk>,
    clock: Clock,
}

pub(crate) struct Core {
    pub raft: Raft,
    pub log: Log,
    pub machine: Machine,
    /// Whom the leader is to hand over to, until it has tried.
    pub heir: watch::Sender<Option<NodeId>>,
    pub backing: Backing,
    pub is_retiring: AtomicBool,
    pub petitions: Mutex<()>,
    pub receiving: Arc<Mutex<()>>,
    pub snapshot_senders: watch::Sender<u64>,
    metrics: WatchReceiverOf<Types, Metrics>,
}

impl Core {
    /// openraft waits while this is held.
    pub(crate) fn metrics(&self) -> impl Deref<Target = Metrics> {
        self.metrics.borrow_watched()
    }
}

impl Cluster {
    /// Looks at the disk, and changes nothing yet. Blocks.
    pub fn new(
        settings: Settings,
        disk: Arc<dyn Disk>,
        dialer: Box<dyn Dial>,
        clock: fn() -> Time,
    ) -> Result<Self, Error> {
        let (past, view, core) = (Past::of(&*disk)?, watch::Sender::default(), OnceLock::new());
        let (incarnation, (awaited, mismatches)) = (u64::from_le_bytes(crate::random()), Default::default());
        Ok(Self(Arc::new(Node { settings, dialer, past, incarnation, awaited, mismatches, view, core, disk, clock })))
    }

    /// Becomes a member, and is one until something fails.
    ///
    /// `start` gives the journal's worker a thread. Whenever this node leads, an engine is opened with `settings`, and
    /// `serve` runs it until the reign ends. That must stop the engine's workers before it returns.
    pub async fn run<E: From<Error>>(
        &self,
        start: impl FnOnce(Box<dyn Worker>) -> Result<(), E>,
        settings: impl Fn() -> weir_core::Settings,
        serve: impl AsyncFnMut(Engine, Workers, &Reign<'_>) -> Result<(), E>,
    ) -> Result<Infallible, E> {
        let node = &self.0;
        let (log, machine, worker) = node.open_store(settings().storage).await?;
        start(worker)?;
        let core = node.start_raft(log, machine).await?;
        tokio::select! {
            failure = node.watch(&core) => Ok(failure?),
            failure = node.tidy(&core) => Ok(failure?),
            never = node.seek_promotion(&core) => Ok(never),
            never = node.abdicate_when_unfit(&core) => Ok(never),
            failure = node.reign_whenever_elected(&core, settings, serve) => failure,
        }
    }

    /// Serves a connection from another node, unless it brings a client. `known` is called once it has shown the secret.
    pub async fn accept(&self, stream: Box<dyn Stream>, known: impl FnOnce()) -> io::Result<Option<Visit>> {
        self.0.answer(stream, known).await
    }

    /// A stream to the leader that carries a client's bytes. It fails unless the leader is serving.
    pub async fn tunnel(&self, leader: NodeId, guest: Guest) -> io::Result<Box<dyn Stream>> {
        self.0.ask(leader, &Request::Tunnel(guest)).await.map(|((), stream)| stream)
    }

    pub fn id(&self) -> NodeId {
        self.0.settings.id
    }

    pub fn views(&self) -> watch::Receiver<View> {
        self.0.view.subscribe()
    }

    /// What this node knows by itself.
    pub fn own_report(&self) -> Report {
        self.0.own_report()
    }

    /// The leader's, if it answers.
    pub async fn report(&self) -> Report {
        let leader = self.0.view.borrow().leader;
        if let Some(leader) = leader.filter(|&leader| leader != self.id())
            && let Ok((report, _)) = self.0.ask(leader, &Request::Report).await
        {
            return report;
        }
        self.own_report()
    }

    /// Returns once the change has committed.
    pub async fn order(&self, order: Order) -> Result<(), Refusal> {
        self.0.hear(self.0.core.get().ok_or(Refusal::NoLeader)?, Petition::Order(order)).await.map(drop)
    }

    /// Stands for no more elections, and hands over if it is the leader.
    pub async fn retire(&self) -> Result<(), Refusal> {
        if let Some(core) = self.0.core.get() {
            core.is_retiring.store(true, Relaxed);
            core.raft.runtime_config().elect(false);
        }
        if self.0.leads() { self.order(Order::TransferLeader(None)).await } else { Ok(()) }
    }
}

impl Node {
    pub(crate) fn credentials(&self) -> Credentials {
        let cluster = self.core.get().and_then(|core| core.log.charter().cluster);
        let has_data = !self.standing().is_new();
        Credentials::new(&self.settings.secret, self.settings.id, cluster, has_data)
    }

    pub(crate) fn address_of(&self, id: NodeId) -> io::Result<String> {
        self.resolve(
            id,
            self.core.get().and_then(|core| core.metrics().membership_config.get_node(&id).cloned()).as_ref(),
        )
    }

    /// An address that a node was added with comes before `peers`.
    pub(crate) fn resolve(&self, id: NodeId, place: Option<&Place>) -> io::Result<String> {
        let address = place.and_then(|place| place.address.as_ref()).or(self.settings.peers.get(&id));
        address
            .cloned()
            .ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("node {id} is not in cluster.peers")))
    }

    async fn open_store(&self, storage: StorageSettings) -> Result<(Log, Machine, Box<dyn Worker>), Error> {
        let admission = if self.past == Past::Member { None } else { Some(self.seek_admission().await?) };
        let (disk, clock) = (self.disk.clone(), self.clock);
        let (log, machine, worker) = blocking(move || {
            if let Some(Admission { charter, seed }) = admission {
                store::enlist(&disk, &storage, charter, seed, clock())?;
            }
            store::open(disk, &storage, clock)
        })
        .await?;
        match (log.charter().node, self.settings.id) {
            (found, configured) if found != configured => Err(Error::OtherNode { found, configured }),
            _ => Ok((log, machine, worker)),
        }
    }

    async fn start_raft(self: &Arc<Self>, log: Log, machine: Machine) -> Result<Arc<Core>, Error> {
        let timeout_ms = self.settings.election_timeout.as_millis() as u64;
        let config = Config {
            election_timeout_min: timeout_ms / 2,
            election_timeout_max: timeout_ms,
            heartbeat_interval: self.settings.heartbeat().as_millis() as u64,
            enable_pre_vote: Some(true),
            // A leader without a majority pauses, or a follower that still hears it would never vote for another.
            quorum_loss_probe_interval: Some(2 * timeout_ms),
            // Checkpoints are the snapshots, and upkeep decides what to purge.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            // A node that has lost its log is no voter by the time that it says so.
            allow_log_reversion: Some(true),
            broadcast_submitted_on_append: Some(true),
            ..Config::default()
        };
        let raft = Raft::new(self.settings.id, config.into(), Network(self.clone()), log.clone(), machine.clone());
        let raft = raft.await.map_err(Error::raft)?;
        if log.charter().is_founder && !raft.is_initialized().await.map_err(Error::raft)? {
            raft.initialize(self.founders()).await.map_err(Error::raft)?;
        }
        let (metrics, (heir, backing, is_retiring, petitions, receiving, snapshot_senders)) =
            (raft.metrics(), Default::default());
        let core =
            Core { raft, log, machine, heir, backing, is_retiring, petitions, receiving, snapshot_senders, metrics };
        Ok(self.core.get_or_init(|| core.into()).clone())
    }
}
