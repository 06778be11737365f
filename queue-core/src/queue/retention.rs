//! Drops the oldest messages of a queue that is over a limit, and purges a queue.

use std::time::Duration;

use weir_model::{EventKind, Offset, Overflow, Time, XDeathReason};

use super::backlog::{count_missed, first_unsent, warn_of_limit};
use super::limit::{QueueLimit, QueueSize, measure_load};
use super::{Event, Groups, NewDeadLetter, QueueTxn};
use crate::state::Ledger;
use crate::storage::{MessageBytes, OffsetSet};

/// Messages expire in batches, at most this late, so that a busy queue does not need a tick for each.
pub(super) const EXPIRY_GRAIN: Duration = Duration::from_millis(50);

/// Why a queue gives up messages by itself.
#[derive(Clone, Copy)]
pub(super) enum DropReason {
    Limit,
    /// The backlogs of sessions are at the disk space that they may take together.
    BacklogSpace,
    Age,
    TimeToLive,
    Purge,
}

/// Drops the oldest messages of a queue that is over a limit, and sets the timer for the next to grow too old.
pub(super) fn enforce_limits(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    for limit in QueueLimit::all_of(txn) {
        warn_of_limit(limit, txn);
        if limit.overflow == Overflow::DropOldest {
            let (load, mut spared) = measure_load(groups, limit, txn);
            match limit.excess(load) {
                Some(_) if txn.must_hold_dead_letters() => txn.tick_by(txn.now + EXPIRY_GRAIN),
                Some(excess) => {
                    spared.absorb(txn.contents.ledger.kept.clone());
                    let below = end_of_oldest(excess, limit, &spared, txn);
                    drop_messages(groups, held_below(below, spared, txn), DropReason::Limit, txn);
                }
                None => {}
            }
        }
        if let Some(max_age) = limit.limits.max_age
            && let Some(stored) = oldest_time(txn)
        {
            txn.tick_by((stored + max_age).max(txn.now + EXPIRY_GRAIN));
        }
    }
}

pub(super) fn drop_aged(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    let Some(max_age) = max_age(txn) else { return };
    if oldest_time(txn).is_some_and(|stored| stored + max_age <= txn.now)
        && !txn.must_hold_dead_letters()
        && let Ok(below) = txn.first_at(txn.now.before(max_age) + Duration::from_millis(1))
    {
        let spared =
            if txn.effective.has_dead_letter_exchange() { groups.in_flight_or_dead(txn) } else { OffsetSet::default() };
        drop_messages(groups, held_below(below, spared, txn), DropReason::Age, txn);
    }
}

/// Drops the [`purgeable`] messages, and returns the count.
pub(crate) fn purge_queue(groups: &mut Groups, end: Offset, txn: &mut QueueTxn<'_>) -> u64 {
    drop_messages(groups, purgeable(groups, end, txn), DropReason::Purge, txn)
}

/// The messages below `end` that are neither in flight nor kept dead letters.
pub(super) fn purgeable(groups: &Groups, end: Offset, txn: &QueueTxn<'_>) -> OffsetSet {
    held_below(end, groups.in_flight(txn), txn)
}

/// The held messages below `end`, except those that are `spared`, kept dead letters, and what a backlog has sent.
fn held_below(end: Offset, spared: OffsetSet, txn: &QueueTxn<'_>) -> OffsetSet {
    let mut held = txn.contents.ledger.held.within(first_unsent(txn).min(end)..end);
    held.subtract(&spared);
    held.subtract(&txn.contents.ledger.kept);
    held
}

/// Returns how many were dropped. Messages for the dead-letter exchange are dropped only as far as they are in memory.
pub(super) fn drop_messages(
    groups: &mut Groups,
    mut dropped: OffsetSet,
    reason: DropReason,
    txn: &mut QueueTxn<'_>,
) -> u64 {
    let (label, death) = match reason {
        DropReason::Limit => ("limit", Some(XDeathReason::MaxLength)),
        DropReason::BacklogSpace => ("backlog-space", None),
        DropReason::TimeToLive => ("expired", Some(XDeathReason::Expired)),
        DropReason::Age => ("age", Some(XDeathReason::Expired)),
        DropReason::Purge => ("purge", None),
    };
    if let Some(death) = death.filter(|_| txn.effective.has_dead_letter_exchange()) {
        let on_disk = dropped.iter().find(|&offset| {
            let message = txn.fetch(offset).map(|stored| stored.message.clone());
            message.map(|message| NewDeadLetter::new(message, death, txn).stored_at(offset).send(txn)).is_none()
        });
        dropped = on_disk.map_or(dropped.clone(), |offset| dropped.within(Offset(0)..offset));
    } else if txn.queue.is_backlog && matches!(reason, DropReason::TimeToLive | DropReason::Purge) {
        // A message that its publisher or an operator has withdrawn leaves no gap.
        txn.count_dropped(dropped.len(), label);
    } else {
        count_missed(dropped.len(), txn);
        txn.report_dropped(txn.contents.ledger.count_wanted(&dropped), label);
    }
    groups.remove(dropped, Event::new(EventKind::Removed).because(label), txn)
}

/// Whether a message that was stored at `stored` is too old, and was kept only because it was in flight.
///
/// With a dead-letter exchange, retention spares what is in flight: it may still be acked, and must not be a dead
/// letter as well.
pub(super) fn outlived_max_age(stored: Time, txn: &QueueTxn<'_>) -> bool {
    txn.effective.has_dead_letter_exchange() && max_age(txn).is_some_and(|max_age| stored + max_age <= txn.now)
}

pub(super) fn max_age(txn: &QueueTxn<'_>) -> Option<Duration> {
    QueueLimit::all_of(txn).filter_map(|limit| limit.limits.max_age).min()
}

/// No message that can grow too old was stored before this.
pub(super) fn oldest_time(txn: &mut QueueTxn<'_>) -> Option<Time> {
    let Ledger { held, kept, .. } = &txn.contents.ledger;
    let oldest = if txn.queue.is_backlog { held.first_from(first_unsent(txn)) } else { held.first_outside(kept) };
    txn.contents.store.stored_no_sooner(oldest?)
}

/// Where the oldest messages that make up `excess` end. If that is inside a block on disk, it asks for the block
/// and gives as much as is certain.
fn end_of_oldest(mut excess: QueueSize, limit: QueueLimit, spared: &OffsetSet, txn: &mut QueueTxn<'_>) -> Offset {
    let mut end = txn.contents.ledger.held.first_outside(spared).unwrap_or_default();
    while !excess.is_zero()
        && let (held, store) = (&txn.contents.ledger.held, &txn.contents.store)
        && let Some(offset) = held.first_from(end)
    {
        if spared.contains(offset) {
            end = offset.next();
        } else if let Some(bytes) =
            store.get(offset).map(|it| limit.bytes(MessageBytes::of(&it.message))).or((excess.bytes == 0).then_some(0))
        {
            (excess, end) = (excess.minus(1, bytes), offset.next());
        } else if let Some(block) = store.block_of(offset).filter(|block| spared.count_in(block.offsets()) == 0)
            && let bytes = limit.bytes(store.size_in_block(&block, held))
            && limit.bytes(block.size) <= excess.bytes
        {
            (excess, end) = (excess.minus(held.count_in(block.offsets()), bytes), block.last.next());
        } else {
            txn.load(offset);
            break;
        }
    }
    end
}
