//! The queues that dead-letter exchanges lead to.

use std::collections::BTreeMap;

use weir_core::Engine;
use weir_model::{PublishTarget, QueueName, Time};

use super::ServingEngine;

/// An exchange, and the routing key if that is fixed.
type DeadLetterRoute = (String, Option<String>);

impl ServingEngine {
    pub(crate) fn dead_letter_targets(&self, host: &Engine, (exchange, key): DeadLetterRoute) -> Vec<QueueName> {
        if exchange.is_empty() {
            return Vec::from_iter(key.and_then(|key| QueueName::new(PublishTarget::parse(&key).ok()?.queue).ok()));
        }
        let queues = self.backend.exchanges().reachable_queues(host, &exchange, key.as_deref());
        queues.iter().map(|queue| queue.name().clone()).collect()
    }

    /// The queues that get dead letters through an exchange, each with some of the queues that they come from. Of the
    /// queues that share a route, only the first is named, so that the result stays small.
    pub(crate) fn dead_letter_origins(&self, host: &Engine, now: Time) -> BTreeMap<QueueName, Vec<QueueName>> {
        let (mut routes, mut origins) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for queue in host.admin().queues() {
            if let Some(route) = queue.dead_letter_route(now) {
                routes.entry(route).or_insert_with(|| queue.name().clone());
            }
        }
        for (route, origin) in routes {
            for target in self.dead_letter_targets(host, route).into_iter().filter(|target| *target != origin) {
                origins.entry(target).or_default().push(origin.clone());
            }
        }
        origins
    }
}
