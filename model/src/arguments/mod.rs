//! What a client can ask of a queue when it declares it.

mod stored;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::stored::StoredArguments;
use crate::address::MAX_NAME_BYTES;
use crate::value::NamedOption;
use crate::{HeaderValue, Message, Mode, Overflow, QueueName, QuotedText, Refusal, Retention, Value};

/// A quorum queue has two priorities: messages above this, and the rest.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

/// The flags and `x-` arguments of `queue.declare`, with RabbitMQ's names and meanings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredArguments", into = "StoredArguments")]
pub struct QueueArguments {
    /// Not durable: the queue and its messages stay off the disk.
    pub transient: bool,
    /// Only the declaring client may use it, other than by publishing. Never on disk.
    pub exclusive: bool,
    /// The queue is deleted when its last consumer leaves.
    pub auto_delete: bool,
    pub mode: Option<Mode>,
    /// Every durable queue is fsynced before it confirms, so this changes only details that RabbitMQ's clients expect.
    pub quorum: bool,
    pub limits: Retention,
    pub overflow: Option<Overflow>,
    /// With [`Overflow::Refuse`], a refused publish also goes to the dead-letter exchange.
    pub dead_letters_refused: bool,
    pub message_ttl: Option<Duration>,
    /// The queue is deleted when it has been unused for this long.
    pub expires: Option<Duration>,
    pub dead_letter_exchange: DeadLetterExchange,
    pub dead_letter_routing_key: Option<String>,
    /// How often a message may be delivered again.
    pub delivery_limit: Option<u32>,
    pub max_priority: Option<u8>,
    pub single_active_consumer: bool,
    /// `x-consumer-timeout`: how long a consumer may keep a delivery unsettled.
    pub ack_timeout: Option<Duration>,
    /// The [`STORAGE_HINTS`] that were given, by name. They are kept only to be shown.
    pub storage_hints: Vec<(String, String)>,
}

/// A queue's type as RabbitMQ's clients see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn of(mode: Mode, arguments: Option<&QueueArguments>) -> Self {
        match mode {
            Mode::Stream => Self::Stream,
            Mode::Classic if arguments.is_some_and(|it| it.quorum) => Self::Quorum,
            Mode::Classic => Self::Classic,
        }
    }
}

/// Where a queue's dead letters go, and by which `x-dead-letter-strategy`. Stored: add variants only at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterExchange {
    #[default]
    None,
    AtMostOnce(String),
    AtLeastOnce(String),
}

impl DeadLetterExchange {
    fn name(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::AtMostOnce(name) | Self::AtLeastOnce(name) => Some(name),
        }
    }
}

/// Conditions on deleting a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteConditions {
    /// No group has a member.
    pub unused: bool,
    /// No message is waiting.
    pub empty: bool,
}

const STRATEGY: &str = "x-dead-letter-strategy";
const ACK_TIMEOUT: &str = "x-consumer-timeout";
const NAMES: &[&str] = &[
    "x-queue-type",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-message-ttl",
    "x-expires",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    STRATEGY,
    "x-delivery-limit",
    "x-max-priority",
    "x-single-active-consumer",
    ACK_TIMEOUT,
];
/// These tell RabbitMQ where to place a queue's replicas and how to lay out its files, which no client can observe.
/// Weir keeps every durable queue on every node.
const STORAGE_HINTS: &[&str] = &[
    "x-initial-cluster-size",
    "x-max-in-memory-bytes",
    "x-max-in-memory-length",
    "x-queue-leader-locator",
    "x-queue-master-locator",
    "x-queue-mode",
    "x-queue-version",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
    "x-stream-filter-size-bytes",
    "x-stream-max-segment-size-bytes",
];

