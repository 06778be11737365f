//! One connection of a bridge: the handshake, the pings, and which packet goes where.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use weir_gateway::{ClientSession, ConnectionStatus, DeferredInput, Gateway, Output, RetainHandling};
use weir_model::{BridgeSettings, Time};

use super::backlog;
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::remote::{LinkContext, RemoteTerms, describe};
use super::requests::{ProtocolVariant, Requests};
use super::status::BridgeReport;
use crate::client::{ConnectionContext, PeerKind};
use crate::codec::encode::PacketEncoder;
use crate::codec::{
    FixedHeader, PacketKind, Properties, ProtocolError, Publish, Qos, ReasonCode, ServerPacket, whole_packets,
};
use crate::context::ServerContext;

/// The other broker may have a fleet's passwords to check first.
const CONNACK_TIME: Duration = Duration::from_secs(30);
/// A connection that lasts this long was good, even if it had nothing to carry.
const STEADY_TIME: Duration = Duration::from_secs(10);
/// MQTT 3's code for a version that the broker does not speak.
const UNACCEPTABLE_VERSION: ReasonCode = ReasonCode(1);

pub(super) enum LinkEnd {
    /// The broker is stopping, or the bridge has been changed.
    Stopped,
    VariantRefused,
    Failed(String),
}

impl From<ProtocolError> for LinkEnd {
    fn from(fault: ProtocolError) -> Self {
        Self::Failed(fault.detail.into())
    }
}

pub(super) struct Link {
    pub variant: ProtocolVariant,
    context: LinkContext,
    has_sent_connect: bool,
    /// From CONNACK on.
    open: Option<OpenLink>,
    /// What has been read, and has to wait because the publishes before it fanned out widely.
    deferred: DeferredInput,
    /// What is left of a packet that is too large to take.
    bytes_to_skip: usize,
    opened_at: Time,
    last_heard: Time,
    last_ping: Time,
    /// What the last poll left unsent, if that filled the output.
    unsent_bytes: usize,
}

struct OpenLink {
    outgoing: Outgoing,
    incoming: Incoming,
}

impl Link {
    pub(super) fn new(
        settings: Arc<BridgeSettings>,
        server: Arc<ServerContext>,
        gateway: Gateway,
        session: ClientSession,
        variant: ProtocolVariant,
        now: Time,
    ) -> Self {
        let (name, encoder) = (gateway.client().into(), PacketEncoder::new(variant.version()));
        let cx = ConnectionContext::new(server, name, PeerKind::RemoteBroker, gateway, encoder);
        let remote = RemoteTerms::new(&settings, variant, Properties::default());
        let id = session.bridge_record().map_or(0, |record| record.id);
        Self {
            variant,
            context: LinkContext { id, settings, cx, session, remote },
            has_sent_connect: false,
            open: None,
            deferred: DeferredInput::default(),
            bytes_to_skip: 0,
            opened_at: now,
            last_heard: now,
            last_ping: now,
            unsent_bytes: 0,
        }
    }

    pub(super) fn session(&self) -> &ClientSession {
        &self.context.session
    }

    /// If so, the bridge connects again at once.
    pub(super) fn was_useful(&self, now: Time) -> bool {
        self.open.as_ref().is_some_and(|it| it.outgoing.has_progressed() || now.since(self.opened_at) >= STEADY_TIME)
    }

