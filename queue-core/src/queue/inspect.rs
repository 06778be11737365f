//! Builds an operator's reports on a queue, its groups and single messages.

use weir_model::{GroupNumber, Message, Mode, Offset};

use super::{
    Group, GroupReport, Groups, Member, MemberReport, MessageStatus, OldestMessage, PendingReport, QueueReport,
    QueueTxn,
};
use crate::state::GroupProgress;

pub(crate) fn queue_report(groups: &mut Groups, txn: &mut QueueTxn<'_>) -> QueueReport {
    groups.iter_mut().for_each(|group| group.follow_position(txn));
    let size = txn.contents.store.size_of_held(&txn.contents.ledger.held);
    let ledger = &txn.contents.ledger;
    let expiry = ledger.held.first().and_then(|first| ledger.expiry_of(txn.contents.store.get(first)?));
    QueueReport {
        number: txn.queue.key.0,
        forwards_oldest_on_expiry: (expiry.is_some() || ledger.message_rules().ttl.is_some())
            && txn.effective.has_dead_letter_exchange(),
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

/// What the queue's state says about one message in one group.
pub(crate) struct GroupMessageState {
    pub key: GroupNumber,
    pub id: String,
    pub deliveries: u32,
    /// None if the group is done with the message, and only its events can say how.
    pub status: Option<MessageStatus>,
    /// The status of a message of which it is certain that it has had no event in the group.
    pub if_untouched: MessageStatus,
    pub is_stream: bool,
}

/// `message` is what the queue holds at `offset`, if anything.
pub(crate) fn message_states(
    groups: &Groups,
    offset: Offset,
    message: Option<&Message>,
    txn: &QueueTxn<'_>,
) -> Vec<GroupMessageState> {
    let state = |key: GroupNumber, progress: &GroupProgress| {
        let (group, is_stream) = (&groups[key], progress.mode == Mode::Stream);
        let if_untouched = match progress.id.filter.pattern() {
            _ if offset < group.known_from && message.is_none() => MessageStatus::BeforeGroup,
            // A reader can choose where it starts, which is no event.
            _ if is_stream => MessageStatus::Unknown,
            Some(_) => MessageStatus::Filtered,
            None => MessageStatus::Unknown,
        };
        let (status, deliveries) = (message_status(group, offset, message, txn), progress.attempts(offset).deliveries);
        GroupMessageState { key, id: progress.id.to_string(), deliveries, status, if_untouched, is_stream }
    };
    txn.contents.ledger.groups.iter().map(|(&key, progress)| state(key, progress)).collect()
}

pub(super) fn oldest(offset: Offset, txn: &QueueTxn<'_>) -> OldestMessage {
    OldestMessage { offset, since: txn.contents.store.get(offset).map(|stored| stored.due_since(txn.now)) }
}

fn group_report(group: &Group, progress: &GroupProgress, txn: &QueueTxn<'_>) -> GroupReport {
    let ledger = &txn.contents.ledger;
    let delayed = ledger.delayed.shared_with(&progress.owed).len();
    let (lag, first, unfiltered) = match progress.mode {
        Mode::Classic => {
            let unfiltered = progress.owed.within(progress.unfiltered.clone()).len();
            (progress.owed.len() - delayed, progress.owed.first_outside(&ledger.delayed), unfiltered)
        }
        Mode::Stream => {
            let unread = group.unread(txn);
            (unread.len(), unread.first(), group.matches.as_ref().map_or(0, |matches| matches.unexamined.len()))
        }
    };
    GroupReport {
        number: group.key.0,
        id: progress.id.to_string(),
        name: progress.id.name.to_string(),
        filter: progress.id.filter.pattern().map(str::to_owned),
        mode: progress.mode,
        named: progress.named,
        paused: progress.paused,
        members: group.members.active_members(),
        lag,
        unfiltered: unfiltered.min(lag),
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

fn message_status(
    group: &Group,
    offset: Offset,
    message: Option<&Message>,
    txn: &QueueTxn<'_>,
) -> Option<MessageStatus> {
    let (progress, ledger) = (txn.progress(group.key), &txn.contents.ledger);
    let is_due = match progress.mode {
        Mode::Classic => progress.owed.contains(offset),
        Mode::Stream => offset >= group.position(txn),
    };
    let only_for = message.and_then(Message::only_for);
    Some(if ledger.kept.contains(offset) {
        MessageStatus::Kept
    } else if ledger.was_cancelled(offset, Some(group.key)) {
        MessageStatus::Cancelled
    } else if only_for.is_some_and(|only| only != group.key) {
        MessageStatus::NotForGroup
    } else if only_for.is_none() && message.is_some_and(|message| !progress.id.filter.matches(message.key())) {
        MessageStatus::Filtered
    } else if progress.dead.contains_key(&offset) {
        MessageStatus::Dead { letter: None }
    } else if let Some(held) = pending_reports(group, offset, 1, txn).pop().filter(|held| held.offset == offset) {
        MessageStatus::Held { by: held.holder, until: held.expires }
    } else if is_due && ledger.held.contains(offset) {
        message.map_or(MessageStatus::Waiting, |message| waiting_status(group, offset, message, txn))
    } else if is_due
        && offset >= progress.delivered_below.max(group.known_from)
        && progress.id.filter.pattern().is_none()
    {
        // A stream group has yet to reach the place where it was. Whether a filter would have matched is not known.
        MessageStatus::Removed
    } else {
        return None;
    })
}

fn waiting_status(group: &Group, offset: Offset, message: &Message, txn: &QueueTxn<'_>) -> MessageStatus {
    let is_classic = group.stream.is_none();
    let backoff_end = txn.progress(group.key).attempts(offset).not_before;
    let until = backoff_end.max(txn.delay_end(offset, message).unwrap_or_default());
    match message.ordering_id().and_then(|key| group.dispatcher.keys.head_of(key)) {
        Some(head) if is_classic && head < offset => MessageStatus::Blocked { by: head },
        _ if is_classic && until > txn.now => MessageStatus::Delayed { until },
        _ if group.is_limited(message, txn) => MessageStatus::RateLimited,
        _ => MessageStatus::Waiting,
    }
}
