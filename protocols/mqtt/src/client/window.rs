//! Deliveries at QoS 1 and 2 that the client has not finished acknowledging.

use rustc_hash::FxHashMap;
use weir_gateway::OwnedTopicDelivery;
use weir_model::{AckToken, Offset};

use super::job::QueueDelivery;
use crate::codec::{PacketId, PacketKind, ProtocolError, Qos};

/// The slots that an idle connection keeps allocated.
const IDLE_CAPACITY: usize = 128;
/// With this much kept in memory for sending again, deliveries wait for acknowledgements.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// In a persistent session, the ids from here up are its session queue's.
pub(crate) const FIRST_SESSION_QUEUE_ID: PacketId = 0x8000;
const WRONG_ACK: ProtocolError = ProtocolError::protocol("the acknowledgement is not the one that its delivery awaits");

pub(crate) fn session_queue_id(offset: Offset) -> PacketId {
    FIRST_SESSION_QUEUE_ID | offset.0 as PacketId
}

/// Where an in-flight delivery came from, with what is needed to settle it or hand it on.
pub(crate) enum DeliverySource {
    /// From a topic, without a session queue. It is kept only if it can go to another member of a shared subscription.
    Memory(Option<Box<OwnedTopicDelivery>>),
    /// From a session queue, and perhaps through a shared subscription.
    SessionQueue(AckToken, Option<Box<OwnedTopicDelivery>>),
    /// From a queue. A persistent session keeps the job, to send it again.
    Job { member: Option<u64>, ack_token: AckToken, kept: Option<Box<QueueDelivery>> },
}

impl DeliverySource {
    fn is_topic(&self) -> bool {
        !matches!(self, Self::Job { .. })
    }

    fn is_reassignable(&self) -> bool {
        matches!(self, Self::Memory(Some(_)))
    }

    fn kept_bytes(&self) -> usize {
        match self {
            Self::Memory(Some(owned)) | Self::SessionQueue(_, Some(owned)) => owned.as_delivery().message.size(),
            Self::Job { kept: Some(job), .. } => job.delivery.message().size(),
            _ => 0,
        }
    }
}

struct InFlightDelivery {
    /// PUBACK, PUBREC or PUBCOMP.
    awaits: PacketKind,
    serial: u64,
    source: DeliverySource,
}

/// An acknowledgement for an id that is not in use does no harm, and is passed over.
#[derive(Default)]
pub(crate) struct InFlightWindow {
    in_flight: FxHashMap<PacketId, InFlightDelivery>,
    /// The client's Receive Maximum, and never more than there are ids.
    size: usize,
    /// How many of the deliveries may be on ordinary topics, and how many are. Jobs have their prefetch instead.
    topic_size: usize,
    topics_in_flight: usize,
    /// How many of those came from memory, and can go to another member of their shared subscription.
    reassignable: usize,
    /// The highest id that [`open`](Self::open) gives.
    max_id: PacketId,
    last_id: PacketId,
    opened: u64,
    kept_bytes: usize,
}

