//! Moves dead letters to a dead-letter exchange or to `<name>.dlq`, atomically and without holding two queues' locks.
//!
//! The records that take a message out of one queue and put it into others share one batch of the log, which commits
//! whole or not at all.

use std::collections::{BTreeSet, VecDeque};
use std::iter;
use std::sync::Arc;

use weir_model::{Message, MessageMetadata, Time, is_cycle};

use super::{DeadLetterFanOut, DeadLetterRoute, EngineState, ForwardLimits, QueueRef};
use crate::namespace::Namespace;
use crate::queue::{
    DeadLetterMove, DeadLetterResend, ForwardAttempt, ForwardFailure, Groups, NewDeadLetter, Queue, QueueTxn,
    SUBSCRIBERS, has_room_for_dead_letter, store_messages,
};
use crate::storage::{CommitHold, DiskSpace, SpacePurpose};

/// The dead letters that one call has caused, and the hold that keeps their records in one batch of the log.
pub(super) struct TxnRunner<'a> {
    engine: &'a EngineState,
    now: Time,
    moves: VecDeque<(Arc<Queue>, DeadLetterMove)>,
    hold: Option<CommitHold>,
}

impl<'a> TxnRunner<'a> {
    pub(crate) fn new(engine: &'a EngineState, now: Time) -> Self {
        Self { engine, now, moves: VecDeque::new(), hold: None }
    }

