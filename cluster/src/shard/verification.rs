//! Compares the replicas, which also makes each read all that it has stored.
//!
//! Every replica pins its last checkpoint. The leader then names an entry that lies beyond all of those checkpoints,
//! and each replica computes from its own files a digest of what it holds as of that entry.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ReadPolicy;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use weir_core::StorageError;
use weir_core::replication::{ReplicaDigest, ReplicaVerifier};

use super::RaftReplica;
use crate::VerificationResult;
use crate::host::blocking;
use crate::protocol::{PeerRequest, RaftRequest};
use crate::raft::{AppliedState, PurgeGuard, ReplicaId};
use crate::transport::{PeerSocket, receive, send, within};

const FIRST_AFTER: Duration = Duration::from_secs(10);
const MIN_PAUSE: Duration = Duration::from_secs(60);
/// The pause is this many times as long as the last verification took.
const PAUSE_FACTOR: u32 = 100;
/// A replica that takes longer to apply the named entry is left out.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

type VerificationResults = BTreeMap<ReplicaId, VerificationResult>;

/// What a replica computed from its own files. This is a wire format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum DigestOutcome {
    Computed(ReplicaDigest),
    Damaged,
    /// The replica was too far behind, or could not be read for a transient reason.
    Failed,
}

pub(super) struct Verifications {
    last: Mutex<VerificationResults>,
    due: Mutex<Instant>,
    /// How many verifications an operator has requested since the last finished one began.
    requests: watch::Sender<usize>,
}

impl Verifications {
    pub(super) fn new() -> Self {
        Self { last: Mutex::default(), due: (Instant::now() + FIRST_AFTER).into(), requests: watch::Sender::new(0) }
    }

    pub(super) fn request(&self) {
        self.requests.send_modify(|count| *count += 1);
    }

    pub(super) fn is_requested(&self) -> bool {
        *self.requests.borrow() > 0
    }

    pub(super) fn result_of(&self, replica: ReplicaId) -> Option<VerificationResult> {
        self.last.lock().get(&replica).copied()
    }

    /// Whether the replica differs from a majority. As the leader it would copy its data to the next empty node.
    pub(super) fn is_outvoted(&self, replica: ReplicaId) -> bool {
        let last = self.last.lock();
        last.get(&replica) == Some(&VerificationResult::Differs)
            && last.values().any(|&result| result == VerificationResult::Same)
    }

    /// Every replica keeps the results, so that they survive a change of leader.
    fn record(&self, results: VerificationResults, began: Instant) {
        for (replica, _) in results.iter().filter(|&(_, &result)| result == VerificationResult::Differs) {
            tracing::error!(node = replica.node(), "a replica differs from the others");
        }
        *self.last.lock() = results;
        *self.due.lock() = Instant::now() + MIN_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
    }

    pub(super) async fn verify_periodically(&self, replica: &RaftReplica) -> Infallible {
        let (own, requests) = (replica.id.node(), &self.requests);
        let mut requested = requests.subscribe();
        loop {
            replica.wait_for_view(|view| view.leader == Some(own)).await;
            let verify = async {
                let due = *self.due.lock();
                _ = timeout_at(due, requested.wait_for(|&count| count > 0)).await.map(drop);
                let served = *requests.borrow();
                while !self.verify(replica).await {
                    sleep(replica.settings().election_timeout).await;
                }
                requests.send_modify(|count| *count -= served);
            };
            tokio::select! {
                () = verify => {}
                () = replica.wait_for_view(|view| view.leader != Some(own)) => requests.send_modify(|count| *count = 0),
            }
        }
    }

