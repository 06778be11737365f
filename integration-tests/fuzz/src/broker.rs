//! A whole broker without sockets or threads, on an in-memory disk.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_access::{AccessPolicy, Authenticator};
use weir_core::{Engine, MemoryDisk, RetryPolicy, Settings, StorageError, Worker, WorkerProgress, Workers};
use weir_gateway::{Backend, BrokerServices, LinkHost, LinkedClient, ProtocolConnection};
use weir_model::{Filter, Mode, PropertyFormat, QueueName, Time, ViewReaders};

use crate::clients::Protocol;
use crate::link::{FuzzLink, FuzzNode};
use crate::vocabulary::MAX_MESSAGE_BYTES;

pub(crate) const START: Time = Time::from_ms(1_700_000_000_000);

/// With the clock stopped and nothing more sent, a broker that is still busy after this many turns is spinning.
pub(crate) const MAX_TURNS: usize = 20_000;

pub(crate) struct FuzzBroker {
    pub disk: MemoryDisk,
    pub engine: Engine,
    pub backend: BrokerServices,
    pub gate: Authenticator,
    pub mqtt: weir_mqtt::Server,
    workers: Workers,
    other_workers: Vec<Box<dyn Worker>>,
    /// If this is set, the broker is a cluster's leader, and the clients come through it.
    pub link: Option<FuzzLink>,
    pub now: Time,
}

impl FuzzBroker {
    pub(crate) fn open(disk: MemoryDisk, now: Time) -> Result<Self, StorageError> {
        Self::assemble(disk, now, None)
    }

    /// Without a `node` that has outlasted the last leader, it gets a new one.
    pub(crate) fn open_leader(disk: MemoryDisk, now: Time, node: Option<FuzzNode>) -> Result<Self, StorageError> {
        Self::assemble(disk, now, Some(node.unwrap_or_else(|| FuzzNode::new(settings().limits, readers(), now))))
    }

    fn assemble(disk: MemoryDisk, now: Time, node: Option<FuzzNode>) -> Result<Self, StorageError> {
        let (engine, workers) = Engine::open(Arc::new(disk.clone()), settings(), now)?;
        node.iter().for_each(|_| engine.await_rejoin());
        let gate = Authenticator::new(AccessPolicy::default());
        let backend = BrokerServices::open(&engine, readers(), gate.clone(), now)?;
        let (mqtt, sessions) = weir_mqtt::Server::open(&backend, Default::default(), now)?;
        let (mut other_workers, mut link) = (vec![gate.checker(Default::default)], None);
        if let Some(node) = node {
            let host = LinkHost { services: backend.clone(), sessions: mqtt.directory(), connections: None };
            link = Some(FuzzLink::open(node, host, sessions, now)?);
        } else {
            other_workers.push(sessions);
        }
        Ok(Self { disk, engine, backend, gate, mqtt, workers, other_workers, link, now })
    }

    /// Also returns the connection's place on the link, if there is one.
    pub(crate) fn accept(
        &self,
        protocol: Protocol,
        waker: Waker,
    ) -> (Box<dyn ProtocolConnection>, Option<LinkedClient>) {
        let (peer, node) = (([127, 0, 0, 1], 1), self.link.as_ref().map(|link| &link.node));
        let name = match protocol {
            Protocol::Mqtt => weir_model::Protocol::Mqtt,
            Protocol::Amqp091 => weir_model::Protocol::Amqp091,
            Protocol::Amqp10 => weir_model::Protocol::Amqp10,
        };
        let client = node.map(|node| node.uplink.open(name, peer.into(), waker.clone(), self.now));
        let backend = client.as_ref().map_or_else(|| Backend::from(&self.backend), Backend::from);
        let session = match (protocol, node) {
            (Protocol::Mqtt, Some(node)) => node.mqtt.accept(backend, peer.into(), waker, self.now),
            (Protocol::Mqtt, None) => self.mqtt.accept(peer.into(), waker, self.now),
            (Protocol::Amqp091, _) => weir_amqp091::accept(backend, peer.into(), waker, self.now),
            (Protocol::Amqp10, _) => weir_amqp10::accept(backend, peer.into(), waker, self.now),
        };
        (session, client)
    }

    /// Does all the background work that is due.
    pub(crate) fn work(&mut self) -> Result<(), StorageError> {
        for _ in 0..MAX_TURNS {
            self.workers.run_until_idle(self.now)?;
            let mut is_busy = false;
            if let Some(link) = &mut self.link {
                let appended = self.engine.appended();
                is_busy = link.work(self.now)? || appended < self.engine.appended();
            }
            for worker in &mut self.other_workers {
                is_busy |= worker.step(self.now, Waker::noop())? == WorkerProgress::Busy;
            }
            if !is_busy {
                return Ok(());
            }
        }
        panic!("the background work never ends");
    }
}

pub(crate) fn readers() -> ViewReaders {
    ViewReaders::default()
        .with(PropertyFormat::Mqtt, weir_mqtt::read_view)
        .with(PropertyFormat::Amqp091, weir_amqp091::read_view)
        .with(PropertyFormat::Amqp10, weir_amqp10::read_view)
}

/// The limits are so small that a few messages reach them, and cause dead letters, checkpoints and segments.
fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.limits.message_bytes = MAX_MESSAGE_BYTES as u64;
    settings.virtual_host("v");
    settings.defaults.max_delivery_count = 2;
    settings.session_queues.retention.max_messages = Some(20);

    let stream = settings.virtual_host("/").queues.entry(QueueName::new("s").unwrap()).or_default();
    (stream.mode, stream.topics) = (Some(Mode::Stream), Some(vec![Filter::parse("a/b").unwrap()]));
    let retry = RetryPolicy { max_backoff: Duration::from_secs(1), ..RetryPolicy::BACKOFF };
    settings.virtual_host("/").queues.entry(QueueName::new("new").unwrap()).or_default().set_retry(retry);

    let storage = &mut settings.storage;
    (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (2000, 5000, 3000);
    (storage.block_bytes, storage.cache_bytes) = (300, 1000);
    settings
}
