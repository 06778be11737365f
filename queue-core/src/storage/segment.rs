//! Segments: immutable files of the messages that checkpoints have moved out of memory. Numbers are little-endian.
//!
//! ```text
//! segment: magic: 8 bytes | blocks
//! block:   CRC32C of the rest: u32 | length of the entries: u32 | queue: u64 | entries
//! entry:   offset: u64 | time stored: u64 | length: u32 | message
//! ```
//!
//! If the top bit of the queue is set, the entries are followed by [references](super::BodyReference) to shared bodies,
//! and then by the length of those as a u32. If the next two bits are set, the block ends with its
//! [tags](super::tags). All of that counts towards the length of the entries.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use weir_model::{Message, Offset, Time};

use super::reference::{ReferenceWriter, decode_references};
use super::tags::{self, BlockTags, TagWriter, decode_tags, tag_bytes, tags_at};
use super::{
    BlockItem, COUNT_LIMIT, Deadlines, Disk, DiskFile, FileFormat, IoContext, Lsn, MessageBytes, MessageEntry,
    NumberedFiles, OffsetSet, QueueNumber, StorageError, StorageResult,
};

pub(crate) const SEGMENT_FILES: NumberedFiles = NumberedFiles("segment");

pub(crate) const SEGMENT_MAGIC: [u8; 8] = FileFormat::SEGMENT.magic();
pub(crate) const BLOCK_HEADER_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = 20;
const HAS_REFERENCES: u64 = 1 << 63;
/// Two bits, since they are also read without the block's checksum.
const HAS_TAGS: u64 = 0b11 << 61;
/// A segment goes to the disk in steps of this size. Left to its fsync, all of it would be ahead of the log's next
/// write.
const WRITEBACK_BYTES: u64 = 128 << 10;
/// A block with references is decoded again for each part of it that is loaded, so it is kept this short.
pub(crate) const MAX_MESSAGES_WITH_REFERENCES: u32 = 4096;

/// A block's messages, which share one buffer.
pub(crate) type BlockEntries = Vec<(Offset, MessageEntry)>;
/// What a block has, in the order of the offsets.
pub(crate) type BlockItems = Vec<(Offset, BlockItem)>;

/// An entry of the sparse index: where one queue's messages from `first` to `last` are. Every message in that
/// range that the queue still holds is in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub first: Offset,
    pub last: Offset,
    pub messages: u32,
    /// With the shared bodies that it refers to, so this can exceed `len`.
    pub size: MessageBytes,
    pub oldest: Time,
    pub newest: Time,
    pub deadlines: Deadlines,
    pub segment: u64,
    pub position: u64,
    pub len: u32,
}

impl Block {
    pub(crate) fn offsets(&self) -> RangeInclusive<Offset> {
        self.first..=self.last
    }

    /// A block that is to begin with `item`, which it does not [count](Self::count) yet.
    pub(crate) fn starting(
        first: Offset,
        item: &BlockItem<impl Borrow<MessageEntry>>,
        segment: u64,
        position: u64,
    ) -> Self {
        let (last, oldest, newest) = (first, item.at(), item.at());
        let (size, deadlines) = (MessageBytes::default(), Deadlines::default());
        Self { first, last, messages: 0, size, oldest, newest, deadlines, segment, position, len: 0 }
    }

    pub(crate) fn count(&mut self, offset: Offset, item: &BlockItem<impl Borrow<MessageEntry>>, deadlines: Deadlines) {
        self.last = offset;
        self.messages += 1;
        self.size = self.size + item.size();
        self.newest = item.at();
        self.deadlines = self.deadlines.merged(deadlines);
    }

    /// The part of `len` that is still held, taking the block's messages to be of one size.
    pub(crate) fn live_bytes(&self, held: &OffsetSet) -> u64 {
        (u64::from(self.len) * held.count_in(self.offsets())).div_ceil(self.messages.into())
    }

    /// The segment and the position, which identify a stored block.
    pub(crate) fn place(&self) -> (u64, u64) {
        (self.segment, self.position)
    }

    pub(crate) fn read(&self, disk: &dyn Disk) -> StorageResult<BlockItems> {
        let name = SEGMENT_FILES.name(self.segment);
        self.read_in(&*disk.open(&name).while_doing("read", &name)?, &name)
    }

    /// For a table, or the shared bodies, which have no references.
    pub(crate) fn read_messages(&self, disk: &dyn Disk) -> StorageResult<BlockEntries> {
        let messages = self.read(disk)?.into_iter().map(|(offset, item)| Some((offset, item.into_message()?)));
        messages.collect::<Option<_>>().ok_or_else(|| self.damaged(&SEGMENT_FILES.name(self.segment)))
    }

