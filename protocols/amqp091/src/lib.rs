//! AMQP 0.9.1 for Weir. Where the specification and RabbitMQ 4 differ, this follows RabbitMQ.
//!
//! `wire` is the codec. `connection` takes frames through the `handshake` and then to each `channel`, which
//! calls the core. `convert` joins AMQP's properties to the view that other protocols share.

mod channel;
mod connection;
mod convert;
mod fault;
mod handshake;
mod wire;

use std::net::SocketAddr;
use std::task::Waker;

pub use convert::read_view;
use weir_core::{Engine, Time};
use weir_session::Session;
use weir_view::Readers;

use crate::channel::Context;
use crate::connection::Connection;

/// What all AMQP 0.9.1 connections to one broker share.
pub struct Server {
    engine: Engine,
    readers: Readers,
}

impl Server {
    pub fn new(engine: Engine, readers: Readers) -> Self {
        Self { engine, readers }
    }

    /// The session expects the connection's bytes from the first, protocol header included.
    pub fn accept(&self, peer: SocketAddr, waker: Waker, now: Time) -> Box<dyn Session> {
        let context = Context::new(self.engine.clone(), self.readers.clone(), peer.to_string(), waker);
        Box::new(Connection::new(context, now))
    }
}
