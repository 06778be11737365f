//! The strings that clients publish to and consume from.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Filter, Refusal};

/// What a queue's address starts with, on every protocol.
pub const QUEUE_PREFIX: &str = "$queue/";

const DEAD_LETTER_SUFFIX: &str = ".dlq";
/// Names and keys are copied into every delivery's headers, which must fit AMQP's smallest frames.
pub(crate) const MAX_NAME_BYTES: usize = 255;
const MAX_KEY_BYTES: usize = 1024;

/// Whether `address` is in the queues' namespace, and not an ordinary topic or a plain AMQP name.
pub fn is_queue_address(address: &str) -> bool {
    address.starts_with(QUEUE_PREFIX) || address == "$queue"
}

/// Whether a publish to `address` is a command, such as `$ack`, and not a message.
pub fn is_command_address(address: &str) -> bool {
    matches!(PublishTarget::parse(address), Ok(PublishTarget { action: PublishAction::Command(_), .. }))
}

/// A queue's name: `orders`, for both `$queue/orders/eu` and the plain AMQP name `orders`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueName(Arc<str>);

impl QueueName {
    pub fn new(name: &str) -> Result<Self, Refusal> {
        check_name(name).map_err(bad(name))?;
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The `message-id` of this queue's message at `offset`.
    pub fn message_id(&self, offset: crate::Offset) -> String {
        [self.as_str(), ":", itoa::Buffer::new().format(offset.0)].concat()
    }

    pub fn holds_dead_letters(&self) -> bool {
        self.0.ends_with(DEAD_LETTER_SUFFIX)
    }

    /// The name of the queue whose `.dlq` this is.
    pub fn dead_letter_origin(&self) -> Option<&str> {
        self.0.strip_suffix(DEAD_LETTER_SUFFIX)
    }

    pub fn dead_letter_queue(&self) -> Self {
        Self(format!("{}{DEAD_LETTER_SUFFIX}", self.0).into())
    }
}

impl Borrow<str> for QueueName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

/// Where a publish goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishTarget<'a> {
    pub queue: &'a str,
    pub action: PublishAction<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishAction<'a> {
    /// Stores the message under this key, which may be empty.
    Store(&'a str),
    /// Stores the message only if the queue has been declared.
    StorePlain,
    Command(CommandVerb),
}

/// An address names it behind a `$`, as in `$ack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum CommandVerb {
    Ack,
    Nack,
    Reject,
    Extend,
    Commit,
    Defer,
    Cancel,
}

impl<'a> PublishTarget<'a> {
    /// The target for an ordinary publish that a queue stores. The topic becomes the message's key.
    pub fn topic(queue: &'a QueueName, topic: &'a str) -> Result<Self, Refusal> {
        check_key_length(topic).map_err(bad(topic))?;
        Ok(Self { queue: queue.as_str(), action: PublishAction::Store(topic) })
    }

    pub fn parse(address: &'a str) -> Result<Self, Refusal> {
        if !is_queue_address(address) {
            return Ok(Self { queue: address, action: PublishAction::StorePlain });
        }
        let (queue, key) = split(address).map_err(bad(address))?;
        let key = key.unwrap_or_default();
        // A command may follow a key, since clients append it to the topic that they were delivered.
        let (before_last, last) = key.rsplit_once('/').unwrap_or(("", key));
        let (key, action) = match last.strip_prefix('$').and_then(|verb| verb.parse().ok()) {
            Some(verb) => (before_last, PublishAction::Command(verb)),
            None => (key, PublishAction::Store(key)),
        };
        check_literal(key).and_then(|()| check_levels(key)).map_err(bad(address))?;
        Ok(Self { queue, action })
    }
}

/// What a consumer reads: `$queue/<name>[/<filter>]`, or a plain AMQP name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSource {
    pub queue: QueueName,
    pub filter: Filter,
    pub plain: bool,
}

impl QueueSource {
    pub fn parse(address: &str) -> Result<Self, Refusal> {
        if !is_queue_address(address) {
            return Ok(Self { queue: QueueName::new(address)?, filter: Filter::default(), plain: true });
        }
        let (queue, pattern) = split(address).map_err(bad(address))?;
        let pattern = pattern.unwrap_or("#");
        let filter = key_filter(pattern).map_err(bad(address))?;
        Ok(Self { queue: QueueName::new(queue)?, filter, plain: false })
    }

    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// The queue's name, for a request that acts on the whole queue. A filter is refused, since it would be ignored.
    pub fn whole_queue(&self) -> Result<&QueueName, Refusal> {
        self.filter.pattern().map_or(Ok(&self.queue), |pattern| Err(bad(pattern)("a filter has no place here")))
    }
}

