//! Finds out which protocol a client speaks, and starts its connection's state machine.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tokio::io::AsyncReadExt;
use weir_access::{Credentials, RemoteClient};
use weir_api::Protocol;
use weir_api::transport::ByteStream;
use weir_core::Engine;
use weir_gateway::{Backend, BrokerServices, ProtocolConnection, Uplink};
use weir_model::{PropertyFormat, Time, ViewReaders};

use crate::clock;
use crate::config::ListenerProtocol;
use crate::net::{
    AcceptedConnection, ConnectionDriver, ConnectionHost, ConnectionRegistry, LargeMessagePermits, OriginGuard,
    ShutdownSignal, WebSocket,
};

/// Serves the clients that connect to this node.
pub(crate) struct ClientServer {
    pub backend: ClientBackend,
    pub guard: OriginGuard,
    pub connections: Arc<ConnectionRegistry>,
    pub large_permits: LargeMessagePermits,
}

pub(crate) enum ClientBackend {
    SingleNode(Engine, BrokerServices, weir_mqtt::Server),
    Cluster(Uplink, weir_mqtt::LinkedServer),
}

/// How a message of each protocol is shown to the others.
pub(super) fn view_readers() -> ViewReaders {
    ViewReaders::default()
        .with(PropertyFormat::Mqtt, weir_mqtt::read_view)
        .with(PropertyFormat::Amqp091, weir_amqp091::read_view)
        .with(PropertyFormat::Amqp10, weir_amqp10::read_view)
}

impl ClientServer {
    /// Serves one connection to its end.
    pub(crate) async fn serve(self: Arc<Self>, stream: Box<dyn ByteStream>, accepted: Box<AcceptedConnection>) {
        // The future is boxed, so that its memory is freed once the handshake is done.
        if let Some((connection, shutdown)) = &mut Box::pin(self.begin(stream, *accepted)).await {
            connection.run(shutdown).await;
        }
    }

    async fn begin(
        &self,
        mut stream: Box<dyn ByteStream>,
        mut accepted: AcceptedConnection,
    ) -> Option<(ConnectionDriver, ShutdownSignal)> {
        let (mut protocol, mut header) = (Protocol::Mqtt, None);
        if accepted.protocol == ListenerProtocol::Amqp {
            let header = header.insert([0; 8]);
            accepted.before_deadline("AMQP protocol header", stream.read_exact(header)).await?.ok()?;
            // Protocol ids 0, 2 and 3 are plain, TLS and SASL.
            let is_1_0 = matches!(header, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, ..]);
            protocol = if is_1_0 { Protocol::Amqp10 } else { Protocol::Amqp091 };
        }
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let (host, backend) = self.backend.open(protocol, &accepted, waker.clone());
        if accepted.protocol == ListenerProtocol::MqttOverWebSocket {
            // The upgrade is boxed, so that its size is not added to every other connection.
            stream = Box::pin(self.upgrade(stream, &mut accepted, &backend)).await?;
        }
        let arrived = accepted.time(host.now());
        let registration =
            self.connections.register(protocol, accepted.peer.address, arrived, Some(accepted.permit), waker.clone());
        let connection = self.backend.accept(protocol, backend, accepted.peer, waker, arrived);
        let mut connection = ConnectionDriver::new(stream, connection, host, registration, self.large_permits.clone());
        header.inspect(|header| connection.begin_with(header));
        Some((connection, accepted.shutdown))
    }

    async fn upgrade(
        &self,
        stream: Box<dyn ByteStream>,
        accepted: &mut AcceptedConnection,
        backend: &Backend,
    ) -> Option<Box<dyn ByteStream>> {
        // A foreign web page cannot know a password, so its origin matters only if this client could log in without
        // one.
        let login = backend.log_in(&accepted.peer, Credentials::default());
        let upgrade = async { WebSocket::accept(stream, login.await.is_ok().then_some(&self.guard)).await };
        let (upgraded, peer) = (accepted.before_deadline("WebSocket request", upgrade).await?, accepted.peer.address);
        Some(Box::new(upgraded.inspect_err(|error| tracing::warn!(%peer, %error, "WebSocket refused")).ok()?))
    }
}

impl ClientBackend {
    fn open(&self, protocol: Protocol, accepted: &AcceptedConnection, waker: Waker) -> (ConnectionHost, Backend) {
        match self {
            Self::SingleNode(engine, services, _) => (ConnectionHost::Engine(engine.clone()), services.into()),
            Self::Cluster(uplink, _) => {
                let protocol = match protocol {
                    Protocol::Mqtt => weir_model::Protocol::Mqtt,
                    Protocol::Amqp091 => weir_model::Protocol::Amqp091,
                    Protocol::Amqp10 => weir_model::Protocol::Amqp10,
                };
                let client = uplink.open(protocol, accepted.peer.address, waker, accepted.time(clock::steady()));
                let backend = Backend::from(&client);
                (ConnectionHost::Link(client), backend)
            }
        }
    }

    fn accept(
        &self,
        protocol: Protocol,
        backend: Backend,
        peer: RemoteClient,
        waker: Waker,
        now: Time,
    ) -> Box<dyn ProtocolConnection> {
        match (protocol, self) {
            (Protocol::Mqtt, Self::SingleNode(.., server)) => server.accept(peer, waker, now),
            (Protocol::Mqtt, Self::Cluster(_, server)) => server.accept(backend, peer, waker, now),
            (Protocol::Amqp091, _) => weir_amqp091::accept(backend, peer, waker, now),
            (Protocol::Amqp10, _) => weir_amqp10::accept(backend, peer, waker, now),
        }
    }
}
