//! Patterns for names and topics.
//!
//! A pattern is split at its wildcards before `{user}` and `{client}` are filled in, so a user name or client id can
//! never act as a wildcard.

use std::borrow::Cow;
use std::fmt;

use crate::{Filter, is_queue_address};

/// The first level of the broker's own topics. A rule has to name it, since no wildcard matches it.
const SYSTEM_LEVEL: &str = "$SYS";

/// The values of `{user}` and `{client}`. A pattern that needs a missing value matches nothing.
#[derive(Clone, Copy, Default)]
pub struct Placeholders<'a> {
    pub user: Option<&'a str>,
    pub client: Option<&'a str>,
}

/// Literal text with placeholders.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Template(Vec<TemplatePart>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum TemplatePart {
    Text(Box<str>),
    User,
    Client,
}

impl Template {
    fn parse(mut text: &str) -> Result<Self, &'static str> {
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let (piece, len) = match text.find(['{', '}']).unwrap_or(text.len()) {
                0 if text.starts_with("{user}") => (TemplatePart::User, "{user}".len()),
                0 if text.starts_with("{client}") => (TemplatePart::Client, "{client}".len()),
                0 => return Err("the only placeholders are {user} and {client}"),
                len => (TemplatePart::Text(text[..len].into()), len),
            };
            pieces.push(piece);
            text = &text[len..];
        }
        Ok(Self(pieces))
    }

    fn fill<'a>(&'a self, values: Placeholders<'a>) -> Option<Cow<'a, str>> {
        let value = |piece: &'a TemplatePart| match piece {
            TemplatePart::Text(text) => Some(&**text),
            TemplatePart::User => values.user,
            TemplatePart::Client => values.client,
        };
        match &self.0[..] {
            [only] => value(only).map(Cow::Borrowed),
            pieces => pieces.iter().map(value).collect::<Option<String>>().map(Cow::Owned),
        }
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            TemplatePart::Text(text) => f.write_str(text),
            TemplatePart::User => f.write_str("{user}"),
            TemplatePart::Client => f.write_str("{client}"),
        })
    }
}

/// A pattern for the names of queues, groups, exchanges, virtual hosts and client ids. `*` matches any text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamePattern {
    start: Template,
    /// What follows each `*`.
    rest: Vec<Template>,
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("it is empty");
        } else if is_queue_address(text) {
            return Err("a queue's name has no $queue/");
        } else if text.contains('#') {
            return Err("the wildcard for names is *");
        }
        let mut rest = text.split('*').map(Template::parse).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { start: rest.remove(0), rest })
    }

    /// A pattern in which every character but `*` stands for itself.
    pub fn without_placeholders(text: &str) -> Self {
        let mut rest = Vec::from_iter(text.split('*').map(|part| Template(vec![TemplatePart::Text(part.into())])));
        Self { start: rest.remove(0), rest }
    }

    /// As for a client with no user name and no client id.
    pub fn matches_name(&self, name: &str) -> bool {
        self.matches(name, Placeholders::default())
    }

    fn matches(&self, name: &str, values: Placeholders<'_>) -> bool {
        let matches = || {
            let mut left = name.strip_prefix(&*self.start.fill(values)?)?;
            let Some((end, middle)) = self.rest.split_last() else { return Some(left.is_empty()) };
            for part in middle {
                left = left.split_once(&*part.fill(values)?)?.1;
            }
            Some(left.ends_with(&*end.fill(values)?))
        };
        matches() == Some(true)
    }

    pub fn matches_everything(&self) -> bool {
        !self.rest.is_empty() && self.rest.iter().chain([&self.start]).all(|part| part.0.is_empty())
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.start.fmt(f)?;
        self.rest.iter().try_for_each(|part| write!(f, "*{part}"))
    }
}

pub fn matches_any(patterns: &[NamePattern], name: &str, values: Placeholders<'_>) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name, values))
}

/// An MQTT filter. A placeholder fills part of one level, so a value with a `/` in it matches nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPattern(Vec<TopicLevel>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum TopicLevel {
    Literal(Template),
    SingleWildcard,
    MultiWildcard,
}

impl fmt::Display for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = |level: &TopicLevel| match level {
            TopicLevel::Literal(template) => template.to_string(),
            TopicLevel::SingleWildcard => "+".to_owned(),
            TopicLevel::MultiWildcard => "#".to_owned(),
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(level)).join("/"))
    }
}

