//! Each kind of object, with its syntax. The file, the API and the stored rows all use the same keys and checks.

mod bridges;
mod defaults;
mod identities;
mod policies;
mod queues;
mod regex_permissions;
mod rules;
mod schedules;
pub mod settings;
pub mod tables;
mod topology;
mod users;
mod virtual_hosts;

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, Visitor};
use serde_json::{Map, Value};

pub use self::bridges::Bridge;
pub use self::defaults::{QueueManager, QueueManagerSection, SessionBacklog, SessionLimits};
pub use self::identities::{ClientCertificates, KeySource, Tokens};
pub use self::policies::Policy;
pub(crate) use self::policies::is_definition_key;
pub use self::queues::Queue;
pub use self::schedules::{Schedule, Timetable};
pub use self::topology::{Binding, Exchange};
pub use self::users::{Anonymous, MONITOR_ROLE, Profile, Role, User, admin_word, without_secrets};
pub use self::virtual_hosts::{HostSettings, VirtualHost};
use crate::key::{Command, DEFAULT_HOST, Key};

pub type JsonObject = Map<String, Value>;

/// A value whose keys are checked together.
pub trait Checked: Sized {
    /// As it is written.
    type Section: DeserializeOwned;

    fn check(section: Self::Section) -> Result<Self, String>;

    /// The error starts with the place of the fault.
    fn from_json(mut json: Value) -> Result<Self, String> {
        quote_scalars(&mut json);
        Self::check(serde_path_to_error::deserialize(json).map_err(|error| error.to_string())?)
    }
}

pub trait Object: Checked {
    fn key(&self) -> Key;

    /// Leaves out what has its default. Nodes compare this form across releases, so it must stay as it is.
    fn to_json(&self) -> Value;

    fn put(&self) -> Command {
        Command { key: self.key(), text: Some(self.to_json().to_string().into()), place: None }
    }

    /// Reads the text of a command. If that fails the object counts as missing, so that the broker still starts.
    fn read(text: &str) -> Option<Self> {
        let object = serde_json::from_str(text).map_err(|error| error.to_string()).and_then(Self::from_json);
        object.inspect_err(|fault| tracing::error!(fault = without_secrets(fault), "cannot read stored metadata")).ok()
    }
}

/// A YAML reader gives any value as the text that was typed, and a JSON reader only strings. Arguments keep their
/// types, and so does the definition of a policy.
fn quote_scalars(json: &mut Value) {
    match json {
        Value::Bool(_) | Value::Number(_) => *json = json.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_scalars),
        Value::Object(entries) => {
            entries
                .iter_mut()
                .filter(|(key, _)| !matches!(key.as_str(), "arguments" | "definition"))
                .for_each(|(_, value)| quote_scalars(value));
        }
        Value::Null | Value::String(_) => {}
    }
}

/// Checks a section while the reader is still on it, so that an error names its line.
pub struct Valid<T>(pub T);

impl<'de, T: Checked> Deserialize<'de> for Valid<T> {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_map(SectionVisitor(|_: &T| Ok(()), PhantomData)).map(Self)
    }
}

/// Reads a section, checks it, and gives it to one more check.
pub(crate) struct SectionVisitor<T, F>(pub F, pub PhantomData<T>);

impl<'de, T: Checked, F: FnOnce(&T) -> Result<(), String>> Visitor<'de> for SectionVisitor<T, F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("keys with values")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let checked = T::check(T::Section::deserialize(MapAccessDeserializer::new(map))?);
        checked.and_then(|value| self.0(&value).map(|()| value)).map_err(Error::custom)
    }
}

/// An object of the entries that are not null.
fn without_nulls<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> JsonObject {
    entries.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect()
}

fn if_set(flag: bool) -> Value {
    flag.then_some(true).into()
}

fn unless_default_host(virtual_host: &str) -> Value {
    Some(virtual_host).filter(|&host| host != DEFAULT_HOST).into()
}

fn host_or_default(virtual_host: Option<String>) -> String {
    virtual_host.unwrap_or_else(|| DEFAULT_HOST.to_owned())
}

fn path_json(path: Option<&Path>) -> Value {
    path.map(Path::to_string_lossy).into()
}
