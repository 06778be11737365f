//! Handles committed entries. A follower applies them, and a leader tells its engine that they have committed.
//!
//! An engine applies its records before they commit. So it is dropped when its term ends, and the follower's state is
//! rebuilt from the last checkpoint and the log.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem};

use futures_util::TryStreamExt;
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotMetaOf;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, watch};
use tokio::time::sleep;
use weir_core::replication::{CommitNotifier, LogBatch, Replica};
use weir_core::{ClockReadings, DefinitionObserver, Engine, StorageError, Workers};
use weir_model::Time;

use super::applied::{AppliedState, BatchAssembler};
use super::replicator::{ApplyProgress, Replicator};
use super::snapshot::{Snapshot, SnapshotContents, current_snapshot};
use super::{CommittedLeaderId, LogEntry, LogId, RaftLog, RaftTypes, StoredMembership};
use crate::host::blocking;

/// How long a follower waits before it retries a checkpoint that is overdue.
const OVERDUE_PAUSE: Duration = Duration::from_millis(250);

/// Whoever is told of the definitions in a follower's replica.
pub(crate) type Observer = Option<Arc<dyn DefinitionObserver>>;

/// Clones refer to the same state machine.
#[derive(Clone)]
pub(crate) struct StateMachine {
    pub log: Arc<RaftLog>,
    applier: Arc<Mutex<Applier>>,
    pub(super) progress: Arc<ApplyProgress>,
    is_following: watch::Sender<bool>,
    is_closed: Arc<AtomicBool>,
    clock: fn() -> Time,
    observer: Observer,
}

/// The part of the state machine that applying an entry changes.
struct Applier {
    assembler: BatchAssembler,
    mode: ApplyMode,
    /// The observer of definitions has been told the log as far as this entry, and hears nothing until that is applied.
    observed_ahead: Option<LogId>,
}

/// What is done with a committed entry. `Deposed` skips it, and [`StateMachine::follow`] reads it again later.
enum ApplyMode {
    Following(Box<Replica>),
    Leading { leader: CommittedLeaderId, commits: CommitNotifier, replicator: Arc<Replicator> },
    Deposed,
}

impl Applier {
    /// Restores the last checkpoint.
    ///
    /// The observer is told what the whole log says, though no leader has yet confirmed that all of it has committed.
    /// The checkpoint alone could bring back a user who was removed long ago.
    fn open(log: &RaftLog, observer: &Observer) -> Result<Self, StorageError> {
        let (mut replica, applied) = Replica::open(&log.journal)?;
        let (applied, end) = (AppliedState::decode(&applied)?, log.end());
        let observed_ahead = log.last().filter(|_| applied.end() < end);
        match observer.clone() {
            Some(observer) if observed_ahead.is_some() => {
                replica.look_ahead(observer, |visit| log.for_each_batch(applied.clone(), end, visit))?;
            }
            Some(observer) => replica.observe(observer)?,
            None => {}
        }
        Ok(Self { assembler: BatchAssembler::at(applied), mode: ApplyMode::Following(replica.into()), observed_ahead })
    }

    /// Has the observer follow the replica from here on.
    fn observe(&mut self, observer: &Observer) -> Result<(), StorageError> {
        self.observed_ahead = None;
        match (&mut self.mode, observer.clone()) {
            (ApplyMode::Following(replica), Some(observer)) => replica.observe(observer),
            _ => Ok(()),
        }
    }
}

impl StateMachine {
    pub(super) fn open(log: Arc<RaftLog>, clock: fn() -> Time, observer: Observer) -> Result<Self, StorageError> {
        let applier = Applier::open(&log, &observer)?;
        let at_start = || watch::Sender::new(applier.assembler.current.clone());
        let progress = ApplyProgress { applied: at_start(), checkpointed: at_start(), is_stuck: false.into() }.into();
        let applier = Arc::new(Mutex::new(applier));
        Ok(Self {
            applier,
            progress,
            is_following: watch::Sender::new(true),
            is_closed: Arc::default(),
            log,
            clock,
            observer,
        })
    }

    pub(crate) fn applied(&self) -> watch::Receiver<AppliedState> {
        self.progress.applied.subscribe()
    }

    /// The index of the first entry that the last checkpoint may not have.
    pub(crate) fn checkpoint_end(&self) -> u64 {
        self.progress.checkpointed.borrow().end()
    }

