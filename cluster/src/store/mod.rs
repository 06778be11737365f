//! openraft's storage, on the core's journal and replica.

mod entries;
mod log;
mod machine;
mod position;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use weir_core::replication::Journal;
use weir_core::{Disk, Lsn, StorageError, StorageSettings, Time, Worker};

pub(crate) use self::log::{Charter, Log};
pub(crate) use self::machine::Machine;
pub(crate) use self::position::Mark;
pub(crate) use self::snapshot::{Contents, Snapshot, snapshot_of};
use crate::types::{LogId, Roster};

pub(crate) type Clock = fn() -> Time;

/// Makes a directory a member's. If it has data, that stands for the log as far as `seed` says.
pub(crate) fn enlist(
    disk: &Arc<dyn Disk>,
    settings: &StorageSettings,
    charter: Charter,
    seed: Option<(LogId, Roster)>,
    now: Time,
) -> Result<(), StorageError> {
    let (applied, roster) = seed.unzip();
    let (cluster, roster) = (applied.and(charter.cluster), Arc::new(roster.unwrap_or_default()));
    let mark = |next: Lsn| Mark { applied, roster, cluster, next }.encode();
    Journal::enlist(disk, settings, &log::State::new(charter, applied), mark, now)
}

/// Nothing is written until the worker runs.
pub(crate) fn open(
    disk: Arc<dyn Disk>,
    settings: &StorageSettings,
    clock: Clock,
) -> Result<(Log, Machine, Box<dyn Worker>), StorageError> {
    let (log, worker) = Log::open(disk, settings)?;
    Ok((log.clone(), Machine::open(log, clock)?, worker))
}
