//! Declaring, purging and deleting queues.

use amq_protocol::protocol::queue::{Declare, DeclareOk, Delete, DeleteOk, PurgeOk};
use weir_core::{DeleteIf, Engine, QueueArguments, Quoted, Refusal, Source, Time};
use weir_session::Output;

use crate::fault::{Code, Fault};
use crate::wire::table::Table;

/// What the names of a broker's own exchanges and queues start with.
pub(super) const RESERVED_PREFIX: &str = "amq.";

pub(super) fn queue(
    request: &Declare,
    arguments: Table<'_>,
    engine: &Engine,
    now: Time,
    out: &mut Output,
) -> Result<DeclareOk, Fault> {
    let arguments = if request.passive {
        None
    } else {
        check_flags(request)?;
        Some(QueueArguments::parse(arguments.values())?)
    };
    let declared = engine.declare(&Source::parse(request.queue.as_str())?, arguments.as_ref(), now)?;
    out.hold_until(declared.lsn);
    Ok(DeclareOk {
        queue: request.queue.clone(),
        message_count: count(declared.messages),
        consumer_count: count(declared.consumers),
    })
}

pub(super) fn purge(queue: &Source, engine: &Engine, now: Time, out: &mut Output) -> Result<PurgeOk, Fault> {
    let removed = engine.purge(queue, now)?;
    out.hold_until(removed.lsn);
    Ok(PurgeOk { message_count: count(removed.messages) })
}

pub(super) fn delete(
    queue: &Source,
    request: &Delete,
    engine: &Engine,
    now: Time,
    out: &mut Output,
) -> Result<DeleteOk, Fault> {
    let only = DeleteIf { unused: request.if_unused, empty: request.if_empty };
    let (messages, lsn) = match engine.delete(queue, only, now) {
        Ok(removed) => (removed.messages, removed.lsn),
        // No error, as on RabbitMQ. Another client's delete of it may not be on disk yet.
        Err(Refusal::NoSuchQueue(_)) => (0, engine.appended()),
        Err(refusal) => return Err(refusal.into()),
    };
    out.hold_until(lsn);
    Ok(DeleteOk { message_count: count(messages) })
}

fn check_flags(request: &Declare) -> Result<(), Fault> {
    let name = request.queue.as_str();
    if name.is_empty() {
        Err(Fault::unsupported("a server-named queue"))
    } else if request.exclusive {
        Err(Fault::unsupported("an exclusive queue"))
    } else if request.auto_delete {
        Err(Fault::unsupported("an auto-delete queue"))
    } else if name.starts_with(RESERVED_PREFIX) {
        Err(Code::AccessRefused.because(format_args!("queue name {} has a reserved prefix", Quoted::from(name))))
    } else {
        Ok(())
    }
}

fn count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
