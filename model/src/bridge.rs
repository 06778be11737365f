//! A bridge's settings, and how it maps topics between the two brokers.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Filter, QUEUE_PREFIX, QueueSource, is_command_address, is_queue_address};

/// A connection that this broker keeps to another MQTT broker.
#[derive(Clone, PartialEq, Eq)]
pub struct BridgeSettings {
    pub name: String,
    /// They are tried in turn.
    pub addresses: Vec<BridgeAddress>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub client_id: Option<String>,
    /// None to try 5, and then 3.1.1.
    pub protocol: Option<BridgeProtocol>,
    /// Whether to tell an MQTT 3.1.1 broker that the client is a bridge.
    pub try_private: bool,
    pub clean_session: bool,
    pub keep_alive: Duration,
    pub max_inflight: Option<u16>,
    pub max_packet_size: Option<u64>,
    /// The remote topic that has a retained `1` while the bridge is connected, and `0` otherwise.
    pub state_topic: Option<String>,
    pub tls: BridgeTls,
    pub outgoing: Vec<BridgeRoute>,
    pub incoming: Vec<BridgeRoute>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgeAddress {
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
    pub has_tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum BridgeProtocol {
    #[strum(to_string = "5", serialize = "5.0")]
    V5,
    #[strum(to_string = "3.1.1")]
    V311,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BridgeTls {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub alpn: Option<String>,
}

/// The topics that cross a bridge in one direction. Each is a prefix followed by what `filter` matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgeRoute {
    pub filter: String,
    pub source_prefix: String,
    pub target_prefix: String,
    pub qos: u8,
    /// The consumer group, if the source is a queue. By default it has the bridge's name.
    pub group: Option<String>,
    source: Filter,
}

impl BridgeRoute {
    pub const DEFAULT_QOS: u8 = 1;

    pub fn new(filter: String, source_prefix: String, target_prefix: String) -> Result<Self, String> {
        if [&source_prefix, &target_prefix].iter().any(|prefix| prefix.contains(['+', '#'])) {
            return Err("a prefix cannot have a wildcard".into());
        }
        let [source, target] = [&source_prefix, &target_prefix].map(|prefix| format!("{prefix}{filter}"));
        let (source, _) = (side(&source)?, side(&target)?);
        Ok(Self { filter, source_prefix, target_prefix, qos: Self::DEFAULT_QOS, group: None, source })
    }

    /// What to subscribe to.
    pub fn source_filter(&self) -> &str {
        self.source.pattern().unwrap_or("#")
    }

    pub fn target_filter(&self) -> String {
        format!("{}{}", self.target_prefix, self.filter)
    }

    /// The name of its consumer group, as a route of `bridge`.
    pub fn group_in<'a>(&'a self, bridge: &'a str) -> &'a str {
        self.group.as_deref().unwrap_or(bridge)
    }

    pub fn is_from_queue(&self) -> bool {
        is_queue_address(self.source_filter())
    }

    /// A source topic's name on the other side. None if the route does not carry it.
    pub fn map(&self, topic: &str) -> Option<String> {
        let target = match topic.strip_prefix(&self.source_prefix) {
            Some(rest) => [&self.target_prefix, rest].concat(),
            // `a/#` also matches `a`.
            None => self.target_prefix.strip_suffix('/').unwrap_or(&self.target_prefix).to_owned(),
        };
        // Taking a prefix away must not turn a publisher's topic into a queue's address or a command.
        let may_be_reserved = self.target_prefix.chars().chain(self.filter.chars()).next() == Some('$');
        let is_safe = !target.starts_with('$') || (may_be_reserved && !is_command_address(&target));
        let is_carried = self.source.matches_topic(topic) && (1..=u16::MAX.into()).contains(&target.len());
        (is_carried && is_safe).then_some(target)
    }
}

/// The filter on one side. That of a whole queue ends in `#`, so that it matches messages with a key.
fn side(text: &str) -> Result<Filter, String> {
    if text.starts_with("$share/") || text.starts_with("$reply/") {
        return Err("a bridge carries only ordinary topics and $queue/ addresses".into());
    } else if text.contains(char::is_control) || text.len() > u16::MAX.into() {
        return Err("a filter has at most 65,535 bytes, and no control character".into());
    }
    let queue = is_queue_address(text).then(|| QueueSource::parse(text)).transpose().map_err(|it| it.to_string())?;
    let whole_queue = queue.filter(|it| it.filter.pattern().is_none());
    let text = whole_queue.map_or(text.to_owned(), |it| format!("{QUEUE_PREFIX}{}/#", it.queue.as_str()));
    Filter::parse(&text).map_err(|reason| format!("bad filter {text:?}: {reason}"))
}

impl fmt::Display for BridgeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.has_tls { "mqtts" } else { "mqtt" }, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_exchanged_and_opens_no_reserved_address() {
        for ((filter, from, to), topic, expected) in [
            (("a/#", "", ""), "a/b", Some("a/b")),
            (("a/#", "", ""), "b", None),
            (("#", "x/", "y/"), "x/a", Some("y/a")),
            (("#", "x/", "y/"), "x", Some("y")),
            (("#", "x/", ""), "x", None),
            (("", "old", "new"), "old", Some("new")),
            (("#", "", ""), "$SYS/a", None),
            (("$SYS/#", "", "edge/"), "$SYS/a", Some("edge/$SYS/a")),
            (("#", "x/", ""), "x/$queue/jobs", None),
            (("$queue/jobs", "", ""), "$queue/jobs/eu", Some("$queue/jobs/eu")),
            (("jobs/#", "", "$queue/"), "jobs/eu", Some("$queue/jobs/eu")),
            (("jobs/#", "", "$queue/"), "jobs/$ack", None),
        ] {
            let route = BridgeRoute::new(filter.into(), from.into(), to.into()).unwrap();
            assert_eq!(route.map(topic).as_deref(), expected, "{filter} {topic}");
        }
    }

    #[test]
    fn both_sides_must_be_filters() {
        for (filter, from, to) in
            [("", "a", ""), ("#", "a", ""), ("a", "+/", ""), ("#", "", "$queue/"), ("$share/g/a", "", "")]
        {
            assert!(BridgeRoute::new(filter.into(), from.into(), to.into()).is_err(), "{from}{filter} {to}");
        }
    }
}
