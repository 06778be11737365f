//! What an MQTT client asks of its session, as it is stored and as it passes between nodes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::Time;
use weir_topics::{Qos, SubscriptionTerms};

/// The part of a session that changes only when its client comes or goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionRecord {
    /// It may end in a [`user_suffix`](crate::user_suffix).
    pub client_id: String,
    pub id_assigned: bool,
    /// `u32::MAX` is never.
    pub expiry_secs: u32,
    /// None while the client is connected.
    pub left_at: Option<Time>,
    pub will: Option<Box<Will>>,
    /// The stored name of the user who connected last, and who alone may have the session. None for an anonymous
    /// client. On disk, a name follows the rest of the entry.
    #[serde(skip)]
    pub owner: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSubscription {
    pub filter: String,
    pub terms: SubscriptionTerms,
    /// For a queue, the properties of its SUBSCRIBE.
    pub options: Vec<u8>,
}

/// A disk format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Will {
    pub topic: String,
    pub qos: Qos,
    pub retain: bool,
    pub delay: Duration,
    /// Those of a message in [`PropertyFormat::Mqtt`].
    pub properties: Vec<u8>,
    pub payload: Vec<u8>,
}

/// When a subscription to ordinary topics is sent the retained messages that match it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetainHandling {
    Always,
    IfNew,
    Never,
}

/// Why a connection no longer has its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionEnd {
    TakenOver,
    /// By an operator.
    Deleted,
}

/// What the leader of a cluster decides for the MQTT clients of every node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionRules {
    /// The longest Session Expiry Interval. `u32::MAX` is for ever.
    pub max_expiry_secs: u32,
    /// Those of the broker's bridges, by which a message that comes back is known.
    pub bridge_ids: Vec<u64>,
}

/// What a node's MQTT clients have done since its last report to the leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MqttTraffic {
    /// Packets, publishes and bytes.
    pub received: [u64; 3],
    pub sent: [u64; 3],
    /// How many there are at present.
    pub queue_subscriptions: u64,
}
