//! What a node remembers of each connection for the next leader.
//!
//! A request changes it only when its answer arrives. So a claim, followed by the requests that have no answer yet,
//! takes the next leader to where the last one was.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use weir_core::MemberClaim;
use weir_model::QueueName;
use weir_topics::{RetainedCursor, SubscriptionTerms};

use super::{Amount, ConsumerId, Entry, JoinTerms, Opening};
use crate::session_terms::SessionRecord;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ConnectionClaim {
    pub opening: Option<Opening>,
    pub entry: Option<Box<Entry>>,
    /// By their ids.
    pub exclusive_queues: BTreeMap<u64, QueueName>,
    pub consumers: BTreeMap<ConsumerId, Box<ConsumerClaim>>,
    pub session: Option<Box<SessionClaim>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConsumerClaim {
    pub terms: JoinTerms,
    pub member: MemberClaim,
    pub credit_is_prefetch: bool,
    /// Once it is cancelled, whether its client has said that it is leaving.
    pub is_leaving: Option<bool>,
    pub received: Amount,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionClaim {
    pub record: SessionRecord,
    pub is_persistent: bool,
    pub tells_gaps: bool,
    /// The ids of QoS 2 publishes that await their release.
    pub unreleased: BTreeSet<u16>,
    /// What has arrived under the session's credit.
    pub received: Amount,

    /// The reader of a persistent session's queue, and the missed messages that its node has heard of.
    pub member: MemberClaim,
    pub missed: u64,

    /// The rest is for a session that is not on disk, apart from its will.
    pub will_key: Option<u64>,
    pub subscriptions: BTreeMap<String, SubscriptionTerms>,
    /// How far each new subscription has got with its retained messages.
    pub replays: BTreeMap<String, RetainedCursor>,
    pub forwarded: Amount,
}
