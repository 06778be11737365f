//! RabbitMQ's addresses: `/queues/` and `/exchanges/`, and those of RabbitMQ 3. Any other address is passed on as it
//! is.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode_str, utf8_percent_encode};
use weir_model::{ExchangeRoute, Refusal, ReplyAddress, TOPIC_EXCHANGE};

const QUEUES: &str = "/queues/";
const EXCHANGES: &str = "/exchanges/";
/// An older address, which also declares its queue.
pub(crate) const DECLARED_QUEUE: &str = "/queue/";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Address<'a> {
    /// A plain name or a `$queue/` address.
    Queue(Cow<'a, str>),
    /// For a `$reply/` address, the default exchange.
    Exchange { exchange: Cow<'a, str>, routing_key: Cow<'a, str> },
    /// Each message's subject is its routing key.
    BySubject { exchange: Cow<'a, str> },
}

impl<'a> Address<'a> {
    pub(crate) fn parse(address: &'a str) -> Result<Self, Refusal> {
        let bad = |reason| Refusal::BadAddress { address: address.into(), reason };
        let decode = |part: &'a str| {
            if part.contains('/') {
                return Err(bad("a / in a name or a key must be written %2F"));
            }
            percent_decode_str(part).decode_utf8().map_err(|_| bad("it is not UTF-8 once decoded"))
        };
        let name = |part: &'a str| if part.is_empty() { Err(bad("the name is missing")) } else { decode(part) };
        Ok(if let Some(queue) = address.strip_prefix(QUEUES) {
            Self::Queue(name(queue)?)
        } else if let Some(path) = address.strip_prefix(EXCHANGES) {
            let (exchange, routing_key) = path.split_once('/').unwrap_or((path, ""));
            Self::Exchange { exchange: name(exchange)?, routing_key: decode(routing_key)? }
        } else if let Some(older) = Self::parse_older(address) {
            older
        } else if ReplyAddress::parse(address).is_some() {
            Self::Exchange { exchange: "".into(), routing_key: address.into() }
        } else {
            Self::Queue(address.into())
        })
    }

    /// In these only `%2F` is decoded.
    pub(crate) fn parse_older(address: &'a str) -> Option<Self> {
        let decode = |part: &'a str| if part.contains("%2F") { part.replace("%2F", "/").into() } else { part.into() };
        let (kind, path) = match address.strip_prefix('/')? {
            "queue" => return Some(Self::BySubject { exchange: "".into() }),
            rest => rest.split_once('/').filter(|(_, path)| !path.is_empty())?,
        };
        Some(match (kind, path.split_once('/')) {
            ("queue", _) => Self::Queue(decode(path)),
            ("amq", Some(("queue", name))) => Self::Queue(decode(name)),
            ("topic", _) => Self::Exchange { exchange: TOPIC_EXCHANGE.into(), routing_key: decode(path) },
            ("exchange", Some((name, key))) => Self::Exchange { exchange: decode(name), routing_key: decode(key) },
            ("exchange", None) => Self::BySubject { exchange: decode(path) },
            _ => return None,
        })
    }

    /// The address as an exchange and a routing key. A queue is reached through the default exchange.
    pub(crate) fn route<'m>(&'m self, subject: impl FnOnce() -> &'m str) -> ExchangeRoute<'m> {
        match self {
            Self::Queue(address) => ExchangeRoute { exchange: "", routing_key: address },
            Self::Exchange { exchange, routing_key } => ExchangeRoute { exchange, routing_key },
            Self::BySubject { exchange } => ExchangeRoute { exchange, routing_key: subject() },
        }
    }

    pub(crate) fn for_gateway<'m>(&'m self, subject: impl FnOnce() -> &'m str) -> weir_gateway::Address<'m> {
        match self {
            Self::Queue(address) => weir_gateway::Address::Queue(address),
            _ => weir_gateway::Address::Exchange(self.route(subject)),
        }
    }

    pub(crate) fn into_owned(self) -> Address<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Queue(address) => Address::Queue(own(address)),
            Self::Exchange { exchange, routing_key } => {
                Address::Exchange { exchange: own(exchange), routing_key: own(routing_key) }
            }
            Self::BySubject { exchange } => Address::BySubject { exchange: own(exchange) },
        }
    }
}

/// A `reply-to`, as the view has it.
pub(crate) fn reply_to_view(address: &str) -> String {
    match Address::parse(address) {
        Ok(Address::Queue(name)) => name.into_owned(),
        Ok(Address::Exchange { exchange, routing_key }) if !exchange.is_empty() => {
            ReplyAddress::Exchange { exchange, routing_key }.to_string()
        }
        _ => address.to_owned(),
    }
}

/// The view's reply address, as a `reply-to`. Only a queue whose name looks like an address has to change.
pub(crate) fn reply_from_view(address: &str) -> Cow<'_, str> {
    if address.starts_with(QUEUES) || address.starts_with(EXCHANGES) || Address::parse_older(address).is_some() {
        return of_queue(address).into();
    }
    address.into()
}

pub(crate) fn of_queue(name: &str) -> String {
    format!("{QUEUES}{}", encode(name))
}

pub(crate) fn encode(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_keys_are_percent_decoded() {
        let exchange = |exchange: &'static str, key: &'static str| Address::Exchange {
            exchange: exchange.into(),
            routing_key: key.into(),
        };
        for (text, address) in [
            ("/queues/a%2Fb%20%C3%A9", Address::Queue("a/b é".into())),
            ("50%25/off", Address::Queue("50%25/off".into())),
            ("/exchanges/logs", exchange("logs", "")),
            ("/exchanges/a%2Fb/eu.%23", exchange("a/b", "eu.#")),
            ("/amq/queue/a%2Fb", Address::Queue("a/b".into())),
            ("/queue/50%25", Address::Queue("50%25".into())),
            ("/topic/eu.#", exchange("amq.topic", "eu.#")),
            ("/exchange/logs/a.b", exchange("logs", "a.b")),
            ("/exchange/logs", Address::BySubject { exchange: "logs".into() }),
            ("$reply/topic/a/b", exchange("", "$reply/topic/a/b")),
        ] {
            assert_eq!(Address::parse(text), Ok(address));
        }
        for text in ["/queues/", "/queues/a/b", "/queues/%FF", "/exchanges/", "/exchanges//key", "/exchanges/x/a/b"] {
            assert!(matches!(Address::parse(text), Err(Refusal::BadAddress { .. })), "{text}");
        }
    }

    #[test]
    fn a_reply_address_keeps_its_meaning_through_the_view() {
        assert_eq!(reply_to_view("/exchanges/x/a%2Fb"), "$reply/exchange/x/a%2Fb");
        for neutral in ["replies", "$queue/replies", "$reply/topic/a", "/queues/odd", "/topic/odd"] {
            assert_eq!(reply_to_view(&reply_from_view(neutral)), neutral);
        }
    }
}
