//! Converts between the broker's time and the system clock, and keeps the broker's time going across restarts.
//!
//! Setting the system clock moves no age and no deadline. It is recorded as a step, and changes the timestamps of what
//! is stored from then on. Only a message that names its time of delivery follows it.

mod history;

use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use weir_model::{Content, Message, MessageMetadata, PropertyFormat, QueueName, Time, UnixTime};

use self::history::ClockHistory;
use crate::namespace::Namespace;
use crate::state::RecoveredState;
use crate::storage::{Disk, StorageError, StorageResult};

/// A smaller difference between the clocks is taken to come from reading one after the other.
pub const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);

/// The table whose one entry is the clock's history.
const TABLE: &str = "clock";

/// What is known of the time when an engine starts.
#[derive(Clone, Debug)]
pub struct ClockReadings {
    pub system: UnixTime,
    /// The machine's uptime tells how long the broker was down, unless the machine has restarted.
    pub uptime: Option<Uptime>,
    /// The uptimes of the other nodes' machines, any of which may run the next engine.
    pub other_uptimes: Vec<Uptime>,
    /// The earliest time that any node's system clock shows. Going by it, nothing expires early.
    pub slowest: UnixTime,
    /// The previous leader's time, as kept by a node that has been running since.
    pub carried: Option<Time>,
}

/// How long a machine has been running. This is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uptime {
    /// The boot id, which differs between machines and changes when one restarts.
    pub boot: String,
    pub elapsed: Duration,
}

impl ClockReadings {
    pub fn new(system: UnixTime, uptime: Option<Uptime>) -> Self {
        Self { system, uptime, other_uptimes: Vec::new(), slowest: system, carried: None }
    }
}

impl Uptime {
    fn since(&self, earlier: &Self) -> Option<Duration> {
        self.elapsed.checked_sub(earlier.elapsed).filter(|_| self.boot == earlier.boot)
    }
}

pub(crate) struct Clock {
    pub started_at: Time,
    history: RwLock<ClockHistory>,
    /// Most clocks are never set, and their deliveries then need no lock.
    has_steps: AtomicBool,
    /// Keeps the stored history in the order of its changes.
    pub storing: Mutex<()>,
}

impl Clock {
    /// Works out the time from what the last engine stored. This blocks.
    pub(crate) fn resume(recovered: &RecoveredState, disk: &dyn Disk, clocks: &ClockReadings) -> StorageResult<Self> {
        let newest = || recovered.queues.values().map(|contents| contents.ledger.newest);
        let mut history = read(recovered, disk)?.unwrap_or_default();
        let started_at = history.resume(clocks, newest());
        if history.start.is_none() {
            history.inherited = newest().max().unwrap_or_default();
        }
        history.start = Some((started_at, clocks.uptime.iter().chain(&clocks.other_uptimes).cloned().collect()));
        let has_steps = history.has_steps().into();
        Ok(Self { started_at, has_steps, history: history.into(), storing: Mutex::default() })
    }

    /// What the system clock showed at that time, or will if it is not set again.
    pub(crate) fn system_time(&self, time: Time) -> UnixTime {
        self.read(|history| history.system_time(time))
    }

    /// The first time at which the system clock showed `system` or more.
    pub(crate) fn first_time(&self, system: UnixTime) -> Time {
        self.read(|history| history.first_time(system))
    }

    /// How far the system clock has been set forward in all.
    ///
    /// The broker's time plus this runs at least as fast as either clock. So a deadline that is kept on that scale is
    /// never missed, whichever clock it follows.
    pub(crate) fn stepped_forward(&self) -> Duration {
        self.read(|history| history.stepped_forward)
    }

    /// When a message's delay is over, as the clocks stand now.
    pub(crate) fn due(&self, message: &Message) -> Option<Time> {
        let by_system_clock = message.notes().find_map(|note| match note {
            MessageMetadata::DeliverAt { at, delay_ends } => {
                Some(self.read(|history| history.deadline(at)).max(delay_ends))
            }
            _ => None,
        });
        by_system_clock.or_else(|| message.not_before())
    }

    /// Postpones an expiry that counts from the end of a delay, if setting the system clock back has lengthened the
    /// delay.
    pub(crate) fn expiry(&self, planned: Time, message: &Message) -> Time {
        let delay = message.not_before().filter(|_| message.arrives_when_due());
        delay.zip(delay.and_then(|_| self.due(message))).map_or(planned, |(then, now)| planned + now.since(then))
    }

    fn read<T>(&self, look: impl FnOnce(&ClockHistory) -> T) -> T {
        if self.has_steps.load(Acquire) { look(&self.history.read()) } else { look(&ClockHistory::default()) }
    }

    /// The table that stores the history, and the entry to write to it.
    pub(crate) fn table_entry(&self) -> (QueueName, Message) {
        let history = postcard::to_extend(&*self.history.read(), Vec::new()).expect("it is plain data");
        let entry = Message::new(TABLE, Content::new(PropertyFormat::Mqtt, &[], &history));
        (QueueName::new(TABLE).expect("it is a valid name"), entry)
    }

    pub(crate) fn observe(&self, system: UnixTime, now: Time) -> Option<i64> {
        self.history.write().observe(system, now).inspect(|_| self.has_steps.store(true, Release))
    }
}

pub(crate) fn is_clock_table(host: &Namespace, name: &QueueName) -> bool {
    host.as_str() == Namespace::TABLES && name.as_str() == TABLE
}

fn read(recovered: &RecoveredState, disk: &dyn Disk) -> StorageResult<Option<ClockHistory>> {
    let table = recovered.queues.values().find(|it| is_clock_table(&it.host, &it.name));
    let Some((table, offset)) = table.and_then(|table| Some((table, table.ledger.held.last()?))) else {
        return Ok(None);
    };
    let on_disk = table.store.block_of(offset).map(|block| block.read_messages(disk)).transpose()?.unwrap_or_default();
    let entry = table.store.get(offset).or(on_disk.iter().find(|entry| entry.0 == offset).map(|entry| &entry.1));
    let history = entry.map(|entry| postcard::from_bytes(entry.message.body())).transpose();
    history.map_err(|error| StorageError::damaged("the record of the clock", error))
}
