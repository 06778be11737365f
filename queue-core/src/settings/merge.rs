//! Merges the sources of a queue's settings, key by key. This is the only place that knows their precedence.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Mode, Overflow, QueueArguments, QueueName, QueueType, Retention};

use super::policy::applying;
use super::{DeadLetterStrategy, Policy, QueueOverrides, QueueSettings, RetryPolicy, Settings};
use crate::namespace::Namespace;

/// RabbitMQ's default `delivery-limit`.
const QUORUM_DELIVERY_LIMIT: u32 = 20;

/// What can override the defaults, in rising order of precedence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Policy {
        name: String,
        has_regex: bool,
    },
    /// The arguments that a client declared the queue with.
    Argument,
    Api,
    File,
}

/// The settings in effect for one queue.
#[derive(Clone, PartialEq)]
pub(crate) struct EffectiveSettings {
    /// Its `retention` is the operator's.
    pub all: QueueSettings,
    /// The limits of a client and of a policy with a regular expression are measured as RabbitMQ does, so they apply
    /// beside the operator's.
    pub declared_limits: (Retention, Overflow),
    pub plain: PlainConsumerSettings,
}

/// A plain consumer expects RabbitMQ, so it gets these only if a source other than the defaults sets them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlainConsumerSettings {
    pub visibility_timeout: Option<Duration>,
    pub max_delivery_count: Option<u32>,
    /// The setting, or else the default of a quorum queue.
    pub delivery_limit: Option<u32>,
    pub steal_enabled: Option<bool>,
    pub retry: Option<RetryPolicy>,
}

/// The settings that applying a record depends on. They are logged, so that recovery and followers need no others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MessageRules {
    pub ttl: Option<Duration>,
    pub max_priority: Option<u8>,
}

/// What the merge needs to know about a queue.
#[derive(Clone, Copy)]
pub(crate) struct QueueFacts<'a> {
    pub host: &'a Namespace,
    pub name: &'a QueueName,
    pub mode: Mode,
    pub arguments: Option<&'a QueueArguments>,
}

impl QueueFacts<'_> {
    fn queue_type(self) -> QueueType {
        QueueType::of(self.mode, self.arguments)
    }
}

impl Settings {
    /// What each source says about a queue, in rising order of precedence.
    pub(crate) fn sources(
        &self,
        queue: QueueFacts<'_>,
        own: QueueOverrides,
    ) -> Vec<(SettingSource, Cow<'_, QueueOverrides>)> {
        let all = self.host(queue.host).map_or(&[][..], |host| &host.policies);
        let policies = applying(all, |it| it.matches_queue(queue.name, queue.queue_type(), queue.arguments.is_some()));
        let source = |it: &Policy| SettingSource::Policy { name: it.name.clone(), has_regex: it.has_regex() };
        let mut sources = Vec::from_iter(policies.map(|it| (source(it), it.settings_for(queue.queue_type()))));
        sources.reverse();
        sources.extend(queue.arguments.map(|it| (SettingSource::Argument, Cow::Owned(it.into()))));
        sources.push((SettingSource::Api, Cow::Owned(own)));
        sources.extend(self.entry(queue.host, queue.name.as_str()).map(|it| (SettingSource::File, Cow::Borrowed(it))));
        sources
    }

