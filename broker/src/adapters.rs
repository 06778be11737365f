//! Which protocol a connection speaks, and the adapter for it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};

use metrics::Gauge;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use weir_core::{Engine, Format, Time};
use weir_session::{HANDSHAKE_TIMEOUT, Session};
use weir_topics::Topics;
use weir_view::Readers;

use crate::clock;
use crate::connection::{Connection, Stream};
use crate::service::Stop;

/// What a listener is for.
#[derive(Clone, Copy)]
pub(crate) enum Port {
    Mqtt,
    Amqp,
}

pub(crate) struct Adapters {
    engine: Engine,
    mqtt: Adapter,
    amqp091: Adapter,
    amqp10: Adapter,
}

impl Adapters {
    pub(crate) fn new(engine: &Engine) -> Self {
        let readers = Readers::default()
            .with(Format::Mqtt, weir_mqtt::read_view)
            .with(Format::Amqp091, weir_amqp091::read_view)
            .with(Format::Amqp10, weir_amqp10::read_view);
        let mqtt = weir_mqtt::Server::new(engine.clone(), readers.clone(), Topics::default());
        let amqp091 = weir_amqp091::Server::new(engine.clone(), readers.clone());
        let amqp10 = weir_amqp10::Server::new(engine.clone(), readers);
        Self {
            engine: engine.clone(),
            mqtt: Adapter::new("mqtt", mqtt, weir_mqtt::Server::accept),
            amqp091: Adapter::new("amqp091", amqp091, weir_amqp091::Server::accept),
            amqp10: Adapter::new("amqp10", amqp10, weir_amqp10::Server::accept),
        }
    }

    /// Serves one connection to its end.
    pub(crate) async fn serve(self: Arc<Self>, port: Port, mut stream: impl Stream, peer: SocketAddr, mut stop: Stop) {
        let connected_at = clock::now();
        let (adapter, opening) = match port {
            Port::Mqtt => (&self.mqtt, Vec::new()),
            Port::Amqp => match read_amqp_header(&mut stream, peer, &mut stop).await {
                // Protocol ids 0, 2 and 3 are plain, TLS and SASL.
                Some(header @ [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, ..]) => (&self.amqp10, header.to_vec()),
                Some(header) => (&self.amqp091, header.to_vec()),
                None => return,
            },
        };
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let session = (adapter.accept)(peer, waker, connected_at);
        adapter.connections.increment(1);
        Connection::new(stream, session, self.engine.clone()).run(opening, &mut stop).await;
        adapter.connections.decrement(1);
    }
}

struct Adapter {
    accept: Box<dyn Fn(SocketAddr, Waker, Time) -> Box<dyn Session> + Send + Sync>,
    connections: Gauge,
}

impl Adapter {
    fn new<S: Send + Sync + 'static>(
        protocol: &'static str,
        server: S,
        accept: fn(&S, SocketAddr, Waker, Time) -> Box<dyn Session>,
    ) -> Self {
        metrics::describe_gauge!("weir_connections", "Open client connections.");
        Self {
            accept: Box::new(move |peer, waker, now| accept(&server, peer, waker, now)),
            connections: metrics::gauge!("weir_connections", "protocol" => protocol),
        }
    }
}

async fn read_amqp_header(stream: &mut impl Stream, peer: SocketAddr, stop: &mut Stop) -> Option<[u8; 8]> {
    let mut header = [0; 8];
    tokio::select! {
        outcome = timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut header)) => {
            outcome.inspect_err(|_| tracing::warn!(%peer, "closed: no AMQP protocol header in time")).ok()?.ok()?;
            Some(header)
        }
        () = stop.requested() => None,
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn half_a_protocol_header_is_waited_for_only_as_long_as_a_handshake() {
        let (mut client, mut server) = tokio::io::duplex(64);
        let (_stopping, mut stop) = Stop::new();
        let start = Instant::now();
        client.write_all(b"AMQP").await.unwrap();
        assert_eq!(read_amqp_header(&mut server, ([127, 0, 0, 1], 1).into(), &mut stop).await, None);
        assert_eq!(start.elapsed(), HANDSHAKE_TIMEOUT);
    }
}
