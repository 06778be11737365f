//! Reads a queue's messages without consuming them. It bypasses the block cache, so it evicts nothing that consumers
//! need.

use std::ops::Range;

use weir_model::{DeadLetterOrigin, DeathRecord, Message, Offset, QueueName, StartPosition, Time, UnixTime};

use super::QueueAdmin;
use crate::queue::{QueueTxn, resolve_start};
use crate::storage::{
    Block, BlockEntries, BodyIndex, BodyReader, MessageEntry, NeedsBlockRead, OffsetSet, StorageResult,
};

/// A page ends with the message that takes it past this.
const PAGE_BYTES: usize = 4 << 20;
/// How many messages are copied under the queue's lock at a time.
const TURN_MESSAGES: usize = 1024;
/// One report reads no more than this many pages for the lag of filtered stream groups. The next goes on from there.
const EXAMINED_PAGES: usize = 64;

#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub offset: Offset,
    pub stored_at: UnixTime,
    /// When its delay is over. None if it has none, or has been made due.
    pub deliver_at: Option<UnixTime>,
    pub message: Message,
}

/// Why a message is a dead letter, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterReport {
    /// As in `dead-letter-reason`, or in `x-death` if no group gave the message up.
    pub reason: &'static str,
    /// What the consumer said.
    pub detail: Option<String>,
    pub queue: QueueName,
    pub group: Option<String>,
    pub offset: Option<Offset>,
}

#[derive(Clone, Debug)]
pub struct MessagePage {
    pub messages: Vec<StoredMessage>,
    /// Where to go on from. At the end, that is where the next message to be committed will be.
    pub next: Offset,
    pub is_last: bool,
}

impl StoredMessage {
    pub fn dead_letter(&self) -> Option<DeadLetterReport> {
        if let Some(DeadLetterOrigin { queue, group, offset, cause, .. }) = self.message.dead_letter() {
            let (reason, group, offset) = (cause.reason(), Some(group), Some(offset));
            let detail = cause.detail().map(str::to_owned);
            return Some(DeadLetterReport { reason, detail, queue, group, offset });
        }
        let DeathRecord { reason, queue, .. } = self.message.deaths().into_iter().next()?;
        Some(DeadLetterReport { reason: reason.as_str(), detail: None, queue, group: None, offset: None })
    }
}

/// What comes next in a queue.
enum NextMessages {
    InMemory(BlockEntries),
    /// A block that must be read, and the offsets that are wanted from it.
    OnDisk(Block, OffsetSet, BodyReader),
    End(Offset),
}

impl NextMessages {
    fn first_of(range: Range<Offset>, most: usize, bodies: &BodyIndex, txn: &QueueTxn<'_>) -> Self {
        let (ledger, store, committed) = (&txn.contents.ledger, &txn.contents.store, txn.services.log.committed());
        let mut offsets = ledger.held.iter_from(range.start).take_while(|&offset| offset < range.end).peekable();
        let Some(&first) = offsets.peek() else { return Self::End(ledger.next_offset.min(range.end)) };
        if let Some(block) = store.stored_block_of(first).filter(|_| store.get(first).is_none()) {
            return Self::OnDisk(block, ledger.held.within(first..block.last.next().min(range.end)), bodies.reader());
        }
        let visible = |offset| Some((offset, store.get(offset).filter(|it| it.lsn <= committed)?.clone()));
        let messages: Vec<_> = offsets.take(most.min(TURN_MESSAGES)).map_while(visible).collect();
        if messages.is_empty() { Self::End(first) } else { Self::InMemory(messages) }
    }
}

impl QueueAdmin {
    /// The offset that a position stands for now. This blocks if it is a time.
    pub fn locate(&self, position: StartPosition, now: Time) -> StorageResult<Offset> {
        let resolved = self.txn(now, |_, txn| resolve_start(position, &txn.contents.ledger, &txn.services.clock, now));
        resolved.or_else(|time| self.first_stored_at(time, now))
    }

    /// Where the newest `count` messages start.
    pub fn start_of_newest(&self, count: u64, now: Time) -> Offset {
        self.txn(now, |_, txn| txn.contents.ledger.held.first_of_last(count).unwrap_or(txn.contents.ledger.next_offset))
    }

