//! A queue's messages since the last checkpoint, which are in memory and in the log.

use std::collections::{BTreeMap, VecDeque};

use weir_model::{Message, Offset, Time};

use super::{MessageBytes, MessageEntry};

const SLOT_BYTES: u64 = size_of::<Option<MessageEntry>>() as u64;
/// What an allocation costs besides its bytes, with allocator headers and the reference count.
const ALLOCATION_BYTES: u64 = 48;

/// Beyond this many slots, at least a quarter are kept in use.
const SPARSE_FROM_SLOTS: usize = 1024;

#[derive(Default)]
pub(super) struct MemoryTail {
    /// One slot per offset from `start`. A released message leaves `None`, but never at the front.
    slots: VecDeque<Option<MessageEntry>>,
    start: Offset,
    /// Messages below `start`, set aside so that one that is stuck does not keep a slot for each that follows it.
    stragglers: BTreeMap<Offset, MessageEntry>,
    messages: usize,
    size: MessageBytes,
    /// The memory that the messages take, without shared payloads.
    own_bytes: u64,
}

/// The memory that a tail spends on a message, apart from a payload that the message shares.
pub(crate) fn tail_bytes_of(message: &Message) -> u64 {
    SLOT_BYTES + own_bytes(message)
}

fn own_bytes(message: &Message) -> u64 {
    let allocated =
        if message.original().is_some() { message.own_head().map(|it| it.len()) } else { Some(message.size()) };
    allocated.map_or(0, |bytes| bytes as u64 + ALLOCATION_BYTES)
}

impl MemoryTail {
    pub(super) fn starting_at(start: Offset) -> Self {
        Self { start, ..Self::default() }
    }

    pub(super) fn start(&self) -> Offset {
        self.stragglers.first_key_value().map_or(self.start, |(&offset, _)| offset)
    }

    pub(super) fn size(&self) -> MessageBytes {
        self.size
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.own_bytes + (self.slots.len() + self.stragglers.len()) as u64 * SLOT_BYTES
    }

    /// As if no payload were shared.
    pub(super) fn unshared_memory_bytes(&self) -> u64 {
        self.size.whole + (self.slots.len() + self.stragglers.len()) as u64 * (SLOT_BYTES + ALLOCATION_BYTES)
    }

    pub(super) fn push(&mut self, stored: MessageEntry) {
        self.size = self.size + MessageBytes::of(&stored.message);
        self.own_bytes += own_bytes(&stored.message);
        self.messages += 1;
        self.slots.push_back(Some(stored));
    }

    pub(super) fn get(&self, offset: Offset) -> Option<&MessageEntry> {
        match offset.0.checked_sub(self.start.0) {
            Some(index) => self.slots.get(index as usize)?.as_ref(),
            None => self.stragglers.get(&offset),
        }
    }

    pub(super) fn release(&mut self, offset: Offset) {
        let released = match offset.0.checked_sub(self.start.0) {
            Some(index) => self.slots[index as usize].take(),
            None => self.stragglers.remove(&offset),
        };
        self.forget(released);
        self.trim(self.start);
        while self.slots.len() > SPARSE_FROM_SLOTS.max(4 * (self.messages - self.stragglers.len())) {
            self.stragglers.extend(self.slots[0].take().map(|stored| (self.start, stored)));
            self.trim(self.start);
        }
        if self.slots.capacity() > 4 * SPARSE_FROM_SLOTS.max(self.slots.len()) {
            self.slots.shrink_to(2 * SPARSE_FROM_SLOTS.max(self.slots.len()));
        }
    }

    /// The first offset from which every message was stored at `time` or later.
    pub(super) fn first_at(&self, time: Time) -> Offset {
        if let Some((&offset, _)) = self.stragglers.iter().find(|(_, stored)| stored.at >= time) {
            return offset;
        }
        let (mut low, mut high) = (0, self.slots.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.slots.range(middle..high).flatten().next() {
                Some(stored) if stored.at < time => low = middle + 1,
                _ => high = middle,
            }
        }
        Offset(self.start.0 + low as u64)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Offset, &MessageEntry)> {
        let slots = (self.start.0..).map(Offset).zip(&self.slots);
        let stragglers = self.stragglers.iter().map(|(&offset, stored)| (offset, stored));
        stragglers.chain(slots.filter_map(|(offset, slot)| Some((offset, slot.as_ref()?))))
    }

    pub(super) fn snapshot(&self) -> Vec<(Offset, MessageEntry)> {
        let mut messages = Vec::with_capacity(self.messages);
        messages.extend(self.iter().map(|(offset, stored)| (offset, stored.clone())));
        messages
    }

    /// A checkpoint has taken what is below `below`.
    pub(super) fn flushed(&mut self, below: Offset) {
        while let Some(straggler) = self.stragglers.first_entry().filter(|entry| *entry.key() < below) {
            let straggler = straggler.remove();
            self.forget(Some(straggler));
        }
        // A queue that is filling keeps its slots for the next round. Growing them anew each time scatters the heap.
        self.slots.shrink_to(4 * self.slots.len());
        self.trim(below);
    }

    /// Drops the slots below `below`, and the empty ones that follow.
    fn trim(&mut self, below: Offset) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.is_none() || self.start < below) {
            self.forget(slot);
            self.start = self.start.next();
        }
    }

    fn forget(&mut self, slot: Option<MessageEntry>) {
        if let Some(stored) = slot {
            self.messages -= 1;
            self.own_bytes -= own_bytes(&stored.message);
            self.size = self.size - MessageBytes::of(&stored.message);
        }
    }
}
