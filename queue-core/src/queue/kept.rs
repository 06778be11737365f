//! Dead letters that cannot be forwarded yet. Each is stored again in its source queue, hidden from consumers, so it is
//! as durable and costs as much as any message.
//!
//! All are retried only when the routes have changed. Of those that wait for room in a queue, only the first is
//! retried, and each success lets two more try.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_model::{EventKind, Message, Mode, Offset, Time};

use super::{DeadLetterMove, Event, ForwardAttempt, ForwardFailure, QueueTxn};
use crate::state::QueueChange;
use crate::storage::{OffsetSet, QueueNumber};

/// How often a queue that keeps letters looks for a new route, and for room.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// After a pass over all letters, the queue rests this many times as long as the pass took, however often the routes
/// change.
const REST_FACTOR: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A route can also open in ways that nothing announces, such as by a subscriber to a topic.
const PASS_EVERY: Duration = Duration::from_secs(60);
/// Nothing commits while a batch is being moved.
const BATCH_LETTERS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Which of a queue's kept letters are to be tried, and when. The sets may still have letters that are gone.
#[derive(Default)]
pub(super) struct DeadLetterResendSchedule {
    untried: OffsetSet,
    /// By the queue that had no room.
    refused: BTreeMap<QueueNumber, OffsetSet>,
    /// The retries whose results are outstanding. No pass starts meanwhile, or it would send those letters twice.
    under_way: usize,
    /// Every letter has been tried with the routes of this revision, or is untried.
    revision: u64,
    pass_began: Option<Time>,
    rests_until: Time,
    next_pass: Time,
    next_look: Time,
    next_warning: Time,
}

impl DeadLetterResendSchedule {
    fn plan(&mut self, kept: &OffsetSet, revision: u64, now: Time) {
        if self.under_way == 0 && self.untried.is_empty() {
            if let Some(began) = self.pass_began.take() {
                let rest = now.since(began).saturating_mul(REST_FACTOR);
                self.rests_until = now + rest.clamp(LOOK_EVERY, LONGEST_REST);
                self.next_pass = now + rest.saturating_mul(REST_FACTOR).max(PASS_EVERY);
            }
            if now >= self.rests_until && (revision != self.revision || now >= self.next_pass) {
                (self.untried, self.refused) = (kept.clone(), BTreeMap::new());
                (self.revision, self.pass_began) = (revision, Some(now));
            }
        }
        if now >= self.next_look {
            self.next_look = now + LOOK_EVERY;
            for queue in Vec::from_iter(self.refused.keys().copied()) {
                self.retry_waiting(1, queue, kept);
            }
        }
    }

    /// Schedules a retry for the first `count` of the letters that wait for room in `queue`.
    fn retry_waiting(&mut self, count: usize, queue: QueueNumber, kept: &OffsetSet) {
        let Some(waiting) = self.refused.get_mut(&queue) else { return };
        if waiting.first().is_some_and(|first| !kept.contains(first)) {
            *waiting = waiting.shared_with(kept);
        }
        let next: OffsetSet = waiting.iter().take(count).collect();
        waiting.subtract(&next);
        self.untried.absorb(next);
        if waiting.is_empty() {
            self.refused.remove(&queue);
        }
    }

    fn note_failure(&mut self, offset: Offset, attempt: &ForwardAttempt) {
        self.revision = self.revision.min(attempt.revision);
        if let Some(ForwardFailure::NoRoomIn(queue)) = attempt.obstacle {
            self.refused.entry(queue).or_default().insert(offset);
        }
    }

    fn send_batch(&mut self, txn: &mut QueueTxn<'_>) {
        let (heeds_limits, mut bytes) = (txn.dead_letters_at_least_once(), 0);
        while self.under_way < BATCH_LETTERS
            && bytes < BATCH_BYTES
            && let Some(offset) = self.untried.first()
        {
            if !txn.contents.ledger.kept.contains(offset) {
                self.untried = self.untried.shared_with(&txn.contents.ledger.kept);
                continue;
            }
            let Some(letter) = txn.fetch(offset).map(|stored| stored.message.clone()) else { return };
            self.untried.remove(offset);
            // If a repair loses a group, the messages that were redriven to it look like kept letters.
            if letter.is_kept() {
                (self.under_way, bytes) = (self.under_way + 1, bytes + letter.size());
                txn.send_dead_letter(DeadLetterMove::Again(DeadLetterResend { offset, letter, heeds_limits }));
            }
        }
    }
}

