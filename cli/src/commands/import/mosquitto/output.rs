//! What the translation produces: a configuration, and notes on what that lacks.

use std::fmt::Display;

use anyhow::Result;
use serde_yaml::{Mapping, Value};

use super::directives::Directive;

/// Keys in the order in which they were set.
#[derive(Default)]
pub(super) struct Section(Mapping);

impl Section {
    /// A key with dots is in a section of its own.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        let (outer, last) = key.rsplit_once('.').unwrap_or(("", key));
        let section = outer.split_terminator('.').fold(&mut self.0, |section, name| {
            section.entry(name.into()).or_insert(Mapping::new().into()).as_mapping_mut().expect("it is a section")
        });
        section.insert(last.into(), value.into());
    }

    pub(super) fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Leaves an empty one out.
    pub(super) fn set_list(&mut self, key: &str, items: Vec<impl Into<Value>>) {
        self.set_some(key, (!items.is_empty()).then_some(items));
    }

    pub(super) fn to_yaml(&self) -> Result<String> {
        Ok(serde_yaml::to_string(&self.0)?)
    }
}

impl From<Section> for Value {
    fn from(Section(keys): Section) -> Self {
        keys.into()
    }
}

/// They name directives and never quote their values, which may be passwords.
#[derive(Default)]
pub(super) struct Notes(Vec<String>);

impl Notes {
    pub(super) fn add(&mut self, note: impl Display) {
        let note = note.to_string();
        if self.0.last() != Some(&note) {
            self.0.push(note);
        }
    }

    pub(super) fn about(&mut self, directive: &Directive, note: impl Display) {
        self.add(format_args!("{directive}: {note}"));
    }

    pub(super) fn print(&self) {
        self.0.iter().for_each(|note| crate::output::note(format_args!("weir: {note}")));
    }
}
