//! One exchange's bindings, arranged so that its kind finds the matching ones quickly.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use weir_model::Refusal;

use crate::hashing::WeightedBindings;
use crate::headers::{Headers, HeadersMatcher};
use crate::resolved::{BindingTarget, ResolvedBinding};
use crate::trie::BindingKeyTrie;
use crate::{Binding, ExchangeKind};

impl Binding<'_> {
    /// Whether an exchange of this kind would take it, if both its ends exist.
    pub fn check(&self, kind: &ExchangeKind) -> Result<(), Refusal> {
        let resolved = ResolvedBinding::new(BindingTarget::Exchange("".into()), self.clone())?;
        BindingIndex::new(kind).insert(&Arc::new(resolved))
    }
}

pub(crate) enum BindingIndex {
    Direct(HashMap<Box<str>, BTreeSet<Arc<ResolvedBinding>>>),
    Fanout(BTreeSet<Arc<ResolvedBinding>>),
    Topic(BindingKeyTrie<Arc<ResolvedBinding>>),
    Headers(BTreeMap<Arc<ResolvedBinding>, HeadersMatcher>),
    /// With the header to hash, if it is not the routing key.
    ConsistentHash(WeightedBindings, Option<String>),
}

impl BindingIndex {
    pub(crate) fn new(kind: &ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(HashMap::new()),
            ExchangeKind::Fanout => Self::Fanout(BTreeSet::new()),
            ExchangeKind::Topic => Self::Topic(BindingKeyTrie::default()),
            ExchangeKind::Headers => Self::Headers(BTreeMap::new()),
            ExchangeKind::ConsistentHash { header } => {
                Self::ConsistentHash(WeightedBindings::default(), header.clone())
            }
        }
    }

    pub(crate) fn insert(&mut self, binding: &Arc<ResolvedBinding>) -> Result<(), Refusal> {
        match self {
            Self::Direct(keys) => drop(keys.entry(binding.routing_key.clone()).or_default().insert(binding.clone())),
            Self::Fanout(bindings) => drop(bindings.insert(binding.clone())),
            Self::Topic(patterns) => patterns.insert(&binding.routing_key, binding.clone()),
            Self::ConsistentHash(weighted, _) => weighted.insert(binding)?,
            Self::Headers(conditions) => {
                drop(conditions.insert(binding.clone(), HeadersMatcher::parse(binding.arguments())?))
            }
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, binding: &Arc<ResolvedBinding>) {
        match self {
            Self::Direct(keys) => {
                let key = &binding.routing_key;
                if keys.get_mut(key).is_some_and(|bindings| bindings.remove(binding) && bindings.is_empty()) {
                    keys.remove(key);
                }
            }
            Self::Fanout(bindings) => drop(bindings.remove(binding)),
            Self::Topic(patterns) => patterns.remove(&binding.routing_key, binding),
            Self::Headers(conditions) => drop(conditions.remove(binding)),
            Self::ConsistentHash(weighted, _) => weighted.remove(binding),
        }
    }

    /// Visits the bindings that match, some perhaps more than once. `headers` are read only if they matter.
    pub(crate) fn each_match<'a>(
        &'a self,
        keys: &[&str],
        headers: &LazyCell<Headers, impl FnOnce() -> Headers>,
        visit: impl FnMut(&'a Arc<ResolvedBinding>),
    ) {
        match self {
            Self::Direct(bound) => keys.iter().filter_map(|key| bound.get(*key)).flatten().for_each(visit),
            Self::Fanout(bindings) => bindings.iter().for_each(visit),
            Self::Topic(patterns) => keys.iter().flat_map(|key| patterns.matching(key)).for_each(visit),
            Self::Headers(conditions) => {
                conditions.iter().filter(|(_, it)| it.is_met_by(headers)).map(|(binding, _)| binding).for_each(visit)
            }
            Self::ConsistentHash(weighted, None) => weighted.pick(keys[0].as_bytes()).into_iter().for_each(visit),
            Self::ConsistentHash(weighted, Some(header)) => {
                let value = headers.iter().find(|(name, _)| name == header).and_then(|(_, value)| value.to_bytes());
                weighted.pick(&value.unwrap_or_default()).into_iter().for_each(visit)
            }
        }
    }
}
