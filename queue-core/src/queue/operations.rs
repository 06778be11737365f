//! The operations that affect a whole queue: storing, declaring, deleting, and the passing of time.

use std::sync::atomic::Ordering;

use weir_model::{Message, Mode, QueueArguments, Refusal};

use super::dedup::forget_old_ids;
use super::delay::{end_due_delays, set_delay_timer};
use super::expiry::{expire_messages, set_expiry_timer};
use super::kept::resend_kept;
use super::retention::{drop_aged, enforce_limits};
use super::unused::spare_the_disk;
use super::usage::{delete_if_unused, set_unused_timer};
use super::{Groups, QueueTxn, is_abandoned};
use crate::state::QueueChange;
use crate::storage::Lsn;

/// A publish that raced with the queue's deletion counts as having come just before it.
pub(crate) fn store_messages(groups: &mut Groups, messages: Vec<Message>, txn: &mut QueueTxn<'_>) {
    if txn.contents.ledger.deleted {
        count_deleted(messages.len() as u64, "queue-deleted", txn);
    } else if !messages.is_empty() {
        txn.services.counters.stored.increment(messages.len() as u64);
        txn.totals.stored += messages.len() as u64;
        txn.follow_message_rules();
        let first = txn.contents.ledger.next_offset;
        txn.store(messages);
        // Members with room get the messages before a limit can take them.
        groups.dispatch_stored(first, txn);
        enforce_limits(groups, txn);
        set_expiry_timer(txn);
        set_delay_timer(txn);
        set_unused_timer(groups, txn);
        forget_old_ids(txn);
    }
}

/// Continues whatever was waiting for a block to be read.
pub(crate) fn resume_queue(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    if !txn.services.awaits_rejoin() {
        apply_deadlines(groups, txn);
    }
    groups.dispatch(txn);
}

pub(crate) fn tick_queue(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    txn.begin_tick();
    txn.follow_message_rules();
    if txn.services.awaits_rejoin() {
        return;
    }
    forget_old_ids(txn);
    txn.runtime.cancel_index.iter_mut().for_each(|index| index.sweep_if_sparse(&txn.contents.ledger.held));
    apply_deadlines(groups, txn);
    let expired = groups.iter().filter(|group| group.expiry(txn).is_some_and(|expiry| expiry <= txn.now));
    for key in expired.map(|group| group.key).collect::<Vec<_>>() {
        let group = txn.progress(key).id.to_string();
        tracing::info!(queue = ?txn.queue.name, ?group, "deleted an unnamed group that had no members");
        groups.end(key, "group-expired", txn);
    }
    groups.iter_mut().for_each(|group| group.tick(txn));
    spare_the_disk(groups, txn);
    delete_if_unused(groups, txn);
}

/// Deletes the queue, and wakes its members.
pub(crate) fn delete_queue(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    let reason = if is_abandoned(groups, txn) { "queue-unused" } else { "queue-deleted" };
    count_deleted(txn.contents.ledger.count_wanted(&txn.contents.ledger.held), reason, txn);
    groups.clear(txn);
    txn.change(QueueChange::Drop(txn.contents.ledger.held.clone()));
    txn.change(QueueChange::Delete);
    txn.queue.deleted.store(true, Ordering::Release);
}

/// The first declaration sets the arguments, even of a queue that a publish or the configuration made, though
/// that stays durable and shared. Later ones must repeat them, except that a `$queue/` address with none takes
/// the queue as it is, and that any of them can [add](QueueArguments::completed_by) a few.
pub(crate) fn declare_queue(
    groups: &mut Groups,
    arguments: &QueueArguments,
    plain: bool,
    txn: &mut QueueTxn<'_>,
) -> Result<(), Refusal> {
    let ledger = &txn.contents.ledger;
    if ledger.deleted || (!plain && *arguments == QueueArguments::default()) {
        return Ok(());
    }
    if arguments.exclusive != txn.queue.owner.is_some() {
        return Err(Refusal::Locked(txn.queue.name.as_str().into()));
    }
    if let Some(earlier) = &ledger.arguments {
        arguments.check_same_as(earlier, &txn.queue.name)?;
        let completed = earlier.completed_by(arguments);
        if completed != *earlier {
            txn.change(QueueChange::Declare(completed));
            merge_settings(groups, txn);
        }
        return Ok(());
    }
    let mut possible = arguments.clone();
    if arguments.mode.is_some_and(|mode| mode != ledger.mode) {
        (possible.mode, possible.quorum) = (Some(ledger.mode), false);
    }
    // These arguments cannot be applied to messages and members that already exist.
    if !ledger.held.is_empty() || groups.has_members() {
        (possible.max_priority, possible.message_ttl, possible.single_active_consumer) = (None, None, false);
    }
    arguments.check_same_as(&possible, &txn.queue.name)?;
    txn.change(QueueChange::Declare(arguments.clone()));
    txn.queue.is_declared.store(true, Ordering::Relaxed);
    merge_settings(groups, txn);
    resume_queue(groups, txn);
    Ok(())
}

/// A classic queue can become a stream, as that loses nothing.
pub(crate) fn become_stream(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    if txn.contents.ledger.mode == Mode::Classic && !txn.contents.ledger.deleted {
        tracing::info!(queue = ?txn.queue.name, "a classic queue is now a stream, as configured");
        txn.change(QueueChange::BecomeStream);
        merge_settings(groups, txn);
    }
}

/// The broker's settings are read under the queue's lock, so that of two changes the later one wins.
fn merge_settings(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    let merged = txn.contents.settings_under(&txn.services.settings());
    if merged != *txn.effective {
        *txn.effective = merged;
        groups.iter_mut().for_each(|group| group.follow_settings(txn));
        txn.tick_by(txn.now);
    }
    txn.follow_message_rules();
}

fn apply_deadlines(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    drop_aged(groups, txn);
    expire_messages(groups, txn);
    end_due_delays(groups, txn);
    enforce_limits(groups, txn);
    resend_kept(txn);
}

/// A deleted session backlog is not counted here, because topics have their own counters.
fn count_deleted(count: u64, reason: &'static str, txn: &mut QueueTxn<'_>) {
    if !txn.queue.host.is_internal() {
        txn.count_dropped(count, reason);
    }
}

/// Applies changed settings to the present members and messages.
pub(crate) fn follow_settings(groups: &mut Groups, txn: &mut QueueTxn<'_>) -> Lsn {
    merge_settings(groups, txn);
    tick_queue(groups, txn);
    txn.contents.applied
}
