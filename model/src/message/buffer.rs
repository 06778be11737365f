//! Builds small messages in one allocation, for those that are kept and dropped together.

use std::mem;

use bytes::Bytes;

use super::{Content, Message};

/// Any one of the messages keeps this much in memory, at most.
const MAX_BYTES: usize = 16 << 10;

/// Allocating and freeing each message is much of its cost, and more so once it has waited and left the CPU's cache.
#[derive(Default)]
pub struct MessageBuffer {
    bytes: Vec<u8>,
    sizes: Vec<usize>,
}

impl MessageBuffer {
    pub fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    /// If not, [`take`](Self::take) the messages before pushing this one.
    #[inline]
    pub fn has_room_for(&self, key: &str, content: Content<'_>) -> bool {
        self.bytes.len() + Message::size_of(key, 0, content) <= MAX_BYTES
    }

    /// Adds what [`Message::new`] would make.
    #[inline]
    pub fn push(&mut self, key: &str, content: Content<'_>) {
        let envelope = content.envelope();
        let size = Message::size_of(key, envelope.len(), content);
        self.bytes.reserve(size);
        Message::put(key, &envelope, content, &mut self.bytes);
        self.sizes.push(size);
    }

    /// Empties the buffer.
    pub fn take<C: FromIterator<Message>>(&mut self) -> C {
        let mut rest = Bytes::from(mem::take(&mut self.bytes).into_boxed_slice());
        let messages =
            self.sizes.drain(..).map(|size| Message { bytes: rest.split_to(size), original: None }).collect();
        self.sizes.shrink_to(64);
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PropertyFormat;

    #[test]
    fn its_messages_are_the_same_as_those_made_alone() {
        let content = |priority| Content { priority, ..Content::new(PropertyFormat::Mqtt, b"properties", b"body") };
        let (mut buffer, mut alone) = (MessageBuffer::default(), Vec::new());
        for priority in (0..3).cycle() {
            if !buffer.has_room_for("key", content(priority)) {
                break;
            }
            buffer.push("key", content(priority));
            alone.push(Message::new("key", content(priority)));
        }
        assert!(alone.len() > 400 && buffer.take::<Vec<_>>() == alone && buffer.is_empty());
    }
}
