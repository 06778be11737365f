//! A connection's life: waiting for CONNECT, serving a client, and closing.

mod displaced;
mod handshake;

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use tracing::{debug, info, warn};
use weir_gateway::{
    Backend, CLOSED_BY_OPERATOR, ClientIdentity, ConnectionStatus, DeferredInput, LagGauge, Output, ProtocolConnection,
    RemoteClient, label,
};
use weir_model::{LeaveReason, Time};

use self::displaced::DisplacedClient;
use self::handshake::{Admission, ClientIdLease, Handshake};
use crate::client::{ClientHandler, ClientIdRequest, CloseReason};
use crate::codec::encode::PacketEncoder;
use crate::codec::{Connect, FixedHeader, PacketKind, ProtocolError, ReasonCode, Version, whole_packets};
use crate::context::MAX_CONTROL_PACKET_BYTES;
use crate::registry::{ClientIdHolder, ClientRegistry};
use crate::stats::Traffic;

pub(crate) struct Connection {
    registry: Arc<ClientRegistry>,
    backend: Backend,
    peer: RemoteClient,
    waker: Waker,
    phase: ConnectionPhase,
}

enum ConnectionPhase {
    /// With the time by which CONNECT must come.
    AwaitingConnect(Time),
    /// For its password to be checked, or for an earlier connection to give up the client id. It holds CONNECT and the
    /// whole packets that came behind that.
    Waiting(Handshake, DeferredInput),
    Open(ClientIdLease),
    Displaced(Box<DisplacedClient>),
    Closed,
}

impl Connection {
    pub(crate) fn new(
        registry: Arc<ClientRegistry>,
        backend: Backend,
        peer: RemoteClient,
        waker: Waker,
        now: Time,
    ) -> Self {
        let deadline = now + backend.limits().handshake;
        Self { registry, backend, peer, waker, phase: ConnectionPhase::AwaitingConnect(deadline) }
    }

    /// Handles the CONNECT at the start of `input` and what follows it, and returns how many bytes that took.
    fn handle_connect(&mut self, input: &[u8], can_wait: bool, now: Time, out: &mut Output) -> usize {
        let mut encoder = PacketEncoder::new(Version::V311);
        let Some(connect) = read_connect(input, &mut encoder).transpose() else { return 0 };
        match connect.and_then(|(connect, len)| self.admit(&connect, len, can_wait, now)) {
            Ok(taken) => taken + self.receive(&input[taken..], now, out),
            Err(fault) => {
                encoder.refuse(out.buffer(), fault);
                self.refuse(fault.detail);
                input.len()
            }
        }
    }

    /// Moves on to the next phase, and returns how many bytes it is done with: the `len` of CONNECT, unless that waits.
    fn admit(&mut self, connect: &Connect<'_>, len: usize, can_wait: bool, now: Time) -> Result<usize, ProtocolError> {
        let mut handshake = match mem::replace(&mut self.phase, ConnectionPhase::Closed) {
            ConnectionPhase::Waiting(handshake, _) => handshake,
            _ => {
                let (serial, waker) = (self.registry.next_serial(), self.waker.clone());
                let id_request = ClientIdRequest { serial, made_at: now, waker };
                Handshake::new(self.registry.clone(), (&self.backend, &self.peer), connect, id_request)?
            }
        };
        let taken;
        (self.phase, taken) = match handshake.admit(connect, can_wait, now)? {
            Admission::NotYet => (ConnectionPhase::Waiting(handshake, DeferredInput::default()), 0),
            Admission::Displaced(displaced) => (ConnectionPhase::Displaced(displaced), len),
            Admission::Granted(lease) => {
                let (client, version) = (label(&lease.slot.id), lease.encoder.version);
                debug!(peer = %self.peer.address, ?client, ?version, "MQTT client connected");
                self.registry.server.counters.received.add(Traffic { packets: 1, publishes: 0, bytes: len as u64 });
                (ConnectionPhase::Open(lease), len)
            }
        };
        Ok(taken)
    }

    /// Handles a waiting CONNECT again. Unless it `can_wait`, an earlier connection with its client id is cut off.
    fn retry_connect(&mut self, can_wait: bool, now: Time, out: &mut Output) {
        if let ConnectionPhase::Waiting(_, packets) = &mut self.phase {
            let packets = packets.take();
            self.handle_connect(&packets, can_wait, now, out);
        }
    }

