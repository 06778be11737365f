//! AMQP 0.9.1 for Weir. Where the specification and RabbitMQ 4 differ, this follows RabbitMQ.
//!
//! `wire` is the codec. `connection` takes frames through the `handshake` and then to each `channel`, which
//! calls the gateway. `convert` joins AMQP's properties to the view that other protocols share.
//!
//! The codec is Weir's own. `amq-protocol` copies every field, recurses without a bound and brings a client's
//! dependencies with it, so it serves only as the other side in tests.

mod channel;
mod connection;
mod context;
mod convert;
mod handshake;
mod login;
mod tuning;
pub mod wire;

use std::task::Waker;

pub use channel::{BasicMessage, StoredBasicMessage};
pub use convert::read_view;
pub use handshake::PROTOCOL_HEADER;
use weir_gateway::{Backend, ProtocolConnection, RemoteClient};
use weir_model::Time;
pub use wire::exception::Exception;

use crate::connection::Connection;
use crate::context::ConnectionContext;

/// The session of a new connection. It expects the connection's bytes from the first, protocol header included.
pub fn accept(backend: impl Into<Backend>, peer: RemoteClient, waker: Waker, now: Time) -> Box<dyn ProtocolConnection> {
    Box::new(Connection::new(ConnectionContext::new(&backend.into(), peer, waker, now)))
}
