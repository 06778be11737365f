//! The configuration file.

mod repeats;
mod scalars;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use weir_core::{QueueName, QueueOverrides, Settings};

#[derive(Debug)]
pub(crate) struct Config {
    pub data_dir: PathBuf,
    pub listeners: Listeners,
    pub allow_anonymous: bool,
    pub settings: Settings,
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        Self::parse(&text).map_err(|error| anyhow!("{name}: {}", line_first(&error)))
    }

    fn parse(text: &str) -> serde_yaml::Result<Self> {
        // serde_yaml counts a byte-order mark as indentation.
        let text = text.trim_start_matches('\u{feff}');
        repeats::refuse(text)?;
        Ok(serde_yaml::from_str::<Option<File>>(text)?.unwrap_or_default().into())
    }
}

impl Default for Config {
    fn default() -> Self {
        File::default().into()
    }
}

/// serde_yaml puts the position last, and leaves it out at the very start of a file.
fn line_first(error: &serde_yaml::Error) -> String {
    let Some(at) = error.location() else { return error.to_string() };
    let position = format!(" at line {} column {}", at.line(), at.column());
    format!("line {}: {}", at.line(), error.to_string().replace(&position, ""))
}

/// The file as it is written. A section is an `Option` so that it may be left empty.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
struct File {
    #[serde(deserialize_with = "scalars::directory")]
    data_dir: Option<PathBuf>,
    listeners: Option<Listeners>,
    #[serde(deserialize_with = "scalars::flag")]
    allow_anonymous: bool,
    limits: Option<Limits>,
    queue_manager: Option<QueueManager>,
    queues: Option<Vec<Queue>>,
}

impl From<File> for Config {
    fn from(file: File) -> Self {
        let mut settings = Settings::default();
        if let Some(limits) = file.limits {
            settings.max_message_bytes = limits.max_message_size.unwrap_or(settings.max_message_bytes);
        }
        if let Some(manager) = file.queue_manager {
            settings.defaults = manager.overrides().applied_to(&settings.defaults);
            settings.auto_create_queues = manager.auto_create_queues.unwrap_or(settings.auto_create_queues);
        }
        for queue in file.queues.unwrap_or_default() {
            let QueueType::Classic = queue.r#type;
            settings.queues.insert(queue.name.clone(), queue.overrides());
        }
        Self {
            data_dir: file.data_dir.unwrap_or_else(|| "./data".into()),
            listeners: file.listeners.unwrap_or_default(),
            allow_anonymous: file.allow_anonymous,
            settings,
        }
    }
}

/// A `host:port` for each listener.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys with values")]
pub(crate) struct Listeners {
    #[serde(deserialize_with = "scalars::endpoint")]
    pub mqtt: String,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub amqp: String,
    #[serde(deserialize_with = "scalars::endpoint")]
    pub http: String,
}

impl Default for Listeners {
    fn default() -> Self {
        Self { mqtt: "localhost:1883".into(), amqp: "localhost:5672".into(), http: "localhost:8080".into() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys with values")]
struct Limits {
    #[serde(default, deserialize_with = "scalars::message_size")]
    max_message_size: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum QueueType {
    #[default]
    Classic,
}

/// Declares a section that has a queue's settings besides its own keys. `#[serde(flatten)]` would do the same, but
/// it loses the key and line of a fault.
macro_rules! with_queue_settings {
    (struct $section:ident { $($own:tt)* }) => {
        with_queue_settings! {
            $section { $($own)* }
            visibility_timeout: Duration = "scalars::duration",
            max_delivery_count: u32 = "scalars::count",
            auto_commit_interval: Duration = "scalars::duration",
            consumer_timeout: Duration = "scalars::duration",
            steal_enabled: bool = "scalars::flag",
            steal_interval: Duration = "scalars::duration",
            default_prefetch: u16 = "scalars::prefetch",
            group_expiry: Duration = "scalars::duration",
        }
    };
    ($section:ident { $($own:tt)* } $($key:ident: $type:ty = $reader:literal,)*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "keys with values")]
        struct $section {
            $($own)*
            $(#[serde(default, deserialize_with = $reader)] $key: Option<$type>,)*
        }

        impl $section {
            fn overrides(&self) -> QueueOverrides {
                let mut overrides = QueueOverrides::default();
                $(overrides.$key = self.$key;)*
                overrides
            }
        }
    };
}

with_queue_settings! {
    struct QueueManager {
        #[serde(default, deserialize_with = "scalars::flag")]
        auto_create_queues: Option<bool>,
    }
}

with_queue_settings! {
    struct Queue {
        #[serde(deserialize_with = "scalars::queue_name")]
        name: QueueName,
        #[serde(default)]
        r#type: QueueType,
    }
}
