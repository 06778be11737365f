//! Runs an engine for as long as this node leads.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use openraft::impls::ProgressResponder;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use weir_core::replication::LogBatch;
use weir_core::{Engine, StorageError, Workers};
use weir_gateway::{LinkEpoch, LinkServer, LinkTimeouts};
use weir_model::Time;

use super::replica::{RaftReplica, StartMode, holds_the_only_copy, since_quorum, stays_voter};
use crate::Error;
use crate::protocol::LeaderTime;
use crate::raft::{CommittedLeaderId, LogCommand, Raft, RaftMetrics, nodes_of};

/// The period in which one engine runs on the leader.
pub struct LeaderTerm<'a> {
    replica: &'a RaftReplica,
    leader: CommittedLeaderId,
    /// Notified when Raft refuses one of the engine's entries.
    refused: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermEnd {
    /// Nothing more will commit.
    Deposed,
    /// Another node is to lead. The broker finishes what it has begun, unless the term [is lost](LeaderTerm::lost)
    /// first.
    HandOver,
}

impl LeaderTerm<'_> {
    /// Waits for the term to end. Until then `extend` is called with each new expiry of the lease, before which no
    /// other node can lead.
    pub async fn wait_for_end(&self, extend: impl FnMut(Instant)) -> TermEnd {
        let mut target = self.replica.transfer_target.subscribe();
        tokio::select! {
            () = self.lost(extend) => TermEnd::Deposed,
            _ = target.wait_for(Option::is_some) => TermEnd::HandOver,
        }
    }

    pub fn number(&self) -> u64 {
        self.leader.term
    }

    /// The cluster's time, which the engine uses.
    pub fn now(&self) -> Time {
        self.replica.shard.health.cluster_time.now().expect("it is set before the engine is served").time
    }

    /// What to open the [`LinkServer`] of this term's engine with.
    pub fn link_terms(&self, engine: &Engine) -> (LinkEpoch, LinkTimeouts) {
        (
            LinkEpoch { term: self.number(), started_ms: engine.started_at().as_ms() },
            self.replica.settings().link_timeouts(),
        )
    }

    /// Connects the nodes' links to `server` from now on.
    pub fn serve_links(&self, server: Option<LinkServer>) {
        self.replica.shard.link_server.send_replace(server);
    }

    /// Reports damage that keeps the engine from starting. Returns once the node is to hand over, after which it is
    /// repaired from the others.
    pub async fn report_damage(&self, damage: &StorageError) {
        self.replica.log.damage.note(damage);
        self.wait_for_end(drop).await;
    }

    /// Waits until this node no longer leads, and extends the lease meanwhile as [`Self::wait_for_end`] does.
    pub async fn lost(&self, mut extend: impl FnMut(Instant)) {
        while let Some((_, lease)) = current_lease(self.replica).filter(|&(leader, _)| leader == self.leader) {
            extend(lease);
            tokio::select! {
                () = self.refused.notified() => return,
                () = self.replica.role_change_or_tick() => {}
            }
        }
    }
}

/// If this node leads, returns its leader id and the expiry of its lease.
fn current_lease(replica: &RaftReplica) -> Option<(CommittedLeaderId, Instant)> {
    let metrics = replica.metrics();
    // The clock is read first, so that a pause between the two readings shortens the lease.
    let until = Instant::now() + replica.settings().election_timeout - since_quorum(&metrics)?;
    let leads = metrics.state.is_leader() && metrics.vote.is_committed() && Instant::now() < until;
    let leads = leads && stays_voter(metrics.membership_config.membership(), replica.id);
    (leads && !holds_the_only_copy(&metrics) && !replica.is_stopping()).then_some((*metrics.vote.leader_id(), until))
}

