//! The message annotations that say where a message has been, under RabbitMQ's names.

use weir_core::{Death, Message};

use super::sections::Section;
use crate::codec::{Writer, descriptor};

const ROUTE: [&str; 2] = ["x-exchange", "x-routing-key"];
const DEATHS: &str = "x-opt-deaths";
const FIRST_DEATH: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST_DEATH: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// Writes the publisher's annotations. The broker's take the place of any with the same names.
pub(super) fn write(section: &Section<'_>, message: &Message, to: &mut Vec<u8>) {
    // A dead letter has a route too, which may be through the default exchange.
    let Some(route) = message.route().filter(|route| !route.exchange.is_empty() || message.is_dead_letter()) else {
        return to.extend_from_slice(section.encoded);
    };
    let deaths = message.deaths();
    let is_about_death = |name| name == DEATHS || FIRST_DEATH.contains(&name) || LAST_DEATH.contains(&name);
    let is_replaced = |name| ROUTE.contains(&name) || (!deaths.is_empty() && is_about_death(name));
    Writer::new(to).described(descriptor::MESSAGE_ANNOTATIONS).map(|map| {
        for (key, value) in section.items.clone().entries() {
            if !key.text().ok().flatten().is_some_and(is_replaced) {
                map.item(key).item(value);
            }
        }
        write_texts(map, ROUTE, [route.exchange, route.routing_key]);
        let first = deaths.iter().rev().min_by_key(|death| death.time);
        if let Some((first, last)) = first.zip(deaths.first()) {
            for (names, death) in [(FIRST_DEATH, first), (LAST_DEATH, last)] {
                write_texts(map, names, [death.queue.as_str(), death.reason.as_str(), &death.exchange]);
            }
            // RabbitMQ has an array here, but `fe2o3-amqp` cannot read a message with an array of maps.
            map.symbol(DEATHS).list(|list| deaths.iter().for_each(|death| _ = list.map(|map| write_death(map, death))));
        }
    });
}

fn write_texts<const N: usize>(map: &mut Writer<'_>, names: [&str; N], texts: [&str; N]) {
    for (name, text) in names.into_iter().zip(texts) {
        map.symbol(name).string(text);
    }
}

fn write_death(map: &mut Writer<'_>, death: &Death) {
    map.symbol("queue").string(death.queue.as_str()).symbol("reason").symbol(death.reason.as_str());
    map.symbol("count").ulong(death.count).symbol("first-time").timestamp(death.time.unix_ms());
    map.symbol("exchange").string(&death.exchange).symbol("routing-keys").string_array(&death.routing_key);
    if let Some(ttl_ms) = death.original_ttl_ms {
        map.symbol("ttl").uint(ttl_ms.try_into().unwrap_or(u32::MAX));
    }
}
