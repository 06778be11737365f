//! How a node without a log becomes a member.
//!
//! It cannot tell whether it is new or has lost its disk, and with that its votes and the entries that it vouched for.
//! So if a cluster exists, the node stays out of it until the leader has taken it off the voters. It becomes one again
//! once it has caught up. Only a majority that has never seen a leader founds a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::Membership;
use openraft::impls::leader_id_adv::LeaderId;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use weir_core::replication::Past;

use crate::net::{Request, may_hide_data};
use crate::node::Node;
use crate::orders::Petition;
use crate::store::Charter;
use crate::types::{LogId, Place, Roster, new_cluster_id};
use crate::{Error, NodeId};

/// A majority waits this long for the rest, any of which might have a cluster's data.
const FOUNDING_DELAY: Duration = Duration::from_secs(3);
const EXPLAIN_EVERY: Duration = Duration::from_secs(10);

/// What a node says of itself. This is a wire format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// It has never seen a leader. Those of its `peers` that it knows may have data are `awaited`.
    New {
        peers: BTreeSet<NodeId>,
        awaited: BTreeSet<NodeId>,
    },
    /// It has data, and is no member yet or has yet to read its log.
    HasData,
    Member {
        has_leader: bool,
    },
    /// Said of a node that may have data: the handshake with it fails, or it had data when it last answered.
    Unknown,
}

impl Standing {
    pub(crate) fn is_new(&self) -> bool {
        matches!(self, Self::New { .. })
    }
}

/// How a node enters.
pub(crate) struct Admission {
    pub charter: Charter,
    /// If it brings data: the entry that this stands for, and the members as of then.
    pub seed: Option<(LogId, Roster)>,
}

#[derive(Debug, PartialEq, Eq)]
enum Move {
    Found,
    AskToJoin(NodeId),
    GiveUp(NodeId),
    Wait(&'static str),
}

impl Node {
    pub(crate) fn standing(&self) -> Standing {
        let new = || Standing::New {
            peers: self.settings.peers.keys().copied().collect(),
            awaited: self.awaited.lock().clone(),
        };
        let Some(core) = self.core.get() else {
            return if self.past == Past::Nothing { new() } else { Standing::HasData };
        };
        let has_seen_leader = core.metrics().last_log_index > Some(0) || !core.log.charter().is_founder;
        if has_seen_leader { Standing::Member { has_leader: self.view.borrow().leader.is_some() } } else { new() }
    }

    pub(crate) fn founders(&self) -> BTreeMap<NodeId, Place> {
        self.settings.peers.keys().map(|&id| (id, Place::default())).collect()
    }

    pub(crate) async fn seek_admission(&self) -> Result<Admission, Error> {
        let (started, mut explained) = (Instant::now(), None);
        let charter = |cluster, is_founder| Charter { node: self.settings.id, cluster, is_founder };
        loop {
            let (peers, has_waited) =
                (self.settings.peers.keys().copied().collect(), started.elapsed() >= FOUNDING_DELAY);
            let others = self.probe().await;
            let next = match next_move(self.settings.id, self.past, &peers, &others, has_waited) {
                Move::Found if self.past == Past::Nothing && !self.is_recognised(&others).await => {
                    Move::Wait("no peer finds this node at its address in cluster.peers; is its node_id right?")
                }
                next => next,
            };
            if next == Move::Found && others.len() + 1 < peers.len() {
                tracing::warn!("founding a new cluster without all of its peers; any data of theirs will be refused");
            }
            let reason = match next {
                Move::Found if self.past == Past::Nothing => {
                    return Ok(Admission { charter: charter(None, true), seed: None });
                }
                Move::Found => {
                    return Ok(Admission { charter: charter(Some(new_cluster_id()), false), seed: Some(self.seed()) });
                }
                Move::AskToJoin(sponsor) => {
                    match self.petition(sponsor, Petition::Join(self.settings.id, self.incarnation)).await {
                        Ok(cluster) => return Ok(Admission { charter: charter(cluster, false), seed: None }),
                        Err(refusal) => refusal.to_string(),
                    }
                }
                Move::GiveUp(other) => return Err(Error::TwoHistories(other)),
                Move::Wait(reason) => reason.to_owned(),
            };
            let is_known = |(said, at): &(String, Instant)| *said == reason && at.elapsed() < EXPLAIN_EVERY;
            if has_waited && !explained.as_ref().is_some_and(is_known) {
                tracing::warn!(reason, "not a member of the cluster yet");
                explained = Some((reason, Instant::now()));
            }
            sleep(self.settings.heartbeat()).await;
        }
    }

