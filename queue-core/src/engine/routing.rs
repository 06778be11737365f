//! How exchanges, which live outside the core, reach queues, and how dead letters reach exchanges.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use smallvec::SmallVec;
use weir_model::{ExchangeRoute, Filter, Message, Offset, QueueName, Refusal, Time};

use crate::namespace::Namespace;
use crate::queue::Queue;
use crate::storage::SpacePurpose;

/// A handle on one queue, for routing to it without looking its name up. It does not follow the name to a new queue
/// once that one is deleted; what is then published through it goes nowhere.
#[derive(Clone)]
pub struct QueueRef(pub(crate) Arc<Queue>);

impl QueueRef {
    pub fn name(&self) -> &QueueName {
        &self.0.name
    }

    /// Says whose backlog this is, for the log and for reports. Only the first call counts.
    pub fn set_client_id(&self, client_id: &str) {
        self.0.client_id.get_or_init(|| client_id.into());
    }

    /// How many messages the session whose backlog this is has missed since it began. This takes no lock.
    pub fn missed(&self) -> u64 {
        self.0.missed.load(Ordering::Relaxed)
    }

    /// Whether some publisher has an unflushed batch for this queue, or has asked how full it is.
    pub fn has_open_batches(&self) -> bool {
        Arc::strong_count(&self.0.open_batches) > 1
    }

    /// The offset that its next message will get. This takes no lock.
    pub fn end(&self) -> Offset {
        Offset(self.0.next_offset.load(Ordering::Relaxed))
    }

    pub fn virtual_host(&self) -> &str {
        self.0.host.as_str()
    }

    /// Whether it survives a restart.
    pub fn is_durable(&self) -> bool {
        !self.0.is_transient
    }

    /// True from before [`DeadLetterRouter::queue_deleted`] is called.
    pub fn is_deleted(&self) -> bool {
        self.0.is_deleted()
    }

    /// Tells this queue from every other, earlier ones of the same name included.
    pub fn id(&self) -> u64 {
        self.0.key.0
    }
}

impl PartialEq for QueueRef {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for QueueRef {}

impl fmt::Debug for QueueRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

/// Where an exchange leads a dead letter.
#[derive(Default)]
pub struct DeadLetterRoute {
    /// Each queue once, with the time until which an exchange on the route delays the letter.
    pub queues: Vec<(QueueRef, Option<Time>)>,
    /// The ordinary topic that it is published to as well.
    pub topic: Option<String>,
}

/// Which limits apply when a dead letter is forwarded.
#[derive(Clone, Copy)]
pub struct ForwardLimits {
    /// Whether the letter waits for a receiver that is full.
    pub heeds_limits: bool,
    pub(crate) purpose: SpacePurpose,
}

/// What became of a dead letter among a topic's subscribers.
pub struct DeadLetterFanOut {
    pub has_subscribers: bool,
    /// Some subscriber's backlog refused it.
    pub is_missed: bool,
}

/// The broker's exchanges. The core calls this with no lock of its own held, from inside any call that settles,
/// publishes or deletes, so hold none of the router's locks across such a call.
pub trait DeadLetterRouter: Send + Sync {
    /// Routes a dead letter. The core handles the default exchange itself, and never passes it here.
    fn route(&self, virtual_host: &str, route: ExchangeRoute<'_>, letter: &Message, now: Time) -> DeadLetterRoute;

    /// Publishes a dead letter to the subscribers of the topic that it was routed to. After an error no subscriber has
    /// it: either the disk has no room for the copies, or limits apply and a backlog is full.
    fn publish_to_subscribers(
        &self,
        topic: &str,
        letter: &Message,
        limits: ForwardLimits,
        now: Time,
    ) -> Result<DeadLetterFanOut, Refusal>;

    /// The queue is gone, so its bindings go. What this writes commits together with the deletion.
    fn queue_deleted(&self, queue: &QueueRef);
}

/// The queues that store ordinary publishes, each with the filters of its `topics` setting. A listed queue stays here
/// when it is deleted, since the next such publish creates it again.
#[derive(Default)]
pub(crate) struct TopicQueues {
    filters: RwLock<BTreeMap<QueueName, Vec<Filter>>>,
    /// Every ordinary publish asks.
    has_any: AtomicBool,
}

impl TopicQueues {
    pub(crate) fn set(&self, queue: &Queue, topics: &[Filter]) {
        let is_same = || self.filters.read().get(&queue.name).map_or(&[][..], Vec::as_slice) == topics;
        if queue.host.as_str() == Namespace::DEFAULT && !is_same() {
            self.change(|all| _ = all.insert(queue.name.clone(), topics.to_vec()));
        }
    }

    pub(crate) fn retain(&self, keep: impl Fn(&QueueName) -> bool) {
        let gone = Vec::from_iter(self.all().into_iter().map(|(name, _)| name).filter(|name| !keep(name)));
        self.change(|all| all.retain(|name, _| !gone.contains(name)));
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<QueueName, Vec<Filter>>)) {
        let mut all = self.filters.write();
        change(&mut all);
        all.retain(|_, filters| !filters.is_empty());
        self.has_any.store(!all.is_empty(), Ordering::Release);
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::Acquire)
    }

    pub(crate) fn all(&self) -> Vec<(QueueName, Vec<Filter>)> {
        self.filters.read().iter().map(|(name, filters)| (name.clone(), filters.clone())).collect()
    }

    pub(crate) fn storing(&self, topic: &str) -> SmallVec<[QueueName; 2]> {
        let all = self.filters.read();
        let storing = all.iter().filter(|(_, filters)| filters.iter().any(|it| it.matches_topic(topic)));
        storing.map(|(name, _)| name.clone()).collect()
    }
}
