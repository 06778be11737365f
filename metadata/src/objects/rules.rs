//! The rules in a list of `permissions`.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IntoDeserializer, SeqAccess, Visitor};
use serde_json::Value;
use weir_access::{Right, Rule, RuleEffect};
use weir_model::{NamePattern, QuotedText, TopicPattern};

use super::{Checked, without_nulls};
use crate::values;

values! {
    NamePatternText(NamePattern), |text| NamePattern::parse(text).map_err(|reason| bad_pattern(text, reason));
    TopicPatternText(TopicPattern), |text| TopicPattern::parse(text).map_err(|reason| bad_pattern(text, reason));
    RightName(&'static [Right]), |text| match text {
        "publish" => Ok(&[Right::Publish]),
        "consume" => Ok(&[Right::Consume]),
        "configure" => Ok(&[Right::Configure]),
        "all" => Ok(&Right::ALL),
        _ => Err(format!("expected publish, consume, configure or all, found {}", QuotedText::from(text))),
    };
}

pub(super) fn bad_pattern(text: &str, reason: &str) -> String {
    format!("bad pattern {}: {reason}", QuotedText::from(text))
}

pub(super) fn names(list: Vec<NamePatternText>) -> Vec<NamePattern> {
    list.into_iter().map(|NamePatternText(pattern)| pattern).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PermissionSection {
    allow: Option<RightList>,
    deny: Option<RightList>,
    topics: Vec<TopicPatternText>,
    queues: Vec<NamePatternText>,
    exchanges: Vec<NamePatternText>,
    groups: Option<Vec<NamePatternText>>,
    virtual_hosts: Option<Vec<NamePatternText>>,
}

impl Checked for Rule {
    type Section = PermissionSection;

    fn check(section: PermissionSection) -> Result<Self, String> {
        let mut rule = Rule::default();
        (rule.effect, rule.rights) = match (section.allow, section.deny) {
            (Some(RightList(rights)), None) if !rights.is_empty() => (RuleEffect::Allow, rights),
            (None, Some(RightList(rights))) if !rights.is_empty() => (RuleEffect::Deny, rights),
            _ => return Err("a rule needs either allow or deny, with at least one right".into()),
        };
        let can_have_groups = !(section.topics.is_empty() && section.queues.is_empty());
        if !can_have_groups && section.exchanges.is_empty() {
            return Err("a rule needs topics, queues or exchanges".into());
        } else if section.groups.is_some() && !(can_have_groups && rule.rights.contains(&Right::Consume)) {
            return Err("groups only narrows consuming from queues or topics".into());
        }
        rule.topics = section.topics.into_iter().map(|TopicPatternText(pattern)| pattern).collect();
        (rule.queues, rule.exchanges) = (names(section.queues), names(section.exchanges));
        (rule.groups, rule.virtual_hosts) = (section.groups.map(names), section.virtual_hosts.map(names));
        Ok(rule)
    }
}

/// One right, or a list of them.
#[derive(Default)]
struct RightList(Vec<Right>);

impl<'de> Deserialize<'de> for RightList {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for RightList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("publish, consume, configure or all, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        RightName::deserialize(text.into_deserializer()).map(|RightName(rights)| Self(rights.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(RightName(rights)) = list.next_element()? {
            self.0.extend(rights);
        }
        Ok(self)
    }
}

pub(super) fn rule_json(rule: &Rule) -> Value {
    let word = |right: &Right| match right {
        Right::Publish => "publish",
        Right::Consume => "consume",
        Right::Configure => "configure",
    };
    let rights = match &rule.rights[..] {
        [only] => word(only).into(),
        all if all == Right::ALL => "all".into(),
        some => some.iter().map(word).collect(),
    };
    let entries = [
        (if rule.effect == RuleEffect::Allow { "allow" } else { "deny" }, rights),
        ("topics", unless_empty(&rule.topics)),
        ("queues", unless_empty(&rule.queues)),
        ("exchanges", unless_empty(&rule.exchanges)),
        ("groups", rule.groups.as_deref().map(texts).into()),
        ("virtual_hosts", rule.virtual_hosts.as_deref().map(texts).into()),
    ];
    without_nulls(entries).into()
}

pub(super) fn texts(list: &[impl ToString]) -> Value {
    list.iter().map(ToString::to_string).collect()
}

pub(super) fn unless_empty(list: &[impl ToString]) -> Value {
    if list.is_empty() { Value::Null } else { texts(list) }
}
