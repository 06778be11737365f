//! The lines of Mosquitto's ACL files, with Mosquitto's meaning. Rules cannot express that, since a user's own line
//! overrides a pattern that denies.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use weir_model::{Filter, Placeholders, filter_covers, filters_overlap};

use crate::{Right, RuleEffect};

/// A `topic` or `pattern` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AclLine {
    /// In a pattern, `%c` and `%u` stand for the client id and the user.
    pub is_pattern: bool,
    access: AclAccess,
    pub filter: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum AclAccess {
    Read,
    Write,
    ReadWrite,
    Deny,
}

impl AclLine {
    pub fn parse(line: &str) -> Result<Self, &'static str> {
        let Some((kind @ ("topic" | "pattern"), rest)) = first_word(line) else {
            return Err("expected `topic` or `pattern`, a space, and a filter");
        };
        let (access, filter) = match first_word(rest) {
            Some((word, filter)) => {
                (word.parse().map_err(|_| "expected read, write, readwrite or deny before the filter")?, filter)
            }
            None => (AclAccess::ReadWrite, rest),
        };
        if filter.contains(char::is_control) {
            return Err("the filter has a tab or another control character");
        }
        let with_comment = |reason| if filter.contains(" #") { "a comment needs a line of its own" } else { reason };
        Filter::check(filter).map_err(with_comment)?;
        Ok(Self { is_pattern: kind == "pattern", access, filter: filter.into() })
    }

    /// None if it needs a value that the client does not have.
    fn filter_for(&self, values: Placeholders<'_>) -> Option<Cow<'_, str>> {
        if !self.is_pattern {
            return Some(Cow::Borrowed(&self.filter));
        }
        let mut parts = self.filter.split('%');
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            filled.extend(match part.split_at_checked(1) {
                Some(("c", rest)) => [values.client?, rest],
                Some(("u", rest)) => [values.user?, rest],
                _ => ["%", part],
            });
        }
        Some(filled.into())
    }

    /// As with a rule, a line that allows must cover all of `asked`, and one that denies any part of it.
    fn effect(&self, right: Right, asked: &str, values: Placeholders<'_>) -> Option<RuleEffect> {
        match (self.access, right) {
            (AclAccess::Deny, _) => filters_overlap(&self.filter_for(values)?, asked).then_some(RuleEffect::Deny),
            (AclAccess::Read, Right::Consume)
            | (AclAccess::Write, Right::Publish)
            | (AclAccess::ReadWrite, Right::Consume | Right::Publish) => {
                filter_covers(&self.filter_for(values)?, asked).then_some(RuleEffect::Allow)
            }
            _ => None,
        }
    }
}

impl fmt::Display for AclLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", if self.is_pattern { "pattern" } else { "topic" }, self.access, self.filter)
    }
}

/// What `lines` say of a topic or a filter. Patterns count only if no `topic` line applies.
pub(crate) fn effect(lines: &[AclLine], right: Right, asked: &str, values: Placeholders<'_>) -> Option<RuleEffect> {
    let of_kind = |is_pattern| lines.iter().filter(move |line| line.is_pattern == is_pattern);
    let strongest = |is_pattern| of_kind(is_pattern).filter_map(|line| line.effect(right, asked, values)).max();
    // Such a name would act as a wildcard in a pattern.
    let has_wildcard = || [values.user, values.client].into_iter().flatten().any(|it| it.contains(['+', '#']));
    strongest(false).or_else(|| match of_kind(true).next() {
        Some(_) if has_wildcard() => Some(RuleEffect::Deny),
        _ => strongest(true),
    })
}

/// Splits at the first run of spaces, which a filter may have too.
fn first_word(text: &str) -> Option<(&str, &str)> {
    text.trim().split_once(' ').map(|(word, rest)| (word, rest.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_read(lines: &[&str], (user, client): (&str, &str), asked: &str) -> bool {
        let lines = Vec::from_iter(lines.iter().map(|line| AclLine::parse(line).unwrap()));
        let values = Placeholders { user: Some(user).filter(|it| !it.is_empty()), client: Some(client) };
        effect(&lines, Right::Consume, asked, values) == Some(RuleEffect::Allow)
    }

    #[test]
    fn own_lines_come_before_patterns_and_a_deny_first_in_each() {
        let lines = ["pattern a/#", "pattern deny a/+/key", "topic read a/b/#", "topic deny a/b/c", "topic write w"];
        for (asked, expected) in [
            ("a", true),
            ("a/b/key", true),
            ("a/x/key", false),
            ("a/b/c", false),
            ("w", false),
            ("a/x/y/#", true),
            ("a/x/+", false),
        ] {
            assert_eq!(may_read(&lines, ("ann", "1"), asked), expected, "{asked}");
        }
    }

    #[test]
    fn a_pattern_is_filled_in_as_text() {
        for (line, login, asked, expected) in [
            ("pattern d/%u-%c/#", ("ann", "1"), "d/ann-1/x", true),
            ("pattern d/%c", ("ann", "a/b"), "d/a/b", true),
            ("pattern d/%c", ("ann", "+"), "d/x", false),
            ("pattern open", ("a#", "1"), "open", false),
            ("pattern d/%u", ("", "1"), "d/", false),
            ("pattern 50%%c", ("", "%u"), "50%%u", true),
            ("topic d/%c", ("ann", "1"), "d/%c", true),
            ("topic #", ("ann", "1"), "$app/x", false),
            ("topic  read   a b/{c}  ", ("ann", "1"), "a b/{c}", true),
        ] {
            assert_eq!(may_read(&[line], login, asked), expected, "{line}");
        }
    }

    #[test]
    fn a_line_that_mosquitto_refuses_is_refused() {
        for line in ["topic", "user ann", "topic a b", "topic read a/#/b", "topic read a # note", "topic read\ta"] {
            assert!(AclLine::parse(line).is_err(), "{line}");
        }
    }
}