    /// The highest source that sets a key wins. A client's limit cannot lift an operator's, and nor the other way
    /// round, so both of those apply.
    pub(crate) fn effective(&self, queue: QueueFacts<'_>, own: QueueOverrides) -> EffectiveSettings {
        let mut all = match queue.host.as_str() {
            Namespace::SESSION_QUEUES => self.session_queues.clone(),
            // A virtual host that is no longer listed has lost its policies, and must not lose messages to the
            // defaults.
            _ if self.host(queue.host).is_none() => QueueSettings::default(),
            _ => self.defaults.clone(),
        };
        let is_quorum = queue.queue_type() == QueueType::Quorum;
        let (mut set, mut limits, mut overflow) = (QueueOverrides::default(), Retention::default(), None);
        for (source, mut overrides) in self.sources(queue, own) {
            if matches!(source, SettingSource::Argument | SettingSource::Policy { has_regex: true, .. }) {
                limits = lowest(limits, take_retention(overrides.to_mut()));
            }
            if source == SettingSource::Argument {
                let declared = overrides.to_mut();
                (declared.message_ttl, declared.expires) = (None, None);
                (declared.delivery_limit, declared.ack_timeout) = (None, None);
                overflow = overflow.or(declared.overflow);
            } else if is_quorum && matches!(source, SettingSource::Policy { has_regex: true, .. }) {
                // On RabbitMQ a policy's overflow wins for a quorum queue, and the argument's for a classic one.
                overflow = overrides.overflow;
            }
            overrides.apply_to(&mut all);
            set = overrides.over(&set);
        }
        if let Some(arguments) = queue.arguments {
            all.message_ttl = lower(all.message_ttl, arguments.message_ttl);
            all.expires = lower(all.expires, arguments.expires);
            all.delivery_limit = lower(all.delivery_limit, arguments.delivery_limit);
            all.ack_timeout = lower(all.ack_timeout, arguments.ack_timeout);
        }
        let declared_limits = (limits, overflow.or(set.overflow).unwrap_or(Overflow::DropOldest));
        // RabbitMQ also applies its default without a dead-letter exchange, where it would lose the message.
        let has_default_limit = is_quorum
            && all.dead_letter_exchange.is_some()
            && (set.delivery_limit, set.max_delivery_count) == (None, None);
        let delivery_limit = all.delivery_limit.or(has_default_limit.then_some(QUORUM_DELIVERY_LIMIT));
        let QueueOverrides { visibility_timeout, max_delivery_count, steal_enabled, .. } = set;
        let retry = set.sets_retry().then_some(all.retry);
        let plain =
            PlainConsumerSettings { visibility_timeout, max_delivery_count, delivery_limit, steal_enabled, retry };
        EffectiveSettings { all, declared_limits, plain }
    }
}

impl EffectiveSettings {
    pub(crate) fn message_rules(&self) -> MessageRules {
        MessageRules { ttl: self.all.message_ttl, max_priority: self.all.max_priority }
    }

    pub(crate) fn has_dead_letter_exchange(&self) -> bool {
        self.all.dead_letter_exchange.is_some()
    }

    /// Whether a dead letter without a route waits for one.
    pub(crate) fn keeps_dead_letters(&self) -> bool {
        self.has_dead_letter_exchange() && self.all.dead_letter_strategy == DeadLetterStrategy::AtLeastOnce
    }

    /// Whether a full queue does what RabbitMQ's `reject-publish` or `reject-publish-dlx` asks for.
    pub(crate) fn rejects_publishes(&self) -> bool {
        let (limits, overflow) = self.declared_limits;
        (overflow == Overflow::Refuse && limits != Retention::default())
            || (self.all.dead_letter_refused && self.has_dead_letter_exchange())
    }

    /// The settings as an operator sees them, with the lower of each pair of limits.
    pub(crate) fn shown(&self) -> QueueSettings {
        let (own, (declared, declared_overflow)) = (self.all.retention, self.declared_limits);
        let retention = lowest(own, declared);
        let is_declared = (retention.max_bytes, retention.max_messages) != (own.max_bytes, own.max_messages);
        let overflow = if is_declared { declared_overflow } else { self.all.overflow };
        QueueSettings { retention, overflow, ..self.all.clone() }
    }
}

impl From<&QueueArguments> for QueueOverrides {
    fn from(arguments: &QueueArguments) -> Self {
        let (Retention { max_age, max_bytes, max_messages }, route) = (arguments.limits, arguments.dead_letter_route());
        Self {
            max_age: max_age.map(Some),
            max_bytes: max_bytes.map(Some),
            max_messages: max_messages.map(Some),
            message_ttl: arguments.message_ttl.map(Some),
            expires: arguments.expires.map(Some),
            delivery_limit: arguments.delivery_limit.map(Some),
            overflow: arguments.overflow,
            dead_letter_refused: arguments.overflow.map(|_| arguments.dead_letters_refused),
            dead_letter_exchange: route.map(|(exchange, _)| Some(exchange.to_owned())),
            dead_letter_routing_key: arguments.dead_letter_routing_key.clone().map(Some),
            dead_letter_strategy: arguments.dead_letters_at_least_once().then_some(DeadLetterStrategy::AtLeastOnce),
            max_priority: arguments.max_priority.map(Some),
            single_active_consumer: arguments.single_active_consumer.then_some(true),
            ack_timeout: arguments.ack_timeout.map(Some),
            ..Self::default()
        }
    }
}

fn take_retention(overrides: &mut QueueOverrides) -> Retention {
    Retention {
        max_age: overrides.max_age.take().flatten(),
        max_bytes: overrides.max_bytes.take().flatten(),
        max_messages: overrides.max_messages.take().flatten(),
    }
}

fn lowest(one: Retention, other: Retention) -> Retention {
    Retention {
        max_age: lower(one.max_age, other.max_age),
        max_bytes: lower(one.max_bytes, other.max_bytes),
        max_messages: lower(one.max_messages, other.max_messages),
    }
}

fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
