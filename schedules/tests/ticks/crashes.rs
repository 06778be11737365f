//! Crashes and outages.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use weir_core::{MemoryDisk, Worker};
use weir_model::Time;

use crate::rig::{Rig, at};

#[test]
fn each_tick_has_one_job_however_often_the_broker_crashes_between_them() {
    let mut rig = Rig::new("2027-01-01 10:00:00.5", "* * * * *");
    for minute in 1..=3 {
        rig.crash_until(&format!("2027-01-01 10:0{}:59.9", minute - 1));
        assert_eq!(rig.ticks().len(), minute - 1);
        rig.run_until(&format!("2027-01-01 10:0{minute}:00"));
        rig.crash_until(&format!("2027-01-01 10:0{minute}:00.1"));
    }
    assert_eq!(rig.times(), ["10:01:00", "10:02:00", "10:03:00"]);
    let report = rig.report();
    assert_eq!(
        [report.last_tick, report.next_tick],
        ["2027-01-01 10:03:00", "2027-01-01 10:04:00"].map(|it| Some(at(it)))
    );
}

#[test]
fn a_job_that_a_crash_loses_before_its_commit_is_stored_afterwards() {
    let mut rig = Rig::new("2027-01-01 10:00:30", "* * * * *");
    rig.pause_until("2027-01-01 10:01:00");
    rig.step_schedules();
    assert!(rig.report().last_tick.is_some());
    let mut rig = rig.recovered_from(&rig.disk, "2027-01-01 10:01:05");
    assert_eq!((rig.ticks().len(), rig.report().last_tick), (0, None));
    rig.run();
    assert_eq!(rig.times(), ["10:01:00"]);
}

/// A log writer that commits the moment it is woken, and keeps what is on disk after each commit.
struct EagerWriter {
    log: Mutex<Box<dyn Worker>>,
    now: Time,
    disk: Arc<MemoryDisk>,
    commits: Mutex<Vec<MemoryDisk>>,
}

impl Wake for EagerWriter {
    fn wake(self: Arc<Self>) {
        if let Ok(mut log) = self.log.try_lock() {
            while log.step(self.now, &Waker::from(self.clone())).unwrap() == weir_core::WorkerProgress::Busy {
                self.commits.lock().unwrap().push(self.disk.after_power_loss(|| false));
            }
        }
    }
}

#[test]
fn no_commit_has_a_job_without_its_progress() {
    let mut rig = Rig::new("2027-01-01 10:00:30", "* * * * *");
    rig.run_until("2027-01-01 10:01:30");
    rig.pause_until("2027-01-01 10:02:00");
    let log = std::mem::replace(&mut rig.workers.log, rig.workers.loaders.pop().unwrap()).into();
    let writer = Arc::new(EagerWriter { log, now: rig.now, disk: rig.disk.clone(), commits: Mutex::default() });
    writer.clone().wake();
    rig.step_schedules();
    let commits = writer.commits.lock().unwrap();
    assert!(!commits.is_empty());
    for disk in commits.iter() {
        let mut recovered = rig.recovered_from(disk, "2027-01-01 10:02:05");
        recovered.run();
        assert_eq!(recovered.times(), ["10:01:00", "10:02:00"]);
    }
}

#[test]
fn the_ticks_of_an_outage_give_one_job_for_the_latest() {
    let mut rig = Rig::new("2027-01-01 10:00:00", "0 3 * * *");
    rig.crash_until("2027-01-09 12:00:00");
    rig.crash_until("2027-01-10 02:59:00");
    assert_eq!(rig.ticks(), ["2027-01-09 03:00:00"]);
    rig.run_until("2027-01-10 03:01:00");
    assert_eq!(rig.ticks(), ["2027-01-09 03:00:00", "2027-01-10 03:00:00"]);

    let mut rig = Rig::new("2027-01-01 10:00:00.5", "* * * * * *");
    rig.crash_until("2027-01-01 10:00:03.5");
    rig.run_until("2027-01-01 10:00:04.5");
    assert_eq!(rig.times(), ["10:00:03", "10:00:04"]);
}

#[test]
fn a_short_stall_loses_no_tick_and_a_long_one_is_an_outage() {
    let mut rig = Rig::new("2027-01-01 10:00:00.5", "* * * * * *");
    for end in ["2027-01-01 10:00:03.5", "2027-01-01 10:00:14.5"] {
        rig.pause_until(end);
        rig.run();
    }
    assert_eq!(rig.times(), ["10:00:01", "10:00:02", "10:00:03", "10:00:14"]);
}
