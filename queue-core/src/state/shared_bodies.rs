//! The payloads that are in the segments once, for all the queues that hold them.
//!
//! Only checkpoints count the references to a body. Each adds those that it writes, and subtracts those that the
//! queues have released since the last. So the counts are in no log record, and each replica keeps its own.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use weir_model::{Message, MessageTags, Offset, Time};

use super::body_share::BodyShare;
use super::{Ledger, QueueCheckpoint};
use crate::storage::{
    Block, BlockItem, BodyReference, Disk, Lsn, MessageBytes, MessageEntry, OffsetSet, QueueNumber, ReferenceCounts,
    StorageError, StorageResult, entry_bytes, reference_bytes,
};

/// Changes to the counts are gathered for this many bodies, since many queues tend to release the same ones.
const MAX_GATHERED_CHANGES: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SharedBodies {
    /// The number for the next body.
    pub next: Offset,
    pub blocks: Vec<Block>,
    pub(super) counts: ReferenceCounts,
    pub(super) referrers: BTreeMap<QueueNumber, Referrer>,
    /// The bytes that the bodies take, for each unit of the referrers' weights.
    #[serde(skip)]
    bytes_per_weight: f64,
    /// The written bodies that are still in memory, by the addresses of their originals. One that reaches further
    /// queues after a checkpoint, as a retained message does, is not written again.
    #[serde(skip)]
    written: Arc<FxHashMap<usize, (Weak<Message>, Offset)>>,
}

/// A queue's counted references.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Referrer {
    offsets: OffsetSet,
    share: BodyShare,
    /// The blocks that have the references. A deleted queue's are needed once more, to tell which bodies it had.
    #[serde(skip)]
    blocks: Vec<Block>,
}

/// The bodies for the shared messages that are about to be written.
#[derive(Default)]
pub(crate) struct NewBodies {
    /// Each body's number and count, by the address of its original.
    numbers: FxHashMap<usize, (Offset, u64)>,
    /// Those that are in no segment yet.
    pub unwritten: Vec<(Offset, MessageEntry)>,
}

impl NewBodies {
    /// The form in which a message goes into a block.
    pub(crate) fn item<M: Borrow<MessageEntry>>(&self, offset: Offset, entry: M, ledger: &Ledger) -> BlockItem<M> {
        let stored = entry.borrow();
        let Some((body, _)) = self.find(&stored.message) else { return BlockItem::Message(entry) };
        let (size, deadlines) = (MessageBytes::of(&stored.message), ledger.deadlines_of(offset, stored));
        let (own_head, tags) = (stored.message.own_head().cloned(), stored.message.tags());
        BlockItem::Reference(BodyReference { body, own_head, at: stored.at, size, deadlines, tags })
    }

    /// About what that takes in the block.
    pub(crate) fn stored_bytes(&self, message: &Message) -> u64 {
        self.find(message).map_or_else(|| entry_bytes(message), |_| reference_bytes(message.own_head(), message.tags()))
    }

    fn find(&self, message: &Message) -> Option<(Offset, u64)> {
        self.numbers.get(&address(message.original()?)).copied()
    }
}

fn address(original: &Arc<Message>) -> usize {
    Arc::as_ptr(original).addr()
}

