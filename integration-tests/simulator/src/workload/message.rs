//! A message, from whose number a receiver can work out all that it should get.

use std::time::Duration;

use super::topology::{ARCHIVE_EXCHANGE, EXCHANGE, FANOUT_EXCHANGE, SCRATCH};
use crate::rng::Rng;

pub(crate) const REGIONS: [&str; 2] = ["eu", "us"];
/// The name of a property that means nothing to the broker.
pub(crate) const LABEL: &str = "label";

/// The jobs of this fairness key have no other option, so only their turn keeps them waiting.
pub(crate) const PLAIN_KEY: u64 = 0;

/// Where a message is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Jobs,
    Events,
    Topic,
    Exchange,
    /// The exchange that leads to the most queues, and to a topic.
    Fanout,
    /// Queues that keep the message to the end of the run.
    Archive,
    /// A queue that is purged and deleted.
    Scratch,
    /// A topic that retains the message.
    Retained,
    /// An empty message, which removes the retained one.
    RetainedRemoval,
}

impl Route {
    pub(crate) fn exchange(self) -> Option<&'static str> {
        match self {
            Self::Exchange => Some(EXCHANGE),
            Self::Fanout => Some(FANOUT_EXCHANGE),
            Self::Archive => Some(ARCHIVE_EXCHANGE),
            _ => None,
        }
    }

    pub(crate) fn is_retained(self) -> bool {
        matches!(self, Self::Retained | Self::RetainedRemoval)
    }

    /// Whether one receiver can get a message that is refused because another has no room.
    pub(crate) fn has_several_receivers(self) -> bool {
        !matches!(self, Self::Jobs | Self::Events | Self::Scratch)
    }
}

/// How a client hands a message to the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Publish,
    Transaction,
    Will,
}

/// How a publisher resends a message whose confirm never came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resend {
    Never,
    WithDedupId,
    AtQos2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub number: usize,
    pub origin: Origin,
    pub route: Route,
    pub region: &'static str,
    pub ordering_key: Option<u64>,
    pub fairness_key: Option<u64>,
    pub has_cancel_id: bool,
    pub delay_ms: Option<u64>,
    pub time_to_live: Option<Duration>,
    pub has_label: bool,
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
            Route::Fanout => format!("sensors.{region}"),
            Route::Scratch => SCRATCH.into(),
            Route::Topic | Route::Exchange | Route::Archive | Route::Retained | Route::RetainedRemoval => self.key(),
        }
    }

    /// Its key in a queue, and its topic for a session.
    pub(crate) fn key(&self) -> String {
        let region = self.region;
        match self.route {
            Route::Jobs | Route::Events | Route::Exchange | Route::Archive => region.into(),
            Route::Topic | Route::Fanout => format!("sensors/{region}"),
            Route::Scratch => String::new(),
            Route::Retained | Route::RetainedRemoval => format!("state/{region}"),
        }
    }

    pub(crate) fn delay(&self) -> Duration {
        Duration::from_millis(self.delay_ms.unwrap_or(0))
    }

    pub(crate) fn label(&self) -> Option<String> {
        self.has_label.then(|| self.number.to_string())
    }

    pub(crate) fn properties(&self) -> Vec<(&'static str, String)> {
        let dedup_id = (self.resend == Resend::WithDedupId).then_some(self.number as u64);
        let options = [
            ("x-ordering-key", self.ordering_key),
            ("delay", self.delay_ms),
            ("x-dedup-id", dedup_id),
            ("x-fairness-key", self.fairness_key),
            ("cancel-id", self.has_cancel_id.then_some(self.number as u64)),
        ];
        let options = options.into_iter().filter_map(|(name, value)| Some((name, value?.to_string())));
        options.chain(self.label().map(|label| (LABEL, label))).collect()
    }

    /// The message's number, followed by filler that is derived from the number.
    pub(crate) fn body(&self) -> Vec<u8> {
        let mut rng = Rng::new(self.number as u64);
        let mut body = (self.number as u32).to_be_bytes().to_vec();
        (0..self.filler_bytes.div_ceil(8)).for_each(|_| body.extend(rng.next_u64().to_le_bytes()));
        body.truncate(if self.route == Route::RetainedRemoval { 0 } else { 4 + self.filler_bytes });
        body
    }

    pub(crate) fn number_in(body: &[u8]) -> Option<usize> {
        body.first_chunk().map(|&number| u32::from_be_bytes(number) as usize)
    }
}
