//! The settings of a queue: their values, what one source says about them, and how that is stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Filter, Mode, Overflow, Retention};

use super::{DeliveryLimits, Rate, RetryPolicy};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueSettings {
    pub visibility_timeout: Duration,
    pub max_delivery_count: u32,
    pub auto_commit_interval: Duration,
    pub consumer_timeout: Duration,
    pub steal_enabled: bool,
    pub steal_interval: Duration,
    pub default_prefetch: u16,
    pub group_expiry: Duration,
    pub retention: Retention,
    pub overflow: Overflow,
    pub retry: RetryPolicy,
    pub dedup_window: Duration,
    pub dedup_max_ids: u32,
    pub message_ttl: Option<Duration>,
    /// The queue is deleted when it has been unused for this long.
    pub expires: Option<Duration>,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_routing_key: Option<String>,
    pub dead_letter_strategy: DeadLetterStrategy,
    /// A publish that a full queue refuses also goes to the dead-letter exchange.
    pub dead_letter_refused: bool,
    /// How often a message may be delivered again, counted as RabbitMQ does. It replaces `max_delivery_count`.
    pub delivery_limit: Option<u32>,
    pub max_priority: Option<u8>,
    pub single_active_consumer: bool,
    /// Ordinary publishes that match one of these are stored in the queue too.
    pub topics: Vec<Filter>,
    /// A consumer that keeps a delivery unsettled for this long is ended.
    pub ack_timeout: Option<Duration>,
    pub per_group: DeliveryLimits,
    pub per_key: DeliveryLimits,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            visibility_timeout: Duration::from_secs(30),
            max_delivery_count: 5,
            auto_commit_interval: Duration::from_secs(5),
            consumer_timeout: Duration::from_secs(120),
            steal_enabled: true,
            steal_interval: Duration::from_secs(5),
            default_prefetch: 100,
            group_expiry: Duration::from_hours(7 * 24),
            retention: Retention::default(),
            overflow: Overflow::Refuse,
            retry: RetryPolicy::IMMEDIATE_THEN_BACKOFF,
            dedup_window: Duration::from_secs(5 * 60),
            dedup_max_ids: 250_000,
            message_ttl: None,
            expires: None,
            dead_letter_exchange: None,
            dead_letter_routing_key: None,
            dead_letter_strategy: DeadLetterStrategy::AtMostOnce,
            dead_letter_refused: false,
            delivery_limit: None,
            max_priority: None,
            single_active_consumer: false,
            topics: Vec::new(),
            ack_timeout: None,
            per_group: DeliveryLimits::NONE,
            per_key: DeliveryLimits::NONE,
        }
    }
}

impl QueueSettings {
    pub(crate) fn has_delivery_limits(&self) -> bool {
        self.per_group.is_any() || self.per_key.is_any()
    }
}

/// Stored: add variants only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterStrategy {
    AtMostOnce,
    AtLeastOnce,
}

/// Declares each key with its type and the field of [`QueueSettings`] that it sets. After `|` comes a variant in which
/// format 1 stored a whole section.
macro_rules! keys {
    ($($key:ident: $type:ty => $($field:ident).+ $(| $whole:ident($section:ty))?,)*) => {
        /// What one source says about a queue's settings. `Some(None)` lifts a value that a lower source gives.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct QueueOverrides {
            /// The type of a listed queue. If unset, a new queue is classic and an existing one stays as it is.
            pub mode: Option<Mode>,
            $(pub $key: Option<$type>,)*
        }

        /// One override as it is stored.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[expect(non_camel_case_types)]
        pub(crate) enum StoredSetting {
            $($key($type), $($whole($section),)?)*
        }

        impl QueueOverrides {
            /// Sets every key.
            pub fn all_of(settings: &QueueSettings) -> Self {
                Self { mode: None, $($key: Some(Clone::clone(&settings.$($field).+)),)* }
            }

            /// These, without the keys that `other` sets.
            #[must_use]
            pub fn except(&self, other: &Self) -> Self {
                Self { mode: self.mode, $($key: self.$key.clone().filter(|_| other.$key.is_none()),)* }
            }

            /// These, and the keys that only `lower` sets.
            #[must_use]
            pub fn over(&self, lower: &Self) -> Self {
                Self { mode: self.mode.or(lower.mode), $($key: self.$key.as_ref().or(lower.$key.as_ref()).cloned(),)* }
            }

            fn write_to(&self, settings: &mut QueueSettings) {
                $(self.$key.iter().for_each(|value| settings.$($field).+.clone_from(value));)*
            }

            pub(crate) fn to_list(&self) -> Vec<StoredSetting> {
                [$(self.$key.clone().map(StoredSetting::$key),)*].into_iter().flatten().collect()
            }

            pub(crate) fn from_list(list: &[StoredSetting]) -> Self {
                let mut overrides = Self::default();
                list.iter().cloned().for_each(|setting| match setting {
                    $(StoredSetting::$key(value) => overrides.$key = Some(value),)*
                    StoredSetting::whole_retention(retention) => overrides.set_retention(retention),
                    StoredSetting::whole_retry(retry) => overrides.set_retry(retry),
                });
                overrides
            }
        }
    };
}

