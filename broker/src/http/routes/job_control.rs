//! Cancelling jobs, and ending their delays.

use axum::Json;
use axum::extract::Request;
use axum::response::NoContent;
use weir_api::{Cancel, Cancellation};
use weir_gateway::Address;
use weir_model::{CancelOutcome, CancelTarget, Offset, Value};

use super::messages::OffsetPath;
use super::publish::address_of;
use super::{ApiRequest, QueuePath, Reply, Result, VirtualHostQuery};
use crate::clock;
use crate::http::extract::{MAX_REQUEST_BYTES, receive};

/// Cancel the waiting and delayed messages that have a `cancel-id`.
///
/// This needs the permission to publish to the queue. If it can cancel none, it fails with `too-late`.
#[utoipa::path(post, path = "/queues/{queue}/cancel", tag = "messages", params(QueuePath, VirtualHostQuery),
    request_body = Cancel, responses((status = OK, description = "No group will get them.", body = Cancellation)))]
pub(super) async fn cancel_by_id(api: ApiRequest, path: QueuePath, request: Request) -> Reply<Cancellation> {
    let queue = path.name()?;
    api.gateway().await?.may_publish(Address::Queue(&address_of(&queue))).map_err(|refusal| api.refused(refusal))?;
    let Json(Cancel { cancel_id }) = receive(request, MAX_REQUEST_BYTES, &api).await?;
    cancel(&api, path, CancelTarget::with_id(Value::Text(&cancel_id))?).await
}

/// Cancel a waiting or delayed message.
///
/// If it has started or is gone, this fails with `too-late`.
#[utoipa::path(post, path = "/queues/{queue}/messages/{offset}/cancel", tag = "messages",
    params(QueuePath, OffsetPath, VirtualHostQuery),
    responses((status = OK, description = "No group will get it.", body = Cancellation)))]
pub(super) async fn cancel_message(api: ApiRequest, path: QueuePath, at: OffsetPath) -> Reply<Cancellation> {
    cancel(&api, path, CancelTarget::Offset(Offset(at.offset))).await
}

async fn cancel(api: &ApiRequest, path: QueuePath, target: CancelTarget) -> Reply<Cancellation> {
    // That it is too late must be on disk too, before the client hears it.
    let CancelOutcome { count, too_late } =
        api.change(move |api| Ok(path.find(api)?.cancel(target, clock::now()))).await??;
    Ok(Json(Cancellation { cancelled: count, too_late }))
}

/// End a message's delay or backoff now.
#[utoipa::path(post, path = "/queues/{queue}/messages/{offset}/make-due", tag = "messages",
    params(QueuePath, OffsetPath, VirtualHostQuery), responses((status = NO_CONTENT, description = "It is due.")))]
pub(super) async fn make_due(api: ApiRequest, path: QueuePath, at: OffsetPath) -> Result<NoContent> {
    api.change(move |api| Ok((NoContent, path.find(api)?.make_due(Offset(at.offset), clock::now())?))).await
}
