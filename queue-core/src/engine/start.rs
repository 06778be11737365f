//! Builds an engine from the state that recovery or a replica has reached.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use weir_model::Time;

use super::backend::DataFiles;
use super::catalog::Catalog;
use super::routing::TopicQueues;
use super::workers::loader::LoaderQueue;
use super::workers::timers::QueueTimers;
use super::{Engine, EngineState, LogBackend, LogTarget, Workers};
use crate::clock::{Clock, ClockReadings};
use crate::counters::EngineCounters;
use crate::namespace::Namespace;
use crate::queue::{ExclusiveOwner, MemoryBudget, Queue, QueueServices};
use crate::settings::Settings;
use crate::state::{QueueContents, RecoveredState, recover};
use crate::storage::{
    BodyIndex, CheckpointPressure, Disk, DiskSpace, Log, LogFiles, LogWriter, SpillDisk, SpillPressure, StorageError,
    StorageResult, remove_spilled,
};

impl Engine {
    /// Recovers what `disk` holds, or starts afresh on an empty one. Nothing more commits until the workers
    /// run. The engine is that of the virtual host `/`.
    pub fn open(
        disk: Arc<dyn Disk>,
        settings: Settings,
        clocks: impl Into<ClockReadings>,
    ) -> StorageResult<(Self, Workers)> {
        let clocks = clocks.into();
        remove_spilled(&*disk)?;
        let (recovered, end) = recover(&*disk, Time::from_ms(clocks.system.as_ms()))?;
        let space = DiskSpace::new(disk, &settings.storage);
        let disk = space.disk();
        let files = Arc::new(LogFiles::new(disk.clone(), &disk.names()?, &settings.storage));
        let sink = Box::new(LogWriter::begin(files.clone(), &end, recovered.salt)?);
        files.retire_before(recovered.replayed_from, true)?;
        let backend = LogBackend {
            log_target: LogTarget::Files(files),
            pins: Arc::default(),
            sink,
            space,
            committed: end.last(),
            bytes_since_checkpoint: end.bytes,
        };
        let (engine, mut workers) = Self::start(disk, settings, recovered, backend, &clocks)?;
        // Later records cannot commit before those written at startup, so a broker that has no room for them must
        // not serve.
        let QueueServices { log, clock, .. } = &*engine.state.services;
        let logged = log.appended();
        if logged > log.committed() {
            log.flush(logged);
            workers.log.step(clock.started_at, Waker::noop())?;
        }
        if logged > log.committed() { Err(StorageError::NoRoomToStart) } else { Ok((engine, workers)) }
    }

    pub(crate) fn start(
        disk: Arc<dyn Disk>,
        settings: Settings,
        recovered: RecoveredState,
        backend: LogBackend,
        clocks: &ClockReadings,
    ) -> StorageResult<(Self, Workers)> {
        let clock = Clock::resume(&recovered, &*disk, clocks)?;
        let now = clock.started_at;
        let pressure = Arc::new(CheckpointPressure::new(&settings.storage));
        recovered.count_shared_in(&pressure);
        let restore = |(key, contents): (_, QueueContents)| {
            let is_exclusive = contents.ledger.arguments.as_ref().is_some_and(|it| it.exclusive);
            Queue::new(key, contents, is_exclusive.then_some(ExclusiveOwner::ABSENT), &settings, now)
        };
        let queues = Vec::from_iter(recovered.queues.into_iter().map(restore));
        queues.iter().try_for_each(|queue| queue.index_cancel_ids(&*disk))?;
        let services = Arc::new(QueueServices {
            log: Log::new(backend.committed).into(),
            pressure,
            spill: SpillPressure::new(&settings.storage),
            space: backend.space,
            clock,
            memory: MemoryBudget::default(),
            event_budget: Arc::default(),
            limits: settings.limits.clone(),
            settings: RwLock::new(settings.clone().into()),
            definitions: OnceLock::new(),
            counters: EngineCounters::register(),
            route_revision: AtomicU64::new(1),
            logs_transient: false.into(),
            awaits_rejoin: false.into(),
        });
        let files = DataFiles {
            disk,
            spill: SpillDisk(services.space.disk_without_ballast()),
            spilled_bodies: BodyIndex::default(),
            settings: settings.storage.clone(),
            log_target: backend.log_target,
            pins: backend.pins,
            bodies: BodyIndex::of(&recovered.bodies.blocks),
            segment_gate: RwLock::default(),
            is_backing_up: Mutex::default(),
        };
        let engine = Arc::new(EngineState {
            topic_queues: TopicQueues::default(),
            catalog: Catalog::new(&queues, recovered.history, services.clone()),
            services,
            files,
            timers: QueueTimers::default(),
            loads: LoaderQueue::default(),
            router: OnceLock::new(),
            backlog_limit: AtomicU64::default(),
            in_flight_limit: AtomicU64::default(),
            next_owner: AtomicU64::default(),
            redriving: Mutex::default(),
        });
        engine.services.space.count(Arc::<CheckpointPressure>::downgrade(&engine.services.pressure));
        engine.services.pressure.log_grew(backend.bytes_since_checkpoint);
        engine.begin_clock(clocks);
        // A tick picks up whatever the last run left half done, and sets the timers again.
        for queue in &queues {
            engine.timers.set(queue, now);
            engine.transact(queue, now, |_, txn| engine.topic_queues.set(queue, &txn.effective.all.topics));
        }
        engine.create_listed_queues(now)?;
        let workers = Workers::new(&engine, backend.sink, recovered.salt, recovered.segments, recovered.bodies);
        Ok((Self { state: engine, host: Namespace::new(Namespace::DEFAULT), client: None }, workers))
    }
}
