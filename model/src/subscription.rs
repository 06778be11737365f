//! What a consumer asks for, and the group that it joins as a result.

use std::fmt;
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::address::{MAX_NAME_BYTES, key_filter};
use crate::option_names::OptionNames;
use crate::value::NamedOption;
use crate::{Delivery, Filter, Mode, Offset, QueueSource, Refusal, StreamFilter, UnixTime, Value};

pub const DEFAULT_GROUP: &str = "default";

/// How a protocol tells the broker what became of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckSupport {
    /// The client sends no acks: MQTT at QoS 0, AMQP 0.9.1 no-ack, AMQP 1.0 pre-settled.
    None,
    /// The client confirms only that the delivery arrived, as with MQTT's PUBACK.
    Arrival,
    /// The client settles each delivery, as in AMQP.
    Settlement,
}

/// What names the group when the `consumer-group` option is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupNaming<'a> {
    /// The client gives no name, so the group is `default`.
    Anonymous,
    /// The MQTT client has no id of its own. The group is `default`, unless the client only watches.
    NoClientId,
    /// An MQTT client id that the client chose.
    ClientId(&'a str),
    /// The name in MQTT's `$share/<name>/`.
    Share(&'a str),
}

/// Whether a member can be sent a delivery at all, given the size limit that its client set.
///
/// It is called under the queue's lock, so it should be quick for messages well within the limit.
pub type SizeCheck = Box<dyn Fn(&Delivery) -> bool + Send>;

/// A request to join a group, for `Engine::subscribe`.
#[non_exhaustive]
pub struct JoinRequest<'a> {
    pub source: QueueSource,
    pub options: ConsumerOptions,
    pub ack_support: AckSupport,
    /// Woken when `Consumer::poll` has something to do.
    pub waker: Waker,
    /// The client's name, for the log.
    pub client: &'a str,
    pub naming: GroupNaming<'a>,
    /// MQTT 5: the client settles by publishing commands, unless it asks for `ack-mode=auto`.
    pub settles_by_command: bool,
    /// The client may be a tool that prints messages and never sends a command.
    pub may_only_read: bool,
    /// The protocol's own limit on unsettled deliveries, such as `basic.qos`. The `prefetch` option overrides it.
    pub prefetch: Option<u16>,
    pub fits: Option<SizeCheck>,
    /// The consumer must be its group's only member, and keeps others out.
    pub exclusive: bool,
    /// The client fetches single messages, as `basic.get` does, by polling with room for one. It is not counted as a
    /// consumer.
    pub fetches: bool,
    /// Its deliveries cross a link between nodes. So each stays in flight until the client's node has settled it or
    /// given it back, even if the client itself sends no acks.
    pub is_remote: bool,
}

impl<'a> JoinRequest<'a> {
    pub fn new(
        source: QueueSource,
        options: ConsumerOptions,
        ack_support: AckSupport,
        waker: Waker,
        client: &'a str,
    ) -> Self {
        let naming = GroupNaming::Anonymous;
        Self {
            source,
            options,
            ack_support,
            waker,
            client,
            naming,
            settles_by_command: false,
            may_only_read: false,
            prefetch: None,
            fits: None,
            exclusive: false,
            fetches: false,
            is_remote: false,
        }
    }

    /// The group, and whether the client named it, which keeps it from expiring.
    pub fn group(&self) -> Result<(GroupId, bool), Refusal> {
        let (name, named) = match (&self.options.group, self.naming) {
            (Some(name), _) => (name.as_str(), true),
            (None, GroupNaming::Share(name)) => (group_name(NamedOption::from_text("share name", name))?, true),
            (None, GroupNaming::ClientId(id)) => match id.split('-').next().unwrap_or_default() {
                "" => (DEFAULT_GROUP, false),
                prefix if prefix.len() <= MAX_NAME_BYTES => (prefix, false),
                _ => {
                    return Err(NamedOption::from_text("client id", id).refuse("a - within 255 bytes"));
                }
            },
            (None, GroupNaming::Anonymous | GroupNaming::NoClientId) => (DEFAULT_GROUP, false),
        };
        Ok((GroupId { name: name.into(), filter: self.source.filter.clone() }, named))
    }

    /// Whether the subscriber only watches a queue of this mode: it joins no group and settles nothing.
    ///
    /// A subscriber with no name and no acks is someone taking a look, and must not use up the jobs.
    pub fn only_watches(&self, queue_mode: Mode) -> bool {
        let is_nameless = self.options.group.is_none() && self.naming == GroupNaming::NoClientId;
        is_nameless && self.ack_support == AckSupport::None && queue_mode == Mode::Classic
    }

    /// Whether the client uses a plain queue name and no group, and so expects RabbitMQ's behaviour.
    pub fn is_plain(&self) -> bool {
        self.source.plain && self.options.group.is_none()
    }

    pub fn settling(&self, mode: Mode) -> SettleMode {
        match self.ack_support {
            _ if mode == Mode::Classic && self.settles_by_command && !self.options.auto_ack => SettleMode::ByCommand,
            AckSupport::None => SettleMode::OnSending,
            AckSupport::Arrival => SettleMode::OnArrival,
            AckSupport::Settlement => SettleMode::ByProtocol,
        }
    }
}

