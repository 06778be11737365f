//! Packets that have been read from a client who has to wait.
//!
//! A publisher waits when its subscribers or the disk are behind. To stop reading would also hold up its
//! acknowledgements, and two clients that publish to each other, or one that publishes to itself, would wait for ever.
//! So acknowledgements and pings are handled as they come, and everything else is parked in order.

use std::collections::VecDeque;

/// Packets resume in batches of about this size. It is also all that is parked for a client that owes nothing.
const BATCH_BYTES: usize = 64 << 10;
/// How far to read ahead in search of acknowledgements.
const MAX_PARKED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Parked {
    batches: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Parked {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(crate) fn has_room(&self, owes_acks: bool) -> bool {
        self.bytes < if owes_acks { MAX_PARKED_BYTES } else { BATCH_BYTES }
    }

    pub(crate) fn push(&mut self, packet: &[u8]) {
        self.bytes += packet.len();
        match self.batches.back_mut() {
            Some(batch) if batch.len() + packet.len() <= BATCH_BYTES => batch.extend_from_slice(packet),
            _ => self.batches.push_back(packet.to_vec()),
        }
    }

    /// The oldest whole packets.
    pub(crate) fn pop(&mut self) -> Option<Vec<u8>> {
        self.batches.pop_front().inspect(|batch| self.bytes -= batch.len())
    }
}
