//! A connection's life: waiting for CONNECT, serving a client, and closing.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use tracing::{debug, info, warn};
use weir_core::{Departure, Time};
use weir_session::{HANDSHAKE_TIMEOUT, Output, Session, Status};

use crate::client::{Client, End};
use crate::codec::encode::Encoder;
use crate::codec::{Connect, Fault, Header, Kind, Reason, Version};
use crate::{MAX_CONTROL_PACKET_BYTES, Shared, handshake};

pub(crate) struct Connection {
    shared: Arc<Shared>,
    peer: SocketAddr,
    waker: Waker,
    phase: Phase,
}

enum Phase {
    Handshake { deadline: Time },
    Open(Box<Client>),
    Closed,
}

impl Connection {
    pub(crate) fn new(shared: Arc<Shared>, peer: SocketAddr, waker: Waker, now: Time) -> Self {
        Self { shared, peer, waker, phase: Phase::Handshake { deadline: now + HANDSHAKE_TIMEOUT } }
    }

    /// Handles the CONNECT at the start of `input` if it is whole, and returns its length. `encoder` follows what is
    /// known of the client, so that a refusal has the right form.
    fn connect(&mut self, input: &[u8], encoder: &mut Encoder, now: Time, out: &mut Output) -> Result<usize, Fault> {
        let Some(header) = Header::peek(input)? else { return Ok(0) };
        Fault::protocol("the first packet is not CONNECT").unless(header.kind == Kind::Connect)?;
        Fault::new(Reason::PACKET_TOO_LARGE, "CONNECT is over 1 MiB")
            .when(header.packet_len > MAX_CONTROL_PACKET_BYTES)?;
        let Some(body) = header.body(input) else { return Ok(0) };
        encoder.version = Connect::version(body)?;
        header.check_flags(encoder.version)?;
        let connect = Connect::decode(body)?;
        *encoder = handshake::encoder_for(&connect);
        let client = handshake::admit(&self.shared, &connect, &self.waker, now, out)?;
        debug!(peer = %self.peer, client = ?client.label(), version = ?connect.version, "MQTT client connected");
        self.phase = Phase::Open(Box::new(client));
        Ok(header.packet_len)
    }

    fn turn_away(&mut self, detail: &str) {
        warn!(peer = %self.peer, reason = detail, "MQTT connection refused");
        self.phase = Phase::Closed;
    }

    fn close(&mut self, end: End, now: Time, out: &mut Output) {
        let Phase::Open(client) = mem::replace(&mut self.phase, Phase::Closed) else { return };
        let (peer, id) = (self.peer, client.label());
        let mut departure = Departure::Left;
        match end {
            End::Left => debug!(%peer, client = ?id, "MQTT client left"),
            End::Fault(Fault { reason: Reason::SHUTTING_DOWN, .. }) => departure = Departure::BrokerStopping,
            End::Fault(Fault { reason: Reason::TAKEN_OVER, .. }) => {
                info!(%peer, client = ?id, "MQTT client id taken over")
            }
            End::Fault(Fault { reason, detail }) => {
                let code = format!("{:#04x}", reason.0);
                warn!(%peer, client = ?id, %code, reason = detail, "MQTT connection closed");
            }
        }
        client.close(end, departure, now, out);
    }
}

impl Session for Connection {
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize {
        let mut used = 0;
        if let Phase::Handshake { .. } = self.phase {
            let mut encoder = Encoder::new(Version::V311);
            match self.connect(input, &mut encoder, now, out) {
                Ok(len) => used = len,
                Err(fault) => {
                    encoder.refuse(out.buffer(), fault);
                    self.turn_away(fault.detail);
                }
            }
        }
        match &mut self.phase {
            Phase::Handshake { .. } => return 0,
            Phase::Open(client) => match client.receive(&input[used..], now, out) {
                Ok(len) => return used + len,
                Err(end) => self.close(end, now, out),
            },
            Phase::Closed => {}
        }
        input.len()
    }

    fn poll(&mut self, now: Time, out: &mut Output) -> Status {
        match &mut self.phase {
            &mut Phase::Handshake { deadline } if now < deadline => {
                return Status::Open { deadline: Some(deadline), wants_input: true };
            }
            Phase::Handshake { .. } => self.turn_away("no CONNECT came in time"),
            Phase::Open(client) => match client.poll(now, out) {
                Ok(status) => return status,
                Err(end) => self.close(end, now, out),
            },
            Phase::Closed => {}
        }
        Status::Closing
    }

    fn shut_down(&mut self, now: Time, out: &mut Output) {
        self.close(Fault::new(Reason::SHUTTING_DOWN, "the broker is stopping").into(), now, out);
    }

    fn disconnected(&mut self, now: Time) {
        self.close(End::Left, now, &mut Output::default());
    }
}