    /// What a connection that waits for its password or its client id needs next.
    fn keep_waiting(&self) -> Option<ConnectionStatus> {
        let ConnectionPhase::Waiting(handshake, packets) = &self.phase else { return None };
        Some(match handshake.is_checked() {
            true => ConnectionStatus::Open { deadline: Some(handshake.id_request.due_at()), wants_input: false },
            // It waits for as long as the client does. Reading on shows a client that gives up before its turn.
            false => ConnectionStatus::Open { deadline: None, wants_input: packets.has_room() },
        })
    }

    fn end_displaced(&mut self, now: Time) {
        if let ConnectionPhase::Displaced(displaced) = mem::replace(&mut self.phase, ConnectionPhase::Closed) {
            displaced.close(now);
            self.refuse("a later connection has its client id");
        }
    }

    fn refuse(&mut self, detail: &str) {
        warn!(peer = %self.peer.address, reason = detail, "MQTT connection refused");
        self.phase = ConnectionPhase::Closed;
    }

    /// Runs `act` on the client. The connection closes if that fails, or if another has taken the client id.
    fn serve<T>(
        &mut self,
        now: Time,
        out: &mut Output,
        act: impl FnOnce(&mut ClientHandler, &mut Output) -> Result<T, CloseReason>,
    ) -> Option<T> {
        let (registry, ConnectionPhase::Open(lease)) = (&self.registry, &mut self.phase) else { return None };
        let with_slot = |holder: &mut ClientIdHolder| {
            let client = match holder {
                ClientIdHolder::Connected(serial, client) if *serial == lease.serial => client,
                _ => return Err(lease.slot.end().into()),
            };
            let written = out.len();
            let result = act(client, out);
            client.cx.sent.bytes += (out.len() - written) as u64;
            client.report_traffic();
            lease.is_accepted = !client.is_connecting();
            lease.place.take_if(|_| lease.is_accepted);
            if let Err(end) = result
                && let ClientIdHolder::Connected(_, client) = mem::take(holder)
                && let Some(session) = client.close(leave_reason(end), now, out)
            {
                *holder = registry.set_offline(session);
            }
            result
        };
        let end = match registry.with_slot(&lease.slot, with_slot).unwrap_or_else(|| Err(lease.slot.end().into())) {
            Ok(result) => return Some(result),
            Err(end) => end,
        };
        log_end(self.peer.address, label(&lease.slot.id), end);
        match end {
            CloseReason::Fault(fault) if lease.is_accepted => lease.encoder.disconnect(out.buffer(), fault),
            CloseReason::Refused(fault) => lease.encoder.refuse(out.buffer(), fault),
            CloseReason::Fault(_) | CloseReason::Left | CloseReason::Lost => {}
        }
        self.phase = ConnectionPhase::Closed;
        None
    }

    fn close(&mut self, end: CloseReason, now: Time, out: &mut Output) {
        self.retry_connect(false, now, out);
        match &self.phase {
            ConnectionPhase::Waiting(_, packets) if has_effects(packets.bytes()) => {
                self.refuse("it was closed before its password was checked");
            }
            ConnectionPhase::Waiting(..) => self.phase = ConnectionPhase::Closed,
            ConnectionPhase::Displaced(_) => self.end_displaced(now),
            _ => {}
        }
        self.serve::<()>(now, out, |_, _| Err(end));
    }
}

/// The CONNECT at the start of `input` if it is whole, and its length. `encoder` follows what is known of the client,
/// so that a refusal has the right form.
fn read_connect<'a>(
    input: &'a [u8],
    encoder: &mut PacketEncoder,
) -> Result<Option<(Connect<'a>, usize)>, ProtocolError> {
    let Some(header) = FixedHeader::peek(input)? else { return Ok(None) };
    ProtocolError::protocol("the first packet is not CONNECT").unless(header.kind == PacketKind::Connect)?;
    ProtocolError::new(ReasonCode::PACKET_TOO_LARGE, "CONNECT is over 1 MiB")
        .when(header.packet_len > MAX_CONTROL_PACKET_BYTES)?;
    let Some(body) = header.body(input) else { return Ok(None) };
    encoder.version = Connect::version(body)?;
    header.check_flags(encoder.version)?;
    let connect = Connect::decode(body)?;
    *encoder = handshake::encoder_for(&connect);
    Ok(Some((connect, header.packet_len)))
}

/// Whether a client that has sent only `packets` and left is worth a password's hash: it has a will, or sent more
/// than CONNECT.
fn has_effects(packets: &[u8]) -> bool {
    let connect = read_connect(packets, &mut PacketEncoder::new(Version::V311));
    matches!(connect, Ok(Some((connect, len))) if connect.will.is_some() || len < packets.len())
}

