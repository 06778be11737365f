//! What the sessions and links of one connection share.

use std::net::SocketAddr;
use std::task::Waker;

use weir_core::{Engine, Publisher};
use weir_view::Readers;

use crate::codec::frame::MIN_FRAME_BYTES;
use crate::link::Confirm;

pub(crate) struct Context {
    pub engine: Engine,
    pub readers: Readers,
    pub waker: Waker,
    /// Who is connected, for the log.
    pub client: String,
    pub publisher: Publisher<Confirm>,
    /// The largest frame that may be sent to the client.
    pub frame_bytes: usize,
    /// Links in all sessions.
    pub links: usize,
    /// What all links hold of messages whose last frame has not arrived.
    pub partial_bytes: usize,
}

impl Context {
    pub(crate) fn new(engine: Engine, readers: Readers, peer: SocketAddr, waker: Waker) -> Self {
        let client = peer.to_string();
        let publisher = engine.publisher(waker.clone(), &client);
        Self { engine, readers, waker, client, publisher, frame_bytes: MIN_FRAME_BYTES, links: 0, partial_bytes: 0 }
    }
}