impl SharedBodies {
    /// Gives a body to each shared message whose copies together exceed `min_bytes`. Smaller ones are copied into each
    /// queue's block, where they cost about what references would, and are quicker to read.
    pub(crate) fn assign<'a>(&mut self, entries: impl Iterator<Item = &'a MessageEntry>, min_bytes: u64) -> NewBodies {
        let mut seen = FxHashMap::<usize, (Time, usize, &Arc<Message>, u64)>::default();
        for (at, original) in entries.filter_map(|stored| Some((stored.at, stored.message.original()?))) {
            let position = seen.len();
            seen.entry(address(original)).or_insert((at, position, original, 0)).3 += 1;
        }
        // In the order of arrival, a queue's bodies are near each other.
        let mut seen = Vec::from_iter(seen.into_values());
        seen.sort_unstable_by_key(|&(at, position, ..)| (at, position));
        let in_memory = self.written.iter().filter(|(_, (original, _))| original.strong_count() > 0);
        let mut still_written = FxHashMap::from_iter(in_memory.map(|(&address, written)| (address, written.clone())));
        let mut new = NewBodies::default();
        for (_, _, original, copies) in seen {
            let written = self.written.get(&address(original)).map(|&(_, body)| body);
            let body = match written.filter(|&body| self.counts.get(body) > 0) {
                Some(body) => body,
                None if original.size() as u64 * copies <= min_bytes => continue,
                None => {
                    let (message, at, lsn) = (Message::clone(original), Time::default(), Lsn::default());
                    new.unwritten.push((self.next, MessageEntry { message, at, lsn }));
                    self.next = self.next.next();
                    Offset(self.next.0 - 1)
                }
            };
            self.counts.add(body, copies.cast_signed());
            new.numbers.insert(address(original), (body, self.counts.get(body)));
            still_written.insert(address(original), (Arc::downgrade(original), body));
        }
        self.written = still_written.into();
        new
    }

    /// Notes which of a queue's messages are about to be written as references.
    pub(crate) fn add_referrer(&mut self, queue: QueueNumber, tail: &[(Offset, MessageEntry)], new: &NewBodies) {
        for (offset, stored) in tail {
            if let Some(sample) = new.find(&stored.message) {
                self.referrers.entry(queue).or_default().add(*offset, stored.message.size() as u64, sample);
            }
        }
    }

    /// Subtracts the references of the messages that are no longer held. A queue without an entry in `held` is gone.
    ///
    /// If a block cannot be read, `on_error` decides. Going on leaves its bodies counted until no queue refers to any.
    pub(crate) fn release(
        &mut self,
        held: &FxHashMap<QueueNumber, &OffsetSet>,
        disk: &dyn Disk,
        on_error: impl Fn(StorageError) -> StorageResult<()>,
    ) -> StorageResult<()> {
        let mut changes = FxHashMap::<Offset, i64>::default();
        for (queue, referrer) in &mut self.referrers {
            let mut released = referrer.offsets.clone();
            held.get(queue).inspect(|held| released.subtract(held));
            referrer.offsets.subtract(&released);
            let mut released_bytes = 0;
            for block in referrer.blocks.iter().filter(|block| released.count_in(block.offsets()) > 0) {
                let items = block.read(disk).or_else(|error| on_error(error).map(|()| Vec::new()))?;
                let items = items.iter().filter(|(offset, _)| released.contains(*offset));
                for reference in items.filter_map(|(_, item)| item.reference()) {
                    *changes.entry(reference.body).or_default() -= 1;
                    released_bytes += reference.size.whole;
                }
                if changes.len() >= MAX_GATHERED_CHANGES {
                    apply(&mut changes, &mut self.counts);
                }
            }
            referrer.share.subtract(released_bytes);
        }
        apply(&mut changes, &mut self.counts);
        self.referrers.retain(|_, referrer| !referrer.offsets.is_empty());
        if self.referrers.is_empty() {
            self.counts = ReferenceCounts::default();
        }
        // This comes before new messages join the spans, and replace their samples.
        self.referrers.values_mut().for_each(|referrer| _ = referrer.share.reweigh(&self.counts));
        Ok(())
    }

    /// Counts every held reference afresh. This reads all blocks of the `queues`.
    pub(crate) fn recount<'a>(
        &mut self,
        queues: impl Iterator<Item = &'a QueueCheckpoint>,
        disk: &dyn Disk,
    ) -> StorageResult<()> {
        (self.counts, self.referrers) = Default::default();
        for QueueCheckpoint { key, ledger, blocks, .. } in queues {
            for block in blocks {
                for (offset, item) in block.read(disk)? {
                    if let Some(reference) = item.reference().filter(|_| ledger.held.contains(offset)) {
                        self.counts.add(reference.body, 1);
                        self.referrers.entry(*key).or_default().add(offset, reference.size.whole, (reference.body, 1));
                    }
                }
            }
        }
        Ok(())
    }

    /// The bodies as a queue that holds those with references, for the code that writes and compacts segments.
    pub(crate) fn ledger(&self) -> Ledger {
        Ledger { held: self.counts.referenced(), next_offset: self.next, ..Ledger::default() }
    }

    /// Works out what is not stored. Call it once the `queues` have their blocks.
    pub(crate) fn link(&mut self, queues: &[QueueCheckpoint]) {
        for QueueCheckpoint { key, blocks, .. } in queues {
            if let Some(Referrer { offsets, blocks: own, .. }) = self.referrers.get_mut(key) {
                *own = blocks.iter().filter(|block| offsets.count_in(block.offsets()) > 0).copied().collect();
            }
        }
        let held = self.counts.referenced();
        let bytes: f64 = self.blocks.iter().map(|block| block.live_bytes(&held) as f64).sum();
        let weight: f64 = self.referrers.values_mut().map(|referrer| referrer.share.reweigh(&self.counts)).sum();
        self.bytes_per_weight = bytes / weight.max(1.0);
    }

    /// How much less disk space a queue takes than its messages add up to. It is an estimate for each queue, and the
    /// estimates together account for all bodies.
    pub(crate) fn saving_of(&self, queue: QueueNumber) -> u64 {
        let Some(Referrer { offsets, share, .. }) = self.referrers.get(&queue) else { return 0 };
        share.saving(self.bytes_per_weight).saturating_sub(offsets.len() * reference_bytes(None, MessageTags::NONE))
    }
}

fn apply(changes: &mut FxHashMap<Offset, i64>, counts: &mut ReferenceCounts) {
    changes.drain().for_each(|(body, change)| counts.add(body, change));
}

impl Referrer {
    fn add(&mut self, offset: Offset, bytes: u64, sample: (Offset, u64)) {
        self.offsets.insert(offset);
        self.share.add(bytes, sample);
    }
}
