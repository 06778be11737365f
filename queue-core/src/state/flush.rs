//! The part of a checkpoint that writes segments: it moves the messages in memory to disk, and what is still held
//! out of segments that are mostly garbage.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use weir_model::Offset;

use super::{Checkpoint, Ledger, NewBodies, QueueCheckpoint, SegmentPins, SharedBodies};
use crate::settings::StorageSettings;
use crate::storage::{
    Block, BlockEntries, BlockItem, CheckpointPressure, CheckpointSchedule, CompactionBudget, Disk,
    MAX_MESSAGES_WITH_REFERENCES, MessageEntry, QueueNumber, SegmentList, SegmentWriter, StorageError, StorageResult,
    segment_bytes,
};

/// A queue with this many blocks to write gets a segment to itself. The rest share one, because an fsync per queue
/// would make a checkpoint of a thousand quiet queues take a thousand syncs.
const OWN_SEGMENT_FROM_BLOCKS: u64 = 4;

/// Blocks of shared bodies are smaller, since a queue may need only one body from each.
pub(crate) fn body_block_bytes(settings: &StorageSettings) -> u64 {
    settings.block_bytes / 4
}

/// The copies of a message that together take no more than this are not worth sharing in a segment.
pub(crate) fn min_shared_bytes(settings: &StorageSettings) -> u64 {
    settings.block_bytes / 256
}

/// A queue as a checkpoint found it.
pub(crate) struct CheckpointInput {
    pub saved: QueueCheckpoint,
    /// The held messages that are in no block yet.
    pub tail: Arc<BlockEntries>,
}

impl CheckpointInput {
    /// The sealed tails. Whoever keeps them until the queues have their new blocks frees the messages, under no lock.
    pub(crate) fn tails(snapshots: &[Self]) -> Vec<Arc<BlockEntries>> {
        snapshots.iter().map(|snapshot| snapshot.tail.clone()).collect()
    }
}

impl Checkpoint {
    /// Adds the `snapshots` as this checkpoint's queues, writes their segments and then the checkpoint itself. It must
    /// start with the last checkpoint's segments and bodies. Returns whether sparse segments are left for another.
    pub(crate) fn write_with(
        &mut self,
        snapshots: Vec<CheckpointInput>,
        disk: &dyn Disk,
        settings: &StorageSettings,
        pins: &SegmentPins,
        schedule: &CheckpointSchedule,
    ) -> StorageResult<bool> {
        // What a failed attempt wrote is in nobody's index, and may be what fills the disk.
        let old = self.segments.clone();
        let sweep = || _ = pins.sweep(disk, old.clone());
        let CheckpointSchedule { pressure, space, .. } = schedule;
        let budget = CompactionBudget::new(space, pressure, !pins.is_empty());
        let flush = SegmentFlush::new(disk, settings, &mut self.segments, pressure, budget);
        let unfinished;
        (self.queues, unfinished) = flush.run(snapshots, &mut self.bodies).inspect_err(|_| sweep())?;
        self.write(disk).inspect_err(|error| _ = error.is_disk_full().then(sweep))?;
        Ok(unfinished)
    }
}

/// Writes the segments of one checkpoint.
pub(crate) struct SegmentFlush<'a> {
    disk: &'a dyn Disk,
    settings: &'a StorageSettings,
    segments: &'a mut SegmentList,
    pressure: &'a CheckpointPressure,
    budget: CompactionBudget,
    /// The segments that are to be compacted.
    sparse: BTreeSet<u64>,
    /// The segment that quiet queues share.
    shared: Option<SegmentWriter>,
}

/// One queue, or the shared bodies, while its new index is being written.
struct IndexWriter<'a> {
    key: QueueNumber,
    name: &'a str,
    ledger: &'a Ledger,
    blocks: &'a mut Vec<Block>,
    block_bytes: u64,
}

impl<'a> SegmentFlush<'a> {
    pub(crate) fn new(
        disk: &'a dyn Disk,
        settings: &'a StorageSettings,
        segments: &'a mut SegmentList,
        pressure: &'a CheckpointPressure,
        budget: CompactionBudget,
    ) -> Self {
        Self { disk, settings, segments, pressure, budget, sparse: BTreeSet::new(), shared: None }
    }

