//! A subscription to a queue, and the PUBLISH that each of its deliveries becomes.

use std::sync::Arc;

use weir_core::{
    Consumer, ConsumerOptions, Delivery, Feedback, Fits, Lsn, Naming, ORIGINAL_PREFIX, QUEUE_PREFIX, Refusal, Room,
    Source, Subscription, Time, Value,
};
use weir_session::Output;

use crate::Shared;
use crate::client::Link;
use crate::codec::encode::Encoder;
use crate::codec::properties::{self, Datum, USER_PROPERTY};
use crate::codec::{Properties, Publish, Qos, Request, legal_text};
use crate::content::{MAX_CONVERTED_BYTES, Outgoing};
use crate::window::{Claim, Window};

/// More than the topic and the properties that the broker adds can take.
const MAX_ADDED_BYTES: usize = 16 << 10;
/// More than the factor by which anything stored beside a body grows in a PUBLISH. A float, as text, comes closest.
const MAX_GROWTH: usize = 64;

pub(crate) struct Member {
    pub id: u64,
    /// As the client wrote it; none after UNSUBSCRIBE, while deliveries can still be settled.
    pub filter: Option<String>,
    pub consumer: Consumer,
    form: Form,
}

/// How one subscription's deliveries are written.
#[derive(Clone)]
struct Form {
    shared: Arc<Shared>,
    encoder: Encoder,
    qos: Qos,
    /// `$queue/<name>`.
    address: String,
    /// A filter without levels after the name would not match a topic with a key.
    shows_key: bool,
}

/// Buffers that a batch of deliveries shares.
#[derive(Default)]
struct Scratch {
    topic: String,
    properties: Vec<u8>,
}

impl Member {
    pub(crate) fn join(
        id: u64,
        link: &Link,
        request: Request<'_>,
        source: Source,
        options: ConsumerOptions,
        now: Time,
    ) -> Result<(Self, Lsn), Refusal> {
        let address = [QUEUE_PREFIX, source.queue().as_str()].concat();
        let (qos, shows_key) = (request.qos.min(Qos::AtLeastOnce), request.address() != address);
        let form = Form { shared: link.shared.clone(), encoder: link.encoder, qos, address, shows_key };

        let feedback = if qos == Qos::AtMostOnce { Feedback::None } else { Feedback::Arrival };
        let mut subscription = Subscription::new(source, options, feedback, link.waker.clone(), link.label());
        subscription.settles_by_command = link.encoder.is_v5();
        subscription.fits = form.size_check();
        subscription.naming = match request.share {
            Some((name, _)) => Naming::Share(name),
            None if link.id_assigned => Naming::Anonymous,
            None => Naming::ClientId(&link.presence.id),
        };
        let (consumer, lsn) = link.shared.engine.subscribe(subscription, now)?;
        Ok((Self { id, filter: Some(request.filter.to_owned()), consumer, form }, lsn))
    }

    pub(crate) fn qos(&self) -> Qos {
        self.form.qos
    }

    /// Writes as many deliveries as `window` and `out` have room for.
    pub(crate) fn deliver(&mut self, window: &mut Window, now: Time, out: &mut Output) {
        let (mut deliveries, mut scratch) = (Vec::new(), Scratch::default());
        self.consumer.poll(now, Room { messages: window.room(self.form.qos), bytes: out.room() }, &mut deliveries);
        for delivery in &deliveries {
            let outgoing = Outgoing::new(delivery.message(), &self.form.shared.readers);
            let id = window.open(self.form.qos, Some(Claim { member: self.id, ticket: delivery.ticket() }));
            let publish = Publish { id, ..self.form.publish(delivery, &outgoing, &mut scratch) };
            self.form.encoder.publish_head(out.buffer(), &publish);
            outgoing.put_payload(out);
        }
    }
}

impl Form {
    fn publish<'a>(&self, delivery: &Delivery, outgoing: &'a Outgoing<'_>, scratch: &'a mut Scratch) -> Publish<'a> {
        let Scratch { topic, properties } = scratch;
        topic.clone_from(&self.address);
        let key = delivery.message().key();
        if self.shows_key && !key.is_empty() {
            topic.extend(["/", &legal_text(key)]);
        }
        properties.clear();
        if self.encoder.is_v5() {
            put_properties(properties, delivery, outgoing.properties());
        }
        let properties = Properties(properties);
        Publish { topic, qos: self.qos, id: 0, retain: false, properties, payload: outgoing.payload() }
    }

    /// None if the client accepts the largest message that there can be.
    fn size_check(&self) -> Option<Fits> {
        let limit = self.encoder.max_packet_bytes;
        // A body, and properties that have at worst tripled by being renamed.
        let largest = self.shared.max_message_bytes.saturating_mul(4).saturating_add(4 * MAX_CONVERTED_BYTES as u64);
        let form = self.clone();
        let fits = move |delivery: &Delivery| {
            let message = delivery.message();
            let body_len = message.body().len();
            body_len + (message.size() - body_len) * MAX_GROWTH + MAX_ADDED_BYTES <= limit || {
                let outgoing = Outgoing::new(message, &form.shared.readers);
                form.encoder.fits(&form.publish(delivery, &outgoing, &mut Scratch::default()))
            }
        };
        ((limit as u64) < largest).then(|| Box::new(fits) as Fits)
    }
}

/// The publisher's properties, renamed where the broker needs the name, and then the broker's.
fn put_properties(buffer: &mut Vec<u8>, delivery: &Delivery, original: Properties<'_>) {
    if original.user().any(|(name, _)| delivery.reserves(name)) {
        for (id, datum) in original.iter() {
            match datum {
                Datum::Pair(name, value) if delivery.reserves(name) => {
                    properties::put(buffer, id, Datum::Pair(&[ORIGINAL_PREFIX, name].concat(), value));
                }
                _ => properties::put(buffer, id, datum),
            }
        }
    } else {
        buffer.extend_from_slice(original.0);
    }
    let mut digits = itoa::Buffer::new();
    delivery.added_properties(|name, value| match value {
        Value::Text(text) => properties::put(buffer, USER_PROPERTY, Datum::Pair(name, text)),
        Value::Integer(number) => properties::put(buffer, USER_PROPERTY, Datum::Pair(name, digits.format(number))),
        _ => {}
    });
}
