//! A client's subscriptions to queues and ordinary topics, which take turns at its window.

use weir_core::{ConsumerOptions, Departure, Message, Outcome, Quoted, Refusal, Source, Time, is_queue_address};
use weir_session::Output;
use weir_topics::{Subscriber, Terms};

use crate::client::Link;
use crate::codec::properties::SUBSCRIPTION_ID;
use crate::codec::{Fault, Publish, Qos, Reason, Request, Subscribe, Unsubscribe, Version, legal_text};
use crate::content::Outgoing;
use crate::member::Member;
use crate::window::{Claim, Window};

/// Includes those that were ended and still hold deliveries.
const MAX_QUEUE_SUBSCRIPTIONS: usize = 1024;

pub(crate) struct Subscriptions {
    topics: Subscriber,
    /// In order of id.
    members: Vec<Member>,
    next_member_id: u64,
    /// Who delivers first next time: a member's index, or the one after the last for ordinary topics.
    turn: usize,
}

/// Why one filter in a SUBSCRIBE was refused.
struct Denial {
    reason: Reason,
    text: String,
}

impl Denial {
    fn logged(self, link: &Link, request: Request<'_>) -> Self {
        let (client, filter) = (link.label(), Quoted::from(request.filter));
        tracing::warn!(?client, %filter, reason = %self.text, "subscription refused");
        self
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self { reason: Reason::for_queue_subscription(&refusal), text: refusal.to_string() }
    }
}

impl Subscriptions {
    pub(crate) fn new(topics: Subscriber) -> Self {
        Self { topics, members: Vec::new(), next_member_id: 0, turn: 0 }
    }

    pub(crate) fn subscribe(
        &mut self,
        link: &Link,
        packet: &Subscribe<'_>,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        Fault::new(Reason::SUBSCRIPTION_IDS_UNSUPPORTED, "subscription identifiers are not supported")
            .when(packet.properties.has(SUBSCRIPTION_ID))?;
        let options = ConsumerOptions::parse(packet.properties.user());
        let (mut reasons, mut why) = (Vec::new(), None);
        for &request in &packet.requests {
            let granted = if is_queue_address(request.address()) {
                self.join_queue(link, request, &options, now, out)
            } else {
                self.join_topic(request).map_err(|denial| denial.logged(link, request))
            };
            reasons.push(granted.map(Reason::granted).unwrap_or_else(|denial| {
                why.get_or_insert(denial.text);
                denial.reason
            }));
        }
        Fault::new(Reason::UNSPECIFIED, "MQTT 3.1 has no other way to refuse a subscription")
            .when(why.is_some() && link.encoder.version == Version::V31)?;
        let granted = reasons.iter().filter(|reason| !reason.is_failure()).count();
        metrics::counter!("weir_mqtt_subscriptions_total").increment(granted as u64);
        link.encoder.suback(out.buffer(), packet.id, &reasons, why.as_deref());
        Ok(())
    }

    fn join_topic(&mut self, request: Request<'_>) -> Result<Qos, Denial> {
        if request.share.is_some() {
            let text = "only $queue/ addresses can be shared".to_owned();
            return Err(Denial { reason: Reason::SHARED_UNSUPPORTED, text });
        }
        let mut terms = Terms::from(request.qos);
        terms.no_local = request.no_local;
        match self.topics.subscribe(request.filter, terms) {
            Ok(()) => Ok(request.qos),
            Err(error) => Err(Denial { reason: Reason::for_topic_subscription(error), text: error.to_string() }),
        }
    }

    fn join_queue(
        &mut self,
        link: &Link,
        request: Request<'_>,
        options: &Result<ConsumerOptions, Refusal>,
        now: Time,
        out: &mut Output,
    ) -> Result<Qos, Denial> {
        if self.members.len() >= MAX_QUEUE_SUBSCRIPTIONS {
            let text = format!("a connection may have {MAX_QUEUE_SUBSCRIPTIONS} subscriptions to queues");
            return Err(Denial { reason: Reason::QUOTA_EXCEEDED, text }.logged(link, request));
        }
        let unusable = |refusal: Refusal| Denial::from(refusal).logged(link, request);
        let source = Source::parse(request.address()).map_err(unusable)?;
        let options = options.clone().map_err(unusable)?;
        let (member, lsn) = Member::join(self.next_member_id, link, request, source, options, now)?;
        out.hold_until(lsn);
        self.next_member_id += 1;
        // A subscription replaces the one with the same filter.
        self.leave_queue(request.filter, now);
        Ok(self.members.push_mut(member).qos())
    }

