//! The numbers that identify a message, a group and a `dedup-id`. All are stored.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A message's place in its queue, counted from 0 and never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub u64);

impl Offset {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies a group within its queue, and is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupNumber(pub u64);

/// The hash of a `dedup-id`. It is wide enough never to collide by chance, and takes the same memory for any id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DedupId([u8; 16]);

impl DedupId {
    pub fn of(text: &str) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128(text.as_bytes()).to_le_bytes())
    }

    /// A narrower hash, for an id that has to be told from only some thousands of others.
    pub fn short(text: &str) -> u64 {
        xxhash_rust::xxh3::xxh3_64(text.as_bytes())
    }
}
