//! One process's part in a cluster, as the broker sees it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use weir_access::Authenticator;
use weir_core::{DefinitionObserver, Disk, Engine, Worker, Workers};
use weir_gateway::Uplink;
use weir_model::{Limits, ViewReaders};

use crate::protocol::{DrainCommand, DrainResult, IneligibleReason, MembershipRequest, PeerRequest};
use crate::shard::{
    RaftReplica, Shard, StartMode, eligibility, lead_whenever_elected, membership, raft_server, run_tasks, view,
};
use crate::transport::{Transport, send};
use crate::{
    AdminCommand, ClockSource, ClusterChangeError, ClusterSettings, ClusterStatus, Error, ForwardedRequest, LeaderTerm,
    NodeId, PeerDialer, PeerSocket, ReplicaStanding, link, raft,
};

/// Clones refer to the same node.
#[derive(Clone)]
pub struct Cluster {
    shard: Arc<Shard>,
    running: Arc<Mutex<Option<Arc<RaftReplica>>>>,
    uplink: Arc<OnceLock<Uplink>>,
}

impl Cluster {
    /// Finds out whose data is on the disk. Blocks. `observer` is told the definitions while this node follows.
    pub fn new(
        settings: ClusterSettings,
        disk: Arc<dyn Disk>,
        dialer: Box<dyn PeerDialer>,
        clocks: ClockSource,
        observer: Arc<dyn DefinitionObserver>,
    ) -> Result<Self, Error> {
        let transport = Arc::new(Transport::new(settings, raft::identify(&disk)?, dialer));
        Ok(Self {
            shard: Shard::new(disk, transport, clocks, observer).into(),
            running: Arc::default(),
            uplink: Arc::default(),
        })
    }

    /// Makes the link over which this node's clients are served. Call it once, and run the future as a task of its own.
    pub fn open_uplink(
        &self,
        limits: Limits,
        readers: ViewReaders,
        authenticator: Authenticator,
    ) -> (Uplink, impl Future<Output = Infallible> + Send + use<>) {
        let (shard, transport) = (self.shard.clone(), &self.shard.transport);
        let (timeouts, now) = (transport.settings.link_timeouts(), (shard.health.clocks.steady)());
        let (uplink, worker) =
            Uplink::new((self.id(), transport.process), limits, readers, authenticator, timeouts, now);
        assert!(self.uplink.set(uplink.clone()).is_ok(), "a node has one link");
        (uplink.clone(), async move { link::run_uplink(&shard, &uplink, worker).await })
    }

