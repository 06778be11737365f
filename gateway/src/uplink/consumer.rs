//! A consumer whose group is on the leader.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use weir_core::{ConsumerReport, HeldDelivery, LeaseChange, MemberClaim};
use weir_model::{
    AckToken, Delivery, DeliveryCredit, DeliveryOrigin, DeliveryReceipt, JoinRequest, LeaveReason, Offset, Outcome,
    Refusal, SettleMode, SizeCheck, Time,
};

use super::connection::{Arrival, ConnectionState, RemoteConnection};
use super::credit::CreditWindow;
use crate::session_terms::StoredSubscription;
use crate::wire::{
    ConsumerClaim, ConsumerId, ConsumerStatus, JoinTerms, Joined, MemberRequest, Request, Settlement, WireDelivery,
};

/// Deliveries that a client has no room for within this time go back, so that others can have them.
const TAKE_WITHIN: Duration = Duration::from_secs(1);
/// A stream consumer that has acknowledged more ranges than this gets the oldest again after a change of leader.
const MAX_READ_RANGES: usize = 4096;

/// What has arrived for one consumer.
#[derive(Default)]
pub(super) struct ConsumerInbox {
    origin: Option<Arc<DeliveryOrigin>>,
    pub untaken: VecDeque<Delivery>,
    /// When the protocol last took a delivery, or had none to take.
    moved_at: Time,
    pub window: CreditWindow,
    status: ConsumerStatus,
    pub is_cancelled: bool,
    is_deleted: bool,
    pub denial: Arc<OnceLock<Refusal>>,
}

/// Dropping it leaves the group.
pub(crate) struct RemoteConsumer {
    connection: Arc<RemoteConnection>,
    id: ConsumerId,
    joined: Option<Joined>,
    fits: Option<SizeCheck>,
    pub denial: Arc<OnceLock<Refusal>>,
    settlements: Vec<Settlement>,
    last_seen: DeliveryReceipt,
    /// As of the last poll.
    pub status: ConsumerStatus,
    pub leave_reason: LeaveReason,
}

impl RemoteConsumer {
    /// Asks to join. Give the answer to [`complete`](Self::complete) before any other use.
    pub(crate) fn join(
        connection: &Arc<RemoteConnection>,
        mut request: JoinRequest<'_>,
        stored: Option<StoredSubscription>,
    ) -> (Self, Arrival) {
        let (inbox, mut state) = (Box::<ConsumerInbox>::default(), connection.lock());
        state.last_consumer += 1;
        let consumer = Self {
            connection: connection.clone(),
            id: state.last_consumer,
            joined: None,
            fits: request.fits.take(),
            denial: inbox.denial.clone(),
            settlements: Vec::new(),
            last_seen: DeliveryReceipt::default(),
            status: ConsumerStatus::default(),
            leave_reason: LeaveReason::Lost,
        };
        state.consumers.insert(consumer.id, inbox);
        drop(state);
        let arrival =
            connection.ask(Request::Subscribe(consumer.id, JoinTerms::of(request).into(), stored.map(Box::new)));
        (consumer, arrival)
    }

    pub(crate) fn complete(&mut self, joined: Joined) {
        self.joined = Some(joined);
    }

    pub(crate) fn id(&self) -> ConsumerId {
        self.id
    }

    pub(crate) fn connection(&self) -> &RemoteConnection {
        &self.connection
    }

    pub(crate) fn joined(&self) -> &Joined {
        self.joined.as_ref().expect("a consumer is used once it has joined")
    }

    pub(crate) fn poll(&mut self, now: Time, room: DeliveryCredit, deliveries: &mut Vec<Delivery>) {
        let (settles_on_sending, connection) =
            (self.joined().membership.settling == SettleMode::OnSending, self.connection.clone());
        let state = &mut *connection.lock();
        let Some(inbox) = state.consumers.get_mut(&self.id) else { return };
        let (mut messages, mut bytes) = (room.messages, 0);
        while let Some(delivery) = inbox.untaken.pop_front_if(|_| messages > 0 && bytes < room.bytes) {
            let (ack_token, size) = (delivery.ack_token, delivery.message.size());
            inbox.window.consumed.add(1, size);
            (inbox.moved_at, self.last_seen) = (now, ack_token.receipt);
            if self.fits.as_ref().is_some_and(|fits| !fits(&delivery)) {
                self.settlements.extend([Settlement::Exclude(ack_token), Settlement::GiveBack(ack_token)]);
                continue;
            }
            self.settlements.extend(settles_on_sending.then_some(Settlement::Settle(ack_token, Outcome::Ack)));
            (messages, bytes) = (messages - 1, bytes + size);
            deliveries.push(delivery);
        }
        if inbox.untaken.is_empty() {
            inbox.untaken.shrink_to(1);
        } else if messages > 0 && room.bytes > 0 {
            connection.waker.wake_by_ref();
        }
        let has_new_credit = !inbox.is_cancelled && !inbox.is_deleted && inbox.window.offer(messages, room.bytes > 0);
        self.status = inbox.current_status();
        if has_new_credit {
            connection.send_soon(state);
        }
        self.send_settlements_in(state);
    }

