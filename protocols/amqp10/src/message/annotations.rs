//! The message annotations that say where a message has been, under RabbitMQ's names.

use weir_model::{DeathRecord, Delivery, Mode};

use super::sections::Section;
use crate::codec::{Writer, descriptor};

const ROUTE: [&str; 2] = ["x-exchange", "x-routing-key"];
const DEATHS: &str = "x-opt-deaths";
const STREAM_OFFSET: &str = "x-stream-offset";

/// Writes the publisher's annotations. The broker's take the place of any with the same names.
pub(super) fn write(section: &Section<'_>, delivery: &Delivery, to: &mut Vec<u8>) {
    let message = delivery.message();
    // A dead letter has a route too, which may be through the default exchange.
    let route = message.route().filter(|route| !route.exchange.is_empty() || message.is_dead_letter());
    let is_stream = delivery.origin.mode == Mode::Stream;
    if route.is_none() && !is_stream {
        return to.extend_from_slice(section.encoded);
    }
    let deaths = message.deaths();
    let is_replaced = |name| match name {
        STREAM_OFFSET => is_stream,
        _ if ROUTE.contains(&name) => route.is_some(),
        _ => !deaths.is_empty() && (name == DEATHS || DeathRecord::is_in_summary(name)),
    };
    Writer::new(to).described(descriptor::MESSAGE_ANNOTATIONS).map(|map| {
        for (key, value) in section.items.clone().entries() {
            if !key.text().ok().flatten().is_some_and(is_replaced) {
                map.item(key).item(value);
            }
        }
        if is_stream {
            map.symbol(STREAM_OFFSET).long(delivery.offset().0 as i64);
        }
        let route = route.into_iter().flat_map(|route| ROUTE.into_iter().zip([route.exchange, route.routing_key]));
        route.chain(DeathRecord::summary(&deaths)).for_each(|(name, text)| _ = map.symbol(name).string(text));
        if !deaths.is_empty() {
            // RabbitMQ has an array here, but `fe2o3-amqp` cannot read a message with an array of maps.
            map.symbol(DEATHS).list(|list| deaths.iter().for_each(|death| _ = list.map(|map| write_death(map, death))));
        }
    });
}

fn write_death(map: &mut Writer<'_>, death: &DeathRecord) {
    map.symbol("queue").string(death.queue.as_str()).symbol("reason").symbol(death.reason.as_str());
    map.symbol("count").ulong(death.count).symbol("first-time").timestamp(death.time.as_ms());
    map.symbol("last-time").timestamp(death.last_time().as_ms());
    map.symbol("exchange").string(&death.exchange).symbol("routing-keys").strings(death.routing_keys());
    if let Some(ttl_ms) = death.original_ttl_ms {
        map.symbol("ttl").uint(ttl_ms.try_into().unwrap_or(u32::MAX));
    }
}