    /// Founds or joins the cluster, and runs a replica until something fails that no other node can repair.
    ///
    /// `start` gives a journal's worker a thread, and `stop` ends that thread. Whenever this node leads, an engine is
    /// opened with `settings`, and `serve` runs it until the term ends. `serve` must stop the engine's workers before
    /// it returns.
    pub async fn run<E: From<Error>, Thread>(
        &self,
        start: impl Fn(Box<dyn Worker>) -> Result<Thread, E>,
        stop: impl AsyncFn(Thread),
        settings: impl Fn() -> weir_core::Settings,
        mut serve: impl AsyncFnMut(Engine, Workers, &LeaderTerm<'_>) -> Result<(), E>,
    ) -> Result<Infallible, E> {
        let mut mode = StartMode::Open;
        loop {
            let (machine, worker) = self.shard.open_storage(mode, settings().storage).await?;
            let journal = start(worker)?;
            let replica = Arc::new(RaftReplica::start(machine, self.shard.clone()).await?);
            *self.running.lock() = Some(replica.clone());
            let tasks = async { Ok(run_tasks(&replica).await?) };
            (mode, ()) = tokio::try_join!(tasks, lead_whenever_elected(&replica, &settings, &mut serve))?;
            *self.running.lock() = None;
            replica.shut_down().await;
            stop(journal).await;
        }
    }

    /// Serves a connection from another node, or returns it if it is for the broker. `authenticated` is called once the
    /// caller has proved that it knows the secret.
    pub async fn accept(
        &self,
        mut stream: Box<dyn PeerSocket>,
        authenticated: impl FnOnce(),
    ) -> io::Result<Option<ForwardedStream>> {
        let (from, (process, request)) = self.shard.transport.accept(&mut *stream).await?;
        authenticated();
        match (request, self.running()) {
            (PeerRequest::Process, _) => send(&mut stream, &self.shard.transport.process).await?,
            (PeerRequest::Health, _) => send(&mut stream, &self.shard.health.answer(from, process).await).await?,
            (_, None) => {}
            (PeerRequest::Eligibility, Some(replica)) => send(&mut stream, &eligibility::check(&replica)).await?,
            (PeerRequest::Membership(change), Some(replica)) => {
                send(&mut stream, &membership::submit(&replica, change).await).await?
            }
            (PeerRequest::Status, Some(replica)) => send(&mut stream, &view::status(&replica)).await?,
            (PeerRequest::Forward(request), _) => return Ok(Some(ForwardedStream { from, request, stream })),
            (PeerRequest::Drain(command), _) => send(&mut stream, &self.drain_here(command).await).await?,
            (PeerRequest::Link, Some(replica)) => {
                let is_removed = |_: &_| replica.membership().nodes().all(|(id, _)| id.node() != from);
                let mut views = self.views();
                tokio::select! {
                    biased;
                    () = async { _ = views.wait_for(is_removed).await } => {}
                    served = link::serve(&self.shard, from, stream) => served?,
                }
            }
            (PeerRequest::Raft(to, request), Some(replica)) => {
                raft_server::serve(&replica, (from, process), to, request, stream).await?
            }
        }
        Ok(None)
    }

    /// Opens a stream to the leader's broker. It fails unless the leader is serving.
    pub async fn forward(&self, leader: NodeId, request: ForwardedRequest) -> io::Result<Box<dyn PeerSocket>> {
        self.shard.transport.start_call(leader, &PeerRequest::Forward(request)).await.map(|((), stream)| stream)
    }

    pub fn id(&self) -> NodeId {
        self.shard.transport.settings.id
    }

    pub fn views(&self) -> watch::Receiver<ReplicaStanding> {
        self.shard.view.subscribe()
    }

    /// The status as this node knows it, without asking another.
    pub fn local_status(&self) -> ClusterStatus {
        self.running().map(|replica| view::status(&replica)).unwrap_or_default()
    }

    /// The id under which it votes, while it runs a replica.
    #[cfg(feature = "testing")]
    pub fn replica_id(&self) -> Option<String> {
        self.running().map(|replica| replica.id.to_string())
    }

    /// The status as the leader knows it, or as this node does if the leader does not answer.
    pub async fn status(&self) -> ClusterStatus {
        let (leader, transport) = (self.shard.view.borrow().leader, &self.shard.transport);
        let mut status = match leader.filter(|&leader| leader != self.id()) {
            Some(leader) => transport.call(leader, &PeerRequest::Status).await.unwrap_or_else(|_| self.local_status()),
            None => self.local_status(),
        };
        let answering = status.members.iter_mut().filter(|member| member.is_answering == Some(true));
        join_all(answering.map(async |member| {
            let obstacle = self.obstacle_of(member.id).await;
            member.is_draining = matches!(obstacle, Some(IneligibleReason::Draining));
            member.obstacle = obstacle.map(|reason| reason.to_string());
        }))
        .await;
        let leaves_out =
            |status: &ClusterStatus| status.leader.is_some() && status.members.iter().all(|it| it.id != self.id());
        // No leader talks to a node that has been removed, so the node has to ask.
        let others =
            Vec::from_iter(status.members.iter().map(|it| it.id).filter(|&id| leader.is_none() && id != self.id()));
        let theirs =
            join_all(others.into_iter().map(|id| self.briefly(transport.call(id, &PeerRequest::Status)))).await;
        status.is_removed = leaves_out(&status) || theirs.iter().flatten().flatten().any(leaves_out);
        status
    }

    async fn obstacle_of(&self, node: NodeId) -> Option<IneligibleReason> {
        let eligibility = match self.running().filter(|_| node == self.id()) {
            Some(own) => Some(eligibility::check(&own)),
            None => self.briefly(self.shard.transport.eligibility_of(node)).await,
        };
        eligibility.unwrap_or(Err(IneligibleReason::Unreachable)).err()
    }

    /// A node that hangs must not hold up the status for long.
    async fn briefly<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        timeout(self.shard.transport.settings.election_timeout / 2, call).await.ok()
    }

