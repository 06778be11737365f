//! Accepts connections from other nodes, and serves the clients that they tunnel to this one.

use std::time::Duration;

use axum::Router;
use tokio::time::timeout;
use weir_access::RemoteClient;
use weir_cluster::{TunnelRequest, is_mismatch};

use super::ClusterNode;
use super::file_offer::FILE_SERVICE;
use super::leader_router::{TUNNEL_PROTOCOLS, serve_locally};
use crate::config::ListenerProtocol;
use crate::net::{Acceptor, ConnectionLimiter, Listener, serve_http};

/// The allowance for connections between nodes that carry no client.
const OWN_CONNECTIONS: usize = 256;
/// How long a tunnelled client waits for a newly elected leader to start its engine.
const TAKEOVER_TIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct PeerServer {
    pub member: ClusterNode,
    /// Tunnelled connections count against the same limits as this node's own.
    pub clients: Acceptor,
    pub operators: Acceptor,
    pub api: Router,
}

impl PeerServer {
    pub(crate) fn open(self, listeners: Vec<Listener>) {
        let tunnels = self.clients.limiter.capacity + self.operators.limiter.capacity;
        let limiter = ConnectionLimiter::new(tunnels + OWN_CONNECTIONS);
        Acceptor { limiter, ..self.operators.clone() }.open(listeners, async move |stream, accepted| {
            match self.member.cluster.accept(Box::new(stream), || accepted.permit.mark_established()).await {
                Ok(Some(request)) => _ = self.serve_tunnel(request).await,
                Err(error) if is_mismatch(&error) => {
                    tracing::warn!(peer = %accepted.peer.address, reason = %error, "refused a peer");
                }
                _ => {}
            }
        });
    }

    async fn serve_tunnel(&self, request: TunnelRequest) -> Option<()> {
        let (from, mut views) = (request.from, self.member.cluster.views());
        let is_ready = async {
            _ = views.wait_for(|view| view.answering.contains(&from)).await;
            self.member.node.next_serving().await
        };
        let serving = timeout(TAKEOVER_TIME, is_ready).await.ok()?;
        if request.client.service == FILE_SERVICE {
            return Box::pin(self.member.serve_file_offer(request, serving)).await;
        }
        let protocol = *TUNNEL_PROTOCOLS.get(usize::from(request.client.service))?;
        let acceptor = if protocol == ListenerProtocol::Http { &self.operators } else { &self.clients };
        let peer =
            RemoteClient { address: request.client.address, certified_name: request.client.certified_name.clone() };
        let accepted = acceptor.admit(peer, protocol).await?;
        let (stream, permit) = (Box::new(request.accept().await.ok()?), accepted.permit.clone());
        let serve = async {
            match protocol {
                ListenerProtocol::Http => Box::pin(serve_http(self.api.clone(), stream, accepted)).await,
                _ => serve_locally(serving, stream, accepted.into()).await,
            }
        };
        tokio::select! {
            () = serve => {}
            () = permit.evicted() => {}
            // A silent node's clients must release their deliveries now, and not when TCP gives up.
            _ = views.wait_for(|view| !view.answering.contains(&from)) => {}
        }
        Some(())
    }
}
