//! When the broker may drop a copy that nobody has settled, and when it must: for its expiry, a limit or a removal.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_model::Time;

use super::{Oracle, OutputStamp, PublishedMessage};
use crate::Counter;
use crate::wire::Delivery;
use crate::workload::{MessageCopy, Subscription};

/// A message that has found its consumer in time may still wait this long for an fsync or for the connection.
const GRACE: Duration = Duration::from_secs(1);
/// MQTT rounds the time that is left up to seconds.
const ROUNDING: Duration = Duration::from_secs(1);

impl PublishedMessage {
    /// It was stored no sooner than it was sent.
    pub(super) fn earliest_expiry(&self) -> Option<Time> {
        Some(self.sent.now + self.message.time_to_live?)
    }

    fn latest_expiry(&self) -> Option<Time> {
        Some(self.stored_by? + self.message.time_to_live?)
    }

    pub(super) fn note_stored(&mut self, stamp: OutputStamp) {
        self.stored_by = Time::sooner(self.stored_by, Some(stamp.clock));
    }
}

impl MessageCopy {
    /// A stream keeps an expired message, and a dead letter or a redriven job has no time to live.
    fn can_expire(self) -> bool {
        !self.subscription.is_stream() && self.failed_in.is_none() && self.redriven_to.is_none()
    }
}

impl Oracle {
    pub(super) fn check_expiry(&mut self, copy: MessageCopy, delivery: &Delivery, stamp: OutputStamp) {
        let published = &mut self.messages[copy.number];
        published.note_stored(stamp);
        let expiry = published.earliest_expiry().zip(published.latest_expiry());
        // MQTT requires a session to finish a delivery that it has begun.
        let Some((earliest, latest)) = expiry.filter(|_| copy.can_expire() && !delivery.is_resent) else { return };
        let decided = stamp.decided_since.now.min(stamp.now);
        let overdue = decided.since(latest);
        check!(ExpiresOnTime, overdue <= GRACE, "{copy} came {overdue:?} after it had expired");
        if let Some(left) = delivery.time_left {
            let is_right = earliest <= stamp.now + left && decided + left <= latest.max(stamp.now) + ROUNDING;
            check!(ExpiresOnTime, is_right, "{copy} came with {left:?} left");
        }
    }

    /// Records all the bodies that an operator has found in a queue, or in the sessions' backlogs if there is none.
    /// `is_committed` is whether no crash can undo what the operator saw.
    pub(crate) fn browsed(&mut self, queue: Option<&'static str>, bodies: &[Vec<u8>], is_committed: bool) {
        let bodies = bodies.iter().filter(|body| !body.is_empty());
        let present = BTreeSet::from_iter(bodies.map(|body| self.message_with("the operator", body).number));
        for published in self.messages.iter_mut().filter(|it| is_committed && it.confirmed.is_some()) {
            if published.message.time_to_live.is_some() && !present.contains(&published.message.number) {
                published.gone_by.entry(queue).or_insert(self.clock);
            }
        }
    }

    pub(super) fn may_have_expired(&self, copy: MessageCopy, clock: Time) -> bool {
        copy.can_expire() && self.messages[copy.number].earliest_expiry().is_some_and(|expiry| expiry <= clock)
    }

    /// Whether at least `most` messages may have entered the copy's queue behind it.
    pub(super) fn may_be_pushed_out(&self, copy: MessageCopy, most: u64) -> bool {
        let sent = self.messages[copy.number].sent.tick;
        let may_be_behind = |other: &&PublishedMessage| {
            let is_other = other.message.number != copy.number && copy.subscription.wants(&other.message);
            is_other && !other.is_confirmed_before(sent)
        };
        self.messages.iter().filter(may_be_behind).count() as u64 >= most
    }

    /// The rule under which the broker may have dropped this copy by the end of the run, if there is one.
    pub(super) fn cause_of_drop(&self, copy: MessageCopy) -> Option<Counter> {
        let published = &self.messages[copy.number];
        let gone_by = published.gone_by.get(&copy.subscription.queue()).copied().unwrap_or(self.clock);
        let capped_messages = self.features.fan_out.filter(|it| !it.capped_refuses).map(|it| it.capped_messages);
        match copy.subscription {
            Subscription::ScratchWorkers | Subscription::ScratchSession => Some(Counter::RemovedCopy),
            Subscription::TransientWorkers if published.sent.incarnation < self.incarnation() => {
                Some(Counter::RemovedCopy)
            }
            // Whatever it gives up becomes a dead letter.
            Subscription::MirrorWorkers => None,
            Subscription::CappedWorkers if capped_messages.is_some_and(|most| self.may_be_pushed_out(copy, most)) => {
                Some(Counter::PushedOut)
            }
            _ if self.may_be_cancelled(copy) => Some(Counter::RemovedCopy),
            _ if self.may_have_expired(copy, gone_by) => Some(Counter::Expired),
            subscription => (self.missed_by(subscription) > 0).then_some(Counter::Missed),
        }
    }

    /// Whether the copy would have expired some time, which makes its loss an early expiry.
    pub(super) fn has_time_to_live(&self, copy: MessageCopy) -> bool {
        copy.can_expire() && self.messages[copy.number].message.time_to_live.is_some()
    }
}
