//! Publishing: to queues, exchanges and topics, and commands.

use std::iter;

use weir_core::QueueRef;
use weir_exchanges::DotMatching;
use weir_model::{
    CommandVerb, ExchangeRoute, PublishAction, PublishTarget, QUEUE_PREFIX, Refusal, ReplyAddress, Value,
    is_command_address, is_queue_address, option_name,
};

use super::Rights;
use crate::Right;
use crate::regex_permissions::RegexCheck;
use crate::rule::{GroupScope, Resource};

/// Caches the last target that was allowed, since most publishers use only one.
#[derive(Clone, Default)]
pub(super) struct CachedPublishCheck {
    kind: Option<TargetKind>,
    name: String,
    version: u64,
    /// Set if the client may not create the queue. The cached result then holds only until the queue is deleted.
    queue: Option<QueueRef>,
    /// If so, each routing key has to be checked too.
    has_topic_permissions: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TargetKind {
    Topic,
    TopicKey,
    Exchange,
    PlainQueue,
    AddressedQueue,
}

impl Rights {
    /// Checks a message or command for a `$queue/` address or a plain name. A command's `headers` name its group.
    pub fn publish_to_queue<'a>(
        &mut self,
        address: &str,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
    ) -> Result<(), Refusal> {
        if self.principal.is_unrestricted() {
            return Ok(());
        }
        let queue = queue_in(address);
        if let Ok(PublishTarget { action: PublishAction::Command(verb), .. }) = PublishTarget::parse(address) {
            if verb == CommandVerb::Cancel {
                return self.check_cancel(queue, headers.into_iter().map(|(name, _)| option_name(name)));
            }
            let mut groups = headers.into_iter().filter_map(group_of_command).peekable();
            if groups.peek().is_none() {
                return self.check_queue_publish(address);
            }
            return groups.try_for_each(|group| self.require(Right::Consume, Resource::Queue(queue, group)));
        }
        let kind = if is_queue_address(address) { TargetKind::AddressedQueue } else { TargetKind::PlainQueue };
        self.check_cached(kind, queue, |rights| rights.check_queue_publish(address))
    }

