//! Answers an attach: finds what its address names, and makes the link or refuses it.

use weir_core::{ConsumerOptions, Departure, Feedback, Refusal, Route, Source, Subscription, Time, Value};
use weir_session::Output;

use super::node::Node;
use super::publishing::max_message_bytes;
use super::{ConsumingLink, Link, PublishingLink, write_detach};
use crate::address::Address;
use crate::codec::performative::{Attach, Role};
use crate::codec::{Item, Writer, descriptor, frame};
use crate::context::Context;
use crate::error::{Condition, Error};
use crate::message;
use crate::window::Windows;

const OUTCOMES: &[&str] = &["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
/// How RabbitMQ's clients give `stream-offset`. It is the only filter that a source may have.
const OFFSET_FILTER: &str = "rabbitmq:stream-offset-spec";

/// What a link asks of the broker's end.
#[derive(Clone, Copy)]
struct Terminus<'a> {
    /// None for the anonymous relay, and for a dynamic node until it has been made.
    address: Option<&'a str>,
    dynamic: bool,
    /// A source's filter set, as it came.
    filter: Item<'a>,
    stream_offset: Option<Value<'a>>,
}

/// A refused link is attached without the broker's terminus, and detached at once. An error ends the connection.
pub(crate) fn attach(
    request: &Attach<'_>,
    context: &mut Context,
    windows: &mut Windows,
    now: Time,
    out: &mut Output,
) -> Result<Link, Error> {
    let channel = windows.channel();
    let opened = terminus(request).and_then(|terminus| Ok((open(terminus, request, context, now, out)?, terminus)));
    let (mut link, terminus) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            tracing::warn!(client = ?context.client, reason = %error, "AMQP 1.0 link refused");
            write_reply(request, None, context, channel, out)?;
            write_detach(channel, request.handle, true, Some(&error), out);
            return Ok(Link::Detached);
        }
    };
    let address = link.node().map(Node::address).or(terminus.address);
    if let Err(error) = write_reply(request, Some(Terminus { address, ..terminus }), context, channel, out) {
        link.close(context, now, Departure::Left);
        return Err(error);
    }
    if let Link::Publishing(link) = &mut link {
        link.grant_credit(windows, out);
    }
    Ok(link)
}

/// The broker's terminus, unless the link asks for something that the broker cannot do.
fn terminus<'a>(request: &Attach<'a>) -> Result<Terminus<'a>, Error> {
    let unsupported = |what| Err(Refusal::Unsupported(what).into());
    let consumes = request.role == Role::Receiver;
    let terminus = if consumes { request.source } else { request.target };
    let (kind, list) = if terminus.is_null() { (None, Item::default()) } else { terminus.described()? };
    if kind == Some(descriptor::COORDINATOR) {
        return unsupported("a transaction");
    }
    let [address, _durable, _expiry_policy, _timeout, dynamic, _, distribution_mode, filter] = list.fields()?;
    let dynamic = dynamic.flag()?;
    let address = address.text()?.filter(|address| !dynamic && !address.is_empty());
    match address {
        _ if request.resumes => unsupported("link recovery"),
        _ if !consumes => Ok(Terminus { address, dynamic, filter, stream_offset: None }),
        _ if distribution_mode.text()? == Some("copy") => unsupported("the distribution mode copy"),
        _ => Ok(Terminus { address, dynamic, filter, stream_offset: stream_offset(filter)? }),
    }
}

