//! Consuming from queues.

use weir_model::{DEFAULT_GROUP, Filter, JoinRequest, QueueName, QuotedText, Refusal};

use super::Rights;
use crate::regex_permissions::RegexCheck;
use crate::rule::{GroupScope, Resource};
use crate::{Right, RuleEffect};

/// A consumer's queue and group, for [checking again](Rights::recheck_consumer).
pub struct ConsumePermit {
    queue: QueueName,
    group: Box<str>,
}

impl Rights {
    /// Checks that the client may join the subscription's group.
    pub fn consume(&self, subscription: &JoinRequest<'_>) -> Result<ConsumePermit, Refusal> {
        let queue = subscription.source.queue();
        let (group, _) = subscription.group()?;
        if !group.is(DEFAULT_GROUP) {
            // A further group keeps its own copy of every message, as a further queue would on RabbitMQ.
            let resource = Resource::Queue(queue.as_str(), GroupScope::Named(&group.name));
            self.require_as(Right::Consume, resource, RegexCheck::Configure(queue.as_str()))?;
        }
        let permit = ConsumePermit { queue: queue.clone(), group: group.name };
        self.recheck_consumer(&permit)?;
        self.require_existing(queue.as_str()).map(|()| permit)
    }

    /// Checks a consumer again. Call it for each consumer when the rights have [changed](super::RightsChange::Changed).
    pub fn recheck_consumer(&self, permit: &ConsumePermit) -> Result<(), Refusal> {
        self.read(permit.queue.as_str(), GroupScope::Named(&permit.group))
    }

    /// A queue that stores a denied topic is denied too, as are its dead letters.
    pub(super) fn read(&self, queue: &str, group: GroupScope<'_>) -> Result<(), Refusal> {
        self.require(Right::Consume, Resource::Queue(queue, group))?;
        let is_origin = |name: &QueueName| {
            self.engine.virtual_host() == "/"
                && queue.strip_prefix(name.as_str()).is_some_and(|rest| rest.trim_end_matches(".dlq").is_empty())
        };
        let is_denied = |filter: &str| {
            self.effect(Right::Consume, Resource::Bridged(filter), RegexCheck::Impossible) == Some(RuleEffect::Deny)
        };
        let stores_denied = |(name, filters): &(QueueName, Vec<Filter>)| {
            is_origin(name) && filters.iter().any(|filter| is_denied(filter.pattern().unwrap_or("#")))
        };
        if !self.principal.is_unrestricted() && self.engine.stored_topics().iter().any(stores_denied) {
            let queue = QuotedText::from(queue);
            return Err(self.denied(format_args!("consume from a topic that the queue {queue} stores")));
        }
        Ok(())
    }
}
