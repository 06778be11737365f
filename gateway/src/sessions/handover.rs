//! Reassigns a message of a shared subscription to another member, when its subscriber has gone.

use std::task::Waker;

use weir_model::{Protocol, Time};
use weir_topics::{Qos, TopicDelivery};

use super::SessionStore;
use crate::connection::Gateway;
use crate::publish::PublishRouter;

/// Whether a message that has been sent may still go to another subscriber. At QoS 2 it may not.
pub fn is_reassignable(topic_delivery: TopicDelivery<'_>) -> bool {
    topic_delivery.attributes.is_shared() && topic_delivery.attributes.qos == Qos::AtLeastOnce
}

/// Where the message is.
#[derive(Clone, Copy)]
pub(super) enum HandoverSource {
    /// The message is durable there, so it moves only to a member that can take it now.
    SessionQueue,
    Memory,
    /// The session queue of a session that has ended, which frees as much of the disk as it takes.
    EndedSessionQueue,
}

impl SessionStore {
    /// A router with no rights, which [handing over](PublishRouter::hand_over) does not need.
    pub(super) fn handover_router(&self, client: &str, waker: &Waker) -> PublishRouter {
        let gateway = Gateway::new(&self.backend, Protocol::Mqtt, client.into(), waker.clone());
        PublishRouter::new(&gateway, self.topics().publisher(waker.clone()))
    }
}

impl PublishRouter {
    /// Says whether another member has it now. Its publisher has its ack, so if nobody has room, a session queue
    /// takes it past its limit.
    pub(super) fn hand_over(&mut self, topic_delivery: TopicDelivery<'_>, from: HandoverSource, now: Time) -> bool {
        self.queues.push_result(Ok(()), ());
        let (may_wait, ignores_limits) = match from {
            HandoverSource::SessionQueue => (false, false),
            HandoverSource::Memory => (true, self.engine.has_disk_space()),
            HandoverSource::EndedSessionQueue => (true, true),
        };
        if ignores_limits {
            self.queues.exempt_from_limits();
        }
        let found = self.exchanges.topics.hand_over(topic_delivery, may_wait, &mut self.queues, now);
        self.flush(now).1.all(|((), result)| result.is_ok()) && found
    }
}
