//! The duration of each fsync, and the disk space in use.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;
use std::{fs, io};

use metrics::{Histogram, describe_histogram, histogram};
use weir_core::{Disk, DiskFile};

pub(super) static SYNC_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    describe_histogram!("weir_disk_sync_seconds", "How long each sync of a file or of the directory took.");
    histogram!("weir_disk_sync_seconds")
});

/// A disk or a file whose fsyncs are timed. The core reads no clock, so that is done from outside.
pub(super) struct Timed<T>(pub T);

impl<D: Disk> Disk for Timed<D> {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Timed(self.0.open(name)?)))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Timed(self.0.create(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        timed(|| self.0.sync())
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.0.available_bytes()
    }
}

impl DiskFile for Timed<Box<dyn DiskFile>> {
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

    fn start_writeback(&self, range: Range<u64>) {
        self.0.start_writeback(range);
    }

    fn sync(&self) -> io::Result<()> {
        timed(|| self.0.sync())
    }
}

fn timed<T>(act: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = act();
    SYNC_SECONDS.record(start.elapsed());
    outcome
}

/// A file that is removed meanwhile counts for nothing.
pub(super) fn used_bytes(directory: &Path) -> Option<u64> {
    Some(fs::read_dir(directory).ok()?.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum())
}
