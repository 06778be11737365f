//! What comes in over a bridge: its subscriptions at the other broker, and the messages that they bring.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use weir_gateway::{BridgeRecord, Output};
use weir_model::{BridgeRoute, BridgeSettings, QuotedText, Refusal, Time, filter_covers};

use super::remote::{LinkContext, describe};
use super::requests::{ProtocolVariant, Requests};
use super::status::BridgeReport;
use crate::bridge_properties::{put_hop, without_dedup_id};
use crate::client::{InboundPublishes, has_come_back};
use crate::codec::{Ack, PacketId, PacketKind, Properties, ProtocolError, Publish, Qos, ReasonCode, is_topic_name};

/// A SUBSCRIBE has the number of its route as its id, and so stays below this.
pub(super) const UNSUBSCRIBE_ID: PacketId = 0x0FFF;
/// The other broker's operator may allow a refused subscription later.
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Incoming {
    publishes: InboundPublishes,
    /// The ids of the subscriptions whose last answer was a refusal.
    refused: BTreeSet<PacketId>,
    resubscribe_at: Option<Time>,
    /// Those that the other broker should have already, and that are repeated once the backlog has been sent.
    postponed: Vec<PacketId>,
}

impl Incoming {
    /// Subscribes, and ends the subscriptions that earlier settings have left at the other broker.
    pub(super) fn new(
        context: &mut LinkContext,
        (variant, session_present): (ProtocolVariant, bool),
        now: Time,
        out: &mut Output,
    ) -> Self {
        let wanted = wanted_filters(context);
        let earlier = context.session.bridge_record().and_then(|record| record.remote_filters.clone());
        let (kept, stale): (Vec<_>, Vec<_>) = earlier.into_iter().flatten().partition(|filter| wanted.contains(filter));
        // MQTT 3 answers every SUBSCRIBE with the retained messages, and the backlog may have newer ones.
        let can_wait = |(_, route): &(_, BridgeRoute)| {
            variant != ProtocolVariant::V5
                && session_present
                && kept.iter().any(|filter| filter == route.source_filter())
        };
        let (postponed, due): (Vec<_>, Vec<_>) = subscriptions(&context.settings).partition(can_wait);
        let record = BridgeRecord { id: context.id, remote_filters: Some([&wanted[..], &stale].concat()) };
        out.hold_until(context.session.save_bridge_record(record, now));
        let mut requests = Requests { settings: &context.settings, variant, out };
        due.iter().for_each(|(id, route)| requests.subscribe(*id, route));
        if !stale.is_empty() {
            requests.unsubscribe(UNSUBSCRIBE_ID, stale);
        }
        Self {
            publishes: InboundPublishes::new(&context.cx, &context.session),
            refused: BTreeSet::new(),
            resubscribe_at: None,
            postponed: postponed.into_iter().map(|(id, _)| id).collect(),
        }
    }

    /// Adds a message to the batch that the next [`flush`](Self::flush) ends.
    pub(super) fn publish(
        &mut self,
        context: &mut LinkContext,
        packet: &Publish<'_>,
        report: &mut BridgeReport,
        now: Time,
    ) -> Result<(), ProtocolError> {
        let topic = context.settings.incoming.iter().find_map(|route| route.map(packet.topic));
        let Some(topic) = topic.filter(|topic| is_topic_name(topic)) else {
            self.decline(context, (packet.qos, packet.id), "its topic is not among those that come in");
            return Ok(());
        };
        if has_come_back(&context.cx, &topic, packet.properties) {
            self.publishes.pass_over(packet.qos, packet.id, ReasonCode::SUCCESS);
            return Ok(());
        }
        let mut properties =
            if context.remote.is_weir { packet.properties.0.to_vec() } else { without_dedup_id(packet.properties) };
        put_hop(&mut properties, context.id, &topic);
        report.received += 1;
        let packet = Publish { topic: &topic, properties: Properties(&properties), ..*packet };
        self.publishes.publish(&context.cx, &mut context.session, &packet, false, now)
    }

