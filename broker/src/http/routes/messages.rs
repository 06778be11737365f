//! Reading messages and dead letters without consuming them.

use axum::Json;
use axum::extract::{FromRequestParts, Path, Query};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{MAX_LIMIT, Message, MessageDetail, MessagePage};
use weir_core::{DeadLetterSelection, QueueAdmin, StoredMessage};
use weir_model::{Offset, QueueName, StartPosition};

use super::dead_letters::holder_of;
use super::{ApiError, ApiRequest, PageQuery, QueuePath, Reply, Result, VirtualHostQuery};
use crate::clock;
use crate::http::convert;

const DEFAULT_MAX_BODY: usize = 64 << 10;

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct BodyQuery {
    /// Cut each body after this many bytes.
    #[param(default = 65536)]
    max_body: Option<usize>,
}

impl BodyQuery {
    pub(super) fn max_bytes(&self) -> usize {
        self.max_body.unwrap_or(DEFAULT_MAX_BODY)
    }

    fn show(&self, api: &ApiRequest, queue: &QueueAdmin, stored: &StoredMessage) -> Message {
        let view = api.serving.backend.readers().view(&stored.message);
        convert::message(queue.name(), stored, view, self.max_bytes())
    }
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct PositionQuery {
    /// Where to start without a `cursor`: a position, as for a seek.
    #[param(example = "first")]
    from: Option<String>,
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct NewestQuery {
    /// In place of `from`: start where the newest `limit` messages do.
    newest: Option<bool>,
}

/// Which messages to list, and how much of each.
#[derive(FromRequestParts)]
pub(super) struct BrowseQuery {
    position: PositionQuery,
    bodies: BodyQuery,
    paging: PageQuery,
}

/// Browse a queue's messages, by offset.
#[utoipa::path(get, path = "/queues/{queue}/messages", tag = "messages",
    params(QueuePath, VirtualHostQuery, PositionQuery, NewestQuery, BodyQuery, PageQuery),
    responses((status = OK, description = "A page of messages.", body = MessagePage)))]
pub(super) async fn list_messages(
    api: ApiRequest,
    path: QueuePath,
    NewestQuery { newest }: NewestQuery,
    mut query: BrowseQuery,
) -> Reply<MessagePage> {
    api.blocking(move |api| {
        if newest == Some(true) {
            let start = path.find(api)?.start_of_newest(query.paging.limit()? as u64, clock::now());
            if query.position.from.replace(start.to_string()).is_some() {
                return Err(ApiError::bad_request("give either `from` or `newest`"));
            }
        }
        browse(api, || path.find(api).map(|queue| Some((queue, None))), &query, None)
    })
    .await
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct FailedByQuery {
    /// Only those that the group with this id failed.
    group: Option<String>,
    /// The queue that holds them, if that is not the `.dlq`: one that the dead-letter exchange leads to.
    #[serde(rename = "in")]
    #[param(rename = "in")]
    holder: Option<String>,
}

/// List a queue's dead letters, by their offset in the queue that holds them.
#[utoipa::path(get, path = "/queues/{queue}/dead-letters", tag = "dead letters",
    params(QueuePath, VirtualHostQuery, FailedByQuery, PositionQuery, BodyQuery, PageQuery),
    responses((status = OK, description = "A page of dead letters.", body = MessagePage)))]
pub(super) async fn list_dead_letters(
    api: ApiRequest,
    path: QueuePath,
    FailedByQuery { group, holder }: FailedByQuery,
    query: BrowseQuery,
) -> Reply<MessagePage> {
    api.blocking(move |api| browse(api, || holder_of(api, &path.name()?, holder.as_deref()), &query, group)).await
}

/// The page is empty if there is no queue to browse.
fn browse(
    api: &ApiRequest,
    find_queue: impl FnOnce() -> Result<Option<(QueueAdmin, Option<QueueName>)>>,
    query: &BrowseQuery,
    failed_by: Option<String>,
) -> Reply<MessagePage> {
    let from = query.position.from.as_deref().map(StartPosition::parse).transpose()?;
    let from = query.paging.offset()?.map(StartPosition::Offset).or(from).unwrap_or(StartPosition::First);
    let limit = query.paging.limit()?;
    let Some((queue, origin)) = find_queue()? else { return Ok(Json(MessagePage::default())) };
    let now = clock::now();
    let looked_at = if failed_by.is_some() || origin.is_some() { MAX_LIMIT } else { limit };
    let selection = DeadLetterSelection {
        group: failed_by.as_deref(),
        origin: origin.as_ref(),
        ..DeadLetterSelection::new(queue.locate(from, now)?..Offset(u64::MAX))
    };
    let first_from =
        |start| queue.find_dead_letters(&DeadLetterSelection { offsets: start..Offset(u64::MAX), ..selection }, now);
    let (total, first) = first_from(selection.offsets.start)?;
    let page = queue.browse(first.unwrap_or(selection.offsets.start)..Offset(u64::MAX), looked_at, now)?;
    let mut wanted = page.messages.iter().filter(|stored| selection.includes(stored));
    let items = wanted.by_ref().take(limit).map(|stored| query.bodies.show(api, &queue, stored)).collect();
    let next = match wanted.next() {
        Some(stored) => Some(stored.offset),
        None if page.is_last => None,
        None => first_from(page.next)?.1,
    };
    // A client that follows the queue must not skip messages that were stored after this page was read.
    let end = if page.is_last { page.next } else { queue.locate(StartPosition::Next, now)? };
    Ok(Json(MessagePage { items, next: next.map(|offset| offset.to_string()), total, end: end.0 }))
}

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Path))]
#[into_params(parameter_in = Path)]
pub(super) struct OffsetPath {
    /// What follows the last colon of a `message-id`.
    pub offset: u64,
}

/// Show a message, its state in each group, and what has happened to it.
#[utoipa::path(get, path = "/queues/{queue}/messages/{offset}", tag = "messages",
    params(QueuePath, OffsetPath, VirtualHostQuery, BodyQuery),
    responses((status = OK, description = "What has become of it.", body = MessageDetail)))]
pub(super) async fn show_message(
    api: ApiRequest,
    path: QueuePath,
    at: OffsetPath,
    bodies: BodyQuery,
) -> Reply<MessageDetail> {
    api.blocking(move |api| {
        let queue = path.find(api)?;
        let story = queue.story(Offset(at.offset), clock::now())?;
        Ok(Json(MessageDetail {
            message_id: queue.name().message_id(Offset(at.offset)),
            message: story.message.map(|stored| bodies.show(api, &queue, &stored)),
            cancelled: queue.was_cancelled(Offset(at.offset), clock::now()),
            groups: story.groups.into_iter().map(|status| convert::message_in_group(status, &api.engine)).collect(),
            events: story.events.into_iter().map(|event| convert::event(event, &api.engine)).collect(),
            complete: story.is_complete,
        }))
    })
    .await
}
