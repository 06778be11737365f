//! A connection's publishes, gathered so that each queue is locked once per batch.

mod cancels;
mod copies;
mod places;
mod room;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::{mem, vec};

use rustc_hash::FxHashMap;
use weir_model::{
    Content, GroupCommand, MemoryLevel, Message, MessageTags, OptionSpelling, PublishAction, PublishOptions,
    PublishReceipt, PublishTarget, QueueCommand, Refusal, Time, Value,
};

use self::cancels::BatchCancels;
use self::copies::FanOut;
use self::places::{OffsetCallback, Placement, Receipts};
use super::{EngineState, QueueRef};
use crate::namespace::Namespace;
use crate::queue::{LeftOut, Queue, QueueServices, admit_messages, miss_messages, run_commands, store_messages};
use crate::storage::{
    Lsn, MessageBytes, PublisherAllowance, QueueNumber, SpaceClaim, SpacePurpose, SpillShare, tail_bytes_of,
};

/// A publisher [pauses](QueuePublisher::must_pause) once its batch has this many copies beyond one for each publish.
const PAUSE_AT_COPIES: usize = 16_384;
/// A transaction cannot pause, so its publishes are refused from here on.
const MAX_COPIES: usize = 500_000;

/// Each publish's token and result, in order.
pub type PublishResults<T> = vec::IntoIter<(T, Result<(), Refusal>)>;

/// `T` is whatever the protocol needs in order to confirm a publish, such as a packet id.
pub struct QueuePublisher<T> {
    engine: Arc<EngineState>,
    host: Namespace,
    waker: Waker,
    client: Box<str>,
    results: Vec<(T, Result<(), Refusal>)>,
    receipts: Receipts,
    flushed_receipts: Vec<(usize, PublishReceipt)>,
    batches: Vec<QueueBatch>,
    batch_of: FxHashMap<QueueNumber, usize>,
    /// The batch that an address last led to.
    latest: usize,
    /// The record of the last stored message, until `is_blocked` has found that the publisher may go on.
    last_stored: Option<Lsn>,
    last_is_stored: bool,
    /// Whether sessions [miss](Self::skip_backlogs) the last publish.
    last_skips_backlogs: bool,
    fan_out: FanOut,
    /// The last batch had so many that it must commit before the publisher goes on.
    is_paused: bool,
    /// The memory that the batch adds to the queues, and what earlier ones have added since `is_blocked` was asked.
    added_bytes: u64,
    allowance: PublisherAllowance,
    spill_share: SpillShare,
    /// The indexes of the results that are [exempt from limits](Self::exempt_from_limits), in order.
    exempt: Vec<usize>,
    /// The disk space for the batch.
    claim: SpaceClaim,
    purpose: SpacePurpose,
    /// The disk space that the last publish needs and has not claimed. `credit` is space that was claimed ahead.
    last_cost: u64,
    credit: u64,
}

/// What goes to one queue.
struct QueueBatch {
    queue: Arc<Queue>,
    /// Held while the batch is open, so that the queue can count its open batches.
    open: Arc<()>,
    messages: Vec<Message>,
    /// How many of the messages have been measured, and their total size.
    measured: (usize, MessageBytes),
    /// The index of each message's result.
    results: Vec<usize>,
    /// The commands, each with the index of its result.
    commands: Vec<(usize, GroupCommand)>,
    cancels: BatchCancels,
    /// How many publishes a backlog misses for a full disk.
    missed: u64,
    /// Each with the number of the batch's messages that come before it.
    offset_requests: Vec<(usize, OffsetCallback)>,
}

impl<T> QueuePublisher<T> {
    pub(crate) fn new(engine: Arc<EngineState>, host: Namespace, waker: Waker, client: &str) -> Self {
        Self {
            claim: engine.services.space.claim(),
            purpose: SpacePurpose::Growth,
            last_cost: 0,
            credit: 0,
            engine,
            host,
            waker,
            client: client.into(),
            results: Vec::new(),
            receipts: Receipts::default(),
            flushed_receipts: Vec::new(),
            batches: Vec::new(),
            batch_of: FxHashMap::default(),
            latest: 0,
            last_stored: None,
            last_is_stored: false,
            last_skips_backlogs: false,
            fan_out: FanOut::default(),
            is_paused: false,
            added_bytes: 0,
            allowance: PublisherAllowance::default(),
            spill_share: SpillShare::default(),
            exempt: Vec::new(),
        }
    }

