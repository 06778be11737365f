//! From CONNECT to CONNACK.

use std::sync::Arc;
use std::time::Duration;

use weir_gateway::{
    Address, BRIDGE_PREFIX, Backend, ConnectedSession, Credentials, Gateway, LagGauge, LoginCheck, PendingAnswer,
    RemoteClient, SessionRecord, VirtualHostError, Will, label,
};
use weir_model::{Protocol, Refusal, Time};

use super::displaced::DisplacedClient;
use crate::bridge_properties::{self, GREETING};
use crate::client::{
    ANOTHER_USERS_SESSION, ClientHandler, ClientIdRequest, ConnectionContext, MAX_ALIASES, NO_LEADER_FOR_CONNECT,
    OutboundAliases, PeerKind, PendingConnack, Reauthentication, put_method, token_in,
};
use crate::codec::encode::PacketEncoder;
use crate::codec::properties::{self, PropertyValue};
use crate::codec::{self, Connect, MAX_PACKET_BYTES, ProtocolError, ReasonCode, Version};
use crate::content::is_ordinary_topic;
use crate::context::ServerContext;
use crate::registry::{ClientIdHolder, ClientIdSlot, ClientRegistry, LoginQueuePlace};

/// A connection's hold on its client id.
pub(crate) struct ClientIdLease {
    pub slot: Arc<ClientIdSlot>,
    pub serial: u64,
    pub encoder: PacketEncoder,
    /// Whether it has been sent CONNACK.
    pub is_accepted: bool,
    pub lag_gauge: Option<LagGauge>,
    pub user: Option<Box<str>>,
    /// A linked connection keeps its place until the leader has given it the id.
    pub place: Option<Box<LoginQueuePlace>>,
}

/// A CONNECT on its way to its client id.
pub(super) struct Handshake {
    registry: Arc<ClientRegistry>,
    backend: Backend,
    pub id_request: ClientIdRequest,
    /// Until it has asked for its client id.
    place: Option<LoginQueuePlace>,
    login: LoginCheck,
    /// Set if CONNECT has an Authentication Method.
    reauthentication: Option<Box<Reauthentication>>,
    /// Set after the login.
    checks: Option<Box<ConnectChecks>>,
}

/// What the gateway is asked before a client gets its id.
struct ConnectChecks {
    gateway: Gateway,
    client_id: String,
    entry: PendingAnswer<(), VirtualHostError>,
    /// A later refusal of the will's topic could not be told to the client.
    will: PendingAnswer<()>,
}

impl ConnectChecks {
    fn are_answered(&self) -> bool {
        self.entry.is_ready() && self.will.is_ready()
    }
}

pub(super) enum Admission {
    Granted(ClientIdLease),
    /// Its checks are not answered, or an earlier connection has the client id and is being read to its end.
    NotYet,
    /// A later connection has asked for the client id.
    Displaced(Box<DisplacedClient>),
}

pub(crate) fn encoder_for(connect: &Connect<'_>) -> PacketEncoder {
    let asked = |id| connect.properties.number(id);
    PacketEncoder {
        version: connect.version,
        max_packet_bytes: asked(properties::MAXIMUM_PACKET_SIZE).unwrap_or(usize::MAX).min(MAX_PACKET_BYTES),
        explains: asked(properties::REQUEST_PROBLEM_INFORMATION) != Some(0),
    }
}

impl Handshake {
    /// Starts the login.
    pub(super) fn new(
        registry: Arc<ClientRegistry>,
        (backend, peer): (&Backend, &RemoteClient),
        connect: &Connect<'_>,
        id_request: ClientIdRequest,
    ) -> Result<Self, ProtocolError> {
        let token = token_in(connect.properties)?;
        let place = registry.login_order.join(connect, &id_request, registry.server.is_linked());
        let name = connect.user_name.unwrap_or_default().as_bytes();
        let password = token.or(connect.password.map(|it| it.0)).unwrap_or_default();
        let login = backend.log_in(peer, Credentials { name, password });
        let reauthentication = token.map(|_| Reauthentication::new(peer.clone()).into());
        Ok(Self { registry, backend: backend.clone(), id_request, place, login, reauthentication, checks: None })
    }

