//! A cluster node's data directory as a whole: what it has been used for, and clearing it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_model::{QueueName, Time};

use crate::clock::is_clock_table;
use crate::namespace::Namespace;
use crate::state::{
    Checkpoint, EDITED_ROW, HISTORY_TABLE, LOGINS_TABLE, Ledger, METADATA_TABLE, TableContents, has_data, recover,
};
use crate::storage::{
    CHECKPOINT_FILE, COPY_FILE, Disk, FileFormat, IoContext, LOG_FILES, Lsn, MEMBER_FILE, SEGMENT_FILES, StorageResult,
    WATERMARK_FILE, atomic_file,
};

/// What a node stores beside its journal.
#[derive(Serialize, Deserialize)]
pub struct NodeFile<S> {
    /// Where the journal starts.
    pub from: Lsn,
    pub state: S,
}

impl NodeFile<()> {
    /// The file's version, which decides the layout of the state.
    pub fn version(disk: &dyn Disk) -> StorageResult<u8> {
        atomic_file::version(FileFormat::MEMBER, MEMBER_FILE, &disk.read(MEMBER_FILE)?)
    }
}

impl<S: DeserializeOwned> NodeFile<S> {
    pub fn read(disk: &dyn Disk) -> StorageResult<Self> {
        atomic_file::decode(FileFormat::MEMBER, MEMBER_FILE, &disk.read(MEMBER_FILE)?)
    }
}

impl<S: Serialize> NodeFile<S> {
    pub fn write(&self, disk: &dyn Disk) -> StorageResult<()> {
        atomic_file::replace(disk, &[MEMBER_FILE], &atomic_file::encode(FileFormat::MEMBER, self))
    }
}

/// What a data directory has been used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectoryUse {
    Nothing,
    SingleNode,
    /// A cluster node's. Its files may be damaged.
    Member,
}

impl DirectoryUse {
    /// A single node's directory counts as unused if no client has left anything. Finding that out may write to it.
    pub fn of(disk: &dyn Disk) -> StorageResult<Self> {
        Ok(match Self::by_checkpoint(disk)? {
            Self::SingleNode if is_unused(&either_checkpoint(disk)?, disk)? => Self::Nothing,
            used => used,
        })
    }

    /// Only reads the disk.
    pub fn by_checkpoint(disk: &dyn Disk) -> StorageResult<Self> {
        let names = disk.names()?;
        let has = |file| names.iter().any(|name| name == file);
        if !has(CHECKPOINT_FILE) && !has_data(disk, &names)? {
            return Ok(Self::Nothing);
        }
        Ok(match either_checkpoint(disk) {
            Ok(Checkpoint { mark: Some(_), .. }) => Self::Member,
            Err(error) if error.is_damage() && has(MEMBER_FILE) => Self::Member,
            checkpoint => checkpoint.map(|_| Self::SingleNode)?,
        })
    }
}

/// Whether no client or operator has left anything. Every start makes the tables, records the clock, and stores what
/// the configuration file says. Charts and sign-ins are not worth keeping either.
fn is_unused(checkpoint: &Checkpoint, disk: &dyn Disk) -> StorageResult<bool> {
    let is_incidental = |table: &QueueName| [METADATA_TABLE, HISTORY_TABLE, LOGINS_TABLE].contains(&table.as_str());
    let is_bare = |host: &Namespace, name: &QueueName, ledger: &Ledger| {
        is_clock_table(host, name)
            || (host.as_str() == Namespace::TABLES && (ledger.held.is_empty() || is_incidental(name)))
    };
    if !checkpoint.queues.iter().all(|queue| is_bare(&queue.host, &queue.name, &queue.ledger)) {
        return Ok(false);
    }
    let (recovered, _) = recover(disk, Time::default())?;
    if !recovered.queues.values().all(|queue| is_bare(&queue.host, &queue.name, &queue.ledger)) {
        return Ok(false);
    }
    let metadata = recovered.queues.values().find(|table| table.name.as_str() == METADATA_TABLE);
    let rows = metadata.map(|table| TableContents::of(table).read(disk)).transpose()?;
    Ok(rows.into_iter().flatten().all(|(_, row)| row.message.key() != EDITED_ROW))
}

/// The mark of the last checkpoint.
pub fn saved_mark(disk: &dyn Disk) -> StorageResult<Option<Vec<u8>>> {
    either_checkpoint(disk).map(|checkpoint| checkpoint.mark)
}

/// Removes a node's replica. After a crash the directory is empty, or still tells whose it was.
pub fn discard(disk: &dyn Disk) -> StorageResult<()> {
    let names = disk.names()?;
    let numbered =
        [LOG_FILES, SEGMENT_FILES].map(|kind| Vec::from_iter(kind.among(&names).iter().map(|&it| kind.name(it))));
    let singles = [WATERMARK_FILE, COPY_FILE, CHECKPOINT_FILE, MEMBER_FILE].map(|name| vec![name.to_owned()]);
    for stage in numbered.iter().chain(&singles) {
        stage
            .iter()
            .filter(|name| names.contains(name))
            .try_for_each(|name| disk.remove(name).while_doing("remove", name))?;
        disk.sync_names()?;
    }
    Ok(())
}

/// Writes a damaged checkpoint again from its copy, or the copy from it. The journal reaches back to either.
pub(super) fn restore_checkpoint(disk: &dyn Disk) -> StorageResult<()> {
    match [CHECKPOINT_FILE, COPY_FILE].map(|file| read_checkpoint(disk, file)) {
        [Ok(sound), Err(error)] | [Err(error), Ok(sound)] if error.is_damage() => {
            tracing::warn!(%error, "a checkpoint is written again from its other copy");
            sound.write(disk)
        }
        _ => Ok(()),
    }
}

pub(super) fn either_checkpoint(disk: &dyn Disk) -> StorageResult<Checkpoint> {
    Checkpoint::read(disk)
        .or_else(|error| if error.is_damage() { read_checkpoint(disk, COPY_FILE).or(Err(error)) } else { Err(error) })
}

fn read_checkpoint(disk: &dyn Disk, file: &str) -> StorageResult<Checkpoint> {
    Checkpoint::decode(file, &disk.read(file)?)
}
