//! What the sessions and links of one connection share.

use std::sync::Arc;
use std::task::Waker;

use weir_access::Rights;
use weir_core::{Engine, Publisher};

use crate::Shared;
use crate::codec::frame::MIN_FRAME_BYTES;
use crate::error::Error;
use crate::link::Confirm;

pub(crate) struct Context {
    pub shared: Arc<Shared>,
    /// In the connection's virtual host.
    pub engine: Engine,
    pub rights: Rights,
    pub waker: Waker,
    /// Who is connected, for the log.
    pub client: String,
    pub publisher: Publisher<Confirm>,
    pub router: weir_exchanges::Publisher,
    /// Publishes since the last flush that were refused before they reached `publisher`.
    pub refused: Vec<(Confirm, Error)>,
    /// The largest frame that may be sent to the client.
    pub frame_bytes: usize,
    /// Links in all sessions.
    pub links: usize,
    /// What all links hold of messages whose last frame has not arrived.
    pub partial_bytes: usize,
}

impl Context {
    pub(crate) fn new(shared: Arc<Shared>, engine: Engine, client: String, waker: Waker) -> Self {
        let publisher = engine.publisher(waker.clone(), &client);
        let router = shared.exchanges.publisher(&engine, waker.clone());
        let (refused, links, partial_bytes) = Default::default();
        let (rights, frame_bytes) = (Rights::none(&engine), MIN_FRAME_BYTES);
        Self { shared, engine, rights, waker, client, publisher, router, refused, frame_bytes, links, partial_bytes }
    }

    /// Takes up what the handshake agreed.
    pub(crate) fn open(&mut self, engine: Engine, rights: Rights, frame_bytes: usize) {
        *self = Self {
            rights,
            frame_bytes,
            ..Self::new(self.shared.clone(), engine, self.client.clone(), self.waker.clone())
        };
    }
}
