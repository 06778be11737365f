//! Filters on a message's key, in MQTT's syntax.

use serde::{Deserialize, Serialize};

/// Levels separated by `/`, where `+` stands for one level and a final `#` for any number, none included.
///
/// The default matches everything, and is what `#` alone parses to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Filter(Option<Box<str>>);

impl Filter {
    pub fn parse(pattern: &str) -> Result<Self, &'static str> {
        Self::check(pattern)?;
        Ok(Self((pattern != "#").then(|| pattern.into())))
    }

    /// Checks a pattern's syntax, and says what is wrong with it.
    pub fn check(pattern: &str) -> Result<(), &'static str> {
        if pattern.is_empty() {
            return Err("the filter is empty");
        }
        if pattern.contains('\0') {
            return Err("it contains NUL");
        }
        if pattern.split('/').any(|level| level.len() > 1 && level.contains(['+', '#'])) {
            return Err("+ and # must each be a whole level");
        }
        if pattern.contains("#/") {
            return Err("# must be the last level");
        }
        Ok(())
    }

    /// The pattern, unless this matches everything.
    pub fn pattern(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// As an MQTT subscription matches a topic: a leading wildcard does not match one that starts with `$`.
    pub fn matches_topic(&self, topic: &str) -> bool {
        let is_literal = || self.pattern().is_some_and(|pattern| !pattern.starts_with('+'));
        self.matches(topic) && (!topic.starts_with('$') || is_literal())
    }

    /// An empty key has no levels at all, so `+` does not match it.
    pub fn matches(&self, key: &str) -> bool {
        let Some(pattern) = self.pattern() else { return true };
        let mut levels = key.split('/');
        for wanted in pattern.split('/') {
            match (wanted, levels.next()) {
                ("#", _) => return !key.is_empty(),
                (_, Some(level)) if wanted == "+" || wanted == level => {}
                _ => return false,
            }
        }
        levels.next().is_none() && !key.is_empty()
    }
}

/// A leading wildcard matches no topic that starts with `$`.
fn starts_apart(a: &str, b: &str) -> bool {
    a.starts_with('$') != b.starts_with('$')
}

/// Whether `filter` matches every topic that `asked` does.
pub fn filter_covers(filter: &str, asked: &str) -> bool {
    let mut levels = asked.split('/');
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return !starts_apart(filter, asked),
            (_, Some(level)) if level != "#" && (wanted == "+" || wanted == level) => {}
            _ => return false,
        }
    }
    levels.next().is_none() && !starts_apart(filter, asked)
}

/// Whether some topic matches both.
pub fn filters_overlap(filter: &str, asked: &str) -> bool {
    let (mut ours, mut theirs) = (filter.split('/'), asked.split('/'));
    loop {
        match (ours.next(), theirs.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return !starts_apart(filter, asked),
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_as_in_mqtt() {
        for (pattern, key, expected) in [
            ("#", "", true),
            ("eu/#", "eu", true),
            ("eu/#", "eu/images/resize", true),
            ("eu/#", "europe", false),
            ("eu/#", "", false),
            ("+/images/#", "eu/images/resize", true),
            ("+/images/#", "eu/video", false),
            ("+", "eu", true),
            ("+", "eu/fr", false),
            ("+", "", false),
            ("+/#", "", false),
            ("eu/+", "eu/", true),
            ("eu/+", "eu", false),
        ] {
            assert_eq!(Filter::parse(pattern).unwrap().matches(key), expected, "{pattern:?} on {key:?}");
        }
    }

    #[test]
    fn misplaced_wildcards_are_refused() {
        for pattern in ["", "eu#", "#/eu", "e+u", "eu/#/", "a\0"] {
            assert!(Filter::parse(pattern).is_err(), "{pattern:?}");
        }
    }

    #[test]
    fn a_lone_hash_is_no_filter() {
        assert_eq!(Filter::parse("#"), Ok(Filter::default()));
    }
}
