//! A full disk, which must not let an absent or slow session refuse a publish that others want.

use std::cell::LazyCell;

use weir_core::{QueuePublisher, QueueRef};
use weir_model::Time;

use super::{TopicPublish, TopicPublisher};
use crate::DeliveryAttributes;
use crate::room::BACKLOG_BYTES;
use crate::route::SubscriberRoute;

impl TopicPublisher {
    /// For a caller that tries again once the disk has room, so that no session need miss what it publishes.
    #[must_use]
    pub fn waiting_for_disk(self) -> Self {
        Self { waits_for_disk: true, ..self }
    }

    /// Has the sessions miss a publish of the open run if the disk has no room for it, somebody can take it without the
    /// disk, and every one of them is absent or behind. Says whether they do.
    #[inline]
    pub(super) fn skip_backlogs_if_full(
        &self,
        publish: &TopicPublish<'_>,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> bool {
        let may_need_disk = self.queued_copies > 0 || !self.matches.shares.is_empty();
        let skips = may_need_disk && queues.can_only_skip_backlogs() && self.is_for_others(publish, queues, now);
        if skips {
            queues.skip_backlogs();
        }
        skips
    }

    #[cold]
    fn is_for_others(&self, publish: &TopicPublish<'_>, queues: &mut QueuePublisher<()>, now: Time) -> bool {
        let (topics, qos) = (&*self.topics.0, publish.mode.qos);
        if self.waits_for_disk || queues.refusal().is_some() || !topics.engine.backlogs_drop_oldest() {
            return false;
        }
        // On a full disk, only a transient queue can have stored it.
        let mut is_wanted = queues.last_is_stored();
        let message = LazyCell::new(|| DeliveryAttributes::default().attach(publish.topic, publish.content));
        let mut backlog = |session_queue: &QueueRef| queues.backlog(session_queue, &message, now);
        let members = self
            .matches
            .shares
            .iter()
            .map(|it| it.lock().choose(&topics.buffers, (publish.topic, qos), &mut backlog, now));
        let members: Vec<SubscriberRoute> = members.flatten().map(|member| member.route).collect();
        for route in self.matches.routes.iter().chain(&members) {
            let is_connected = topics.buffers.read().contains_key(&route.to);
            let mut keeps_up = |it: &QueueRef| backlog(it).bytes <= (BACKLOG_BYTES + message.size()) as u64;
            match route.session_queue(qos) {
                Some(session_queue) if is_connected && keeps_up(session_queue) => return false,
                Some(_) => {}
                None => is_wanted |= is_connected,
            }
        }
        is_wanted
    }
}
