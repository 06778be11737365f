//! What a block has in place of a message whose payload is stored once, as a *shared body*.

use std::borrow::Borrow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weir_model::{MessageTags, Offset, Time};

use super::tags::tag_bytes;
use super::{COUNT_LIMIT, Deadlines, MessageBytes, MessageEntry, entry_bytes};

/// No message is this large, with all its notes.
pub(crate) const MAX_MESSAGE_BYTES: u64 = 1 << 30;

/// About what a reference takes in a block.
pub(crate) fn reference_bytes(own_head: Option<&Bytes>, tags: MessageTags) -> u64 {
    8 + own_head.map_or(0, |head| head.len() as u64) + tag_bytes(tags)
}

/// One of a block's messages, before any shared body is read. A checkpoint only borrows those that it writes.
#[derive(Clone, Debug)]
pub(crate) enum BlockItem<M = MessageEntry> {
    Message(M),
    Reference(BodyReference),
}

/// It has all that the index needs, so a block can be rewritten or split without reading a body.
#[derive(Clone, Debug)]
pub(crate) struct BodyReference {
    /// Shared bodies are numbered as the messages of a queue are.
    pub body: Offset,
    pub own_head: Option<Bytes>,
    pub at: Time,
    pub size: MessageBytes,
    pub deadlines: Deadlines,
    /// Stored with the other tags of the block.
    pub tags: MessageTags,
}

impl<M: Borrow<MessageEntry>> BlockItem<M> {
    pub(crate) fn at(&self) -> Time {
        match self {
            Self::Message(stored) => stored.borrow().at,
            Self::Reference(reference) => reference.at,
        }
    }

    /// The message's size, with its payload.
    pub(crate) fn size(&self) -> MessageBytes {
        match self {
            Self::Message(stored) => MessageBytes::of(&stored.borrow().message),
            Self::Reference(reference) => reference.size,
        }
    }

    /// About what it takes in its block.
    pub(crate) fn stored_bytes(&self) -> u64 {
        match self {
            Self::Message(stored) => entry_bytes(&stored.borrow().message),
            Self::Reference(it) => reference_bytes(it.own_head.as_ref(), it.tags),
        }
    }

    pub(super) fn tags(&self) -> MessageTags {
        match self {
            Self::Message(stored) => stored.borrow().message.tags(),
            Self::Reference(reference) => reference.tags,
        }
    }

    pub(crate) fn reference(&self) -> Option<&BodyReference> {
        if let Self::Reference(reference) = self { Some(reference) } else { None }
    }

    pub(crate) fn into_message(self) -> Option<M> {
        if let Self::Message(stored) = self { Some(stored) } else { None }
    }
}

/// A reference on disk. Its offset, time and body are differences from the previous one's, so each takes about a byte.
#[derive(Serialize, Deserialize)]
struct StoredReference {
    steps: [i64; 3],
    body_bytes: u32,
    other_bytes: u32,
    details: Option<(Deadlines, Option<Bytes>)>,
}

/// Encodes the references of one block.
#[derive(Default)]
pub(super) struct ReferenceWriter {
    pub bytes: Vec<u8>,
    previous: [u64; 3],
}

impl ReferenceWriter {
    pub(super) fn add(&mut self, offset: Offset, reference: &BodyReference) {
        let BodyReference { body, ref own_head, at, size, deadlines, .. } = *reference;
        let numbers = [offset.0, at.as_ms(), body.0];
        let stored = StoredReference {
            steps: [0, 1, 2].map(|index| numbers[index].wrapping_sub(self.previous[index]).cast_signed()),
            body_bytes: size.bodies as u32,
            other_bytes: (size.whole - size.bodies) as u32,
            details: (own_head.is_some() || deadlines != Deadlines::default()).then(|| (deadlines, own_head.clone())),
        };
        postcard::to_io(&stored, &mut self.bytes).expect("it is plain data");
        self.previous = numbers;
    }
}

/// Adds the references in `bytes` to `items`. Returns None if they are malformed.
pub(super) fn decode_references(
    mut bytes: &[u8],
    tags_of: impl Fn(Offset) -> MessageTags,
    items: &mut Vec<(Offset, BlockItem)>,
) -> Option<()> {
    let mut numbers = [0u64; 3];
    while !bytes.is_empty() {
        let (StoredReference { steps, body_bytes, other_bytes, details }, rest) =
            postcard::take_from_bytes(bytes).ok()?;
        numbers = [0, 1, 2].map(|index| numbers[index].wrapping_add_signed(steps[index]));
        let ([offset, at, body], (deadlines, own_head)) = (numbers, details.unwrap_or_default());
        let size = MessageBytes { whole: u64::from(body_bytes) + u64::from(other_bytes), bodies: body_bytes.into() };
        if body >= COUNT_LIMIT || size.whole >= MAX_MESSAGE_BYTES {
            return None;
        }
        let (at, tags) = (Time::from_ms(at), tags_of(Offset(offset)));
        let reference = BodyReference { body: Offset(body), own_head, at, size, deadlines, tags };
        items.push((Offset(offset), BlockItem::Reference(reference)));
        bytes = rest;
    }
    Some(())
}
