//! Requests about exchanges and bindings, in the terms of `weir-exchanges`.

use weir_core::{Lsn, Quoted, Time, Value};
use weir_exchanges::{Binding, Destination, ExchangeSpec, Kind};

use crate::context::Context;
use crate::convert;
use crate::fault::{Code, Fault};
use crate::wire::request::{Bind, DeclareExchange};
use crate::wire::table::Table;

const ALTERNATE_ARGUMENT: &str = "alternate-exchange";

pub(super) fn declare(request: &DeclareExchange<'_>, cx: &Context, now: Time) -> Result<Lsn, Fault> {
    let &DeclareExchange { name, kind, passive, durable, auto_delete, internal, arguments } = request;
    if passive {
        cx.rights.inspect_exchange(name)?;
        return Ok(cx.shared.exchanges.check(&cx.engine, name)?);
    }
    let delayed = kind == ExchangeSpec::DELAYED_TYPE;
    let kind = if delayed { delayed_kind(arguments)? } else { kind };
    let unknown = || Code::PreconditionFailed.because(format_args!("unknown exchange type {}", Quoted::from(kind)));
    let kind = Kind::parse(kind).ok_or_else(unknown)?;
    let alternate = text_argument(arguments, ALTERNATE_ARGUMENT)?.map(str::to_owned);
    cx.rights.configure_exchange(name, alternate.as_deref())?;
    let spec = ExchangeSpec { kind, durable, auto_delete, internal, alternate, delayed };
    Ok(cx.shared.exchanges.declare(&cx.engine, name, spec, now)?)
}

fn delayed_kind(arguments: Table<'_>) -> Result<&str, Fault> {
    let name = ExchangeSpec::DELAYED_KIND_ARGUMENT;
    let missing = || Code::PreconditionFailed.because(format_args!("{name} must name an exchange type"));
    text_argument(arguments, name)?.ok_or_else(missing)
}

fn text_argument<'a>(arguments: Table<'a>, wanted: &str) -> Result<Option<&'a str>, Fault> {
    match arguments.values().find(|&(name, _)| name == wanted) {
        None => Ok(None),
        Some((_, Value::Text(text))) => Ok(Some(text)),
        Some(_) => Err(Code::PreconditionFailed.because(format_args!("{wanted} must be text"))),
    }
}

pub(super) fn to_exchange<'a>(bind: Bind<'a>, cx: &Context) -> Result<Binding<'a>, Fault> {
    binding(bind, Destination::Exchange(bind.destination), bind.routing_key, cx)
}

/// `queue` is what the request's destination stands for. If that is empty, so may the routing key be, to the same end.
pub(super) fn to_queue<'a>(bind: Bind<'a>, queue: &'a str, cx: &Context) -> Result<Binding<'a>, Fault> {
    let is_implied = bind.destination.is_empty() && bind.routing_key.is_empty();
    binding(bind, Destination::Queue(queue), if is_implied { queue } else { bind.routing_key }, cx)
}

fn binding<'a>(bind: Bind<'a>, to: Destination<'a>, routing_key: &'a str, cx: &Context) -> Result<Binding<'a>, Fault> {
    let binding = Binding { exchange: bind.exchange, to, routing_key, arguments: convert::read_table(bind.arguments) };
    cx.rights.bind(&binding)?;
    Ok(binding)
}
