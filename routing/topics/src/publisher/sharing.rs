//! Giving a message to one member of a shared subscription.

use std::cell::LazyCell;
use std::{iter, mem};

use weir_core::{QueuePublisher, QueueRef};
use weir_model::{Message, Time};

use super::{FanOutPolicy, PublishMode, TopicPublisher};
use crate::buffer::{EnqueueResult, SubscriberReadiness};
use crate::run::{MessageRun, weight};
use crate::share::{ChosenMember, SharedSubscription};
use crate::{DropReason, SubscriptionTerms, TopicDelivery};

impl TopicPublisher {
    /// Gives what came through a shared subscription to another member, as part of the last publish in `queues`, and
    /// says whether there was one. Only members that are connected and have room count, unless it `may_wait`. Nobody
    /// takes a message that has expired.
    pub fn hand_over(
        &mut self,
        offer: TopicDelivery<'_>,
        may_wait: bool,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> bool {
        let share = offer.attributes.share.as_ref().and_then(|name| self.topics.0.tree.read().share(name));
        let has_expired = offer.time_left(now).is_some_and(|left| left.is_zero());
        share.is_some_and(|share| !has_expired && self.offer_to(&share, offer, may_wait, queues, now).is_ok())
    }

    pub(super) fn offer_to_shares(&mut self, message: &Message, queues: &mut QueuePublisher<()>, now: Time) {
        let PublishMode { qos, retain, fan_out } = self.mode;
        let offer = TopicDelivery { message, attributes: &SubscriptionTerms::from(qos).attributes(retain), since: now };
        let shares = mem::take(&mut self.matches.shares);
        for share in &shares {
            let is_included = fan_out != FanOutPolicy::OnlyStored || share.lock().have_only_session_queues(qos);
            if is_included && let Err(reason) = self.offer_to(share, offer, true, queues, now) {
                self.topics.count_dropped(reason, 1);
            }
        }
        self.matches.shares = shares;
    }

    /// It goes into the member's buffer at once, so that another can be picked if that one has just left.
    fn offer_to(
        &mut self,
        share: &SharedSubscription,
        offer: TopicDelivery<'_>,
        may_wait: bool,
        queues: &mut QueuePublisher<()>,
        now: Time,
    ) -> Result<(), DropReason> {
        let (queued, mut reason) = (LazyCell::new(|| offer.to_queued_message(now)), DropReason::Disconnected);
        loop {
            let backlog = |session_queue: &QueueRef| queues.backlog(session_queue, &queued, now);
            let mut members = share.lock();
            let published = (offer.message.key(), offer.attributes.qos);
            let Some(member) = members.choose(&self.topics.0.buffers, published, backlog, now) else { break };
            members.last_picked = member.route.to;
            drop(members);
            let ChosenMember { route, readiness, buffer } = member;
            if !may_wait && readiness >= SubscriberReadiness::Away {
                break;
            }
            let attributes = route.attributes.narrowed(offer.attributes.qos, offer.attributes.retain);
            // What the member gets through its other subscriptions must stay ahead.
            if self.matches.routes.binary_search_by_key(&route.to, |it| it.to).is_ok() {
                self.end_run(queues, now);
            }
            if let Some(session_queue) = route.session_queue(attributes.qos) {
                queues.also_store_in(
                    TopicDelivery { attributes: &attributes, ..offer }.to_queued_message(now),
                    session_queue,
                );
                if buffer.is_some() {
                    self.audience.note_keeps_up(route.to);
                }
                return Ok(());
            }
            let Some(buffer) = buffer else { break };
            let (messages, bytes) = ([offer.message.clone()].into(), weight(offer.message));
            let run = MessageRun { messages, bytes, attributes, since: offer.since };
            let Some(run) = self.defer_behind_copies(&route, run, queues, now) else { return Ok(()) };
            if self.batch.has_runs_for(route.to) {
                self.fill_buffers(now);
            }
            match buffer.add(iter::once(&run), None, self.topics.room(now), now) {
                EnqueueResult::KeepsUp => self.audience.note_keeps_up(route.to),
                EnqueueResult::Behind => self.audience.note_behind(&buffer, bytes),
                // The buffer is closed by now, so it is not picked again.
                EnqueueResult::Rejected(why) => {
                    reason = why;
                    continue;
                }
            }
            return Ok(());
        }
        Err(reason)
    }
}