    /// Runs a transaction and adds its dead letters to the batch. One letter can push out another, and a list keeps
    /// such a chain off the stack.
    pub(crate) fn transact<T>(
        &mut self,
        queue: &Arc<Queue>,
        act: impl FnOnce(&mut Groups, &mut QueueTxn<'_>) -> T,
    ) -> T {
        let (result, mut effects) = QueueTxn::run(queue, &self.engine.services, self.now, act);
        self.moves.extend(effects.dead_letters.drain(..).map(|letter_move| (queue.clone(), letter_move)));
        self.hold = self.hold.take().or(effects.hold.take());
        self.engine.apply_effects(queue, effects, self.now);
        result
    }

    pub(super) fn finish(mut self) {
        while let Some((source, letter_move)) = self.moves.pop_front() {
            match letter_move {
                DeadLetterMove::First(dead) => self.send(&dead, &source),
                DeadLetterMove::Again(resend) => self.resend(&resend, &source),
            }
        }
    }

    fn send(&mut self, dead: &NewDeadLetter, source: &Arc<Queue>) {
        let Self { engine, now, .. } = *self;
        let attempt = dead.for_exchange(&source.name, engine.services.clock.system_time(now)).map(|letter| {
            let attempt = self.forward(&letter, dead.at_least_once, source);
            (letter, attempt)
        });
        let (attempt, stuck) = match attempt {
            Some((_, attempt @ ForwardAttempt { obstacle: None, .. })) => (attempt, None),
            Some((letter, attempt))
                if dead.at_least_once
                    || dead.letter.is_none()
                    || (dead.may_wait && attempt.obstacle.is_some_and(ForwardFailure::is_temporary)) =>
            {
                (attempt, Some(letter))
            }
            other => {
                let dlq = engine.catalog.ensure(&source.host, &source.name.dead_letter_queue(), now);
                let mut attempt = other.map(|(_, attempt)| attempt).unwrap_or_default();
                self.transact(&dlq, |groups, txn| {
                    attempt.stored_in.push((dlq.clone(), txn.contents.ledger.next_offset));
                    store_messages(groups, vec![dead.for_dlq()], txn);
                });
                (attempt, None)
            }
        };
        if stuck.is_none() {
            engine.services.counters.dead_lettered.increment(1);
        }
        self.transact(source, |groups, txn| dead.finish(&attempt, stuck.as_ref(), groups, txn));
    }

    fn resend(&mut self, resend: &DeadLetterResend, source: &Arc<Queue>) {
        let space = &self.engine.services.space;
        // The letters before this one in the batch may have used up the disk space.
        let attempt = (!source.is_logged || space.allows(SpacePurpose::Move))
            .then(|| self.forward(&resend.letter, resend.heeds_limits, source));
        if source.is_logged && attempt.as_ref().is_some_and(|it| it.receivers().next().is_some()) {
            // There is one more copy on the disk until a checkpoint frees the kept one.
            space.claim().grow_anyway(DiskSpace::cost_of(resend.letter.size()));
        }
        self.transact(source, |_, txn| resend.finish(attempt, txn));
    }

    /// Skips the receivers that already have `letter`. A full queue refuses it only if `heeds_limits` is set.
    fn forward(&mut self, letter: &Message, heeds_limits: bool, source: &Arc<Queue>) -> ForwardAttempt {
        let Self { engine, now, .. } = *self;
        let revision = engine.services.route_revision();
        let mut attempt = ForwardAttempt { revision, ..ForwardAttempt::default() };
        let Some(DeadLetterRoute { mut queues, topic }) = route(letter, &source.host, engine, now) else {
            return ForwardAttempt { obstacle: Some(ForwardFailure::NoRouter), ..attempt };
        };
        let taken: BTreeSet<&str> = letter
            .notes()
            .filter_map(|note| if let MessageMetadata::TakenBy(name) = note { Some(name) } else { None })
            .collect();
        queues.retain(|(queue, _)| !taken.contains(queue.name().as_str()));
        // One copy replaces the original message. Any further copies need disk space outside the reserve.
        let purpose = if source.is_logged && letter.is_kept() { SpacePurpose::Resend } else { SpacePurpose::Growth };
        let mut durable = queues.iter().map(|(QueueRef(queue), _)| queue).filter(|queue| queue.is_logged);
        let added = durable.clone().skip(source.is_logged.into()).count() as u64;
        let mut room = engine.services.space.claim();
        if added > 0
            && !room.grow(DiskSpace::cost_of(letter.size()) + added * DiskSpace::cost_of(letter.head().len()), purpose)
        {
            attempt.obstacle = durable.next().map(|first| ForwardFailure::NoRoomIn(first.key));
            return attempt;
        }
        let (deaths, mut nowhere) = (letter.deaths(), ForwardFailure::NoRoute);
        let (mut prompt, mut delayed) = (without_receivers(letter), None);
        if queues.len() > 1 {
            prompt = prompt.into_shared();
        }
        for (QueueRef(target), due) in queues {
            if is_cycle(&deaths, &target.name) {
                nowhere = ForwardFailure::Cycle;
                continue;
            }
            let copy = due.map_or(&prompt, |due| delayed.get_or_insert_with(|| delayed_until(&prompt, due))).clone();
            let lacks_room = target.lack_of_room(&engine.services, engine.services.memory.level(now)).is_some();
            self.transact(&target, |groups, txn| {
                if txn.contents.ledger.deleted {
                    return;
                }
                if lacks_room || (heeds_limits && !has_room_for_dead_letter(groups, &copy, txn)) {
                    attempt.obstacle.get_or_insert(ForwardFailure::NoRoomIn(target.key));
                } else {
                    attempt.stored_in.push((target.clone(), txn.contents.ledger.next_offset));
                    store_messages(groups, vec![copy], txn);
                }
            });
        }
        if let Some((topic, router)) = topic.filter(|_| !taken.contains(SUBSCRIBERS)).zip(engine.router()) {
            match router.publish_to_subscribers(&topic, letter, ForwardLimits { heeds_limits, purpose }, now) {
                Ok(DeadLetterFanOut { has_subscribers, is_missed }) => {
                    attempt.told_subscribers = has_subscribers;
                    if is_missed {
                        self.transact(source, |_, txn| txn.report_dropped(1, "limit"));
                    }
                }
                Err(_) => _ = attempt.obstacle.get_or_insert(ForwardFailure::NoRoomIn(source.key)),
            }
        }
        if taken.is_empty() && attempt.receivers().next().is_none() {
            attempt.obstacle.get_or_insert(nowhere);
        }
        attempt
    }
}

/// The copy of a dead letter that its receivers share.
fn without_receivers(letter: &Message) -> Message {
    let notes = letter.notes().filter(|note| !matches!(note, MessageMetadata::TakenBy(_)));
    if letter.is_kept() { letter.with_notes(letter.key(), notes) } else { letter.clone() }
}

fn delayed_until(letter: &Message, due: Time) -> Message {
    let delay = [MessageMetadata::NotBefore(due), MessageMetadata::ArrivesWhenDue];
    letter.with_notes(letter.key(), letter.notes().chain(delay))
}

/// Returns None if the bindings of the letter's virtual host are not loaded.
fn route(letter: &Message, host: &Namespace, engine: &EngineState, now: Time) -> Option<DeadLetterRoute> {
    let route = letter.route()?;
    let (mut routed, addressed): (DeadLetterRoute, Vec<_>) = if route.exchange.is_empty() {
        let addresses = iter::once(route.routing_key).chain(letter.more_keys());
        (DeadLetterRoute::default(), addresses.filter_map(|it| engine.catalog.queue_storing(host, it, now)).collect())
    } else {
        let is_listed = engine.catalog.settings().host(host).is_some();
        let routed = engine.router().filter(|_| is_listed)?.route(host.as_str(), route, letter, now);
        let storing = routed.topic.iter().flat_map(|topic| engine.topic_queues.storing(topic));
        let storing = storing.flat_map(|name| engine.catalog.find_or_auto_create(host, name.as_str(), now)).collect();
        (routed, storing)
    };
    routed.queues.extend(addressed.into_iter().map(|queue| (QueueRef(queue), None)));
    routed.queues.sort_by_key(|(queue, _)| queue.id());
    routed.queues.dedup_by_key(|(queue, _)| queue.id());
    Some(routed)
}