    /// Turns the follower's state into an engine, which sends its batches to `proposals`. Every entry that `leader` has
    /// ever proposed must have been applied.
    pub(crate) async fn lead(
        &self,
        leader: CommittedLeaderId,
        settings: weir_core::Settings,
        proposals: mpsc::UnboundedSender<LogBatch>,
        clocks: ClockReadings,
    ) -> Result<(Engine, Workers), StorageError> {
        self.run_blocking(self.lock().await, move |machine, applier| {
            let ApplyMode::Following(replica) = mem::replace(&mut applier.mode, ApplyMode::Deposed) else {
                unreachable!("one term ends before the next begins")
            };
            machine.is_following.send_replace(false);
            let replicator = Arc::new(Replicator::new(machine, applier.assembler.boundary.clone(), proposals));
            let (engine, workers, commits) =
                replica.lead(&machine.log.journal, settings, replicator.clone(), &clocks)?;
            applier.mode = ApplyMode::Leading { leader, commits, replicator };
            Ok((engine, workers))
        })
        .await
    }

    /// Rebuilds the follower's state. The engine's workers must have stopped.
    pub(crate) async fn follow(&self) -> Result<(), StorageError> {
        let (applier, mut is_open) = (self.lock().await, false);
        let end = applier.assembler.current.end();
        let replay = move |machine: &Self, applier: &mut Applier| {
            if !mem::replace(&mut is_open, true) {
                *applier = Applier::open(&machine.log, &machine.observer)?;
                machine.progress.checkpointed.send_replace(applier.assembler.current.clone());
            }
            while applier.assembler.current.end() < end {
                for entry in machine.log.first_entries(applier.assembler.current.end()..end)? {
                    if !machine.apply_one(applier, entry)? {
                        return Ok(false);
                    }
                }
            }
            machine.is_following.send_replace(true);
            Ok(true)
        };
        self.apply_between_checkpoints(applier, replay).await
    }

    /// Returns once the state machine will never touch the disk again. No engine may be running.
    pub(crate) async fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.lock().await.mode = ApplyMode::Deposed;
        // `install_snapshot` may be waiting for this.
        self.is_following.send_replace(true);
    }

    /// Takes a checkpoint that has become due while no entries arrived.
    pub(crate) async fn checkpoint_when_idle(&self) -> Result<(), StorageError> {
        // The holder of the lock takes any due checkpoint itself. It may be stuck until the caller has purged the log,
        // so the caller must not wait.
        let Ok(applier) = self.applier.clone().try_lock_owned() else { return Ok(()) };
        self.run_blocking(applier, Self::checkpoint_if_due).await.map(drop)
    }

    /// Whether the replica accepts no more entries until a checkpoint succeeds.
    pub(crate) fn is_stuck(&self) -> bool {
        self.progress.is_stuck.load(Relaxed)
    }

    async fn lock(&self) -> OwnedMutexGuard<Applier> {
        self.applier.clone().lock_owned().await
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        mut applier: OwnedMutexGuard<Applier>,
        work: impl FnOnce(&Self, &mut Applier) -> T + Send + 'static,
    ) -> T {
        let machine = self.clone();
        blocking(move || work(&machine, &mut applier)).await
    }

    /// Runs `work` until it says that it has finished. It stops short when a checkpoint is overdue, and goes on once
    /// one has succeeded.
    async fn apply_between_checkpoints(
        &self,
        mut applier: OwnedMutexGuard<Applier>,
        mut work: impl FnMut(&Self, &mut Applier) -> Result<bool, StorageError> + Send + 'static,
    ) -> Result<(), StorageError> {
        let mut is_stuck = false;
        loop {
            let machine = self.clone();
            let is_finished;
            (applier, work, is_finished) = blocking(move || {
                let may_apply = if is_stuck { machine.checkpoint_if_due(&mut applier) } else { Ok(true) };
                let is_finished = may_apply.and_then(|may_apply| Ok(may_apply && work(&machine, &mut applier)?));
                (applier, work, is_finished)
            })
            .await;
            is_stuck = !is_finished?;
            self.progress.is_stuck.store(is_stuck, Relaxed);
            if !is_stuck {
                return Ok(());
            }
            sleep(OVERDUE_PAUSE).await;
        }
    }

    /// Returns whether more may be applied. Blocks if the node is a follower.
    fn apply_one(&self, applier: &mut Applier, entry: LogEntry) -> Result<bool, StorageError> {
        if matches!(&applier.mode, ApplyMode::Leading { leader, .. } if *leader != entry.log_id.leader_id) {
            applier.mode = ApplyMode::Deposed;
        }
        let has_caught_up = applier.observed_ahead.is_some_and(|ahead| entry.log_id >= ahead);
        let may_go_on = match (applier.assembler.push(entry), &mut applier.mode) {
            (Some(batch), ApplyMode::Following(replica)) => {
                replica.apply(&batch).and_then(|()| self.checkpoint_if_due(applier))?
            }
            (Some(batch), ApplyMode::Leading { commits, replicator, .. }) => {
                replicator.commit(&applier.assembler, || commits.commit(batch.last));
                true
            }
            _ => true,
        };
        if has_caught_up {
            applier.observe(&self.observer)?;
        }
        Ok(may_go_on)
    }

    /// Takes a checkpoint if one is due, and returns whether more may be applied.
    fn checkpoint_if_due(&self, Applier { assembler, mode, .. }: &mut Applier) -> Result<bool, StorageError> {
        let ApplyMode::Following(replica) = mode else { return Ok(true) };
        if self.is_closed.load(Relaxed) {
            return Ok(true);
        } else if replica.checkpoint_if_due(|| assembler.boundary.encode(), (self.clock)())? {
            self.progress.checkpointed.send_replace(assembler.boundary.clone());
        }
        Ok(!replica.is_overdue())
    }

    /// Takes entries from the front, and returns false if it has stopped for a checkpoint.
    fn apply_all(
        &self,
        applier: &mut Applier,
        entries: &mut VecDeque<EntryResponder<RaftTypes>>,
    ) -> Result<bool, StorageError> {
        while let Some((entry, responder)) = entries.pop_front() {
            let may_go_on = self.apply_one(applier, entry)?;
            responder.into_iter().for_each(|responder| responder.send(()));
            if !may_go_on {
                return Ok(false);
            }
        }
        self.progress.applied.send_replace(applier.assembler.current.clone());
        Ok(true)
    }

    /// Takes a checkpoint of all that has been applied, unless the node leads and its engine takes them.
    async fn checkpoint(&self) -> Result<(), StorageError> {
        self.run_blocking(self.lock().await, |machine, Applier { assembler, mode, .. }| {
            let ApplyMode::Following(replica) = mode else { return Ok(()) };
            replica.checkpoint(assembler.boundary.encode())?;
            machine.progress.checkpointed.send_replace(assembler.boundary.clone());
            Ok(())
        })
        .await
    }
}