    /// Whether it waits for nothing but an earlier holder of its client id. If not, it is woken when that changes.
    pub(super) fn is_checked(&self) -> bool {
        !self.registry.server.is_linked()
            && self.place.as_ref().is_none_or(LoginQueuePlace::is_first)
            && self.login.check(&self.id_request.waker).is_some()
    }

    /// Gives the client its id, and asks for its session. Unless it `can_wait`, an earlier connection with the id is
    /// cut off.
    pub(super) fn admit(
        &mut self,
        connect: &Connect<'_>,
        can_wait: bool,
        now: Time,
    ) -> Result<Admission, ProtocolError> {
        if can_wait && self.place.as_ref().is_some_and(|place| !place.is_first()) {
            return Ok(Admission::NotYet);
        }
        let Some((gateway, record)) = self.check(connect, now)? else { return Ok(Admission::NotYet) };
        // The device's next connection goes on when this is dropped, by which time this one has asked for the id.
        let place = self.place.take();
        let server = &self.registry.server;
        let keep_alive_secs = keep_alive_secs(server, connect);
        let (properties, encoder) =
            (connack_properties(server, connect, &record, keep_alive_secs), encoder_for(connect));
        ProtocolError::new(ReasonCode::PACKET_TOO_LARGE, "CONNACK is over the client's Maximum Packet Size")
            .unless(encoder.fits_connack(&properties))?;
        let cx = ConnectionContext {
            aliases: OutboundAliases::new(connect.properties.number(properties::TOPIC_ALIAS_MAXIMUM).unwrap_or(0)),
            receive_maximum: connect.properties.number(properties::RECEIVE_MAXIMUM).unwrap_or(u16::MAX.into()),
            // A client may be silent for one and a half times its keep-alive.
            silence_limit: (keep_alive_secs > 0).then(|| Duration::from_millis(1500 * u64::from(keep_alive_secs))),
            ..ConnectionContext::new(
                server.clone(),
                record.client_id.as_str().into(),
                peer_kind(connect),
                gateway,
                encoder,
            )
        };
        if !server.is_linked() {
            return self.take_id(cx, (record, properties), !connect.clean_start, can_wait, now);
        }
        let (session, session_present) =
            ConnectedSession::ask_leader(&cx.gateway, record, !connect.clean_start, encoder.is_v5());
        let client = ClientHandler::new(cx, session, Some(PendingConnack { session_present, properties }), now);
        let slot = ClientIdSlot::new(client.cx.id.clone(), ClientIdHolder::Nobody);
        let lease = self.registry.clone().with_slot(&slot, |holder| self.install(client, &slot, holder));
        Ok(Admission::Granted(ClientIdLease { place: place.map(Box::new), ..lease.expect("the slot is new") }))
    }

    /// Takes the client id in this process. `properties` are those of the CONNACK.
    fn take_id(
        &mut self,
        mut cx: ConnectionContext,
        (mut record, properties): (SessionRecord, Vec<u8>),
        resumes: bool,
        can_wait: bool,
        now: Time,
    ) -> Result<Admission, ProtocolError> {
        let registry = &self.registry.clone();
        record.client_id = registry.session_name(&cx.id, &cx.gateway);
        if record.expiry_secs > 0 {
            registry.make_room_for(&record.client_id, now);
        }
        registry.with(&record.client_id.clone(), |slot, holder| {
            ANOTHER_USERS_SESSION.unless(registry.may_take(holder, &cx.gateway))?;
            if slot.id == cx.id {
                cx.id = slot.id.clone();
            }
            let (sessions, id_request) = (registry.server.sessions(), &self.id_request);
            if let ClientIdHolder::Connected(holder_serial, client) = holder {
                if *holder_serial > id_request.serial || !client.yield_to(id_request) {
                    // It gets no will, which would be published after the later connection's first messages.
                    let session = sessions.throwaway_session(&cx.gateway, record).into();
                    cx.silence_limit = None;
                    let client = ClientHandler::new(cx, session, None, now);
                    return Ok(Admission::Displaced(DisplacedClient::new(client, resumes, id_request, now).into()));
                } else if can_wait && now < id_request.due_at() {
                    return Ok(Admission::NotYet);
                }
            }
            let (earlier, jobs) = registry.take_session(holder, now).map(|it| (it.state, it.unacked_jobs)).unzip();
            let (session, session_present) = sessions.connect(&cx.gateway, record, earlier, resumes, now);
            let mut client =
                ClientHandler::new(cx, session.into(), Some(PendingConnack { session_present, properties }), now);
            client.unacked_jobs = jobs.filter(|_| resumes).unwrap_or_default();
            Ok(Admission::Granted(self.install(client, slot, holder)))
        })
    }

