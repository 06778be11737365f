//! Keeps a group that nobody named and no worker has used from filling its queue or the disk.
//!
//! One look at a queue leaves such a group behind, and it owes every later message. When room runs out, it gives up
//! those that the other groups have finished.

use std::time::Duration;

use weir_model::{EventKind, Mode, Time};

use super::{Event, Group, Groups, QueueTxn};
use crate::storage::OffsetSet;

/// A group that had members for this long is no mere look, and they get as long to come back.
const RETURN_TIME: Duration = Duration::from_secs(60);
/// A full disk refuses a publish before it reaches a queue, so a queue with an unused group checks the disk this often.
const CHECK_DISK_EVERY: Duration = Duration::from_secs(5);

/// How a group has been used since the broker started.
#[derive(Default)]
pub(crate) struct Attendance {
    /// None for a group that has had no member since the start, and may have had some for long before it.
    since: Option<Time>,
    awaited_until: Time,
}

impl Attendance {
    /// A member has joined a group that had none.
    pub(super) fn begin(&mut self, now: Time) {
        if now >= self.awaited_until {
            self.since = Some(now);
        }
    }

    /// The group has no members any more.
    pub(super) fn end(&mut self, now: Time) {
        if self.since.is_none_or(|since| now.since(since) >= RETURN_TIME) {
            self.awaited_until = now + RETURN_TIME;
        }
    }
}

/// From when the group counts as unused, if no member joins.
fn unused_from(group: &Group, txn: &QueueTxn<'_>) -> Option<Time> {
    let progress = txn.contents.ledger.groups.get(&group.key)?;
    progress.idle_since.filter(|_| progress.may_be_forgotten()).map(|_| group.attendance.awaited_until)
}

/// Makes room if the disk is nearly full. Call it at each tick.
pub(super) fn spare_the_disk(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    if txn.services.space.is_tight() {
        drop_for_unused_groups(groups, txn);
    }
    if groups.iter().any(|group| unused_from(group, txn).is_some()) {
        watch_the_disk(txn);
    }
}

/// Asks for a tick soon, if one group may be keeping what another has settled. Call it when a group settles messages.
pub(super) fn watch_the_disk(txn: &mut QueueTxn<'_>) {
    if has_claimed_messages(txn) {
        txn.tick_by(txn.now + CHECK_DISK_EVERY);
    }
}

/// Whether the queue holds a message only because a further group has yet to settle it.
pub(super) fn has_claimed_messages(txn: &QueueTxn<'_>) -> bool {
    let ledger = &txn.contents.ledger;
    ledger.mode == Mode::Classic && ledger.held.len() > ledger.unclaimed.len()
}

/// Drops the messages that some group has settled, and that only unused groups still owe.
pub(super) fn drop_for_unused_groups(groups: &mut Groups, txn: &mut QueueTxn<'_>) {
    if !has_claimed_messages(txn) {
        return;
    }
    let ledger = &txn.contents.ledger;
    let is_unused = |key| unused_from(&groups[key], txn).is_some_and(|from| from <= txn.now);
    let mut dropped = OffsetSet::default();
    ledger.groups.iter().filter(|(key, _)| is_unused(**key)).for_each(|(_, it)| dropped.absorb(it.owed.clone()));
    if dropped.is_empty() {
        return;
    }
    dropped.subtract(&ledger.unclaimed);
    dropped.subtract(&ledger.reserved);
    for (&key, progress) in &ledger.groups {
        progress.dead.keys().for_each(|&offset| _ = dropped.remove(offset));
        if !is_unused(key) {
            dropped.subtract(&progress.owed);
        }
    }
    for (_, progress) in ledger.groups.iter().filter(|(key, _)| is_unused(**key)) {
        let count = dropped.shared_with(&progress.owed).len();
        if count > 0 {
            tracing::warn!(
                queue = ?txn.queue.name.as_str(),
                group = ?progress.id.to_string(),
                reason = "group-unused",
                count,
                "dropped messages to make room, since only a group that nobody named or uses still needed them",
            );
        }
    }
    let count = groups.remove(dropped, Event::new(EventKind::Removed).because("group-unused"), txn);
    txn.count_dropped(count, "group-unused");
}
