//! A message as the core holds it: an envelope around bytes that only the protocols understand.

mod buffer;
mod metadata;
mod sharing;
mod tags;

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize, Serializer};

pub use self::buffer::MessageBuffer;
use self::sharing::OriginalBytes;
use crate::notes::MessageMetadata;
use crate::{ExchangeRoute, MessageTags, PublishOptions};

/// The protocol whose encoding a message's properties are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, Serialize, Deserialize)]
#[repr(u8)]
#[non_exhaustive]
pub enum PropertyFormat {
    Mqtt = 1,
    Amqp091 = 2,
    Amqp10 = 3,
}

/// What a publisher sent. The protocol has validated `properties`, and chooses their layout, which is stored.
#[derive(Clone, Copy, Debug)]
pub struct Content<'a> {
    pub format: PropertyFormat,
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// How long the message may wait in a classic queue.
    pub time_to_live: Option<Duration>,
    /// The priority in a queue with `x-max-priority`. Higher goes first.
    pub priority: u8,
    /// Bytes that the protocol attaches for its own use, and reads back from [`Message::label`].
    pub label: &'a [u8],
    /// `QueuePublisher::push` reads these from the headers itself.
    pub options: &'a PublishOptions,
}

impl<'a> Content<'a> {
    pub const fn new(format: PropertyFormat, properties: &'a [u8], body: &'a [u8]) -> Self {
        Self { format, properties, body, time_to_live: None, priority: 0, label: &[], options: &PublishOptions::NONE }
    }

    #[must_use]
    pub fn with_options(self, options: &'a PublishOptions) -> Self {
        Self { options, ..self }
    }

    /// Most messages have no notes, so this avoids the cost of a chain of iterators.
    fn envelope(&self) -> Envelope {
        let mut notes = Vec::new();
        if let Some(ttl) = self.time_to_live {
            MessageMetadata::TimeToLive { ms: ttl.as_millis().try_into().unwrap_or(u64::MAX) }.put(&mut notes);
        }
        if self.priority > 0 {
            MessageMetadata::Priority(self.priority).put(&mut notes);
        }
        if !self.label.is_empty() {
            MessageMetadata::Label(self.label).put(&mut notes);
        }
        self.options.put_notes(&mut notes);
        Envelope { flags: 0, tags: self.options.tags, notes }
    }
}

/// What a head has besides the key and the lengths.
struct Envelope {
    flags: u8,
    tags: MessageTags,
    /// As they are stored.
    notes: Vec<u8>,
}

impl Envelope {
    fn len(&self) -> usize {
        tags::len(self.tags.flags()) + self.notes.len()
    }
}

/// An immutable message, laid out as it is stored:
///
/// ```text
/// head:    format: u8 | flags: u8 | key length: u16 | length of tags and notes: u32 | properties length: u32
///          | key | tags | notes
/// payload: properties | body
/// ```
///
/// The copies of one publish can be [shared](Self::into_shared): each has its own head, and all have one payload.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Message {
    /// The head. The payload follows it, unless the message is shared and its head differs from the original's.
    bytes: Bytes,
    /// The message that has the payload, if this one is shared. It is not shared itself.
    original: Option<Arc<Message>>,
}

/// The fields before the key.
const FIELD_BYTES: usize = 12;
const FLAG_PLAIN: u8 = 1;
const FLAG_KEPT: u8 = 2;
const FLAG_FAIRNESS_KEY: u8 = 4;
const FLAG_CANCEL_ID: u8 = 8;

impl Message {
    /// Copies `content`, so that the message pins no read buffer. `key` is at most 65,535 bytes, as a topic is.
    pub fn new(key: &str, content: Content<'_>) -> Self {
        Self::build(key, &content.envelope(), content)
    }

    /// A message that comes through an exchange. Its routing key, of at most 255 bytes, gives it its key.
    pub fn routed(route: ExchangeRoute<'_>, content: Content<'_>) -> Self {
        let mut envelope = content.envelope();
        MessageMetadata::Route(route).put(&mut envelope.notes);
        Self::build(&route.key(), &envelope, content)
    }

    pub fn plain(content: Content<'_>) -> Self {
        Self::build("", &Envelope { flags: FLAG_PLAIN, ..content.envelope() }, content)
    }

