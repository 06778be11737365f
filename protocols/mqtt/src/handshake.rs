//! From CONNECT to CONNACK.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::{Time, is_queue_address};
use weir_session::Output;

use crate::Shared;
use crate::client::{Client, Link};
use crate::codec::encode::Encoder;
use crate::codec::properties;
use crate::codec::{Connect, Fault, MAX_PACKET_BYTES, Reason, Version, Will};
use crate::inbound::{NO_RETAIN, StoredWill};

pub(crate) fn encoder_for(connect: &Connect<'_>) -> Encoder {
    let asked = |id| connect.properties.number(id);
    Encoder {
        version: connect.version,
        max_packet_bytes: asked(properties::MAXIMUM_PACKET_SIZE).unwrap_or(usize::MAX).min(MAX_PACKET_BYTES),
        explains: asked(properties::REQUEST_PROBLEM_INFORMATION) != Some(0),
    }
}

/// Accepts a client and writes its CONNACK.
pub(crate) fn admit(
    shared: &Arc<Shared>,
    connect: &Connect<'_>,
    waker: &Waker,
    now: Time,
    out: &mut Output,
) -> Result<Client, Fault> {
    Fault::new(Reason::BAD_AUTHENTICATION_METHOD, "enhanced authentication is not supported")
        .when(connect.properties.has(properties::AUTHENTICATION_METHOD))?;
    let assigned_id = connect.client_id.is_empty().then(|| assign_id(shared, connect, now)).transpose()?;
    let will = connect.will.as_ref().map(|will| accept_will(shared, will, connect.version, now)).transpose()?;

    let id = assigned_id.as_deref().unwrap_or(connect.client_id);
    let (presence, previous_will) = shared.registry.join(id, waker.clone(), will);
    let encoder = encoder_for(connect);
    encoder.accept(out.buffer(), &terms(shared, connect, assigned_id.as_deref()));

    let link = Link {
        shared: shared.clone(),
        presence,
        id_assigned: assigned_id.is_some(),
        asked_to_persist: connect.properties.number(properties::SESSION_EXPIRY) > Some(0),
        encoder,
        waker: waker.clone(),
    };
    let receive_maximum = connect.properties.number(properties::RECEIVE_MAXIMUM).unwrap_or(u16::MAX.into());
    // A client may be silent for one and a half times its keep-alive.
    let patience =
        (connect.keep_alive_secs > 0).then(|| Duration::from_millis(1500 * u64::from(connect.keep_alive_secs)));
    let mut client = Client::new(link, receive_maximum, patience, now);
    client.publish_will(previous_will, now);
    Ok(client)
}

fn assign_id(shared: &Shared, connect: &Connect<'_>, now: Time) -> Result<String, Fault> {
    let allowed = match connect.version {
        Version::V31 => false,
        Version::V311 => connect.clean_start,
        Version::V5 => true,
    };
    Fault::new(Reason::CLIENT_ID_INVALID, "the client id is empty").unless(allowed)?;
    Ok(shared.registry.assign_id(now))
}

fn accept_will(shared: &Shared, will: &Will<'_>, version: Version, now: Time) -> Result<StoredWill, Fault> {
    NO_RETAIN.when(will.retain && version == Version::V5)?;
    // Nobody will be there to hear of a refusal later.
    Fault::new(Reason::TOPIC_INVALID, "the will's topic is not the address of a queue")
        .when(is_queue_address(will.topic) && shared.engine.open_target(will.topic, now).is_err())?;
    Ok(StoredWill::new(will))
}

/// CONNACK's properties. What they leave out, a client may take for granted.
fn terms(shared: &Shared, connect: &Connect<'_>, assigned_id: Option<&str>) -> Vec<u8> {
    use properties::*;
    let mut terms = Vec::new();
    put(&mut terms, MAXIMUM_PACKET_SIZE, Datum::Long(shared.max_publish_bytes as u32));
    for feature in [RETAIN_AVAILABLE, SUBSCRIPTION_IDS_AVAILABLE, SHARED_AVAILABLE] {
        put(&mut terms, feature, Datum::Byte(0));
    }
    if connect.properties.has(SESSION_EXPIRY) {
        put(&mut terms, SESSION_EXPIRY, Datum::Long(0));
    }
    if let Some(id) = assigned_id {
        put(&mut terms, ASSIGNED_CLIENT_ID, Datum::Text(id));
    }
    terms
}
