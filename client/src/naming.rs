//! From a Rust type to its name on the wire and its topic, and from a topic to the queue's address.

use std::sync::Arc;

use crate::{Error, syntax};

pub(crate) const QUEUE_PREFIX: &str = "$queue/";

/// Their types say nothing about what a message means.
const GENERAL_CRATES: [&str; 5] = ["alloc", "bytes", "core", "serde_json", "std"];

/// Makes a topic of a type's name.
pub(crate) type Namer = Arc<dyn Fn(&str) -> String + Send + Sync>;

/// What a message type is called.
#[derive(Clone, Debug)]
pub(crate) struct TypeName {
    rust: &'static str,
    pub on_wire: Option<String>,
}

impl TypeName {
    pub(crate) fn of<T: ?Sized>() -> Self {
        let rust = std::any::type_name::<T>().trim_start_matches('&');
        let is_general = GENERAL_CRATES.iter().any(|name| rust.split("::").next() == Some(name));
        let is_path = !rust.contains(['<', '(', '[', ' ']);
        let name = rust.rsplit_once("::").filter(|_| is_path && !is_general).map(|(_, name)| name.to_owned());
        Self { rust, on_wire: name }
    }

    /// A message that names no type may be of any, and a type with no name takes any message.
    pub(crate) fn takes(&self, named: Option<&str>) -> bool {
        self.on_wire.as_deref().zip(named).is_none_or(|(own, named)| own == named)
    }

    /// The topic that was given, or else this type's own.
    pub(crate) fn topic(&self, given: Option<String>, namer: &Namer) -> Result<Topic, Error> {
        let topic = given.or_else(|| self.on_wire.as_deref().map(&**namer));
        topic.map(|topic| Topic::new(&topic)).ok_or(Error::UnnamedType(self.rust))
    }
}

/// A queue's name, with a key or a filter after it if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Topic(pub String);

impl Topic {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.strip_prefix(QUEUE_PREFIX).unwrap_or(text).to_owned())
    }

    pub(crate) fn queue(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(queue, _)| queue)
    }

    /// Where to publish.
    pub(crate) fn address(&self) -> Result<String, Error> {
        self.checked(syntax::check_topic)
    }

    /// What to subscribe to.
    pub(crate) fn filter(&self) -> Result<String, Error> {
        self.checked(syntax::check_filter)
    }

    /// Where to publish a command such as `$ack`.
    pub(crate) fn command(&self, verb: &str) -> String {
        format!("{QUEUE_PREFIX}{}/{verb}", self.queue())
    }

    /// `orders/#` is `orders` by another name.
    pub(crate) fn simplified(self) -> Self {
        if self.0[self.queue().len()..] == *"/#" { Self(self.queue().to_owned()) } else { self }
    }

    fn checked(&self, check: fn(&str, &str) -> Result<(), Error>) -> Result<String, Error> {
        let address = format!("{QUEUE_PREFIX}{}", self.0);
        syntax::check_topic("queue", self.queue())?;
        check("topic", &address)?;
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Order;

    #[test]
    fn only_the_applications_own_plain_types_have_names() {
        assert_eq!(TypeName::of::<Order>().on_wire.as_deref(), Some("Order"));
        assert_eq!(TypeName::of::<&Order>().on_wire.as_deref(), Some("Order"));
        let unnamed = [
            TypeName::of::<(Order, Order)>(),
            TypeName::of::<Vec<Order>>(),
            TypeName::of::<[Order]>(),
            TypeName::of::<u64>(),
            TypeName::of::<String>(),
            TypeName::of::<bytes::Bytes>(),
            TypeName::of::<serde_json::Value>(),
        ];
        assert_eq!(unnamed.map(|name| name.on_wire), [const { None }; 7]);
    }
}
