//! Telling an MQTT 5 client how many messages its session has missed.

use weir_gateway::ConnectedSession;

use crate::codec::encode::PacketEncoder;
use crate::codec::properties::{self, PropertyValue, USER_PROPERTY};

/// The user property, on CONNACK or on the next message after a gap.
pub(super) const MISSED_MESSAGES: &str = "missed-messages";

pub(super) fn put_missed(properties: &mut Vec<u8>, missed: u64) {
    properties::put(properties, USER_PROPERTY, PropertyValue::Pair(MISSED_MESSAGES, &missed.to_string()));
}

/// Adds the session's gap to the properties of its CONNACK, if it has one and the client accepts the packet with it.
pub(super) fn tell_gap_in_connack(session: &mut ConnectedSession, encoder: PacketEncoder, properties: &mut Vec<u8>) {
    let (missed, without) = (session.untold_gap(), properties.len());
    if missed > 0 && encoder.is_v5() {
        put_missed(properties, missed);
        if encoder.fits_connack(properties) { session.note_gap_told(missed) } else { properties.truncate(without) }
    }
}
