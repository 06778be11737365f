//! Authenticates HTTP requests, and checks the user's admin level.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Router};
use data_encoding::BASE64;
use tokio::time::{timeout, timeout_at};
use weir_access::{AdminLevel, Authenticator, Credentials, LoginError, Principal, RemoteClient};
use weir_api::PREFIX;
use weir_metadata::objects::admin_word;
use weir_model::QuotedText;

use super::cookie;
use super::error::{ApiError, Result};
use crate::clock;
use crate::node::{AUDIT, Node};

/// How long after its start a cluster's node waits for its replica to be read.
const READING_TIME: Duration = Duration::from_secs(5);
/// How long a follower waits to hear of a sign-in that the leader may just have answered.
const REPLICATION_TIME: Duration = Duration::from_secs(1);

/// The minimum admin level for a request, so that a new route cannot be left open. A route that needs more checks that
/// itself, because several spellings of a path may reach it.
fn least_level(method: &Method, path: &str) -> AdminLevel {
    let route: Option<Vec<_>> = path.strip_prefix(PREFIX).map(|route| route.split('/').collect());
    match route.as_deref() {
        // It has its own levels, as a user's tags give them.
        None if is_management(path) => AdminLevel::None,
        Some(["", "login"]) => AdminLevel::None,
        // The route checks the right to publish instead.
        Some(["", "queues", _, "messages" | "cancel"]) if method == Method::POST => AdminLevel::None,
        Some(_) if !method.is_safe() => AdminLevel::Full,
        Some(route) if !has_only_counts(route) => AdminLevel::ReadOnly,
        // Nothing outside the API changes anything, or shows a message.
        _ => AdminLevel::Monitor,
    }
}

/// Whether the path is one of RabbitMQ's management API.
pub(super) fn is_management(path: &str) -> bool {
    path.starts_with("/api/") && !path.starts_with(PREFIX)
}

/// The routes that show no message and no user's permissions.
fn has_only_counts(route: &[&str]) -> bool {
    matches!(
        route,
        [
            "",
            "status"
                | "history"
                | "groups"
                | "connections"
                | "sessions"
                | "bridges"
                | "exchanges"
                | "bindings"
                | "cluster"
                | "vhosts"
                | "openapi.json"
        ] | ["", "queues" | "policies"]
            | ["", "queues" | "policies", _]
            | ["", "queues", _, "groups" | "history" | "dead-letter-queues", ..]
            | ["", "queues" | "exchanges" | "bindings", _, "impact"]
            | ["", "cluster", "members", _, "drain"]
    )
}

/// Whether a user must be able to enter every virtual host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HostAccess {
    Any,
    Every,
}

/// Lets a request through with its [`Principal`] as an extension, and logs who has changed something.
pub(super) fn protect(routes: Router, node: &Arc<Node>, hosts: HostAccess) -> Router {
    let check = async |state: State<(Arc<Node>, HostAccess)>, Extension(peer), mut request: Request, next: Next| {
        let State((node, hosts)) = state;
        users_known(&node).await?;
        let (method, uri) = (request.method().clone(), request.uri().clone());
        if is_signing_in_or_out(&method, uri.path()) {
            return Ok(next.run(request).await);
        }
        let principal = match resume_sign_in(&node, &peer, request.headers()).await {
            Some(principal) => {
                request.extensions_mut().insert(SignedIn);
                principal
            }
            None => log_in(&node.authenticator, &peer, request.headers()).await?,
        };
        let level = least_level(&method, uri.path());
        check_level(&principal, level)?;
        if hosts == HostAccess::Every {
            check_every_host(&principal, &node)?;
        }
        request.extensions_mut().insert(principal.clone());
        let response = next.run(request).await;
        let is_change = level == AdminLevel::Full || (is_management(uri.path()) && !method.is_safe());
        if is_change && response.status().is_success() {
            let (by, request) = (actor(&principal), format!("{method} {uri}"));
            tracing::info!(target: AUDIT, by, peer = %peer.address, request, "carried out a request");
        }
        Ok::<Response, ApiError>(response)
    };
    routes.layer(from_fn_with_state((node.clone(), hosts), check))
}

