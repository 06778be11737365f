//! Answers an attach: finds what its address names, and makes the link or refuses it.

use weir_gateway::{Binding, BindingDestination, Consumer, Gateway, Output, PendingAnswer};
use weir_model::{AckSupport, ConsumerOptions, ExchangeRoute, LeaveReason, Refusal, StreamFilter, Time};

use super::publishing::{Target, max_message_bytes};
use super::terminus::{self, Terminus};
use super::{ConsumingLink, Link, PublishingLink, ResponseLink, write_detach};
use crate::address::{self, Address, DECLARED_QUEUE};
use crate::codec::error::{Condition, Result};
use crate::codec::performative::{Attach, Role};
use crate::codec::{Writer, descriptor, frame};
use crate::context::{ConnectionContext, PendingAttach};
use crate::message::{self, read_field};
use crate::window::SessionWindows;

const DYNAMIC_NODE_PREFIX: &str = "amq.dyn-";
/// The queue behind a source that names an exchange.
const SUBSCRIPTION_PREFIX: &str = "amq.gen-";
/// A [volatile](Terminus::is_volatile) node has the name of a direct reply's queue, which needs no permission.
const VOLATILE_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// Returns the link, or nothing if the gateway has yet to answer: then call it again with the same request. A refused
/// link is attached without the broker's terminus, and detached at once. An error ends the connection.
pub(crate) fn attach(
    request: &Attach<'_>,
    cx: &mut ConnectionContext,
    windows: &mut SessionWindows,
    out: &mut Output,
) -> Result<Option<Link>> {
    let attaching = cx.attaching.take().unwrap_or_else(|| ask_gateway(request, &mut cx.gateway, cx.now));
    if !attaching.answer.is_ready() {
        cx.attaching = Some(attaching);
        return Ok(None);
    }
    let (PendingAttach { answer, dynamic_node }, channel) = (attaching, windows.channel());
    let consumer = match answer.finish(out) {
        Ok(consumer) => consumer,
        Err(error) => {
            tracing::warn!(client = ?cx.gateway.client(), reason = %error, "AMQP 1.0 link refused");
            dynamic_node.inspect(|queue| cx.gateway.delete_exclusive_queue(queue, cx.now));
            write_reply(request, None, cx, channel, out)?;
            write_detach(channel, request.handle, true, Some(&error), out);
            return Ok(Some(Link::Detached));
        }
    };
    let terminus = Terminus::read(request)?;
    let made =
        dynamic_node.as_deref().map(|it| if terminus.is_volatile { address::of_queue(it) } else { it.to_owned() });
    let address = terminus.address.or(made.as_deref());
    let mut link = match (consumer, request.role) {
        (Some(consumer), _) => Link::Consuming(ConsumingLink::new(consumer, dynamic_node, request).into()),
        (None, Role::Receiver) => Link::Responses(ResponseLink::new(request.handle)),
        (None, Role::Sender) => {
            let target = match address {
                _ if terminus.is_management() => Target::Management,
                Some(address) => Target::Address(Address::parse(address)?.into_owned()),
                None => Target::Relay,
            };
            Link::Publishing(PublishingLink::new(target, dynamic_node, request))
        }
    };
    if let Err(error) = write_reply(request, Some(Terminus { address, ..terminus }), cx, channel, out) {
        link.close(cx, LeaveReason::Left);
        return Err(error);
    }
    if let Link::Publishing(link) = &mut link {
        link.grant_credit(windows, out);
    }
    Ok(Some(link))
}

