//! A channel's consumers, and the delivery tags by which the client settles what they were sent.

use std::collections::BTreeMap;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{AMQPMethod, Cancel, Consume, Qos};
use amq_protocol::types::ShortString;
use weir_core::{
    Consumer, ConsumerOptions, Delivery, Departure, Feedback, Quoted, Room, Source, Subscription, Ticket, Time,
};
use weir_session::Output;

use super::rota::Rota;
use super::{Context, deliver};
use crate::fault::{Code, Fault};
use crate::wire::method::{self, Settle};
use crate::wire::table::Table;

/// Counts a channel's consumers. Unlike a tag, it is never used again.
type ConsumerId = u64;

struct Member {
    id: ConsumerId,
    /// Gone once the consumer is cancelled. It stays a member until its deliveries are settled.
    tag: Option<ShortString>,
    acknowledges: bool,
    consumer: Consumer,
}

#[derive(Default)]
pub(super) struct Consumers {
    channel: u16,
    members: Rota<ConsumerId, Member>,
    last_id: ConsumerId,
    /// By delivery tag.
    unsettled: BTreeMap<u64, (ConsumerId, Ticket)>,
    last_delivery_tag: u64,
    /// `basic.qos`: the limit of each consumer that starts from now on.
    consumer_prefetch: Option<u16>,
    /// `basic.qos` with `global`: the limit of all together.
    channel_prefetch: Option<u16>,
}

impl Consumers {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn set_qos(&mut self, qos: &Qos) {
        let limit = if qos.global { &mut self.channel_prefetch } else { &mut self.consumer_prefetch };
        *limit = Some(qos.prefetch_count).filter(|&count| count > 0);
    }

    /// Starts a consumer, and returns its tag.
    pub(super) fn start(
        &mut self,
        source: Source,
        request: &Consume,
        arguments: Table<'_>,
        cx: &Context,
        now: Time,
        out: &mut Output,
    ) -> Result<ShortString, Fault> {
        if request.exclusive {
            return Err(Fault::unsupported("an exclusive consumer"));
        }
        let tag = self.claim_tag(&request.consumer_tag)?;
        let options = ConsumerOptions::parse(arguments.values())?;
        let acknowledges = !request.no_ack;
        let feedback = if acknowledges { Feedback::Settlement } else { Feedback::None };
        let mut subscription = Subscription::new(source, options, feedback, cx.waker.clone(), &cx.client);
        subscription.prefetch = self.consumer_prefetch.filter(|_| acknowledges);
        subscription.fits = deliver::fits(cx.tuning.frame_max);
        let (consumer, lsn) = cx.engine.subscribe(subscription, now)?;
        out.hold_until(lsn);
        self.members.insert(self.last_id, Member { id: self.last_id, tag: Some(tag.clone()), acknowledges, consumer });
        Ok(tag)
    }

    /// Moves on to a new id, and returns the tag to go with it: `wish`, or a made-up one if that is empty.
    fn claim_tag(&mut self, wish: &ShortString) -> Result<ShortString, Fault> {
        loop {
            self.last_id += 1;
            let tag = match wish.as_str() {
                "" => format!("amq.ctag-{}.{}", self.channel, self.last_id).into(),
                _ => wish.clone(),
            };
            if self.tagged(&tag).is_none() {
                return Ok(tag);
            } else if !wish.is_empty() {
                let tag = Quoted::from(tag.as_str());
                return Err(Code::NotAllowed.because(format_args!("attempt to reuse consumer tag {tag}")));
            }
        }
    }

    /// An unknown tag is no error.
    pub(super) fn cancel(&mut self, tag: &ShortString, now: Time) {
        if let Some(member) = self.tagged(tag) {
            member.tag = None;
            member.consumer.cancel(now);
        }
    }

    fn tagged(&mut self, tag: &ShortString) -> Option<&mut Member> {
        self.members.values_mut().find(|member| member.tag.as_ref() == Some(tag))
    }

    pub(super) fn settle(&mut self, Settle { tag, multiple, outcome }: Settle) -> Result<(), Fault> {
        let unknown = || Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"));
        let mut settle = |(id, ticket)| {
            if let Some(member) = self.members.get_mut(id) {
                member.consumer.settle(ticket, outcome.clone());
            }
        };
        if !multiple {
            return self.unsettled.remove(&tag).map(settle).ok_or_else(unknown);
        }
        let last = match tag {
            0 => u64::MAX,
            _ if self.unsettled.contains_key(&tag) => tag,
            _ => return Err(unknown()),
        };
        self.unsettled.extract_if(..=last, |_, _| true).for_each(|(_, held)| settle(held));
        Ok(())
    }

    /// Polls every consumer and writes what it gets, by way of `batch`. Returns whether there was anything.
    pub(super) fn deliver(&mut self, batch: &mut Vec<Delivery>, cx: &Context, now: Time, out: &mut Output) -> bool {
        let tag_before = self.last_delivery_tag;
        let mut spent = Vec::new();
        self.members.in_turn(|member| {
            let messages = match self.channel_prefetch {
                Some(limit) if member.acknowledges => usize::from(limit).saturating_sub(self.unsettled.len()),
                _ => usize::MAX,
            };
            member.consumer.poll(now, Room { messages, bytes: out.room() }, batch);
            if let Some(consumer_tag) = member.tag.take_if(|_| member.consumer.is_deleted())
                && cx.tuning.takes_cancel
            {
                out.hold_until(cx.engine.appended());
                let cancel = AMQPMethod::Cancel(Cancel { consumer_tag, nowait: true });
                method::put(out.buffer(), self.channel, &AMQPClass::Basic(cancel));
            }
            let Some(consumer_tag) = &member.tag else {
                spent.extend(member.consumer.is_spent().then_some(member.id));
                return false;
            };
            let served = !batch.is_empty();
            for delivery in batch.drain(..) {
                self.last_delivery_tag += 1;
                let tag = self.last_delivery_tag;
                deliver::write(&delivery, self.channel, consumer_tag.as_str(), tag, cx, out);
                if member.acknowledges {
                    self.unsettled.insert(tag, (member.id, delivery.ticket()));
                }
            }
            served
        });
        for member in spent.into_iter().filter_map(|id| self.members.remove(id)) {
            member.consumer.close(now, Departure::Left);
        }
        self.last_delivery_tag > tag_before
    }

    pub(super) fn stale_at(&self, last_heard: Time) -> Option<Time> {
        self.members.values().filter_map(|member| member.consumer.stale_at(last_heard)).min()
    }

    pub(super) fn close(self, departure: Departure, now: Time) {
        self.members.into_values().for_each(|member| member.consumer.close(now, departure));
    }
}
