//! Consuming from a queue.

use std::sync::Arc;
use std::task::Waker;

use weir_access::ConsumePermit;
use weir_core::{ConsumerReport, Lsn};
use weir_model::{
    AckSupport, AckToken, ConsumerOptions, Delivery, DeliveryCredit, JoinRequest, LeaveReason, Outcome, QueueSource,
    Refusal, StreamFilter, Time,
};

use crate::connection::Gateway;
use crate::link::AnswerArrival;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::services::BrokerServices;

/// One member of a consumer group. Dropping it leaves the group.
pub struct Consumer {
    member: Box<weir_core::QueueConsumer>,
    /// None for the reader of a session's own queue, which needs no right.
    permit: Option<Arc<ConsumePermit>>,
    backend: BrokerServices,
    waker: Waker,
    /// The answer to the last poll, while it is on its way.
    awaited: Option<AnswerArrival>,
    /// The settlements of a transaction that is about to commit.
    staged: Vec<(AckToken, Outcome)>,
    /// It is applied here, since the core cannot read a message's headers.
    filter: Option<Box<StreamFilter>>,
    /// Whether the filter has taken deliveries out of the last poll, and so left credit unused.
    has_passed_over: bool,
}

impl Gateway {
    /// A request to consume from a `$queue/` address or a plain name, for the protocol to fill in.
    pub fn subscription(&self, address: &str, ack_support: AckSupport) -> Result<JoinRequest<'_>, Refusal> {
        let (source, options) = (QueueSource::parse(address)?, ConsumerOptions::default());
        Ok(JoinRequest::new(source, options, ack_support, self.waker().clone(), self.client()))
    }

    /// Joins a group, creating it and its queue as needed. Deliveries start with the first [`Consumer::poll`].
    pub fn subscribe(&self, subscription: JoinRequest<'_>, now: Time) -> PendingAnswer<Consumer> {
        self.answer(self.join(subscription, now))
    }

    pub(crate) fn join(&self, subscription: JoinRequest<'_>, now: Time) -> Result<(Consumer, Lsn), Refusal> {
        let (permit, fetches) = (self.rights.consume(&subscription)?, subscription.fetches);
        let filter = subscription.options.stream_filter.clone().map(Box::new);
        let (member, lsn) = self.engine.subscribe(subscription, now)?;
        // A client that fetches is told nothing of the group.
        Ok((
            Consumer { filter, ..Consumer::new(member, Some(permit), self) },
            if fetches { Lsn::default() } else { lsn },
        ))
    }
}

impl Consumer {
    pub(crate) fn new(member: weir_core::QueueConsumer, permit: Option<ConsumePermit>, gateway: &Gateway) -> Self {
        let (backend, waker) = (gateway.backend.clone(), gateway.waker().clone());
        let (member, permit) = (Box::new(member), permit.map(Arc::new));
        Self { member, permit, backend, waker, awaited: None, staged: Vec::new(), filter: None, has_passed_over: false }
    }

    /// Its queue and group, for [checking its rights again](Gateway::may_consume).
    pub fn permit(&self) -> &Arc<ConsumePermit> {
        self.permit.as_ref().expect("only a session's own queue is read without a right")
    }

    /// The options that a client library cannot work out for itself: the length of a lease in milliseconds, and the
    /// offset at which a stream is read from.
    pub fn granted_options(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.member.granted_options()
    }

    /// Sends the settlements so far, and appends the deliveries that have arrived and that there is `room` for.
    ///
    /// What is left of `room.messages` stands as the member's credit. When nothing has changed this costs nothing.
    pub fn poll(&mut self, now: Time, room: DeliveryCredit, deliveries: &mut Vec<Delivery>) {
        // Without room no delivery can come back. An answer would only wake the connection to ask again, for ever.
        if self.awaited.is_none() && room.bytes > 0 && self.member.needs_poll(room) {
            self.awaited = Some(self.backend.0.link.send_answer(&self.waker));
        }
        self.awaited.take_if(|arrival| arrival.is_complete());
        if self.awaited.is_some() {
            return self.member.apply_settlements(now);
        }
        let first = deliveries.len();
        self.member.poll(now, room, deliveries);
        let Some(filter) = &self.filter else { return };
        let polled = deliveries.len();
        let is_unwanted = |delivery: &mut Delivery| !filter.matches(&self.backend.readers().view(delivery.message()));
        deliveries.extract_if(first.., is_unwanted).for_each(|it| self.member.settle(it.ack_token(), Outcome::Ack));
        self.has_passed_over = deliveries.len() < polled;
        if self.has_passed_over {
            self.waker.wake_by_ref();
        }
    }

