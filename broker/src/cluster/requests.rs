//! Requests to the API, which only the leader can answer.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use weir_access::Peer;
use weir_cluster::NodeId;

use super::Node;
use super::tunnel::Way;
use crate::api::{self, Error};
use crate::connection::Stream;
use crate::listener::Service;

/// Long enough for an election.
const LEADER_TIME: Duration = Duration::from_secs(3);

impl Node {
    /// Has the leader answer for `api`, and check the login.
    pub(crate) fn lead_requests(&self, api: Router) -> Router {
        api.layer(from_fn_with_state(self.clone(), route))
    }

    async fn forward(self, leader: NodeId, tunnel: Box<dyn Stream>, request: Request) -> hyper::Result<Response> {
        let (mut sender, connection) = http1::handshake(TokioIo::new(tunnel)).await?;
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = self.deposed(leader) => {}
            }
        });
        Ok(sender.send_request(request).await?.map(Body::new))
    }
}

async fn route(
    State(node): State<Node>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    if !api::needs_engine(request.uri().path()) {
        return Ok(next.run(request).await);
    }
    match timeout(LEADER_TIME, node.find_way(Service::Http, &peer)).await.map_err(|_| Error::no_leader())? {
        Way::Here(served) => tokio::select! {
            response = next.run(request) => Ok(response),
            () = served.over() => Err(Error::leader_lost()),
        },
        Way::Through(leader, tunnel) => node.forward(leader, tunnel, request).await.map_err(|_| Error::leader_lost()),
    }
}