    /// The next status that says that it is exhausted will have been made after this call.
    pub(crate) fn ask_again(&mut self) {
        let state = &mut *self.connection.lock();
        state.consumers.get_mut(&self.id).into_iter().for_each(|inbox| inbox.window.begin_round());
        self.status.is_exhausted = false;
        self.connection.send_soon(state);
    }

    pub(crate) fn settle(&mut self, ack_token: AckToken, outcome: Outcome) {
        if self.is_settled_by_protocol() {
            self.settlements.push(Settlement::Settle(ack_token, outcome));
        }
    }

    pub(crate) fn is_settled_by_protocol(&self) -> bool {
        matches!(self.joined().membership.settling, SettleMode::OnArrival | SettleMode::ByProtocol)
    }

    pub(crate) fn note(&mut self, settlement: Settlement) {
        self.settlements.push(settlement);
    }

    pub(crate) fn send_settlements(&mut self) {
        if !self.settlements.is_empty() {
            self.send_settlements_in(&mut self.connection.clone().lock());
        }
    }

    fn send_settlements_in(&mut self, state: &mut ConnectionState) {
        if !self.settlements.is_empty() {
            let settlements = MemberRequest::Settle(mem::take(&mut self.settlements));
            self.connection.push(state, Request::Member(self.id, settlements), None);
        }
    }

    pub(crate) fn take_credit_as_prefetch(&mut self) {
        let state = &mut *self.connection.lock();
        // A client may ask with every flow frame.
        let is_asked =
            |it: &Request| matches!(it, Request::Member(id, MemberRequest::TakeCreditAsPrefetch) if *id == self.id);
        if state.claim.consumers.get(&self.id).is_some_and(|claim| !claim.credit_is_prefetch)
            && !state.unanswered.iter().any(|it| is_asked(&it.request))
        {
            self.connection.push(state, Request::Member(self.id, MemberRequest::TakeCreditAsPrefetch), None);
        }
    }

    pub(crate) fn cancel(&mut self, is_leaving: bool) {
        self.send_settlements();
        let state = &mut *self.connection.lock();
        self.connection.push(state, Request::Member(self.id, MemberRequest::Cancel { is_leaving }), None);
        let Some(inbox) = state.consumers.get_mut(&self.id) else { return };
        inbox.is_cancelled = true;
        inbox.give_back(self.id).into_iter().for_each(|request| self.connection.push(state, request, None));
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.connection.lock().consumers.get(&self.id).is_none_or(|inbox| inbox.is_deleted)
    }

    pub(crate) fn report(&self) -> ConsumerReport {
        let (state, report) = (self.connection.lock(), self.joined().report.clone());
        let held = state.claim.consumers.get(&self.id).filter(|_| report.acknowledges);
        let unsettled = held.map_or(0, |claim| claim.member.held.len());
        ConsumerReport { is_active: self.status.is_active, ack_timeout: self.status.ack_timeout, unsettled, ..report }
    }
}

impl Drop for RemoteConsumer {
    fn drop(&mut self) {
        self.send_settlements();
        let state = &mut *self.connection.lock();
        state.consumers.remove(&self.id);
        self.connection.push(
            state,
            Request::Member(self.id, MemberRequest::Leave(self.leave_reason, self.last_seen)),
            None,
        );
    }
}

impl ConsumerInbox {
    pub(super) fn note_joined(&mut self, Joined { membership, report, .. }: &Joined) {
        self.origin = Some(membership.origin.clone());
        (self.status.is_active, self.status.ack_timeout) = (report.is_active, report.ack_timeout);
    }

