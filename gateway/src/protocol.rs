//! What the broker asks of a protocol: a state machine per connection, with no socket and no clock inside.

use weir_model::Time;
use weir_topics::LagGauge;

use crate::output::Output;
use crate::report::ConnectionReport;

/// What a client is told when [an operator closes](ProtocolConnection::close_by_operator) its connection.
pub const CLOSED_BY_OPERATOR: &str = "an operator closed the connection";

/// The usual reason to [shut a connection down](ProtocolConnection::shut_down).
pub const BROKER_STOPPING: &str = "the broker is stopping";

/// Another, for a client whose node has [cut it off](crate::LinkedClient::is_cut_off).
pub const NO_LEADER: &str = "this node has lost touch with the cluster's leader";

/// What a client is told when it is ended for keeping a delivery past the `ack_timeout`.
pub const ACK_TIMED_OUT: &str = "a delivery was not settled within the ack_timeout";

/// The version of RabbitMQ whose behaviour Weir follows.
pub const RABBITMQ_VERSION: &str = "4.2.0";

/// AMQP clients choose their dialect by `product` and `version`. Celery means something else by `basic.qos` when it
/// does not see RabbitMQ, and RabbitMQ's AMQP 1.0 clients hang up. So those name the dialect, and `platform` names the
/// broker.
pub const SERVER_PROPERTIES: [(&str, &str); 4] = [
    ("product", "RabbitMQ"),
    ("version", RABBITMQ_VERSION),
    ("platform", concat!("Weir ", env!("CARGO_PKG_VERSION"))),
    ("information", "This is Weir, which speaks the dialect of the product and version given here."),
];

/// One client connection.
///
/// It is made with the [`Waker`](std::task::Waker) of whatever drives it. The driver calls
/// [`poll`](Self::poll) after each [`receive`](Self::receive), on each wake, at the deadline, and when a full
/// [`Output`] has drained. It calls [`disconnected`](Self::disconnected) last, exactly once.
pub trait ProtocolConnection: Send {
    /// Handles the whole frames at the start of `input`, and returns how many bytes they took. The driver offers
    /// the rest again when more has arrived, so a frame's stated size must be checked as soon as it is visible.
    fn receive(&mut self, input: &[u8], now: Time, out: &mut Output) -> usize;

    /// Writes deliveries while `out` has room, and acts on timers.
    fn poll(&mut self, now: Time, out: &mut Output) -> ConnectionStatus;

    /// No more input will come. Handles what was received and has had to wait, and delivers nothing.
    ///
    /// While some of it still waits, as it does behind a login, this returns a deadline. The driver calls it again by
    /// then, and on each wake, in place of [`poll`](Self::poll).
    fn finish_input(&mut self, _now: Time, _out: &mut Output) -> Option<Time> {
        None
    }

    /// The client cannot be served here any longer, for this `reason`. Says goodbye as the protocol does, and blames no
    /// message for it.
    fn shut_down(&mut self, reason: &'static str, now: Time, out: &mut Output);

    /// An operator wants the connection closed. Says so as the protocol does.
    fn close_by_operator(&mut self, now: Time, out: &mut Output);

    /// The memory in messages that the client has begun and not finished, or not committed.
    fn unfinished_bytes(&self) -> usize {
        0
    }

    /// The driver has begun, or ceased, to slow the client down for lack of memory. Says so if the protocol can.
    fn set_slowed(&mut self, _is_slowed: bool, _out: &mut Output) {}

    /// Who the client is, from the end of the handshake until the connection closes.
    fn identity(&self) -> Option<ClientIdentity<'_>>;

    /// Shows how far the client is behind on ordinary topics, once it has an [identity](Self::identity). None if its
    /// protocol cannot subscribe to them.
    fn lag_gauge(&self) -> Option<LagGauge> {
        None
    }

    /// Its channels and their consumers, for an operator. MQTT has none.
    fn report(&self) -> ConnectionReport {
        ConnectionReport::default()
    }

    /// The connection is gone, whichever side ended it.
    fn disconnected(&mut self, now: Time);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientIdentity<'a> {
    /// The name under which it joins groups.
    pub client: &'a str,
    pub virtual_host: &'a str,
    /// None for an anonymous client.
    pub user: Option<&'a str>,
}

/// What a connection needs from its driver next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionStatus {
    Open {
        /// Poll again by this time.
        deadline: Option<Time>,
        /// False while the client publishes faster than the broker can pass on. A wake follows.
        wants_input: bool,
    },
    /// Send what has been written, then close.
    Closing,
}
