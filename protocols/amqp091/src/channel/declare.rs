//! `queue.declare` and `exchange.declare`, in the terms of the gateway.

use weir_gateway::{ExchangeSpec, Gateway, PendingAnswer};
use weir_model::{QueueArguments, Time};

use super::reply_to;
use crate::wire::exception::{Exception, Result};
use crate::wire::reply::Reply;
use crate::wire::request::{DeclareExchange, DeclareQueue};

/// The broker chooses the queue's name if the request has none.
pub(super) fn queue(
    request: DeclareQueue<'_>,
    gateway: &Gateway,
    now: Time,
) -> Result<PendingAnswer<Reply, Exception>> {
    if request.name.starts_with(reply_to::PSEUDO_QUEUE) {
        return Ok(reply_to::check(request.name, gateway, now));
    }
    let name = if request.passive { request.name.into() } else { gateway.name_to_declare(request.name, now)? };
    let declared = if request.passive {
        gateway.inspect_queue(&name, now)
    } else {
        let mut arguments = QueueArguments::parse(request.arguments.values())?;
        (arguments.transient, arguments.exclusive) = (!request.durable, request.exclusive);
        arguments.auto_delete = request.auto_delete;
        gateway.declare_queue(&name, &arguments, now)
    };
    Ok(declared.map(|queue| Reply::QueueDeclared { name, messages: queue.messages, consumers: queue.consumers }))
}

pub(super) fn exchange(request: &DeclareExchange<'_>, gateway: &Gateway, now: Time) -> Result<PendingAnswer<()>> {
    let &DeclareExchange { name, kind, passive, durable, auto_delete, internal, arguments } = request;
    if passive {
        return Ok(gateway.inspect_exchange(name, now));
    }
    let spec = ExchangeSpec { durable, auto_delete, internal, ..ExchangeSpec::parse(kind, arguments.values())? };
    Ok(gateway.declare_exchange(name, spec, now))
}
