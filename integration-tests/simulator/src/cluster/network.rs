//! The network between nodes. Like TCP, a connection delays its bytes or is reset, and never loses or reorders them.

use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::io::{self, ErrorKind};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use weir_cluster::{NodeId, PeerDialer, PeerSocket};

use crate::rng::Rng;
use crate::run_record;

/// One direction between two nodes.
pub(super) type Direction = (NodeId, NodeId);

#[derive(Default)]
pub(super) struct Network {
    flows: Vec<Flow>,
    /// Those that have been dialed since the last step.
    dialed: Arc<Mutex<Vec<Flow>>>,
    blocked_until: BTreeMap<Direction, u64>,
    /// Each with the most that it delays a segment.
    slow_until: BTreeMap<Direction, (u64, u64)>,
}

/// One direction of one connection.
struct Flow {
    direction: Direction,
    pipe: SharedPipe,
    /// Each with the time of its arrival. An empty one ends the flow.
    in_transit: VecDeque<(u64, Vec<u8>)>,
    /// The callee's socket, until the first segment has reached it.
    unaccepted: Option<SimPeerSocket>,
    has_sent_end: bool,
}

type SharedPipe = Arc<Mutex<Pipe>>;

#[derive(Default)]
struct Pipe {
    written: Vec<u8>,
    is_writer_gone: bool,
    arrived: VecDeque<u8>,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Network {
    pub(super) fn dialer(&self, from: NodeId) -> Box<dyn PeerDialer> {
        Box::new(SimDialer { from, dialed: self.dialed.clone() })
    }

    pub(super) fn block(&mut self, direction: Direction, until: u64) {
        let earlier = self.blocked_until.entry(direction).or_default();
        *earlier = until.max(*earlier);
    }

    pub(super) fn slow_down(&mut self, direction: Direction, until: u64, most_ms: u64) {
        self.slow_until.insert(direction, (until, most_ms));
    }

    pub(super) fn heal(&mut self) {
        self.blocked_until.clear();
        self.slow_until.clear();
    }

    /// Resets the connections from and to a node, and loses what they had in transit.
    pub(super) fn reset(&mut self, node: NodeId) {
        let flows = self.flows.extract_if(.., |Flow { direction: (from, to), .. }| *from == node || *to == node);
        Vec::from_iter(flows).iter().for_each(|flow| flow.pipe.lock().receive(Vec::new()));
    }

    /// Takes what has been written, and delivers what is due. `accept` gets each connection that reaches a node.
    /// Returns when the next segment is due.
    pub(super) fn step(
        &mut self,
        now: u64,
        rng: &mut Rng,
        mut accept: impl FnMut(NodeId, SimPeerSocket),
    ) -> Option<u64> {
        self.flows.append(&mut self.dialed.lock());
        let mut next = None::<u64>;
        for flow in &mut self.flows {
            let slow = self.slow_until.get(&flow.direction).filter(|(until, _)| now < *until);
            flow.send(|| now + slow.map_or(0, |&(_, most_ms)| rng.in_range(0..=most_ms)));
            let opens_at = self.blocked_until.get(&flow.direction).copied().unwrap_or(0);
            while let Some((_, segment)) = flow.in_transit.pop_front_if(|(due, _)| opens_at.max(*due) <= now) {
                run_record::trace((flow.direction, segment.len()));
                flow.pipe.lock().receive(segment);
                flow.unaccepted.take().into_iter().for_each(|socket| accept(flow.direction.1, socket));
                // Its receiver may answer at once.
                next = Some(now);
            }
            next = next.into_iter().chain(flow.in_transit.front().map(|(due, _)| opens_at.max(*due))).min();
        }
        self.flows.retain(|flow| !(flow.has_sent_end && flow.in_transit.is_empty()));
        next
    }
}

impl Flow {
    fn new(direction: Direction, pipe: &SharedPipe, unaccepted: Option<SimPeerSocket>) -> Self {
        Self { direction, pipe: pipe.clone(), in_transit: VecDeque::new(), unaccepted, has_sent_end: false }
    }

    fn send(&mut self, mut arrival: impl FnMut() -> u64) {
        let mut pipe = self.pipe.lock();
        if !pipe.written.is_empty() {
            self.in_transit.push_back((arrival(), mem::take(&mut pipe.written)));
        }
        if pipe.is_writer_gone && !mem::replace(&mut self.has_sent_end, true) {
            self.in_transit.push_back((arrival(), Vec::new()));
        }
    }
}

impl Pipe {
    fn receive(&mut self, segment: Vec<u8>) {
        self.has_ended |= segment.is_empty();
        self.arrived.extend(segment);
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// A node's address is its id.
struct SimDialer {
    from: NodeId,
    dialed: Arc<Mutex<Vec<Flow>>>,
}

impl PeerDialer for SimDialer {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn PeerSocket>>> {
        let (to, [there, back]) = (address.parse().unwrap(), [(); 2].map(|()| SharedPipe::default()));
        let callee = SimPeerSocket { incoming: there.clone(), outgoing: back.clone() };
        let flows = [Flow::new((self.from, to), &there, Some(callee)), Flow::new((to, self.from), &back, None)];
        self.dialed.lock().extend(flows);
        Box::pin(ready(Ok(Box::new(SimPeerSocket { incoming: back, outgoing: there }) as _)))
    }
}

pub(super) struct SimPeerSocket {
    incoming: SharedPipe,
    outgoing: SharedPipe,
}

impl AsyncRead for SimPeerSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut pipe = self.incoming.lock();
        if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = buffer.remaining().min(pipe.arrived.len());
        buffer.put_slice(&pipe.arrived.make_contiguous()[..len]);
        pipe.arrived.drain(..len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SimPeerSocket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut pipe = self.outgoing.lock();
        if pipe.has_ended {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        pipe.written.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().is_writer_gone = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for SimPeerSocket {
    fn drop(&mut self) {
        self.outgoing.lock().is_writer_gone = true;
    }
}
