//! A channel's consumers, those behind `basic.get` included.

use std::collections::{BTreeMap, VecDeque};

use weir_gateway::{ChannelReport, Consumer, Output, PendingAnswer, RoundRobin};
use weir_model::{
    AckSupport, ConsumerOptions, Delivery, DeliveryCredit, JoinRequest, LeaveReason, Outcome, QueueSource, QuotedText,
    StreamFilter, Time,
};

use super::tags::{ConsumerId, DeliveryTags, UnsettledDelivery};
use super::{deliver, reply_to};
use crate::context::ConnectionContext;
use crate::convert;
use crate::wire::exception::{ReplyCode, Result};
use crate::wire::method::{DeliveryMethod, Settle};
use crate::wire::reply;
use crate::wire::request::Consume;

/// A fetcher is kept for the next `basic.get`, since joining and leaving a group are written to the log.
const KEPT_FETCHERS: usize = 16;
const NO_ROOM: DeliveryCredit = DeliveryCredit { messages: 0, bytes: 0 };

pub(super) struct ChannelConsumer {
    id: ConsumerId,
    role: ConsumerRole,
    acknowledges: bool,
    /// Its share of the channel's prefetch. What `basic.get` fetches takes none.
    prefetched: usize,
    consumer: Consumer,
}

#[derive(PartialEq)]
enum ConsumerRole {
    Consumer {
        tag: String,
    },
    Fetcher(QueueSource),
    /// It stays a member until its deliveries are settled.
    Cancelled,
}

impl ChannelConsumer {
    /// Returns the consumer, which must be told to stop.
    fn end(&mut self) -> &mut Consumer {
        self.role = ConsumerRole::Cancelled;
        &mut self.consumer
    }

    fn to_unsettled(&self, delivery: &Delivery) -> Option<UnsettledDelivery> {
        self.acknowledges.then(|| (self.id, delivery.ack_token()))
    }
}

#[derive(Default)]
pub(super) struct ChannelConsumers {
    channel: u16,
    members: BTreeMap<ConsumerId, ChannelConsumer>,
    turns: RoundRobin<ConsumerId>,
    last_id: ConsumerId,
    pub tags: DeliveryTags,
    /// Settlements, each with the number of the publish that it waits for.
    held_back: VecDeque<(u64, UnsettledDelivery, Outcome)>,
    /// `basic.qos`: the limit of each consumer that starts from now on.
    consumer_prefetch: Option<u16>,
    /// `basic.qos` with `global`: the limit of all together.
    channel_prefetch: Option<u16>,
    /// The fetcher whose `basic.get` is not answered yet.
    fetching: Option<ConsumerId>,
    /// The consumer of direct replies, and its queue.
    replies: Option<(ConsumerId, String)>,
}

