//! A publisher waits only when all of its subscribers are behind.
//!
//! A connection is read in order, so waiting holds up all that it sends, on any topic. Its subscribers are therefore
//! all who have had its messages, and not only those of its last one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use weir_model::Time;

use super::TopicPublisher;
use crate::buffer::{Pacing, SubscriberBuffer};
use crate::subscription::SubscriberId;

/// One subscriber that keeps up is enough to go on, so a publisher need not remember them all.
const REMEMBERED_SUBSCRIBERS: usize = 32;
/// How often a publisher that waits looks for a new subscriber.
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// Who gets one publisher's messages.
#[derive(Default)]
pub(super) struct Audience {
    /// The latest subscribers that kept up when it gave them a message.
    kept_up: VecDeque<SubscriberId>,
    /// Those that may be behind after its last batch, with the bytes that it gave each.
    behind: Vec<(Arc<SubscriberBuffer>, usize)>,
    /// A queue is never behind.
    pub has_queues: bool,
}

impl Audience {
    pub(super) fn note_keeps_up(&mut self, id: SubscriberId) {
        if !self.kept_up.contains(&id) {
            self.kept_up.truncate(REMEMBERED_SUBSCRIBERS - 1);
            self.kept_up.push_front(id);
        }
    }

    pub(super) fn note_behind(&mut self, buffer: &Arc<SubscriberBuffer>, bytes: usize) {
        match self.behind.last_mut() {
            Some((last, given)) if Arc::ptr_eq(last, buffer) => *given += bytes,
            _ => self.behind.push((buffer.clone(), bytes)),
        }
    }

    fn leave_behind(&mut self) {
        self.behind.drain(..).for_each(|(buffer, bytes)| buffer.leave_behind(bytes));
    }
}

/// A publisher that has gone waits for nobody. Wills, dead letters and clients that send one message are like that.
impl Drop for Audience {
    fn drop(&mut self) {
        self.leave_behind();
    }
}

impl TopicPublisher {
    /// While all its subscribers are behind, publish no more. Ask again at the time returned, or when woken.
    ///
    /// Call it after each flush, because it is also what keeps a subscriber that nobody waits for within its room.
    #[inline]
    pub fn blocked_until(&mut self, now: Time) -> Option<Time> {
        if self.audience.behind.is_empty() {
            return None;
        }
        match self.pacing(now) {
            Pacing::WaitUntil(until) => return Some(until.min(now + RECHECK_EVERY)),
            Pacing::KeepsUp => self.audience.leave_behind(),
            Pacing::Indifferent => self.audience.behind.clear(),
        }
        None
    }

    /// The same client has stored a message in a queue, whose consumers a slow subscriber must not hold up.
    pub fn note_queue_publish(&mut self) {
        self.audience.has_queues = true;
    }

    /// What its subscribers ask for together.
    fn pacing(&mut self, now: Time) -> Pacing {
        if self.audience.has_queues {
            return Pacing::KeepsUp;
        }
        match self.ask_audience(|buffer| buffer.pacing(now)) {
            Pacing::KeepsUp => Pacing::KeepsUp,
            _ if self.last_topic_is_wanted(now) => Pacing::KeepsUp,
            Pacing::Indifferent => Pacing::Indifferent,
            Pacing::WaitUntil(_) => {
                let room = self.topics.room(now);
                self.ask_audience(|buffer| buffer.watch(&self.waker, room, now))
            }
        }
    }

    /// Any subscriber can end a wait, but only one that had part of the last batch can ask for it.
    fn ask_audience(&self, ask: impl Fn(&SubscriberBuffer) -> Pacing) -> Pacing {
        let (buffers, mut until) = (self.topics.0.buffers.read(), None);
        if self.audience.kept_up.iter().filter_map(|id| buffers.get(id)).any(|buffer| ask(buffer) == Pacing::KeepsUp) {
            return Pacing::KeepsUp;
        }
        for (buffer, _) in &self.audience.behind {
            match ask(buffer) {
                Pacing::KeepsUp => return Pacing::KeepsUp,
                Pacing::WaitUntil(time) => until = Time::sooner(until, Some(time)),
                Pacing::Indifferent => {}
            }
        }
        until.map_or(Pacing::Indifferent, Pacing::WaitUntil)
    }

    /// Finds those who have subscribed since the last batch, and the members of a shared subscription who had none of
    /// it.
    fn last_topic_is_wanted(&mut self, now: Time) -> bool {
        let (topics, matches) = (&self.topics.0, &mut self.spare_matches);
        topics.tree.read().route(&self.matched.0, self.sender, matches);
        let keeps_up = |id| topics.buffers.read().get(&id).is_some_and(|buffer| buffer.pacing(now) == Pacing::KeepsUp);
        matches.routes.iter().any(|route| keeps_up(route.to))
            || matches.shares.iter().any(|share| share.lock().ids().any(keeps_up))
    }
}
