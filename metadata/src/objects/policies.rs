//! Policies: Weir's own, with a pattern and settings, and RabbitMQ's, with a regular expression and a definition.

use serde::Deserialize;
use serde_json::Value;
use weir_core::{DeadLetterStrategy, PolicySelector, PolicyTarget, QueueOverrides};
use weir_model::{NamePattern, QueueArguments, QuotedText, Regex};

use super::rules::bad_pattern;
use super::settings::{with_queue_settings, written};
use super::{Checked, JsonObject, Object, Valid, host_or_default, tables, unless_default_host, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::{self, NONE, RegexText};
use crate::values;

const ALTERNATE: &str = "alternate-exchange";
/// RabbitMQ takes these only as arguments.
const ONLY_ARGUMENTS: [&str; 3] = ["queue-type", "max-priority", "single-active-consumer"];

#[derive(Clone, Debug)]
pub struct Policy {
    pub virtual_host: String,
    pub priority: i32,
    pub policy: weir_core::Policy,
    /// What a policy with a regular expression was given, since tools expect to read back what they wrote.
    pub definition: JsonObject,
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
    pattern: Option<PolicyPattern>,
    regex: Option<RegexText>,
    #[serde(default, deserialize_with = "scalars::policy_target")]
    apply_to: Option<PolicyTarget>,
    #[serde(default, deserialize_with = "scalars::policy_priority")]
    priority: i32,
    settings: Option<Valid<PolicySettings>>,
    definition: Option<JsonObject>,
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
        let PolicySection { name, vhost, pattern, regex, apply_to, priority, settings, definition } = section;
        let (selector, PolicySettings(queues, alternate_exchange)) = match (pattern, settings, regex, &definition) {
            (Some(PolicyPattern(pattern)), Some(Valid(settings)), None, None) if apply_to.is_none() => {
                (PolicySelector::Pattern(pattern), settings)
            }
            (None, None, Some(RegexText(regex)), Some(definition)) => {
                regex.check()?;
                let settings = read_definition(definition).map_err(|fault| format!("definition: {fault}"))?;
                (PolicySelector::Regex(regex, apply_to.unwrap_or_default()), settings)
            }
            _ => {
                return Err(
                    "a policy needs pattern and settings, or else regex, definition and perhaps apply_to".into()
                );
            }
        };
        let policy = weir_core::Policy { name, selector, queues, alternate_exchange };
        Ok(Self { virtual_host: host_or_default(vhost), priority, policy, definition: definition.unwrap_or_default() })
    }
}

/// Most keys of a definition are queue arguments without their `x-`. The others here are about replicas, which Weir
/// keeps on every node.
pub(crate) fn is_definition_key(key: &str) -> bool {
    (QueueArguments::knows(&format!("x-{key}")) && !ONLY_ARGUMENTS.contains(&key))
        || matches!(key, ALTERNATE | "target-group-size")
        || key.starts_with("ha-")
}

fn read_definition(definition: &JsonObject) -> Result<PolicySettings, String> {
    if let Some(unknown) = definition.keys().find(|key| !is_definition_key(key)) {
        return Err(format!("the key {} is not recognised", QuotedText::from(unknown.as_str())));
    }
    let table =
        Vec::from_iter(tables::from_json(definition).into_iter().map(|(key, value)| (format!("x-{key}"), value)));
    let (arguments, at_least_once) = QueueArguments::parse_each(tables::values(&table)).map_err(|it| it.to_string())?;
    let mut queues = QueueOverrides::from(&arguments);
    queues.dead_letter_strategy = (at_least_once == Some(true)).then_some(DeadLetterStrategy::AtLeastOnce);
    let alternate = definition.get(ALTERNATE).map(|name| name.as_str().filter(|name| (1..=255).contains(&name.len())));
    let alternate =
        alternate.map(|name| name.ok_or(format!("{ALTERNATE} must be a name of 1 to 255 bytes"))).transpose()?;
    Ok(PolicySettings(queues, alternate.map(|name| Some(name.to_owned()))))
}

impl Policy {
    /// The regular expression that matches the same names as its pattern, if it has no expression of its own.
    pub fn regex(&self) -> (String, PolicyTarget) {
        match &self.policy.selector {
            PolicySelector::Regex(regex, target) => (regex.as_str().to_owned(), *target),
            PolicySelector::Pattern(pattern) => {
                let parts = Vec::from_iter(pattern.to_string().split('*').map(Regex::escape));
                (format!("^{}$", parts.join(".*")), PolicyTarget::All)
            }
        }
    }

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
        let selected = match &self.policy.selector {
            PolicySelector::Pattern(pattern) => {
                vec![("pattern", pattern.to_string().into()), ("settings", self.settings().into())]
            }
            PolicySelector::Regex(regex, target) => vec![
                ("regex", regex.as_str().into()),
                ("apply_to", (*target != PolicyTarget::All).then(|| target.to_string()).into()),
                ("definition", self.definition.clone().into()),
            ],
        };
        let entries = [
            ("name", self.policy.name.as_str().into()),
            ("vhost", unless_default_host(&self.virtual_host)),
            ("priority", Some(self.priority).filter(|&priority| priority != 0).into()),
        ];
        without_nulls(entries.into_iter().chain(selected)).into()
    }
}