/// What settles a member's deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettleMode {
    OnSending,
    OnArrival,
    ByCommand,
    ByProtocol,
}

/// How many deliveries a connection can take now.
#[derive(Clone, Copy, Debug)]
pub struct DeliveryCredit {
    /// The protocol's own window, such as link credit. The core applies prefetch itself.
    pub messages: usize,
    /// The last delivery may overshoot this.
    pub bytes: usize,
}

/// Why a member leaves its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaveReason {
    /// The client left in good order, so no delivery counts as failed.
    Left,
    /// The connection broke, or either side ended it for an error. Every delivery counts as failed.
    Lost,
    /// The broker is stopping, so no delivery counts as failed.
    BrokerStopping,
}

/// A group within its queue. It displays as clients see it: `workers`, or `workers@eu/#`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupId {
    pub name: Box<str>,
    pub filter: Filter,
}

impl GroupId {
    pub fn parse(name: &str, pattern: Option<&str>) -> Result<Self, Refusal> {
        let name = group_name(NamedOption::from_text("group name", name))?.into();
        let pattern = pattern.unwrap_or("#");
        let filter = key_filter(pattern).map_err(|reason| Refusal::BadAddress { address: pattern.into(), reason })?;
        Ok(Self { name, filter })
    }

    /// Whether this displays as `text`.
    pub fn is(&self, text: &str) -> bool {
        match (text.strip_prefix(&*self.name), self.filter.pattern()) {
            (Some(rest), Some(pattern)) => rest.strip_prefix('@') == Some(pattern),
            (rest, _) => rest == Some(""),
        }
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.filter.pattern() {
            Some(pattern) => write!(f, "{}@{pattern}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The options on a SUBSCRIBE, a `basic.consume` or an attach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    pub group: Option<String>,
    pub prefetch: Option<u16>,
    pub(crate) auto_ack: bool,
    pub visibility_timeout: Option<Duration>,
    mode: Option<Mode>,
    pub start: Option<StartPosition>,
    pub manual_commit: bool,
    pub priority: i64,
    /// `consumer-timeout`: how long it may keep a delivery unsettled.
    pub ack_timeout: Option<Duration>,
    /// It may be a list, so the protocol fills it in.
    pub stream_filter: Option<StreamFilter>,
}

/// A position in a queue, such as where a stream consumer asks to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPosition {
    First,
    Last,
    Next,
    Offset(Offset),
    Time(UnixTime),
    Age(Duration),
}

impl StartPosition {
    /// Reads what the `stream-offset` option takes.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        start(NamedOption::from_text("position", text))
    }
}

impl ConsumerOptions {
    const NAMES: &[&str] = &[
        "consumer-group",
        "prefetch",
        "ack-mode",
        "visibility-timeout",
        "mode",
        "stream-offset",
        "auto-commit",
        "priority",
        "consumer-timeout",
    ];

    /// Picks out the options from a client's properties, and passes over the rest unless they are misspelt options.
    pub fn parse<'a>(properties: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Self, Refusal> {
        let mut names = OptionNames::new(Self::NAMES);
        let options = Self::read(properties.into_iter().filter_map(|property| names.recognise(property)))?;
        names.check_spelling().map(|()| options)
    }

    /// The options for joining again after a reconnect, from the properties that were accepted then. The mode stays,
    /// and the group continues from its position.
    pub fn resumed<'a>(properties: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Self, Refusal> {
        let mut names = OptionNames::new(Self::NAMES);
        let options = Self::read(properties.into_iter().filter_map(|property| names.recognise(property)))?;
        Ok(Self { mode: options.mode(), start: None, ..options })
    }

    fn read<'a>(given: impl Iterator<Item = NamedOption<'a>>) -> Result<Self, Refusal> {
        let mut options = Self::default();
        for option in given {
            match (option.name, option.text()) {
                ("consumer-group", _) => options.group = Some(group_name(option)?.to_owned()),
                ("prefetch", _) => options.prefetch = Some(prefetch(option)?),
                ("visibility-timeout", _) => options.visibility_timeout = Some(option.duration()?),
                ("consumer-timeout", _) => options.ack_timeout = Some(option.duration()?),
                ("stream-offset", _) => options.start = Some(start(option)?),
                ("priority", _) => {
                    options.priority = option.integer().ok_or_else(|| option.refuse("a whole number"))?
                }
                ("auto-commit", _) => options.manual_commit = !option.flag()?,
                ("ack-mode", Some(mode @ ("auto" | "manual"))) => options.auto_ack = mode == "auto",
                ("ack-mode", _) => return Err(option.refuse("manual or auto")),
                ("mode", Some("classic")) => options.mode = Some(Mode::Classic),
                ("mode", Some("stream")) => options.mode = Some(Mode::Stream),
                _ => return Err(option.refuse("classic or stream")),
            }
        }
        if options.mode == Some(Mode::Classic) && options.start.is_some() {
            return Err(NamedOption::from_text("mode", "classic").refuse("stream, as stream-offset is given"));
        }
        Ok(options)
    }

    /// The mode that the consumer asks for, outright or by giving a `stream-offset`.
    pub fn mode(&self) -> Option<Mode> {
        self.mode.or(self.start.map(|_| Mode::Stream))
    }
}

