//! Drives a session as the broker does: it is polled only when the contract of [`ProtocolConnection`] says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;

use weir_gateway::{ConnectionStatus, LinkedClient, Output, ProtocolConnection};
use weir_model::Time;

use crate::broker::FuzzBroker;
use crate::clients::{FrameGenerator, Protocol};

pub(crate) struct FuzzConnection {
    pub client: Box<dyn FrameGenerator>,
    /// The client has stopped reading.
    pub is_stalled: bool,
    pub deliveries: usize,
    is_slowed: bool,
    session: Box<dyn ProtocolConnection>,
    link: Option<LinkedClient>,
    woken: Arc<WakeFlag>,
    status: ConnectionStatus,
    /// What the client has sent, in the pieces in which it will arrive, last first.
    in_transit: Vec<Vec<u8>>,
    input: Vec<u8>,
    out: Output,
    /// The time of the connection's last turn.
    now: Time,
}

struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl FuzzConnection {
    pub(crate) fn open(broker: &FuzzBroker, protocol: Protocol, number: usize) -> Self {
        let woken = Arc::new(WakeFlag(true.into()));
        let (session, link) = broker.accept(protocol, woken.clone().into());
        Self {
            client: protocol.client(number),
            is_stalled: false,
            deliveries: 0,
            is_slowed: false,
            session,
            link,
            woken,
            status: ConnectionStatus::Open { deadline: None, wants_input: true },
            in_transit: Vec::new(),
            input: Vec::new(),
            out: Output::default(),
            now: broker.now,
        }
    }

    pub(crate) fn send(&mut self, bytes: &[u8], piece_bytes: usize) {
        self.in_transit.splice(..0, bytes.chunks(piece_bytes).map(Vec::from).rev());
    }

    pub(crate) fn wake(&self) {
        self.woken.wake_by_ref();
    }

    /// Throttles the connection as a memory shortage does, or lifts the throttle.
    pub(crate) fn toggle_memory_throttle(&mut self) {
        self.is_slowed ^= true;
        self.out.set_memory_short(self.is_slowed);
        self.session.set_slowed(self.is_slowed, &mut self.out);
        self.wake();
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.status == ConnectionStatus::Closing || self.link.as_ref().is_some_and(LinkedClient::is_cut_off)
    }

    /// Returns whether there was anything to do.
    pub(crate) fn take_turn(&mut self, broker: &FuzzBroker) -> bool {
        self.now = broker.now;
        let mut is_busy = false;
        while matches!(self.status, ConnectionStatus::Open { wants_input: true, .. })
            && let Some(piece) = self.in_transit.pop()
        {
            self.input.extend(piece);
            let used = self.session.receive(&self.input, self.now, &mut self.out);
            self.input.drain(..used);
            self.status = self.session.poll(self.now, &mut self.out);
            is_busy = true;
        }
        let was_full = self.out.room() == 0;
        if !self.is_stalled {
            let sent =
                self.out.take_ready(self.link.as_ref().map_or(broker.engine.committed(), LinkedClient::committed));
            self.deliveries += self.client.count_deliveries(&sent).expect("the broker sends whole frames");
        }
        let ConnectionStatus::Open { deadline, .. } = self.status else { return is_busy };
        let is_due = deadline.is_some_and(|deadline| deadline <= self.now);
        if self.woken.0.swap(false, Relaxed) || is_due || (was_full && self.out.room() > 0) {
            self.status = self.session.poll(self.now, &mut self.out);
            _ = (self.session.identity(), self.session.unfinished_bytes());
            is_busy = true;
        }
        is_busy
    }

    pub(crate) fn close_by_operator(mut self) {
        self.session.close_by_operator(self.now, &mut self.out);
    }

    pub(crate) fn shut_down(mut self) {
        self.session.shut_down(weir_gateway::BROKER_STOPPING, self.now, &mut self.out);
    }
}

impl Drop for FuzzConnection {
    fn drop(&mut self) {
        self.session.disconnected(self.now);
    }
}
