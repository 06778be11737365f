//! Accepts connections from other nodes, and serves the requests that they forward to this one.

use std::time::Duration;

use axum::Router;
use tokio::time::timeout;
use weir_access::RemoteClient;
use weir_cluster::{ForwardedRequest, ForwardedStream, is_mismatch};

use super::ClusterNode;
use crate::config::ListenerProtocol;
use crate::net::{Acceptor, ConnectionLimiter, Listener, serve_http};

/// The allowance for connections between nodes that carry no operator's request.
const OWN_CONNECTIONS: usize = 256;
/// How long a forwarded request waits for a newly elected leader to start its engine.
const TAKEOVER_TIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct PeerServer {
    pub member: ClusterNode,
    /// Forwarded requests count against the same limit as this node's own.
    pub operators: Acceptor,
    pub api: Router,
}

impl PeerServer {
    pub(crate) fn open(self, listeners: Vec<Listener>) {
        let limiter = ConnectionLimiter::new(self.operators.limiter.capacity + OWN_CONNECTIONS);
        Acceptor { limiter, ..self.operators.clone() }.open(listeners, async move |stream, accepted| {
            match self.member.cluster.accept(Box::new(stream), || accepted.permit.mark_established()).await {
                Ok(Some(forwarded)) => _ = self.serve_forwarded(forwarded).await,
                Err(error) if is_mismatch(&error) => {
                    tracing::warn!(peer = %accepted.peer.address, reason = %error, "refused a peer");
                }
                _ => {}
            }
        });
    }

    async fn serve_forwarded(&self, forwarded: ForwardedStream) -> Option<()> {
        let (from, mut views) = (forwarded.from, self.member.cluster.views());
        let is_ready = async {
            _ = views.wait_for(|view| view.answering.contains(&from)).await;
            self.member.node.next_serving().await
        };
        let serving = timeout(TAKEOVER_TIME, is_ready).await.ok()?;
        let ForwardedRequest::Http { address, certified_name } = forwarded.request.clone() else {
            return Box::pin(self.member.serve_file_offer(forwarded, serving)).await;
        };
        let accepted = self.operators.admit(RemoteClient { address, certified_name }, ListenerProtocol::Http).await?;
        let (stream, permit) = (Box::new(forwarded.accept().await.ok()?), accepted.permit.clone());
        tokio::select! {
            () = Box::pin(serve_http(self.api.clone(), stream, accepted)) => {}
            () = permit.evicted() => {}
            _ = views.wait_for(|view| !view.answering.contains(&from)) => {}
        }
        Some(())
    }
}
