//! The single values that only a node's own sections have, beside those that the metadata has too.

use std::net::SocketAddr;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
pub(super) use weir_metadata::scalars::{
    ScalarParser, count, directory, duration, file, flag, keep_alive, large_count, prefetch,
};
use weir_metadata::scalars::{bytes_in, number_in, one_of, text_if};
use weir_metadata::{scalars, values};

use super::LogFormat;

scalars! {
    pub(super),
    limit -> usize, "a number from 0 up", |text| number_in(text, 0..);
    size -> u64, "a size such as 128MiB, or 0", |text| bytes_in(text, 0..);
    message_size -> u64, "a size from 1B to 256MiB, such as 16MiB", |text| bytes_in(text, 1..=256 << 20);
    header_size -> u64, "a size from 1KiB to 1MiB", |text| bytes_in(text, 1 << 10..=1 << 20);
    topic_size -> u64, "a size from 1B to 65535B", |text| bytes_in(text, 1..=65_535);
    record_size -> u64, "a size from 512B to 16KiB", |text| bytes_in(text, 512..=16 << 10);
    memory_size -> u64, "a size of at least 64MiB", |text| bytes_in(text, 64 << 20..);
    nesting -> usize, "a number from 1 to 128", |text| number_in(text, 1..=128);
    positive_limit -> usize, "a number from 1 up", |text| number_in(text, 1..);
    log_format -> LogFormat, "text or json", |text| {
        one_of(text, [("text", LogFormat::Text), ("json", LogFormat::Json)])
    };
    log_level -> Targets, "error, warn, info, debug or trace, perhaps followed by ,weir_mqtt=debug", log_levels;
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
}

values! {
    HostName(String), |text| {
        text_if(is_host_name(text), text, "a host name without a scheme or a port, such as weir.example.com")
    };
    Origin(String), |text| {
        let expected = "an origin without a path, such as https://app.example.com, or \"*\"";
        text_if(text == "*" || is_origin(text), text, expected)
    };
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
