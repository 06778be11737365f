use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use openraft::entry::RaftEntry;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader};
use weir_core::replication::LogBatch;
use weir_core::{Disk, Lsn, MemoryDisk, StorageError, StorageSettings, WorkerProgress};
use weir_model::Time;

use super::applied::BatchAssembler;
use super::*;

/// openraft's test suite names its nodes by number.
impl From<u64> for ReplicaId {
    fn from(node: u64) -> Self {
        Self(node)
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn data_dir(disk: &MemoryDisk) -> DataDir {
    let mut settings = StorageSettings::default();
    (settings.log_file_bytes, settings.reserve_bytes) = (1 << 20, 0);
    DataDir { disk: Arc::new(disk.clone()), settings, clock: Time::default, observer: None }
}

fn new_disk() -> MemoryDisk {
    let (disk, identity) = (MemoryDisk::default(), NodeIdentity { replica: 0.into(), cluster: new_cluster_id() });
    data_dir(&disk).create(DataDirKind::Empty, NewReplica { identity, seed: None }).unwrap();
    disk
}

fn start(disk: &MemoryDisk) -> (Arc<RaftLog>, StateMachine) {
    let (machine, mut worker) = data_dir(disk).open().unwrap();
    thread::spawn(move || {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        loop {
            if worker.step(Time::default(), &waker).unwrap() != WorkerProgress::Busy {
                thread::park();
            }
        }
    });
    (machine.log.clone(), machine)
}

struct MemoryStoreBuilder;

impl StoreBuilder<RaftTypes, Arc<RaftLog>, StateMachine> for MemoryStoreBuilder {
    async fn build(&self) -> Result<((), Arc<RaftLog>, StateMachine), openraft::StorageError<RaftTypes>> {
        let (log, machine) = start(&new_disk());
        Ok(((), log, machine))
    }
}

#[tokio::test(start_paused = true)]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(MemoryStoreBuilder).await.unwrap();
}

fn id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: 1.into() }, index)
}

fn batch(first: u64, bytes: usize) -> LogBatch {
    LogBatch { first: Lsn(first), last: Lsn(first), records: vec![first as u8; bytes].into() }
}

fn entry(term: u64, index: u64, bytes: usize) -> LogEntry {
    let part = LogCommand::parts_of(batch(index, bytes), 1 << 20).next().unwrap();
    LogEntry { log_id: id(term, index), payload: EntryPayload::Normal(part) }
}

async fn ids(log: &mut Arc<RaftLog>) -> Vec<LogId> {
    log.try_get_log_entries(..).await.unwrap().iter().map(|entry| entry.log_id).collect()
}

#[tokio::test]
async fn what_was_acknowledged_survives_a_power_loss_and_what_was_cut_stays_cut() {
    let disk = new_disk();
    let (mut log, _) = start(&disk);
    // This is far more than the cache holds, and spans many files.
    for index in 0..60 {
        log.blocking_append([entry(1, index, 300_000)]).await.unwrap();
    }
    log.truncate_after(Some(id(1, 19))).await.unwrap();
    log.blocking_append((20..60).map(|index| entry(2, index, 300_000))).await.unwrap();
    log.blocking_append([entry(2, 60, 1)]).await.unwrap();
    log.purge(id(1, 9)).await.unwrap();
    log.save_vote(&Vote::new(3, 2.into())).await.unwrap();
    let expected = Vec::from_iter((10..=60).map(|index| id(if index < 20 { 1 } else { 2 }, index)));
    assert_eq!(ids(&mut log).await, expected);

    let (mut log, _) = start(&disk.after_power_loss(|| false));
    assert_eq!((ids(&mut log).await, log.read_vote().await.unwrap()), (expected, Some(Vote::new(3, 2.into()))));
    assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id, Some(id(1, 9)));
    assert_eq!(log.limited_get_log_entries(18, 60).await.unwrap().len(), 3);
}

#[tokio::test]
async fn damage_in_the_log_stops_the_start() {
    let disk = new_disk();
    let (mut log, _) = start(&disk);
    for index in 0..2 {
        log.blocking_append([entry(1, index, 100)]).await.unwrap();
    }
    let disk = disk.after_power_loss(|| true);
    disk.open("log-00000000000000000001").unwrap().write_all_at(b"?", 100).unwrap();
    assert!(matches!(data_dir(&disk).open(), Err(StorageError::Damaged { .. })));
}

#[test]
fn only_whole_batches_in_their_turn_come_out_of_the_log() {
    let start = AppliedState { applied: None, membership: Arc::default(), cluster: None, next: Lsn(1) };
    let (mut assembler, mut indexes) = (BatchAssembler::at(start), 0..);
    let mut take = |parts: Vec<Option<LogCommand>>| {
        let entries = parts.into_iter().zip(&mut indexes).map(|(part, index)| match part {
            Some(part) => LogEntry { log_id: id(1, index), payload: EntryPayload::Normal(part) },
            None => LogEntry::new_blank(id(1, index)),
        });
        (Vec::from_iter(entries.filter_map(|entry| assembler.push(entry))), assembler.boundary.end())
    };
    let parts = |first, bytes| Vec::from_iter(LogCommand::parts_of(batch(first, bytes), 1 << 20).map(Some));
    let large = parts(2, 2_500_000);
    assert_eq!(take(parts(1, 10)), (vec![batch(1, 10)], 1));
    // One part is missing, and then a later batch comes.
    assert_eq!(take([&large[..1], &large[2..], &parts(3, 10)].concat()), (vec![], 1));
    assert_eq!(take([&[None], &large[..]].concat()), (vec![batch(2, 2_500_000)], 8));
}