/// Whether a dead letter waits here until `obstacle` has gone. Only the lack of a route is ever a reason to drop one.
pub(super) fn may_keep(txn: &QueueTxn<'_>, obstacle: ForwardFailure) -> bool {
    let ledger = &txn.contents.ledger;
    ledger.mode == Mode::Classic && !ledger.deleted && (obstacle.is_temporary() || txn.dead_letters_at_least_once())
}

/// `kept` goes into the story of the message that was at `former`.
pub(super) fn keep_letter(
    txn: &mut QueueTxn<'_>,
    letter: &Message,
    attempt: &ForwardAttempt,
    kept: Event<'_>,
    former: Option<Offset>,
) {
    let (offset, now) = (txn.contents.ledger.next_offset, txn.now);
    txn.note(kept.linked_to(txn.queue.name.as_str(), offset), former);
    txn.store(vec![letter.kept(attempt.receivers())]);
    txn.services.counters.kept.increment((!letter.is_kept()).into());
    txn.tick_by(now + LOOK_EVERY);
    let resending = txn.runtime.resending.get_or_insert_default();
    resending.note_failure(offset, attempt);
    if now >= resending.next_warning {
        resending.next_warning = now + WARN_EVERY;
        tracing::warn!(queue = ?txn.queue.name, "dead letters wait for a route, or for room where it leads");
    }
}

/// Tries the kept letters that are due for it, as far as they are in memory.
pub(super) fn resend_kept(txn: &mut QueueTxn<'_>) {
    let resending = txn.runtime.resending.take();
    if txn.contents.ledger.kept.is_empty() {
        txn.runtime.resending = resending.filter(|it| it.under_way > 0);
        return;
    }
    let mut resending = resending.unwrap_or_default();
    if !txn.must_hold_dead_letters() {
        resending.plan(&txn.contents.ledger.kept, txn.services.route_revision(), txn.now);
        resending.send_batch(txn);
    }
    txn.runtime.resending = Some(resending);
    txn.tick_by(txn.now + LOOK_EVERY);
}

/// Another try for a kept letter.
pub(crate) struct DeadLetterResend {
    offset: Offset,
    pub letter: Message,
    pub heeds_limits: bool,
}

impl DeadLetterResend {
    /// Takes the result of the retry, which is None if there was no disk space to try.
    pub(crate) fn finish(&self, attempt: Option<ForwardAttempt>, txn: &mut QueueTxn<'_>) {
        let (resending, kept) = (txn.runtime.resending.get_or_insert_default(), &txn.contents.ledger.kept);
        resending.under_way -= 1;
        match &attempt {
            Some(attempt) => attempt.had_room(txn.queue).for_each(|key| resending.retry_waiting(2, key, kept)),
            None => resending.untried.insert(self.offset),
        }
        if resending.under_way == 0 {
            txn.tick_by(txn.now);
        }
        // An operator may have discarded the letter meanwhile.
        if let Some(attempt) = attempt.filter(|_| txn.contents.ledger.kept.contains(self.offset)) {
            self.settle(&attempt, txn);
        }
    }

    fn settle(&self, attempt: &ForwardAttempt, txn: &mut QueueTxn<'_>) {
        let offset = Some(self.offset);
        attempt.note_receivers(Event::new(EventKind::DeadLettered), offset, txn);
        match attempt.obstacle {
            None => txn.services.counters.dead_lettered.increment(1),
            Some(obstacle) if !may_keep(txn, obstacle) => attempt.drop_letter(obstacle, None, offset, txn),
            // The letter is stored again with the names of its receivers, so that they get it only once.
            Some(_) if attempt.receivers().next().is_some() => {
                keep_letter(txn, &self.letter, attempt, Event::new(EventKind::Kept), offset)
            }
            Some(_) => return txn.runtime.resending.get_or_insert_default().note_failure(self.offset, attempt),
        }
        txn.change(QueueChange::Drop(OffsetSet::from_iter([self.offset])));
    }
}
