//! What CONNECT negotiated for one connection, and the writing of packets under those terms.

use std::sync::Arc;
use std::time::Duration;

use weir_gateway::{Gateway, Output};

use super::aliases::OutboundAliases;
use crate::codec::encode::PacketEncoder;
use crate::codec::{PacketId, PacketKind, ReasonCode};
use crate::context::ServerContext;
use crate::stats::Traffic;

/// Who is at the other end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerKind {
    Client,
    /// Another broker's bridge, which has said so as Mosquitto's does.
    Bridge,
    /// Another Weir's bridge.
    WeirBridge,
    /// The broker that one of this broker's bridges has called.
    RemoteBroker,
}

pub(crate) struct ConnectionContext {
    pub server: Arc<ServerContext>,
    pub id: Arc<str>,
    pub peer_kind: PeerKind,
    pub gateway: Gateway,
    pub encoder: PacketEncoder,
    pub aliases: OutboundAliases,
    pub receive_maximum: usize,
    /// How long the client may be silent.
    pub silence_limit: Option<Duration>,
    /// The traffic that has yet to be added to the server's counters.
    pub received: Traffic,
    pub sent: Traffic,
    /// For the properties of a delivery or a receipt.
    pub scratch: Vec<u8>,
}

impl ConnectionContext {
    /// It has no aliases and no limits yet.
    pub(crate) fn new(
        server: Arc<ServerContext>,
        id: Arc<str>,
        peer_kind: PeerKind,
        gateway: Gateway,
        encoder: PacketEncoder,
    ) -> Self {
        let (received, sent, scratch) = Default::default();
        let (aliases, receive_maximum) = (OutboundAliases::new(0), u16::MAX.into());
        Self {
            server,
            id,
            peer_kind,
            gateway,
            encoder,
            aliases,
            receive_maximum,
            silence_limit: None,
            received,
            sent,
            scratch,
        }
    }

    /// Whether its PUBACKs and PUBRECs may say what became of a publish. Another broker has no use for that.
    pub(crate) fn takes_receipts(&self) -> bool {
        self.peer_kind == PeerKind::Client && self.encoder.is_v5() && self.encoder.explains
    }

    /// The encoder, for writing one packet.
    pub(crate) fn reply(&mut self) -> PacketEncoder {
        self.sent.packets += 1;
        self.encoder
    }

    /// A PUBACK, PUBREC, PUBREL or PUBCOMP without a reason string.
    pub(crate) fn ack(&mut self, kind: PacketKind, id: PacketId, reason: ReasonCode, out: &mut Output) {
        self.reply().ack(out.buffer(), kind, id, reason, None);
    }
}
