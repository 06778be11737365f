//! Reads the segments, and checks every block that the index lists.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};

use super::state::RepairState;
use super::{FileDamage, ProgressCallback};
use crate::storage::{
    BLOCK_HEADER_BYTES, Block, BlockItems, BodyReader, Disk, DiskFile, FileFormat, IoContext, OffsetSet, QueueNumber,
    SEGMENT_FILES, SEGMENT_MAGIC, StorageResult, decode_block,
};

pub(super) struct OpenSegmentFile {
    name: String,
    file: Box<dyn DiskFile>,
    pub size: u64,
}

impl OpenSegmentFile {
    pub(super) fn open(disk: &dyn Disk, number: u64, faults: &mut Vec<FileDamage>) -> StorageResult<Self> {
        let name = SEGMENT_FILES.name(number);
        let file = disk.open(&name).while_doing("open", &name)?;
        let segment = Self { size: file.size().while_doing("read", &name)?, name, file };
        let start = segment.read(0, SEGMENT_MAGIC.len() as u64)?.unwrap_or_default();
        if start != SEGMENT_MAGIC[..] {
            // With a block in this format behind it, another version is only a damaged byte.
            if segment.block_at(SEGMENT_MAGIC.len() as u64)?.1.is_none() {
                FileFormat::SEGMENT.version_of(&segment.name, &start)?;
            }
            faults.push(FileDamage::new(&segment.name, "it does not start as a segment does"));
        }
        Ok(segment)
    }

    /// Nothing, if the file ends before.
    fn read(&self, position: u64, len: u64) -> StorageResult<Option<Bytes>> {
        if position + len > self.size {
            return Ok(None);
        }
        let mut bytes = vec![0; len as usize];
        self.file.read_exact_at(&mut bytes, position).while_doing("read", &self.name)?;
        Ok(Some(bytes.into()))
    }

    /// The length that the block claims, and its content if that is intact.
    pub(super) fn block_at(&self, position: u64) -> StorageResult<(u64, Option<(QueueNumber, BlockItems)>)> {
        let header = self.read(position, BLOCK_HEADER_BYTES as u64)?;
        let len = BLOCK_HEADER_BYTES as u64 + header.map_or(0, |header| (&header[4..]).get_u32_le().into());
        Ok((len, self.read(position, len)?.and_then(|bytes| decode_block(bytes, 0))))
    }

    /// The block's content, if it is what the index says. A block that is cut off is no further fault.
    fn items_of(
        &self,
        queue: QueueNumber,
        block: &Block,
        faults: &mut Vec<FileDamage>,
    ) -> StorageResult<Option<BlockItems>> {
        let Some(bytes) = self.read(block.position, block.len.into())? else { return Ok(None) };
        let content =
            decode_block(bytes, block.messages).filter(|(owner, items)| *owner == queue && block.spans(items));
        if content.is_none() {
            faults.push(self.unreadable(block.position, block.position + u64::from(block.len) - 1));
        }
        Ok(content.map(|(_, items)| items))
    }

    pub(super) fn unreadable(&self, first: u64, last: u64) -> FileDamage {
        FileDamage::new(&self.name, format!("bytes {first} to {last} cannot be read"))
    }
}

/// Takes the blocks that cannot be read out of the index. A message whose shared body cannot be read is unreadable too.
pub(super) fn verify_index(
    disk: &dyn Disk,
    present: &[u64],
    sizes: &BTreeMap<u64, u64>,
    state: &mut RepairState,
    progress: ProgressCallback<'_>,
) -> StorageResult<()> {
    let all_bodies = BodyReader::of(&state.bodies.blocks);
    let mut indexed = BTreeMap::<u64, Vec<(QueueNumber, Block)>>::new();
    let queues = state.queues.iter_mut().map(|(&key, repair)| (key, &mut repair.checkpoint.blocks));
    for (key, blocks) in queues.chain([(QueueNumber::SHARED_BODIES, &mut state.bodies.blocks)]) {
        blocks.drain(..).for_each(|block| indexed.entry(block.segment).or_default().push((key, block)));
    }
    let (mut done, total) = (0, sizes.values().sum());
    let (mut readable_bodies, mut referring) = (OffsetSet::default(), Vec::new());
    for (&number, &size) in sizes {
        progress(done, total);
        done += size;
        let name = SEGMENT_FILES.name(number);
        let is_present = present.binary_search(&number).is_ok();
        let segment = is_present.then(|| OpenSegmentFile::open(disk, number, &mut state.faults)).transpose()?;
        match segment.as_ref().map(|segment| segment.size) {
            None => state.faults.push(FileDamage::new(&name, "the file is missing")),
            Some(found) if found == size => {}
            Some(found) => state.faults.push(FileDamage::new(&name, format!("it has {found} bytes, and had {size}"))),
        }
        for (key, block) in indexed.remove(&number).unwrap_or_default() {
            let items = segment.as_ref().map(|it| it.items_of(key, &block, &mut state.faults)).transpose()?.flatten();
            match (state.queues.get_mut(&key), items) {
                (Some(repair), Some(items)) => {
                    referring.extend(items.iter().any(|(_, item)| item.reference().is_some()).then_some((key, block)));
                    repair.checkpoint.blocks.push(block);
                }
                (Some(repair), None) => {
                    let held = repair.checkpoint.ledger.held.within(block.first..block.last.next());
                    repair.files.extend((!held.is_empty()).then(|| name.clone()));
                    repair.unreadable.absorb(held);
                }
                (None, Some(items)) => {
                    items.iter().for_each(|&(body, _)| readable_bodies.insert(body));
                    state.bodies.blocks.push(block);
                }
                (None, None) => {}
            }
        }
    }
    referring
        .iter()
        .try_for_each(|(key, block)| verify_references(disk, *key, block, &readable_bodies, &all_bodies, state))
}

fn verify_references(
    disk: &dyn Disk,
    key: QueueNumber,
    block: &Block,
    readable_bodies: &OffsetSet,
    all_bodies: &BodyReader,
    state: &mut RepairState,
) -> StorageResult<()> {
    let repair = state.queues.get_mut(&key).expect("its blocks were just taken");
    for (offset, item) in block.read(disk)? {
        let body = item.reference().map(|reference| reference.body).filter(|&body| !readable_bodies.contains(body));
        let Some(body) = body.filter(|_| repair.checkpoint.ledger.held.contains(offset)) else { continue };
        let name = SEGMENT_FILES.name(all_bodies.block_of(body).unwrap_or(block).segment);
        if !state.faults.iter().any(|fault| fault.file == name) {
            state.faults.push(FileDamage::new(&name, format!("the shared body {} is missing", body.0)));
        }
        repair.files.insert(name);
        repair.unreadable.insert(offset);
    }
    Ok(())
}
