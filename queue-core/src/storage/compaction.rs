//! Which segments a checkpoint copies the held messages out of, so that their files can go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{CheckpointPressure, DiskSpace, SegmentList, SpaceClaim, SpacePurpose};
use crate::settings::StorageSettings;

/// The size at which a segment ends, so that there is room to compact one on a full disk. What starts a checkpoint fits
/// in one.
pub(crate) fn segment_bytes(settings: &StorageSettings) -> u64 {
    settings.tail_bytes + settings.tail_bytes / 4
}

/// The disk space that a checkpoint may use for optional copying. Copying must never keep it from freeing space.
pub(crate) struct CompactionBudget {
    claim: SpaceClaim,
    /// None after a checkpoint that has failed.
    purpose: Option<SpacePurpose>,
}

impl CompactionBudget {
    pub(crate) fn new(space: &Arc<DiskSpace>, pressure: &CheckpointPressure, is_pinned: bool) -> Self {
        // A segment that is pinned stays, so it takes a later checkpoint to free it.
        if is_pinned && space.is_tight() {
            pressure.garbage_made();
        }
        let purpose = if space.is_low() && !is_pinned { SpacePurpose::Freeing } else { SpacePurpose::Growth };
        Self { claim: space.claim(), purpose: (!pressure.is_failing()).then_some(purpose) }
    }

    /// A budget that never borrows from the reserve.
    pub(crate) fn outside_reserve(space: &Arc<DiskSpace>) -> Self {
        Self { claim: space.claim(), purpose: Some(SpacePurpose::Growth) }
    }

    /// Whether a block may be copied only to keep the index small.
    pub(crate) fn allows_merging(&mut self, bytes: u64) -> bool {
        self.purpose.is_some() && self.claim.grow(bytes, SpacePurpose::Growth)
    }

    /// Picks segments, emptiest first, until a segment's worth is to be copied. Also says whether any were left out.
    /// `live` is how much is held of each.
    ///
    /// They are those under half full. While publishes are refused for lack of room, nearly any garbage is worth it.
    pub(crate) fn pick(
        &mut self,
        live: BTreeMap<u64, u64>,
        segments: &SegmentList,
        settings: &StorageSettings,
    ) -> (BTreeSet<u64>, bool) {
        let is_freeing = self.purpose == Some(SpacePurpose::Freeing);
        let is_sparse = |&(segment, bytes): &(u64, u64)| {
            let size = segments.sizes[&segment];
            2 * bytes < size || (is_freeing && bytes + settings.block_bytes / 4 < size)
        };
        let mut sparse = Vec::from_iter(live.into_iter().filter(is_sparse));
        sparse.sort_by_key(|(segment, bytes)| u128::from(*bytes) * 1024 / u128::from(segments.sizes[segment]));
        let (mut copied, mut chosen) = (0, BTreeSet::new());
        for &(segment, bytes) in &sparse {
            let is_within_budget = copied == 0 || copied + bytes <= segment_bytes(settings);
            if is_within_budget && self.purpose.is_some_and(|purpose| self.claim.grow(bytes, purpose)) {
                copied += bytes;
                chosen.insert(segment);
            }
        }
        let has_left_out = chosen.len() < sparse.len();
        (chosen, has_left_out)
    }
}
