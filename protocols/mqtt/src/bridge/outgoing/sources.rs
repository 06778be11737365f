//! Where a bridge's messages come from: its backlog, and its consumer groups in the queues that go out.

use std::collections::VecDeque;
use std::time::Duration;

use weir_gateway::{CommitBarrier, Consumer, Gateway, OwnedTopicDelivery};
use weir_model::{AckSupport, BridgeSettings, Delivery, DeliveryCredit, LeaveReason, Outcome, Time};

use crate::bridge::remote::LinkContext;

/// The messages in flight stay in memory, to be set aside or sent again.
const MAX_HELD_BYTES: usize = 32 << 20;
/// The keep-alive ends a dead connection, and a job must not fail while it waits for room at the other broker.
const LEASE: Duration = Duration::from_hours(365 * 24);

/// A delivery that the bridge has yet to settle.
pub(super) struct HeldMessage {
    pub delivery: Delivery,
    /// For a job, the index of its route.
    pub route: Option<usize>,
    source: usize,
}

impl HeldMessage {
    pub(super) fn is_from_backlog(&self) -> bool {
        self.route.is_none()
    }
}

pub(super) struct MessageSources {
    sources: Vec<MessageSource>,
    /// Each source has its own part of the window, so that what it must send again goes out at once after a reconnect.
    share: usize,
    held_bytes: usize,
    /// The source that is polled first, which may take all the room for bytes.
    turn: usize,
}

struct MessageSource {
    /// With the index of its route. None for the backlog, whose consumer is the session's.
    member: Option<(usize, Consumer)>,
    held: usize,
}

/// Joins the bridge's group in each queue that goes out. Each member comes with the index of its route.
pub(in crate::bridge) fn join_queues(
    settings: &BridgeSettings,
    gateway: &Gateway,
    now: Time,
) -> Result<Vec<(usize, Consumer)>, String> {
    let routes = settings.outgoing.iter().enumerate().filter(|(_, route)| route.is_from_queue());
    let members = routes.map(|(index, route)| {
        let joined = gateway.subscription(route.source_filter(), AckSupport::Settlement).and_then(|mut request| {
            request.options.group = Some(route.group_in(&settings.name).to_owned());
            (request.options.prefetch, request.options.visibility_timeout) = (Some(u16::MAX), Some(LEASE));
            gateway.subscribe(request, now).into_parts().0
        });
        joined
            .map(|member| (index, member))
            .map_err(|refusal| format!("cannot consume {:?}: {refusal}", route.source_filter()))
    });
    members.collect()
}

impl MessageSources {
    pub(super) fn open(context: &LinkContext, now: Time) -> Result<Self, String> {
        let members = join_queues(&context.settings, &context.cx.gateway, now)?.into_iter().map(Some);
        let sources = Vec::from_iter(members.chain([None]).map(|member| MessageSource { member, held: 0 }));
        Ok(Self { share: (context.remote.window / sources.len()).max(1), sources, held_bytes: 0, turn: 0 })
    }

    /// Sends the settlements so far, and appends up to `room_bytes` of messages. The barrier covers both.
    pub(super) fn poll(
        &mut self,
        context: &mut LinkContext,
        room_bytes: usize,
        waiting: &mut VecDeque<HeldMessage>,
        now: Time,
    ) -> Result<CommitBarrier, String> {
        let (mut barrier, mut deliveries, count) = (CommitBarrier::default(), Vec::new(), self.sources.len());
        self.turn = (self.turn + 1) % count;
        for index in (self.turn..count).chain(0..self.turn) {
            let source = &mut self.sources[index];
            let bytes = room_bytes.min(MAX_HELD_BYTES.saturating_sub(self.held_bytes));
            let credit = DeliveryCredit { messages: self.share - source.held, bytes };
            let (route, consumer) = (source.member.as_ref().map(|(route, _)| *route), source.consumer(context));
            consumer.poll(now, credit, &mut deliveries);
            barrier = barrier.max(consumer.barrier());
            if consumer.is_deleted() {
                return Err("a queue that goes out was deleted".into());
            }
            for delivery in deliveries.drain(..) {
                let is_superseded = route.is_none() && {
                    let owned = OwnedTopicDelivery::from_session_queue(&delivery);
                    !context.session.is_to_be_sent(&delivery, owned.as_delivery(), now) && !delivery.is_marked()
                };
                if is_superseded {
                    source.consumer(context).settle(delivery.ack_token(), Outcome::Ack);
                    context.cx.gateway.waker().wake_by_ref();
                } else {
                    (source.held, self.held_bytes) = (source.held + 1, self.held_bytes + delivery.message().size());
                    waiting.push_back(HeldMessage { delivery, route, source: index });
                }
            }
        }
        // This moves retained messages into the backlog. Nothing waits in memory, since the backlog takes every QoS.
        _ = context.session.poll_topics(now, |_| false);
        Ok(barrier)
    }

    pub(super) fn settle(&mut self, context: &mut LinkContext, message: &HeldMessage, outcome: Outcome) {
        let source = &mut self.sources[message.source];
        source.consumer(context).settle(message.delivery.ack_token(), outcome);
        (source.held, self.held_bytes) = (source.held - 1, self.held_bytes - message.delivery.message().size());
    }

    /// Notes durably that the other broker has a message at QoS 2.
    pub(super) fn mark(&mut self, context: &mut LinkContext, message: &HeldMessage) {
        self.sources[message.source].consumer(context).mark(message.delivery.ack_token());
    }

    /// No job is to blame when a bridge's connection ends.
    pub(super) fn close(self, now: Time) {
        let members = self.sources.into_iter().filter_map(|source| source.member);
        members.for_each(|(_, member)| member.close(now, LeaveReason::BrokerStopping));
    }
}

impl MessageSource {
    fn consumer<'a>(&'a mut self, context: &'a mut LinkContext) -> &'a mut Consumer {
        match &mut self.member {
            Some((_, member)) => member,
            None => context.session.session_queue().expect("a link's session is persistent and attached"),
        }
    }
}
