//! Creating, steering and deleting consumer groups.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::NoContent;
use weir_core::{AdminError, Lsn, QueueAdmin, Start, Time};

use crate::api::error::Result;
use crate::api::extract::{GroupPath, QueuePath, VirtualHost};
use crate::api::model::{Group, NewGroup, Seek};
use crate::api::{Api, show};
use crate::clock;

/// Create a group ahead of its consumers.
#[utoipa::path(post, path = "/queues/{queue}/groups", tag = "groups", params(QueuePath, VirtualHost),
    request_body = NewGroup, responses((status = CREATED, description = "It is on disk.", body = Group)))]
pub(super) async fn create_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Json(given): Json<NewGroup>,
) -> Result<(StatusCode, Json<Group>)> {
    let created = api.change(move |api| {
        let (queue, mut new) = (path.find(api)?, weir_core::NewGroup::default());
        (new.name, new.filter, new.mode) = (&given.name, given.filter.as_deref(), given.mode.map(Into::into));
        new.start = given.start.as_deref().map(Start::parse).transpose()?;
        let (id, lsn) = queue.create_group(new, clock::now())?;
        tracing::info!(queue = ?queue.name(), group = ?id, "created a group");
        Ok((show::group_of(&queue, &id, clock::now())?, lsn))
    });
    Ok((StatusCode::CREATED, Json(created.await?)))
}

/// Delete a group that has no members.
#[utoipa::path(delete, path = "/queues/{queue}/groups/{group}", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost), responses((status = NO_CONTENT, description = "It is deleted.")))]
pub(super) async fn delete_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
) -> Result<NoContent> {
    api.change(move |api| Ok((NoContent, path.find(api)?.delete_group(group.id(), clock::now())?))).await
}

/// Stop a group's deliveries.
///
/// Those that are out can still be settled.
#[utoipa::path(post, path = "/queues/{queue}/groups/{group}/pause", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost), responses((status = OK, description = "It is paused.", body = Group)))]
pub(super) async fn pause_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
) -> Result<Json<Group>> {
    steer(&api, path, group, "paused", |queue, id, now| queue.pause_group(id, true, now)).await
}

/// Let a paused group go on.
#[utoipa::path(post, path = "/queues/{queue}/groups/{group}/resume", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost), responses((status = OK, description = "It goes on.", body = Group)))]
pub(super) async fn resume_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
) -> Result<Json<Group>> {
    steer(&api, path, group, "resumed", |queue, id, now| queue.pause_group(id, false, now)).await
}

/// Move a group to a position.
///
/// It goes on with every message that the queue holds from there, and is done with those before.
#[utoipa::path(post, path = "/queues/{queue}/groups/{group}/seek", tag = "groups",
    params(QueuePath, GroupPath, VirtualHost), request_body = Seek,
    responses((status = OK, description = "It has moved.", body = Group)))]
pub(super) async fn seek_group(
    api: Api,
    Path(path): Path<QueuePath>,
    Path(group): Path<GroupPath>,
    Json(Seek { to }): Json<Seek>,
) -> Result<Json<Group>> {
    let to = Start::parse(&to)?;
    steer(&api, path, group, "moved", move |queue, id, now| queue.seek_group(id, to, now)).await
}

async fn steer(
    api: &Api,
    path: QueuePath,
    group: GroupPath,
    did: &'static str,
    act: impl FnOnce(&QueueAdmin, &str, Time) -> Result<Lsn, AdminError> + Send + 'static,
) -> Result<Json<Group>> {
    api.change(move |api| {
        let queue = path.find(api)?;
        let lsn = act(&queue, group.id(), clock::now())?;
        tracing::info!(queue = ?queue.name(), group = ?group.id(), "{did} a group");
        Ok((Json(show::group_of(&queue, group.id(), clock::now())?), lsn))
    })
    .await
}
