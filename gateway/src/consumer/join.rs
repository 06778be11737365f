//! Joining a consumer group, and the right to stay in it.

use std::sync::{Arc, OnceLock};

use weir_core::{Lsn, MemberClaim, QueueConsumer};
use weir_model::{AckSupport, ConsumerOptions, JoinRequest, QueueSource, Refusal, StreamFilter, Time};

use super::local::{AppliedFilter, LocalConsumer};
use super::{Consumer, ConsumerSide};
use crate::connection::{Gateway, GatewaySide};
use crate::pending::PendingAnswer;
use crate::session_terms::StoredSubscription;
use crate::uplink::{RemoteConnection, RemoteConsumer};
use crate::wire::Answer;

/// A consumer's right to its queue and group, for [checking it again](Gateway::may_consume).
#[derive(Clone)]
pub struct ConsumePermit(PermitKind);

#[derive(Clone)]
enum PermitKind {
    /// For the reader of a session's own queue.
    Unneeded,
    Local(Arc<weir_access::ConsumePermit>),
    /// The leader checks it, and says when it is lost.
    Remote(Arc<OnceLock<Refusal>>),
}

impl Gateway {
    /// A request to consume from a `$queue/` address or a plain name, for the protocol to fill in.
    pub fn subscription(&self, address: &str, ack_support: AckSupport) -> Result<JoinRequest<'_>, Refusal> {
        let (source, options) = (QueueSource::parse(address)?, ConsumerOptions::default());
        Ok(JoinRequest::new(source, options, ack_support, self.waker().clone(), self.client()))
    }

    /// Joins a group, creating it and its queue as needed. Deliveries start with the first [`Consumer::poll`].
    pub fn subscribe(&self, subscription: JoinRequest<'_>, now: Time) -> PendingAnswer<Consumer> {
        match &self.side {
            GatewaySide::Local(_) => PendingAnswer::new(self.join(subscription, now)),
            GatewaySide::Remote(remote) => Consumer::join_remotely(&remote.connection, subscription, None),
        }
    }

    /// Ask for each consumer when the rights have [changed](weir_access::RightsChange::Changed).
    pub fn may_consume(&self, permit: &ConsumePermit) -> Result<(), Refusal> {
        match &permit.0 {
            PermitKind::Unneeded => Ok(()),
            PermitKind::Local(permit) => self.local().rights.recheck_consumer(permit),
            PermitKind::Remote(denial) => denial.get().cloned().map_or(Ok(()), Err),
        }
    }

    pub(crate) fn join(&self, subscription: JoinRequest<'_>, now: Time) -> Result<(Consumer, Lsn), Refusal> {
        let (permit, fetches) = (self.local().rights.consume(&subscription)?, subscription.fetches);
        let filter = subscription.options.stream_filter.clone();
        let (member, lsn) = self.local().engine.subscribe(subscription, now)?;
        // A client that fetches is told nothing of the group.
        Ok((self.consumer(member, permit, filter), if fetches { Lsn::default() } else { lsn }))
    }

    /// Joins again with what the consumer had from an earlier leader.
    pub(crate) fn rejoin(&self, request: JoinRequest<'_>, claim: &MemberClaim, now: Time) -> Result<Consumer, Refusal> {
        let (permit, filter) = (self.local().rights.consume(&request)?, request.options.stream_filter.clone());
        Ok(self.consumer(self.local().engine.rejoin(request, claim, now)?, permit, filter))
    }

    fn consumer(
        &self,
        member: QueueConsumer,
        permit: weir_access::ConsumePermit,
        filter: Option<StreamFilter>,
    ) -> Consumer {
        let (readers, waker) = (self.readers(), self.waker());
        let applied =
            |filter| AppliedFilter { filter, readers: readers.clone(), waker: waker.clone(), has_passed_over: false };
        let side = ConsumerSide::Local(LocalConsumer::new(member, filter.map(applied)).into());
        Consumer { side, permit: ConsumePermit(PermitKind::Local(permit.into())), staged: Vec::new() }
    }
}

impl Consumer {
    pub(crate) fn of_session_queue(member: QueueConsumer) -> Self {
        let side = ConsumerSide::Local(LocalConsumer::new(member, None).into());
        Self { side, permit: ConsumePermit(PermitKind::Unneeded), staged: Vec::new() }
    }

    /// A persistent session keeps the subscription as `stored`.
    pub(crate) fn join_remotely(
        connection: &Arc<RemoteConnection>,
        request: JoinRequest<'_>,
        stored: Option<StoredSubscription>,
    ) -> PendingAnswer<Self> {
        let (mut remote, arrival) = RemoteConsumer::join(connection, request, stored);
        PendingAnswer::awaiting(arrival, |answer| {
            let Answer::Joined(joined) = answer else { return None };
            remote.complete(*joined);
            let permit = ConsumePermit(PermitKind::Remote(remote.denial.clone()));
            Some(Self { side: ConsumerSide::Remote(remote.into()), permit, staged: Vec::new() })
        })
    }
}