fn ask_gateway(request: &Attach<'_>, gateway: &mut Gateway, now: Time) -> PendingAttach {
    let mut dynamic_node = None;
    let mut ask = || {
        let terminus = Terminus::read(request)?;
        let (text, mut declared) = (terminus.address.unwrap_or_default(), PendingAnswer::ready(Ok(())));
        let mut address = terminus.address.map(Address::parse).transpose()?;
        let is_older_source = request.role == Role::Receiver && Address::parse_older(text).is_some();
        let subscribed = address.take_if(|it| is_older_source && !matches!(it, Address::Queue(_)));
        if terminus.dynamic || subscribed.is_some() {
            let prefix = match terminus.is_volatile {
                _ if subscribed.is_some() => SUBSCRIPTION_PREFIX,
                true => VOLATILE_PREFIX,
                false => DYNAMIC_NODE_PREFIX,
            };
            let queue = dynamic_node.insert(gateway.backend().unique_name(prefix, now));
            declared = gateway.declare_reply_queue(queue, false, now).map(drop);
            if let Some(ExchangeRoute { exchange, routing_key }) = subscribed.as_ref().map(|it| it.route(|| "")) {
                let binding =
                    Binding { exchange, to: BindingDestination::Queue(queue), routing_key, arguments: vec![] };
                declared = declared.and(gateway.bind(binding, now));
            }
            address = Some(Address::Queue(queue.clone().into()));
        } else if let Some(Address::Queue(name)) = address.as_ref().filter(|_| text.starts_with(DECLARED_QUEUE)) {
            declared = gateway.ensure_queue(name, now);
        }
        let opened = match (request.role, address) {
            _ if terminus.is_management() => PendingAnswer::ready(Ok(None)),
            (Role::Sender, None) => PendingAnswer::ready(Ok(None)),
            (Role::Sender, Some(Address::BySubject { exchange })) if exchange.is_empty() => {
                PendingAnswer::ready(Ok(None))
            }
            (Role::Sender, Some(Address::BySubject { exchange })) => {
                gateway.inspect_exchange(&exchange, now).map(|()| None)
            }
            (Role::Sender, Some(address)) => gateway.open_target(address.for_gateway(|| ""), [], now).map(|()| None),
            (Role::Receiver, Some(Address::Queue(queue))) => {
                subscribe(&queue, terminus, request, gateway, now)?.map(Some)
            }
            (Role::Receiver, _) => {
                return Err(Condition::InvalidField.because("a source must be the address of a queue"));
            }
        };
        Ok(declared.and(opened))
    };
    let answer = ask().map_or_else(|error| PendingAnswer::ready(Err(error)), |answer| answer.map(|consumer| consumer));
    PendingAttach { answer, dynamic_node }
}

fn subscribe(
    queue: &str,
    terminus: Terminus<'_>,
    request: &Attach<'_>,
    gateway: &Gateway,
    now: Time,
) -> Result<PendingAnswer<Consumer>, Refusal> {
    let stream_offset = terminus.stream_offset.map(|offset| ("stream-offset", offset.core_value()));
    // RabbitMQ's clients give `priority` behind this prefix.
    let properties = request.properties.clone().core_values();
    let properties = properties.map(|(name, value)| (name.strip_prefix("rabbitmq:").unwrap_or(name), value));
    let mut options = ConsumerOptions::parse(properties.chain(stream_offset))?;
    let [values, match_unfiltered] = [terminus.stream_filter, terminus.match_unfiltered].map(|it| it.map(read_field));
    options.stream_filter = StreamFilter::parse(values, match_unfiltered)?;
    let ack_support = if request.is_presettled() { AckSupport::None } else { AckSupport::Settlement };
    let mut subscription = gateway.subscription(queue, ack_support)?;
    subscription.options = options;
    subscription.fits = request.max_message_size.map(|limit| message::fits(limit, gateway.readers().clone()));
    Ok(gateway.subscribe(subscription, now))
}

/// The client's own terminus goes back as it came. The broker's states only what is in effect.
fn write_reply(
    request: &Attach<'_>,
    terminus: Option<Terminus<'_>>,
    cx: &ConnectionContext,
    channel: u16,
    out: &mut Output,
) -> Result<()> {
    frame::write_within(out, cx.frame_bytes, channel, descriptor::ATTACH, |fields| {
        fields.string(request.name).uint(request.handle).bool(request.role == Role::Sender);
        fields.or_null(request.snd_settle_mode, Writer::ubyte).or_null(request.rcv_settle_mode, Writer::ubyte);
        if request.role == Role::Sender {
            fields.item(request.source).or_null(terminus, terminus::write_target);
            fields.null().null().null().ulong(max_message_bytes(cx) as u64);
        } else {
            fields.or_null(terminus, terminus::write_source).item(request.target);
            fields.null().null().uint(0); // The initial delivery count.
        }
    })
}
