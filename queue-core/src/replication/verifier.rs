//! Works out from a node's files what it holds, in a form that nodes can compare.
//!
//! Each node takes checkpoints and lays out segments in its own way, so the files themselves differ.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use weir_model::{Message, Offset};

use super::RaftJournal;
use crate::engine::LogBatch;
use crate::state::{GroupProgress, Ledger, QueueContents, RecoveredState};
use crate::storage::{BlockItem, BodyReader, Disk, Lsn, OffsetSet, SegmentList, StorageResult};

/// Bounds the memory for the checksums of shared bodies, to about 4 MiB.
const MAX_KNOWN_BODIES: usize = 200_000;
const READ_BYTES: u64 = 1 << 20;

/// A checksum of the durable queues, their groups' progress and every message that they hold. This is a wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaDigest(u32);

/// A second replica in memory, which writes nothing. Its methods block.
pub struct ReplicaVerifier {
    /// The mark of the checkpoint that the verifier starts from.
    pub mark: Vec<u8>,
    disk: Arc<dyn Disk>,
    recovered: RecoveredState,
    next: Lsn,
    _pin: Arc<SegmentList>,
}

impl ReplicaVerifier {
    /// Starts from the last checkpoint, whose segments stay on the disk while this lives.
    pub fn of(RaftJournal { disk, pins, .. }: &RaftJournal) -> StorageResult<Self> {
        let (checkpoint, _pin) = pins.pin(&**disk)?;
        let (recovered, mark) = RecoveredState::of(checkpoint);
        Ok(Self { disk: disk.clone(), next: recovered.replayed_from, recovered, mark: mark.unwrap_or_default(), _pin })
    }

    pub fn apply(&mut self, batch: &LogBatch) -> StorageResult<()> {
        batch.apply_from(&mut self.next, |lsn, record| self.recovered.apply(lsn, record)).map(drop)
    }

    /// Reads every block, and so finds any damage. It gives up once it no longer `is_wanted`.
    pub fn digest(self, is_wanted: impl Fn() -> bool) -> StorageResult<Option<ReplicaDigest>> {
        let (mut digest, disk) = (ReplicaDigest::default(), &*self.disk);
        let mut sums =
            MessageChecksums { bodies: BodyReader::of(&self.recovered.bodies.blocks), known: <_>::default() };
        for (key, QueueContents { host, name, ledger, store, .. }) in &self.recovered.queues {
            digest.add(&(key, host, name));
            digest.add_ledger(ledger);
            let (blocks, tail) = store.snapshot();
            let tail = tail.into_iter().map(|(offset, stored)| (offset, BlockItem::Message(stored))).collect();
            for items in blocks.iter().map(|block| block.read(disk)).chain([Ok(tail)]) {
                let mut items = items?;
                items.retain(|(offset, _)| ledger.held.contains(*offset));
                for (index, (offset, item)) in items.iter().enumerate() {
                    if !is_wanted() {
                        return Ok(None);
                    }
                    let [head, payload] = sums.of_first(&items[index..], &ledger.held, disk)?.map(u64::from);
                    digest.add_bytes([offset.0, item.at().as_ms(), head, payload].map(u64::to_le_bytes).as_flattened());
                }
            }
        }
        Ok(Some(digest))
    }
}

/// Works out the checksums of messages' heads and payloads, and reads a body that many share only once.
struct MessageChecksums {
    bodies: BodyReader,
    known: FxHashMap<Offset, [u32; 2]>,
}

impl MessageChecksums {
    /// Those of the first of `items`. The bodies of the next are read along with its own.
    fn of_first(
        &mut self,
        items: &[(Offset, BlockItem)],
        held: &OffsetSet,
        disk: &dyn Disk,
    ) -> StorageResult<[u32; 2]> {
        let checksums = |message: &Message| [message.head(), message.payload()].map(crc32c::crc32c);
        let reference = match &items[0].1 {
            BlockItem::Message(stored) => return Ok(checksums(&stored.message)),
            BlockItem::Reference(reference) => reference,
        };
        if !self.known.contains_key(&reference.body) {
            if self.known.len() >= MAX_KNOWN_BODIES {
                self.known.clear();
            }
            for ((_, item), (_, stored)) in items.iter().zip(self.bodies.read_first(disk, items, held, READ_BYTES)?) {
                let body = item.reference().map(|it| it.body);
                self.known.extend(body.zip(stored.message.original().map(|original| checksums(original))));
            }
        }
        let [head, payload] = self.known[&reference.body];
        Ok([reference.own_head.as_deref().map_or(head, crc32c::crc32c), payload])
    }
}

impl ReplicaDigest {
    fn add_ledger(&mut self, ledger: &Ledger) {
        let Ledger { mode, arguments, settings, rules, next_offset, recent_ids, .. } = ledger;
        self.add(&(mode, arguments, settings, rules, next_offset, recent_ids));
        [&ledger.held, &ledger.unclaimed, &ledger.delayed].into_iter().for_each(|set| self.add_offsets(set));
        if let Some(jobs) = &ledger.jobs {
            self.add(&(jobs.keyed_below, jobs.cancellable_below, &jobs.cancelled, &jobs.past_cancels));
            self.add_offsets(&jobs.made_due);
        }
        for (key, progress) in &ledger.groups {
            let GroupProgress { id, mode, paused, committed, owed, pending, dead, failure_notes, .. } = &**progress;
            let mut pending = Vec::from_iter(pending);
            pending.sort_by_key(|&(offset, _)| offset);
            self.add(&(key, id, mode, paused, committed, pending, dead, failure_notes, progress.lacks_workers));
            self.add_offsets(owed);
            progress.rates.iter().for_each(|rates| self.add(rates));
            progress.handed_back.iter().for_each(|offset| self.add(offset));
        }
    }

    /// Equal sets may be stored differently.
    fn add_offsets(&mut self, offsets: &OffsetSet) {
        self.add(&offsets.len());
        offsets.iter().for_each(|offset| self.add_bytes(&offset.0.to_le_bytes()));
    }

    fn add(&mut self, value: &impl Serialize) {
        self.add_bytes(&postcard::to_extend(value, Vec::new()).expect("it is plain data"));
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        self.0 = crc32c::crc32c_append(self.0, bytes);
    }
}