impl InFlightWindow {
    pub(crate) fn new(size: usize, topic_size: usize, has_session_queue: bool) -> Self {
        let max_id = if has_session_queue { FIRST_SESSION_QUEUE_ID - 1 } else { PacketId::MAX };
        Self { size: size.min(max_id.into()), topic_size, max_id, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(crate) fn reassignable(&self) -> usize {
        self.reassignable
    }

    pub(crate) fn is_session_queue_id(&self, id: PacketId) -> bool {
        id > self.max_id
    }

    /// How many more deliveries may be sent at `qos`.
    pub(crate) fn room(&self, qos: Qos) -> usize {
        match qos {
            Qos::AtMostOnce => usize::MAX,
            _ if self.kept_bytes >= MAX_KEPT_BYTES => 0,
            _ => self.size - self.in_flight.len(),
        }
    }

    /// How many of those may be on ordinary topics.
    pub(crate) fn topic_room(&self, qos: Qos) -> usize {
        match qos {
            Qos::AtMostOnce => usize::MAX,
            _ => self.room(qos).min(self.topic_size - self.topics_in_flight),
        }
    }

    pub(crate) fn has_room_for(&self, id: PacketId) -> bool {
        self.room(Qos::AtLeastOnce) > 0 && !self.in_flight.contains_key(&id)
    }

    /// Takes a slot for a delivery, for which there is [room](Self::room), and returns its id.
    pub(crate) fn open(&mut self, qos: Qos, source: impl FnOnce() -> DeliverySource) -> PacketId {
        if qos == Qos::AtMostOnce {
            return 0;
        }
        loop {
            self.last_id = self.last_id % self.max_id + 1;
            if !self.in_flight.contains_key(&self.last_id) {
                self.open_as(self.last_id, qos, source());
                return self.last_id;
            }
        }
    }

    /// Takes a slot under an id that it [has room for](Self::has_room_for).
    pub(crate) fn open_as(&mut self, id: PacketId, qos: Qos, source: DeliverySource) {
        self.insert(id, if qos == Qos::ExactlyOnce { PacketKind::PubRec } else { PacketKind::PubAck }, source);
    }

    /// As [`open_as`](Self::open_as), for a delivery that `awaits` this acknowledgement next.
    pub(crate) fn insert(&mut self, id: PacketId, awaits: PacketKind, source: DeliverySource) {
        self.opened += 1;
        self.topics_in_flight += usize::from(source.is_topic());
        self.reassignable += usize::from(source.is_reassignable());
        self.kept_bytes += source.kept_bytes();
        self.in_flight.insert(id, InFlightDelivery { awaits, serial: self.opened, source });
    }

    /// Takes a PUBREC that accepts.
    pub(crate) fn receive(&mut self, id: PacketId) -> Result<Option<&DeliverySource>, ProtocolError> {
        let Some(delivery) = self.in_flight.get_mut(&id) else { return Ok(None) };
        WRONG_ACK.when(delivery.awaits == PacketKind::PubAck)?;
        delivery.awaits = PacketKind::PubComp;
        Ok(Some(&delivery.source))
    }

    /// Takes an acknowledgement that ends a delivery: a PUBACK, a PUBCOMP or a PUBREC that refuses.
    pub(crate) fn finish(&mut self, id: PacketId, kind: PacketKind) -> Result<Option<DeliverySource>, ProtocolError> {
        let Some(delivery) = self.in_flight.remove(&id) else { return Ok(None) };
        // A PUBREC may be repeated.
        if kind != delivery.awaits && (kind, delivery.awaits) != (PacketKind::PubRec, PacketKind::PubComp) {
            self.in_flight.insert(id, delivery);
            return Err(WRONG_ACK);
        }
        self.topics_in_flight -= usize::from(delivery.source.is_topic());
        self.reassignable -= usize::from(delivery.source.is_reassignable());
        self.kept_bytes -= delivery.source.kept_bytes();
        Ok(Some(delivery.source))
    }

    /// How many deliveries the client has not said that it has, and nothing would send again.
    pub(crate) fn unconfirmed_and_unkept(&self) -> usize {
        let unconfirmed = self.in_flight.values().filter(|delivery| delivery.awaits != PacketKind::PubComp);
        unconfirmed.filter(|delivery| matches!(delivery.source, DeliverySource::Memory(None))).count()
    }

    /// What is still in flight, in the order that it was sent.
    pub(crate) fn into_unfinished(self) -> impl Iterator<Item = (PacketId, DeliverySource)> {
        let mut in_flight = Vec::from_iter(self.in_flight);
        in_flight.sort_unstable_by_key(|(_, delivery)| delivery.serial);
        in_flight.into_iter().map(|(id, delivery)| (id, delivery.source))
    }

    pub(crate) fn shrink_if_idle(&mut self) {
        if self.is_empty() {
            self.in_flight.shrink_to(IDLE_CAPACITY);
        }
    }
}
