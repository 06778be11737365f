//! What a client asks for when it declares an exchange or a binding.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};
use weir_model::{HeaderValue, QuotedText, Refusal, Value};

/// Of an exchange's name and of a routing key, as AMQP 0.9.1 has to carry both in every delivery.
pub(crate) const MAX_NAME_BYTES: usize = 255;
/// The virtual host in which `amq.topic` is one space with ordinary topics.
pub(crate) const TOPIC_HOST: &str = "/";

/// Stored: add variants only at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
    /// Each message goes to one binding, by the hash of its routing key or of `header`. A binding's key is its weight.
    #[strum(serialize = "x-consistent-hash")]
    ConsistentHash {
        header: Option<String>,
    },
}

impl ExchangeKind {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    pub fn hash_header(&self) -> Option<&str> {
        if let Self::ConsistentHash { header } = self { header.as_deref() } else { None }
    }
}

const DELAYED_TYPE: &str = "x-delayed-message";
/// The argument that gives a delayed-message exchange its kind.
const DELAYED_KIND: &str = "x-delayed-type";
const ALTERNATE: &str = "alternate-exchange";
const HASH_HEADER: &str = "hash-header";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub kind: ExchangeKind,
    pub durable: bool,
    /// It is deleted when the last binding from it goes.
    pub auto_delete: bool,
    /// Only other exchanges, and dead letters, can send to it.
    pub internal: bool,
    /// The exchange that takes what no binding of this one matches. It need not exist.
    pub alternate: Option<String>,
    /// A publish to it may have an `x-delay`.
    pub delayed: bool,
}

impl ExchangeSpec {
    /// Reads the type and the arguments that a client declares. The flags are left unset.
    pub fn parse<'a>(
        type_name: &str,
        arguments: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<Self, Refusal> {
        let arguments = Vec::from_iter(arguments);
        let text = |wanted: &str| match arguments.iter().find(|(name, _)| *name == wanted) {
            None => Ok(None),
            Some((_, Value::Text(text))) => Ok(Some(*text)),
            Some(_) => Err(Refusal::Conflict(format!("{wanted} must be text"))),
        };
        let delayed = type_name == DELAYED_TYPE;
        let lacks_kind = || Refusal::Conflict(format!("{DELAYED_KIND} must name an exchange type"));
        let kind = if delayed { text(DELAYED_KIND)?.ok_or_else(lacks_kind)? } else { type_name };
        let unknown = |_| Refusal::Conflict(format!("unknown exchange type {}", QuotedText::from(kind)));
        let mut kind = kind.parse().map_err(unknown)?;
        if let ExchangeKind::ConsistentHash { header } = &mut kind {
            *header = text(HASH_HEADER)?.map(str::to_owned);
            if text("hash-property")?.is_some() {
                return Err(Refusal::Conflict(format!("hash-property is not supported; use {HASH_HEADER}")));
            }
        }
        Ok(Self { kind, delayed, alternate: text(ALTERNATE)?.map(str::to_owned), ..Self::default() })
    }

    /// The type that it was declared with.
    pub fn type_name(&self) -> &'static str {
        if self.delayed { DELAYED_TYPE } else { self.kind.name() }
    }

    /// The arguments that it was declared with.
    pub fn arguments(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            (DELAYED_KIND, self.delayed.then(|| self.kind.name())),
            (ALTERNATE, self.alternate.as_deref()),
            (HASH_HEADER, self.kind.hash_header()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn check_same_as(&self, current: &Self, name: &str) -> Result<(), Refusal> {
        let shown = |text: Option<&str>| text.map_or("none".into(), |it| QuotedText::from(it).to_string());
        let differ = |argument, received: &dyn ToString, current: &dyn ToString| {
            let (name, received, current) = (QuotedText::from(name), received.to_string(), current.to_string());
            Err(Refusal::Conflict(format!(
                "inequivalent arg '{argument}' for exchange {name}: received {received} but current is {current}"
            )))
        };
        if self.type_name() != current.type_name() {
            differ("type", &self.type_name(), &current.type_name())
        } else if self.kind.name() != current.kind.name() {
            differ(DELAYED_KIND, &self.kind.name(), &current.kind.name())
        } else if self.kind != current.kind {
            differ(HASH_HEADER, &shown(self.kind.hash_header()), &shown(current.kind.hash_header()))
        } else if self.durable != current.durable {
            differ("durable", &self.durable, &current.durable)
        } else if self.auto_delete != current.auto_delete {
            differ("auto_delete", &self.auto_delete, &current.auto_delete)
        } else if self.internal != current.internal {
            differ("internal", &self.internal, &current.internal)
        } else if self.alternate != current.alternate {
            differ(ALTERNATE, &shown(self.alternate.as_deref()), &shown(current.alternate.as_deref()))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding<'a> {
    pub exchange: &'a str,
    pub to: BindingDestination<'a>,
    pub routing_key: &'a str,
    /// What a headers exchange matches. Elsewhere they only tell one binding from another.
    pub arguments: Vec<(String, HeaderValue)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BindingDestination<'a> {
    /// A plain name or a `$queue/` address.
    Queue(&'a str),
    Exchange(&'a str),
}

pub(crate) fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    if text.len() > MAX_NAME_BYTES {
        return Err(Refusal::Conflict(format!("the {what} {} is over 255 bytes", QuotedText::from(text))));
    }
    Ok(())
}