    /// The standings of the other peers that answer or may have data.
    async fn probe(&self) -> BTreeMap<NodeId, Standing> {
        let others = self.settings.peers.keys().filter(|&&id| id != self.settings.id);
        let answers = others.map(async |&id| match self.ask(id, &Request::Probe).await {
            Ok((standing, _)) => Some((id, standing)),
            Err(error) => {
                (may_hide_data(&error) || self.awaited.lock().contains(&id)).then_some((id, Standing::Unknown))
            }
        });
        let standings = BTreeMap::from_iter(join_all(answers).await.into_iter().flatten());
        *self.awaited.lock() = standings.iter().filter(|(_, it)| !it.is_new()).map(|(&id, _)| id).collect();
        standings
    }

    /// Two founders with one id would both be elected. Only one of them can be at that id's address.
    async fn is_recognised(&self, others: &BTreeMap<NodeId, Standing>) -> bool {
        let request = Request::Recognise(self.incarnation);
        let answers = others.keys().map(async |&id| matches!(self.ask(id, &request).await, Ok((true, _))));
        others.is_empty() || join_all(answers).await.contains(&true)
    }

    /// Whether that process is the one at the node's address.
    pub(crate) async fn recognises(&self, id: NodeId, incarnation: u64) -> io::Result<bool> {
        Ok(self.ask::<u64>(id, &Request::Incarnation).await?.0 == incarnation)
    }

    /// The node that has the data is the only voter, until the others have it too.
    fn seed(&self) -> (LogId, Roster) {
        let entry = LogId::new(LeaderId { term: 1, node_id: self.settings.id }, 1);
        let members =
            Membership::new(vec![[self.settings.id].into()], self.founders()).expect("a node is among its peers");
        (entry, Roster::new(Some(entry), members))
    }
}

fn next_move(
    own: NodeId,
    past: Past,
    peers: &BTreeSet<NodeId>,
    others: &BTreeMap<NodeId, Standing>,
    has_waited: bool,
) -> Move {
    let has_data = |it: &Standing| matches!(it, Standing::HasData | Standing::Member { .. });
    let with_data = others.iter().find(|(_, standing)| has_data(standing)).map(|(&id, _)| id);
    // Any member passes a petition on, and the leader may not be among this node's peers.
    let sponsor = others.iter().find(|(_, it)| matches!(it, Standing::Member { has_leader: true })).map(|(&id, _)| id);
    let willing =
        1 + others.values().filter(|it| matches!(it, Standing::New { peers: theirs, .. } if theirs == peers)).count();
    let is_wary = |it: &Standing| match it {
        Standing::New { awaited, .. } => awaited.iter().any(|&id| id != own),
        standing => *standing == Standing::Unknown,
    };
    match (with_data, sponsor) {
        (Some(other), _) if past != Past::Nothing => Move::GiveUp(other),
        (_, Some(sponsor)) => Move::AskToJoin(sponsor),
        (Some(_), None) => Move::Wait("the nodes that have data have no leader"),
        _ if others.values().any(is_wary) => {
            Move::Wait("a peer that may have data fails the handshake, or has stopped")
        }
        _ if willing == peers.len() || (has_waited && 2 * willing > peers.len()) => Move::Found,
        _ if willing <= others.len() => Move::Wait("a peer has other ids in cluster.peers"),
        _ => Move::Wait("too few peers answer"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(past: Past, others: &[Standing], has_waited: bool) -> Move {
        next_move(1, past, &[1, 2, 3].into(), &(2..).zip(others.iter().cloned()).collect(), has_waited)
    }

    #[test]
    fn only_a_majority_that_knows_of_no_data_founds_a_cluster() {
        let awaiting = |id| Standing::New { peers: [1, 2, 3].into(), awaited: BTreeSet::from_iter::<Option<_>>(id) };
        let new = || awaiting(None);
        assert_eq!(decide(Past::Nothing, &[new(), new()], false), Move::Found);
        assert_eq!(decide(Past::Nothing, &[new()], true), Move::Found);
        assert_eq!(decide(Past::SingleNode, &[awaiting(Some(1))], true), Move::Found);
        for (others, has_waited) in [
            (vec![new()], false),
            (vec![], true),
            (vec![Standing::New { peers: [1, 2].into(), awaited: [].into() }], true),
            (vec![awaiting(Some(3))], true),
            (vec![new(), Standing::HasData], true),
            (vec![new(), Standing::Unknown], true),
            (vec![new(), Standing::Member { has_leader: false }], true),
        ] {
            assert!(matches!(decide(Past::Nothing, &others, has_waited), Move::Wait(_)), "{others:?}");
        }
    }

    #[test]
    fn an_empty_node_joins_what_exists_and_one_with_data_never_does() {
        let others = [Standing::Member { has_leader: false }, Standing::Member { has_leader: true }];
        assert_eq!(decide(Past::Nothing, &others, false), Move::AskToJoin(3));
        assert_eq!(decide(Past::SingleNode, &others, true), Move::GiveUp(2));
        assert_eq!(decide(Past::SingleNode, &[Standing::HasData], true), Move::GiveUp(2));
    }
}
