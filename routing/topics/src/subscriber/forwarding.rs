//! A subscriber whose client is on another node. That node gets whole runs, and sends each message to its clients.

use std::collections::VecDeque;

use weir_model::Time;

use super::TopicSubscriber;
use crate::{MessageRun, RetainedCursor, SubscriberOverflow, TopicDelivery};

impl TopicSubscriber {
    /// Has [`take_cursors`](Self::take_cursors) work for a subscriber that is not persistent.
    pub fn track_cursors(&mut self) {
        self.moved_replays.get_or_insert_default();
    }

    /// How far a subscription has got with its retained messages, unless it has had all.
    pub fn cursor_of(&self, filter: &str) -> Option<RetainedCursor> {
        self.replays.get(filter).map(|replay| replay.cursor.clone())
    }

    /// Offers the waiting runs until `take` declines one, and says whether it has. Those that are taken still count
    /// as waiting until they are [released](Self::release_forwarded).
    pub fn forward_runs(
        &mut self,
        now: Time,
        mut take: impl FnMut(&MessageRun) -> bool,
    ) -> Result<bool, SubscriberOverflow> {
        let Self { topics, buffer: Some(buffer), collected, .. } = self else { return Ok(false) };
        loop {
            let has_more = buffer.collect(collected, || topics.room(now), now)?;
            while collected.pop_front_if(|waiting| take(&waiting.run)).is_some() {}
            if !collected.is_empty() {
                return Ok(true);
            } else if !has_more {
                *collected = VecDeque::new();
                return Ok(false);
            }
        }
    }

    /// Offers the retained messages of new subscriptions, whatever runs are waiting.
    pub fn forward_retained(&mut self, now: Time, take: impl FnMut(TopicDelivery<'_>) -> bool) {
        self.offer_retained(now, take);
    }

    /// The client has made progress, and is done with so much of what was forwarded.
    pub fn release_forwarded(&self, messages: usize, bytes: usize, now: Time) {
        self.buffer.iter().for_each(|buffer| buffer.release(messages, bytes, now));
    }
}
