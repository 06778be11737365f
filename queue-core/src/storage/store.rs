//! Where one queue's messages are: recent ones in memory, the rest in blocks that are read back on demand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use super::segment::Block;
use crate::{Lsn, Message, Offset, Time};

/// What a message in the tail costs besides its own bytes: allocator headers and its reference count.
const ALLOCATION_OVERHEAD_BYTES: u64 = 48;
const SLOT_BYTES: u64 = size_of::<Option<Stored>>() as u64;

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub message: Message,
    pub at: Time,
    /// The record that stored it, which must commit before it is delivered. Zero if it came from a block.
    pub lsn: Lsn,
}

impl Stored {
    /// The message, for keeping. One from a block is copied, or it would pin the whole block.
    pub(crate) fn to_message(&self) -> Message {
        if self.lsn == Lsn::default() { self.message.unshared() } else { self.message.clone() }
    }

    fn weight(&self) -> u64 {
        self.message.size() as u64 + ALLOCATION_OVERHEAD_BYTES
    }
}

/// It knows where messages are, not whether they are held: ask only for those that the ledger holds.
#[derive(Default)]
pub(crate) struct Store {
    /// The messages since the last checkpoint, one slot per offset from `tail_start`. A released one is `None`.
    tail: VecDeque<Option<Stored>>,
    tail_start: Offset,
    tail_message_bytes: u64,
    blocks: Vec<Block>,
    /// Blocks that were read back, by their first offset. No two overlap.
    cached: BTreeMap<Offset, Vec<(Offset, Stored)>>,
    /// The first offsets of the blocks that the loader has been asked for.
    requested: BTreeSet<Offset>,
    has_new_garbage: bool,
}

impl Store {
    pub(crate) fn new(blocks: Vec<Block>, next_offset: Offset) -> Self {
        Self { blocks, tail_start: next_offset, ..Self::default() }
    }

    pub(crate) fn push(&mut self, stored: Stored) {
        self.tail_message_bytes += stored.weight();
        self.tail.push_back(Some(stored));
    }

    pub(crate) fn release(&mut self, offset: Offset) {
        let Some(index) = self.tail_index(offset) else { return self.has_new_garbage = true };
        self.tail_message_bytes -= self.tail[index].take().map_or(0, |stored| stored.weight());
        self.trim_tail(self.tail_start);
    }

    /// The message, if it is in memory.
    pub(crate) fn get(&self, offset: Offset) -> Option<&Stored> {
        if let Some(index) = self.tail_index(offset) {
            return self.tail.get(index)?.as_ref();
        }
        let (_, entries) = self.cached.range(..=offset).next_back()?;
        entries.binary_search_by_key(&offset, |&(offset, _)| offset).ok().map(|index| &entries[index].1)
    }

    /// The memory that the tail takes.
    pub(crate) fn tail_bytes(&self) -> u64 {
        self.tail_message_bytes + self.tail.len() as u64 * SLOT_BYTES
    }

    /// Whether a message in a block has been released since this was last asked.
    pub(crate) fn take_garbage_flag(&mut self) -> bool {
        mem::take(&mut self.has_new_garbage)
    }

    pub(crate) fn block_of(&self, offset: Offset) -> Option<Block> {
        let index = self.blocks.partition_point(|block| block.last < offset);
        self.blocks.get(index).filter(|block| block.first <= offset).copied()
    }

    /// Notes that the block with `offset` is wanted. Returns its first offset, unless it has been asked for already.
    pub(crate) fn request(&mut self, offset: Offset) -> Option<Offset> {
        self.block_of(offset).map(|block| block.first).filter(|&first| self.requested.insert(first))
    }

    /// Ends a [`request`](Self::request) with what was read, which is nothing if the block has gone meanwhile.
    pub(crate) fn fulfil(&mut self, request: Offset, entries: Vec<(Offset, Stored)>) {
        self.requested.remove(&request);
        if let (Some(&(first, _)), Some(&(last, _))) = (entries.first(), entries.last()) {
            // A checkpoint may have merged blocks that are still cached apart.
            self.cached.extract_if(first..=last, |_, _| true).for_each(drop);
            self.cached.insert(first, entries);
        }
    }

    pub(crate) fn evict(&mut self, first: Offset) {
        self.cached.remove(&first);
    }

    /// For a checkpoint: the index, and the messages that are in no block yet.
    pub(crate) fn snapshot(&self) -> (Vec<Block>, Vec<(Offset, Stored)>) {
        let slots = (self.tail_start.0..).map(Offset).zip(&self.tail);
        (self.blocks.clone(), slots.filter_map(|(offset, slot)| Some((offset, slot.clone()?))).collect())
    }

    /// After a checkpoint: `blocks` have all that is held below `below`.
    pub(crate) fn install(&mut self, blocks: Vec<Block>, below: Offset, has_garbage: bool) {
        self.blocks = blocks;
        self.has_new_garbage |= has_garbage;
        self.trim_tail(below);
        self.tail.shrink_to(2 * self.tail.len());
    }

    fn tail_index(&self, offset: Offset) -> Option<usize> {
        offset.0.checked_sub(self.tail_start.0).map(|index| index as usize)
    }

    /// Drops the slots below `below`, and the empty ones that follow.
    fn trim_tail(&mut self, below: Offset) {
        while let Some(slot) = self.tail.pop_front_if(|slot| slot.is_none() || self.tail_start < below) {
            self.tail_message_bytes -= slot.map_or(0, |stored| stored.weight());
            self.tail_start = self.tail_start.next();
        }
    }
}
