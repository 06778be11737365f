//! A publish as a protocol hands it over, and what the protocol gets back.

use serde::{Deserialize, Serialize};
use weir_model::{Content, ExchangeRoute, PublishReceipt, Refusal, Time};
use weir_topics::{PublishMode, Qos};

use crate::output::CommitBarrier;

/// A publish's destination, as its protocol names it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Address<'a> {
    /// A `$queue/` address, which may end in a command, or a queue's plain name.
    Queue(&'a str),
    /// The default exchange takes those of [`Queue`](Self::Queue), and `$reply/` addresses.
    Exchange(#[serde(borrow)] ExchangeRoute<'a>),
    /// An ordinary topic, or a `$queue/` or `$reply/` address.
    Topic(&'a str),
}

/// One message, as a client has sent it.
#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub address: Address<'a>,
    pub content: Content<'a>,
    /// Further routing keys: those of `CC`, and then the `blind_keys` of `BCC`.
    pub more_keys: &'a [&'a str],
    pub blind_keys: usize,
    /// MQTT's QoS and retain flag.
    pub mode: PublishMode,
    /// Whether its confirm can carry a [receipt](PublishResult::AcceptedAs).
    pub wants_receipt: bool,
}

impl<'a> Publish<'a> {
    pub fn new(address: Address<'a>, content: Content<'a>) -> Self {
        Self { address, content, more_keys: &[], blind_keys: 0, mode: Qos::AtLeastOnce.into(), wants_receipt: false }
    }
}

/// The answer to one publish.
pub struct Confirm<T> {
    pub token: T,
    pub result: PublishResult,
    /// Write the answer behind this.
    pub barrier: CommitBarrier,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublishResult {
    Accepted,
    /// It reached no queue and no subscriber, which is no error.
    Unroutable,
    /// The refusal has been logged and counted.
    Refused(Refusal),
    /// What [`try_publish`](crate::Publisher::try_publish) would have failed with, had it known at once.
    Misdirected(Refusal),
    /// Accepted, for a publish that [wants a receipt](Publish::wants_receipt) and has one: a message that went to a
    /// single queue, or a `$cancel`.
    AcceptedAs(PublishReceipt),
}

/// Whether a client has to wait before more of its publishes are handled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backpressure {
    /// If so, ask again when woken.
    pub is_blocked: bool,
    /// And by this time at the latest.
    pub retry_at: Option<Time>,
}
