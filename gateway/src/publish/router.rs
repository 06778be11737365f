//! The rule for a publish, on every protocol: resolve its address, check the rights, read its options and route it.

use weir_access::Rights;
use weir_core::{Engine, Lsn};
use weir_model::{Protocol, Refusal, Time, Value};
use weir_topics::{FanOutPolicy, TopicPublish};

use crate::connection::Gateway;
use crate::publish_terms::{Address, Backpressure, Publish};

/// Gathers a batch, in which each publish has one result.
pub(crate) struct PublishRouter {
    pub engine: Engine,
    pub rights: Rights,
    /// Takes the copies for queues, and holds the results.
    pub queues: weir_core::QueuePublisher<()>,
    /// It has the publisher to ordinary topics too.
    pub exchanges: weir_exchanges::ExchangePublisher,
    protocol: Protocol,
}

/// What is known of a publish before its batch is carried out.
#[derive(Clone, Copy, Default)]
pub(crate) struct RoutingState {
    /// A queue takes it, or it is retained.
    pub is_stored: bool,
    /// Its confirm has to wait for the disk, as that of a command does too.
    pub awaits_disk: bool,
    /// It reaches nobody, although nothing refuses it.
    pub is_unroutable: bool,
    /// It was retained or offered to a topic's subscribers, even if there is no room to store it everywhere.
    pub reached_topic: bool,
}

pub(crate) type BatchResults = weir_core::PublishResults<()>;

impl PublishRouter {
    pub(crate) fn new(gateway: &Gateway, topics: weir_topics::TopicPublisher) -> Self {
        let (local, waker) = (gateway.local(), gateway.waker());
        let engine = local.engine.clone();
        Self {
            rights: local.rights.clone(),
            queues: engine.publisher(waker.clone(), gateway.client()),
            exchanges: weir_exchanges::ExchangePublisher::new(local.services.exchanges(), &engine, topics),
            protocol: gateway.protocol,
            engine,
        }
    }

    /// Adds one result to the batch, unless it fails. `headers` are the publisher's own, which may hold options.
    #[inline]
    pub(crate) fn route<'h, H: IntoIterator<Item = (&'h str, Value<'h>)>>(
        &mut self,
        publish: &Publish<'_>,
        headers: impl Fn() -> H,
        now: Time,
    ) -> Result<RoutingState, Refusal> {
        let Publish { address, content, more_keys, blind_keys, mode, wants_receipt } = *publish;
        let address = address.resolve(more_keys);
        address.check_rights(&mut self.rights, more_keys, &headers)?;
        let routing = match address {
            Address::Queue(address) => {
                self.queues.push(address, content, headers(), (), now);
                let is_unroutable = matches!(self.queues.refusal(), Some(Refusal::Unroutable(_)));
                RoutingState { awaits_disk: true, is_unroutable, ..self.note_stored() }
            }
            Address::Exchange(route) => {
                let (cc, bcc) = more_keys.split_at(more_keys.len() - blind_keys);
                let options = self.exchanges.options(route, headers(), now)?.with_copies(cc, bcc);
                let content = content.with_options(&options);
                let is_routed = self.exchanges.publish(route, more_keys, content, &mut self.queues, now)?;
                if is_routed && mode.fan_out == FanOutPolicy::AllOrNone {
                    self.queues.make_all_or_nothing(now);
                }
                RoutingState { is_unroutable: !is_routed && self.queues.refusal().is_none(), ..self.note_stored() }
            }
            Address::Topic(topic) => {
                let options = self.exchanges.topic_options(topic, content, headers(), now)?;
                let content = content.with_options(&options);
                self.queues.push_result(Ok(()), ());
                if self.exchanges.topics_are_bound() {
                    self.exchanges.also_from_topic(topic, self.rights.dots(), content, &mut self.queues);
                }
                let topics = &mut self.exchanges.topics;
                let reached_topic = topics.publish(TopicPublish { topic, content, mode }, &mut self.queues, now);
                let is_stored = mode.retain || self.queues.last_is_stored();
                let is_unroutable = !reached_topic && self.queues.refusal().is_none();
                RoutingState { is_stored, awaits_disk: is_stored, is_unroutable, reached_topic }
            }
        };
        // Which queues other clients have bound to a topic is not its publisher's to know.
        let may_know = || !matches!(address, Address::Topic(topic) if !self.engine.stores_topic(topic));
        if wants_receipt && routing.awaits_disk && may_know() {
            self.queues.ask_for_receipt();
        }
        Ok(routing)
    }

    /// A publisher that stores messages in queues must not be held up by a slow subscriber to its topics.
    fn note_stored(&mut self) -> RoutingState {
        let is_stored = self.queues.last_is_stored();
        if is_stored {
            self.exchanges.topics.note_queue_publish();
        }
        RoutingState { is_stored, awaits_disk: is_stored, ..RoutingState::default() }
    }

    /// Adds a refusal to the batch, and logs and counts it.
    pub(crate) fn refuse(&mut self, refusal: Refusal) -> RoutingState {
        self.queues.push_result(Ok(()), ());
        self.queues.refuse(refusal);
        RoutingState::default()
    }

    pub(crate) fn count_unroutable(&self, routing: RoutingState) {
        if routing.is_unroutable {
            self.engine.count_unroutable(self.protocol);
        }
    }

    /// Carries out the batch. Returns what must commit before the client hears its results, and those in order.
    pub(crate) fn flush(&mut self, now: Time) -> (Lsn, BatchResults) {
        let retained = self.exchanges.topics.flush(&mut self.queues, now);
        let (stored, results) = self.queues.flush(now);
        (retained.max(stored), results)
    }

    /// Whether all its subscribers are behind, or the disk is, so that the publisher has to wait.
    pub(crate) fn backpressure(&mut self, now: Time) -> Backpressure {
        let retry_at = self.exchanges.topics.blocked_until(now);
        Backpressure { is_blocked: retry_at.is_some() || self.queues.is_blocked(), retry_at }
    }
}
