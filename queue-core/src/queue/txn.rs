//! A transaction: one hold of a queue's lock, in which changes are logged and applied.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use weir_model::{DeliveryReceipt, EventKind, FairnessKey, GroupNumber, Message, Mode, Offset, Time};

use super::backlog::BacklogRuntime;
use super::cancel_index::CancelIndex;
use super::events::{Event, EventLog};
use super::kept::DeadLetterResendSchedule;
use super::rates::RateMeter;
use super::spill::{count_backlog, holds_dead_letters};
use super::{DeadLetterMove, Groups, MessageTotals, Queue, QueueServices, QueueState};
use crate::settings::EffectiveSettings;
use crate::state::{DefinitionFeed, GroupChange, GroupProgress, LogRecord, QueueChange, QueueContents};
use crate::storage::{CommitHold, Lsn, MessageEntry, NeedsBlockRead, SpacePurpose, TagsRequest};

/// A queue that keeps dropping messages logs a warning this often.
const REPORT_DROPS_EVERY: Duration = Duration::from_secs(10);

/// A locked queue. Every durable change goes through [`change`](Self::change).
pub(crate) struct QueueTxn<'a> {
    pub queue: &'a Queue,
    pub services: &'a QueueServices,
    pub contents: &'a mut QueueContents,
    pub effective: &'a mut EffectiveSettings,
    /// The queue's own counts, and those of groups that have gone.
    pub totals: &'a mut MessageTotals,
    pub now: Time,
    pub(super) runtime: &'a mut QueueRuntime,
    effects: TxnEffects,
}

/// The state of a queue that lasts between transactions, and is not stored.
#[derive(Default)]
pub(super) struct QueueRuntime {
    pub last_receipt: DeliveryReceipt,
    /// The last record that [is a decision](QueueChange::is_decision).
    pub last_decision: Lsn,
    /// When the timer will next give the queue a tick.
    next_tick: Option<Time>,
    unreported_drops: u64,
    next_drop_report: Time,
    pub resending: Option<Box<DeadLetterResendSchedule>>,
    /// When a client last declared, consumed or fetched. `x-expires` counts from here.
    pub last_used: Time,
    pub had_consumer: bool,
    /// The shared payloads of a transient queue's backlog have been counted up to here.
    pub spill_counted_below: Offset,
    pub backlog: BacklogRuntime,
    pub rates: RateMeter,
    pub cancel_index: Option<Box<CancelIndex>>,
    pub events: Option<Box<EventLog>>,
}

impl QueueRuntime {
    pub(crate) fn new(now: Time) -> Self {
        // No run issues a million receipts per millisecond, so the next one starts above them all.
        Self { last_receipt: DeliveryReceipt(now.as_ms() << 20), last_used: now, ..Self::default() }
    }
}

/// What the engine must do for a transaction once the queue is unlocked.
#[derive(Default)]
pub(crate) struct TxnEffects {
    pub logged: bool,
    /// The last record that is not [routine](QueueChange::is_routine).
    pub urgent: Option<Lsn>,
    pub made_garbage: bool,
    pub next_tick: Option<Time>,
    pub wakes: Vec<(Lsn, Waker)>,
    pub loads: Vec<Offset>,
    /// The messages whose blocks' tags are wanted.
    pub tags_loads: Vec<Offset>,
    pub dead_letters: Vec<DeadLetterMove>,
    /// Keeps the log from committing until the dead letters have been moved.
    pub hold: Option<CommitHold>,
    pub request_deletion: bool,
}

