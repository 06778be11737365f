//! Where one queue's messages are: recent ones in memory, the rest in blocks that are read back on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use weir_model::{Message, MessageTags, Offset, Time};

use super::deadlines::ImminentDelays;
use super::sealed::index_of;
use super::tags::tags_at;
use super::tail::MemoryTail;
use super::{Block, BlockEntries, BlockTags, DeadlineKind, Deadlines, Lsn, MessageBytes, OffsetSet};

#[derive(Clone, Debug)]
pub(crate) struct MessageEntry {
    pub message: Message,
    /// When the message was stored, which is never earlier than for the message before.
    pub at: Time,
    /// The record that stored it, which must commit before it is delivered. Zero if it came from a block.
    pub lsn: Lsn,
}

impl MessageEntry {
    /// A copy that keeps no block in memory.
    pub(crate) fn detached(&self) -> Self {
        Self { message: self.message.detached(), ..*self }
    }

    /// Since when it has been waiting: a delay that is over does not count.
    pub(crate) fn due_since(&self, now: Time) -> Time {
        self.message.not_before().filter(|&due| due <= now).map_or(self.at, |due| due.max(self.at))
    }
}

/// The block that holds this offset must be read first.
pub(crate) struct NeedsBlockRead(pub Offset);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TagsRequest {
    Sent,
    /// The loader will try again.
    Failed,
}

/// Locates a queue's messages. It does not know which are still held, so ask only for those that the ledger holds.
#[derive(Default)]
pub(crate) struct MessageStore {
    tail: MemoryTail,
    blocks: Vec<Block>,
    /// The stored blocks that have been [split](Self::split), by their places. `blocks` has their parts instead.
    whole_blocks: BTreeMap<(u64, u64), Block>,
    /// The part of the blocks' bytes that sharing bodies with other queues saves, from 0 to 1.
    shared_saving: f64,
    /// Blocks that were read back, by their first offset. No two overlap.
    cached: BTreeMap<Offset, Vec<(Offset, MessageEntry)>>,
    /// The offsets that the loader has been asked for, one for each block.
    requested: BTreeSet<Offset>,
    /// The tags of one block and its offsets, for the transaction in which a loader has brought them.
    pub loaded_tags: Option<Box<(RangeInclusive<Offset>, BlockTags)>>,
    /// The offsets whose blocks' tags the loader has been asked for.
    pub tags_requests: BTreeMap<Offset, TagsRequest>,
    has_new_garbage: bool,
    block_sizes: BlockSizes,
    oldest_time: Time,
    tail_deadlines: Deadlines,
    /// Of the tail and all blocks together.
    deadlines: Deadlines,
    pub imminent: ImminentDelays,
}

/// The bytes still held in each block. Only a queue with a limit on bytes asks, so they are computed on demand.
#[derive(Default)]
struct BlockSizes {
    /// Empty until asked, and again whenever the blocks change.
    sizes: Vec<MessageBytes>,
    total: MessageBytes,
    /// The blocks that touch this range must be measured again.
    stale: Option<RangeInclusive<Offset>>,
}

impl BlockSizes {
    fn invalidate(&mut self, range: RangeInclusive<Offset>) {
        let (first, last) = self.stale.take().unwrap_or(range.clone()).into_inner();
        self.stale = Some(first.min(*range.start())..=last.max(*range.end()));
    }
}

impl MessageStore {
    pub(crate) fn new(blocks: Vec<Block>, next_offset: Offset) -> Self {
        let mut store = Self { blocks, tail: MemoryTail::starting_at(next_offset), ..Self::default() };
        store.gather_deadlines();
        store
    }

    pub(crate) fn push(&mut self, offset: Offset, stored: MessageEntry, mut deadlines: Deadlines) {
        if deadlines != Deadlines::default() {
            deadlines[DeadlineKind::DelayEnd].take_if(|&mut due| self.imminent.offer(due, offset, stored.at));
            self.tail_deadlines = self.tail_deadlines.merged(deadlines);
            self.deadlines = self.deadlines.merged(deadlines);
        }
        self.tail.push(stored);
    }

    /// The next deadline of a kind, apart from the [imminent](Self::imminent) ones.
    pub(crate) fn next(&self, kind: DeadlineKind) -> Option<Time> {
        self.deadlines[kind]
    }

