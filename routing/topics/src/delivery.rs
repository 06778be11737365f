//! A message on its way to one subscriber.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_model::{Content, Delivery, Message, Offset, Time};

use crate::{Qos, SubscriptionTerms};

/// What is true of a message for one subscriber only. In a session queue it is the message's label, so it is a disk
/// format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryAttributes {
    pub qos: Qos,
    pub retain: bool,
    ids: Option<Arc<[u32]>>,
    /// The shared subscription that it came through.
    pub(crate) share: Option<Arc<str>>,
    /// For a retained message that a subscription brought: where the session queue ended at the time. In a label it
    /// follows the rest, and is left out of other messages.
    #[serde(skip)]
    pub replay_start: Option<Offset>,
}

impl SubscriptionTerms {
    /// The most that a message can have on these terms.
    pub fn attributes(self, retain: bool) -> DeliveryAttributes {
        DeliveryAttributes { qos: self.qos, retain, ids: self.id.map(|id| [id].into()), ..Default::default() }
    }
}

impl DeliveryAttributes {
    /// The [`SubscriptionTerms::id`] of each subscription that matched.
    pub fn ids(&self) -> &[u32] {
        self.ids.as_deref().unwrap_or_default()
    }

    pub fn is_shared(&self) -> bool {
        self.share.is_some()
    }

    /// The name of the shared subscription that it came through.
    pub fn share_name(&self) -> Option<&str> {
        crate::split_share(self.share.as_deref()?).0
    }

    /// For several subscriptions of one subscriber.
    pub(crate) fn widest<'a>(attributes: impl Iterator<Item = &'a Self>) -> Self {
        let (mut widest, mut ids) = (Self::default(), Vec::new());
        for attributes in attributes {
            widest.qos = widest.qos.max(attributes.qos);
            widest.retain |= attributes.retain;
            ids.extend(attributes.ids());
        }
        Self { ids: (!ids.is_empty()).then(|| ids.into()), ..widest }
    }

    /// For a message that was published with `qos` and `retain`.
    pub(crate) fn narrowed(&self, qos: Qos, retain: bool) -> Self {
        Self { qos: self.qos.min(qos), retain: self.retain && retain, ..self.clone() }
    }

    /// A copy of a message that carries these attributes.
    pub(crate) fn attach(&self, topic: &str, content: Content<'_>) -> Message {
        Message::new(topic, Content { label: &self.label(), ..content })
    }

    /// As [`attach`](Self::attach), with another time to live. The copy has the payload of a shared `message`.
    pub(crate) fn attach_to(&self, message: &Message, time_to_live: Option<Duration>) -> Message {
        message.with_envelope(message.key(), Content { label: &self.label(), time_to_live, ..message.content() })
    }

    fn label(&self) -> Vec<u8> {
        let label = match self.replay_start {
            None => postcard::to_stdvec(self),
            Some(start) => postcard::to_stdvec(&(self, start)),
        };
        label.expect("attributes are plain data")
    }

    /// Every stored message has attributes. One whose attributes cannot be read is still delivered.
    pub(crate) fn of(message: &Message) -> Self {
        let fallback = (Self { qos: Qos::AtLeastOnce, ..Self::default() }, &[][..]);
        let (attributes, rest) = postcard::take_from_bytes(message.label()).unwrap_or(fallback);
        Self { replay_start: postcard::from_bytes(rest).ok(), ..attributes }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TopicDelivery<'a> {
    pub message: &'a Message,
    pub attributes: &'a DeliveryAttributes,
    /// When its time to live began.
    pub since: Time,
}

impl TopicDelivery<'_> {
    /// What is left of its time to live, if it has one.
    pub fn time_left(self, now: Time) -> Option<Duration> {
        self.message.time_to_live().map(|ttl| ttl.saturating_sub(now.since(self.since)))
    }

    /// The message as it is put in a session queue at `now`.
    pub fn to_queued_message(self, now: Time) -> Message {
        self.attributes.attach_to(self.message, self.time_left(now))
    }

    pub fn to_owned_delivery(self) -> OwnedTopicDelivery {
        OwnedTopicDelivery { message: self.message.clone(), attributes: self.attributes.clone(), since: self.since }
    }
}

/// A [`TopicDelivery`] to keep. It shares the message.
#[derive(Clone, Debug)]
pub struct OwnedTopicDelivery {
    pub message: Message,
    pub attributes: DeliveryAttributes,
    pub since: Time,
}

impl OwnedTopicDelivery {
    /// Reads a delivery from a session queue.
    pub fn from_session_queue(delivery: &Delivery) -> Self {
        let message = delivery.message().clone();
        Self { attributes: DeliveryAttributes::of(&message), message, since: delivery.arrived_at }
    }

    pub fn as_delivery(&self) -> TopicDelivery<'_> {
        TopicDelivery { message: &self.message, attributes: &self.attributes, since: self.since }
    }
}
