//! Single values. Each is read from its text, so quotes around it make no difference.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, Visitor};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use weir_model::{Filter, Mode, Overflow, QueueName, QuotedText, is_queue_address};

use super::LogFormat;

/// Validates a value while the YAML reader is still on it, so that an error names its key and line.
pub(super) struct ScalarParser<F>(pub F);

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
macro_rules! scalars {
    ($($name:ident -> $type:ty, $expected:literal, $parse:expr;)*) => {$(
        pub(super) fn $name<'de, D: Deserializer<'de>, T: From<$type>>(yaml: D) -> Result<T, D::Error> {
            let parse: fn(&str) -> Option<$type> = $parse;
            let read = |text: &str| parse(text).map(T::from).ok_or_else(|| refusal(text, $expected));
            ScalarParser(read).deserialize(yaml)
        }
    )*};
}

scalars! {
    flag -> bool, "true or false", |text| text.to_ascii_lowercase().parse().ok();
    count -> u32, "a number from 1 to 4294967295", |text| number_in(text, 1..);
    large_count -> u64, "a number from 1 up", |text| number_in(text, 1..);
    limit -> usize, "a number from 0 up", |text| number_in(text, 0..);
    prefetch -> u16, "a number from 1 to 65535", |text| number_in(text, 1..);
    duration -> Duration, "a duration of at least 1ms with its unit, such as 30s, 2m or 7d", |text| {
        humantime::parse_duration(text).ok().filter(|duration| duration.as_millis() > 0)
    };
    backoff -> Duration, "a duration with its unit, such as 0s, 30s or 2m", |text| humantime::parse_duration(text).ok();
    keep_alive -> u16, "a duration of 1s to 65535s in whole seconds, such as 60s", |text| {
        let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0)?;
        u16::try_from(duration.as_secs()).ok().filter(|&secs| secs > 0)
    };
    size -> u64, "a size such as 128MiB, or 0", |text| bytes_in(text, 0..);
    positive_size -> u64, "a size of at least 1B, such as 10GiB", |text| bytes_in(text, 1..);
    message_size -> u64, "a size from 1B to 256MiB, such as 16MiB", |text| bytes_in(text, 1..=256 << 20);
    header_size -> u64, "a size from 1KiB to 1MiB", |text| bytes_in(text, 1 << 10..=1 << 20);
    topic_size -> u64, "a size from 1B to 65535B", |text| bytes_in(text, 1..=65_535);
    memory_size -> u64, "a size of at least 64MiB", |text| bytes_in(text, 64 << 20..);
    nesting -> usize, "a number from 1 to 128", |text| number_in(text, 1..=128);
    positive_limit -> usize, "a number from 1 up", |text| number_in(text, 1..);
    multiplier -> f64, "a number from 1 to 1000", |text| number_in(text, 1.0..=1000.0);
    queue_type -> Mode, "classic or stream", |text| {
        one_of(text, [("classic", Mode::Classic), ("stream", Mode::Stream)])
    };
    overflow -> Overflow, "refuse or drop-oldest", |text| {
        one_of(text, [("refuse", Overflow::Refuse), ("drop-oldest", Overflow::DropOldest)])
    };
    log_format -> LogFormat, "text or json", |text| {
        one_of(text, [("text", LogFormat::Text), ("json", LogFormat::Json)])
    };
    log_level -> Targets, "error, warn, info, debug or trace, perhaps followed by ,weir_mqtt=debug", log_levels;
    directory -> PathBuf, "the path of a directory", path;
    file -> PathBuf, "the path of a file", path;
    endpoint -> Option<String>, "host:port, such as localhost:1883 or \"[::1]:1883\", or off", |text| {
        if text.eq_ignore_ascii_case("off") || text.eq_ignore_ascii_case("false") {
            return Some(None);
        }
        port_of(text).map(|_| Some(text.to_owned()))
    };
    address -> String, "host:port, such as 0.0.0.0:7400", |text| port_of(text).map(|_| text.to_owned());
    peer_address -> String, "host:port, such as a.example:7400", |text| is_peer_address(text).then(|| text.to_owned());
    election_timeout -> Duration, "a duration from 200ms to 1m", |text| {
        humantime::parse_duration(text).ok().filter(|duration| (200..=60_000).contains(&duration.as_millis()))
    };
    queue_name -> QueueName, "a name of 1 to 255 bytes, without $queue/", |text| {
        QueueName::new(text).ok().filter(|_| !is_queue_address(text))
    };
}

