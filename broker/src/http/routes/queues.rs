//! Queues.

use axum::Json;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use weir_api::{NewQueue, Page, Queue, QueueDetail, RemovedCount};
use weir_core::{QueueAdmin, QueueOverrides};
use weir_metadata::objects::settings;
use weir_model::{DeleteConditions, Offset};

use super::queue_settings::detail;
use super::{ApiError, ApiRequest, Created, PageQuery, PageReply, QueuePath, Reply, SearchQuery, VirtualHostQuery};
use crate::clock;
use crate::http::convert;
use crate::http::extract::queue_name;
use crate::http::paging::largest_first;

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum QueueOrder {
    #[default]
    Name,
    Messages,
    Lag,
    DeadLetters,
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct SortQuery {
    /// By name if left out. Counts sort with the largest first.
    #[param(inline)]
    sort: Option<QueueOrder>,
}

/// List the queues.
#[utoipa::path(get, path = "/queues", tag = "queues", params(VirtualHostQuery, SearchQuery, SortQuery, PageQuery),
    responses((status = OK, description = "A page of queues.", body = Page<Queue>)))]
pub(super) async fn list_queues(
    api: ApiRequest,
    search: SearchQuery,
    query: SortQuery,
    paging: PageQuery,
) -> PageReply<Queue> {
    api.blocking(move |api| {
        let (matches, now) = (search.matcher(), clock::now());
        let count = |queue: &QueueAdmin| match query.sort.unwrap_or_default() {
            QueueOrder::Name => 0,
            QueueOrder::Messages => queue.message_count(now),
            QueueOrder::Lag => convert::largest_lag(&queue.report(now)),
            QueueOrder::DeadLetters => convert::dead_letter_count(queue, now) + queue.kept_count(now),
        };
        let queues = api.engine.admin().queues().into_iter().filter(|queue| matches(queue.name().as_str()));
        let ranked = queues.map(|queue| (largest_first(count(&queue)), queue)).collect();
        let page = paging.page(ranked, |(rank, queue)| (*rank, queue.name().as_str(), ""))?;
        Ok(Json(page.filter_map(|(_, queue)| Some(convert::queue(&queue, api.engine.virtual_host(), now)))))
    })
    .await
}

/// Create a durable queue.
#[utoipa::path(post, path = "/queues", tag = "queues", params(VirtualHostQuery), request_body = NewQueue,
    responses((status = CREATED, description = "It is on disk.", body = QueueDetail)))]
pub(super) async fn create_queue(api: ApiRequest, Json(new): Json<NewQueue>) -> Created<QueueDetail> {
    let created = api.change(move |api| {
        let (name, mode) = (queue_name(&new.name)?, new.r#type.map(Into::into).unwrap_or_default());
        let (patch, host) = (new.settings.unwrap_or_default().0, api.engine.virtual_host());
        let own = settings::patched(&QueueOverrides::default(), &patch, mode, host).map_err(ApiError::bad_request)?;
        let create = |_: &_| api.engine.admin().create_queue(name.as_str(), mode, &own, clock::now());
        let (queue, lsn) = api.serving.editor.exclusively(create)?;
        tracing::info!(queue = ?name, "created a queue");
        Ok((detail(api, &queue), lsn))
    });
    Ok((StatusCode::CREATED, Json(created.await?)))
}

/// Show a queue with its settings.
#[utoipa::path(get, path = "/queues/{queue}", tag = "queues", params(QueuePath, VirtualHostQuery),
    responses((status = OK, description = "The queue.", body = QueueDetail)))]
pub(super) async fn show_queue(api: ApiRequest, path: QueuePath) -> Reply<QueueDetail> {
    api.blocking(move |api| Ok(Json(detail(api, &path.find(api)?)))).await
}

/// A mistyped bound must not purge everything, so these are all that may be given.
#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct PurgeQuery {
    /// Only the messages below this offset.
    until: Option<u64>,
    #[param(ignore)]
    #[serde(rename = "vhost")]
    _vhost: Option<String>,
}

/// Drop a queue's messages, except those that are out with a member and the dead letters that it keeps.
#[utoipa::path(post, path = "/queues/{queue}/purge", tag = "queues", params(QueuePath, VirtualHostQuery, PurgeQuery),
    responses((status = OK, description = "They are gone.", body = RemovedCount)))]
pub(super) async fn purge_queue(api: ApiRequest, path: QueuePath, query: PurgeQuery) -> Reply<RemovedCount> {
    let purged = api.change(move |api| {
        let queue = path.find(api)?;
        let removed = queue.purge_below(Offset(query.until.unwrap_or(u64::MAX)), clock::now());
        tracing::info!(queue = ?queue.name(), messages = removed.messages, "purged a queue");
        Ok((RemovedCount { removed: removed.messages }, removed.lsn))
    });
    purged.await.map(Json)
}

/// A mistyped condition must not delete the queue, so these are all that may be given.
#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteQuery {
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
#[utoipa::path(delete, path = "/queues/{queue}", tag = "queues", params(QueuePath, VirtualHostQuery, DeleteQuery),
    responses((status = OK, description = "It is deleted.", body = RemovedCount)))]
pub(super) async fn delete_queue(api: ApiRequest, path: QueuePath, conditions: DeleteQuery) -> Reply<RemovedCount> {
    let only =
        DeleteConditions { unused: conditions.if_unused == Some(true), empty: conditions.if_empty == Some(true) };
    let deleted = api.change(move |api| {
        let removed = path.find(api)?.delete(only, clock::now())?;
        Ok((RemovedCount { removed: removed.messages + removed.in_flight }, removed.lsn))
    });
    deleted.await.map(Json)
}
