//! MQTT's integers, strings and binary data.

use std::borrow::Cow;

use bytes::BufMut;

use super::{PacketId, ProtocolError, Qos};

/// The longest string or binary value.
pub(crate) const MAX_FIELD_BYTES: usize = u16::MAX as usize;
/// The longest packet whose length a fixed header can state.
pub(crate) const MAX_PACKET_BYTES: usize = (1 << 28) - 1 + 5;

const CUT_SHORT: ProtocolError = ProtocolError::malformed("the packet ends inside a field");

/// What is left to decode of one whole packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn finish(self) -> Result<(), ProtocolError> {
        ProtocolError::malformed("bytes follow the packet's last field").unless(self.is_empty())
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8, ProtocolError> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, ProtocolError> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, ProtocolError> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn varint(&mut self) -> Result<usize, ProtocolError> {
        let (value, width) = varint(self.0)?.ok_or(CUT_SHORT)?;
        self.0 = &self.0[width..];
        Ok(value)
    }

    pub(super) fn packet_id(&mut self) -> Result<PacketId, ProtocolError> {
        let id = self.u16()?;
        ProtocolError::protocol("the packet identifier is 0").when(id == 0)?;
        Ok(id)
    }

    pub(super) fn binary(&mut self) -> Result<&'a [u8], ProtocolError> {
        let len = self.u16()?;
        self.take(len.into())
    }

    pub fn text(&mut self) -> Result<&'a str, ProtocolError> {
        let text = self.utf8()?;
        ProtocolError::malformed("a string has a control character or a non-character").unless(is_legal(text))?;
        Ok(text)
    }

    /// A string for people to read, such as a stack trace, which may have any character but NUL.
    pub(super) fn prose(&mut self) -> Result<&'a str, ProtocolError> {
        let text = self.utf8()?;
        ProtocolError::malformed("a string has a NUL").when(text.contains('\0'))?;
        Ok(text)
    }

    fn utf8(&mut self) -> Result<&'a str, ProtocolError> {
        str::from_utf8(self.binary()?).map_err(|_| ProtocolError::malformed("a string is not UTF-8"))
    }
}

/// The variable byte integer at the start of `input` and its width, once all of it is there.
pub fn varint(input: &[u8]) -> Result<Option<(usize, usize)>, ProtocolError> {
    let mut value = 0;
    for (at, &byte) in input.iter().take(4).enumerate() {
        value |= usize::from(byte & 0x7F) << (7 * at);
        if byte < 0x80 {
            ProtocolError::malformed("a variable byte integer is padded").when(byte == 0 && at > 0)?;
            return Ok(Some((value, at + 1)));
        }
    }
    ProtocolError::malformed("a variable byte integer is over four bytes").when(input.len() >= 4)?;
    Ok(None)
}

pub fn qos(bits: u8) -> Option<Qos> {
    [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce].get(usize::from(bits & 3)).copied()
}

pub(super) fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(buffer: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        buffer.push(value as u8 | 0x80);
        value >>= 7;
    }
    buffer.push(value as u8);
}

/// `bytes` are at most [`MAX_FIELD_BYTES`].
pub fn put_binary(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.put_u16(bytes.len() as u16);
    buffer.extend_from_slice(bytes);
}

/// MQTT forbids NUL, and lets a receiver hang up on these others. Common clients do, so passing one on would let a
/// publisher disconnect its subscribers.
fn is_forbidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE
}

pub(crate) fn is_legal(text: &str) -> bool {
    // No early exit, so that the usual case is vectorised.
    let printable_ascii = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    printable_ascii || !text.contains(is_forbidden)
}

/// The nearest thing to `text` that an MQTT string can hold.
pub(crate) fn legal_text(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_FIELD_BYTES && is_legal(text) {
        return text.into();
    }
    let mut text = text.replace(is_forbidden, "\u{FFFD}");
    text.truncate(text.floor_char_boundary(MAX_FIELD_BYTES));
    text.into()
}

/// Whether text from outside MQTT can serve as a topic name, unchanged.
pub fn is_legal_topic_name(text: &str) -> bool {
    is_topic_name(text) && legal_text(text) == text
}

/// Whether a legal string can be published to.
pub(crate) fn is_topic_name(text: &str) -> bool {
    !text.is_empty() && !text.bytes().any(|byte| matches!(byte, b'+' | b'#'))
}
