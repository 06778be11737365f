//! Importing a RabbitMQ installation: its definitions, and its messages.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use axum::Json;
use axum::extract::Request;
use axum::response::NoContent;
use data_encoding::BASE64;
use weir_amqp091::StoredBasicMessage;
use weir_api::{ImportRequest, ImportResult, ImportedMessage, ImportedMessages};
use weir_model::Limits;

use super::{ApiError, ApiRequest, QueuePath, Reply, Result, VirtualHostQuery};
use crate::clock;
use crate::http::extract::{MAX_DOCUMENT_BYTES, max_publish_bytes, receive};
use crate::http::import;
use crate::http::login::check_administers_everything;

/// Import RabbitMQ's definitions.
///
/// Objects are added or replaced in one commit. Those that Weir cannot have are left out, and named in the answer.
#[utoipa::path(post, path = "/import/rabbitmq", tag = "broker", request_body = ImportRequest,
    responses((status = OK, description = "What has changed, or would.", body = ImportResult)))]
pub(super) async fn import_definitions(api: ApiRequest, request: Request) -> Reply<ImportResult> {
    check_administers_everything(&api.principal)?;
    let Json::<ImportRequest>(request) = receive(request, MAX_DOCUMENT_BYTES, &api).await?;
    api.change(move |api| import::apply(api, import::read(api, &request)?, &request)).await.map(Json)
}

/// Store messages from another broker.
///
/// They go to this queue alone, in order, and keep their exchange, routing key and properties. If one is refused, none
/// is stored. A queue that would have to drop a message refuses them.
#[utoipa::path(post, path = "/queues/{queue}/import", tag = "messages", params(QueuePath, VirtualHostQuery),
    request_body = ImportedMessages, responses((status = NO_CONTENT, description = "They are on disk.")))]
pub(super) async fn import_messages(api: ApiRequest, path: QueuePath, request: Request) -> Result<NoContent> {
    // A message's `user_id` is taken as it is, so the caller can speak for any user.
    check_administers_everything(&api.principal)?;
    let queue = path.find(&api)?;
    let Json(ImportedMessages { messages }) = receive(request, max_publish_bytes(&api), &api).await?;
    let stored = api.change(move |api| {
        let messages = messages.into_iter().map(|it| decode(it, api.engine.limits())).collect::<Result<Vec<_>>>()?;
        let (mut publisher, now) = (api.engine.publisher(Waker::noop().clone(), "an import"), clock::now());
        api.engine.atomically(|| {
            messages.iter().for_each(|message| publisher.push(queue.name().as_str(), message.content(), [], (), now));
            publisher.prepare_import(now).inspect_err(|_| publisher.abandon())?;
            let (lsn, mut results) = publisher.flush(now);
            Ok((results.try_for_each(|((), result)| result)?, lsn))
        })
    });
    stored.await?;
    poll_fn(|cx| if api.engine.admin().is_behind(cx.waker()) { Poll::Pending } else { Poll::Ready(()) }).await;
    Ok(NoContent)
}

fn decode(message: ImportedMessage, limits: &Limits) -> Result<StoredBasicMessage> {
    let bytes = |text: &str| {
        BASE64.decode(text.as_bytes()).map_err(|error| ApiError::bad_request(format_args!("bad base64: {error}")))
    };
    let (route, properties, body) =
        ([&*message.exchange, &message.routing_key], bytes(&message.properties)?, bytes(&message.body)?);
    StoredBasicMessage::new(route, &properties, body.into(), None, limits).map_err(ApiError::bad_request)
}
