//! AMQP 1.0 for Weir: a codec, and the connection, session and link state machines over it.
//!
//! The codec is our own. Transfers, dispositions and message sections have to be read in place and passed on
//! undecoded, and `serde_amqp` can do neither. It also trusts stated sizes and depths, so every frame would need a
//! validating pass first, and that pass is most of a reader. The tests check the codec against `serde_amqp`.

mod address;
mod codec;
mod connection;
mod context;
mod error;
mod handshake;
mod link;
mod load;
mod message;
mod sasl;
mod session;
mod window;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

pub use load::load_client;
pub use message::read_view;
use weir_access::{Gate, Peer};
use weir_core::{Engine, Time};
use weir_exchanges::Exchanges;
use weir_view::Readers;

use crate::connection::Connection;
use crate::context::Context;

/// Makes a state machine for each AMQP 1.0 connection.
pub struct Server {
    engine: Engine,
    shared: Arc<Shared>,
}

struct Shared {
    readers: Readers,
    exchanges: Exchanges,
    gate: Gate,
    /// Numbers dynamic nodes.
    next_node: AtomicU64,
}

impl Server {
    pub fn new(engine: Engine, readers: Readers, exchanges: Exchanges, gate: Gate) -> Self {
        Self { engine, shared: Arc::new(Shared { readers, exchanges, gate, next_node: AtomicU64::default() }) }
    }

    /// The session expects the connection from its first byte, protocol header included.
    pub fn accept(&self, peer: Peer, waker: Waker, now: Time) -> Box<dyn weir_session::Session> {
        let context = Context::new(self.shared.clone(), self.engine.for_client(), peer.address.to_string(), waker);
        Box::new(Connection::new(context, peer, now))
    }
}
