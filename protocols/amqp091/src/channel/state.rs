//! One open channel, and what each method does on it.

use weir_core::{Lsn, Source, Time};
use weir_session::Output;

use super::consume::Consumers;
use super::publish::Publishing;
use super::{exchanges, queues};
use crate::context::Context;
use crate::fault::{Code, Fault};
use crate::wire::method::Method;
use crate::wire::reply::Reply;
use crate::wire::request::{Consume, DeclareQueue, Request};

pub(super) struct Channel {
    pub number: u16,
    pub publishing: Publishing,
    pub consumers: Consumers,
    last_declared: LastDeclared,
}

/// What an empty queue name stands for.
#[derive(Default)]
struct LastDeclared(Option<String>);

impl LastDeclared {
    fn resolve<'a>(&'a self, queue: &'a str) -> Result<&'a str, Fault> {
        let queue = if queue.is_empty() { self.0.as_deref() } else { Some(queue) };
        queue.ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }
}

impl Channel {
    pub(super) fn new(number: u16) -> Self {
        let (publishing, consumers) = (Publishing::new(number), Consumers::new(number));
        Self { number, publishing, consumers, last_declared: LastDeclared::default() }
    }

    pub(super) fn handle(
        &mut self,
        method: Method<'_>,
        cx: &mut Context,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        self.publishing.check_between_messages()?;
        match method {
            Method::Publish(publish) => self.publishing.begin(&publish),
            Method::Settle(settle) => self.consumers.settle(settle),
            Method::Request(request, no_wait) => {
                if let Some(reply) = self.request(request, cx, now, out)?.filter(|_| !no_wait) {
                    reply.put(out.buffer(), self.number);
                }
                Ok(())
            }
        }
    }

    /// Carries out a request and returns its reply. The connection finishes a get or a commit, and answers it.
    fn request<'a>(
        &mut self,
        request: Request<'a>,
        cx: &mut Context,
        now: Time,
        out: &mut Output,
    ) -> Result<Option<Reply<'a>>, Fault> {
        let (topology, engine, last) = (&cx.shared.exchanges, &cx.engine, &self.last_declared);
        let mut after = |lsn: Lsn, reply| {
            out.hold_until(lsn);
            reply
        };
        Ok(Some(match request {
            Request::Flow { active: true } => Reply::Flowing,
            Request::Flow { active: false } => return Err(Fault::unsupported("active=false")),

            Request::DeclareExchange(request) => after(exchanges::declare(&request, cx, now)?, Reply::ExchangeDeclared),
            Request::DeleteExchange { name, if_unused } => {
                cx.rights.configure_exchange(name, None)?;
                after(topology.delete(engine, name, if_unused, now)?, Reply::ExchangeDeleted)
            }
            Request::BindExchange(bind) => {
                after(topology.bind(engine, exchanges::to_exchange(bind, cx)?, now)?, Reply::ExchangeBound)
            }
            Request::UnbindExchange(bind) => {
                after(topology.unbind(engine, exchanges::to_exchange(bind, cx)?, now)?, Reply::ExchangeUnbound)
            }
            Request::BindQueue(bind) => {
                let binding = exchanges::to_queue(bind, last.resolve(bind.destination)?, cx)?;
                after(topology.bind(engine, binding, now)?, Reply::QueueBound)
            }
            Request::UnbindQueue(bind) => {
                let binding = exchanges::to_queue(bind, last.resolve(bind.destination)?, cx)?;
                after(topology.unbind(engine, binding, now)?, Reply::QueueUnbound)
            }

            Request::DeclareQueue(request) => self.declare_queue(request, cx, now, out)?,
            Request::PurgeQueue { name } => queues::purge(last.resolve(name)?, cx, now, out)?,
            Request::DeleteQueue { name, only } => queues::delete(last.resolve(name)?, only, cx, now, out)?,

            Request::Qos { prefetch_size: 1.., .. } => return Err(Fault::unsupported("a prefetch size")),
            Request::Qos { prefetch_count, global, .. } => {
                self.consumers.set_qos(prefetch_count, global);
                Reply::QosSet
            }
            Request::Consume(request) => {
                let request = Consume { queue: last.resolve(request.queue)?, ..request };
                Reply::Consuming { consumer_tag: self.consumers.start(request, cx, now, out)? }
            }
            Request::Cancel { consumer_tag } => {
                self.consumers.cancel(consumer_tag, now);
                Reply::Cancelled { consumer_tag }
            }
            Request::CancelOk => return Ok(None),
            Request::Get { queue, no_ack } => {
                return self
                    .consumers
                    .begin_fetch(Source::parse(last.resolve(queue)?)?, no_ack, cx, now)
                    .map(|()| None);
            }
            Request::Recover { requeue: false } => return Err(Fault::unsupported("requeue=false")),
            Request::Recover { requeue: true } => {
                self.consumers.requeue_all();
                Reply::Recovered
            }

            Request::SelectConfirms => self.publishing.select_confirms().map(|()| Reply::ConfirmsSelected)?,
            Request::SelectTransactions => {
                self.publishing.select_transactions()?;
                self.consumers.tags.select_transactions();
                Reply::TransactionsSelected
            }
            Request::Commit => return self.publishing.check_transactional().map(|()| None),
            Request::Rollback => {
                self.publishing.roll_back()?;
                self.consumers.tags.roll_back();
                Reply::RolledBack
            }
        }))
    }

    fn declare_queue(
        &mut self,
        request: DeclareQueue<'_>,
        cx: &mut Context,
        now: Time,
        out: &mut Output,
    ) -> Result<Reply<'static>, Fault> {
        let name = if request.passive { self.last_declared.resolve(request.name)? } else { request.name };
        let (name, messages, consumers) = queues::declare(DeclareQueue { name, ..request }, cx, now, out)?;
        self.last_declared.0 = Some(name.clone());
        Ok(Reply::QueueDeclared { name, messages, consumers })
    }
}