    /// Calls `visit` with every message in the tail, and in each block, that has a deadline of this kind by `time`. It
    /// returns the deadline that the message keeps, which for a block counts as no earlier than `cold_again`.
    /// It stops at the first such block that is not in memory, so that messages due together keep their order.
    pub(crate) fn visit(
        &mut self,
        kind: DeadlineKind,
        time: Time,
        cold_again: Time,
        mut visit: impl FnMut(Offset, &MessageEntry) -> Option<Time>,
    ) -> Result<(), NeedsBlockRead> {
        let (is_due, mut result) = (|deadlines: Deadlines| deadlines[kind].is_some_and(|due| due <= time), Ok(()));
        if !is_due(self.deadlines) {
            return result;
        }
        for index in 0..self.blocks.len() {
            let block = &self.blocks[index];
            match is_due(block.deadlines).then(|| self.entries_of(block)) {
                Some(Some(entries)) => {
                    let next = entries.iter().filter_map(|(offset, stored)| visit(*offset, stored)).min();
                    self.blocks[index].deadlines[kind] = next.map(|next| next.max(cold_again));
                }
                Some(None) => {
                    result = Err(NeedsBlockRead(block.first));
                    break;
                }
                None => {}
            }
        }
        if result.is_ok() && is_due(self.tail_deadlines) {
            self.tail_deadlines[kind] = self.tail.iter().filter_map(|(offset, stored)| visit(offset, stored)).min();
        }
        self.gather_deadlines();
        result
    }

    /// Brings the deadlines forward, so that every message is looked at no later than `ttl` after it was stored.
    pub(crate) fn expire_within(&mut self, ttl: Duration) {
        let by = |stored: Time| Deadlines([Some(stored + ttl), None]);
        self.blocks.iter_mut().for_each(|block| block.deadlines = block.deadlines.merged(by(block.oldest)));
        if let Some((_, oldest)) = self.tail.iter().next() {
            self.tail_deadlines = self.tail_deadlines.merged(by(oldest.at));
        }
        self.gather_deadlines();
    }

    fn gather_deadlines(&mut self) {
        self.deadlines = self.blocks.iter().map(|block| block.deadlines).fold(self.tail_deadlines, Deadlines::merged);
    }

    /// A message in memory, for the caller to keep. One from a block is copied, or it would keep the whole block in
    /// memory.
    pub(crate) fn keep(&self, offset: Offset) -> Option<MessageEntry> {
        let stored = self.get(offset)?;
        Some(if offset < self.tail.start() { stored.detached() } else { stored.clone() })
    }

    pub(crate) fn release(&mut self, offset: Offset) {
        if offset >= self.tail.start() {
            self.tail.release(offset);
        } else {
            self.release_cold(offset..=offset);
        }
    }

    /// Releases many messages, in a time that does not depend on how many of them are on disk.
    pub(crate) fn release_all(&mut self, offsets: &OffsetSet) {
        if let Some((first, last)) = offsets.first().filter(|&first| first < self.tail.start()).zip(offsets.last()) {
            self.release_cold(first..=last);
        }
        offsets.iter_from(self.tail.start()).for_each(|offset| self.tail.release(offset));
    }

    fn release_cold(&mut self, range: RangeInclusive<Offset>) {
        self.has_new_garbage = true;
        self.block_sizes.invalidate(range);
    }

    /// The message, if it is in memory.
    pub(crate) fn get(&self, offset: Offset) -> Option<&MessageEntry> {
        if offset >= self.tail.start() {
            return self.tail.get(offset);
        }
        let (_, entries) = self.cached.range(..=offset).next_back()?;
        index_of(entries, offset).map(|index| &entries[index].1)
    }

    /// The request for the tags of the block with `offset`, if there is one.
    pub(crate) fn tags_request(&self, offset: Offset) -> Option<TagsRequest> {
        let block = self.stored_block_of(offset).map_or(offset..=offset, |block| block.offsets());
        self.tags_requests.range(block).next().map(|(_, &request)| request)
    }

    /// A message's tags, if they are in memory.
    pub(crate) fn tags_of(&self, offset: Offset) -> Option<MessageTags> {
        let loaded = self.loaded_tags.as_deref().filter(|(offsets, _)| offsets.contains(&offset));
        loaded.map(|(_, all)| tags_at(all, offset)).or_else(|| Some(self.get(offset)?.message.tags()))
    }

    /// The first offset from which every message was stored at `time` or later. It takes at most one block to tell.
    pub(crate) fn first_at(&self, time: Time) -> Result<Offset, NeedsBlockRead> {
        let Some(block) = self.blocks.get(self.blocks.partition_point(|block| block.newest < time)) else {
            return Ok(self.tail.first_at(time));
        };
        if block.oldest >= time {
            return Ok(block.first);
        }
        // Only a part of the block may be read, so ask for where the time is likely to be.
        let part = time.since(block.oldest).div_duration_f64(block.newest.since(block.oldest));
        let likely = Offset(block.first.0 + ((block.last.0 - block.first.0) as f64 * part) as u64).min(block.last);
        let entries = self.entries_of(block).ok_or(NeedsBlockRead(likely))?;
        Ok(entries[entries.partition_point(|(_, stored)| stored.at < time)].0)
    }

