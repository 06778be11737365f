//! What an operator sees of the topology.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use weir_core::{Engine, Lsn, QueueRef};
use weir_model::{HeaderValue, Refusal, Time};

use crate::exchanges::target_of;
use crate::resolved::{BindingTarget, ResolvedBinding};
use crate::{Binding, BindingDestination, ExchangeKind, ExchangeSpec, Exchanges};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExchangeReport {
    pub name: String,
    pub spec: ExchangeSpec,
    /// Its own alternate exchange, or else that of a policy.
    pub alternate: Option<String>,
    /// How many bindings it is the source of.
    pub bindings: usize,
}

/// A handle on a binding that existed when it was listed.
#[derive(Clone)]
pub struct BindingRef(Arc<ResolvedBinding>);

impl Exchanges {
    /// In no order, and without the default exchange.
    pub fn list(&self, engine: &Engine) -> Vec<ExchangeReport> {
        let host = self.0.host(engine.virtual_host());
        let topology = host.topology.read();
        let reports = topology.iter().map(|(name, exchange)| ExchangeReport {
            name: name.to_owned(),
            spec: exchange.spec.clone(),
            alternate: exchange.alternate.clone(),
            bindings: exchange.bindings().len(),
        });
        reports.collect()
    }

    /// In no order.
    pub fn bindings(&self, engine: &Engine) -> Vec<BindingRef> {
        let host = self.0.host(engine.virtual_host());
        host.topology.read().iter().flat_map(|(_, exchange)| exchange.bindings()).cloned().map(BindingRef).collect()
    }

    /// Those of one exchange.
    pub fn bindings_from(&self, engine: &Engine, exchange: &str) -> Vec<BindingRef> {
        let host = self.0.host(engine.virtual_host());
        let topology = host.topology.read();
        topology.get(exchange).into_iter().flat_map(|it| it.bindings()).cloned().map(BindingRef).collect()
    }

    /// The queues that a message sent to `exchange` can reach, by name. Without a `routing_key`, any key is possible.
    pub fn reachable_queues(&self, engine: &Engine, exchange: &str, routing_key: Option<&str>) -> Vec<QueueRef> {
        let host = self.0.host(engine.virtual_host());
        let topology = host.topology.read();
        let (mut seen, mut ahead, mut queues) = (BTreeSet::new(), vec![exchange], BTreeMap::new());
        while let Some(name) = ahead.pop() {
            let Some(exchange) = topology.get(name).filter(|_| seen.insert(name)) else { continue };
            let kind = &exchange.spec.kind;
            let key = routing_key.filter(|_| *kind != ExchangeKind::Headers && kind.hash_header().is_none());
            let mut targets = Vec::new();
            match key {
                Some(key) => exchange.index.each_match(&[key], &LazyCell::new(Vec::new), |it| targets.push(&it.to)),
                None => targets.extend(exchange.bindings().map(|binding| &binding.to)),
            }
            ahead.extend(exchange.alternate.as_deref().filter(|_| key.is_none() || targets.is_empty()));
            for target in targets {
                match target {
                    BindingTarget::Queue(queue) => _ = queues.insert(queue.name(), queue.clone()),
                    BindingTarget::Exchange(name) => ahead.push(name),
                }
            }
        }
        queues.into_values().collect()
    }

    /// Deletes every exchange and binding of the engine's virtual host.
    pub fn clear(&self, engine: &Engine, now: Time) {
        self.bindings(engine).iter().for_each(|binding| _ = self.remove(engine, binding, now));
        // The built-in ones refuse.
        self.list(engine).iter().for_each(|exchange| _ = self.delete(engine, &exchange.name, false, now));
    }

    /// As [`bind`](Self::bind), and also returns the binding.
    pub fn add(&self, engine: &Engine, binding: Binding<'_>, now: Time) -> Result<(BindingRef, Lsn), Refusal> {
        let resolved = ResolvedBinding::new(target_of(engine, binding.to)?, binding.clone())?;
        Ok((BindingRef(resolved.into()), self.bind(engine, binding, now)?))
    }

    /// As [`unbind`](Self::unbind), even if the queue is some client's exclusive one.
    pub fn remove(&self, engine: &Engine, binding: &BindingRef, now: Time) -> Result<Lsn, Refusal> {
        self.0.change(engine, now, |topology, changes| topology.unbind(&binding.0, changes))
    }
}

impl BindingRef {
    /// A hash of all that it consists of, so that an id from before a restart names no other binding.
    pub fn id(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.source(), self.destination(), self.routing_key(), &self.0.arguments).hash(&mut hasher);
        hasher.finish()
    }

    /// The request that would make it, or remove it.
    pub fn request(&self) -> Binding<'_> {
        let (exchange, routing_key) = (self.source(), self.routing_key());
        Binding { exchange, to: self.destination(), routing_key, arguments: self.arguments() }
    }

    pub fn source(&self) -> &str {
        &self.0.from
    }

    pub fn destination(&self) -> BindingDestination<'_> {
        match &self.0.to {
            BindingTarget::Queue(queue) => BindingDestination::Queue(queue.name().as_str()),
            BindingTarget::Exchange(name) => BindingDestination::Exchange(name),
        }
    }

    pub fn routing_key(&self) -> &str {
        &self.0.routing_key
    }

    pub fn arguments(&self) -> Vec<(String, HeaderValue)> {
        self.0.arguments()
    }
}