fn stream_offset(filters: Item<'_>) -> Result<Option<Value<'_>>, Error> {
    let mut offset = None;
    for (name, filter) in filters.map()?.entries() {
        if name.text().ok().flatten() != Some(OFFSET_FILTER) {
            return Err(Refusal::Unsupported("a filter on the source").into());
        }
        offset = Some(filter.described().map_or(filter, |(_, value)| value).core_value());
    }
    Ok(offset)
}

fn open(
    terminus: Terminus<'_>,
    request: &Attach<'_>,
    context: &mut Context,
    now: Time,
    out: &mut Output,
) -> Result<Link, Error> {
    let mut node = terminus.dynamic.then(|| Node::create(context, now)).transpose()?;
    let address = node.as_ref().map(Node::address).or(terminus.address).map(Address::parse).transpose()?;
    let link = match request.role {
        Role::Sender => {
            open_target(address, request, context, now, out).map(|link| Link::Publishing(link.with_node(node.take())))
        }
        Role::Receiver => open_source(address, terminus, request, context, now, out)
            .map(|link| Link::Consuming(Box::new(link.with_node(node.take())))),
    };
    if let Some(unused) = node {
        unused.delete(context, now);
    }
    link
}

fn open_target(
    address: Option<Address<'_>>,
    request: &Attach<'_>,
    context: &mut Context,
    now: Time,
    out: &mut Output,
) -> Result<PublishingLink, Error> {
    match &address {
        Some(Address::Queue(address)) => {
            context.rights.store_in(address)?;
            out.hold_until(context.engine.open_target(address, now)?);
        }
        Some(Address::Exchange { exchange, routing_key }) => {
            context.rights.publish_along(Route { exchange, routing_key }, &[])?;
            context.router.check(exchange)?;
        }
        None => {}
    }
    Ok(PublishingLink::new(address, request))
}

fn open_source(
    address: Option<Address<'_>>,
    terminus: Terminus<'_>,
    request: &Attach<'_>,
    context: &Context,
    now: Time,
    out: &mut Output,
) -> Result<ConsumingLink, Error> {
    let Some(Address::Queue(address)) = address else {
        return Err(Condition::InvalidField.because("a source must be the address of a queue"));
    };
    let stream_offset = terminus.stream_offset.map(|offset| ("stream-offset", offset));
    let options = ConsumerOptions::parse(request.properties.clone().core_values().chain(stream_offset))?;
    let feedback = if request.is_presettled() { Feedback::None } else { Feedback::Settlement };
    let mut subscription =
        Subscription::new(Source::parse(&address)?, options, feedback, context.waker.clone(), &context.client);
    subscription.fits = request.max_message_size.map(|limit| message::fits(limit, context.shared.readers.clone()));
    let membership = context.rights.consume(&subscription)?;
    let (consumer, lsn) = context.engine.subscribe(subscription, now)?;
    out.hold_until(lsn);
    Ok(ConsumingLink::new(consumer, membership, request))
}

/// The client's own terminus goes back as it came. The broker's states only what is in effect.
fn write_reply(
    request: &Attach<'_>,
    terminus: Option<Terminus<'_>>,
    context: &Context,
    channel: u16,
    out: &mut Output,
) -> Result<(), Error> {
    frame::write_within(out, context.frame_bytes, channel, descriptor::ATTACH, |fields| {
        fields.string(request.name).uint(request.handle).bool(request.role == Role::Sender);
        fields.or_null(request.snd_settle_mode, Writer::ubyte).or_null(request.rcv_settle_mode, Writer::ubyte);
        if request.role == Role::Sender {
            fields.item(request.source).or_null(terminus, write_target);
            fields.null().null().null().ulong(max_message_bytes(context) as u64);
        } else {
            fields.or_null(terminus, write_source).item(request.target);
            fields.null().null().uint(0); // The initial delivery count.
        }
    })
}

fn write_target<'w, 'b>(to: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    to.described(descriptor::TARGET).list(|fields| _ = write_node(fields, terminus))
}

fn write_source<'w, 'b>(to: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    to.described(descriptor::SOURCE).list(|fields| {
        write_node(fields, terminus).null().null().item(terminus.filter);
        // The default outcome, and the possible ones.
        fields.described(descriptor::RELEASED).empty_list().symbols(OUTCOMES);
    })
}

/// The fields that a source and a target both start with.
fn write_node<'w, 'b>(fields: &'w mut Writer<'b>, terminus: Terminus<'_>) -> &'w mut Writer<'b> {
    fields.or_null(terminus.address, Writer::string).null().null().null().bool(terminus.dynamic)
}
