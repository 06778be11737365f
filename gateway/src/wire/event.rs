//! What the leader sends to a node.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_access::{LoginError, LoginSummary, RightsChange};
use weir_core::{ConsumerReport, LeaseChange, Membership};
use weir_model::{
    AckToken, Delivery, DeliveryOrigin, MemoryLevel, Message, Offset, QueueName, Refusal, Time, UnixTime,
};
use weir_topics::{DeliveryAttributes, OwnedTopicDelivery, RetainedCursor, SubscribeError, TopicDelivery};

use super::{ConnectionId, ConsumerId, ResultRun, SessionClaim};
use crate::operation::{OperationResult, VirtualHostError};
use crate::session_terms::{SessionEnd, SessionRules, StoredSubscription};

#[derive(Serialize, Deserialize)]
pub(crate) enum Downward {
    /// The node has had every answer of earlier leaders. It may send its claims, and then its requests.
    Welcome,
    Report(LeaderReport),
    /// Messages on ordinary topics, under the number by which [later items](SessionEvent::Run) of this frame give them
    /// to subscribers.
    Messages(u32, Arc<[Message]>),
    Connection(ConnectionId, Event),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeaderReport {
    pub memory: MemoryLevel,
    pub rules: SessionRules,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// To the oldest request that has none.
    Answer(Answer),
    /// Whether the client's publishes have to wait for their subscribers or the disk.
    Blocked(bool),
    Deliveries(ConsumerId, Vec<WireDelivery>, ConsumerStatus),
    LeaseChanges(ConsumerId, Vec<LeaseChange>),
    QueueDeleted(ConsumerId),
    /// The exclusive queues that it has gained, and the ids of some that have gone.
    ExclusiveQueues(Vec<(u64, QueueName)>, Vec<u64>),
    Rights(Box<RightsUpdate>),
    ClosedByOperator,
    ReportWanted,
    Session(SessionEvent),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Refused(Refusal),
    LoggedIn(Result<LoginSummary, LoginError>),
    NotEntered(VirtualHostError),
    Operated(OperationResult),
    Published(Published),
    Joined(Box<Joined>),
    SessionOpened(Box<SessionOpened>),
    /// With the cursor of a session that is not on disk, if it is to get retained messages.
    Subscribed(Result<Option<RetainedCursor>, SubscribeError>),
    /// Whether there was such a subscription to ordinary topics.
    Unsubscribed(bool),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Published {
    pub results: Vec<ResultRun>,
    /// The QoS 2 ids in the batch, each with whether it now awaits its release.
    pub ids: Vec<(u16, bool)>,
    /// The bytes at the end of the batch that have had to wait. If there are any, a further answer follows.
    pub left: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Joined {
    pub membership: Membership,
    pub report: ConsumerReport,
    /// By the cluster's time.
    pub joined_at: Time,
    pub read_below: Option<Offset>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SessionOpened {
    pub claim: SessionClaim,
    pub is_present: bool,
    /// Of the deliveries from its session queue, if it is persistent.
    pub origin: Option<Arc<DeliveryOrigin>>,
    /// The missed messages that the client has yet to be told of.
    pub gap: u64,
    /// A resumed session's subscriptions to queues, for the protocol to join again.
    pub queue_subscriptions: Vec<StoredSubscription>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConsumerStatus {
    /// Of the last [credit](super::Credit) that the leader has had.
    pub round: u32,
    pub is_exhausted: bool,
    pub is_finished: bool,
    pub is_active: bool,
    pub consumer_timeout: Option<Duration>,
    pub ack_timeout: Option<Duration>,
    /// It has kept a delivery past the `ack_timeout`.
    pub is_overdue: bool,
    /// For a consumer that fetches.
    pub messages_ready: u64,
    pub read_below: Option<Offset>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RightsUpdate {
    pub change: RightsChange,
    pub login: Option<LoginSummary>,
    pub denied_consumers: Vec<(ConsumerId, Refusal)>,
    pub has_lost_topics: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SessionEvent {
    /// Gives the client the [messages](Downward::Messages) of this number.
    Run {
        messages: u32,
        attributes: DeliveryAttributes,
        age_ms: u64,
    },
    /// Whether runs wait on the leader, and would be lost with it.
    Backlog(bool),
    Overflowed,
    /// A retained message, or one at QoS 0 for a persistent session. It comes under the session's credit.
    FromMemory(WireTopicDelivery),
    /// So does this. It comes with the missed messages that the client is to be told of.
    FromSessionQueue(WireDelivery, u64),
    /// How far a subscription has got with its retained messages, unless it has had all.
    Replay(String, Option<RetainedCursor>),
    /// Another connection waits for the client id.
    Wanted,
    Ended(SessionEnd),
}

/// A [`Delivery`] without what its consumer knows. It has an age, since the nodes share no clock.
#[derive(Serialize, Deserialize)]
pub(crate) struct WireDelivery {
    ack_token: AckToken,
    message: Message,
    stored_at: Time,
    age_ms: u64,
    timestamp: UnixTime,
    count: u32,
    released: u32,
    priority: u8,
    stolen: bool,
    marked: bool,
}

impl WireDelivery {
    pub(crate) fn of(delivery: Delivery, now: Time) -> Self {
        let Delivery { ack_token, message, stored_at, timestamp, count, released, priority, stolen, marked, .. } =
            delivery;
        let age_ms = now.since(delivery.arrived_at).as_millis() as u64;
        Self { ack_token, message, stored_at, age_ms, timestamp, count, released, priority, stolen, marked }
    }

    pub(crate) fn into_delivery(self, origin: Arc<DeliveryOrigin>, now: Time) -> Delivery {
        let Self { ack_token, message, stored_at, age_ms, timestamp, count, released, priority, stolen, marked } = self;
        let arrived_at = now.before(Duration::from_millis(age_ms));
        Delivery {
            origin,
            ack_token,
            message,
            stored_at,
            arrived_at,
            timestamp,
            count,
            released,
            priority,
            stolen,
            marked,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WireTopicDelivery {
    message: Message,
    attributes: DeliveryAttributes,
    age_ms: u64,
}

impl WireTopicDelivery {
    pub(crate) fn of(TopicDelivery { message, attributes, since }: TopicDelivery<'_>, now: Time) -> Self {
        Self { message: message.clone(), attributes: attributes.clone(), age_ms: now.since(since).as_millis() as u64 }
    }

    pub(crate) fn into_delivery(self, now: Time) -> OwnedTopicDelivery {
        let Self { message, attributes, age_ms } = self;
        OwnedTopicDelivery { message, attributes, since: now.before(Duration::from_millis(age_ms)) }
    }
}
