//! Permissions as regular expressions, with RabbitMQ's meaning of configure, write and read.

use parking_lot::Mutex;
use weir_model::{ExchangeRoute, Regex, TOPIC_EXCHANGE};

use crate::Right;
use crate::rule::Resource;

/// What the default exchange is called in a permission.
const DEFAULT_EXCHANGE: &str = "amq.default";
const MAX_EXPANDED: usize = 16;

/// The queues and exchanges that a user may use in one virtual host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegexPermissions {
    pub virtual_host: String,
    pub configure: Regex,
    pub write: Regex,
    pub read: Regex,
}

/// The routing keys with which a user may publish to one exchange, and bind to it. Without these, any key will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPermissions {
    pub virtual_host: String,
    pub exchange: String,
    pub write: Regex,
    pub read: Regex,
}

/// What RabbitMQ asks for before an operation.
#[derive(Clone, Copy)]
pub(crate) enum RegexCheck<'a> {
    Configure(&'a str),
    Write(&'a str),
    Read(&'a str),
    /// The permission on `amq.topic` that stands for the right, narrowed by the topic permissions.
    Topic(Right),
    /// Any permissions in the virtual host will do.
    Nothing,
    /// RabbitMQ has no such operation.
    Impossible,
}

impl<'a> RegexCheck<'a> {
    /// The check that stands for a right, in all operations but a few.
    pub(crate) fn of(right: Right, resource: Resource<'a>) -> Self {
        match resource {
            Resource::Queue(..) | Resource::EveryQueue if right == Right::Publish => Self::Write(DEFAULT_EXCHANGE),
            Resource::Queue(name, _) if right == Right::Consume && is_for_direct_replies(name) => Self::Nothing,
            Resource::Queue(name, _) | Resource::Exchange(name) => Self::on(right, name),
            _ if resource.filter().is_some_and(|it| it.split('/').next() != Some("$SYS")) => Self::Topic(right),
            _ => Self::Impossible,
        }
    }

    /// The same check without the topic permissions.
    pub(crate) fn for_any_key(self) -> Self {
        if let Self::Topic(right) = self { Self::on(right, TOPIC_EXCHANGE) } else { self }
    }

    fn on(right: Right, name: &'a str) -> Self {
        match right {
            Right::Configure => Self::Configure(name),
            Right::Publish => Self::Write(name),
            Right::Consume => Self::Read(name),
        }
    }
}

impl RegexPermissions {
    pub(crate) fn allow(&self, check: RegexCheck<'_>) -> bool {
        match check {
            RegexCheck::Configure(name) => permits(&self.configure, name),
            RegexCheck::Write(name) => permits(&self.write, name),
            RegexCheck::Read(name) => permits(&self.read, name),
            RegexCheck::Topic(right) => self.allow(RegexCheck::on(right, TOPIC_EXCHANGE)),
            RegexCheck::Nothing => true,
            RegexCheck::Impossible => false,
        }
    }
}

/// RabbitMQ has no queue for direct replies, and so asks for no permission.
pub(crate) fn is_for_direct_replies(queue: &str) -> bool {
    queue.starts_with("amq.rabbitmq.reply-to")
}

/// RabbitMQ reads an empty permission as `^$`.
pub(crate) fn permits(regex: &Regex, name: &str) -> bool {
    if regex.as_str().is_empty() { name.is_empty() } else { regex.matches(name) }
}

/// The routing key or binding key on `amq.topic` that stands for an MQTT topic or filter.
pub(crate) fn key_of(filter: &str) -> String {
    ExchangeRoute::routing_key_of(filter).replace('+', "*")
}

/// A connection's topic permissions with their variables filled in, so that each is compiled once.
#[derive(Default)]
pub(crate) struct ExpandedRegexes(Mutex<Vec<(Regex, Option<Regex>)>>);

impl ExpandedRegexes {
    /// A value stands only for itself. An expression that needs a missing one permits nothing.
    pub(crate) fn permit(&self, regex: &Regex, variables: [(&str, Option<&str>); 3], key: &str) -> bool {
        let mut used = variables.into_iter().filter(|(name, _)| regex.as_str().contains(name)).peekable();
        if used.peek().is_none() {
            return permits(regex, key);
        }
        let mut known = self.0.lock();
        if !known.iter().any(|(original, _)| original == regex) {
            let fill =
                |text: String, (name, value): (&str, Option<&str>)| Some(text.replace(name, &Regex::escape(value?)));
            let expanded = used.try_fold(regex.as_str().to_owned(), fill).and_then(|text| Regex::parse(&text).ok());
            known.truncate(MAX_EXPANDED - 1);
            known.push((regex.clone(), expanded));
        }
        known
            .iter()
            .any(|(original, expanded)| original == regex && expanded.as_ref().is_some_and(|it| permits(it, key)))
    }
}

impl Clone for ExpandedRegexes {
    fn clone(&self) -> Self {
        Self(self.0.lock().clone().into())
    }
}
