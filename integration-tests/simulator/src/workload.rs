//! The queues, groups and topics that every run uses, and the messages that go through them.

use std::fmt;
use std::time::Duration;

use crate::dice::Dice;

/// It is bound to `jobs` and `events`.
pub(crate) const EXCHANGE: &str = "work";
/// The stream `events` stores these too.
pub(crate) const TOPICS: &str = "sensors/#";
pub(crate) const SCRATCH: &str = "$queue/scratch";

/// Where a message is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Jobs,
    Events,
    Topic,
    Exchange,
    /// A queue that is purged and deleted.
    Scratch,
}

/// Those who share one copy of each message: a group, a persistent session or a shared subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feed {
    Workers,
    /// A group with a filter.
    Europe,
    Undertakers,
    Scavengers,
    /// A stream group that commits automatically.
    Readers,
    /// A stream group that commits by command.
    Committer,
    /// A stream group that begins once the faults are over.
    Auditor,
    /// A session at QoS 1.
    Inbox,
    /// A session at QoS 2.
    Exact,
    /// Sessions that share a subscription.
    Pool,
}

impl Feed {
    pub(crate) const ON_JOBS: [Self; 2] = [Self::Workers, Self::Europe];

    /// None for ordinary topics.
    pub(crate) fn queue(self) -> Option<&'static str> {
        match self {
            Self::Workers | Self::Europe => Some("jobs"),
            Self::Undertakers => Some("jobs.dlq"),
            Self::Scavengers => Some("scratch"),
            Self::Readers | Self::Committer | Self::Auditor => Some("events"),
            Self::Inbox | Self::Exact | Self::Pool => None,
        }
    }

    pub(crate) fn is_stream(self) -> bool {
        self.queue() == Some("events")
    }

    pub(crate) fn address(self) -> String {
        match (self, self.queue()) {
            (Self::Europe, _) => "$queue/jobs/eu/#".into(),
            (_, Some(queue)) => format!("$queue/{queue}/#"),
            (Self::Pool, _) => format!("$share/pool/{TOPICS}"),
            _ => TOPICS.into(),
        }
    }

    pub(crate) fn group(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn group_id(self) -> String {
        self.group() + if self == Self::Europe { "@eu/#" } else { "" }
    }

    /// Dead letters are not published, so no message is for the undertakers as it stands.
    pub(crate) fn wants(self, message: &Message) -> bool {
        match self {
            Self::Workers => matches!(message.route, Route::Jobs | Route::Exchange),
            Self::Europe => Self::Workers.wants(message) && message.region == "eu",
            Self::Undertakers => false,
            Self::Scavengers => message.route == Route::Scratch,
            Self::Readers | Self::Committer | Self::Auditor => {
                matches!(message.route, Route::Events | Route::Topic | Route::Exchange)
            }
            Self::Inbox | Self::Exact | Self::Pool => message.route == Route::Topic,
        }
    }
}

/// How a publisher makes up for a confirm that never came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resend {
    Never,
    WithDedupId,
    AtQos2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub number: usize,
    pub route: Route,
    pub region: &'static str,
    pub ordering_key: Option<u64>,
    pub delay_ms: Option<u64>,
    pub resend: Resend,
    pub filler_bytes: usize,
}

impl Message {
    /// Its topic, address or routing key.
    pub(crate) fn address(&self) -> String {
        let region = self.region;
        match self.route {
            Route::Jobs => format!("$queue/jobs/{region}"),
            Route::Events => format!("$queue/events/{region}"),
            Route::Topic => format!("sensors/{region}"),
            Route::Exchange => region.into(),
            Route::Scratch => SCRATCH.into(),
        }
    }

    pub(crate) fn delay(&self) -> Duration {
        Duration::from_millis(self.delay_ms.unwrap_or(0))
    }

    pub(crate) fn options(&self) -> Vec<(&'static str, String)> {
        let dedup_id = (self.resend == Resend::WithDedupId).then_some(self.number as u64);
        let options = [("x-ordering-key", self.ordering_key), ("delay", self.delay_ms), ("x-dedup-id", dedup_id)];
        options.into_iter().filter_map(|(name, value)| Some((name, value?.to_string()))).collect()
    }

    /// Its number, and bytes that follow from that.
    pub(crate) fn body(&self) -> Vec<u8> {
        let mut dice = Dice::new(self.number as u64);
        let mut body = (self.number as u32).to_be_bytes().to_vec();
        (0..self.filler_bytes.div_ceil(8)).for_each(|_| body.extend(dice.roll().to_le_bytes()));
        body.truncate(4 + self.filler_bytes);
        body
    }

    pub(crate) fn number_in(body: &[u8]) -> Option<usize> {
        body.first_chunk().map(|&number| u32::from_be_bytes(number) as usize)
    }
}

/// One feed's copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Item {
    pub number: usize,
    pub feed: Feed,
    /// For a dead letter, the group that gave up on it.
    pub failed_in: Option<Feed>,
}

impl Item {
    pub(crate) fn new(number: usize, feed: Feed) -> Self {
        Self { number, feed, failed_in: None }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} for {:?}", self.number, self.feed)?;
        self.failed_in.map_or(Ok(()), |group| write!(f, " from {group:?}"))
    }
}
