//! Declaring, purging and deleting queues.

use weir_core::{DeleteIf, QueueArguments, Quoted, Refusal, Source, Time, is_queue_address};
use weir_session::Output;

use super::reply_to;
use crate::context::Context;
use crate::fault::{Code, Fault};
use crate::wire::reply::Reply;
use crate::wire::request::DeclareQueue;

/// What the names of a broker's own queues start with.
const RESERVED_PREFIX: &str = "amq.";
const SERVER_NAMED_PREFIX: &str = "amq.gen-";

/// Returns the queue's name, which the broker chooses if the request has none, and its messages and consumers.
pub(super) fn declare(
    request: DeclareQueue<'_>,
    cx: &mut Context,
    now: Time,
    out: &mut Output,
) -> Result<(String, u64, u64), Fault> {
    if request.name.starts_with(reply_to::PSEUDO_QUEUE) {
        cx.rights.inspect_queue(request.name)?;
        return reply_to::check(request.name, &cx.engine).map(|()| (request.name.to_owned(), 0, 1));
    }
    let is_unnamed = request.name.is_empty();
    let name = if is_unnamed { cx.shared.unique_name(SERVER_NAMED_PREFIX, now) } else { request.name.to_owned() };
    let source = Source::parse(&name)?;
    let declared = if request.passive {
        cx.rights.inspect_queue(&name)?;
        cx.engine.declare(&source, None, now)?
    } else if !is_unnamed && source.queue().as_str().starts_with(RESERVED_PREFIX) {
        let name = Quoted::from(request.name);
        return Err(Code::AccessRefused.because(format_args!("queue name {name} has a reserved prefix")));
    } else {
        let mut arguments = QueueArguments::parse(request.arguments.values())?;
        cx.rights.declare_queue(&name, &arguments)?;
        (arguments.transient, arguments.exclusive) = (!request.durable, request.exclusive);
        arguments.auto_delete = request.auto_delete;
        let declared = cx.engine.declare(&source, Some(&arguments), now)?;
        // A `$queue/` address is always shared.
        if request.exclusive && !is_queue_address(&name) {
            cx.own(cx.engine.queue(&source)?);
        }
        declared
    };
    out.hold_until(declared.lsn);
    Ok((name, declared.messages, declared.consumers))
}

pub(super) fn purge(name: &str, cx: &Context, now: Time, out: &mut Output) -> Result<Reply<'static>, Fault> {
    cx.rights.configure_queue(name)?;
    let removed = cx.engine.purge(&Source::parse(name)?, now)?;
    out.hold_until(removed.lsn);
    Ok(Reply::QueuePurged { messages: removed.messages })
}

pub(super) fn delete(
    name: &str,
    only: DeleteIf,
    cx: &Context,
    now: Time,
    out: &mut Output,
) -> Result<Reply<'static>, Fault> {
    cx.rights.configure_queue(name)?;
    let (messages, lsn) = match cx.engine.delete(&Source::parse(name)?, only, now) {
        Ok(removed) => (removed.messages, removed.lsn),
        // No error, as on RabbitMQ. Another client's delete of it may not be on disk yet.
        Err(Refusal::NoSuchQueue(_)) => (0, cx.engine.appended()),
        Err(refusal) => return Err(refusal.into()),
    };
    out.hold_until(lsn);
    Ok(Reply::QueueDeleted { messages })
}
