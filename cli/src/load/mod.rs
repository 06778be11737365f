//! The load generator's clients. Each speaks just enough of its protocol to publish and consume on any broker, and does
//! no I/O.

mod amqp091;
mod amqp10;
mod mqtt;

use std::sync::Arc;

use weir_api::Protocol;
use weir_gateway::Output;

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// Starts a client, and writes the first bytes of its handshake to `out`.
pub fn connect(protocol: Protocol, spec: ClientSpec, out: &mut Output) -> Box<dyn LoadClient> {
    match protocol {
        Protocol::Mqtt => mqtt::connect(spec, out),
        Protocol::Amqp091 => amqp091::connect(spec, out),
        Protocol::Amqp10 => amqp10::connect(spec, out),
    }
}

/// The client's side of one connection.
pub trait LoadClient: Send {
    /// Handles the whole frames at the start of `input`, and returns how many bytes they took. Each delivery that
    /// `observer` accepts gets an ack of its own.
    fn receive(&mut self, input: &[u8], out: &mut Output, observer: &mut dyn ClientObserver) -> Result<usize> {
        let mut rest = input;
        while self.take_frame(&mut rest, out, observer)? {}
        Ok(input.len() - rest.len())
    }

    /// Handles the first frame and advances `input` past it. Returns false if the frame is not whole yet.
    fn take_frame(&mut self, input: &mut &[u8], out: &mut Output, observer: &mut dyn ClientObserver) -> Result<bool>;

    /// Whether the handshake is done, and a consumer has all its subscriptions.
    fn is_ready(&self) -> bool;

    /// Writes a publish to the address with this index, unless the broker has given no credit for it.
    fn try_publish(&mut self, address: usize, body: &[u8], out: &mut Output) -> bool;

    /// Shows the broker that the client is alive.
    fn ping(&self, out: &mut Output);

    fn disconnect(&self, out: &mut Output);
}

pub trait ClientObserver {
    /// This many more publishes are confirmed.
    fn confirmed(&mut self, count: u64);

    fn delivered(&mut self, body: &[u8]) -> Result<()>;
}

#[derive(Clone, Default)]
pub struct ClientSpec {
    pub client_id: String,
    pub role: ClientRole,
    pub addresses: Arc<[String]>,
    /// The user's name and password.
    pub login: Option<(String, String)>,
    pub virtual_host: Option<String>,
    /// The `x-queue-type` to declare, where the protocol declares queues.
    pub queue_type: Option<String>,
    /// Each publish gets one of this many fairness keys, at random. Only AMQP 0.9.1 does that.
    pub fairness_keys: Option<u32>,
    /// If false, nothing is confirmed or acked. Only MQTT allows that, as QoS 0.
    pub is_reliable: bool,
}

#[derive(Clone, Default)]
pub enum ClientRole {
    #[default]
    Publisher,
    Consumer {
        group: Option<String>,
        prefetch: u16,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("the broker refused: {0}")]
    Refused(String),
    #[error("the broker sent what it should not: {0}")]
    Unexpected(String),
}
