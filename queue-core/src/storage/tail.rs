//! A queue's messages since the last checkpoint, which are in memory and in the log.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use weir_model::{Message, Offset, Time};

use super::sealed::SealedMessages;
use super::{BlockEntries, MessageBytes, MessageEntry};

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
    /// Of the slots and the stragglers.
    totals: TailTotals,
    /// Messages below all of those, which a checkpoint is writing.
    sealed: Option<Box<(SealedMessages, TailTotals)>>,
}

#[derive(Clone, Copy, Default)]
struct TailTotals {
    messages: usize,
    size: MessageBytes,
    /// The memory that the messages take, without shared payloads.
    own_bytes: u64,
}

impl TailTotals {
    fn add(&mut self, message: &Message) {
        self.messages += 1;
        self.size = self.size + MessageBytes::of(message);
        self.own_bytes += own_bytes(message);
    }

    fn subtract(&mut self, stored: Option<&MessageEntry>) {
        if let Some(MessageEntry { message, .. }) = stored {
            self.messages -= 1;
            self.size = self.size - MessageBytes::of(message);
            self.own_bytes -= own_bytes(message);
        }
    }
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
        let straggler = || self.stragglers.first_key_value().map(|(&offset, _)| offset);
        self.sealed().map(SealedMessages::first).or_else(straggler).unwrap_or(self.start)
    }

    pub(super) fn size(&self) -> MessageBytes {
        self.totals.size + self.sealed_totals().size
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.totals.own_bytes + self.sealed_totals().own_bytes + self.slot_count() * SLOT_BYTES
    }

    /// As if no payload were shared.
    pub(super) fn unshared_memory_bytes(&self) -> u64 {
        self.size().whole + self.slot_count() * (SLOT_BYTES + ALLOCATION_BYTES)
    }

    pub(super) fn push(&mut self, stored: MessageEntry) {
        self.totals.add(&stored.message);
        self.slots.push_back(Some(stored));
    }

    pub(super) fn get(&self, offset: Offset) -> Option<&MessageEntry> {
        match offset.0.checked_sub(self.start.0) {
            Some(index) => self.slots.get(index as usize)?.as_ref(),
            None => self.stragglers.get(&offset).or_else(|| self.sealed()?.get(offset)),
        }
    }

    pub(super) fn release(&mut self, offset: Offset) {
        match self.sealed.as_deref_mut().filter(|(sealed, _)| offset <= sealed.last()) {
            // Releasing a message must free its memory, even while checkpoints fail.
            Some((sealed, _)) if sealed.is_abandoned() => self.unseal(),
            Some((sealed, totals)) => return totals.subtract(sealed.release(offset)),
            None => {}
        }
        let released = match offset.0.checked_sub(self.start.0) {
            Some(index) => self.slots[index as usize].take(),
            None => self.stragglers.remove(&offset),
        };
        self.totals.subtract(released.as_ref());
        self.trim();
        while self.slots.len() > SPARSE_FROM_SLOTS.max(4 * (self.totals.messages - self.stragglers.len())) {
            self.stragglers.extend(self.slots[0].take().map(|stored| (self.start, stored)));
            self.trim();
        }
        if self.slots.capacity() > 4 * SPARSE_FROM_SLOTS.max(self.slots.len()) {
            self.slots.shrink_to(2 * SPARSE_FROM_SLOTS.max(self.slots.len()));
        }
    }

    /// The first offset from which every message was stored at `time` or later.
    pub(super) fn first_at(&self, time: Time) -> Offset {
        let straggler = || self.stragglers.iter().find(|(_, stored)| stored.at >= time).map(|(&offset, _)| offset);
        if let Some(offset) = self.sealed().and_then(|sealed| sealed.first_at(time)).or_else(straggler) {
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
        let sealed = self.sealed().into_iter().flat_map(SealedMessages::iter);
        sealed.chain(stragglers).chain(slots.filter_map(|(offset, slot)| Some((offset, slot.as_ref()?))))
    }

    /// Shares every message with a checkpoint, which must keep the list until after [`flushed`](Self::flushed).
    pub(super) fn seal(&mut self) -> Arc<BlockEntries> {
        self.unseal();
        let (mut entries, first) = (Vec::with_capacity(self.totals.messages), self.start.0);
        self.start = Offset(first + self.slots.len() as u64);
        // A queue that is filling keeps its slots for the next round. Growing them anew each time scatters the heap.
        self.slots.shrink_to(4 * self.slots.len());
        let slots = (first..).map(Offset).zip(self.slots.drain(..));
        entries.extend(mem::take(&mut self.stragglers));
        entries.extend(slots.filter_map(|(offset, slot)| Some((offset, slot?))));
        let (entries, totals) = (Arc::new(entries), mem::take(&mut self.totals));
        self.sealed = SealedMessages::of(&entries).map(|sealed| Box::new((sealed, totals)));
        entries
    }

    /// The checkpoint has written what was last sealed.
    pub(super) fn flushed(&mut self) {
        self.sealed = None;
    }

    fn unseal(&mut self) {
        let Some(sealed) = self.sealed.take() else { return };
        for (offset, stored) in sealed.0.iter() {
            self.totals.add(&stored.message);
            self.stragglers.insert(offset, stored.clone());
        }
    }

    fn sealed(&self) -> Option<&SealedMessages> {
        self.sealed.as_deref().map(|(sealed, _)| sealed)
    }

    fn sealed_totals(&self) -> TailTotals {
        self.sealed.as_deref().map_or_else(TailTotals::default, |&(_, totals)| totals)
    }

    fn slot_count(&self) -> u64 {
        (self.slots.len() + self.stragglers.len() + self.sealed_totals().messages) as u64
    }

    /// Drops the empty slots at the front.
    fn trim(&mut self) {
        while self.slots.pop_front_if(|slot| slot.is_none()).is_some() {
            self.start = self.start.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_model::{Content, PropertyFormat};

    use super::*;
    use crate::storage::Lsn;

    /// The offsets 0 to 3, each stored at its own millisecond. Also returns what the messages share.
    fn four_messages() -> (MemoryTail, Arc<Message>) {
        let message = Message::new("", Content::new(PropertyFormat::Mqtt, b"", b"body")).into_shared();
        let mut tail = MemoryTail::default();
        (0..4).for_each(|ms| tail.push(MessageEntry { message: message.clone(), at: Time::from_ms(ms), lsn: Lsn(1) }));
        (tail, message.original().unwrap().clone())
    }

    fn offsets(tail: &MemoryTail) -> Vec<u64> {
        tail.iter().map(|(offset, _)| offset.0).collect()
    }

    #[test]
    fn a_checkpoint_keeps_what_it_sealed_while_the_queue_goes_on() {
        let (mut tail, _) = four_messages();
        tail.release(Offset(1));
        let sealed = tail.seal();
        tail.push(sealed[0].1.clone());
        tail.release(Offset(2));
        assert_eq!(Vec::from_iter(sealed.iter().map(|(offset, _)| offset.0)), [0, 2, 3]);
        assert_eq!((offsets(&tail), tail.size().bodies), (vec![0, 3, 4], 12));
        assert!(tail.get(Offset(3)).is_some() && tail.get(Offset(2)).is_none());
        assert_eq!(tail.first_at(Time::from_ms(3)), Offset(3));
        tail.flushed();
        assert_eq!((offsets(&tail), tail.start(), tail.size().bodies), (vec![4], Offset(4), 4));
    }

    #[test]
    fn after_a_failed_checkpoint_a_release_frees_its_message_and_the_next_has_the_rest() {
        let (mut tail, original) = four_messages();
        drop(tail.seal());
        tail.release(Offset(0));
        assert_eq!(Arc::strong_count(&original) - 1, 3);
        drop(tail.seal());
        assert_eq!((tail.seal().len(), offsets(&tail), tail.size().bodies), (3, vec![1, 2, 3], 12));
    }
}
