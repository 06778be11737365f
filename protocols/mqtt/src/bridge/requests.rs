//! The packets that only a client sends, which `rumqttc` encodes. The others are the same in both directions, so the
//! broker's own codec handles them, without copying a message or trusting a length.

use bytes::BytesMut;
use rumqttc::mqttbytes::{self, v4};
use rumqttc::v5::mqttbytes::{self as mqtt5, v5};
use weir_gateway::Output;
use weir_model::{BridgeProtocol, BridgeRoute, BridgeSettings};

use crate::bridge_properties::GREETING;
use crate::codec::{FixedHeader, PacketId, Version};

/// The most messages that are unconfirmed in one direction. The dedup ids that a session keeps depend on it.
pub(super) const MAX_WINDOW: usize = 1024;
/// Where the protocol level is in the body of a CONNECT, and the bit in it by which Mosquitto knows a bridge.
const BRIDGE_BIT: (usize, u8) = (6, 0x80);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProtocolVariant {
    V5,
    /// The other broker then sends back nothing that the bridge has sent, and passes the retain flag on.
    V311AsBridge,
    V311,
}

impl ProtocolVariant {
    pub(super) fn first(settings: &BridgeSettings) -> Self {
        if settings.protocol == Some(BridgeProtocol::V311) { Self::of_v311(settings) } else { Self::V5 }
    }

    /// What to try if a broker refuses this one.
    pub(super) fn fallback(self, settings: &BridgeSettings) -> Option<Self> {
        match self {
            Self::V5 => settings.protocol.is_none().then(|| Self::of_v311(settings)),
            Self::V311AsBridge => Some(Self::V311),
            Self::V311 => None,
        }
    }

    fn of_v311(settings: &BridgeSettings) -> Self {
        if settings.try_private && !settings.incoming.is_empty() { Self::V311AsBridge } else { Self::V311 }
    }

    pub(super) fn version(self) -> Version {
        if self == Self::V5 { Version::V5 } else { Version::V311 }
    }
}

/// Many brokers may have a bridge of one name to one centre, so the default has the bridge's random id in it.
pub(super) fn client_id(settings: &BridgeSettings, bridge_id: u64) -> String {
    settings.client_id.clone().unwrap_or_else(|| format!("weir-{}-{:012x}", settings.name, bridge_id >> 16))
}

/// Writes one connection's requests.
pub(super) struct Requests<'a> {
    pub settings: &'a BridgeSettings,
    pub variant: ProtocolVariant,
    pub out: &'a mut Output,
}

impl Requests<'_> {
    pub(super) fn connect(&mut self, bridge_id: u64, clean_start: bool, max_packet_bytes: usize) {
        let settings = self.settings;
        let (client_id, keep_alive) = (client_id(settings, bridge_id), settings.keep_alive.as_secs() as u16);
        let login = (settings.username.is_some() || settings.password.is_some())
            .then(|| [&settings.username, &settings.password].map(|text| text.clone().unwrap_or_default()));
        if self.variant == ProtocolVariant::V5 {
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: (!settings.clean_session).then_some(u32::MAX),
                receive_maximum: Some(MAX_WINDOW as u16),
                max_packet_size: max_packet_bytes.try_into().ok(),
                user_properties: vec![(GREETING.into(), "1".into())],
                ..v5::ConnectProperties::new()
            });
            let will =
                settings.state_topic.as_ref().map(|it| v5::LastWill::new(it, "0", mqtt5::QoS::AtLeastOnce, true, None));
            let login = login.map(|[name, password]| v5::Login::new(name, password));
            return self.write_v5(&v5::Packet::Connect(
                v5::Connect { keep_alive, client_id, clean_start, properties },
                will,
                login,
            ));
        }
        let start = self.out.buffer().len();
        self.write_v311(&v4::Packet::Connect(v4::Connect {
            keep_alive,
            clean_session: clean_start,
            last_will: settings
                .state_topic
                .as_ref()
                .map(|it| v4::LastWill::new(it, "0", mqttbytes::QoS::AtLeastOnce, true)),
            login: login.map(|[name, password]| v4::Login::new(name, password)),
            ..v4::Connect::new(client_id)
        }));
        let packet = &mut self.out.buffer()[start..];
        let body_len = FixedHeader::peek(packet).ok().flatten().and_then(|header| header.body(packet)).map(<[u8]>::len);
        if let Some(body_len) = body_len.filter(|_| self.variant == ProtocolVariant::V311AsBridge) {
            packet[packet.len() - body_len + BRIDGE_BIT.0] |= BRIDGE_BIT.1;
        }
    }

    pub(super) fn subscribe(&mut self, pkid: PacketId, route: &BridgeRoute) {
        let path = route.source_filter().to_owned();
        if self.variant != ProtocolVariant::V5 {
            let filter = v4::SubscribeFilter::new(path, mqttbytes::qos(route.qos).expect("a route's QoS is valid"));
            return self.write_v311(&v4::Packet::Subscribe(v4::Subscribe { pkid, filters: vec![filter] }));
        }
        let filter = v5::Filter {
            path,
            qos: mqtt5::qos(route.qos).expect("a route's QoS is valid"),
            nolocal: !route.is_from_queue(),
            preserve_retain: true,
            retain_forward_rule: v5::RetainForwardRule::OnNewSubscribe,
        };
        let (group, prefetch) = (route.group_in(&self.settings.name), MAX_WINDOW.to_string());
        let options = [("consumer-group", group), ("ack-mode", "auto"), ("prefetch", &prefetch)];
        let user_properties = options.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let properties = route.is_from_queue().then_some(v5::SubscribeProperties { id: None, user_properties });
        self.write_v5(&v5::Packet::Subscribe(v5::Subscribe { pkid, filters: vec![filter], properties }));
    }

    pub(super) fn unsubscribe(&mut self, pkid: PacketId, filters: Vec<String>) {
        match self.variant {
            ProtocolVariant::V5 => {
                self.write_v5(&v5::Packet::Unsubscribe(v5::Unsubscribe { pkid, filters, properties: None }))
            }
            _ => self.write_v311(&v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, topics: filters })),
        }
    }

    pub(super) fn ping(&mut self) {
        self.write_v311(&v4::Packet::PingReq);
    }

    fn write_v5(&mut self, packet: &v5::Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, None).expect("the settings are far below the limit on a packet");
        self.out.buffer().extend_from_slice(&bytes);
    }

    fn write_v311(&mut self, packet: &v4::Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, usize::MAX).expect("the settings are far below the limit on a packet");
        self.out.buffer().extend_from_slice(&bytes);
    }
}
