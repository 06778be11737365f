//! The queues that exist.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use weir_model::{Mode, PublishAction, PublishTarget, QueueArguments, QueueName, Refusal, Time};

use super::{EngineState, QueueRef};
use crate::namespace::Namespace;
use crate::queue::{ExclusiveOwner, Groups, MessageTotals, Queue, QueueServices, QueueTxn, delete_queue};
use crate::settings::Settings;
use crate::state::{CatalogHistory, LogRecord, QueueContents, QueueSpec};
use crate::storage::Lsn;

/// Finds queues by namespace and name, and creates and deletes them.
pub(crate) struct Catalog {
    entries: RwLock<CatalogEntries>,
    services: Arc<QueueServices>,
}

struct CatalogEntries {
    hosts: BTreeMap<Namespace, BTreeMap<QueueName, Arc<Queue>>>,
    history: CatalogHistory,
    deleted_totals: BTreeMap<Namespace, MessageTotals>,
}

impl CatalogEntries {
    fn count_in_virtual_hosts(&self) -> usize {
        self.hosts.iter().filter(|(host, _)| !host.is_internal()).map(|(_, queues)| queues.len()).sum()
    }
}

/// The logged queues as they are just before the record `replay_from`.
pub(crate) struct CatalogSnapshot {
    pub replay_from: Lsn,
    pub history: CatalogHistory,
    pub queues: Vec<Arc<Queue>>,
}

impl Catalog {
    pub(crate) fn new(queues: &[Arc<Queue>], history: CatalogHistory, services: Arc<QueueServices>) -> Self {
        let mut hosts = BTreeMap::<_, BTreeMap<_, _>>::new();
        for queue in queues {
            hosts.entry(queue.host.clone()).or_default().insert(queue.name.clone(), queue.clone());
        }
        let entries = RwLock::new(CatalogEntries { hosts, history, deleted_totals: BTreeMap::new() });
        Self { entries, services }
    }

    pub(crate) fn find(&self, host: &Namespace, name: &str) -> Result<Arc<Queue>, Refusal> {
        let found = self.entries.read().hosts.get(host).and_then(|queues| queues.get(name).cloned());
        found.ok_or_else(|| Refusal::NoSuchQueue(name.into()))
    }

    /// The first use of a `$queue/` address creates the queue, if the settings allow that or list it.
    pub(crate) fn find_or_auto_create(&self, host: &Namespace, name: &str, now: Time) -> Result<Arc<Queue>, Refusal> {
        self.find(host, name).or_else(|missing| {
            let settings = self.settings();
            let may_create = settings.auto_create_queues || settings.entry(host, name).is_some();
            if may_create { self.open(host, name, QueueTemplate::default(), now) } else { Err(missing) }
        })
    }

    /// A plain name must have been declared.
    pub(crate) fn target(&self, host: &Namespace, to: PublishTarget<'_>, now: Time) -> Result<Arc<Queue>, Refusal> {
        let is_plain = to.action == PublishAction::StorePlain;
        if is_plain { self.find(host, to.queue) } else { self.find_or_auto_create(host, to.queue, now) }
    }

    /// The queue that a message published to `address` would be stored in, created as that publish would create it.
    pub(crate) fn queue_storing(&self, host: &Namespace, address: &str, now: Time) -> Option<Arc<Queue>> {
        let target = PublishTarget::parse(address).ok().filter(|it| !matches!(it.action, PublishAction::Command(_)))?;
        self.target(host, target, now).ok()
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.services.settings()
    }

    pub(crate) fn list(&self, host: &Namespace) -> Vec<Arc<Queue>> {
        self.entries.read().hosts.get(host).into_iter().flat_map(|queues| queues.values().cloned()).collect()
    }

