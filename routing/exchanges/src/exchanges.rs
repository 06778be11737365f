//! Every virtual host's exchanges, and the requests that change them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use weir_core::{Engine, Lsn, StorageError};
use weir_model::{QueueSource, Refusal, TOPIC_EXCHANGE, Time, ViewReaders, is_queue_address};
use weir_topics::Topics;

use crate::resolved::{BindingTarget, ResolvedBinding};
use crate::spec::{Binding, BindingDestination, ExchangeSpec};
use crate::table::{TopologyChanges, TopologyEntry, TopologyRowId, TopologyTable};
use crate::topology::{Topology, default_exchange_refusal};

/// A broker's exchanges. Clones share them.
///
/// Each call takes the connection's `engine`, for its virtual host and its client. The client must not hear of a
/// change until the returned [`Lsn`] has committed.
#[derive(Clone)]
pub struct Exchanges(pub(crate) Arc<ExchangesState>);

pub(crate) struct ExchangesState {
    hosts: RwLock<HashMap<Box<str>, Arc<VirtualHostExchanges>>>,
    pub engine: Engine,
    pub table: TopologyTable,
    pub topics: Topics,
    pub readers: ViewReaders,
}

/// One virtual host's exchanges.
pub(crate) struct VirtualHostExchanges {
    pub topology: RwLock<Topology>,
    /// Whether `amq.topic` has bindings. Every MQTT publish asks.
    pub topics_are_bound: AtomicBool,
    /// Counts changes to the topology, so that a publisher can reuse its last match without the lock.
    pub generation: AtomicU64,
}

impl Exchanges {
    /// Restores what is durable, and becomes the engine's router. Call it once, before the workers start.
    pub fn open(engine: &Engine, topics: Topics, readers: ViewReaders, now: Time) -> Result<Self, StorageError> {
        let (table, entries) = TopologyTable::open(engine, now)?;
        let shared =
            Arc::new(ExchangesState { hosts: RwLock::default(), engine: engine.clone(), table, topics, readers });
        for (row, virtual_host, entry) in entries {
            // A host that is no longer listed may be again, without a restart.
            if let Some(engine) = engine.in_stored_virtual_host(&virtual_host) {
                shared.restore(&engine, row, entry, now);
            }
        }
        engine.set_router(Arc::downgrade(&shared) as Weak<ExchangesState>);
        Ok(Self(shared))
    }

    /// Call it when the engine's policies have changed.
    pub fn follow_policies(&self) {
        for host in Vec::from_iter(self.0.hosts.read().values().cloned()) {
            host.topology.write().follow_policies(self.0.engine.settings());
            host.generation.fetch_add(1, Ordering::Release);
        }
        self.0.engine.routes_changed();
    }

    /// Deletes the exchanges that are not durable, once no node of a cluster has kept running.
    pub fn delete_transient(&self, now: Time) {
        let names = Vec::from_iter(self.0.hosts.read().keys().cloned());
        for engine in names.iter().filter_map(|name| self.0.engine.in_stored_virtual_host(name)) {
            let transient = self.list(&engine).into_iter().filter(|exchange| !exchange.spec.durable);
            transient.for_each(|exchange| _ = self.delete(&engine, &exchange.name, false, now));
        }
    }

    /// Creates an exchange, or checks that the one with this name is the same.
    pub fn declare(&self, engine: &Engine, name: &str, spec: ExchangeSpec, now: Time) -> Result<Lsn, Refusal> {
        self.0.change(engine, now, |topology, changes| topology.declare(name, spec, changes))
    }

    /// Whether an exchange exists: a passive declare.
    pub fn check(&self, engine: &Engine, name: &str) -> Result<Lsn, Refusal> {
        self.0.host(engine.virtual_host()).topology.read().find(name)?;
        Ok(self.0.table.written())
    }

    /// Whether a publish to this exchange would be let in now.
    pub fn check_target(&self, engine: &Engine, name: &str) -> Result<(), Refusal> {
        if name.is_empty() {
            Ok(())
        } else {
            self.0.host(engine.virtual_host()).topology.read().check_publishable(name)
        }
    }

