//! One open channel, and what each method does on it.

use weir_gateway::{Binding, BindingDestination, Output, PendingAnswer};
use weir_model::{Refusal, Time};

use super::consume::{ChannelConsumer, ChannelConsumers};
use super::declare;
use super::publish::ChannelPublisher;
use crate::context::ConnectionContext;
use crate::convert;
use crate::wire::MethodId;
use crate::wire::exception::{Exception, ReplyCode, Result};
use crate::wire::method::ChannelMethod;
use crate::wire::reply::Reply;
use crate::wire::request::{Bind, Consume, DeclareQueue, Request};

pub(super) struct Channel {
    number: u16,
    pub publishing: ChannelPublisher,
    pub consumers: ChannelConsumers,
    last_declared: LastDeclaredQueue,
}

/// A request that is not answered yet.
pub(super) struct PendingRequest {
    pub channel: u16,
    pub id: MethodId,
    no_wait: bool,
    awaited: AwaitedAnswer,
}

enum AwaitedAnswer {
    Reply(PendingAnswer<Reply, Exception>),
    /// A reply from which the client concludes that all it has sent has taken effect.
    CaughtUp(Reply),
    /// The consumer of a `basic.consume`, or of a queue's first `basic.get`.
    Consumer(PendingAnswer<ChannelConsumer>),
    /// The message of a `basic.get`, or `get-empty`.
    Message,
}

/// What an empty queue name stands for.
#[derive(Default)]
struct LastDeclaredQueue(Option<String>);

impl LastDeclaredQueue {
    fn resolve<'a>(&'a self, queue: &'a str) -> Result<&'a str> {
        let queue = if queue.is_empty() { self.0.as_deref() } else { Some(queue) };
        queue.ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    /// If both the queue and the routing key are empty, the key too is the name of the last queue.
    fn resolve_binding<'a>(&'a self, bind: Bind<'a>) -> Result<Binding<'a>> {
        let Bind { exchange, mut to, mut routing_key, arguments } = bind;
        if to == BindingDestination::Queue("") {
            (to, routing_key) = (BindingDestination::Queue(self.resolve("")?), self.resolve(routing_key)?);
        }
        Ok(Binding { exchange, to, routing_key, arguments: convert::read_table(arguments) })
    }
}

impl Channel {
    pub(super) fn new(number: u16) -> Self {
        let (publishing, consumers) = (ChannelPublisher::new(number), ChannelConsumers::new(number));
        Self { number, publishing, consumers, last_declared: LastDeclaredQueue::default() }
    }

    /// Returns the method if it is a request. Pass that to [`answer`](Self::answer).
    pub(super) fn handle(
        &mut self,
        id: MethodId,
        method: ChannelMethod<'_>,
        cx: &mut ConnectionContext,
    ) -> Result<Option<PendingRequest>> {
        self.publishing.check_between_messages()?;
        match method {
            ChannelMethod::Publish(publish) => self.publishing.begin(&publish).map(|()| None),
            ChannelMethod::Settle(settle) => {
                self.consumers.settle(settle, self.publishing.confirms.awaited()).map(|()| None)
            }
            ChannelMethod::Request(request, no_wait) => {
                Ok(Some(PendingRequest { channel: self.number, id, no_wait, awaited: self.request(request, cx)? }))
            }
        }
    }

    /// Answers a request if it can, and otherwise returns it.
    pub(super) fn answer(
        &mut self,
        request: PendingRequest,
        cx: &ConnectionContext,
        out: &mut Output,
    ) -> Result<Option<PendingRequest>> {
        let reply = match request.awaited {
            AwaitedAnswer::Reply(reply) if reply.is_ready() => reply.finish(out)?,
            AwaitedAnswer::CaughtUp(reply) => {
                out.hold_until(cx.gateway.caught_up());
                reply
            }
            AwaitedAnswer::Consumer(member) if member.is_ready() => {
                match self.consumers.add(member.finish(out)?, cx.now) {
                    Some(tag) => Reply::ConsumerTag(tag),
                    None => return self.answer(PendingRequest { awaited: AwaitedAnswer::Message, ..request }, cx, out),
                }
            }
            AwaitedAnswer::Message if self.consumers.finish_fetch(cx, out) => return Ok(None),
            _ => return Ok(Some(request)),
        };
        if !request.no_wait {
            reply.write(request.id, self.number, out);
        }
        if let Reply::QueueDeclared { name, .. } = reply {
            self.last_declared.0 = Some(name);
        }
        Ok(None)
    }

