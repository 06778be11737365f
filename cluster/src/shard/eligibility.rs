//! Whether this node should lead. One that should not may still be elected, since its log may be the longest. It then
//! hands over, if another node is eligible.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use openraft::Instant as _;
use tokio::time::sleep;

use super::replica::sole_voter;
use super::{RaftReplica, membership};
use crate::host::random;
use crate::protocol::{IneligibleReason, MembershipRequest};
use crate::raft::nodes_of;
use crate::{AdminCommand, Error};

pub(crate) fn check(replica: &RaftReplica) -> Result<(), IneligibleReason> {
    match replica.log.journal.is_below_reserve() {
        _ if replica.shard.is_retiring.load(Relaxed) => Err(IneligibleReason::Retiring),
        _ if replica.log.damage.is_found() => Err(IneligibleReason::Damaged),
        _ if replica.shard.verifications.is_outvoted(replica.id) => Err(IneligibleReason::Differs),
        _ if replica.machine.is_stuck() => Err(IneligibleReason::Stuck),
        true => Err(IneligibleReason::DiskFull),
        false if replica.shard.drain.borrow().is_some() => Err(IneligibleReason::Draining),
        false => Ok(()),
    }
}

/// Polls the other nodes, and fails if another process has this node's id. Elections start after the first poll.
pub(super) async fn stand_while_unique(replica: &RaftReplica) -> Result<Infallible, Error> {
    let nodes = || nodes_of(replica.membership().nodes().map(|(&id, _)| id));
    replica.shard.health.check_own_address(&nodes()).await?;
    replica.raft.runtime_config().elect(!replica.shard.is_retiring.load(Relaxed));
    if sole_voter(&replica.membership()) == Some(replica.id) {
        replica.raft.trigger().elect(false).await.map_err(Error::raft)?;
    }
    let poll = async {
        loop {
            sleep(replica.settings().poll_interval()).await;
            replica.shard.health.check_own_address(&nodes()).await?;
        }
    };
    tokio::select! {
        failure = poll => failure,
        failure = stand_when_lease_ends(replica) => failure,
    }
}

/// Asks for pre-votes as soon as a silent leader's lease has run out. openraft would first wait for a further election
/// timeout, and takes over again once half of that has passed.
async fn stand_when_lease_ends(replica: &RaftReplica) -> Result<Infallible, Error> {
    let (lease, heartbeat) = (replica.settings().election_timeout, replica.settings().heartbeat());
    // The margin allows for clocks that run at different rates.
    let window = lease + heartbeat / 4..lease * 3 / 2;
    let silence = || replica.metrics().last_leader_contact.map(|at| at.elapsed()).unwrap_or_default();
    loop {
        // Two followers that stand at the same moment would split the vote.
        let jitter = heartbeat / 2 * (random() % 1000) as u32 / 1000;
        sleep(window.start.saturating_sub(silence()).max(heartbeat / 4) + jitter).await;
        if window.contains(&silence()) && !replica.shard.is_retiring.load(Relaxed) {
            replica.raft.trigger().elect(true).await.map_err(Error::raft)?;
        }
    }
}

pub(super) async fn hand_over_when_ineligible(replica: &RaftReplica) -> Infallible {
    use IneligibleReason::{Damaged, Differs, DiskFull, Draining, Stuck};
    loop {
        replica.wait_for_view(|view| view.leader == Some(replica.id.node())).await;
        if let Err(reason @ (Stuck | DiskFull | Damaged | Differs | Draining)) = check(replica)
            && membership::submit(replica, MembershipRequest::Admin(AdminCommand::TransferLeader(None))).await.is_ok()
        {
            tracing::warn!(%reason, "this node has handed over");
        }
        sleep(replica.settings().election_timeout).await;
    }
}
