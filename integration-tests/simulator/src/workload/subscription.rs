//! Who receives messages, and each receiver's copy of one.

use std::fmt;

use super::message::{Message, Route};
use super::topology::{LETTER_QUEUES, LETTER_TOPIC, TOPICS};

/// A set of consumers that share one copy of each message: a group, a session or a shared subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subscription {
    Workers,
    /// A group with a filter.
    EuWorkers,
    DeadLetters,
    ScratchWorkers,
    /// The group of a queue with a dead-letter exchange.
    MirrorWorkers,
    /// The group of one of the queues that get the dead letters of `mirror`.
    MirrorLetters(usize),
    /// The group of a queue with a limit on its length.
    CappedWorkers,
    TransientWorkers,
    /// A stream group that commits automatically.
    AutoCommit,
    /// A stream group that commits by command.
    ManualCommit,
    /// A stream group that begins once the faults are over.
    LateReader,
    /// A persistent session. Those with odd numbers subscribe at QoS 2.
    Session(usize),
    /// Sessions that share a subscription.
    SharedSessions,
    /// A session that expires, and that its client discards.
    ScratchSession,
    /// A session that gets the dead letters of `mirror`.
    LetterSession,
    /// A client that subscribes to the retained messages on every connection.
    RetainedReader(usize),
}

impl Subscription {
    pub(crate) const ON_JOBS: [Self; 2] = [Self::Workers, Self::EuWorkers];

    /// None for ordinary topics.
    pub(crate) fn queue(self) -> Option<&'static str> {
        match self {
            Self::Workers | Self::EuWorkers => Some("jobs"),
            Self::DeadLetters => Some("jobs.dlq"),
            Self::ScratchWorkers => Some("scratch"),
            Self::MirrorWorkers => Some("mirror"),
            Self::MirrorLetters(index) => Some(LETTER_QUEUES[index]),
            Self::CappedWorkers => Some("capped"),
            Self::TransientWorkers => Some("transient"),
            Self::AutoCommit | Self::ManualCommit | Self::LateReader => Some("events"),
            Self::Session(_)
            | Self::SharedSessions
            | Self::ScratchSession
            | Self::LetterSession
            | Self::RetainedReader(_) => None,
        }
    }

    pub(crate) fn is_stream(self) -> bool {
        self.queue() == Some("events")
    }

    pub(crate) fn is_classic(self) -> bool {
        self.queue().is_some() && !self.is_stream()
    }

    /// Whether some client reads the dead letters of this group.
    pub(crate) fn may_reject(self) -> bool {
        matches!(self, Self::Workers | Self::EuWorkers | Self::MirrorWorkers)
    }

    pub(crate) fn gets_mirror_letters(self) -> bool {
        matches!(self, Self::MirrorLetters(_) | Self::LetterSession)
    }

    pub(crate) fn qos(self) -> u8 {
        if matches!(self, Self::Session(number) if number % 2 == 1) { 2 } else { 1 }
    }

    pub(crate) fn address(self) -> String {
        match (self, self.queue()) {
            (Self::EuWorkers, _) => "$queue/jobs/eu/#".into(),
            (_, Some(queue)) => format!("$queue/{queue}/#"),
            (Self::SharedSessions, _) => format!("$share/pool/{TOPICS}"),
            (Self::LetterSession, _) => LETTER_TOPIC.into(),
            (Self::RetainedReader(_), _) => "state/+".into(),
            _ => TOPICS.into(),
        }
    }

    pub(crate) fn group(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn group_id(self) -> String {
        self.group() + if self == Self::EuWorkers { "@eu/#" } else { "" }
    }

    /// Whether the subscription gets this message. Dead letters are not published, so their readers want none directly.
    pub(crate) fn wants(self, message: &Message) -> bool {
        use Route::*;
        match self {
            Self::Workers => matches!(message.route, Jobs | Exchange | Fanout),
            Self::EuWorkers => matches!(message.route, Jobs | Exchange) && message.region == "eu",
            Self::DeadLetters | Self::MirrorLetters(_) | Self::LetterSession => false,
            Self::ScratchWorkers => matches!(message.route, Scratch | Fanout),
            Self::MirrorWorkers | Self::TransientWorkers => message.route == Fanout,
            Self::AutoCommit | Self::ManualCommit | Self::LateReader => {
                matches!(message.route, Events | Topic | Exchange | Fanout)
            }
            Self::CappedWorkers | Self::Session(_) | Self::SharedSessions | Self::ScratchSession => {
                matches!(message.route, Topic | Fanout)
            }
            Self::RetainedReader(_) => message.route.is_retained(),
        }
    }
}

/// One subscription's copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MessageCopy {
    pub number: usize,
    pub subscription: Subscription,
    /// For a dead letter, the group in which it failed.
    pub failed_in: Option<Subscription>,
    /// The offset in `jobs` that a redrive gave to the job. A dead letter has that of the job that failed.
    pub redriven_to: Option<u64>,
}

impl MessageCopy {
    pub(crate) fn new(number: usize, subscription: Subscription) -> Self {
        Self { number, subscription, failed_in: None, redriven_to: None }
    }

    /// For a dead letter, the copy that failed.
    pub(crate) fn failed_job(self) -> Option<Self> {
        self.failed_in.map(|subscription| Self { subscription, failed_in: None, ..self })
    }

    /// The dead letter that this copy becomes for `reader`.
    pub(crate) fn letter_for(self, reader: Subscription) -> Self {
        Self { subscription: reader, failed_in: Some(self.subscription), ..self }
    }
}

impl fmt::Display for MessageCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.number)?;
        self.redriven_to.map_or(Ok(()), |offset| write!(f, " (redriven to {offset})"))?;
        write!(f, " for {:?}", self.subscription)?;
        self.failed_in.map_or(Ok(()), |group| write!(f, " from {group:?}"))
    }
}
