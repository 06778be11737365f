//! Regular expressions as RabbitMQ has them in permissions and policies: Perl's syntax, on bytes, and not anchored.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use fancy_regex::{BytesMode, CompileError, Expr, RegexBuilder};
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
        Expr::parse_tree(&from_pcre(text)).map_err(|error| bad(text, error))?;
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
            None => compile(self.as_str()).map(drop).map_err(|error| bad(self.as_str(), cause(error))),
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
    let mut builder = RegexBuilder::new(&from_pcre(text));
    builder
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(MAX_BACKTRACKING)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .build()
}

/// Rewrites what Rust's syntax lacks or reads otherwise: `\Q...\E`, and in a class a literal `[`, `&`, `~` or `-`.
fn from_pcre(text: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), text);
    // Inside a class: how many items it has so far, and whether the last can start a range.
    let mut class: Option<(usize, bool)> = None;
    let is_set = |text: &str| ["\\d", "\\w", "\\s", "\\D", "\\W", "\\S", "[:"].iter().any(|it| text.starts_with(it));
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix("\\Q") {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            (rewritten, rest) = (rewritten + &Regex::escape(literal), after);
            continue;
        }
        let length = match (first, class) {
            ('\\', _) => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            ('[', None) if rest.starts_with("[^") => 2,
            ('[', Some(_)) if rest.starts_with("[:") => rest.find(":]").map_or(1, |end| end + 2),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        let is_range = token == "-" && class.is_some_and(|(_, can_start)| can_start) && !is_set(after);
        let ends_range = rewritten.ends_with('-') && !rewritten.ends_with("\\-");
        class = match (token, class) {
            ("[" | "[^", None) => Some((0, false)),
            ("]", Some((1.., _))) | (_, None) => None,
            (_, Some((items, _))) => {
                rewritten.extend((!is_range && matches!(token, "[" | "]" | "&" | "~" | "-")).then_some('\\'));
                Some((items + 1, !is_range && !is_set(token) && (items == 0 || !ends_range)))
            }
        };
        (rewritten, rest) = (rewritten + token, after);
    }
    rewritten
}

/// The inner compiler's own message does not say what is wrong.
fn cause(error: fancy_regex::Error) -> String {
    if let fancy_regex::Error::CompileError(error) = &error
        && let CompileError::InnerError(inner) = &**error
        && let Some(syntax) = inner.syntax_error()
    {
        return syntax.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
    }
    error.to_string()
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
            (r"^[\w-.]+$", "a-b.c", true),
            (r"^[.-\w]+$", "a-b.c", true),
            (r"^[a-c-e]+$", "b-e", true),
            (r"^[a-c-e]+$", "d", false),
            (r"^[^][]+[[]$", "a[", true),
            (r"^[a&&b~~-]+$", "a&~-", true),
            (r"^[[:digit:]_]+$", "1_", true),
            (r"^\Qa.b\E$", "a.b", true),
            (r"^\Qa.b", "axb", false),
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