fn start(option: NamedOption<'_>) -> Result<StartPosition, Refusal> {
    let after = |prefix| option.text()?.strip_prefix(prefix)?.parse().ok();
    let start = match option.value {
        Value::Text("first") => Some(StartPosition::First),
        Value::Text("last") => Some(StartPosition::Last),
        Value::Text("next") => Some(StartPosition::Next),
        Value::Timestamp(time) => Some(StartPosition::Time(time)),
        _ => (option.number().or_else(|| after("offset=")).map(|offset| StartPosition::Offset(Offset(offset))))
            .or_else(|| after("timestamp=").map(|ms| StartPosition::Time(UnixTime::from_ms(ms))))
            .or_else(|| UnixTime::parse_rfc3339(option.text()?).map(StartPosition::Time))
            .or_else(|| option.age().map(StartPosition::Age)),
    };
    start.ok_or_else(|| {
        option.refuse("first, last, next, an offset, offset=N, timestamp=<ms>, an RFC 3339 time or an age such as 1h")
    })
}

fn group_name(option: NamedOption<'_>) -> Result<&str, Refusal> {
    let usable = |name: &&str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['@', '\0']);
    option.text().filter(usable).ok_or_else(|| option.refuse("a name of 1 to 255 bytes without @"))
}

fn prefetch(option: NamedOption<'_>) -> Result<u16, Refusal> {
    let count = option.number().and_then(|count| u16::try_from(count).ok());
    count.filter(|&count| count > 0).ok_or_else(|| option.refuse("a number from 1 to 65535"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_of(address: &str, option: Option<&str>, naming: GroupNaming<'_>) -> (String, bool) {
        let options = ConsumerOptions::parse(option.map(|name| ("consumer-group", Value::Text(name)))).unwrap();
        let source = QueueSource::parse(address).unwrap();
        let mut subscription = JoinRequest::new(source, options, AckSupport::None, Waker::noop().clone(), "test");
        subscription.naming = naming;
        let (id, named) = subscription.group().unwrap();
        assert!(id.is(&id.to_string()));
        (id.to_string(), named)
    }

    #[test]
    fn every_way_of_naming_a_group() {
        for (address, option, naming, id, named) in [
            ("$queue/q/#", Some("workers"), GroupNaming::ClientId("a-1"), "workers", true),
            ("$queue/q/eu/#", Some("workers"), GroupNaming::Share("other"), "workers@eu/#", true),
            ("$queue/q", None, GroupNaming::Share("pool"), "pool", true),
            ("$queue/q", None, GroupNaming::ClientId("worker-1-a"), "worker", false),
            ("$queue/q/+", None, GroupNaming::ClientId("solo"), "solo@+", false),
            ("$queue/q", None, GroupNaming::ClientId("-1"), "default", false),
            ("$queue/q", None, GroupNaming::NoClientId, "default", false),
            ("q", None, GroupNaming::Anonymous, "default", false),
        ] {
            assert_eq!(group_of(address, option, naming), (id.to_owned(), named));
        }
    }

    #[test]
    fn options_come_as_text_or_typed_and_with_or_without_a_prefix() {
        let text = [("prefetch", Value::Text("7")), ("visibility-timeout", Value::Text("1m 30s"))];
        let typed = [("x-prefetch", Value::Integer(7)), ("x-visibility-timeout", Value::Integer(90_000))];
        let expected =
            ConsumerOptions { prefetch: Some(7), visibility_timeout: Some(Duration::from_secs(90)), ..<_>::default() };
        assert_eq!(ConsumerOptions::parse(text), Ok(expected.clone()));
        assert_eq!(ConsumerOptions::parse(typed), Ok(expected));
    }

    #[test]
    fn another_systems_name_for_an_option_is_refused_with_the_right_one() {
        let groups = ["group", "group-id", "groupId", "x-group"].map(|name| (name, "consumer-group"));
        for (name, right) in groups.into_iter().chain([("prefetch-count", "prefetch")]) {
            let refusal = ConsumerOptions::parse([(name, Value::Text("1"))]).unwrap_err();
            assert_eq!(refusal.to_string(), format!("bad option name {name:?}: expected {right}"));
        }
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (name, value) in [
            ("consumer-group", Value::Text("a@b")),
            ("consumer-group", Value::Text("")),
            ("prefetch", Value::Integer(0)),
            ("prefetch", Value::Text("65536")),
            ("ack-mode", Value::Bool(true)),
            ("visibility-timeout", Value::Integer(-1)),
            ("visibility-timeout", Value::Text("soon")),
            ("mode", Value::Other),
            ("stream-offset", Value::Integer(-1)),
            ("stream-offset", Value::Text("offset=soon")),
            ("auto-commit", Value::Text("no")),
        ] {
            let refusal = ConsumerOptions::parse([(name, value)]).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("bad {name} ")), "{refusal}");
        }
    }
}
