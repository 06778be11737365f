//! The exchanges and bindings of one virtual host, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use weir_core::{QueueRef, Settings};
use weir_model::{QuotedText, Refusal, TOPIC_EXCHANGE};

use crate::index::BindingIndex;
use crate::resolved::{BindingTarget, ResolvedBinding};
use crate::spec::{TOPIC_HOST, check_length};
use crate::table::{StoredBinding, TopologyChanges, TopologyEntry, TopologyRowId};
use crate::{ExchangeKind, ExchangeSpec};

const RESERVED_PREFIX: &str = "amq.";
const BUILT_IN: [(&str, ExchangeKind); 5] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    (TOPIC_EXCHANGE, ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];

pub(crate) struct Topology {
    exchanges: HashMap<Box<str>, Exchange>,
    /// The bindings that lead to each queue or exchange, and so go with it.
    inbound: BTreeMap<BindingTarget, BTreeSet<Arc<ResolvedBinding>>>,
    bindings: usize,
    virtual_host: Box<str>,
    /// For their policies.
    settings: Arc<Settings>,
}

pub(crate) struct Exchange {
    pub spec: ExchangeSpec,
    /// Its own alternate exchange, or else that of a policy.
    pub alternate: Option<String>,
    pub index: BindingIndex,
    row: Option<TopologyRowId>,
    outbound: BTreeMap<Arc<ResolvedBinding>, Option<TopologyRowId>>,
}

impl Exchange {
    pub(crate) fn bindings(&self) -> impl ExactSizeIterator<Item = &Arc<ResolvedBinding>> {
        self.outbound.keys()
    }
}

impl Topology {
    pub(crate) fn new(virtual_host: &str, settings: Arc<Settings>) -> Self {
        let (exchanges, inbound, virtual_host) = (HashMap::new(), BTreeMap::new(), virtual_host.into());
        let mut topology = Self { exchanges, inbound, bindings: 0, virtual_host, settings };
        for (name, _) in BUILT_IN {
            topology.add_exchange(name, built_in_exchange(name).expect("it is listed"), None);
        }
        topology
    }