    /// A time at or before which the oldest held message was stored. It is exact once the message has been in memory,
    /// so its block is not read again and again for the sake of earlier ones that are gone.
    pub(crate) fn stored_no_sooner(&mut self, oldest: Offset) -> Option<Time> {
        let known = self.get(oldest).map(|stored| stored.at).or_else(|| Some(self.block_of(oldest)?.oldest))?;
        self.oldest_time = self.oldest_time.max(known);
        Some(self.oldest_time)
    }

    /// A held message's bytes, by its block's average if it is not in memory.
    pub(crate) fn size_of_message(&self, offset: Offset) -> Option<MessageBytes> {
        let average = || self.block_of(offset).map(|block| block.size.share(1, block.messages.into()));
        self.get(offset).map(|stored| MessageBytes::of(&stored.message)).or_else(average)
    }

    /// The bytes held. A block that is partly released and not in memory counts by its messages' average size.
    pub(crate) fn size_of_held(&mut self, held: &OffsetSet) -> MessageBytes {
        if self.block_sizes.sizes.is_empty() {
            self.block_sizes.sizes.resize(self.blocks.len(), MessageBytes::default());
            self.block_sizes.invalidate(Offset(0)..=self.tail.start());
        }
        if let Some(stale) = self.block_sizes.stale.take() {
            let first = self.block_index(*stale.start());
            for index in first..self.blocks.partition_point(|block| block.first <= *stale.end()) {
                let size = self.size_in_block(&self.blocks[index], held);
                self.block_sizes.total =
                    self.block_sizes.total + size - mem::replace(&mut self.block_sizes.sizes[index], size);
            }
        }
        self.block_sizes.total + self.tail.size()
    }

    /// The disk space that the held messages take, with this queue's share of the bodies that others hold too.
    pub(crate) fn disk_bytes(&mut self, held: &OffsetSet) -> u64 {
        let in_blocks = (self.size_of_held(held) - self.tail.size()).whole;
        let share_of = |(_, stored): (_, &MessageEntry)| {
            (stored.message.size() / stored.message.original().map_or(1, Arc::strong_count)) as u64
        };
        (in_blocks as f64 * (1.0 - self.shared_saving)) as u64 + self.tail.iter().map(share_of).sum::<u64>()
    }

    /// Where the held messages from `first` on reach `bytes`. It reads no block, and takes the messages in one to be
    /// of equal size.
    pub(crate) fn end_of_about(&self, mut bytes: u64, first: Offset, held: &OffsetSet) -> Offset {
        let mut end = first;
        while bytes > 0
            && let Some(offset) = held.first_from(end)
        {
            let rest_of_block = self.block_of(offset).map(|block| {
                (block.size.share(held.count_in(offset..=block.last), block.messages.into()).whole, block.last)
            });
            let one = || (self.size_of_message(offset).unwrap_or_default().whole, offset);
            let (size, last) = rest_of_block.filter(|&(size, _)| size <= bytes).unwrap_or_else(one);
            (bytes, end) = (bytes.saturating_sub(size), last.next());
        }
        end
    }

    pub(crate) fn size_in_block(&self, block: &Block, held: &OffsetSet) -> MessageBytes {
        let (part, all) = (held.count_in(block.offsets()), block.messages.into());
        match self.entries_of(block) {
            Some(entries) if 0 < part && part < all => {
                let entries = entries.iter().filter(|(offset, _)| held.contains(*offset));
                entries.map(|(_, it)| MessageBytes::of(&it.message)).sum()
            }
            _ => block.size.share(part, all),
        }
    }

    /// The memory that the tail takes, without shared payloads.
    pub(crate) fn tail_bytes(&self) -> u64 {
        self.tail.memory_bytes()
    }

    /// The memory that the tail takes, with shared payloads counted in full.
    pub(crate) fn tail_bytes_with_shared(&self) -> u64 {
        self.tail.unshared_memory_bytes()
    }

    /// The originals of the tail's shared messages.
    pub(crate) fn tail_originals(&self) -> impl Iterator<Item = &Arc<Message>> {
        self.tail.iter().filter_map(|(_, stored)| stored.message.original())
    }

    /// Notes how many of the bytes that are held in blocks take no disk space, because their bodies are shared.
    pub(crate) fn note_shared_saving(&mut self, saved_bytes: u64, held: &OffsetSet) {
        self.shared_saving = 0.0;
        if saved_bytes > 0 {
            let in_blocks = self.size_of_held(held) - self.tail.size();
            self.shared_saving = (saved_bytes as f64 / in_blocks.whole as f64).min(1.0);
        }
    }

    /// Whether a message in a block has been released since this was last asked.
    pub(crate) fn take_garbage_flag(&mut self) -> bool {
        mem::take(&mut self.has_new_garbage)
    }

