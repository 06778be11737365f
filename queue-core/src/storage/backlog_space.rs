//! How much of the disk the backlogs of persistent sessions may take together.

use super::{CheckpointPressure, Disk, DiskSpace, LOG_FILES, SEGMENT_FILES, SegmentList, StorageResult, segment_bytes};
use crate::settings::StorageSettings;

/// Backlogs give way to queues until they have this part of the usable space left. Otherwise an abandoned queue would
/// cost every sleeping device its few messages, and still fill the disk.
const LEAST_SHARE_DIVISOR: i64 = 16;

/// One measurement of the disk.
pub(crate) struct BacklogSpace {
    /// What Weir has stored, plus what is free above the reserve.
    usable: i64,
    /// What queues and backlogs take, with the garbage among them and with what is still to be written.
    taken: i64,
    /// What must stay free for publishes to be accepted while a checkpoint is under way.
    working: i64,
    /// How much backlogs can grow between two checkpoints.
    growth: u64,
    /// How much must be freed before any publish is accepted.
    shortfall: u64,
}

impl BacklogSpace {
    /// `segments` are those of the last checkpoint, and no other may be under way. This blocks.
    pub(crate) fn measure(
        disk: &dyn Disk,
        settings: &StorageSettings,
        segments: &SegmentList,
        space: &DiskSpace,
        pressure: &CheckpointPressure,
        max_message_bytes: u64,
    ) -> StorageResult<Self> {
        let names = disk.names()?;
        let logs = LOG_FILES.among(&names).into_iter().map(|number| LOG_FILES.name(number));
        let pinned = SEGMENT_FILES.among(&names).into_iter().filter(|number| !segments.sizes.contains_key(number));
        // The space of these files comes back by itself. One that has gone meanwhile counts for nothing.
        let passing = logs.chain(pinned.map(|number| SEGMENT_FILES.name(number)));
        let passing = passing.filter_map(|name| disk.open(&name).and_then(|file| file.size()).ok()).sum::<u64>() as i64;
        let (stored, free) = (segments.sizes.values().sum::<u64>() as i64, space.free_above_reserve()?);

        let (usable, growth) = (stored + passing + free, segment_bytes(settings));
        let large_publish = DiskSpace::cost_of(max_message_bytes.min(1 << 40) as usize) as i64;
        let working = (2 * settings.log_file_bytes + 3 * growth) as i64 + large_publish.min(usable.max(0) / 8);
        let shortfall = (space.least_free_bytes() - passing - free).max(0) as u64;
        Ok(Self { usable, taken: stored + pressure.tail_bytes() as i64, working, growth, shortfall })
    }

    /// Half of the usable space, or less if the disk would otherwise fill. Backlogs take `backlog_bytes` now.
    pub(crate) fn limit(&self, backlog_bytes: u64) -> u64 {
        let (usable, by_others) = (self.usable.max(0), (self.taken - backlog_bytes as i64).max(0));
        (usable - by_others - self.working).clamp(usable / LEAST_SHARE_DIVISOR, usable / 2) as u64
    }

    /// What backlogs may keep at a checkpoint, so that they stay within `limit` until the next.
    pub(crate) fn at_checkpoint(&self, limit: u64) -> u64 {
        limit - self.growth.min(limit / 4)
    }

    /// False if the disk would be full without the backlogs too. Dropping them then helps nobody.
    pub(crate) fn is_worth_freeing(&self, backlog_bytes: u64) -> bool {
        backlog_bytes > self.shortfall
    }
}
