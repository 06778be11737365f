//! One client's subscriptions, and the messages that they bring.

mod forwarding;
mod gauge;
mod polling;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use serde::{Deserialize, Serialize};
use weir_core::QueueRef;
use weir_model::{Filter, Refusal, StaticText, Time, intern};

pub use self::gauge::LagGauge;
use crate::buffer::SubscriberBuffer;
use crate::retained::{RetainedCursor, RetainedScan};
use crate::route::{ReceiveCheck, SessionQueue, SharedCheck, SubscriberRoute};
use crate::run::{MessageRun, WaitingRun};
use crate::subscription::{SubscriberId, split_share};
use crate::{OwnedTopicDelivery, Qos, SubscriptionTerms, TopicDelivery, TopicPublisher, Topics};

const MAX_FILTER_LEVELS: usize = 128;
/// The memory that one subscriber's filters may take, by [`filter_weight`].
const MAX_FILTERS_BYTES: usize = 256 << 20;
/// About what a node of the tree takes.
const LEVEL_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum SubscribeError {
    #[error("bad filter: {0}")]
    BadFilter(#[serde(deserialize_with = "intern")] StaticText),
    #[error("too many subscriptions")]
    TooMany,
}

/// Gets each matching message once, however many of its filters match, and once more for each shared subscription that
/// picks it. Dropping it ends its subscriptions.
pub struct TopicSubscriber {
    topics: Topics,
    id: SubscriberId,
    /// None while it is detached.
    buffer: Option<Arc<SubscriberBuffer>>,
    session_queue: Option<SessionQueue>,
    filters: HashMap<Box<str>, (SubscriptionTerms, Option<SharedCheck>)>,
    filters_bytes: usize,
    replays: BTreeMap<Box<str>, RetainedScan>,
    /// The filters whose replay has begun, moved on or ended. Only a persistent subscriber keeps track.
    moved_replays: Option<BTreeSet<Box<str>>>,
    /// The [serial](WaitingRun::serial) of the first run that has to wait for the replays.
    replays_precede: u64,
    collected: VecDeque<WaitingRun>,
    /// How many messages of the first collected run have been taken.
    taken: usize,
}

impl Topics {
    /// `waker` is woken when [`TopicSubscriber::poll`] has something new.
    pub fn subscriber(&self, waker: Waker) -> TopicSubscriber {
        let mut subscriber = TopicSubscriber::new(self.clone(), None);
        subscriber.attach(waker);
        subscriber
    }

    /// A subscriber that outlasts connections, and starts without one. What is published to it at `from_qos` or above
    /// goes to `queue`, connected or not, for [`OwnedTopicDelivery::from_session_queue`] to read.
    pub fn persistent_subscriber(&self, queue: QueueRef, from_qos: Qos) -> TopicSubscriber {
        TopicSubscriber::new(self.clone(), Some(SessionQueue { queue, from_qos }))
    }
}

impl TopicSubscriber {
    fn new(topics: Topics, session_queue: Option<SessionQueue>) -> Self {
        Self {
            id: SubscriberId(topics.0.next_id.fetch_add(1, Ordering::Relaxed)),
            topics,
            buffer: None,
            moved_replays: session_queue.as_ref().map(|_| BTreeSet::new()),
            session_queue,
            filters: HashMap::new(),
            filters_bytes: 0,
            replays: BTreeMap::new(),
            replays_precede: 0,
            collected: VecDeque::new(),
            taken: 0,
        }
    }

    /// Gives a detached subscriber a connection, whose `waker` is woken when [`poll`](Self::poll) has something new.
    pub fn attach(&mut self, waker: Waker) {
        let session_queue = self.session_queue.as_ref().map(|it| it.queue.clone());
        let buffer = SubscriberBuffer::new(waker, session_queue, self.topics.0.totals.clone());
        self.topics.0.buffers.write().insert(self.id, self.buffer.insert(buffer.into()).clone());
        self.replays_precede = 0;
    }

    /// None while it is detached. Each connection has a new one.
    pub fn lag_gauge(&self) -> Option<LagGauge> {
        self.buffer.clone().map(LagGauge)
    }

    /// Its connection has gone. Returns what it had yet to take that is to be [handed over](TopicPublisher::hand_over).
    pub fn detach(&mut self) -> Vec<OwnedTopicDelivery> {
        let Some(buffer) = self.buffer.take() else { return Vec::new() };
        self.topics.0.buffers.write().remove(&self.id);
        let reason = buffer.close(&mut self.collected);
        let (mut shared, mut missed) = (Vec::new(), 0);
        for WaitingRun { run: MessageRun { messages, attributes, since, .. }, .. } in mem::take(&mut self.collected) {
            let waiting = &messages[mem::take(&mut self.taken)..];
            if attributes.is_shared() && attributes.qos > Qos::AtMostOnce {
                let offers = waiting.iter().map(|message| TopicDelivery { message, attributes: &attributes, since });
                shared.extend(offers.map(TopicDelivery::to_owned_delivery));
            } else {
                missed += waiting.len();
            }
        }
        buffer.count_lost(reason, missed);
        shared
    }

    /// As [`Topics::publisher`], for the same client: see [`SubscriptionTerms::no_local`].
    pub fn publisher(&self, waker: Waker) -> TopicPublisher {
        TopicPublisher::new(self.topics.clone(), waker, Some(self.id))
    }

    /// Whether the limits let a client ask for this filter. One that it has from before is not subject to them.
    pub fn check_room(&self, filter: &str, now: Time) -> Result<(), Refusal> {
        if self.filters.contains_key(filter) {
            return Ok(());
        }
        let (engine, limits) = (&self.topics.0.engine, self.topics.0.engine.limits());
        limits.check_topic(filter)?;
        engine.check_room("subscriptions", self.filters.len(), limits.subscriptions, now)
    }

    /// Adds a subscription, or replaces the terms of the one with this filter, which may be `$share/<name>/<filter>`.
    /// Says whether it is new.
    pub fn subscribe(&mut self, filter: &str, terms: SubscriptionTerms) -> Result<bool, SubscribeError> {
        let (_, pattern) = split_share(filter);
        Filter::check(pattern).map_err(SubscribeError::BadFilter)?;
        if pattern.split('/').count() > MAX_FILTER_LEVELS {
            return Err(SubscribeError::BadFilter("it has over 128 levels"));
        }
        let is_new = !self.filters.contains_key(filter);
        if is_new {
            if self.filters_bytes + filter_weight(filter) > MAX_FILTERS_BYTES {
                return Err(SubscribeError::TooMany);
            }
            self.filters_bytes += filter_weight(filter);
            self.topics.0.subscriptions.fetch_add(1, Ordering::Relaxed);
        }
        if let Some(buffer) = self.buffer.as_ref().filter(|_| self.replays.is_empty()) {
            self.replays_precede = buffer.next_serial();
        }
        self.route(filter, terms, None);
        Ok(is_new)
    }

    /// Has a subscription bring only what `check` allows, or with `None` all that it matches.
    pub fn restrict(&mut self, filter: &str, check: Option<Arc<dyn ReceiveCheck>>) {
        if let Some(&(terms, ref earlier)) = self.filters.get(filter)
            && (earlier.is_some() || check.is_some())
        {
            self.route(filter, terms, check.map(SharedCheck));
        }
    }

    fn route(&mut self, filter: &str, terms: SubscriptionTerms, check: Option<SharedCheck>) {
        let mut route = SubscriberRoute::new(self.id, terms, self.session_queue.clone());
        route.check.clone_from(&check);
        self.topics.change(|tree| tree.insert(filter, route));
        self.filters.insert(filter.into(), (terms, check));
    }

    /// Whether a message at `qos` comes through its session queue.
    pub fn stores(&self, qos: Qos) -> bool {
        self.session_queue.as_ref().is_some_and(|it| qos >= it.from_qos)
    }

    /// Has [`poll`](Self::poll) offer the retained messages of a subscription from `cursor` on, before anything
    /// that is published later. A shared one gets none.
    pub fn replay_retained(&mut self, filter: &str, terms: SubscriptionTerms, cursor: RetainedCursor) {
        if split_share(filter).0.is_none() {
            match self.topics.0.retained.scan(filter, terms, cursor) {
                Some(replay) => self.replays.insert(filter.into(), replay),
                None => self.replays.remove(filter),
            };
            self.moved_replays.iter_mut().for_each(|moved| _ = moved.insert(filter.into()));
        }
    }

    pub fn filters(&self) -> impl Iterator<Item = &str> {
        self.filters.keys().map(|filter| &**filter)
    }

    pub fn is_replaying(&self) -> bool {
        !self.replays.is_empty()
    }

    /// The filters of a persistent subscriber whose cursor has changed since the last call. One that has had all its
    /// retained messages has none.
    pub fn take_cursors(&mut self) -> Vec<(Box<str>, Option<RetainedCursor>)> {
        let moved = self.moved_replays.as_mut().map(mem::take).unwrap_or_default();
        moved.into_iter().map(|filter| (filter.clone(), self.cursor_of(&filter))).collect()
    }

    /// The client is reading, although it may have no room for another message yet.
    pub fn note_progress(&self, now: Time) {
        self.buffer.iter().for_each(|buffer| buffer.release(0, 0, now));
    }

    /// Says whether there was such a subscription. Messages already on their way still come.
    pub fn unsubscribe(&mut self, filter: &str) -> bool {
        let existed = self.filters.remove(filter).is_some();
        if existed {
            self.filters_bytes -= filter_weight(filter);
            self.replays.remove(filter);
            self.remove_from_tree(filter);
        }
        existed
    }

    fn remove_from_tree(&self, filter: &str) {
        self.topics.change(|tree| tree.remove(filter, self.id));
        self.topics.0.subscriptions.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for TopicSubscriber {
    fn drop(&mut self) {
        self.detach();
        self.filters.keys().for_each(|filter| self.remove_from_tree(filter));
    }
}

fn filter_weight(filter: &str) -> usize {
    2 * filter.len() + LEVEL_BYTES * filter.split('/').count()
}
