//! The settings of queues, as the defaults, a policy, a queue's entry and the API write them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_core::{QueueOverrides, QueueSettings, Rate, RetryPolicy};
use weir_model::{Filter, Mode, Overflow, QuotedText, Retention};

use super::{Checked, JsonObject};
use crate::key::DEFAULT_HOST;
use crate::scalars::{self, NONE, OVERFLOWS, STRATEGIES, TopicFilter, word_for};

/// Settings by their dotted keys, such as `retention.max_age`. Null stands for `none`.
pub type FlatSettings = BTreeMap<&'static str, Value>;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub struct RetentionSection {
    #[serde(deserialize_with = "scalars::age_limit")]
    max_age: Option<Option<Duration>>,
    #[serde(deserialize_with = "scalars::size_limit")]
    max_bytes: Option<Option<u64>>,
    #[serde(deserialize_with = "scalars::length_limit")]
    max_messages: Option<Option<u64>>,
    /// It may be written here or beside `retention`.
    #[serde(deserialize_with = "scalars::overflow")]
    overflow: Option<Overflow>,
}

impl RetentionSection {
    /// An empty section lifts every limit.
    pub(super) fn write_to(self, overrides: &mut QueueOverrides) -> Result<(), String> {
        if self.overflow.zip(overrides.overflow).is_some_and(|(inside, beside)| inside != beside) {
            return Err("overflow and retention.overflow differ".into());
        }
        overrides.overflow = overrides.overflow.or(self.overflow);
        (overrides.max_age, overrides.max_bytes) = (self.max_age, self.max_bytes);
        overrides.max_messages = self.max_messages;
        if self == Self::default() {
            overrides.set_retention(Retention::default());
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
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
    /// An empty section asks for a wait before every retry.
    pub(super) fn write_to(self, overrides: &mut QueueOverrides) -> Result<(), String> {
        if self.initial_backoff.zip(self.max_backoff).is_some_and(|(initial, max)| max < initial) {
            return Err("retry.max_backoff is below retry.initial_backoff".into());
        }
        (overrides.initial_backoff, overrides.multiplier) = (self.initial_backoff, self.multiplier);
        overrides.max_backoff = self.max_backoff;
        if self == Self::default() {
            overrides.set_retry(RetryPolicy::BACKOFF);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(super) struct PerKeySection {
    #[serde(deserialize_with = "scalars::rate_limit")]
    rate_limit: Option<Option<Rate>>,
    #[serde(deserialize_with = "scalars::count")]
    burst: Option<u32>,
    #[serde(deserialize_with = "scalars::count_limit")]
    max_in_flight: Option<Option<u32>>,
}

impl PerKeySection {
    pub(super) fn write_to(self, overrides: &mut QueueOverrides) {
        (overrides.key_rate_limit, overrides.key_burst) = (self.rate_limit, self.burst);
        overrides.key_max_in_flight = self.max_in_flight;
    }
}

/// Declares a section that has a queue's settings besides its own keys. `#[serde(flatten)]` would do the same, but
/// it loses the key and line of a fault.
macro_rules! with_queue_settings {
    (struct $section:ident { $($own:tt)* }) => {
        with_queue_settings! {
            $section { $($own)* }
            visibility_timeout: std::time::Duration = "scalars::duration",
            max_delivery_count: u32 = "scalars::count",
            auto_commit_interval: std::time::Duration = "scalars::duration",
            consumer_timeout: std::time::Duration = "scalars::duration",
            steal_enabled: bool = "scalars::flag",
            steal_interval: std::time::Duration = "scalars::duration",
            default_prefetch: u16 = "scalars::prefetch",
            group_expiry: std::time::Duration = "scalars::duration",
            overflow: weir_model::Overflow = "scalars::overflow",
            dedup_window: std::time::Duration = "scalars::duration",
            dedup_max_ids: u32 = "scalars::count",
            message_ttl: Option<std::time::Duration> = "scalars::time_to_live",
            expires: Option<std::time::Duration> = "scalars::age_limit",
            dead_letter_exchange: Option<String> = "scalars::route_name",
            dead_letter_routing_key: Option<String> = "scalars::route_name",
            dead_letter_strategy: weir_core::DeadLetterStrategy = "scalars::strategy",
            dead_letter_refused: bool = "scalars::flag",
            delivery_limit: Option<u32> = "scalars::delivery_limit",
            max_priority: Option<u8> = "scalars::max_priority",
            single_active_consumer: bool = "scalars::flag",
            ack_timeout: Option<std::time::Duration> = "scalars::age_limit",
            rate_limit: Option<weir_core::Rate> = "scalars::rate_limit",
            burst: u32 = "scalars::count",
            max_in_flight: Option<u32> = "scalars::count_limit",
        }
    };
    ($section:ident { $($own:tt)* } $($key:ident: $type:ty = $reader:literal,)*) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = "keys with values")]
        #[allow(unreachable_pub, reason = "some sections are parts of public ones")]
        pub struct $section {
            $($own)*
            retention: Option<$crate::objects::settings::RetentionSection>,
            retry: Option<$crate::objects::settings::RetrySection>,
            per_key: Option<$crate::objects::settings::PerKeySection>,
            $(#[serde(default, deserialize_with = $reader)] $key: Option<$type>,)*
        }

        impl $section {
            fn take_overrides(&mut self) -> Result<weir_core::QueueOverrides, String> {
                let mut overrides = weir_core::QueueOverrides::default();
                $(overrides.$key = self.$key.take();)*
                self.retention.map_or(Ok(()), |section| section.write_to(&mut overrides))?;
                self.retry.map_or(Ok(()), |section| section.write_to(&mut overrides))?;
                self.per_key.into_iter().for_each(|section| section.write_to(&mut overrides));
                $crate::objects::settings::check_route(&overrides).map(|()| overrides)
            }
        }
    };
}
pub(super) use with_queue_settings;

/// A key that is left blank reads as the default exchange, which would lead a dead letter back to its own queue.
pub(super) fn check_route(overrides: &QueueOverrides) -> Result<(), String> {
    let is_default = overrides.dead_letter_exchange == Some(Some(String::new()));
    if is_default && !matches!(overrides.dead_letter_routing_key, Some(Some(_))) {
        return Err("an empty dead_letter_exchange is the default exchange, and needs dead_letter_routing_key".into());
    }
    Ok(())
}

/// Checks settings against the queue that they are for.
pub(crate) fn check_for_queue(own: &QueueOverrides, mode: Option<Mode>, virtual_host: &str) -> Result<(), String> {
    if (mode, own.overflow) == (Some(Mode::Stream), Some(Overflow::Refuse)) {
        return Err("a stream always drops its oldest, so overflow cannot be refuse".into());
    } else if own.topics.is_some() && virtual_host != DEFAULT_HOST {
        return Err("only a queue of the virtual host / can store topics".into());
    }
    Ok(())
}

pub(super) fn filters(topics: Option<Vec<TopicFilter>>) -> Option<Vec<Filter>> {
    topics.filter(|list| !list.is_empty()).map(|list| list.into_iter().map(|TopicFilter(filter)| filter).collect())
}

with_queue_settings! {
    struct OwnSettingsSection {
        topics: Option<Vec<TopicFilter>>,
    }
}

impl Checked for QueueOverrides {
    type Section = OwnSettingsSection;

    fn check(mut section: OwnSettingsSection) -> Result<Self, String> {
        let mut own = section.take_overrides()?;
        own.topics = filters(section.topics);
        Ok(own)
    }
}

/// Applies a JSON merge patch to a queue's own settings.
pub fn patched(
    own: &QueueOverrides,
    patch: &JsonObject,
    mode: Mode,
    virtual_host: &str,
) -> Result<QueueOverrides, String> {
    let mut settings = written(own);
    merge_patch(&mut settings, patch, &in_effect(&QueueSettings::default()))?;
    let own = QueueOverrides::from_json(settings.into())?;
    check_for_queue(&own, Some(mode), virtual_host).map(|()| own)
}

/// A section is removed with its last key. Keys are checked here, since removing a mistyped one would otherwise seem to
/// work.
fn merge_patch(settings: &mut JsonObject, patch: &JsonObject, known: &JsonObject) -> Result<(), String> {
    for (key, value) in patch {
        let unknown = || {
            let keys = Vec::from_iter(known.keys().map(String::as_str)).join(", ");
            format!("no setting {}; expected one of {keys}", QuotedText::from(key.as_str()))
        };
        let before = settings.remove(key);
        match (value, known.get(key).ok_or_else(unknown)?) {
            (Value::Null, _) => {}
            (Value::Object(patch), Value::Object(known)) => {
                let mut section = before.and_then(|it| it.as_object().cloned()).unwrap_or_default();
                merge_patch(&mut section, patch, known)?;
                settings.extend((patch.is_empty() || !section.is_empty()).then(|| (key.clone(), section.into())));
            }
            _ => _ = settings.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

/// The keys that are set, as they can be written.
pub fn written(overrides: &QueueOverrides) -> JsonObject {
    nested(flat(overrides).into_iter().map(|(key, value)| (key, if value.is_null() { NONE.into() } else { value })))
}

/// Every key, with null for what there is none of.
pub fn in_effect(settings: &QueueSettings) -> JsonObject {
    nested(flat(&QueueOverrides::all_of(settings)))
}

/// The keys whose values differ from those of `base`, as they can be written.
pub(super) fn differences(settings: &QueueSettings, base: &QueueSettings) -> JsonObject {
    let base = flat(&QueueOverrides::all_of(base));
    nested(flat(&QueueOverrides::all_of(settings)).into_iter().filter(|(key, value)| base[key] != *value))
}

fn nested(flat: impl IntoIterator<Item = (&'static str, Value)>) -> JsonObject {
    let mut settings = Value::from(JsonObject::new());
    for (key, value) in flat {
        *key.split('.').fold(&mut settings, |section, name| &mut section[name]) = value;
    }
    std::mem::take(settings.as_object_mut().expect("it began as an object"))
}

/// The keys that are set.
pub fn flat(overrides: &QueueOverrides) -> FlatSettings {
    // A key is written under the name in front of it, or else under that of its field.
    macro_rules! keys {
        ($($($name:literal)? $key:ident: $write:expr,)*) => {
            [$(overrides.$key.clone().map(|value| ([$($name,)? stringify!($key)][0], $write(value))),)*]
        };
    }
    let duration_or_null = |value: Option<Duration>| value.map(duration).into();
    let entries: [Option<(&str, Value)>; _] = keys! {
        visibility_timeout: duration,
        max_delivery_count: Value::from,
        auto_commit_interval: duration,
        consumer_timeout: duration,
        steal_enabled: Value::from,
        steal_interval: duration,
        default_prefetch: Value::from,
        group_expiry: duration,
        "retention.max_age" max_age: duration_or_null,
        "retention.max_bytes" max_bytes: |bytes: Option<u64>| bytes.map(size).into(),
        "retention.max_messages" max_messages: Value::from,
        overflow: |overflow| word_for(&overflow, OVERFLOWS).into(),
        "retry.initial_backoff" initial_backoff: duration,
        "retry.multiplier" multiplier: Value::from,
        "retry.max_backoff" max_backoff: duration,
        dedup_window: duration,
        dedup_max_ids: Value::from,
        message_ttl: duration_or_null,
        expires: duration_or_null,
        dead_letter_exchange: Value::from,
        dead_letter_routing_key: Value::from,
        dead_letter_strategy: |strategy| word_for(&strategy, STRATEGIES).into(),
        dead_letter_refused: Value::from,
        delivery_limit: Value::from,
        max_priority: Value::from,
        single_active_consumer: Value::from,
        ack_timeout: duration_or_null,
        rate_limit: rate_or_null,
        burst: Value::from,
        max_in_flight: Value::from,
        "per_key.rate_limit" key_rate_limit: rate_or_null,
        "per_key.burst" key_burst: Value::from,
        "per_key.max_in_flight" key_max_in_flight: Value::from,
        topics: topics,
    };
    entries.into_iter().flatten().collect()
}

fn topics(filters: Vec<Filter>) -> Value {
    (!filters.is_empty()).then(|| Value::from_iter(filters.iter().map(|it| it.pattern().unwrap_or("#")))).into()
}

fn rate_or_null(rate: Option<Rate>) -> Value {
    let written = rate.map(|Rate { count, period }| {
        let period = duration(period);
        let period = period.as_str().unwrap_or_default();
        let unit = period.strip_prefix('1').filter(|unit| unit.bytes().all(|byte| byte.is_ascii_alphabetic()));
        format!("{count}/{}", unit.unwrap_or(period))
    });
    written.into()
}

fn size(bytes: u64) -> Value {
    let units = [(1 << 30, "GiB"), (1_000_000_000, "GB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
    in_largest_unit(bytes, units).unwrap_or(bytes.into())
}

/// humantime alone would write 90 days as months, days, hours, minutes and seconds.
pub(super) fn duration(duration: Duration) -> Value {
    let whole = in_largest_unit(duration.as_secs(), [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")]);
    let exact = whole.filter(|_| duration.subsec_nanos() == 0 && !duration.is_zero());
    exact.unwrap_or_else(|| humantime::format_duration(duration).to_string().into())
}

fn in_largest_unit<const N: usize>(amount: u64, units: [(u64, &str); N]) -> Option<Value> {
    let (size, unit) = units.into_iter().find(|(size, _)| amount.is_multiple_of(*size))?;
    Some(format!("{}{unit}", amount / size).into())
}
