//! Deliveries at QoS 1 and 2 that the client has not finished acknowledging.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use weir_core::Ticket;

use crate::codec::{Fault, PacketId, Qos, Reason};

/// The slots that an idle connection keeps allocated.
const IDLE_CAPACITY: usize = 128;
const WRONG_ACK: Fault = Fault::protocol("the acknowledgement is not the one that its delivery awaits");

/// The queue delivery that a PUBACK answers.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub member: u64,
    pub ticket: Ticket,
}

enum Awaits {
    Ack(Option<Claim>),
    Rec,
    Comp,
}

/// An acknowledgement for an id that is not in use does no harm, and is passed over.
pub(crate) struct Window {
    flights: FxHashMap<PacketId, Awaits>,
    /// The client's Receive Maximum, so never more than there are ids.
    size: usize,
    last_id: PacketId,
}

impl Window {
    pub(crate) fn new(size: usize) -> Self {
        Self { flights: FxHashMap::default(), size, last_id: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    /// How many more deliveries may be sent at `qos`.
    pub(crate) fn room(&self, qos: Qos) -> usize {
        if qos == Qos::AtMostOnce { usize::MAX } else { self.size - self.flights.len() }
    }

    /// Takes a slot for a delivery, for which there is [room](Self::room), and returns its id.
    pub(crate) fn open(&mut self, qos: Qos, claim: Option<Claim>) -> PacketId {
        let awaits = match qos {
            Qos::AtMostOnce => return 0,
            Qos::AtLeastOnce => Awaits::Ack(claim),
            Qos::ExactlyOnce => Awaits::Rec,
        };
        loop {
            self.last_id = self.last_id % PacketId::MAX + 1;
            if let Entry::Vacant(slot) = self.flights.entry(self.last_id) {
                slot.insert(awaits);
                return self.last_id;
            }
        }
    }

    /// Takes a PUBACK.
    pub(crate) fn acknowledge(&mut self, id: PacketId) -> Result<Option<Claim>, Fault> {
        match self.flights.remove(&id) {
            Some(Awaits::Ack(claim)) => Ok(claim),
            Some(_) => Err(WRONG_ACK),
            None => Ok(None),
        }
    }

    /// Takes a PUBREC, and returns the code for a PUBREL if one is due.
    pub(crate) fn receive(&mut self, id: PacketId, reason: Reason) -> Result<Option<Reason>, Fault> {
        match self.flights.remove(&id) {
            Some(Awaits::Ack(_)) => Err(WRONG_ACK),
            _ if reason.is_failure() => Ok(None),
            Some(_) => {
                self.flights.insert(id, Awaits::Comp);
                Ok(Some(Reason::SUCCESS))
            }
            None => Ok(Some(Reason::PACKET_ID_NOT_FOUND)),
        }
    }

    /// Takes a PUBCOMP.
    pub(crate) fn complete(&mut self, id: PacketId) -> Result<(), Fault> {
        WRONG_ACK.unless(matches!(self.flights.remove(&id), Some(Awaits::Comp) | None))
    }

    pub(crate) fn shrink_if_idle(&mut self) {
        if self.is_empty() {
            self.flights.shrink_to(IDLE_CAPACITY);
        }
    }
}
