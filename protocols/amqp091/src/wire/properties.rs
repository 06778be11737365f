//! A message's properties, on the wire and on disk.

use bytes::BufMut;
use strum::VariantArray;

use super::table::FieldTable;
use super::{Malformed, Reader, put_short, put_sized};

/// The properties of the `basic` class, in the order of their flags and their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

use Property::*;

impl Property {
    fn flag(self) -> u16 {
        0x8000 >> self as u16
    }
}

/// The bytes of each property that is present, without any leading length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Properties<'a> {
    flags: u16,
    values: [&'a [u8]; Property::VARIANTS.len()],
}

impl<'a> Properties<'a> {
    /// Finds each property. It does not look inside the headers: [`FieldTable::check`] does.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let mut properties = Self { flags: reader.u16()?, ..Self::default() };
        if !properties.flags.is_multiple_of(ClusterId.flag()) {
            return Err(Malformed("a content header has unknown property flags"));
        }
        for property in present(properties.flags) {
            properties.values[property as usize] = match property {
                Headers => reader.long()?,
                DeliveryMode | Priority => reader.take(1)?,
                Timestamp => reader.take(8)?,
                _ => reader.short()?,
            };
        }
        reader.finish().map(|()| properties)
    }

    pub(crate) fn get(&self, property: Property) -> Option<&'a [u8]> {
        (self.flags & property.flag() != 0).then(|| self.values[property as usize])
    }

    /// `value` must be of a size that the property can have.
    pub(crate) fn set(&mut self, property: Property, value: &'a [u8]) {
        self.flags |= property.flag();
        self.values[property as usize] = value;
    }

    pub(crate) fn remove(&mut self, property: Property) {
        self.flags &= !property.flag();
    }

    pub(crate) fn headers(&self) -> FieldTable<'a> {
        FieldTable(self.values[Headers as usize])
    }

    /// Appends the flags and the properties.
    pub(crate) fn put(&self, buffer: &mut Vec<u8>) {
        self.put_flagged(self.flags, buffer, |buffer| buffer.put_slice(self.headers().0));
    }

    /// Like [`put`](Self::put), with the entries that `write` appends in place of the headers.
    pub(crate) fn put_with_headers(&self, buffer: &mut Vec<u8>, write: impl FnMut(&mut Vec<u8>)) {
        self.put_flagged(self.flags | Headers.flag(), buffer, write);
    }

    fn put_flagged(&self, flags: u16, buffer: &mut Vec<u8>, mut write_headers: impl FnMut(&mut Vec<u8>)) {
        buffer.put_u16(flags);
        for property in present(flags) {
            let value = self.values[property as usize];
            match property {
                Headers => put_sized(buffer, &mut write_headers),
                DeliveryMode | Priority | Timestamp => buffer.put_slice(value),
                _ => put_short(buffer, value),
            }
        }
    }
}

fn present(mut flags: u16) -> impl Iterator<Item = Property> {
    std::iter::from_fn(move || {
        let property = *Property::VARIANTS.get(flags.leading_zeros() as usize)?;
        flags ^= property.flag();
        Some(property)
    })
}

/// What Weir stores as the properties of an AMQP 0.9.1 message. This is a disk format:
///
/// ```text
/// exchange: short string | routing key: short string | property flags: u16 | properties
/// ```
///
/// Both halves are as the publisher encoded them, so a delivery splices them into its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredProperties<'a> {
    /// The exchange and the routing key.
    pub route: &'a [u8],
    pub routing_key: &'a [u8],
    /// The property flags and the properties.
    pub properties: &'a [u8],
}

impl<'a> StoredProperties<'a> {
    /// Splits bytes that this crate made. Any others give a message with no route and no properties.
    pub(crate) fn open(stored: &'a [u8]) -> Self {
        let mut reader = Reader(stored);
        match reader.spanning(|reader| reader.short().and_then(|_exchange| reader.short())) {
            Ok((routing_key, route)) => Self { route, routing_key, properties: reader.0 },
            Err(_) => Self { route: &[0, 0], routing_key: &[], properties: &[0, 0] },
        }
    }

    pub(crate) fn exchange(self) -> &'a [u8] {
        &self.route[1..=self.route[0].into()]
    }

    pub(crate) fn parse(self) -> Properties<'a> {
        Properties::parse(self.properties).unwrap_or_default()
    }
}