    /// Returns once the change has committed.
    pub async fn execute(&self, command: AdminCommand) -> Result<(), ClusterChangeError> {
        let replica = self.running().ok_or(ClusterChangeError::NoLeader)?;
        membership::submit(&replica, MembershipRequest::Admin(command)).await.map(drop)
    }

    /// Stands for no more elections, and transfers the leadership if this node has it.
    pub async fn retire(&self) -> Result<(), ClusterChangeError> {
        self.shard.is_retiring.store(true, Relaxed);
        if let Some(replica) = self.running() {
            replica.raft.runtime_config().elect(false);
        }
        self.hand_over().await
    }

    /// Passes the command to the node that it is for.
    pub async fn drain(&self, node: NodeId, command: DrainCommand) -> DrainResult {
        if node == self.id() {
            return self.drain_here(command).await;
        } else if self.local_status().members.iter().all(|member| member.id != node) {
            return Err(ClusterChangeError::NoSuchMember(node));
        }
        let answer = self.shard.transport.call(node, &PeerRequest::Drain(command)).await;
        answer.map_err(|_| ClusterChangeError::Conflict(format!("node {node} does not answer")))?
    }

    /// The period over which this node is to close its clients, while it is draining.
    pub fn drains(&self) -> watch::Receiver<Option<Duration>> {
        self.shard.drain.subscribe()
    }

    async fn drain_here(&self, command: DrainCommand) -> DrainResult {
        let period = match command {
            DrainCommand::Start(period) => self.hand_over().await.map(|()| Some(period))?,
            DrainCommand::Undo => None,
            DrainCommand::Show => *self.shard.drain.borrow(),
        };
        self.shard.drain.send_if_modified(|known| std::mem::replace(known, period) != period);
        Ok(period.map(|_| self.uplink.get().map_or(0, |uplink| uplink.clients() as u64)))
    }

    async fn hand_over(&self) -> Result<(), ClusterChangeError> {
        let leads = self.shard.view.borrow().leader == Some(self.id());
        if leads { self.execute(AdminCommand::TransferLeader(None)).await } else { Ok(()) }
    }

    /// Tells the leader that this node stops, once its clients have closed. It gives up if there is no leader.
    pub async fn leave(&self) {
        let (Some(uplink), mut views) = (self.uplink.get(), self.views()) else { return };
        let left = timeout(self.shard.transport.settings.rpc_timeout(), poll_fn(|cx| uplink.poll_leave(cx.waker())));
        tokio::select! {
            biased;
            _ = left => {}
            _ = views.wait_for(|view| view.leader.is_none() && !uplink.is_served()) => {}
        }
    }

    fn running(&self) -> Option<Arc<RaftReplica>> {
        self.running.lock().clone()
    }
}

/// Another node's request for this node's broker. Dropping it refuses the request, and that node may try again.
pub struct ForwardedStream {
    pub from: NodeId,
    pub request: ForwardedRequest,
    stream: Box<dyn PeerSocket>,
}

impl ForwardedStream {
    /// From here on the stream is the broker's.
    pub async fn accept(mut self) -> io::Result<Box<dyn PeerSocket>> {
        send(&mut self.stream, &()).await.map(|()| self.stream)
    }
}
