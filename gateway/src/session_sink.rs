//! Where a persistent session's messages go, in the order in which they were published.

use weir_model::{AckToken, Delivery, DeliveryCredit, Offset};
use weir_topics::{OwnedTopicDelivery, TopicDelivery};

use crate::output::CommitBarrier;

/// A message of a shared subscription that the client had not acknowledged when its connection ended. It has a token if
/// it came from the session queue.
pub type UnackedSharedDelivery = (OwnedTopicDelivery, Option<AckToken>);

/// A client's connection, or the link to the node that has it.
pub trait SessionSink {
    /// How much it can take from the session queue.
    fn credit(&self) -> DeliveryCredit;

    /// Whether it can take the message at this offset in the session queue now.
    fn has_room_for(&self, offset: Offset) -> bool;

    /// Takes a message that did not come through the session queue, unless it has no room.
    fn send_from_memory(&mut self, delivery: TopicDelivery<'_>) -> bool;

    /// Takes a message that it [has room for](Self::has_room_for), or returns false to drop it. If it tells the client
    /// that it has `missed` messages, it sets that to 0. `barrier` commits once the delivery is durable.
    fn send_from_session_queue(
        &mut self,
        delivery: (&Delivery, &OwnedTopicDelivery),
        missed: &mut u64,
        barrier: CommitBarrier,
    ) -> bool;
}
