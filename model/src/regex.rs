//! Regular expressions as RabbitMQ has them in permissions and policies: Perl's syntax, on bytes, and not anchored.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use fancy_regex::{BytesMode, Expr, RegexBuilder};
use parking_lot::Mutex;

use crate::QuotedText;

const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Only look-around and back-references backtrack. A name that takes more steps than this does not match.
const MAX_BACKTRACKING: usize = 100_000;

/// Many users have the same expression, and share it.
static IN_USE: LazyLock<Mutex<HashMap<Box<str>, Weak<LazyRegex>>>> = LazyLock::new(Mutex::default);

/// It is compiled when it is first used, since a broker may have one for each of very many users.
#[derive(Clone)]
pub struct Regex(Arc<LazyRegex>);

struct LazyRegex {
    text: Box<str>,
    compiled: OnceLock<Option<Box<fancy_regex::Regex>>>,
}

impl Regex {
    /// Checks only the syntax. [`check`](Self::check) finds the other faults.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(bad(text, format_args!("it is over {MAX_TEXT_BYTES} bytes")));
        }
        Expr::parse_tree(text).map_err(|error| bad(text, error))?;
        let mut in_use = IN_USE.lock();
        if let Some(shared) = in_use.get(text).and_then(Weak::upgrade) {
            return Ok(Self(shared));
        } else if in_use.len() == in_use.capacity() {
            in_use.retain(|_, regex| regex.strong_count() > 0);
            let live = in_use.len();
            in_use.reserve(live);
        }
        let new = Arc::new(LazyRegex { text: text.into(), compiled: OnceLock::new() });
        in_use.insert(text.into(), Arc::downgrade(&new));
        Ok(Self(new))
    }

    /// Fails if it cannot be compiled, and so would match nothing.
    pub fn check(&self) -> Result<(), String> {
        match self.compiled() {
            Some(_) => Ok(()),
            None => compile(self.as_str()).map(drop).map_err(|error| bad(self.as_str(), error)),
        }
    }

    /// The expression that matches only `text`, or any name that has it.
    pub fn escape(text: &str) -> String {
        fancy_regex::escape(text).into_owned()
    }

    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub fn matches(&self, name: &str) -> bool {
        self.compiled().is_some_and(|regex| regex.is_match(name.as_bytes()).unwrap_or(false))
    }

    fn compiled(&self) -> Option<&fancy_regex::Regex> {
        self.0.compiled.get_or_init(|| compile(self.as_str()).ok().map(Box::new)).as_deref()
    }
}

fn compile(text: &str) -> fancy_regex::Result<fancy_regex::Regex> {
    let mut builder = RegexBuilder::new(text);
    builder
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(MAX_BACKTRACKING)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .build()
}

fn bad(text: &str, reason: impl fmt::Display) -> String {
    format!("bad regular expression {}: {reason}", QuotedText::from(text))
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Regex {}

impl fmt::Debug for Regex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_as_erlang_does() {
        for (text, name, expected) in [
            ("orders", "eu.orders.dlq", true),
            (r"^(?!amq\.).*", "amq.gen-1", false),
            (r"^(?!amq\.).*", "orders", true),
            (r"^\w+$", "café", false),
            ("^café$", "café", true),
            (r"^{username}\.", "{username}.a", true),
            (r"(?i)^jobs\b", "JOBS-1", true),
        ] {
            let regex = Regex::parse(text).unwrap();
            assert_eq!((regex.check(), regex.matches(name)), (Ok(()), expected), "{text} {name}");
        }
    }

    #[test]
    fn an_expression_cannot_take_unbounded_time_or_memory() {
        assert!(!Regex::parse(r"^(a*)*(?=b)\1$").unwrap().matches(&"a".repeat(255)));
        assert!(Regex::parse("((a{1000}){1000}){1000}").and_then(|it| it.check()).is_err());
        assert!(Regex::parse("(").unwrap_err().starts_with(r#"bad regular expression "(": "#));
    }
}
