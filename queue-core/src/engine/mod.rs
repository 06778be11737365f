//! The engine: the catalog of queues, the handles that connections use, and the background workers.

mod backend;
mod backlogs;
mod catalog;
mod consumer;
mod dead_letters;
mod publisher;
mod reconfigure;
mod rejoin;
mod routing;
mod start;
mod state;
mod table;
mod workers;

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::Waker;

use weir_model::{
    DeleteConditions, Filter, JoinRequest, Limits, MemoryLevel, MemoryUse, Message, Mode, Offset, Protocol,
    PublishTarget, QueueArguments, QueueName, QueueSource, QueueType, Refusal, Time, UnixTime,
};

pub(crate) use self::backend::{LogBackend, LogTarget};
pub use self::backend::{LogBatch, ReplicatedLog};
pub use self::backlogs::BacklogsReport;
pub(crate) use self::catalog::QueueTemplate;
pub use self::consumer::{Membership, QueueConsumer};
pub use self::publisher::{PublishResults, QueuePublisher};
pub use self::routing::{DeadLetterFanOut, DeadLetterRoute, DeadLetterRouter, ForwardLimits, QueueRef};
pub(crate) use self::state::EngineState;
pub use self::table::Table;
pub(crate) use self::workers::committer::LogCommitter;
pub use self::workers::{Worker, WorkerProgress, Workers};
use crate::namespace::Namespace;
use crate::queue::{DeclaredQueue, ExclusiveOwner, Queue, declare_queue, note_use, set_unused_timer};
use crate::storage::{Lsn, SpacePurpose, StorageResult};

/// A broker's queues, as seen from one virtual host and perhaps by one client. Clones are handles to the same engine.
///
/// No call blocks on the disk unless it says so. One that changes durable state returns an [`Lsn`], and the client
/// must not hear of the change until that is [committed](Self::committed), which is the [`Workers`]' doing.
#[derive(Clone)]
pub struct Engine {
    pub(crate) state: Arc<EngineState>,
    pub(crate) host: Namespace,
    client: Option<ExclusiveOwner>,
}

/// What a purge or a delete removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovedMessages {
    pub messages: u64,
    /// The messages that members had, and that went with their queue.
    pub in_flight: u64,
    pub lsn: Lsn,
}

impl Engine {
    /// The broker's time when the [clocks](crate::ClockReadings) were read. Every `now` must count on from it.
    pub fn started_at(&self) -> Time {
        self.state.services.clock.started_at
    }

    /// What the system clock showed at that time, or will if it is not set again.
    pub fn system_time(&self, time: Time) -> UnixTime {
        self.state.services.clock.system_time(time)
    }

    /// Call it when the system clock has been set, before any other call with a later time.
    pub fn observe_clock(&self, system: UnixTime, now: Time) {
        let EngineState { services, catalog, timers, .. } = &*self.state;
        let _in_turn = services.clock.storing.lock();
        if services.clock.observe(system, now).is_some() {
            self.state.store_clock(now);
            catalog.all().iter().for_each(|queue| timers.set(queue, now));
        }
    }

    /// The same engine in another virtual host, if the settings list it.
    pub fn in_virtual_host(&self, name: &str) -> Option<Self> {
        self.in_stored_virtual_host(name).filter(Self::is_listed)
    }

    /// The same, listed or not. A host that is no longer listed keeps its queues and bindings, out of clients' reach.
    pub fn in_stored_virtual_host(&self, name: &str) -> Option<Self> {
        Some(Self { host: Namespace::new(name), ..self.clone() }).filter(|engine| !engine.host.is_internal())
    }

    /// Whether the settings list this virtual host.
    pub fn is_listed(&self) -> bool {
        self.settings().host(&self.host).is_some()
    }

    /// Every virtual host, `/` first.
    pub fn virtual_hosts(&self) -> Vec<Self> {
        self.settings().host_names().filter_map(|name| self.in_virtual_host(name)).collect()
    }