    /// Has the filters of stream groups examine some of the messages that they have not seen, and returns whether there
    /// were any. This blocks.
    pub(super) fn examine_backlog(&self, first: Option<Offset>, now: Time) -> bool {
        let mut next = first;
        for _ in 0..EXAMINED_PAGES {
            let Some(start) = next else { break };
            let Ok(page) = self.browse(start..Offset(u64::MAX), TURN_MESSAGES, now) else { break };
            next = self.txn(now, |groups, _| {
                groups.examine(start..page.next, page.messages.iter().map(|it| (it.offset, it.message.key())));
                groups.first_unexamined().filter(|_| !page.is_last)
            });
        }
        first.is_some()
    }

    /// The first offset from which every message was stored at `time` or later. This blocks.
    pub(super) fn first_stored_at(&self, time: Time, now: Time) -> StorageResult<Offset> {
        let _segments_stay = self.engine.files.segment_gate.read();
        let located = self.txn(now, |_, txn| {
            let store = &txn.contents.store;
            store.first_at(time).or_else(|NeedsBlockRead(first)| store.stored_block_of(first).map_or(Ok(first), Err))
        });
        located.or_else(|block| {
            let entries = block.read(self.engine.files.of(&self.queue).0)?;
            Ok(entries.iter().find(|(_, item)| item.at() >= time).map_or(block.last.next(), |entry| entry.0))
        })
    }

    /// At most `limit` of the committed messages in `range`, and fewer if they are large. This blocks.
    pub fn browse(&self, range: Range<Offset>, limit: usize, now: Time) -> StorageResult<MessagePage> {
        let (mut page, mut bytes) = (MessagePage { messages: Vec::new(), next: range.start, is_last: false }, 0);
        loop {
            // One more than fits shows whether the page is the last.
            let most = (limit - page.messages.len()).saturating_add(1);
            let entries = match self.read(page.next..range.end, most, now)? {
                Ok(entries) => entries,
                Err(end) => return Ok(MessagePage { next: end, is_last: true, ..page }),
            };
            for (offset, stored) in entries {
                if page.messages.len() == limit || bytes >= PAGE_BYTES {
                    return Ok(MessagePage { next: offset, ..page });
                }
                (page.next, bytes) = (offset.next(), bytes + stored.message.size());
                page.messages.push(self.describe(offset, stored, now));
            }
        }
    }

    pub(super) fn describe(
        &self,
        offset: Offset,
        MessageEntry { message, at, .. }: MessageEntry,
        now: Time,
    ) -> StoredMessage {
        let clock = &self.engine.services.clock;
        // Most messages have no delay, and need no lock.
        let due = clock.due(&message).and_then(|_| self.txn(now, |_, txn| txn.delay_end(offset, &message)));
        StoredMessage {
            offset,
            stored_at: clock.system_time(at),
            deliver_at: due.map(|due| clock.system_time(due)),
            message,
        }
    }

    pub(super) fn stored(&self, offset: Offset, now: Time) -> StorageResult<Option<MessageEntry>> {
        Ok(self.read(offset..offset.next(), 1, now)?.ok().and_then(|mut entries| entries.pop()).map(|entry| entry.1))
    }

    /// Some of the first messages in `range`, or else where they end.
    fn read(&self, range: Range<Offset>, most: usize, now: Time) -> StorageResult<Result<BlockEntries, Offset>> {
        let (disk, bodies) = self.engine.files.of(&self.queue);
        let _segments_stay = self.engine.files.segment_gate.read();
        Ok(match self.txn(now, |_, txn| NextMessages::first_of(range, most, bodies, txn)) {
            NextMessages::InMemory(entries) => Ok(entries),
            NextMessages::OnDisk(block, wanted, bodies) => {
                let wanted = wanted.iter().take(most).collect();
                let entries = bodies.read_first(disk, &block.read(disk)?, &wanted, PAGE_BYTES as u64)?.into_iter();
                // The messages are copied, since a few from each of many blocks would keep all those blocks in memory.
                Ok(entries.map(|(offset, entry)| (offset, entry.detached())).collect())
            }
            NextMessages::End(end) => Err(end),
        })
    }
}