pub(crate) fn key_filter(pattern: &str) -> Result<Filter, &'static str> {
    check_levels(pattern).and_then(|()| Filter::parse(pattern))
}

fn bad(address: &str) -> impl Fn(&'static str) -> Refusal {
    move |reason| Refusal::BadAddress { address: address.into(), reason }
}

/// Splits a `$queue/` address into a checked name and whatever follows it.
fn split(address: &str) -> Result<(&str, Option<&str>), &'static str> {
    let path = address.strip_prefix(QUEUE_PREFIX).unwrap_or_default();
    let (name, rest) = path.split_once('/').map_or((path, None), |(name, rest)| (name, Some(rest)));
    check_name(name)?;
    check_literal(name)?;
    check_levels(name)?;
    Ok((name, rest))
}

fn check_name(name: &str) -> Result<(), &'static str> {
    // The `.dlq` suffix does not count, so that a queue with the longest name still has a dead-letter queue.
    if name.strip_suffix(DEAD_LETTER_SUFFIX).unwrap_or(name).len() > MAX_NAME_BYTES {
        Err("the queue's name is over 255 bytes")
    } else if name.is_empty() {
        Err("it names no queue")
    } else if name.contains('\0') {
        Err("it contains NUL")
    } else {
        Ok(())
    }
}

fn check_literal(text: &str) -> Result<(), &'static str> {
    if text.bytes().any(|byte| matches!(byte, b'+' | b'#' | 0)) {
        return Err("+, # and NUL cannot be part of a queue's name or a key");
    }
    Ok(())
}

fn check_key_length(key: &str) -> Result<(), &'static str> {
    if key.len() > MAX_KEY_BYTES { Err("the key or filter is over 1,024 bytes") } else { Ok(()) }
}

fn check_levels(levels: &str) -> Result<(), &'static str> {
    check_key_length(levels)?;
    if levels.split('/').any(|level| level.starts_with('$')) {
        Err(
            "only a publish's last level may start with $, as $ack, $nack, $reject, $defer, $extend, $commit or $cancel",
        )
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publish_address_is_a_queue_and_a_key_or_command() {
        for (address, queue, action) in [
            ("$queue/orders", "orders", PublishAction::Store("")),
            ("$queue/orders/eu/fr", "orders", PublishAction::Store("eu/fr")),
            ("$queue/orders/price$", "orders", PublishAction::Store("price$")),
            ("$queue/orders/$ack", "orders", PublishAction::Command(CommandVerb::Ack)),
            ("$queue/orders/eu/$reject", "orders", PublishAction::Command(CommandVerb::Reject)),
            ("orders/#", "orders/#", PublishAction::StorePlain),
        ] {
            assert_eq!(PublishTarget::parse(address), Ok(PublishTarget { queue, action }));
        }
    }

    #[test]
    fn a_typing_error_is_not_a_publish_address() {
        let long_key = format!("$queue/q/{}", "k".repeat(1025));
        let long_name = format!("$queue/{}", "n".repeat(256));
        let short =
            "$queue $queue/ $queue//k $queue/# $queue/$ack $queue/q/$akc $queue/q/$ack/k $queue/q/+ $queue/q/\0";
        for address in short.split(' ').chain([long_key.as_str(), &long_name]) {
            assert!(matches!(PublishTarget::parse(address), Err(Refusal::BadAddress { .. })), "{address:?}");
        }
    }

    #[test]
    fn a_source_needs_a_literal_name_and_a_valid_filter() {
        assert_eq!(QueueSource::parse("$queue/orders"), QueueSource::parse("$queue/orders/#"));
        assert_eq!(QueueSource::parse("$queue/orders/+/images").unwrap().filter.pattern(), Some("+/images"));
        for address in ["", "$queue/#", "$queue/+/eu", "$queue/q/", "$queue/q/e#", "$queue/q/$ack"] {
            assert!(matches!(QueueSource::parse(address), Err(Refusal::BadAddress { .. })), "{address:?}");
        }
    }

    #[test]
    fn the_longest_name_has_a_dead_letter_queue() {
        let dead_letters = QueueName::new(&"n".repeat(255)).unwrap().dead_letter_queue();
        assert_eq!(QueueName::new(dead_letters.as_str()), Ok(dead_letters));
    }
}
