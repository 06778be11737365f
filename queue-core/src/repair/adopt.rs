//! Rebuilds the index from what the segments themselves say, when both checkpoint files are lost.

use std::collections::BTreeMap;

use weir_model::Offset;

use super::ProgressCallback;
use super::segments::OpenSegmentFile;
use super::state::RepairState;
use crate::storage::{
    Block, BlockItem, BlockItems, BodyReader, Deadlines, Disk, IoContext, MessageEntry, OffsetSet, QueueNumber,
    SEGMENT_FILES, SEGMENT_MAGIC, StorageResult,
};

/// How much of a block's shared bodies is read at a time.
const READ_BYTES: u64 = 1 << 20;

/// Gives the queues every message in the segments that the log does not tell of. Many may have been settled.
pub(super) fn adopt_segments(
    disk: &dyn Disk,
    present: &[u64],
    state: &mut RepairState,
    progress: ProgressCallback<'_>,
) -> StorageResult<BTreeMap<u64, u64>> {
    let mut sizes = BTreeMap::new();
    for number in present {
        let name = SEGMENT_FILES.name(*number);
        sizes.insert(*number, disk.open(&name).and_then(|file| file.size()).while_doing("read", &name)?);
    }
    let (mut done, total) = (0, sizes.values().sum());
    let (mut bodies, mut referring) = (FoundBodies::default(), Vec::new());
    for &number in present {
        progress(done, total);
        let segment = OpenSegmentFile::open(disk, number, &mut state.faults)?;
        done += segment.size;
        let (mut position, mut unreadable_from) = (SEGMENT_MAGIC.len() as u64, None);
        // Only lengths are followed. A search for the next block might find one in a message's body.
        while position < segment.size {
            let (len, content) = segment.block_at(position)?;
            if let Some((key, items)) = content {
                state.faults.extend(unreadable_from.take().map(|first| segment.unreadable(first, position - 1)));
                let block = Block { len: len as u32, ..index_entry(&items, number, position) };
                if key == QueueNumber::SHARED_BODIES {
                    bodies.add(block, &items);
                } else if items.iter().any(|(_, item)| item.reference().is_some()) {
                    // Its bodies may be in a later segment.
                    referring.push((key, block));
                } else {
                    adopt_block(disk, state, key, block, items, &[])?;
                }
            } else {
                unreadable_from.get_or_insert(position);
            }
            position += len;
        }
        state.faults.extend(unreadable_from.map(|first| segment.unreadable(first, segment.size - 1)));
    }

    let readers = Vec::from_iter(bodies.0.iter().map(|(blocks, numbers)| (BodyReader::of(blocks), numbers)));
    for (key, block) in referring {
        adopt_block(disk, state, key, block, block.read(disk)?, &readers)?;
    }
    state.bodies.blocks = bodies.0.into_iter().flat_map(|(blocks, _)| blocks).collect();
    state.bodies.next = state.bodies.blocks.iter().map(|block| block.last.next()).max().unwrap_or_default();
    Ok(sizes)
}

/// Indexes of shared bodies, each with the numbers of those that it has. A body that was compacted may be in several.
#[derive(Default)]
struct FoundBodies(Vec<(Vec<Block>, OffsetSet)>);

impl FoundBodies {
    fn add(&mut self, block: Block, items: &BlockItems) {
        let place_in = |blocks: &[Block]| {
            let place = blocks.partition_point(|earlier| earlier.last < block.first);
            blocks.get(place).is_none_or(|later| block.last < later.first).then_some(place)
        };
        let found = self.0.iter().enumerate().find_map(|(index, (blocks, _))| Some((index, place_in(blocks)?)));
        let (index, place) = found.unwrap_or_else(|| {
            self.0.push(Default::default());
            (self.0.len() - 1, 0)
        });
        let (blocks, numbers) = &mut self.0[index];
        blocks.insert(place, block);
        items.iter().for_each(|&(body, _)| numbers.insert(body));
    }
}

/// A decoded block has at least one item.
fn index_entry(items: &BlockItems, segment: u64, position: u64) -> Block {
    let mut block = Block::starting(items[0].0, &items[0].1, segment, position);
    items.iter().for_each(|(offset, item)| block.count(*offset, item, Deadlines::default()));
    block
}

/// A reference whose body is in no segment is passed over: every queue had settled it, or its block is damaged.
fn adopt_block(
    disk: &dyn Disk,
    state: &mut RepairState,
    key: QueueNumber,
    mut block: Block,
    items: BlockItems,
    bodies: &[(BodyReader, &OffsetSet)],
) -> StorageResult<()> {
    let Some(repair) = state.repair(key) else { return Ok(()) };
    let mut adopt = |offset: Offset, stored: &MessageEntry| {
        let known = [&repair.in_log, &repair.gone, &repair.checkpoint.ledger.held];
        if !known.iter().any(|set| set.contains(offset)) {
            repair.store(offset, stored.at, vec![stored.message.clone()]);
            repair.maybe_repeated.insert(offset);
        }
        repair.unreadable.remove(offset);
        block.deadlines = block.deadlines.merged(repair.checkpoint.ledger.deadlines_of(offset, stored));
    };
    for (offset, item) in &items {
        if let BlockItem::Message(stored) = item {
            adopt(*offset, stored);
        }
    }
    for (reader, numbers) in bodies {
        let has_body = |item: &BlockItem| item.reference().is_some_and(|reference| numbers.contains(reference.body));
        let mut wanted: OffsetSet =
            items.iter().filter(|(_, item)| has_body(item)).map(|(offset, _)| *offset).collect();
        while !wanted.is_empty() {
            for (offset, stored) in reader.read_first(disk, &items, &wanted, READ_BYTES)? {
                wanted.remove(offset);
                adopt(offset, &stored);
            }
        }
    }
    repair.checkpoint.blocks.push(block);
    Ok(())
}
