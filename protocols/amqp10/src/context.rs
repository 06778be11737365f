//! What the sessions and links of one connection share.

use std::task::Waker;

use weir_gateway::{Backend, Consumer, Gateway, PendingAnswer, Publisher, RemoteClient};
use weir_model::{Protocol, Time};

use crate::codec::error::Error;
use crate::codec::frame::MIN_FRAME_BYTES;

pub(crate) struct ConnectionContext {
    /// The time that the driver passed to the current call.
    pub now: Time,
    pub peer: RemoteClient,
    pub gateway: Gateway,
    pub publisher: Publisher<PublishToken>,
    /// An attach that the gateway has yet to answer. Its frame is handled again once it has, and no other before.
    pub attaching: Option<PendingAttach>,
    /// The largest frame that may be sent to the client.
    pub frame_bytes: usize,
    /// Links in all sessions.
    pub links: usize,
    /// What all links hold of messages whose last frame has not arrived.
    pub partial_bytes: usize,
}

impl ConnectionContext {
    pub(crate) fn new(backend: &Backend, peer: &RemoteClient, waker: Waker, now: Time) -> Self {
        let gateway = Gateway::new(backend, Protocol::Amqp10, peer.address.to_string().into(), waker);
        let publisher = gateway.publisher();
        Self {
            now,
            peer: peer.clone(),
            gateway,
            publisher,
            attaching: None,
            frame_bytes: MIN_FRAME_BYTES,
            links: 0,
            partial_bytes: 0,
        }
    }

    /// Takes up what the handshake agreed. The gateway has entered its virtual host.
    pub(crate) fn open(&mut self, frame_bytes: usize) {
        (self.publisher, self.frame_bytes) = (self.gateway.publisher(), frame_bytes);
    }
}

/// The gateway's part in an attach.
pub(crate) struct PendingAttach {
    /// With the consumer, if the client is to receive.
    pub answer: PendingAnswer<Option<Consumer>, Error>,
    /// The queue that the broker has named for the link, and that lasts as long as the link.
    pub dynamic_node: Option<String>,
}

/// Names a published message while the gateway decides on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PublishToken {
    pub channel: u16,
    pub handle: u32,
    pub delivery_id: u32,
    /// The client sent it settled, and expects no disposition.
    pub settled: bool,
    /// The outcome goes out unsettled. With no link recovery, nothing need be kept until the client settles.
    pub settles_second: bool,
}

impl PublishToken {
    /// Whether one disposition can answer for this and for the run from `first` to `last`.
    pub(crate) fn continues(&self, first: &Self, last: u32) -> bool {
        let is_alike = self.channel == first.channel && self.settles_second == first.settles_second;
        is_alike && !self.settled && last.checked_add(1) == Some(self.delivery_id)
    }
}
