//! An engine's protocol servers. They find out which protocol a connection speaks, and start its state machine.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context, Result};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use weir_access::Credentials;
use weir_api::Protocol;
use weir_api::transport::ByteStream;
use weir_cluster::Cluster;
use weir_core::{Engine, Worker};
use weir_gateway::{BrokerServices, LocalLink};
use weir_metadata::{Key, Kind};
use weir_model::{PropertyFormat, ViewReaders};

use super::metadata::{FileOrigin, MetadataEditor, NodeFile};
use super::{Node, committed};
use crate::clock;
use crate::config::ListenerProtocol;
use crate::net::{
    AcceptedConnection, ConnectionDriver, ConnectionRegistry, LargeMessagePermits, OriginGuard, ShutdownSignal,
    WebSocket, gauge,
};

pub(crate) struct ServingEngine {
    pub engine: Engine,
    guard: OriginGuard,
    pub connections: Arc<ConnectionRegistry>,
    pub(super) large_permits: LargeMessagePermits,
    pub backend: BrokerServices,
    pub editor: MetadataEditor,
    pub mqtt_server: weir_mqtt::Server,
    /// Tells the bridges to close, and at the end of a leader's term the connections.
    pub stopping: watch::Sender<bool>,
    pub(super) has_ended: watch::Sender<bool>,
}

impl ServingEngine {
    /// Loads the metadata and the protocols' stored state, and applies this node's file if that is still to be done. No
    /// queue acts on its settings before that. Also returns the worker for MQTT's sessions.
    pub(super) fn open(engine: Engine, node: &Node) -> Result<(Self, Box<dyn Worker>)> {
        engine.observe(node.metadata.observer(), clock::now())?;
        let stored = node.metadata.latest();
        engine.replace_settings(&stored.engine_settings());
        let file = node.file_to_offer().or_else(|| (!stored.is_initialised()).then(|| node.last_file()));
        let origin = node.file_origin(node.cluster.as_ref().map_or(0, Cluster::id));
        let readers = ViewReaders::default()
            .with(PropertyFormat::Mqtt, weir_mqtt::read_view)
            .with(PropertyFormat::Amqp091, weir_amqp091::read_view)
            .with(PropertyFormat::Amqp10, weir_amqp10::read_view);
        let backend = BrokerServices::open(&engine, readers, node.authenticator.clone(), LocalLink, clock::now())?;
        let stored_limits = || stored.get(&Key::only(Kind::SessionLimits)).unwrap_or_default();
        let limits = file.as_ref().map_or_else(stored_limits, |file| file.session_limits(&origin, &stored));
        let mut mqtt = node.mqtt.clone();
        mqtt.max_sessions = limits.max_sessions.unwrap_or(weir_mqtt::Settings::default().max_sessions);
        mqtt.max_session_expiry = limits.max_session_expiry;
        let (mqtt_server, sessions) = weir_mqtt::Server::open(&backend, mqtt, clock::now())?;
        let editor = MetadataEditor::open(&engine, backend.exchanges(), mqtt_server.bridges(), &node.metadata)?;
        let applied = file.map_or(Ok(()), |file| editor.apply_file(&file, &origin).map(drop));
        // A cluster that has metadata goes on without this node's file, and the node reports that when it offers it.
        if node.cluster.is_none() || !stored.is_initialised() {
            applied.context(
                "cannot apply the configuration file to what is stored; start with the earlier file to mend that",
            )?;
        }
        engine.follow_settings(clock::now());
        editor.exclusively(|metadata| editor.follow_bridges(metadata));
        metrics::describe_gauge!("weir_connections", "Open client connections.");
        [Protocol::Mqtt, Protocol::Amqp091, Protocol::Amqp10].into_iter().for_each(|protocol| gauge(protocol).set(0));
        let serving = Self {
            engine,
            guard: node.guard.clone(),
            connections: Arc::default(),
            large_permits: LargeMessagePermits::default(),
            mqtt_server,
            backend,
            editor,
            stopping: watch::Sender::new(false),
            has_ended: watch::Sender::new(false),
        };
        Ok((serving, sessions))
    }

    /// Applies a node's file, and waits until that has committed.
    pub(crate) async fn apply_file(self: Arc<Self>, file: Arc<NodeFile>, origin: FileOrigin) -> Result<(), String> {
        let engine = self.engine.clone();
        let applied = spawn_blocking(move || self.editor.apply_file(&file, &origin)).await;
        committed(&engine, applied.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?).await;
        Ok(())
    }

    /// Waits until nothing more will commit.
    pub(crate) async fn ended(&self) {
        _ = self.has_ended.subscribe().wait_for(|&has_ended| has_ended).await;
    }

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
        if accepted.protocol == ListenerProtocol::MqttOverWebSocket {
            // A foreign web page cannot know a password, so its origin matters only if this client could log in without
            // one.
            let is_open = self.backend.log_in(&accepted.peer, Credentials { name: b"", password: b"" }).await.is_ok();
            let upgrade = WebSocket::accept(stream, is_open.then_some(&self.guard));
            // The upgrade is boxed, so that its size is not added to every other connection.
            let upgraded = accepted.before_deadline("WebSocket request", Box::pin(upgrade)).await?;
            let peer = accepted.peer.address;
            stream = Box::new(upgraded.inspect_err(|error| tracing::warn!(%peer, %error, "WebSocket refused")).ok()?);
        } else if accepted.protocol == ListenerProtocol::Amqp {
            let header = header.insert([0; 8]);
            accepted.before_deadline("AMQP protocol header", stream.read_exact(header)).await?.ok()?;
            // Protocol ids 0, 2 and 3 are plain, TLS and SASL.
            let is_1_0 = matches!(header, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, ..]);
            protocol = if is_1_0 { Protocol::Amqp10 } else { Protocol::Amqp091 };
        }
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let arrived = accepted.time();
        let registration =
            self.connections.register(protocol, accepted.peer.address, arrived, Some(accepted.permit), waker.clone());
        let connection = match protocol {
            Protocol::Mqtt => self.mqtt_server.accept(accepted.peer, waker, arrived),
            Protocol::Amqp091 => weir_amqp091::accept(&self.backend, accepted.peer, waker, arrived),
            Protocol::Amqp10 => weir_amqp10::accept(&self.backend, accepted.peer, waker, arrived),
        };
        let mut connection =
            ConnectionDriver::new(stream, connection, self.engine.clone(), registration, self.large_permits.clone());
        header.inspect(|header| connection.begin_with(header));
        Some((connection, accepted.shutdown))
    }
}