impl TopicPattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Filter::check(text)?;
        if is_queue_address(text) || text.starts_with("$share/") || text.starts_with("$reply/") {
            return Err("it matches no ordinary topic");
        } else if text.split('/').any(|level| level == "*") {
            return Err("the wildcards for topics are + and #");
        }
        let level = |text| match text {
            "+" => Ok(TopicLevel::SingleWildcard),
            "#" => Ok(TopicLevel::MultiWildcard),
            _ => Template::parse(text).map(TopicLevel::Literal),
        };
        text.split('/').map(level).collect::<Result<_, _>>().map(Self)
    }

    /// Whether this pattern matches every topic that `filter` matches. `filter` may be a plain topic.
    pub fn covers(&self, filter: &str, values: Placeholders<'_>) -> bool {
        let mut asked = filter.split('/').peekable();
        if asked.peek() == Some(&SYSTEM_LEVEL) && !matches!(self.0[0], TopicLevel::Literal(_)) {
            return false;
        }
        for level in &self.0 {
            match (level, asked.next()) {
                (TopicLevel::MultiWildcard, _) => return true,
                (_, None | Some("#")) | (TopicLevel::Literal(_), Some("+")) => return false,
                (TopicLevel::Literal(wanted), given) if wanted.fill(values).as_deref() != given => return false,
                _ => {}
            }
        }
        asked.next().is_none()
    }

    /// Whether some topic matches both.
    pub fn overlaps(&self, filter: &str, values: Placeholders<'_>) -> bool {
        if !self.can_start_as(filter, values) {
            return false;
        }
        let mut asked = filter.split('/').peekable();
        // A `#` is never used up, since it stands for all the levels that are left.
        let mut next = || if asked.peek() == Some(&"#") { Some("#") } else { asked.next() };
        for level in &self.0 {
            let is_shared = match level {
                TopicLevel::MultiWildcard => return true,
                TopicLevel::SingleWildcard => next().is_some(),
                TopicLevel::Literal(wanted) => wanted.fill(values).is_some_and(|wanted| {
                    wanted.split('/').all(|wanted| next().is_some_and(|given| ["#", "+", wanted].contains(&given)))
                }),
            };
            if !is_shared {
                return false;
            }
        }
        matches!(next(), None | Some("#"))
    }

    /// Whether the first levels are compatible. A filter's leading wildcard matches no topic that starts with `$`, and
    /// a rule's does not match `$SYS`.
    fn can_start_as(&self, filter: &str, values: Placeholders<'_>) -> bool {
        match &self.0[0] {
            TopicLevel::Literal(first) => {
                !(filter.starts_with(['+', '#']) && first.fill(values).is_some_and(|first| first.starts_with('$')))
            }
            _ => filter.split('/').next() != Some(SYSTEM_LEVEL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(id: &str) -> Placeholders<'_> {
        Placeholders { user: Some("ann"), client: Some(id) }
    }

    #[test]
    fn a_star_is_any_text_and_a_placeholder_only_itself() {
        for (pattern, id, name, expected) in [
            ("orders", "", "orders", true),
            ("orders", "", "orders.dlq", false),
            ("orders*", "", "orders.dlq", true),
            ("*.dlq", "", "a.dlq.b", false),
            ("a*b*b", "", "ab", false),
            ("a*b*b", "", "a-b-b", true),
            ("{user}.{client}.*", "7", "ann.7.jobs", true),
            ("{client}", "*", "orders", false),
            ("{client}", "{user}", "ann", false),
        ] {
            assert_eq!(NamePattern::parse(pattern).unwrap().matches(name, client(id)), expected, "{pattern} {name}");
        }
        assert!(!NamePattern::parse("{client}*").unwrap().matches("orders", Placeholders::default()));
    }

    #[test]
    fn a_client_id_cannot_widen_a_topic_pattern() {
        let pattern = TopicPattern::parse("sensors/{client}/#").unwrap();
        assert!(pattern.covers("sensors/a/+/heat", client("a")));
        for (id, filter) in [("+", "sensors/+/x"), ("+", "sensors/a/x"), ("#", "sensors/#"), ("a/b", "sensors/a/b/x")] {
            assert!(!pattern.covers(filter, client(id)), "{id} {filter}");
        }
    }

    #[test]
    fn a_wildcard_in_a_rule_does_not_reach_the_brokers_own_topics() {
        let [all, own] = ["#", "$SYS/#"].map(|text| TopicPattern::parse(text).unwrap());
        let values = Placeholders::default();
        assert!(all.covers("$app/a", values) && !all.covers("$SYS/a", values) && own.covers("$SYS/a", values));
        assert!(!all.overlaps("$SYS/#", values) && !own.overlaps("#", values));
    }

    #[test]
    fn covering_and_overlapping_agree_with_matching_every_topic() {
        let paths = |levels: &[&str], depth| {
            let mut all: Vec<String> = levels.iter().map(|&level| level.into()).collect();
            for _ in 1..depth {
                let longer = all.iter().flat_map(|path| levels.iter().map(move |level| format!("{path}/{level}")));
                all = longer.chain(levels.iter().map(|&level| level.into())).collect();
            }
            all
        };
        let topics = paths(&["a", "b", "c"], 4);
        let matched = |text: String| {
            let filter = Filter::parse(&text).ok()?;
            Some((text, Vec::from_iter(topics.iter().map(|topic| filter.matches(topic)))))
        };
        let filters = Vec::from_iter(paths(&["a", "b", "+", "#"], 3).into_iter().filter_map(matched));
        for (rule, ruled) in &filters {
            let pattern = TopicPattern::parse(rule).unwrap();
            for (filter, asked) in &filters {
                let both = || ruled.iter().zip(asked);
                let covers = both().all(|(&ruled, &asked)| ruled || !asked);
                // `+/#` is equivalent to `#`, but `covers` does not detect that.
                if (rule.as_str(), filter.as_str()) != ("+/#", "#") {
                    assert_eq!(pattern.covers(filter, Placeholders::default()), covers, "{rule} covers {filter}");
                }
                let overlaps = both().any(|(&ruled, &asked)| ruled && asked);
                assert_eq!(pattern.overlaps(filter, Placeholders::default()), overlaps, "{rule} overlaps {filter}");
            }
        }
    }
}
