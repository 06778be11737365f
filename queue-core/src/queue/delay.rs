//! Delayed messages, which groups skip until they are due.
//!
//! Each block, and the tail, records only when its next message is due. Shortly before that time the block is scanned,
//! and the messages that are nearly due are tracked one by one in memory, so that they go out on time.

use std::time::Duration;

use weir_model::{Message, Offset, Refusal, Time};

use super::{Groups, QueueTxn};
use crate::state::QueueChange;
use crate::storage::{DeadlineKind, LOOK_AHEAD, NeedsBlockRead, OffsetSet};

/// Delays end in batches, at most this late.
const DELAY_GRAIN: Duration = Duration::from_millis(5);
/// While too many messages are nearly due to track them all, a block is scanned no more often than this.
const CROWDED_GRAIN: Duration = Duration::from_millis(100);

pub(super) fn end_due_delays(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    let (now, ledger, store) = (txn.now, &txn.contents.ledger, &mut txn.contents.store);
    let mut imminent = std::mem::take(&mut store.imminent);
    let mut elapsed: OffsetSet = imminent.take_due(now).filter(|&offset| ledger.delayed.contains(offset)).collect();
    // The store's deadlines include how far the system clock has been set forward, so that `deliver-at` follows that
    // clock.
    let (clock, stepped_forward) = (&txn.services.clock, txn.services.clock.stepped_forward());
    let horizon = now + stepped_forward + LOOK_AHEAD;
    let visited = store.visit(DeadlineKind::DelayEnd, horizon, horizon + CROWDED_GRAIN, |offset, stored| {
        let due = clock.due(&stored.message).filter(|_| ledger.delayed.contains(offset))?;
        if due <= now {
            elapsed.insert(offset);
            return None;
        }
        (!imminent.offer(due, offset, now)).then_some(due + stepped_forward)
    });
    store.imminent = imminent;
    if let Err(NeedsBlockRead(offset)) = visited {
        txn.load(offset);
    }
    if !elapsed.is_empty() {
        groups.iter_mut().for_each(|group| group.dispatcher.end_delays(&elapsed, &txn.contents.ledger));
        txn.change(QueueChange::DelayElapsed(elapsed));
    }
    set_delay_timer(txn);
}

/// Ends the delay of the held `message`, and its backoff in every group.
pub(crate) fn make_due(
    groups: &mut Groups,
    offset: Offset,
    message: Option<&Message>,
    txn: &mut QueueTxn<'_>,
) -> Result<(), Refusal> {
    let ledger = &txn.contents.ledger;
    let message = message.filter(|_| ledger.held.contains(offset));
    let delay_end = message.and_then(|message| txn.delay_end(offset, message));
    let backoff_ends = ledger.owing().map(|(_, progress)| progress.attempts(offset).not_before);
    if !backoff_ends.chain(delay_end).any(|end| end > txn.now) {
        return Err(Refusal::Conflict(format!("the message at offset {offset} is not delayed")));
    }
    let elapsed = [offset].into_iter().collect();
    if ledger.delayed.contains(offset) {
        groups.iter_mut().for_each(|group| group.dispatcher.end_delays(&elapsed, ledger));
    }
    txn.change(QueueChange::MakeDue(offset));
    groups.iter_mut().for_each(|group| group.dispatcher.end_postponements(&elapsed, txn));
    groups.dispatch(txn);
    Ok(())
}

pub(super) fn set_delay_timer(txn: &mut QueueTxn<'_>) {
    let store = &txn.contents.store;
    let look =
        store.next(DeadlineKind::DelayEnd).map(|due| due.before(txn.services.clock.stepped_forward() + LOOK_AHEAD));
    let look = look.map(|look| look.max(txn.now + CROWDED_GRAIN));
    let elapse = store.imminent.first().map(|due| due.max(txn.now + DELAY_GRAIN));
    txn.tick_by(Time::sooner(look, elapse));
}
