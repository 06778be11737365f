//! A persistent session's retained messages, on their way through its session queue.
//!
//! They are added a part at a time, as the session queue has room, so live messages come between them. A retained
//! message is left out if a live one on its topic has gone ahead.

use std::task::Waker;

use weir_core::{Engine, QueuePublisher, QueueRef};
use weir_model::{Delivery, Offset, Time};
use weir_topics::{DropReason, Qos, SubscriberOverflow, TopicDelivery};

use super::in_flight::InFlightMessages;
use super::{ClientSession, DISK_RETRY_DELAY, SessionStore};
use crate::connection::Gateway;
use crate::consumer::Consumer;

/// How much is put in the session queue before the client has been sent it. A large set would otherwise take the disk
/// space of all sessions, for a client that may never read it.
const BATCH_BYTES: usize = 256 << 10;
/// The rest of a session queue's own limit is for live messages.
const MAX_FULLNESS: f64 = 0.5;

/// One connection's use of a session queue: it reads the queue, and adds the retained messages to it.
pub(super) struct SessionQueueReader {
    pub consumer: Consumer,
    pub in_flight: InFlightMessages,
    publisher: QueuePublisher<()>,
    waker: Waker,
    batch_bytes: usize,
    /// This connection has been sent all that the session queue has before here.
    sent_end: Offset,
    /// Set while a message waits for room.
    retry_at: Option<Time>,
    /// Whether the session queue may have retained messages still to be sent, which live ones at QoS 0 wait for.
    has_unsent: bool,
}

impl SessionQueueReader {
    pub(super) fn open(store: &SessionStore, gateway: &Gateway, queue: &QueueRef, now: Time) -> Self {
        let waker = gateway.waker().clone();
        let consumer = Consumer::new(store.join_session_queue(queue, &waker, now), None, gateway);
        let publisher = gateway.engine.publisher(waker.clone(), gateway.client());
        let in_flight = InFlightMessages::new(store.engine().acknowledged_missed(queue, now));
        Self {
            consumer,
            in_flight,
            publisher,
            waker,
            batch_bytes: 0,
            sent_end: Offset(0),
            retry_at: None,
            has_unsent: false,
        }
    }

    /// Adds a retained message to the batch, or returns false if it has to wait for a wake or `retry_at`.
    fn enqueue(&mut self, engine: &Engine, queue: &QueueRef, retained: TopicDelivery<'_>, now: Time) -> bool {
        if self.batch_bytes >= BATCH_BYTES || self.publisher.is_blocked() {
            return false;
        }
        let message = retained.to_queued_message(now);
        let has_room = self.publisher.backlog(queue, &message, now).fullness <= MAX_FULLNESS
            || (self.batch_bytes == 0 && engine.offsets(queue, now).is_empty());
        if !has_room || self.publisher.claim_copies(1, message.size()).is_err() {
            self.retry_at = Some(now + DISK_RETRY_DELAY);
            return false;
        }
        self.batch_bytes += message.size();
        self.publisher.push_result(Ok(()), ());
        self.publisher.exempt_from_limits();
        self.publisher.also_store_in(message, queue);
        true
    }
}

impl ClientSession {
    /// Offers the messages that wait in memory, in order, until `send` declines one. A persistent session's retained
    /// messages go into its session queue instead, unless they are at QoS 0.
    #[inline]
    pub fn poll_topics(
        &mut self,
        now: Time,
        mut send: impl FnMut(TopicDelivery<'_>) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        let Self { store, subscriber, reader: Some(reader), stored: Some(stored), .. } = self else {
            return self.subscriber.poll(now, send);
        };
        let (engine, table) = (store.engine(), &store.table);
        let is_unsent = |end| reader.sent_end < end && engine.offsets(&stored.session_queue, now).start < end;
        reader.has_unsent = stored.replays.queued_end.is_some_and(is_unsent);
        reader.retry_at = None;
        if !reader.has_unsent {
            reader.batch_bytes = 0;
        }
        if !reader.has_unsent && !subscriber.is_replaying() {
            table.end_replays(stored, now);
        }

        let polled = subscriber.poll(now, |offer| match offer.attributes.replay_start {
            Some(_) if stored.replays.is_overtaken(offer, Offset(u64::MAX)) => {
                store.topics().count_dropped(DropReason::Superseded, 1);
                true
            }
            Some(_) if offer.attributes.qos > Qos::AtMostOnce => {
                reader.enqueue(engine, &stored.session_queue, offer, now)
            }
            None if reader.has_unsent || !reader.publisher.is_empty() => false,
            _ => send(offer),
        });

        if reader.publisher.is_empty() {
            table.save_cursors(stored, subscriber, now);
        } else {
            // The batch commits with the cursors, so that a crash neither repeats nor skips a message.
            engine.atomically(|| {
                reader.publisher.flush(now).1.for_each(drop);
                table.note_queued(stored, engine.offsets(&stored.session_queue, now).end, now);
                table.save_cursors(stored, subscriber, now);
            });
            reader.waker.wake_by_ref();
        }
        polled
    }

    /// When to [poll](Self::poll_topics) again at the latest, while a retained message waits for room in the session
    /// queue.
    pub fn retry_at(&self) -> Option<Time> {
        self.reader.as_ref()?.retry_at
    }

    /// Whether anything waits for the session queue to move on, so that an acknowledgement is a reason to poll again.
    pub fn awaits_session_queue(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.retry_at.is_some() || reader.has_unsent)
    }

    /// Takes each delivery from the session queue in turn. False for a retained message that a newer one has replaced.
    pub fn is_to_be_sent(&mut self, delivery: &Delivery, topic_delivery: TopicDelivery<'_>, now: Time) -> bool {
        let Self { store, reader: Some(reader), stored: Some(stored), .. } = self else { return true };
        let (offset, topic) = (delivery.offset(), topic_delivery.message.key());
        reader.sent_end = Offset(offset.0 + 1);
        if stored.replays.queued_end == Some(reader.sent_end) {
            // Live messages at QoS 0 have been waiting for this.
            reader.waker.wake_by_ref();
        }
        if topic_delivery.attributes.replay_start.is_some() {
            // If it has been removed since it was queued, the message that did so may have gone ahead.
            let was_removed = !delivery.is_redelivery() && !store.topics().is_retained(topic);
            let is_superseded = was_removed || stored.replays.is_overtaken(topic_delivery, offset);
            store.topics().count_dropped(DropReason::Superseded, (is_superseded && !delivery.is_marked()).into());
            return !is_superseded;
        }
        if stored.replays.are_under_way() && store.topics().is_retained(topic) {
            store.table.note_overtaken(stored, topic, offset, now);
        }
        true
    }
}