    pub fn virtual_host(&self) -> &str {
        self.host.as_str()
    }

    /// The same engine for a new client, which can own exclusive queues. The caller deletes those when the client
    /// leaves.
    pub fn for_client(&self) -> Self {
        Self { client: Some(ExclusiveOwner(self.state.next_owner.fetch_add(1, Ordering::Relaxed))), ..self.clone() }
    }

    /// The same engine in a namespace that no client can reach, for the backlogs of persistent sessions. Its queues
    /// are bounded by [`Settings::session_queues`].
    pub fn session_queues(&self) -> Self {
        Self { host: Namespace::new(Namespace::SESSION_QUEUES), ..self.clone() }
    }

    /// Opens a table and returns its entries with the time that each was written, oldest first. It reads the disk, so
    /// do it once per table, at the start.
    pub fn open_table(&self, name: &QueueName, now: Time) -> StorageResult<(Table, Vec<(Message, Time)>)> {
        Table::open(&self.state, name, now)
    }

    /// Sets the router that dead letters go through. Call it once, before the workers start.
    pub fn set_router(&self, router: Weak<dyn DeadLetterRouter>) {
        assert!(self.state.router.set(router).is_ok(), "an engine has one router");
    }

    /// Call it after changing an exchange or a binding, so that the dead letters that had no route try again.
    pub fn routes_changed(&self) {
        self.state.services.routes_changed();
    }

    /// Whatever `act` changes, in any queues and tables, commits together or not at all, so the [`Lsn`] of any part
    /// stands for the whole. Nothing else commits meanwhile: be quick, and wait for nothing.
    pub fn atomically<T>(&self, act: impl FnOnce() -> T) -> T {
        let _together = self.state.services.log.hold();
        act()
    }

    pub fn limits(&self) -> &Limits {
        &self.state.services.limits
    }

    /// Checks that one more of `what` may be created, given that `count` exist.
    pub fn check_room(&self, what: &'static str, count: usize, limit: usize, now: Time) -> Result<(), Refusal> {
        self.state.services.check_room(what, count, limit, now)
    }

    /// Gives the process a memory budget, and a way to learn the bytes in use. Call it once at most.
    pub fn set_memory_budget(&self, bytes: u64, meter: impl Fn() -> u64 + Send + Sync + 'static) {
        self.state.services.memory.set(bytes, Box::new(meter));
        self.state.services.event_budget.limit_to((bytes / 32) as usize);
    }

    /// The memory level, which is always ample if there is no budget.
    pub fn memory(&self, now: Time) -> MemoryLevel {
        self.state.services.memory.level(now)
    }

    /// What the level follows from. None if there is no budget.
    pub fn memory_use(&self, now: Time) -> Option<MemoryUse> {
        self.state.services.memory.usage(now)
    }

    /// False while the disk is below its reserve or checkpoints keep failing. Publishes are then refused.
    pub fn has_disk_space(&self) -> bool {
        self.state.services.can_store()
    }

    /// Whether the disk is so near its reserve that publishes will soon be refused, or are.
    pub fn is_disk_tight(&self) -> bool {
        self.state.services.space.is_tight()
    }

    /// Whether an exchange or a binding can be stored. These may use the reserve, because dead letters that fill the
    /// disk may be waiting for just that route.
    pub fn has_room_to_declare(&self) -> bool {
        self.state.services.space.allows(SpacePurpose::Freeing) && !self.state.services.pressure.is_stuck()
    }

    /// Whether any queue has `topics`. If not, ordinary publishes need not go to
    /// [`QueuePublisher::also_store_by_topic`].
    pub fn stores_topics(&self) -> bool {
        !self.state.topic_queues.is_empty()
    }

    /// Whether any queue stores an ordinary publish on `topic` because of its `topics`.
    pub fn stores_topic(&self, topic: &str) -> bool {
        !self.state.topic_queues.storing(topic).is_empty()
    }

