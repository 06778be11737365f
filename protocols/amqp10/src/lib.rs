//! AMQP 1.0 for Weir: a codec, and the connection, session and link state machines over it.
//!
//! The codec is our own. Transfers, dispositions and message sections have to be read in place and passed on
//! undecoded, and `serde_amqp` can do neither. It also trusts stated sizes and depths, so every frame would need a
//! validating pass first, and that pass is most of a reader. The tests check the codec against `serde_amqp`.

mod address;
pub mod codec;
mod connection;
mod context;
mod handshake;
mod link;
mod management;
mod message;
mod sasl;
mod session;
mod window;

use std::task::Waker;

pub use codec::error::Error;
pub use handshake::{AMQP_HEADER, SASL_HEADER, VIRTUAL_HOST_PREFIX};
pub use message::{PublishedMessage, read_view};
use weir_gateway::{Backend, RemoteClient};
use weir_model::Time;

use crate::connection::Connection;
use crate::context::ConnectionContext;

/// The state machine of a new connection. It expects the connection from its first byte, protocol header included.
pub fn accept(
    backend: impl Into<Backend>,
    peer: RemoteClient,
    waker: Waker,
    now: Time,
) -> Box<dyn weir_gateway::ProtocolConnection> {
    Box::new(Connection::new(ConnectionContext::new(&backend.into(), &peer, waker, now), peer))
}
