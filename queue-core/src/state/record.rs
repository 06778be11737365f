//! The records of all durable changes. They are the log's format: add variants only at the end, and change none.
//!
//! A record holds the result of a decision, with its times and ids. So applying it needs nothing else, and gives the
//! same state on recovery as it did live.

use serde::{Deserialize, Serialize};
use weir_model::{FairnessKey, GroupId, GroupNumber, Message, Mode, Offset, QueueArguments, QueueName, Time};

use super::{CancelledMessage, FailureNote, GapCounts, LeakyBucket, PastCancel, PendingDeadLetter};
use crate::namespace::Namespace;
use crate::settings::{MessageRules, StoredSetting};
use crate::storage::{OffsetSet, QueueNumber};

/// Generic so that a change is written by reference, and read as a value.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LogRecord<C = QueueChange> {
    CreateQueue {
        queue: QueueNumber,
        spec: QueueSpec,
    },
    Change {
        queue: QueueNumber,
        change: C,
    },
    /// Repeats a `CreateQueue` in a later batch, so that one damaged batch cannot cost a queue its name.
    Reminder {
        queue: QueueNumber,
        spec: QueueSpec,
    },
}

impl<C> LogRecord<C> {
    pub(crate) fn queue(&self) -> QueueNumber {
        let (Self::CreateQueue { queue, .. } | Self::Change { queue, .. } | Self::Reminder { queue, .. }) = self;
        *queue
    }
}

/// What a queue starts as.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QueueSpec {
    pub host: Namespace,
    pub name: QueueName,
    pub mode: Mode,
    pub first: Offset,
    pub arguments: Option<QueueArguments>,
}

impl QueueSpec {
    pub(crate) fn is_durable(&self) -> bool {
        self.arguments.as_ref().is_none_or(|arguments| !arguments.transient && !arguments.exclusive)
    }
}

/// A change to one queue.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum QueueChange {
    Store {
        first: Offset,
        at: Time,
        messages: Vec<Message>,
    },
    CreateGroup {
        group: GroupNumber,
        id: GroupId,
        named: bool,
        mode: Mode,
    },
    DeleteGroup {
        group: GroupNumber,
    },
    Group {
        group: GroupNumber,
        change: GroupChange,
    },
    Declare(QueueArguments),
    BecomeStream,
    /// These held messages are dropped, even if groups have yet to settle them.
    Drop(OffsetSet),
    Delete,
    /// These messages' delays are over.
    DelayElapsed(OffsetSet),
    /// This many of the oldest `dedup-id`s are forgotten.
    ForgetIds(usize),
    /// These are all the settings that an operator has given the queue.
    Configure(Vec<StoredSetting>),
    /// What the session whose backlog this is has missed so far.
    Gap(GapCounts),
    /// The TTL from now on, for held messages too, and the highest priority of those to come.
    Rules(MessageRules),
    /// These messages have just been dropped or settled because of a cancel.
    NoteCancelled(Vec<CancelledMessage>),
    /// This held message waits for no delay or backoff any more.
    MakeDue(Offset),
    /// A cancel with a `dedup-id` has been carried out.
    NoteCancel(PastCancel),
}

impl QueueChange {
    /// Whether it is a delivery or ack record. Clients seldom wait for these, so they may share a later fsync.
    pub(crate) fn is_routine(&self) -> bool {
        use GroupChange::{AdvanceCursor, Deliver, HandBack, Settle, Undeliver};
        matches!(
            self,
            Self::Group { change: Deliver(_) | Undeliver(_) | Settle(_) | HandBack(_) | AdvanceCursor(_), .. }
        )
    }

    /// Whether it changes what may be delivered, in a way that the deliveries do not wait for by themselves.
    pub(crate) fn is_decision(&self) -> bool {
        let is_awaited = matches!(self, Self::Store { .. } | Self::Group { change: GroupChange::UseRate { .. }, .. });
        !(is_awaited || self.is_routine() || matches!(self, Self::ForgetIds(_)))
    }
}

/// A change to one group's progress.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GroupChange {
    /// A client named the group, so it never expires.
    Name,
    /// Since when the group has had no members, if it has none.
    Idle(Option<Time>),
    /// The messages older than the group have been filtered up to here, and these do not match.
    FilterBacklog {
        below: Offset,
        misses: OffsetSet,
    },
    Deliver(Vec<Offset>),
    Settle(Vec<Offset>),
    Fail(Offset),
    /// A delivery was given back with [`Outcome::Release`](weir_model::Outcome::Release).
    Release(Offset),
    /// The message is never offered again, and waits to be moved to the dead-letter queue.
    MarkDead(Offset, PendingDeadLetter),
    Mark(Vec<Offset>),
    /// A stream group has been delivered the offset before this one.
    AdvanceCursor(Offset),
    /// A stream group resumes from here.
    Commit(Offset),
    /// A message that failed is not offered again before this time.
    Postpone(Offset, Time),
    Pause(bool),
    /// A classic group goes on with every held message from `to`. If it `settles` those that it passes over, they need
    /// not wait for another group.
    Seek {
        to: Offset,
        settles: bool,
    },
    /// Replaces what is known of a pending message's failures.
    NoteFailure(Offset, FailureNote),
    /// One of a pending message's failures no longer counts.
    Pardon(Offset),
    /// Set for a new group that nobody named, and cleared by the first ack from a worker.
    LacksWorkers(bool),
    /// The last delivery of each never reached its client or was deferred, and does not count.
    Undeliver(Vec<Offset>),
    /// A delivery is about to start, and leaves these buckets so.
    UseRate {
        group: Option<LeakyBucket>,
        key: Option<(FairnessKey, LeakyBucket)>,
    },
    /// The keys' buckets that were last filled before this time are empty.
    ForgetRates(Time),
    /// A member has answered the message's last delivery with a nack or a deferral.
    HandBack(Offset),
}
