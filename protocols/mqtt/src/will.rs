//! The message that a client leaves, for when its connection is lost.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::{Time, is_queue_address};

use crate::Shared;
use crate::codec::properties::WILL_DELAY;
use crate::codec::{self, Fault, Properties, Publish, Qos, Reason};

/// It is stored with a persistent session.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Will {
    topic: String,
    qos: Qos,
    retain: bool,
    pub delay: Duration,
    properties: Vec<u8>,
    payload: Vec<u8>,
}

impl Will {
    /// Checks the topic now, since nobody will be there to hear of a refusal later.
    pub(crate) fn accept(shared: &Shared, will: &codec::Will<'_>, now: Time) -> Result<Self, Fault> {
        let checked = if is_queue_address(will.topic) {
            shared.engine.open_target(will.topic, now).map(drop)
        } else {
            weir_topics::check_topic(will.topic)
        };
        Fault::new(Reason::TOPIC_INVALID, "the will's topic cannot be published to").when(checked.is_err())?;
        Ok(Self {
            topic: will.topic.to_owned(),
            qos: will.qos,
            retain: will.retain,
            delay: Duration::from_secs(will.properties.number(WILL_DELAY).unwrap_or(0) as u64),
            properties: will.properties.without(WILL_DELAY),
            payload: will.payload.to_vec(),
        })
    }

    pub(crate) fn as_publish(&self) -> Publish<'_> {
        let Self { topic, qos, retain, properties, payload, .. } = self;
        Publish { topic, qos: *qos, id: 0, dup: false, retain: *retain, properties: Properties(properties), payload }
    }
}
