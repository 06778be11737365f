//! Making and ending subscriptions, to queues and to ordinary topics.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use weir_gateway::{
    ConnectedSession, Output, PendingAnswer, StoredSubscription, SubscribeError, SubscriptionTerms, is_queue_filter,
};
use weir_model::{ConsumerOptions, QuotedText, Refusal, Time};

use super::context::{ConnectionContext, PeerKind};
use super::outbound::OutboundDeliveries;
use super::queue_subscription::{self, QueueSubscription};
use crate::codec::properties::{self, PropertyValue, REASON_STRING, SUBSCRIPTION_ID, USER_PROPERTY};
use crate::codec::{
    PacketId, Properties, ProtocolError, Qos, ReasonCode, Subscribe, TopicFilterRequest, Unsubscribe, Version,
};

/// The steps of SUBSCRIBE and UNSUBSCRIBE packets that wait for the gateway, in order.
#[derive(Default)]
pub(crate) struct SubscribeSteps {
    steps: VecDeque<SubscribeStep>,
    /// For the packet whose steps are being finished: a code for each filter so far, and why the first was refused.
    reasons: Vec<ReasonCode>,
    refusal: Option<String>,
}

enum SubscribeStep {
    Topics(PendingAnswer<Result<(), SubscribeError>>, Qos),
    /// With the filter and the QoS to grant. Without a QoS it is a stored subscription, which no packet has asked for.
    Queue(PendingAnswer<QueueSubscription>, Arc<str>, Option<Qos>),
    /// With the packet's filter, if it has only one.
    SubAck(PacketId, Option<String>),
    Unsubscribe(PendingAnswer<bool>, String),
    UnsubAck(PacketId),
}

impl SubscribeSteps {
    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

impl SubscribeStep {
    fn is_ready(&self) -> bool {
        match self {
            Self::Topics(answer, _) => answer.is_ready(),
            Self::Queue(answer, ..) => answer.is_ready(),
            Self::Unsubscribe(answer, _) => answer.is_ready(),
            Self::SubAck(..) | Self::UnsubAck(_) => true,
        }
    }
}

/// The parts of a client that subscriptions change.
pub(crate) struct SubscribeHandler<'a> {
    pub cx: &'a mut ConnectionContext,
    pub session: &'a mut ConnectedSession,
    pub outbound: &'a mut OutboundDeliveries,
    pub waiting: &'a mut SubscribeSteps,
    pub now: Time,
    pub out: &'a mut Output,
}

