//! Signing in from a browser, and out again.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, NoContent, Response};
use axum::{Extension, Json};
use weir_access::{AdminLevel, Credentials, NewSignIn, Principal, RemoteClient, SignIns};
use weir_api::{Login, SignIn, Timestamp};
use weir_metadata::objects::admin_word;
use weir_model::Message;

use super::{ApiError, Result};
use crate::clock;
use crate::http::cookie;
use crate::http::forward::RepeatForLeader;
use crate::http::login::{SignedIn, actor, check_credentials, check_level};
use crate::node::{AUDIT, Node, committed};

/// Show who is asking, and what they may do.
///
/// Any node of a cluster answers this, even without a leader.
#[utoipa::path(get, path = "/login", tag = "login", responses((status = OK, description = "The user.", body = Login)))]
pub(super) async fn show_login(
    State(node): State<Arc<Node>>,
    Extension(principal): Extension<Principal>,
    signed_in: Option<Extension<SignedIn>>,
) -> Json<Login> {
    let snapshot = node.metadata.current();
    let hosts = snapshot.virtual_hosts().filter(|host| principal.may_use_virtual_host(host));
    Json(Login {
        user: principal.user().map(str::to_owned),
        admin: admin_word(principal.admin()).to_owned(),
        virtual_hosts: hosts.map(str::to_owned).collect(),
        has_every_host: snapshot.virtual_hosts().all(|host| principal.may_use_virtual_host(host)),
        administers_everything: principal.administers_everything(),
        signed_in: signed_in.is_some(),
        expires_at: principal.expires_at().map(Timestamp),
        has_users: !principal.is_unrestricted(),
        clustered: node.cluster.is_some(),
        now: Timestamp(clock::system()),
    })
}

/// Sign in as an administrator.
///
/// The answer sets a cookie that stands for the user for 12 hours.
#[utoipa::path(post, path = "/login", tag = "login", request_body = SignIn,
    responses((status = NO_CONTENT, description = "The cookie is set.")))]
pub(super) async fn sign_in(
    State(node): State<Arc<Node>>,
    Extension(peer): Extension<RemoteClient>,
    headers: HeaderMap,
    Json(SignIn { name, password }): Json<SignIn>,
) -> Result<Response> {
    let credentials = Credentials { name: name.as_bytes(), password: password.as_bytes() };
    let principal = check_credentials(&node.authenticator, &peer, credentials).await?;
    check_level(&principal, AdminLevel::Monitor)?;
    let now = clock::system();
    let NewSignIn { token, expires_at, row, ended } = (node.metadata.sign_ins().begin(&principal, now))
        .ok_or_else(|| ApiError::bad_request("an anonymous client needs no sign-in"))?;
    ended.iter().for_each(|key| _ = node.metadata.sign_ins().end(key));
    node.metadata.sign_ins().add(&row);
    store(&node, Some(row), ended).await;
    audit(&principal, peer.address, "signed in");
    Ok((cookie::set(&headers, &token, expires_at.as_ms().saturating_sub(now.as_ms()) / 1000), NoContent)
        .into_response())
}

/// Sign out.
///
/// The cookie is removed, and no copy of it works any more.
#[utoipa::path(delete, path = "/login", tag = "login", responses((status = NO_CONTENT, description = "It has ended.")))]
pub(super) async fn sign_out(
    State(node): State<Arc<Node>>,
    Extension(peer): Extension<RemoteClient>,
    headers: HeaderMap,
) -> Response {
    let (sign_ins, mut response) =
        (node.metadata.sign_ins(), (cookie::set(&headers, "", 0), NoContent).into_response());
    if let Some(token) = cookie::token(&headers).filter(|token| sign_ins.has(token)) {
        let principal = sign_ins.resume(&token, &node.authenticator, &peer, clock::system());
        let key = SignIns::key_of(&token);
        let has_row = sign_ins.end(&key);
        if !store(&node, None, vec![key]).await && has_row {
            response.extensions_mut().insert(RepeatForLeader);
        }
        principal.inspect(|principal| audit(principal, peer.address, "signed out"));
    }
    response
}

fn audit(principal: &Principal, peer: SocketAddr, did: &str) {
    tracing::info!(target: AUDIT, by = actor(principal), %peer, "{did}");
}

/// Returns false if nothing can be stored: without a leader, or a new row while the disk is full. An operator must still
/// be able to sign in then, so the change holds on this node alone.
async fn store(node: &Node, row: Option<Message>, ended: Vec<String>) -> bool {
    let Some(serving) = node.serving().filter(|serving| serving.engine.has_disk_space() || row.is_none()) else {
        return false;
    };
    let lsn = serving.logins.write(Vec::from_iter(row), ended.iter().map(String::as_str), clock::now());
    committed(&serving.engine, lsn).await;
    true
}
