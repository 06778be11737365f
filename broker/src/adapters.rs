//! Which protocol a connection speaks, and the adapter for it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, Waker};

use metrics::Gauge;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use weir_access::{Gate, Peer};
use weir_core::{Engine, Format, StorageError, Time, Worker};
use weir_exchanges::Exchanges;
use weir_session::{HANDSHAKE_TIMEOUT, Session};
use weir_topics::Topics;
use weir_view::Readers;

use crate::api::model::Protocol;
use crate::connection::{Connection, Registry, Stream};
use crate::service::Stop;
use crate::websocket::WebSocket;
use crate::{clock, sys_topics};

/// What a listener is for.
#[derive(Clone, Copy)]
pub(crate) enum Port {
    Mqtt,
    MqttOverWebSocket,
    Amqp,
}

pub(crate) struct Adapters {
    engine: Engine,
    pub gate: Gate,
    pub connections: Registry,
    pub exchanges: Exchanges,
    pub readers: Readers,
    pub mqtt_server: weir_mqtt::Server,
    mqtt: Adapter,
    amqp091: Adapter,
    amqp10: Adapter,
}

impl Adapters {
    /// Reads what the adapters keep on disk. Returns them with the worker for MQTT's sessions.
    pub(crate) fn open(
        engine: &Engine,
        gate: &Gate,
        mqtt: weir_mqtt::Settings,
    ) -> Result<(Self, Box<dyn Worker>), StorageError> {
        let topics = Topics::open(engine, clock::now())?;
        let readers = Readers::default()
            .with(Format::Mqtt, weir_mqtt::read_view)
            .with(Format::Amqp091, weir_amqp091::read_view)
            .with(Format::Amqp10, weir_amqp10::read_view);
        let exchanges = Exchanges::open(engine, topics.clone(), readers.clone(), clock::now())?;
        let (mqtt, sessions) = weir_mqtt::Server::open(
            engine.clone(),
            readers.clone(),
            topics.clone(),
            exchanges.clone(),
            gate.clone(),
            mqtt,
            clock::now(),
        )?;
        tokio::spawn(sys_topics::publish_forever(mqtt.clone(), topics));
        let amqp091 = weir_amqp091::Server::new(engine.clone(), readers.clone(), exchanges.clone(), gate.clone());
        let amqp10 = weir_amqp10::Server::new(engine.clone(), readers.clone(), exchanges.clone(), gate.clone());
        let adapters = Self {
            engine: engine.clone(),
            gate: gate.clone(),
            connections: Registry::default(),
            exchanges,
            readers,
            mqtt_server: mqtt.clone(),
            mqtt: Adapter::new(Protocol::Mqtt, mqtt, weir_mqtt::Server::accept),
            amqp091: Adapter::new(Protocol::Amqp091, amqp091, weir_amqp091::Server::accept),
            amqp10: Adapter::new(Protocol::Amqp10, amqp10, weir_amqp10::Server::accept),
        };
        Ok((adapters, sessions))
    }

    /// Serves one connection to its end.
    pub(crate) async fn serve(self: Arc<Self>, port: Port, mut stream: impl Stream, peer: SocketAddr, mut stop: Stop) {
        let arrival = (peer, clock::now());
        match port {
            Port::Mqtt => self.run(&self.mqtt, stream, Vec::new(), arrival, stop).await,
            Port::MqttOverWebSocket => {
                // Boxed, so that other connections' tasks are not the size of this one.
                let serving = async {
                    let opening = WebSocket::accept(stream, self.engine.max_message_bytes());
                    match in_time(opening, "WebSocket request", peer, &mut stop).await {
                        Some(Ok(socket)) => self.run(&self.mqtt, socket, Vec::new(), arrival, stop).await,
                        Some(Err(error)) => tracing::warn!(%peer, error = ?error.to_string(), "WebSocket refused"),
                        None => {}
                    }
                };
                Box::pin(serving).await;
            }
            Port::Amqp => {
                let Some(header) = read_amqp_header(&mut stream, peer, &mut stop).await else { return };
                // Protocol ids 0, 2 and 3 are plain, TLS and SASL.
                let is_1_0 = matches!(header, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, ..]);
                self.run(if is_1_0 { &self.amqp10 } else { &self.amqp091 }, stream, header.into(), arrival, stop).await;
            }
        }
    }

    async fn run(
        &self,
        adapter: &Adapter,
        stream: impl Stream,
        opening: Vec<u8>,
        arrival: (SocketAddr, Time),
        mut stop: Stop,
    ) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let listing = self.connections.list(adapter.protocol, arrival.0, arrival.1, waker.clone());
        let session = (adapter.accept)(Peer::new(arrival.0, None), waker, arrival.1);
        adapter.connections.increment(1);
        Connection::new(stream, session, self.engine.clone(), listing).run(opening, &mut stop).await;
        adapter.connections.decrement(1);
    }
}

struct Adapter {
    protocol: Protocol,
    accept: Box<dyn Fn(Peer, Waker, Time) -> Box<dyn Session> + Send + Sync>,
    connections: Gauge,
}

impl Adapter {
    fn new<S: Send + Sync + 'static>(
        protocol: Protocol,
        server: S,
        accept: fn(&S, Peer, Waker, Time) -> Box<dyn Session>,
    ) -> Self {
        metrics::describe_gauge!("weir_connections", "Open client connections.");
        Self {
            protocol,
            accept: Box::new(move |peer, waker, now| accept(&server, peer, waker, now)),
            connections: metrics::gauge!("weir_connections", "protocol" => protocol.as_str()),
        }
    }
}

async fn read_amqp_header(stream: &mut impl Stream, peer: SocketAddr, stop: &mut Stop) -> Option<[u8; 8]> {
    let mut header = [0; 8];
    in_time(stream.read_exact(&mut header), "AMQP protocol header", peer, stop).await?.ok()?;
    Some(header)
}

/// Waits for what must come before a session can begin, unless the client is too slow or the broker stops.
async fn in_time<T>(opening: impl Future<Output = T>, what: &str, peer: SocketAddr, stop: &mut Stop) -> Option<T> {
    tokio::select! {
        outcome = timeout(HANDSHAKE_TIMEOUT, opening) => {
            outcome.inspect_err(|_| tracing::warn!(%peer, "closed: no {what} in time")).ok()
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
