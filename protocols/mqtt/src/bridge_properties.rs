//! The user properties by which bridges keep a message from arriving twice or going round in a loop.

use std::time::Duration;

use weir_model::{DedupId, Delivery, Mode, Time};

use crate::codec::Properties;
use crate::codec::properties::{self, PropertyValue, USER_PROPERTY};
use crate::content::PropertyEdits;

/// In CONNECT, it says that the client is a Weir's bridge. In CONNACK, it says that the broker is a Weir.
pub(crate) const GREETING: &str = "weir-bridge";
/// It is the same each time that a message is sent. Only Weirs exchange it, and it is never stored.
pub(crate) const DEDUP_ID: &str = "bridge-dedup-id";
/// A message gains one for each bridge that it crosses.
const HOP: &str = "bridge-hop";
/// A loop whose prefixes change the topic each time is cut off after this many hops.
const MAX_HOPS: usize = 16;

pub(crate) fn put_number(buffer: &mut Vec<u8>, name: &str, number: u64) {
    properties::put(buffer, USER_PROPERTY, PropertyValue::Pair(name, &format!("{number:x}")));
}

pub(crate) fn number(properties: Properties<'_>, name: &str) -> Option<u64> {
    properties.named(name).next().and_then(parse)
}

fn parse(hex: &str) -> Option<u64> {
    u64::from_str_radix(hex, 16).ok()
}

/// An offset is used again after a restore from a backup, but not at the same time.
pub(crate) fn dedup_id_of(delivery: &Delivery) -> u64 {
    DedupId::short(&format!("{} {} {}", delivery.queue().as_str(), delivery.offset(), delivery.stored_at().as_ms()))
}

pub(crate) fn without_dedup_id(properties: Properties<'_>) -> Vec<u8> {
    properties.filtered(|_, datum| !matches!(datum, PropertyValue::Pair(DEDUP_ID, _)))
}

/// Notes that a message has been at the broker of `bridge_id`, under `topic`. With the topic in it, a reply that copies
/// the properties of its request is not taken for the request.
pub(crate) fn put_hop(buffer: &mut Vec<u8>, bridge_id: u64, topic: &str) {
    put_number(buffer, HOP, bridge_id ^ DedupId::short(topic));
}

/// Whether a message has crossed one of these bridges under `topic`, or has crossed too many.
pub(crate) fn has_looped(properties: Properties<'_>, bridge_ids: &[u64], topic: &str) -> bool {
    let is_own = |hop: u64| bridge_ids.contains(&(hop ^ DedupId::short(topic)));
    properties.named(HOP).enumerate().any(|(earlier, hop)| earlier >= MAX_HOPS || parse(hop).is_some_and(is_own))
}

/// Appends the properties with which a stored message crosses a bridge.
pub(crate) fn put_for_bridge(buffer: &mut Vec<u8>, delivery: &Delivery, original: Properties<'_>, now: Time) {
    let has_waited = delivery.origin.mode == Mode::Classic && delivery.message().not_before().is_some();
    let is_served_delay =
        |datum: PropertyValue<'_>| has_waited && matches!(datum, PropertyValue::Pair("delay" | "x-delay", _));
    // An interval of 0 would mean that it never expires.
    let time_left = delivery.time_left(now).map(|left| left.max(Duration::from_secs(1)));
    let kept = original.filtered(|_, datum| !is_served_delay(datum));
    PropertyEdits { subscription_ids: &[], time_left }.apply(buffer, Properties(&kept), |name| name == DEDUP_ID);
}
