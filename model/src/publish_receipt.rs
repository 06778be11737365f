//! What a publisher is told about a publish that a queue has accepted.

use serde::{Deserialize, Serialize};

use crate::{Offset, QueueName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublishReceipt {
    Stored {
        queue: QueueName,
        offset: Offset,
    },
    /// It repeats a `dedup-id`. The offset is that of the original, if the queue knows it.
    Repeat {
        queue: QueueName,
        offset: Option<Offset>,
    },
    Cancelled(CancelOutcome),
}

/// A cancel has stopped `count` messages before any group started them. For `too_late` others, one had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CancelOutcome {
    pub count: u64,
    pub too_late: u64,
}

impl PublishReceipt {
    pub fn message_id(&self) -> Option<String> {
        match self {
            Self::Stored { queue, offset } => Some(queue.message_id(*offset)),
            Self::Repeat { queue, offset } => offset.map(|offset| queue.message_id(offset)),
            Self::Cancelled(_) => None,
        }
    }
}
