//! The cluster. These need no engine, so every node answers them.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::response::NoContent;
use axum::{Extension, Json};
use serde_json::Value;
use tokio::task::spawn_blocking;
use weir_access::Principal;
use weir_api::{
    Cluster, ClusterMember, ClusterRole, Definition, DrainProgress, NewDrain, NewLeader, NewMember, ReplicaState,
};
use weir_cluster::{AdminCommand, DrainCommand, RaftRole, ReplicaStatus, VerificationResult};
use weir_metadata::Snapshot;

use super::{ApiError, Result};
use crate::config::is_peer_address;
use crate::http::login::{check_administers_everything, check_every_host};
use crate::node::Node;

const MAX_DRAIN_PERIOD: Duration = Duration::from_hours(24);

/// The cluster, for a user who may enter every virtual host, since the cluster holds them all.
pub(super) struct ClusterAccess(weir_cluster::Cluster);

impl FromRequestParts<Arc<Node>> for ClusterAccess {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, node: &Arc<Node>) -> Result<Self> {
        let principal = request.extensions.get::<Principal>().expect("every route is behind a login");
        check_every_host(principal, node)?;
        let single = || ApiError::not_found("no-cluster", "this broker is a single node: it has no `cluster` section");
        node.cluster.clone().map(Self).ok_or_else(single)
    }
}

/// Show the cluster.
#[utoipa::path(get, path = "/cluster", tag = "cluster",
    responses((status = OK, description = "Its members.", body = Cluster)))]
pub(super) async fn show_cluster(
    ClusterAccess(cluster): ClusterAccess,
    State(node): State<Arc<Node>>,
) -> Json<Cluster> {
    let (report, metadata) = (Box::pin(cluster.status()).await, node.metadata.current());
    let members = report.members.iter().map(|it| member(it.clone(), report.can_spare(it.id), &metadata)).collect();
    Json(Cluster {
        node_id: cluster.id(),
        leader: report.leader,
        term: report.term,
        committed: report.committed,
        last_term: report.last.0,
        last_index: report.last.1,
        awaits_copy: report.awaits_copy,
        verifying: report.is_verifying,
        removed: report.is_removed,
        members,
    })
}

/// Export this node's own snapshot of the metadata.
///
/// It is what `/export` gives without password hashes, as far as this node has applied the log. It needs no leader.
#[utoipa::path(get, path = "/cluster/metadata", tag = "cluster",
    responses((status = OK, description = "The document.", body = Definition)))]
pub(super) async fn show_metadata(
    Extension(principal): Extension<Principal>,
    State(node): State<Arc<Node>>,
    cluster: Result<ClusterAccess>,
) -> Result<Json<Definition>> {
    check_administers_everything(&principal).and(cluster)?;
    let mut document = spawn_blocking(move || node.metadata.latest().export()).await.map_err(ApiError::internal)?;
    // A node that is out of touch may still let in an administrator who has been removed.
    let users = document.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    users.filter_map(Value::as_object_mut).for_each(|user| _ = user.remove("password_hash"));
    Ok(Json(Definition(document)))
}

fn member(member: ReplicaStatus, can_stop: Option<bool>, metadata: &Snapshot) -> ClusterMember {
    let role = match member.role {
        RaftRole::Leader => ClusterRole::Leader,
        RaftRole::Follower => ClusterRole::Follower,
        RaftRole::Learner => ClusterRole::Learner,
    };
    let (silence_ms, answering) = (member.silence.map(|silence| silence.as_millis() as u64), member.is_answering);
    let replica = member.verification.map(|result| match result {
        VerificationResult::Same => ReplicaState::Same,
        VerificationResult::Differs => ReplicaState::Differs,
        VerificationResult::Damaged => ReplicaState::Damaged,
    });
    let clock_offset_ms = member.clock_offset.map(|seconds| (seconds * 1000.0) as i64);
    let ReplicaStatus { id, address, lag, obstacle, feature_version, .. } = member;
    ClusterMember {
        id,
        address,
        role,
        lag,
        silence_ms,
        answering,
        problem: obstacle,
        can_stop,
        replica,
        clock_offset_ms,
        file_differs: metadata.file_differs_on(id),
        feature_version,
    }
}

