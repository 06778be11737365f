//! The layer between the protocols and the rest of the broker. It holds no socket and reads no clock.
//!
//! A protocol implements [`ProtocolConnection`], and gives each connection a [`Gateway`] from the broker's
//! [`BrokerServices`]. The gateway resolves addresses, checks rights and routes, so a protocol only translates:
//!
//! - A [`Publisher`] gathers publishes into batches, and later gives a [`Confirm`] for each.
//! - A [`Consumer`] turns credit into deliveries, and takes their settlements.
//! - A request, such as a declaration, returns a [`PendingAnswer`].
//! - A [`ClientSession`] keeps the subscriptions, queued messages and will of an MQTT client id.
//!
//! Any answer may come later, since it crosses an [`AnswerLink`]. The connection's waker is then woken.

mod connection;
mod consumer;
mod input;
mod link;
mod output;
mod pending;
mod protocol;
mod publish;
mod report;
mod round_robin;
mod services;
mod sessions;
mod topology;

pub use weir_access::{ConsumePermit, Credentials, LoginCheck, LoginError, Principal, RemoteClient, RightsChange};
pub use weir_core::{ConsumerReport, DeclaredQueue, StorageError, Worker, WorkerProgress};
pub use weir_exchanges::{Binding, BindingDestination, BindingRef, ExchangeKind, ExchangeSpec};
pub use weir_topics::{
    DEFAULT_RETAINED_BYTES, DropReason, FanOutPolicy, LagGauge, OwnedTopicDelivery, PublishMode, Qos, SubscribeError,
    SubscriberLag, SubscriberOverflow, SubscriptionTerms, TopicDelivery, TopicStats, split_share,
};

pub use self::connection::{Gateway, VirtualHostError};
pub use self::consumer::Consumer;
pub use self::input::{DeferredInput, max_unfinished_bytes};
pub use self::link::{AnswerArrival, AnswerLink, LocalLink};
pub use self::output::{CommitBarrier, Output};
pub use self::pending::PendingAnswer;
pub use self::protocol::{
    ACK_TIMED_OUT, CLOSED_BY_OPERATOR, ClientIdentity, ConnectionStatus, ProtocolConnection, RABBITMQ_VERSION,
    SERVER_PROPERTIES,
};
pub use self::publish::{Address, Backpressure, Confirm, Publish, PublishResult, Publisher};
pub use self::report::{ChannelReport, ConnectionReport};
pub use self::round_robin::RoundRobin;
pub use self::services::BrokerServices;
pub use self::sessions::{
    BRIDGE_PREFIX, BridgeRecord, ClientSession, RetainHandling, SessionPublisher, SessionRecord, SessionStore,
    StoredSubscription, UnackedSharedDelivery, Will, is_queue_filter, is_reassignable, label, user_suffix,
};
