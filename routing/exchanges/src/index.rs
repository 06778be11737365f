//! One exchange's bindings, arranged so that its kind finds the matching ones quickly.

use std::cell::LazyCell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use weir_core::QueueRef;
use weir_model::Refusal;

use crate::hashing::WeightedBindings;
use crate::headers::{Headers, HeadersMatcher};
use crate::spec::check_length;
use crate::trie::BindingKeyTrie;
use crate::{Binding, ExchangeKind};

const MAX_ARGUMENT_BYTES: usize = 4096;

/// A binding. Two that are equal are the same one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ResolvedBinding {
    pub from: Box<str>,
    pub to: BindingTarget,
    pub routing_key: Box<str>,
    /// Sorted and encoded, so that they compare.
    pub arguments: Box<[u8]>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum BindingTarget {
    Queue(QueueRef),
    Exchange(Box<str>),
}

impl Binding<'_> {
    /// Whether an exchange of this kind would take it, if both its ends exist.
    pub fn check(&self, kind: &ExchangeKind) -> Result<(), Refusal> {
        let resolved = ResolvedBinding::new(BindingTarget::Exchange("".into()), self.clone())?;
        BindingIndex::new(kind).insert(&Arc::new(resolved))
    }
}

impl ResolvedBinding {
    pub(crate) fn new(to: BindingTarget, mut binding: Binding<'_>) -> Result<Self, Refusal> {
        check_length("routing key", binding.routing_key)?;
        binding.arguments.sort_by(|a, b| a.0.cmp(&b.0));
        let arguments = postcard::to_stdvec(&binding.arguments).expect("fields are plain data");
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(Refusal::TooMany { what: "bytes in a binding's arguments", limit: MAX_ARGUMENT_BYTES });
        }
        Ok(Self {
            from: binding.exchange.into(),
            to,
            routing_key: binding.routing_key.into(),
            arguments: arguments.into(),
        })
    }

    pub(crate) fn arguments(&self) -> Headers {
        postcard::from_bytes(&self.arguments).expect("encoded when the binding was made")
    }
}

impl BindingTarget {
    fn rank(&self) -> (Option<u64>, &str) {
        match self {
            Self::Queue(queue) => (Some(queue.id()), ""),
            Self::Exchange(name) => (None, name),
        }
    }
}

impl Ord for BindingTarget {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for BindingTarget {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
