//! Virtual hosts, and the settings that cover many queues: the defaults, policies, and the bounds on sessions.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use weir_core::{QueueOverrides, QueueSettings, Settings};
use weir_model::NamePattern;

use super::rules::bad_pattern;
use super::settings::{RetentionSection, differences, duration, with_queue_settings, written};
use super::{Checked, JsonObject, Object, Valid, host_or_default, unless_default_host, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, NONE};
use crate::values;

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

#[derive(Clone, Debug)]
pub struct Policy {
    pub virtual_host: String,
    pub priority: i32,
    pub policy: weir_core::Policy,
}

values! {
    PolicyPattern(NamePattern), |text| {
        let is_regular_expression = text.starts_with('^') || text.ends_with('$') || text == ".*";
        match text {
            "" => Err(bad_pattern(text, "it is empty")),
            _ if is_regular_expression => Err(bad_pattern(text, "it is no regular expression; * matches any text")),
            _ if text.contains('#') => Err(bad_pattern(text, "the wildcard for names is *")),
            _ if weir_model::is_queue_address(text) => Err(bad_pattern(text, "a queue's name has no $queue/")),
            _ => Ok(NamePattern::without_placeholders(text)),
        }
    };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicySection {
    #[serde(deserialize_with = "scalars::name")]
    name: String,
    #[serde(default, deserialize_with = "scalars::name")]
    vhost: Option<String>,
    pattern: PolicyPattern,
    #[serde(default, deserialize_with = "scalars::policy_priority")]
    priority: i32,
    settings: Valid<PolicySettings>,
}

struct PolicySettings(QueueOverrides, Option<Option<String>>);

with_queue_settings! {
    struct PolicySettingsSection {
        #[serde(default, deserialize_with = "scalars::route_name")]
        alternate_exchange: Option<Option<String>>,
    }
}

impl Checked for PolicySettings {
    type Section = PolicySettingsSection;

    fn check(mut section: PolicySettingsSection) -> Result<Self, String> {
        match (section.take_overrides()?, section.alternate_exchange) {
            (queues, None) if queues == QueueOverrides::default() => Err("a policy needs at least one setting".into()),
            (_, Some(Some(name))) if name.is_empty() => Err("alternate_exchange needs a name".into()),
            (queues, alternate) => Ok(Self(queues, alternate)),
        }
    }
}

impl Checked for Policy {
    type Section = PolicySection;

    fn check(section: PolicySection) -> Result<Self, String> {
        let PolicySection { name, vhost, pattern: PolicyPattern(pattern), priority, settings } = section;
        let Valid(PolicySettings(queues, alternate_exchange)) = settings;
        let policy = weir_core::Policy { name, pattern, queues, alternate_exchange };
        Ok(Self { virtual_host: host_or_default(vhost), priority, policy })
    }
}

impl Policy {
    pub fn settings(&self) -> JsonObject {
        let mut settings = written(&self.policy.queues);
        let alternate = self.policy.alternate_exchange.as_ref().map(|name| name.as_deref().unwrap_or(NONE));
        settings.extend(without_nulls([("alternate_exchange", alternate.into())]));
        settings
    }
}

impl Object for Policy {
    fn key(&self) -> Key {
        Key::new(Kind::Policy, &self.virtual_host, &self.policy.name)
    }

    fn to_json(&self) -> Value {
        let entries = [
            ("name", self.policy.name.as_str().into()),
            ("vhost", unless_default_host(&self.virtual_host)),
            ("pattern", self.policy.pattern.to_string().into()),
            ("priority", Some(self.priority).filter(|&priority| priority != 0).into()),
            ("settings", self.settings().into()),
        ];
        without_nulls(entries).into()
    }
}
