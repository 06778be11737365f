//! What the link server needs from the rest of the broker: MQTT's client ids, and the operator's list of connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use weir_model::{Protocol, Refusal, Time};
use weir_topics::LagGauge;

use crate::connection::Gateway;
use crate::protocol::ClientIdentity;
use crate::report::ConnectionReport;
use crate::services::BrokerServices;
use crate::session_terms::{MqttTraffic, SessionEnd, SessionRecord, SessionRules};
use crate::sessions::{ClientSession, SessionStore};

/// What the leader serves the clients of every node from.
pub struct LinkHost {
    pub services: BrokerServices,
    pub sessions: Box<dyn SessionDirectory>,
    /// None if there are no operators to show them to.
    pub connections: Option<Box<dyn ConnectionDirectory>>,
}

/// Decides which connection has each MQTT client id.
pub trait SessionDirectory: Send {
    fn store(&self) -> &Arc<SessionStore>;

    fn rules(&self) -> SessionRules;

    /// Gives a connection the client id that it first asked for at `asked_at`, and its session.
    fn connect(
        &self,
        gateway: &Gateway,
        record: &SessionRecord,
        resumes: bool,
        asked_at: Time,
        now: Time,
    ) -> SessionGrant;

    /// Gives a connection that has outlasted the last leader the session that `resume` returns. That is handed the
    /// offline session of this name, and gives it back if it is the wrong one. None then, or if the name is in use.
    fn reclaim(
        &self,
        name: &str,
        waker: &Waker,
        resume: &mut dyn FnMut(Option<ClientSession>) -> Result<ClientSession, Option<Box<ClientSession>>>,
    ) -> Option<Box<dyn SessionLease>>;

    /// Counts a node's report, in place of the `earlier` one.
    fn count_traffic(&self, traffic: MqttTraffic, earlier: MqttTraffic);
}

pub enum SessionGrant {
    /// With whether the session is an earlier one.
    Granted(Box<dyn SessionLease>, bool),
    /// Another connection has the id, and is being read to its end. Ask again when woken, and by this time.
    NotYet(Time),
    Refused(Refusal),
}

/// A connection's hold on its client id.
pub trait SessionLease: Send {
    /// Runs `act`, unless the connection has lost the session. Its waker is woken when it does.
    fn with(&self, act: &mut dyn FnMut(&mut ClientSession)) -> Result<(), SessionEnd>;

    /// Call it whenever the connection is woken.
    fn poll(&mut self, now: Time) -> Result<LeaseStatus, SessionEnd>;

    /// Frees the client id. The session must have been [detached](ClientSession::detach).
    fn release(self: Box<Self>, now: Time);
}

pub struct LeaseStatus {
    /// Another connection waits for the client id.
    pub is_wanted: bool,
    /// Poll again by this time.
    pub deadline: Option<Time>,
}

/// Shows connections to operators.
pub trait ConnectionDirectory: Send {
    /// `waker` is woken when an operator wants something of the connection, or its rights may have changed.
    fn list(&self, protocol: Protocol, peer: SocketAddr, opened_at: Time, waker: Waker) -> Box<dyn ListedConnection>;
}

/// Dropping it takes the connection off the list.
pub trait ListedConnection: Send {
    fn identify(&self, identity: ClientIdentity<'_>, lag_gauge: Option<LagGauge>);

    fn is_closed_by_operator(&self) -> bool;

    /// Whether an operator has asked for a report since the last call.
    fn take_report_request(&self) -> bool;

    fn send_report(&self, report: ConnectionReport);
}
