//! The clients are on a cluster's node. Its link to the leader is reset or corrupted, and the leader is replaced.

use std::task::{Poll, Waker};
use std::time::Duration;

use weir_access::Authenticator;
use weir_core::{MemoryDisk, StorageError, Worker, WorkerProgress};
use weir_gateway::{LinkEpoch, LinkHost, LinkPort, LinkServer, LinkTimeouts, Uplink};
use weir_model::{Limits, Time};

use crate::broker::{FuzzBroker, START, readers};
use crate::choices::steps;
use crate::clients::Protocol;
use crate::harness::Harness;

const NODE: u64 = 1;
/// Most of the clock's steps are too short for either end to give up.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(20);
/// A frame begins with its length.
const LENGTH_BYTES: usize = 4;

pub fn link(input: &[u8]) {
    run(input).expect("the disk is sound");
}

pub(crate) fn run(input: &[u8]) -> Result<Harness, StorageError> {
    let mut steps = steps(input);
    let target = steps.next().unwrap_or_default().pick(&Protocol::ALL);
    let mut harness = Harness::open(FuzzBroker::open_leader(MemoryDisk::default(), START, None)?, target)?;
    for mut step in steps {
        let FuzzBroker { disk, now, link, .. } = &mut harness.broker;
        match (step.below(16), link) {
            (12 | 13, Some(link)) => link.node.corruption = Some((step.below(8), step.rest())),
            (14, Some(link)) => link.ports = None,
            (15, link) => {
                let (disk, node) = (disk.after_power_loss(|| false), link.take().map(FuzzLink::into_node));
                harness.broker = FuzzBroker::open_leader(disk, *now, node)?;
            }
            _ => harness.act(&mut step)?,
        }
    }
    harness.run_until_idle().map(|()| harness)
}

/// Both ends of the link, and the connection between them.
pub(crate) struct FuzzLink {
    pub node: FuzzNode,
    server: LinkServer,
    /// The node's and the leader's.
    ports: Option<[LinkPort; 2]>,
}

/// The end that outlasts a leader.
pub(crate) struct FuzzNode {
    pub uplink: Uplink,
    pub mqtt: weir_mqtt::LinkedServer,
    worker: Box<dyn Worker>,
    term: u64,
    /// How many more frames pass unharmed, and the choices with which the next is corrupted.
    corruption: Option<(usize, Vec<u8>)>,
}

impl FuzzNode {
    pub(crate) fn new(limits: Limits, now: Time) -> Self {
        let timeouts = LinkTimeouts::for_election_timeout(ELECTION_TIMEOUT);
        let (uplink, worker) = Uplink::new((NODE, 1), limits, readers(), Authenticator::default(), timeouts, now);
        let mqtt = weir_mqtt::LinkedServer::new(&uplink, Default::default());
        Self { uplink, mqtt, worker, term: 0, corruption: None }
    }

    /// A corrupted frame gets its new length, so that the other end reads it.
    fn carry(&mut self, frame: &[u8], to: &LinkPort) {
        let mut body = frame[LENGTH_BYTES..].to_vec();
        match &mut self.corruption {
            Some((0, choices)) => {
                steps(choices).for_each(|mut choices| choices.corrupt(&mut body));
                self.corruption = None;
            }
            Some((frames, _)) => *frames -= 1,
            None => {}
        }
        to.receive(&(body.len() as u32).to_be_bytes());
        to.receive(&body);
    }
}

impl FuzzLink {
    pub(crate) fn open(
        mut node: FuzzNode,
        host: LinkHost,
        sessions: Box<dyn Worker>,
        now: Time,
    ) -> Result<Self, StorageError> {
        node.term += 1;
        let epoch = LinkEpoch { term: node.term, started_ms: now.as_ms() };
        let timeouts = LinkTimeouts::for_election_timeout(ELECTION_TIMEOUT);
        Ok(Self { node, server: LinkServer::open(host, sessions, (epoch, timeouts), None, now)?, ports: None })
    }

    fn into_node(self) -> FuzzNode {
        drop(self.server.close());
        self.node
    }

    /// Steps both ends, and moves the frames. Returns whether there is more to do.
    pub(crate) fn work(&mut self, now: Time) -> Result<bool, StorageError> {
        let Self { node, server, ports } = self;
        let [own, served] = &*ports.get_or_insert_with(|| [node.uplink.connect(NODE), server.accept(NODE)]);
        node.worker.step(now, Waker::noop())?;
        let (mut is_busy, mut is_closed) = (server.step(now, Waker::noop())? == WorkerProgress::Busy, false);
        for (from, to) in [(own, served), (served, own)] {
            if let Poll::Ready(frames) = from.poll_transmit(Waker::noop()) {
                (is_busy, is_closed) = (true, is_closed || frames.is_none());
                frames.into_iter().flatten().for_each(|frame| node.carry(&frame, to));
            }
        }
        ports.take_if(|_| is_closed);
        Ok(is_busy)
    }
}