    pub(crate) fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub(crate) fn block_of(&self, offset: Offset) -> Option<Block> {
        self.blocks.get(self.block_index(offset)).filter(|block| block.first <= offset).copied()
    }

    /// The block to read for `offset`. It has more than [`block_of`](Self::block_of) says if it has been split.
    pub(crate) fn stored_block_of(&self, offset: Offset) -> Option<Block> {
        self.block_of(offset).map(|part| *self.whole_blocks.get(&part.place()).unwrap_or(&part))
    }

    /// Replaces the block with `offset` by its `parts`, which are in order and have all that is held in it. This makes
    /// the index as fine as what a loader has read. It lasts until the next checkpoint.
    pub(crate) fn split(&mut self, offset: Offset, parts: Vec<Block>) {
        let index = self.block_index(offset);
        self.whole_blocks.entry(self.blocks[index].place()).or_insert(self.blocks[index]);
        self.blocks.splice(index..=index, parts);
        self.block_sizes = BlockSizes::default();
        self.gather_deadlines();
    }

    fn block_index(&self, offset: Offset) -> usize {
        self.blocks.partition_point(|block| block.last < offset)
    }

    fn entries_of(&self, block: &Block) -> Option<&[(Offset, MessageEntry)]> {
        let entries = self.cached.get(&block.first)?;
        (entries.last()?.0 == block.last).then_some(entries)
    }

    /// Notes that the block with `offset` is wanted. Returns the offset, unless the block has been asked for already.
    pub(crate) fn request(&mut self, offset: Offset) -> Option<Offset> {
        // Reading a block again that lacks the message would go on for ever.
        let is_futile = |block: &Block| self.entries_of(block).is_some() && self.get(offset).is_none();
        self.block_of(offset)
            .filter(|block| !is_futile(block) && self.requested.range(block.offsets()).next().is_none())?;
        self.requested.insert(offset);
        Some(offset)
    }

    /// Ends a [`request`](Self::request) with what was read, which is nothing if the block has gone meanwhile.
    pub(crate) fn fulfil(&mut self, request: Offset, entries: Vec<(Offset, MessageEntry)>) {
        self.requested.remove(&request);
        if let (Some(&(first, _)), Some(&(last, _))) = (entries.first(), entries.last()) {
            // Blocks may have been merged or split since the cached ones were read.
            let from = self.cached.range(..first).next_back().map_or(first, |(&earlier, _)| earlier);
            let overlaps = |_: &_, other: &mut BlockEntries| other.last().is_some_and(|(end, _)| *end >= first);
            self.cached.extract_if(from..=last, overlaps).for_each(drop);
            self.cached.insert(first, entries);
            self.block_sizes.invalidate(first..=last);
        }
    }

    pub(crate) fn evict(&mut self, first: Offset) {
        self.cached.remove(&first);
    }

    /// The index, and copies of the messages that are in no block yet.
    pub(crate) fn snapshot(&self) -> (Vec<Block>, BlockEntries) {
        (self.stored_blocks(), self.tail.iter().map(|(offset, stored)| (offset, stored.clone())).collect())
    }

    /// Shares the messages that are in no block yet with a checkpoint, which must keep the list until it has
    /// [installed](Self::install) its blocks or has failed.
    pub(crate) fn seal_tail(&mut self) -> Arc<BlockEntries> {
        self.tail.seal()
    }

    /// The index as a checkpoint stores it.
    pub(crate) fn stored_blocks(&self) -> Vec<Block> {
        let mut blocks = self.blocks.clone();
        // A restart forgets which messages were imminent, so their blocks must remember.
        for (due, offset) in self.imminent.iter() {
            if let Some(block) = blocks.get_mut(self.block_index(offset)) {
                block.deadlines = block.deadlines.merged(Deadlines([None, Some(due)]));
            }
        }
        blocks.dedup_by(|part, earlier| {
            let is_same_block = part.place() == earlier.place();
            if is_same_block {
                earlier.deadlines = earlier.deadlines.merged(part.deadlines);
            }
            is_same_block
        });
        for part in &mut blocks {
            self.whole_blocks
                .get(&part.place())
                .inspect(|&&whole| *part = Block { deadlines: part.deadlines, ..whole });
        }
        blocks
    }

    /// Adopts a checkpoint's `blocks`, which have the messages of the old ones, and perhaps those that were sealed.
    pub(crate) fn install(&mut self, blocks: Vec<Block>, has_tail: bool, has_garbage: bool) {
        (self.blocks, self.whole_blocks) = (blocks, BTreeMap::new());
        self.gather_deadlines();
        self.block_sizes = BlockSizes::default();
        self.has_new_garbage |= has_garbage;
        if has_tail {
            self.tail.flushed();
        }
    }
}