    /// Whether `queue` stores an ordinary publish on `topic` because of its `topics`.
    pub fn stores_topic_in(&self, queue: &QueueRef, topic: &str) -> bool {
        queue.virtual_host() == Namespace::DEFAULT && self.state.topic_queues.storing(topic).contains(queue.name())
    }

    /// The queues of the virtual host `/` that have `topics`, with those.
    pub fn stored_topics(&self) -> Vec<(QueueName, Vec<Filter>)> {
        self.state.topic_queues.all()
    }

    /// How far the log is durable.
    pub fn committed(&self) -> Lsn {
        self.state.services.log.committed()
    }

    /// The last change so far. A clean stop ends every session and then waits for this to commit.
    pub fn appended(&self) -> Lsn {
        self.state.services.log.appended()
    }

    /// Has all that has changed so far commit as soon as it can.
    pub fn flush(&self) {
        self.state.services.log.flush(self.appended());
    }

    /// Wakes `waker` once `lsn` is committed, which may be at once.
    pub fn wake_at(&self, lsn: Lsn, waker: &Waker) {
        self.state.services.log.wake_at(lsn, waker);
    }

    /// An existing queue that this client may use, such as by binding it.
    pub fn queue(&self, source: &QueueSource) -> Result<QueueRef, Refusal> {
        self.allowed(self.state.catalog.find(&self.host, source.whole_queue()?.as_str())?).map(QueueRef)
    }

    /// From the oldest message that `queue` holds to the next that it will store.
    pub fn offsets(&self, queue: &QueueRef, now: Time) -> Range<Offset> {
        self.state.transact(&queue.0, now, |_, txn| {
            let ledger = &txn.contents.ledger;
            ledger.held.first().unwrap_or(ledger.next_offset)..ledger.next_offset
        })
    }

    /// The first offset from `start` on that the queue holds, or else the one that its next message will get.
    pub fn first_held_from(&self, queue: &QueueRef, start: Offset, now: Time) -> Offset {
        self.state.transact(&queue.0, now, |_, txn| {
            txn.contents.ledger.held.first_from(start).unwrap_or(txn.contents.ledger.next_offset)
        })
    }

    /// Every queue in this virtual host.
    pub fn queues(&self) -> Vec<QueueRef> {
        self.state.catalog.list(&self.host).into_iter().map(QueueRef).collect()
    }

    /// Describes a queue. With `arguments` it is created if it is missing, and must agree with them if it is not.
    pub fn declare(
        &self,
        source: &QueueSource,
        arguments: Option<&QueueArguments>,
        now: Time,
    ) -> Result<DeclaredQueue, Refusal> {
        let (catalog, name) = (&self.state.catalog, source.queue.as_str());
        let arguments = arguments.map(|it| if source.plain { self.with_default_type(it) } else { it.without_flags() });
        let queue = self.allowed(match &arguments {
            Some(arguments) => catalog.open(&self.host, name, self.template(arguments, source.plain)?, now)?,
            None => catalog.find(&self.host, name)?,
        })?;
        self.state.transact(&queue, now, |groups, txn| {
            arguments.map_or(Ok(()), |arguments| declare_queue(groups, &arguments, source.plain, txn))?;
            note_use(groups, txn);
            Ok(groups.describe(txn))
        })
    }

    fn with_default_type(&self, arguments: &QueueArguments) -> QueueArguments {
        let mut arguments = arguments.clone();
        if arguments.mode.is_none() && !arguments.has_flags() {
            let default = self.settings().host(&self.host).map(|host| host.default_queue_type);
            default.into_iter().filter(|&it| it != QueueType::Classic).for_each(|it| arguments.set_type(it));
        }
        arguments
    }