impl QueueArguments {
    /// Picks out the arguments that the core knows, and passes over the rest. The flags are left unset.
    pub fn parse<'a>(table: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Self, Refusal> {
        let (mut arguments, at_least_once) = Self::parse_each(table)?;
        if let Some(name) = arguments.dead_letter_exchange.name().filter(|_| at_least_once == Some(true)) {
            arguments.dead_letter_exchange = DeadLetterExchange::AtLeastOnce(name.to_owned());
        }
        if arguments.dead_letter_routing_key.is_some() && arguments.dead_letter_route().is_none() {
            return Err(Refusal::Conflict("x-dead-letter-routing-key needs x-dead-letter-exchange".into()));
        }
        Ok(arguments)
    }

    /// Reads each argument by itself, as a policy gives them. Also returns whether the strategy is `at-least-once`.
    pub fn parse_each<'a>(
        table: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<(Self, Option<bool>), Refusal> {
        let (mut arguments, mut at_least_once) = (Self::default(), None);
        for entry in table {
            NamedOption::exactly(STORAGE_HINTS, entry).into_iter().for_each(|hint| arguments.keep_hint(hint));
            let Some(option) = NamedOption::exactly(NAMES, entry) else { continue };
            match (option.name, option.text()) {
                (STRATEGY, Some("at-most-once")) => at_least_once = Some(false),
                (STRATEGY, Some("at-least-once")) => at_least_once = Some(true),
                (STRATEGY, _) => return Err(option.refuse("at-most-once or at-least-once")),
                _ => arguments.set(option)?,
            }
        }
        Ok((arguments, at_least_once))
    }

    fn keep_hint(&mut self, hint: NamedOption<'_>) {
        let text = || hint.text().filter(|text| text.len() <= MAX_NAME_BYTES).map(str::to_owned);
        let value = hint.integer().map(|number| number.to_string()).or_else(text);
        if let (Some(value), Err(place)) = (value, self.storage_hints.binary_search_by_key(&hint.name, |it| &it.0)) {
            self.storage_hints.insert(place, (hint.name.to_owned(), value));
        }
    }

    pub fn set_type(&mut self, queue_type: QueueType) {
        self.mode = Some(if queue_type == QueueType::Stream { Mode::Stream } else { Mode::Classic });
        self.quorum = queue_type == QueueType::Quorum;
    }

    pub fn queue_type(&self) -> QueueType {
        QueueType::of(self.mode.unwrap_or_default(), Some(self))
    }

    /// Whether it is transient, exclusive or auto-delete, which only a classic queue can be.
    pub fn has_flags(&self) -> bool {
        self.transient || self.exclusive || self.auto_delete
    }

    /// These, with what a `later` declaration may add: at-least-once dead-lettering, and an `x-consumer-timeout`.
    #[must_use]
    pub fn completed_by(&self, later: &Self) -> Self {
        let strategy = if later.dead_letters_at_least_once() { later } else { self };
        let (dead_letter_exchange, ack_timeout) =
            (strategy.dead_letter_exchange.clone(), self.ack_timeout.or(later.ack_timeout));
        Self { dead_letter_exchange, ack_timeout, ..self.clone() }
    }

    /// The dead-letter exchange, and the routing key if one is set.
    pub fn dead_letter_route(&self) -> Option<(&str, Option<&str>)> {
        Some((self.dead_letter_exchange.name()?, self.dead_letter_routing_key.as_deref()))
    }

    pub fn dead_letters_at_least_once(&self) -> bool {
        matches!(self.dead_letter_exchange, DeadLetterExchange::AtLeastOnce(_))
    }

    fn set(&mut self, option: NamedOption<'_>) -> Result<(), Refusal> {
        let count = || option.number().ok_or_else(|| option.refuse("a number that is not negative"));
        let name = || {
            let name = option.text().filter(|name| name.len() <= MAX_NAME_BYTES);
            name.map(str::to_owned).ok_or_else(|| option.refuse("text of at most 255 bytes"))
        };
        match (option.name, option.text()) {
            ("x-max-length", _) => self.limits.max_messages = Some(count()?),
            ("x-max-length-bytes", _) => self.limits.max_bytes = Some(count()?),
            ("x-max-age", _) => {
                self.limits.max_age = Some(option.age().ok_or_else(|| option.refuse("an age such as 7D"))?)
            }
            ("x-message-ttl", _) => self.message_ttl = Some(Duration::from_millis(count()?)),
            ("x-expires", _) => self.expires = Some(option.duration()?),
            ("x-dead-letter-exchange", _) => self.dead_letter_exchange = DeadLetterExchange::AtMostOnce(name()?),
            ("x-dead-letter-routing-key", _) => self.dead_letter_routing_key = Some(name()?),
            ("x-delivery-limit", _) if option.value == Value::Integer(-1) => self.delivery_limit = Some(u32::MAX),
            ("x-delivery-limit", _) => self.delivery_limit = Some(count()?.try_into().unwrap_or(u32::MAX)),
            ("x-max-priority", _) => {
                self.max_priority = Some(count()?.try_into().map_err(|_| option.refuse("0 to 255"))?)
            }
            ("x-single-active-consumer", _) => self.single_active_consumer = option.flag()?,
            (ACK_TIMEOUT, _) => self.ack_timeout = Some(option.duration()?),
            ("x-queue-type", text) => {
                let queue_type = text.and_then(|text| text.parse().ok());
                self.set_type(queue_type.ok_or_else(|| option.refuse("classic, quorum or stream"))?);
            }
            (_, Some("drop-head")) => self.overflow = Some(Overflow::DropOldest),
            (_, Some(policy @ ("reject-publish" | "reject-publish-dlx"))) => {
                (self.overflow, self.dead_letters_refused) = (Some(Overflow::Refuse), policy.ends_with("dlx"));
            }
            _ => return Err(option.refuse("drop-head, reject-publish or reject-publish-dlx")),
        }
        Ok(())
    }

    /// The arguments without the flags and hints, which mean nothing for a `$queue/` address: that is always durable
    /// and shared.
    pub fn without_flags(&self) -> Self {
        Self { transient: false, exclusive: false, auto_delete: false, storage_hints: Vec::new(), ..self.clone() }
    }

    /// The message's priority in a queue whose `max_priority` is that, whoever set it.
    pub fn priority_of(message: &Message, max_priority: Option<u8>, is_quorum: bool) -> u8 {
        match max_priority {
            Some(max) => message.priority().min(max),
            None => (is_quorum && message.priority() > QUORUM_NORMAL_PRIORITY).into(),
        }
    }

    /// Whether [`parse`](Self::parse) keeps an argument of this name.
    pub fn knows(name: &str) -> bool {
        NAMES.contains(&name) || STORAGE_HINTS.contains(&name)
    }

    /// The arguments that [`parse`](Self::parse) would read as these.
    pub fn to_table(&self) -> Vec<(String, HeaderValue)> {
        let is_given = |name: &str| match name {
            "x-queue-type" => self.mode.is_some(),
            "x-single-active-consumer" => self.single_active_consumer,
            _ => Self::knows(name),
        };
        let given = self.spelled_out().into_iter().filter_map(|(name, value)| Some((name, value?)));
        let strategy = self.dead_letters_at_least_once().then(|| (STRATEGY, "at-least-once".to_owned()));
        let ack_timeout = self.ack_timeout.map(|timeout| (ACK_TIMEOUT, timeout.as_millis().to_string()));
        let hints = self.storage_hints.iter().map(|(name, text)| (name.as_str(), text.clone()));
        let typed = |(name, text): (&str, String)| {
            let other = text.parse().map(HeaderValue::Integer).ok().or(text.parse().map(HeaderValue::Bool).ok());
            (name.to_owned(), other.filter(|_| !name.starts_with("x-dead-letter")).unwrap_or(HeaderValue::Text(text)))
        };
        let own = given.filter(|(name, _)| is_given(name)).chain(strategy).chain(ack_timeout);
        own.map(typed).chain(hints.map(typed)).collect()
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let kind = self.queue_type();
        if kind != QueueType::Classic && self.has_flags() {
            return Err(Refusal::Conflict(format!(
                "a {kind} queue must be durable, and neither exclusive nor auto-delete"
            )));
        }
        Ok(())
    }

    /// Refuses a declaration of `queue` that differs from the `current` one.
    pub fn check_same_as(&self, current: &Self, queue: &QueueName) -> Result<(), Refusal> {
        let mut pairs = self.spelled_out().into_iter().zip(current.spelled_out());
        let Some(((name, received), (_, current))) = pairs.find(|(received, current)| received != current) else {
            return Ok(());
        };
        let queue = QuotedText::from(queue.as_str());
        let [received, current] =
            [received, current].map(|it| it.map_or("none".to_owned(), |it| QuotedText::from(it.as_str()).to_string()));
        Err(Refusal::Conflict(format!(
            "inequivalent arg '{name}' for queue {queue}: received {received} but current is {current}"
        )))
    }

    /// Each flag and argument that a later declaration must repeat, as a client gives it.
    fn spelled_out(&self) -> [(&'static str, Option<String>); 14] {
        let overflow = self.overflow.map(|overflow| match overflow {
            Overflow::DropOldest => "drop-head",
            Overflow::Refuse if self.dead_letters_refused => "reject-publish-dlx",
            Overflow::Refuse => "reject-publish",
        });
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        [
            ("durable", text(Some(!self.transient && !self.exclusive))),
            ("auto_delete", text(Some(self.auto_delete))),
            ("x-queue-type", text(Some(self.queue_type()))),
            ("x-max-age", self.limits.max_age.map(age_text)),
            ("x-max-length", text(self.limits.max_messages)),
            ("x-max-length-bytes", text(self.limits.max_bytes)),
            ("x-overflow", text(overflow)),
            ("x-message-ttl", text(self.message_ttl.map(|ttl| ttl.as_millis()))),
            ("x-expires", text(self.expires.map(|expires| expires.as_millis()))),
            ("x-dead-letter-exchange", text(self.dead_letter_exchange.name())),
            ("x-dead-letter-routing-key", self.dead_letter_routing_key.clone()),
            ("x-delivery-limit", text(self.delivery_limit.map(|it| if it == u32::MAX { -1 } else { i64::from(it) }))),
            ("x-max-priority", text(self.max_priority)),
            ("x-single-active-consumer", text(Some(self.single_active_consumer))),
        ]
    }
}

/// In RabbitMQ's units, if it is a whole number of one.
fn age_text(age: Duration) -> String {
    let units = [(31_557_600, 'Y'), (2_630_016, 'M'), (86_400, 'D'), (3600, 'h'), (60, 'm'), (1, 's')];
    let whole =
        units.into_iter().find(|&(seconds, _)| age.subsec_nanos() == 0 && age.as_secs().is_multiple_of(seconds));
    let in_unit = whole.map(|(seconds, unit)| format!("{}{unit}", age.as_secs() / seconds));
    in_unit.unwrap_or_else(|| humantime::format_duration(age).to_string())
}