    /// Passes a request on to the gateway, unless it is about the channel alone.
    fn request(&mut self, request: Request<'_>, cx: &mut ConnectionContext) -> Result<AwaitedAnswer> {
        let (gateway, last, ok) = (&cx.gateway, &self.last_declared, |()| Reply::Ok);
        Ok(AwaitedAnswer::Reply(match request {
            Request::DeclareExchange(request) => declare::exchange(&request, gateway, cx.now)?.map(ok),
            Request::DeleteExchange { name, if_unused } => gateway.delete_exchange(name, if_unused, cx.now).map(ok),
            Request::Bind(bind) => gateway.bind(last.resolve_binding(bind)?, cx.now).map(ok),
            Request::Unbind(bind) => gateway.unbind(last.resolve_binding(bind)?, cx.now).map(ok),
            Request::DeclareQueue(request) => {
                let name = if request.passive { last.resolve(request.name)? } else { request.name };
                declare::queue(DeclareQueue { name, ..request }, gateway, cx.now)?
            }
            Request::PurgeQueue { name } => gateway.purge_queue(last.resolve(name)?, cx.now).map(Reply::MessageCount),
            Request::DeleteQueue { name, only } => {
                gateway.delete_queue(last.resolve(name)?, only, cx.now).map(Reply::MessageCount)
            }
            Request::Commit => {
                self.publishing.check_transactional()?;
                let committed = self.publishing.commit(self.consumers.stage_settlements(), cx)?;
                committed.map_result(move |result| result.map(ok).map_err(commit_failure))
            }
            Request::Consume(request) => {
                let request = Consume { queue: last.resolve(request.queue)?, ..request };
                return self.consumers.subscribe(request, cx).map(AwaitedAnswer::Consumer);
            }
            Request::Get { queue, no_ack } => {
                let new_fetcher = self.consumers.begin_fetch(last.resolve(queue)?, no_ack, cx)?;
                return Ok(new_fetcher.map_or(AwaitedAnswer::Message, AwaitedAnswer::Consumer));
            }
            own => {
                let ends_deliveries = matches!(own, Request::Cancel { .. } | Request::Recover { .. });
                let reply = self.change_state(own, cx.now)?;
                if ends_deliveries {
                    self.consumers.send_settlements(cx.now);
                    return Ok(AwaitedAnswer::CaughtUp(reply));
                }
                PendingAnswer::ready(Ok(reply))
            }
        }))
    }

    /// Carries out a request that is about the channel alone.
    fn change_state(&mut self, request: Request<'_>, now: Time) -> Result<Reply> {
        match request {
            Request::Flow { active: true } => return Ok(Reply::Flowing),
            Request::Access => return Ok(Reply::AccessTicket),
            Request::Flow { active: false } => return Err(Exception::unsupported("active=false")),
            Request::Qos { prefetch_size: 1.., .. } => return Err(Exception::unsupported("a prefetch size")),
            Request::Qos { prefetch_count, global, .. } => self.consumers.set_qos(prefetch_count, global),
            Request::Cancel { consumer_tag } => {
                self.consumers.cancel(consumer_tag, now);
                return Ok(Reply::ConsumerTag(consumer_tag.to_owned()));
            }
            Request::CancelOk => {}
            Request::Recover { requeue: false } => return Err(Exception::unsupported("requeue=false")),
            Request::Recover { requeue: true } => self.consumers.requeue_all(),
            Request::SelectConfirms => self.publishing.select_confirms()?,
            Request::SelectTransactions => {
                self.publishing.select_transactions()?;
                self.consumers.tags.select_transactions();
            }
            Request::Rollback => {
                self.publishing.roll_back()?;
                self.consumers.tags.roll_back();
            }
            _ => return Err(ReplyCode::CommandInvalid.because("the method is not one of a channel")),
        }
        Ok(Reply::Ok)
    }
}

fn commit_failure(refusal: Refusal) -> Exception {
    if refusal.is_misdirected() || refusal == Refusal::Unavailable {
        return refusal.into();
    }
    ReplyCode::PreconditionFailed.because(refusal)
}
