//! Queues.

use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_core::DeleteIf;

use crate::api::Api;
use crate::api::error::Result;
use crate::api::extract::{QueuePath, VirtualHost};
use crate::api::model::Removed;
use crate::clock;

/// Drop a queue's messages, except those that are out with a member.
#[utoipa::path(post, path = "/queues/{queue}/purge", tag = "queues", params(QueuePath, VirtualHost),
    responses((status = OK, description = "They are gone.", body = Removed)))]
pub(super) async fn purge_queue(api: Api, Path(path): Path<QueuePath>) -> Result<Json<Removed>> {
    let removed = api.engine.purge(&path.source()?, clock::now())?;
    api.commit(removed.lsn).await;
    Ok(Json(Removed { removed: removed.messages }))
}

/// A mistyped condition must not delete the queue, so these are all that may be given.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Conditions {
    /// Refuse if a group has a member.
    if_unused: Option<bool>,
    /// Refuse if a message is waiting.
    if_empty: Option<bool>,
    #[param(ignore)]
    #[serde(rename = "vhost")]
    _vhost: Option<String>,
}

/// Delete a queue with its messages and groups.
///
/// Its `.dlq` queue stays.
#[utoipa::path(delete, path = "/queues/{queue}", tag = "queues", params(QueuePath, VirtualHost, Conditions),
    responses((status = OK, description = "It is deleted.", body = Removed)))]
pub(super) async fn delete_queue(
    api: Api,
    Path(path): Path<QueuePath>,
    Query(conditions): Query<Conditions>,
) -> Result<Json<Removed>> {
    let only = DeleteIf { unused: conditions.if_unused == Some(true), empty: conditions.if_empty == Some(true) };
    let removed = api.engine.delete(&path.source()?, only, clock::now())?;
    api.commit(removed.lsn).await;
    Ok(Json(Removed { removed: removed.messages }))
}