    /// Notes the client's answer to a delivery, at most once each. It is sent with the next poll.
    pub fn settle(&mut self, ack_token: AckToken, outcome: Outcome) {
        self.member.settle(ack_token, outcome);
    }

    /// As [`settle`](Self::settle), but only if the next [commit](crate::Publisher::commit) succeeds.
    pub fn settle_on_commit(&mut self, ack_token: AckToken, outcome: Outcome) {
        self.staged.push((ack_token, outcome));
    }

    /// Notes durably that a delivery is half done, as MQTT's PUBREC says. It is sent with the next poll.
    pub fn mark(&mut self, ack_token: AckToken) {
        self.member.mark(ack_token);
    }

    /// Keeps a message from being offered to this member again. Call it before settling that.
    pub fn exclude(&mut self, ack_token: AckToken) {
        self.member.exclude(ack_token);
    }

    /// From the next poll on, it is sent all that it has credit for, however slowly it settles.
    pub fn take_credit_as_prefetch(&mut self) {
        self.member.take_credit_as_prefetch();
    }

    /// Sends the settlements so far without waiting for the next poll.
    pub fn send_settlements(&mut self, now: Time) {
        self.member.apply_settlements(now);
    }

    /// Commits once its deliveries, and the settlements and marks that it has sent, are durable.
    pub fn barrier(&self) -> CommitBarrier {
        CommitBarrier(self.member.lsn())
    }

    /// Whether the last poll has been answered, and nothing more was ready. If not, and credit is left, a wake follows.
    pub fn is_exhausted(&self) -> bool {
        self.awaited.is_none() && !self.has_passed_over && self.member.is_exhausted()
    }

    /// How many messages wait in its queue, for a protocol that says so with each fetched one.
    pub fn messages_ready(&self, now: Time) -> u64 {
        self.member.messages_ready(now)
    }

    /// Stops deliveries, because the client is leaving. Those that are out can still be settled, and do not fail if
    /// they are not. Poll until it [is finished](Self::is_finished).
    pub fn cancel(&mut self, now: Time) {
        self.member.cancel(now);
    }

    /// As [`cancel`](Self::cancel), but the client has not said that it is leaving, so its deliveries can still fail.
    pub fn retire(&mut self, now: Time) {
        self.member.retire(now);
    }

    /// Whether it holds nothing and will get nothing more, since it is cancelled or its queue is deleted.
    pub fn is_finished(&self) -> bool {
        self.member.is_finished()
    }

    /// Whether its queue has been deleted, which a wake announces. Tell the client, and close it.
    pub fn is_deleted(&self) -> bool {
        self.member.is_deleted()
    }

    pub fn is_in_group_of(&self, other: &Self) -> bool {
        self.member.is_in_group_of(&other.member)
    }

    /// When `consumer_timeout` ends the connection, if nothing arrives after `last_heard`. That is never, unless the
    /// member has let a lease expire.
    pub fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        self.member.consumer_timeout_at(last_heard)
    }

    /// When `ack_timeout` ends the consumer, unless it settles its oldest delivery first. Each poll renews it.
    pub fn ack_deadline(&self) -> Option<Time> {
        self.member.ack_deadline()
    }

    pub fn report(&self) -> ConsumerReport {
        self.member.report()
    }

    /// Leaves the group, which takes back what the member holds.
    pub fn close(self, now: Time, leave_reason: LeaveReason) {
        self.member.close(now, leave_reason);
    }

    pub(crate) fn end_transaction(&mut self, has_committed: bool, now: Time) {
        for (ack_token, outcome) in std::mem::take(&mut self.staged).into_iter().filter(|_| has_committed) {
            self.member.settle(ack_token, outcome);
        }
        self.member.apply_settlements(now);
    }
}
