//! The PUBLISH that a stored message becomes on its way to the other broker.

use std::borrow::Cow;

use weir_gateway::{Output, OwnedTopicDelivery};
use weir_model::{QUEUE_PREFIX, Time, is_queue_address};

use super::sources::HeldMessage;
use crate::bridge::remote::LinkContext;
use crate::bridge_properties::{DEDUP_ID, dedup_id_of, has_looped, put_for_bridge, put_hop, put_number};
use crate::codec::{PacketId, Properties, Publish, Qos, is_topic_name, legal_text, wire};
use crate::content::OutgoingContent;

/// Why a message can never be sent.
#[derive(Clone, Copy, thiserror::Error, Debug)]
pub(super) enum Unsendable {
    #[error("it has crossed this bridge before, or too many others")]
    Looped,
    #[error("no route carries its topic")]
    NoRoute,
    #[error("it is over the other broker's limit on a packet")]
    TooLarge,
}

/// The message's topic, or for a job its `$queue/` address.
pub(super) fn local_topic(message: &HeldMessage) -> Cow<'_, str> {
    let (queue, key) = (message.delivery.queue().as_str(), legal_text(message.delivery.message().key()));
    match &*key {
        _ if message.is_from_backlog() => key,
        "" => format!("{QUEUE_PREFIX}{queue}").into(),
        key => format!("{QUEUE_PREFIX}{queue}/{key}").into(),
    }
}

/// Returns the QoS at which it has been written.
pub(super) fn write(
    context: &LinkContext,
    message: &HeldMessage,
    id: PacketId,
    now: Time,
    out: &mut Output,
) -> Result<Qos, Unsendable> {
    let LinkContext { settings, cx, remote, .. } = context;
    let (delivery, local) = (&message.delivery, local_topic(message));
    let routes = message.route.map_or(&settings.outgoing[..], |index| &settings.outgoing[index..=index]);
    let mapped = routes.iter().find_map(|route| Some((route, route.map(&local).filter(|it| is_topic_name(it))?)));
    let (route, topic) = mapped.ok_or(Unsendable::NoRoute)?;
    let content = OutgoingContent::new(delivery.message(), cx.gateway.readers());
    if has_looped(content.properties(), &[context.id], &local) {
        return Err(Unsendable::Looped);
    }
    let qos = wire::qos(route.qos).map_or(remote.max_qos, |qos| qos.min(remote.max_qos));
    let mut properties = Vec::new();
    if cx.encoder.is_v5() {
        put_for_bridge(&mut properties, delivery, content.properties(), now);
        put_hop(&mut properties, context.id, &local);
    }
    if remote.is_weir && qos > Qos::AtMostOnce {
        let dedup_id = dedup_id_of(delivery) ^ context.id;
        put_number(&mut properties, DEDUP_ID, dedup_id);
        // The queue then knows a repeat even if the session has gone, or a stream's reader has gone back far.
        let has_own = ["dedup-id", "x-dedup-id"].iter().any(|name| content.properties().named(name).next().is_some());
        if is_queue_address(&topic) && !has_own {
            put_number(&mut properties, "dedup-id", dedup_id);
        }
    }
    let was_retained = || OwnedTopicDelivery::from_session_queue(delivery).as_delivery().attributes.retain;
    let retain = remote.has_retained && message.is_from_backlog() && was_retained();
    let (dup, properties) = (qos > Qos::AtMostOnce && delivery.is_redelivery(), Properties(&properties));
    let publish = Publish { topic: &topic, qos, id, dup, retain, properties, payload: content.payload() };
    if !cx.encoder.fits(&publish) {
        return Err(Unsendable::TooLarge);
    }
    cx.encoder.publish_head(out.buffer(), &publish);
    content.put_payload(out);
    Ok(qos)
}
