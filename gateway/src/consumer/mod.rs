//! Consuming from a queue.

mod join;
mod local;

use std::mem;

use weir_core::{ConsumerReport, Membership, QueueConsumer};
use weir_model::{AckToken, Delivery, DeliveryCredit, LeaveReason, Outcome, Time};

use self::ConsumerSide::{Local, Remote};
pub use self::join::ConsumePermit;
use self::local::LocalConsumer;
use crate::output::CommitBarrier;
use crate::uplink::RemoteConsumer;
use crate::wire::{ConsumerId, Settlement};

/// One member of a consumer group. Dropping it leaves the group.
pub struct Consumer {
    side: ConsumerSide,
    permit: ConsumePermit,
    /// The settlements of a transaction that is about to commit.
    staged: Vec<(AckToken, Outcome)>,
}

enum ConsumerSide {
    Local(Box<LocalConsumer>),
    Remote(Box<RemoteConsumer>),
}

impl Consumer {
    pub fn permit(&self) -> &ConsumePermit {
        &self.permit
    }

    /// The options that a client library cannot work out for itself: the length of a lease in milliseconds, and the
    /// offset at which a stream is read from.
    pub fn granted_options(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        self.membership().granted_options()
    }

    /// Sends the settlements so far, and appends the deliveries that have arrived and that there is `room` for.
    ///
    /// What is left of `room.messages` stands as the member's credit. When nothing has changed this costs little.
    pub fn poll(&mut self, now: Time, room: DeliveryCredit, deliveries: &mut Vec<Delivery>) {
        match &mut self.side {
            Local(local) => local.poll(now, room, deliveries),
            Remote(remote) => remote.poll(now, room, deliveries),
        }
    }

    /// Notes the client's answer to a delivery, at most once each. It is sent with the next poll.
    pub fn settle(&mut self, ack_token: AckToken, outcome: Outcome) {
        match &mut self.side {
            Local(local) => local.member.settle(ack_token, outcome),
            Remote(remote) => remote.settle(ack_token, outcome),
        }
    }

    /// As [`settle`](Self::settle), but only if the next [commit](crate::Publisher::commit) succeeds.
    pub fn settle_on_commit(&mut self, ack_token: AckToken, outcome: Outcome) {
        self.staged.push((ack_token, outcome));
    }

    /// Notes durably that a delivery is half done, as MQTT's PUBREC says. It is sent with the next poll.
    pub fn mark(&mut self, ack_token: AckToken) {
        match &mut self.side {
            Local(local) => local.member.mark(ack_token),
            Remote(remote) => remote.note(Settlement::Mark(ack_token)),
        }
    }

    /// Keeps a message from being offered to this member again. Call it before settling that.
    pub fn exclude(&mut self, ack_token: AckToken) {
        match &mut self.side {
            Local(local) => local.member.exclude(ack_token),
            Remote(remote) => remote.note(Settlement::Exclude(ack_token)),
        }
    }

    /// From the next poll on, it is sent all that it has credit for, however slowly it settles.
    pub fn take_credit_as_prefetch(&mut self) {
        match &mut self.side {
            Local(local) => local.member.take_credit_as_prefetch(),
            Remote(remote) => remote.take_credit_as_prefetch(),
        }
    }

    /// Sends the settlements so far without waiting for the next poll.
    pub fn send_settlements(&mut self, now: Time) {
        match &mut self.side {
            Local(local) => local.member.apply_settlements(now),
            Remote(remote) => remote.send_settlements(),
        }
    }

    /// Commits once its deliveries, and the settlements and marks that it has sent, are durable.
    pub fn barrier(&self) -> CommitBarrier {
        match &self.side {
            Local(local) => CommitBarrier(local.member.lsn()),
            Remote(remote) => remote.connection().barrier(),
        }
    }

    /// Whether the last poll has been answered, and nothing more was ready. If not, and credit is left, a wake follows.
    pub fn is_exhausted(&self) -> bool {
        match &self.side {
            Local(local) => local.is_exhausted(),
            Remote(remote) => remote.status.is_exhausted,
        }
    }

