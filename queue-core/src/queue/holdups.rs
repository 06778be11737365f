//! Decides who holds a queue up: nobody consumes it, a group has no members, or a member settles nothing.
//!
//! Each rule waits long enough that a restart of the workers, a burst or a long job is not reported.

use std::time::Duration;

use weir_model::{DEFAULT_GROUP, MemoryLevel, Mode, SettleMode, Time};

use super::inspect::oldest;
use super::limit::{QueueLimit, measure_load};
use super::{Groups, Member, OldestMessage, QueueTxn};
use crate::storage::OffsetSet;

/// A backlog is reported when it has waited this long without a consumer, if it is large or still growing.
pub const NEGLECT_TIME: Duration = Duration::from_secs(10 * 60);
/// A huge backlog is reported sooner, but its consumers get this long to reconnect.
const RECONNECT_TIME: Duration = Duration::from_secs(60);
/// The part of a limit from which a backlog is reported at once.
pub const NEARLY_FULL: f64 = 0.8;
/// For a consumer without leases. RabbitMQ closes its channel after this long, so no working program needs more.
const UNLEASED_TIME: Duration = Duration::from_secs(30 * 60);

/// Whether a backlog that is left alone is worth reporting for its size.
pub fn is_large_backlog(messages: u64, bytes: u64) -> bool {
    messages >= 10_000 || bytes >= 64 << 20
}

/// Who holds a queue up.
#[derive(Clone, Debug, PartialEq)]
pub enum Holdup {
    Backlog(UnattendedBacklog),
    Consumer(SilentConsumer),
}

/// Messages that are due, and that nobody is there to consume.
#[derive(Clone, Debug, PartialEq)]
pub struct UnattendedBacklog {
    /// The group that has no members. None if the queue has no consumers and no group of its own.
    pub group: Option<String>,
    pub paused: bool,
    pub messages: u64,
    /// An estimate, unless these are all of the queue's messages.
    pub bytes: u64,
    /// Since when the oldest of them has had no consumer.
    pub since: Time,
    /// How much of a limit that refuses publishes is used, if that is nearly all and mainly for these messages.
    pub fullness: Option<f64>,
}

/// A member that is connected, and does not settle its deliveries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SilentConsumer {
    pub group: String,
    pub client: String,
    /// The deliveries that it has not answered.
    pub messages: u64,
    pub since: Time,
    pub symptom: SilenceSymptom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SilenceSymptom {
    /// It must settle by command, has never sent one, and has let a lease expire.
    SendsNoCommands,
    /// It has let a lease expire, and has answered nothing for `consumer_timeout` since.
    Hung,
    /// It has no leases, and has never settled anything.
    NeverAcks,
}

/// A backlog whose verdict needs the time of its oldest message, which may be on disk.
pub(crate) struct SuspectBacklog {
    pub oldest: OldestMessage,
    /// Its `since` is when its last consumer left.
    backlog: UnattendedBacklog,
    /// False for an unused group, since a full queue takes from it what the other groups settle.
    can_fill_queue: bool,
    is_urgent: bool,
}

impl SuspectBacklog {
    pub(crate) fn verdict(mut self, oldest_due: Time, now: Time) -> Option<Holdup> {
        self.backlog.since = self.backlog.since.max(oldest_due);
        (self.is_urgent || now.since(self.backlog.since) >= NEGLECT_TIME).then_some(Holdup::Backlog(self.backlog))
    }
}

pub(crate) fn silent_consumers(groups: &Groups, txn: &QueueTxn<'_>) -> Vec<Holdup> {
    let members = groups.iter().filter(|group| group.stream.is_none()).flat_map(|group| group.members.values());
    let silent = members.filter_map(|member| {
        let (symptom, since) = silence(member, txn)?;
        let (group, client) = (member.origin.group_id.clone(), member.client.to_string());
        Some(SilentConsumer { group, client, messages: member.slots_used() as u64, since, symptom })
    });
    silent.map(Holdup::Consumer).collect()
}

