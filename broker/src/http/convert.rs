//! Converts the core's reports and messages to the API's types.

use data_encoding::BASE64;
use serde_json::Value;
use weir_api::{
    DeadLetter, Encoding, Group, GroupTotals, Header, Message, MessageEvent, MessageInGroup, MessageState, Protocol,
    Queue, QueueTotals, Timestamp,
};
use weir_core::{
    AdminError, Engine, GroupReport, MessageStatus, MessageStatusReport, MessageTotals, OldestMessage, QueueAdmin,
    QueueReport, StoredMessage, StoryEvent,
};
use weir_model::{HeaderValue, MessageView, PropertyFormat, QueueName, Time};

use super::error::{ApiError, Result};

pub(super) fn queue(queue: &QueueAdmin, virtual_host: &str, now: Time) -> Queue {
    let report = queue.report(now);
    let (dead_letter_exchange, routing_key) = queue.dead_letter_route(now).unzip();
    let MessageTotals { stored, dropped, delivered, acknowledged, dead_lettered, .. } = report.totals;
    Queue {
        name: report.name.as_str().to_owned(),
        vhost: virtual_host.to_owned(),
        r#type: report.mode.into(),
        quorum: queue.arguments(now).quorum,
        durable: report.durable,
        exclusive: report.exclusive,
        messages: report.messages,
        bytes: report.bytes,
        delayed: report.delayed,
        first_offset: report.oldest.map(|oldest| oldest.offset.0),
        next_offset: report.next_offset.0,
        oldest_age_ms: age_ms(report.oldest, now),
        groups: report.groups.len() as u64,
        consumers: report.consumers,
        lag: largest_lag(&report),
        pending: report.groups.iter().map(|group| group.pending).sum(),
        dead_letters: dead_letter_count(queue, now),
        kept_dead_letters: report.kept_dead_letters,
        dead_letter_exchange,
        dead_letter_routing_key: routing_key.flatten(),
        totals: QueueTotals { stored, dropped, delivered, acknowledged, dead_lettered },
    }
}

pub(super) fn largest_lag(queue: &QueueReport) -> u64 {
    queue.groups.iter().map(|group| group.lag).max().unwrap_or(0)
}

/// A `.dlq` whose own queue has been deleted counts for itself, or its letters would be in no sum.
pub(super) fn dead_letter_count(queue: &QueueAdmin, now: Time) -> u64 {
    queue
        .dead_letter_queue()
        .or_else(|| queue.is_orphaned().then(|| queue.clone()))
        .map_or(0, |dlq| dlq.message_count(now))
}

pub(super) fn group_of(queue: &QueueAdmin, id: &str, now: Time) -> Result<Group> {
    let report = queue.report(now).groups.into_iter().find(|group| group.id == id);
    Ok(group(queue.name(), report.ok_or_else(|| AdminError::NoSuchGroup(id.into()))?, now))
}

pub(super) fn group(queue: &QueueName, report: GroupReport, now: Time) -> Group {
    let MessageTotals { delivered, redelivered, acknowledged, failed, stolen, dead_lettered, .. } = report.totals;
    Group {
        queue: queue.as_str().to_owned(),
        id: report.id,
        name: report.name,
        filter: report.filter,
        mode: report.mode.into(),
        named: report.named,
        paused: report.paused,
        members: report.members,
        lag: report.lag,
        unfiltered: report.unfiltered,
        pending: report.pending,
        delayed: report.delayed,
        oldest_waiting_age_ms: age_ms(report.oldest, now),
        committed_offset: report.committed.map(|offset| offset.0),
        totals: GroupTotals { delivered, redelivered, acknowledged, failed, stolen, dead_lettered },
    }
}

fn age_ms(oldest: Option<OldestMessage>, now: Time) -> Option<u64> {
    Some(ms_between(oldest?.since?, now))
}

/// Returns zero if `later` comes first.
pub(super) fn ms_between(earlier: Time, later: Time) -> u64 {
    later.since(earlier).as_millis() as u64
}

pub(super) fn message(queue: &QueueName, stored: &StoredMessage, view: MessageView, max_body: usize) -> Message {
    let (body, encoding) = encode_body(&view.body, false, max_body);
    Message {
        offset: stored.offset.0,
        message_id: queue.message_id(stored.offset),
        stored_at: Timestamp(stored.stored_at),
        key: stored.message.key().to_owned(),
        protocol: match stored.message.format() {
            PropertyFormat::Amqp091 => Protocol::Amqp091,
            PropertyFormat::Amqp10 => Protocol::Amqp10,
            _ => Protocol::Mqtt,
        },
        size: view.body.len() as u64,
        body,
        encoding,
        truncated: view.body.len() > max_body,
        content_type: view.content_type,
        correlation_id: view.correlation_id.and_then(|id| Some(id.to_id_text()?.into_owned())),
        reply_to: view.reply_to,
        headers: headers(view.headers),
        ordering_key: stored.message.ordering_key().map(str::to_owned),
        deliver_at: stored.deliver_at.map(Timestamp),
        kept: stored.message.is_kept(),
        dead_letter: stored.dead_letter().map(|letter| DeadLetter {
            reason: letter.reason.to_owned(),
            detail: letter.detail,
            queue: letter.queue.as_str().to_owned(),
            group: letter.group,
            offset: letter.offset.map(|offset| offset.0),
        }),
    }
}

