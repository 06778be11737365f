//! Orders of events on a link that few seeds come upon.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use weir_access::Authenticator;
use weir_core::{ClockReadings, Engine, MemoryDisk, Settings, Worker};
use weir_gateway::{LinkEpoch, LinkPort, LinkTimeouts, Uplink};
use weir_model::{Limits, Protocol, Time};

use crate::broker::{CLIENT_ADDRESS, LinkTerms, SimBroker, WorkerKind, view_readers};

const NODE: u64 = 1;
const ELECTION_TIMEOUT: Duration = Duration::from_secs(1);

/// A leader and one node.
struct Link {
    leader: SimBroker,
    uplink: Uplink,
    node: Box<dyn Worker>,
    now: Time,
}

impl Link {
    fn new() -> Self {
        let clocks = ClockReadings::new(SystemTime::now().into(), None);
        let (engine, workers) = Engine::open(Arc::new(MemoryDisk::default()), Settings::default(), clocks).unwrap();
        let (now, timeouts) = (engine.started_at(), LinkTimeouts::for_election_timeout(ELECTION_TIMEOUT));
        let terms = LinkTerms { term: (LinkEpoch { term: 1, started_ms: now.as_ms() }, timeouts), last_leader: None };
        engine.await_rejoin();
        let (uplink, node) =
            Uplink::new((NODE, 1), Limits::default(), view_readers(), Authenticator::default(), timeouts, now);
        Self { leader: SimBroker::over(engine, workers, now, Some(terms)).unwrap(), uplink, node, now }
    }

    /// The node's hello has yet to arrive.
    fn connect(&mut self) -> [LinkPort; 2] {
        let ports = [self.uplink.connect(NODE), self.leader.links.as_ref().unwrap().accept(NODE)];
        self.node.step(self.now, Waker::noop()).unwrap();
        ports
    }

    fn step_leader(&mut self, kind: WorkerKind) {
        let thread = self.leader.threads.iter_mut().find(|thread| thread.kind == kind).unwrap();
        thread.worker.as_mut().unwrap().step(self.now, Waker::noop()).unwrap();
    }

    /// The leader answers with all that need not commit first.
    fn round_trip(&mut self, [own, served]: &[LinkPort; 2]) {
        _ = own.poll_exchange(served, Waker::noop());
        self.step_leader(WorkerKind::Sessions);
        _ = own.poll_exchange(served, Waker::noop());
        self.node.step(self.now, Waker::noop()).unwrap();
    }

    /// The leader commits and sends the rest, which does not arrive yet.
    fn commit(&mut self) {
        self.step_leader(WorkerKind::Log);
        self.step_leader(WorkerKind::Sessions);
    }

    fn connect_without_faults(&mut self) -> [LinkPort; 2] {
        let ports = self.connect();
        for _ in 0..4 {
            self.round_trip(&ports);
            self.commit();
        }
        ports
    }

    fn wait_until_leader_gives_up(&mut self) {
        for _ in 0..20 {
            self.now = self.now + ELECTION_TIMEOUT / 10;
            self.commit();
        }
    }
}

#[test]
fn a_node_that_was_given_up_on_before_its_welcome_is_served_in_the_end() {
    let mut link = Link::new();
    let lose_welcome = |link: &mut Link| {
        let ports = link.connect();
        link.round_trip(&ports);
        link.commit();
        assert!(!link.uplink.is_served());
    };
    lose_welcome(&mut link);
    link.wait_until_leader_gives_up();
    lose_welcome(&mut link);
    link.connect_without_faults();
    let _ports = link.connect_without_faults();
    assert!(link.uplink.is_served());
}

#[test]
fn a_late_hello_does_not_undo_giving_up_on_a_node() {
    let mut link = Link::new();
    let client = link.uplink.open(Protocol::Mqtt, CLIENT_ADDRESS.into(), Waker::noop().clone(), link.now);
    let delayed = link.connect();
    link.connect_without_faults();
    assert!(client.is_caught_up() && !client.is_cut_off());
    link.wait_until_leader_gives_up();
    link.round_trip(&delayed);
    link.commit();
    link.connect_without_faults();
    assert!(client.is_cut_off());
}
