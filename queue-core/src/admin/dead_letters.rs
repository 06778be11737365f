//! Sending dead letters back to the groups that failed them, and discarding them.

use std::ops::Range;

use weir_model::{
    DEFAULT_GROUP, EventKind, ExchangeRoute, GroupNumber, Message, MessageMetadata, Mode, Offset, QueueName,
    QuotedText, Refusal, Time, XDeathReason,
};

use super::{AdminResult, MessagePage, QueueAdmin, StoredMessage};
use crate::queue::{DeadLetterIndex, Event, LeftOut, admit_messages, store_messages};
use crate::state::Ledger;
use crate::storage::{DiskSpace, Lsn, OffsetSet, SpacePurpose, StorageResult};

/// The most dead letters that one call looks at.
const BATCH_MESSAGES: usize = 1024;

/// Which messages of a dead-letter queue to act on.
#[derive(Clone, Debug)]
pub struct DeadLetterSelection<'a> {
    pub offsets: Range<Offset>,
    /// Selects only the dead letters of this group.
    pub group: Option<&'a str>,
    /// Selects only the dead letters that last died in this queue.
    pub origin: Option<&'a QueueName>,
    /// Look at no more than this many.
    pub limit: usize,
}

impl DeadLetterSelection<'_> {
    pub fn new(offsets: Range<Offset>) -> Self {
        Self { offsets, group: None, origin: None, limit: usize::MAX }
    }

    /// Whether its group and origin select `letter`.
    pub fn includes(&self, letter: &StoredMessage) -> bool {
        self.group.is_none_or(|group| letter.message.dead_letter().is_some_and(|it| it.group == group))
            && self.origin.is_none_or(|origin| letter.dead_letter().is_some_and(|it| it.queue == *origin))
    }
}

/// What one batch of a redrive or a discard did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterBatchResult {
    pub looked_at: usize,
    pub done: u64,
    /// How many could not go back, and are still dead letters.
    pub skipped: u64,
    /// Why one of the skipped messages could not go back.
    pub reason: Option<String>,
    /// Where the rest of the selection starts, if there is any.
    pub next: Option<Offset>,
    pub lsn: Lsn,
}

impl QueueAdmin {
    /// Moves a batch of this queue's dead letters back, each to the group that failed it and to no other. There it is
    /// a new message: it has a new offset and no failures, and is the last of its ordering key.
    ///
    /// This blocks. Before the next batch, wait for the commit and for [`Admin::is_behind`](super::Admin::is_behind).
    pub fn redrive(&self, selection: &DeadLetterSelection<'_>, now: Time) -> AdminResult<DeadLetterBatchResult> {
        if !self.engine.services.can_store() {
            return Err(Refusal::DiskFull.into());
        }
        let _one_at_a_time = self.engine.redriving.lock();
        let (letters, mut handled) = self.select(selection, now)?;
        let mut room = self.engine.services.space.claim();
        let cost = letters.iter().map(|letter| DiskSpace::cost_of(letter.message.size())).sum();
        if !room.grow(cost, SpacePurpose::Growth) {
            return Err(Refusal::DiskFull.into());
        }
        let _stored_and_removed_together = self.engine.services.log.hold();
        let mut returned = OffsetSet::default();
        for letter in letters {
            match self.send_back(&letter, now) {
                Ok((queue, offset)) => {
                    let redriven = Event::new(EventKind::Redriven).linked_to(queue.as_str(), offset);
                    self.txn(now, |_, txn| txn.note(redriven, [letter.offset]));
                    returned.insert(letter.offset);
                }
                Err(refusal) => (handled.skipped, handled.reason) = (handled.skipped + 1, Some(refusal.to_string())),
            }
        }
        handled.done = returned.len();
        handled.lsn = self.txn(now, |groups, txn| {
            groups.remove(returned.shared_with(&txn.contents.ledger.held), None, txn);
            txn.contents.applied
        });
        self.engine.services.counters.redriven.increment(handled.done);
        Ok(handled)
    }

