//! MQTT 3.1, 3.1.1 and 5 on the wire: what a client may send is decoded in place, and what a server sends is encoded.
//!
//! Decoding is strict. Whatever the specification calls malformed or a protocol error is a [`ProtocolError`] with that
//! code.

mod connect;
pub mod encode;
mod packet;
pub mod properties;
mod reason;
mod server_packet;
#[cfg(test)]
mod tests;
pub mod wire;

pub use connect::{Connect, Will};
pub(crate) use packet::whole_packets;
pub use packet::{Ack, FixedHeader, Packet, PacketKind, Publish, Subscribe, TopicFilterRequest, Unsubscribe};
pub use properties::Properties;
pub use reason::{ProtocolError, ReasonCode};
pub use server_packet::ServerPacket;
pub use weir_gateway::Qos;
pub use wire::is_legal_topic_name;
pub(crate) use wire::{MAX_FIELD_BYTES, MAX_PACKET_BYTES, is_legal, is_topic_name, legal_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// Never zero.
pub type PacketId = u16;
