//! How far the log is known to have committed. It is kept in another file, since a log that has lost its end has also
//! lost whatever said how long it was.
//!
//! The file is overwritten after each fsync of the log, and fsynced only at a clean stop. So it is exact unless the
//! power has failed, and is never ahead. It is made before any checkpoint of version 2 or later, so then its loss is
//! damage.
//!
//! It holds two slots, which are overwritten in turn, so that a torn write leaves one of them intact.

use crate::storage::{
    CHECKPOINT_FILE, COPY_FILE, COUNT_LIMIT, Disk, DiskFile, FileFormat, IoContext, Lsn, Salt, StorageError,
    StorageResult, atomic_file, ignore_disk_full,
};

pub(crate) const WATERMARK_FILE: &str = "committed";
const SLOT_BYTES: usize = 24;

/// A slot has a fixed size, so that it can be overwritten in place, and on a full disk.
fn encode_slot(salt: Salt, last: Lsn) -> Vec<u8> {
    atomic_file::encode(FileFormat::WATERMARK, &(salt.0.to_le_bytes(), last.0.to_le_bytes()))
}

fn decode_slot(bytes: &[u8]) -> StorageResult<(Salt, Lsn)> {
    let (salt, last) = atomic_file::decode(FileFormat::WATERMARK, WATERMARK_FILE, bytes)?;
    Ok((Salt(u32::from_le_bytes(salt)), Lsn(u64::from_le_bytes(last))))
}

/// The index and the content of the latest slot that is intact.
fn latest_slot(disk: &dyn Disk, names: &[String]) -> StorageResult<(usize, (Salt, Lsn))> {
    let bytes = disk.read_listed(WATERMARK_FILE, names)?;
    let (first, second) = bytes.split_at(SLOT_BYTES.min(bytes.len()));
    match [first, second].map(decode_slot) {
        [Ok((_, first)), Ok(second @ (_, last))] if first < last => Ok((1, second)),
        [Err(_), Ok(second)] => Ok((1, second)),
        [first, _] => Ok((0, first?)),
    }
}

/// Whether a sound checkpoint shows that the file has been made.
fn is_required(disk: &dyn Disk, names: &[String]) -> StorageResult<bool> {
    for name in names.iter().filter(|name| [CHECKPOINT_FILE, COPY_FILE].contains(&name.as_str())) {
        if atomic_file::version(FileFormat::CHECKPOINT, name, &disk.read(name)?).is_ok_and(|version| version > 1) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) struct CommitWatermark {
    file: Box<dyn DiskFile>,
    salt: Salt,
    /// The slot to write next. The other is intact. None if a full disk has kept a torn slot from being replaced.
    slot: Option<usize>,
}

impl CommitWatermark {
    /// The last record that is known to have committed. None if the directory has yet to be given this file.
    pub(crate) fn read(disk: &dyn Disk, names: &[String], salt: Salt) -> StorageResult<Option<Lsn>> {
        let last = latest_slot(disk, names).and_then(|(_, (stored_salt, last))| {
            let is_own = stored_salt == salt && last.0 < COUNT_LIMIT;
            is_own.then_some(last).ok_or_else(|| StorageError::damaged(WATERMARK_FILE, "it is another log's"))
        });
        match last {
            Err(StorageError::Damaged { .. }) if !is_required(disk, names)? => Ok(None),
            last => last.map(Some),
        }
    }

    /// Whether the file shows more use than an interrupted first start would leave.
    pub(crate) fn is_used(disk: &dyn Disk, names: &[String]) -> StorageResult<bool> {
        match latest_slot(disk, names) {
            Err(StorageError::Damaged { .. }) => Ok(names.iter().any(|name| name == WATERMARK_FILE)),
            slot => slot.map(|(_, (_, last))| last > Lsn::default()),
        }
    }

    /// Gives the file to a directory that has never had it. One that is lost is left for a start to report.
    pub(crate) fn introduce(disk: &dyn Disk, salt: Salt) -> StorageResult<()> {
        match Self::read(disk, &disk.names()?, salt) {
            Ok(None) => Self::replace(disk, salt, Lsn::default()),
            Ok(Some(_)) | Err(StorageError::Damaged { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn replace(disk: &dyn Disk, salt: Salt, last: Lsn) -> StorageResult<()> {
        atomic_file::replace(disk, &[WATERMARK_FILE], &Self::encode(salt, last))
    }

    pub(crate) fn encode(salt: Salt, last: Lsn) -> Vec<u8> {
        encode_slot(salt, last).repeat(2)
    }

    pub(super) fn open(disk: &dyn Disk, salt: Salt, last: Lsn) -> StorageResult<Self> {
        Self::introduce(disk, salt)?;
        // A torn slot must be whole on disk before the other is overwritten, or a power loss could leave neither.
        // Overwriting it in place would not do: it would look whole to the next start, and might not be on disk.
        let is_torn = disk.read(WATERMARK_FILE)?.chunks(SLOT_BYTES).any(|slot| decode_slot(slot).is_err());
        let mended = if is_torn { Self::replace(disk, salt, last) } else { Ok(()) };
        let is_whole = mended.is_ok();
        mended.or_else(ignore_disk_full)?;
        let slot = is_whole.then_some(1 - latest_slot(disk, &disk.names()?)?.0);
        let mut watermark = Self { file: disk.open(WATERMARK_FILE).while_doing("open", WATERMARK_FILE)?, salt, slot };
        watermark.advance(last).map(|()| watermark)
    }

    /// The log must be fsynced as far as `last`. The log is complete without the watermark, so a full disk is ignored.
    pub(super) fn advance(&mut self, last: Lsn) -> StorageResult<()> {
        let Some(slot) = self.slot else { return Ok(()) };
        let (content, position) = (encode_slot(self.salt, last), (slot * SLOT_BYTES) as u64);
        let written = self.file.write_all_at(&content, position).while_doing("write", WATERMARK_FILE);
        written.map(|()| self.slot = Some(1 - slot)).or_else(ignore_disk_full)
    }
}

impl dyn Disk + '_ {
    /// For a clean stop: makes it durable how far the log has committed, so that any later loss of its end shows. This
    /// blocks.
    pub fn sync_watermark(&self) -> StorageResult<()> {
        // A node that has yet to join its cluster has no log.
        if self.names()?.iter().any(|name| name == WATERMARK_FILE) {
            self.sync_file(WATERMARK_FILE)?;
        }
        self.sync_names()
    }
}
