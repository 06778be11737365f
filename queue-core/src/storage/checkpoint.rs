//! The checkpoint file: all durable state but the messages themselves, as of a position in the log.
//!
//! ```text
//! magic: 8 bytes | CRC32C of the rest: u32, little-endian | a `Checkpoint` in postcard's encoding
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::log::Salt;
use super::segment::{Block, SEGMENT_FILES};
use super::{Context, Disk, StorageError, magic, refuse_newer};
use crate::catalog::{History, Host};
use crate::ledger::Ledger;
use crate::record::QueueKey;
use crate::{Lsn, QueueName};

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
/// The same bytes again, for a repair. Nothing else knows the names of queues, or what their groups have done.
pub(crate) const COPY_FILE: &str = "checkpoint-copy";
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
        Self::decode(CHECKPOINT_FILE, &disk.read(CHECKPOINT_FILE)?)
    }

    pub(crate) fn decode(file: &str, bytes: &[u8]) -> Result<Self, StorageError> {
        refuse_newer(bytes, MAGIC)?;
        let damaged = |what: &str| StorageError::damaged(file, what);
        let Some([a, b, c, d, body @ ..]) = bytes.strip_prefix(&MAGIC) else {
            return Err(damaged("it does not start as a checkpoint does"));
        };
        if u32::from_le_bytes([*a, *b, *c, *d]) != crc32c::crc32c(body) {
            return Err(damaged("its checksum is wrong"));
        }
        let checkpoint: Self = postcard::from_bytes(body).map_err(|error| damaged(&error.to_string()))?;
        if checkpoint.is_consistent() { Ok(checkpoint) } else { Err(damaged("it contradicts itself")) }
    }

    /// Replaces the checkpoint in one step. The files that it names must be synced; their names need not be.
    pub(crate) fn write(&self, disk: &dyn Disk) -> Result<(), StorageError> {
        let body = postcard::to_stdvec(self).expect("a checkpoint is plain data");
        let header = [&MAGIC[..], &crc32c::crc32c(&body).to_le_bytes()].concat();
        // A full disk must fail this before either file is replaced.
        let draft = write_draft(disk, CHECKPOINT_FILE, &[&header, &body])?;
        replace_copy(disk, &[&header, &body])?;
        disk.rename(&draft, CHECKPOINT_FILE).to("rename", &draft)?;
        disk.sync_names()
    }

    /// Fails unless the copy is sound. A crash may have left it one checkpoint ahead, and then it is put back.
    pub(crate) fn align_copy(disk: &dyn Disk, names: &[String]) -> Result<(), StorageError> {
        if !names.iter().any(|name| name == COPY_FILE) {
            return Err(StorageError::damaged(COPY_FILE, "the file is missing"));
        }
        let (original, copy) = (disk.read(CHECKPOINT_FILE)?, disk.read(COPY_FILE)?);
        if original == copy {
            return Ok(());
        }
        Self::decode(COPY_FILE, &copy)?;
        // A broker must start on a full disk, or nothing could be consumed.
        replace_copy(disk, &[&original]).or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }
}

/// Also makes the names of new segments durable, as they must be before the checkpoint is replaced.
fn replace_copy(disk: &dyn Disk, parts: &[&[u8]]) -> Result<(), StorageError> {
    let draft = write_draft(disk, COPY_FILE, parts)?;
    disk.rename(&draft, COPY_FILE).to("rename", &draft)?;
    disk.sync_names()
}

/// Writes and syncs what is to replace the file `name`, and returns the name that it has until then.
fn write_draft(disk: &dyn Disk, name: &str, parts: &[&[u8]]) -> Result<String, StorageError> {
    let (draft, mut position) = (format!("{name}.new"), 0);
    let file = disk.create(&draft).to("create", &draft)?;
    for part in parts {
        file.write_all_at(part, position).to("write", &draft)?;
        position += part.len() as u64;
    }
    file.sync().syncing(&draft)?;
    Ok(draft)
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
