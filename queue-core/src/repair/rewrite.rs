//! The part of a repair that writes: copies of the damaged files, and a segment with what they and the log still had.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use weir_model::Offset;

use crate::state::Ledger;
use crate::storage::{Block, BlockItem, Disk, IoContext, QueueNumber, SegmentWriter, StorageResult};

const COPY_BYTES: u64 = 1 << 20;
const DRAFT_FILE: &str = "damaged.new";

/// Copies a file to a name that the broker takes no notice of, and returns that. It has the checksum of the content
/// in it, so a repair that is run again makes no second copy, and a later one replaces none.
pub(super) fn keep(disk: &dyn Disk, name: &str) -> StorageResult<String> {
    let original = disk.open(name).while_doing("open", name)?;
    let size = original.size().while_doing("read", name)?;
    let draft = disk.create(DRAFT_FILE).while_doing("create", DRAFT_FILE)?;
    let mut checksum = 0;
    for position in (0..size).step_by(COPY_BYTES as usize) {
        let mut bytes = vec![0; COPY_BYTES.min(size - position) as usize];
        original.read_exact_at(&mut bytes, position).while_doing("read", name)?;
        draft.write_all_at(&bytes, position).while_doing("write", DRAFT_FILE)?;
        checksum = crc32c::crc32c_append(checksum, &bytes);
    }
    draft.sync().syncing(DRAFT_FILE)?;
    let kept = format!("damaged-{name}-{checksum:08x}");
    disk.rename(DRAFT_FILE, &kept).while_doing("rename", DRAFT_FILE)?;
    Ok(kept)
}

pub(super) struct SegmentRewriter<'a> {
    pub disk: &'a dyn Disk,
    pub writer: SegmentWriter,
    pub block_bytes: u64,
    /// The segments that no block may stay in.
    pub damaged: BTreeSet<u64>,
}

type ItemMap = BTreeMap<Offset, BlockItem>;

impl SegmentRewriter<'_> {
    /// Makes `index` one of all that the ledger holds, with the `loose` messages. A block stays where it is unless
    /// others overlap it.
    pub(super) fn write_index(
        &mut self,
        key: QueueNumber,
        ledger: &Ledger,
        index: &mut Vec<Block>,
        mut loose: ItemMap,
    ) -> StorageResult<()> {
        let mut blocks = mem::take(index);
        blocks.retain(|block| ledger.held.count_in(block.offsets()) > 0);
        blocks.sort_by_key(|block| block.first);
        for (position, block) in blocks.iter().enumerate() {
            self.write(key, ledger, index, loose.extract_if(..block.first, |_, _| true))?;
            let others = blocks.get(position + 1).map(|next| &next.first).into_iter().chain(loose.keys().next());
            if others.min().is_some_and(|&other| other <= block.last) || self.damaged.contains(&block.segment) {
                // A message from the log comes first, since it may stand in for a reference whose body is lost.
                for (offset, item) in block.read(self.disk)?.into_iter().filter(|it| ledger.held.contains(it.0)) {
                    loose.entry(offset).or_insert(item);
                }
            } else {
                self.end_block(index)?;
                index.push(*block);
            }
        }
        self.write(key, ledger, index, loose.into_iter())?;
        self.end_block(index)
    }

    fn write(
        &mut self,
        key: QueueNumber,
        ledger: &Ledger,
        index: &mut Vec<Block>,
        items: impl Iterator<Item = (Offset, BlockItem)>,
    ) -> StorageResult<()> {
        for (offset, item) in items {
            if !self.writer.has_room_for(&item, self.block_bytes) {
                self.end_block(index)?;
            }
            self.writer.add(key, offset, &item, ledger.deadlines_of_item(offset, &item));
        }
        Ok(())
    }

    fn end_block(&mut self, index: &mut Vec<Block>) -> StorageResult<()> {
        self.writer.end_block().map(|block| index.extend(block))
    }
}