    /// Writes and syncs new segments, and updates `segments` and `bodies` to match. Discard both after an error.
    /// Returns the queues with their new indexes, and whether sparse segments are left for another checkpoint.
    ///
    /// A queue that has blocks and is not among the `snapshots` counts as deleted.
    pub(crate) fn run(
        mut self,
        mut snapshots: Vec<CheckpointInput>,
        bodies: &mut SharedBodies,
    ) -> StorageResult<(Vec<QueueCheckpoint>, bool)> {
        let mut new_bodies = self.count_references(&snapshots, bodies)?;
        let body_ledger = bodies.ledger();
        let indexes = snapshots.iter_mut().map(|CheckpointInput { saved, .. }| (&saved.ledger, &mut saved.blocks));
        let live = live_segments(indexes.chain([(&body_ledger, &mut bodies.blocks)]));
        let has_left_out;
        (self.sparse, has_left_out) = self.budget.pick(live, self.segments, self.settings);

        let (key, block_bytes) = (QueueNumber::SHARED_BODIES, body_block_bytes(self.settings));
        let index =
            IndexWriter { key, name: "shared bodies", ledger: &body_ledger, blocks: &mut bodies.blocks, block_bytes };
        self.write_index(index, &mem::take(&mut new_bodies.unwritten), &NewBodies::default())?;
        let (mut queues, no_bodies) = (Vec::with_capacity(snapshots.len()), NewBodies::default());
        for CheckpointInput { mut saved, tail } in snapshots {
            let new_bodies = if saved.may_share() { &new_bodies } else { &no_bodies };
            let (QueueCheckpoint { key, name, ledger, blocks, .. }, block_bytes) =
                (&mut saved, self.settings.block_bytes);
            self.write_index(
                IndexWriter { key: *key, name: name.as_str(), ledger, blocks, block_bytes },
                &tail,
                new_bodies,
            )?;
            queues.push(saved);
        }
        if let Some(shared) = self.shared.take() {
            self.finish(shared)?;
        }
        bodies.link(&queues);

        let blocks = queues.iter().flat_map(|saved| &saved.blocks).chain(&bodies.blocks);
        let used: BTreeSet<u64> = blocks.map(|block| block.segment).collect();
        let freed = self.segments.sizes.extract_if(.., |segment, _| !used.contains(segment)).count();
        // If nothing is freed, another checkpoint would get no further.
        Ok((queues, has_left_out && freed > 0))
    }

    /// Subtracts the references that have been released, and adds those that the tails bring.
    fn count_references(&self, snapshots: &[CheckpointInput], bodies: &mut SharedBodies) -> StorageResult<NewBodies> {
        let sharing = || snapshots.iter().filter(|it| it.saved.may_share());
        let held = snapshots.iter().map(|it| (it.saved.key, &it.saved.ledger.held)).collect();
        // A read may fail only once, but one that always fails must not stop all checkpoints.
        let on_error = |error: StorageError| {
            if !error.is_damage() && !self.pressure.is_failing() {
                return Err(error);
            }
            tracing::error!(%error, "some shared bodies cannot be freed");
            Ok(())
        };
        bodies.release(&held, self.disk, on_error)?;
        let entries = sharing().flat_map(|it| it.tail.iter()).map(|(_, stored)| stored);
        let new_bodies = bodies.assign(entries, min_shared_bytes(self.settings));
        sharing().for_each(|it| bodies.add_referrer(it.saved.key, &it.tail, &new_bodies));
        Ok(new_bodies)
    }

