//! The state of the metadata at one point in the log.

mod access;
mod builder;
mod export;
mod schedules;
mod settings;

use std::sync::Arc;

use imbl::OrdMap;
use weir_model::BridgeSettings;

pub use self::builder::SnapshotBuilder;
pub use self::schedules::ScheduleChanges;
use crate::files::{Files, Owner};
use crate::key::{DEFAULT_HOST, Key, Kind};
use crate::objects::{Bridge, HostSettings, Object};

/// Immutable, and cheap to clone. It keeps each object as canonical JSON, which is compact and compares as text.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) objects: OrdMap<Key, Arc<str>>,
    pub(crate) files: Files,
}

impl Snapshot {
    /// False until a configuration file has been applied, even an empty one. Nothing is known of users until then.
    pub fn is_initialised(&self) -> bool {
        self.files.has_any()
    }

    pub fn text(&self, key: &Key) -> Option<&str> {
        self.objects.get(key).map(|text| &**text)
    }

    pub fn get<T: Object>(&self, key: &Key) -> Option<T> {
        T::read(self.text(key)?)
    }

    /// In the order of their virtual hosts and names.
    pub fn entries(&self, kind: Kind) -> impl Iterator<Item = (&Key, &str)> {
        let from_first = self.objects.range(Key::only(kind)..);
        from_first.take_while(move |(key, _)| key.kind == kind).map(|(key, text)| (key, &**text))
    }

    pub fn all<T: Object>(&self, kind: Kind) -> impl Iterator<Item = T> {
        self.entries(kind).filter_map(|(_, text)| T::read(text))
    }

    /// `/` first.
    pub fn virtual_hosts(&self) -> impl Iterator<Item = &str> {
        [DEFAULT_HOST].into_iter().chain(self.entries(Kind::VirtualHost).map(|(key, _)| &*key.name))
    }

    pub fn has_virtual_host(&self, name: &str) -> bool {
        name == DEFAULT_HOST || self.objects.contains_key(&Key::named(Kind::VirtualHost, name))
    }

    pub fn host_settings(&self, name: &str) -> HostSettings {
        let defaults = HostSettings::of(name);
        self.get(&defaults.key()).unwrap_or(defaults)
    }

    pub fn bridges(&self) -> Vec<BridgeSettings> {
        self.all(Kind::Bridge).map(|Bridge(settings)| settings).collect()
    }

    pub fn owner_of(&self, key: &Key) -> Owner {
        self.files.owner_of(key, self.text(key))
    }

    /// The objects that the file has, and that have been changed or removed at run time.
    pub fn changed_since_file(&self) -> impl Iterator<Item = &Key> {
        self.files.keys().filter(|key| self.owner_of(key) == Owner::ChangedSinceFile)
    }

    /// Whether a node's file differs from what the cluster has taken from files. None if it has not offered one.
    pub fn file_differs_on(&self, node: u64) -> Option<bool> {
        self.files.differs_on(node)
    }

    /// Returns whether that has changed anything.
    pub(crate) fn set(&mut self, key: &Key, text: Option<Arc<str>>) -> bool {
        let earlier = match text.clone() {
            Some(text) => self.objects.insert(key.clone(), text),
            None => self.objects.remove(key),
        };
        earlier != text
    }
}