    /// Adds a message or a command to the batch. `address` is a `$queue/` address or a plain queue name.
    ///
    /// `headers` are the publisher's own properties, which may hold its options.
    pub fn push<'a>(
        &mut self,
        address: &str,
        content: Content<'_>,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        token: T,
        now: Time,
    ) {
        self.push_result(Ok(()), token);
        let result = PublishTarget::parse(address).and_then(|target| {
            let spelling = match target.action {
                PublishAction::Command(verb) => {
                    let command = QueueCommand::parse(verb, target.queue, headers)?;
                    let batch = self.batch_for(target, now)?;
                    let (batch, result) = (&mut self.batches[batch], self.results.len() - 1);
                    match command {
                        QueueCommand::Group(command) => batch.commands.push((result, command)),
                        QueueCommand::Cancel(command) => batch.cancels.add(result, command, batch.messages.len()),
                    }
                    return Ok(());
                }
                PublishAction::Store(_) => OptionSpelling::Any,
                PublishAction::StorePlain => OptionSpelling::Prefixed,
            };
            let options = &PublishOptions::parse(headers, spelling, now, self.engine.services.clock.system_time(now))?;
            self.add_message(target, Content { options, ..content }, now)
        });
        self.refuse_last_on_error(result);
    }

    /// Makes the last publish store `message` in `queue` as well. It is refused if any part of it is.
    pub fn also_store_in(&mut self, message: Message, queue: &QueueRef) {
        let content = Content::new(message.format(), message.properties(), message.body());
        let result = self.engine.services.limits.check_content(content).and_then(|()| {
            let batch = self.batch_of(&queue.0);
            self.add_to_batch(batch, message)
        });
        self.refuse_last_on_error(result);
    }

    /// Makes the last publish store an ordinary one in each queue whose `topics` match it as well.
    pub fn also_store_by_topic(&mut self, topic: &str, content: Content<'_>, now: Time) {
        let queues = self.engine.topic_queues.storing(topic);
        let result =
            queues.iter().try_for_each(|queue| self.add_message(PublishTarget::topic(queue, topic)?, content, now));
        self.refuse_last_on_error(result);
    }

    /// Adds a result that the protocol decided by itself, so that it comes out in order with the others.
    pub fn push_result(&mut self, result: Result<(), Refusal>, token: T) {
        self.claim_for_last();
        self.results.push((token, result));
        self.last_skips_backlogs = false;
        self.last_is_stored = false;
        self.fan_out.start_publish();
    }

    /// Makes `refusal` the result of the last publish, and reports it.
    pub fn refuse(&mut self, refusal: Refusal) {
        self.refuse_last_on_error(Err(refusal));
    }

    /// Whether the last publish goes to any queue.
    pub fn last_is_stored(&self) -> bool {
        self.last_is_stored
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// Whether the client's next publish has to wait, even one that has been read already. The publishes in a single
    /// read could fill memory with copies otherwise. Flush, and ask again when the waker is woken.
    #[inline]
    pub fn must_pause(&mut self) -> bool {
        self.is_paused = self.is_paused && self.is_blocked();
        self.is_paused || self.fan_out.further_copies >= PAUSE_AT_COPIES
    }

    /// Carries out the batch. Returns each result in order, and what must commit before the client hears them.
    pub fn flush(&mut self, now: Time) -> (Lsn, PublishResults<T>) {
        self.claim_for_last();
        self.batch_of = FxHashMap::default();
        let (exempt, fan_out) = (mem::take(&mut self.exempt), mem::take(&mut self.fan_out));
        if fan_out.further_copies >= PAUSE_AT_COPIES {
            self.is_paused = true;
            self.waker.wake_by_ref();
        }
        let (mut last, mut batches) = (Lsn::default(), mem::take(&mut self.batches).into_iter());
        while batches.len() > 0 {
            // A shared payload is written once in each batch of the log that has it.
            let _one_batch = (fan_out.further_copies > 0).then(|| self.engine.services.log.hold());
            for batch in batches.by_ref().take(fan_out.queues_per_hold()) {
                last = last.max(self.carry_out(batch, &exempt, now));
            }
        }
        self.claim.release();
        self.credit = 0;
        self.flushed_receipts = self.receipts.finish(|result| self.results[result].1.is_ok());
        (last, mem::take(&mut self.results).into_iter())
    }

    /// Returns the last record that the queue reflects.
    fn carry_out(&mut self, batch: QueueBatch, exempt: &[usize], now: Time) -> Lsn {
        let QueueBatch { queue, open, mut messages, results, commands, mut cancels, missed, offset_requests, .. } =
            batch;
        let (stores, mut refused) = (!messages.is_empty() || missed > 0, Vec::new());
        let backlog = queue.spill_bytes.load(Relaxed);
        let applied = self.engine.transact(&queue, now, |groups, txn| {
            // A cancel is logged in several records. After a crash its repeat must find all of them, or none.
            let _one_batch = (!cancels.is_empty()).then(|| self.engine.services.log.hold());
            run_commands(groups, commands, txn, |index, refusal| refused.push((index, refusal)));
            cancels.begin(groups, txn);
            let mut left_out = Vec::new();
            if stores {
                miss_messages(missed, txn);
                let is_exempt = |index: usize| exempt.binary_search(&results[index]).is_ok();
                admit_messages(groups, &mut messages, txn, is_exempt, |index, why| left_out.push((index, why)));
            }
            let placement = Placement { first: txn.contents.ledger.next_offset, left_out };
            offset_requests.into_iter().for_each(|(earlier, callback)| callback(placement.offset_after(earlier)));
            if stores {
                store_messages(groups, messages, txn);
            }
            if self.receipts.are_asked() && !queue.is_backlog && !txn.contents.ledger.deleted {
                for (index, &result) in results.iter().enumerate() {
                    self.receipts.give(result, || placement.receipt(index, txn));
                }
            }
            for (result, outcome) in cancels.finish(&placement, groups, txn) {
                match outcome {
                    Ok(outcome) => self.receipts.give(result, || Some(PublishReceipt::Cancelled(outcome))),
                    Err(refusal) => refused.push((result, refusal)),
                }
            }
            refused.extend(placement.left_out.into_iter().filter_map(|(index, why)| match why {
                LeftOut::Refused(refusal) => Some((results[index], refusal)),
                LeftOut::Repeat(_) => None,
            }));
            txn.contents.applied
        });
        drop(open);
        if stores && !queue.is_logged {
            let added = queue.spill_bytes.load(Relaxed).saturating_sub(backlog);
            self.engine.services.spill.add_to(&mut self.spill_share, added);
        }
        for (index, refusal) in refused {
            refusal.report_publish(&self.client);
            self.results[index].1 = Err(refusal);
        }
        self.last_stored = self.last_stored.max((stores && queue.is_logged).then_some(applied));
        applied
    }

    /// Forgets the batch. Nothing of it is stored, and it has no results.
    pub fn abandon(&mut self) {
        (self.results, self.batches, self.exempt) = (Vec::new(), Vec::new(), Vec::new());
        self.batch_of = FxHashMap::default();
        (self.last_cost, self.credit, self.fan_out) = (0, 0, FanOut::default());
        self.receipts = Receipts::default();
        self.claim.release();
    }

    /// Whether storage is behind and this publisher has just added to it. If so, stop reading its input until the waker
    /// is woken.
    pub fn is_blocked(&mut self) -> bool {
        if self.engine.services.spill.blocks(&self.spill_share, &self.waker) {
            return true;
        }
        let Some(lsn) = self.last_stored else { return false };
        let QueueServices { log, pressure, .. } = &*self.engine.services;
        if lsn > log.committed() && (self.is_paused || log.is_backlogged()) {
            log.wake_at(lsn, &self.waker);
        } else if pressure.grants(mem::take(&mut self.added_bytes), &mut self.allowance)
            || !self.engine.services.can_store()
            || !pressure.blocks(&self.waker)
        {
            self.last_stored = None;
        }
        self.last_stored.is_some()
    }

    /// Makes a refusal the result of the last publish.
    fn refuse_last_on_error(&mut self, result: Result<(), Refusal>) {
        if let (Err(refusal), Some((_, last @ Ok(())))) = (result, self.results.last_mut()) {
            if !matches!(refusal, Refusal::Unroutable(_)) {
                refusal.report_publish(&self.client);
            }
            *last = Err(refusal);
        }
    }

    fn add_message(&mut self, target: PublishTarget<'_>, mut content: Content<'_>, now: Time) -> Result<(), Refusal> {
        self.engine.services.limits.check_content(content)?;
        let batch = self.batch_for(target, now)?;
        if self.batches[batch].queue.is_own_dead_letter_queue() {
            (content.time_to_live, content.options) = (None, &PublishOptions::NONE);
        }
        let message = match (target.action, self.fan_out.shared()) {
            // All copies of a publish have the same content.
            (PublishAction::Store(key), Some(shared)) => shared.with_envelope(key, content),
            (PublishAction::Store(key), _) => Message::new(key, content),
            _ => Message::plain(content),
        };
        self.add_to_batch(batch, message)
    }

    fn add_to_batch(&mut self, batch: usize, mut message: Message) -> Result<(), Refusal> {
        if self.last_skips_backlogs && self.batches[batch].queue.is_backlog {
            self.batches[batch].missed += 1;
            // The confirm waits until the gap is on disk.
            self.last_is_stored = true;
            return Ok(());
        }
        if !self.is_last_exempt() {
            self.check_space(&self.batches[batch].queue)?;
            // A fairness key or a cancel id takes some memory for as long as its message waits.
            if message.tags() != MessageTags::NONE {
                self.engine.services.memory.last_level().refuse_from(MemoryLevel::Full)?;
            }
        }
        if self.fan_out.is_first_copy() {
            self.check_copies()?;
            self.fan_out.add_first(batch);
            self.added_bytes += message.size() as u64;
        } else {
            message = self.fan_out.add_further(message, |first| self.batches[first].messages.last_mut());
            self.added_bytes += tail_bytes_of(&message);
        }
        let batch = &mut self.batches[batch];
        if batch.queue.is_logged {
            self.last_cost += self.fan_out.disk_cost_of(&message);
        }
        batch.results.push(self.results.len() - 1);
        batch.messages.push(message);
        self.last_is_stored = true;
        Ok(())
    }

    /// A run of publishes to one queue looks it up once.
    fn batch_for(&mut self, target: PublishTarget<'_>, now: Time) -> Result<usize, Refusal> {
        let is_target = |batch: &QueueBatch| batch.queue.name.as_str() == target.queue && batch.queue.host == self.host;
        if self.batches.get(self.latest).is_some_and(is_target) {
            return Ok(self.latest);
        }
        let (catalog, host) = (&self.engine.catalog, &self.host);
        let queue = match target.action {
            PublishAction::Store(_) => catalog.find_or_auto_create(host, target.queue, now)?,
            PublishAction::StorePlain => {
                catalog.find(host, target.queue).map_err(|_| Refusal::Unroutable(target.queue.into()))?
            }
            PublishAction::Command(_) => catalog.find(host, target.queue)?,
        };
        self.latest = self.batch_of(&queue);
        Ok(self.latest)
    }

    fn batch_of(&mut self, queue: &Arc<Queue>) -> usize {
        *self.batch_of.entry(queue.key).or_insert_with(|| {
            self.batches.push(QueueBatch {
                queue: queue.clone(),
                open: queue.open_batches.clone(),
                messages: Vec::new(),
                measured: (0, MessageBytes::default()),
                results: Vec::new(),
                commands: Vec::new(),
                cancels: BatchCancels::default(),
                missed: 0,
                offset_requests: Vec::new(),
            });
            self.batches.len() - 1
        })
    }
}
