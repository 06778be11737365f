//! The checkpoint file: all durable state but the messages themselves, as of a position in the log.
//!
//! ```text
//! magic: 8 bytes | CRC32C of the rest: u32, little-endian | a `Checkpoint` in postcard's encoding
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::log::Salt;
use super::segment::{Block, SEGMENT_FILES};
use super::{Context, Disk, FORMAT_VERSION, StorageError, magic};
use crate::catalog::{History, Host};
use crate::ledger::Ledger;
use crate::record::QueueKey;
use crate::{Lsn, QueueName};

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
const DRAFT_FILE: &str = "checkpoint.new";
const MAGIC: [u8; 8] = magic(*b"CKP");

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub salt: Salt,
    /// The list of queues is exact as of here. Each queue was copied a little later, and says when.
    pub replay_from: Lsn,
    pub history: History,
    pub segments: Segments,
    pub queues: Vec<QueueImage>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segments {
    pub next: u64,
    /// The size of each segment that some queue's index points into.
    pub sizes: BTreeMap<u64, u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QueueImage {
    pub key: QueueKey,
    pub host: Host,
    pub name: QueueName,
    /// The last record that `ledger` reflects.
    pub applied: Lsn,
    pub ledger: Ledger,
    pub blocks: Vec<Block>,
}

impl Checkpoint {
    pub(crate) fn read(disk: &dyn Disk) -> Result<Self, StorageError> {
        Self::decode(&disk.read(CHECKPOINT_FILE)?)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StorageError> {
        let damaged = |what: &str| StorageError::damaged(CHECKPOINT_FILE, what);
        let Some([version, a, b, c, d, body @ ..]) = bytes.strip_prefix(&MAGIC[..7]) else {
            return Err(damaged("it does not start as a checkpoint does"));
        };
        if *version != FORMAT_VERSION {
            return Err(StorageError::UnknownFormat(*version));
        }
        if u32::from_le_bytes([*a, *b, *c, *d]) != crc32c::crc32c(body) {
            return Err(damaged("its checksum is wrong"));
        }
        postcard::from_bytes(body).map_err(|error| damaged(&error.to_string()))
    }

    /// Replaces the checkpoint in one step. The files that it names must be synced; their names need not be.
    pub(crate) fn write(&self, disk: &dyn Disk) -> Result<(), StorageError> {
        let body = postcard::to_stdvec(self).expect("a checkpoint is plain data");
        let header = [&MAGIC[..], &crc32c::crc32c(&body).to_le_bytes()].concat();
        let file = disk.create(DRAFT_FILE).to("create", DRAFT_FILE)?;
        file.write_all_at(&header, 0).to("write", DRAFT_FILE)?;
        file.write_all_at(&body, header.len() as u64).to("write", DRAFT_FILE)?;
        file.sync().syncing(DRAFT_FILE)?;
        // Without this the rename could reach the disk before the names of the new segments do.
        disk.sync_names()?;
        disk.rename(DRAFT_FILE, CHECKPOINT_FILE).to("rename", DRAFT_FILE)?;
        disk.sync_names()
    }
}

impl Segments {
    /// Removes the segment files that no index points into. Call it only when the checkpoint that says so is durable.
    pub(crate) fn remove_others(&self, disk: &dyn Disk) -> Result<(), StorageError> {
        let numbers = SEGMENT_FILES.among(&disk.names()?);
        numbers.into_iter().filter(|number| !self.sizes.contains_key(number)).try_for_each(|number| {
            let name = SEGMENT_FILES.name(number);
            disk.remove(&name).to("remove", &name)
        })
    }
}
