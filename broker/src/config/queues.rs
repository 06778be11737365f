//! The `queue_manager` and `queues` sections.

use std::time::Duration;

use serde::Deserialize;
use weir_core::{QueueOverrides, RetryPolicy};
use weir_model::{Mode, Overflow, QueueName, Retention};

use super::scalars::{self, TopicFilter};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(super) struct RetentionSection {
    #[serde(deserialize_with = "scalars::duration")]
    max_age: Option<Duration>,
    #[serde(deserialize_with = "scalars::positive_size")]
    max_bytes: Option<u64>,
    #[serde(deserialize_with = "scalars::large_count")]
    max_messages: Option<u64>,
    /// It may be written here or beside `retention`.
    #[serde(deserialize_with = "scalars::overflow")]
    pub(super) overflow: Option<Overflow>,
}

impl RetentionSection {
    pub(super) fn limits(self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_bytes, max_messages: self.max_messages }
    }

    /// The one `overflow` that the two places for it agree on.
    pub(super) fn overflow(self, beside: Option<Overflow>) -> Result<Option<Overflow>, &'static str> {
        let differ = self.overflow.zip(beside).is_some_and(|(inside, beside)| inside != beside);
        if differ { Err("overflow and retention.overflow differ") } else { Ok(beside.or(self.overflow)) }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(super) struct RetrySection {
    #[serde(deserialize_with = "scalars::backoff")]
    initial_backoff: Option<Duration>,
    #[serde(deserialize_with = "scalars::multiplier")]
    multiplier: Option<f64>,
    #[serde(deserialize_with = "scalars::backoff")]
    max_backoff: Option<Duration>,
}

impl RetrySection {
    pub(super) fn into_settings(self) -> Result<RetryPolicy, &'static str> {
        let default = RetryPolicy::default();
        let ceiling = self.max_backoff.unwrap_or(Duration::MAX);
        let initial_backoff = self.initial_backoff.unwrap_or(default.initial_backoff.min(ceiling));
        let max_backoff = self.max_backoff.unwrap_or(default.max_backoff.max(initial_backoff));
        if max_backoff < initial_backoff {
            return Err("retry.max_backoff is below retry.initial_backoff");
        }
        Ok(RetryPolicy { initial_backoff, multiplier: self.multiplier.unwrap_or(default.multiplier), max_backoff })
    }
}

/// Declares a section that has a queue's settings besides its own keys. `#[serde(flatten)]` would do the same, but
/// it loses the key and line of a fault.
macro_rules! with_queue_settings {
    (struct $section:ident { $($own:tt)* }) => {
        with_queue_settings! {
            $section { $($own)* }
            visibility_timeout: Duration = "scalars::duration",
            max_delivery_count: u32 = "scalars::count",
            auto_commit_interval: Duration = "scalars::duration",
            consumer_timeout: Duration = "scalars::duration",
            steal_enabled: bool = "scalars::flag",
            steal_interval: Duration = "scalars::duration",
            default_prefetch: u16 = "scalars::prefetch",
            group_expiry: Duration = "scalars::duration",
            overflow: Overflow = "scalars::overflow",
            dedup_window: Duration = "scalars::duration",
            dedup_max_ids: u32 = "scalars::count",
        }
    };
    ($section:ident { $($own:tt)* } $($key:ident: $type:ty = $reader:literal,)*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "keys with values")]
        pub(super) struct $section {
            $($own)*
            retention: Option<RetentionSection>,
            retry: Option<RetrySection>,
            $(#[serde(default, deserialize_with = $reader)] $key: Option<$type>,)*
        }

        impl $section {
            pub(super) fn overrides(&self) -> Result<QueueOverrides, &'static str> {
                let mut overrides = QueueOverrides::default();
                $(overrides.$key = self.$key;)*
                overrides.retention = self.retention.map(RetentionSection::limits);
                overrides.overflow = self.retention.unwrap_or_default().overflow(self.overflow)?;
                overrides.retry = self.retry.map(RetrySection::into_settings).transpose()?;
                Ok(overrides)
            }
        }
    };
}
pub(super) use with_queue_settings;

with_queue_settings! {
    struct QueueManagerSection {
        #[serde(default, deserialize_with = "scalars::flag")]
        pub(super) auto_create_queues: Option<bool>,
    }
}

with_queue_settings! {
    struct QueueSection {
        #[serde(deserialize_with = "scalars::queue_name")]
        pub(super) name: QueueName,
        #[serde(default, deserialize_with = "scalars::queue_type")]
        r#type: Option<Mode>,
        topics: Option<Vec<TopicFilter>>,
    }
}

impl QueueSection {
    pub(super) fn own_overrides(&self) -> Result<QueueOverrides, &'static str> {
        let mut own = self.overrides()?;
        check_overflow(self.r#type, own.overflow)?;
        own.mode = self.r#type;
        own.topics = self.topics.iter().flatten().map(|TopicFilter(filter)| filter.clone()).collect();
        Ok(own)
    }
}

pub(super) fn check_overflow(mode: Option<Mode>, overflow: Option<Overflow>) -> Result<(), &'static str> {
    if (mode, overflow) == (Some(Mode::Stream), Some(Overflow::Refuse)) {
        return Err("a stream always drops its oldest, so overflow cannot be refuse");
    }
    Ok(())
}
