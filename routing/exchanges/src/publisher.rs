//! One connection's publishes to exchanges, and the bridge between `amq.topic` and ordinary topics.
//!
//! Each side of the bridge hands a message straight to the other's receivers and never publishes it again, so nothing
//! loops.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use weir_core::{Engine, QueuePublisher};
use weir_model::{
    Content, ExchangeRoute, Message, OptionSpelling, PublishOptions, Refusal, ReplyAddress, TOPIC_EXCHANGE, Time,
    Value, is_queue_address,
};
use weir_topics::{TopicPublish, TopicPublisher};

use crate::exchanges::{Exchanges, ExchangesState, VirtualHostExchanges};
use crate::headers::Headers;
use crate::routing::RoutingResult;
use crate::spec::TOPIC_HOST;
use crate::spec::{MAX_NAME_BYTES, check_length};
use crate::topology::Topology;

/// Of `CC` and `BCC` together. Each is matched against every exchange on the way.
const MAX_MORE_KEYS: usize = 1024;

/// Which bindings of `amq.topic` a topic with a dot in it reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotMatching {
    /// Those that match its routing key, in which the dot is a slash.
    StayInWords,
    /// Also those that match if the dot separates words, as it does in RabbitMQ. The topic `a.b` then passes for `a/b`.
    AlsoSeparateWords,
}

/// It works beside the connection's [`QueuePublisher`], `queues`, which takes the copies and gives the
/// results.
pub struct ExchangePublisher {
    shared: Arc<ExchangesState>,
    engine: Engine,
    host: Arc<VirtualHostExchanges>,
    /// The connection's only one, so that its messages keep their order by whichever way they reach a topic.
    pub topics: TopicPublisher,
    /// Empty between publishes, and kept for its capacity.
    reached: RoutingResult,
    /// The last topic that led to no queue whatever its headers, with how it was matched and in which generation.
    unbound: (String, Option<(DotMatching, u64)>),
    /// In a transaction, what subscribers get at the commit. Each message's key is its topic.
    staged: Option<Vec<Message>>,
}

impl ExchangePublisher {
    pub fn new(exchanges: &Exchanges, engine: &Engine, topics: TopicPublisher) -> Self {
        let (shared, engine) = (exchanges.0.clone(), engine.clone());
        let host = shared.host(engine.virtual_host());
        Self {
            shared,
            engine,
            host,
            topics,
            reached: RoutingResult::default(),
            unbound: Default::default(),
            staged: None,
        }
    }

