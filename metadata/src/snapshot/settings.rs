//! The engine's settings that follow from the metadata.

use std::cmp::Reverse;

use weir_core::Settings;

use super::Snapshot;
use crate::key::{Key, Kind};
use crate::objects::{Policy, Queue, QueueManager, SessionBacklog};

impl Snapshot {
    /// Their `limits` and `storage` are the defaults, since each node has its own.
    pub fn engine_settings(&self) -> Settings {
        let mut settings = Settings::default();
        if let Some(QueueManager { defaults, auto_create_queues }) = self.get(&Key::only(Kind::QueueManager)) {
            (settings.defaults, settings.auto_create_queues) = (defaults, auto_create_queues);
        }
        if let Some(SessionBacklog(backlog)) = self.get(&Key::only(Kind::SessionBacklog)) {
            settings.session_queues = backlog;
        }
        for name in self.virtual_hosts() {
            settings.virtual_host(name).default_queue_type = self.host_settings(name).default_queue_type;
        }
        let mut policies = Vec::from_iter(self.all::<Policy>(Kind::Policy));
        // Of two with the same priority, the one whose name sorts first wins.
        policies.sort_by_key(|it| (it.priority, Reverse(it.policy.name.clone())));
        for Policy { virtual_host, policy, .. } in
            policies.into_iter().filter(|it| self.has_virtual_host(&it.virtual_host))
        {
            settings.virtual_host(&virtual_host).policies.push(policy);
        }
        for mut queue in self.all::<Queue>(Kind::ListedQueue).filter(|it| self.has_virtual_host(&it.virtual_host)) {
            queue.settings.mode = queue.mode;
            settings.virtual_host(&queue.virtual_host).queues.insert(queue.name, queue.settings);
        }
        settings
    }
}
