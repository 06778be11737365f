//! One queue's settings as JSON, with the keys and values that the file has for them.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use weir_core::{QueueOverrides, QueueSettings};
use weir_model::{Mode, Overflow, QuotedText};

use super::queues::{RetentionSection, RetrySection, check_overflow, with_queue_settings};
use super::{scalars, without_position};

type JsonObject = Map<String, Value>;

with_queue_settings! {
    struct OwnSettingsSection {}
}

/// Applies a JSON merge patch to the settings of a queue of type `mode`.
pub(crate) fn patched(own: &QueueOverrides, patch: &JsonObject, mode: Mode) -> Result<QueueOverrides, String> {
    let mut settings = set_in(own);
    merge(&mut settings, patch, &all_of(&QueueSettings::default()))?;
    // Go through YAML, so that values get the same parsing and checks as in the file.
    let yaml = serde_yaml::to_string(&settings).map_err(|error| error.to_string())?;
    let section: OwnSettingsSection = serde_yaml::from_str(&yaml).map_err(|error| without_position(&error))?;
    let own = section.overrides()?;
    check_overflow(Some(mode), own.overflow)?;
    Ok(own)
}

/// A section is removed with its last key. Keys are checked here, since removing a mistyped one would otherwise seem to
/// work.
fn merge(settings: &mut JsonObject, patch: &JsonObject, known: &JsonObject) -> Result<(), String> {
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
                merge(&mut section, patch, known)?;
                settings.extend((patch.is_empty() || !section.is_empty()).then(|| (key.clone(), section.into())));
            }
            _ => _ = settings.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

macro_rules! written {
    ($($key:ident: $write:expr,)*) => {
        /// Every key, with null for a limit or a backoff that there is none of.
        pub(crate) fn all_of(settings: &QueueSettings) -> JsonObject {
            JsonObject::from_iter([$((stringify!($key).to_owned(), $write(settings.$key)),)*])
        }

        /// Only the keys that are set.
        pub(crate) fn set_in(overrides: &QueueOverrides) -> JsonObject {
            let entries = [$(overrides.$key.map(|value| (stringify!($key).to_owned(), $write(value))),)*];
            let mut settings = JsonObject::from_iter(entries.into_iter().flatten());
            for section in settings.values_mut().filter_map(Value::as_object_mut) {
                section.retain(|_, value| !value.is_null());
            }
            settings
        }
    };
}

written! {
    visibility_timeout: duration,
    max_delivery_count: Value::from,
    auto_commit_interval: duration,
    consumer_timeout: duration,
    steal_enabled: Value::from,
    steal_interval: duration,
    default_prefetch: Value::from,
    group_expiry: duration,
    retention: retention,
    overflow: overflow,
    retry: retry,
    dedup_window: duration,
    dedup_max_ids: Value::from,
}

fn retention(limits: weir_model::Retention) -> Value {
    let size = |bytes| in_largest_unit(bytes, [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]);
    json!({
        "max_age": limits.max_age.map(duration),
        "max_bytes": limits.max_bytes.map(|bytes| size(bytes).unwrap_or(bytes.into())),
        "max_messages": limits.max_messages,
    })
}

fn retry(retry: weir_core::RetryPolicy) -> Value {
    json!({
        "initial_backoff": duration(retry.initial_backoff),
        "multiplier": retry.multiplier,
        "max_backoff": duration(retry.max_backoff),
    })
}

fn overflow(overflow: Overflow) -> Value {
    if overflow == Overflow::Refuse { "refuse" } else { "drop-oldest" }.into()
}

/// humantime alone would write 90 days as months, days, hours, minutes and seconds.
fn duration(duration: Duration) -> Value {
    let whole = in_largest_unit(duration.as_secs(), [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")]);
    let exact = whole.filter(|_| duration.subsec_nanos() == 0 && !duration.is_zero());
    exact.unwrap_or_else(|| humantime::format_duration(duration).to_string().into())
}

fn in_largest_unit<const N: usize>(amount: u64, units: [(u64, &str); N]) -> Option<Value> {
    let (size, unit) = units.into_iter().find(|(size, _)| amount.is_multiple_of(*size))?;
    Some(format!("{}{unit}", amount / size).into())
}
