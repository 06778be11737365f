//! The settings that cover all queues, and the bounds on sessions.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_core::{QueueOverrides, QueueSettings, Settings};

use super::settings::{RetentionSection, differences, duration, with_queue_settings};
use super::{Checked, JsonObject, Object, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars;

/// The default settings of all queues.
pub struct QueueManager {
    pub defaults: QueueSettings,
    pub auto_create_queues: bool,
}

with_queue_settings! {
    struct QueueManagerSection {
        #[serde(default, deserialize_with = "scalars::flag")]
        auto_create_queues: Option<bool>,
    }
}

impl Checked for QueueManager {
    type Section = QueueManagerSection;

    fn check(mut section: QueueManagerSection) -> Result<Self, String> {
        let mut defaults = QueueSettings::default();
        section.take_overrides()?.apply_to(&mut defaults);
        Ok(Self { defaults, auto_create_queues: section.auto_create_queues.unwrap_or(true) })
    }
}

impl Object for QueueManager {
    fn key(&self) -> Key {
        Key::only(Kind::QueueManager)
    }

    fn to_json(&self) -> Value {
        let mut json = differences(&self.defaults, &QueueSettings::default());
        json.extend((!self.auto_create_queues).then(|| ("auto_create_queues".to_owned(), false.into())));
        json.into()
    }
}

/// The bounds on each persistent session's backlog.
pub struct SessionBacklog(pub QueueSettings);

impl Checked for SessionBacklog {
    type Section = RetentionSection;

    fn check(section: RetentionSection) -> Result<Self, String> {
        let (mut settings, mut overrides) = (Settings::default().session_queues, QueueOverrides::default());
        section.write_to(&mut overrides)?;
        overrides.apply_to(&mut settings);
        Ok(Self(settings))
    }
}

impl Object for SessionBacklog {
    fn key(&self) -> Key {
        Key::only(Kind::SessionBacklog)
    }

    fn to_json(&self) -> Value {
        let mut json = differences(&self.0, &Settings::default().session_queues);
        let limits = json.remove("retention").and_then(|limits| serde_json::from_value::<JsonObject>(limits).ok());
        json.extend(limits.unwrap_or_default());
        json.into()
    }
}

/// Those that differ from the defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SessionLimits {
    #[serde(deserialize_with = "scalars::large_count")]
    pub max_sessions: Option<u64>,
    #[serde(deserialize_with = "scalars::duration")]
    pub max_session_expiry: Option<Duration>,
}

impl Checked for SessionLimits {
    type Section = Self;

    fn check(section: Self) -> Result<Self, String> {
        Ok(section)
    }
}

impl Object for SessionLimits {
    fn key(&self) -> Key {
        Key::only(Kind::SessionLimits)
    }

    fn to_json(&self) -> Value {
        let expiry = self.max_session_expiry.map(duration).into();
        without_nulls([("max_sessions", self.max_sessions.into()), ("max_session_expiry", expiry)]).into()
    }
}