/// Marks a request whose user is known by the cookie of a sign-in.
#[derive(Clone, Copy)]
pub(super) struct SignedIn;

pub(super) fn is_signing_in_or_out(method: &Method, path: &str) -> bool {
    path.strip_prefix(PREFIX) == Some("/login") && !method.is_safe()
}

async fn resume_sign_in(node: &Node, peer: &RemoteClient, headers: &HeaderMap) -> Option<Principal> {
    let (token, sign_ins) = (cookie::token(headers)?, node.metadata.sign_ins());
    if node.cluster.is_some() && node.serving().is_none() {
        _ = timeout(REPLICATION_TIME, node.metadata.wait_for(|_| sign_ins.has(&token))).await;
    }
    sign_ins.resume(&token, &node.authenticator, peer, clock::system())
}

/// A browser answers a challenge with its own prompt, even to a script's request. A page that has a form for signing in
/// says so with this header.
pub(super) async fn spare_scripts_the_prompt(request: Request, next: Next) -> Response {
    let is_script = request.headers().contains_key("x-requested-with");
    let mut response = next.run(request).await;
    if is_script {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    response
}

/// Who makes a change, for the log.
pub(super) fn actor(principal: &Principal) -> String {
    principal.user().map_or_else(|| "an anonymous client".to_owned(), |name| format!("user {name}"))
}

/// The file may have a user who has been removed since, so a node that has data reads that first. A cluster's node
/// whose data is damaged has only its file.
async fn users_known(node: &Node) -> Result<()> {
    if node.cluster.is_some() {
        _ = timeout_at(node.started + READING_TIME, node.metadata.known()).await;
        return Ok(());
    }
    node.serving().map(drop).ok_or_else(ApiError::recovering)
}

async fn log_in(authenticator: &Authenticator, peer: &RemoteClient, headers: &HeaderMap) -> Result<Principal> {
    let given = credentials(headers).unwrap_or_default();
    let mut parts = given.splitn(2, |&byte| byte == b':');
    let [name, password] = [(); 2].map(|()| parts.next().unwrap_or_default());
    check_credentials(authenticator, peer, Credentials { name, password }).await
}

pub(super) async fn check_credentials(
    authenticator: &Authenticator,
    peer: &RemoteClient,
    credentials: Credentials<'_>,
) -> Result<Principal> {
    authenticator.log_in(peer, credentials).await.map_err(|denial| {
        // A browser always tries without credentials first, so that is not logged.
        if denial != LoginError::Anonymous {
            tracing::warn!(peer = %peer.address, reason = %denial, "HTTP login refused");
        }
        ApiError::unauthorized(denial)
    })
}

pub(super) fn check_level(principal: &Principal, needed: AdminLevel) -> Result<()> {
    if principal.admin() >= needed {
        return Ok(());
    }
    let levels = [AdminLevel::Monitor, AdminLevel::ReadOnly, AdminLevel::Full].into_iter().filter(|&it| it >= needed);
    let level = Vec::from_iter(levels.map(admin_word)).join(" or ");
    Err(ApiError::denied(principal, format_args!("this needs a user with admin: {level}")))
}

pub(super) fn check_every_host(principal: &Principal, node: &Node) -> Result<()> {
    node.metadata.current().virtual_hosts().try_for_each(|host| check_host(principal, host))
}

/// Whoever can change users or read their hashes can become any of them, so that needs all rights.
pub(super) fn check_administers_everything(principal: &Principal) -> Result<()> {
    check_level(principal, AdminLevel::Full)?;
    let reason = "this needs an administrator who is not confined to some virtual hosts";
    if principal.administers_everything() { Ok(()) } else { Err(ApiError::denied(principal, reason)) }
}

pub(super) fn check_host(principal: &Principal, virtual_host: &str) -> Result<()> {
    if principal.may_use_virtual_host(virtual_host) {
        return Ok(());
    }
    let host = QuotedText::from(virtual_host);
    Err(ApiError::denied(principal, format_args!("this needs access to the virtual host {host}")))
}

/// `name:password`. A bearer token is a password without a name.
fn credentials(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "basic" => BASE64.decode(value.trim().as_bytes()).ok(),
        "bearer" => Some(format!(":{}", value.trim()).into()),
        _ => None,
    }
}
