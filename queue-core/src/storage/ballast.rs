//! The ballast: a file that holds disk space for emergencies, since other programs do not respect the reserve.
//!
//! A write that finds the disk full shrinks that file by just what it needs, as whatever filled the disk would take any
//! surplus. That keeps the log and checkpoints going, so that deletions can free space. Freed space goes back to the
//! file first.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use weir_model::Time;

use super::error::is_disk_full;
use super::{Disk, DiskFile, SEGMENT_FILES};

const BALLAST_FILE: &str = "ballast";
/// The least that a file system gives back.
const PAGE_BYTES: u64 = 4 << 10;
/// Space comes back to the ballast in steps, so that another program can take no more than one at a time.
const STEP_BYTES: u64 = 128 << 10;

/// The file that holds emergency disk space.
pub(super) struct Ballast {
    pub disk: Arc<dyn Disk>,
    /// The most that the file has held. Locked while its size changes.
    most: Mutex<u64>,
    wanted: AtomicU64,
    held: AtomicU64,
    is_drawn: AtomicBool,
    is_unsupported: AtomicBool,
}

impl Ballast {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        let (is_drawn, is_unsupported) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { disk, most: Mutex::new(0), wanted: AtomicU64::new(0), held: AtomicU64::new(0), is_drawn, is_unsupported }
    }

    pub(super) fn wanted_bytes(&self) -> u64 {
        self.wanted.load(Relaxed)
    }

    pub(super) fn missing_bytes(&self) -> u64 {
        self.wanted_bytes().saturating_sub(self.held.load(Relaxed))
    }

    /// Whether a write has taken space that has not come back. A full quota shows in no other way.
    pub(super) fn is_drawn(&self) -> bool {
        self.is_drawn.load(Relaxed)
    }

    /// Resizes the file as far as there is room. Call it again for the rest.
    pub(super) fn resize(&self, wanted: u64) {
        let mut most = self.most.lock();
        let mut wanted = if self.is_unsupported.load(Relaxed) { 0 } else { wanted };
        match self.try_resize(wanted, *most) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::warn!(%error, "no disk space is held back for emergencies");
                self.is_unsupported.store(true, Relaxed);
                wanted = 0;
            }
            Err(error) => tracing::debug!(%error, "the ballast keeps its size for now"),
            Ok(()) => {}
        }
        let held = self.held.load(Relaxed);
        *most = held.max(*most).min(wanted);
        self.wanted.store(wanted, Relaxed);
        self.is_drawn.store(held < *most, Relaxed);
    }

    fn try_resize(&self, wanted: u64, most: u64) -> io::Result<()> {
        // It is not kept open, or an operator who deletes it would gain nothing.
        let file = match self.disk.open(BALLAST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound && wanted == 0 => return Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => self.disk.create(BALLAST_FILE)?,
            opened => opened?,
        };
        let held = file.size()?;
        let room = self.disk.available_bytes()?.saturating_add(held);
        // When the file grows beyond its earlier size, it takes at most half of the free space.
        let size = wanted.min(most.max(held).max(room / 2)).min(room);
        let resized = if size > held { file.allocate(size) } else { file.shorten(size) };
        self.held.store(file.size()?, Relaxed);
        resized
    }

    /// Gives up about `bytes`, and returns whether there were any.
    fn draw(&self, bytes: u64) -> bool {
        let _resizing = self.most.lock();
        self.is_drawn.store(true, Relaxed);
        let shrink = |file: Box<dyn DiskFile>| {
            let held = file.size()?;
            let left = held.saturating_sub(bytes) / PAGE_BYTES * PAGE_BYTES;
            file.shorten(left)?;
            self.held.store(left, Relaxed);
            Ok(left < held)
        };
        self.disk.open(BALLAST_FILE).and_then(shrink).unwrap_or(false)
    }

    /// Runs `write` until it finds room, or none is left to give it.
    fn back<T>(&self, bytes: u64, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let mut tries = 0;
        loop {
            // Repeated failures take more each time, so that the loop ends.
            let needed = bytes.max(PAGE_BYTES << (tries / 4));
            match write() {
                Err(error) if is_disk_full(&error) && self.draw(needed) => tries += 1,
                written => return written,
            }
        }
    }

    /// Takes back what has been drawn, as far as there is room. Returns whether any is still missing.
    fn regain(&self) -> bool {
        if !self.is_drawn() {
            return false;
        }
        let most = self.most.lock();
        let grow = |file: Box<dyn DiskFile>| {
            loop {
                let held = file.size()?;
                self.held.store(held, Relaxed);
                match most.saturating_sub(held).min(STEP_BYTES).min(self.disk.available_bytes()?) {
                    0 => return Ok(held < *most),
                    step => file.allocate(held + step)?,
                }
            }
        };
        self.disk.open(BALLAST_FILE).and_then(grow).unwrap_or(true)
    }

    /// Moves the space of a file that nobody reads any more to the ballast, as far as that is missing any.
    fn absorb(&self, name: &str) -> io::Result<()> {
        let file = self.disk.open(name)?;
        let mut size = file.size()?;
        while size > 0 && self.regain() {
            size = size.saturating_sub(STEP_BYTES);
            file.shorten(size)?;
        }
        Ok(())
    }
}

/// The ballast's disk, on which a write that finds no room takes it from the ballast.
pub(super) struct BallastedDisk(pub Arc<Ballast>);

struct BallastedFile {
    file: Box<dyn DiskFile>,
    ballast: Arc<Ballast>,
}

impl BallastedDisk {
    fn wrap(&self, file: Box<dyn DiskFile>) -> Box<dyn DiskFile> {
        Box::new(BallastedFile { file, ballast: self.0.clone() })
    }
}

impl Disk for BallastedDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.disk.list()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.disk.open(name).map(|file| self.wrap(file))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.back(0, || self.0.disk.create(name)).map(|file| self.wrap(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.back(0, || self.0.disk.rename(from, to)).inspect(|()| _ = self.0.regain())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        // A backup may still be reading a log file.
        if self.0.is_drawn() && !SEGMENT_FILES.among(&[name.to_owned()]).is_empty() {
            _ = self.0.absorb(name);
        }
        self.0.back(0, || self.0.disk.remove(name)).inspect(|()| _ = self.0.regain())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.disk.sync()
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.0.disk.available_bytes()
    }

    fn new_salt(&self, now: Time) -> u32 {
        self.0.disk.new_salt(now)
    }
}

impl DiskFile for BallastedFile {
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.ballast.back(bytes.len() as u64, || self.file.write_all_at(bytes, position))
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, position)
    }

    fn start_writeback(&self, range: Range<u64>) {
        self.file.start_writeback(range);
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.file.shorten(bytes).inspect(|()| _ = self.ballast.regain())
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.file.allocate(bytes)
    }
}
