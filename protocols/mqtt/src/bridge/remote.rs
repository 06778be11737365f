//! What the other broker has agreed to, and what its codes mean.

use std::sync::Arc;
use std::time::Duration;

use weir_gateway::ClientSession;
use weir_model::{BridgeSettings, Time};

use super::requests::{MAX_WINDOW, ProtocolVariant};
use crate::bridge_properties::GREETING;
use crate::client::ConnectionContext;
use crate::codec::properties::{
    MAXIMUM_PACKET_SIZE, MAXIMUM_QOS, REASON_STRING, RECEIVE_MAXIMUM, RETAIN_AVAILABLE, SERVER_KEEP_ALIVE,
};
use crate::codec::{MAX_PACKET_BYTES, Properties, Qos, ReasonCode, wire};

/// An MQTT 3.1.1 broker cannot say how much it takes. This is what Mosquitto does by default.
const V311_WINDOW: usize = 20;
const MAX_REASON_BYTES: usize = 200;

/// What both directions of one connection work with.
pub(super) struct LinkContext {
    /// The bridge's random id.
    pub id: u64,
    pub settings: Arc<BridgeSettings>,
    pub cx: ConnectionContext,
    pub session: ClientSession,
    pub remote: RemoteTerms,
}

pub(super) struct RemoteTerms {
    pub is_weir: bool,
    pub window: usize,
    pub max_packet_bytes: usize,
    pub max_qos: Qos,
    pub has_retained: bool,
    pub keep_alive: Duration,
}

impl RemoteTerms {
    pub(super) fn new(settings: &BridgeSettings, variant: ProtocolVariant, connack: Properties<'_>) -> Self {
        let usual_window = match variant {
            ProtocolVariant::V5 => MAX_WINDOW,
            // Mosquitto acks and drops the QoS 2 messages that are beyond its own window.
            _ if settings.outgoing.iter().any(|route| route.qos == 2) => 1,
            _ => V311_WINDOW,
        };
        let window = settings.max_inflight.map_or(usual_window, usize::from);
        let at_most = |id, own: usize| connack.number(id).map_or(own, |limit| limit.min(own));
        let keep_alive = connack.number(SERVER_KEEP_ALIVE).filter(|&secs| secs > 0);
        Self {
            is_weir: connack.named(GREETING).next().is_some(),
            window: at_most(RECEIVE_MAXIMUM, window.min(MAX_WINDOW)),
            max_packet_bytes: at_most(
                MAXIMUM_PACKET_SIZE,
                settings.max_packet_size.map_or(MAX_PACKET_BYTES, |it| it as usize),
            ),
            max_qos: connack.number(MAXIMUM_QOS).and_then(|it| wire::qos(it as u8)).unwrap_or(Qos::ExactlyOnce),
            has_retained: connack.number(RETAIN_AVAILABLE) != Some(0),
            keep_alive: keep_alive.map_or(settings.keep_alive, |secs| Duration::from_secs(secs as u64)),
        }
    }
}

impl LinkContext {
    /// Tells this broker's own subscribers.
    pub(super) fn announce_state(&self, state: &str, now: Time) {
        let topic = format!("$SYS/broker/connection/{}/state", self.settings.name);
        self.cx.server.services().topics().announce([(topic, state)], now);
    }
}

/// Whether a broker that has refused a message with this code would do so again.
pub(super) fn is_final(reason: ReasonCode) -> bool {
    matches!(
        reason,
        ReasonCode::IMPLEMENTATION_SPECIFIC
            | ReasonCode::NOT_AUTHORIZED
            | ReasonCode::TOPIC_INVALID
            | ReasonCode::PACKET_TOO_LARGE
            | ReasonCode::PAYLOAD_FORMAT_INVALID
    )
}

/// The broker's own words if it has given any, and otherwise the code's. Those below 0x80 are MQTT 3's for CONNACK.
pub(super) fn describe(ReasonCode(code): ReasonCode, properties: Properties<'_>) -> String {
    let meaning = properties.text(REASON_STRING).unwrap_or(match code {
        2 => "the client id is not valid, or keep_alive is too long",
        0x85 => "the client id is not valid",
        3 | 0x88 | 0x89 => "the broker is unavailable",
        4 | 0x86 => "the user name or password is wrong",
        5 | 0x87 => "not authorized",
        0x8B => "the broker is stopping",
        0x8E => "another connection has the client id",
        0x8F | 0x90 => "the topic is not valid",
        0x95 => "the packet is too large",
        0x97 => "a quota is exceeded",
        0x9A | 0x9B => "the broker has no retained messages or no QoS 1, which state_topic needs",
        _ => "no reason is given",
    });
    format!("{} ({code:#04x})", &meaning[..meaning.floor_char_boundary(MAX_REASON_BYTES)])
}
