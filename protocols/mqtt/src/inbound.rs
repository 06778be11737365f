//! A client's publishes: where each goes, and how it is confirmed or refused.

use rustc_hash::FxHashSet;
use weir_core::{Refusal, Time, is_queue_address};
use weir_session::Output;

use crate::client::Link;
use crate::codec::properties::{self, TOPIC_ALIAS, WILL_DELAY};
use crate::codec::{Fault, Kind, PacketId, Properties, Publish, Qos, Reason, Will, is_topic_name};
use crate::content::content_of;

pub(crate) const NO_RETAIN: Fault = Fault::new(Reason::RETAIN_UNSUPPORTED, "retained messages are not supported");

pub(crate) struct Inbound {
    /// Once it holds a publish, all replies pass through it, so that they keep their order.
    queues: weir_core::Publisher<(Qos, PacketId)>,
    topics: weir_topics::Publisher,
    /// QoS 2 publishes that have been passed on and await PUBREL.
    unreleased: FxHashSet<PacketId>,
    retry_at: Option<Time>,
}

/// A will, as the PUBLISH that it may become.
pub(crate) struct StoredWill {
    topic: String,
    qos: Qos,
    properties: Vec<u8>,
    payload: Vec<u8>,
}

impl StoredWill {
    pub(crate) fn new(will: &Will<'_>) -> Self {
        // The delay ends with the session, which ends with the connection.
        let mut kept = Vec::new();
        for (id, datum) in will.properties.iter().filter(|(id, _)| *id != WILL_DELAY) {
            properties::put(&mut kept, id, datum);
        }
        Self { topic: will.topic.to_owned(), qos: will.qos, properties: kept, payload: will.payload.to_vec() }
    }
}

impl Inbound {
    pub(crate) fn new(link: &Link, topics: weir_topics::Publisher) -> Self {
        let queues = link.shared.engine.publisher(link.waker.clone(), link.label());
        Self { queues, topics, unreleased: FxHashSet::default(), retry_at: None }
    }

    /// Adds a publish to the batch that the next [`flush`](Self::flush) ends.
    pub(crate) fn publish(
        &mut self,
        link: &Link,
        publish: &Publish<'_>,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        Fault::new(Reason::TOPIC_ALIAS_INVALID, "topic aliases are not supported")
            .when(publish.properties.has(TOPIC_ALIAS))?;
        NO_RETAIN.when(publish.retain && link.encoder.is_v5())?;
        let token = (publish.qos, publish.id);
        if publish.qos == Qos::ExactlyOnce && !self.unreleased.insert(publish.id) {
            // A repeat, unless the first is in this batch and turns out to be refused.
            self.flush(link, now, out)?;
            if !self.unreleased.insert(publish.id) {
                self.queues.push_result(Ok(()), token);
                return Ok(());
            }
        }
        if is_queue_address(publish.topic) {
            self.queues.push(publish.topic, content_of(publish), publish.properties.user(), token, now);
            return Ok(());
        }
        Fault::new(Reason::TOPIC_INVALID, "the topic has a wildcard").unless(is_topic_name(publish.topic))?;
        match self.fan_out(link, publish, now) {
            Ok(()) if link.shared.stores_topics => {
                self.queues.push_topic(publish.topic, content_of(publish), token, now)
            }
            _ if publish.qos == Qos::AtMostOnce => {}
            Ok(()) if self.queues.is_empty() => confirm(link, token, out),
            result => self.queues.push_result(result, token),
        }
        Ok(())
    }

    /// Publishes a will at once. Nobody is told the result; a refusal is logged.
    pub(crate) fn publish_will(&mut self, link: &Link, will: &StoredWill, now: Time) {
        let properties = Properties(&will.properties);
        let will =
            Publish { topic: &will.topic, qos: will.qos, id: 0, retain: false, properties, payload: &will.payload };
        let token = (Qos::AtMostOnce, 0);
        if is_queue_address(will.topic) {
            self.queues.push(will.topic, content_of(&will), properties.user(), token, now);
        } else if self.fan_out(link, &will, now).is_ok() {
            self.topics.flush(now);
            self.queues.push_topic(will.topic, content_of(&will), token, now);
        }
        self.queues.flush(now).1.for_each(drop);
    }

    fn fan_out(&mut self, link: &Link, publish: &Publish<'_>, now: Time) -> Result<(), Refusal> {
        let size = publish.payload.len().max(publish.properties.0.len()) as u64;
        let limit = link.shared.max_message_bytes;
        let refusal = if size > limit {
            Refusal::TooLarge { size, limit }
        } else if publish.topic.starts_with("$share/") {
            Refusal::BadAddress { address: publish.topic.into(), reason: "$share/ is only for subscribing" }
        } else {
            self.topics.push(publish.topic, content_of(publish), publish.qos, now);
            return Ok(());
        };
        refusal.report_publish(link.label());
        Err(refusal)
    }

    /// Passes the batch on, and writes its replies behind the position that makes them true.
    pub(crate) fn flush(&mut self, link: &Link, now: Time, out: &mut Output) -> Result<(), Fault> {
        self.topics.flush(now);
        if self.queues.is_empty() {
            return Ok(());
        }
        let (lsn, results) = self.queues.flush(now);
        for ((qos, id), result) in results.filter(|((qos, _), _)| *qos != Qos::AtMostOnce) {
            out.hold_until(lsn);
            let Err(refusal) = result else {
                confirm(link, (qos, id), out);
                continue;
            };
            let reason = Reason::for_publish(&refusal);
            Fault::new(reason, "MQTT 3 has no other way to refuse a publish").unless(link.encoder.is_v5())?;
            if qos == Qos::ExactlyOnce {
                self.unreleased.remove(&id);
            }
            link.encoder.ack(out.buffer(), reply_to(qos), id, reason, Some(&refusal.to_string()));
        }
        Ok(())
    }

    /// Takes a PUBREL, and returns the code for its PUBCOMP.
    pub(crate) fn release(&mut self, id: PacketId) -> Reason {
        if self.unreleased.remove(&id) { Reason::SUCCESS } else { Reason::PACKET_ID_NOT_FOUND }
    }

    /// Whether the client has to wait for a subscriber or the disk. If so, a wake or [`retry_at`](Self::retry_at)
    /// says when to ask again.
    pub(crate) fn is_blocked(&mut self, now: Time) -> bool {
        self.retry_at = self.topics.blocked_until(now);
        self.retry_at.is_some() || self.queues.is_blocked()
    }

    pub(crate) fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }
}

fn reply_to(qos: Qos) -> Kind {
    if qos == Qos::ExactlyOnce { Kind::PubRec } else { Kind::PubAck }
}

fn confirm(link: &Link, (qos, id): (Qos, PacketId), out: &mut Output) {
    link.encoder.ack(out.buffer(), reply_to(qos), id, Reason::SUCCESS, None);
}