    fn write_index(
        &mut self,
        mut index: IndexWriter<'_>,
        tail: &[(Offset, MessageEntry)],
        bodies: &NewBodies,
    ) -> StorageResult<()> {
        let (ledger, held) = (index.ledger, &index.ledger.held);
        let tail_bytes = tail.iter().map(|(_, stored)| bodies.stored_bytes(&stored.message)).sum();
        let merge_from = self.first_to_merge(&index, tail_bytes);
        let is_rewritten = |(at, block): (usize, &Block)| at >= merge_from || self.sparse.contains(&block.segment);
        let old = Vec::from_iter(index.blocks.iter().enumerate().map(|it| (*it.1, is_rewritten(it))));
        let bytes = tail_bytes + old.iter().filter(|it| it.1).map(|(block, _)| block.live_bytes(held)).sum::<u64>();
        if bytes == 0 {
            return Ok(());
        }

        let shares = bytes < OWN_SEGMENT_FROM_BLOCKS * self.settings.block_bytes;
        let mut writer = self.shared.take_if(|_| shares).map_or_else(|| self.create(), Ok)?;
        // The new index has, in order, the blocks that stay where they are and new ones between them.
        index.blocks.clear();
        for (block, is_rewritten) in old {
            let report = |error: &_| tracing::error!(queue = ?index.name, %error, "a block stays where it is");
            if is_rewritten && let Ok(mut items) = block.read(self.disk).inspect_err(report) {
                items.retain(|(offset, _)| held.contains(*offset));
                self.write(&mut writer, &mut index, items)?;
            } else {
                self.end_block(&mut writer, index.blocks)?;
                index.blocks.push(block);
            }
        }
        let tail = tail.iter().map(|(offset, stored)| (*offset, bodies.item(*offset, stored, ledger)));
        self.write(&mut writer, &mut index, tail)?;
        self.end_block(&mut writer, index.blocks)?;
        index.blocks.shrink_to_fit();
        if shares {
            self.shared = Some(writer);
            Ok(())
        } else {
            self.finish(writer)
        }
    }

    /// A quiet queue would gain a tiny block, and so an index entry, at every checkpoint. Its last blocks are
    /// merged with the new messages while they are not much larger, which rewrites each only a few times.
    fn first_to_merge(&mut self, index: &IndexWriter<'_>, mut bytes: u64) -> usize {
        let merged = index.blocks.iter().rev().take_while(|block| {
            let live = block.live_bytes(&index.ledger.held);
            let is_short = block.messages < MAX_MESSAGES_WITH_REFERENCES / 2;
            // A block of a few references is mostly its header.
            let is_comparable = bytes > 0 && live <= 2 * bytes + index.block_bytes / 2048;
            let worthwhile = is_short && is_comparable && live + bytes <= index.block_bytes;
            bytes += live;
            worthwhile && self.budget.allows_merging(live)
        });
        index.blocks.len() - merged.count()
    }

    fn write(
        &mut self,
        writer: &mut SegmentWriter,
        index: &mut IndexWriter<'_>,
        items: impl IntoIterator<Item = (Offset, BlockItem<impl Borrow<MessageEntry>>)>,
    ) -> StorageResult<()> {
        for (offset, item) in items {
            if !writer.has_room_for(&item, index.block_bytes) {
                self.end_block(writer, index.blocks)?;
            }
            if !writer.has_open_block() && writer.written_bytes() >= segment_bytes(self.settings) {
                let full = mem::replace(writer, self.create()?);
                self.finish(full)?;
            }
            writer.add(index.key, offset, &item, index.ledger.deadlines_of_item(offset, &item));
        }
        Ok(())
    }

    fn end_block(&self, writer: &mut SegmentWriter, index: &mut Vec<Block>) -> StorageResult<()> {
        index.extend(writer.end_block()?.inspect(|block| self.pressure.flushed(block.len.into())));
        Ok(())
    }

    fn create(&mut self) -> StorageResult<SegmentWriter> {
        self.segments.next += 1;
        SegmentWriter::create(self.disk, self.segments.next - 1)
    }

    fn finish(&mut self, writer: SegmentWriter) -> StorageResult<()> {
        let (number, size) = writer.finish()?;
        self.segments.sizes.insert(number, size);
        Ok(())
    }
}

/// Drops the blocks that hold nothing, and returns how much is held of each segment.
fn live_segments<'a>(indexes: impl Iterator<Item = (&'a Ledger, &'a mut Vec<Block>)>) -> BTreeMap<u64, u64> {
    let mut live = BTreeMap::<u64, u64>::new();
    for (ledger, blocks) in indexes {
        blocks.retain(|block| {
            let bytes = block.live_bytes(&ledger.held);
            if bytes > 0 {
                *live.entry(block.segment).or_default() += bytes;
            }
            bytes > 0
        });
    }
    live
}
