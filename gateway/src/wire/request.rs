//! What a node sends to the leader.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::task::Waker;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weir_access::{LoginSummary, RemoteClient};
use weir_model::{
    AckSupport, AckToken, ConsumerOptions, DeliveryReceipt, GroupNaming, JoinRequest, LeaveReason, Outcome, Protocol,
    QueueSource,
};
use weir_topics::{DropReason, SubscriptionTerms};

use super::{Amount, ConnectionClaim, ConnectionId, ConsumerId, WireTopicDelivery};
use crate::operation::Operation;
use crate::report::ConnectionReport;
use crate::session_terms::{MqttTraffic, RetainHandling, SessionRecord, StoredSubscription};

#[derive(Serialize, Deserialize)]
pub(crate) enum Upward<'a> {
    /// Each gets one answer, in order. Until it has, it is sent again to each new leader.
    Request(ConnectionId, Cow<'a, Request>),
    /// It gets no answer, and a new leader is sent the latest.
    Notice(ConnectionId, Notice),
    /// What a connection had from earlier leaders, and how many milliseconds ago it opened.
    Claim(ConnectionId, Box<Cow<'a, ConnectionClaim>>, u64),
    /// The node has no further claims.
    Rejoined,
    Report(NodeReport),
    /// The node stops, so no later leader need wait for it.
    Goodbye,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Open(Opening),
    LogIn {
        peer: RemoteClient,
        name: Bytes,
        password: Bytes,
    },
    Enter(Box<Entry>),
    RenewLogin(LoginSummary),
    Operate(Operation),
    /// A [publish](super::WirePublish) that is only checked.
    OpenTarget(Bytes),
    Publish(Bytes),
    Commit {
        publishes: Bytes,
        settlements: Vec<(ConsumerId, AckToken, Outcome)>,
    },
    /// A persistent session stores the subscription.
    Subscribe(ConsumerId, Box<JoinTerms>, Option<Box<StoredSubscription>>),
    Member(ConsumerId, MemberRequest),
    Session(SessionRequest),
    Close,
}

impl Request {
    /// About the memory that it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() * 2
            + match self {
                Self::Publish(publishes) | Self::Commit { publishes, .. } => publishes.len(),
                Self::Member(_, MemberRequest::Settle(settlements))
                | Self::Session(SessionRequest::Settle(settlements)) => size_of_val(&settlements[..]),
                _ => 0,
            }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub protocol: Protocol,
    pub peer: SocketAddr,
}

/// The virtual host that a client has asked for, and who the client is.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub login: LoginSummary,
    pub virtual_host: String,
    pub client_id: Option<String>,
    /// The name under which it joins groups.
    pub client: String,
}

/// A [`JoinRequest`], without what stays on the client's node.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinTerms {
    source: QueueSource,
    options: ConsumerOptions,
    ack_support: AckSupport,
    naming: Naming,
    settles_by_command: bool,
    may_only_read: bool,
    prefetch: Option<u16>,
    exclusive: bool,
    pub fetches: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Naming {
    Anonymous,
    NoClientId,
    ClientId(String),
    Share(String),
}

impl JoinTerms {
    pub(crate) fn of(request: JoinRequest<'_>) -> Self {
        let naming = match request.naming {
            GroupNaming::Anonymous => Naming::Anonymous,
            GroupNaming::NoClientId => Naming::NoClientId,
            GroupNaming::ClientId(id) => Naming::ClientId(id.into()),
            GroupNaming::Share(name) => Naming::Share(name.into()),
        };
        let JoinRequest { source, options, ack_support, settles_by_command, may_only_read, .. } = request;
        let JoinRequest { prefetch, exclusive, fetches, .. } = request;
        Self { source, options, ack_support, naming, settles_by_command, may_only_read, prefetch, exclusive, fetches }
    }

    pub(crate) fn request<'a>(&'a self, waker: Waker, client: &'a str) -> JoinRequest<'a> {
        let mut request = JoinRequest::new(self.source.clone(), self.options.clone(), self.ack_support, waker, client);
        request.naming = match &self.naming {
            Naming::Anonymous => GroupNaming::Anonymous,
            Naming::NoClientId => GroupNaming::NoClientId,
            Naming::ClientId(id) => GroupNaming::ClientId(id),
            Naming::Share(name) => GroupNaming::Share(name),
        };
        (request.settles_by_command, request.may_only_read) = (self.settles_by_command, self.may_only_read);
        (request.prefetch, request.exclusive, request.fetches) = (self.prefetch, self.exclusive, self.fetches);
        request.is_remote = true;
        request
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum MemberRequest {
    Settle(Vec<Settlement>),
    TakeCreditAsPrefetch,
    Cancel {
        is_leaving: bool,
    },
    /// The client has seen no delivery after this one.
    Leave(LeaveReason, DeliveryReceipt),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Settlement {
    Settle(AckToken, Outcome),
    Mark(AckToken),
    Exclude(AckToken),
    /// The client has not seen it.
    GiveBack(AckToken),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SessionRequest {
    /// Only MQTT 5 `tells_gaps`.
    Connect {
        record: Box<SessionRecord>,
        resumes: bool,
        tells_gaps: bool,
    },
    Subscribe(String, SubscriptionTerms, RetainHandling),
    Unsubscribe(String),
    /// Removes a subscription from the disk alone.
    Forget(String),
    /// For deliveries from the session queue.
    Settle(Vec<Settlement>),
    Detach(Box<Detachment>),
}

/// How a connection leaves its session.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Detachment {
    pub reason: LeaveReason,
    pub expiry_secs: u32,
    pub keeps_will: bool,
    /// The client has seen no delivery from the session queue after this one.
    pub last_seen: DeliveryReceipt,
    /// The messages of shared subscriptions that the node has, and the client has not acknowledged.
    pub shared: Vec<(WireTopicDelivery, Option<AckToken>)>,
    /// How many forwarded messages have reached the node.
    pub received: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Credit(ConsumerId, Credit),
    /// For retained messages, and for all that a persistent session gets.
    SessionCredit(Credit),
    Progress(Progress),
    Report(ConnectionReport),
}

/// How much may have been sent in all, since the consumer joined. The last delivery may overshoot the bytes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Credit {
    /// It comes back in each [status](super::ConsumerStatus), which tells an answer to this credit from an older one.
    pub round: u32,
    pub limit: Amount,
}

/// How far a client has got with the messages that were forwarded for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub taken: Amount,
    /// None of this many of the first ones is still to go to another member, should the client be lost.
    pub finished: u64,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeReport {
    /// See [`weir_topics::forwarding_window`].
    pub forwarding_window: u64,
    /// Since the last report.
    pub dropped: Vec<(DropReason, usize)>,
    pub traffic: MqttTraffic,
}

impl NodeReport {
    /// What the next report would be if nothing happened.
    pub(crate) fn without_counts(self) -> Self {
        let traffic = MqttTraffic { queue_subscriptions: self.traffic.queue_subscriptions, ..MqttTraffic::default() };
        Self { dropped: Vec::new(), traffic, ..self }
    }
}
