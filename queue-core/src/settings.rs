//! What an operator can set. The broker's configuration file fills these in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Filter, Limits, Mode, Overflow, QueueName, Retention};

use crate::namespace::Namespace;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    pub defaults: QueueSettings,
    /// Queues of the virtual host `/` that exist from the start, with what each sets for itself.
    pub queues: BTreeMap<QueueName, QueueOverrides>,
    /// The virtual hosts besides `/`.
    pub virtual_hosts: BTreeSet<String>,
    /// The `retention` and `overflow` of each [session queue](crate::Engine::session_queues). The `overflow` also
    /// applies at the bound on all of them together.
    pub session_queues: QueueSettings,
    /// Whether the first use of a `$queue/` address creates the queue.
    pub auto_create_queues: bool,
    pub limits: Limits,
    pub storage: StorageSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            defaults: QueueSettings::default(),
            queues: BTreeMap::new(),
            virtual_hosts: BTreeSet::new(),
            session_queues: QueueSettings { overflow: Overflow::DropOldest, ..QueueSettings::default() },
            auto_create_queues: true,
            limits: Limits::default(),
            storage: StorageSettings::default(),
        }
    }
}

impl Settings {
    /// The names of all virtual hosts, `/` first.
    pub fn host_names(&self) -> impl Iterator<Item = &str> {
        let others = self.virtual_hosts.iter().map(String::as_str).filter(|&name| name != Namespace::DEFAULT);
        [Namespace::DEFAULT].into_iter().chain(others)
    }

    /// These settings, with the parts of `new` that a running engine can apply.
    #[must_use]
    pub fn reloaded(&self, new: &Self) -> Self {
        let Self { defaults, queues, session_queues, auto_create_queues, .. } = new.clone();
        Self { defaults, queues, session_queues, auto_create_queues, ..self.clone() }
    }

    pub(crate) fn entry(&self, host: &Namespace, name: &str) -> Option<&QueueOverrides> {
        self.queues.get(name).filter(|_| host.as_str() == Namespace::DEFAULT)
    }

    /// The settings in effect for a queue. Its entry in the configuration overrides its `stored` settings, which
    /// override the defaults.
    pub(crate) fn effective(&self, host: &Namespace, name: &QueueName, stored: &[StoredSetting]) -> EffectiveSettings {
        let configured = self.entry(host, name.as_str()).map(QueueOverrides::to_list).unwrap_or_default();
        let own = QueueOverrides::from_list(&[stored, &configured].concat());
        let all = match host.as_str() {
            Namespace::SESSION_QUEUES => own.applied_to(&self.session_queues),
            Namespace::TABLES => QueueSettings::default(),
            _ => own.applied_to(&self.defaults),
        };
        EffectiveSettings { all, own }
    }
}

/// The settings in effect for one queue.
pub(crate) struct EffectiveSettings {
    pub all: QueueSettings,
    /// Those that were set for this very queue.
    pub own: QueueOverrides,
}

/// How long a message waits after each failure. With an `initial_backoff` of zero the first retry is immediate, and the
/// later ones wait as they would with the default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryPolicy {
    pub initial_backoff: Duration,
    pub multiplier: f64,
    pub max_backoff: Duration,
}

impl RetryPolicy {
    pub const IMMEDIATE: Self = Self { initial_backoff: Duration::ZERO, multiplier: 1.0, max_backoff: Duration::ZERO };

    /// What a group does on a queue with no `retry` section.
    pub const IMMEDIATE_THEN_BACKOFF: Self = Self { initial_backoff: Duration::ZERO, ..Self::BACKOFF };
    const BACKOFF: Self =
        Self { initial_backoff: Duration::from_secs(1), multiplier: 2.0, max_backoff: Duration::from_secs(5 * 60) };

    /// The wait after failure number `failures`. `seed` adds up to a fifth, so that messages that failed together
    /// do not return together.
    pub(crate) fn backoff(self, failures: u32, seed: u64) -> Duration {
        if self.initial_backoff.is_zero() {
            let later = Self { initial_backoff: Self::BACKOFF.initial_backoff, ..self };
            return if failures > 1 { later.backoff(failures - 1, seed) } else { Duration::ZERO };
        }
        let jitter = 1.0 + (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as f64 / 1024.0 / 5.0;
        let growth = self.multiplier.powf(failures.saturating_sub(1).into());
        let backoff = Duration::try_from_secs_f64(self.initial_backoff.as_secs_f64() * growth * jitter);
        backoff.map_or(self.max_backoff, |backoff| backoff.min(self.max_backoff))
    }
}

impl Default for RetryPolicy {
    /// The values for the keys that a `retry` section leaves out.
    fn default() -> Self {
        Self::BACKOFF
    }
}

/// Declares the settings of a queue once, as values with defaults and as optional overrides of them.
macro_rules! queue_settings {
    ($($name:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct QueueSettings {
            $(pub $name: $type,)*
        }

        impl Default for QueueSettings {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        /// The settings that one queue has of its own. Only these reach its plain consumers.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct QueueOverrides {
            /// The queue's type. If unset, a new queue is classic and an existing one stays as it is.
            pub mode: Option<Mode>,
            /// Ordinary publishes that match one of these are stored in the queue too.
            pub topics: Vec<Filter>,
            $(pub $name: Option<$type>,)*
        }

        /// One override as it is stored.
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        #[expect(non_camel_case_types)]
        pub(crate) enum StoredSetting {
            $($name($type),)*
        }

        impl QueueOverrides {
            pub fn applied_to(&self, defaults: &QueueSettings) -> QueueSettings {
                QueueSettings { $($name: self.$name.unwrap_or(defaults.$name),)* }
            }

            pub(crate) fn to_list(&self) -> Vec<StoredSetting> {
                [$(self.$name.map(StoredSetting::$name),)*].into_iter().flatten().collect()
            }

            /// If a key appears twice, the later value wins.
            pub(crate) fn from_list(list: &[StoredSetting]) -> Self {
                let mut overrides = Self::default();
                list.iter().for_each(|setting| match *setting {
                    $(StoredSetting::$name(value) => overrides.$name = Some(value),)*
                });
                overrides
            }
        }
    };
}

// Their order is part of the log's format: add to the end.
queue_settings! {
    visibility_timeout: Duration = Duration::from_secs(30),
    max_delivery_count: u32 = 5,
    auto_commit_interval: Duration = Duration::from_secs(5),
    consumer_timeout: Duration = Duration::from_secs(120),
    steal_enabled: bool = true,
    steal_interval: Duration = Duration::from_secs(5),
    default_prefetch: u16 = 100,
    group_expiry: Duration = Duration::from_hours(7 * 24),
    retention: Retention = Retention::default(),
    overflow: Overflow = Overflow::Refuse,
    retry: RetryPolicy = RetryPolicy::IMMEDIATE_THEN_BACKOFF,
    dedup_window: Duration = Duration::from_secs(5 * 60),
    dedup_max_ids: u32 = 250_000,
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
