//! The protocol of the link between a node and the leader of its cluster. All types here are wire formats, and those in
//! [`Downward`] are logged too: add variants only at the end, and change none.

mod claim;
mod event;
mod frames;
mod port;
mod publish;
mod request;
mod results;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::claim::{ConnectionClaim, ConsumerClaim, SessionClaim};
pub(crate) use self::event::{
    Answer, ConsumerStatus, Downward, Event, Joined, LeaderReport, Published, RightsUpdate, SessionEvent,
    SessionOpened, WireDelivery, WireTopicDelivery,
};
pub use self::frames::LinkEpoch;
pub(crate) use self::frames::{Frame, FrameStream, Hello, decode_items, encode_item};
pub use self::port::LinkPort;
pub(crate) use self::port::PortEnd;
pub(crate) use self::publish::{BatchItem, PublishKind, WirePublish};
pub(crate) use self::request::{
    Credit, Detachment, Entry, JoinTerms, MemberRequest, NodeReport, Notice, Opening, Progress, Request,
    SessionRequest, Settlement, Upward,
};
pub(crate) use self::results::{ResultRun, from_runs, into_runs};

/// A node's number for one of its clients' connections.
pub(crate) type ConnectionId = u64;
/// A connection's number for one of its consumers.
pub(crate) type ConsumerId = u64;

/// A count of messages and of their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

impl Amount {
    pub(crate) fn add(&mut self, messages: usize, bytes: usize) {
        self.messages = self.messages.saturating_add(messages as u64);
        self.bytes = self.bytes.saturating_add(bytes as u64);
    }

    pub(crate) fn within(self, limit: Self) -> Self {
        Self { messages: self.messages.min(limit.messages), bytes: self.bytes.min(limit.bytes) }
    }

    /// How much more this is than `other`, if it is more.
    pub(crate) fn beyond(self, other: Self) -> Self {
        Self { messages: self.messages.saturating_sub(other.messages), bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

/// How long each end of a link waits for the other.
#[derive(Clone, Copy, Debug)]
pub struct LinkTimeouts {
    pub(crate) heartbeat: Duration,
    /// For a node to connect again, after an election or when its connection has closed.
    pub(crate) reconnect: Duration,
    /// For anything to arrive on a connection that is open.
    pub(crate) silence: Duration,
    /// For a leader. The node then closes its clients.
    pub(crate) give_up: Duration,
}

impl LinkTimeouts {
    pub fn for_election_timeout(timeout: Duration) -> Self {
        Self { heartbeat: timeout / 8, reconnect: timeout, silence: timeout * 4, give_up: timeout * 12 }
    }
}
