//! Changes of members and of the leader. Any member takes one, and passes it on to the leader.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::NodeId;
use crate::fitness::Unfit;
use crate::net::Request;
use crate::node::{Core, Node};
use crate::types::{ClusterId, Metrics, Place};

/// What an operator can ask for. This is a wire format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Order {
    /// The node becomes a voter by itself, once it runs and has caught up.
    Add(NodeId, String),
    Remove(NodeId),
    /// To this voter, or to the one that is furthest ahead.
    TransferLeader(Option<NodeId>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Petition {
    Order(Order),
    /// From a member without a log, with its incarnation.
    Join(NodeId, u64),
    /// From a member that has caught up.
    Promote(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("the cluster has no leader that this node can reach")]
    NoLeader,
    #[error("node {0} is not a member of the cluster; `weir cluster add` makes it one")]
    NoSuchMember(NodeId),
    #[error("{0}")]
    Conflict(String),
    #[error("the change has not committed in time, and may still take effect")]
    Undecided,
}

/// It carries the cluster's id, for a node that joins.
pub(crate) type Verdict = Result<Option<ClusterId>, Refusal>;

impl Node {
    pub(crate) async fn petition(&self, to: NodeId, petition: Petition) -> Verdict {
        self.ask(to, &Request::Petition(petition)).await.map_or(Err(Refusal::NoLeader), |(verdict, _)| verdict)
    }

    pub(crate) async fn hear(&self, core: &Core, petition: Petition) -> Verdict {
        let leader = self.leader_other_than(None).await.ok_or(Refusal::NoLeader)?;
        if leader != self.settings.id {
            return self.petition(leader, petition).await;
        }
        let decide = async {
            let _in_turn = core.petitions.lock().await;
            self.decide(core, petition).await
        };
        timeout(self.settings.patience() * 4, decide).await.unwrap_or(Err(Refusal::Undecided))?;
        Ok(core.log.charter().cluster)
    }

    /// Waits for about as long as an election takes.
    async fn leader_other_than(&self, former: Option<NodeId>) -> Option<NodeId> {
        let mut views = self.view.subscribe();
        let view = views.wait_for(|view| view.leader.is_some() && view.leader != former);
        timeout(self.settings.patience(), view).await.ok()?.ok()?.leader
    }

    async fn decide(&self, core: &Core, petition: Petition) -> Result<(), Refusal> {
        let metrics = core.metrics().clone();
        let members = metrics.membership_config.membership();
        let voters = BTreeSet::from_iter(members.voter_ids());
        let known = |id| members.get_node(&id).map(drop).ok_or(Refusal::NoSuchMember(id));
        let (change, keeps_nodes) = match petition {
            Petition::Order(Order::TransferLeader(to)) => {
                to.map_or(Ok(()), known)?;
                return self.transfer(core, &metrics, to).await;
            }
            Petition::Order(Order::Add(id, _)) if known(id).is_ok() => {
                return Err(Refusal::Conflict(format!("node {id} is a member already")));
            }
            Petition::Order(Order::Add(id, address)) => {
                let is_there =
                    |&(&id, place): &(&NodeId, &Place)| self.resolve(id, Some(place)).is_ok_and(|it| it == address);
                if let Some((other, _)) = members.nodes().find(is_there) {
                    return Err(Refusal::Conflict(format!("node {other} has that address")));
                }
                (ChangeMembers::AddNodes([(id, Place { address: Some(address), is_added: true })].into()), true)
            }
            Petition::Order(Order::Remove(id)) if voters.contains(&id) => {
                self.check_majority_without(id, &voters).await?;
                (ChangeMembers::RemoveVoters([id].into()), false)
            }
            Petition::Order(Order::Remove(id)) => {
                known(id).map(|()| (ChangeMembers::RemoveNodes([id].into()), false))?
            }
            Petition::Join(id, incarnation) => {
                known(id)?;
                self.check_identity(id, incarnation).await?;
                // Even for a learner, since the entry that made it one may not have committed.
                (ChangeMembers::RemoveVoters([id].into()), true)
            }
            Petition::Promote(id) => known(id).map(|()| (ChangeMembers::AddVoterIds([id].into()), true))?,
        };
        tracing::info!(%change, "changing the cluster's members");
        let changed = core.raft.change_membership(change, keeps_nodes).await;
        changed.map(drop).map_err(|error| match error.forward_to_leader() {
            Some(_) => Refusal::NoLeader,
            None => Refusal::Conflict(error.to_string()),
        })
    }

    /// The node that asks to join may have been given the id of a voter that the majority depends on.
    async fn check_identity(&self, id: NodeId, incarnation: u64) -> Result<(), Refusal> {
        match self.recognises(id, incarnation).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal::Conflict(format!("another node has the id {id}, and is at its address"))),
            Err(error) => Err(Refusal::Conflict(format!("the leader cannot reach node {id} at its address: {error}"))),
        }
    }

    /// A change of voters is in force before it commits, so one that cannot commit would stop the cluster.
    async fn check_majority_without(&self, id: NodeId, voters: &BTreeSet<NodeId>) -> Result<(), Refusal> {
        let answers =
            async |other| other == self.settings.id || !matches!(self.fitness_of(other).await, Err(Unfit::Silent));
        let answers = join_all(voters.iter().copied().filter(|&other| other != id).map(answers)).await;
        let answering = answers.into_iter().filter(|&answers| answers).count();
        let refusal = || Refusal::Conflict(format!("without node {id}, no majority of the voters would answer"));
        (2 * answering >= voters.len()).then_some(()).ok_or_else(refusal)
    }

    async fn transfer(&self, core: &Core, metrics: &Metrics, to: Option<NodeId>) -> Result<(), Refusal> {
        if to == Some(self.settings.id) {
            return Ok(());
        }
        let heir = self.choose_heir(metrics, to).await?;
        core.heir.send_replace(Some(heir));
        _ = core.heir.subscribe().wait_for(Option::is_none).await;
        let leader = self.leader_other_than(Some(self.settings.id)).await;
        let refusal = || Refusal::Conflict(format!("node {heir} did not take over"));
        (leader == Some(heir)).then_some(()).ok_or_else(refusal)
    }

    /// The one that is `wanted`, or else the fit voter that is furthest ahead.
    async fn choose_heir(&self, metrics: &Metrics, wanted: Option<NodeId>) -> Result<NodeId, Refusal> {
        let answering = self.view.borrow().answering.clone();
        let is_wanted = |&id: &NodeId| id != self.settings.id && wanted.map_or(answering.contains(&id), |it| it == id);
        let mut voters = Vec::from_iter(metrics.membership_config.voter_ids().filter(is_wanted));
        voters.sort_by_key(|id| Reverse(metrics.replication.as_ref().and_then(|all| *all.get(id)?)));
        let mut reason = wanted.map_or("no other voter answers".into(), |id| format!("node {id} is not a voter"));
        for id in voters {
            match self.fitness_of(id).await {
                Ok(()) => return Ok(id),
                Err(unfit) => reason = format!("node {id} cannot lead: {unfit}"),
            }
        }
        Err(Refusal::Conflict(reason))
    }
}
