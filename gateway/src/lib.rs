//! The layer between the protocols and the rest of the broker. It holds no socket and reads no clock.
//!
//! A protocol implements [`ProtocolConnection`], and gives each connection a [`Gateway`] from its [`Backend`]. The
//! gateway resolves addresses, checks rights and routes, so a protocol only translates:
//!
//! - A [`Publisher`] gathers publishes into batches, and later gives a [`Confirm`] for each.
//! - A [`Consumer`] turns credit into deliveries, and takes their settlements.
//! - A request, such as a declaration, returns a [`PendingAnswer`].
//! - A [`ConnectedSession`] has the subscriptions, queued messages and will of an MQTT client id.
//!
//! On a single node these call the [`BrokerServices`] directly. In a cluster they send requests over the node's
//! [`Uplink`], and the leader's [`LinkServer`] makes the same calls for them. So any answer may come later, and the
//! connection's waker is then woken.

mod backend;
mod connection;
mod consumer;
mod exclusive;
mod input;
mod link_server;
mod operation;
mod output;
mod pending;
mod protocol;
mod publish;
mod publish_terms;
mod report;
mod round_robin;
mod services;
mod session_sink;
mod session_terms;
mod sessions;
mod topology;
mod uplink;
mod wire;

pub use weir_access::{Credentials, LoginCheck, LoginError, Principal, RemoteClient, RightsChange};
pub use weir_core::{ConsumerReport, DeclaredQueue, StorageError, Worker, WorkerProgress};
pub use weir_exchanges::{Binding, BindingDestination, ExchangeKind, ExchangeSpec, StoredBinding};
pub use weir_topics::{
    DEFAULT_RETAINED_BYTES, DropReason, FanOutPolicy, LagGauge, OwnedTopicDelivery, PublishMode, Qos, SubscribeError,
    SubscriberLag, SubscriberOverflow, SubscriptionTerms, TopicDelivery, TopicStats, split_share,
};

pub use self::backend::{Backend, LinkedClient};
pub use self::connection::Gateway;
pub use self::consumer::{ConsumePermit, Consumer};
pub use self::input::{DeferredInput, max_unfinished_bytes};
pub use self::link_server::{
    ConnectionDirectory, LeaseStatus, LinkHost, LinkServer, ListedConnection, SessionDirectory, SessionGrant,
    SessionLease,
};
pub use self::operation::VirtualHostError;
pub use self::output::{CommitBarrier, Output};
pub use self::pending::PendingAnswer;
pub use self::protocol::{
    ACK_TIMED_OUT, BROKER_STOPPING, CLOSED_BY_OPERATOR, ClientIdentity, ConnectionStatus, NO_LEADER,
    ProtocolConnection, RABBITMQ_VERSION, SERVER_PROPERTIES,
};
pub use self::publish::Publisher;
pub use self::publish_terms::{Address, Backpressure, Confirm, Publish, PublishResult};
pub use self::report::{ChannelReport, ConnectionReport};
pub use self::round_robin::RoundRobin;
pub use self::services::BrokerServices;
pub use self::session_sink::{SessionSink, UnackedSharedDelivery};
pub use self::session_terms::{
    MqttTraffic, RetainHandling, SessionEnd, SessionRecord, SessionRules, StoredSubscription, Will,
};
pub use self::sessions::{
    BRIDGE_PREFIX, BridgeRecord, ClientSession, ConnectedSession, PublishingSession, SessionPublisher, SessionStore,
    is_queue_filter, is_reassignable, label, user_suffix,
};
pub use self::uplink::Uplink;
pub use self::wire::{LinkEpoch, LinkPort, LinkTimeouts};
