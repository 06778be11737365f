//! Direct reply-to. Behind the pseudo-queue is a real one, which lasts as long as its consumer, so a responder
//! reaches it as it does any other queue.

use weir_core::{Engine, QueueArguments, Refusal, Source, Time};

use crate::context::Context;
use crate::fault::Fault;

pub(super) const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Makes a requester's queue, and returns its name.
pub(super) fn open(cx: &mut Context, now: Time) -> Result<String, Fault> {
    let name = cx.shared.unique_name(&format!("{PSEUDO_QUEUE}."), now);
    let (source, mut arguments) = (Source::parse(&name)?, QueueArguments::default());
    cx.rights.configure_queue(&name)?;
    (arguments.transient, arguments.exclusive, arguments.auto_delete) = (true, true, true);
    cx.engine.declare(&source, Some(&arguments), now)?;
    cx.own(cx.engine.queue(&source)?);
    Ok(name)
}

/// Declaring creates nothing: it is how a responder asks whether the requester is still there.
pub(super) fn check(name: &str, engine: &Engine) -> Result<(), Fault> {
    match engine.queue(&Source::parse(name)?) {
        Err(missing @ Refusal::NoSuchQueue(_)) if name != PSEUDO_QUEUE => Err(missing.into()),
        _ => Ok(()),
    }
}
