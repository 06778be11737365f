//! The lines of Mosquitto's files.

use std::path::{self, Path};
use std::{fmt, fs};

use anyhow::{Context, Error, Result, anyhow};

/// A line without the white space around it.
pub(super) struct Line {
    /// `FILE:NUMBER`.
    pub place: String,
    pub text: String,
}

/// All but the empty lines and the comments.
pub(super) fn read_lines(path: &Path) -> Result<Vec<Line>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(lines
        .map(|(number, line)| Line { place: format!("{}:{number}", path.display()), text: line.to_owned() })
        .collect())
}

/// A line of the configuration. It displays as its place and its key.
#[derive(Clone)]
pub(super) struct Directive {
    place: String,
    pub key: String,
    pub value: String,
}

impl From<Line> for Directive {
    fn from(Line { place, text }: Line) -> Self {
        let (key, value) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        Self { place, key: key.to_owned(), value: value.trim().to_owned() }
    }
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.key)
    }
}

impl Directive {
    pub(super) fn expected(&self, what: &str) -> Error {
        anyhow!("{self}: expected {what}")
    }

    /// Mosquitto reads no further than it needs to, so a comment can follow.
    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.value.split_whitespace().take_while(|word| !word.starts_with('#'))
    }

    pub(super) fn word(&self) -> &str {
        self.words().next().unwrap_or_default()
    }

    pub(super) fn flag(&self) -> Result<bool> {
        match self.word() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// None for 0 or less, which is no limit.
    pub(super) fn limit(&self) -> Result<Option<u64>> {
        let number: i64 = self.word().parse().map_err(|_| self.expected("a number"))?;
        Ok(u64::try_from(number).ok().filter(|&limit| limit > 0))
    }

    /// Weir may run in another directory.
    pub(super) fn path(&self) -> Result<String> {
        let absolute = path::absolute(&self.value).map_err(|_| self.expected("a path"))?;
        Ok(absolute.to_string_lossy().into_owned())
    }
}

/// The directives of the whole broker, of one listener or of one bridge, in their order.
#[derive(Clone, Default)]
pub(super) struct Scope(pub Vec<Directive>);

impl Scope {
    pub(super) fn take_all(&mut self, keys: &[&str]) -> Vec<Directive> {
        self.0.extract_if(.., |directive| keys.contains(&&*directive.key)).collect()
    }

    /// Of several, the last counts.
    pub(super) fn take(&mut self, key: &str) -> Option<Directive> {
        self.take_all(&[key]).pop()
    }

    pub(super) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.take(key).as_ref().map(Directive::flag).transpose()
    }

    pub(super) fn limit(&mut self, key: &str) -> Result<Option<u64>> {
        self.take(key).map_or(Ok(None), |directive| directive.limit())
    }

    pub(super) fn path(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key).as_ref().map(Directive::path).transpose()
    }

    /// Those that nothing has taken.
    pub(super) fn rest(self) -> Vec<Directive> {
        self.0
    }
}