impl QueueTxn<'_> {
    /// Locks the queue and runs `act`. The caller must carry out the effects.
    pub(crate) fn run<T>(
        queue: &Queue,
        services: &QueueServices,
        now: Time,
        act: impl FnOnce(&mut Groups, &mut QueueTxn<'_>) -> T,
    ) -> (T, TxnEffects) {
        let QueueState { contents, groups, effective, totals, runtime } = &mut *queue.state.lock();
        if !queue.is_backlog {
            runtime.rates.advance(now, || groups.totals_with(*totals));
        }
        runtime.events.iter_mut().for_each(|events| events.follow_budget());
        let effects = TxnEffects::default();
        let mut txn = QueueTxn { queue, services, contents, effective, totals, now, runtime, effects };
        let result = act(groups, &mut txn);
        queue.next_offset.store(txn.contents.ledger.next_offset.0, Relaxed);
        let store = &mut txn.contents.store;
        if queue.is_logged {
            services.pressure.tail_resized(queue.tail_bytes.swap(store.tail_bytes(), Relaxed), store.tail_bytes());
        } else {
            count_backlog(groups, &mut txn);
        }
        (result, TxnEffects { made_garbage: txn.contents.store.take_garbage_flag(), ..txn.effects })
    }

    /// Logs a change and applies it at once, so that the next decision sees it. Confirms wait until it commits.
    pub(crate) fn change(&mut self, change: QueueChange) {
        self.repeat_spec();
        let QueueServices { log, pressure, .. } = self.services;
        let lsn = if self.queue.is_logged { change.append(self.queue.key, log, pressure) } else { Lsn::default() };
        self.effects.logged |= self.queue.is_logged;
        if self.queue.is_logged && !change.is_routine() {
            self.effects.urgent = Some(lsn);
            if change.is_decision() {
                self.runtime.last_decision = lsn;
            }
        }
        if self.queue.is_logged && DefinitionFeed::may_want(&self.queue.host, &change) {
            self.services.feed_definitions(|feed| feed.take_change(lsn, self.queue.key, &change));
        }
        self.contents.apply(change, lsn);
    }

    /// Logs the rules for messages, if the settings have changed them.
    pub(super) fn follow_message_rules(&mut self) {
        let rules = self.effective.message_rules();
        if rules != self.contents.ledger.message_rules() && !self.contents.ledger.deleted {
            self.change(QueueChange::Rules(rules));
        }
    }

    /// Logs the queue's spec a second time once the first record has committed, so that the two are in different
    /// batches.
    fn repeat_spec(&mut self) {
        let (log, is_deleted) = (&self.services.log, self.contents.ledger.deleted);
        if let Some(first) = self.contents.unrepeated_spec.take_if(|first| !is_deleted && first.1 <= log.committed()) {
            log.append::<LogRecord>(&LogRecord::Reminder { queue: self.queue.key, spec: first.0 });
        }
    }

    pub(crate) fn change_group(&mut self, group: GroupNumber, change: GroupChange) {
        self.change(QueueChange::Group { group, change });
    }

    pub(crate) fn store(&mut self, messages: Vec<Message>) {
        let ledger = &self.contents.ledger;
        let first = ledger.next_offset;
        let stored = Event::new(EventKind::Stored).because(messages.first().filter(|it| it.is_kept()).map(|_| "kept"));
        let offsets = (first.0..).map(Offset);
        let ids = Vec::from_iter(
            messages.iter().zip(offsets).filter_map(|(it, offset)| Some((it.tags().cancel_id?, offset))),
        );
        // Seeking needs times in order, and neither two threads nor two runs of the broker share a clock exactly.
        self.change(QueueChange::Store { first, at: self.now.max(ledger.newest), messages });
        self.note_range(stored, first..self.contents.ledger.next_offset);
        if !ids.is_empty() {
            self.runtime.cancel_index.get_or_insert_default().add(ids, &self.contents.ledger.held);
        }
    }

    pub(super) fn progress(&self, group: GroupNumber) -> &GroupProgress {
        &self.contents.ledger.groups[&group]
    }

    /// A held message. If it is not in memory, this asks the loader for its block, and the loader dispatches again.
    pub(super) fn fetch(&mut self, offset: Offset) -> Option<&MessageEntry> {
        if self.contents.store.get(offset).is_none() {
            self.load(offset);
        }
        self.contents.store.get(offset)
    }

    pub(crate) fn load(&mut self, offset: Offset) -> NotLoaded {
        self.effects.loads.extend(self.contents.store.request(offset));
        NotLoaded
    }

    /// A held message's fairness key. If that is not in memory, this asks the loader for the tags of its block.
    pub(super) fn fairness_key(&mut self, offset: Offset) -> Result<Option<FairnessKey>, NotLoaded> {
        if offset >= self.contents.ledger.keyed_below() {
            return Ok(None);
        }
        let tags = self.contents.store.tags_of(offset);
        if tags.is_none() && self.contents.store.tags_request(offset).is_none() {
            self.contents.store.tags_requests.insert(offset, TagsRequest::Sent);
            self.effects.tags_loads.push(offset);
        }
        tags.map(|tags| tags.fairness_key).ok_or(NotLoaded)
    }

    /// When the delay that its publisher gave a message is over, unless an operator has ended it.
    pub(crate) fn delay_end(&self, offset: Offset, message: &Message) -> Option<Time> {
        self.services.clock.due(message).filter(|_| !self.contents.ledger.was_made_due(offset))
    }

    /// The first offset from which every message was stored at `time` or later.
    pub(crate) fn first_at(&mut self, time: Time) -> Result<Offset, NotLoaded> {
        self.contents.store.first_at(time).map_err(|NeedsBlockRead(offset)| self.load(offset))
    }

    /// Counts and logs messages that were dropped before they had been worked on.
    pub(crate) fn report_dropped(&mut self, count: u64, reason: &'static str) {
        if count > 0 {
            self.count_dropped(count, reason);
            self.runtime.unreported_drops += count;
            self.log_drops();
        }
    }

    /// Counts them without a warning, for a drop that is routine or has its own line in the log.
    pub(super) fn count_dropped(&mut self, count: u64, reason: &'static str) {
        if count > 0 {
            metrics::counter!("weir_messages_dropped_total", "reason" => reason).increment(count);
            self.totals.dropped += count;
        }
    }

    /// Makes a change to a group, and counts the messages that leave the queue because the group gives them up.
    pub(super) fn change_and_count(&mut self, change: QueueChange, reason: &'static str) {
        let held = self.contents.ledger.held.len();
        self.change(change);
        self.report_dropped(held - self.contents.ledger.held.len(), reason);
    }

    fn log_drops(&mut self) {
        if self.runtime.unreported_drops == 0 {
            return;
        }
        if self.now < self.runtime.next_drop_report {
            return self.tick_by(self.runtime.next_drop_report);
        }
        let count = std::mem::take(&mut self.runtime.unreported_drops);
        if self.queue.is_backlog {
            tracing::warn!(client = ?self.queue.client_in_log(), count, "a session has missed messages");
        } else {
            tracing::warn!(queue = ?self.queue.name.as_str(), count, "dropped messages that were not settled");
        }
        self.runtime.next_drop_report = self.now + REPORT_DROPS_EVERY;
    }

    pub(super) fn next_receipt(&mut self) -> DeliveryReceipt {
        self.runtime.last_receipt.0 += 1;
        self.runtime.last_receipt
    }

    /// Wakes a connection once `lsn` is committed.
    pub(crate) fn wake(&mut self, lsn: Lsn, waker: &Waker) {
        self.effects.wakes.push((lsn, waker.clone()));
    }

    /// Asks for a tick no later than `deadline`, if there is one.
    pub(super) fn tick_by(&mut self, deadline: impl Into<Option<Time>>) {
        let sooner = Time::sooner(self.runtime.next_tick, deadline.into());
        if sooner != self.runtime.next_tick {
            (self.runtime.next_tick, self.effects.next_tick) = (sooner, sooner);
        }
    }

    /// Starts a tick. Whatever needs another tick must ask for it again.
    pub(super) fn begin_tick(&mut self) {
        self.runtime.next_tick = None;
        self.log_drops();
    }

    /// Whether storage is so far behind that publishers wait, or has no room to move a message. The queue then starts
    /// no dead letters for limits or expiry.
    pub(super) fn must_hold_dead_letters(&self) -> bool {
        let QueueServices { pressure, log, space, .. } = self.services;
        self.effective.has_dead_letter_exchange()
            && (pressure.is_blocking()
                || log.is_backlogged()
                || holds_dead_letters(self)
                || (self.queue.is_logged && !space.allows(SpacePurpose::Move)))
    }

    pub(super) fn dead_letters_at_least_once(&self) -> bool {
        self.effective.keeps_dead_letters() && self.contents.ledger.mode == Mode::Classic
    }

    pub(super) fn send_dead_letter(&mut self, letter_move: DeadLetterMove) {
        self.effects.hold.get_or_insert_with(|| self.services.log.hold());
        self.effects.dead_letters.push(letter_move);
    }

    /// Asks the engine to delete the queue afterwards, if it is still unused then.
    pub(crate) fn request_deletion(&mut self) {
        self.effects.request_deletion = true;
    }
}

/// Dispatch cannot go on until the loader has read a block.
pub(crate) struct NotLoaded;