    pub(crate) fn read_in(&self, segment: &dyn DiskFile, name: &str) -> StorageResult<BlockItems> {
        let mut bytes = vec![0; self.len as usize];
        segment.read_exact_at(&mut bytes, self.position).while_doing("read", name)?;
        let entries = decode_block(bytes.into(), self.messages).map(|(_, entries)| entries);
        entries.filter(|entries| self.spans(entries)).ok_or_else(|| self.damaged(name))
    }

    /// Reads only the ends of the block.
    pub(crate) fn read_tags(&self, disk: &dyn Disk) -> StorageResult<BlockTags> {
        let name = SEGMENT_FILES.name(self.segment);
        let segment = disk.open(&name).while_doing("read", &name)?;
        let read = |start: usize, len: usize| {
            let mut bytes = vec![0; len];
            segment.read_exact_at(&mut bytes, self.position + start as u64).while_doing("read", &name).map(|()| bytes)
        };
        let read_last =
            |len: usize| read((self.len as usize).checked_sub(len).ok_or_else(|| self.damaged(&name))?, len);
        match u64::from(read(BLOCK_HEADER_BYTES - 1, 1)?[0]) << 56 & !HAS_REFERENCES {
            0 => return Ok(BlockTags::new()),
            HAS_TAGS => {}
            _ => return Err(self.damaged(&name)),
        }
        let stored = tags::stored_len(&read_last(tags::FOOTER_BYTES)?).map(read_last).transpose()?;
        stored.and_then(|stored| decode_tags(&stored)).ok_or_else(|| self.damaged(&name))
    }

    fn damaged(&self, name: &str) -> StorageError {
        let what = format!("offsets {} to {} at byte {} cannot be read", self.first, self.last, self.position);
        StorageError::damaged(name, what)
    }

    pub(crate) fn spans(&self, entries: &BlockItems) -> bool {
        let ends = entries.first().zip(entries.last());
        ends.is_some_and(|(first, last)| (first.0, last.0, last.1.at()) == (self.first, self.last, self.newest))
    }
}

/// A block's queue and messages, if it is intact. Room is made for as many as are `expected`.
pub(crate) fn decode_block(mut bytes: Bytes, expected: u32) -> Option<(QueueNumber, BlockItems)> {
    if bytes.try_get_u32_le().ok()? != crc32c::crc32c(&bytes) {
        return None;
    }
    let (_len, owner) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u64_le().ok()?);
    let (queue, mut entries) =
        (QueueNumber(owner & !(HAS_REFERENCES | HAS_TAGS)), Vec::with_capacity(expected as usize));
    let tag_len = if owner & HAS_TAGS == 0 { 0 } else { tags::stored_len(&bytes)? };
    let stored_tags = bytes.split_off(bytes.len().checked_sub(tag_len)?);
    if owner & HAS_REFERENCES != 0 {
        let (rest, &len) = bytes.split_last_chunk()?;
        let start = rest.len().checked_sub(u32::from_le_bytes(len) as usize)?;
        let tags = if tag_len == 0 { BlockTags::new() } else { decode_tags(&stored_tags)? };
        decode_references(&rest[start..], |offset| tags_at(&tags, offset), &mut entries)?;
        bytes.truncate(start);
    }
    let references = entries.len();
    while !bytes.is_empty() {
        let offset = Offset(bytes.try_get_u64_le().ok()?);
        let at = Time::from_ms(bytes.try_get_u64_le().ok()?);
        let len = bytes.try_get_u32_le().ok().filter(|&len| len as usize <= bytes.len())?;
        let message = Message::try_from(bytes.split_to(len as usize)).ok()?;
        entries.push((offset, BlockItem::Message(MessageEntry { message, at, lsn: Lsn::default() })));
    }
    if references > 0 {
        entries.sort_by_key(|(offset, _)| *offset);
    }
    let is_possible = entries.is_sorted_by(|earlier, later| earlier.0 < later.0)
        && entries.last().is_some_and(|last| last.0.0.max(queue.0) < COUNT_LIMIT);
    is_possible.then_some((queue, entries))
}

/// The bytes that a message takes in a block.
pub(crate) fn entry_bytes(message: &Message) -> u64 {
    (ENTRY_HEADER_BYTES + message.size()) as u64 + tag_bytes(message.tags())
}

/// Writes one segment, block by block.
pub(crate) struct SegmentWriter {
    file: Box<dyn DiskFile>,
    name: String,
    number: u64,
    position: u64,
    /// How much has been sent to the disk.
    written_back: u64,
    /// The block being filled, and its bytes so far.
    open: Option<(QueueNumber, Block)>,
    buffer: Vec<u8>,
    references: ReferenceWriter,
    tags: TagWriter,
}