    fn install(
        &mut self,
        mut client: ClientHandler,
        slot: &Arc<ClientIdSlot>,
        holder: &mut ClientIdHolder,
    ) -> ClientIdLease {
        let (lag_gauge, user) = (client.session.lag_gauge(), client.cx.gateway.principal().user().map(Box::from));
        let (serial, encoder) = (self.id_request.serial, client.cx.encoder);
        client.reauthentication = self.reauthentication.take();
        *holder = ClientIdHolder::Connected(serial, client.into());
        ClientIdLease { slot: slot.clone(), serial, encoder, is_accepted: false, lag_gauge, user, place: None }
    }

    /// Checks the login, the client id and the will. None while an answer is missing.
    fn check(&mut self, connect: &Connect<'_>, now: Time) -> Result<Option<(Gateway, SessionRecord)>, ProtocolError> {
        if self.checks.is_none() {
            self.checks = self.ask_gateway(connect, now)?.map(Box::new);
        }
        let Some(checks) = self.checks.take_if(|checks| checks.are_answered()) else { return Ok(None) };
        let ConnectChecks { gateway, client_id, entry, will } = *checks;
        if let Err(VirtualHostError::Denied(reason)) = entry.into_parts().0 {
            let detail = "the user may not connect with this client id, or to the virtual host /";
            return Err(denied(&gateway, &reason, detail));
        }
        match will.into_parts().0 {
            Ok(()) => {}
            // The right is checked when the will is due, and a device is of use without its will.
            Err(Refusal::Denied(_)) if connect.will.as_ref().is_some_and(|will| is_ordinary_topic(will.topic)) => {}
            Err(reason @ (Refusal::Denied(_) | Refusal::Unavailable)) => {
                return Err(denied(&gateway, &reason, "the user may not publish to the will's topic"));
            }
            Err(_) => {
                return Err(ProtocolError::new(ReasonCode::TOPIC_INVALID, "the will's topic cannot be published to"));
            }
        }
        let record = SessionRecord {
            client_id,
            owner: gateway.principal().stored_name(),
            id_assigned: connect.client_id.is_empty(),
            expiry_secs: self.registry.server.session_expiry_secs(asked_expiry_secs(connect)),
            left_at: None,
            will: connect.will.as_ref().map(|will| stored_will(will).into()),
        };
        Ok(Some((gateway, record)))
    }

    /// None until the login has been checked.
    fn ask_gateway(&self, connect: &Connect<'_>, now: Time) -> Result<Option<ConnectChecks>, ProtocolError> {
        let waker = &self.id_request.waker;
        let Some(outcome) = self.login.check(waker) else { return Ok(None) };
        let principal = outcome.map_err(|denial| ProtocolError::new(ReasonCode::for_login(denial), denial.as_str()))?;
        let client_id = client_id(&self.backend, connect, now)?;
        let mut gateway = Gateway::new(&self.backend, Protocol::Mqtt, label(&client_id).into(), waker.clone());
        let entry = gateway.enter(&principal, "/", Some(&client_id));
        let open =
            |will: &codec::Will<'_>| gateway.open_target(Address::Topic(will.topic), will.properties.user(), now);
        let will = connect.will.as_ref().map_or(PendingAnswer::ready(Ok(())), open);
        Ok(Some(ConnectChecks { gateway, client_id, entry, will }))
    }
}

