//! A queue's limits on length, bytes and age, and how its contents are measured against them.

use weir_model::{Message, Mode, Overflow, Retention};

use super::backlog::sent_messages;
use super::{Groups, QueueTxn};
use crate::settings::EffectiveSettings;
use crate::state::Ledger;
use crate::storage::{MessageBytes, OffsetSet};

/// One set of limits. A queue can have two: its `retention` setting, and its declared arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct QueueLimit {
    pub limits: Retention,
    pub overflow: Overflow,
    /// Measures as RabbitMQ does for a classic queue: only bodies count, and only of messages that are not in flight.
    pub by_waiting_bodies: bool,
    /// Kept dead letters count towards refusing publishes, but never cause a message to be dropped.
    pub counts_kept: bool,
}

/// A number of messages and their bytes, as one limit measures them.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueSize {
    pub messages: u64,
    pub bytes: u64,
}

impl QueueLimit {
    pub(super) fn all_of(txn: &QueueTxn<'_>) -> impl Iterator<Item = Self> + use<> {
        Self::all_under(txn.effective, txn)
    }

    pub(super) fn all_under(effective: &EffectiveSettings, txn: &QueueTxn<'_>) -> impl Iterator<Item = Self> + use<> {
        let (settings, is_classic) = (&effective.all, txn.contents.ledger.mode == Mode::Classic);
        let limit = |limits, overflow, by_waiting_bodies| Self {
            limits,
            overflow: if is_classic { overflow } else { Overflow::DropOldest },
            by_waiting_bodies,
            counts_kept: overflow == Overflow::Refuse,
        };
        let declared = limit(effective.declared_limits.0, effective.declared_limits.1, is_classic);
        let max_bytes = settings.retention.max_bytes.into_iter().chain(txn.runtime.backlog.max_bytes).min();
        let configured = limit(Retention { max_bytes, ..settings.retention }, settings.overflow, false);
        [declared, configured].into_iter().filter(|limit| limit.limits != Retention::default())
    }

    pub(super) fn refusing(txn: &QueueTxn<'_>) -> impl Iterator<Item = Self> + use<> {
        Self::all_of(txn).filter(|limit| limit.overflow == Overflow::Refuse)
    }

    pub(super) fn with(self, message: &Message, load: QueueSize) -> QueueSize {
        load.plus(1, self.bytes(MessageBytes::of(message)))
    }

    pub(crate) fn bytes(self, size: MessageBytes) -> u64 {
        if self.by_waiting_bodies { size.bodies } else { size.whole }
    }

    /// The largest part of a limit that `load` takes.
    pub(super) fn fullness(self, load: QueueSize) -> f64 {
        let part = |amount: u64, limit: Option<u64>| limit.map_or(0.0, |limit| amount as f64 / limit as f64);
        part(load.messages, self.limits.max_messages).max(part(load.bytes, self.limits.max_bytes))
    }

    /// By how much `load` is over.
    pub(super) fn excess(self, load: QueueSize) -> Option<QueueSize> {
        let over = |amount: u64, limit: Option<u64>| limit.map_or(0, |limit| amount.saturating_sub(limit));
        let messages = over(load.messages, self.limits.max_messages);
        let bytes = over(load.bytes, self.limits.max_bytes);
        (messages > 0 || bytes > 0).then_some(QueueSize { messages, bytes })
    }
}

impl QueueSize {
    pub(super) fn plus(self, messages: u64, bytes: u64) -> Self {
        Self { messages: self.messages + messages, bytes: self.bytes + bytes }
    }

    pub(super) fn minus(self, messages: u64, bytes: u64) -> Self {
        Self { messages: self.messages.saturating_sub(messages), bytes: self.bytes.saturating_sub(bytes) }
    }

    pub(super) fn is_zero(self) -> bool {
        self.messages == 0 && self.bytes == 0
    }
}

/// The size that counts against a limit, and the messages that are left out of it.
pub(super) fn measure_load(groups: &Groups, limit: QueueLimit, txn: &mut QueueTxn<'_>) -> (QueueSize, OffsetSet) {
    let spares_in_flight = limit.by_waiting_bodies || txn.queue.is_backlog || txn.effective.has_dead_letter_exchange();
    let (Ledger { held, kept, .. }, store) = (&txn.contents.ledger, &mut txn.contents.store);
    let uncounted = if limit.counts_kept { 0 } else { kept.len() };
    let bytes = limit.limits.max_bytes.map_or(0, |_| {
        if uncounted == 0 {
            return limit.bytes(store.size_of_held(held));
        }
        let mut counted = held.clone();
        counted.subtract(kept);
        limit.bytes(counted.iter().filter_map(|offset| store.size_of_message(offset)).sum())
    });
    let all = QueueSize { messages: held.len() - uncounted, bytes };
    // Finding what is in flight takes time, and makes no difference while the queue is within the limit.
    let matters = match limit.overflow {
        Overflow::Refuse => limit.by_waiting_bodies,
        _ => spares_in_flight && limit.excess(all).is_some(),
    };
    let mut spared = if matters { groups.in_flight_or_dead(txn) } else { OffsetSet::default() };
    if matters {
        spared.absorb(sent_messages(txn));
    }
    let spared_weight = spared.iter().filter_map(|offset| txn.contents.store.size_of_message(offset)).sum();
    (all.minus(spared.len(), limit.bytes(spared_weight)), spared)
}
