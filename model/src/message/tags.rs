//! The tags in a message's head. A flag says that each is there, so that reading them takes no parsing.

use bytes::{Buf, BufMut};

use super::{FLAG_CANCEL_ID, FLAG_FAIRNESS_KEY};
use crate::{CancelId, FairnessKey, MessageTags};

/// The size of the tags in a head with these flags.
#[inline]
pub(super) fn len(flags: u8) -> usize {
    size_of::<u64>() * (usize::from(flags & FLAG_FAIRNESS_KEY != 0) + usize::from(flags & FLAG_CANCEL_ID != 0))
}

impl MessageTags {
    #[inline]
    pub(super) fn flags(self) -> u8 {
        self.fairness_key.map_or(0, |_| FLAG_FAIRNESS_KEY) | self.cancel_id.map_or(0, |_| FLAG_CANCEL_ID)
    }

    #[inline]
    pub(super) fn put(self, head: &mut Vec<u8>) {
        self.fairness_key.into_iter().for_each(|key| head.put_u64_le(key.0));
        self.cancel_id.into_iter().for_each(|id| head.put_u64_le(id.0));
    }

    #[inline]
    pub(super) fn read(flags: u8, mut bytes: &[u8]) -> Self {
        let mut take = |flag| (flags & flag != 0).then(|| bytes.get_u64_le());
        Self { fairness_key: take(FLAG_FAIRNESS_KEY).map(FairnessKey), cancel_id: take(FLAG_CANCEL_ID).map(CancelId) }
    }
}
