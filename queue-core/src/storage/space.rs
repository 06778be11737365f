//! Keeps the disk from filling, and copes if something else fills it.
//!
//! Below the reserve publishes are refused, which leaves room for settlements and for the checkpoint that frees
//! space. Another program does not respect the reserve, so part of it is also held as a file, to be given up when a
//! write finds no room at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Disk;
use crate::StorageSettings;

const BALLAST_FILE: &str = "ballast";
/// Enough for a checkpoint of a full tail.
const MAX_BALLAST_BYTES: u64 = 32 << 20;

pub(crate) struct Space {
    disk: Arc<dyn Disk>,
    reserve_bytes: u64,
    /// With less than this above the reserve, the log is kept short and its spent files are given up.
    margin_bytes: u64,
    is_tight: AtomicBool,
    is_low: AtomicBool,
    has_ballast: Mutex<bool>,
}

impl Space {
    pub(crate) fn new(disk: Arc<dyn Disk>, settings: &StorageSettings) -> Self {
        let (reserve_bytes, margin_bytes) = (settings.reserve_bytes, 3 * settings.log_file_bytes);
        let has_ballast = disk.open(BALLAST_FILE).and_then(|file| file.size()).is_ok_and(|size| size > 0);
        let space = Self {
            disk,
            reserve_bytes,
            margin_bytes,
            is_tight: false.into(),
            is_low: false.into(),
            has_ballast: has_ballast.into(),
        };
        space.measure();
        space
    }

    pub(crate) fn is_low(&self) -> bool {
        self.is_low.load(Relaxed)
    }

    pub(crate) fn is_tight(&self) -> bool {
        self.is_low() || self.is_tight.load(Relaxed)
    }

    /// A disk that cannot say is taken to be as it was. A write will find out.
    pub(crate) fn measure(&self) {
        let Ok(available) = self.disk.available_bytes() else { return };
        let ballast_bytes = MAX_BALLAST_BYTES.min(self.reserve_bytes / 2);
        let mut has_ballast = self.has_ballast.lock();
        let free = available.saturating_add(if *has_ballast { ballast_bytes } else { 0 });
        self.is_tight.store(free < self.reserve_bytes.saturating_add(self.margin_bytes), Relaxed);
        self.set_low(free < self.reserve_bytes);
        if !*has_ballast && !self.is_low() && ballast_bytes > 0 {
            let made = self.disk.create(BALLAST_FILE).and_then(|file| file.allocate(ballast_bytes));
            // Not every file system can allocate, and trying again would not help.
            *has_ballast = true;
            _ = made.inspect_err(|error| tracing::warn!(%error, "no disk space is held back for emergencies"));
        }
    }

    /// A write found no room. Returns whether some has been made.
    pub(crate) fn ran_out(&self) -> bool {
        self.set_low(true);
        std::mem::take(&mut *self.has_ballast.lock()) && self.disk.remove(BALLAST_FILE).is_ok()
    }

    fn set_low(&self, is_low: bool) {
        match (self.is_low.swap(is_low, Relaxed), is_low) {
            (false, true) => {
                tracing::warn!(self.reserve_bytes, "disk space is below the reserve: publishes are refused")
            }
            (true, false) => tracing::info!("disk space is above the reserve again: publishes are accepted"),
            _ => {}
        }
    }
}
