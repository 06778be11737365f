//! The [tags](MessageTags) of a block's messages. They end the block, so that they can be read without the messages.
//!
//! ```text
//! tags: entries | CRC32C of the entries: u32 | length of the entries: u32
//! ```
//!
//! Only a message that has tags has an entry. It gives the offset as a difference from the previous entry's.

use bytes::{Buf, BufMut};
use weir_model::{MessageTags, Offset};

pub(super) const FOOTER_BYTES: usize = 8;
/// About the most that an entry takes.
const ENTRY_BYTES: u64 = 20;

/// In the order of the offsets.
pub(crate) type BlockTags = Vec<(Offset, MessageTags)>;

/// About what a message's tags add to its block.
pub(super) fn tag_bytes(tags: MessageTags) -> u64 {
    if tags == MessageTags::NONE { 0 } else { ENTRY_BYTES }
}

/// Encodes the tags of one block.
#[derive(Default)]
pub(super) struct TagWriter {
    entries: Vec<u8>,
    previous: Offset,
}

impl TagWriter {
    pub(super) fn add(&mut self, offset: Offset, tags: MessageTags) {
        if tags != MessageTags::NONE {
            postcard::to_io(&(offset.0 - self.previous.0, tags), &mut self.entries).expect("it is plain data");
            self.previous = offset;
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn append_to(self, block: &mut Vec<u8>) {
        block.extend_from_slice(&self.entries);
        block.put_u32_le(crc32c::crc32c(&self.entries));
        block.put_u32_le(self.entries.len() as u32);
    }
}

/// The size of the tags that end with `bytes`, footer included.
pub(super) fn stored_len(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.last_chunk()?) as usize + FOOTER_BYTES)
}

/// Returns None unless `bytes` are exactly a block's tags.
pub(super) fn decode_tags(bytes: &[u8]) -> Option<BlockTags> {
    let (mut entries, mut footer) = bytes.split_at(bytes.len().checked_sub(FOOTER_BYTES)?);
    if footer.get_u32_le() != crc32c::crc32c(entries) {
        return None;
    }
    let (mut all, mut offset) = (BlockTags::new(), 0u64);
    while !entries.is_empty() {
        let ((step, tags), rest) = postcard::take_from_bytes(entries).ok()?;
        (offset, entries) = (offset.checked_add(step)?, rest);
        all.push((Offset(offset), tags));
    }
    Some(all)
}

pub(crate) fn tags_at(all: &[(Offset, MessageTags)], offset: Offset) -> MessageTags {
    all.binary_search_by_key(&offset, |&(offset, _)| offset).map_or(MessageTags::NONE, |index| all[index].1)
}
