//! A message's way from one exchange, through any others, to queues.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use weir_core::QueueRef;
use weir_model::TOPIC_EXCHANGE;

use crate::headers::Headers;
use crate::resolved::BindingTarget;
use crate::topology::Topology;

/// Where a message ends up.
#[derive(Default)]
pub(crate) struct RoutingResult {
    /// Each once.
    pub queues: Vec<QueueRef>,
    /// Whether it passed through `amq.topic`.
    pub topics: bool,
    /// Set it to go no further than any delayed-message exchange.
    pub avoids_delay: bool,
    /// Set it to pass over the bindings of `amq.topic` whose first word is a wildcard.
    pub needs_literal_start: bool,
    /// Whether it came to a delayed-message exchange.
    pub met_delay: bool,
}

impl RoutingResult {
    /// Each exchange is visited once, so cycles end.
    pub(crate) fn follow(
        &mut self,
        topology: &Topology,
        first: &str,
        keys: &[&str],
        headers: impl FnOnce() -> Headers,
    ) {
        let headers = LazyCell::new(|| {
            let mut headers = headers();
            headers.sort_by(|a, b| a.0.cmp(&b.0));
            headers
        });
        let (mut seen, mut ahead) = (BTreeSet::new(), Vec::new());
        let mut unvisited_first = Some(first);
        while let Some(name) = unvisited_first.take().or_else(|| ahead.pop()) {
            let Some(exchange) = topology.get(name) else { continue };
            self.met_delay |= exchange.spec.delayed;
            if self.avoids_delay && exchange.spec.delayed {
                continue;
            }
            self.topics |= name == TOPIC_EXCHANGE;
            let skips_wildcards = self.needs_literal_start && name == TOPIC_EXCHANGE;
            let mut go_on_to = |name| ahead.extend((name != first && seen.insert(name)).then_some(name));
            let mut alternate = exchange.alternate.as_deref();
            exchange.index.each_match(keys, &headers, |binding| {
                if skips_wildcards && binding.routing_key.starts_with(['#', '*']) {
                    return;
                }
                alternate = None;
                match &binding.to {
                    BindingTarget::Queue(queue) => self.queues.push(queue.clone()),
                    BindingTarget::Exchange(name) => go_on_to(&**name),
                }
            });
            alternate.into_iter().for_each(go_on_to);
        }
        self.drop_repeats();
    }

    pub(crate) fn drop_repeats(&mut self) {
        self.queues.sort_unstable_by_key(QueueRef::id);
        self.queues.dedup();
    }
}
