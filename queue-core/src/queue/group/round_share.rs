//! How many messages a fairness key is served in one round.
//!
//! That is one, unless the keys' messages lie so far apart on disk that the group spends its time reading blocks of
//! which it uses little.

use std::time::Duration;

use weir_model::{Offset, Time};

use crate::queue::QueueTxn;

const MAX_MESSAGES: u32 = 256;
/// A group that waits for this many blocks within one `WINDOW` is held up by the disk.
const MANY_READS: u64 = 16;
const WINDOW: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct RoundShare {
    doublings: u32,
    since: Time,
    reads: u64,
    /// The size of the messages that have been offered meanwhile.
    bytes: u64,
    last_read: Option<Offset>,
}

impl RoundShare {
    pub(super) fn messages(&self) -> u32 {
        1 << self.doublings
    }

    /// Call it with each message whose turn has come.
    pub(super) fn observe(&mut self, offset: Offset, txn: &QueueTxn<'_>) {
        match txn.contents.store.get(offset) {
            Some(stored) => self.bytes += stored.message.size() as u64,
            None => self.reads += u64::from(self.last_read.replace(offset) != Some(offset)),
        }
        let elapsed = txn.now.since(self.since);
        if self.reads < MANY_READS && elapsed < WINDOW {
            return;
        }
        let read_bytes = self.reads * txn.services.settings().storage.block_bytes;
        if self.reads >= MANY_READS && self.bytes < read_bytes / 8 {
            self.doublings = (self.doublings + 1).min(MAX_MESSAGES.ilog2());
        } else if self.reads < MANY_READS / 4 || self.bytes > read_bytes / 2 {
            self.doublings = self.doublings.saturating_sub((elapsed.div_duration_f32(WINDOW) as u32).max(1));
        }
        (self.since, self.reads, self.bytes) = (txn.now, 0, 0);
    }
}
