//! Virtual hosts, and their settings.

use serde::Deserialize;
use serde_json::Value;
use weir_model::QueueType;

use super::rules::unless_empty;
use super::{Checked, Object, host_or_default, if_set, unless_default_host, without_nulls};
use crate::key::{Command, Key, Kind};
use crate::scalars;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct VirtualHost(#[serde(deserialize_with = "scalars::name")] pub String);

impl Checked for VirtualHost {
    type Section = Self;

    fn check(section: Self) -> Result<Self, String> {
        Ok(section)
    }
}

impl Object for VirtualHost {
    fn key(&self) -> Key {
        Key::named(Kind::VirtualHost, &self.0)
    }

    fn to_json(&self) -> Value {
        self.0.as_str().into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostSettings {
    #[serde(deserialize_with = "scalars::name")]
    vhost: Option<String>,
    #[serde(deserialize_with = "scalars::text")]
    pub description: String,
    pub tags: Vec<String>,
    /// The type of a durable queue that a client declares without one.
    #[serde(deserialize_with = "scalars::declared_type")]
    pub default_queue_type: QueueType,
    #[serde(deserialize_with = "scalars::flag")]
    pub protected_from_deletion: bool,
}

impl HostSettings {
    /// The defaults.
    pub fn of(virtual_host: &str) -> Self {
        Self { vhost: Some(virtual_host.to_owned()), ..Self::default() }
    }

    pub fn virtual_host(&self) -> String {
        host_or_default(self.vhost.clone())
    }

    /// The defaults need no object.
    pub fn put_or_remove(&self) -> Command {
        if *self == Self::of(&self.virtual_host()) { Command::remove(self.key()) } else { self.put() }
    }
}

impl Checked for HostSettings {
    type Section = Self;

    fn check(section: Self) -> Result<Self, String> {
        Ok(Self { vhost: Some(section.virtual_host()), ..section })
    }
}

impl Object for HostSettings {
    fn key(&self) -> Key {
        Key::new(Kind::VirtualHostSettings, &self.virtual_host(), "")
    }

    fn to_json(&self) -> Value {
        let queue_type = Some(self.default_queue_type).filter(|&it| it != QueueType::Classic);
        let entries = [
            ("vhost", unless_default_host(&self.virtual_host())),
            ("description", Some(self.description.as_str()).filter(|text| !text.is_empty()).into()),
            ("tags", unless_empty(&self.tags)),
            ("default_queue_type", queue_type.map(|it| it.to_string()).into()),
            ("protected_from_deletion", if_set(self.protected_from_deletion)),
        ];
        without_nulls(entries).into()
    }
}
