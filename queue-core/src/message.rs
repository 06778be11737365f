//! A message as the core holds it: an envelope around bytes that only adapters understand.

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Offset, QueueName};

/// The protocol whose encoding a message's properties are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Mqtt = 1,
    Amqp091 = 2,
    Amqp10 = 3,
}

impl Format {
    fn from_byte(byte: u8) -> Option<Self> {
        [Self::Mqtt, Self::Amqp091, Self::Amqp10].into_iter().find(|&format| format as u8 == byte)
    }
}

/// What a publisher sent. The adapter has validated `properties`, and chooses their layout, which is stored.
#[derive(Clone, Copy, Debug)]
pub struct Content<'a> {
    pub format: Format,
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// What the broker knows about a message besides its content. Stored: add variants only at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Note {
    DeadLetter(DeadLetter),
}

/// Where a dead letter came from, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    pub queue: QueueName,
    pub group: String,
    pub offset: Offset,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    /// With the client's reason, if it gave one.
    Rejected(Option<String>),
    MaxDeliveries,
}

/// An immutable message in one shared allocation, laid out as it is stored:
///
/// ```text
/// format: u8 | flags: u8 | key length: u16 | notes length: u32 | properties length: u32
/// key | notes | properties | body
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Message(Bytes);

const HEAD_BYTES: usize = 12;
const FLAG_PLAIN: u8 = 1;

impl Message {
    /// Copies `content`, so that the message pins no read buffer. `key` is at most 65,535 bytes, as a topic is.
    pub fn new(key: &str, content: Content<'_>) -> Self {
        Self::build(0, key, &[], content)
    }

    pub(crate) fn plain(content: Content<'_>) -> Self {
        Self::build(FLAG_PLAIN, "", &[], content)
    }

    pub(crate) fn with_note(&self, note: Note) -> Self {
        let mut notes = self.notes();
        notes.push(note);
        let notes = postcard::to_stdvec(&notes).expect("notes are plain data");
        let content = Content { format: self.format(), properties: self.properties(), body: self.body() };
        Self::build(self.0[1], self.key(), &notes, content)
    }

    fn build(flags: u8, key: &str, notes: &[u8], content: Content<'_>) -> Self {
        let parts = [key.as_bytes(), notes, content.properties, content.body];
        let mut bytes = Vec::with_capacity(HEAD_BYTES + parts.iter().map(|part| part.len()).sum::<usize>());
        bytes.extend([content.format as u8, flags]);
        bytes.put_u16_le(key.len().try_into().expect("a key fits a topic"));
        bytes.put_u32_le(notes.len() as u32);
        bytes.put_u32_le(content.properties.len() as u32);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        Self(bytes.into())
    }

    pub fn format(&self) -> Format {
        Format::from_byte(self.0[0]).expect("checked when the message was made")
    }

    /// What filters match; empty if the message has no key.
    pub fn key(&self) -> &str {
        str::from_utf8(&self.0[HEAD_BYTES..self.key_end()]).expect("checked when the message was made")
    }

    /// Whether it was published to a plain queue name, and not to a `$queue/` address.
    pub fn is_plain(&self) -> bool {
        self.0[1] & FLAG_PLAIN != 0
    }

    pub fn properties(&self) -> &[u8] {
        &self.0[self.notes_end()..self.properties_end()]
    }

    pub fn body(&self) -> &[u8] {
        &self.0[self.properties_end()..]
    }

    /// Shares `part`, which must lie within [`properties`](Self::properties) or [`body`](Self::body).
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }

    /// The stored size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn as_stored(&self) -> &[u8] {
        &self.0
    }

    /// A copy in an allocation of its own.
    pub(crate) fn unshared(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    pub(crate) fn dead_letter(&self) -> Option<DeadLetter> {
        self.notes().into_iter().map(|Note::DeadLetter(letter)| letter).next_back()
    }

    fn notes(&self) -> Vec<Note> {
        self.decode_notes().expect("checked when the message was made")
    }

    fn decode_notes(&self) -> Option<Vec<Note>> {
        match &self.0[self.key_end()..self.notes_end()] {
            [] => Some(Vec::new()),
            notes => postcard::from_bytes(notes).ok(),
        }
    }

    fn key_end(&self) -> usize {
        HEAD_BYTES + usize::from(u16::from_le_bytes([self.0[2], self.0[3]]))
    }

    fn notes_end(&self) -> usize {
        self.key_end() + self.length_at(4)
    }

    fn properties_end(&self) -> usize {
        self.notes_end() + self.length_at(8)
    }

    fn length_at(&self, at: usize) -> usize {
        u32::from_le_bytes([self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3]]) as usize
    }
}

/// Checks stored bytes once, so that the accessors cannot fail.
impl TryFrom<Bytes> for Message {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let message = Self(bytes);
        let valid = message.size() >= HEAD_BYTES
            && message.properties_end() <= message.size()
            && Format::from_byte(message.0[0]).is_some()
            && str::from_utf8(&message.0[HEAD_BYTES..message.key_end()]).is_ok()
            && message.decode_notes().is_some();
        if valid { Ok(message) } else { Err("a malformed message") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENT: Content<'_> = Content { format: Format::Amqp10, properties: b"head", body: b"body" };

    #[test]
    fn a_note_leaves_the_content_alone() {
        let queue = QueueName::new("orders").unwrap();
        let letter = DeadLetter { queue, group: "workers".into(), offset: Offset(7), cause: Cause::MaxDeliveries };
        let message = Message::new("eu/fr", CONTENT).with_note(Note::DeadLetter(letter.clone()));
        assert_eq!((message.format(), message.key()), (Format::Amqp10, "eu/fr"));
        assert_eq!((message.properties(), message.body()), (CONTENT.properties, CONTENT.body));
        assert_eq!(message.dead_letter(), Some(letter));
    }

    #[test]
    fn bytes_cut_short_of_the_body_are_no_message() {
        let Message(whole) = Message::new("eu", CONTENT);
        for len in 0..=whole.len() {
            assert_eq!(Message::try_from(whole.slice(..len)).is_ok(), len >= whole.len() - CONTENT.body.len());
        }
    }
}
