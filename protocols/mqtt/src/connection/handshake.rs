//! From CONNECT to CONNACK.

use std::sync::Arc;
use std::time::Duration;

use weir_gateway::{
    Address, BRIDGE_PREFIX, Credentials, Gateway, LagGauge, LoginCheck, PendingAnswer, RemoteClient, SessionRecord,
    VirtualHostError, Will, label,
};
use weir_model::{Protocol, Refusal, Time};

use super::displaced::DisplacedClient;
use super::ownership::{may_take, session_name};
use crate::bridge_properties::{self, GREETING};
use crate::client::{
    ClientHandler, ClientIdRequest, ConnectionContext, MAX_ALIASES, MqttSession, OutboundAliases, PeerKind,
    PendingConnack, Reauthentication, put_method, tell_gap_in_connack, token_in,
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
}

/// A CONNECT on its way to its client id.
pub(super) struct Handshake {
    registry: Arc<ClientRegistry>,
    pub id_request: ClientIdRequest,
    /// Until it has asked for its client id.
    place: Option<LoginQueuePlace>,
    login: LoginCheck,
    /// Set if CONNECT has an Authentication Method.
    reauthentication: Option<Box<Reauthentication>>,
    /// The check of the will's topic, made after the login. A later refusal could not be told to the client.
    will: Option<PendingAnswer<()>>,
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
        peer: &RemoteClient,
        connect: &Connect<'_>,
        id_request: ClientIdRequest,
    ) -> Result<Self, ProtocolError> {
        let (token, place) = (token_in(connect.properties)?, registry.login_order.join(connect, &id_request));
        let name = connect.user_name.unwrap_or_default().as_bytes();
        let password = token.or(connect.password.map(|it| it.0)).unwrap_or_default();
        let login = registry.server.backend.log_in(peer, Credentials { name, password });
        let reauthentication = token.map(|_| Reauthentication::new(peer.clone()).into());
        Ok(Self { registry, id_request, place, login, reauthentication, will: None })
    }

    /// Whether it waits for nothing but an earlier holder of its client id. If not, it is woken when that changes.
    pub(super) fn is_checked(&self) -> bool {
        self.place.as_ref().is_none_or(LoginQueuePlace::is_first)
            && self.login.check(&self.id_request.waker).is_some()
            && self.will.as_ref().is_none_or(PendingAnswer::is_ready)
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
        let Some((gateway, mut record)) = self.check(connect, now)? else { return Ok(Admission::NotYet) };
        // The device's next connection goes on when this is dropped, by which time this one has asked for the id.
        let _place = self.place.take();
        let Self { registry, id_request, reauthentication, .. } = self;
        let server = &registry.server;
        let keep_alive_secs = keep_alive_secs(server, connect);
        let (mut properties, encoder) =
            (connack_properties(server, connect, &record, keep_alive_secs), encoder_for(connect));
        ProtocolError::new(ReasonCode::PACKET_TOO_LARGE, "CONNACK is over the client's Maximum Packet Size")
            .unless(encoder.fits_connack(&properties))?;

        let client_id = Arc::<str>::from(&*record.client_id);
        record.client_id = session_name(registry, &client_id, &gateway);
        if record.expiry_secs > 0 {
            registry.make_room_for(&record.client_id, now);
        }
        registry.with(&record.client_id.clone(), |slot, holder| {
            ProtocolError::new(ReasonCode::NOT_AUTHORIZED, "the client id has another user's session")
                .unless(may_take(holder, &gateway))?;
            let id = if slot.id == client_id { slot.id.clone() } else { client_id };
            let mut cx = ConnectionContext {
                aliases: OutboundAliases::new(connect.properties.number(properties::TOPIC_ALIAS_MAXIMUM).unwrap_or(0)),
                receive_maximum: connect.properties.number(properties::RECEIVE_MAXIMUM).unwrap_or(u16::MAX.into()),
                // A client may be silent for one and a half times its keep-alive.
                silence_limit: (keep_alive_secs > 0).then(|| Duration::from_millis(1500 * u64::from(keep_alive_secs))),
                ..ConnectionContext::new(server.clone(), id, peer_kind(connect), gateway, encoder)
            };
            let (serial, resumes) = (id_request.serial, !connect.clean_start);
            if let ClientIdHolder::Connected(holder_serial, client) = holder {
                if *holder_serial > serial || !client.yield_to(id_request) {
                    // It gets no will, which would be published after the later connection's first messages.
                    let session = server.sessions.throwaway_session(&cx.gateway, record).into();
                    cx.silence_limit = None;
                    let client = ClientHandler::new(cx, session, None, now);
                    return Ok(Admission::Displaced(DisplacedClient::new(client, resumes, id_request, now).into()));
                } else if can_wait && now < id_request.due_at() {
                    return Ok(Admission::NotYet);
                }
            }
            let (earlier, jobs) = registry.take_session(holder, now).map(|it| (it.state, it.unacked_jobs)).unzip();
            let (mut state, session_present) = server.sessions.connect(&cx.gateway, record, earlier, resumes, now);
            tell_gap_in_connack(&mut state, encoder, &mut properties);
            let (lag_gauge, user) = (state.lag_gauge(), cx.gateway.principal().user().map(Box::from));
            let session = MqttSession { state, unacked_jobs: jobs.filter(|_| resumes).unwrap_or_default() };
            let mut client = ClientHandler::new(cx, session, Some(PendingConnack { session_present, properties }), now);
            client.reauthentication = reauthentication.take();
            *holder = ClientIdHolder::Connected(serial, client.into());
            Ok(Admission::Granted(ClientIdLease {
                slot: slot.clone(),
                serial,
                encoder,
                is_accepted: false,
                lag_gauge,
                user,
            }))
        })
    }

    /// Checks the login, the client id and the will. None while an answer is missing.
    fn check(&mut self, connect: &Connect<'_>, now: Time) -> Result<Option<(Gateway, SessionRecord)>, ProtocolError> {
        let (server, waker) = (&self.registry.server, &self.id_request.waker);
        let Some(outcome) = self.login.check(waker) else { return Ok(None) };
        let principal = outcome.map_err(|denial| ProtocolError::new(ReasonCode::for_login(denial), denial.as_str()))?;
        let client_id = client_id(&self.registry, connect, now)?;
        let mut gateway = Gateway::new(&server.backend, Protocol::Mqtt, label(&client_id).into(), waker.clone());
        if let Err(VirtualHostError::Denied(reason)) = gateway.enter(&principal, "/", Some(&client_id)) {
            let detail = "the user may not connect with this client id, or to the virtual host /";
            return Err(denied(&gateway, &reason, detail));
        }
        if let Some(will) = &connect.will {
            let open = || gateway.open_target(Address::Topic(will.topic), will.properties.user(), now);
            let Some(opened) = self.will.get_or_insert_with(open).peek() else { return Ok(None) };
            match opened {
                Ok(()) => {}
                // The right is checked when the will is due, and a device is of use without its will.
                Err(Refusal::Denied(_)) if is_ordinary_topic(will.topic) => {}
                Err(reason @ Refusal::Denied(_)) => {
                    return Err(denied(&gateway, reason, "the user may not publish to the will's topic"));
                }
                Err(_) => {
                    return Err(ProtocolError::new(
                        ReasonCode::TOPIC_INVALID,
                        "the will's topic cannot be published to",
                    ));
                }
            }
        }
        let record = SessionRecord {
            client_id,
            owner: principal.stored_name(),
            id_assigned: connect.client_id.is_empty(),
            expiry_secs: server.settings.session_expiry_secs(asked_expiry_secs(connect)),
            left_at: None,
            will: connect.will.as_ref().map(|will| stored_will(will).into()),
        };
        Ok(Some((gateway, record)))
    }
}

/// A protocol error holds only static text, so the refusal's details go to the log.
fn denied(gateway: &Gateway, reason: &Refusal, detail: &'static str) -> ProtocolError {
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

fn client_id(registry: &ClientRegistry, connect: &Connect<'_>, now: Time) -> Result<String, ProtocolError> {
    match connect.version {
        _ if connect.client_id.starts_with(BRIDGE_PREFIX) => {
            Err(ProtocolError::new(ReasonCode::CLIENT_ID_INVALID, "ids under $bridge/ are the broker's own"))
        }
        _ if !connect.client_id.is_empty() => Ok(connect.client_id.to_owned()),
        Version::V5 => Ok(registry.assign_id(now)),
        Version::V311 if connect.clean_start => Ok(registry.assign_id(now)),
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
