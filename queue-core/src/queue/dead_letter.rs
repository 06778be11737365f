//! Moving messages to a dead-letter exchange or to `<name>.dlq`, atomically and yet without holding two queues' locks.
//!
//! The records that take a message out of one queue and put it into others are kept in one batch of the log, which
//! commits whole or not at all. A group first *condemns* its message, since the body may have to be read from disk.

use std::collections::VecDeque;
use std::sync::Arc;

use super::group::Group;
use super::retention::EXPIRY_GRAIN;
use super::{Queue, Turn};
use crate::address::{Action, Target};
use crate::ledger::Verdict;
use crate::notes::{Cause, DeadLetter, Note};
use crate::record::{GroupChange, GroupKey};
use crate::shared::Shared;
use crate::storage::log::Hold;
use crate::{Death, DeathReason, Message, Offset, QUEUE_PREFIX, QueueArguments, QueueName, Route, Time};

/// A message that has died in this many ways is discarded the next time, which bounds its headers.
const MAX_DEATHS: usize = 32;

/// A dead letter on its way, for after the turn.
pub(super) struct Burial {
    message: Message,
    reason: DeathReason,
    /// The queue's dead-letter exchange, and the routing key if it sets one.
    exchange: Option<(String, Option<String>)>,
    /// What a group's dead letter says of itself. With it, the `.dlq` takes what no exchange does.
    letter: Option<DeadLetter>,
    /// Where it is condemned, and is to be settled. Without this it has been dropped already.
    grave: Option<(GroupKey, Offset)>,
}

impl Turn<'_> {
    pub(super) fn has_dead_letter_exchange(&self) -> bool {
        self.contents.ledger.arguments.as_ref().is_some_and(|it| it.dead_letter_exchange.is_some())
    }

    /// Sends a message that the queue itself gives up on to its dead-letter exchange. Call it before the drop.
    pub(super) fn dead_letter(&mut self, message: Message, reason: DeathReason) {
        let exchange = exchange_of(self.contents.ledger.arguments.as_ref());
        self.totals.dead_lettered += 1;
        self.bury(Burial { message, reason, exchange, letter: None, grave: None });
    }
}

fn exchange_of(arguments: Option<&QueueArguments>) -> Option<(String, Option<String>)> {
    Some((arguments?.dead_letter_exchange.clone()?, arguments?.dead_letter_routing_key.clone()))
}

impl Group {
    pub(super) fn condemn(&mut self, offset: Offset, verdict: Verdict, turn: &mut Turn<'_>) {
        turn.change_group(self.key, GroupChange::Condemn(offset, verdict));
        self.release(offset, turn);
        self.unburied.insert(offset);
        self.totals.dead_lettered += 1;
    }

    /// Sends off the condemned messages, as far as they are in memory.
    pub(super) fn bury_condemned(&mut self, turn: &mut Turn<'_>) {
        // A dead letter takes memory until a checkpoint, and a whole backlog can be rejected.
        if !self.unburied.is_empty() && turn.shared.pressure.is_blocking() {
            return turn.tick_by(turn.now + EXPIRY_GRAIN);
        }
        while let Some(&offset) = self.unburied.first()
            && let Some(message) = turn.fetch(offset).map(|stored| stored.message.clone())
        {
            self.unburied.remove(&offset);
            let progress = turn.progress(self.key);
            let Verdict { cause, has_dlq } = progress.condemned[&offset].clone();
            let reason = if cause == Cause::MaxDeliveries { DeathReason::DeliveryLimit } else { DeathReason::Rejected };
            let letter = has_dlq.then(|| DeadLetter {
                queue: turn.queue.name.clone(),
                group: progress.id.to_string(),
                offset,
                cause,
                ordering_key: message.ordering_key().map(str::to_owned),
            });
            let exchange = exchange_of(turn.contents.ledger.arguments.as_ref());
            turn.bury(Burial { message, reason, exchange, letter, grave: Some((self.key, offset)) });
        }
    }
}

/// The dead letters that one call has caused, and the hold on the log that keeps their moves whole.
#[derive(Default)]
pub(super) struct Funeral {
    burials: VecDeque<(Arc<Queue>, Burial)>,
    hold: Option<Hold>,
}

impl Funeral {
    pub(super) fn add(&mut self, source: &Arc<Queue>, burials: Vec<Burial>, hold: Option<Hold>) {
        self.burials.extend(burials.into_iter().map(|burial| (source.clone(), burial)));
        self.hold = self.hold.take().or(hold);
    }

    pub(super) fn carry_out(mut self, shared: &Shared, now: Time) {
        while let Some((source, burial)) = self.burials.pop_front() {
            burial.carry_out(&source, &mut self, shared, now);
        }
    }
}

