//! The core's front door.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::RwLock;

use crate::address::{Action, Target};
use crate::catalog::Catalog;
use crate::meters::Meters;
use crate::queue::{Bell, Queue};
use crate::record::Change;
use crate::recovery::recover;
use crate::storage::log::{Log, LogFiles, Writer};
use crate::storage::pressure::Pressure;
use crate::storage::space::Space;
use crate::workers::{Alarms, Loads};
use crate::{
    Consumer, Disk, Filter, Lsn, Mode, Publisher, QueueArguments, QueueName, Quoted, Refusal, Settings, Source,
    StorageError, Subscription, Time, Workers,
};

/// All the queues of one broker. Clones are handles to the same engine.
///
/// No call blocks on the disk. One that changes durable state returns an [`Lsn`], and the client must not hear of
/// the change until that is [committed](Self::committed), which is the [`Workers`]' doing.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

pub(crate) struct Shared {
    pub settings: Settings,
    pub disk: Arc<dyn Disk>,
    pub catalog: Catalog,
    pub log: Log,
    pub log_files: LogFiles,
    pub pressure: Pressure,
    pub space: Space,
    /// The queues that store ordinary publishes, with their filters.
    pub topic_queues: Vec<(QueueName, Vec<Filter>)>,
    pub alarms: Alarms,
    pub loads: Loads,
    pub meters: Meters,
    /// Held for reading across changes that a checkpoint must cover all or none of.
    pub checkpoint_gate: RwLock<()>,
    /// Held for reading from looking a block up until it is read, so that its segment is not removed meanwhile.
    pub segment_gate: RwLock<()>,
}

/// A queue as its `default` group sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// Those that are waiting, and not out with a member.
    pub messages: u64,
    pub consumers: u64,
    pub lsn: Lsn,
}

/// What a purge or a delete removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    pub messages: u64,
    pub lsn: Lsn,
}

/// Conditions on deleting a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteIf {
    /// No group has a member.
    pub unused: bool,
    /// No message is waiting.
    pub empty: bool,
}

impl Engine {
    /// Recovers what `disk` holds, or starts afresh on an empty one. Nothing commits until the workers run.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings, now: Time) -> Result<(Self, Workers), StorageError> {
        let recovered = recover(&*disk, now)?;
        let log_files = LogFiles::new(disk.clone(), &disk.names()?, &settings.storage);
        let writer = Writer::begin(&log_files, recovered.log_end.next, recovered.salt)?;
        log_files.retire_before(recovered.replayed_from)?;

