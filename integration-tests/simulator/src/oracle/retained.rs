//! The checks on retained messages. A topic has the value of its last write, and writes that overlap may take effect in
//! either order.

use super::{Oracle, OutputStamp, PublishedMessage, Receiver};
use crate::wire::Delivery;
use crate::workload::{MessageCopy, REGIONS, Route, Subscription};
use crate::{Counter, run_record};

/// What a reader has got since it last subscribed.
pub(super) struct RetainedReader {
    /// The tick at which it subscribed.
    subscribed: u64,
    /// A session's backlog may still have the retained messages for its first subscription, which was at this tick.
    backlog_since: u64,
    topics: Vec<String>,
    numbers: Vec<usize>,
}

impl Oracle {
    pub(crate) fn reader_subscribes(&mut self, reader: Subscription, is_persistent: bool) {
        let subscribed = self.tick();
        let earlier = self.readers.get(&reader).filter(|_| is_persistent && self.drained.is_none());
        let backlog_since = earlier.map_or(subscribed, |earlier| earlier.backlog_since);
        self.readers
            .insert(reader, RetainedReader { subscribed, backlog_since, topics: Vec::new(), numbers: Vec::new() });
    }

    pub(crate) fn reader_got(&mut self, receiver: Receiver<'_>, delivery: &Delivery, stamp: OutputStamp) {
        let (name, subscription) = (receiver.name, delivery.subscription);
        let number = (!delivery.body.is_empty()).then(|| self.message_with(name, &delivery.body).number);
        note!("{name} gets {number:?} on {:?}, as retained: {}", delivery.topic, delivery.is_retained);
        check!(RetainedIsLatest, number.is_some() || !delivery.is_retained, "{name} got an empty retained message");
        if let Some(number) = number {
            let copy = MessageCopy::new(number, subscription);
            self.check_envelope(copy, receiver, delivery);
            self.check_expiry(copy, delivery, stamp);
            if delivery.is_retained && !delivery.is_resent {
                run_record::count(Counter::RetainedDelivered);
                self.check_not_replaced(name, &self.readers[&subscription], &self.messages[number]);
            }
        }
        let reader = self.readers.get_mut(&subscription).unwrap();
        reader.topics.extend(delivery.topic.clone());
        reader.numbers.extend(number);
    }

    fn check_not_replaced(&self, name: &str, reader: &RetainedReader, value: &PublishedMessage) {
        for later in self.writes_to(value.message.region).filter(|later| self.replaces(later, value)) {
            let (value, number) = (value.message.number, later.message.number);
            let is_stale = later.is_confirmed_before(reader.backlog_since) || reader.numbers.contains(&number);
            check!(RetainedIsLatest, !is_stale, "{name} got #{value} as retained, which #{number} had replaced");
        }
    }

    /// Checks that every reader has got something on each topic that has had a value ever since it subscribed. Call it
    /// when nothing is left to deliver.
    pub(crate) fn check_retained_arrived(&self) {
        // A reader with a gap in its backlog is checked after the last restart, when it subscribes again.
        for (name, reader) in
            self.readers.iter().filter(|(name, _)| self.drained.is_some() || self.missed_by(**name) == 0)
        {
            for region in REGIONS {
                let confirmed = || self.writes_to(region).filter(|it| it.is_confirmed_before(reader.subscribed));
                let Some(last) = confirmed().last() else { continue };
                let mut current =
                    self.writes_to(region).filter(|it| !confirmed().any(|later| self.replaces(later, it)));
                let may_be_empty = current.any(|it| {
                    it.message.route == Route::RetainedRemoval
                        || it.earliest_expiry().is_some_and(|at| at <= self.clock)
                });
                let (number, has_arrived) = (last.message.number, reader.topics.contains(&last.message.key()));
                check!(
                    RetainedIsLatest,
                    has_arrived || may_be_empty,
                    "#{number} is retained, and {name:?} got nothing"
                );
                if last.message.route == Route::RetainedRemoval && !has_arrived {
                    run_record::count(Counter::RetainedRemoved);
                }
            }
        }
    }

    fn writes_to(&self, region: &str) -> impl Iterator<Item = &PublishedMessage> {
        self.messages.iter().filter(move |it| it.message.route.is_retained() && it.message.region == region)
    }

    /// Whether the write `later`, if it took effect, did so after `earlier`.
    fn replaces(&self, later: &PublishedMessage, earlier: &PublishedMessage) -> bool {
        earlier.is_confirmed_before(later.sent.tick)
            || (!self.is_cluster && earlier.sent.incarnation < later.sent.incarnation)
            || (earlier.connection == later.connection && earlier.sent.tick < later.sent.tick)
    }
}
