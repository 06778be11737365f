//! Routes a client to the leader. A follower terminates the client's TLS, and tunnels its bytes without reading them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use weir_access::RemoteClient;
use weir_api::transport::ByteStream;
use weir_cluster::{NodeId, TunneledClient};

use super::ClusterNode;
use crate::config::ListenerProtocol;
use crate::net::{AcceptedConnection, ShutdownSignal, relay};
use crate::node::ServingEngine;

/// A tunnel names its protocol by the index in this list, so the order is part of the peer protocol.
pub(super) const TUNNEL_PROTOCOLS: [ListenerProtocol; 4] =
    [ListenerProtocol::Mqtt, ListenerProtocol::MqttOverWebSocket, ListenerProtocol::Amqp, ListenerProtocol::Http];
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub(crate) enum LeaderRoute {
    Local(Arc<ServingEngine>),
    Remote(NodeId, Box<dyn ByteStream>),
}

impl ClusterNode {
    /// Serves one of this node's own clients to its end.
    pub(crate) async fn serve(self, stream: Box<dyn ByteStream>, mut accepted: Box<AcceptedConnection>) {
        let (peer, protocol) = (accepted.peer.clone(), accepted.protocol);
        match accepted.before_deadline("leader", Box::pin(self.find_route(protocol, &peer))).await {
            Some(LeaderRoute::Local(serving)) => serve_locally(serving, stream, accepted).await,
            Some(LeaderRoute::Remote(leader, tunnel)) => {
                // The leader enforces the handshake timeout.
                accepted.permit.mark_established();
                tokio::select! {
                    () = relay(stream, tunnel) => {}
                    () = self.leader_changed(leader) => {}
                    () = accepted.shutdown.requested() => {}
                }
            }
            None => {}
        }
    }

    /// Finds the local engine or opens a tunnel to the leader. It waits for as long as no leader serves.
    pub(crate) async fn find_route(&self, protocol: ListenerProtocol, peer: &RemoteClient) -> LeaderRoute {
        let service = TUNNEL_PROTOCOLS.iter().position(|&it| it == protocol).expect("peers are not passed on") as u8;
        let client = TunneledClient { service, address: peer.address, certified_name: peer.certified_name.clone() };
        self.route_to_leader(client).await
    }

    pub(super) async fn route_to_leader(&self, client: TunneledClient) -> LeaderRoute {
        let remote = async {
            let mut views = self.cluster.views();
            loop {
                let is_another = |leader| leader != self.cluster.id();
                let leader = views.wait_for(|view| view.leader.is_some_and(is_another)).await.map(|view| view.leader);
                let leader = leader.ok().flatten().expect("the cluster outlives its views");
                tokio::select! {
                    tunnel = self.cluster.tunnel(leader, client.clone()) => match tunnel {
                        Ok(tunnel) => return LeaderRoute::Remote(leader, Box::new(tunnel)),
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

pub(super) async fn serve_locally(
    serving: Arc<ServingEngine>,
    stream: Box<dyn ByteStream>,
    mut accepted: Box<AcceptedConnection>,
) {
    accepted.shutdown = ShutdownSignal::of(&serving.stopping);
    tokio::select! {
        biased;
        () = serving.ended() => {}
        () = serving.clone().serve(stream, accepted) => {}
    }
}
