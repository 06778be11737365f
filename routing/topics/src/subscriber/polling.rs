//! Offering a subscriber its messages in order: those that were waiting when it subscribed, the retained messages of
//! that subscription, and then the rest.

use std::collections::VecDeque;

use weir_model::{Offset, Time};

use super::TopicSubscriber;
use crate::buffer::SubscriberOverflow;
use crate::retained::ScanStop;
use crate::run::{WaitingRun, weight};
use crate::{DropReason, TopicDelivery, Topics};

/// One poll looks at no more retained messages than this, so that other connections get their turn.
const REPLAY_STEPS: usize = 4096;

impl TopicSubscriber {
    /// Offers waiting messages in order until `take` declines one, which stays first in line. Those that have expired
    /// are passed over.
    #[inline]
    pub fn poll(
        &mut self,
        now: Time,
        mut take: impl FnMut(TopicDelivery<'_>) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        self.poll_with_places(now, |offer, _| take(offer))
    }

    /// As [`poll`](Self::poll), with the place of each live message: it was published after the session queue's
    /// messages below that offset, and before the rest. A subscription's retained messages have none.
    pub fn poll_with_places(
        &mut self,
        now: Time,
        mut take: impl FnMut(TopicDelivery<'_>, Option<Offset>) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        loop {
            let end = if self.replays.is_empty() { u64::MAX } else { self.replays_precede };
            self.offer_runs(|run| run.serial < end, now, |offer, place| take(offer, Some(place)))?;
            let has_earlier = self.collected.front().is_some_and(|run| run.serial < end);
            if self.replays.is_empty() || has_earlier || !self.offer_retained(now, |offer| take(offer, None)) {
                return Ok(());
            }
        }
    }

    /// Offers the live messages that were published before the one at `offset` in the session queue, even if retained
    /// messages are waiting. The next poll reports an overflow.
    pub fn poll_before(&mut self, offset: Offset, now: Time, mut take: impl FnMut(TopicDelivery<'_>) -> bool) {
        _ = self.offer_runs(|run| run.place <= offset, now, |offer, _| take(offer));
    }

    /// The [place](Self::poll_with_places) of the first live message, if one waits.
    pub fn first_place(&mut self, now: Time) -> Option<Offset> {
        if self.collected.is_empty() {
            _ = self.buffer.as_ref()?.collect(&mut self.collected, || self.topics.room(now), now);
        }
        self.collected.front().map(|run| run.place)
    }

    /// Stops at the first run that is not due, or the first message that is declined.
    fn offer_runs(
        &mut self,
        is_due: impl Fn(&WaitingRun) -> bool,
        now: Time,
        mut take: impl FnMut(TopicDelivery<'_>, Offset) -> bool,
    ) -> Result<(), SubscriberOverflow> {
        let Self { topics, buffer: Some(buffer), collected, taken, .. } = self else { return Ok(()) };
        loop {
            let has_more = buffer.collect(collected, || topics.room(now), now)?;
            let (mut messages, mut bytes) = (0, 0);
            while let Some(WaitingRun { run, place, .. }) = collected.front().filter(|run| is_due(run)) {
                for message in &run.messages[*taken..] {
                    let offer = TopicDelivery { message, attributes: &run.attributes, since: run.since };
                    if !drop_if_expired(topics, offer, now) && !take(offer, *place) {
                        break;
                    }
                    (messages, bytes, *taken) = (messages + 1, bytes + weight(message), *taken + 1);
                }
                if *taken < run.messages.len() {
                    break;
                }
                collected.pop_front();
                *taken = 0;
            }
            if messages > 0 {
                buffer.release(messages, bytes, now);
            }
            if !collected.is_empty() {
                return Ok(());
            } else if !has_more {
                *collected = VecDeque::new();
                return Ok(());
            }
        }
    }

    /// Says whether the replays have finished.
    pub(super) fn offer_retained(&mut self, now: Time, mut take: impl FnMut(TopicDelivery<'_>) -> bool) -> bool {
        let Self { topics, buffer: Some(buffer), filters, replays, moved_replays, .. } = self else { return false };
        let (mut has_moved, mut steps) = (false, REPLAY_STEPS);
        while let Some(mut first) = replays.first_entry() {
            let filter = first.key().clone();
            let check = filters.get(&filter).and_then(|(_, check)| check.as_ref());
            let mut take = |offer: TopicDelivery<'_>| {
                let is_withheld = check.is_some_and(|check| !check.0.allows(None, offer.message.key()));
                topics.count_dropped(DropReason::Denied, is_withheld.into());
                let is_gone = is_withheld || drop_if_expired(topics, offer, now) || take(offer);
                has_moved |= is_gone;
                is_gone
            };
            let before = first.get().cursor.clone();
            let stop = topics.0.retained.resume(&filter, first.get_mut(), &mut steps, &mut take);
            if let Some(moved) = moved_replays
                && (stop == ScanStop::Finished || first.get().cursor != before)
            {
                moved.insert(filter);
            }
            match stop {
                ScanStop::Finished => drop(first.remove()),
                ScanStop::Declined => break,
                ScanStop::OutOfSteps => {
                    buffer.wake();
                    break;
                }
            }
        }
        if has_moved {
            buffer.release(0, 0, now);
        }
        replays.is_empty()
    }
}

#[inline]
fn drop_if_expired(topics: &Topics, offer: TopicDelivery<'_>, now: Time) -> bool {
    let has_expired = offer.time_left(now).is_some_and(|left| left.is_zero());
    topics.count_dropped(DropReason::Expired, has_expired.into());
    has_expired
}
