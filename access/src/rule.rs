//! One entry of a user's permissions, and whether it applies to a request.

use std::fmt;

use weir_model::{NamePattern, Placeholders, QuotedText, TopicPattern, matches_any};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish,
    Consume,
    Configure,
}

impl Right {
    pub const ALL: [Self; 3] = [Self::Publish, Self::Consume, Self::Configure];

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Publish => "publish to",
            Self::Consume => "consume from",
            Self::Configure => "configure",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleEffect {
    Allow,
    /// A deny overrides every rule that allows, so it must sort last.
    #[default]
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    pub effect: RuleEffect,
    pub rights: Vec<Right>,
    pub topics: Vec<TopicPattern>,
    pub queues: Vec<NamePattern>,
    pub exchanges: Vec<NamePattern>,
    /// Narrows consuming to these groups of the `queues`, and these shared subscriptions to the `topics`.
    pub groups: Option<Vec<NamePattern>>,
    /// Narrows the rule to these virtual hosts.
    pub virtual_hosts: Option<Vec<NamePattern>>,
}

/// The object of an authorization check.
#[derive(Clone, Copy)]
pub(crate) enum Resource<'a> {
    Queue(&'a str, GroupScope<'a>),
    EveryQueue,
    Exchange(&'a str),
    /// A topic, or a subscriber's filter. Denied topics within the filter are withheld message by message.
    Topics(&'a str),
    /// A shared subscription's filter and name. No topic in it may be denied, because a message withheld from one
    /// member would be lost to all.
    Shared(&'a str, &'a str),
    /// A filter on `amq.topic`. No topic in it may be denied, because single messages cannot be withheld there.
    Bridged(&'a str),
}

#[derive(Clone, Copy)]
pub(crate) enum GroupScope<'a> {
    Named(&'a str),
    /// At least one group.
    Any,
    Every,
}

impl Rule {
    /// An allow rule applies if it covers the whole resource, and a deny rule if it covers any part of it.
    pub(crate) fn applies(&self, right: Right, resource: Resource<'_>, host: &str, values: Placeholders<'_>) -> bool {
        let names = |patterns: &[NamePattern], name| matches_any(patterns, name, values);
        if !self.is_about(right, host, values) {
            return false;
        }
        let denies = self.effect == RuleEffect::Deny;
        let in_group = |group| match (self.groups.as_ref().filter(|_| right == Right::Consume), group) {
            (None, _) => true,
            (Some(groups), GroupScope::Named(name)) => names(groups, name),
            (Some(groups), _) if groups.iter().any(NamePattern::matches_everything) => true,
            (Some(_), GroupScope::Any) => !denies,
            (Some(_), GroupScope::Every) => denies,
        };
        let is_for_all_readers = self.groups.is_none() || right != Right::Consume;
        let covers = |filter| self.topics.iter().any(|pattern| pattern.covers(filter, values));
        let overlaps = |filter| self.topics.iter().any(|pattern| pattern.overlaps(filter, values));
        let reaches = |filter| if denies { overlaps(filter) } else { covers(filter) };
        match resource {
            Resource::Queue(name, group) => names(&self.queues, name) && in_group(group),
            Resource::EveryQueue => self.queues.iter().any(|pattern| denies || pattern.matches_everything()),
            Resource::Exchange(name) => names(&self.exchanges, name),
            Resource::Topics(filter) => is_for_all_readers && covers(filter),
            Resource::Shared(filter, name) => in_group(GroupScope::Named(name)) && reaches(filter),
            Resource::Bridged(filter) => is_for_all_readers && reaches(filter),
        }
    }

    /// Whether it lets an unshared subscriber read some topic that `filter` matches.
    pub(crate) fn allows_reading_some(&self, filter: &str, host: &str, values: Placeholders<'_>) -> bool {
        let is_for_subscribers = self.effect == RuleEffect::Allow && self.groups.is_none();
        is_for_subscribers
            && self.is_about(Right::Consume, host, values)
            && self.topics.iter().any(|pattern| pattern.overlaps(filter, values))
    }

    fn is_about(&self, right: Right, host: &str, values: Placeholders<'_>) -> bool {
        self.rights.contains(&right) && self.virtual_hosts.as_ref().is_none_or(|hosts| matches_any(hosts, host, values))
    }
}

impl<'a> Resource<'a> {
    /// Its topic or filter, if it is about ordinary topics.
    pub(crate) fn filter(self) -> Option<&'a str> {
        match self {
            Self::Topics(filter) | Self::Shared(filter, _) | Self::Bridged(filter) => Some(filter),
            Self::Queue(..) | Self::EveryQueue | Self::Exchange(_) => None,
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = QuotedText::from;
        match *self {
            Self::Queue(name, GroupScope::Named(group)) => {
                write!(f, "the queue {} in the group {}", quoted(name), quoted(group))
            }
            Self::Queue(name, _) => write!(f, "the queue {}", quoted(name)),
            Self::EveryQueue => f.write_str("every queue"),
            Self::Exchange(name) => write!(f, "the exchange {}", quoted(name)),
            Self::Topics(filter) | Self::Bridged(filter) => write!(f, "the topic {}", quoted(filter)),
            Self::Shared(filter, name) => write!(f, "the topic {} in the group {}", quoted(filter), quoted(name)),
        }
    }
}
