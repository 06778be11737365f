//! The state that all publishers and subscribers of ordinary topics share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::RwLock;
use weir_core::{Engine, StorageError};
use weir_model::{Filter, MemoryUse, Refusal, Time};

use crate::buffer::{BufferTotals, SubscriberBuffers};
use crate::dropped::{DropCounters, DropReason};
use crate::retained::RetainedStore;
use crate::room::SubscriberRoom;
use crate::tree::SubscriptionTree;
use crate::watch::{SeenMessage, WatchReport, Watches};

/// Counts across all topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicStats {
    pub subscriptions: u64,
    pub retained_messages: u64,
    /// Messages that a connected subscriber could not take, since the start.
    pub dropped: u64,
}

/// A broker's ordinary topics. Clones share them.
#[derive(Clone)]
pub struct Topics(pub(crate) Arc<TopicsState>);

pub(crate) struct TopicsState {
    pub engine: Engine,
    pub tree: RwLock<SubscriptionTree>,
    /// Counts changes to the tree, so that a publisher can reuse its last match without the lock.
    pub generation: AtomicU64,
    pub buffers: SubscriberBuffers,
    pub next_id: AtomicU64,
    pub retained: RetainedStore,
    pub subscriptions: AtomicUsize,
    pub totals: Arc<BufferTotals>,
    pub watches: Watches,
}

impl Topics {
    /// Reads the retained messages from disk. Call it once, before the engine's workers start.
    pub fn open(engine: &Engine, now: Time) -> Result<Self, StorageError> {
        Ok(Self(Arc::new(TopicsState {
            engine: engine.clone(),
            tree: RwLock::default(),
            generation: AtomicU64::default(),
            buffers: SubscriberBuffers::default(),
            next_id: AtomicU64::default(),
            retained: RetainedStore::open(engine, now)?,
            subscriptions: AtomicUsize::default(),
            totals: BufferTotals { dropped: DropCounters::new(), holders: AtomicUsize::default() }.into(),
            watches: Watches::default(),
        })))
    }

    /// Sets the memory that retained messages may take. Past it, a message that would add to them is not retained.
    pub fn limit_retained(&self, bytes: usize) {
        self.0.retained.set_limit(bytes);
    }

    /// What has been published under `filter`. The first call starts the watch, and each keeps it going for a while.
    pub fn watch(&self, filter: Filter, now: Time) -> Result<WatchReport, Refusal> {
        self.0.watches.report(filter, now)
    }

    pub fn is_retained(&self, topic: &str) -> bool {
        self.0.retained.has(topic)
    }

    /// Up to `limit` of the retained messages that match `filter`, and the `cursor` for the rest if there are more. The
    /// first page has an empty cursor.
    pub fn retained(&self, filter: &str, cursor: &str, limit: usize, now: Time) -> (Vec<SeenMessage>, Option<String>) {
        self.0.retained.page(filter, cursor, limit, now)
    }

    /// Removes a topic's retained message, if it has one. The disk need not have room.
    pub fn remove_retained(&self, topic: &str, now: Time) {
        self.0.retained.remove(topic, now);
    }

    /// Frees the retained messages that have expired. They are not delivered either way.
    pub fn drop_expired(&self, now: Time) {
        self.count_dropped(DropReason::Expired, self.0.retained.drop_expired(now));
    }

    /// Counts messages that a subscriber will not get.
    #[inline]
    pub fn count_dropped(&self, reason: DropReason, messages: usize) {
        self.0.totals.dropped.count(reason, messages);
    }

    /// How many messages have been dropped for `reason`, since the start.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.0.totals.dropped.total(reason)
    }

    pub fn stats(&self) -> TopicStats {
        TopicStats {
            subscriptions: self.0.subscriptions.load(Ordering::Relaxed) as u64,
            retained_messages: self.0.retained.len() as u64,
            dropped: self.dropped(DropReason::Stalled) + self.dropped(DropReason::TooLarge),
        }
    }

    pub(crate) fn room(&self, now: Time) -> SubscriberRoom {
        let holders = self.0.totals.holders.load(Ordering::Relaxed);
        let within = |MemoryUse { used, budget }| SubscriberRoom::within(budget, used, holders);
        self.0.engine.memory_use(now).map(within).unwrap_or_default()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut SubscriptionTree)) {
        let mut tree = self.0.tree.write();
        change(&mut tree);
        self.0.generation.fetch_add(1, Ordering::Release);
    }
}
