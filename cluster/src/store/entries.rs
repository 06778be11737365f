//! Which records of the journal are the log's entries. The newest entries are in memory too.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_core::Lsn;

use crate::types::{Entry, LogId, weight};

/// Enough that a follower which keeps up, and the node's own replica, never wait for a read.
const RECENT_BYTES: u64 = 8 << 20;

/// The journal is only ever appended to, so cutting the log short is a record too.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Entry(Entry),
    TruncateAfter(Option<LogId>),
}

#[derive(Default)]
pub(super) struct Entries {
    pub purged: Option<LogId>,
    pub last: Option<LogId>,
    /// One for each entry, up to the last.
    slots: VecDeque<Slot>,
    recent: VecDeque<Entry>,
    recent_bytes: u64,
}

#[derive(Clone, Copy)]
struct Slot {
    lsn: Lsn,
    /// The weight of the entries before it, counted from anywhere.
    start: u64,
    end: u64,
}

impl Entries {
    pub(super) fn after(purged: Option<LogId>) -> Self {
        Self { purged, last: purged, ..Self::default() }
    }

    pub(super) fn indexes(&self) -> Range<u64> {
        let end = self.last.map_or(0, |last| last.index + 1);
        end - self.slots.len() as u64..end
    }

    /// Returns whether it can follow the records before it, of which those up to `synced` are on disk.
    pub(super) fn apply(&mut self, lsn: Lsn, record: Record, synced: Lsn) -> bool {
        match record {
            Record::Entry(entry) if self.purged.is_some_and(|purged| entry.log_id.index <= purged.index) => {}
            Record::Entry(entry) if !self.slots.is_empty() && entry.log_id.index != self.indexes().end => return false,
            Record::Entry(entry) => self.push(lsn, entry, synced),
            Record::TruncateAfter(kept) => self.truncate_after(kept),
        }
        true
    }

    fn push(&mut self, lsn: Lsn, entry: Entry, synced: Lsn) {
        let start = self.slots.back().map_or(0, |slot| slot.end);
        self.slots.push_back(Slot { lsn, start, end: start + weight(&entry) });
        (self.last, self.recent_bytes) = (Some(entry.log_id), self.recent_bytes + weight(&entry));
        self.recent.push_back(entry);
        while self.recent_bytes > RECENT_BYTES && self.slots[self.slots.len() - self.recent.len()].lsn <= synced {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        self.recent_bytes -= self.recent.pop_front().as_ref().map_or(0, weight);
    }

    fn truncate_after(&mut self, kept: Option<LogId>) {
        let cut = self.clamp(kept.map_or(0, |kept| kept.index + 1)..u64::MAX);
        for _ in cut.clone() {
            self.slots.pop_back();
            self.recent_bytes -= self.recent.pop_back().as_ref().map_or(0, weight);
        }
        if !cut.is_empty() {
            self.last = if self.slots.is_empty() { self.purged } else { kept };
        }
    }

    pub(super) fn purge(&mut self, through: LogId) {
        self.slots.drain(..self.clamp(0..through.index + 1).count());
        while self.recent.len() > self.slots.len() {
            self.forget_oldest();
        }
        self.purged = Some(through);
        self.last = if self.slots.is_empty() { self.purged } else { self.last };
    }

    pub(super) fn first_record(&self) -> Option<Lsn> {
        self.slots.front().map(|slot| slot.lsn)
    }

    /// The records of those `wanted` that are only on disk, and the entries that follow them.
    pub(super) fn locate(&self, wanted: Range<u64>) -> (Vec<Lsn>, Vec<Entry>) {
        let (places, first_recent) = (self.places(wanted), self.slots.len() - self.recent.len());
        let on_disk = self.slots.range(places.start.min(first_recent)..places.end.min(first_recent));
        let recent =
            self.recent.range(places.start.saturating_sub(first_recent)..places.end.saturating_sub(first_recent));
        (on_disk.map(|slot| slot.lsn).collect(), recent.cloned().collect())
    }

    pub(super) fn weight(&self, indexes: Range<u64>) -> u64 {
        let places = self.places(indexes);
        if places.is_empty() { 0 } else { self.slots[places.end - 1].end - self.slots[places.start].start }
    }

    /// As many from the start of `wanted` as weigh `bytes`, and at least one.
    pub(super) fn first_few(&self, wanted: Range<u64>, bytes: u64) -> Range<u64> {
        let (wanted, first) = (self.clamp(wanted), self.indexes().start);
        let Some(slot) = self.slots.get((wanted.start - first) as usize) else { return wanted };
        let end = first + self.slots.partition_point(|later| later.end <= slot.start + bytes) as u64;
        wanted.start..wanted.end.min(end.max(wanted.start + 1))
    }

    /// The first index from which the entries weigh no more than `bytes`.
    pub(super) fn last_few(&self, bytes: u64) -> u64 {
        let end = self.slots.back().map_or(0, |slot| slot.end);
        self.indexes().start + self.slots.partition_point(|slot| end - slot.start > bytes) as u64
    }

    fn clamp(&self, wanted: Range<u64>) -> Range<u64> {
        let Range { start, end } = self.indexes();
        wanted.start.clamp(start, end)..wanted.end.max(wanted.start).clamp(start, end)
    }

    fn places(&self, wanted: Range<u64>) -> Range<usize> {
        let (wanted, first) = (self.clamp(wanted), self.indexes().start);
        (wanted.start - first) as usize..(wanted.end - first) as usize
    }
}
