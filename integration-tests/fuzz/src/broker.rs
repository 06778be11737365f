//! A whole broker without sockets or threads, on an in-memory disk.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_access::{AccessPolicy, Authenticator};
use weir_core::{Engine, MemoryDisk, RetryPolicy, Settings, StorageError, Worker, WorkerProgress, Workers};
use weir_gateway::{BrokerServices, LocalLink, ProtocolConnection};
use weir_model::{Filter, Mode, PropertyFormat, QueueName, Time, ViewReaders};

use crate::clients::Protocol;
use crate::vocabulary::MAX_MESSAGE_BYTES;

pub(crate) const START: Time = Time::from_ms(1_700_000_000_000);

pub(crate) struct FuzzBroker {
    pub disk: MemoryDisk,
    pub engine: Engine,
    pub backend: BrokerServices,
    pub gate: Authenticator,
    pub mqtt: weir_mqtt::Server,
    workers: Workers,
    other_workers: [Box<dyn Worker>; 2],
    pub now: Time,
}

impl FuzzBroker {
    pub(crate) fn open(disk: MemoryDisk, now: Time) -> Result<Self, StorageError> {
        let (engine, workers) = Engine::open(Arc::new(disk.clone()), settings(), now)?;
        let gate = Authenticator::new(AccessPolicy::default());
        let backend = BrokerServices::open(&engine, readers(), gate.clone(), LocalLink, now)?;
        let (mqtt, sessions) = weir_mqtt::Server::open(&backend, Default::default(), now)?;
        let other_workers = [sessions, gate.checker(Default::default)];
        Ok(Self { disk, engine, backend, gate, mqtt, workers, other_workers, now })
    }

    pub(crate) fn accept(&self, protocol: Protocol, waker: Waker) -> Box<dyn ProtocolConnection> {
        let peer = ([127, 0, 0, 1], 1).into();
        match protocol {
            Protocol::Mqtt => self.mqtt.accept(peer, waker, self.now),
            Protocol::Amqp091 => weir_amqp091::accept(&self.backend, peer, waker, self.now),
            Protocol::Amqp10 => weir_amqp10::accept(&self.backend, peer, waker, self.now),
        }
    }

    /// Does all the background work that is due.
    pub(crate) fn work(&mut self) -> Result<(), StorageError> {
        loop {
            self.workers.run_until_idle(self.now)?;
            let mut is_busy = false;
            for worker in &mut self.other_workers {
                is_busy |= worker.step(self.now, Waker::noop())? == WorkerProgress::Busy;
            }
            if !is_busy {
                return Ok(());
            }
        }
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
