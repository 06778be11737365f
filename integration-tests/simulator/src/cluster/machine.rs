//! One node's machine: its disk, its clocks, the process on it, and the faults that it is suffering.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;
use weir_cluster::{Cluster, ClusterSettings, Error, NodeId};
use weir_core::{MemoryDisk, Settings};
use weir_model::{Time, UnixTime};

use super::host::{self, CLOCKS, MachineView, SeededDisk};
use super::network::Network;
use super::process::{NoMetadata, Process};
use crate::rng::Rng;
use crate::state::EPOCH_MS;
use crate::{Counter, run_record};

/// A monotonic clock runs up to this many thousandths fast or slow.
pub(super) const MAX_DRIFT: u64 = 10;

/// Like the broker's own, a steady clock starts far from zero, so that any age can be taken from it.
const BOOT_MS: u64 = 1 << 32;

/// All times are true milliseconds since the start of the run.
pub(super) struct Machine {
    settings: ClusterSettings,
    pub disk: MemoryDisk,
    pub process: Option<Process>,
    started_at: u64,
    boot: u64,
    booted_at: u64,
    /// The thousandths of a second that its monotonic clock counts in one.
    clock_rate: u64,
    /// The most by which the system clock is wrong after a boot, and by how much it is ahead.
    most_skew_ms: u64,
    skew_ms: i64,
    pub down_until: u64,
    pub paused_until: u64,
    /// With the most that a piece of disk work waits meanwhile.
    pub slow_disk_until: (u64, u64),
    /// Set while its disk is failing, to when the power goes.
    pub fails_until: Option<u64>,
    pub full_until: Option<u64>,
    /// It has been ready since it last lost its replica, so an operator would count on it.
    pub is_established: bool,
    /// The ids under which it has voted with the disks that it has lost, and with this one.
    lost_replicas: BTreeSet<String>,
    replicas: BTreeSet<String>,
}

impl Machine {
    pub(super) fn new(settings: ClusterSettings, most_skew_ms: u64, drifts: bool, rng: &mut Rng) -> Self {
        let mut machine = Self {
            settings,
            disk: MemoryDisk::default(),
            process: None,
            started_at: 0,
            boot: 0,
            booted_at: 0,
            clock_rate: if drifts { rng.in_range(1000 - MAX_DRIFT..=1000 + MAX_DRIFT) } else { 1000 },
            most_skew_ms,
            skew_ms: 0,
            down_until: 0,
            paused_until: 0,
            slow_disk_until: (0, 0),
            fails_until: None,
            full_until: None,
            is_established: false,
            lost_replicas: BTreeSet::new(),
            replicas: BTreeSet::new(),
        };
        machine.reboot(0, rng);
        machine
    }

    pub(super) fn id(&self) -> NodeId {
        self.settings.id
    }

    pub(super) fn has_faulty_disk(&self) -> bool {
        self.fails_until.is_some() || self.full_until.is_some()
    }

    pub(super) fn system_time(&self, now: u64) -> UnixTime {
        UnixTime::from_ms((EPOCH_MS + now).strict_add_signed(self.skew_ms))
    }

    fn uptime_ms(&self, now: u64) -> u64 {
        BOOT_MS + (now - self.booted_at) * self.clock_rate / 1000
    }

    /// By the steady clock of its process. None while that is paused.
    pub(super) fn running_time(&self, now: u64) -> Option<Time> {
        (now >= self.paused_until).then(|| Time::from_ms(self.uptime_ms(now)))
    }

    /// What the clock of its process shows, or would if the process were running.
    pub(super) fn instant(&self, now: u64) -> Option<Instant> {
        Some(self.process.as_ref()?.instant_at(self.uptime_ms(now) - self.uptime_ms(self.started_at)))
    }

    pub(super) fn start(&mut self, now: u64, settings: &Settings, network: &Network) -> Result<(), Error> {
        note!("node {} starts", self.id());
        let (disk, dialer) = (Arc::new(SeededDisk(self.disk.clone())), network.dialer(self.id()));
        let open = || Cluster::new(self.settings.clone(), disk, dialer, CLOCKS, Arc::new(NoMetadata));
        self.switch_to(Instant::now(), now);
        (self.process, self.started_at) = (Some(Process::start(open, settings.clone())?), now);
        Ok(())
    }

    /// Runs its process from one time to another, unless that is paused. Fails if the process exits.
    pub(super) fn run(&mut self, from: u64, until: u64) -> Result<(), Error> {
        let Some((instant, end)) = self.instant(from).zip(self.instant(until)).filter(|_| from >= self.paused_until)
        else {
            return Ok(());
        };
        self.switch_to(instant, from);
        run_record::on_node(self.id(), || self.process.as_mut().unwrap().run(instant, end))
    }

    fn switch_to(&self, instant: Instant, now: u64) {
        let (slow_until, most_ms) = self.slow_disk_until;
        host::switch_to(MachineView {
            instant,
            boot: self.boot,
            uptime_ms: self.uptime_ms(now),
            system_ms: self.system_time(now).as_ms(),
            most_disk_delay_ms: if now < slow_until { most_ms } else { 1 },
        });
    }

    pub(super) fn check_replica_id(&mut self) {
        let Some(id) = self.process.as_ref().and_then(|process| process.cluster.replica_id()) else { return };
        check!(FreshReplica, !self.lost_replicas.contains(&id), "replica {id} is back without its votes and entries");
        self.replicas.insert(id);
    }

    /// Ends its process. `release` drops whatever else of the process there is, which must not reach the disk either.
    pub(super) fn kill(&mut self, release: impl FnOnce()) {
        self.disk.fail_after(Some(0));
        release();
        (self.process, self.paused_until, self.fails_until) = (None, 0, None);
        self.disk.fail_after(None);
    }

    /// Call it once the process has ended.
    pub(super) fn lose_power(&mut self, now: u64, rng: &mut Rng) {
        let quarters_kept = rng.below(5);
        run_record::count(Counter::PowerLoss);
        note!("node {} loses power, and {quarters_kept} in 4 of the unsynced changes survive", self.id());
        (self.disk, self.full_until) = (self.disk.after_power_loss(|| rng.below(4) < quarters_kept), None);
        self.reboot(now, rng);
    }

    /// Call it once the process has ended.
    pub(super) fn lose_disk(&mut self) {
        note!("node {} gets an empty disk", self.id());
        self.lost_replicas.append(&mut self.replicas);
        (self.disk, self.full_until, self.is_established) = (MemoryDisk::default(), None, false);
    }

    fn reboot(&mut self, now: u64, rng: &mut Rng) {
        (self.boot, self.booted_at) = (rng.next_u64(), now);
        self.skew_ms = rng.in_range(0..=2 * self.most_skew_ms) as i64 - self.most_skew_ms as i64;
    }
}
