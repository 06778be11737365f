//! Environment variables that stand in for keys of the file: `WEIR_LISTENERS__MQTT` is `listeners.mqtt`.
//!
//! Each is written into the file's tree, and the result is read as a file is, so both get the same checks.

use std::ffi::OsString;
use std::panic::resume_unwind;
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_yaml::{Mapping, Value};

use super::{ConfigFile, first_administrator, without_position};

const PREFIX: &str = "WEIR_";
const SEPARATOR: &str = "__";

#[derive(Debug, Default)]
pub(super) struct EnvOverrides {
    /// In order of name, which puts a whole section before the keys inside it.
    pub overrides: Vec<(String, OsString)>,
    /// Variables that have the prefix but name no key.
    pub unknown: Vec<String>,
}

impl EnvOverrides {
    pub(super) fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut environment = Self::default();
        for (name, value) in variables {
            let name = name.to_string_lossy().into_owned();
            let Some(key) = name.strip_prefix(PREFIX).filter(|_| !value.is_empty()) else { continue };
            if key.contains(SEPARATOR) || is_top_level_key(key) {
                environment.overrides.push((name, value));
            } else if !has_another_reader(&name) {
                environment.unknown.push(name);
            }
        }
        environment.overrides.sort();
        environment
    }

    /// What `read` makes of `text`, with the overrides in it.
    pub(super) fn apply(&self, text: &str, read: impl FnOnce() -> Result<ConfigFile>) -> Result<ConfigFile> {
        if self.overrides.is_empty() {
            return read();
        }
        // With very many users, each reading takes most of a second.
        let (tree, file) = thread::scope(|scope| {
            let (tree, file) = (scope.spawn(|| verbatim(text)), read());
            (tree.join().unwrap_or_else(|panic| resume_unwind(panic)), file)
        });
        let (mut file, mut tree) = (file?, tree?);
        // The tree is read again for each variable, so it leaves out the users.
        let keeps_users = !self.overrides.iter().any(|(name, _)| name.eq_ignore_ascii_case("WEIR_USERS"));
        let users = file.users.take().filter(|_| keeps_users);
        tree.as_mapping_mut().into_iter().for_each(|sections| _ = sections.remove("users"));
        for (name, value) in &self.overrides {
            file = set(&mut tree, &name[PREFIX.len()..], value).with_context(|| name.clone())?;
        }
        Ok(ConfigFile { users: users.or(file.users), ..file })
    }
}

fn is_top_level_key(key: &str) -> bool {
    let alone = format!("{:?}:", key.to_ascii_lowercase());
    !ConfigFile::parse(&alone).is_err_and(|error| error.to_string().starts_with("unknown field"))
}

/// Whether the variable is for the command line or the first administrator, or is one that Kubernetes sets for a
/// service called `weir` or `weir-something`.
fn has_another_reader(name: &str) -> bool {
    matches!(name, "WEIR_URL" | "WEIR_USER" | "WEIR_PASSWORD" | "WEIR_CA_FILE" | "WEIR_CERT_FILE")
        || matches!(name, first_administrator::NAME | first_administrator::PASSWORD)
        || name.contains("_PORT")
        || name.ends_with("_SERVICE_HOST")
}

fn set(tree: &mut Value, key: &str, value: &OsString) -> Result<ConfigFile> {
    let text = value.to_str().context("it is not UTF-8")?.trim();
    let mut node = &mut *tree;
    for level in key.split(SEPARATOR) {
        if !node.is_mapping() {
            *node = Mapping::new().into();
        }
        node = &mut node[level.to_ascii_lowercase()];
    }
    let is_list_or_section = matches!(text.as_bytes(), [b'[', .., b']'] | [b'{', .., b'}']);
    *node = if is_list_or_section { verbatim(text)? } else { text.into() };
    ConfigFile::parse(&serde_yaml::to_string(tree)?).map_err(|error| anyhow!(without_position(&error)))
}

/// A tree in which every value is the text that was typed, so that a queue called `1.10` does not become `1.1`.
fn verbatim(text: &str) -> serde_yaml::Result<Value> {
    match serde_yaml::from_str(text)? {
        Value::Null => Ok(Value::Null),
        shape => VerbatimReader(&shape).deserialize(serde_yaml::Deserializer::from_str(text)),
    }
}

/// A second pass over YAML whose shape is known, since the reader gives a value's text only when asked for a string.
struct VerbatimReader<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for VerbatimReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Mapping(_) | Value::Sequence(_) => yaml.deserialize_any(self),
            Value::Bool(_) | Value::Number(_) => String::deserialize(yaml).map(Value::String),
            _ => Value::deserialize(yaml),
        }
    }
}

