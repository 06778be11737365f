//! A snapshot as one document, with the sections of the configuration file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Snapshot;
use crate::key::{Key, Kind};
use crate::objects::{JsonObject, Object, Queue};

impl Snapshot {
    /// Leaves out empty sections, and what is in virtual hosts that are no longer listed.
    pub fn export(&self) -> JsonObject {
        let read = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        let only = |kind| self.text(&Key::only(kind)).map(read);
        let unless_empty = |items: Vec<Value>| (!items.is_empty()).then(|| items.into());
        let list = |kind| unless_empty(self.reachable(kind).map(|(_, text)| read(text)).collect());
        let sections = [
            ("allow_anonymous", only(Kind::AllowAnonymous)),
            ("anonymous", only(Kind::Anonymous)),
            ("roles", list(Kind::Role)),
            ("users", list(Kind::User)),
            ("client_certificates", only(Kind::ClientCertificates)),
            ("tokens", only(Kind::Tokens)),
            ("bridges", list(Kind::Bridge)),
            ("virtual_hosts", list(Kind::VirtualHost)),
            ("virtual_host_settings", list(Kind::VirtualHostSettings)),
            ("queue_manager", only(Kind::QueueManager)),
            ("mqtt", only(Kind::SessionBacklog).map(|backlog| json!({ "session_backlog": backlog }))),
            ("policies", list(Kind::Policy)),
            ("queues", unless_empty(self.queues().map(|queue| queue.to_json()).collect())),
            ("exchanges", list(Kind::Exchange)),
            ("bindings", list(Kind::Binding)),
            ("schedules", list(Kind::Schedule)),
        ];
        sections.into_iter().filter_map(|(name, section)| Some((name.to_owned(), section?))).collect()
    }

    pub(crate) fn reachable(&self, kind: Kind) -> impl Iterator<Item = (&Key, &str)> {
        self.entries(kind).filter(|(key, _)| key.virtual_host.is_empty() || self.has_virtual_host(&key.virtual_host))
    }

    /// Each queue with the settings of its entry in the file over its own.
    fn queues(&self) -> impl Iterator<Item = Queue> {
        let read = |kind| self.reachable(kind).filter_map(|(_, text)| Queue::read(text));
        let mut queues = BTreeMap::from_iter(read(Kind::Queue).map(|queue| (queue.key(), queue)));
        for listed in read(Kind::ListedQueue) {
            let queue = queues.entry(listed.key()).or_insert_with(|| listed.clone());
            queue.settings = listed.settings.over(&queue.settings);
            queue.mode.get_or_insert_default();
        }
        queues.into_values()
    }
}