        let queues = recovered.queues.into_iter();
        let queues: Vec<_> =
            queues.map(|(key, (name, contents))| Queue::new(key, name, contents, &settings, now)).collect();
        let topic_queues = settings.queues.iter().filter(|(_, own)| !own.topics.is_empty());
        let shared = Arc::new(Shared {
            catalog: Catalog::new(queues.iter().cloned(), recovered.history),
            log: Log::new(recovered.log_end.last()),
            log_files,
            pressure: Pressure::new(&settings.storage),
            space: Space::new(disk.clone(), settings.storage.reserve_bytes),
            topic_queues: topic_queues.map(|(name, own)| (name.clone(), own.topics.clone())).collect(),
            alarms: Alarms::default(),
            loads: Loads::default(),
            meters: Meters::register(),
            checkpoint_gate: RwLock::default(),
            segment_gate: RwLock::default(),
            settings,
            disk,
        });
        shared.pressure.log_grew(recovered.log_end.bytes);
        // A tick picks up whatever the last run left half done, and sets the timers again.
        queues.iter().for_each(|queue| queue.turn(&shared, now, |groups, turn| groups.tick(turn)));
        shared.settings.queues.iter().try_for_each(|(name, own)| shared.configure(name, own.mode, now))?;
        let workers = Workers::new(&shared, writer, recovered.salt, recovered.segments);
        Ok((Self(shared), workers))
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.0.settings.max_message_bytes
    }

    /// Whether any queue has `topics`. If not, ordinary publishes need not come to [`Publisher::push_topic`].
    pub fn stores_topics(&self) -> bool {
        !self.0.topic_queues.is_empty()
    }

    /// How far the log is durable.
    pub fn committed(&self) -> Lsn {
        self.0.log.committed()
    }

    /// The last change so far. A clean stop ends every session and then waits for this to commit.
    pub fn appended(&self) -> Lsn {
        self.0.log.appended()
    }

    /// Wakes `waker` once `lsn` is committed, which may be at once.
    pub fn wake_at(&self, lsn: Lsn, waker: &Waker) {
        self.0.log.wake_at(lsn, waker);
    }

    /// Describes a queue. With `arguments` it is created if it is missing, and must agree with them if it is not.
    pub fn declare(&self, source: &Source, arguments: Option<&QueueArguments>, now: Time) -> Result<Declared, Refusal> {
        let (catalog, name) = (&self.0.catalog, source.queue.as_str());
        let queue = match arguments {
            Some(arguments) => catalog.open(name, arguments.mode.unwrap_or_default(), &self.0, now)?,
            None => catalog.find(name)?,
        };
        queue.turn(&self.0, now, |groups, turn| {
            arguments.map_or(Ok(()), |arguments| groups.declare(arguments, source.plain, turn))?;
            Ok(groups.describe(turn))
        })
    }

    /// Drops a queue's messages for every group, except those that are out with a member.
    pub fn purge(&self, source: &Source, now: Time) -> Result<Removed, Refusal> {
        let queue = self.0.catalog.find(source.whole_queue()?.as_str())?;
        Ok(queue
            .turn(&self.0, now, |groups, turn| Removed { messages: groups.purge(turn), lsn: turn.contents.applied }))
    }

    /// Deletes a queue with its messages and groups. Its consumers [find out](Consumer::is_deleted).
    pub fn delete(&self, source: &Source, only: DeleteIf, now: Time) -> Result<Removed, Refusal> {
        let name = source.whole_queue()?;
        let refuse = |state| Err(Refusal::Conflict(format!("the queue {} is {state}", Quoted::from(name.as_str()))));
        let (messages, lsn) = self.0.catalog.delete(name, &self.0, now, |groups, turn| match groups.waiting(turn) {
            _ if only.unused && groups.has_members() => refuse("in use"),
            1.. if only.empty => refuse("not empty"),
            waiting => Ok(waiting),
        })?;
        tracing::info!(queue = ?name, messages, "deleted a queue");
        Ok(Removed { messages, lsn })
    }

    /// Checks a publish address ahead of its use, and creates its queue as a publish would.
    pub fn open_target(&self, address: &str, now: Time) -> Result<Lsn, Refusal> {
        let target = Target::parse(address)?;
        let queue = self.0.open_queue(target.queue, target.action == Action::StorePlain, now)?;
        Ok(queue.turn(&self.0, now, |_, turn| turn.contents.applied))
    }

    /// Joins a group, creating it and its queue as needed. Deliveries start with the first [`Consumer::poll`].
    pub fn subscribe(&self, subscription: Subscription<'_>, now: Time) -> Result<(Consumer, Lsn), Refusal> {
        let client = subscription.client;
        self.join(subscription, now).inspect_err(|reason| tracing::warn!(?client, %reason, "subscription refused"))
    }

    fn join(&self, subscription: Subscription<'_>, now: Time) -> Result<(Consumer, Lsn), Refusal> {
        let group = subscription.group()?;
        let (name, plain) = (subscription.source.queue.as_str(), subscription.source.plain);
        // Seeking in a plain name that nobody declared asks for a stream.
        let queue = if plain && subscription.options.start.is_some() && self.0.settings.auto_create_queues {
            self.0.catalog.open(name, Mode::Stream, &self.0, now)?
        } else {
            self.0.open_queue(name, plain, now)?
        };
        let bell = Bell::new(subscription.waker.clone());
        let (seat, lsn) = queue.turn(&self.0, now, |groups, turn| {
            groups.join(subscription, group, bell.clone(), turn).map(|seat| (seat, turn.contents.applied))
        })?;
        Ok((Consumer::new(self.0.clone(), queue, seat, bell, now), lsn))
    }

    /// A way for one connection to publish. `waker` hears when it is no longer [blocked](Publisher::is_blocked).
    pub fn publisher<T>(&self, waker: Waker, client: &str) -> Publisher<T> {
        Publisher::new(self.0.clone(), waker, client)
    }
}

impl Shared {
    /// The first use of a `$queue/` address creates the queue. A plain name must have been declared.
    pub(crate) fn open_queue(&self, name: &str, plain: bool, now: Time) -> Result<Arc<Queue>, Refusal> {
        let is_configured = || self.settings.queues.contains_key(name);
        if !plain && (self.settings.auto_create_queues || is_configured()) {
            self.catalog.open(name, Mode::Classic, self, now)
        } else {
            self.catalog.find(name)
        }
    }

    /// Makes a queue that the configuration lists. A classic one may become a stream, as that loses nothing.
    fn configure(&self, name: &QueueName, mode: Option<Mode>, now: Time) -> Result<(), StorageError> {
        self.catalog.ensure(name, Mode::Classic, self, now).turn(self, now, |_, turn| {
            match (turn.contents.ledger.mode, mode) {
                (Mode::Stream, Some(Mode::Classic)) => return Err(StorageError::IsStream(name.clone())),
                (Mode::Classic, Some(Mode::Stream)) => {
                    tracing::info!(queue = ?name, "a classic queue is now a stream, as configured");
                    turn.change(Change::BecomeStream);
                }
                _ => {}
            }
            Ok(())
        })
    }
}
