//! Builds the dead letter for a message that a queue or a group gives up on. The engine then moves it, and reports
//! each attempt as a [`ForwardAttempt`].
//!
//! A group first marks its message dead, since the body may have to be read from disk before it can move.

use std::sync::Arc;

use weir_model::{
    DeadLetterOrigin, DeathDetail, DeathRecord, EventKind, ExchangeRoute, GroupNumber, Message, MessageMetadata, Mode,
    Offset, QUEUE_PREFIX, QueueName, UnixTime, XDeathReason, record_death,
};

use super::kept::{keep_letter, may_keep};
use super::{DeadLetterResend, Event, Groups, Queue, QueueTxn};
use crate::storage::{DiskSpace, QueueNumber, SpaceClaim};

/// A dead letter that the engine is to move once the queue is unlocked.
pub(crate) enum DeadLetterMove {
    First(NewDeadLetter),
    Again(DeadLetterResend),
}

pub(crate) struct NewDeadLetter {
    message: Message,
    reason: XDeathReason,
    /// The queue's dead-letter exchange, and the routing key if it sets one.
    exchange: Option<(String, Option<String>)>,
    /// Whether the source queue may keep the letter if it cannot be forwarded now.
    pub may_wait: bool,
    pub at_least_once: bool,
    /// Where a group's dead letter came from. If this is set, the `.dlq` takes the letter when no exchange does.
    pub letter: Option<DeadLetterOrigin>,
    /// None for a publish that the queue has refused.
    offset: Option<Offset>,
    /// The group that marked the message dead, and settles it after the move. None if the queue has dropped it.
    group: Option<GroupNumber>,
    /// Disk space for the one extra copy that exists until a checkpoint, whether the letter moves or stays.
    _room: SpaceClaim,
}

impl NewDeadLetter {
    pub(crate) fn new(message: Message, reason: XDeathReason, txn: &QueueTxn<'_>) -> Self {
        let settings = &txn.effective.all;
        let exchange = settings.dead_letter_exchange.clone().map(|it| (it, settings.dead_letter_routing_key.clone()));
        let mut room = txn.services.space.claim();
        room.grow_anyway(if txn.queue.is_logged { DiskSpace::cost_of(message.size()) } else { 0 });
        Self {
            _room: room,
            message,
            reason,
            exchange,
            may_wait: txn.contents.ledger.mode == Mode::Classic,
            at_least_once: txn.dead_letters_at_least_once(),
            letter: None,
            offset: None,
            group: None,
        }
    }

    pub(super) fn stored_at(self, offset: Offset) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// For a message that a group has marked dead.
    pub(super) fn given_up_by(self, group: GroupNumber, letter: Option<DeadLetterOrigin>) -> Self {
        Self { letter, group: Some(group), ..self }
    }

    /// Sends off a message that the queue itself gives up on. Call it before the drop.
    pub(crate) fn send(self, txn: &mut QueueTxn<'_>) {
        txn.totals.dead_lettered += 1;
        txn.send_dead_letter(DeadLetterMove::First(self));
    }

    /// Finishes the move in the source queue. The letter for an exchange, if it is `stuck`, is kept there or dropped.
    pub(crate) fn finish(
        &self,
        attempt: &ForwardAttempt,
        stuck: Option<&Message>,
        groups: &mut Groups,
        txn: &mut QueueTxn<'_>,
    ) {
        let reason = self.letter.as_ref().map_or(self.reason.as_str(), |letter| letter.cause.reason());
        let moved = Event { group: self.group, ..Event::new(EventKind::DeadLettered).because(reason) };
        attempt.note_receivers(moved, self.offset, txn);
        if let Some((letter, obstacle)) = stuck.zip(attempt.obstacle) {
            if self.may_wait && may_keep(txn, obstacle) {
                keep_letter(txn, letter, attempt, Event { kind: EventKind::Kept, ..moved }, self.offset);
            } else {
                attempt.drop_letter(obstacle, self.group, self.offset, txn);
            }
        }
        let Some((group, offset)) = self.group.zip(self.offset) else { return };
        let Some(group) = groups.get(group) else { return };
        group.settler().finish(vec![offset], txn);
        txn.tick_by(group.expiry(txn));
    }

    pub(crate) fn for_dlq(&self) -> Message {
        let Self { message, letter, .. } = self;
        let kept = message.notes().filter(|it| !it.is_request() && !matches!(it, MessageMetadata::DeadLetterOrigin(_)));
        message.with_notes(message.key(), kept.chain(letter.clone().map(MessageMetadata::DeadLetterOrigin)))
    }

