//! Named values that clients and the broker attach to subscriptions and messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Refusal, UnixTime};

/// An MQTT user property, an AMQP 0.9.1 table entry or an AMQP 1.0 map entry, as far as the core cares.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Bool(bool),
    Timestamp(UnixTime),
    /// Any other type. No option accepts it, and the broker never adds one.
    Other,
}

/// An option as a client gave it, to be read as the type that the option has.
#[derive(Clone, Copy)]
pub(crate) struct NamedOption<'a> {
    pub name: &'static str,
    pub value: Value<'a>,
}

impl<'a> NamedOption<'a> {
    pub(crate) fn from_text(name: &'static str, text: &'a str) -> Self {
        Self { name, value: Value::Text(text) }
    }

    pub(crate) fn exactly(known: &[&'static str], (name, value): (&str, Value<'a>)) -> Option<Self> {
        known.iter().find(|&&known| known == name).map(|&name| Self { name, value })
    }

    pub(crate) fn refuse(self, expected: &'static str) -> Refusal {
        let value = match self.value {
            Value::Text(text) => text.into(),
            Value::Integer(number) => number.to_string().as_str().into(),
            Value::Float(number) => number.to_string().as_str().into(),
            Value::Bool(flag) => flag.to_string().as_str().into(),
            Value::Timestamp(_) => "(a timestamp)".into(),
            Value::Other => "(a value of another type)".into(),
        };
        Refusal::BadOption { name: self.name, value, expected }
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        match self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn integer(self) -> Option<i64> {
        match self.value {
            Value::Integer(number) => Some(number),
            _ => self.text()?.parse().ok(),
        }
    }

    pub(crate) fn number(self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// A time that a client has worked out often has a fraction. It is rounded up, so that nothing comes early.
    pub(crate) fn milliseconds(self) -> Option<i64> {
        let fraction = || if let Value::Float(number) = self.value { Some(number) } else { self.text()?.parse().ok() };
        self.integer().or_else(|| fraction().filter(|number| number.is_finite()).map(|number| number.ceil() as i64))
    }

    pub(crate) fn flag(self) -> Result<bool, Refusal> {
        match self.value {
            Value::Bool(flag) => Ok(flag),
            _ => self.text().and_then(|text| text.parse().ok()).ok_or_else(|| self.refuse("true or false")),
        }
    }

    /// A duration with its unit. RabbitMQ spells days and years `D` and `Y`.
    pub(crate) fn age(self) -> Option<Duration> {
        humantime::parse_duration(&self.text()?.replace('D', "d").replace('Y', "y")).ok().filter(|age| !age.is_zero())
    }

    pub(crate) fn duration(self) -> Result<Duration, Refusal> {
        let duration = self.duration_or_zero().filter(|duration| duration.as_millis() > 0);
        duration.ok_or_else(|| self.refuse("a positive duration such as 30s, or milliseconds"))
    }

    pub(crate) fn duration_or_zero(self) -> Option<Duration> {
        match self.milliseconds() {
            Some(ms) => ms.try_into().ok().map(Duration::from_millis),
            None => humantime::parse_duration(self.text()?).ok(),
        }
    }
}
