//! A connection whose client id went to a later connection before it had its turn.
//!
//! A client that connects, publishes and leaves several times in quick succession has several connections waiting at
//! once. Only the last gets the id, but the publishes of all of them count.

use weir_gateway::{ConnectionStatus, Output};
use weir_model::{LeaveReason, Time};

use crate::client::{ClientHandler, ClientIdRequest};
use crate::codec::{Packet, Qos};

/// Passes on the connection's publishes under a session of its own. It is sent nothing, not even CONNACK.
pub(crate) struct DisplacedClient {
    client: ClientHandler,
    /// Its client resumes a session, in which it sends again what was not acknowledged.
    resumes: bool,
    /// When it is closed, even if it is still sending.
    ends_at: Time,
}

impl DisplacedClient {
    pub(crate) fn new(mut client: ClientHandler, resumes: bool, id_request: &ClientIdRequest, now: Time) -> Self {
        let id_request = ClientIdRequest { made_at: now, ..id_request.clone() };
        client.yield_to(&id_request);
        Self { client, resumes, ends_at: id_request.due_at() }
    }

    /// Takes the whole packets at the start of `input`, and returns their length. None if nothing more counts.
    pub(crate) fn receive(&mut self, input: &[u8], now: Time) -> Option<usize> {
        let (mut rest, mut publishes) = (input, Vec::new());
        let goes_on = loop {
            match self.client.next_packet(&mut rest) {
                Ok(None) => break true,
                Ok(Some((Packet::Disconnect(..), _))) | Err(_) => break false,
                // The session that the id now has would not know it for a repeat, so it would arrive twice.
                Ok(Some((Packet::Publish(publish), _))) if self.resumes && publish.qos == Qos::ExactlyOnce => {}
                Ok(Some((Packet::Publish(_), bytes))) => publishes.extend_from_slice(bytes),
                Ok(Some(_)) => {}
            }
        };
        let is_taken = self.client.receive(&publishes, now, &mut Output::default()).is_ok();
        (goes_on && is_taken).then_some(input.len() - rest.len())
    }

    /// None once it has been read to its end.
    pub(crate) fn poll(&mut self, now: Time) -> Option<ConnectionStatus> {
        match self.client.poll(now, &mut Output::default()) {
            Ok(ConnectionStatus::Open { deadline, wants_input }) if now < self.ends_at => {
                Some(ConnectionStatus::Open { deadline: Time::sooner(deadline, Some(self.ends_at)), wants_input })
            }
            _ => None,
        }
    }

    pub(crate) fn close(self, now: Time) {
        self.client.close(LeaveReason::Lost, now, &mut Output::default());
    }
}