// Their order is part of the log's format: add to the end.
keys! {
    visibility_timeout: Duration => visibility_timeout,
    max_delivery_count: u32 => max_delivery_count,
    auto_commit_interval: Duration => auto_commit_interval,
    consumer_timeout: Duration => consumer_timeout,
    steal_enabled: bool => steal_enabled,
    steal_interval: Duration => steal_interval,
    default_prefetch: u16 => default_prefetch,
    group_expiry: Duration => group_expiry | whole_retention(Retention),
    overflow: Overflow => overflow | whole_retry(RetryPolicy),
    dedup_window: Duration => dedup_window,
    dedup_max_ids: u32 => dedup_max_ids,
    max_age: Option<Duration> => retention.max_age,
    max_bytes: Option<u64> => retention.max_bytes,
    max_messages: Option<u64> => retention.max_messages,
    initial_backoff: Duration => retry.initial_backoff,
    multiplier: f64 => retry.multiplier,
    max_backoff: Duration => retry.max_backoff,
    message_ttl: Option<Duration> => message_ttl,
    expires: Option<Duration> => expires,
    dead_letter_exchange: Option<String> => dead_letter_exchange,
    dead_letter_routing_key: Option<String> => dead_letter_routing_key,
    dead_letter_strategy: DeadLetterStrategy => dead_letter_strategy,
    dead_letter_refused: bool => dead_letter_refused,
    delivery_limit: Option<u32> => delivery_limit,
    max_priority: Option<u8> => max_priority,
    single_active_consumer: bool => single_active_consumer,
    topics: Vec<Filter> => topics,
    ack_timeout: Option<Duration> => ack_timeout,
    rate_limit: Option<Rate> => per_group.rate_limit,
    burst: u32 => per_group.burst,
    max_in_flight: Option<u32> => per_group.max_in_flight,
    key_rate_limit: Option<Rate> => per_key.rate_limit,
    key_burst: u32 => per_key.burst,
    key_max_in_flight: Option<u32> => per_key.max_in_flight,
}

impl QueueOverrides {
    /// Sets all three limits, and so lifts those that `retention` does not have.
    pub fn set_retention(&mut self, Retention { max_age, max_bytes, max_messages }: Retention) {
        (self.max_age, self.max_bytes, self.max_messages) = (Some(max_age), Some(max_bytes), Some(max_messages));
    }

    pub fn set_retry(&mut self, RetryPolicy { initial_backoff, multiplier, max_backoff }: RetryPolicy) {
        (self.initial_backoff, self.multiplier) = (Some(initial_backoff), Some(multiplier));
        self.max_backoff = Some(max_backoff);
    }

    pub fn apply_to(&self, settings: &mut QueueSettings) {
        self.write_to(settings);
        // An inherited backoff gives way to the one that is set here.
        let RetryPolicy { initial_backoff, max_backoff, .. } = &mut settings.retry;
        match self.max_backoff {
            Some(_) => *initial_backoff = (*initial_backoff).min(*max_backoff),
            None if self.initial_backoff.is_some() => *max_backoff = (*max_backoff).max(*initial_backoff),
            None => {}
        }
    }

    pub(super) fn sets_retry(&self) -> bool {
        self.initial_backoff.is_some() || self.multiplier.is_some() || self.max_backoff.is_some()
    }
}