impl ChannelConsumers {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn reply_queue(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, queue)| queue.as_str())
    }

    pub(super) fn set_qos(&mut self, prefetch_count: u16, global: bool) {
        let limit = Some(prefetch_count).filter(|&count| count > 0);
        if global {
            self.channel_prefetch = limit;
        } else {
            // As on RabbitMQ, this also ends the channel's limit.
            (self.consumer_prefetch, self.channel_prefetch) = (limit, None);
        }
    }

    /// Takes a `basic.consume`. Give what it returns to [`add`](Self::add).
    pub(super) fn subscribe(
        &mut self,
        request: Consume<'_>,
        cx: &ConnectionContext,
    ) -> Result<PendingAnswer<ChannelConsumer>> {
        let (tag, acknowledges) = (self.assign_tag(request.consumer_tag)?, !request.no_ack);
        let mut options = ConsumerOptions::parse(request.arguments.values())?;
        let argument = |name| request.arguments.get(name).map(convert::read_item);
        options.stream_filter =
            StreamFilter::parse(argument("x-stream-filter"), argument("x-stream-match-unfiltered"))?;
        // A channel's limit is a prefetch that the client asked for. It can change, so the channel applies it itself.
        let prefetch = self.consumer_prefetch.or(self.channel_prefetch.map(|_| u16::MAX));
        let (queue, declared) = match request.queue {
            reply_to::PSEUDO_QUEUE => self.open_replies(acknowledges, cx)?,
            queue => (queue, PendingAnswer::ready(Ok(()))),
        };
        let mut subscription = subscription(queue, acknowledges, cx)?;
        (subscription.options, subscription.exclusive) = (options, request.exclusive);
        subscription.prefetch = prefetch.filter(|_| acknowledges);
        Ok(declared.and(self.join(subscription, ConsumerRole::Consumer { tag }, cx)))
    }

    /// Asks the gateway for the consumer that is to have the latest id.
    fn join(
        &self,
        subscription: JoinRequest<'_>,
        role: ConsumerRole,
        cx: &ConnectionContext,
    ) -> PendingAnswer<ChannelConsumer> {
        let (id, acknowledges) = (self.last_id, subscription.ack_support == AckSupport::Settlement);
        let joined = cx.gateway.subscribe(subscription, cx.now);
        joined.map(move |consumer| ChannelConsumer { id, role, acknowledges, prefetched: 0, consumer })
    }

    /// Returns a consumer's tag. A fetcher has none, and takes on the waiting `basic.get`.
    pub(super) fn add(&mut self, member: ChannelConsumer, now: Time) -> Option<String> {
        let tag = if let ConsumerRole::Consumer { tag } = &member.role { Some(tag.clone()) } else { None };
        if tag.is_none() {
            let fetchers = self.members.values_mut().filter(|it| matches!(it.role, ConsumerRole::Fetcher(_)));
            fetchers.rev().skip(KEPT_FETCHERS - 1).for_each(|older| older.end().retire(now));
            self.fetching = Some(member.id);
        }
        self.members.insert(member.id, member);
        tag
    }

    fn open_replies(&mut self, acknowledges: bool, cx: &ConnectionContext) -> Result<(&str, PendingAnswer<()>)> {
        if acknowledges {
            Err(ReplyCode::PreconditionFailed.because("reply consumer cannot acknowledge"))
        } else if self.replies.is_some() {
            Err(ReplyCode::PreconditionFailed.because("reply consumer already set"))
        } else {
            let (queue, declared) = reply_to::open(&cx.gateway, cx.now);
            Ok((&self.replies.insert((self.last_id, queue)).1, declared))
        }
    }

    /// Moves on to a new id, and returns the tag to go with it: `requested`, or a made-up one if that is empty.
    fn assign_tag(&mut self, requested: &str) -> Result<String> {
        loop {
            self.last_id += 1;
            let tag = if requested.is_empty() {
                format!("amq.ctag-{}.{}", self.channel, self.last_id)
            } else {
                requested.into()
            };
            if self.tagged(&tag).is_none() {
                return Ok(tag);
            } else if !requested.is_empty() {
                let tag = QuotedText::from(requested);
                return Err(ReplyCode::NotAllowed.because(format_args!("attempt to reuse consumer tag {tag}")));
            }
        }
    }

    /// An unknown tag is no error.
    pub(super) fn cancel(&mut self, tag: &str, now: Time) {
        let Some(member) = self.tagged(tag) else { return };
        member.end().cancel(now);
        let id = member.id;
        self.replies.take_if(|(consumer, _)| *consumer == id);
    }

    fn tagged(&mut self, wanted: &str) -> Option<&mut ChannelConsumer> {
        self.members.values_mut().find(|member| matches!(&member.role, ConsumerRole::Consumer { tag } if tag == wanted))
    }

    /// Takes a `basic.get`, which [`finish_fetch`](Self::finish_fetch) answers. If that needs a new fetcher, give what
    /// this returns to [`add`](Self::add) first.
    pub(super) fn begin_fetch(
        &mut self,
        queue: &str,
        no_ack: bool,
        cx: &ConnectionContext,
    ) -> Result<Option<PendingAnswer<ChannelConsumer>>> {
        let mut subscription = subscription(queue, !no_ack, cx)?;
        subscription.fetches = true;
        let (role, acknowledges) = (ConsumerRole::Fetcher(subscription.source.clone()), !no_ack);
        let serves =
            |it: &&ChannelConsumer| it.role == role && it.acknowledges == acknowledges && !it.consumer.is_deleted();
        self.fetching = self.members.values().find(serves).map(|member| member.id);
        if self.fetching.is_some() {
            return Ok(None);
        }
        self.last_id += 1;
        Ok(Some(self.join(subscription, role, cx)))
    }

    /// Answers the `basic.get`, unless the message is still on its way to or from the disk, or `out` is full.
    /// Returns whether it is over.
    pub(super) fn finish_fetch(&mut self, cx: &ConnectionContext, out: &mut Output) -> bool {
        let Some(member) = self.fetching.and_then(|id| self.members.get_mut(&id)) else { return true };
        if out.room() == 0 {
            return false;
        }
        let mut fetched = Vec::new();
        member.consumer.poll(cx.now, DeliveryCredit { messages: 1, bytes: out.room() }, &mut fetched);
        match fetched.pop() {
            Some(delivery) => {
                let remaining = member.consumer.messages_ready(cx.now);
                let tag = self.tags.issue(member.to_unsettled(&delivery));
                deliver::write(&delivery, self.channel, DeliveryMethod::Get { remaining }, tag, cx, out);
            }
            _ if member.consumer.is_exhausted() => {
                member.consumer.poll(cx.now, NO_ROOM, &mut fetched);
                reply::write_get_empty(self.channel, out);
            }
            _ => return false,
        }
        self.fetching = None;
        true
    }

    /// It waits for an `awaited` publish, because a worker's ack must not count if its result has closed the channel.
    pub(super) fn settle(&mut self, method: Settle, awaited: Option<u64>) -> Result<()> {
        self.tags.settle(method, |held, outcome| match awaited {
            Some(publish) => self.held_back.push_back((publish, held, outcome)),
            None => pass_on(&mut self.members, held, outcome),
        })
    }

    /// Passes on the settlements that have waited for this publish or an earlier one.
    pub(super) fn release_settlements(&mut self, passed: u64) {
        while let Some((_, held, outcome)) = self.held_back.pop_front_if(|(awaited, ..)| *awaited <= passed) {
            pass_on(&mut self.members, held, outcome);
        }
    }

    pub(super) fn requeue_all(&mut self) {
        self.tags.take_unsettled().for_each(|held| pass_on(&mut self.members, held, Outcome::Nack));
    }

    /// Gives a transaction's settlements to their consumers, and returns all consumers for the commit.
    pub(super) fn stage_settlements(&mut self) -> impl Iterator<Item = &mut Consumer> {
        for ((id, ack_token), outcome) in self.tags.commit() {
            if let Some(consumer) = release_prefetch(&mut self.members, id) {
                consumer.settle_on_commit(ack_token, outcome);
            }
        }
        self.members.values_mut().map(|member| &mut member.consumer)
    }

    /// Does what otherwise waits for [`deliver`](Self::deliver).
    pub(super) fn send_settlements(&mut self, now: Time) {
        self.members.values_mut().for_each(|member| member.consumer.send_settlements(now));
    }

    /// Polls every consumer and writes what it gets, by way of `batch`. Returns whether there was anything.
    pub(super) fn deliver(&mut self, batch: &mut Vec<Delivery>, cx: &ConnectionContext, out: &mut Output) -> bool {
        let (mut finished, mut any_served) = (Vec::new(), false);
        let prefetched = || self.members.values().map(|member| member.prefetched).sum();
        let mut window = self.channel_prefetch.map(|limit| usize::from(limit).saturating_sub(prefetched()));
        self.turns.serve(&mut self.members, |_, member| {
            let messages = match (&member.role, window) {
                _ if self.fetching == Some(member.id) => return false,
                (ConsumerRole::Fetcher(_), _) => 0,
                (_, Some(window)) if member.acknowledges => window,
                _ => usize::MAX,
            };
            member.consumer.poll(cx.now, DeliveryCredit { messages, bytes: out.room() }, batch);
            let (ConsumerRole::Consumer { tag: consumer_tag }, false) = (&member.role, member.consumer.is_finished())
            else {
                finished.extend(member.consumer.is_finished().then_some(member.id));
                return false;
            };
            let served = !batch.is_empty();
            if member.acknowledges {
                member.prefetched += batch.len();
                window = window.map(|window| window - batch.len());
            }
            for delivery in batch.drain(..) {
                let tag = self.tags.issue(member.to_unsettled(&delivery));
                deliver::write(&delivery, self.channel, DeliveryMethod::Deliver { consumer_tag }, tag, cx, out);
            }
            any_served |= served;
            served
        });
        if window.is_some() && !finished.is_empty() {
            // A deleted queue's consumer leaves its share of the window to the others.
            cx.gateway.waker().wake_by_ref();
        }
        finished.into_iter().for_each(|id| self.remove(id, cx, out));
        any_served
    }

    /// A consumer that has finished without having been cancelled has lost its queue, and its client is told.
    fn remove(&mut self, id: ConsumerId, cx: &ConnectionContext, out: &mut Output) {
        let Some(member) = self.members.remove(&id) else { return };
        if let ConsumerRole::Consumer { tag } = &member.role
            && cx.tuning.takes_cancel
        {
            out.hold_until(cx.gateway.barrier());
            reply::write_cancel(tag, self.channel, out);
        }
        self.replies.take_if(|(consumer, _)| *consumer == id);
        member.consumer.close(cx.now, LeaveReason::Left);
    }

    pub(super) fn check_rights(&self, cx: &ConnectionContext) -> Result<()> {
        Ok(self.members.values().try_for_each(|member| cx.gateway.may_consume(member.consumer.permit()))?)
    }

    pub(super) fn consumer_timeout_at(&self, last_heard: Time) -> Option<Time> {
        self.members.values().filter_map(|member| member.consumer.consumer_timeout_at(last_heard)).min()
    }

    pub(super) fn ack_deadline(&self) -> Option<Time> {
        self.members.values().filter_map(|member| member.consumer.ack_deadline()).min()
    }

    pub(super) fn report(&self) -> ChannelReport {
        let consumers = self.members.values().filter_map(|member| match &member.role {
            ConsumerRole::Consumer { tag } => Some((tag.clone(), member.consumer.report())),
            ConsumerRole::Fetcher(_) | ConsumerRole::Cancelled => None,
        });
        let (number, prefetch, unsettled) = (self.channel, self.consumer_prefetch, self.tags.unsettled());
        ChannelReport { number, prefetch, unsettled, consumers: consumers.collect(), ..ChannelReport::default() }
    }

    pub(super) fn close(self, leave_reason: LeaveReason, now: Time) {
        self.members.into_values().for_each(|member| member.consumer.close(now, leave_reason));
    }
}

fn subscription<'a>(queue: &str, acknowledges: bool, cx: &'a ConnectionContext) -> Result<JoinRequest<'a>> {
    let ack_support = if acknowledges { AckSupport::Settlement } else { AckSupport::None };
    let mut subscription = cx.gateway.subscription(queue, ack_support)?;
    subscription.fits = deliver::fits(cx.tuning.frame_max);
    Ok(subscription)
}

fn pass_on(members: &mut BTreeMap<ConsumerId, ChannelConsumer>, (id, ack_token): UnsettledDelivery, outcome: Outcome) {
    if let Some(consumer) = release_prefetch(members, id) {
        consumer.settle(ack_token, outcome);
    }
}

/// Gives one delivery's share of the channel's prefetch back, and returns its consumer unless that has gone.
fn release_prefetch(members: &mut BTreeMap<ConsumerId, ChannelConsumer>, id: ConsumerId) -> Option<&mut Consumer> {
    let member = members.get_mut(&id)?;
    member.prefetched = member.prefetched.saturating_sub(1);
    Some(&mut member.consumer)
}
