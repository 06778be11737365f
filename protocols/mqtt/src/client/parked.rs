//! Packets that have been read from a client under back-pressure.
//!
//! A publisher waits when its subscribers or the disk are behind. To stop reading would also hold up its
//! acknowledgements, and two clients that publish to each other, or one that publishes to itself, would wait for ever.
//! So acknowledgements, commands such as `$ack`, and pings are handled as they come, and everything else is parked in
//! order.

use std::collections::VecDeque;
use std::sync::Arc;

/// Packets resume in batches of about this size. It is also all that is parked for a client that owes nothing.
pub(crate) const BATCH_BYTES: usize = 64 << 10;
/// How far to read ahead in search of acknowledgements.
const MAX_PARKED_BYTES: usize = 32 << 20;
/// About what an item takes besides its packets.
const ITEM_BYTES: usize = 128;

pub(crate) enum ParkedItem {
    Packets(Vec<u8>),
    /// A PUBLISH with an alias, and the topic that this stood for when it arrived.
    Aliased(Vec<u8>, Arc<str>),
    /// The place of the reply to a command, since replies go in the order of their publishes.
    EarlyReply,
}

impl ParkedItem {
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Packets(bytes) | Self::Aliased(bytes, _) => ITEM_BYTES + bytes.len(),
            Self::EarlyReply => ITEM_BYTES,
        }
    }
}

#[derive(Default)]
pub(crate) struct ParkedPackets {
    items: VecDeque<ParkedItem>,
    bytes: usize,
}

impl ParkedPackets {
    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(crate) fn has_room(&self, reads_ahead: bool) -> bool {
        self.bytes < if reads_ahead { MAX_PARKED_BYTES } else { BATCH_BYTES }
    }

    pub(crate) fn push(&mut self, item: ParkedItem) {
        self.bytes += item.weight();
        self.items.push_back(item);
    }

    pub(crate) fn push_packet(&mut self, packet: &[u8]) {
        match self.items.back_mut() {
            Some(ParkedItem::Packets(batch)) if batch.len() + packet.len() <= BATCH_BYTES => {
                self.bytes += packet.len();
                batch.extend_from_slice(packet);
            }
            _ => self.push(ParkedItem::Packets(packet.to_vec())),
        }
    }

    /// Returns the unhandled rest of the item that was popped last.
    pub(crate) fn put_back(&mut self, packets: &[u8]) {
        let item = ParkedItem::Packets(packets.to_vec());
        self.bytes += item.weight();
        self.items.push_front(item);
    }

    pub(crate) fn pop(&mut self) -> Option<ParkedItem> {
        self.items.pop_front().inspect(|item| self.bytes -= item.weight())
    }
}
