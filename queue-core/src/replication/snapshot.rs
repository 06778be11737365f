//! A checkpoint and its segments, on their way from one member to another.
//!
//! ```text
//! the checkpoint's size: u64, little-endian | the checkpoint | each of its segments, in order
//! ```

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Arc;

use super::RaftJournal;
use crate::state::{BlocksBySegment, Checkpoint};
use crate::storage::{
    Disk, DiskFile, DiskSpace, IoContext, NumberedFiles, SEGMENT_FILES, Salt, SegmentList, SequentialReader,
    StorageError, StorageResult,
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

/// Stores and checks what another node's [`SnapshotReader`] gives, in parts of any size. Its methods block.
pub struct SnapshotWriter {
    space: Arc<DiskSpace>,
    /// The checkpoint and its size, until they are complete.
    head: Vec<u8>,
    segments: Option<IncomingSegments>,
}

struct IncomingSegments {
    snapshot: ReceivedSnapshot,
    blocks: BlocksBySegment,
    /// With their sizes.
    unwritten: VecDeque<(u64, u64)>,
    /// The file of the first of them, and how much it has.
    current: Option<(Box<dyn DiskFile>, u64)>,
}

impl SnapshotWriter {
    pub(super) fn new(space: Arc<DiskSpace>) -> Self {
        Self { space, head: Vec::new(), segments: None }
    }

    /// After an error, the writer is of no more use.
    pub fn write(&mut self, bytes: &[u8]) -> StorageResult<()> {
        let written = self.store(bytes);
        if written.as_ref().is_err_and(StorageError::is_disk_full) {
            self.space.set_exhausted(!SEGMENT_FILES.among(&self.space.disk().names()?).is_empty());
        }
        written
    }

    pub fn finish(self) -> StorageResult<ReceivedSnapshot> {
        self.space.set_exhausted(false);
        let whole = self.segments.filter(|it| it.unwritten.is_empty()).ok_or(ErrorKind::UnexpectedEof.into());
        Ok(whole.while_doing("read", IMAGE)?.snapshot)
    }

    /// Takes a whole snapshot of this node's own.
    pub fn write_from(mut self, mut reader: SnapshotReader) -> StorageResult<ReceivedSnapshot> {
        let mut bytes = vec![0; COPY_BYTES];
        loop {
            match reader.read(&mut bytes).while_doing("read", IMAGE)? {
                0 => return self.finish(),
                len => self.write(&bytes[..len])?,
            }
        }
    }

    fn store(&mut self, bytes: &[u8]) -> StorageResult<()> {
        if let Some(segments) = &mut self.segments {
            return segments.write(bytes);
        }
        self.head.extend_from_slice(bytes);
        let sized = self.head.split_first_chunk();
        let Some((checkpoint, rest)) =
            sized.and_then(|(size, rest)| rest.split_at_checked(u64::from_le_bytes(*size) as usize))
        else {
            return Ok(());
        };
        let checkpoint = Checkpoint::decode(IMAGE, checkpoint)?;
        let (blocks, unwritten) =
            (BlocksBySegment::of(&checkpoint), checkpoint.segments.sizes.clone().into_iter().collect());
        let snapshot = ReceivedSnapshot { disk: self.space.disk(), checkpoint };
        let written = self.segments.insert(IncomingSegments { snapshot, blocks, unwritten, current: None }).write(rest);
        self.head = Vec::new();
        written
    }
}

impl IncomingSegments {
    fn write(&mut self, mut bytes: &[u8]) -> StorageResult<()> {
        while let Some(&(number, size)) = self.unwritten.front() {
            let name = INCOMING_FILES.name(number);
            let (file, position) = match self.current.take() {
                Some(current) => current,
                None => (self.snapshot.disk.create(&name).while_doing("create", &name)?, 0),
            };
            let part;
            (part, bytes) = bytes.split_at((size - position).min(bytes.len() as u64) as usize);
            file.write_all_at(part, position).while_doing("write", &name)?;
            if position + (part.len() as u64) < size {
                self.current = Some((file, position + part.len() as u64));
                break;
            }
            file.sync().syncing(&name)?;
            self.blocks.check(number, &*file, IMAGE)?;
            self.unwritten.pop_front();
        }
        Ok(())
    }
}

/// A received snapshot, stored beside this node's own data. Dropping it removes its files.
pub struct ReceivedSnapshot {
    disk: Arc<dyn Disk>,
    checkpoint: Checkpoint,
}

impl ReceivedSnapshot {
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
