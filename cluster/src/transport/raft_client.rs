//! Carries openraft's RPCs to the other replicas.

use std::future::{pending, ready};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FusedStream};
use futures_util::{FutureExt, StreamExt};
use openraft::RaftNetworkFactory;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::frames::send_through;
use super::snapshot::send_snapshot;
use super::{PeerSocket, Transport, receive, within};
use crate::ReplicaStanding;
use crate::protocol::{AppendFrame, PeerRequest, RaftRequest};
use crate::raft::{LogId, RaftLog, RaftTypes, ReplicaConfig, ReplicaId, Snapshot, SnapshotContents, Vote};

/// openraft allows a heartbeat one interval, but still counts a late answer. A heartbeat is abandoned after this many
/// intervals, which leaves half of the lease for a new connection.
const HEARTBEAT_TIMEOUT_INTERVALS: u32 = 5;

/// How long the news of a commit waits for entries to travel with.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(crate) struct RaftClientFactory {
    pub transport: Arc<Transport>,
    pub log: Arc<RaftLog>,
    pub view: watch::Receiver<ReplicaStanding>,
}

impl RaftNetworkFactory<RaftTypes> for RaftClientFactory {
    type Network = RaftClient;

    async fn new_client(&mut self, id: ReplicaId, config: &ReplicaConfig) -> RaftClient {
        RaftClient { local: self.clone(), id, config: config.clone(), connection: Mutex::default() }
    }
}

/// Calls one other replica.
pub(crate) struct RaftClient {
    local: RaftClientFactory,
    id: ReplicaId,
    config: ReplicaConfig,
    /// An idle connection for appends, on which every request has been answered.
    connection: Mutex<Option<Box<dyn PeerSocket>>>,
}

type RpcResult<T> = Result<T, RPCError<RaftTypes>>;
type VoteResult = RpcResult<VoteResponse<RaftTypes>>;

fn unreachable(error: io::Error) -> RPCError<RaftTypes> {
    Unreachable::new(&error).into()
}

/// openraft makes a request without entries for each commit, which would double the calls under load. The next request
/// tells of that commit too, so it takes its place if it comes soon. A heartbeat ends its stream, and does not wait.
async fn next_append(
    requests: &mut (impl FusedStream<Item = AppendEntriesRequest<RaftTypes>> + Unpin),
) -> Option<AppendEntriesRequest<RaftTypes>> {
    let request = requests.next().await?;
    if !request.entries.is_empty() {
        return Some(request);
    }
    timeout(COMMIT_NOTICE_DELAY, requests.next()).await.ok().flatten().or(Some(request))
}

impl RaftClient {
    async fn open(&self, request: RaftRequest) -> io::Result<Box<dyn PeerSocket>> {
        let (to, transport) = (self.id.node(), &self.local.transport);
        transport.open(to, &transport.resolve(to, Some(&self.config))?, &PeerRequest::Raft(self.id, request)).await
    }

    /// openraft allows a vote less time than a handshake and an fsync may take, but still counts a late one. The longer
    /// wait delays nothing else, since each call has its own connection.
    async fn call<T: DeserializeOwned>(&self, request: RaftRequest, option: RPCOption) -> RpcResult<T> {
        let limit = option.hard_ttl().max(self.local.transport.settings.rpc_timeout());
        within(limit, async { receive(&mut self.open(request).await?).await }).await.map_err(unreachable)
    }

    fn has_quorum(&self) -> bool {
        self.local.view.borrow().leader == Some(self.local.transport.settings.id)
    }

    /// This leader's vote, and the last entry that the replica has acknowledged to it.
    fn acknowledged(&self) -> Option<(Vote, LogId)> {
        let receiver = self.local.transport.raft_metrics()?;
        let metrics = receiver.borrow_watched();
        Some((metrics.vote, (*metrics.replication.as_ref()?.get(&self.id)?)?))
    }