    /// The same content and fairness key, under another key and notes. A cancel id names only the original.
    pub fn with_notes<'a>(&self, key: &str, notes: impl Iterator<Item = MessageMetadata<'a>>) -> Self {
        self.rebuilt(0, key, notes)
    }

    /// A copy of this dead letter to keep in its source queue. `taken` names the receivers that already have it.
    pub fn kept<'a>(&'a self, taken: impl Iterator<Item = &'a str>) -> Self {
        self.rebuilt(FLAG_KEPT, self.key(), self.notes().chain(taken.map(MessageMetadata::TakenBy)))
    }

    pub fn is_kept(&self) -> bool {
        self.bytes[1] & FLAG_KEPT != 0
    }

    fn rebuilt<'a>(&self, flags: u8, key: &str, notes: impl Iterator<Item = MessageMetadata<'a>>) -> Self {
        let mut stored = Vec::new();
        notes.for_each(|note| note.put(&mut stored));
        let tags = MessageTags { cancel_id: None, ..self.tags() };
        self.with_head(key, &Envelope { flags: self.bytes[1] & FLAG_PLAIN | flags, tags, notes: stored })
    }

    fn with_head(&self, key: &str, envelope: &Envelope) -> Self {
        let content = Content::new(self.format(), self.properties(), self.body());
        if self.original.is_none() {
            return Self::build(key, envelope, content);
        }
        let mut head = Vec::new();
        Self::put_head(key, envelope, content, &mut head);
        self.sharing_under(&head)
    }

    fn build(key: &str, envelope: &Envelope, content: Content<'_>) -> Self {
        let mut bytes = Vec::with_capacity(Self::size_of(key, envelope.len(), content));
        Self::put(key, envelope, content, &mut bytes);
        Self { bytes: bytes.into(), original: None }
    }

    fn size_of(key: &str, envelope_bytes: usize, content: Content<'_>) -> usize {
        FIELD_BYTES + key.len() + envelope_bytes + content.properties.len() + content.body.len()
    }

    #[inline]
    fn put(key: &str, envelope: &Envelope, content: Content<'_>, bytes: &mut Vec<u8>) {
        Self::put_head(key, envelope, content, bytes);
        bytes.extend_from_slice(content.properties);
        bytes.extend_from_slice(content.body);
    }

    #[inline]
    fn put_head(key: &str, envelope: &Envelope, content: Content<'_>, bytes: &mut Vec<u8>) {
        bytes.extend([content.format as u8, envelope.flags | envelope.tags.flags()]);
        bytes.put_u16_le(key.len().try_into().expect("a key fits a topic"));
        bytes.put_u32_le(envelope.len() as u32);
        bytes.put_u32_le(content.properties.len() as u32);
        bytes.extend_from_slice(key.as_bytes());
        envelope.tags.put(bytes);
        bytes.extend_from_slice(&envelope.notes);
    }

    pub fn format(&self) -> PropertyFormat {
        PropertyFormat::from_repr(self.bytes[0]).expect("checked when the message was made")
    }

    /// What filters match; empty if the message has no key.
    pub fn key(&self) -> &str {
        str::from_utf8(&self.bytes[FIELD_BYTES..self.key_end()]).expect("checked when the message was made")
    }

    /// Whether it was published to a plain queue name, and not to a `$queue/` address.
    pub fn is_plain(&self) -> bool {
        self.bytes[1] & FLAG_PLAIN != 0
    }

    pub fn properties(&self) -> &[u8] {
        let whole = self.with_payload();
        &whole.bytes[whole.notes_end()..whole.properties_end()]
    }

    pub fn body(&self) -> &[u8] {
        let whole = self.with_payload();
        &whole.bytes[whole.properties_end()..]
    }

    /// Shares `part`, which must lie within [`properties`](Self::properties) or [`body`](Self::body).
    pub fn share(&self, part: &[u8]) -> Bytes {
        match &self.original {
            None => self.bytes.slice_ref(part),
            Some(original) => Bytes::from_owner(OriginalBytes(original.clone())).slice_ref(part),
        }
    }

    /// The size in bytes, with the payload whether or not that is shared.
    pub fn size(&self) -> usize {
        if self.original.is_some() { self.notes_end() + self.payload().len() } else { self.bytes.len() }
    }

    /// The first part of the stored form.
    pub fn head(&self) -> &[u8] {
        &self.bytes[..self.notes_end()]
    }

    /// The rest of the stored form.
    pub fn payload(&self) -> &[u8] {
        let whole = self.with_payload();
        &whole.bytes[whole.notes_end()..]
    }

    /// A copy that keeps no larger buffer in memory, such as a block that it was read from.
    pub fn detached(&self) -> Self {
        match self.original {
            Some(_) => self.clone(),
            None => Self { bytes: Bytes::copy_from_slice(&self.bytes), original: None },
        }
    }

    fn with_payload(&self) -> &Self {
        self.original.as_deref().unwrap_or(self)
    }

    /// Whether the head is whole and well formed.
    fn has_valid_head(&self) -> bool {
        self.bytes.len() >= FIELD_BYTES
            && (self.tags_end()..=self.bytes.len()).contains(&self.notes_end())
            && PropertyFormat::from_repr(self.bytes[0]).is_some()
            && str::from_utf8(&self.bytes[FIELD_BYTES..self.key_end()]).is_ok()
            && self.decode_notes().all(|note| note.is_ok())
    }

    /// The content that the message was made from, without the publisher's options.
    pub fn content(&self) -> Content<'_> {
        let content = Content::new(self.format(), self.properties(), self.body());
        Content { time_to_live: self.time_to_live(), priority: self.priority(), label: self.label(), ..content }
    }

    #[inline]
    pub fn tags(&self) -> MessageTags {
        MessageTags::read(self.bytes[1], &self.bytes[self.key_end()..])
    }

    /// Most messages have no notes, which lets the caller skip all lookups in them.
    pub fn has_notes(&self) -> bool {
        self.length_at(4) > tags::len(self.bytes[1])
    }

    pub fn notes(&self) -> impl Iterator<Item = MessageMetadata<'_>> {
        self.decode_notes().map(|note| note.expect("checked when the message was made"))
    }

    fn decode_notes(&self) -> impl Iterator<Item = postcard::Result<MessageMetadata<'_>>> {
        let mut rest = if self.has_notes() { &self.bytes[self.tags_end()..self.notes_end()] } else { &[] };
        iter::from_fn(move || {
            (!rest.is_empty()).then(|| {
                let note;
                (note, rest) = postcard::take_from_bytes(rest)?;
                Ok(note)
            })
        })
    }

    fn key_end(&self) -> usize {
        FIELD_BYTES + usize::from(u16::from_le_bytes(self.head_field(2)))
    }

    fn tags_end(&self) -> usize {
        self.key_end() + tags::len(self.bytes[1])
    }

    fn notes_end(&self) -> usize {
        self.key_end() + self.length_at(4)
    }

    fn properties_end(&self) -> usize {
        self.notes_end() + self.length_at(8)
    }

    fn length_at(&self, at: usize) -> usize {
        u32::from_le_bytes(self.head_field(at)) as usize
    }

    fn head_field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.bytes[..FIELD_BYTES][at..].first_chunk().expect("a field is within the head")
    }
}

