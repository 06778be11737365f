//! A client's publishes, and how each is confirmed or refused.

use std::collections::VecDeque;

use weir_gateway::{
    Address, Confirm, DropReason, FanOutPolicy, NO_LEADER, Output, PublishMode, PublishResult, PublishingSession,
    SessionPublisher,
};
use weir_model::{CancelOutcome, PublishReceipt, Refusal, Time, is_queue_address};

use super::context::{ConnectionContext, PeerKind};
use crate::bridge_properties::{self, DEDUP_ID};
use crate::codec::properties::{self, PropertyValue, USER_PROPERTY};
use crate::codec::{PacketId, PacketKind, Properties, ProtocolError, Publish, Qos, ReasonCode, is_topic_name};
use crate::content::{content_of, is_ordinary_topic};

/// What the client is to be told about one packet.
#[derive(Clone, Copy)]
enum Reply {
    Nothing,
    Ack(Acknowledgement),
    /// For a publish that was handled ahead of packets held by back-pressure. It is delayed, to keep packet order.
    Early(Acknowledgement),
    /// A placeholder, at which the oldest delayed reply is written.
    Delayed,
}

/// A PUBACK, PUBREC or PUBCOMP.
#[derive(Clone, Copy)]
struct Acknowledgement {
    kind: PacketKind,
    id: PacketId,
    /// The code, unless the publish is refused.
    reason: ReasonCode,
    /// An MQTT 3 client would reconnect and send a denied publish again for ever, ahead of those that are allowed. A
    /// job is still never acknowledged unless it is stored.
    hides_denial: bool,
}

impl Acknowledgement {
    fn of(qos: Qos, id: PacketId) -> Option<Self> {
        let kind = if qos == Qos::ExactlyOnce { PacketKind::PubRec } else { PacketKind::PubAck };
        (qos != Qos::AtMostOnce).then_some(Self { kind, id, reason: ReasonCode::SUCCESS, hides_denial: false })
    }
}

pub(crate) struct InboundPublishes {
    /// All replies pass through it, so that they keep their order.
    publisher: SessionPublisher<Reply>,
    delayed: VecDeque<Confirm<Reply>>,
    /// When to ask again whether it [is blocked](Self::is_blocked), unless a wake comes first.
    pub retry_at: Option<Time>,
}

impl InboundPublishes {
    pub(crate) fn new(cx: &ConnectionContext, session: &impl PublishingSession) -> Self {
        Self { publisher: session.publisher(&cx.gateway), delayed: VecDeque::new(), retry_at: None }
    }

    /// Adds a publish to the batch that the next [`flush`](Self::flush) ends. If it `is_early`, and has a reply, that
    /// waits for [`reply_to_early`](Self::reply_to_early).
    pub(crate) fn publish(
        &mut self,
        cx: &ConnectionContext,
        session: &mut impl PublishingSession,
        packet: &Publish<'_>,
        is_early: bool,
        now: Time,
    ) -> Result<(), ProtocolError> {
        let is_bridged = matches!(cx.peer_kind, PeerKind::WeirBridge | PeerKind::RemoteBroker);
        let once = (packet.qos == Qos::ExactlyOnce).then_some(packet.id);
        let fan_out = match packet.qos {
            Qos::ExactlyOnce => FanOutPolicy::AllOrNone,
            // A bridge sends a refused message again.
            Qos::AtLeastOnce if is_bridged => FanOutPolicy::AllOrNone,
            // A refusal disconnects an MQTT 3 client, which then does the same.
            Qos::AtLeastOnce if !cx.encoder.is_v5() => FanOutPolicy::OnlyIfRetained,
            _ => FanOutPolicy::WhoeverHasRoom,
        };
        let hides_denial = !cx.encoder.is_v5() && is_ordinary_topic(packet.topic);
        let reply = match Acknowledgement::of(packet.qos, packet.id) {
            None => Reply::Nothing,
            Some(ack) if is_early => Reply::Early(Acknowledgement { hides_denial, ..ack }),
            Some(ack) => Reply::Ack(Acknowledgement { hides_denial, ..ack }),
        };
        // A QoS 1 publish is answered as it is handled, so only those at QoS 2 are ever unfinished.
        let is_full = || {
            let (unreleased, has_id) = session.unreleased(packet.id);
            unreleased >= cx.server.settings.receive_maximum.into() && !(has_id && once.is_some())
        };
        ProtocolError::new(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED, "more publishes are unfinished than Receive Maximum")
            .when(packet.qos != Qos::AtMostOnce && cx.encoder.is_v5() && is_full())?;
        ProtocolError::new(ReasonCode::TOPIC_INVALID, "the topic has a wildcard")
            .unless(is_queue_address(packet.topic) || is_topic_name(packet.topic))?;

        let mode = PublishMode { qos: packet.qos, retain: packet.retain, fan_out };
        if cx.peer_kind == PeerKind::WeirBridge && has_come_back(cx, packet.topic, packet.properties) {
            self.publisher.reply(reply);
        } else if is_bridged && let Some(dedup_id) = bridge_properties::number(packet.properties, DEDUP_ID) {
            let properties = bridge_properties::without_dedup_id(packet.properties);
            let packet = Publish { properties: Properties(&properties), ..*packet };
            let publish = (&for_gateway(&packet, mode), once, Some(dedup_id));
            self.publisher.publish(session, publish, || packet.properties.user(), reply, now);
        } else {
            let wants_receipt = packet.qos != Qos::AtMostOnce && cx.takes_receipts();
            let publish = weir_gateway::Publish { wants_receipt, ..for_gateway(packet, mode) };
            self.publisher.publish(session, (&publish, once, None), || packet.properties.user(), reply, now);
        }
        Ok(())
    }

