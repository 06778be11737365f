//! Keeps Weir's own writes out of the disk's reserve.
//!
//! Whatever adds messages first [claims](SpaceClaim) all that they will take: in the log now, and in a segment later.
//! Claims are set against the *headroom*: what was free at the last measurement, less the reserve and all that was
//! still to be written then.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weir_model::Message;

use super::ballast::{Ballast, BallastedDisk};
use super::{CHECKPOINT_FILE, Disk, IoContext, StorageResult, segment_bytes};
use crate::settings::StorageSettings;

/// Enough for a checkpoint of a full tail, with the compaction of a segment.
const MAX_BALLAST_BYTES: i64 = 32 << 20;
/// More than a message's record, entry and share of the index take together.
const MESSAGE_OVERHEAD_BYTES: u64 = 160;

/// Memory whose content is yet to be written to the disk.
pub(crate) trait HasUnwrittenBytes: Send + Sync {
    fn unwritten_bytes(&self) -> u64;
}

/// What room is wanted for, which decides how far into the reserve it may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SpacePurpose {
    /// New messages, which may not use the reserve.
    Growth,
    /// The copies of a kept dead letter. They may not use the reserve either, but are allowed after publishes have
    /// stopped. Otherwise letters that fill the disk could never leave it.
    Resend,
    /// A move frees as much soon after, so it may borrow half of the reserve.
    Move,
    /// Work that frees more than it takes, and that nothing else could do. It may borrow the whole reserve and most of
    /// the ballast.
    Freeing,
}

/// Accounts for the free space on the disk, and for the claims on it.
pub(crate) struct DiskSpace {
    ballast: Arc<Ballast>,
    reserve_bytes: i64,
    log_file_bytes: i64,
    /// Free space is measured again after this much has been claimed. The ballast covers that much if another program
    /// fills the disk.
    remeasure_bytes: i64,
    /// Kept free beside the reserve, to copy the rest of a segment into.
    compaction_bytes: i64,
    /// A checkpoint is written twice, beside the last one.
    checkpoint_bytes: AtomicI64,
    /// Locked during a measurement.
    unwritten: Mutex<Vec<Weak<dyn HasUnwrittenBytes>>>,
    /// The total ever claimed. `released` is the part of it that was released, and `limit` is how high `claimed` may
    /// go.
    claimed: AtomicI64,
    released: AtomicI64,
    limit: AtomicI64,
    claimed_when_measured: AtomicI64,
    is_low: AtomicBool,
    is_exhausted: AtomicBool,
}

/// Disk space that is reserved for one writer. Release it once its bytes are written, or count as
/// [`HasUnwrittenBytes`].
pub(crate) struct SpaceClaim {
    space: Arc<DiskSpace>,
    bytes: i64,
}

/// Caps a size, so that adding a few cannot overflow.
fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 60) as i64
}

impl DiskSpace {
    pub(crate) fn new(disk: Arc<dyn Disk>, settings: &StorageSettings) -> Arc<Self> {
        let space = Arc::new(Self {
            ballast: Ballast::new(disk).into(),
            reserve_bytes: signed(settings.reserve_bytes),
            log_file_bytes: signed(settings.log_file_bytes),
            remeasure_bytes: 2 * signed(settings.tail_bytes),
            compaction_bytes: signed(segment_bytes(settings).min(settings.reserve_bytes / 8)),
            checkpoint_bytes: 0.into(),
            unwritten: Mutex::default(),
            claimed: 0.into(),
            released: 0.into(),
            limit: signed(u64::MAX).into(),
            claimed_when_measured: 0.into(),
            is_low: false.into(),
            is_exhausted: false.into(),
        });
        space.after_checkpoint();
        space
    }