    /// Sends each request without waiting for the answer to the last, and passes the answers on as they come.
    async fn pipeline_appends(
        &self,
        requests: impl futures_util::Stream<Item = AppendEntriesRequest<RaftTypes>> + Unpin,
        answers: &mpsc::UnboundedSender<RpcResult<AppendResult<RaftTypes>>>,
        option: RPCOption,
    ) -> io::Result<()> {
        let kept = self.connection.lock().take();
        let stream = if let Some(it) = kept { it } else { self.open(RaftRequest::Append(self.acknowledged())).await? };
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (sent, mut unanswered) = mpsc::unbounded_channel();
        // Entries wait for the follower's fsync. Heartbeats have their own connection, and keep the lease meanwhile.
        let timeout_of = |request: &AppendEntriesRequest<RaftTypes>| match request.entries[..] {
            [] => option.soft_ttl() * HEARTBEAT_TIMEOUT_INTERVALS,
            _ => self.local.transport.settings.rpc_timeout(),
        };
        // A write may fail because of a refusal that has yet to be read, so the receiving side decides the outcome.
        let sending = async {
            let (mut requests, mut buffer) = (requests.fuse(), Vec::new());
            while let Some(request) = next_append(&mut requests).await
                && sent.send(timeout_of(&request)).is_ok()
                && send_through(&mut buffer, &mut writer, &AppendFrame { request, has_quorum: self.has_quorum() })
                    .await
                    .is_ok()
            {}
            drop(sent);
            pending().await
        };
        let receiving = async {
            while let Some(limit) = unanswered.recv().await {
                let answer: StreamAppendResult<RaftTypes> = within(limit, receive(&mut reader)).await?;
                let is_refusal = answer.is_err();
                _ = answers.send(Ok(answer.map_err(Into::into)));
                if is_refusal {
                    return Ok(false);
                }
            }
            io::Result::Ok(true)
        };
        let is_still_open = tokio::select! {
            never = sending => never,
            received = receiving => received?,
        };
        *self.connection.lock() = is_still_open.then(|| reader.unsplit(writer));
        Ok(())
    }
}

impl NetStreamAppend<RaftTypes> for RaftClient {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<RaftTypes>>>>>
    where
        S: futures_util::Stream<Item = AppendEntriesRequest<RaftTypes>> + Send + Unpin + 'static,
    {
        let (peer, (answers, mut received)) = (&*self, mpsc::unbounded_channel());
        let pipeline = async move {
            if let Err(error) = peer.pipeline_appends(requests, &answers, option).await {
                _ = answers.send(Err(unreachable(error)));
            }
        };
        let driven = pipeline.into_stream().filter_map(|()| ready(None));
        ready(Ok(stream::select(driven, stream::poll_fn(move |cx| received.poll_recv(cx))).boxed())).boxed()
    }
}

impl NetVote<RaftTypes> for RaftClient {
    async fn vote(&mut self, request: VoteRequest<RaftTypes>, option: RPCOption) -> VoteResult {
        self.call(RaftRequest::Vote(request), option).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<RaftTypes>, option: RPCOption) -> VoteResult {
        self.call(RaftRequest::PreVote(request), option).await
    }
}

impl NetTransferLeader<RaftTypes> for RaftClient {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<RaftTypes>,
        option: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<RaftTypes>> {
        self.call(RaftRequest::TransferLeader(request), option).await
    }
}

impl NetSnapshot<RaftTypes> for RaftClient {
    type SnapshotData = SnapshotContents;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftTypes>, StreamingError<RaftTypes>> {
        let SnapshotContents::Own(reader) = snapshot.snapshot else {
            unreachable!("a received snapshot is only installed")
        };
        let transfer = async {
            let damage = &self.local.log.damage;
            if self.local.transport.raft_metrics().is_none() || damage.is_found() {
                return Err(io::Error::other("this node has no sound data to send"));
            }
            let (node, stream) = (self.id.node(), self.open(RaftRequest::Snapshot(vote)).await?);
            tracing::info!(node, "sending a snapshot");
            let sent = send_snapshot(reader, self.local.transport.settings.part_bytes, damage, stream).await;
            if let Err(error) = &sent {
                tracing::warn!(node, %error, "a snapshot did not arrive");
                // A retry is as expensive as this attempt, so it is delayed.
                sleep(self.local.transport.settings.election_timeout).await;
            }
            sent
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = transfer => Ok(answer.map_err(unreachable)?),
        }
    }
}

impl NetBackoff<RaftTypes> for RaftClient {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(self.local.transport.settings.heartbeat())))
    }
}
