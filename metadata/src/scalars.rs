//! Single values. Each is read from its text, so quotes around it make no difference.

use std::fmt;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{DeserializeSeed, Deserializer, Error, Visitor};
use weir_core::{DeadLetterStrategy, PolicyTarget, Rate};
use weir_exchanges::ExchangeKind;
use weir_model::{Filter, Mode, Overflow, QueueName, QueueType, QuotedText, Regex, is_queue_address};

/// The value that lifts what a lower source sets.
pub(crate) const NONE: &str = "none";
pub(crate) const OVERFLOWS: [(&str, Overflow); 2] =
    [("refuse", Overflow::Refuse), ("drop-oldest", Overflow::DropOldest)];
pub(crate) const STRATEGIES: [(&str, DeadLetterStrategy); 2] =
    [("at-most-once", DeadLetterStrategy::AtMostOnce), ("at-least-once", DeadLetterStrategy::AtLeastOnce)];

/// Validates a value while the YAML reader is still on it, so that an error names its key and line.
pub struct ScalarParser<F>(pub F);

impl<'de, T, F: FnOnce(&str) -> Result<T, String>> DeserializeSeed<'de> for ScalarParser<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<T, D::Error> {
        yaml.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for ScalarParser<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

/// Declares functions for `deserialize_with`, each of which fills a field of its type, or an `Option` of it.
#[macro_export]
macro_rules! scalars {
    ($visibility:vis, $($name:ident -> $type:ty, $expected:literal, $parse:expr;)*) => {$(
        $visibility fn $name<'de, D: serde::Deserializer<'de>, T: From<$type>>(yaml: D) -> Result<T, D::Error> {
            let parse: fn(&str) -> Option<$type> = $parse;
            let read = |text: &str| parse(text).map(T::from).ok_or_else(|| $crate::scalars::refusal(text, $expected));
            serde::de::DeserializeSeed::deserialize($crate::scalars::ScalarParser(read), yaml)
        }
    )*};
}

/// Declares a type for each kind of list entry, which `deserialize_with` cannot reach.
#[macro_export]
macro_rules! values {
    ($($name:ident($type:ty), $parse:expr;)*) => {$(
        #[derive(Debug, PartialEq)]
        pub(crate) struct $name(pub $type);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<$type, String> = $parse;
                serde::de::DeserializeSeed::deserialize($crate::scalars::ScalarParser(parse), yaml).map(Self)
            }
        }
    )*};
}

scalars! {
    pub,
    flag -> bool, "true or false", |text| text.to_ascii_lowercase().parse().ok();
    count -> u32, "a number from 1 to 4294967295", |text| number_in(text, 1..);
    large_count -> u64, "a number from 1 up", |text| number_in(text, 1..);
    prefetch -> u16, "a number from 1 to 65535", |text| number_in(text, 1..);
    duration -> Duration, "a duration of at least 1ms with its unit, such as 30s, 2m or 7d", |text| {
        humantime::parse_duration(text).ok().filter(|duration| duration.as_millis() > 0)
    };
    backoff -> Duration, "a duration with its unit, such as 0s, 30s or 2m", |text| humantime::parse_duration(text).ok();
    multiplier -> f64, "a number from 1 to 1000", |text| number_in(text, 1.0..=1000.0);
    queue_type -> Mode, "classic or stream", |text| {
        one_of(text, [("classic", Mode::Classic), ("stream", Mode::Stream)])
    };
    overflow -> Overflow, "refuse or drop-oldest", |text| one_of(text, OVERFLOWS);
    queue_name -> QueueName, "a name of 1 to 255 bytes, without $queue/", |text| {
        QueueName::new(text).ok().filter(|_| !is_queue_address(text))
    };
    strategy -> DeadLetterStrategy, "at-most-once or at-least-once", |text| one_of(text, STRATEGIES);
    exchange_type -> ExchangeKind, "direct, fanout, topic, headers or x-consistent-hash", |text| text.parse().ok();
    declared_type -> QueueType, "classic, quorum or stream", |text| text.parse().ok();
    policy_target -> PolicyTarget, "all, exchanges, queues, classic_queues, quorum_queues or streams", |text| {
        text.parse().ok()
    };
    policy_priority -> i32, "a whole number", |text| text.parse().ok();
    age_limit -> Option<Duration>, "a duration of at least 1ms with its unit, such as 2m or 7d, or none", |text| {
        or_none(text, humantime::parse_duration(text).ok().filter(|duration| duration.as_millis() > 0))
    };
    time_to_live -> Option<Duration>, "a duration with its unit, such as 30s or 7d, or none", |text| {
        or_none(text, humantime::parse_duration(text).ok())
    };
    size_limit -> Option<u64>, "a size of at least 1B, such as 10GiB, or none", |text| or_none(text, bytes_in(text, 1..));
    length_limit -> Option<u64>, "a number from 1 up, or none", |text| or_none(text, number_in(text, 1..));
    delivery_limit -> Option<u32>, "a number from 0 up, or none", |text| or_none(text, number_in(text, 0..));
    count_limit -> Option<u32>, "a number from 1 up, or none", |text| or_none(text, number_in(text, 1..));
    rate_limit -> Option<Rate>, "a rate such as 20/s, 600/m, 1000/h or 5/10s, or none", |text| or_none(text, rate(text));
    max_priority -> Option<u8>, "a number from 0 to 255, or none", |text| or_none(text, number_in(text, 0..));
    route_name -> Option<String>, "a name of at most 255 bytes, or none", |text| {
        or_none(text, (text.len() <= 255 && !is_null(text)).then(|| text.to_owned()))
    };
    name -> String, "a name of 1 to 255 bytes", |text| {
        ((1..=255).contains(&text.len()) && !text.contains('\0')).then(|| text.to_owned())
    };
    file -> PathBuf, "the path of a file", path;
    directory -> PathBuf, "the path of a directory", path;
    keep_alive -> u16, "a duration of 1s to 65535s in whole seconds, such as 60s", |text| {
        let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0)?;
        u16::try_from(duration.as_secs()).ok().filter(|&secs| secs > 0)
    };
    text -> String, "text", |text| Some(text.to_owned());
}

