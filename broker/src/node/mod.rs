//! The running engine, with its threads, its protocol servers and its place in a cluster.
//!
//! A single node keeps one engine until it exits. A cluster node starts a new one each time that it becomes leader.

mod cluster;
mod findings;
pub(crate) mod memory;
mod protocol_servers;
mod sys_topics;
mod workers;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use weir_access::Authenticator;
use weir_cluster::Cluster;
use weir_core::{Disk, Engine, Lsn, Settings, StorageError, Workers};
use weir_model::{MemoryLevel, UnixTime};

pub(crate) use self::cluster::{ClusterNode, LeaderRoute, PeerServer};
pub(crate) use self::findings::FindingList;
use self::findings::FindingsCache;
pub(crate) use self::protocol_servers::ServingEngine;
pub(crate) use self::workers::WorkerSpawner;
use self::workers::{CHECKPOINTS, PASSWORDS, WorkerThreads};
use crate::clock;
use crate::config::Config;
use crate::net::{Listener, OriginGuard};

/// What lasts as long as the process, and the engine that is serving at present.
pub(crate) struct Node {
    pub phase: Mutex<ServicePhase>,
    pub started_at: UnixTime,
    /// The addresses of each listener.
    pub listeners: BTreeMap<String, Vec<String>>,
    pub disk: Arc<dyn Disk>,
    pub cluster: Option<Cluster>,
    pub authenticator: Authenticator,
    pub guard: OriginGuard,
    pub memory_budget: u64,
    findings: FindingsCache,
    spawner: WorkerSpawner,
    /// The settings for the next engine.
    settings: Mutex<Settings>,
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
    sys_topics: AbortHandle,
}

impl Node {
    /// Also starts the thread that checks passwords, which outlives every engine.
    pub(crate) fn new(
        config: &Config,
        bound: &[Listener],
        disk: Arc<dyn Disk>,
        spawner: WorkerSpawner,
    ) -> Result<Self> {
        let authenticator = Authenticator::new(config.access.clone(), &config.settings);
        spawner.start(clock::steady, [(PASSWORDS, authenticator.hasher())])?;
        Ok(Self {
            phase: Mutex::new(ServicePhase::Recovering),
            started_at: clock::system(),
            listeners: bound.iter().map(|it| (it.kind.name.to_owned(), it.addresses.clone())).collect(),
            memory_budget: memory::budget(config.max_memory)?,
            cluster: config.cluster.as_ref().map(|it| cluster::open(it, disk.clone())).transpose()?,
            disk,
            authenticator,
            guard: OriginGuard::new(config),
            findings: FindingsCache::default(),
            spawner,
            settings: Mutex::new(config.settings.clone()),
            mqtt: config.mqtt.clone(),
            serving: watch::Sender::new(None),
        })
    }

    /// False while the engine's memory is exhausted, which is when new connections are refused.
    pub(crate) fn has_memory(&self) -> bool {
        self.serving().is_none_or(|it| it.engine.memory(clock::now()) < MemoryLevel::Exhausted)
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

    pub(crate) fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    /// After an error nothing has changed.
    pub(crate) fn reconfigure(&self, new: &Settings) -> Result<(), StorageError> {
        let mut settings = self.settings.lock();
        self.serving().map_or(Ok(()), |serving| serving.engine.reconfigure(new, clock::now()))?;
        *settings = settings.reloaded(new);
        Ok(())
    }

    /// Starts an engine's protocol servers and threads. No client can reach it before [`Self::set_serving`].
    pub(crate) fn start(&self, engine: Engine, workers: Workers) -> Result<EngineTasks> {
        let (serving, sessions) = ServingEngine::open(engine, self)?;
        let Workers { log, loaders, checkpoints, spills, timers, .. } = workers;
        let singles =
            [("log", log), (CHECKPOINTS, checkpoints), ("spills", spills), ("timers", timers), ("sessions", sessions)];
        let loaders = loaders.into_iter().map(|loader| ("loader", loader));
        let threads = self.spawner.start(clock::now, singles.into_iter().chain(loaders))?;
        serving.engine.set_memory_budget(self.memory_budget, memory::used_bytes);
        let sys_topics = sys_topics::publish_forever(serving.mqtt_server.clone(), serving.backend.topics().clone());
        Ok(EngineTasks { serving: serving.into(), threads, sys_topics: tokio::spawn(sys_topics).abort_handle() })
    }

    /// Sets the engine that new connections get. Those that are open keep theirs.
    pub(crate) fn set_serving(&self, serving: Option<Arc<ServingEngine>>) {
        self.serving.send_replace(serving);
    }
}

impl EngineTasks {
    /// Cuts off the remaining connections, and returns once the engine no longer writes to the disk.
    async fn end(self) {
        self.serving.has_ended.send_replace(true);
        self.sys_topics.abort();
        self.threads.stop().await;
    }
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
