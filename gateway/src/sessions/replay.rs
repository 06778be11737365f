//! A persistent session's retained messages, on their way through its session queue.
//!
//! They are added a part at a time, as the session queue has room, so live messages come between them. A retained
//! message is left out if a live one on its topic has gone ahead.
//!
//! Live messages at QoS 0 wait in memory, and are sent at their places among the session queue's.

use std::collections::VecDeque;
use std::task::Waker;

use weir_core::{Engine, MemberClaim, QueuePublisher, QueueRef};
use weir_model::{Delivery, Offset, Time};
use weir_topics::{DropReason, Qos, SubscriberOverflow, TopicDelivery};

use super::in_flight::InFlightMessages;
use super::table::StoredSession;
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
    /// Deliveries behind one that cannot go yet.
    pub waiting: VecDeque<Delivery>,
    publisher: QueuePublisher<()>,
    pub waker: Waker,
    batch_bytes: usize,
    /// This connection has been sent all that the session queue has before here.
    sent_end: Offset,
    /// Set while a retained message waits for room, or one in memory for its turn.
    retry_at: Option<Time>,
    /// What `sent_end` has to reach for the next message in memory to go.
    awaited_end: Option<Offset>,
}

impl SessionQueueReader {
    /// `claim` is what the client holds from an earlier leader.
    pub(super) fn open(
        store: &SessionStore,
        gateway: &Gateway,
        queue: &QueueRef,
        claim: &MemberClaim,
        now: Time,
    ) -> Self {
        let (local, waker) = (gateway.local(), gateway.waker().clone());
        let member = store.join_session_queue_as(queue, &waker, local.serves_link.then_some(claim), now);
        let publisher = local.engine.publisher(waker.clone(), gateway.client());
        let in_flight = InFlightMessages::new(store.engine().acknowledged_missed(queue, now));
        Self {
            consumer: Consumer::of_session_queue(member),
            in_flight,
            waiting: VecDeque::new(),
            publisher,
            waker,
            batch_bytes: 0,
            sent_end: claim.held.iter().map(|held| held.ack_token.offset.next()).max().unwrap_or_default(),
            retry_at: None,
            awaited_end: None,
        }
    }

    /// Whether the session queue has nothing before `end` that is still to be sent. If it has, a wake follows.
    fn has_sent(&mut self, end: Offset, engine: &Engine, queue: &QueueRef, now: Time) -> bool {
        if self.sent_end < end {
            self.sent_end = engine.first_held_from(queue, self.sent_end, now);
        }
        if self.sent_end < end {
            // No event signals that the queue has dropped a message instead of delivering it.
            (self.awaited_end, self.retry_at) = (Some(end), Some(now + DISK_RETRY_DELAY));
        }
        self.sent_end >= end
    }

    /// Adds a retained message to the batch, or returns false if it has to wait for a wake or `retry_at`.
    fn enqueue(&mut self, engine: &Engine, queue: &QueueRef, retained: TopicDelivery<'_>, now: Time) -> bool {
        // Thousands of sessions may subscribe at once, so even the first message waits.
        if self.batch_bytes >= BATCH_BYTES || self.publisher.is_blocked() || engine.admin().is_behind(&self.waker) {
            return false;
        }
        let message = retained.to_queued_message(now);
        let has_room = self.publisher.backlog(queue, &message, now).fullness <= MAX_FULLNESS
            || (self.batch_bytes == 0 && engine.offsets(queue, now).is_empty());
        if !has_room || self.publisher.claim_copies(1, &message).is_err() {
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
        (reader.retry_at, reader.awaited_end) = (None, None);
        let has_unsent_retained =
            stored.replays.queued_end.is_some_and(|end| !reader.has_sent(end, engine, &stored.session_queue, now));
        if !has_unsent_retained {
            reader.batch_bytes = 0;
        }
        if !has_unsent_retained && !subscriber.is_replaying() {
            table.end_replays(stored, now);
        }

        let (queue, stores_all) = (&stored.session_queue, subscriber.stores(Qos::AtMostOnce));
        let polled = subscriber.poll_with_places(now, |offer, place| match place {
            Some(place) => {
                let awaits_retained = has_unsent_retained || !reader.publisher.is_empty();
                !awaits_retained && reader.has_sent(place, engine, queue, now) && send(offer)
            }
            None if stored.replays.is_overtaken(offer, Offset(u64::MAX)) => {
                store.topics().count_dropped(DropReason::Superseded, 1);
                true
            }
            None if stores_all || offer.attributes.qos > Qos::AtMostOnce => reader.enqueue(engine, queue, offer, now),
            None => send(offer),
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

    /// The offset in the session queue before which the first message in memory belongs. Ask after polling the session
    /// queue, since only then are all messages here that were published before its deliveries.
    pub(super) fn first_place(&mut self, now: Time) -> Option<Offset> {
        self.subscriber.first_place(now)
    }

    /// Offers the messages in memory that were published before the live one at `offset` in the session queue. They do
    /// not wait for retained messages, which may be behind that one.
    pub(super) fn poll_topics_before(
        &mut self,
        offset: Offset,
        now: Time,
        mut send: impl FnMut(TopicDelivery<'_>) -> bool,
    ) {
        let Self { store, subscriber, stored: Some(stored), .. } = self else { return };
        subscriber.poll_before(offset, now, |offer| {
            let is_sent = send(offer);
            if is_sent {
                store.note_live(stored, offer.message.key(), offset, now);
            }
            is_sent
        });
    }

    /// When to [poll](Self::poll_topics) again at the latest, while anything waits for the session queue to move on. An
    /// acknowledgement is then a reason to poll again too.
    pub fn retry_at(&self) -> Option<Time> {
        self.reader.as_ref()?.retry_at
    }

    /// Takes each delivery from the session queue in turn. False for a retained message that a newer one has replaced.
    pub fn is_to_be_sent(&mut self, delivery: &Delivery, topic_delivery: TopicDelivery<'_>, now: Time) -> bool {
        let Self { store, reader: Some(reader), stored: Some(stored), .. } = self else { return true };
        let (offset, topic) = (delivery.offset(), topic_delivery.message.key());
        reader.sent_end = reader.sent_end.max(offset.next());
        if reader.awaited_end.take_if(|end| *end <= reader.sent_end).is_some() {
            reader.waker.wake_by_ref();
        }
        if topic_delivery.attributes.replay_start.is_some() {
            // If it has been removed since it was queued, the message that did so may have gone ahead.
            let was_removed = !delivery.is_redelivery() && !store.topics().is_retained(topic);
            let is_superseded = was_removed || stored.replays.is_overtaken(topic_delivery, offset);
            store.topics().count_dropped(DropReason::Superseded, (is_superseded && !delivery.is_marked()).into());
            return !is_superseded;
        }
        store.note_live(stored, topic, offset, now);
        true
    }
}

impl SessionStore {
    /// A live message has been sent from `place`, so an older retained one on its topic must not follow.
    fn note_live(&self, stored: &mut StoredSession, topic: &str, place: Offset, now: Time) {
        if stored.replays.are_under_way() && self.topics().is_retained(topic) {
            self.table.note_overtaken(stored, topic, place, now);
        }
    }
}
