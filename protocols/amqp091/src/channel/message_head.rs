//! A message up to its body: what its properties ask of the broker, and its way to the gateway.

use std::time::Duration;

use weir_gateway::{Address, Publish, Publisher};
use weir_model::{Content, ExchangeRoute, Limits, Message, PropertyFormat, QuotedText, Refusal, Time};

use super::reply_to::PSEUDO_QUEUE;
use crate::context::PublishToken;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::method;
use crate::wire::properties::{Properties, Property, StoredProperties};
use crate::wire::table::{Entry, FieldTable, TableValue};

/// A channel keeps a buffer up to this size from one message to the next.
const KEPT_ENVELOPE_BYTES: usize = 1024;
/// Ten years, as on RabbitMQ.
const MAX_EXPIRATION_MS: u64 = 315_360_000_000;
/// The headers with further routing keys. Consumers do not see the second.
const CC: &[u8] = b"CC";
const BCC: &[u8] = b"BCC";

#[derive(Clone, Default)]
pub(super) struct MessageHead {
    /// The message's [`StoredProperties`], as far as it has arrived.
    envelope: Vec<u8>,
    mandatory: bool,
    time_to_live: Option<Duration>,
    priority: u8,
    /// Spares most messages a second look at their properties.
    has_headers: bool,
    /// Those of `CC`, and then the `blind` ones of `BCC`.
    more_keys: Vec<String>,
    blind: usize,
}

impl MessageHead {
    pub(super) fn begin(&mut self, publish: &method::Publish<'_>) {
        self.envelope.extend_from_slice(publish.route);
        self.mandatory = publish.mandatory;
    }

    pub(super) fn clear(&mut self) {
        self.envelope.clear();
        self.envelope.shrink_to(KEPT_ENVELOPE_BYTES);
        (self.more_keys, self.blind) = (Vec::new(), 0);
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let keys = self.more_keys.iter().map(|key| size_of::<String>() + key.len());
        size_of::<Self>() + self.envelope.len() + keys.sum::<usize>()
    }