fn leave_reason(end: CloseReason) -> LeaveReason {
    match end {
        CloseReason::Fault(ProtocolError { reason: ReasonCode::SHUTTING_DOWN, .. }) => LeaveReason::BrokerStopping,
        CloseReason::Left => LeaveReason::Left,
        CloseReason::Lost | CloseReason::Fault(_) | CloseReason::Refused(_) => LeaveReason::Lost,
    }
}

fn log_end(peer: SocketAddr, client: &str, end: CloseReason) {
    match end {
        CloseReason::Left | CloseReason::Lost => debug!(%peer, ?client, "MQTT client left"),
        CloseReason::Fault(ProtocolError { reason: ReasonCode::SHUTTING_DOWN, .. }) => {}
        CloseReason::Fault(ProtocolError { reason: ReasonCode::TAKEN_OVER, .. }) => {
            info!(%peer, ?client, "MQTT client id taken over")
        }
        CloseReason::Fault(ProtocolError { reason, detail })
        | CloseReason::Refused(ProtocolError { reason, detail }) => {
            let code = format!("{:#04x}", reason.0);
            warn!(%peer, ?client, %code, reason = detail, "MQTT connection closed");
        }
    }
}

impl ProtocolConnection for Connection {
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize {
        match &mut self.phase {
            ConnectionPhase::AwaitingConnect(_) => self.handle_connect(input, true, now, out),
            ConnectionPhase::Waiting(_, packets) => {
                let whole = whole_packets(input);
                packets.push(whole);
                whole.len()
            }
            ConnectionPhase::Displaced(displaced) => displaced.receive(input, now).unwrap_or_else(|| {
                self.end_displaced(now);
                input.len()
            }),
            _ => self.serve(now, out, |client, out| client.receive(input, now, out)).unwrap_or(input.len()),
        }
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus {
        self.retry_connect(true, now, out);
        let status = match &mut self.phase {
            &mut ConnectionPhase::AwaitingConnect(deadline) if now < deadline => {
                Some(ConnectionStatus::Open { deadline: Some(deadline), wants_input: true })
            }
            ConnectionPhase::AwaitingConnect(_) => {
                self.refuse("no CONNECT came in time");
                None
            }
            ConnectionPhase::Waiting(..) => self.keep_waiting(),
            ConnectionPhase::Displaced(displaced) => displaced.poll(now).or_else(|| {
                self.end_displaced(now);
                None
            }),
            ConnectionPhase::Open(_) | ConnectionPhase::Closed => {
                self.serve(now, out, |client, out| client.poll(now, out))
            }
        };
        status.unwrap_or(ConnectionStatus::Closing)
    }

    fn finish_input(&mut self, now: Time, out: &mut Output) -> Option<Time> {
        self.retry_connect(true, now, out);
        if let ConnectionPhase::Waiting(handshake, packets) = &self.phase
            && has_effects(packets.bytes())
        {
            let (request, limit) = (&handshake.id_request, self.backend.limits().handshake);
            return Some(if handshake.is_checked() { request.due_at() } else { request.made_at + limit })
                .filter(|&it| now < it);
        }
        let finish = |client: &mut ClientHandler, out: &mut Output| {
            client.take_answers(now, out)?;
            // What came behind CONNECT counts only if that is accepted.
            if client.is_connecting() { Ok(true) } else { client.resume_until_paused(now, out) }
        };
        self.serve(now, out, finish)?.then(|| now + self.backend.limits().handshake)
    }

    fn shut_down(&mut self, reason: &'static str, now: Time, out: &mut Output) {
        self.close(ProtocolError::new(ReasonCode::SHUTTING_DOWN, reason).into(), now, out);
    }

    fn close_by_operator(&mut self, now: Time, out: &mut Output) {
        self.close(ProtocolError::new(ReasonCode::ADMINISTRATIVE_ACTION, CLOSED_BY_OPERATOR).into(), now, out);
    }

    fn identity(&self) -> Option<ClientIdentity<'_>> {
        let ConnectionPhase::Open(lease) = &self.phase else { return None };
        Some(ClientIdentity { client: label(&lease.slot.id), virtual_host: "/", user: lease.user.as_deref() })
    }

    fn lag_gauge(&self) -> Option<LagGauge> {
        let ConnectionPhase::Open(lease) = &self.phase else { return None };
        lease.lag_gauge.clone()
    }

    fn disconnected(&mut self, now: Time) {
        self.close(CloseReason::Lost, now, &mut Output::default());
    }
}
