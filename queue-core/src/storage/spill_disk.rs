//! The files to which transient queues spill: segments that are never synced, and that end with their engine.

use std::io;
use std::sync::Arc;

use super::{Disk, DiskFile, IoContext, StorageResult};

/// Keeps these files apart from those that recovery, backups, snapshots and checks look for.
const PREFIX: &str = "spill-";

/// The part of a disk that holds spilled messages.
pub(crate) struct SpillDisk(pub Arc<dyn Disk>);

struct UnsyncedFile(Box<dyn DiskFile>);

/// Removes what the last engine on `disk` has spilled.
pub(crate) fn remove_spilled(disk: &dyn Disk) -> StorageResult<()> {
    let mut spilled = disk.names()?.into_iter().filter(|name| name.starts_with(PREFIX));
    spilled.try_for_each(|name| disk.remove(&name).while_doing("remove", &name))
}

fn prefixed(name: &str) -> String {
    format!("{PREFIX}{name}")
}

impl Disk for SpillDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.list()?.iter().filter_map(|name| name.strip_prefix(PREFIX)).map(str::to_owned).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(UnsyncedFile(self.0.open(&prefixed(name))?)))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(UnsyncedFile(self.0.create(&prefixed(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(&prefixed(from), &prefixed(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(&prefixed(name))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.0.available_bytes()
    }
}

impl DiskFile for UnsyncedFile {
    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.0.allocate(bytes)
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.0.shorten(bytes)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