    /// The message with this death in its history, and its new route. None if the queue has no dead-letter exchange.
    pub(crate) fn for_exchange(&self, queue: &QueueName, now: UnixTime) -> Option<Message> {
        let (exchange, own_key) = self.exchange.as_ref()?;
        let death = self.death_in(queue, now);
        let routing_key = own_key.clone().unwrap_or_else(|| death.routing_key.clone());
        let route = ExchangeRoute { exchange, routing_key: &routing_key };
        let mut deaths = self.message.deaths();
        record_death(&mut deaths, death);

        // The queue's dead-letter routing key replaces all of the message's routing keys.
        let kept = self.message.notes().filter(|note| match note {
            MessageMetadata::Cc(_) | MessageMetadata::Bcc(_) => own_key.is_none(),
            note => matches!(note, MessageMetadata::Priority(_)),
        });
        let notes = (kept.chain([MessageMetadata::Route(route)]))
            .chain(self.message.was_delayed().then_some(MessageMetadata::WasDelayed))
            .chain(deaths.into_iter().flat_map(MessageMetadata::of_death))
            .chain(self.letter.clone().map(MessageMetadata::DeadLetterOrigin));
        Some(self.message.with_notes(&route.key(), notes))
    }

    fn death_in(&self, queue: &QueueName, time: UnixTime) -> DeathRecord {
        let (exchange, routing_key) = match (self.message.route(), self.message.key()) {
            (Some(route), _) => (route.exchange.to_owned(), route.routing_key.to_owned()),
            (None, _) if self.message.is_plain() => (String::new(), queue.as_str().to_owned()),
            (None, "") => (String::new(), [QUEUE_PREFIX, queue.as_str()].concat()),
            (None, key) => (String::new(), [QUEUE_PREFIX, queue.as_str(), "/", key].concat()),
        };
        let original_ttl_ms = self.message.time_to_live().map(|ttl| ttl.as_millis() as u64);
        let cc =
            self.message.notes().filter_map(|note| if let MessageMetadata::Cc(key) = note { Some(key) } else { None });
        let (queue, reason, detail) = (queue.clone(), self.reason, DeathDetail::new(cc));
        DeathRecord { queue, reason, count: 1, time, exchange, routing_key, original_ttl_ms, detail }
    }
}

/// Stands for a topic's subscribers among the queues that have taken a letter. No queue has this name.
pub(crate) const SUBSCRIBERS: &str = "";

/// Why a dead letter has not reached everyone that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ForwardFailure {
    NoRoute,
    /// Its only routes lead back to where it came from.
    Cycle,
    /// The bindings are not loaded, as when the configuration no longer lists the virtual host.
    NoRouter,
    /// This queue is full. The letter's source queue stands for the backlogs of a topic's subscribers.
    NoRoomIn(QueueNumber),
}

impl ForwardFailure {
    /// Whether the letter has somewhere to go, and only cannot go there now.
    pub(crate) fn is_temporary(self) -> bool {
        matches!(self, Self::NoRouter | Self::NoRoomIn(_))
    }

    /// The metric label for a letter that is dropped because of this.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::NoRoute | Self::NoRouter => "unroutable",
            Self::Cycle => "cycle",
            Self::NoRoomIn(_) => "limit",
        }
    }
}

/// The result of one attempt to forward a dead letter from its exchange to queues.
#[derive(Default)]
pub(crate) struct ForwardAttempt {
    /// The queues that took the letter this time, with its offset in each.
    pub stored_in: Vec<(Arc<Queue>, Offset)>,
    pub told_subscribers: bool,
    pub obstacle: Option<ForwardFailure>,
    /// The revision of the routes from before the letter was routed.
    pub revision: u64,
}

impl ForwardAttempt {
    /// The [`receivers`](Self::receivers), by the keys that [`ForwardFailure::NoRoomIn`] uses.
    pub(super) fn had_room(&self, source: &Queue) -> impl Iterator<Item = QueueNumber> {
        self.stored_in.iter().map(|(queue, _)| queue.key).chain(self.told_subscribers.then_some(source.key))
    }

    /// Who took the letter this time.
    pub(crate) fn receivers(&self) -> impl Iterator<Item = &str> {
        self.stored_in.iter().map(|(queue, _)| queue.name.as_str()).chain(self.told_subscribers.then_some(SUBSCRIBERS))
    }

    /// Notes in the story of the message at `offset` where its letter has gone.
    pub(super) fn note_receivers(&self, moved: Event<'_>, offset: Option<Offset>, txn: &mut QueueTxn<'_>) {
        let copies = self.stored_in.iter().map(|(queue, at)| moved.linked_to(queue.name.as_str(), *at));
        self.told_subscribers.then_some(moved).into_iter().chain(copies).for_each(|event| txn.note(event, offset));
    }

    /// Gives up on those who have not got the letter.
    pub(super) fn drop_letter(
        &self,
        obstacle: ForwardFailure,
        group: Option<GroupNumber>,
        offset: Option<Offset>,
        txn: &mut QueueTxn<'_>,
    ) {
        txn.report_dropped(1, obstacle.label());
        if self.receivers().next().is_none() {
            txn.note(Event { group, ..Event::new(EventKind::Discarded).because(obstacle.label()) }, offset);
        }
    }
}
