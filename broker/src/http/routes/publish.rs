//! Publishing a message.

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{FromRequestParts, Query, Request};
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, NoContent, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;
use weir_api::{Publish, Published};
use weir_gateway::{Address, PublishResult};
use weir_model::{
    Content, PropertyFormat, PublishReceipt, QUEUE_PREFIX, QueueName, QueueSource, QuotedText, Refusal, Value,
    is_command_address, is_queue_address,
};

use super::{ApiError, ApiRequest, QueuePath, Result, VirtualHostQuery};
use crate::clock;
use crate::http::convert;
use crate::http::extract::{max_publish_bytes, receive};

/// A queue's name may have characters that a header cannot.
const ESCAPED_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

#[derive(Deserialize, FromRequestParts, IntoParams)]
#[from_request(via(Query))]
#[into_params(parameter_in = Query)]
pub(super) struct ReturnIdQuery {
    /// Answer with the message's id in a body.
    return_id: Option<bool>,
}

/// Publish a message.
///
/// This creates the queue as any publish would.
#[utoipa::path(post, path = "/queues/{queue}/messages", tag = "messages",
    params(QueuePath, VirtualHostQuery, ReturnIdQuery), request_body = Publish,
    responses(
        (status = NO_CONTENT, description = "It is on disk.", headers(
            ("Weir-Message-Id" = String, description = "Its `message-id`, percent-encoded."),
            ("Weir-Duplicate" = bool, description = "Present if it repeats a `dedup-id`."))),
        (status = OK, description = "The same, with `return_id`.", body = Published)))]
pub(super) async fn publish(
    api: ApiRequest,
    path: QueuePath,
    query: ReturnIdQuery,
    request: Request,
) -> Result<Response> {
    let queue = path.name()?;
    let mut gateway = api.gateway().await?;
    gateway.may_publish(Address::Queue(&address_of(&queue))).map_err(|refusal| api.refused(refusal))?;
    let max_request_bytes = max_publish_bytes(&api);
    // A client that waits for `100 Continue` is told why before it sends the body.
    if request.headers().contains_key(header::EXPECT) && request.body().size_hint().lower() > max_request_bytes as u64 {
        let message = format!("the message is over the limit of {} bytes", api.engine.limits().message_bytes);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message));
    }
    let Json::<Publish>(message) = receive(request, max_request_bytes, &api).await?;
    let address = address(&queue, message.key.as_deref().unwrap_or_default())?;
    let body = convert::decode_body(message.body, message.encoding)?;
    let headers = || message.headers.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
    let correlation_id = message.correlation_id.as_deref().map(str::as_bytes);
    let properties = weir_mqtt::compose_properties(message.content_type.as_deref(), correlation_id, headers())?;

    let (mut publisher, now) = (gateway.publisher(), clock::now());
    let publish =
        weir_gateway::Publish::new(Address::Queue(&address), Content::new(PropertyFormat::Mqtt, &properties, &body));
    let publish = weir_gateway::Publish { wants_receipt: true, ..publish };
    publisher.publish(&publish, || headers().map(|(name, value)| (name, Value::Text(value))), (), now);
    drop(body);
    let published = match api.confirm(publisher).await? {
        PublishResult::Unroutable => return Err(Refusal::Unroutable(queue.as_str().into()).into()),
        PublishResult::AcceptedAs(receipt) => {
            Published { message_id: receipt.message_id(), duplicate: matches!(receipt, PublishReceipt::Repeat { .. }) }
        }
        _ => Published::default(),
    };
    Ok(answer(published, query.return_id == Some(true)))
}

fn answer(published: Published, has_body: bool) -> Response {
    let id = published.message_id.as_deref().map(|id| utf8_percent_encode(id, ESCAPED_IN_HEADER).to_string());
    let duplicate = published.duplicate.then(|| ("weir-duplicate", "true".to_owned()));
    let headers = AppendHeaders(id.map(|id| ("weir-message-id", id)).into_iter().chain(duplicate));
    if has_body { (headers, Json(published)).into_response() } else { (headers, NoContent).into_response() }
}

/// The queue's `$queue/` address. AMQP can declare names that no such address can hold, such as `a/b`, and those are
/// used as they are.
pub(super) fn address_of(queue: &QueueName) -> String {
    let whole = format!("{QUEUE_PREFIX}{}", queue.as_str());
    let holds_the_name = QueueSource::parse(&whole).is_ok_and(|source| source.queue() == queue);
    if holds_the_name { whole } else { queue.as_str().to_owned() }
}

fn address(queue: &QueueName, key: &str) -> Result<String> {
    let address = match address_of(queue) {
        whole if key.is_empty() => whole,
        whole if is_queue_address(&whole) => format!("{whole}/{key}"),
        name => {
            let name = QuotedText::from(&*name);
            return Err(ApiError::bad_request(format_args!("{name} has no $queue/ address, so it takes no key")));
        }
    };
    if is_command_address(&address) {
        return Err(ApiError::bad_request(format_args!("the key {} is a command", QuotedText::from(key))));
    }
    Ok(address)
}