    fn template<'a>(&self, arguments: &'a QueueArguments, plain: bool) -> Result<QueueTemplate<'a>, Refusal> {
        arguments.check()?;
        let no_client = Refusal::Unsupported("an exclusive queue without a client");
        let owner = arguments.exclusive.then(|| self.client.ok_or(no_client)).transpose()?;
        let is_declared = plain || *arguments != QueueArguments::default();
        Ok(QueueTemplate { mode: arguments.mode, arguments: is_declared.then_some(arguments), owner })
    }

    /// Drops a queue's messages for every group, except those that are in flight.
    pub fn purge(&self, source: &QueueSource, now: Time) -> Result<RemovedMessages, Refusal> {
        Ok(self.state.purge(&self.queue(source)?.0, None, now))
    }

    /// Deletes a queue with its messages and groups. Its consumers [find out](QueueConsumer::is_deleted).
    pub fn delete(&self, source: &QueueSource, only: DeleteConditions, now: Time) -> Result<RemovedMessages, Refusal> {
        self.state.delete(&self.queue(source)?.0, only, now)
    }

    /// Checks a publish address ahead of its use, and creates its queue as a publish would.
    pub fn open_target(&self, address: &str, now: Time) -> Result<Lsn, Refusal> {
        let target = PublishTarget::parse(address)?;
        let queue = self.state.catalog.target(&self.host, target, now)?;
        Ok(self.state.transact(&queue, now, |groups, txn| {
            set_unused_timer(groups, txn);
            txn.contents.applied
        }))
    }

    /// The queue that a message published to `address` would be stored in, created as that publish would create it.
    pub fn target_queue(&self, address: &str, now: Time) -> Option<QueueRef> {
        self.state.catalog.queue_storing(&self.host, address, now).map(QueueRef)
    }

    /// Joins a group, creating it and its queue as needed. Deliveries start with the first [`QueueConsumer::poll`].
    pub fn subscribe(&self, subscription: JoinRequest<'_>, now: Time) -> Result<(QueueConsumer, Lsn), Refusal> {
        let client = subscription.client;
        self.join(subscription, now).inspect_err(|reason| tracing::warn!(?client, %reason, "subscription refused"))
    }

    fn join(&self, subscription: JoinRequest<'_>, now: Time) -> Result<(QueueConsumer, Lsn), Refusal> {
        let (engine, group) = (&self.state, subscription.group()?);
        let (name, plain) = (subscription.source.queue.as_str(), subscription.source.plain);
        let queue = if !plain {
            engine.catalog.find_or_auto_create(&self.host, name, now)
        } else if subscription.options.start.is_some() && engine.catalog.settings().auto_create_queues {
            // A consumer that seeks in an undeclared plain queue gets a stream.
            engine.catalog.open(&self.host, name, QueueTemplate::with_mode(Some(Mode::Stream)), now)
        } else {
            engine.catalog.find(&self.host, name)
        };
        let queue = self.allowed(queue?)?;
        let (handle, lsn) = engine.transact(&queue, now, |groups, txn| {
            groups.join(subscription, group, None, txn).map(|handle| (handle, txn.contents.applied))
        })?;
        Ok((QueueConsumer::new(engine.clone(), queue, handle, now), lsn))
    }

    /// Creates a publisher for one connection. `waker` is woken when it is no longer
    /// [blocked](QueuePublisher::is_blocked).
    pub fn publisher<T>(&self, waker: Waker, client: &str) -> QueuePublisher<T> {
        QueuePublisher::new(self.state.clone(), self.host.clone(), waker, client)
    }

    /// Counts a publish that reached no queue and no subscriber.
    pub fn count_unroutable(&self, protocol: Protocol) {
        self.state.services.counters.unroutable[protocol as usize].increment(1);
    }

    fn allowed(&self, queue: Arc<Queue>) -> Result<Arc<Queue>, Refusal> {
        match queue.owner.as_ref().map(|owner| *owner.lock()) {
            Some(owner) if self.client != Some(owner) => Err(Refusal::Locked(queue.name.as_str().into())),
            _ => Ok(queue),
        }
    }
}
