//! Handing a publisher's messages to its subscribers' buffers, in the order in which they were published.
//!
//! A persistent session gets some messages from memory, and others through its session queue. So each run is given its
//! place among the queue's offsets, and enters the buffer before any later message can be read from the queue.

use std::sync::Arc;
use std::{iter, mem};

use rustc_hash::FxHashSet;
use weir_core::QueuePublisher;
use weir_model::{Message, Time};

use super::{PublishMode, TopicPublisher};
use crate::DropReason;
use crate::buffer::EnqueueResult;
use crate::route::SubscriberRoute;
use crate::run::{MessageRun, weight};
use crate::subscription::SubscriberId;

/// A batch to many subscribers on many topics is handed over in parts of this many runs.
const MAX_BATCH_RUNS: usize = 1 << 16;

/// The runs that have ended, and are not in their subscribers' buffers yet.
#[derive(Default)]
pub(super) struct RunBatch {
    runs: Vec<(SubscriberId, MessageRun)>,
    /// The subscribers of the first `indexed` runs. Only shared subscriptions ask, so it is filled on demand.
    subscribers: FxHashSet<SubscriberId>,
    indexed: usize,
}

impl RunBatch {
    pub(super) fn is_full(&self) -> bool {
        self.runs.len() >= MAX_BATCH_RUNS
    }

    pub(super) fn has_runs_for(&mut self, id: SubscriberId) -> bool {
        let indexed = mem::replace(&mut self.indexed, self.runs.len());
        self.subscribers.extend(self.runs[indexed..].iter().map(|(id, _)| *id));
        self.subscribers.contains(&id)
    }
}

impl TopicPublisher {
    /// Call it before `queues` gets a later message for any of the run's subscribers.
    pub(super) fn end_run(&mut self, queues: &mut QueuePublisher<()>, now: Time) {
        if self.messages.is_empty() {
            return;
        }
        let messages: Arc<[Message]> = self.messages.take();
        let bytes = messages.iter().map(weight).sum();
        let (PublishMode { qos, retain, .. }, routes) = (self.mode, mem::take(&mut self.matches.routes));
        for route in routes.iter().filter(|route| route.session_queue(qos).is_none()) {
            let attributes = route.attributes.narrowed(qos, retain);
            let run = MessageRun { messages: messages.clone(), bytes, attributes, since: now };
            if let Some(run) = self.defer_behind_copies(route, run, queues, now) {
                self.batch.runs.push((route.to, run));
            }
        }
        self.matches.routes = routes;
    }

    /// If `queues` has unstored copies for the route's session queue, the run's place is not known yet. It then enters
    /// the buffer as they are stored. Otherwise it is returned.
    #[inline]
    pub(super) fn defer_behind_copies(
        &mut self,
        route: &SubscriberRoute,
        run: MessageRun,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> Option<MessageRun> {
        let Some(session_queue) = route.own_queue().filter(|queue| queues.has_messages_for(queue)) else {
            return Some(run);
        };
        let Some(buffer) = self.topics.0.buffers.read().get(&route.to).cloned() else {
            self.topics.count_dropped(DropReason::Disconnected, run.messages.len());
            return None;
        };
        self.audience.note_behind(&buffer, run.bytes);
        let room = self.topics.room(now);
        queues.at_next_offset(session_queue, move |place| {
            if let EnqueueResult::Rejected(reason) = buffer.add(iter::once(&run), Some(place), room, now) {
                buffer.count_lost(reason, run.messages.len());
            }
        });
        None
    }

    pub(super) fn fill_buffers(&mut self, now: Time) {
        if self.batch.runs.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.batch).runs;
        batch.sort_by_key(|(id, _)| *id);
        let (room, buffers) = (self.topics.room(now), self.topics.0.buffers.read());
        let mut missed_while_away = 0;
        for runs in batch.chunk_by(|a, b| a.0 == b.0) {
            let (id, runs) = (runs[0].0, runs.iter().map(|(_, run)| run));
            let count = || runs.clone().map(|run| run.messages.len()).sum::<usize>();
            let Some(buffer) = buffers.get(&id) else {
                missed_while_away += count();
                continue;
            };
            match buffer.add(runs.clone(), None, room, now) {
                EnqueueResult::KeepsUp => self.audience.note_keeps_up(id),
                EnqueueResult::Behind => self.audience.note_behind(buffer, runs.map(|run| run.bytes).sum()),
                EnqueueResult::Rejected(reason) => buffer.count_lost(reason, count()),
            }
        }
        self.topics.count_dropped(DropReason::Disconnected, missed_while_away);
    }
}
