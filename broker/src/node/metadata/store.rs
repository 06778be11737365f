//! This node's snapshot of the metadata, which follows the log whether the node leads or not.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use weir_access::{Authenticator, SignIns};
use weir_core::{DefinitionChange, DefinitionObserver, LOGINS_TABLE, StorageError, Worker, WorkerProgress};
use weir_metadata::{Key, Kind, Snapshot, SnapshotBuilder};
use weir_model::{QueueName, Time};

/// Folds what the core reports into snapshots, and keeps the logins in step with them. Clones share it.
#[derive(Clone)]
pub(crate) struct MetadataStore(Arc<StoreState>);

struct StoreState {
    /// The core calls under its locks, so what it reports is only queued.
    inbox: Mutex<Inbox>,
    builder: Mutex<SnapshotBuilder>,
    /// None until the node has read its data.
    current: watch::Sender<Option<Snapshot>>,
    authenticator: Authenticator,
    sign_ins: SignIns,
    rights_changed: Notify,
    last_source: AtomicU64,
}

#[derive(Default)]
struct Inbox {
    /// Whether the changes start from nothing.
    replaces: bool,
    changes: Vec<DefinitionChange>,
    /// The observer that has last replaced everything. A deposed engine may still report, and is not heard.
    source: u64,
    worker: Option<Waker>,
}

struct StoreObserver(MetadataStore, u64);

/// The one right to change the metadata. While it is held, nobody sees half of a change.
pub(super) struct LockedStore<'a>(&'a StoreState, MutexGuard<'a, SnapshotBuilder>);

impl MetadataStore {
    pub(crate) fn new(authenticator: Authenticator, has_data: bool) -> Self {
        Self(Arc::new(StoreState {
            inbox: Mutex::default(),
            builder: Mutex::default(),
            current: watch::Sender::new((!has_data).then(Snapshot::default)),
            authenticator,
            sign_ins: SignIns::default(),
            rights_changed: Notify::new(),
            last_source: AtomicU64::default(),
        }))
    }

    /// An observer for one engine, or for the replicas of a follower.
    pub(crate) fn observer(&self) -> Arc<dyn DefinitionObserver> {
        Arc::new(StoreObserver(self.clone(), self.0.last_source.fetch_add(1, Ordering::Relaxed) + 1))
    }

    /// This never blocks. It has every change that the API has answered, but may lack a client's latest declaration.
    pub(crate) fn current(&self) -> Snapshot {
        self.0.current.borrow().clone().unwrap_or_default()
    }

    /// Every node knows them, since any node answers for the cluster's state.
    pub(crate) fn sign_ins(&self) -> &SignIns {
        &self.0.sign_ins
    }

    /// With all that has been logged. This blocks.
    pub(crate) fn latest(&self) -> Snapshot {
        self.lock().latest()
    }

    /// Waits until the node has read its data.
    pub(crate) async fn known(&self) {
        _ = self.0.current.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the metadata meets a condition.
    pub(crate) async fn wait_for(&self, condition: impl Fn(&Snapshot) -> bool) {
        _ = self.0.current.subscribe().wait_for(|current| current.as_ref().is_some_and(&condition)).await;
    }

    /// Waits until connections should check their rights again.
    pub(crate) async fn rights_changed(&self) {
        self.0.rights_changed.notified().await;
    }

    /// Has every connection check its rights again.
    pub(super) fn request_review(&self) {
        self.0.authenticator.request_review();
        self.0.rights_changed.notify_one();
    }

    pub(super) fn lock(&self) -> LockedStore<'_> {
        LockedStore(&self.0, self.0.builder.lock())
    }
}

impl LockedStore<'_> {
    pub(super) fn latest(&mut self) -> Snapshot {
        let Self(store, builder) = self;
        let mut inbox = store.inbox.lock();
        let (replaces, mut changes) = (mem::take(&mut inbox.replaces), mem::take(&mut inbox.changes));
        drop(inbox);
        let before = builder.snapshot().clone();
        if changes.is_empty() && !replaces {
            return before;
        } else if replaces {
            **builder = SnapshotBuilder::default();
        }
        follow_sign_ins(&store.sign_ins, &mut changes, replaces);
        let changed = changes.into_iter().filter_map(|change| builder.apply(change));
        let mut changed = BTreeSet::from_iter(changed.filter(|key| key.kind.is_access()));
        let after = builder.snapshot().clone();
        if replaces {
            changed.extend(before.access_keys().cloned());
            changed.retain(|key| before.text(key) != after.text(key));
        }
        if after.is_initialised() {
            let concerns_connections = update_logins(&store.authenticator, (&before, &after), &changed);
            let ends_sign_ins = !changed.is_empty() && store.sign_ins.end_orphans(&store.authenticator);
            if concerns_connections || ends_sign_ins {
                store.rights_changed.notify_one();
            }
        }
        store.current.send_replace(Some(after.clone()));
        after
    }
}

/// Takes the rows of sign-ins out of `changes`. They are no part of a snapshot, which can be exported.
fn follow_sign_ins(sign_ins: &SignIns, changes: &mut Vec<DefinitionChange>, replaces: bool) {
    let (fresh, is_sign_in) = (SignIns::default(), |table: &QueueName| table.as_str() == LOGINS_TABLE);
    changes.retain(|change| match change {
        DefinitionChange::Row { table, key, row } if is_sign_in(table) => {
            if replaces { &fresh } else { sign_ins }.set_row(key, row.as_ref());
            false
        }
        _ => true,
    });
    if replaces {
        sign_ins.replace(fresh);
    }
}

/// Returns whether the rights of some connection may have changed.
fn update_logins(logins: &Authenticator, (before, after): (&Snapshot, &Snapshot), changed: &BTreeSet<Key>) -> bool {
    if !before.is_initialised() || changed.iter().any(|key| key.kind != Kind::User) {
        logins.reload(after.access_policy());
        return true;
    }
    let removed = Vec::from_iter(changed.iter().filter(|key| after.text(key).is_none()).map(|key| &*key.name));
    !changed.is_empty() && logins.update(after.resolved_users(changed), &removed)
}

impl Worker for MetadataStore {
    fn step(&mut self, _: Time, waker: &Waker) -> Result<WorkerProgress, StorageError> {
        self.0.inbox.lock().worker = Some(waker.clone());
        self.latest();
        Ok(WorkerProgress::Idle { until: None })
    }
}

impl DefinitionObserver for StoreObserver {
    fn watches(&self, table: &str) -> bool {
        SnapshotBuilder::reads(table) || table == LOGINS_TABLE
    }

    fn replace(&self, all: Vec<DefinitionChange>) {
        let mut inbox = self.0.0.inbox.lock();
        (inbox.replaces, inbox.changes, inbox.source) = (true, all, self.1);
        inbox.worker.take().into_iter().for_each(Waker::wake);
    }

    fn apply(&self, changes: Vec<DefinitionChange>) {
        let mut inbox = self.0.0.inbox.lock();
        if inbox.source == self.1 {
            inbox.changes.extend(changes);
            inbox.worker.take().into_iter().for_each(Waker::wake);
        }
    }
}