impl SegmentWriter {
    pub(crate) fn create(disk: &dyn Disk, number: u64) -> StorageResult<Self> {
        let name = SEGMENT_FILES.name(number);
        let file = disk.create(&name).while_doing("create", &name)?;
        file.write_all_at(&SEGMENT_MAGIC, 0).while_doing("write", &name)?;
        let (position, references, tags) =
            (SEGMENT_MAGIC.len() as u64, ReferenceWriter::default(), TagWriter::default());
        Ok(Self { file, name, number, position, written_back: 0, open: None, buffer: Vec::new(), references, tags })
    }

    /// The bytes written so far, without the block being filled.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.position
    }

    pub(crate) fn has_open_block(&self) -> bool {
        self.open.is_some()
    }

    /// Whether `item` keeps the block being filled within `block_bytes`. A large message therefore gets a block to
    /// itself, so that a small one that is stuck cannot pin it.
    pub(crate) fn has_room_for(&self, item: &BlockItem<impl Borrow<MessageEntry>>, block_bytes: u64) -> bool {
        let has_references = item.reference().is_some() || !self.references.bytes.is_empty();
        (self.buffer.len() + self.references.bytes.len() + self.tags.len()) as u64 + item.stored_bytes() <= block_bytes
            && !(has_references && self.open.is_some_and(|(_, block)| block.messages >= MAX_MESSAGES_WITH_REFERENCES))
    }

    /// Adds a message to the block being filled. A block takes one queue's messages, in order.
    pub(crate) fn add(
        &mut self,
        queue: QueueNumber,
        offset: Offset,
        item: &BlockItem<impl Borrow<MessageEntry>>,
        deadlines: Deadlines,
    ) {
        let (_, block) = self.open.get_or_insert_with(|| {
            self.buffer.resize(BLOCK_HEADER_BYTES, 0);
            (queue, Block::starting(offset, item, self.number, self.position))
        });
        block.count(offset, item, deadlines);
        self.tags.add(offset, item.tags());
        match item {
            BlockItem::Reference(reference) => self.references.add(offset, reference),
            BlockItem::Message(stored) => {
                let MessageEntry { message, at, .. } = stored.borrow();
                self.buffer.put_u64_le(offset.0);
                self.buffer.put_u64_le(at.as_ms());
                self.buffer.put_u32_le(message.size() as u32);
                self.buffer.extend_from_slice(message.head());
                self.buffer.extend_from_slice(message.payload());
            }
        }
    }

    /// Writes out the block being filled, if there is one.
    pub(crate) fn end_block(&mut self) -> StorageResult<Option<Block>> {
        let Some((QueueNumber(mut owner), block)) = self.open.take() else { return Ok(None) };
        let references = mem::take(&mut self.references).bytes;
        if !references.is_empty() {
            owner |= HAS_REFERENCES;
            self.buffer.extend_from_slice(&references);
            self.buffer.put_u32_le(references.len() as u32);
        }
        if self.tags.len() > 0 {
            owner |= HAS_TAGS;
            mem::take(&mut self.tags).append_to(&mut self.buffer);
        }
        let len = self.buffer.len() as u32;
        let (mut checksum, rest) = self.buffer.split_at_mut(4);
        let mut header = &mut *rest;
        header.put_u32_le(len - BLOCK_HEADER_BYTES as u32);
        header.put_u64_le(owner);
        checksum.put_u32_le(crc32c::crc32c(rest));
        self.file.write_all_at(&self.buffer, self.position).while_doing("write", &self.name)?;
        self.position += u64::from(len);
        if self.position - self.written_back >= WRITEBACK_BYTES {
            self.file.start_writeback(mem::replace(&mut self.written_back, self.position)..self.position);
        }
        self.buffer.clear();
        Ok(Some(Block { len, ..block }))
    }

    /// Syncs the segment, and returns its number and size.
    pub(crate) fn finish(self) -> StorageResult<(u64, u64)> {
        self.file.sync().syncing(&self.name)?;
        Ok((self.number, self.position))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SegmentList {
    pub next: u64,
    /// The size of each segment that some queue's index points into.
    pub sizes: BTreeMap<u64, u64>,
}

impl SegmentList {
    /// Removes the segment files that no index points into. Call it only when the checkpoint that says so is durable.
    pub(crate) fn remove_others(&self, disk: &dyn Disk) -> StorageResult<()> {
        let numbers = SEGMENT_FILES.among(&disk.names()?);
        SEGMENT_FILES.remove(disk, numbers.into_iter().filter(|number| !self.sizes.contains_key(number)))
    }
}