/// Has `serve` run an engine whenever this node leads, until the replica is to stop.
pub(crate) async fn lead_whenever_elected<E: From<Error>>(
    replica: &RaftReplica,
    settings: impl Fn() -> weir_core::Settings,
    mut serve: impl AsyncFnMut(Engine, Workers, &LeaderTerm<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let health = &replica.shard.health;
    while !replica.is_stopping() {
        hand_over_if_asked(replica).await;
        let Some((leader, _)) = current_lease(replica) else {
            replica.role_change_or_tick().await;
            continue;
        };
        let term = LeaderTerm { replica, leader, refused: Arc::default() };
        let has_begun = tokio::select! {
            has_begun = begin(replica, leader) => has_begun,
            _ = term.wait_for_end(drop) => false,
        };
        if !has_begun {
            sleep(replica.settings().heartbeat()).await;
            continue;
        }
        let (clocks, read_at) = health.read_clocks(&nodes_of(replica.membership().voter_ids())).await;
        let (proposals, batches) = mpsc::unbounded_channel();
        match replica.machine.lead(leader, settings(), proposals, clocks).await {
            Ok((engine, workers)) => {
                health.cluster_time.update(LeaderTime { term: leader.term, time: engine.started_at() }, read_at, true);
                tracing::info!(term = leader.term, "leading the cluster");
                engine.await_rejoin();
                let (refused, part_bytes) = (term.refused.clone(), replica.settings().part_bytes);
                let proposing = tokio::spawn(propose(replica.raft.clone(), leader, refused, batches, part_bytes));
                serve(engine, workers, &term).await?;
                // No entry of this term may reach the log after the next term's `BeginTerm`.
                proposing.abort();
                _ = proposing.await;
                tracing::info!(term = leader.term, "no longer serving as the leader");
            }
            Err(error) if error.is_damage() => term.report_damage(&error).await,
            Err(error) => return Err(Error::from(error).into()),
        }
        let (followed, ()) = tokio::join!(replica.machine.follow(), hand_over_if_asked(replica));
        match followed {
            Err(error) if replica.log.damage.note(&error) => replica.stop(StartMode::Open),
            followed => followed.map_err(Error::from)?,
        }
    }
    Ok(())
}

async fn hand_over_if_asked(replica: &RaftReplica) {
    let Some(target) = *replica.transfer_target.borrow() else { return };
    if replica.raft.trigger().transfer_leader(target).await.is_ok() {
        let has_another = |it: &RaftMetrics| it.current_leader.is_some_and(|leader| leader != replica.id);
        _ = replica.raft.wait(Some(replica.settings().rpc_timeout())).metrics(has_another, "another leader").await;
    }
    replica.transfer_target.send_replace(None);
}

/// Appends `BeginTerm`. Returns true once it and every earlier entry have been applied, or false if it is refused.
async fn begin(replica: &RaftReplica, leader: CommittedLeaderId) -> bool {
    let (responder, applied) = ProgressResponder::complete_only();
    let command = LogCommand::BeginTerm(replica.log.identity().cluster);
    let sent = replica.raft.write(command).with_leader(leader).responder(responder).await;
    sent.is_ok() && matches!(applied.await, Ok(Ok(_)))
}

/// Appends the engine's batches to the Raft log, until one is refused.
async fn propose(
    raft: Raft,
    leader: CommittedLeaderId,
    refused: Arc<Notify>,
    mut batches: mpsc::UnboundedReceiver<LogBatch>,
    part_bytes: usize,
) {
    let mut outcomes = VecDeque::new();
    loop {
        tokio::select! {
            Some(batch) = batches.recv() => for part in LogCommand::parts_of(batch, part_bytes) {
                let (responder, outcome) = ProgressResponder::complete_only();
                _ = raft.write(part).with_leader(leader).responder(responder).await;
                outcomes.push_back(outcome);
            },
            outcome = async { match outcomes.front_mut() { Some(oldest) => oldest.await, None => pending().await } } => {
                outcomes.pop_front();
                if !matches!(outcome, Ok(Ok(_))) {
                    return refused.notify_one();
                }
            }
        }
    }
}
