//! RabbitMQ's `x-stream-filter`: a stream's reader asks only for the messages with certain values in one header.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{HeaderValue, MessageView, Refusal};

const VALUE_HEADER: &str = "x-stream-filter-value";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamFilter {
    values: BTreeSet<String>,
    /// Whether a message without the header matches.
    match_unfiltered: bool,
}

impl StreamFilter {
    /// `values` is one text or a list of them. Without it there is no filter.
    pub fn parse(values: Option<HeaderValue>, match_unfiltered: Option<HeaderValue>) -> Result<Option<Self>, Refusal> {
        let bad = |name, expected| Refusal::BadOption { name, value: "(a value of another type)".into(), expected };
        let match_unfiltered = match match_unfiltered {
            None => false,
            Some(HeaderValue::Bool(flag)) => flag,
            Some(_) => return Err(bad("stream-match-unfiltered", "true or false")),
        };
        let values = match values {
            None => return Ok(None),
            Some(HeaderValue::List(values)) => values,
            Some(value) => vec![value],
        };
        let text = |value| if let HeaderValue::Text(text) = value { Some(text) } else { None };
        let values = values.into_iter().map(text).collect::<Option<BTreeSet<_>>>();
        let values = values.ok_or_else(|| bad("stream-filter", "text, or a list of texts"))?;
        Ok((!values.is_empty()).then_some(Self { values, match_unfiltered }))
    }

    pub fn matches(&self, message: &MessageView) -> bool {
        let value = message.headers.iter().find(|(name, _)| name == VALUE_HEADER).and_then(|(_, it)| it.to_text());
        value.map_or(self.match_unfiltered, |value| self.values.contains(&*value))
    }
}
