//! A connected client: its packets in, its deliveries out, and its timers.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use weir_core::{Departure, Outcome, Time};
use weir_session::{Output, Status};

use crate::codec::encode::Encoder;
use crate::codec::properties::{REASON_STRING, SESSION_EXPIRY};
use crate::codec::{Ack, Fault, Header, Kind, Packet, Reason};
use crate::inbound::{Inbound, StoredWill};
use crate::parked::Parked;
use crate::registry::Presence;
use crate::subscriptions::Subscriptions;
use crate::window::Window;
use crate::{MAX_CONTROL_PACKET_BYTES, Shared};

/// What CONNECT settled for the length of one connection.
pub(crate) struct Link {
    pub shared: Arc<Shared>,
    pub presence: Arc<Presence>,
    pub id_assigned: bool,
    /// Whether CONNECT had a Session Expiry Interval above 0.
    pub asked_to_persist: bool,
    pub encoder: Encoder,
    pub waker: Waker,
}

impl Link {
    /// The client id for the log, where 64 KiB of it would not do.
    pub(crate) fn label(&self) -> &str {
        let id = &self.presence.id;
        &id[..id.floor_char_boundary(128)]
    }
}

/// Why a client's connection ends.
#[derive(Clone, Copy)]
pub(crate) enum End {
    Left,
    Fault(Fault),
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What MQTT calls the session: the state that belongs to a client id and not to a connection.
struct SessionState {
    subscriptions: Subscriptions,
    window: Window,
}

pub(crate) struct Client {
    link: Link,
    session: SessionState,
    inbound: Inbound,
    parked: Parked,
    /// How long the client may be silent.
    patience: Option<Duration>,
    last_heard: Time,
    listening: bool,
}

impl Client {
    pub(crate) fn new(link: Link, receive_maximum: usize, patience: Option<Duration>, now: Time) -> Self {
        let subscriber = link.shared.topics.subscriber(link.waker.clone());
        let inbound = Inbound::new(&link, subscriber.publisher(link.waker.clone()));
        let session =
            SessionState { subscriptions: Subscriptions::new(subscriber), window: Window::new(receive_maximum) };
        Self { link, session, inbound, parked: Parked::default(), patience, last_heard: now, listening: true }
    }

    pub(crate) fn label(&self) -> &str {
        self.link.label()
    }

    /// Handles the whole packets at the start of `input`, and returns how many bytes they took.
    pub(crate) fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> Result<usize, End> {
        self.last_heard = now;
        let must_wait = !self.parked.is_empty() || self.inbound.is_blocked(now);
        self.handle_batch(input, must_wait, now, out)
    }

    pub(crate) fn poll(&mut self, now: Time, out: &mut Output) -> Result<Status, End> {
        Fault::new(Reason::TAKEN_OVER, "another connection has this client id")
            .when(self.link.presence.is_taken_over())?;
        self.resume(now, out)?;
        let SessionState { subscriptions, window } = &mut self.session;
        subscriptions.deliver(&self.link, window, now, out)?;

        // Silence is not the client's doing while the broker does not listen.
        if !self.listening {
            self.last_heard = now;
        }
        self.listening = self.parked.has_room(!window.is_empty());
        let silent_at = self.patience.map(|patience| self.last_heard + patience);
        let stale_at = subscriptions.stale_at(self.last_heard);
        let is_due = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        Fault::new(Reason::KEEP_ALIVE_TIMEOUT, "nothing arrived within the keep-alive time").when(is_due(silent_at))?;
        Fault::new(Reason::ADMINISTRATIVE_ACTION, "a lease expired and nothing arrived within consumer_timeout")
            .when(is_due(stale_at))?;

        let deadline = Time::sooner(Time::sooner(silent_at, stale_at), self.inbound.retry_at());
        Ok(Status::Open { deadline, wants_input: self.listening })
    }

    /// Passes on all that the client sent, says why the broker is closing if it is, and ends the session.
    pub(crate) fn close(mut self, end: End, departure: Departure, now: Time, out: &mut Output) {
        while let Some(batch) = self.parked.pop() {
            if self.handle_batch(&batch, false, now, out).is_err() {
                break;
            }
        }
        if let End::Fault(fault) = end {
            self.link.encoder.disconnect(out.buffer(), fault);
        }
        self.publish_will(self.link.presence.take_will(), now);
        self.session.subscriptions.close(now, departure);
        self.link.shared.registry.leave(&self.link.presence);
    }