    /// The client asks whether there is anything now, so no earlier finding that it [is exhausted](Self::is_exhausted)
    /// counts.
    pub fn ask_again(&mut self) {
        if let Remote(remote) = &mut self.side {
            remote.ask_again();
        }
    }

    /// How many messages wait in its queue, for a protocol that says so with each fetched one.
    pub fn messages_ready(&self, now: Time) -> u64 {
        match &self.side {
            Local(local) => local.member.messages_ready(now),
            Remote(remote) => remote.status.messages_ready,
        }
    }

    /// Stops deliveries, because the client is leaving. Those that are out can still be settled, and do not fail if
    /// they are not. Poll until it [is finished](Self::is_finished).
    pub fn cancel(&mut self, now: Time) {
        match &mut self.side {
            Local(local) => local.member.cancel(now),
            Remote(remote) => remote.cancel(true),
        }
    }

    /// As [`cancel`](Self::cancel), but the client has not said that it is leaving, so its deliveries can still fail.
    pub fn retire(&mut self, now: Time) {
        match &mut self.side {
            Local(local) => local.member.retire(now),
            Remote(remote) => remote.cancel(false),
        }
    }

    /// Whether it holds nothing and will get nothing more, since it is cancelled or its queue is deleted.
    pub fn is_finished(&self) -> bool {
        match &self.side {
            Local(local) => local.member.is_finished(),
            Remote(remote) => remote.status.is_finished,
        }
    }

    /// Whether its queue has been deleted, which a wake announces. Tell the client, and close it.
    pub fn is_deleted(&self) -> bool {
        match &self.side {
            Local(local) => local.member.is_deleted(),
            Remote(remote) => remote.is_deleted(),
        }
    }

    pub fn is_in_group_of(&self, other: &Self) -> bool {
        let (own, other) = (self.membership(), other.membership());
        (own.queue, own.group) == (other.queue, other.group)
    }

    /// When `consumer_timeout` ends the connection, if nothing arrives after `last_heard`. That is never, unless the
    /// member has let a lease expire.
    pub fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        let timeout = match &self.side {
            Local(local) => local.member.consumer_timeout(),
            Remote(remote) => remote.status.consumer_timeout,
        };
        timeout.map(|timeout| last_heard + timeout)
    }

    /// When `ack_timeout` ends the consumer, unless it settles its oldest delivery first. Each poll renews it.
    pub fn ack_deadline(&self) -> Option<Time> {
        match &self.side {
            Local(local) => local.member.ack_deadline(),
            Remote(remote) => remote.status.is_overdue.then(Time::default),
        }
    }

    pub fn report(&self) -> ConsumerReport {
        match &self.side {
            Local(local) => local.member.report(),
            Remote(remote) => remote.report(),
        }
    }

    /// Leaves the group, which takes back what the member holds.
    pub fn close(self, now: Time, leave_reason: LeaveReason) {
        match self.side {
            Local(local) => local.member.close(now, leave_reason),
            Remote(mut remote) => remote.leave_reason = leave_reason,
        }
    }

    pub(crate) fn membership(&self) -> Membership {
        match &self.side {
            Local(local) => local.member.membership(),
            Remote(remote) => remote.joined().membership.clone(),
        }
    }

    /// For code that runs only where the engine is.
    pub(crate) fn member(&mut self) -> &mut QueueConsumer {
        match &mut self.side {
            Local(local) => &mut local.member,
            Remote(_) => unreachable!("the leader's consumers are its own"),
        }
    }

    pub(crate) fn end_transaction(&mut self, has_committed: bool, now: Time) {
        for (ack_token, outcome) in mem::take(&mut self.staged).into_iter().filter(|_| has_committed) {
            self.settle(ack_token, outcome);
        }
        self.send_settlements(now);
    }

    /// Sends the earlier settlements of a remote consumer, and returns those that its transaction is to take along.
    pub(crate) fn take_staged(&mut self) -> Vec<(ConsumerId, AckToken, Outcome)> {
        let (staged, Remote(remote)) = (mem::take(&mut self.staged), &mut self.side) else { return Vec::new() };
        remote.send_settlements();
        let staged = staged.into_iter().filter(|_| remote.is_settled_by_protocol());
        staged.map(|(ack_token, outcome)| (remote.id(), ack_token, outcome)).collect()
    }
}