    /// The options among `headers`, for the content of a [`publish`](Self::publish) along `route`.
    pub fn options<'a>(
        &self,
        route: ExchangeRoute<'_>,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        now: Time,
    ) -> Result<PublishOptions, Refusal> {
        let mut headers = headers.into_iter().peekable();
        if headers.peek().is_none() {
            return Ok(PublishOptions::NONE);
        }
        let spelling = match route.exchange {
            "" if is_queue_address(route.routing_key) => OptionSpelling::Any,
            name if self.host.topology.read().get(name).is_some_and(|it| it.spec.delayed) => {
                OptionSpelling::PrefixedWithDelay
            }
            _ => OptionSpelling::Prefixed,
        };
        PublishOptions::parse(headers, spelling, now, self.engine.system_time(now))
    }

    /// The options among the `headers` of an ordinary publish. An unusable one matters only if a queue would store it.
    pub fn topic_options<'a>(
        &self,
        topic: &str,
        content: Content<'_>,
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        now: Time,
    ) -> Result<PublishOptions, Refusal> {
        if !self.engine.stores_topics() && !self.topics_are_bound() {
            return Ok(PublishOptions::NONE);
        }
        let mut headers = headers.into_iter().peekable();
        if headers.peek().is_none() {
            return Ok(PublishOptions::NONE);
        }
        PublishOptions::parse(headers, OptionSpelling::Prefixed, now, self.engine.system_time(now)).or_else(|refusal| {
            let is_stored = self.engine.stores_topic(topic) || self.is_bound(topic, content);
            if is_stored { Err(refusal) } else { Ok(PublishOptions::NONE) }
        })
    }

    /// Routes a message by its routing key and by `more_keys`, which are `CC` and `BCC`. The default exchange takes
    /// a [`ReplyAddress`] too, which `queues` alone does not know.
    ///
    /// Unless this fails it pushes one result. It returns false if the message is unroutable, and that
    /// result is then `Ok`.
    pub fn publish(
        &mut self,
        route: ExchangeRoute<'_>,
        more_keys: &[&str],
        content: Content<'_>,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> Result<bool, Refusal> {
        let reply = route.exchange.is_empty().then(|| ReplyAddress::parse(route.routing_key)).flatten();
        let route = match &reply {
            None => route,
            Some(ReplyAddress::Queue(name)) => ExchangeRoute { exchange: "", routing_key: name },
            Some(ReplyAddress::Exchange { exchange, routing_key }) => ExchangeRoute { exchange, routing_key },
            Some(ReplyAddress::Topic(topic)) => {
                queues.push_result(Ok(()), ());
                let is_bound = self.also_from_topic(topic, DotMatching::StayInWords, content, queues);
                let heard = self.is_bridged(topic) && self.send_to_subscribers(topic, content, queues, now);
                return Ok(is_bound || heard);
            }
        };
        check_length("routing key", route.routing_key)?;
        if more_keys.len() > MAX_MORE_KEYS {
            return Err(Refusal::TooMany { what: "CC and BCC keys", limit: MAX_MORE_KEYS });
        }
        let all_keys;
        let keys = if more_keys.is_empty() {
            &[route.routing_key][..]
        } else {
            all_keys = [&[route.routing_key], more_keys].concat();
            &all_keys
        };
        let message = LazyCell::new(|| Message::routed(route, content));
        self.reached.queues.clear();
        self.reached.topics = false;
        if route.exchange.is_empty() {
            self.reach_by_address(keys, now)?;
        } else {
            let topology = self.host.topology.read();
            topology.check_publishable(route.exchange)?;
            self.reached.follow(&topology, route.exchange, keys, || self.shared.readers.view(&message).headers);
        }

        queues.push_result(Ok(()), ());
        let topic = self
            .reached
            .topics
            .then(|| ExchangeRoute::topic_of(route.routing_key))
            .filter(|topic| self.is_bridged(topic));
        let is_stored = self.store(&message, topic.as_deref(), queues);
        let heard = topic.is_some_and(|topic| self.send_to_subscribers(&topic, content, queues, now));
        Ok(is_stored || heard)
    }

    /// Attaches to the last publish in `queues` the queues that `amq.topic` binds to an ordinary topic, and says
    /// whether there are any.
    pub fn also_from_topic(
        &mut self,
        topic: &str,
        dots: DotMatching,
        content: Content<'_>,
        queues: &mut QueuePublisher<()>,
    ) -> bool {
        let matching = Some((dots, self.host.generation.load(Ordering::Acquire)));
        if (self.unbound.1 == matching && self.unbound.0 == topic) || !self.is_bridged(topic) {
            return false;
        }
        let key = ExchangeRoute::routing_key_of(topic);
        let route =
            ExchangeRoute { exchange: TOPIC_EXCHANGE, routing_key: &key[..key.floor_char_boundary(MAX_NAME_BYTES)] };
        let message = LazyCell::new(|| Message::routed(route, content));
        let mut depends_on_headers = false;
        let headers = || {
            depends_on_headers = true;
            self.shared.readers.view(&message).headers
        };
        self.reached.queues.clear();
        self.reached.follow_topic(&self.host.topology.read(), &key, dots, headers);
        if self.reached.queues.is_empty() && !depends_on_headers {
            topic.clone_into(&mut self.unbound.0);
            self.unbound.1 = matching;
        }
        self.store(&message, Some(topic), queues)
    }

    /// While this is false, [`also_from_topic`](Self::also_from_topic) has nothing to do.
    pub fn topics_are_bound(&self) -> bool {
        self.host.topics_are_bound.load(Ordering::Acquire)
    }

    /// Keeps what is published from subscribers until [`commit`](Self::commit) or [`abandon`](Self::abandon).
    pub fn begin(&mut self) {
        self.staged = Some(Vec::new());
    }

    /// Their backlogs were asked for room before, and refuse nothing now.
    pub fn commit(&mut self, now: Time) {
        let mut backlogs = self.engine.publisher(Waker::noop().clone(), "a transaction");
        for message in self.staged.take().into_iter().flatten() {
            backlogs.push_result(Ok(()), ());
            backlogs.exempt_from_limits();
            self.topics.deliver(TopicPublish::at_least_once(message.key(), message.content()), &mut backlogs, now);
        }
        self.topics.flush(&mut backlogs, now);
        _ = backlogs.flush(now);
    }

    pub fn abandon(&mut self) {
        self.staged = None;
    }

    /// Whether `amq.topic` may lead an ordinary publish to any queue.
    fn is_bound(&self, topic: &str, content: Content<'_>) -> bool {
        let mut reached = RoutingResult::default();
        if self.is_bridged(topic) {
            let headers = || self.shared.readers.view(&Message::new(topic, content)).headers;
            let key = ExchangeRoute::routing_key_of(topic);
            reached.follow_topic(&self.host.topology.read(), &key, DotMatching::AlsoSeparateWords, headers);
        }
        !reached.queues.is_empty()
    }

    /// The default exchange. A `$queue/` address that stores nothing is a mistake, where a plain name is unroutable.
    fn reach_by_address(&mut self, addresses: &[&str], now: Time) -> Result<(), Refusal> {
        for &address in addresses {
            match self.engine.target_queue(address, now) {
                Some(queue) => self.reached.queues.push(queue),
                None if is_queue_address(address) => {
                    self.engine.open_target(address, now)?;
                    return Err(Refusal::BadAddress { address: address.into(), reason: "a command cannot be routed" });
                }
                None => {}
            }
        }
        self.reached.drop_repeats();
        Ok(())
    }

    fn is_bridged(&self, topic: &str) -> bool {
        is_bridged(self.engine.virtual_host(), topic)
    }

    fn send_to_subscribers(
        &mut self,
        topic: &str,
        content: Content<'_>,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> bool {
        let Some(staged) = &mut self.staged else {
            return self.topics.publish(TopicPublish::at_least_once(topic, content), queues, now);
        };
        staged.push(Message::new(topic, content));
        self.topics.stage(TopicPublish::at_least_once(topic, content), queues, now)
    }

    /// Gives each queue that was reached its copy, unless it has one already because its `topics` match `topic`.
    fn store(
        &mut self,
        message: &LazyCell<Message, impl FnOnce() -> Message>,
        topic: Option<&str>,
        queues: &mut QueuePublisher<()>,
    ) -> bool {
        let routed = !self.reached.queues.is_empty();
        for queue in self.reached.queues.drain(..) {
            if !topic.is_some_and(|topic| self.engine.stores_topic_in(&queue, topic)) {
                queues.also_store_in(Message::clone(message), &queue);
            }
        }
        routed
    }
}

impl RoutingResult {
    /// Follows the routing key of an ordinary topic from `amq.topic`.
    fn follow_topic(&mut self, topology: &Topology, key: &str, dots: DotMatching, headers: impl FnOnce() -> Headers) {
        // A rule that denies `$aws/#` does not stand in the way of binding `#`, since no MQTT filter `#` matches it.
        self.needs_literal_start = dots == DotMatching::StayInWords && key.starts_with('$');
        if dots == DotMatching::AlsoSeparateWords && key.contains('/') {
            self.follow(topology, TOPIC_EXCHANGE, &[key, &key.replace('/', ".")], headers);
        } else {
            self.follow(topology, TOPIC_EXCHANGE, &[key], headers);
        }
        self.needs_literal_start = false;
    }
}

/// The broker's own topics and addresses do not cross.
pub(crate) fn is_bridged(virtual_host: &str, topic: &str) -> bool {
    let is_topic = (1..=usize::from(u16::MAX)).contains(&topic.len()) && !topic.contains(['+', '#', '\0']);
    let is_own =
        topic.starts_with('$') && matches!(topic.split('/').next(), Some("$SYS" | "$queue" | "$share" | "$reply"));
    is_topic && !is_own && virtual_host == TOPIC_HOST
}
