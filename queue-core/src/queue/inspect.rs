//! Builds an operator's reports on a queue, its groups and single messages.

use weir_model::{Message, Mode, Offset};

use super::{
    Group, GroupReport, Groups, Member, MemberReport, MessageStatus, MessageStatusReport, OldestMessage, PendingReport,
    QueueReport, QueueTxn,
};
use crate::state::GroupProgress;

pub(crate) fn queue_report(groups: &Groups, txn: &mut QueueTxn<'_>) -> QueueReport {
    let size = txn.contents.store.size_of_held(&txn.contents.ledger.held);
    let ledger = &txn.contents.ledger;
    QueueReport {
        name: txn.queue.name.clone(),
        mode: ledger.mode,
        durable: !txn.queue.is_transient,
        exclusive: txn.queue.owner.is_some(),
        messages: ledger.held.len(),
        bytes: size.whole,
        body_bytes: size.bodies,
        delayed: ledger.delayed.len(),
        kept_dead_letters: ledger.kept.len(),
        oldest: ledger.held.first().map(|offset| oldest(offset, txn)),
        next_offset: ledger.next_offset,
        consumers: groups.iter().map(|group| group.members.active_members()).sum(),
        totals: groups.totals_with(*txn.totals),
        recent: txn.runtime.rates.recent(),
        groups: ledger.groups.iter().map(|(&key, progress)| group_report(&groups[key], progress, txn)).collect(),
    }
}

/// `message` is what the queue holds at `offset`, if anything.
pub(crate) fn message_statuses(
    groups: &Groups,
    offset: Offset,
    message: Option<&Message>,
    txn: &QueueTxn<'_>,
) -> Vec<MessageStatusReport> {
    let all = txn.contents.ledger.groups.iter();
    all.map(|(&key, progress)| MessageStatusReport {
        group: progress.id.to_string(),
        status: message_status(&groups[key], offset, message, txn),
        deliveries: progress.attempts(offset).deliveries,
    })
    .collect()
}

pub(super) fn oldest(offset: Offset, txn: &QueueTxn<'_>) -> OldestMessage {
    OldestMessage { offset, since: txn.contents.store.get(offset).map(|stored| stored.due_since(txn.now)) }
}

fn group_report(group: &Group, progress: &GroupProgress, txn: &QueueTxn<'_>) -> GroupReport {
    let ledger = &txn.contents.ledger;
    let delayed = ledger.delayed.shared_with(&progress.owed).len();
    let (lag, first) = match progress.mode {
        Mode::Classic => (progress.owed.len() - delayed, progress.owed.first_outside(&ledger.delayed)),
        Mode::Stream => {
            let position = group.position(txn);
            let ahead = position..=ledger.next_offset;
            (ledger.held.count_in(ahead.clone()) - ledger.kept.count_in(ahead), ledger.held.first_from(position))
        }
    };
    GroupReport {
        id: progress.id.to_string(),
        name: progress.id.name.to_string(),
        filter: progress.id.filter.pattern().map(str::to_owned),
        mode: progress.mode,
        named: progress.named,
        paused: progress.paused,
        members: group.members.active_members(),
        lag,
        oldest: first.map(|offset| oldest(offset, txn)),
        pending: group.members.pending_count(),
        delayed,
        committed: (progress.mode == Mode::Stream).then_some(progress.committed),
        totals: group.totals,
    }
}

pub(crate) fn member_reports(group: &Group) -> Vec<MemberReport> {
    let report = |member: &Member| MemberReport {
        client: member.client.to_string(),
        prefetch: (member.settings.prefetch != usize::MAX).then_some(member.settings.prefetch as u64),
        pending: member.in_flight.len() as u64,
        active: !member.cancelled && !member.standby,
    };
    group.members.values().map(report).collect()
}

pub(crate) fn pending_reports(group: &Group, from: Offset, limit: usize, txn: &QueueTxn<'_>) -> Vec<PendingReport> {
    let leases = group.members.values().flat_map(|member| {
        let deadlines = member.in_flight.deadlines(member.settings.lease);
        deadlines.filter(|lease| lease.0 >= from).map(move |lease| (lease, member))
    });
    let mut leases: Vec<_> = leases.collect();
    if limit < leases.len() {
        leases.select_nth_unstable_by_key(limit, |(lease, _)| lease.0);
        leases.truncate(limit);
    }
    leases.sort_unstable_by_key(|(lease, _)| lease.0);
    let report = |((offset, sent, expires), member): (_, &Member)| {
        let attempts = txn.progress(group.key).attempts(offset);
        let (deliveries, failures) = (attempts.deliveries.max(1), attempts.failures);
        PendingReport { offset, holder: member.client.to_string(), sent, expires, deliveries, failures }
    };
    leases.into_iter().map(report).collect()
}

fn message_status(group: &Group, offset: Offset, message: Option<&Message>, txn: &QueueTxn<'_>) -> MessageStatus {
    let progress = txn.progress(group.key);
    let is_for_others = |message: &Message| match message.only_for() {
        Some(only) => only != group.key,
        None => !progress.id.filter.matches(message.key()),
    };
    let is_due = match progress.mode {
        Mode::Classic => progress.owed.contains(offset),
        Mode::Stream => txn.contents.ledger.held.contains(offset) && offset >= group.position(txn),
    };
    let is_limited = message.is_some_and(|message| group.is_limited(message, txn));
    let waiting = if is_limited { MessageStatus::RateLimited } else { MessageStatus::Waiting };
    if txn.contents.ledger.kept.contains(offset) {
        MessageStatus::Kept
    } else if txn.contents.ledger.was_cancelled(offset, Some(group.key)) {
        MessageStatus::Cancelled
    } else if message.is_some_and(is_for_others) {
        MessageStatus::Filtered
    } else if progress.dead.contains_key(&offset) {
        MessageStatus::Dead { letter: None }
    } else if let Some(held) = pending_reports(group, offset, 1, txn).pop().filter(|held| held.offset == offset) {
        MessageStatus::Held { by: held.holder, until: held.expires }
    } else if !is_due {
        if offset < progress.delivered_below { MessageStatus::Settled } else { MessageStatus::Removed }
    } else if let Some(message) = message.filter(|_| progress.mode == Mode::Classic) {
        let until = progress.attempts(offset).not_before.max(txn.delay_end(offset, message).unwrap_or_default());
        match message.ordering_id().and_then(|key| group.dispatcher.keys.head_of(key)) {
            Some(head) if head < offset => MessageStatus::Blocked { by: head },
            _ if until > txn.now => MessageStatus::Delayed { until },
            _ => waiting,
        }
    } else {
        waiting
    }
}
