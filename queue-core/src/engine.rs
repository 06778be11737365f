//! The core's front door.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::RwLock;

use crate::address::{Action, Target};
use crate::catalog::Catalog;
use crate::meters::Meters;
use crate::queue::{Bell, Queue, Terms};
use crate::recovery::recover;
use crate::storage::log::{Log, LogFiles, Writer};
use crate::storage::pressure::Pressure;
use crate::workers::{Alarms, Loads};
use crate::{Consumer, Disk, Lsn, Publisher, Refusal, Settings, Source, StorageError, Subscription, Time, Workers};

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
        let shared = Arc::new(Shared {
            catalog: Catalog::new(queues.iter().cloned(), recovered.next_queue),
            log: Log::new(recovered.log_end.last()),
            log_files,
            pressure: Pressure::new(&settings.storage),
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
        shared.settings.queues.keys().for_each(|name| _ = shared.catalog.ensure(name, &shared, now));
        let workers = Workers::new(&shared, writer, recovered.salt, recovered.segments);
        Ok((Self(shared), workers))
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.0.settings.max_message_bytes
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

    /// Describes a queue, and unless `passive` creates it if it is missing.
    pub fn declare(&self, source: &Source, passive: bool, now: Time) -> Result<Declared, Refusal> {
        let queue = self.0.catalog.open(source.queue.as_str(), !passive, &self.0, now)?;
        Ok(queue.turn(&self.0, now, |groups, turn| groups.describe(turn)))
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
        let queue = self.0.open_queue(subscription.source.queue.as_str(), subscription.source.plain, now)?;
        let (terms, bell) = (Terms::new(&queue, &subscription), Bell::new(subscription.waker.clone()));
        let (seat, lsn) = queue.turn(&self.0, now, |groups, turn| {
            groups.join(subscription, group, terms, bell.clone(), turn).map(|seat| (seat, turn.contents.applied))
        })?;
        Ok((Consumer::new(self.0.clone(), queue, seat, terms, bell, now), lsn))
    }

    /// A way for one connection to publish. `waker` hears when it is no longer [blocked](Publisher::is_blocked).
    pub fn publisher<T>(&self, waker: Waker, client: &str) -> Publisher<T> {
        Publisher::new(self.0.clone(), waker, client)
    }
}

impl Shared {
    /// The first use of a `$queue/` address creates the queue. A plain name must have been declared.
    pub(crate) fn open_queue(&self, name: &str, plain: bool, now: Time) -> Result<Arc<Queue>, Refusal> {
        self.catalog.open(name, !plain && self.settings.auto_create_queues, self, now)
    }
}