    /// Deletes an exchange, and the bindings from and to it. One that does not exist is no error.
    pub fn delete(&self, engine: &Engine, name: &str, if_unused: bool, now: Time) -> Result<Lsn, Refusal> {
        self.0.change(engine, now, |topology, changes| topology.delete(name, if_unused, changes))
    }

    /// A binding is durable if both its ends are.
    pub fn bind(&self, engine: &Engine, binding: Binding<'_>, now: Time) -> Result<Lsn, Refusal> {
        if let BindingDestination::Queue(address) = binding.to
            && is_queue_address(address)
            && matches!(target_of(engine, binding.to), Err(Refusal::NoSuchQueue(_)))
        {
            engine.open_target(address, now)?;
        }
        let resolved = ResolvedBinding::new(target_of(engine, binding.to)?, binding)?;
        self.0.change(engine, now, |topology, changes| topology.bind(resolved, changes))
    }

    /// A binding that does not exist is no error, even if its ends do not either.
    pub fn unbind(&self, engine: &Engine, binding: Binding<'_>, now: Time) -> Result<Lsn, Refusal> {
        let resolved = match target_of(engine, binding.to) {
            Err(Refusal::NoSuchQueue(_)) if !binding.exchange.is_empty() => return Ok(engine.appended()),
            Err(Refusal::NoSuchQueue(_)) => return Err(default_exchange_refusal()),
            target => ResolvedBinding::new(target?, binding)?,
        };
        self.0.change(engine, now, |topology, changes| topology.unbind(&resolved, changes))
    }
}

pub(crate) fn target_of(engine: &Engine, destination: BindingDestination<'_>) -> Result<BindingTarget, Refusal> {
    Ok(match destination {
        BindingDestination::Queue(address) => BindingTarget::Queue(engine.queue(&QueueSource::parse(address)?)?),
        BindingDestination::Exchange(name) => BindingTarget::Exchange(name.into()),
    })
}

impl ExchangesState {
    /// Only an engine supplies the name, so there are no more hosts than queues have.
    pub(crate) fn host(&self, name: &str) -> Arc<VirtualHostExchanges> {
        let known = self.hosts.read().get(name).cloned();
        let new = || {
            let topology = Topology::new(name, self.engine.settings()).into();
            Arc::new(VirtualHostExchanges { topology, topics_are_bound: false.into(), generation: 0.into() })
        };
        known.unwrap_or_else(|| self.hosts.write().entry(name.into()).or_insert_with(new).clone())
    }

    pub(crate) fn change(
        &self,
        engine: &Engine,
        now: Time,
        change: impl FnOnce(&mut Topology, &mut TopologyChanges<'_>) -> Result<(), Refusal>,
    ) -> Result<Lsn, Refusal> {
        let changes = self.table.begin(engine.virtual_host(), Some((engine, now)));
        let (result, lsn) = self.apply(changes, now, change);
        engine.routes_changed();
        result.map(|()| lsn)
    }

    pub(crate) fn apply<T>(
        &self,
        mut changes: TopologyChanges<'_>,
        now: Time,
        change: impl FnOnce(&mut Topology, &mut TopologyChanges<'_>) -> T,
    ) -> (T, Lsn) {
        let host = self.host(changes.virtual_host);
        let mut topology = host.topology.write();
        let result = change(&mut topology, &mut changes);
        host.topics_are_bound.store(topology.is_in_use(TOPIC_EXCHANGE), Ordering::Release);
        host.generation.fetch_add(1, Ordering::Release);
        // Still under the lock, so that the log has changes in the order in which they were made.
        (result, changes.write(now))
    }

    fn restore(&self, engine: &Engine, row: TopologyRowId, entry: TopologyEntry, now: Time) {
        self.apply(self.table.begin(engine.virtual_host(), None), now, |topology, changes| match entry {
            TopologyEntry::Exchange { name, spec } => topology.add_exchange(&name, spec, Some(row)),
            TopologyEntry::Binding(stored) => {
                let restored = target_of(engine, stored.binding().to)
                    .and_then(|target| topology.restore_binding(ResolvedBinding::new(target, stored.binding())?, row));
                if let Err(reason) = restored {
                    tracing::warn!(%reason, "dropped a stored binding");
                    changes.remove(Some(row));
                }
            }
        });
    }
}