    pub(crate) fn unsubscribe(&mut self, link: &Link, packet: &Unsubscribe<'_>, now: Time, out: &mut Output) {
        let end = |filter: &&str| {
            let existed = self.topics.unsubscribe(filter) || self.leave_queue(filter, now);
            if existed { Reason::SUCCESS } else { Reason::NO_SUBSCRIPTION_EXISTED }
        };
        let reasons: Vec<_> = packet.filters.iter().map(end).collect();
        link.encoder.unsuback(out.buffer(), packet.id, &reasons);
    }

    fn leave_queue(&mut self, filter: &str, now: Time) -> bool {
        let Some(member) = self.members.iter_mut().find(|member| member.filter.as_deref() == Some(filter)) else {
            return false;
        };
        member.filter = None;
        member.consumer.cancel(now);
        true
    }

    pub(crate) fn settle(&mut self, claim: Claim, outcome: Outcome) {
        if let Ok(index) = self.members.binary_search_by_key(&claim.member, |member| member.id) {
            self.members[index].consumer.settle(claim.ticket, outcome);
        }
    }

    /// Writes what there is room for, starting after whoever delivered last.
    pub(crate) fn deliver(
        &mut self,
        link: &Link,
        window: &mut Window,
        now: Time,
        out: &mut Output,
    ) -> Result<(), Fault> {
        let sources = self.members.len() + 1;
        for index in (self.turn..self.turn + sources).map(|turn| turn % sources) {
            let written = out.len();
            match self.members.get_mut(index) {
                Some(member) => member.deliver(window, now, out),
                None => self
                    .topics
                    .poll(now, |message, qos| deliver_topic(link, window, message, qos, out))
                    .map_err(|_| Fault::new(Reason::QUOTA_EXCEEDED, "the subscriber stalled with a full backlog"))?,
            }
            if out.len() > written {
                self.turn = index + 1;
            }
        }
        if self.members.iter().any(|member| member.filter.is_some() && member.consumer.is_deleted()) {
            out.hold_until(link.shared.engine.appended());
            // MQTT has no way for a server to end one subscription.
            return Err(Fault::new(Reason::ADMINISTRATIVE_ACTION, "a queue that the client subscribes to was deleted"));
        }
        for member in self.members.extract_if(.., |member| member.filter.is_none() && member.consumer.is_spent()) {
            member.consumer.close(now, Departure::Left);
        }
        window.shrink_if_idle();
        Ok(())
    }

    /// When `consumer_timeout` ends the connection.
    pub(crate) fn stale_at(&self, last_heard: Time) -> Option<Time> {
        self.members.iter().filter_map(|member| member.consumer.stale_at(last_heard)).min()
    }

    pub(crate) fn close(self, now: Time, departure: Departure) {
        for member in self.members {
            member.consumer.close(now, departure);
        }
    }
}

/// Writes a message on an ordinary topic, or returns false if it has to wait.
fn deliver_topic(link: &Link, window: &mut Window, message: &Message, qos: Qos, out: &mut Output) -> bool {
    if out.room() == 0 || window.room(qos) == 0 {
        return false;
    }
    let outgoing = Outgoing::new(message, &link.shared.readers);
    let topic = match outgoing {
        Outgoing::Native(_) => message.key().into(),
        Outgoing::Converted { .. } => legal_text(message.key()),
    };
    let (properties, payload) = (outgoing.properties(), outgoing.payload());
    let mut publish = Publish { topic: &topic, qos, id: 0, retain: false, properties, payload };
    if link.encoder.fits(&publish) {
        publish.id = window.open(qos, None);
        link.encoder.publish_head(out.buffer(), &publish);
        outgoing.put_payload(out);
    } else {
        // MQTT has the server act as if it had sent the message.
        weir_topics::count_dropped("too-large", 1);
    }
    true
}
