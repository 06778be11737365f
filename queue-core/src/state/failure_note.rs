//! What a group remembers of a pending message's failures, besides their number.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_model::{GroupNumber, Offset};

use super::Ledger;
use crate::storage::QueueNumber;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FailureNote {
    /// How the message failed last.
    pub kind: FailureKind,
    /// The last reason that a nack gave.
    pub reason: Option<String>,
}

/// Stored: add variants only at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FailureKind {
    #[default]
    Nacked,
    /// Its lease expired, and no other message can have caused that.
    TimedOut,
    /// Its member died, or went silent with other messages. Any of those it held may have been the cause.
    Suspect,
}

/// What a checkpoint stores about groups after the ledgers, since a ledger's stored layout is fixed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredGroupNotes {
    failures: BTreeMap<(QueueNumber, GroupNumber), BTreeMap<Offset, FailureNote>>,
    lacking_workers: BTreeSet<(QueueNumber, GroupNumber)>,
}

impl StoredGroupNotes {
    pub(super) fn of<'a>(ledgers: impl Iterator<Item = (QueueNumber, &'a Ledger)>) -> Self {
        let mut notes = Self::default();
        for (queue, ledger) in ledgers {
            for (&key, progress) in &ledger.groups {
                if !progress.failure_notes.is_empty() {
                    notes.failures.insert((queue, key), progress.failure_notes.clone());
                }
                notes.lacking_workers.extend(progress.lacks_workers.then_some((queue, key)));
            }
        }
        notes
    }

    pub(super) fn restore<'a>(mut self, ledgers: impl Iterator<Item = (QueueNumber, &'a mut Ledger)>) {
        for (queue, ledger) in ledgers {
            for (&key, progress) in &mut ledger.groups {
                progress.failure_notes = self.failures.remove(&(queue, key)).unwrap_or_default();
                progress.lacks_workers = self.lacking_workers.contains(&(queue, key));
            }
        }
    }
}