    /// Answers a publish that is not passed on, in its turn.
    pub(crate) fn pass_over(&mut self, qos: Qos, id: PacketId, reason: ReasonCode) {
        self.publisher.reply(
            Acknowledgement::of(qos, id).map_or(Reply::Nothing, |ack| Reply::Ack(Acknowledgement { reason, ..ack })),
        );
    }

    /// Takes a PUBREL.
    pub(crate) fn release(&mut self, session: &mut impl PublishingSession, id: PacketId) {
        let reason = |was_in_use| if was_in_use { ReasonCode::SUCCESS } else { ReasonCode::PACKET_ID_NOT_FOUND };
        let ack = |reason| Acknowledgement { kind: PacketKind::PubComp, id, reason, hides_denial: false };
        self.publisher.release(session, id, |was_in_use| Reply::Ack(ack(reason(was_in_use))));
    }

    /// Releases the reply of the oldest early publish, now that the packets before it have been handled.
    pub(crate) fn reply_to_early(&mut self) {
        self.publisher.reply(Reply::Delayed);
    }

    /// Sends the batch, and writes the replies that have arrived.
    pub(crate) fn flush(
        &mut self,
        cx: &mut ConnectionContext,
        session: &mut impl PublishingSession,
        now: Time,
        out: &mut Output,
    ) -> Result<(), ProtocolError> {
        self.publisher.flush(session, now);
        for confirm in self.publisher.confirms() {
            match confirm.token {
                Reply::Nothing => {}
                Reply::Early(..) => self.delayed.push_back(confirm),
                Reply::Delayed => self.delayed.pop_front().map_or(Ok(()), |it| write_reply(cx, it, out))?,
                _ => write_reply(cx, confirm, out)?,
            }
        }
        Ok(())
    }

    /// Whether even the publishes that have been read have to wait.
    pub(crate) fn must_pause(&mut self) -> bool {
        self.publisher.must_pause()
    }

    /// Whether the client has to wait for its subscribers or the disk.
    pub(crate) fn is_blocked(&mut self, now: Time) -> bool {
        let backpressure = self.publisher.backpressure(now);
        self.retry_at = backpressure.retry_at;
        backpressure.is_blocked
    }
}

#[inline]
fn for_gateway<'a>(packet: &Publish<'a>, mode: PublishMode) -> weir_gateway::Publish<'a> {
    weir_gateway::Publish { mode, ..weir_gateway::Publish::new(Address::Topic(packet.topic), content_of(packet)) }
}

/// Whether a message from another broker has been here before, in which case it is counted as dropped. A job is never
/// dropped for that, since it may have left only to be shared out.
pub(crate) fn has_come_back(cx: &ConnectionContext, topic: &str, properties: Properties<'_>) -> bool {
    let has_looped = is_ordinary_topic(topic)
        && cx.server.with_bridge_ids(|ids| bridge_properties::has_looped(properties, ids, topic));
    cx.gateway.count_dropped(DropReason::Looped, has_looped.into());
    has_looped
}

fn write_reply(cx: &mut ConnectionContext, confirm: Confirm<Reply>, out: &mut Output) -> Result<(), ProtocolError> {
    let (Reply::Ack(ack) | Reply::Early(ack)) = confirm.token else { return Ok(()) };
    let Acknowledgement { kind, id, reason, hides_denial } = ack;
    out.hold_until(confirm.barrier);
    match confirm.result {
        PublishResult::Accepted | PublishResult::Unroutable => cx.ack(kind, id, reason, out),
        PublishResult::AcceptedAs(receipt) => {
            put_receipt(&mut cx.scratch, &receipt);
            cx.reply().ack_with(out.buffer(), kind, id, &cx.scratch);
            cx.scratch.clear();
        }
        PublishResult::Refused(Refusal::Denied(_)) if hides_denial => cx.ack(kind, id, reason, out),
        // A client takes any answer as final. Without one, it sends the message again over its next connection.
        PublishResult::Refused(Refusal::Unavailable) => {
            return Err(ProtocolError::new(ReasonCode::SHUTTING_DOWN, NO_LEADER));
        }
        PublishResult::Refused(refusal) | PublishResult::Misdirected(refusal) => {
            let reason = match (cx.peer_kind, ReasonCode::for_publish(&refusal)) {
                // A broker takes any answer as final, and sends a message again only over a new connection.
                (PeerKind::RemoteBroker, reason) if refusal.is_lack_of_room() => {
                    return Err(ProtocolError::new(reason, "there is no room here for a message that came in"));
                }
                // This code would have a bridge try for ever.
                (PeerKind::WeirBridge, ReasonCode::QUOTA_EXCEEDED) if !refusal.is_lack_of_room() => {
                    ReasonCode::IMPLEMENTATION_SPECIFIC
                }
                (_, reason) => reason,
            };
            ProtocolError::new(reason, "MQTT 3 has no other way to refuse a publish")
                .unless(cx.encoder.is_v5() || cx.peer_kind == PeerKind::RemoteBroker)?;
            cx.reply().ack(out.buffer(), kind, id, reason, Some(&refusal.to_string()));
        }
    }
    Ok(())
}

fn put_receipt(buffer: &mut Vec<u8>, receipt: &PublishReceipt) {
    let mut put = |name, value: &str| properties::put(buffer, USER_PROPERTY, PropertyValue::Pair(name, value));
    if let Some(message_id) = receipt.message_id() {
        put("message-id", &message_id);
    }
    match receipt {
        PublishReceipt::Stored { .. } => {}
        PublishReceipt::Repeat { .. } => put("duplicate", "true"),
        PublishReceipt::Cancelled(CancelOutcome { count, too_late }) => {
            put("cancelled", &count.to_string());
            put("too-late", &too_late.to_string());
        }
    }
}
