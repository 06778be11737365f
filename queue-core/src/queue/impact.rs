//! What an operator's purge, cancel, seek or deletion of a group would do to the messages.

use weir_model::{GroupNumber, Mode, Offset};

use super::retention::purgeable;
use super::{Groups, QueueTxn};
use crate::storage::OffsetSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PurgeImpact {
    pub removed: u64,
    /// The messages that stay because a member has them.
    pub in_flight: u64,
    /// The dead letters that stay.
    pub kept: u64,
    /// A purge that ends here spares the messages that are stored meanwhile.
    pub end: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CancelImpact {
    /// The messages that leave the queue.
    pub destroyed: u64,
    /// Those of them that a group has settled, or has delivered without an answer.
    pub started: u64,
    /// The messages that stay for the groups that are working on them. The other groups lose them.
    pub running: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupImpact {
    /// The messages that the group has yet to finish, and then never will.
    pub skipped: u64,
    /// Those of them that leave the queue, because no other group needs them.
    pub destroyed: u64,
    /// The messages that the group is past, and would go back to if its filter matches them.
    pub repeated: u64,
    /// The deliveries that are taken back from its members.
    pub pending: u64,
}

pub(crate) fn purge_impact(groups: &Groups, txn: &QueueTxn<'_>) -> PurgeImpact {
    let (ledger, end) = (&txn.contents.ledger, txn.contents.ledger.next_offset);
    let (removed, kept) = (purgeable(groups, end, txn).len(), ledger.kept.len());
    PurgeImpact { removed, in_flight: ledger.held.len() - removed - kept, kept, end }
}

pub(crate) fn seek_impact(groups: &Groups, key: GroupNumber, to: Offset, txn: &QueueTxn<'_>) -> GroupImpact {
    let ((skipped, repeated), progress) = (groups[key].passed_by_seek(to, txn), txn.progress(key));
    // A seek settles what it skips, unless the group's filter has yet to examine it.
    let unsettled = skipped.within(progress.unfiltered.clone()).shared_with(&txn.contents.ledger.unclaimed);
    let pending = groups[key].members.pending_count();
    GroupImpact { repeated: repeated.len(), pending, ..giving_up(skipped, &unsettled, key, txn) }
}

pub(crate) fn deletion_impact(groups: &Groups, key: GroupNumber, txn: &QueueTxn<'_>) -> GroupImpact {
    let (skipped, _) = groups[key].passed_by_seek(txn.contents.ledger.next_offset, txn);
    giving_up(skipped, &txn.contents.ledger.unclaimed, key, txn)
}

/// A classic queue goes on holding the `unsettled` messages for a later group.
fn giving_up(mut offsets: OffsetSet, unsettled: &OffsetSet, key: GroupNumber, txn: &QueueTxn<'_>) -> GroupImpact {
    let (ledger, skipped) = (&txn.contents.ledger, offsets.len());
    offsets.subtract(unsettled);
    ledger.owing().filter(|(other, _)| **other != key).for_each(|(_, progress)| offsets.subtract(&progress.owed));
    let removes = (ledger.mode, txn.progress(key).mode) == (Mode::Classic, Mode::Classic);
    GroupImpact { skipped, destroyed: if removes { offsets.len() } else { 0 }, ..GroupImpact::default() }
}
