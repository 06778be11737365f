//! What a client can ask of a queue when it declares it.

use std::fmt::Debug;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::address::MAX_NAME_BYTES;
use crate::value::Given;
use crate::{Message, Mode, Overflow, Refusal, Retention, Value};

/// The flags and `x-` arguments of `queue.declare`, with RabbitMQ's names and meanings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueArguments {
    /// Not durable: the queue and its messages stay off the disk.
    pub transient: bool,
    /// Only the declaring [client](crate::Engine::for_client) may use it, other than by publishing. Never on disk.
    pub exclusive: bool,
    /// It is deleted when its last consumer goes.
    pub auto_delete: bool,
    pub(crate) mode: Option<Mode>,
    pub(crate) limits: Retention,
    pub(crate) overflow: Option<Overflow>,
    /// With [`Overflow::Refuse`]: what is refused goes to the dead-letter exchange too.
    pub(crate) dead_letters_refused: bool,
    pub(crate) message_ttl: Option<Duration>,
    /// It is deleted when it has been unused for this long.
    pub(crate) expires: Option<Duration>,
    pub(crate) dead_letter_exchange: Option<String>,
    pub(crate) dead_letter_routing_key: Option<String>,
    /// How often a message may be delivered again.
    pub(crate) delivery_limit: Option<u32>,
    pub(crate) max_priority: Option<u8>,
    pub(crate) single_active_consumer: bool,
}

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
    "x-delivery-limit",
    "x-max-priority",
    "x-single-active-consumer",
];

impl QueueArguments {
    /// Picks out the arguments that the core knows, and passes over the rest. The flags are left unset.
    pub fn parse<'a>(table: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Self, Refusal> {
        let mut arguments = Self::default();
        table
            .into_iter()
            .filter_map(|entry| Given::exactly(NAMES, entry))
            .try_for_each(|given| arguments.set(given))?;
        if arguments.dead_letter_routing_key.is_some() && arguments.dead_letter_exchange.is_none() {
            return Err(Refusal::Conflict("x-dead-letter-routing-key needs x-dead-letter-exchange".into()));
        }
        Ok(arguments)
    }

    fn set(&mut self, given: Given<'_>) -> Result<(), Refusal> {
        let count = || given.number().ok_or_else(|| given.refuse("a number that is not negative"));
        let name = || {
            let name = given.text().filter(|name| name.len() <= MAX_NAME_BYTES);
            name.map(str::to_owned).ok_or_else(|| given.refuse("text of at most 255 bytes"))
        };
        match (given.name, given.text()) {
            ("x-max-length", _) => self.limits.max_messages = Some(count()?),
            ("x-max-length-bytes", _) => self.limits.max_bytes = Some(count()?),
            ("x-max-age", _) => {
                self.limits.max_age = Some(given.age().ok_or_else(|| given.refuse("an age such as 7D"))?)
            }
            ("x-message-ttl", _) => self.message_ttl = Some(Duration::from_millis(count()?)),
            ("x-expires", _) => self.expires = Some(given.duration()?),
            ("x-dead-letter-exchange", _) => self.dead_letter_exchange = Some(name()?),
            ("x-dead-letter-routing-key", _) => self.dead_letter_routing_key = Some(name()?),
            ("x-delivery-limit", _) if given.value == Value::Integer(-1) => self.delivery_limit = Some(u32::MAX),
            ("x-delivery-limit", _) => self.delivery_limit = Some(count()?.try_into().unwrap_or(u32::MAX)),
            ("x-max-priority", _) => {
                self.max_priority = Some(count()?.try_into().map_err(|_| given.refuse("0 to 255"))?)
            }
            ("x-single-active-consumer", _) => self.single_active_consumer = given.flag()?,
            // Every durable queue is synced before it confirms, which is what a quorum queue is asked for.
            ("x-queue-type", Some("classic" | "quorum")) => self.mode = Some(Mode::Classic),
            ("x-queue-type", Some("stream")) => self.mode = Some(Mode::Stream),
            ("x-queue-type", _) => return Err(given.refuse("classic, quorum or stream")),
            (_, Some("drop-head")) => self.overflow = Some(Overflow::DropOldest),
            (_, Some(policy @ ("reject-publish" | "reject-publish-dlx"))) => {
                (self.overflow, self.dead_letters_refused) = (Some(Overflow::Refuse), policy.ends_with("dlx"));
            }
            _ => return Err(given.refuse("drop-head, reject-publish or reject-publish-dlx")),
        }
        Ok(())
    }

    /// The arguments without the flags, which mean nothing for a `$queue/` address: that is always durable and shared.
    pub(crate) fn without_flags(&self) -> Self {
        Self { transient: false, exclusive: false, auto_delete: false, ..self.clone() }
    }

    /// The message's priority in such a queue.
    pub(crate) fn priority_of(&self, message: &Message) -> u8 {
        self.max_priority.map_or(0, |max| message.priority().min(max))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        if self.mode == Some(Mode::Stream) && *self != self.without_flags() {
            return Err(Refusal::Conflict("a stream must be durable, and neither exclusive nor auto-delete".into()));
        }
        Ok(())
    }

    /// Refuses a declaration that differs from the `earlier` one.
    pub(crate) fn check_same_as(&self, earlier: &Self) -> Result<(), Refusal> {
        macro_rules! compare {
            ($($name:literal: $value:expr,)*) => {$({
                let value: fn(&Self) -> Option<_> = $value;
                same($name, value(self), value(earlier))?;
            })*};
        }
        compare! {
            "durable": |it| Some(!it.transient && !it.exclusive),
            "auto_delete": |it| Some(it.auto_delete),
            "x-queue-type": |it| Some(it.mode.unwrap_or_default()),
            "x-max-age": |it| it.limits.max_age,
            "x-max-length": |it| it.limits.max_messages,
            "x-max-length-bytes": |it| it.limits.max_bytes,
            "x-overflow": |it| it.overflow,
            "x-overflow": |it| Some(it.dead_letters_refused),
            "x-message-ttl": |it| it.message_ttl,
            "x-expires": |it| it.expires,
            "x-dead-letter-exchange": |it| it.dead_letter_exchange.clone(),
            "x-dead-letter-routing-key": |it| it.dead_letter_routing_key.clone(),
            "x-delivery-limit": |it| it.delivery_limit,
            "x-max-priority": |it| it.max_priority,
            "x-single-active-consumer": |it| Some(it.single_active_consumer),
        }
        Ok(())
    }
}

pub(crate) fn same<T: PartialEq + Debug>(name: &str, given: Option<T>, current: Option<T>) -> Result<(), Refusal> {
    if given == current {
        return Ok(());
    }
    let show = |value: Option<T>| value.map_or("none".to_owned(), |value| format!("{value:?}").to_lowercase());
    Err(Refusal::Conflict(format!(
        "inequivalent arg '{name}': received {} but current is {}",
        show(given),
        show(current)
    )))
}
