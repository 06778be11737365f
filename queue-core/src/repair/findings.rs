//! What a scan for damage tells the operator.

use std::collections::BTreeSet;
use std::iter;
use std::ops::RangeInclusive;

use weir_model::Offset;

use crate::storage::OffsetSet;

/// The virtual host for messages whose queue has lost its name. No client reaches it until the settings list it.
pub const LOST_AND_FOUND: &str = "lost+found";

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DamageReport {
    /// Empty if the directory is sound.
    pub faults: Vec<FileDamage>,
    pub queue_damage: Vec<QueueDamage>,
    /// False if records are lost whose content nothing else tells. They may have been about any queue, or have made
    /// one that is now unknown.
    pub is_exact: bool,
    /// Neither the checkpoint nor its copy can be read, so nothing says which segments there should be.
    pub lacks_checkpoint: bool,
    /// What clients have once the rest is salvaged.
    pub queues: u64,
    pub messages: u64,
    /// The messages in the backlogs of MQTT sessions, which `messages` leaves out.
    pub backlog_messages: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct FileDamage {
    pub file: String,
    pub what: String,
}

/// What the damage means for one queue.
#[derive(Clone, Debug)]
pub struct QueueDamage {
    pub holder: DamagedQueueKind,
    /// The files in which it had messages that cannot be read.
    pub files: BTreeSet<String>,
    /// Messages that were still wanted, as far as is known, and are gone.
    pub lost: OffsetRanges,
    /// Messages in a damaged file that the log has too.
    pub rescued: OffsetRanges,
    /// Lost records may have stored messages at these offsets. None of them is used again.
    pub maybe_lost: Option<RangeInclusive<Offset>>,
    /// Lost records may have settled or removed these, and they are kept.
    pub maybe_repeated: OffsetRanges,
    /// How many messages were newly given to it in [`LOST_AND_FOUND`]. Some may have been settled already.
    pub found: u64,
    /// How many of its groups are known to be gone.
    pub lost_groups: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DamagedQueueKind {
    Queue {
        virtual_host: String,
        name: String,
    },
    /// What waits for a persistent session.
    Backlog {
        client_id: Option<String>,
    },
    Table {
        name: String,
    },
}

#[derive(Clone, Debug, Default)]
pub struct OffsetRanges(pub(super) OffsetSet);

impl OffsetRanges {
    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each run of consecutive offsets, in order.
    pub fn runs(&self) -> impl Iterator<Item = RangeInclusive<Offset>> {
        let mut offsets = self.0.iter().peekable();
        iter::from_fn(move || {
            let first = offsets.next()?;
            Some(first..=iter::successors(Some(first), |last| offsets.next_if_eq(&last.next())).last()?)
        })
    }
}

impl FileDamage {
    pub(super) fn new(file: &str, what: impl ToString) -> Self {
        Self { file: file.to_owned(), what: what.to_string() }
    }
}

impl QueueDamage {
    pub(super) fn is_any(&self) -> bool {
        let sets = [&self.lost, &self.rescued, &self.maybe_repeated];
        sets.iter().any(|set| !set.is_empty()) || self.maybe_lost.is_some() || self.found + self.lost_groups > 0
    }
}