    pub(super) fn add(
        &mut self,
        claim: &mut ConsumerClaim,
        deliveries: Vec<WireDelivery>,
        status: ConsumerStatus,
        now: Time,
    ) {
        let Some(origin) = &self.origin else { return };
        if self.untaken.is_empty() {
            self.moved_at = now;
        }
        for delivery in deliveries.into_iter().map(|it| it.into_delivery(origin.clone(), now)) {
            claim.received.add(1, delivery.message.size());
            note_delivery(&mut claim.member, &delivery);
            self.untaken.push_back(delivery);
        }
        (self.status, claim.member.is_active) = (status, status.is_active);
        status.read_below.into_iter().for_each(|below| note_position(&mut claim.member, below));
    }

    pub(super) fn note_deleted(&mut self) {
        (self.is_deleted, self.untaken) = (true, VecDeque::new());
    }

    pub(super) fn has_stalled(&self, now: Time) -> bool {
        !self.untaken.is_empty() && self.moved_at + TAKE_WITHIN <= now
    }

    /// Takes back its credit too, until the protocol polls with room again.
    pub(super) fn give_back(&mut self, id: ConsumerId) -> Option<Request> {
        let unseen = Some(mem::take(&mut self.untaken)).filter(|unseen| !unseen.is_empty())?;
        unseen.iter().for_each(|delivery| self.window.consumed.add(1, delivery.message.size()));
        self.window.offer(0, false);
        let settlements = unseen.into_iter().map(|delivery| Settlement::GiveBack(delivery.ack_token));
        Some(Request::Member(id, MemberRequest::Settle(settlements.collect())))
    }

    fn current_status(&self) -> ConsumerStatus {
        let is_current = self.status.round == self.window.round() && self.untaken.is_empty();
        ConsumerStatus {
            is_exhausted: self.is_deleted || (self.status.is_exhausted && is_current),
            is_finished: self.is_deleted || self.status.is_finished,
            ..self.status
        }
    }
}

pub(super) fn note_delivery(claim: &mut MemberClaim, delivery: &Delivery) {
    let Delivery { ack_token, count, ref message, .. } = *delivery;
    let (ordering_id, fairness_key) = (message.ordering_id(), message.tags().fairness_key);
    claim.held.push_back(HeldDelivery { ack_token, count, ordering_id, fairness_key, extension: None });
    claim.last_receipt = ack_token.receipt;
}

pub(super) fn note_settlement(claim: &mut MemberClaim, settlement: &Settlement) {
    let (Settlement::Settle(ack_token, _) | Settlement::GiveBack(ack_token)) = settlement else { return };
    note_lease_change(claim, LeaseChange::Ended(ack_token.receipt));
    let offset = ack_token.offset;
    if matches!(settlement, Settlement::Settle(..)) && claim.read_below.is_some_and(|below| below <= offset) {
        let at = claim.read.partition_point(|range| range.end < offset);
        match claim.read.get_mut(at) {
            Some(range) if range.start <= offset => range.end = range.end.max(offset.next()),
            _ => claim.read.insert(at, offset..offset.next()),
        }
        claim.read.drain(..claim.read.len().saturating_sub(MAX_READ_RANGES));
    }
}

pub(super) fn note_lease_change(claim: &mut MemberClaim, change: LeaseChange) {
    let (LeaseChange::Ended(receipt) | LeaseChange::Extended(receipt, _)) = change;
    let is_first = claim.held.front().is_some_and(|held| held.ack_token.receipt == receipt);
    let found = if is_first { Ok(0) } else { claim.held.binary_search_by_key(&receipt, |it| it.ack_token.receipt) };
    match (found, change) {
        (Ok(at), LeaseChange::Ended(_)) => _ = claim.held.remove(at),
        (Ok(at), LeaseChange::Extended(_, length)) => claim.held[at].extension = Some(length),
        (Err(_), _) => {}
    }
    if claim.held.is_empty() {
        claim.held.shrink_to(32);
    }
}

/// A position that goes back comes from a seek, after which all is to be read again.
fn note_position(claim: &mut MemberClaim, below: Offset) {
    let has_gone_back = claim.read_below.replace(below).is_some_and(|earlier| below < earlier);
    while claim.read.pop_front_if(|range| has_gone_back || range.end <= below).is_some() {}
}
