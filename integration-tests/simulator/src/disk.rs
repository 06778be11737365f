//! The disk that one incarnation of the broker sees. Before each operation others may act, and a fault may be injected.

use std::cell::Cell;
use std::io::{self, ErrorKind};

use weir_core::{Disk, DiskFile, MemoryDisk};
use weir_model::Time;

use crate::broker::WorkerKind;
use crate::scheduler::Scheduler;
use crate::state::SimState;
use crate::{Counter, run_record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum DiskOperation {
    List,
    Open,
    Create,
    Rename,
    Remove,
    SyncNames,
    Allocate,
    Shorten,
    Size,
    Read,
    Write,
    Sync,
}

const DIRECTORY: &str = "the directory";

#[derive(Clone)]
pub(crate) struct FaultyDisk {
    pub scheduler: Scheduler,
    pub memory_disk: MemoryDisk,
    /// The incarnation that owns this disk handle. Once that has ended, its operations have no effect.
    pub incarnation: u64,
}

impl FaultyDisk {
    /// Returns whether the operation is to fail, or an error if the broker is dead.
    fn before_operation(&self, operation: DiskOperation, name: &str) -> io::Result<bool> {
        // The broker holds a lock while it handles its reserve file, so another worker would block.
        if name != "ballast" {
            self.scheduler.overlap();
        }
        let mut state = self.scheduler.state();
        if state.incarnation == self.incarnation {
            run_record::trace((operation, name));
            state.maybe_crash(operation, name);
        }
        if state.incarnation == self.incarnation {
            Ok(state.fails(operation, name))
        } else {
            Err(io::Error::other("it has crashed"))
        }
    }

    fn operate<T>(&self, operation: DiskOperation, name: &str, act: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.before_operation(operation, name)? { Err(injected()) } else { act() }
    }

    fn file(&self, name: &str, file: Box<dyn DiskFile>) -> Box<dyn DiskFile> {
        Box::new(FaultyFile { disk: self.clone(), name: name.into(), file, last_write: Cell::default() })
    }
}

fn injected() -> io::Error {
    io::Error::other("an injected failure")
}

impl SimState {
    fn maybe_crash(&mut self, operation: DiskOperation, name: &str) {
        let Some(step) = self.worker_steps.last_mut() else { return };
        if step.kind == WorkerKind::Checkpoints && operation == DiskOperation::Read && !step.is_compacting {
            step.is_compacting = true;
            run_record::count(Counter::Compaction);
        }
        let Some(faults) = self.faults else { return };
        let (odds, count) = match step.kind {
            WorkerKind::Recovery => (faults.crash_in_recovery, Counter::CrashInRecovery),
            WorkerKind::Checkpoints if step.is_compacting => (faults.crash_in_checkpoint, Counter::CrashInCompaction),
            WorkerKind::Checkpoints => (faults.crash_in_checkpoint, Counter::CrashInCheckpoint),
            WorkerKind::Spills => (faults.crash_in_spill, Counter::CrashInSpill),
            WorkerKind::Log => (faults.crash_in_log, Counter::CrashInLog),
            _ => return,
        };
        if self.rng.chance(odds) {
            run_record::count(count);
            note!("{:?} gets no further than {operation:?} of {name}", step.kind);
            self.crash();
        }
    }

    fn fails(&mut self, operation: DiskOperation, name: &str) -> bool {
        let Some(faults) = self.faults else { return false };
        let (odds, count) = match operation {
            DiskOperation::Write => (faults.failed_write, Counter::FailedWrite),
            DiskOperation::Sync | DiskOperation::SyncNames => (faults.failed_sync, Counter::FailedSync),
            _ => (faults.failed_other, Counter::FailedOther),
        };
        let fails = self.rng.chance(odds);
        if let Some(step) = self.worker_steps.last_mut().filter(|_| fails) {
            run_record::count(count);
            note!("{operation:?} of {name} fails for {:?}", step.kind);
            step.may_fail = true;
            step.must_fail |= count == Counter::FailedSync;
            let is_read = matches!(operation, DiskOperation::Open | DiskOperation::Read);
            self.has_checkpoint_misread |= is_read && step.kind == WorkerKind::Checkpoints;
        }
        fails
    }
}

impl Disk for FaultyDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.operate(DiskOperation::List, DIRECTORY, || self.memory_disk.list())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.operate(DiskOperation::Open, name, || self.memory_disk.open(name)).map(|file| self.file(name, file))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = self.operate(DiskOperation::Create, name, || self.memory_disk.create(name))?;
        note!("disk: {name} is created");
        self.scheduler.state().damage.replaced(name);
        if name.starts_with("log") {
            run_record::count(Counter::Rotation);
        } else if name.starts_with("spill") {
            run_record::count(Counter::Spill);
        }
        Ok(self.file(name, file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.operate(DiskOperation::Rename, from, || self.memory_disk.rename(from, to))?;
        note!("disk: {from} becomes {to}");
        match to {
            "checkpoint" => run_record::count(Counter::Checkpoint),
            _ if to.starts_with("log") => run_record::count(Counter::Rotation),
            _ => {}
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.operate(DiskOperation::Remove, name, || self.memory_disk.remove(name))?;
        note!("disk: {name} is removed");
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.operate(DiskOperation::SyncNames, DIRECTORY, || self.memory_disk.sync())
    }

    fn available_bytes(&self) -> io::Result<u64> {
        self.memory_disk.available_bytes()
    }

    fn new_salt(&self, _: Time) -> u32 {
        self.scheduler.state().rng.next_u64() as u32
    }
}

struct FaultyFile {
    disk: FaultyDisk,
    /// The name under which the file was opened.
    name: String,
    file: Box<dyn DiskFile>,
    last_write: Cell<Option<u64>>,
}

impl DiskFile for FaultyFile {
    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.disk.operate(DiskOperation::Allocate, &self.name, || self.file.allocate(bytes))
    }

    fn shorten(&self, bytes: u64) -> io::Result<()> {
        self.disk.operate(DiskOperation::Shorten, &self.name, || self.file.shorten(bytes))
    }

    fn size(&self) -> io::Result<u64> {
        self.disk.operate(DiskOperation::Size, &self.name, || self.file.size())
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.disk.operate(DiskOperation::Read, &self.name, || self.file.read_exact_at(buffer, position))?;
        let mut state = self.disk.scheduler.state();
        let is_damaged = state.damage.read(&self.name, position..position + buffer.len() as u64);
        let is_checkpoint = state.worker_steps.last().is_some_and(|step| step.kind == WorkerKind::Checkpoints);
        state.has_checkpoint_misread |= is_damaged && is_checkpoint;
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let fails = self.disk.before_operation(DiskOperation::Write, &self.name)?;
        run_record::trace((position, bytes));
        let result = if fails { Err(injected()) } else { self.file.write_all_at(bytes, position) };
        let mut state = self.disk.scheduler.state();
        // A write of zeros only preallocates space for later batches.
        if bytes.iter().any(|&byte| byte != 0) {
            state.damage.written(&self.name, if result.is_ok() { bytes.len() } else { 0 });
            self.last_write.set(Some(position));
        }
        if let Err(error) = &result {
            if error.kind() == ErrorKind::StorageFull {
                run_record::count(Counter::NoSpace);
                note!("disk: {} has no room", self.name);
            }
            // A write that fails may have done part of its work.
            _ = self.file.write_all_at(&bytes[..state.rng.below(bytes.len())], position);
        }
        result
    }

    fn sync(&self) -> io::Result<()> {
        if self.disk.before_operation(DiskOperation::Sync, &self.name)? {
            if self.disk.scheduler.state().rng.coin_flip() {
                return Err(injected());
            }
            note!("disk: what {} had to sync is forgotten", self.name);
            self.disk.memory_disk.lose_next_sync();
        }
        self.file.sync()?;
        note!("disk: {} is synced", self.name);
        self.last_write.take().inspect(|&position| self.disk.scheduler.state().damage.synced(&self.name, position));
        Ok(())
    }
}
