//! Why the core turned a client down.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{StaticText, intern};

/// Operators filter the log by this name.
const LOG_TARGET: &str = "weir_core::refusal";

/// A request that was not carried out. Its text is one short line, fit for a client and for the log.
///
/// Each protocol maps these to its protocol's codes in one place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Refusal {
    #[error("bad address {address}: {reason}")]
    BadAddress {
        address: QuotedText,
        #[serde(deserialize_with = "intern")]
        reason: StaticText,
    },
    #[error("bad {name} {value}: expected {expected}")]
    BadOption {
        #[serde(deserialize_with = "intern")]
        name: StaticText,
        value: QuotedText,
        #[serde(deserialize_with = "intern")]
        expected: StaticText,
    },
    /// A command that is incomplete, ambiguous, or names something never delivered.
    #[error("{0}")]
    BadCommand(String),
    #[error("no queue {0}")]
    NoSuchQueue(QuotedText),
    #[error("no exchange {0}")]
    NoSuchExchange(QuotedText),
    /// The default exchange, a name that starts with `amq.`, or a publish to an internal exchange.
    #[error("{0}")]
    ReservedExchange(String),
    /// A publish to a plain name that nobody declared, which AMQP treats as unroutable and not as an error.
    #[error("no queue {0} is declared")]
    Unroutable(QuotedText),
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: u64, limit: u64 },
    #[error("headers of {size} bytes are over the limit of {limit}")]
    HeadersTooLarge { size: u64, limit: u64 },
    /// A message that its protocol could not read.
    #[error("a malformed message: {0}")]
    Malformed(#[serde(deserialize_with = "intern")] StaticText),
    #[error("the queue {0} is full")]
    QueueFull(QuotedText),
    /// The queue is full, and has asked for `reject-publish`. A publisher without confirms expects to hear nothing.
    #[error("the queue {0} is full")]
    RejectPublish(QuotedText),
    /// A persistent session's backlog is full. The session's name goes to the log, and is hidden from the publisher.
    #[error("a subscriber's backlog is full")]
    BacklogFull(QuotedText),
    #[error("the broker's disk is full or failing")]
    DiskFull,
    #[error("cannot obtain exclusive access to the queue {0}")]
    Locked(QuotedText),
    /// The group has an exclusive consumer, or has members and was asked for exclusively.
    #[error("the queue {0} is in exclusive use")]
    InExclusiveUse(QuotedText),
    #[error("the broker's memory is full")]
    MemoryFull,
    /// The request contradicts what already exists.
    #[error("{0}")]
    Conflict(String),
    #[error("the limit of {limit} {what} is reached")]
    TooMany {
        #[serde(deserialize_with = "intern")]
        what: StaticText,
        limit: usize,
    },
    #[error("{0} is not supported")]
    Unsupported(#[serde(deserialize_with = "intern")] StaticText),
    /// The client's user lacks a right.
    #[error("{0}")]
    Denied(String),
    /// The client's node has given up waiting for a leader. The request may still have been carried out.
    #[error("the cluster has no leader that this node can reach")]
    Unavailable,
    /// A `$cancel` found no message that no group had started.
    #[error("too late to cancel: {0}")]
    TooLate(String),
}

impl Refusal {
    /// Logs and counts a refused publish. `QueuePublisher` does so for those that reach it.
    pub fn report_publish(&self, client: &str) {
        match self {
            // It is an answer, and shows no fault.
            Self::TooLate(_) => return,
            Self::BacklogFull(queue) => {
                tracing::warn!(target: LOG_TARGET, ?client, reason = %self, %queue, "publish refused")
            }
            _ => tracing::warn!(target: LOG_TARGET, ?client, reason = %self, "publish refused"),
        }
        metrics::counter!("weir_publishes_refused_total", "reason" => self.label()).increment(1);
    }

    /// Whether the same publish may succeed later.
    pub fn is_lack_of_room(&self) -> bool {
        use Refusal::{BacklogFull, DiskFull, MemoryFull, QueueFull, RejectPublish, TooMany};
        matches!(self, QueueFull(_) | RejectPublish(_) | BacklogFull(_) | DiskFull | MemoryFull | TooMany { .. })
    }

    /// Whether a publish was sent where it may not go, which AMQP 0.9.1 treats as an error and not as a refused
    /// message.
    pub fn is_misdirected(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::NoSuchExchange(_) | Self::ReservedExchange(_))
    }

    fn label(&self) -> &'static str {
        match self {
            Self::BadAddress { .. } => "bad-address",
            Self::BadOption { .. } => "bad-option",
            Self::BadCommand(_) | Self::TooLate(_) => "bad-command",
            Self::NoSuchQueue(_) | Self::Unroutable(_) => "no-such-queue",
            Self::TooLarge { .. } | Self::HeadersTooLarge { .. } => "too-large",
            Self::Malformed(_) => "malformed",
            Self::QueueFull(_) | Self::RejectPublish(_) | Self::BacklogFull(_) => "queue-full",
            Self::DiskFull => "disk-full",
            Self::MemoryFull => "memory-full",
            Self::Locked(_) | Self::InExclusiveUse(_) => "exclusive",
            Self::Conflict(_) | Self::NoSuchExchange(_) | Self::ReservedExchange(_) => "conflict",
            Self::TooMany { .. } => "too-many",
            Self::Unsupported(_) => "unsupported",
            Self::Denied(_) => "denied",
            Self::Unavailable => "unavailable",
        }
    }
}

/// A client's text, shortened, which displays in quotes with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotedText(String);

impl QuotedText {
    const MAX_BYTES: usize = 80;
}

impl From<&str> for QuotedText {
    fn from(text: &str) -> Self {
        let kept = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
        Self(if kept.len() < text.len() { format!("{kept}...") } else { kept.to_owned() })
    }
}

impl fmt::Display for QuotedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(QuotedText::from("a\n\"b\"\x1b").to_string(), r#""a\n\"b\"\u{1b}""#);
        assert_eq!(QuotedText::from("é".repeat(500).as_str()).to_string(), format!("\"{}...\"", "é".repeat(40)));
    }
}
