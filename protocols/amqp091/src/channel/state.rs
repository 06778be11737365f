//! One open channel, and what each method does on it.

use amq_protocol::protocol::{AMQPClass, basic, confirm, queue};
use amq_protocol::types::ShortString;
use weir_core::{Source, Time};
use weir_session::Output;

use super::consume::Consumers;
use super::publish::Publishing;
use super::{Context, declare};
use crate::fault::{Code, Fault};
use crate::wire::method::{self, Method};
use crate::wire::table::Table;

pub(super) struct Channel {
    number: u16,
    pub publishing: Publishing,
    pub consumers: Consumers,
    /// What an empty queue name stands for.
    last_declared: Option<ShortString>,
}

impl Channel {
    pub(super) fn new(number: u16) -> Self {
        Self { number, publishing: Publishing::new(number), consumers: Consumers::new(number), last_declared: None }
    }

    pub(super) fn handle(
        &mut self,
        method: Method<'_>,
        cx: &Context,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        self.publishing.check_between_messages()?;
        match method {
            Method::Publish(publish) => self.publishing.begin(&publish),
            Method::Settle(settle) => self.consumers.settle(settle),
            Method::Rare(request, arguments) => {
                let (reply, no_wait) = self.request(request, arguments, cx, now, out)?;
                if !no_wait {
                    method::put(out.buffer(), self.number, &reply);
                }
                Ok(())
            }
        }
    }

    /// Carries out a request. Returns its reply, and whether the client asked to go without.
    fn request(
        &mut self,
        request: AMQPClass,
        arguments: Table<'_>,
        cx: &Context,
        now: Time,
        out: &mut Output,
    ) -> Result<(AMQPClass, bool), Fault> {
        use AMQPClass::{Basic, Confirm, Queue};
        Ok(match request {
            Queue(queue::AMQPMethod::Declare(mut request)) => {
                if request.passive {
                    request.queue = self.resolve(&request.queue)?.clone();
                }
                let declared = declare::queue(&request, arguments, &cx.engine, now, out)?;
                self.last_declared = Some(request.queue);
                (Queue(queue::AMQPMethod::DeclareOk(declared)), request.nowait)
            }
            Queue(queue::AMQPMethod::Purge(request)) => {
                let purged = declare::purge(&self.source(&request.queue)?, &cx.engine, now, out)?;
                (Queue(queue::AMQPMethod::PurgeOk(purged)), request.nowait)
            }
            Queue(queue::AMQPMethod::Delete(request)) => {
                let deleted = declare::delete(&self.source(&request.queue)?, &request, &cx.engine, now, out)?;
                (Queue(queue::AMQPMethod::DeleteOk(deleted)), request.nowait)
            }
            Basic(basic::AMQPMethod::Qos(qos)) => {
                self.consumers.set_qos(&qos);
                (Basic(basic::AMQPMethod::QosOk(basic::QosOk {})), false)
            }
            Basic(basic::AMQPMethod::Consume(request)) => {
                let source = self.source(&request.queue)?;
                let consumer_tag = self.consumers.start(source, &request, arguments, cx, now, out)?;
                (Basic(basic::AMQPMethod::ConsumeOk(basic::ConsumeOk { consumer_tag })), request.nowait)
            }
            Basic(basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait })) => {
                self.consumers.cancel(&consumer_tag, now);
                (Basic(basic::AMQPMethod::CancelOk(basic::CancelOk { consumer_tag })), nowait)
            }
            Confirm(confirm::AMQPMethod::Select(select)) => {
                self.publishing.enable_confirms();
                (Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})), select.nowait)
            }
            _ => return Err(Code::CommandInvalid.because("unexpected method on an open channel")),
        })
    }

    fn source(&self, queue: &ShortString) -> Result<Source, Fault> {
        Ok(Source::parse(self.resolve(queue)?.as_str())?)
    }

    fn resolve<'a>(&'a self, queue: &'a ShortString) -> Result<&'a ShortString, Fault> {
        let queue = if queue.is_empty() { self.last_declared.as_ref() } else { Some(queue) };
        queue.ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }
}
