//! The numbers that identify a message, a group, and a publisher's keys and ids. All are stored.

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

/// The hash of a `fairness-key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FairnessKey(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

impl FairnessKey {
    pub fn of(text: &str) -> Self {
        Self(DedupId::short(text))
    }
}

/// The hash of a `cancel-id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CancelId(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

impl CancelId {
    pub fn of(text: &str) -> Self {
        Self(DedupId::short(text))
    }
}

/// Identifies the messages that are kept in order: those with the same `ordering-key` and the same `fairness-key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OrderingId {
    hash: DedupId,
    pub fairness_key: Option<FairnessKey>,
}

impl OrderingId {
    pub(crate) fn new(ordering_key: &str, fairness_key: Option<FairnessKey>) -> Self {
        Self { hash: DedupId::of(ordering_key), fairness_key }
    }
}

/// What a queue has to know about a message without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageTags {
    pub fairness_key: Option<FairnessKey>,
    pub cancel_id: Option<CancelId>,
}

impl MessageTags {
    pub const NONE: Self = Self { fairness_key: None, cancel_id: None };
}
