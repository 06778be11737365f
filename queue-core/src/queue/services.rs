//! All that the logic of a queue may use outside the queue.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use weir_model::{Limits, MemoryLevel, Refusal, Time};

use super::{EventBudget, MemoryBudget};
use crate::clock::Clock;
use crate::counters::EngineCounters;
use crate::settings::Settings;
use crate::state::DefinitionFeed;
use crate::storage::{CheckpointPressure, DiskSpace, Log, SpillPressure};

pub(crate) struct QueueServices {
    pub log: Arc<Log>,
    pub pressure: Arc<CheckpointPressure>,
    pub spill: SpillPressure,
    pub space: Arc<DiskSpace>,
    pub clock: Clock,
    pub memory: MemoryBudget,
    pub event_budget: Arc<EventBudget>,
    pub limits: Limits,
    pub settings: RwLock<Arc<Settings>>,
    /// No other lock is taken under this one.
    pub definitions: OnceLock<Mutex<DefinitionFeed>>,
    pub counters: EngineCounters,
    /// Rises whenever a queue, an exchange or a binding is created or deleted.
    pub route_revision: AtomicU64,
    /// Whether clients outlast this engine, and so transient queues are logged too.
    pub logs_transient: AtomicBool,
    /// Set until the members of the last engine have said what they hold. No timer may take that from them meanwhile.
    pub awaits_rejoin: AtomicBool,
}

impl QueueServices {
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// Passes a record that has just been logged to the observer of definitions, if there is one.
    pub(crate) fn feed_definitions(&self, take: impl FnOnce(&mut DefinitionFeed)) {
        if let Some(mut feed) = self.definitions.get().map(Mutex::lock) {
            take(&mut feed);
            feed.send();
        }
    }

    pub(crate) fn check_room(&self, what: &'static str, count: usize, limit: usize, now: Time) -> Result<(), Refusal> {
        MemoryLevel::check_room(what, count, limit, || self.memory.level(now))
    }

    /// Whether publishes are accepted. They are refused and not blocked, because the wait might never end and would
    /// hold up the acks behind them.
    pub(crate) fn can_store(&self) -> bool {
        !self.space.is_low() && !self.pressure.is_stuck()
    }

    pub(crate) fn awaits_rejoin(&self) -> bool {
        self.awaits_rejoin.load(Ordering::Acquire)
    }

    pub(crate) fn route_revision(&self) -> u64 {
        self.route_revision.load(Ordering::Acquire)
    }

    pub(crate) fn routes_changed(&self) {
        self.route_revision.fetch_add(1, Ordering::AcqRel);
    }
}
