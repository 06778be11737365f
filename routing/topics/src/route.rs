//! How a matching message reaches one subscriber.

use std::fmt;
use std::sync::Arc;

use weir_core::QueueRef;

use crate::delivery::DeliveryAttributes;
use crate::subscription::{Qos, SubscriberId, SubscriptionTerms};

/// Decides, message by message, what a subscriber gets of a subscription. Its answers may change at any time.
pub trait ReceiveCheck: Send + Sync {
    /// `share` is the name of a shared subscription. It is called under locks, so it must be quick.
    fn allows(&self, share: Option<&str>, topic: &str) -> bool;
}

#[derive(Clone)]
pub(crate) struct SharedCheck(pub Arc<dyn ReceiveCheck>);

/// The queue through which a persistent subscriber gets its messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SessionQueue {
    pub queue: QueueRef,
    /// Messages at a lower QoS go through memory instead.
    pub from_qos: Qos,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SubscriberRoute {
    pub to: SubscriberId,
    /// The most that a message on this route can have.
    pub attributes: DeliveryAttributes,
    pub no_local: bool,
    pub check: Option<SharedCheck>,
    session_queue: Option<SessionQueue>,
}

impl SubscriberRoute {
    pub(crate) fn new(to: SubscriberId, terms: SubscriptionTerms, session_queue: Option<SessionQueue>) -> Self {
        let attributes = terms.attributes(terms.retain_as_published);
        Self { to, attributes, no_local: terms.no_local, check: None, session_queue }
    }

    pub(crate) fn takes(&self, topic: &str) -> bool {
        self.check.as_ref().is_none_or(|check| check.0.allows(self.attributes.share_name(), topic))
    }

    /// The subscriber's session queue, whether or not this route leads to it.
    pub(crate) fn own_queue(&self) -> Option<&QueueRef> {
        self.session_queue.as_ref().map(|it| &it.queue)
    }

    /// Where a message published at `qos` is stored for this subscriber, if it is.
    pub(crate) fn session_queue(&self, qos: Qos) -> Option<&QueueRef> {
        self.session_queue.as_ref().filter(|it| qos.min(self.attributes.qos) >= it.from_qos).map(|it| &it.queue)
    }
}

impl PartialEq for SharedCheck {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedCheck {}

impl fmt::Debug for SharedCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedCheck")
    }
}
