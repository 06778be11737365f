//! Answers an attach: finds what its address names, and makes the link or refuses it.

use weir_core::{ConsumerOptions, Feedback, Refusal, Source, Subscription, Time};
use weir_session::Output;

use super::publishing::max_message_bytes;
use super::{ConsumingLink, Link, PublishingLink, write_detach};
use crate::codec::performative::{Attach, Role};
use crate::codec::{Item, Writer, descriptor, frame};
use crate::context::Context;
use crate::error::{Condition, Error};
use crate::message;
use crate::window::Windows;

const OUTCOMES: &[&str] = &["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];

/// A refused link is attached without the broker's terminus, and detached at once. An error ends the connection.
pub(crate) fn attach(
    request: &Attach<'_>,
    context: &mut Context,
    windows: &mut Windows,
    now: Time,
    out: &mut Output,
) -> Result<Link, Error> {
    let channel = windows.channel();
    let opened = address(request).and_then(|address| Ok((open(address, request, context, now, out)?, address)));
    match opened {
        Ok((mut link, address)) => {
            if let Err(error) = write_reply(request, Some(address), context, channel, out) {
                link.close(context, now, weir_core::Departure::Left);
                return Err(error);
            }
            if let Link::Publishing(link) = &mut link {
                link.grant_credit(windows, out);
            }
            Ok(link)
        }
        Err(error) => {
            tracing::warn!(client = ?context.client, reason = %error, "AMQP 1.0 link refused");
            write_reply(request, None, context, channel, out)?;
            write_detach(channel, request.handle, true, Some(&error), out);
            Ok(Link::Detached)
        }
    }
}

/// The address in the broker's terminus, unless the link asks for something that the broker cannot do.
fn address<'a>(request: &Attach<'a>) -> Result<&'a str, Error> {
    let unsupported = |what| Err(Refusal::Unsupported(what).into());
    let consumes = request.role == Role::Receiver;
    let terminus = if consumes { request.source } else { request.target };
    let (kind, list) = if terminus.is_null() { (None, Item::default()) } else { terminus.described()? };
    if kind == Some(descriptor::COORDINATOR) {
        return unsupported("a transaction");
    }
    let [address, _durable, _expiry_policy, _timeout, dynamic, _, distribution_mode, filter] = list.fields()?;
    match address.text()? {
        _ if request.resumes => unsupported("link recovery"),
        _ if dynamic.flag()? => unsupported("a dynamic node"),
        _ if consumes && distribution_mode.text()? == Some("copy") => unsupported("the distribution mode copy"),
        _ if consumes && !filter.map()?.is_empty() => unsupported("a filter on the source"),
        Some(address) => Ok(address),
        None if consumes => Err(Condition::InvalidField.because("the source has no address")),
        None => unsupported("a target without an address (anonymous relay)"),
    }
}

fn open(address: &str, request: &Attach<'_>, context: &Context, now: Time, out: &mut Output) -> Result<Link, Refusal> {
    if request.role == Role::Sender {
        out.hold_until(context.engine.open_target(address, now)?);
        return Ok(Link::Publishing(PublishingLink::new(address, request)));
    }
    let options = ConsumerOptions::parse(request.properties.clone().core_values())?;
    let feedback = if request.is_presettled() { Feedback::None } else { Feedback::Settlement };
    let mut subscription =
        Subscription::new(Source::parse(address)?, options, feedback, context.waker.clone(), &context.client);
    subscription.fits = request.max_message_size.map(|limit| message::fits(limit, context.readers.clone()));
    let (consumer, lsn) = context.engine.subscribe(subscription, now)?;
    out.hold_until(lsn);
    Ok(Link::Consuming(ConsumingLink::new(consumer, request)))
}

/// The client's own terminus goes back as it came. The broker's states only what is in effect.
fn write_reply(
    request: &Attach<'_>,
    address: Option<&str>,
    context: &Context,
    channel: u16,
    out: &mut Output,
) -> Result<(), Error> {
    frame::write_within(out, context.frame_bytes, channel, descriptor::ATTACH, |fields| {
        fields.string(request.name).uint(request.handle).bool(request.role == Role::Sender);
        fields.or_null(request.snd_settle_mode, Writer::ubyte);
        if request.role == Role::Sender {
            // The default receiver settle mode, `first`: a confirm also settles.
            fields.null().item(request.source).or_null(address, write_target);
            fields.null().null().null().ulong(max_message_bytes(context) as u64);
        } else {
            fields.or_null(request.rcv_settle_mode, Writer::ubyte).or_null(address, write_source).item(request.target);
            fields.null().null().uint(0); // The initial delivery count.
        }
    })
}

fn write_target<'w, 'b>(to: &'w mut Writer<'b>, address: &str) -> &'w mut Writer<'b> {
    to.described(descriptor::TARGET).list(|fields| {
        fields.string(address);
    })
}

fn write_source<'w, 'b>(to: &'w mut Writer<'b>, address: &str) -> &'w mut Writer<'b> {
    to.described(descriptor::SOURCE).list(|fields| {
        fields.string(address).null().null().null().null().null().null().null();
        // The default outcome, and the possible ones.
        fields.described(descriptor::RELEASED).empty_list().symbols(OUTCOMES);
    })
}