/// Declares a type for each kind of list entry, which `deserialize_with` cannot reach.
macro_rules! values {
    ($($name:ident($type:ty), $parse:expr;)*) => {$(
        #[derive(Debug, PartialEq)]
        pub(crate) struct $name(pub $type);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<$type, String> = $parse;
                $crate::config::scalars::ScalarParser(parse).deserialize(yaml).map(Self)
            }
        }
    )*};
}
pub(super) use values;

values! {
    HostName(String), |text| {
        text_if(is_host_name(text), text, "a host name without a scheme or a port, such as weir.example.com")
    };
    Origin(String), |text| {
        let expected = "an origin without a path, such as https://app.example.com, or \"*\"";
        text_if(text == "*" || is_origin(text), text, expected)
    };
    VirtualHost(String), |text| {
        text_if((1..=255).contains(&text.len()) && !text.contains('\0'), text, "a name of 1 to 255 bytes")
    };
    TopicFilter(Filter), |text| {
        let is_special = is_queue_address(text) || text.starts_with("$share/");
        let filter = if is_special { Err("it matches no ordinary topic") } else { Filter::parse(text) };
        filter.map_err(|reason| format!("bad filter {}: {reason}", QuotedText::from(text)))
    };
}

fn text_if(is_valid: bool, text: &str, expected: &str) -> Result<String, String> {
    is_valid.then(|| text.to_owned()).ok_or_else(|| refusal(text, expected))
}

fn refusal(text: &str, expected: &str) -> String {
    format!("expected {expected}, found {}", QuotedText::from(text))
}

fn path(text: &str) -> Option<PathBuf> {
    (!matches!(text, "" | "~" | "null")).then(|| text.into())
}

fn number_in<T: FromStr + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

fn bytes_in(text: &str, range: impl RangeBounds<u64>) -> Option<u64> {
    text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| range.contains(bytes))
}

pub(super) fn one_of<T, const N: usize>(text: &str, choices: [(&str, T); N]) -> Option<T> {
    choices.into_iter().find_map(|(word, value)| (word == text).then_some(value))
}

/// The port, if `text` is a valid `host:port`.
fn port_of(text: &str) -> Option<u16> {
    let (host, port) = text.rsplit_once(':')?;
    port.parse().ok().filter(|_| is_host_name(host) || text.parse::<SocketAddr>().is_ok())
}

pub(crate) fn is_peer_address(text: &str) -> bool {
    port_of(text).is_some_and(|port| port > 0)
}

fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// Apps have schemes of their own, as in `capacitor://localhost`, and `file://` has no host.
fn is_origin(text: &str) -> bool {
    let Some((scheme, host)) = text.split_once("://") else { return false };
    let is_host = port_of(host).is_some() || port_of(&format!("{host}:80")).is_some();
    text == "file://" || is_host_name(scheme) && is_host
}

/// `Targets` would read a mistyped level as the name of a crate, and then log nothing at all.
fn log_levels(text: &str) -> Option<Targets> {
    let level = |text: &str| text.trim().parse::<Level>().ok();
    let mut parts = text.split(',');
    let everything = Targets::new().with_default(level(parts.next()?)?);
    parts.try_fold(everything, |levels, part| {
        let (target, its_level) = part.split_once('=')?;
        Some(levels.with_target(target.trim(), level(its_level)?))
    })
}
