//! The running engine, with its threads, its protocol servers and its place in a cluster.
//!
//! A single node keeps one engine until it exits. A cluster node starts a new one each time that it becomes leader.

mod bridges;
mod client_server;
mod cluster;
mod dead_letter_routes;
mod findings;
pub(crate) mod memory;
mod metadata;
mod serving;
mod sys_topics;
mod token_keys;
mod worker_pool;
mod workers;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context, Error, Result};
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use weir_access::Authenticator;
use weir_api::Protocol;
use weir_cluster::Cluster;
use weir_core::{Disk, Engine, Lsn, Settings, Worker, Workers};
use weir_gateway::Uplink;
use weir_metadata::objects::{Bridge, Object, Tokens};
use weir_metadata::{Document, Kind};
use weir_model::{MemoryLevel, UnixTime};

pub(crate) use self::cluster::{ClusterNode, LeaderRoute, PeerServer};
pub(crate) use self::findings::FindingList;
use self::findings::FindingsCache;
pub(crate) use self::metadata::{AUDIT, ChangeError, ChangeRequest, NodeFile, action_of};
use self::metadata::{FileOrigin, MetadataStore};
pub(crate) use self::serving::ServingEngine;
use self::worker_pool::{PooledWorkers, WorkerPool};
pub(crate) use self::workers::WorkerSpawner;
use self::workers::{CHECKPOINTS, NamedWorker, PASSWORDS, PausingWorker, WorkerThreads, password_threads};
use crate::clock;
use crate::config::Config;
use crate::net::{Listener, OriginGuard, bridge_connector, gauge};

/// What lasts as long as the process, and the engine that is serving at present.
pub(crate) struct Node {
    pub phase: Mutex<ServicePhase>,
    pub started_at: UnixTime,
    pub started: Instant,
    /// The addresses of each listener.
    pub listeners: BTreeMap<String, Vec<String>>,
    pub disk: Arc<dyn Disk>,
    pub cluster: Option<Cluster>,
    /// A cluster node's link to the leader.
    uplink: Option<Uplink>,
    pub authenticator: Authenticator,
    pub metadata: MetadataStore,
    pub guard: OriginGuard,
    pub memory_budget: u64,
    findings: FindingsCache,
    /// Has the keys for tokens read again.
    keys_wanted: Notify,
    spawner: WorkerSpawner,
    /// Only on a cluster's node. A single node has one engine for good, and saves the pool's extra step in each wake-up.
    pool: Option<WorkerPool>,
    /// The `limits` and `storage` of every engine. Its other settings come from the metadata.
    pub local_settings: Settings,
    /// The last file that was read, and whether it has been offered.
    file: Mutex<(Arc<NodeFile>, bool)>,
    mqtt: weir_mqtt::Settings,
    serving: watch::Sender<Option<Arc<ServingEngine>>>,
}

#[derive(Clone, Copy)]
pub(crate) enum ServicePhase {
    Recovering,
    Serving,
    Stopping,
}

/// An engine with what runs in its background.
pub(crate) struct EngineTasks {
    pub serving: Arc<ServingEngine>,
    threads: WorkerThreads,
    pooled: Option<PooledWorkers>,
    sys_topics: AbortHandle,
}

impl Node {
    /// Takes the shared sections out of `config`. Also starts the threads that check passwords and follow the metadata,
    /// which outlive every engine.
    pub(crate) fn new(
        config: &mut Config,
        bound: &[Listener],
        disk: Arc<dyn Disk>,
        spawner: WorkerSpawner,
    ) -> Result<Self> {
        let mut authenticator = Authenticator::default();
        if config.cluster.is_some() {
            // A node answers for its status before it has joined, and until then knows only the users of its file.
            let alone = config.shared_alone().map_err(Error::msg)?;
            authenticator = Authenticator::new(
                alone.plan(config.first_administrator.iter().map(Object::put))?.next.access_policy(),
            );
        }
        let metadata = MetadataStore::new(authenticator.clone(), config.has_data());
        let file = NodeFile::at_start(mem::take(&mut config.shared), config.first_administrator.as_ref());
        let checkers =
            (0..password_threads()).map(|_| (PASSWORDS, PausingWorker::boxed(authenticator.checker(clock::system))));
        let follower: Box<dyn Worker> = Box::new(metadata.clone());
        spawner.start(clock::steady, checkers.chain([("metadata", follower)]))?;
        metrics::describe_gauge!("weir_connections", "Open client connections.");
        [Protocol::Mqtt, Protocol::Amqp091, Protocol::Amqp10].into_iter().for_each(|protocol| gauge(protocol).set(0));
        let memory_budget = memory::budget(config.max_memory)?;
        let cluster = config.cluster.as_ref().map(|it| cluster::open(it, disk.clone(), &metadata)).transpose()?;
        let uplink =
            cluster.as_ref().map(|it| cluster::start_uplink(it, &config.settings, &authenticator, memory_budget));
        Ok(Self {
            phase: Mutex::new(ServicePhase::Recovering),
            started_at: clock::system(),
            started: Instant::now(),
            listeners: bound.iter().map(|it| (it.kind.name.to_owned(), it.addresses.clone())).collect(),
            memory_budget,
            pool: cluster.as_ref().map(|_| WorkerPool::new(spawner.clone())).transpose()?,
            cluster,
            uplink,
            disk,
            authenticator,
            metadata,
            guard: OriginGuard::new(config),
            findings: FindingsCache::default(),
            keys_wanted: Notify::new(),
            spawner,
            local_settings: config.settings.clone(),
            file: Mutex::new((file.into(), false)),
            mqtt: config.mqtt.clone(),
            serving: watch::Sender::new(None),
        })
    }