    /// Removes a batch of this queue's dead letters for good. This blocks.
    pub fn discard(&self, selection: &DeadLetterSelection<'_>, now: Time) -> AdminResult<DeadLetterBatchResult> {
        self.discard_among(|ledger| &ledger.held, selection, now)
    }

    /// Like `discard`, for the dead letters that this queue keeps until they can be forwarded. Its other messages stay.
    pub fn discard_kept(&self, selection: &DeadLetterSelection<'_>, now: Time) -> AdminResult<DeadLetterBatchResult> {
        self.discard_among(|ledger| &ledger.kept, selection, now)
    }

    fn discard_among(
        &self,
        among: fn(&Ledger) -> &OffsetSet,
        selection: &DeadLetterSelection<'_>,
        now: Time,
    ) -> AdminResult<DeadLetterBatchResult> {
        let (letters, handled) = self.select(selection, now)?;
        let offsets: OffsetSet = letters.iter().map(|letter| letter.offset).collect();
        Ok(self.txn(now, |groups, txn| {
            let done =
                groups.remove(offsets.shared_with(among(&txn.contents.ledger)), Event::new(EventKind::Discarded), txn);
            txn.report_dropped(done, "discarded");
            DeadLetterBatchResult { done, lsn: txn.contents.applied, ..handled }
        }))
    }

    /// How many of the queue's messages `selection` includes, whatever their offsets, and the first within its offsets.
    /// This blocks, and reads the messages that have come since the last call.
    pub fn find_dead_letters(
        &self,
        selection: &DeadLetterSelection<'_>,
        now: Time,
    ) -> StorageResult<(u64, Option<Offset>)> {
        let found = match (selection.origin, selection.group) {
            (None, None) => self.txn(now, |_, txn| txn.contents.ledger.held.clone()),
            (origin, group) => self.ask_index(now, |index| index.matching(origin, group))?,
        };
        Ok((found.len(), found.first_from(selection.offsets.start).filter(|&first| first < selection.offsets.end)))
    }

    /// The groups that have a dead letter of this queue's message in its `.dlq`, and where.
    pub(super) fn dead_letters_of(&self, offset: Offset, now: Time) -> StorageResult<Vec<(String, Offset)>> {
        let (Some(dlq), mut found) = (self.dead_letter_queue(), Vec::new()) else { return Ok(Vec::new()) };
        for block in dlq.ask_index(now, |index| index.blocks_with(offset))? {
            dlq.read_each(block, now, |stored| {
                let letter = stored.message.dead_letter().filter(|it| it.offset == offset && it.queue == *self.name());
                found.extend(letter.map(|letter| (letter.group, stored.offset)));
            })?;
        }
        Ok(found)
    }

    /// Brings the index up to date first.
    fn ask_index<T>(&self, now: Time, ask: impl FnOnce(&DeadLetterIndex) -> T) -> StorageResult<T> {
        let (end, mut index) =
            (self.txn(now, |_, txn| txn.contents.ledger.next_offset), self.queue.dead_letter_index.lock());
        let index = index.get_or_insert_default();
        if index.next < end {
            index.next = self.read_each(index.next..end, now, |stored| {
                if let Some(letter) = stored.dead_letter() {
                    index.add(stored.offset, letter.queue, letter.group, letter.offset);
                }
            })?;
        }
        self.txn(now, |_, txn| index.retain(&txn.contents.ledger.held));
        Ok(ask(index))
    }

    /// Returns where it has stopped, which is before the messages that are not committed yet.
    fn read_each(
        &self,
        mut range: Range<Offset>,
        now: Time,
        mut take: impl FnMut(&StoredMessage),
    ) -> StorageResult<Offset> {
        loop {
            let page = self.browse(range.clone(), BATCH_MESSAGES, now)?;
            page.messages.iter().for_each(&mut take);
            if page.is_last {
                return Ok(page.next);
            }
            range.start = page.next;
        }
    }