/// A protocol error holds only static text, so the refusal's details go to the log.
fn denied(gateway: &Gateway, reason: &Refusal, detail: &'static str) -> ProtocolError {
    if *reason == Refusal::Unavailable {
        return NO_LEADER_FOR_CONNECT;
    }
    tracing::warn!(client = ?gateway.client(), %reason, "MQTT CONNECT denied");
    ProtocolError::new(ReasonCode::NOT_AUTHORIZED, detail)
}

fn stored_will(&codec::Will { topic, qos, retain, properties, payload }: &codec::Will<'_>) -> Will {
    let delay = Duration::from_secs(properties.number(properties::WILL_DELAY).unwrap_or(0) as u64);
    let properties = properties.without(properties::WILL_DELAY);
    Will { topic: topic.to_owned(), qos, retain, delay, properties, payload: payload.to_vec() }
}

fn peer_kind(connect: &Connect<'_>) -> PeerKind {
    match connect.properties.named(GREETING).next() {
        Some(_) => PeerKind::WeirBridge,
        None if connect.is_bridge => PeerKind::Bridge,
        None => PeerKind::Client,
    }
}

fn client_id(backend: &Backend, connect: &Connect<'_>, now: Time) -> Result<String, ProtocolError> {
    // A client that connects again with this id as its own stays in the group `default`, by the prefix rule.
    let assign = || backend.unique_name("default-", now);
    match connect.version {
        _ if connect.client_id.starts_with(BRIDGE_PREFIX) => {
            Err(ProtocolError::new(ReasonCode::CLIENT_ID_INVALID, "ids under $bridge/ are the broker's own"))
        }
        _ if !connect.client_id.is_empty() => Ok(connect.client_id.to_owned()),
        Version::V5 => Ok(assign()),
        Version::V311 if connect.clean_start => Ok(assign()),
        _ => Err(ProtocolError::new(ReasonCode::CLIENT_ID_INVALID, "the client id is empty")),
    }
}

/// MQTT 3 asks for a session without end, or for none.
fn asked_expiry_secs(connect: &Connect<'_>) -> u32 {
    match connect.version {
        Version::V5 => connect.properties.number(properties::SESSION_EXPIRY).unwrap_or(0) as u32,
        _ if connect.clean_start => 0,
        _ => u32::MAX,
    }
}

/// MQTT 3 cannot be told of the limit, but lets a server close a silent connection whatever its keep-alive.
fn keep_alive_secs(server: &ServerContext, connect: &Connect<'_>) -> u16 {
    let limit = server.settings.max_keep_alive_secs.filter(|&max| !(1..=max).contains(&connect.keep_alive_secs));
    limit.unwrap_or(connect.keep_alive_secs)
}

/// A property that is left out has the specification's default.
fn connack_properties(
    server: &ServerContext,
    connect: &Connect<'_>,
    record: &SessionRecord,
    keep_alive_secs: u16,
) -> Vec<u8> {
    let mut terms = Vec::new();
    let mut put = |id, datum| properties::put(&mut terms, id, datum);
    put(properties::RECEIVE_MAXIMUM, PropertyValue::Short(server.settings.receive_maximum));
    put(properties::MAXIMUM_PACKET_SIZE, PropertyValue::Long(server.max_publish_bytes as u32));
    put(properties::TOPIC_ALIAS_MAXIMUM, PropertyValue::Short(MAX_ALIASES));
    if record.expiry_secs != asked_expiry_secs(connect) {
        put(properties::SESSION_EXPIRY, PropertyValue::Long(record.expiry_secs));
    }
    if keep_alive_secs != connect.keep_alive_secs {
        put(properties::SERVER_KEEP_ALIVE, PropertyValue::Short(keep_alive_secs));
    }
    if record.id_assigned {
        put(properties::ASSIGNED_CLIENT_ID, PropertyValue::Text(&record.client_id));
    }
    if connect.properties.has(properties::AUTHENTICATION_METHOD) {
        put_method(&mut terms);
    }
    if peer_kind(connect) == PeerKind::WeirBridge {
        bridge_properties::put_number(&mut terms, GREETING, 1);
    }
    terms
}
