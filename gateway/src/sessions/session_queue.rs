//! Sends a persistent session's queue to its client, with the messages in memory at their places in between.

use std::collections::VecDeque;
use std::mem;

use weir_model::{Delivery, DeliveryCredit, Offset, Outcome, Time};
use weir_topics::OwnedTopicDelivery;

use super::ClientSession;
use crate::output::CommitBarrier;
use crate::session_sink::SessionSink;

impl ClientSession {
    /// Applies the acknowledgements so far, and passes on as many deliveries as there is room for.
    pub(crate) fn poll_session_queue(&mut self, now: Time, sink: &mut impl SessionSink) {
        self.save_acknowledged_gap(now);
        let room_bytes = self.room_in_flight();
        let Some(reader) = &mut self.reader else { return };
        let (mut waiting, mut deliveries, credit) = (mem::take(&mut reader.waiting), Vec::new(), sink.credit());
        let was_waiting = !waiting.is_empty();
        let messages = if was_waiting || room_bytes == 0 { 0 } else { credit.messages };
        reader.consumer.poll(now, DeliveryCredit { messages, bytes: credit.bytes.min(room_bytes) }, &mut deliveries);
        let barrier = reader.consumer.barrier();
        waiting.extend(deliveries);
        self.send_in_order(&mut waiting, barrier, now, sink);
        match &mut self.reader {
            Some(reader) if !waiting.is_empty() => reader.waiting = waiting,
            Some(reader) if was_waiting => reader.waker.wake_by_ref(),
            _ => {}
        }
    }

    /// Stops at a delivery that the sink has no room for, or for the earlier messages in memory.
    fn send_in_order(
        &mut self,
        waiting: &mut VecDeque<Delivery>,
        barrier: CommitBarrier,
        now: Time,
        sink: &mut impl SessionSink,
    ) {
        let mut place = waiting.front().and_then(|_| self.first_place(now));
        while let Some(next) = waiting.front().filter(|next| sink.has_room_for(next.offset())) {
            let (owned, offset) = (OwnedTopicDelivery::from_session_queue(next), next.offset());
            let is_earlier = |place: Option<Offset>| place.is_some_and(|place| place <= offset);
            if is_earlier(place) && owned.attributes.replay_start.is_none() {
                self.poll_topics_before(offset, now, |it| sink.send_from_memory(it));
                place = self.first_place(now);
                if is_earlier(place) {
                    break;
                }
            }
            self.send((next, &owned), barrier, now, sink);
            waiting.pop_front();
        }
    }

    fn send(
        &mut self,
        (delivery, owned): (&Delivery, &OwnedTopicDelivery),
        barrier: CommitBarrier,
        now: Time,
        sink: &mut impl SessionSink,
    ) {
        // The handshake of a marked delivery has to be finished, even if its message is out of date.
        let is_wanted = self.is_to_be_sent(delivery, owned.as_delivery(), now) || delivery.is_marked();
        // A client may discard a repeat unseen, so the news of a gap waits for a new message.
        let gap = if delivery.is_redelivery() { 0 } else { self.untold_gap() };
        let mut untold = gap;
        if is_wanted && sink.send_from_session_queue((delivery, owned), &mut untold, barrier) {
            self.note_gap_told(gap - untold);
            self.note_sent(delivery);
        } else if let Some(reader) = &mut self.reader {
            reader.consumer.settle(delivery.ack_token(), Outcome::Ack);
            reader.waker.wake_by_ref();
        }
    }
}
