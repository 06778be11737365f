//! An engine with all that is built on it: the gateway's services, MQTT's sessions, the schedules and the metadata's
//! editor.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use weir_cluster::Cluster;
use weir_core::{Engine, LOGINS_TABLE, Table, Worker};
use weir_gateway::{BrokerServices, LinkHost};
use weir_history::History;
use weir_metadata::{Key, Kind};
use weir_model::QueueName;
use weir_schedules::Schedules;

use super::client_server::{ClientBackend, ClientServer, view_readers};
use super::metadata::{FileOrigin, MetadataEditor, NodeFile};
use super::{Node, committed};
use crate::clock;
use crate::net::{ConnectionRegistry, LargeMessagePermits};

pub(crate) struct ServingEngine {
    pub engine: Engine,
    /// In a cluster, those of every node.
    pub connections: Arc<ConnectionRegistry>,
    pub(super) large_permits: LargeMessagePermits,
    pub backend: BrokerServices,
    pub editor: MetadataEditor,
    pub mqtt_server: weir_mqtt::Server,
    pub schedules: Schedules,
    pub history: History,
    /// The table of sign-ins.
    pub logins: Table,
    /// Tells the bridges to close.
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
        let backend = BrokerServices::open(&engine, view_readers(), node.authenticator.clone(), clock::now())?;
        let stored_limits = || stored.get(&Key::only(Kind::SessionLimits)).unwrap_or_default();
        let limits = file.as_ref().map_or_else(stored_limits, |file| file.session_limits(&origin, &stored));
        let mut mqtt = node.mqtt.clone();
        mqtt.max_sessions = limits.max_sessions.unwrap_or(weir_mqtt::Settings::default().max_sessions);
        mqtt.max_session_expiry = limits.max_session_expiry;
        let (mqtt_server, sessions) = weir_mqtt::Server::open(&backend, mqtt, clock::now())?;
        let schedules = Schedules::open(&engine, stored.schedules(), clock::now())?;
        let editor =
            MetadataEditor::open(&engine, backend.exchanges(), mqtt_server.bridges(), &schedules, &node.metadata)?;
        let applied = file.map_or(Ok(()), |file| editor.apply_file(&file, &origin).map(drop));
        // A cluster that has metadata goes on without this node's file, and the node reports that when it offers it.
        if node.cluster.is_none() || !stored.is_initialised() {
            applied.context(
                "cannot apply the configuration file to what is stored; start with the earlier file to mend that",
            )?;
        }
        engine.follow_settings(clock::now());
        editor.exclusively(|metadata| editor.follow_bridges(metadata));
        let serving = Self {
            history: History::open(&engine, node.memory_budget, clock::now())?,
            logins: engine.open_table(&QueueName::new(LOGINS_TABLE).expect("a valid name"), clock::now())?.0,
            engine,
            connections: ConnectionRegistry::numbered_from(clock::now()).into(),
            large_permits: LargeMessagePermits::default(),
            mqtt_server,
            schedules,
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

    /// Saves the history, and waits until all that has been logged is on disk. Call it before a clean stop.
    pub(crate) async fn finish(&self) {
        let history = self.history.clone();
        _ = spawn_blocking(move || history.finish(clock::now())).await;
        committed(&self.engine, self.engine.appended()).await;
    }

    /// Waits until nothing more will commit.
    pub(crate) async fn ended(&self) {
        _ = self.has_ended.subscribe().wait_for(|&has_ended| has_ended).await;
    }

    /// For the clients of a single node.
    pub(crate) fn client_server(&self, node: &Node) -> ClientServer {
        ClientServer {
            backend: ClientBackend::SingleNode(self.engine.clone(), self.backend.clone(), self.mqtt_server.clone()),
            guard: node.guard.clone(),
            connections: self.connections.clone(),
            large_permits: self.large_permits.clone(),
        }
    }

    /// For the clients of a cluster.
    pub(super) fn link_host(&self) -> LinkHost {
        let (sessions, connections) = (self.mqtt_server.directory(), Some(self.connections.directory()));
        LinkHost { services: self.backend.clone(), sessions, connections }
    }
}
