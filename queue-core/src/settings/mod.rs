//! What an operator can set. The broker fills these in from its configuration and its metadata.

mod limits;
mod merge;
mod policy;
mod queue;
mod retry;

use std::collections::BTreeMap;

use weir_model::{Limits, Overflow, QueueName, QueueType};

pub use self::limits::{DeliveryLimits, Rate};
pub(crate) use self::merge::{EffectiveSettings, MessageRules, QueueFacts};
pub use self::merge::{PlainConsumerSettings, SettingSource};
pub use self::policy::{Policy, PolicySelector, PolicyTarget};
pub(crate) use self::queue::StoredSetting;
pub use self::queue::{DeadLetterStrategy, QueueOverrides, QueueSettings};
pub use self::retry::RetryPolicy;
use crate::namespace::Namespace;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub defaults: QueueSettings,
    /// The virtual hosts that clients can enter. `/` is always among them.
    virtual_hosts: BTreeMap<String, VirtualHostSettings>,
    /// The `retention` and `overflow` of each [session queue](crate::Engine::session_queues). The `overflow` also
    /// applies at the bound on all of them together.
    pub session_queues: QueueSettings,
    /// Whether the first use of a `$queue/` address creates the queue.
    pub auto_create_queues: bool,
    pub limits: Limits,
    pub storage: StorageSettings,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct VirtualHostSettings {
    /// The queues that the configuration file lists, with what it sets for each.
    pub queues: BTreeMap<QueueName, QueueOverrides>,
    /// In rising order of precedence.
    pub policies: Vec<Policy>,
    /// The type of a durable queue that a client declares without one.
    pub default_queue_type: QueueType,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            defaults: QueueSettings::default(),
            virtual_hosts: [(Namespace::DEFAULT.to_owned(), VirtualHostSettings::default())].into(),
            session_queues: QueueSettings { overflow: Overflow::DropOldest, ..QueueSettings::default() },
            auto_create_queues: true,
            limits: Limits::default(),
            storage: StorageSettings::default(),
        }
    }
}

impl Settings {
    /// The settings of a virtual host, which is added if it is missing.
    pub fn virtual_host(&mut self, name: &str) -> &mut VirtualHostSettings {
        self.virtual_hosts.entry(name.to_owned()).or_default()
    }

    /// The names of all virtual hosts, `/` first.
    pub fn host_names(&self) -> impl Iterator<Item = &str> {
        let others = self.virtual_hosts.keys().map(String::as_str).filter(|&name| name != Namespace::DEFAULT);
        [Namespace::DEFAULT].into_iter().chain(others)
    }

    /// The alternate exchange that the policies give to an exchange.
    pub fn alternate_exchange(&self, virtual_host: &str, exchange: &str) -> Option<&str> {
        self.exchange_policies(virtual_host, exchange).find_map(|policy| policy.alternate_exchange.as_ref())?.as_deref()
    }

    /// The policies that apply to an exchange, the highest first.
    pub fn exchange_policies(&self, virtual_host: &str, exchange: &str) -> impl Iterator<Item = &Policy> {
        let all = self.virtual_hosts.get(virtual_host).map_or(&[][..], |host| &host.policies);
        policy::applying(all, move |policy| policy.matches_exchange(exchange))
    }

    /// These settings, with the parts of `new` that a running engine can apply.
    pub(crate) fn reloaded(&self, new: &Self) -> Self {
        Self { limits: self.limits.clone(), storage: self.storage.clone(), ..new.clone() }
    }

    pub(crate) fn host(&self, host: &Namespace) -> Option<&VirtualHostSettings> {
        self.virtual_hosts.get(host.as_str())
    }

    pub(crate) fn entry(&self, host: &Namespace, name: &str) -> Option<&QueueOverrides> {
        self.host(host)?.queues.get(name)
    }
}

/// Sizes in the storage engine. Tests shrink them to reach every path with a few messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorageSettings {
    /// The log moves to a new file after this much.
    pub log_file_bytes: u64,
    /// This much log since the last checkpoint starts the next, and so bounds recovery.
    pub checkpoint_log_bytes: u64,
    /// This much memory in recent messages starts a checkpoint. Publishers wait at twice as much.
    pub tail_bytes: u64,
    /// The unit in which segments are indexed and read.
    pub block_bytes: u64,
    /// The memory for blocks that were read back.
    pub cache_bytes: u64,
    /// With less disk space than this, publishes are refused.
    pub reserve_bytes: u64,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self {
            log_file_bytes: 16 << 20,
            checkpoint_log_bytes: 64 << 20,
            tail_bytes: 8 << 20,
            block_bytes: 256 << 10,
            cache_bytes: 8 << 20,
            reserve_bytes: 128 << 20,
        }
    }
}