    /// The queues of every namespace.
    pub(crate) fn all(&self) -> Vec<Arc<Queue>> {
        self.entries.read().hosts.values().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(crate) fn deleted_totals(&self, host: &Namespace) -> MessageTotals {
        self.entries.read().deleted_totals.get(host).copied().unwrap_or_default()
    }

    pub(crate) fn count(&self) -> usize {
        self.entries.read().count_in_virtual_hosts()
    }

    pub(crate) fn unlogged(&self) -> Vec<Arc<Queue>> {
        self.entries
            .read()
            .hosts
            .values()
            .flat_map(BTreeMap::values)
            .filter(|queue| !queue.is_logged)
            .cloned()
            .collect()
    }

    /// Finds a queue for a client, or creates it as `template` says.
    pub(crate) fn open(
        &self,
        host: &Namespace,
        name: &str,
        template: QueueTemplate<'_>,
        now: Time,
    ) -> Result<Arc<Queue>, Refusal> {
        self.find(host, name).or_else(|_| {
            if !host.is_internal() && self.settings().host(host).is_none() {
                return Err(Refusal::Conflict("the virtual host has been deleted".into()));
            }
            let entries = self.entries.read();
            // Sessions have a limit of their own, so that forgotten ones cannot use up the queues.
            let (count, limit) = match host.is_internal() {
                true => (entries.hosts.get(host).map_or(0, |queues| queues.len()), usize::MAX),
                false => (entries.count_in_virtual_hosts(), self.services.limits.queues),
            };
            drop(entries);
            self.services.check_room("queues", count, limit, now)?;
            Ok(self.create(host, &QueueName::new(name)?, template, now))
        })
    }

    /// Finds or creates a queue that the broker itself needs. No limit applies to it.
    pub(crate) fn ensure(&self, host: &Namespace, name: &QueueName, now: Time) -> Arc<Queue> {
        self.find(host, name.as_str()).unwrap_or_else(|_| self.create(host, name, QueueTemplate::default(), now))
    }

    /// A queue that the configuration lists is created as configured, and `template` is ignored.
    fn create(&self, host: &Namespace, name: &QueueName, template: QueueTemplate<'_>, now: Time) -> Arc<Queue> {
        let CatalogEntries { hosts, history, .. } = &mut *self.entries.write();
        let queue = hosts.entry(host.clone()).or_default().entry(name.clone()).or_insert_with(|| {
            let settings = self.settings();
            let configured = settings.entry(host, name.as_str()).map(|own| QueueTemplate::with_mode(own.mode));
            let QueueTemplate { mode, arguments, owner } = configured.unwrap_or(template);
            let (key, mode, first) = (history.next_key, mode.unwrap_or_default(), history.first_offset(host, name));
            let spec = QueueSpec { host: host.clone(), name: name.clone(), mode, first, arguments: arguments.cloned() };
            let mut created = Lsn::default();
            let is_logged = spec.is_durable() || self.services.logs_transient.load(Relaxed);
            if is_logged {
                history.created(key, &spec);
                let record = LogRecord::CreateQueue { queue: key, spec: spec.clone() };
                created = self.services.log.append(&record);
                self.services.feed_definitions(|feed| feed.take(created, &record));
                self.services.log.flush(created);
            } else {
                history.next_key.0 += 1;
            }
            let contents =
                if is_logged { QueueContents::created(spec, created) } else { QueueContents::unlogged(spec) };
            Queue::new(key, contents, owner, &settings, now)
        });
        if !host.is_internal() {
            self.services.routes_changed();
        }
        queue.clone()
    }

    /// Deletes a queue if `check` allows it, and returns what that did. The name is not free until the queue is gone.
    pub(crate) fn delete<T>(
        &self,
        queue: &Arc<Queue>,
        engine: &EngineState,
        now: Time,
        check: impl FnOnce(&mut Groups, &mut QueueTxn<'_>) -> Result<T, Refusal>,
    ) -> Result<(T, Lsn), Refusal> {
        let _with_its_bindings = self.services.log.hold();
        let mut entries = self.entries.write();
        let deleted = engine.transact(queue, now, |groups, txn| {
            if queue.is_deleted() {
                return Err(Refusal::NoSuchQueue(queue.name.as_str().into()));
            }
            let checked = check(groups, txn)?;
            *entries.deleted_totals.entry(queue.host.clone()).or_default() += groups.totals_with(*txn.totals);
            delete_queue(groups, txn);
            entries.hosts.get_mut(&queue.host).and_then(|queues| queues.remove(&queue.name));
            if queue.is_logged {
                let next_offset = txn.contents.ledger.next_offset;
                entries.history.deleted(queue.key, queue.host.clone(), queue.name.clone(), next_offset);
            }
            drop(entries);
            Ok((checked, txn.contents.applied))
        })?;
        let listed = self.settings().entry(&queue.host, queue.name.as_str()).and_then(|entry| entry.topics.clone());
        engine.topic_queues.set(queue, &listed.unwrap_or_default());
        if let Some(router) = engine.router().filter(|_| !queue.host.is_internal()) {
            router.queue_deleted(&QueueRef(queue.clone()));
            self.services.routes_changed();
        }
        Ok(deleted)
    }

    pub(crate) fn snapshot(&self) -> CatalogSnapshot {
        let entries = self.entries.read();
        let queues =
            entries.hosts.values().flat_map(BTreeMap::values).filter(|queue| queue.is_logged).cloned().collect();
        CatalogSnapshot { replay_from: self.services.log.appended().next(), history: entries.history.clone(), queues }
    }
}

/// How to create a queue if it is missing. The default is a durable classic queue that nobody has declared.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueTemplate<'a> {
    pub mode: Option<Mode>,
    pub arguments: Option<&'a QueueArguments>,
    pub owner: Option<ExclusiveOwner>,
}

impl QueueTemplate<'_> {
    pub(crate) fn with_mode(mode: Option<Mode>) -> Self {
        Self { mode, ..Self::default() }
    }
}
