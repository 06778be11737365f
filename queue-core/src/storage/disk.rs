//! All that storage asks of a disk, so that a test can stand in for one.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::ops::Range;

use weir_model::Time;

use super::{IoContext, StorageError, StorageResult};

/// One flat directory. Creating, renaming and removing are durable only after [`sync`](Self::sync).
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn available_bytes(&self) -> io::Result<u64>;

    /// Seeds the checksums of a new data directory. No client may be able to guess it.
    fn new_salt(&self, now: Time) -> u32 {
        RandomState::new().hash_one(now) as u32
    }
}

/// Writes are durable only after [`sync`](Self::sync). Until then any part of any of them may be lost.
/// It can still be read once its name is removed.
pub trait DiskFile: Send {
    /// Takes this much disk space, for a file that is never read.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    /// Gives up all beyond this size, if there is any.
    fn shorten(&self, bytes: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// A hint that these bytes will be synced, and so may start for the disk now. It does not wait for them.
    fn start_writeback(&self, _range: Range<u64>) {}
    fn sync(&self) -> io::Result<()>;
}

impl dyn DiskFile {
    pub(crate) fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()? as usize];
        self.read_exact_at(&mut bytes, 0).map(|()| bytes)
    }
}

impl dyn Disk + '_ {
    pub(crate) fn read(&self, name: &str) -> StorageResult<Vec<u8>> {
        self.open(name).while_doing("open", name)?.read_all().while_doing("read", name)
    }

    /// Reads a file that must exist. `names` is the directory's listing.
    pub(crate) fn read_listed(&self, name: &str, names: &[String]) -> StorageResult<Vec<u8>> {
        let is_present = names.iter().any(|listed| listed == name);
        if is_present { self.read(name) } else { Err(StorageError::damaged(name, "the file is missing")) }
    }

    /// Creates and fsyncs a file. Its name is durable only after [`sync_names`](Self::sync_names).
    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> StorageResult<()> {
        let file = self.create(name).while_doing("create", name)?;
        file.write_all_at(bytes, 0).while_doing("write", name)?;
        file.sync().syncing(name)
    }

    pub(crate) fn sync_file(&self, name: &str) -> StorageResult<()> {
        self.open(name).while_doing("open", name)?.sync().syncing(name)
    }

    pub(crate) fn names(&self) -> StorageResult<Vec<String>> {
        self.list().while_doing("list", DIRECTORY)
    }

    pub(crate) fn sync_names(&self) -> StorageResult<()> {
        self.sync().syncing(DIRECTORY)
    }
}

/// The first bytes of a file, in order.
pub(crate) struct SequentialReader {
    file: Box<dyn DiskFile>,
    position: u64,
    size: u64,
}

impl SequentialReader {
    pub(crate) fn new(file: Box<dyn DiskFile>, size: u64) -> Self {
        Self { file, position: 0, size }
    }
}

impl Read for SequentialReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.size - self.position).min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..len as usize], self.position)?;
        self.position += len;
        Ok(len as usize)
    }
}

const DIRECTORY: &str = "the data directory";
