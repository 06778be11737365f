//! One incarnation of the broker, assembled as in the binary, but without threads or sockets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use weir_access::{Authenticator, RemoteClient};
use weir_core::{ClockReadings, Disk, Engine, Settings, StorageError, Worker, Workers};
use weir_gateway::{BrokerServices, LinkEpoch, LinkHost, LinkServer, LinkTimeouts, ProtocolConnection};
use weir_model::{PropertyFormat, Time, ViewReaders};

use crate::protocol::Protocol;

pub(crate) const CLIENT_ADDRESS: ([u8; 4], u16) = ([127, 0, 0, 1], 1);

/// The background work that has a thread of its own in the real broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerKind {
    Log,
    Loader,
    Checkpoints,
    Spills,
    Timers,
    /// In a cluster, that includes the leader's end of the links.
    Sessions,
    Schedules,
    Recovery,
    /// A request to the HTTP API.
    Operator,
}

pub(crate) struct SimBroker {
    pub engine: Engine,
    pub threads: Vec<SimThread>,
    pub mqtt: weir_mqtt::Server,
    pub backend: BrokerServices,
    /// In a cluster, it serves the nodes' clients.
    pub links: Option<LinkServer>,
}

/// What a leader opens its [`LinkServer`] with.
pub(crate) struct LinkTerms {
    pub term: (LinkEpoch, LinkTimeouts),
    pub last_leader: Option<(u64, Duration)>,
}

pub(crate) fn view_readers() -> ViewReaders {
    ViewReaders::default()
        .with(PropertyFormat::Mqtt, weir_mqtt::read_view)
        .with(PropertyFormat::Amqp091, weir_amqp091::read_view)
        .with(PropertyFormat::Amqp10, weir_amqp10::read_view)
}

pub(crate) struct SimThread {
    pub kind: WorkerKind,
    /// `None` while the worker is inside a step.
    pub worker: Option<Box<dyn Worker>>,
    pub schedule: WakeSchedule,
}

impl SimBroker {
    pub(crate) fn start(disk: Arc<dyn Disk>, settings: Settings, clocks: ClockReadings) -> Result<Self, StorageError> {
        let (engine, workers) = Engine::open(disk, settings, clocks)?;
        let now = engine.started_at();
        Self::over(engine, workers, now, None)
    }

    pub(crate) fn over(
        engine: Engine,
        workers: Workers,
        now: Time,
        link_terms: Option<LinkTerms>,
    ) -> Result<Self, StorageError> {
        let Workers { log, loaders, checkpoints, spills, timers, .. } = workers;
        let backend = BrokerServices::open(&engine, view_readers(), Authenticator::default(), now)?;
        let (mqtt, sessions) = weir_mqtt::Server::open(&backend, Default::default(), now)?;
        let (links, sessions) = match link_terms {
            Some(LinkTerms { term, last_leader }) => {
                let host = LinkHost { services: backend.clone(), sessions: mqtt.directory(), connections: None };
                let links = LinkServer::open(host, sessions, term, last_leader, now)?;
                (Some(links.clone()), Box::new(links) as _)
            }
            None => (None, sessions),
        };
        let workers = [
            (WorkerKind::Log, log),
            (WorkerKind::Checkpoints, checkpoints),
            (WorkerKind::Spills, spills),
            (WorkerKind::Timers, timers),
            (WorkerKind::Sessions, sessions),
        ];
        let workers = workers.into_iter().chain(loaders.into_iter().map(|loader| (WorkerKind::Loader, loader)));
        let threads = workers
            .map(|(kind, worker)| SimThread { kind, worker: Some(worker), schedule: WakeSchedule::woken() })
            .collect();
        Ok(Self { engine, threads, mqtt, backend, links })
    }

    /// False while a new leader waits for the nodes.
    pub(crate) fn is_serving(&self) -> bool {
        self.links.as_ref().is_none_or(|links| links.poll_serving(Waker::noop()).is_ready())
    }

    pub(crate) fn accept(&self, protocol: Protocol, waker: Waker, now: Time) -> Box<dyn ProtocolConnection> {
        let peer = RemoteClient::from(CLIENT_ADDRESS);
        match protocol {
            Protocol::Mqtt3 | Protocol::Mqtt5 => self.mqtt.accept(peer, waker, now),
            Protocol::Amqp091 => weir_amqp091::accept(&self.backend, peer, waker, now),
            Protocol::Amqp10 => weir_amqp10::accept(&self.backend, peer, waker, now),
        }
    }
}

/// When a worker or connection may run next. Nothing runs unless it is woken or its deadline comes, so a wake that the
/// broker forgets leaves work undone.
pub(crate) struct WakeSchedule {
    woken: Arc<WakeFlag>,
    pub deadline: Option<Time>,
}

struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl WakeSchedule {
    pub(crate) fn woken() -> Self {
        Self { woken: Arc::new(WakeFlag(true.into())), deadline: None }
    }

    pub(crate) fn waker(&self) -> Waker {
        self.woken.clone().into()
    }

    pub(crate) fn is_due(&self, now: Time) -> bool {
        self.woken.0.load(Relaxed) || self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub(crate) fn reset(&mut self) {
        self.woken.0.store(false, Relaxed);
        self.deadline = None;
    }
}