    /// Adds the properties: as they are, unless they have blind copies or ask for a direct reply.
    ///
    /// `user` gives what the `user-id` must be, if it is checked.
    pub(super) fn take_properties<'u>(
        &mut self,
        bytes: &[u8],
        reply_queue: Option<&str>,
        user: impl FnOnce() -> Option<&'u [u8]>,
        limits: &Limits,
    ) -> Result<()> {
        let mut properties = Properties::parse(bytes)?;
        let headers = properties.headers().check_within(limits.nesting)?;
        if let Some(claimed) = properties.get(Property::UserId)
            && let Some(user) = user().filter(|&user| claimed != user)
        {
            let (claimed, user) = (quoted(claimed), quoted(user));
            return Err(invalid(format_args!("user_id property set to {claimed} but authenticated user was {user}")));
        }
        self.time_to_live = properties.get(Property::Expiration).map(expiration).transpose()?;
        self.priority = properties.get(Property::Priority).map_or(0, |byte| byte[0]);
        self.has_headers = !headers.0.is_empty();

        let has_blind_copies = self.take_copies(headers)?;
        let wants_direct_reply = properties.get(Property::ReplyTo) == Some(PSEUDO_QUEUE.as_bytes());
        if wants_direct_reply {
            let queue = reply_queue.ok_or_else(|| invalid("fast reply consumer does not exist"))?;
            properties.set(Property::ReplyTo, queue.as_bytes());
        }
        if has_blind_copies {
            let shown = || headers.entries().filter(|entry| entry.name != BCC);
            properties.put_with_headers(&mut self.envelope, |buffer| shown().for_each(|entry| entry.put(buffer)));
        } else if wants_direct_reply {
            properties.put(&mut self.envelope);
        } else {
            self.envelope.extend_from_slice(bytes);
        }
        Ok(())
    }

    /// Notes the further routing keys, and returns whether there is a `BCC` header.
    fn take_copies(&mut self, headers: FieldTable<'_>) -> Result<bool> {
        let mut blind: Option<Vec<String>> = None;
        for Entry { name, item, .. } in headers.entries().filter(|entry| matches!(entry.name, CC | BCC)) {
            let TableValue::Array(keys) = item else {
                return Err(invalid(format_args!("the header {} must be an array", quoted(name))));
            };
            let list = if name == BCC { blind.get_or_insert_default() } else { &mut self.more_keys };
            list.extend(keys.items().filter_map(TableValue::text).map(str::to_owned));
        }
        let Some(blind) = blind else { return Ok(false) };
        self.blind = blind.len();
        self.more_keys.extend(blind);
        Ok(true)
    }

    /// Refuses an exchange that is missing or internal, or a route that the user may not take, ahead of sending.
    pub(super) fn check_route(&self, publisher: &mut Publisher<PublishToken>) -> Result<()> {
        let envelope = StoredProperties::open(&self.envelope);
        let routing_key = String::from_utf8_lossy(envelope.routing_key);
        Ok(self.with_publish(&envelope, &routing_key, &[], |it| {
            publisher.check(it, || self.headers(&envelope).values())
        })?)
    }

    /// Adds the message to the connection's batch.
    pub(super) fn send(
        &self,
        body: &[u8],
        channel: u16,
        publisher: &mut Publisher<PublishToken>,
        now: Time,
    ) -> Result<()> {
        let envelope = StoredProperties::open(&self.envelope);
        let Ok(routing_key) = str::from_utf8(envelope.routing_key) else {
            let refusal = Refusal::BadAddress { address: quoted(envelope.routing_key), reason: "it is not UTF-8" };
            publisher.refuse(refusal, PublishToken { channel, returned: None });
            return Ok(());
        };
        Ok(self.with_publish(&envelope, routing_key, body, |publish| {
            let copy = || Message::new("", publish.content);
            let token =
                |is_unroutable: bool| PublishToken { channel, returned: (self.mandatory && is_unroutable).then(copy) };
            publisher.try_publish(publish, || self.headers(&envelope).values(), token, now)
        })?)
    }

    /// As [`send`](Self::send), for a message that has come over no channel. Its routing key is UTF-8.
    pub(super) fn send_alone(&self, body: &[u8], publisher: &mut Publisher<()>, now: Time) {
        let envelope = StoredProperties::open(&self.envelope);
        self.with_publish(&envelope, &String::from_utf8_lossy(envelope.routing_key), body, |publish| {
            publisher.publish(publish, || self.headers(&envelope).values(), (), now);
        });
    }

    pub(super) fn content<'a>(&'a self, body: &'a [u8]) -> Content<'a> {
        let mut content = Content::new(PropertyFormat::Amqp091, &self.envelope, body);
        (content.time_to_live, content.priority) = (self.time_to_live, self.priority);
        content
    }

    fn with_publish<T>(
        &self,
        envelope: &StoredProperties<'_>,
        routing_key: &str,
        body: &[u8],
        act: impl FnOnce(&Publish<'_>) -> T,
    ) -> T {
        let exchange = &String::from_utf8_lossy(envelope.exchange());
        let more_keys = &Vec::from_iter(self.more_keys.iter().map(String::as_str));
        let address = Address::Exchange(ExchangeRoute { exchange, routing_key });
        act(&Publish { more_keys, blind_keys: self.blind, ..Publish::new(address, self.content(body)) })
    }

    fn headers<'a>(&self, envelope: &StoredProperties<'a>) -> FieldTable<'a> {
        if self.has_headers { envelope.parse().headers() } else { FieldTable::default() }
    }
}

fn expiration(text: &[u8]) -> Result<Duration> {
    let ms = str::from_utf8(text).ok().and_then(|text| text.parse().ok()).filter(|&ms| ms <= MAX_EXPIRATION_MS);
    ms.map(Duration::from_millis).ok_or_else(|| invalid(format_args!("invalid expiration {}", quoted(text))))
}

fn invalid(reason: impl std::fmt::Display) -> Exception {
    ReplyCode::PreconditionFailed.because(reason)
}

fn quoted(bytes: &[u8]) -> QuotedText {
    QuotedText::from(&*String::from_utf8_lossy(bytes))
}
