//! What the node that is running takes from its machine: clocks, random numbers, the disk's speed and its salt.
//!
//! These are thread-local, because the cluster's code asks for them through plain functions.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use weir_cluster::{ClockSource, SimulatedHost};
use weir_core::{ClockReadings, Disk, DiskFile, MemoryDisk, Uptime};
use weir_model::Time;

use crate::rng::Rng;

pub(super) const CLOCKS: ClockSource = ClockSource { steady, system, readings };

/// One machine, at the moment at which its process has a turn.
#[derive(Clone, Copy)]
pub(super) struct MachineView {
    /// What the process's runtime shows at that moment.
    pub instant: Instant,
    /// It differs between machines, and with each boot.
    pub boot: u64,
    pub uptime_ms: u64,
    pub system_ms: u64,
    pub most_disk_delay_ms: u64,
}

thread_local! {
    static MACHINE: Cell<Option<MachineView>> = const { Cell::new(None) };
    static RNG: RefCell<Rng> = const { RefCell::new(Rng::new(0)) };
}

pub(super) fn install(seed: u64) {
    RNG.set(Rng::new(seed));
    SimulatedHost { random, disk_delay }.install_on_this_thread();
}

pub(super) fn switch_to(machine: MachineView) {
    MACHINE.set(Some(machine));
}

/// A new process has a runtime with a clock of its own.
pub(super) fn set_instant(instant: Instant) {
    switch_to(MachineView { instant, ..machine() });
}

pub(super) fn random() -> u64 {
    RNG.with_borrow_mut(Rng::next_u64)
}

pub(super) fn disk_delay() -> Duration {
    Duration::from_millis(random() % (machine().most_disk_delay_ms + 1))
}

fn machine() -> MachineView {
    MACHINE.get().expect("a node is running")
}

pub(super) fn steady() -> Time {
    Time::from_ms(machine().uptime_ms) + machine().instant.elapsed()
}

fn system() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(machine().system_ms) + machine().instant.elapsed()
}

fn readings() -> ClockReadings {
    let uptime = Uptime { boot: machine().boot.to_string(), elapsed: Duration::from_millis(steady().as_ms()) };
    ClockReadings::new(system().into(), Some(uptime))
}

pub(super) struct SeededDisk(pub MemoryDisk);

impl Disk for SeededDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.open(name)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.0.available_bytes()
    }

    fn new_salt(&self, _: Time) -> u32 {
        random() as u32
    }
}