impl Burial {
    fn carry_out(self, source: &Arc<Queue>, funeral: &mut Funeral, shared: &Shared, now: Time) {
        let (message, targets) =
            self.through_exchange(source, shared, now).unwrap_or_else(|| self.to_dlq(source, shared, now));
        for target in &targets {
            target.turn_within(funeral, shared, now, |groups, turn| groups.store(vec![message.clone()], turn));
        }
        if targets.is_empty() {
            source.turn_within(funeral, shared, now, |_, turn| turn.report_dropped(1, "unroutable"));
        } else {
            shared.meters.dead_lettered.increment(1);
        }
        let Some((group, offset)) = self.grave else { return };
        source.turn_within(funeral, shared, now, |groups, turn| {
            let Some(group) = groups.get(group) else { return };
            group.finish(vec![offset], turn);
            if let Some(expiry) = group.expiry(turn) {
                turn.tick_by(expiry);
            }
        });
    }

    fn to_dlq(&self, source: &Queue, shared: &Shared, now: Time) -> (Message, Vec<Arc<Queue>>) {
        let Some(letter) = &self.letter else { return (self.message.clone(), Vec::new()) };
        let kept = self.message.notes().filter(|note| !note.is_request() && !matches!(note, Note::DeadLetter(_)));
        let message = self.message.with_notes(self.message.key(), kept.chain([Note::DeadLetter(letter.clone())]));
        (message, vec![shared.catalog.ensure(&source.host, &source.name.dead_letter_queue(), shared, now)])
    }

    /// None if the queue has no dead-letter exchange, or that routes the message nowhere.
    fn through_exchange(&self, source: &Queue, shared: &Shared, now: Time) -> Option<(Message, Vec<Arc<Queue>>)> {
        let (exchange, routing_key) = self.exchange.as_ref()?;
        let death = self.death_in(&source.name, now);
        let routing_key = routing_key.clone().unwrap_or_else(|| death.routing_key.clone());
        let route = Route { exchange, routing_key: &routing_key };
        let deaths = with_death(self.message.deaths(), death)?;

        let direct = exchange.is_empty().then(|| Target::parse(&routing_key).ok());
        let key = match direct {
            Some(Some(Target { action: Action::Store(key), .. })) => key.to_owned(),
            Some(Some(Target { action: Action::StorePlain, .. })) => String::new(),
            Some(_) => return None,
            None => route.key(),
        };
        let kept = self.message.notes().filter(|note| matches!(note, Note::Priority(_)));
        let added = deaths.iter().cloned().map(Note::Death).chain(self.letter.clone().map(Note::DeadLetter));
        let message = self.message.with_notes(&key, kept.chain([Note::Route(route)]).chain(added));

        let mut targets: Vec<_> = match direct.flatten() {
            Some(target) => shared
                .open_queue(&source.host, target.queue, target.action == Action::StorePlain, now)
                .into_iter()
                .collect(),
            None => shared.router()?.route(source.host.as_str(), route, &message).into_iter().map(|it| it.0).collect(),
        };
        targets.retain(|target| !target.is_deleted() && !is_cycle(&deaths, &target.name));
        (!targets.is_empty()).then_some((message, targets))
    }

    fn death_in(&self, queue: &QueueName, time: Time) -> Death {
        let (exchange, routing_key) = match (self.message.route(), self.message.key()) {
            (Some(route), _) => (route.exchange.to_owned(), route.routing_key.to_owned()),
            (None, _) if self.message.is_plain() => (String::new(), queue.as_str().to_owned()),
            (None, "") => (String::new(), [QUEUE_PREFIX, queue.as_str()].concat()),
            (None, key) => (String::new(), [QUEUE_PREFIX, queue.as_str(), "/", key].concat()),
        };
        let original_ttl_ms = self.message.time_to_live().map(|ttl| ttl.as_millis() as u64);
        Death { queue: queue.clone(), reason: self.reason, count: 1, time, exchange, routing_key, original_ttl_ms }
    }
}

/// Puts a death first, counted together with any earlier one like it. None if there are too many.
fn with_death(mut deaths: Vec<Death>, death: Death) -> Option<Vec<Death>> {
    let earlier = deaths.iter().position(|it| it.queue == death.queue && it.reason == death.reason);
    let earlier = earlier.map(|index| deaths.remove(index));
    deaths.insert(0, earlier.map_or(death, |earlier| Death { count: earlier.count.saturating_add(1), ..earlier }));
    (deaths.len() <= MAX_DEATHS).then_some(deaths)
}

/// Whether the message has come from `target` with no consumer rejecting it on the way, and so would circle for ever.
fn is_cycle(deaths: &[Death], target: &QueueName) -> bool {
    deaths.iter().take_while(|death| death.reason != DeathReason::Rejected).any(|death| death.queue == *target)
}