/// A body as JSON has it, with at most `max_bytes` of it. One that `is_cut` already may end within a character.
pub(super) fn encode_body(body: &[u8], is_cut: bool, max_bytes: usize) -> (String, Encoding) {
    let text = str::from_utf8(body).or_else(|error| match error.error_len() {
        None if is_cut => str::from_utf8(&body[..error.valid_up_to()]),
        _ => Err(error),
    });
    match text {
        Ok(text) => (text[..text.floor_char_boundary(max_bytes)].to_owned(), Encoding::Text),
        Err(_) => (BASE64.encode(&body[..body.len().min(max_bytes)]), Encoding::Base64),
    }
}

/// Base64 may be broken into lines, as the `base64` command writes it.
pub(super) fn decode_body(mut body: String, encoding: Option<Encoding>) -> Result<Vec<u8>> {
    if encoding != Some(Encoding::Base64) {
        return Ok(body.into_bytes());
    }
    body.retain(|character| !character.is_ascii_whitespace());
    BASE64
        .decode(body.as_bytes())
        .map_err(|error| ApiError::bad_request(format_args!("the body is not base64: {error}")))
}

pub(super) fn headers(headers: Vec<(String, HeaderValue)>) -> Vec<Header> {
    headers.into_iter().map(|(name, value)| Header { name, value: text(&value) }).collect()
}

pub(super) fn event(event: StoryEvent, engine: &Engine) -> MessageEvent {
    let StoryEvent { at, kind, group, worker, reason, other, .. } = event;
    let other = other.map(|(queue, offset)| queue.message_id(offset));
    MessageEvent { at: Timestamp(engine.system_time(at)), kind, group, worker, reason, other }
}

pub(super) fn message_in_group(report: MessageStatusReport, engine: &Engine) -> MessageInGroup {
    let MessageStatusReport { group, status, deliveries, reason, became } = report;
    let (became, shown) =
        (became.map(|(queue, offset)| queue.message_id(offset)), |it| Timestamp(engine.system_time(it)));
    let plain = |state| MessageInGroup { group, state, delivery_count: deliveries, reason, became, ..<_>::default() };
    match status {
        MessageStatus::Waiting => plain(MessageState::Waiting),
        MessageStatus::RateLimited => plain(MessageState::RateLimited),
        MessageStatus::Delayed { until } => {
            MessageInGroup { until_at: Some(shown(until)), ..plain(MessageState::Delayed) }
        }
        MessageStatus::Blocked { by } => MessageInGroup { blocked_by: Some(by.0), ..plain(MessageState::Blocked) },
        MessageStatus::Held { by, until } => {
            MessageInGroup { holder: Some(by), until_at: until.map(shown), ..plain(MessageState::Held) }
        }
        MessageStatus::Settled => plain(MessageState::Settled),
        MessageStatus::Dead { letter } => {
            MessageInGroup { dead_letter_offset: letter.map(|it| it.0), ..plain(MessageState::Dead) }
        }
        MessageStatus::Kept => plain(MessageState::Kept),
        MessageStatus::Redriven => plain(MessageState::Redriven),
        MessageStatus::Discarded => plain(MessageState::Discarded),
        MessageStatus::Skipped => plain(MessageState::Skipped),
        MessageStatus::Filtered => plain(MessageState::Filtered),
        MessageStatus::NotForGroup => plain(MessageState::NotForGroup),
        MessageStatus::BeforeGroup => plain(MessageState::BeforeGroup),
        MessageStatus::Removed => plain(MessageState::Removed),
        MessageStatus::Cancelled => plain(MessageState::Cancelled),
        MessageStatus::Unknown => plain(MessageState::Unknown),
    }
}

fn text(value: &HeaderValue) -> String {
    match field(value) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub(super) fn field(value: &HeaderValue) -> Value {
    match value {
        HeaderValue::Null => Value::Null,
        HeaderValue::Bool(flag) => (*flag).into(),
        HeaderValue::Integer(number) => (*number).into(),
        HeaderValue::Float(number) => (*number).into(),
        HeaderValue::Text(text) => text.as_str().into(),
        HeaderValue::Binary(bytes) => str::from_utf8(bytes).map_or_else(|_| BASE64.encode(bytes).into(), Value::from),
        HeaderValue::Timestamp(time) => Timestamp(*time).to_string().into(),
        HeaderValue::List(items) => items.iter().map(field).collect(),
        HeaderValue::Map(entries) => entries.iter().map(|(name, value)| (name, field(value))).collect(),
    }
}
