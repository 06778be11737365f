//! Messages with a time to live. They expire by deadline and not by position, and cost no memory each: every block,
//! and the tail, knows only when its next message is due.

use std::time::Duration;

use weir_model::{Offset, Time};

use super::retention::{DropReason, EXPIRY_GRAIN, drop_messages};
use super::{Groups, Queue, QueueTxn};
use crate::state::Ledger;
use crate::storage::{DeadlineKind, MessageEntry, NeedsBlockRead, OffsetSet};

/// A block is read for its expired messages no more often than this.
const COLD_GRAIN: Duration = Duration::from_secs(1);

/// Drops the expired messages that are in memory, and asks for the next block that has any.
pub(super) fn expire_messages(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    if txn.contents.store.next(DeadlineKind::Expiry).is_some_and(|next| next <= txn.now)
        && !txn.must_hold_dead_letters()
    {
        let (now, queue, ledger, spared) = (txn.now, txn.queue, &txn.contents.ledger, groups.in_flight_or_dead(txn));
        let (clock, mut expired) = (&txn.services.clock, OffsetSet::default());
        let visit = |offset: Offset, stored: &MessageEntry| -> Option<Time> {
            let expiry = ledger.expiry_of(stored).filter(|_| ledger.held.contains(offset))?;
            let expiry = clock.expiry(expiry, &stored.message);
            if must_be_finished(queue, ledger, offset) {
                return None;
            }
            // A message in flight may still be acked. It expires if it comes back.
            if expiry > now || spared.contains(offset) {
                return Some(expiry);
            }
            expired.insert(offset);
            None
        };
        if let Err(NeedsBlockRead(offset)) =
            txn.contents.store.visit(DeadlineKind::Expiry, now, now + COLD_GRAIN, visit)
        {
            txn.load(offset);
        }
        drop_messages(groups, expired, DropReason::TimeToLive, txn);
    }
    set_expiry_timer(txn);
}

/// The time after which a message must not go out.
pub(super) fn deliver_by(offset: Offset, stored: &MessageEntry, txn: &QueueTxn<'_>) -> Option<Time> {
    let ledger = &txn.contents.ledger;
    let expiry = ledger.expiry_of(stored).filter(|_| !must_be_finished(txn.queue, ledger, offset))?;
    Some(txn.services.clock.expiry(expiry, &stored.message))
}

/// A message in a session's backlog does not expire once it has been sent, as its QoS 2 handshake may be under way.
fn must_be_finished(queue: &Queue, ledger: &Ledger, offset: Offset) -> bool {
    queue.is_backlog && ledger.groups.values().any(|progress| progress.is_pending(offset))
}

pub(super) fn set_expiry_timer(txn: &mut QueueTxn<'_>) {
    txn.tick_by(txn.contents.store.next(DeadlineKind::Expiry).map(|next| next.max(txn.now + EXPIRY_GRAIN)));
}
