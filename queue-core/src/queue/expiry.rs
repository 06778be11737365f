//! Messages with a time to live. They expire by deadline and not by position, and cost no memory each: every block,
//! and the tail, knows only when its next message is due.

use std::time::Duration;

use super::retention::{EXPIRY_GRAIN, Reason};
use super::{Groups, Turn};
use crate::offset_set::OffsetSet;
use crate::storage::store::{OnDisk, Stored};
use crate::{Offset, Time};

/// A block is read for its expired messages no more often than this.
const COLD_GRAIN: Duration = Duration::from_secs(1);

impl Groups {
    /// Drops the expired messages that are in memory, and asks for the next block that has any.
    pub(super) fn expire_messages(&mut self, turn: &mut Turn<'_>) {
        if turn.contents.store.next_expiry().is_some_and(|next| next <= turn.now) {
            let (now, ledger, dealt) = (turn.now, &turn.contents.ledger, self.dealt());
            let mut expired = OffsetSet::default();
            let visit = |offset: Offset, stored: &Stored| -> Option<Time> {
                let expiry = ledger.expiry_of(stored).filter(|_| ledger.held.contains(offset))?;
                // One that is out with a member may still be settled, and expires if it comes back.
                if expiry > now || dealt.contains(offset) {
                    return Some(expiry);
                }
                expired.insert(offset);
                None
            };
            if let Err(OnDisk(offset)) = turn.contents.store.visit_expiring(now, now + COLD_GRAIN, visit) {
                turn.load(offset);
            }
            self.drop(expired, Reason::TimeToLive, turn);
        }
        set_expiry_timer(turn);
    }
}

pub(super) fn set_expiry_timer(turn: &mut Turn<'_>) {
    if let Some(next) = turn.contents.store.next_expiry() {
        turn.tick_by(next.max(turn.now + EXPIRY_GRAIN));
    }
}