/// Add a member.
///
/// It is a learner until it runs and has caught up, and then becomes a voter by itself.
#[utoipa::path(post, path = "/cluster/members", tag = "cluster", request_body = NewMember,
    responses((status = NO_CONTENT, description = "It is a member.")))]
pub(super) async fn add_member(cluster: ClusterAccess, Json(new): Json<NewMember>) -> Result<NoContent> {
    let NewMember { id, address } = new;
    if id == 0 || address.len() > 255 || !is_peer_address(&address) {
        return Err(ApiError::bad_request("expected an id from 1 up, and host:port such as d.example:7400"));
    }
    cluster.0.execute(AdminCommand::Add(id.into(), address)).await?;
    Ok(NoContent)
}

/// Remove a member.
///
/// It is refused if no majority of the other voters answers.
#[utoipa::path(delete, path = "/cluster/members/{id}", tag = "cluster", params(("id" = u64, Path)),
    responses((status = NO_CONTENT, description = "It is no member.")))]
pub(super) async fn remove_member(ClusterAccess(cluster): ClusterAccess, Path(id): Path<u64>) -> Result<NoContent> {
    cluster.execute(AdminCommand::Remove(id)).await?;
    Ok(NoContent)
}

/// Have another node lead.
///
/// Clients stay connected, and see a short pause.
#[utoipa::path(post, path = "/cluster/transfer-leader", tag = "cluster", request_body = NewLeader,
    responses((status = NO_CONTENT, description = "It leads.")))]
pub(super) async fn transfer_leader(cluster: ClusterAccess, Json(new): Json<NewLeader>) -> Result<NoContent> {
    cluster.0.execute(AdminCommand::TransferLeader(new.to)).await?;
    Ok(NoContent)
}

/// Drain a member.
///
/// It gives up the leadership, takes no new clients, and closes its own one after another. It goes on voting.
#[utoipa::path(put, path = "/cluster/members/{id}/drain", tag = "cluster", params(("id" = u64, Path)), request_body = NewDrain,
    responses((status = OK, description = "It is draining.", body = DrainProgress)))]
pub(super) async fn drain_member(
    ClusterAccess(cluster): ClusterAccess,
    Path(id): Path<u64>,
    Json(NewDrain { period_ms }): Json<NewDrain>,
) -> Result<Json<DrainProgress>> {
    let period = Duration::from_millis(period_ms);
    if period > MAX_DRAIN_PERIOD {
        return Err(ApiError::bad_request("expected a period of at most a day"));
    }
    Ok(Json(DrainProgress { clients: Box::pin(cluster.drain(id, DrainCommand::Start(period))).await? }))
}

/// Show how far a member's drain has got.
#[utoipa::path(get, path = "/cluster/members/{id}/drain", tag = "cluster", params(("id" = u64, Path)),
    responses((status = OK, description = "Its progress.", body = DrainProgress)))]
pub(super) async fn show_drain(
    ClusterAccess(cluster): ClusterAccess,
    Path(id): Path<u64>,
) -> Result<Json<DrainProgress>> {
    Ok(Json(DrainProgress { clients: Box::pin(cluster.drain(id, DrainCommand::Show)).await? }))
}

/// Have a drained member take clients again.
///
/// A restart does the same.
#[utoipa::path(delete, path = "/cluster/members/{id}/drain", tag = "cluster", params(("id" = u64, Path)),
    responses((status = NO_CONTENT, description = "It takes clients.")))]
pub(super) async fn undrain_member(ClusterAccess(cluster): ClusterAccess, Path(id): Path<u64>) -> Result<NoContent> {
    Box::pin(cluster.drain(id, DrainCommand::Undo)).await?;
    Ok(NoContent)
}

/// Compare the replicas now.
///
/// Each member reads all that it has stored. The cluster shows `verifying` until they are done, and then each member's
/// `replica`.
#[utoipa::path(post, path = "/cluster/verify", tag = "cluster",
    responses((status = NO_CONTENT, description = "The comparison has begun.")))]
pub(super) async fn verify_replicas(ClusterAccess(cluster): ClusterAccess) -> Result<NoContent> {
    cluster.execute(AdminCommand::Verify).await?;
    Ok(NoContent)
}
