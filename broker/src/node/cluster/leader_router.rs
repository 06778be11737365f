//! Finds the leader for an operator's request, or for this node's configuration file.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use weir_api::transport::ByteStream;
use weir_cluster::{ForwardedRequest, NodeId};

use super::ClusterNode;
use crate::node::ServingEngine;

const RETRY_AFTER: Duration = Duration::from_millis(50);

pub(crate) enum LeaderRoute {
    Local(Arc<ServingEngine>),
    Remote(NodeId, Box<dyn ByteStream>),
}

impl ClusterNode {
    /// Finds the local engine or opens a stream to the leader. It waits for as long as no leader serves.
    pub(crate) async fn route_to_leader(&self, request: ForwardedRequest) -> LeaderRoute {
        let remote = async {
            let mut views = self.cluster.views();
            loop {
                let is_another = |leader| leader != self.cluster.id();
                let leader = views.wait_for(|view| view.leader.is_some_and(is_another)).await.map(|view| view.leader);
                let leader = leader.ok().flatten().expect("the cluster outlives its views");
                tokio::select! {
                    stream = self.cluster.forward(leader, request.clone()) => match stream {
                        Ok(stream) => return LeaderRoute::Remote(leader, Box::new(stream)),
                        Err(_) => sleep(RETRY_AFTER).await,
                    },
                    () = self.leader_changed(leader) => {}
                }
            }
        };
        tokio::select! {
            biased;
            serving = self.node.next_serving() => LeaderRoute::Local(serving),
            route = remote => route,
        }
    }

    /// Waits until this node no longer takes `leader` for the leader.
    pub(crate) async fn leader_changed(&self, leader: NodeId) {
        _ = self.cluster.views().wait_for(|view| view.leader != Some(leader)).await;
    }
}