    /// Returns false if this node cannot confirm that it still leads.
    async fn verify(&self, replica: &RaftReplica) -> bool {
        let (began, membership) = (Instant::now(), replica.membership());
        let others = membership.nodes().map(|(&id, _)| id).filter(|&id| id != replica.id && id.has_joined());
        let others = others.map(async |id| {
            let request = PeerRequest::Raft(id, RaftRequest::Verify);
            let ((), stream) = replica.shard.transport.start_call(id.node(), &request).await.ok()?;
            Some((id, stream))
        });
        let (own, others) = tokio::join!(pin_checkpoint(replica), join_all(others));
        // A checkpoint holds only committed entries. The leader's log has all of those, unless it has been deposed.
        let confirmation = replica.raft.get_read_linearizer(ReadPolicy::ReadIndex);
        if !matches!(timeout(replica.settings().rpc_timeout(), confirmation).await, Ok(Ok(_))) {
            return false;
        }
        let end = replica.log.end();
        let others = others.into_iter().flatten().map(async |(id, mut stream)| {
            let outcome = async {
                send(&mut stream, &end).await?;
                receive(&mut stream).await
            };
            let outcome = tokio::select! {
                outcome = outcome => outcome.unwrap_or(DigestOutcome::Failed),
                () = unreachable(replica, id) => DigestOutcome::Failed,
            };
            ((id, outcome), stream)
        });
        let (own, others) = tokio::join!(compute_digest(replica, own, end), join_all(others));
        let (mut outcomes, streams): (BTreeMap<_, _>, Vec<_>) = others.into_iter().unzip();
        outcomes.insert(replica.id, own);
        let results = compare(&outcomes);
        for mut stream in streams {
            _ = within(replica.settings().rpc_timeout(), send(&mut stream, &results)).await;
        }
        self.record(results, began);
        true
    }

    /// A follower's side of [`verify`](Self::verify).
    pub(super) async fn take_part(&self, replica: &RaftReplica, mut stream: Box<dyn PeerSocket>) -> io::Result<()> {
        let (began, leader) = (Instant::now(), replica.shard.view.borrow().leader);
        let exchange = async {
            let pinned = pin_checkpoint(replica).await;
            send(&mut stream, &()).await?;
            let end = receive(&mut stream).await?;
            send(&mut stream, &compute_digest(replica, pinned, end).await).await?;
            receive(&mut stream).await.map(|results| self.record(results, began))
        };
        tokio::select! {
            done = exchange => done,
            () = replica.wait_for_view(|view| view.leader != leader) => Ok(()),
        }
    }
}

/// Waits until the node of another replica has not answered for some time.
async fn unreachable(replica: &RaftReplica, other: ReplicaId) {
    sleep(replica.settings().rpc_timeout()).await;
    replica.wait_for_view(|view| !view.answering.contains(&other.node())).await;
}

type PinnedCheckpoint = Result<(ReplicaVerifier, PurgeGuard), StorageError>;

async fn pin_checkpoint(replica: &RaftReplica) -> PinnedCheckpoint {
    let (log, guard) = (replica.log.clone(), replica.log.purge_guard());
    Ok((blocking(move || ReplicaVerifier::of(&log.journal)).await?, guard))
}

/// Computes the digest of what the replica holds as of the entry before `end`.
async fn compute_digest(replica: &RaftReplica, pinned: PinnedCheckpoint, end: u64) -> DigestOutcome {
    let mut applied = replica.machine.applied();
    if timeout(CATCH_UP_TIME, applied.wait_for(|state| state.end() >= end)).await.is_err() {
        return DigestOutcome::Failed;
    }
    // The blocking work can take long, and must end when this future is dropped.
    let awaited = Arc::new(());
    let (log, is_awaited) = (replica.log.clone(), Arc::downgrade(&awaited));
    let digest = blocking(move || {
        let (mut verifier, guard) = pinned?;
        // A snapshot or a full disk may have purged the entries, which is not damage. The log itself reports any damage
        // that it finds while reading them.
        let from = AppliedState::decode(&verifier.mark)?;
        if log.for_each_batch(from, end, &mut |batch| verifier.apply(&batch)).is_err() {
            return Ok(None);
        }
        drop(guard);
        verifier.digest(|| is_awaited.strong_count() > 0)
    });
    let digest = digest.await.inspect_err(|error| _ = replica.log.damage.note(error));
    match digest {
        _ if replica.log.damage.is_found() => DigestOutcome::Damaged,
        Ok(Some(digest)) => DigestOutcome::Computed(digest),
        _ => DigestOutcome::Failed,
    }
}

/// With no majority for any digest, every replica differs.
fn compare(outcomes: &BTreeMap<ReplicaId, DigestOutcome>) -> VerificationResults {
    let computed = outcomes.values().filter(|outcome| matches!(outcome, DigestOutcome::Computed(_))).count();
    let result = |outcome: &DigestOutcome| match outcome {
        DigestOutcome::Failed => None,
        DigestOutcome::Damaged => Some(VerificationResult::Damaged),
        _ if 2 * outcomes.values().filter(|&other| other == outcome).count() > computed => {
            Some(VerificationResult::Same)
        }
        _ => Some(VerificationResult::Differs),
    };
    outcomes.iter().filter_map(|(&replica, outcome)| Some((replica, result(outcome)?))).collect()
}