impl SubscribeHandler<'_> {
    pub(crate) fn subscribe(&mut self, packet: &Subscribe<'_>) -> Result<(), ProtocolError> {
        let id = packet.properties.number(SUBSCRIPTION_ID).map(|id| id as u32);
        let options = ConsumerOptions::parse(packet.properties.user());
        for &request in &packet.requests {
            let (filter, terms) = (request.filter, self.terms(request, id));
            let step = if is_queue_filter(filter) {
                self.join_queue((filter, terms), options.clone(), Some(packet.properties))
            } else {
                let (gateway, replay) = (&self.cx.gateway, request.retain_handling);
                let answer = self.session.subscribe_to_topics(gateway, (filter, terms), replay, self.now);
                SubscribeStep::Topics(answer, terms.qos)
            };
            self.add(step)?;
        }
        let only_filter = if let [only] = packet.requests[..] { Some(only.filter.to_owned()) } else { None };
        self.add(SubscribeStep::SubAck(packet.id, only_filter))
    }

    pub(crate) fn unsubscribe(&mut self, packet: &Unsubscribe<'_>) -> Result<(), ProtocolError> {
        for &filter in &packet.filters {
            let answer = self.session.unsubscribe(filter, self.now);
            self.add(SubscribeStep::Unsubscribe(answer, filter.to_owned()))?;
        }
        self.add(SubscribeStep::UnsubAck(packet.id))
    }

    /// Joins a resumed session's groups again, where they are now.
    pub(crate) fn rejoin(&mut self) -> Result<(), ProtocolError> {
        self.drop_denied_topics();
        for StoredSubscription { filter, terms, options } in self.session.stored_queue_subscriptions() {
            let options = ConsumerOptions::resumed(Properties(&options).user());
            let step = self.join_queue((&filter, terms), options, None);
            self.add(step)?;
        }
        Ok(())
    }

    /// Ends the subscriptions to ordinary topics that the user may no longer have, and says whether there were any.
    pub(crate) fn drop_denied_topics(&mut self) -> bool {
        self.session.drop_denied_topics(&self.cx.gateway, self.now).map(|it| self.out.hold_until(it)).is_some()
    }

    /// Finishes the steps that the gateway has answered.
    pub(crate) fn take_answers(&mut self) -> Result<(), ProtocolError> {
        while let Some(step) = self.waiting.steps.pop_front_if(|step| step.is_ready()) {
            self.finish(step)?;
        }
        Ok(())
    }

    fn add(&mut self, step: SubscribeStep) -> Result<(), ProtocolError> {
        if self.waiting.is_empty() && step.is_ready() {
            return self.finish(step);
        }
        self.waiting.steps.push_back(step);
        Ok(())
    }

    /// A bridge must not get back what it sends, and passes retained messages on as such.
    fn terms(&self, request: TopicFilterRequest<'_>, id: Option<u32>) -> SubscriptionTerms {
        let highest = if is_queue_filter(request.filter) { Qos::AtLeastOnce } else { Qos::ExactlyOnce };
        let is_bridge = self.cx.peer_kind == PeerKind::Bridge;
        let (no_local, retain_as_published) = (request.no_local || is_bridge, request.retain_as_published || is_bridge);
        SubscriptionTerms { qos: request.qos.min(highest), no_local, retain_as_published, id }
    }

    /// A persistent session stores the `properties` of the SUBSCRIBE. A stored subscription has none.
    fn join_queue(
        &mut self,
        asked: (&str, SubscriptionTerms),
        options: Result<ConsumerOptions, Refusal>,
        properties: Option<Properties<'_>>,
    ) -> SubscribeStep {
        // The count includes those that were ended and still hold deliveries.
        let (gateway, count) = (&self.cx.gateway, self.outbound.member_count() + self.waiting.steps.len());
        let room = gateway.check_room("subscriptions to queues", count, gateway.limits().consumers, self.now);
        let (filter, id_assigned) = (Arc::<str>::from(asked.0), self.session.record().id_assigned);
        let joined = match room.and_then(|()| queue_subscription::subscription(self.cx, id_assigned, asked, options)) {
            Ok((subscription, job_encoder)) => {
                let joined = match properties {
                    Some(stored) => self.session.subscribe_to_queue(gateway, asked, stored.0, subscription, self.now),
                    None => gateway.subscribe(subscription, self.now),
                };
                let filter = filter.clone();
                joined.map(|consumer| QueueSubscription::new(filter, consumer, job_encoder))
            }
            Err(reason) => PendingAnswer::ready(Err(reason)),
        };
        SubscribeStep::Queue(joined, filter, properties.map(|_| asked.1.qos))
    }

    fn finish(&mut self, step: SubscribeStep) -> Result<(), ProtocolError> {
        match step {
            SubscribeStep::Topics(answer, qos) => match answer.finish(self.out) {
                Ok(Ok(())) => self.waiting.reasons.push(ReasonCode::granted(qos)),
                Ok(Err(error)) => self.refuse(ReasonCode::for_topic_subscription(error), &error),
                Err(refusal) => self.refuse(ReasonCode::for_subscription(&refusal), &refusal),
            },
            SubscribeStep::Queue(answer, filter, granted) => match answer.finish(self.out) {
                Ok(member) => {
                    self.outbound.add_member(self.cx, member, self.now);
                    self.waiting.reasons.extend(granted.map(ReasonCode::granted));
                }
                Err(reason) => {
                    let (client, code) = (self.cx.gateway.client(), ReasonCode::for_subscription(&reason));
                    tracing::warn!(?client, filter = %QuotedText::from(&*filter), %reason, "subscription refused");
                    if granted.is_some() {
                        self.refuse(code, &reason);
                    } else if code != ReasonCode::QUOTA_EXCEEDED && reason != Refusal::Unavailable {
                        // A stored subscription that only lacks room is tried again at the next connection.
                        self.out.hold_until(self.session.forget_subscription(&filter, self.now));
                    }
                }
            },
            SubscribeStep::SubAck(id, only_filter) => self.write_suback(id, only_filter.as_deref())?,
            SubscribeStep::Unsubscribe(answer, filter) => {
                let existed =
                    answer.finish(self.out) == Ok(true) || self.outbound.cancel_member(self.cx, &filter, self.now);
                let reason = if existed { ReasonCode::SUCCESS } else { ReasonCode::NO_SUBSCRIPTION_EXISTED };
                self.waiting.reasons.push(reason);
            }
            SubscribeStep::UnsubAck(id) => {
                self.cx.reply().unsuback(self.out.buffer(), id, &mem::take(&mut self.waiting.reasons))
            }
        }
        Ok(())
    }

    fn refuse(&mut self, reason: ReasonCode, why: &dyn ToString) {
        self.waiting.reasons.push(reason);
        self.waiting.refusal.get_or_insert_with(|| why.to_string());
    }

    /// A SUBACK's properties cannot tell filters apart, so only a lone subscription learns its options.
    fn write_suback(&mut self, id: PacketId, only_filter: Option<&str>) -> Result<(), ProtocolError> {
        let (reasons, refusal) = (mem::take(&mut self.waiting.reasons), self.waiting.refusal.take());
        ProtocolError::new(ReasonCode::UNSPECIFIED, "MQTT 3.1 has no other way to refuse a subscription")
            .when(refusal.is_some() && self.cx.encoder.version == Version::V31)?;
        let granted = reasons.iter().filter(|reason| !reason.is_failure()).count();
        metrics::counter!("weir_mqtt_subscriptions_total").increment(granted as u64);
        let mut explanation = Vec::new();
        if let Some(refusal) = refusal {
            properties::put(&mut explanation, REASON_STRING, PropertyValue::Text(&refusal));
        } else if let Some(member) = only_filter.and_then(|filter| self.outbound.subscribed(filter)) {
            for (name, value) in member.consumer.granted_options() {
                properties::put(&mut explanation, USER_PROPERTY, PropertyValue::Pair(name, &value.to_string()));
            }
        }
        self.cx.reply().suback(self.out.buffer(), id, &reasons, &explanation);
        Ok(())
    }
}
