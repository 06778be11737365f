//! Direct reply-to. Behind the pseudo-queue is a real one, which lasts as long as its consumer, so a responder
//! reaches it as it does any other queue.

use weir_gateway::{Gateway, PendingAnswer};
use weir_model::{Refusal, Time};

use crate::wire::exception::Exception;
use crate::wire::reply::Reply;

pub(super) const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Asks for a requester's queue, and returns its name.
pub(super) fn open(gateway: &Gateway, now: Time) -> (String, PendingAnswer<()>) {
    let name = gateway.backend().unique_name(&format!("{PSEUDO_QUEUE}."), now);
    let declared = gateway.declare_reply_queue(&name, true, now).map(drop);
    (name, declared)
}

/// Declaring creates nothing: it is how a responder asks whether the requester is still there.
pub(super) fn check(name: &str, gateway: &Gateway, now: Time) -> PendingAnswer<Reply, Exception> {
    let (inspected, name) = (gateway.inspect_queue(name, now), name.to_owned());
    inspected
        .map_result(|result| match result {
            Err(Refusal::NoSuchQueue(_)) if name == PSEUDO_QUEUE => Ok(name),
            Ok(_) | Err(Refusal::Locked(_)) => Ok(name),
            Err(refusal) => Err(refusal),
        })
        .map(|name| Reply::QueueDeclared { name, messages: 0, consumers: 1 })
}
