//! Deletes the queues that ask to go when they are unused: `auto-delete` and `expires`.

use super::{Groups, QueueTxn};

/// A client has declared, consumed or fetched, or has stopped doing so.
pub(crate) fn note_use(groups: &Groups, txn: &mut QueueTxn<'_>) {
    txn.runtime.last_used = txn.now;
    delete_if_unused(groups, txn);
}

/// Asks for the queue to be deleted if it is unused, or else sets the timer for when it will expire.
pub(super) fn delete_if_unused(groups: &Groups, txn: &mut QueueTxn<'_>) {
    if is_abandoned(groups, txn) {
        txn.request_deletion();
    } else {
        set_unused_timer(groups, txn);
    }
}

pub(crate) fn set_unused_timer(groups: &Groups, txn: &mut QueueTxn<'_>) {
    if let Some(expires) = txn.effective.all.expires.filter(|_| !groups.has_members()) {
        txn.tick_by(txn.runtime.last_used + expires);
    }
}

/// The groups that had members when the last engine ended count as having had consumers under this one.
pub(crate) fn note_lost_consumers(txn: &mut QueueTxn<'_>) {
    txn.runtime.had_consumer |= txn.contents.ledger.groups.values().any(|group| group.idle_since.is_none());
}

pub(crate) fn is_abandoned(groups: &Groups, txn: &QueueTxn<'_>) -> bool {
    let has_expired = txn.effective.all.expires.is_some_and(|expires| txn.runtime.last_used + expires <= txn.now);
    let auto_deletes = txn.contents.ledger.arguments.as_ref().is_some_and(|it| it.auto_delete);
    (has_expired || (auto_deletes && txn.runtime.had_consumer))
        && !groups.has_members()
        && !txn.services.awaits_rejoin()
}