    /// False while its memory or the leader's is exhausted, which is when new connections are refused.
    pub(crate) fn has_memory(&self) -> bool {
        let linked = self.uplink.as_ref().map(|uplink| uplink.memory(clock::steady()));
        linked.or_else(|| Some(self.serving()?.engine.memory(clock::now()))) < Some(MemoryLevel::Exhausted)
    }

    /// None during recovery, and on a node that does not lead.
    pub(crate) fn serving(&self) -> Option<Arc<ServingEngine>> {
        self.serving.borrow().clone()
    }

    pub(crate) async fn next_serving(&self) -> Arc<ServingEngine> {
        let mut serving = self.serving.subscribe();
        let serving = serving.wait_for(Option::is_some).await.ok().and_then(|serving| serving.clone());
        serving.expect("this holds the sender")
    }

    /// The file that the node has started with, until that has been offered to a leader.
    pub(crate) fn file_to_offer(&self) -> Option<Arc<NodeFile>> {
        let (file, is_offered) = &*self.file.lock();
        (!is_offered).then(|| file.clone())
    }

    pub(crate) fn last_file(&self) -> Arc<NodeFile> {
        self.file.lock().0.clone()
    }

    pub(crate) fn note_offered(&self, file: Arc<NodeFile>) {
        *self.file.lock() = (file, true);
    }

    pub(crate) fn file_origin(&self, node: u64) -> FileOrigin {
        let members = self.cluster.iter().flat_map(|cluster| cluster.local_status().members);
        FileOrigin { node, members: members.map(|member| member.id).collect() }
    }

    /// Wakes the connections whenever their rights may have changed, and removes the rows of ended sign-ins.
    pub(crate) async fn review_connections(self: Arc<Self>) {
        loop {
            self.metadata.rights_changed().await;
            let Some(serving) = self.serving() else { continue };
            serving.connections.wake_all();
            let ended = self.metadata.sign_ins().ended();
            serving.logins.remove(ended.iter().map(String::as_str), clock::now());
        }
    }

    /// Starts an engine's protocol servers and threads. `for_clients` is given the workers for the log and for MQTT's
    /// sessions, and returns those to run in their place.
    pub(crate) fn start(
        &self,
        engine: Engine,
        workers: Workers,
        for_clients: impl FnOnce(&ServingEngine, Box<dyn Worker>, Box<dyn Worker>) -> Result<Vec<NamedWorker>>,
    ) -> Result<EngineTasks> {
        let (serving, sessions) = ServingEngine::open(engine, self)?;
        let Workers { log, loaders, checkpoints, spills, timers, .. } = workers;
        // Clients wait for the first of these, and the checkpointer's thread has a priority of its own.
        let mut dedicated = for_clients(&serving, log, sessions)?;
        dedicated.push((CHECKPOINTS, checkpoints));
        let mut occasional = vec![
            ("spills", spills),
            ("timers", timers),
            ("schedules", Box::new(serving.schedules.clone())),
            ("history", Box::new(serving.history.clone())),
        ];
        occasional.extend(loaders.into_iter().map(|loader| ("loader", loader)));
        let pooled = self.pool.as_ref().map(|pool| pool.start(clock::now, occasional.drain(..)));
        let threads = self.spawner.start(clock::now, dedicated.into_iter().chain(occasional))?;
        serving.engine.set_memory_budget(self.memory_budget, memory::used_bytes);
        let sys_topics = sys_topics::publish_forever(serving.mqtt_server.clone(), serving.backend.topics().clone());
        Ok(EngineTasks {
            serving: serving.into(),
            threads,
            pooled,
            sys_topics: tokio::spawn(sys_topics).abort_handle(),
        })
    }

    /// Sets the engine that operators reach. Its bridges begin to connect.
    pub(crate) fn set_serving(&self, serving: Option<Arc<ServingEngine>>) {
        serving.clone().map(|serving| tokio::spawn(serving.run_bridges()));
        self.serving.send_replace(serving);
    }
}

impl EngineTasks {
    /// Cuts off the remaining bridges and requests, and returns once the engine no longer writes to the disk.
    async fn end(self) {
        self.serving.has_ended.send_replace(true);
        self.sys_topics.abort();
        tokio::join!(self.threads.stop(), OptionFuture::from(self.pooled.map(PooledWorkers::stop)));
    }
}

/// Finds what is wrong with the files that the shared sections name. This blocks.
pub(crate) fn check_named_files(shared: &Document) -> Result<()> {
    shared.all::<Tokens>(Kind::Tokens).try_for_each(|tokens| token_keys::check(&tokens.keys))?;
    let mut with_files = shared.all(Kind::Bridge).filter(|Bridge(bridge)| bridge.tls != Default::default());
    with_files.try_for_each(|Bridge(it)| {
        bridge_connector(&it.tls).map(drop).with_context(|| format!("the bridge {:?}", it.name))
    })
}

/// Waits until the log is on disk as far as `last`.
pub(crate) async fn committed(engine: &Engine, last: Lsn) {
    poll_fn(|cx| {
        if engine.committed() >= last {
            return Poll::Ready(());
        }
        engine.wake_at(last, cx.waker());
        Poll::Pending
    })
    .await;
}