    /// The disk, on which a write that finds no room takes it from the ballast.
    pub(crate) fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(BallastedDisk(self.ballast.clone()))
    }

    /// The disk, for writes that must fail sooner than take the ballast.
    pub(crate) fn disk_without_ballast(&self) -> Arc<dyn Disk> {
        self.ballast.disk.clone()
    }

    /// What is free beyond the reserve, and not claimed.
    pub(crate) fn free_bytes(&self) -> u64 {
        self.headroom().max(0) as u64
    }

    /// What storing a message of this size takes at most.
    pub(crate) fn cost_of(message_bytes: usize) -> u64 {
        2 * message_bytes as u64 + MESSAGE_OVERHEAD_BYTES
    }

    /// What a further copy of a message takes at most, if it shares the payload of one that has been paid for.
    pub(crate) fn cost_of_copy(message: &Message) -> u64 {
        Self::cost_of(message.own_head().map_or(0, |head| head.len()))
    }

    /// Includes `unwritten` in every measurement for as long as it lives.
    pub(crate) fn count(&self, unwritten: Weak<dyn HasUnwrittenBytes>) {
        self.unwritten.lock().push(unwritten);
    }

    /// An empty claim.
    pub(crate) fn claim(self: &Arc<Self>) -> SpaceClaim {
        SpaceClaim { space: self.clone(), bytes: 0 }
    }

    /// Whether even small publishes are refused.
    pub(crate) fn is_low(&self) -> bool {
        self.is_low.load(Relaxed) || self.ballast.is_drawn() || self.headroom() < 0
    }

    /// Whether there is any room for this purpose.
    pub(crate) fn allows(&self, purpose: SpacePurpose) -> bool {
        self.least_headroom(purpose).is_some_and(|least| self.headroom() > least)
    }

    /// Whether the log is to be kept short, and its obsolete files given up.
    pub(crate) fn is_tight(&self) -> bool {
        self.is_low() || self.headroom() < 3 * self.log_file_bytes
    }

    /// Whether this much log is worth a checkpoint, for the room that it takes.
    pub(crate) fn needs_checkpoint_for(&self, log_bytes: u64) -> bool {
        self.is_tight() && signed(log_bytes) >= if self.is_low() { self.margin_bytes() } else { self.log_file_bytes }
    }

    /// Whether the log has been unable to go on for some time, though the ballast is spent.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted.load(Relaxed)
    }

    pub(crate) fn set_exhausted(&self, is_exhausted: bool) {
        self.is_exhausted.store(is_exhausted, Relaxed);
    }

    /// Space that new messages may not claim. It is left for records that make no claim, such as acks.
    pub(crate) fn margin_bytes(&self) -> i64 {
        self.log_file_bytes / 16
    }

    /// The free space above the reserve, which is negative once the reserve is in use. This blocks.
    pub(crate) fn free_above_reserve(&self) -> StorageResult<i64> {
        let available = self.ballast.disk.available_bytes().while_doing("measure", "the free space")?;
        Ok(signed(available) - self.reserve_bytes - signed(self.ballast.missing_bytes()))
    }

    /// Publishes are refused unless this much is free above the reserve.
    pub(crate) fn least_free_bytes(&self) -> i64 {
        self.compaction_bytes + self.checkpoint_bytes.load(Relaxed) + 4 * self.margin_bytes()
    }

    fn headroom(&self) -> i64 {
        self.limit.load(Relaxed) - self.claimed.load(Relaxed)
    }

    /// What a claim must leave. None if there is no room at all for this purpose.
    fn least_headroom(&self, purpose: SpacePurpose) -> Option<i64> {
        match purpose {
            SpacePurpose::Growth => (!self.is_low()).then(|| self.margin_bytes()),
            SpacePurpose::Resend => (!self.ballast.is_drawn()).then_some(-self.compaction_bytes),
            SpacePurpose::Move => (!self.ballast.is_drawn()).then_some(-self.reserve_bytes / 2),
            SpacePurpose::Freeing => {
                Some(-self.reserve_bytes - self.compaction_bytes - signed(self.ballast.wanted_bytes()) / 4 * 3)
            }
        }
    }

    /// Measures again after a checkpoint has replaced and removed files. This blocks.
    pub(crate) fn after_checkpoint(&self) {
        if let Ok(size) = self.ballast.disk.open(CHECKPOINT_FILE).and_then(|file| file.size()) {
            self.checkpoint_bytes.store(2 * signed(size), Relaxed);
        }
        self.refill_ballast();
    }

    /// Brings the ballast to its size, and measures. This blocks.
    pub(crate) fn refill_ballast(&self) {
        let base = MAX_BALLAST_BYTES.min(self.reserve_bytes / 2) as u64;
        // Rounded, so that it seldom changes.
        let for_checkpoint = (self.checkpoint_bytes.load(Relaxed) as u64).next_power_of_two();
        self.ballast.resize(if base == 0 { 0 } else { base + for_checkpoint });
        self.measure();
    }

    /// Measures the free space. If the file system gives an error, the last measurement stands, and a write will find
    /// out.
    pub(crate) fn measure(&self) {
        let mut unwritten = self.unwritten.lock();
        unwritten.retain(|it| it.strong_count() > 0);
        // Bytes go from a claim to memory to the disk. Looking in that order may count some twice, but misses none.
        let released = self.released.load(Acquire);
        let owed = unwritten.iter().filter_map(Weak::upgrade).map(|it| it.unwritten_bytes()).sum::<u64>();
        let Ok(available) = self.ballast.disk.available_bytes() else { return };
        let owed = signed(owed + self.ballast.missing_bytes()) + self.checkpoint_bytes.load(Relaxed);
        let headroom = signed(available) - self.reserve_bytes - self.compaction_bytes - owed;
        self.limit.store(released + headroom, Relaxed);
        self.claimed_when_measured.store(self.claimed.load(Relaxed), Relaxed);

        let is_low = headroom < 4 * self.margin_bytes() || self.ballast.is_drawn();
        match (self.is_low.swap(is_low, Relaxed), is_low) {
            (false, true) => tracing::warn!(
                available_bytes = available,
                self.reserve_bytes,
                "disk space is below the reserve, or about to be: publishes are refused"
            ),
            (true, false) => tracing::info!("disk space is above the reserve again: publishes are accepted"),
            _ => {}
        }
    }
}

impl SpaceClaim {
    /// Returns whether there is room for `bytes` more. A large claim asks the file system afresh.
    pub(crate) fn grow(&mut self, bytes: u64, purpose: SpacePurpose) -> bool {
        let (space, bytes) = (&*self.space, signed(bytes));
        if space.claimed.load(Relaxed) + bytes - space.claimed_when_measured.load(Relaxed) > space.remeasure_bytes {
            space.measure();
        }
        let Some(least_headroom) = space.least_headroom(purpose) else { return false };
        let limit = space.limit.load(Relaxed) - least_headroom;
        let fits = space.claimed.fetch_update(Relaxed, Relaxed, |it| Some(it + bytes).filter(|&it| it <= limit));
        fits.inspect(|_| self.bytes += bytes).is_ok()
    }

    /// Claims space even if there is none, for a write that can no longer be refused. Other claims then fail sooner.
    pub(crate) fn grow_anyway(&mut self, bytes: u64) {
        self.space.claimed.fetch_add(signed(bytes), Relaxed);
        self.bytes += signed(bytes);
    }

    pub(crate) fn release(&mut self) {
        if self.bytes > 0 {
            self.space.released.fetch_add(mem::take(&mut self.bytes), Release);
        }
    }
}

impl Drop for SpaceClaim {
    fn drop(&mut self) {
        self.release();
    }
}
