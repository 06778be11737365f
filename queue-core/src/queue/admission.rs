//! Decides which publishes a queue takes: it skips duplicates, and refuses what a full queue has no room for.

use std::collections::HashSet;

use weir_model::{DedupId, Message, Mode, Overflow, Refusal, XDeathReason};

use super::dedup::forget_old_ids;
use super::limit::{QueueLimit, QueueSize, measure_load};
use super::unused::{drop_for_unused_groups, has_claimed_messages};
use super::{Groups, NewDeadLetter, QueueFill, QueueTxn};
use crate::storage::{MessageBytes, OffsetSet};

/// A queue's size against each of its limits, while a batch of publishes is admitted.
struct PublishAdmission {
    loads: Vec<(QueueLimit, QueueSize)>,
    /// The `dedup-id`s admitted so far. Only a message that will be stored makes later ones duplicates.
    ids: HashSet<DedupId>,
}

impl PublishAdmission {
    fn begin(groups: &mut Groups, messages: &[Message], txn: &mut QueueTxn<'_>) -> Self {
        forget_old_ids(txn);
        make_room(groups, messages.len() as u64, || messages.iter().map(MessageBytes::of).sum(), txn);
        let loads = QueueLimit::refusing(txn).map(|limit| (limit, measure_load(groups, limit, txn).0)).collect();
        Self { loads, ids: HashSet::new() }
    }

    fn repeated_id(&self, message: &Message, txn: &QueueTxn<'_>) -> Option<DedupId> {
        message.dedup_id().filter(|&id| self.ids.contains(&id) || txn.contents.ledger.recent_ids.contains(id))
    }

    fn fits(&self, message: &Message) -> bool {
        self.loads.iter().all(|&(limit, load)| limit.excess(limit.with(message, load)).is_none())
    }

    fn add(&mut self, message: &Message) {
        self.ids.extend(message.dedup_id());
        self.loads.iter_mut().for_each(|(limit, load)| *load = limit.with(message, *load));
    }
}

/// If a limit would refuse `messages` more, of the total `size`, unused groups give up what they keep.
fn make_room(groups: &mut Groups, messages: u64, size: impl Fn() -> MessageBytes, txn: &mut QueueTxn<'_>) {
    if !has_claimed_messages(txn) {
        return;
    }
    let mut limits = QueueLimit::refusing(txn);
    let is_over = |limit: QueueLimit| {
        limit.excess(measure_load(groups, limit, txn).0.plus(messages, limit.bytes(size()))).is_some()
    };
    if limits.any(is_over) {
        drop_for_unused_groups(groups, txn);
    }
}

/// Why a queue does not store a message.
pub(crate) enum LeftOut {
    Repeat(DedupId),
    Refused(Refusal),
}

/// Removes duplicates from `messages`, and those that a full queue has no room for unless their index `is_exempt`.
/// Calls `left_out` with the index of each.
pub(crate) fn admit_messages(
    groups: &mut Groups,
    messages: &mut Vec<Message>,
    txn: &mut QueueTxn<'_>,
    is_exempt: impl Fn(usize) -> bool,
    mut left_out: impl FnMut(usize, LeftOut),
) {
    let (mut admission, mut indexes) = (PublishAdmission::begin(groups, messages, txn), 0..);
    messages.retain(|message| {
        let index = indexes.next().unwrap_or_default();
        if let Some(id) = admission.repeated_id(message, txn) {
            txn.services.counters.repeats.increment(1);
            left_out(index, LeftOut::Repeat(id));
            return false;
        }
        let fits = admission.fits(message) || is_exempt(index);
        if fits {
            admission.add(message);
        } else {
            if txn.effective.all.dead_letter_refused && txn.effective.has_dead_letter_exchange() {
                let mut dead = NewDeadLetter::new(message.clone(), XDeathReason::MaxLength, txn);
                // The queue has no room to keep the letter either.
                dead.may_wait = false;
                dead.send(txn);
            }
            left_out(index, LeftOut::Refused(full(txn)));
        }
        fits
    });
}

/// Whether [`admit_messages`] would refuse none of `messages`, once the waiting messages `freed` have gone.
pub(crate) fn check_admission(
    groups: &mut Groups,
    messages: &[Message],
    freed: &OffsetSet,
    txn: &mut QueueTxn<'_>,
) -> Result<(), Refusal> {
    let mut admission = PublishAdmission::begin(groups, messages, txn);
    let size = freed.iter().filter_map(|offset| txn.contents.store.size_of_message(offset)).sum();
    admission.loads.iter_mut().for_each(|(limit, load)| *load = load.minus(freed.len(), limit.bytes(size)));
    for message in messages {
        if admission.repeated_id(message, txn).is_none() {
            admission.fits(message).then(|| admission.add(message)).ok_or_else(|| full(txn))?;
        }
    }
    Ok(())
}

/// Whether a classic queue can take `messages` from another broker and drop none. They may exceed a declared limit that
/// refuses, since the other broker has confirmed them under the same limit.
pub(crate) fn check_import(groups: &mut Groups, messages: &[Message], txn: &mut QueueTxn<'_>) -> Result<(), Refusal> {
    let size = messages.iter().map(MessageBytes::of).sum();
    let is_classic = txn.contents.ledger.mode == Mode::Classic;
    let is_waived = |limit: &QueueLimit| limit.by_waiting_bodies && limit.overflow == Overflow::Refuse;
    let is_over = QueueLimit::all_of(txn).filter(|limit| is_classic && !is_waived(limit)).any(|limit| {
        limit.excess(measure_load(groups, limit, txn).0.plus(messages.len() as u64, limit.bytes(size))).is_some()
    });
    if is_over { Err(full(txn)) } else { Ok(()) }
}

/// The dead letters that this queue keeps do not count. Otherwise two queues that dead-letter to each other could
/// deadlock.
pub(crate) fn has_room_for_dead_letter(groups: &mut Groups, letter: &Message, txn: &mut QueueTxn<'_>) -> bool {
    make_room(groups, 1, || MessageBytes::of(letter), txn);
    let mut limits = QueueLimit::refusing(txn).map(|limit| QueueLimit { counts_kept: false, ..limit });
    limits.all(|limit| limit.excess(limit.with(letter, measure_load(groups, limit, txn).0)).is_none())
}

/// How full the queue would be with `messages` more, of the total `size`.
pub(crate) fn backlog_with(
    groups: &mut Groups,
    messages: u64,
    size: MessageBytes,
    txn: &mut QueueTxn<'_>,
) -> QueueFill {
    make_room(groups, messages, || size, txn);
    let bytes = (txn.contents.store.size_of_held(&txn.contents.ledger.held) + size).whole;
    let mut backlog = QueueFill { bytes, fullness: 0.0, refusal: None };
    for limit in QueueLimit::all_of(txn) {
        let load = measure_load(groups, limit, txn).0.plus(messages, limit.bytes(size));
        backlog.fullness = backlog.fullness.max(limit.fullness(load));
        if limit.overflow == Overflow::Refuse && limit.excess(load).is_some() {
            backlog.refusal = Some(full(txn));
        }
    }
    backlog
}

fn full(txn: &QueueTxn<'_>) -> Refusal {
    let name = (&*txn.queue.name_in_log()).into();
    match txn.effective.rejects_publishes() {
        _ if txn.queue.is_backlog => Refusal::BacklogFull(name),
        true => Refusal::RejectPublish(name),
        false => Refusal::QueueFull(name),
    }
}
