//! A client's publishes, and how each is confirmed or refused.

use std::collections::VecDeque;

use weir_gateway::{
    Address, ClientSession, Confirm, FanOutPolicy, Output, PublishMode, PublishResult, SessionPublisher,
};
use weir_model::{Refusal, Time, is_queue_address};

use super::context::ConnectionContext;
use crate::codec::{PacketId, PacketKind, ProtocolError, Publish, Qos, ReasonCode, is_topic_name};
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

pub(crate) struct InboundPublishes {
    /// All replies pass through it, so that they keep their order.
    publisher: SessionPublisher<Reply>,
    delayed: VecDeque<Confirm<Reply>>,
    /// When to ask again whether it [is blocked](Self::is_blocked), unless a wake comes first.
    pub retry_at: Option<Time>,
}

impl InboundPublishes {
    pub(crate) fn new(cx: &ConnectionContext, session: &ClientSession) -> Self {
        Self { publisher: session.publisher(&cx.gateway), delayed: VecDeque::new(), retry_at: None }
    }

    /// Adds a publish to the batch that the next [`flush`](Self::flush) ends. If it `is_early`, and has a reply, that
    /// waits for [`reply_to_early`](Self::reply_to_early).
    pub(crate) fn publish(
        &mut self,
        cx: &ConnectionContext,
        session: &mut ClientSession,
        packet: &Publish<'_>,
        is_early: bool,
        now: Time,
    ) -> Result<(), ProtocolError> {
        let (kind, once, fan_out) = match packet.qos {
            Qos::ExactlyOnce => (PacketKind::PubRec, Some(packet.id), FanOutPolicy::AllOrNone),
            // A refusal disconnects an MQTT 3 client, which then sends the message again.
            Qos::AtLeastOnce if !cx.encoder.is_v5() => (PacketKind::PubAck, None, FanOutPolicy::OnlyIfRetained),
            _ => (PacketKind::PubAck, None, FanOutPolicy::WhoeverHasRoom),
        };
        let hides_denial = !cx.encoder.is_v5() && is_ordinary_topic(packet.topic);
        let ack = Acknowledgement { kind, id: packet.id, reason: ReasonCode::SUCCESS, hides_denial };
        let reply = match packet.qos {
            Qos::AtMostOnce => Reply::Nothing,
            _ if is_early => Reply::Early(ack),
            _ => Reply::Ack(ack),
        };
        if once.is_some_and(|id| self.publisher.is_repeat(session, id, now)) {
            self.publisher.reply(reply);
            return Ok(());
        }
        // A QoS 1 publish is answered as it is handled, so only those at QoS 2 are ever unfinished.
        let is_full = || session.unreleased() >= cx.server.settings.receive_maximum.into();
        ProtocolError::new(ReasonCode::RECEIVE_MAXIMUM_EXCEEDED, "more publishes are unfinished than Receive Maximum")
            .when(packet.qos != Qos::AtMostOnce && is_full() && cx.encoder.is_v5())?;
        ProtocolError::new(ReasonCode::TOPIC_INVALID, "the topic has a wildcard")
            .unless(is_queue_address(packet.topic) || is_topic_name(packet.topic))?;

        let mut publish = weir_gateway::Publish::new(Address::Topic(packet.topic), content_of(packet));
        publish.mode = PublishMode { qos: packet.qos, retain: packet.retain, fan_out };
        self.publisher.publish(session, (&publish, once), || packet.properties.user(), reply, now);
        Ok(())
    }

    /// Takes a PUBREL.
    pub(crate) fn release(&mut self, session: &mut ClientSession, id: PacketId) {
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
        session: &mut ClientSession,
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

fn write_reply(cx: &mut ConnectionContext, confirm: Confirm<Reply>, out: &mut Output) -> Result<(), ProtocolError> {
    let (Reply::Ack(ack) | Reply::Early(ack)) = confirm.token else { return Ok(()) };
    let Acknowledgement { kind, id, reason, hides_denial } = ack;
    out.hold_until(confirm.barrier);
    match confirm.result {
        PublishResult::Accepted | PublishResult::Unroutable => cx.ack(kind, id, reason, out),
        PublishResult::Refused(Refusal::Denied(_)) if hides_denial => cx.ack(kind, id, reason, out),
        PublishResult::Refused(refusal) => {
            let reason = ReasonCode::for_publish(&refusal);
            ProtocolError::new(reason, "MQTT 3 has no other way to refuse a publish").unless(cx.encoder.is_v5())?;
            cx.reply().ack(out.buffer(), kind, id, reason, Some(&refusal.to_string()));
        }
    }
    Ok(())
}
