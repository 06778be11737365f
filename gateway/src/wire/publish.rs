//! A batch of publishes on its way to the leader. It is a series of [`BatchItem`]s, which the leader reads in place.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};
use weir_model::{Content, PropertyFormat, Refusal, Value};
use weir_topics::PublishMode;

use crate::publish_terms::{Address, Publish};

/// Each has one result.
#[derive(Serialize, Deserialize)]
pub(crate) enum BatchItem<'a> {
    Publish(#[serde(borrow)] WirePublish<'a>, PublishKind),
    /// The protocol has refused it. The leader logs and counts that.
    Refused(Refusal),
    /// It only keeps a place among the results.
    Reply,
    /// MQTT's PUBREL.
    Release(u16),
}

impl BatchItem<'_> {
    /// Whether it reads or changes the ids by which a session knows a repeat.
    pub(crate) fn has_id_in_session(&self) -> bool {
        match self {
            Self::Publish(_, PublishKind::InSession { id, dedup_id }) => id.is_some() || dedup_id.is_some(),
            Self::Release(_) => true,
            Self::Publish(..) | Self::Refused(_) | Self::Reply => false,
        }
    }
}

/// Which method the protocol has called.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum PublishKind {
    Plain,
    Tried,
    InSession { id: Option<u16>, dedup_id: Option<u64> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WirePublish<'a> {
    #[serde(borrow)]
    address: Address<'a>,
    format: PropertyFormat,
    #[serde(serialize_with = "as_bytes")]
    properties: &'a [u8],
    #[serde(serialize_with = "as_bytes")]
    body: &'a [u8],
    time_to_live: Option<Duration>,
    priority: u8,
    more_keys: Vec<&'a str>,
    blind_keys: usize,
    mode: PublishMode,
    wants_receipt: bool,
    /// The leader knows no protocol's encoding of them.
    pub headers: Vec<(&'a str, Value<'a>)>,
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> WirePublish<'a> {
    pub(crate) fn new(publish: &Publish<'a>, headers: Vec<(&'a str, Value<'a>)>) -> Self {
        let Publish { address, content, more_keys, blind_keys, mode, wants_receipt } = *publish;
        let Content { format, properties, body, time_to_live, priority, .. } = content;
        let more_keys = more_keys.to_vec();
        Self {
            address,
            format,
            properties,
            body,
            time_to_live,
            priority,
            more_keys,
            blind_keys,
            mode,
            wants_receipt,
            headers,
        }
    }

    pub(crate) fn publish(&self) -> Publish<'_> {
        let Self { address, time_to_live, priority, ref more_keys, blind_keys, mode, wants_receipt, .. } = *self;
        let content = Content { time_to_live, priority, ..Content::new(self.format, self.properties, self.body) };
        Publish { address, content, more_keys, blind_keys: blind_keys.min(more_keys.len()), mode, wants_receipt }
    }
}