    /// A `cancel-id` is a publisher's own name for its messages. Anyone can guess a `message-id`, so cancelling by that
    /// amounts to a purge. Without either option, as when a link is attached, one of the two rights will do.
    fn check_cancel<'a>(&self, queue: &str, options: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
        let publish = || self.require(Right::Publish, Resource::Queue(queue, GroupScope::Any));
        // Nothing in a stream can be cancelled.
        let purge = || self.purge_queue(queue, false);
        let (by_cancel_id, by_message_id) = options.fold((false, false), |(by_cancel_id, by_message_id), name| {
            (by_cancel_id || name == "cancel-id", by_message_id || name == "message-id")
        });
        match (by_cancel_id, by_message_id) {
            (true, true) => publish().and_then(|()| purge()),
            (true, false) => publish(),
            (false, true) => purge(),
            (false, false) => purge().or_else(|_| publish()),
        }?;
        self.require_existing(queue)
    }

    /// Checks a publish to a queue without the cache, and without looking at a command's group.
    fn check_queue_publish(&self, address: &str) -> Result<(), Refusal> {
        let queue = queue_in(address);
        let right = if is_command_address(address) { Right::Consume } else { Right::Publish };
        self.require(right, Resource::Queue(queue, GroupScope::Any))?;
        if is_queue_address(address) { self.require_existing(queue) } else { Ok(()) }
    }

    /// Checks a publish to an ordinary topic.
    pub fn publish_to_topic(&mut self, topic: &str) -> Result<(), Refusal> {
        self.check_cached(TargetKind::Topic, topic, |rights| rights.require(Right::Publish, Resource::Topics(topic)))
    }

    /// How a topic is matched against the bindings of `amq.topic`. Where rights are checked, `u/ann.smith` must not
    /// reach a binding that was allowed for `u/ann/smith`.
    pub fn dots(&self) -> DotMatching {
        if self.principal.is_unrestricted() { DotMatching::AlsoSeparateWords } else { DotMatching::StayInWords }
    }

    /// Checks a publish to an exchange, with its `CC` and `BCC` keys. The default exchange takes a [`ReplyAddress`]
    /// address too.
    pub fn publish_to_exchange(&mut self, route: ExchangeRoute<'_>, more_keys: &[&str]) -> Result<(), Refusal> {
        if self.principal.is_unrestricted() {
            return Ok(());
        }
        let reply = route.exchange.is_empty().then(|| ReplyAddress::parse(route.routing_key)).flatten();
        let ExchangeRoute { exchange, routing_key } = match &reply {
            None => route,
            Some(ReplyAddress::Queue(name)) => ExchangeRoute { exchange: "", routing_key: name },
            Some(ReplyAddress::Exchange { exchange, routing_key }) => ExchangeRoute { exchange, routing_key },
            Some(ReplyAddress::Topic(topic)) => return self.require(Right::Publish, Resource::Bridged(topic)),
        };
        iter::once(&routing_key).chain(more_keys).try_for_each(|&key| {
            let check = |rights: &Self| rights.route_to(exchange, Some(key));
            match exchange {
                "" => self.publish_to_queue(key, []),
                _ if self.is_topic_exchange(exchange) => self.check_cached(TargetKind::TopicKey, key, check),
                _ => {
                    self.check_cached(TargetKind::Exchange, exchange, check)?;
                    let is_narrowed = self.last_publish.as_ref().is_some_and(|last| last.has_topic_permissions);
                    if is_narrowed { self.require_key(Right::Publish, exchange, key) } else { Ok(()) }
                }
            }
        })
    }

    /// Checks a publish to an exchange. Without a routing key, every key must be allowed.
    pub(super) fn route_to(&self, exchange: &str, routing_key: Option<&str>) -> Result<(), Refusal> {
        match routing_key {
            Some(address) if exchange.is_empty() => self.check_queue_publish(address),
            None if exchange.is_empty() => self.require(Right::Publish, Resource::EveryQueue),
            _ if self.is_topic_exchange(exchange) => {
                let topics = routing_key.map_or("#".into(), ExchangeRoute::topic_of);
                self.require(Right::Publish, Resource::Bridged(&topics))
            }
            _ => self.require(Right::Publish, Resource::Exchange(exchange)),
        }
    }

    /// Checks a lasting route into an exchange. As on RabbitMQ, topic permissions do not narrow it.
    pub(super) fn set_up_route_to(&self, exchange: &str, routing_key: Option<&str>) -> Result<(), Refusal> {
        if !self.is_topic_exchange(exchange) {
            return self.route_to(exchange, routing_key);
        }
        let topics = routing_key.map_or("#".into(), ExchangeRoute::topic_of);
        let resource = Resource::Bridged(&topics);
        self.require_as(Right::Publish, resource, RegexCheck::of(Right::Publish, resource).for_any_key())
    }

    fn check_cached(
        &mut self,
        kind: TargetKind,
        name: &str,
        check: impl FnOnce(&Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let version = self.principal.account.version();
        let is_same = |last: &CachedPublishCheck| {
            (last.kind, &*last.name, last.version) == (Some(kind), name, version)
                && !last.queue.as_ref().is_some_and(QueueRef::is_deleted)
        };
        if self.principal.is_unrestricted() || self.last_publish.as_deref().is_some_and(is_same) {
            return Ok(());
        }
        check(self)?;
        let mut queue = None;
        if kind == TargetKind::AddressedQueue && !self.may_create(name) {
            let Ok(existing) = self.find_queue(name) else { return Ok(()) };
            queue = Some(existing);
        }
        let last = self.last_publish.get_or_insert_default();
        (last.kind, last.version, last.queue) = (Some(kind), version, queue);
        last.has_topic_permissions =
            self.principal.account.profile.read().iter().any(|it| !it.topic_permissions.is_empty());
        name.clone_into(&mut last.name);
        Ok(())
    }
}

/// Returns the queue's name in a `$queue/` address. A plain name is returned as it is.
pub(super) fn queue_in(address: &str) -> &str {
    address.strip_prefix(QUEUE_PREFIX).map_or(address, |path| path.split('/').next().unwrap_or(path))
}

fn group_of_command<'a>((name, value): (&str, Value<'a>)) -> Option<GroupScope<'a>> {
    (option_name(name) == "group-id").then(|| match value {
        Value::Text(id) => GroupScope::Named(id.split_once('@').map_or(id, |(name, _filter)| name)),
        _ => GroupScope::Every,
    })
}
