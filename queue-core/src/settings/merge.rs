//! Merges the sources of a queue's settings, key by key. This is the only place that knows their precedence.

use std::borrow::Cow;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Overflow, QueueArguments, QueueName, Retention};

use super::{DeadLetterStrategy, QueueOverrides, QueueSettings, RetryPolicy, Settings};
use crate::namespace::Namespace;

/// What can override the defaults, in rising order of precedence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Policy(String),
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
    /// A client's limits are measured as RabbitMQ does, so they apply beside the operator's.
    pub declared_limits: (Retention, Overflow),
    pub plain: PlainConsumerSettings,
}

/// A plain consumer expects RabbitMQ, so it gets these only if a source other than the defaults sets them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlainConsumerSettings {
    pub visibility_timeout: Option<Duration>,
    pub max_delivery_count: Option<u32>,
    pub steal_enabled: Option<bool>,
    pub retry: Option<RetryPolicy>,
}

/// The settings that applying a record depends on. They are logged, so that recovery and followers need no others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MessageRules {
    pub ttl: Option<Duration>,
    pub max_priority: Option<u8>,
}

impl Settings {
    /// What each source says about a queue, in rising order of precedence.
    pub(crate) fn sources<'a>(
        &'a self,
        (host, name): (&Namespace, &QueueName),
        arguments: Option<&QueueArguments>,
        own: QueueOverrides,
    ) -> Vec<(SettingSource, Cow<'a, QueueOverrides>)> {
        let policies = self.host(host).into_iter().flat_map(|host| &host.policies).filter(|it| it.matches_queue(name));
        let policies = policies.map(|it| (SettingSource::Policy(it.name.clone()), Cow::Borrowed(&it.queues)));
        (policies.chain(arguments.map(|it| (SettingSource::Argument, Cow::Owned(overrides_of(it))))))
            .chain([(SettingSource::Api, Cow::Owned(own))])
            .chain(self.entry(host, name.as_str()).map(|entry| (SettingSource::File, Cow::Borrowed(entry))))
            .collect()
    }

    /// The highest source that sets a key wins. A client's limit cannot lift an operator's, and nor the other way
    /// round, so both of those apply.
    pub(crate) fn effective(
        &self,
        queue @ (host, _): (&Namespace, &QueueName),
        arguments: Option<&QueueArguments>,
        own: QueueOverrides,
    ) -> EffectiveSettings {
        let mut all = match host.as_str() {
            Namespace::SESSION_QUEUES => self.session_queues.clone(),
            Namespace::TABLES => QueueSettings::default(),
            _ => self.defaults.clone(),
        };
        let mut set = QueueOverrides::default();
        for (source, mut overrides) in self.sources(queue, arguments, own) {
            if source == SettingSource::Argument {
                overrides = Cow::Owned(without_limits(&overrides));
            }
            overrides.apply_to(&mut all);
            set = overrides.over(&set);
        }
        let mut declared_limits = (Retention::default(), Overflow::DropOldest);
        if let Some(arguments) = arguments {
            all.message_ttl = lower(all.message_ttl, arguments.message_ttl);
            all.expires = lower(all.expires, arguments.expires);
            all.delivery_limit = lower(all.delivery_limit, arguments.delivery_limit);
            declared_limits = (arguments.limits, arguments.overflow.or(set.overflow).unwrap_or(Overflow::DropOldest));
        }
        let QueueOverrides { visibility_timeout, max_delivery_count, steal_enabled, .. } = set;
        let retry = set.sets_retry().then_some(all.retry);
        let plain = PlainConsumerSettings { visibility_timeout, max_delivery_count, steal_enabled, retry };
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

    /// The settings as an operator sees them, with the lower of each pair of limits.
    pub(crate) fn shown(&self) -> QueueSettings {
        let (own, (declared, declared_overflow)) = (self.all.retention, self.declared_limits);
        let retention = Retention {
            max_age: lower(own.max_age, declared.max_age),
            max_bytes: lower(own.max_bytes, declared.max_bytes),
            max_messages: lower(own.max_messages, declared.max_messages),
        };
        let is_declared = (retention.max_bytes, retention.max_messages) != (own.max_bytes, own.max_messages);
        let overflow = if is_declared { declared_overflow } else { self.all.overflow };
        QueueSettings { retention, overflow, ..self.all.clone() }
    }
}

fn overrides_of(arguments: &QueueArguments) -> QueueOverrides {
    let (Retention { max_age, max_bytes, max_messages }, route) = (arguments.limits, arguments.dead_letter_route());
    QueueOverrides {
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
        ..QueueOverrides::default()
    }
}

fn without_limits(declared: &QueueOverrides) -> QueueOverrides {
    let mut rest = QueueOverrides { message_ttl: None, expires: None, delivery_limit: None, ..declared.clone() };
    (rest.max_age, rest.max_bytes, rest.max_messages) = (None, None, None);
    rest
}

fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
