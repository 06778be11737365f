//! Publishing a message.

use std::future::poll_fn;
use std::task::Poll;

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request};
use axum::http::{StatusCode, header};
use axum::response::NoContent;
use data_encoding::BASE64;
use weir_core::{Content, Format, QUEUE_PREFIX, QueueName, Quoted, Source, Value, is_command_address};

use crate::api::error::{Error, Result};
use crate::api::extract::{QueuePath, VirtualHost};
use crate::api::model::{Encoding, Publish};
use crate::api::{Api, MAX_REQUEST_BYTES};
use crate::clock;

/// Publish a message.
///
/// This creates the queue as any publish would.
#[utoipa::path(post, path = "/queues/{queue}/messages", tag = "messages", params(QueuePath, VirtualHost),
    request_body = Publish, responses((status = NO_CONTENT, description = "It is on disk.")))]
pub(super) async fn publish(api: Api, Path(path): Path<QueuePath>, mut request: Request) -> Result<NoContent> {
    // Room for the largest body in base64, or as text with a fair share of escapes.
    let max_request_bytes = 2 * api.engine.max_message_bytes() as usize + MAX_REQUEST_BYTES;
    // A client that waits for `100 Continue` can hear why before it sends anything.
    if request.headers().contains_key(header::EXPECT) && request.body().size_hint().lower() > max_request_bytes as u64 {
        let message = format!("the message is over the limit of {} bytes", api.engine.max_message_bytes());
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message));
    }
    DefaultBodyLimit::max(max_request_bytes).apply(&mut request);
    let Json(message) = Json::<Publish>::from_request(request, &()).await?;
    let address = address(&path.name()?, message.key.as_deref().unwrap_or_default())?;
    let body = match message.encoding.unwrap_or_default() {
        Encoding::Text => message.body.into_bytes(),
        Encoding::Base64 => BASE64
            .decode(message.body.as_bytes())
            .map_err(|error| Error::bad_request(format_args!("the body is not base64: {error}")))?,
    };
    let headers = || message.headers.iter().flatten().map(|(name, value)| (name.as_str(), value.as_str()));
    let correlation_id = message.correlation_id.as_deref().map(str::as_bytes);
    let properties = weir_mqtt::compose_properties(message.content_type.as_deref(), correlation_id, headers())?;

    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let (mut publisher, now) = (api.engine.publisher(waker, "the HTTP API"), clock::now());
    let options = headers().map(|(name, value)| (name, Value::Text(value)));
    publisher.push(&address, Content::new(Format::Mqtt, &properties, &body), options, (), now);
    let (lsn, mut results) = publisher.flush(now);
    results.try_for_each(|((), result)| result)?;
    drop((results, body));
    api.commit(lsn).await;
    // Holding back the reply is what slows a publisher that storage cannot keep up with.
    poll_fn(|_| if publisher.is_blocked() { Poll::Pending } else { Poll::Ready(()) }).await;
    Ok(NoContent)
}

fn address(queue: &QueueName, key: &str) -> Result<String> {
    let (name, whole) = (queue.as_str(), format!("{QUEUE_PREFIX}{}", queue.as_str()));
    // AMQP can declare names that no address can hold, such as `a/b`.
    let is_addressable = Source::parse(&whole).is_ok_and(|source| source.queue() == queue);
    let address = match (is_addressable, key) {
        (true, "") => whole,
        (true, _) => format!("{whole}/{key}"),
        (false, "") => name.to_owned(),
        (false, _) => {
            return Err(Error::bad_request(format_args!(
                "{} has no $queue/ address, so it takes no key",
                Quoted::from(name)
            )));
        }
    };
    if is_command_address(&address) {
        return Err(Error::bad_request(format_args!("the key {} is a command", Quoted::from(key))));
    }
    Ok(address)
}