    fn select(
        &self,
        selection: &DeadLetterSelection<'_>,
        now: Time,
    ) -> StorageResult<(Vec<StoredMessage>, DeadLetterBatchResult)> {
        let MessagePage { mut messages, next, is_last } =
            self.browse(selection.offsets.clone(), selection.limit.min(BATCH_MESSAGES), now)?;
        let handled = DeadLetterBatchResult {
            looked_at: messages.len(),
            next: (!is_last).then_some(next),
            ..DeadLetterBatchResult::default()
        };
        messages.retain(|letter| selection.includes(letter));
        Ok((messages, handled))
    }

    /// Stores a dead letter in its source queue, and returns where. It is for every group if none failed it, as when it
    /// expired.
    fn send_back(&self, stored: &StoredMessage, now: Time) -> Result<(QueueName, Offset), Refusal> {
        let (letter, original) = (&stored.message, stored.message.dead_letter().map(|origin| origin.offset));
        let (queue, group) = match (letter.dead_letter(), letter.deaths().into_iter().next()) {
            (Some(origin), _) => (origin.queue, Some(origin.group)),
            (None, Some(death)) => {
                let by_plain_consumer = matches!(death.reason, XDeathReason::Rejected | XDeathReason::DeliveryLimit);
                (death.queue, by_plain_consumer.then(|| DEFAULT_GROUP.to_owned()))
            }
            (None, None) => {
                return Err(Refusal::Conflict("it was published here, and has nowhere to go back to".into()));
            }
        };
        self.sibling(&queue)?.txn(now, |groups, txn| {
            let ledger = &txn.contents.ledger;
            if ledger.deleted {
                return Err(Refusal::NoSuchQueue(queue.as_str().into()));
            }
            let find = |id: &str| {
                let classic = ledger.find_shown(id).filter(|key| ledger.groups[key].mode == Mode::Classic);
                classic.ok_or_else(|| Refusal::Conflict(format!("the group {} no longer exists", QuotedText::from(id))))
            };
            let (group, offset) = (group.as_deref().map(find).transpose()?, ledger.next_offset);
            let mut messages = vec![restored(letter, &queue, group)];
            let mut admitted = Ok(());
            let note_refusal = |_, why| {
                if let LeftOut::Refused(refusal) = why {
                    admitted = Err(refusal);
                }
            };
            admit_messages(groups, &mut messages, txn, |_| false, note_refusal);
            store_messages(groups, messages, txn);
            admitted?;
            let (from, from_offset) = original.map_or((self.name(), stored.offset), |offset| (&queue, offset));
            let event = |kind| Event { group, ..Event::new(kind) };
            txn.note(event(EventKind::RedrivenFrom).linked_to(from.as_str(), from_offset), [offset]);
            txn.note(event(EventKind::Redriven).linked_to(queue.as_str(), offset), original);
            Ok((queue.clone(), offset))
        })
    }
}

/// The message as it was in its queue, without the delay, time to live, `dedup-id` and `cancel-id`, which have already
/// applied.
fn restored(letter: &Message, queue: &QueueName, group: Option<GroupNumber>) -> Message {
    // A dead-letter exchange replaced its route and its key.
    let death = letter.deaths().into_iter().next().filter(|death| death.queue == *queue);
    let route = death.as_ref().map(|it| ExchangeRoute { exchange: &it.exchange, routing_key: &it.routing_key });
    let key = route.map_or_else(|| letter.key().to_owned(), |route| route.key());
    let ordering_key = letter.dead_letter().and_then(|it| it.ordering_key);
    let notes = (letter.notes().filter(|note| {
        use MessageMetadata::{Death, DeathDetail, Priority};
        matches!(note, Priority(_) | Death(_) | DeathDetail(_))
    }))
    .chain(route.or(letter.route()).map(MessageMetadata::Route))
    .chain(ordering_key.as_deref().map(MessageMetadata::OrderingKey))
    .chain(group.map(MessageMetadata::OnlyFor));
    letter.with_notes(&key, notes)
}
