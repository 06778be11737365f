//! The numbers that identify a record and a queue on disk.

use serde::{Deserialize, Serialize};

/// A record's sequence number in the log, counted from 1.
///
/// A call that changes durable state returns one. Nothing may tell a client of the change until the log has
/// committed that far. The default, 0, is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Identifies a queue in records, and is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct QueueNumber(pub u64);

impl QueueNumber {
    /// Owns the blocks of shared bodies in a segment.
    pub(crate) const SHARED_BODIES: Self = Self(COUNT_LIMIT - 1);
}

/// No offset, key, size or record number gets this far, so sums of a few cannot overflow.
pub(crate) const COUNT_LIMIT: u64 = 1 << 60;