impl<'de> Visitor<'de> for VerbatimReader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a section")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut section = Mapping::new();
        while let Some(key) = map.next_key::<Value>()? {
            let value = map.next_value_seed(VerbatimReader(&self.0[&key]))?;
            section.insert(key, value);
        }
        Ok(section.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(VerbatimReader(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(Value::Sequence(items))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn environment(variables: &[(&str, &str)]) -> EnvOverrides {
        EnvOverrides::new(variables.iter().map(|(name, value)| (name.into(), value.into())))
    }

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let config = Config::read("weir.yaml", text, &environment(variables));
        config.map(|config| format!("{config:#?}")).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_variable_replaces_its_key_and_leaves_the_rest_as_typed() {
        let queues = "queues: [{ name: 1.10, steal_enabled: False }, { name: 0x10 }]";
        let overridden = read(
            &format!("\u{feff}listeners: {{ mqtt: a:1, amqp: a:2 }}\r\nlimits:\r\n{queues}"),
            &[
                ("WEIR_DATA_DIR", "/srv/a: #b"),
                ("WEIR_LISTENERS__MQTT", "[::1]:3"),
                ("WEIR_LIMITS__DISK_RESERVE", "0\r"),
                ("WEIR_QUEUE_MANAGER__RETRY__MULTIPLIER", "1.5"),
                ("WEIR_QUEUE_MANAGER", "{ max_delivery_count: 2 }"),
                ("WEIR_VIRTUAL_HOSTS", "[staging, 2.50]"),
            ],
        );
        let written = format!(
            "{{ data_dir: '/srv/a: #b', listeners: {{ mqtt: '[::1]:3', amqp: a:2 }}, limits: {{ disk_reserve: 0 }},
              queue_manager: {{ max_delivery_count: 2, retry: {{ multiplier: 1.5 }} }},
              virtual_hosts: [staging, 2.50], {queues} }}"
        );
        assert_eq!(overridden.unwrap(), read(&written, &[]).unwrap());
    }

    #[test]
    fn keys_that_depend_on_each_other_are_judged_together() {
        let file = "queue_manager: { retry: { max_backoff: 1m } }";
        let initial = ("WEIR_QUEUE_MANAGER__RETRY__INITIAL_BACKOFF", "2m");
        assert!(read(file, &[initial, ("WEIR_QUEUE_MANAGER__RETRY__MAX_BACKOFF", "3m")]).is_ok());
        assert_eq!(
            read(file, &[initial]).unwrap_err(),
            format!("weir.yaml, {}: queue_manager: retry.max_backoff is below retry.initial_backoff", initial.0)
        );
    }

    #[test]
    fn a_fault_names_its_variable() {
        let faults = [
            ("WEIR_ALLOW_ANONYMOUS", "yes", "allow_anonymous: expected true or false, found \"yes\""),
            ("WEIR_LISTENERS__MQTT", "1883", "listeners.mqtt: expected host:port"),
            ("WEIR_LISTENERS__MQT", "a:1", "listeners: unknown field `mqt`"),
            ("WEIR_LISTENER__MQTT", "a:1", "unknown field `listener`"),
            ("WEIR_DATA_DIR__X", "a", "data_dir: invalid type: map"),
            ("WEIR_VIRTUAL_HOSTS", "a,b", "virtual_hosts: invalid type: string \"a,b\", expected a sequence"),
            ("WEIR_QUEUES", "[{ name: a }, { name: a }]", "queues[1]: the queue \"a\" is given twice"),
            ("WEIR_QUEUES", "[{ name: a ]", "did not find expected"),
            ("WEIR_LOG__LEVEL", "verbose", "log.level: expected error, warn, info, debug or trace"),
        ];
        for (name, value, expected) in faults {
            let report = read("data_dir: here", &[(name, value)]).unwrap_err();
            assert!(report.starts_with(&format!("{name}: {expected}")), "{report}");
        }
    }

    #[test]
    fn other_variables_change_nothing_and_only_likely_mistakes_are_named() {
        let others = [
            ("HOME", "/root"),
            ("WEIR_URL", "http://localhost:8080"),
            ("WEIR_PORT", "tcp://10.0.0.1:1883"),
            ("WEIR_PORT_1883_TCP_ADDR", "10.0.0.1"),
            ("WEIR_SERVICE_HOST", "10.0.0.1"),
            ("WEIR_MQTT_SERVICE_PORT", "1883"),
            ("WEIR_DATA_DIR", ""),
            ("WEIR_LISTENERS_MQTT", "a:1"),
        ];
        assert_eq!(read("", &others).unwrap(), read("", &[]).unwrap());
        assert_eq!(environment(&others).unknown, ["WEIR_LISTENERS_MQTT"]);
    }
}