fn silence(member: &Member, txn: &QueueTxn<'_>) -> Option<(SilenceSymptom, Time)> {
    let has_lasted = |since, length| txn.now.since(since) >= length;
    match member.overdue_since {
        Some(since) if !member.has_answered && member.settings.settling == SettleMode::ByCommand => {
            Some((SilenceSymptom::SendsNoCommands, since))
        }
        Some(since) => (member.slots_used() > 0 && has_lasted(since, txn.effective.all.consumer_timeout))
            .then_some((SilenceSymptom::Hung, since)),
        // A member with one delivery may be working on it, and keeps no other job waiting.
        None if member.has_answered || member.settings.lease.is_some() || member.in_flight.len() < 2 => None,
        None => {
            let (_, sent, _) = member.in_flight.deadlines(None).next()?;
            has_lasted(sent, UNLEASED_TIME).then_some((SilenceSymptom::NeverAcks, sent))
        }
    }
}

/// A backlog of `huge_bytes` or more is reported without waiting to see whether it lasts.
pub(crate) fn suspect_backlogs(groups: &Groups, huge_bytes: u64, txn: &mut QueueTxn<'_>) -> Vec<SuspectBacklog> {
    let mut suspects = unattended_backlogs(groups, txn);
    if suspects.is_empty() {
        return suspects;
    }
    let cannot_spill = txn.queue.lack_of_room(txn.services, MemoryLevel::Ample).is_some();
    let fullness = QueueLimit::refusing(txn).map(|limit| limit.fullness(measure_load(groups, limit, txn).0));
    let fullness = fullness.fold(if cannot_spill { 1.0 } else { 0.0 }, f64::max);
    let held_bytes = txn.contents.store.size_of_held(&txn.contents.ledger.held).whole;
    let ledger = &txn.contents.ledger;
    let is_growing = txn.now.since(ledger.newest) < NEGLECT_TIME;
    suspects.retain_mut(|SuspectBacklog { backlog, can_fill_queue, is_urgent, .. }| {
        let (share, unattended) = (backlog.messages as f64 / ledger.held.len() as f64, txn.now.since(backlog.since));
        backlog.bytes = (held_bytes as f64 * share) as u64;
        backlog.fullness = (*can_fill_queue && fullness >= NEARLY_FULL && share >= 0.5).then_some(fullness);
        *is_urgent = backlog.fullness.is_some() || (backlog.bytes >= huge_bytes && unattended >= RECONNECT_TIME);
        let is_large = is_large_backlog(backlog.messages, backlog.bytes);
        // An operator pauses a group on purpose, so only harm to others is news.
        *is_urgent || ((is_growing || is_large) && !backlog.paused && unattended >= NEGLECT_TIME)
    });
    suspects
}

/// The due messages of each group without members, or of the whole queue if it has no groups.
fn unattended_backlogs(groups: &Groups, txn: &QueueTxn<'_>) -> Vec<SuspectBacklog> {
    let ledger = &txn.contents.ledger;
    // Messages are meant to wait in a stream and in a dead-letter queue.
    if ledger.held.is_empty() || ledger.mode == Mode::Stream || txn.queue.name.holds_dead_letters() {
        return Vec::new();
    }
    let due = |offsets: &OffsetSet, group, paused, since| {
        let oldest = oldest(offsets.first_outside(&ledger.delayed)?, txn);
        let messages = offsets.len() - ledger.delayed.shared_with(offsets).len();
        let backlog = UnattendedBacklog { group, paused, messages, bytes: 0, since, fullness: None };
        Some(SuspectBacklog { oldest, backlog, can_fill_queue: true, is_urgent: false })
    };
    let classic = || groups.iter().filter(|group| group.stream.is_none());
    let group_count = classic().count();
    if group_count == 0 {
        // A queue that nobody consumes and that has a dead-letter exchange is how AMQP programs delay messages.
        let is_for_delays = txn.effective.has_dead_letter_exchange();
        return Vec::from_iter(due(&ledger.held, None, false, Time::default()).filter(|_| !is_for_delays));
    }
    let has_consumers = classic().any(|group| !group.members.is_empty());
    let unused = classic().filter(|group| group.members.is_empty()).filter_map(|group| {
        let progress = txn.progress(group.key);
        // Users of plain consumers know the queue, and not the group that those share.
        let is_the_queue = group_count == 1 && !progress.named && !progress.paused && progress.id.is(DEFAULT_GROUP);
        let id = (!is_the_queue).then(|| progress.id.to_string());
        let suspect = due(&progress.owed, id, progress.paused, group.last_attended)?;
        let is_unclaimed = ledger.unclaimed.contains(suspect.oldest.offset);
        let can_fill_queue = !progress.may_be_forgotten() || (is_unclaimed && !has_consumers);
        Some(SuspectBacklog { can_fill_queue, ..suspect })
    });
    unused.collect()
}
