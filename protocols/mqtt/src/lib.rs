//! Weir's MQTT 3.1, 3.1.1 and 5 adapter: `$queue/` topics go to the queue core, and all others to `weir-topics`.

mod client;
mod codec;
mod connection;
mod content;
mod handshake;
mod inbound;
mod member;
mod parked;
mod registry;
mod subscriptions;
mod window;

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

pub use content::read_view;
use weir_core::{Engine, Time};
use weir_session::Session;
use weir_topics::Topics;
use weir_view::Readers;

use crate::codec::MAX_PACKET_BYTES;
use crate::connection::Connection;
use crate::registry::Registry;

/// The limit on every packet but PUBLISH, which may exceed the message limit by this much. That leaves room for a
/// topic and properties, and lets a body that is a little too large be refused without closing the connection.
const MAX_CONTROL_PACKET_BYTES: usize = 1 << 20;

/// A broker's MQTT side.
pub struct Server(Arc<Shared>);

/// What all connections have in common.
struct Shared {
    engine: Engine,
    readers: Readers,
    topics: Topics,
    registry: Registry,
    stores_topics: bool,
    max_message_bytes: u64,
    max_publish_bytes: usize,
}

impl Server {
    pub fn new(engine: Engine, readers: Readers, topics: Topics) -> Self {
        metrics::describe_counter!("weir_mqtt_subscriptions_total", "MQTT subscriptions granted.");
        metrics::describe_counter!("weir_topic_messages_dropped_total", "Messages that a topic's subscriber missed.");
        let max_message_bytes = engine.max_message_bytes();
        let max_publish_bytes =
            max_message_bytes.saturating_add(MAX_CONTROL_PACKET_BYTES as u64).min(MAX_PACKET_BYTES as u64) as usize;
        let (registry, stores_topics) = (Registry::default(), engine.stores_topics());
        Self(Arc::new(Shared {
            engine,
            readers,
            topics,
            registry,
            stores_topics,
            max_message_bytes,
            max_publish_bytes,
        }))
    }

    /// The session of a connection that has just been opened.
    pub fn accept(&self, peer: SocketAddr, waker: Waker, now: Time) -> Box<dyn Session> {
        Box::new(Connection::new(self.0.clone(), peer, waker, now))
    }
}
