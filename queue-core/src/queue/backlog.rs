//! What sets a persistent session's backlog apart from other queues.
//!
//! A bound never drops a message that has been sent, since its handshake is under way. What a bound does drop is
//! counted durably, so that the client can be told.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weir_model::{Offset, Overflow, Time};

use super::limit::QueueLimit;
use super::retention::{DropReason, drop_messages, max_age, oldest_time};
use super::{Groups, QueueTxn};
use crate::state::{GapCounts, QueueChange};
use crate::storage::OffsetSet;

/// The log warns of a bound once more than this part of it is used.
pub const WARNING_FULLNESS: f64 = 0.5;
/// It repeats the warning no more often than this.
pub(crate) const WARNING_INTERVAL: Duration = Duration::from_mins(10);

/// What a backlog keeps between transactions, and does not store.
#[derive(Default)]
pub(super) struct BacklogRuntime {
    /// With `overflow: refuse`, the most bytes that it may hold while backlogs together are at their bound.
    pub max_bytes: Option<u64>,
    next_warning: Time,
}

/// One backlog at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BacklogReport {
    pub messages: u64,
    /// The size of those messages.
    pub bytes: u64,
    /// The part of that which has been sent, and which no bound can drop.
    pub sent_bytes: u64,
    /// The disk space that the messages take. A message that several backlogs share counts for a part in each.
    pub disk_bytes: u64,
    /// How many messages the session has missed since it began.
    pub missed: u64,
    /// About when the oldest message that it has yet to send was stored.
    pub waiting_since: Option<Time>,
    pub is_connected: bool,
}

pub(crate) fn backlog_report(groups: &Groups, txn: &mut QueueTxn<'_>) -> BacklogReport {
    let waiting_since = oldest_time(txn);
    let sent = sent_messages(txn);
    let (ledger, store) = (&txn.contents.ledger, &mut txn.contents.store);
    BacklogReport {
        messages: ledger.held.len(),
        bytes: store.size_of_held(&ledger.held).whole,
        sent_bytes: sent.iter().filter_map(|offset| store.size_of_message(offset)).map(|size| size.whole).sum(),
        disk_bytes: store.disk_bytes(&ledger.held),
        missed: ledger.gap.missed,
        waiting_since,
        is_connected: groups.has_members(),
    }
}

/// Where a backlog's unsent messages begin, since it delivers in order. For any other queue this is 0.
pub(super) fn first_unsent(txn: &QueueTxn<'_>) -> Offset {
    let reader = txn.queue.is_backlog.then(|| txn.contents.ledger.groups.values().next()).flatten();
    reader.map_or(Offset(0), |progress| progress.delivered_below)
}

/// The messages of a backlog whose handshakes are under way.
pub(super) fn sent_messages(txn: &QueueTxn<'_>) -> OffsetSet {
    txn.contents.ledger.held.within(Offset(0)..first_unsent(txn))
}

/// Holds a backlog to `max_bytes` for the sake of the bound on all of them, or releases it from that.
pub(crate) fn cap_backlog(groups: &mut Groups, max_bytes: Option<u64>, txn: &mut QueueTxn<'_>) {
    let refuses = txn.effective.all.overflow == Overflow::Refuse;
    txn.runtime.backlog.max_bytes = max_bytes.filter(|_| refuses);
    if let Some(max_bytes) = max_bytes.filter(|_| !refuses) {
        let (first, held, store) = (first_unsent(txn), &txn.contents.ledger.held, &mut txn.contents.store);
        let excess = store.size_of_held(held).whole.saturating_sub(max_bytes);
        let oldest = held.within(first..store.end_of_about(excess, first, held));
        drop_messages(groups, oldest, DropReason::BacklogSpace, txn);
    }
}

/// Counts messages that were published while the disk had no room for them.
pub(crate) fn miss_messages(count: u64, txn: &mut QueueTxn<'_>) {
    if count > 0 && !txn.contents.ledger.deleted {
        txn.report_dropped(count, "disk-full");
        count_missed(count, txn);
    }
}

/// Call it before the messages are dropped, so that no crash can keep the drop and lose the count.
pub(super) fn count_missed(count: u64, txn: &mut QueueTxn<'_>) {
    if count > 0 && txn.queue.is_backlog {
        let gap = txn.contents.ledger.gap;
        let missed = gap.missed.saturating_add(count);
        txn.change(QueueChange::Gap(GapCounts { missed, ..gap }));
        txn.queue.missed.store(missed, Relaxed);
    }
}

/// The client knows that it has missed this many messages in all.
pub(crate) fn acknowledge_missed(acknowledged: u64, txn: &mut QueueTxn<'_>) {
    let ledger = &txn.contents.ledger;
    if acknowledged > ledger.gap.acknowledged && !ledger.deleted {
        txn.change(QueueChange::Gap(GapCounts { acknowledged, ..ledger.gap }));
    }
}

/// Warns of a backlog that is on its way to one of its own limits.
pub(super) fn warn_of_limit(limit: QueueLimit, txn: &mut QueueTxn<'_>) {
    if !txn.queue.is_backlog || txn.now < txn.runtime.backlog.next_warning {
        return;
    }
    let aging_at = max_age(txn).and_then(|max_age| Some(oldest_time(txn)? + max_age.mul_f64(WARNING_FULLNESS)));
    let (held, store) = (&txn.contents.ledger.held, &mut txn.contents.store);
    let (messages, bytes) = (held.len(), store.size_of_held(held).whole);
    let is_filling = |amount, max: Option<u64>| max.is_some_and(|max| amount as f64 > max as f64 * WARNING_FULLNESS);
    if is_filling(messages, limit.limits.max_messages)
        || is_filling(bytes, txn.effective.all.retention.max_bytes)
        || aging_at.is_some_and(|at| at <= txn.now)
    {
        txn.runtime.backlog.next_warning = txn.now + WARNING_INTERVAL;
        txn.services.counters.backlog_warnings.increment(1);
        let client = txn.queue.client_in_log();
        tracing::warn!(?client, messages, bytes, "a session is over halfway to a limit of mqtt.session_backlog");
    } else {
        txn.tick_by(aging_at);
    }
}