/// Checks stored bytes once, so that the accessors cannot fail.
impl TryFrom<Bytes> for Message {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let message = Self { bytes, original: None };
        let valid = message.has_valid_head() && message.properties_end() <= message.size();
        if valid { Ok(message) } else { Err("a malformed message") }
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.own_head() {
            None => serializer.serialize_bytes(&self.bytes),
            Some(head) => serializer.serialize_bytes(&[head, self.payload()].concat()),
        }
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.head() == other.head() && self.payload() == other.payload()
    }
}

impl Eq for Message {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CancelId, FairnessKey};

    const CONTENT: Content<'_> = Content::new(PropertyFormat::Amqp10, b"head", b"body");

    #[test]
    fn notes_leave_the_content_alone() {
        let route = ExchangeRoute { exchange: "logs", routing_key: "eu.fr.50%+#" };
        let content = Content { time_to_live: Some(Duration::from_secs(1)), priority: 3, label: b"mine", ..CONTENT };
        let message = Message::routed(route, content);
        assert_eq!((message.key(), message.route()), ("eu/fr/50%25%2B%23", Some(route)));
        assert_eq!(format!("{:?}", message.content()), format!("{content:?}"));
    }

    fn tagged(tags: MessageTags, priority: u8) -> Message {
        let mut options = PublishOptions::NONE;
        options.tags = tags;
        Message::new("eu", Content { priority, ..CONTENT.with_options(&options) })
    }

    #[test]
    fn tags_are_no_notes_and_a_copy_with_other_notes_keeps_only_the_fairness_key() {
        for fairness_key in [None, Some(FairnessKey::of("a"))] {
            for (cancel_id, priority) in
                [(None, 0), (None, 1), (Some(CancelId::of("b")), 0), (Some(CancelId::of("b")), 1)]
            {
                let message = tagged(MessageTags { fairness_key, cancel_id }, priority);
                assert_eq!(message.tags(), MessageTags { fairness_key, cancel_id });
                assert_eq!((message.has_notes(), message.priority()), (priority > 0, priority));
                let copy = message.with_notes("eu", message.notes());
                assert_eq!(copy, tagged(MessageTags { fairness_key, cancel_id: None }, priority));
            }
        }
    }

    #[test]
    fn a_flag_without_its_tag_makes_no_message() {
        let mut bytes = Message::new("eu", CONTENT).bytes.to_vec();
        bytes[1] |= FLAG_CANCEL_ID;
        assert!(Message::try_from(Bytes::from(bytes)).is_err());
    }

    #[test]
    fn bytes_cut_short_of_the_body_are_no_message() {
        let whole = tagged(MessageTags { fairness_key: Some(FairnessKey::of("a")), cancel_id: None }, 1).bytes;
        for len in 0..=whole.len() {
            assert_eq!(Message::try_from(whole.slice(..len)).is_ok(), len >= whole.len() - CONTENT.body.len());
        }
    }
}
