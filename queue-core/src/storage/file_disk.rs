//! The real disk.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use rustix::fs::Advice;

use super::{Disk, DiskFile, IoContext, StorageError, StorageResult};

/// A data directory, locked against other processes for as long as this lives.
///
/// NFS shares the lock on a file between hosts, and not that on a directory. The directory is locked too, since the
/// file may be missing or get deleted.
#[derive(Debug)]
pub struct FileDisk {
    path: PathBuf,
    /// Being open already, it can be fsynced even when file descriptors have run out.
    directory: File,
    lock: Option<File>,
    may_write: bool,
}

impl FileDisk {
    /// It is empty, and no part of the data, so it is not [listed](Disk::list).
    pub const LOCK_FILE: &str = "lock";

    /// Creates the directory if need be, private to its owner.
    pub fn open(path: &Path) -> StorageResult<Self> {
        create_durably(path).while_doing("create", &shown(path))?;
        Self::lock(path, true)
    }

    /// Its files cannot be written through this, and may be on a read-only file system. Others may read meanwhile.
    pub fn open_to_read(path: &Path) -> StorageResult<Self> {
        Self::lock(path, false)
    }

    /// An otherwise empty file system has `lost+found` at its root.
    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.list()?.iter().all(|name| name == "lost+found"))
    }

    fn lock(path: &Path, may_write: bool) -> StorageResult<Self> {
        let shown = shown(path);
        let directory = File::open(path).while_doing("open", &shown)?;
        // On NFS only a file that is open for writing can be locked exclusively.
        let take = |file: &File| match if may_write { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(StorageError::Locked(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(cause).while_doing("lock", &shown),
        };
        take(&directory)?;
        let lock = match options(may_write).create(may_write).open(path.join(Self::LOCK_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound && !may_write => None,
            opened => Some(opened.while_doing("lock", &shown)?),
        };
        lock.iter().try_for_each(take)?;
        Ok(Self { path: path.to_owned(), directory, lock, may_write })
    }
}

impl Drop for FileDisk {
    /// Closing is not enough: a child process shares the locks from its fork until its exec.
    fn drop(&mut self) {
        self.lock.iter().chain([&self.directory]).for_each(|file| _ = file.unlock());
    }
}

fn options(may_write: bool) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(may_write).mode(0o600);
    options
}

fn shown(path: &Path) -> String {
    format!("the data directory {}", path.display())
}

/// A new directory, and all that is later fsynced inside it, can vanish until its parent is fsynced.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = path::absolute(path)?;
    let missing = path.ancestors().take_while(|directory| !directory.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for FileDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.filter(|name| !matches!(name, Ok(name) if name == Self::LOCK_FILE)).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(options(self.may_write).open(self.path.join(name))?))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(options(self.may_write).create(true).truncate(true).open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn available_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.directory)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

impl DiskFile for File {
    fn allocate(&self, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        if self.size()? > bytes { self.set_len(bytes) } else { Ok(()) }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, position)
    }

    fn start_writeback(&self, range: Range<u64>) {
        // Linux starts to write the dirty pages in the range, and drops only those that are clean already.
        _ = rustix::fs::fadvise(self, range.start, NonZeroU64::new(range.end - range.start), Advice::DontNeed);
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
