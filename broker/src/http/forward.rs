//! In a cluster, passes API requests on to the leader. The leader checks the login.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::{sleep, timeout};
use weir_access::RemoteClient;
use weir_api::PREFIX;
use weir_cluster::{ClusterChangeError, ForwardedRequest};

use super::error::{ApiError, Result};
use super::login::{is_management, is_signing_in_or_out};
use crate::node::{ClusterNode, LeaderRoute};

/// How long a request waits for a leader. This is enough for an election.
const LEADER_TIME: Duration = Duration::from_secs(3);

pub(super) async fn to_leader(
    State(member): State<ClusterNode>,
    Extension(peer): Extension<RemoteClient>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let is_sign_in = is_signing_in_or_out(request.method(), request.uri().path());
    if !is_sign_in && !needs_engine(request.uri().path()) {
        return Ok(next.run(request).await);
    }
    match timeout(LEADER_TIME, route_for(&member, &peer)).await {
        Ok(route) => send(member, route, request, next).await,
        // An operator must be able to sign in to see why there is no leader.
        Err(_) if is_sign_in => {
            let (head, body) = request.into_parts();
            let response = next.clone().run(Request::from_parts(head.clone(), body)).await;
            if response.extensions().get::<RepeatForLeader>().is_some() {
                tokio::spawn(repeat(member, peer, head, next));
            }
            Ok(response)
        }
        Err(_) => Err(ClusterChangeError::NoLeader.into()),
    }
}

/// Marks the answer to a request without a body, which the next leader must get too.
#[derive(Clone, Copy)]
pub(super) struct RepeatForLeader;

async fn repeat(member: ClusterNode, peer: RemoteClient, head: Parts, next: Next) {
    loop {
        let (route, request) = (route_for(&member, &peer).await, Request::from_parts(head.clone(), Body::empty()));
        if send(member.clone(), route, request, next.clone()).await.is_ok_and(|it| !it.status().is_server_error()) {
            return;
        }
        sleep(LEADER_TIME).await;
    }
}

async fn route_for(member: &ClusterNode, peer: &RemoteClient) -> LeaderRoute {
    member
        .route_to_leader(ForwardedRequest::Http { address: peer.address, certified_name: peer.certified_name.clone() })
        .await
}

async fn send(member: ClusterNode, route: LeaderRoute, request: Request, next: Next) -> Result<Response> {
    match route {
        LeaderRoute::Local(serving) => tokio::select! {
            response = next.run(request) => Ok(response),
            () = serving.ended() => Err(ApiError::leader_lost()),
        },
        LeaderRoute::Remote(leader, stream) => {
            let (mut sender, connection) =
                http1::handshake(TokioIo::new(stream)).await.map_err(|_| ApiError::leader_lost())?;
            tokio::spawn(async move {
                tokio::select! {
                    _ = connection => {}
                    () = member.leader_changed(leader) => {}
                }
            });
            Ok(sender.send_request(request).await.map_err(|_| ApiError::leader_lost())?.map(Body::new))
        }
    }
}

/// False for the routes that any node answers, even without a leader.
fn needs_engine(path: &str) -> bool {
    if is_management(path) {
        return path.strip_prefix("/api/health/checks/").is_none_or(|check| check == "alarms");
    }
    path.strip_prefix(PREFIX)
        .is_some_and(|route| !matches!(route.split('/').nth(1), Some("cluster" | "login" | "openapi.json")))
}
