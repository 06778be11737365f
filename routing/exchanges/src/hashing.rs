//! The choice of a consistent-hash exchange: each key goes to one binding, in proportion to the bindings' weights.
//!
//! This is rendezvous hashing. A key's binding depends only on the names and weights, and not on the order in which
//! they were bound, so it is the same after a restart and on every node. A new binding takes keys only for itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_model::{QuotedText, Refusal};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::resolved::{BindingTarget, ResolvedBinding};

#[derive(Default)]
pub(crate) struct WeightedBindings(BTreeMap<Arc<ResolvedBinding>, WeightedSeed>);

struct WeightedSeed {
    weight: f64,
    seed: u64,
}

impl WeightedBindings {
    pub(crate) fn insert(&mut self, binding: &Arc<ResolvedBinding>) -> Result<(), Refusal> {
        let weight = binding.routing_key.parse::<u32>().ok().filter(|&weight| weight > 0).ok_or_else(|| {
            let key = QuotedText::from(&*binding.routing_key);
            Refusal::Conflict(format!("the binding key must be a weight from 1 up, and is {key}"))
        })?;
        let name = match &binding.to {
            BindingTarget::Queue(queue) => queue.name().as_str(),
            BindingTarget::Exchange(name) => name,
        };
        self.0.insert(binding.clone(), WeightedSeed { weight: weight.into(), seed: xxh3_64(name.as_bytes()) });
        Ok(())
    }

    pub(crate) fn remove(&mut self, binding: &Arc<ResolvedBinding>) {
        self.0.remove(binding);
    }

    pub(crate) fn pick(&self, key: &[u8]) -> Option<&Arc<ResolvedBinding>> {
        let score = |&WeightedSeed { weight, seed }| {
            let uniform = (xxh3_64_with_seed(key, seed) as f64 + 1.0) / u64::MAX as f64;
            uniform.ln() / weight
        };
        let scored = self.0.iter().map(|(binding, seed)| (binding, score(seed)));
        scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(binding, _)| binding)
    }
}
