//! What a connection has been sent from its session queue and has yet to acknowledge, and what it knows of a gap.

use std::collections::VecDeque;

use weir_model::{AckToken, Delivery, Offset, Outcome, Time};

use super::ClientSession;

/// The slots that an idle connection keeps allocated.
const IDLE_CAPACITY: usize = 32;

/// Each count of missed messages runs from the session's start.
pub(super) struct InFlightMessages {
    /// In the order of their offsets.
    messages: VecDeque<SentMessage>,
    bytes: u64,
    /// The missed messages that the client has been told of, on this connection or an earlier one.
    told: u64,
    /// Those that it has shown that it knows of, by acknowledging a message that was sent with the news or after it.
    acknowledged: u64,
    saved: u64,
}

struct SentMessage {
    offset: Offset,
    bytes: u64,
    told: u64,
}

impl InFlightMessages {
    pub(super) fn new(acknowledged: u64) -> Self {
        Self { messages: VecDeque::new(), bytes: 0, told: acknowledged, acknowledged, saved: acknowledged }
    }
}

impl ClientSession {
    /// How many messages a connected persistent session has missed, and has yet to be told of.
    pub fn untold_gap(&self) -> u64 {
        let Self { reader: Some(reader), stored: Some(stored), .. } = self else { return 0 };
        stored.session_queue.missed().saturating_sub(reader.in_flight.told)
    }

    /// The client is being told that it has missed this many more messages.
    pub fn note_gap_told(&mut self, missed: u64) {
        self.reader.iter_mut().for_each(|reader| reader.in_flight.told += missed);
    }

    /// The missed messages that the client has been told of since its session began.
    pub(super) fn told_gap(&self) -> u64 {
        self.reader.as_ref().map_or(0, |reader| reader.in_flight.told)
    }

    /// How many more bytes of its session queue may be in flight. One message may go beyond that.
    pub fn room_in_flight(&self) -> usize {
        let limit = self.store.engine().in_flight_limit();
        let room = self.reader.as_ref().map_or(0, |reader| limit.saturating_sub(reader.in_flight.bytes));
        room.try_into().unwrap_or(usize::MAX)
    }

    /// A delivery from the session queue now awaits the client's [acknowledgement](Self::acknowledge).
    pub fn note_sent(&mut self, delivery: &Delivery) {
        let Some(InFlightMessages { messages, bytes, told, .. }) = self.reader.as_mut().map(|it| &mut it.in_flight)
        else {
            return;
        };
        let sent = SentMessage { offset: delivery.offset(), bytes: delivery.message().size() as u64, told: *told };
        *bytes += sent.bytes;
        messages.insert(messages.partition_point(|earlier| earlier.offset < sent.offset), sent);
    }

    /// The client has finished the handshake of a delivery from the session queue.
    pub fn acknowledge(&mut self, ack_token: AckToken) {
        let Some(reader) = &mut self.reader else { return };
        reader.consumer.settle(ack_token, Outcome::Ack);
        let InFlightMessages { messages, bytes, acknowledged, .. } = &mut reader.in_flight;
        let index = messages.binary_search_by_key(&ack_token.offset, |sent| sent.offset);
        if let Some(sent) = index.ok().and_then(|index| messages.remove(index)) {
            (*bytes, *acknowledged) = (*bytes - sent.bytes, sent.told.max(*acknowledged));
        }
        if messages.is_empty() {
            messages.shrink_to(IDLE_CAPACITY);
        }
    }

    /// Stores what the client knows of its gaps, so that a later connection is not told again.
    pub fn save_acknowledged_gap(&mut self, now: Time) {
        let Self { store, reader: Some(reader), stored: Some(stored), .. } = self else { return };
        let InFlightMessages { acknowledged, saved, .. } = &mut reader.in_flight;
        if *acknowledged > *saved {
            store.engine().acknowledge_missed(&stored.session_queue, *acknowledged, now);
            *saved = *acknowledged;
        }
    }
}
