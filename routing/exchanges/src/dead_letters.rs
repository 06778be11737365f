//! Routing the core's dead letters.

use std::cell::LazyCell;
use std::iter;
use std::task::Waker;

use weir_core::{DeadLetterFanOut, DeadLetterRoute, DeadLetterRouter, ForwardLimits, QueueRef};
use weir_model::{
    DeathRecord, ExchangeRoute, HeaderValue, Message, OptionSpelling, PublishOptions, Refusal, Time, UnixTime, Value,
};
use weir_topics::TopicPublish;

use crate::exchanges::ExchangesState;
use crate::headers::Headers;
use crate::publisher::is_bridged;
use crate::routing::RoutingResult;

const DELAY_HEADER: &str = "x-delay";

impl DeadLetterRouter for ExchangesState {
    fn route(&self, virtual_host: &str, route: ExchangeRoute<'_>, letter: &Message, now: Time) -> DeadLetterRoute {
        let keys = Vec::from_iter(iter::once(route.routing_key).chain(letter.more_keys()));
        let (host, headers) = (self.host(virtual_host), LazyCell::new(|| self.headers_of(letter)));
        let topology = host.topology.read();
        let follow = |avoids_delay| {
            let mut reached = RoutingResult { avoids_delay, ..RoutingResult::default() };
            reached.follow(&topology, route.exchange, &keys, || Headers::clone(&headers));
            reached
        };
        let all = follow(false);
        let due = (all.met_delay && !letter.was_delayed()).then(|| due_time(&headers, now)).flatten();
        // A queue that some way leads to without a delay gets the letter at once.
        let prompt = due.map(|_| follow(true).queues).unwrap_or_default();
        let due_in = |queue: &QueueRef| due.filter(|_| prompt.binary_search_by_key(&queue.id(), QueueRef::id).is_err());
        let topic = all.topics.then(|| ExchangeRoute::topic_of(route.routing_key));
        DeadLetterRoute {
            queues: all.queues.iter().map(|queue| (queue.clone(), due_in(queue))).collect(),
            topic: topic.filter(|topic| is_bridged(virtual_host, topic)),
        }
    }

    fn publish_to_subscribers(
        &self,
        topic: &str,
        letter: &Message,
        terms: ForwardLimits,
        now: Time,
    ) -> Result<DeadLetterFanOut, Refusal> {
        let mut topics = self.topics.publisher(Waker::noop().clone());
        let mut queues = self.engine.publisher(Waker::noop().clone(), "a dead letter").forwarding(terms);
        queues.push_result(Ok(()), ());
        let publish = TopicPublish::at_least_once(topic, letter.content());
        match topics.check_room(&publish, &mut queues, now) {
            Ok(()) => queues.exempt_from_limits(),
            Err(refusal) if terms.heeds_limits || refusal == Refusal::DiskFull => return Err(refusal),
            Err(_) => {}
        }
        let has_subscribers = topics.deliver(publish, &mut queues, now);
        topics.flush(&mut queues, now);
        let is_missed = queues.flush(now).1.any(|((), result)| result.is_err());
        Ok(DeadLetterFanOut { has_subscribers, is_missed })
    }

    fn queue_deleted(&self, queue: &QueueRef) {
        let changes = self.table.begin(queue.virtual_host(), None);
        self.apply(changes, self.table.last_time(), |topology, changes| topology.forget_queue(queue, changes));
    }
}

impl ExchangesState {
    /// As on RabbitMQ, bindings see where the letter died first and last, and not `x-death`.
    fn headers_of(&self, letter: &Message) -> Headers {
        let mut headers = self.readers.view(letter).headers;
        headers.retain(|(name, _)| !DeathRecord::is_in_summary(name));
        let deaths = letter.deaths();
        headers.extend(
            DeathRecord::summary(&deaths).map(|(name, text)| (name.to_owned(), HeaderValue::Text(text.to_owned()))),
        );
        headers
    }
}

/// There is nobody to refuse, so an unusable delay is none.
fn due_time(headers: &Headers, now: Time) -> Option<Time> {
    let delay = headers.iter().find(|(name, _)| name == DELAY_HEADER)?.1.to_text()?;
    let option = [(DELAY_HEADER, Value::Text(&delay))];
    // A delay does not depend on the system clock.
    PublishOptions::parse(option, OptionSpelling::PrefixedWithDelay, now, UnixTime::default()).ok()?.not_before()
}
