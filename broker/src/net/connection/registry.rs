//! The open connections, for operators to list and close. A connection takes the lock only when it opens and closes.
//!
//! In a cluster each node has a registry of its own connections, and the leader one of those of all nodes.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use weir_api::Protocol;
use weir_gateway::{
    ClientIdentity, ConnectionDirectory, ConnectionReport, LagGauge, ListedConnection, ProtocolConnection,
    SubscriberLag,
};
use weir_model::Time;

use crate::net::limiter::ConnectionPermit;

/// No broker accepts this many connections a millisecond for long. Ids stay below 2^53, so JavaScript can hold them.
const IDS_PER_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct ConnectionRegistry {
    entries: watch::Sender<BTreeMap<u64, Arc<ConnectionInfo>>>,
    last_id: AtomicU64,
    /// In a cluster, when the leader's lease ends and another node may lead. 0 means never.
    lease_ends_ms: AtomicU64,
    was_lease_missed: AtomicBool,
}

pub(crate) struct ConnectionInfo {
    pub id: u64,
    pub protocol: Protocol,
    pub peer: SocketAddr,
    pub connected_at: Time,
    identity: OnceLock<KnownClient>,
    lag_gauge: OnceLock<LagGauge>,
    /// The leader has it from a link, and its driver is elsewhere.
    is_remote: bool,
    is_closed_by_operator: AtomicBool,
    is_drained: AtomicBool,
    /// Whether anybody is in `awaiting_report`.
    is_asked: AtomicBool,
    awaiting_report: Mutex<Vec<oneshot::Sender<ConnectionReport>>>,
    waker: Waker,
}

struct KnownClient {
    client: Box<str>,
    virtual_host: Box<str>,
    user: Option<Box<str>>,
}

/// A connection's handle to its own entry.
pub(crate) struct Registration {
    registry: Arc<ConnectionRegistry>,
    entry: Arc<ConnectionInfo>,
    /// None for a connection that the broker has opened.
    permit: Option<Arc<ConnectionPermit>>,
}

/// Counts the entries of one protocol.
pub(crate) fn gauge(protocol: Protocol) -> Gauge {
    metrics::gauge!("weir_connections", "protocol" => protocol.as_str())
}

impl ConnectionRegistry {
    /// Keeps the ids above those of earlier runs and leaders, so that an operator's old list closes nobody else.
    pub(crate) fn numbered_from(start: Time) -> Self {
        Self { last_id: (start.as_ms() * IDS_PER_MS).into(), ..Self::default() }
    }

    /// Adds a connection. `waker` is woken when an operator closes it.
    pub(crate) fn register(
        self: &Arc<Self>,
        protocol: Protocol,
        peer: SocketAddr,
        connected_at: Time,
        permit: Option<Arc<ConnectionPermit>>,
        waker: Waker,
    ) -> Registration {
        gauge(protocol).increment(1);
        Registration { permit, ..self.add(ConnectionInfo::new(self.next_id(), protocol, peer, connected_at, waker)) }
    }

