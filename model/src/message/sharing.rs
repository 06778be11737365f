//! Copies of one publish that have a single payload between them, in memory and in storage.

use std::ptr;
use std::sync::Arc;

use bytes::Bytes;

use super::{Content, Message};

/// Keeps an original alive for as long as its bytes are in use, since storage finds a payload in memory through it.
pub(super) struct OriginalBytes(pub Arc<Message>);

impl AsRef<[u8]> for OriginalBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Message {
    /// Makes the message shared. Its clones, and the messages that are derived from it, then have one
    /// [original](Self::original), which is stored once for all of them.
    #[must_use]
    pub fn into_shared(self) -> Self {
        match self.original {
            Some(_) => self,
            None => Self { bytes: self.bytes.clone(), original: Some(Arc::new(self)) },
        }
    }

    /// A shared message from its stored parts, or None if the head does not fit the original.
    pub fn from_original(original: Arc<Self>, own_head: Option<Bytes>) -> Option<Self> {
        let Some(bytes) = own_head else {
            return Some(Self { bytes: original.bytes.clone(), original: Some(original) });
        };
        let message = Self { bytes, original: Some(original) };
        let fits = message.has_valid_head()
            && message.notes_end() == message.bytes.len()
            && message.has_layout_of(message.with_payload());
        fits.then_some(message)
    }

    /// The message that has the payload, if this one is shared. Its address identifies the payload.
    pub fn original(&self) -> Option<&Arc<Self>> {
        self.original.as_ref()
    }

    /// The head of a shared message, if it is not the original's.
    pub fn own_head(&self) -> Option<&Bytes> {
        self.original.as_ref().filter(|original| original.bytes.as_ptr() != self.bytes.as_ptr()).map(|_| &self.bytes)
    }

    /// As [`Message::new`], with this message's properties and body in place of those of `content`. They are not
    /// copied if this message is shared.
    pub fn with_envelope(&self, key: &str, content: Content<'_>) -> Self {
        self.with_head(key, &content.envelope())
    }

    /// Whether both messages have the same properties and body. This is quick if they are at the same address.
    pub fn has_payload_of(&self, other: &Self) -> bool {
        self.has_layout_of(other) && (ptr::eq(self.payload(), other.payload()) || self.payload() == other.payload())
    }

    /// A message that equals `other` and shares this one's original. The two must [have one
    /// payload](Self::has_payload_of), and this one must be shared.
    pub fn sharing_as(&self, other: &Self) -> Self {
        self.sharing_under(other.head())
    }

    pub(super) fn sharing_under(&self, head: &[u8]) -> Self {
        let known = [self.with_payload(), self].into_iter().find(|known| known.head() == head);
        let bytes = known.map_or_else(|| Bytes::copy_from_slice(head), |known| known.bytes.clone());
        Self { bytes, original: self.original.clone() }
    }

    fn has_layout_of(&self, other: &Self) -> bool {
        (self.format(), self.length_at(8)) == (other.format(), other.length_at(8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PropertyFormat;

    const CONTENT: Content<'_> = Content::new(PropertyFormat::Mqtt, b"properties", b"body");
    const LABELLED: Content<'_> = Content { label: b"mine", ..CONTENT };

    #[test]
    fn a_derived_message_has_the_same_payload_and_equals_a_copy() {
        let shared = Message::new("a", CONTENT).into_shared();
        let (derived, copy) = (shared.with_envelope("b/c", LABELLED), Message::new("b/c", LABELLED));
        assert!(ptr::eq(derived.body(), shared.body()));
        assert_eq!((&derived, derived.size(), derived.label()), (&copy, copy.size(), copy.label()));
        assert_eq!(postcard::to_stdvec(&derived), postcard::to_stdvec(&copy));
        assert_eq!(derived.with_envelope("a", CONTENT).own_head(), None);
    }

    #[test]
    fn a_stored_head_must_fit_its_original() {
        let original = Arc::new(Message::new("a", CONTENT));
        let fits = |head: &[u8]| Message::from_original(original.clone(), Some(head.to_vec().into())).is_some();
        let head = Message::new("b", LABELLED).head().to_vec();
        assert!(fits(&head));
        assert!((0..head.len()).all(|len| !fits(&head[..len])));
        assert!(!fits(Message::new("b", Content { properties: b"other", ..CONTENT }).head()));
    }
}
