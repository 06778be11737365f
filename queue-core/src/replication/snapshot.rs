//! A checkpoint and its segments, on their way from one member to another.
//!
//! ```text
//! the checkpoint's size: u64, little-endian | the checkpoint | each of its segments, in order
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use super::RaftJournal;
use crate::state::{BlocksBySegment, Checkpoint};
use crate::storage::{
    Disk, IoContext, NumberedFiles, SEGMENT_FILES, Salt, SegmentList, SequentialReader, StorageResult,
};

const INCOMING_FILES: NumberedFiles = NumberedFiles("incoming");
const IMAGE: &str = "the leader's snapshot";
const COPY_BYTES: usize = 1 << 20;

/// A snapshot to send. Reading it blocks, and fails with a wrapped [`StorageError`] before it yields a damaged segment.
pub struct SnapshotReader {
    /// The mark of its checkpoint.
    pub mark: Vec<u8>,
    disk: Arc<dyn Disk>,
    part: Box<dyn Read + Send>,
    /// Segments, with their sizes.
    unread: VecDeque<(u64, u64)>,
    blocks: BlocksBySegment,
    _pin: Arc<SegmentList>,
}

impl SnapshotReader {
    /// The last checkpoint and its segments, which stay on the disk while this lives. This blocks.
    pub fn of(RaftJournal { disk, pins, .. }: &RaftJournal) -> StorageResult<Self> {
        let (checkpoint, segments) = pins.pin(&**disk)?;
        let (bytes, unread) = (checkpoint.encode(), segments.sizes.clone().into_iter().collect());
        let part = Box::new(Cursor::new((bytes.len() as u64).to_le_bytes()).chain(Cursor::new(bytes)));
        let (blocks, mark) = (BlocksBySegment::of(&checkpoint), checkpoint.mark.unwrap_or_default());
        Ok(Self { disk: disk.clone(), mark, part, unread, blocks, _pin: segments })
    }
}

impl Read for SnapshotReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.part.read(buffer)?;
            let Some((number, size)) = self.unread.pop_front_if(|_| len == 0 && !buffer.is_empty()) else {
                return Ok(len);
            };
            let file = self.blocks.open_checked(&*self.disk, number).map_err(io::Error::other)?;
            self.part = Box::new(SequentialReader::new(file, size));
        }
    }
}

/// A received snapshot, stored beside this node's own data. Dropping it removes its files.
pub struct ReceivedSnapshot {
    disk: Arc<dyn Disk>,
    checkpoint: Checkpoint,
}

impl ReceivedSnapshot {
    pub(super) fn receive(disk: Arc<dyn Disk>, mut reader: impl Read) -> StorageResult<Self> {
        let (mut size, mut bytes) = ([0; 8], Vec::new());
        reader.read_exact(&mut size).while_doing("read", IMAGE)?;
        reader.by_ref().take(u64::from_le_bytes(size)).read_to_end(&mut bytes).while_doing("read", IMAGE)?;
        let incoming = Self { disk, checkpoint: Checkpoint::decode(IMAGE, &bytes)? };
        let blocks = BlocksBySegment::of(&incoming.checkpoint);
        bytes.resize(COPY_BYTES, 0);
        for (&number, &size) in &incoming.checkpoint.segments.sizes {
            let name = INCOMING_FILES.name(number);
            let file = incoming.disk.create(&name).while_doing("create", &name)?;
            for position in (0..size).step_by(COPY_BYTES) {
                let chunk = &mut bytes[..(size - position).min(COPY_BYTES as u64) as usize];
                reader.read_exact(chunk).while_doing("read", IMAGE)?;
                file.write_all_at(chunk, position).while_doing("write", &name)?;
            }
            file.sync().syncing(&name)?;
            blocks.check(number, &*file, IMAGE)?;
        }
        Ok(incoming)
    }

    pub fn mark(&self) -> &[u8] {
        self.checkpoint.mark.as_deref().unwrap_or_default()
    }

    /// Its segments are numbered from `first_segment`, so the old ones stay whole until the checkpoint is replaced.
    pub(super) fn install(mut self, salt: Salt, first_segment: u64) -> StorageResult<()> {
        let Checkpoint { segments, queues, bodies, .. } = &mut self.checkpoint;
        let renumbered = BTreeMap::from_iter(segments.sizes.keys().copied().zip(first_segment..));
        for (&old, &new) in &renumbered {
            let name = INCOMING_FILES.name(old);
            self.disk.rename(&name, &SEGMENT_FILES.name(new)).while_doing("rename", &name)?;
        }
        let sizes = segments.sizes.iter().map(|(old, &size)| (renumbered[old], size)).collect();
        *segments = SegmentList { next: first_segment + renumbered.len() as u64, sizes };
        let blocks = queues.iter_mut().flat_map(|queue| &mut queue.blocks).chain(&mut bodies.blocks);
        blocks.for_each(|it| it.segment = renumbered[&it.segment]);
        self.checkpoint.salt = salt;
        self.checkpoint.write(&*self.disk)
    }

    pub(super) fn remove_all(disk: &dyn Disk) -> StorageResult<()> {
        INCOMING_FILES.remove(disk, INCOMING_FILES.among(&disk.names()?))
    }
}

impl Drop for ReceivedSnapshot {
    fn drop(&mut self) {
        // What stays is removed at the next start.
        _ = Self::remove_all(&*self.disk);
    }
}
