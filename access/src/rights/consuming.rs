//! Consuming: from queues, and from ordinary topics.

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

/// Caches the check of the last topic that a subscriber was offered.
#[derive(Clone, Default)]
pub(super) struct CachedReceiveCheck {
    topic: String,
    version: u64,
    is_allowed: bool,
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

    /// Checks a subscription to ordinary topics, which is shared if it has a `share` name. Each message of an unshared
    /// subscription must also pass [`may_receive`](Self::may_receive).
    pub fn subscribe(&self, share: Option<&str>, filter: &str) -> Result<(), Refusal> {
        let resource = share.map_or(Resource::Topics(filter), |name| Resource::Shared(filter, name));
        if self.principal.is_unrestricted() || self.may_have_subscription_queue() {
            self.require(Right::Consume, resource)
        } else {
            self.require_as(Right::Consume, resource, RegexCheck::Impossible)
        }
    }

    /// RabbitMQ gives an MQTT subscriber a queue, on which the user needs all three permissions.
    fn may_have_subscription_queue(&self) -> bool {
        let (profile, client) = (self.principal.0.profile.read(), self.client_id.as_deref().unwrap_or_default());
        profile.iter().flat_map(|it| it.regex_permissions_in(self.engine.virtual_host())).any(|permissions| {
            [0, 1].map(|qos| format!("mqtt-subscription-{client}qos{qos}")).iter().any(|queue| {
                let checks = [RegexCheck::Configure(queue), RegexCheck::Write(queue), RegexCheck::Read(queue)];
                checks.into_iter().all(|check| permissions.allow(check))
            })
        })
    }

    pub fn may_receive(&mut self, share: Option<&str>, topic: &str) -> bool {
        if self.principal.is_unrestricted() {
            return true;
        } else if let Some(name) = share {
            return self.has(Right::Consume, Resource::Shared(topic, name));
        }
        let version = self.principal.0.version();
        if let Some(last) = self.last_received.as_ref().filter(|last| last.topic == topic && last.version == version) {
            return last.is_allowed;
        }
        let is_allowed = self.has(Right::Consume, Resource::Topics(topic));
        let last = self.last_received.get_or_insert_default();
        topic.clone_into(&mut last.topic);
        (last.version, last.is_allowed) = (version, is_allowed);
        is_allowed
    }
}