    /// For the leader to list the connections of every node.
    pub(crate) fn directory(self: &Arc<Self>) -> Box<dyn ConnectionDirectory> {
        Box::new(RemoteConnections(self.clone()))
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    fn add(self: &Arc<Self>, entry: ConnectionInfo) -> Registration {
        let entry = Arc::new(entry);
        self.entries.send_modify(|entries| _ = entries.insert(entry.id, entry.clone()));
        Registration { registry: self.clone(), entry, permit: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(crate) fn entry(&self, id: u64) -> Option<Arc<ConnectionInfo>> {
        self.entries.borrow().get(&id).cloned()
    }

    /// Oldest first.
    pub(crate) fn entries(&self) -> Vec<Arc<ConnectionInfo>> {
        self.entries.borrow().values().cloned().collect()
    }

    /// Wakes every connection, so that its protocol is polled.
    pub(crate) fn wake_all(&self) {
        self.entries().iter().for_each(|entry| entry.waker.wake_by_ref());
    }

    /// After `end`, connections do nothing. So a leader that was paused delivers nothing until it knows that it still
    /// leads.
    pub(crate) fn set_lease(&self, end: Time) {
        self.lease_ends_ms.store(end.as_ms(), SeqCst);
        if self.was_lease_missed.swap(false, SeqCst) {
            self.wake_all();
        }
    }

    /// Waits until it has no connection that is driven here.
    pub(crate) async fn emptied(&self) {
        _ = self.entries.subscribe().wait_for(|entries| entries.values().all(|entry| entry.is_remote)).await;
    }

    /// Closes a connection, and waits until it has released its deliveries. Returns false if there is none with this
    /// id.
    pub(crate) async fn close_by_operator(&self, id: u64) -> bool {
        let Some(entry) = self.entry(id) else { return false };
        entry.is_closed_by_operator.store(true, Relaxed);
        entry.waker.wake_by_ref();
        self.entries.subscribe().wait_for(|entries| !entries.contains_key(&id)).await.is_ok()
    }
}

impl ConnectionInfo {
    fn new(id: u64, protocol: Protocol, peer: SocketAddr, connected_at: Time, waker: Waker) -> Self {
        let (identity, lag_gauge, is_remote, is_closed_by_operator, is_drained, is_asked, awaiting_report) =
            <_>::default();
        Self {
            id,
            protocol,
            peer,
            connected_at,
            identity,
            lag_gauge,
            is_remote,
            is_closed_by_operator,
            is_drained,
            is_asked,
            awaiting_report,
            waker,
        }
    }

    /// Has the connection closed, so that its client goes to another node.
    pub(crate) fn drain(&self) {
        self.is_drained.store(true, Relaxed);
        self.waker.wake_by_ref();
    }

    /// Empty until the handshake is done.
    pub(crate) fn identity(&self) -> ClientIdentity<'_> {
        match self.identity.get() {
            Some(KnownClient { client, virtual_host, user }) => {
                ClientIdentity { client, virtual_host, user: user.as_deref() }
            }
            None => ClientIdentity { client: "", virtual_host: "", user: None },
        }
    }

    /// Asks the connection for its channels and consumers. It answers in its next turn, unless it ends first.
    pub(crate) fn ask_for_report(&self) -> oneshot::Receiver<ConnectionReport> {
        let ((sender, receiver), mut awaiting) = (oneshot::channel(), self.awaiting_report.lock());
        awaiting.retain(|earlier| !earlier.is_closed());
        awaiting.push(sender);
        self.is_asked.store(true, SeqCst);
        self.waker.wake_by_ref();
        receiver
    }

    /// How far it is behind on ordinary topics, which only an MQTT client can be.
    pub(crate) fn lag(&self) -> SubscriberLag {
        self.lag_gauge.get().map(LagGauge::read).unwrap_or_default()
    }
}

impl Registration {
    pub(super) fn is_closed_by_operator(&self) -> bool {
        self.entry.is_closed_by_operator.load(Relaxed)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.entry.is_drained.load(Relaxed)
    }

    /// Whether the leader's lease holds. If not, the connection is woken when the lease is renewed.
    pub(super) fn leader_lease_holds(&self, now: Time) -> bool {
        let ConnectionRegistry { lease_ends_ms, was_lease_missed, .. } = &*self.registry;
        let holds = || !(1..=now.as_ms()).contains(&lease_ends_ms.load(SeqCst));
        holds() || {
            was_lease_missed.store(true, SeqCst);
            holds()
        }
    }

    /// Notes who the client is, the first time that its protocol knows.
    pub(super) fn identify(&self, protocol: &dyn ProtocolConnection) {
        if self.entry.identity.get().is_none()
            && let Some(identity) = protocol.identity()
        {
            self.set_identity(identity, protocol.lag_gauge());
            self.permit.iter().for_each(|permit| permit.mark_established());
        }
    }

    pub(super) fn send_reports(&self, protocol: &dyn ProtocolConnection) {
        if self.take_report_request() {
            self.answer_report_requests(protocol.report());
        }
    }

    pub(super) fn unregister(&self) {
        self.entry.awaiting_report.lock().clear();
        if !self.entry.is_remote {
            gauge(self.entry.protocol).decrement(1);
        }
        self.registry.entries.send_modify(|entries| _ = entries.remove(&self.entry.id));
    }

    fn set_identity(
        &self,
        ClientIdentity { client, virtual_host, user }: ClientIdentity<'_>,
        lag_gauge: Option<LagGauge>,
    ) {
        let known =
            || KnownClient { client: client.into(), virtual_host: virtual_host.into(), user: user.map(Box::from) };
        self.entry.identity.get_or_init(known);
        lag_gauge.into_iter().for_each(|gauge| _ = self.entry.lag_gauge.set(gauge));
    }

    fn take_report_request(&self) -> bool {
        self.entry.is_asked.load(Relaxed) && self.entry.is_asked.swap(false, SeqCst)
    }

    fn answer_report_requests(&self, report: ConnectionReport) {
        let awaiting = mem::take(&mut *self.entry.awaiting_report.lock());
        awaiting.into_iter().for_each(|sender| _ = sender.send(report.clone()));
    }
}

struct RemoteConnections(Arc<ConnectionRegistry>);

struct RemoteRegistration(Registration);

impl ConnectionDirectory for RemoteConnections {
    fn list(
        &self,
        protocol: weir_model::Protocol,
        peer: SocketAddr,
        opened_at: Time,
        waker: Waker,
    ) -> Box<dyn ListedConnection> {
        let protocol = match protocol {
            weir_model::Protocol::Amqp091 => Protocol::Amqp091,
            weir_model::Protocol::Amqp10 => Protocol::Amqp10,
            weir_model::Protocol::Mqtt | weir_model::Protocol::Http => Protocol::Mqtt,
        };
        let entry = ConnectionInfo::new(self.0.next_id(), protocol, peer, opened_at, waker);
        Box::new(RemoteRegistration(self.0.add(ConnectionInfo { is_remote: true, ..entry })))
    }
}

impl ListedConnection for RemoteRegistration {
    fn identify(&self, identity: ClientIdentity<'_>, lag_gauge: Option<LagGauge>) {
        self.0.set_identity(identity, lag_gauge);
    }

    fn is_closed_by_operator(&self) -> bool {
        self.0.is_closed_by_operator()
    }

    fn take_report_request(&self) -> bool {
        self.0.take_report_request()
    }

    fn send_report(&self, report: ConnectionReport) {
        self.0.answer_report_requests(report);
    }
}

impl Drop for RemoteRegistration {
    fn drop(&mut self) {
        self.0.unregister();
    }
}
