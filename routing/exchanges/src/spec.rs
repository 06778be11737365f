//! What a client asks for when it declares an exchange or a binding.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
use weir_model::{HeaderValue, QuotedText, Refusal};

/// Of an exchange's name and of a routing key, as AMQP 0.9.1 has to carry both in every delivery.
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// Stored: add variants only at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Topic,
    Headers,
}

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
    /// The type that a client declares for a [`delayed`](Self::delayed) exchange.
    pub const DELAYED_TYPE: &str = "x-delayed-message";
    /// The argument that gives such an exchange its [`kind`](Self::kind).
    pub const DELAYED_KIND_ARGUMENT: &str = "x-delayed-type";

    /// The type that it was declared with.
    pub fn type_name(&self) -> &'static str {
        if self.delayed { Self::DELAYED_TYPE } else { self.kind.into() }
    }

    pub fn check_same_as(&self, current: &Self, name: &str) -> Result<(), Refusal> {
        let alternate =
            |spec: &Self| spec.alternate.as_deref().map_or("none".into(), |it| QuotedText::from(it).to_string());
        let differ = |argument, received: &dyn ToString, current: &dyn ToString| {
            let (name, received, current) = (QuotedText::from(name), received.to_string(), current.to_string());
            Err(Refusal::Conflict(format!(
                "inequivalent arg '{argument}' for exchange {name}: received {received} but current is {current}"
            )))
        };
        if self.type_name() != current.type_name() {
            differ("type", &self.type_name(), &current.type_name())
        } else if self.kind != current.kind {
            differ(Self::DELAYED_KIND_ARGUMENT, &self.kind, &current.kind)
        } else if self.durable != current.durable {
            differ("durable", &self.durable, &current.durable)
        } else if self.auto_delete != current.auto_delete {
            differ("auto_delete", &self.auto_delete, &current.auto_delete)
        } else if self.internal != current.internal {
            differ("internal", &self.internal, &current.internal)
        } else if self.alternate != current.alternate {
            differ("alternate-exchange", &alternate(self), &alternate(current))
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
