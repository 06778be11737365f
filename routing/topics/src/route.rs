//! How a matching message reaches one subscriber.

use weir_core::QueueRef;

use crate::delivery::DeliveryAttributes;
use crate::subscription::{Qos, SubscriberId, SubscriptionTerms};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SubscriberRoute {
    pub to: SubscriberId,
    /// The most that a message on this route can have.
    pub attributes: DeliveryAttributes,
    pub no_local: bool,
    session_queue: Option<QueueRef>,
}

impl SubscriberRoute {
    pub(crate) fn new(to: SubscriberId, terms: SubscriptionTerms, session_queue: Option<QueueRef>) -> Self {
        Self { to, attributes: terms.attributes(terms.retain_as_published), no_local: terms.no_local, session_queue }
    }

    /// The subscriber's session queue, whether or not this route leads to it.
    pub(crate) fn own_queue(&self) -> Option<&QueueRef> {
        self.session_queue.as_ref()
    }

    /// Where a message published at `qos` is stored for this subscriber, if it is.
    pub(crate) fn session_queue(&self, qos: Qos) -> Option<&QueueRef> {
        self.session_queue.as_ref().filter(|_| qos.min(self.attributes.qos) > Qos::AtMostOnce)
    }
}
