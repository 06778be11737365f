//! A queue's settings, with dotted keys such as `retention.max_age` for the API's nested objects.

use anyhow::Result;
use serde_json::{Map, Value};
use weir_api::{QueueDetail, SettingInEffect, SettingSource, Settings};

use crate::ExitStatus;
use crate::output::{TableRow, row};

/// Builds a JSON merge patch. The broker validates its keys and values.
pub(super) fn patch(set: Vec<(String, String)>, unset: Vec<String>) -> Result<Settings> {
    let typed = |key: &str, text: String| match key {
        "topics" if !text.starts_with('[') => text.split(',').collect(),
        // A name such as `1.10` must stay as it was typed.
        _ if key.ends_with("_exchange") || key.ends_with("_routing_key") => text.into(),
        _ => serde_json::from_str(&text).unwrap_or(Value::String(text)),
    };
    let set = set.into_iter().map(|(key, text)| (key.clone(), typed(&key, text)));
    let mut patch = Map::new();
    for (key, value) in set.chain(unset.into_iter().map(|key| (key, Value::Null))) {
        let (object, name) = match key.split_once('.') {
            Some((section, name)) => (patch.entry(section).or_insert_with(|| Map::new().into()).as_object_mut(), name),
            None => (Some(&mut patch), key.as_str()),
        };
        let is_repeated = object.is_none_or(|object| object.insert(name.to_owned(), value).is_some());
        ExitStatus::Usage.fail_if(is_repeated, format!("{key} is given twice"))?;
    }
    Ok(Settings(patch))
}

/// The settings in effect.
pub(super) fn rows(queue: &QueueDetail) -> Vec<TableRow> {
    let setting_row = |setting: &SettingInEffect| {
        let source = match setting.source {
            SettingSource::Default => "default".to_owned(),
            SettingSource::Policy => format!("policy {}", setting.policy.as_deref().unwrap_or_default()),
            SettingSource::Argument => "client argument".to_owned(),
            SettingSource::Api => "operator".to_owned(),
            SettingSource::File => "config file".to_owned(),
        };
        let value = if setting.value.is_null() { "none".into() } else { setting.value.clone() };
        row!["Key" => setting.key, "Value" => value, "Set by" => source, "Plain consumers" => setting.plain_consumers]
    };
    queue.sources.iter().map(setting_row).collect()
}

pub(super) fn dotted(settings: &Map<String, Value>) -> Map<String, Value> {
    let mut flat = Map::new();
    for (key, value) in settings.clone() {
        match value {
            Value::Object(section) => flat.extend(section.into_iter().map(|(name, it)| (format!("{key}.{name}"), it))),
            scalar => flat.extend([(key, scalar)]),
        }
    }
    flat
}
