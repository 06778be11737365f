//! One connection's publishes, gathered into batches.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use weir_core::{Content, Message, Time};

use crate::inbox::{Inbox, Run, weight};
use crate::tree::Route;
use crate::{Qos, SubscriberId, Topics};

/// A batch to many subscribers on many topics is handed over in parts of this many runs.
const MAX_BATCH_RUNS: usize = 1 << 16;

/// Call [`push`](Self::push) for each publish in a read, and then [`flush`](Self::flush).
pub struct Publisher {
    topics: Topics,
    waker: Waker,
    sender: Option<SubscriberId>,
    /// The last topic matched, and the tree's generation at that time.
    matched: (String, u64),
    routes: Vec<Route>,
    spare_routes: Vec<Route>,
    /// The open run, which goes to `routes` at `qos`.
    messages: Vec<Message>,
    qos: Qos,
    batch: Vec<(SubscriberId, Run)>,
    full: Vec<Arc<Inbox>>,
}

impl Topics {
    /// `waker` is woken when a wait that [`Publisher::blocked_until`] announced ends early.
    pub fn publisher(&self, waker: Waker) -> Publisher {
        Publisher::new(self.clone(), waker, None)
    }
}

impl Publisher {
    pub(crate) fn new(topics: Topics, waker: Waker, sender: Option<SubscriberId>) -> Self {
        Self {
            topics,
            waker,
            sender,
            // Nothing is subscribed in generation 0, so having no routes is right.
            matched: (String::new(), 0),
            routes: Vec::new(),
            spare_routes: Vec::new(),
            messages: Vec::new(),
            qos: Qos::default(),
            batch: Vec::new(),
            full: Vec::new(),
        }
    }

    /// Copies `content` if anyone subscribes to `topic`, which has no wildcards and at most 65,535 bytes.
    pub fn push(&mut self, topic: &str, content: Content<'_>, qos: Qos, now: Time) {
        self.route(topic);
        if qos != self.qos {
            self.end_run();
            self.qos = qos;
        }
        if self.batch.len() >= MAX_BATCH_RUNS {
            self.flush(now);
        }
        if !self.routes.is_empty() {
            self.messages.push(Message::new(topic, content));
        }
    }

    /// Hands over what was pushed. Each subscriber is locked once and woken at most once.
    pub fn flush(&mut self, now: Time) {
        self.end_run();
        if self.batch.is_empty() {
            return;
        }
        let mut batch = mem::take(&mut self.batch);
        batch.sort_by_key(|(id, _)| *id);
        let inboxes = self.topics.0.inboxes.read();
        for runs in batch.chunk_by(|a, b| a.0 == b.0) {
            if let Some(inbox) = inboxes.get(&runs[0].0)
                && inbox.add(runs.iter().map(|(_, run)| run), now)
            {
                self.full.push(inbox.clone());
            }
        }
    }

    /// While a subscriber is too far behind, publish no more. Ask again at the time returned, or when woken.
    pub fn blocked_until(&mut self, now: Time) -> Option<Time> {
        loop {
            if let Some(until) = self.full.last()?.wait(&self.waker, now) {
                return Some(until);
            }
            self.full.pop();
        }
    }

    fn route(&mut self, topic: &str) {
        let generation = self.topics.0.generation.load(Ordering::Acquire);
        if self.matched.1 == generation && self.matched.0 == topic {
            return;
        }
        self.topics.0.tree.read().route(topic, self.sender, &mut self.spare_routes);
        topic.clone_into(&mut self.matched.0);
        self.matched.1 = generation;
        if self.spare_routes != self.routes {
            self.end_run();
            mem::swap(&mut self.routes, &mut self.spare_routes);
        }
    }

    fn end_run(&mut self) {
        if self.messages.is_empty() {
            return;
        }
        let bytes = self.messages.iter().map(weight).sum();
        let messages: Arc<[Message]> = self.messages.drain(..).collect();
        self.messages.shrink_to(64);
        let run = |qos: Qos| Run { messages: messages.clone(), bytes, qos: qos.min(self.qos) };
        self.batch.extend(self.routes.iter().map(|&(id, qos)| (id, run(qos))));
    }
}