    /// Handles the whole packets at the start of `input`, and returns how many bytes they took.
    pub(super) fn receive(
        &mut self,
        input: &[u8],
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<usize, LinkEnd> {
        self.last_heard = now;
        let mut rest = input;
        self.skip(&mut rest);
        if self.deferred.is_empty() {
            self.take_packets(&mut rest, report, now, out)?;
        }
        let unhandled = whole_packets(rest);
        self.deferred.push(unhandled);
        Ok(input.len() - rest.len() + unhandled.len())
    }

    pub(super) fn poll(
        &mut self,
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<ConnectionStatus, LinkEnd> {
        if !mem::replace(&mut self.has_sent_connect, true) {
            self.write_connect(out);
        }
        if !self.deferred.is_empty() && !self.must_pause() {
            let deferred = self.deferred.take();
            let mut rest = &deferred[..];
            self.take_packets(&mut rest, report, now, out)?;
            self.deferred.push(rest);
        }
        let is_paused = self.must_pause() || !self.deferred.is_empty();
        if is_paused && !self.must_pause() {
            self.context.cx.gateway.waker().wake_by_ref();
        }
        let Some(OpenLink { outgoing, incoming }) = &mut self.open else {
            let deadline = self.opened_at + CONNACK_TIME;
            let status = ConnectionStatus::Open { deadline: Some(deadline), wants_input: true };
            return if now < deadline { Ok(status) } else { Err(LinkEnd::Failed("no CONNACK came in time".into())) };
        };
        let context = &mut self.context;
        let wants_input = !incoming.is_blocked(now) && !is_paused;
        // A slow line may take longer than the keep-alive for one message, and the ping waits behind that.
        if !wants_input || out.len() < self.unsent_bytes {
            self.last_heard = now;
        }
        let resend_at = outgoing.poll(context, report, now, out)?;
        let resubscribe_at = incoming.poll(context, self.variant, || outgoing.has_sent_backlog(context, now), now, out);
        if !outgoing.is_held_up() && !incoming.is_held_up() {
            report.problem = None;
        }
        let keep_alive = context.remote.keep_alive;
        if now >= self.last_ping + keep_alive {
            self.last_ping = now;
            Requests { settings: &context.settings, variant: self.variant, out }.ping();
        }
        self.unsent_bytes = if out.room() == 0 { out.len() } else { 0 };
        let silent_at = self.last_heard + keep_alive * 2;
        if now >= silent_at {
            return Err(LinkEnd::Failed("the broker has not answered a ping".into()));
        }
        let deadlines = [Some(silent_at), Some(self.last_ping + keep_alive), resend_at, resubscribe_at];
        Ok(ConnectionStatus::Open { deadline: deadlines.into_iter().flatten().min(), wants_input })
    }

    /// Gives back all that the other broker has not confirmed, and returns the session.
    pub(super) fn close(mut self, now: Time) -> Option<ClientSession> {
        if let Some(OpenLink { outgoing, mut incoming }) = self.open {
            _ = incoming.flush(&mut self.context, now, &mut Output::default());
            outgoing.close(now);
            self.context.announce_state("0", now);
        }
        self.context.cx.gateway.waker().wake_by_ref();
        backlog::detach(self.context.session, now)
    }

    fn write_connect(&mut self, out: &mut Output) {
        let LinkContext { id, settings, cx, session, .. } = &self.context;
        // A session of that id may be left from an earlier installation, whose QoS 2 ids would make new messages
        // repeats.
        let is_first = session.bridge_record().is_none_or(|record| record.remote_filters.is_none());
        let clean_start = settings.clean_session || (is_first && settings.outgoing.iter().any(|route| route.qos == 2));
        // The default client id follows from the record.
        out.hold_until(cx.gateway.barrier());
        Requests { settings, variant: self.variant, out }.connect(*id, clean_start, cx.server.max_publish_bytes);
    }

    fn must_pause(&mut self) -> bool {
        self.open.as_mut().is_some_and(|it| it.incoming.must_pause())
    }

    fn take_packets(
        &mut self,
        input: &mut &[u8],
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<(), LinkEnd> {
        while !self.must_pause() && self.take_packet(input, report, now, out)? {}
        self.open.as_mut().map_or(Ok(()), |it| Ok(it.incoming.flush(&mut self.context, now, out)?))
    }

    /// False if `input` does not have enough of its first packet.
    fn take_packet(
        &mut self,
        input: &mut &[u8],
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<bool, LinkEnd> {
        let Some(header) = FixedHeader::peek(input)? else { return Ok(false) };
        let decoded = match header.body(input) {
            _ if header.packet_len > self.context.cx.server.max_publish_bytes => {
                Err(ProtocolError::new(ReasonCode::IMPLEMENTATION_SPECIFIC, "a packet is over the size limit"))
            }
            Some(body) => ServerPacket::decode(header, body, self.variant.version()),
            None => return Ok(false),
        };
        match (decoded, &mut self.open) {
            (Ok(packet), _) => self.handle(packet, report, now, out)?,
            // Closing would only have the broker send it again.
            (Err(fault), Some(open)) if header.kind == PacketKind::Publish => {
                let Some((qos, id)) = header.publish_id(input)? else { return Ok(false) };
                open.incoming.decline(&self.context, (qos, id), fault.detail);
            }
            (Err(fault), _) => return Err(fault.into()),
        }
        self.bytes_to_skip = header.packet_len;
        self.skip(input);
        Ok(true)
    }

    fn skip(&mut self, input: &mut &[u8]) {
        let skipped = self.bytes_to_skip.min(input.len());
        (*input, self.bytes_to_skip) = (&input[skipped..], self.bytes_to_skip - skipped);
    }

    fn handle(
        &mut self,
        packet: ServerPacket<'_>,
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<(), LinkEnd> {
        let context = &mut self.context;
        match (packet, &mut self.open) {
            (ServerPacket::ConnAck { session_present, reason: ReasonCode::SUCCESS, properties }, None) => {
                self.start(session_present, properties, report, now, out).map_err(LinkEnd::Failed)?;
            }
            (ServerPacket::ConnAck { reason: UNACCEPTABLE_VERSION | ReasonCode::UNSUPPORTED_VERSION, .. }, None) => {
                return Err(LinkEnd::VariantRefused);
            }
            (ServerPacket::ConnAck { reason, properties, .. }, None) => {
                return Err(LinkEnd::Failed(format!("the login was refused: {}", describe(reason, properties))));
            }
            (ServerPacket::Disconnect(reason, properties), _) => {
                return Err(LinkEnd::Failed(format!("the broker disconnected: {}", describe(reason, properties))));
            }
            (ServerPacket::Publish(publish), Some(open)) => open.incoming.publish(context, &publish, report, now)?,
            (
                ServerPacket::Ack(kind @ (PacketKind::PubRel | PacketKind::SubAck | PacketKind::UnsubAck), ack),
                Some(open),
            ) => {
                open.incoming.acknowledge(context, (kind, ack), report, now);
            }
            (ServerPacket::Ack(kind, ack), Some(open)) => open.outgoing.acknowledge(context, (kind, ack), report, now),
            (ServerPacket::PingResp, Some(_)) => {}
            _ => return Err(ProtocolError::protocol("the broker sent a packet out of turn").into()),
        }
        Ok(())
    }

    /// Takes the CONNACK that accepts.
    fn start(
        &mut self,
        session_present: bool,
        properties: Properties<'_>,
        report: &mut BridgeReport,
        now: Time,
        out: &mut Output,
    ) -> Result<(), String> {
        let context = &mut self.context;
        context.remote = RemoteTerms::new(&context.settings, self.variant, properties);
        context.cx.encoder.max_packet_bytes = context.remote.max_packet_bytes;
        let LinkContext { settings, cx, session, remote, .. } = context;
        // A broker that has lost the session has probably lost its retained messages too.
        let has_been_there = session.bridge_record().is_some_and(|record| record.remote_filters.is_some());
        let retained = if has_been_there && !session_present { RetainHandling::Always } else { RetainHandling::IfNew };
        backlog::subscribe(session, &cx.gateway, &settings.outgoing, retained, now)?;
        if !session_present {
            session.forget_unreleased(now);
        }
        if let Some(topic) = &settings.state_topic {
            let (qos, properties, payload) = (Qos::AtMostOnce, Properties::default(), &b"1"[..]);
            let publish = Publish { topic, qos, id: 0, dup: false, retain: remote.has_retained, properties, payload };
            cx.encoder.publish_head(out.buffer(), &publish);
            out.buffer().extend_from_slice(payload);
        }
        let outgoing = Outgoing::new(context, now)?;
        self.open =
            Some(OpenLink { outgoing, incoming: Incoming::new(context, (self.variant, session_present), now, out) });
        (report.is_connected, report.since, report.problem) = (true, now, None);
        let address = &context.settings.addresses[report.address];
        tracing::info!(bridge = ?context.settings.name, %address, version = ?self.variant.version(), "a bridge has connected");
        context.announce_state("1", now);
        Ok(())
    }
}