    pub(crate) fn publish_will(&mut self, will: Option<StoredWill>, now: Time) {
        if let Some(will) = will {
            self.inbound.publish_will(&self.link, &will, now);
        }
    }

    /// Handles one batch of parked packets, if the wait is over. A wake brings the next, so others get a turn.
    fn resume(&mut self, now: Time, out: &mut Output) -> Result<(), End> {
        if !self.inbound.is_blocked(now)
            && let Some(batch) = self.parked.pop()
        {
            // Nothing that follows a DISCONNECT or a fault counts.
            self.handle_batch(&batch, false, now, out).inspect_err(|_| self.parked = Parked::default())?;
            if !self.parked.is_empty() {
                self.link.waker.wake_by_ref();
            }
        }
        Ok(())
    }

    fn handle_batch(&mut self, input: &[u8], must_wait: bool, now: Time, out: &mut Output) -> Result<usize, End> {
        let handled = self.handle_packets(input, must_wait, now, out);
        self.inbound.flush(&self.link, now, out)?;
        handled
    }

    fn handle_packets(&mut self, input: &[u8], must_wait: bool, now: Time, out: &mut Output) -> Result<usize, End> {
        let mut rest = input;
        while let Some(header) = Header::peek(rest)? {
            let limit = match header.kind {
                Kind::Publish => self.link.shared.max_publish_bytes,
                _ => MAX_CONTROL_PACKET_BYTES,
            };
            Fault::new(Reason::PACKET_TOO_LARGE, "the packet is over the size limit")
                .when(header.packet_len > limit)?;
            let Some(body) = header.body(rest) else { break };
            if must_wait && !matches!(header.kind, Kind::PubAck | Kind::PubRec | Kind::PubComp | Kind::PingReq) {
                self.parked.push(&rest[..header.packet_len]);
            } else {
                self.handle(Packet::decode(header, body, self.link.encoder.version)?, now, out)?;
            }
            rest = &rest[header.packet_len..];
        }
        Ok(input.len() - rest.len())
    }

    fn handle(&mut self, packet: Packet<'_>, now: Time, out: &mut Output) -> Result<(), End> {
        let Self { link, inbound, session: SessionState { subscriptions, window }, .. } = self;
        if matches!(packet, Packet::PubRel(_) | Packet::Subscribe(_) | Packet::Unsubscribe(_)) {
            inbound.flush(link, now, out)?;
        }
        match packet {
            Packet::Publish(publish) => inbound.publish(link, &publish, now, out)?,
            Packet::PubRel(ack) => link.encoder.ack(out.buffer(), Kind::PubComp, ack.id, inbound.release(ack.id), None),
            Packet::PubAck(ack) => {
                if let Some(claim) = window.acknowledge(ack.id)? {
                    subscriptions.settle(claim, outcome(ack));
                }
            }
            Packet::PubRec(ack) => {
                if let Some(reason) = window.receive(ack.id, ack.reason)? {
                    link.encoder.ack(out.buffer(), Kind::PubRel, ack.id, reason, None);
                }
            }
            Packet::PubComp(ack) => window.complete(ack.id)?,
            Packet::Subscribe(subscribe) => subscriptions.subscribe(link, &subscribe, now, out)?,
            Packet::Unsubscribe(unsubscribe) => subscriptions.unsubscribe(link, &unsubscribe, now, out),
            Packet::PingReq => link.encoder.ping_response(out.buffer()),
            Packet::Auth => return Err(Fault::protocol("AUTH without an authentication method").into()),
            Packet::Disconnect(reason, properties) => {
                Fault::protocol("DISCONNECT extends a session that CONNECT did not ask to keep")
                    .when(properties.number(SESSION_EXPIRY) > Some(0) && !link.asked_to_persist)?;
                if reason == Reason::SUCCESS {
                    link.presence.take_will();
                }
                return Err(End::Left);
            }
        }
        Ok(())
    }
}

fn outcome(puback: Ack<'_>) -> Outcome {
    if puback.reason.is_failure() {
        Outcome::Reject(puback.properties.text(REASON_STRING).map(str::to_owned))
    } else {
        Outcome::Ack
    }
}