impl RaftStateMachine<RaftTypes> for StateMachine {
    type SnapshotData = SnapshotContents;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let state = self.progress.applied.borrow();
        Ok((state.applied, StoredMembership::clone(&state.membership)))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: futures_util::Stream<Item = io::Result<EntryResponder<RaftTypes>>> + Unpin + Send,
    {
        let (mut entries, mut applier) = (entries.try_collect().await?, self.lock().await);
        let applied = match applier.mode {
            ApplyMode::Following(_) => {
                let apply = move |machine: &Self, applier: &mut Applier| machine.apply_all(applier, &mut entries);
                self.apply_between_checkpoints(applier, apply).await
            }
            _ => self.apply_all(&mut applier, &mut entries).map(drop),
        };
        applied.map_err(io::Error::other)
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        Some(SnapshotBuilder { machine: self.clone(), must_be_fresh: force })
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { machine: self.clone(), must_be_fresh: true }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<RaftTypes>, contents: SnapshotContents) -> io::Result<()> {
        // Only a later leader sends a snapshot, so a term that is still running here is about to end.
        let applier = loop {
            _ = self.is_following.subscribe().wait_for(|&is_following| is_following).await;
            match self.lock().await {
                applier if matches!(applier.mode, ApplyMode::Following(_)) => break applier,
                _ if self.is_closed.load(Relaxed) => return Err(io::Error::other("the replica has stopped")),
                _ => {}
            }
        };
        let install = |machine: &Self, applier: &mut Applier| {
            let ApplyMode::Following(replica) = &mut applier.mode else { return Ok(()) };
            let journal = &machine.log.journal;
            let applied = AppliedState::decode(&match contents {
                SnapshotContents::Own(reader) => replica.replace(journal.receive().write_from(reader)?, journal)?,
                SnapshotContents::Received(incoming, _guard) => replica.replace(*incoming, journal)?,
            })?;
            applier.assembler = BatchAssembler::at(applied.clone());
            applier.observe(&machine.observer)?;
            machine.progress.checkpointed.send_replace(applied.clone());
            machine.progress.applied.send_replace(applied);
            Ok::<_, StorageError>(())
        };
        self.run_blocking(applier, install).await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(current_snapshot(&self.log).await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

pub(crate) struct SnapshotBuilder {
    machine: StateMachine,
    must_be_fresh: bool,
}

impl RaftSnapshotBuilder<RaftTypes> for SnapshotBuilder {
    type SnapshotData = SnapshotContents;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if self.must_be_fresh {
            self.machine.checkpoint().await.map_err(io::Error::other)?;
        }
        current_snapshot(&self.machine.log).await
    }
}
