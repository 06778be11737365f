//! The durable state of the queues: the records that change it, the ledger that they add up to, and its checkpoints.
//!
//! One `apply` serves live work, recovery and a cluster's followers, so all three reach the same state.

mod body_share;
mod checkpoint;
mod consistency;
mod contents;
mod definitions;
mod failure_note;
mod filter_index;
mod flush;
mod gap;
mod group_index;
mod history;
mod job_ledger;
mod ledger;
mod pins;
mod rate_buckets;
mod recent_ids;
mod record;
mod recovery;
mod salvage;
mod shared_bodies;
mod shared_record;

pub(crate) use self::checkpoint::{BlocksBySegment, Checkpoint, QueueCheckpoint};
pub(crate) use self::contents::QueueContents;
pub use self::definitions::{
    DefinitionChange, DefinitionObserver, EDITED_ROW, HISTORY_TABLE, LOGINS_TABLE, METADATA_TABLE, QueueDefinition,
};
pub(crate) use self::definitions::{DefinitionFeed, TableContents};
pub(crate) use self::failure_note::{FailureKind, FailureNote};
pub(crate) use self::filter_index::FilterIndex;
pub(crate) use self::flush::{CheckpointInput, SegmentFlush, body_block_bytes, min_shared_bytes};
pub(crate) use self::gap::GapCounts;
pub(crate) use self::history::CatalogHistory;
pub(crate) use self::job_ledger::{CancelCounts, CancelledMessage, JobLedger, PastCancel, REMEMBERED_CANCELS};
pub(crate) use self::ledger::{DeliveryAttempts, GroupProgress, Ledger, PendingDeadLetter};
pub(crate) use self::pins::SegmentPins;
pub(crate) use self::rate_buckets::{LeakyBucket, RATE_SLACK, RateBuckets};
pub(crate) use self::record::{GroupChange, LogRecord, QueueChange, QueueSpec};
pub(crate) use self::recovery::{RecoveredState, has_data, recover};
pub(crate) use self::salvage::{DamagedLog, KnownLogEnd, LogGap, SalvagedItem, UNCOUNTED, find_salt};
pub(crate) use self::shared_bodies::{NewBodies, SharedBodies};