    /// Refuses a message for good.
    pub(super) fn decline(&mut self, context: &LinkContext, (qos, id): (Qos, PacketId), why: &'static str) {
        Refusal::Malformed(why).report_publish(context.cx.gateway.client());
        self.publishes.pass_over(qos, id, ReasonCode::IMPLEMENTATION_SPECIFIC);
    }

    /// Takes a PUBREL, a SUBACK or an UNSUBACK.
    pub(super) fn acknowledge(
        &mut self,
        context: &mut LinkContext,
        (kind, ack): (PacketKind, Ack<'_>),
        report: &mut BridgeReport,
        now: Time,
    ) {
        match (kind, context.settings.incoming.get(usize::from(ack.id) - 1)) {
            (PacketKind::PubRel, _) => self.publishes.release(&mut context.session, ack.id),
            (PacketKind::UnsubAck, _) => {
                let record = BridgeRecord { id: context.id, remote_filters: Some(wanted_filters(context)) };
                context.session.save_bridge_record(record, now);
            }
            (_, Some(route)) if ack.reason.is_failure() => {
                let (filter, reason) = (QuotedText::from(route.source_filter()), describe(ack.reason, ack.properties));
                report
                    .note_problem(&context.settings.name, format!("the subscription to {filter} is refused: {reason}"));
                self.refused.insert(ack.id);
                self.resubscribe_at.get_or_insert(now + RESUBSCRIBE_DELAY);
            }
            _ => _ = self.refused.remove(&ack.id),
        }
    }

    pub(super) fn flush(
        &mut self,
        context: &mut LinkContext,
        now: Time,
        out: &mut Output,
    ) -> Result<(), ProtocolError> {
        self.publishes.flush(&mut context.cx, &mut context.session, now, out)
    }

    /// Sends the subscriptions that are due, and returns when to poll next.
    pub(super) fn poll(
        &mut self,
        context: &LinkContext,
        variant: ProtocolVariant,
        is_backlog_sent: impl FnOnce() -> bool,
        now: Time,
        out: &mut Output,
    ) -> Option<Time> {
        let mut due =
            if !self.postponed.is_empty() && is_backlog_sent() { mem::take(&mut self.postponed) } else { Vec::new() };
        if self.resubscribe_at.take_if(|due| *due <= now).is_some() {
            due.extend(&self.refused);
        }
        if !due.is_empty() {
            let mut requests = Requests { settings: &context.settings, variant, out };
            subscriptions(&context.settings)
                .filter(|(id, _)| due.contains(id))
                .for_each(|(id, route)| requests.subscribe(id, &route));
        }
        Time::sooner(self.resubscribe_at, mem::take(&mut self.publishes.retry_at))
    }

    pub(super) fn is_held_up(&self) -> bool {
        !self.refused.is_empty()
    }

    pub(super) fn must_pause(&mut self) -> bool {
        self.publishes.must_pause()
    }

    pub(super) fn is_blocked(&mut self, now: Time) -> bool {
        self.publishes.is_blocked(now)
    }
}

/// The routes to subscribe to, with their ids. A broker may send a copy for each subscription that matches, so a route
/// within a wider one shares that one's.
fn subscriptions(settings: &BridgeSettings) -> impl Iterator<Item = (PacketId, BridgeRoute)> {
    let includes = |wide: &BridgeRoute, narrow: &BridgeRoute| {
        !narrow.is_from_queue() && filter_covers(wide.source_filter(), narrow.source_filter())
    };
    let routes = &settings.incoming;
    let is_widest = move |route: &BridgeRoute| !routes.iter().any(|it| includes(it, route) && !includes(route, it));
    (1..).zip(routes).filter(move |(_, route)| is_widest(route)).map(move |(id, route)| {
        let mut subscription = route.clone();
        subscription.qos = routes.iter().filter(|it| includes(route, it)).map(|it| it.qos).fold(route.qos, u8::max);
        (id, subscription)
    })
}

fn wanted_filters(context: &LinkContext) -> Vec<String> {
    subscriptions(&context.settings).map(|(_, route)| route.source_filter().to_owned()).collect()
}
