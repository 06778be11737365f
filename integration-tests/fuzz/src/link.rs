//! The link between a cluster's node and its leader, without a socket.

use std::task::{Poll, Waker};
use std::time::Duration;

use weir_access::Authenticator;
use weir_core::{StorageError, Worker, WorkerProgress};
use weir_gateway::{LinkEpoch, LinkHost, LinkPort, LinkServer, LinkTimeouts, Uplink};
use weir_model::{Limits, Time, ViewReaders};

use crate::choices::steps;

const NODE: u64 = 1;
/// Most of the clock's steps are too short for either end to give up.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(20);
const ATTEMPTS_PER_STEP: u32 = 4;
/// A frame begins with its length.
const LENGTH_BYTES: usize = 4;

/// Both ends of the link, and the connection between them.
pub(crate) struct FuzzLink {
    pub node: FuzzNode,
    server: LinkServer,
    /// The node's and the leader's.
    ports: Option<[LinkPort; 2]>,
    /// A real node waits between attempts, so one that is turned away again and again is not spinning.
    attempts_left: u32,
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
    pub(crate) fn new(limits: Limits, readers: ViewReaders, now: Time) -> Self {
        let timeouts = LinkTimeouts::for_election_timeout(ELECTION_TIMEOUT);
        let (uplink, worker) = Uplink::new((NODE, 1), limits, readers, Authenticator::default(), timeouts, now);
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
        Ok(Self {
            node,
            server: LinkServer::open(host, sessions, (epoch, timeouts), None, now)?,
            ports: None,
            attempts_left: ATTEMPTS_PER_STEP,
        })
    }

    pub(crate) fn allow_attempts(&mut self) {
        self.attempts_left = ATTEMPTS_PER_STEP;
    }

    /// Corrupts the frame that comes after so many others, in either direction.
    pub(crate) fn corrupt(&mut self, after_frames: usize, choices: Vec<u8>) {
        self.node.corruption = Some((after_frames, choices));
    }

    pub(crate) fn reset(&mut self) {
        self.ports = None;
    }

    pub(crate) fn into_node(self) -> FuzzNode {
        drop(self.server.close());
        self.node
    }

    /// Steps both ends, and moves the frames. Returns whether there is more to do.
    pub(crate) fn work(&mut self, now: Time) -> Result<bool, StorageError> {
        let Self { node, server, ports, attempts_left } = self;
        let Some(left) = attempts_left.checked_sub(ports.is_none().into()) else { return Ok(false) };
        *attempts_left = left;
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
