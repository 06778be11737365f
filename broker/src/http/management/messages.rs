//! Publishing a message, and getting some, as an AMQP 0.9.1 client would.

use std::future::poll_fn;
use std::task::Poll;

use axum::response::Response;
use data_encoding::{BASE64, BASE64_MIME};
use serde_json::{Value, json};
use weir_amqp091::BasicMessage;
use weir_gateway::Consumer;
use weir_gateway::PublishResult;
use weir_metadata::objects::tables;
use weir_metadata::rabbitmq::Fields;
use weir_model::{AckSupport, Delivery, DeliveryCredit, LeaveReason, Outcome, ViewReaders};

use super::request::{Call, not_found, reply};
use super::{exchanges, queues};
use crate::clock;
use crate::http::error::{ApiError, Result};

const MAX_COUNT: usize = 10_000;
/// An answer takes no further message once it has this much.
const MAX_BYTES: usize = 16 << 20;

pub(super) async fn publish(call: Call, exchange: &str) -> Result<Response> {
    exchanges::exists(&call, exchange).then_some(()).ok_or_else(not_found)?;
    let message = read_message(Fields(&call.json()?), exchange).map_err(ApiError::bad_request)?;
    let principal = &call.api.principal;
    let is_checked = !principal.is_unrestricted() && !principal.may_impersonate();
    let user = is_checked.then(|| principal.user().unwrap_or_default());
    let message = message.encode(user, call.api.engine.limits()).map_err(ApiError::bad_request)?;
    let mut publisher = call.api.gateway().await?.publisher();
    message.publish(&mut publisher, clock::now());
    reply(json!({ "routed": call.api.confirm(publisher).await? != PublishResult::Unroutable }))
}

fn read_message(fields: Fields<'_>, exchange: &str) -> Result<BasicMessage, String> {
    let payload = fields.required("payload")?.as_bytes();
    let body = match fields.required("payload_encoding")? {
        "string" => payload.to_vec(),
        "base64" => BASE64_MIME.decode(payload).map_err(|error| format!("the payload is not base64: {error}"))?,
        _ => return Err("payload_encoding must be string or base64".into()),
    };
    Ok(BasicMessage {
        exchange: exchange.to_owned(),
        routing_key: fields.required("routing_key")?.to_owned(),
        properties: tables::from_json(&fields.table("properties")?),
        body: body.into(),
    })
}

struct GetRequest {
    count: usize,
    outcome: Outcome,
    prefers_text: bool,
    truncate: usize,
}

impl GetRequest {
    fn read(fields: Fields<'_>) -> Result<Self, String> {
        let size = |key| Ok::<_, String>(fields.number(key)?.map(usize::try_from).and_then(Result::ok));
        let count = size("count")?.filter(|&count| count <= MAX_COUNT);
        let outcome = match fields.required("ackmode")? {
            "ack_requeue_true" | "reject_requeue_true" => Outcome::Nack,
            "ack_requeue_false" => Outcome::Ack,
            "reject_requeue_false" => Outcome::Reject(None),
            _ => return Err("ackmode must be ack_requeue_ or reject_requeue_, and then true or false".into()),
        };
        let prefers_text = match fields.required("encoding")? {
            encoding @ ("auto" | "base64") => encoding == "auto",
            _ => return Err("encoding must be auto or base64".into()),
        };
        let count = count.ok_or_else(|| format!("count must be 0 to {MAX_COUNT}"))?;
        Ok(Self { count, outcome, prefers_text, truncate: size("truncate")?.unwrap_or(usize::MAX) })
    }

    fn render(&self, delivery: &Delivery, behind: u64, readers: &ViewReaders) -> Value {
        let BasicMessage { exchange, routing_key, properties, body } = BasicMessage::of(delivery, readers);
        let shown = &body[..body.len().min(self.truncate)];
        let text = str::from_utf8(shown).ok().filter(|_| self.prefers_text);
        json!({
            "exchange": exchange,
            "routing_key": routing_key,
            "redelivered": delivery.is_redelivery(),
            "message_count": behind,
            "properties": tables::to_json(&properties),
            "payload_bytes": body.len(),
            "payload": text.map_or_else(|| BASE64.encode(shown), str::to_owned),
            "payload_encoding": if text.is_some() { "string" } else { "base64" },
        })
    }
}

pub(super) async fn get(call: Call, queue: &str) -> Result<Response> {
    queues::find(&call, queue)?;
    let (request, gateway) =
        (GetRequest::read(Fields(&call.json()?)).map_err(ApiError::bad_request)?, call.api.gateway().await?);
    let joined = {
        let mut subscription = gateway.subscription(queue, AckSupport::Settlement)?;
        subscription.fetches = true;
        gateway.subscribe(subscription, clock::now())
    };
    let mut consumer = call.api.answer(joined).await?;
    let deliveries = fetch(&mut consumer, request.count).await;
    let ready = consumer.messages_ready(clock::now());
    let behind = (ready..ready + deliveries.len() as u64).rev();
    let messages =
        deliveries.iter().zip(behind).map(|(it, behind)| request.render(it, behind, gateway.readers())).collect();
    deliveries.iter().for_each(|delivery| consumer.settle(delivery.ack_token(), request.outcome.clone()));
    consumer.close(clock::now(), LeaveReason::Left);
    call.api.commit(gateway.barrier().0).await;
    reply(messages)
}

/// Takes up to `count` of the messages that are ready.
async fn fetch(consumer: &mut Consumer, count: usize) -> Vec<Delivery> {
    let mut deliveries = Vec::<Delivery>::new();
    let room = |taken: &[Delivery]| DeliveryCredit {
        messages: count - taken.len(),
        bytes: MAX_BYTES.saturating_sub(taken.iter().map(|delivery| delivery.message().size()).sum()),
    };
    poll_fn(|_| {
        consumer.poll(clock::now(), room(&deliveries), &mut deliveries);
        let left = room(&deliveries);
        if left.messages == 0 || left.bytes == 0 || consumer.is_exhausted() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    deliveries
}