values! {
    RegexText(Regex), Regex::parse;
    TopicFilter(Filter), |text| {
        let is_special = is_queue_address(text) || text.starts_with("$share/");
        let filter = if is_special { Err("it matches no ordinary topic") } else { Filter::parse(text) };
        filter.map_err(|reason| format!("bad filter {}: {reason}", QuotedText::from(text)))
    };
}

/// YAML's words for no value. Quotes make no difference here, so these cannot be told from text.
fn is_null(text: &str) -> bool {
    matches!(text, "~" | "null")
}

fn path(text: &str) -> Option<PathBuf> {
    (!text.is_empty() && !is_null(text)).then(|| text.into())
}

/// A count for each period of up to a year. A unit alone stands for one of it.
fn rate(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/')?;
    // humantime reads M as a month, which a slip of the shift key must not come to.
    let period = Some(period.trim()).filter(|period| !period.contains('M'))?;
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = humantime::parse_duration(&format!("{one}{period}")).ok()?;
    let is_in_range = (Duration::from_millis(1)..=Duration::from_hours(366 * 24)).contains(&period);
    (is_in_range && period.subsec_nanos() % 1_000_000 == 0)
        .then_some(Rate { count: number_in(count.trim(), 1..)?, period })
}

/// Some(None) for `none`, and otherwise what the text was read as.
fn or_none<T>(text: &str, value: Option<T>) -> Option<Option<T>> {
    if text == NONE { Some(None) } else { value.map(Some) }
}

pub fn text_if(is_valid: bool, text: &str, expected: &str) -> Result<String, String> {
    is_valid.then(|| text.to_owned()).ok_or_else(|| refusal(text, expected))
}

pub fn refusal(text: &str, expected: &str) -> String {
    format!("expected {expected}, found {}", QuotedText::from(text))
}

pub fn number_in<T: FromStr + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

pub fn bytes_in(text: &str, range: impl RangeBounds<u64>) -> Option<u64> {
    text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| range.contains(bytes))
}

pub fn one_of<T, const N: usize>(text: &str, choices: [(&str, T); N]) -> Option<T> {
    choices.into_iter().find_map(|(word, value)| (word == text).then_some(value))
}

/// The word that [`one_of`] reads as `value`.
pub(crate) fn word_for<T: PartialEq, const N: usize>(value: &T, choices: [(&'static str, T); N]) -> &'static str {
    choices.into_iter().find_map(|(word, choice)| (choice == *value).then_some(word)).expect("every value has a word")
}