    pub(crate) fn follow_policies(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
        for (name, exchange) in &mut self.exchanges {
            exchange.alternate = alternate_of(name, &exchange.spec, &self.virtual_host, &self.settings);
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Exchange> {
        self.exchanges.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Exchange)> {
        self.exchanges.iter().map(|(name, exchange)| (&**name, exchange))
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Exchange, Refusal> {
        refuse_default(name)?;
        self.get(name).ok_or_else(|| Refusal::NoSuchExchange(name.into()))
    }

    /// Whether a client may publish to this exchange.
    pub(crate) fn check_publishable(&self, name: &str) -> Result<(), Refusal> {
        if self.find(name)?.spec.internal {
            return Err(Refusal::ReservedExchange(format!("the exchange {} is internal", QuotedText::from(name))));
        }
        Ok(())
    }

    pub(crate) fn is_in_use(&self, name: &str) -> bool {
        self.get(name).is_some_and(|exchange| !exchange.outbound.is_empty())
    }

    pub(crate) fn declare(
        &mut self,
        name: &str,
        spec: ExchangeSpec,
        changes: &mut TopologyChanges<'_>,
    ) -> Result<(), Refusal> {
        if let Some(exchange) = self.get(name) {
            return spec.check_same_as(&exchange.spec, name);
        }
        check_new_exchange(name, &spec)?;
        changes.check_room("exchanges", self.exchanges.len(), |limits| limits.exchanges, spec.durable)?;
        let row = changes.add(spec.durable, || TopologyEntry::Exchange { name: name.to_owned(), spec: spec.clone() });
        self.add_exchange(name, spec, row);
        Ok(())
    }

    pub(crate) fn add_exchange(&mut self, name: &str, spec: ExchangeSpec, row: Option<TopologyRowId>) {
        let alternate = alternate_of(name, &spec, &self.virtual_host, &self.settings);
        let exchange =
            Exchange { index: BindingIndex::new(&spec.kind), alternate, spec, row, outbound: BTreeMap::new() };
        self.exchanges.insert(name.into(), exchange);
    }

    pub(crate) fn delete(
        &mut self,
        name: &str,
        if_unused: bool,
        changes: &mut TopologyChanges<'_>,
    ) -> Result<(), Refusal> {
        refuse_reserved(name)?;
        if if_unused && self.is_in_use(name) {
            return Err(Refusal::Conflict(format!("the exchange {} is in use", QuotedText::from(name))));
        }
        let orphans = self.remove_exchange(name, changes);
        self.remove_bindings(orphans, changes);
        Ok(())
    }

    pub(crate) fn bind(&mut self, binding: ResolvedBinding, changes: &mut TopologyChanges<'_>) -> Result<(), Refusal> {
        let durable = self.is_durable(&binding)?;
        if self.find(&binding.from)?.outbound.contains_key(&binding) {
            return Ok(());
        }
        changes.check_room("bindings", self.bindings, |limits| limits.bindings, durable)?;
        self.add_binding(binding, |binding| changes.add(durable, || TopologyEntry::Binding(StoredBinding::of(binding))))
    }

    pub(crate) fn restore_binding(&mut self, binding: ResolvedBinding, row: TopologyRowId) -> Result<(), Refusal> {
        self.is_durable(&binding)?;
        self.add_binding(binding, |_| Some(row))
    }

    pub(crate) fn unbind(
        &mut self,
        binding: &ResolvedBinding,
        changes: &mut TopologyChanges<'_>,
    ) -> Result<(), Refusal> {
        refuse_default(&binding.from)?;
        if let BindingTarget::Exchange(name) = &binding.to {
            refuse_default(name)?;
        }
        let bound = self.get(&binding.from).and_then(|exchange| exchange.outbound.get_key_value(binding));
        self.remove_bindings(bound.map(|(binding, _)| binding.clone()).into_iter().collect(), changes);
        Ok(())
    }

    pub(crate) fn forget_queue(&mut self, queue: &QueueRef, changes: &mut TopologyChanges<'_>) {
        self.remove_bindings(self.bindings_to(&BindingTarget::Queue(queue.clone())).collect(), changes);
    }

    /// Fails unless both ends exist.
    fn is_durable(&self, binding: &ResolvedBinding) -> Result<bool, Refusal> {
        let from = self.find(&binding.from)?.spec.durable;
        let to = match &binding.to {
            // Its bindings may have been cleared already, and this one would stay for ever.
            BindingTarget::Queue(queue) if queue.is_deleted() => {
                Err(Refusal::NoSuchQueue(queue.name().as_str().into()))?
            }
            BindingTarget::Queue(queue) => queue.is_durable(),
            BindingTarget::Exchange(name) => self.find(name)?.spec.durable,
        };
        Ok(from && to)
    }

    fn add_binding(
        &mut self,
        binding: ResolvedBinding,
        store: impl FnOnce(&ResolvedBinding) -> Option<TopologyRowId>,
    ) -> Result<(), Refusal> {
        let binding = Arc::new(binding);
        let exchange =
            self.exchanges.get_mut(&binding.from).ok_or_else(|| Refusal::NoSuchExchange((&*binding.from).into()))?;
        exchange.index.insert(&binding)?;
        exchange.outbound.insert(binding.clone(), store(&binding));
        self.inbound.entry(binding.to.clone()).or_default().insert(binding);
        self.bindings += 1;
        Ok(())
    }

    /// Removes bindings, the auto-delete exchanges that are left with none, the bindings to those, and so on.
    fn remove_bindings(&mut self, mut bindings: Vec<Arc<ResolvedBinding>>, changes: &mut TopologyChanges<'_>) {
        while let Some(binding) = bindings.pop() {
            let Some(exchange) = self.exchanges.get_mut(&binding.from) else { continue };
            let Some(row) = exchange.outbound.remove(&binding) else { continue };
            exchange.index.remove(&binding);
            let is_finished = exchange.spec.auto_delete && exchange.outbound.is_empty();
            self.release(&binding, row, changes);
            if is_finished {
                bindings.extend(self.remove_exchange(&binding.from, changes));
            }
        }
    }

    /// Removes an exchange with the bindings from it, and returns those that lead to it.
    fn remove_exchange(&mut self, name: &str, changes: &mut TopologyChanges<'_>) -> Vec<Arc<ResolvedBinding>> {
        if let Some(exchange) = self.exchanges.remove(name) {
            changes.remove(exchange.row);
            exchange.outbound.into_iter().for_each(|(binding, row)| self.release(&binding, row, changes));
        }
        self.bindings_to(&BindingTarget::Exchange(name.into())).collect()
    }

    /// Forgets a binding that its exchange no longer has.
    fn release(&mut self, binding: &ResolvedBinding, row: Option<TopologyRowId>, changes: &mut TopologyChanges<'_>) {
        if self.inbound.get_mut(&binding.to).is_some_and(|bindings| bindings.remove(binding) && bindings.is_empty()) {
            self.inbound.remove(&binding.to);
        }
        self.bindings -= 1;
        changes.remove(row);
    }

    fn bindings_to(&self, end: &BindingTarget) -> impl Iterator<Item = Arc<ResolvedBinding>> {
        self.inbound.get(end).into_iter().flatten().cloned()
    }
}

/// No policy applies where `amq.topic` stands for the ordinary topics, since their subscribers are not bindings.
fn alternate_of(name: &str, spec: &ExchangeSpec, virtual_host: &str, settings: &Settings) -> Option<String> {
    let is_topics = (name, virtual_host) == (TOPIC_EXCHANGE, TOPIC_HOST);
    let by_policy = || settings.alternate_exchange(virtual_host, name).filter(|_| !is_topics).map(str::to_owned);
    spec.alternate.clone().or_else(by_policy)
}

/// The exchange of this name that every virtual host has, if there is one.
pub fn built_in_exchange(name: &str) -> Option<ExchangeSpec> {
    let (_, kind) = BUILT_IN.into_iter().find(|(built_in, _)| *built_in == name)?;
    Some(ExchangeSpec { kind, durable: true, ..ExchangeSpec::default() })
}

pub fn check_new_exchange(name: &str, spec: &ExchangeSpec) -> Result<(), Refusal> {
    refuse_reserved(name)?;
    spec.kind.hash_header().map_or(Ok(()), |header| check_length("header name", header))?;
    spec.alternate.as_deref().into_iter().chain([name]).try_for_each(|name| check_length("exchange name", name))
}

pub(crate) fn default_exchange_refusal() -> Refusal {
    Refusal::ReservedExchange("operation not permitted on the default exchange".into())
}

fn refuse_default(name: &str) -> Result<(), Refusal> {
    if name.is_empty() { Err(default_exchange_refusal()) } else { Ok(()) }
}

fn refuse_reserved(name: &str) -> Result<(), Refusal> {
    if name.starts_with(RESERVED_PREFIX) {
        let name = QuotedText::from(name);
        return Err(Refusal::ReservedExchange(format!("the exchange name {name} has the reserved prefix 'amq.'")));
    }
    refuse_default(name)
}
