//! Declaring queues.

use amq_protocol::protocol::queue::{Declare, DeclareOk};
use weir_core::{Engine, Quoted, Source, Time, Value};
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
    if !request.passive {
        check_flags(request)?;
        check_arguments(arguments)?;
    }
    let declared = engine.declare(&Source::parse(request.queue.as_str())?, request.passive, now)?;
    out.hold_until(declared.lsn);
    let count = |count: u64| count.try_into().unwrap_or(u32::MAX);
    Ok(DeclareOk {
        queue: request.queue.clone(),
        message_count: count(declared.messages),
        consumer_count: count(declared.consumers),
    })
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

fn check_arguments(arguments: Table<'_>) -> Result<(), Fault> {
    arguments.values().try_for_each(|argument| match argument {
        ("x-queue-type", Value::Text("classic" | "quorum")) => Ok(()),
        ("x-queue-type", Value::Text("stream")) => Err(Fault::unsupported("a stream queue")),
        ("x-queue-type", _) => Err(Code::PreconditionFailed.because("x-queue-type must be classic, quorum or stream")),
        _ => Ok(()),
    })
}
