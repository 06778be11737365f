//! Finds the sections of a message, and decides how it is stored.
//!
//! This is a disk format. A stored message's `properties` and `body` are the publisher's bytes, cut in two:
//!
//! - If the message ends with its only body section, and that holds binary or text, the cut is just before those
//!   bytes. `body` is then what every protocol means by a body, and `properties` ends with the section's start.
//! - Otherwise the cut is before the first body section, and `body` is the encoded body sections and footer.

use std::time::Duration;

use weir_model::{Content, PropertyFormat, Refusal};

use crate::codec::descriptor::{
    APPLICATION_PROPERTIES, DATA, DELIVERY_ANNOTATIONS, FOOTER, HEADER, MESSAGE_ANNOTATIONS, PROPERTIES, SEQUENCE,
    VALUE,
};
use crate::codec::{Decoded, DecodedValue, EncodedValue, EncodedValues, Malformed, take_descriptor};

const OUT_OF_PLACE: Malformed = Malformed("a section is unknown or out of place");

/// The sections before the body. Delivery annotations are for one hop, and are not kept here.
#[derive(Default)]
pub(super) struct LeadingSections<'a> {
    pub header: Header<'a>,
    pub annotations: Section<'a>,
    pub properties: Section<'a>,
    pub application_properties: Section<'a>,
    /// What follows these sections.
    pub rest: &'a [u8],
}

/// The publisher's part of the header, as it was encoded.
#[derive(Default)]
pub(super) struct Header<'a> {
    pub durable: EncodedValue<'a>,
    pub priority: EncodedValue<'a>,
    pub ttl: EncodedValue<'a>,
}

/// A section that is absent has no bytes and no items.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub encoded: &'a [u8],
    pub items: EncodedValues<'a>,
}

impl<'a> LeadingSections<'a> {
    /// Reads a stored message's properties, which were validated when they were published.
    pub(super) fn stored(properties: &'a [u8]) -> Self {
        Self::read(properties, |_| Ok(())).unwrap_or_default()
    }

    fn read(bytes: &'a [u8], check: impl Fn(EncodedValue<'a>) -> Decoded<()>) -> Decoded<Self> {
        let mut head = Self { rest: bytes, ..Self::default() };
        let mut previous = 0;
        while !head.rest.is_empty() {
            let mut after = head.rest;
            let Some(kind @ HEADER..=APPLICATION_PROPERTIES) = take_descriptor(&mut after)? else { break };
            if kind <= previous {
                return Err(OUT_OF_PLACE);
            }
            let value = EncodedValue::take(&mut after)?;
            check(value)?;
            let encoded = &head.rest[..head.rest.len() - after.len()];
            match kind {
                HEADER => head.header = Header::read(value)?,
                DELIVERY_ANNOTATIONS => {}
                MESSAGE_ANNOTATIONS => head.annotations = Section { encoded, items: value.map()? },
                PROPERTIES => head.properties = Section { encoded, items: value.list()? },
                _ => head.application_properties = Section { encoded, items: value.map()? },
            }
            (head.rest, previous) = (after, kind);
        }
        Ok(head)
    }
}

impl<'a> Header<'a> {
    fn read(list: EncodedValue<'a>) -> Decoded<Self> {
        let [durable, priority, ttl] = list.fields()?;
        durable.flag().and(priority.number::<u8>()).and(ttl.number::<u32>())?;
        Ok(Self { durable, priority, ttl })
    }

    pub(super) fn priority(&self) -> Option<u8> {
        self.priority.number().ok().flatten()
    }

    pub(super) fn time_to_live(&self) -> Option<Duration> {
        self.ttl.number().ok().flatten().map(Duration::from_millis)
    }
}

/// A publisher's message, validated.
pub struct PublishedMessage<'a> {
    pub content: Content<'a>,
    pub annotations: EncodedValues<'a>,
    pub application_properties: EncodedValues<'a>,
    properties: EncodedValues<'a>,
}

impl<'a> PublishedMessage<'a> {
    pub fn read(payload: &'a [u8], nesting: usize) -> Decoded<Self> {
        let head = LeadingSections::read(payload, |section| section.validate_within(nesting))?;
        let (properties, body) = payload.split_at(payload.len() - stored_body(head.rest)?.len());
        let mut content = Content::new(PropertyFormat::Amqp10, properties, body);
        (content.time_to_live, content.priority) = (head.header.time_to_live(), head.header.priority().unwrap_or(0));
        let (application_properties, properties) = (head.application_properties.items, head.properties.items);
        Ok(Self { content, annotations: head.annotations.items, application_properties, properties })
    }

    /// Who it says that it is from.
    pub(crate) fn user_id(&self) -> Option<&'a [u8]> {
        match self.properties.clone().flatten().nth(1)?.typed().ok()? {
            DecodedValue::Binary(name) => Some(name),
            DecodedValue::Text(name) => Some(name.as_bytes()),
            _ => None,
        }
    }

    pub(crate) fn subject(&self) -> &'a str {
        self.properties.clone().flatten().nth(3).and_then(|subject| subject.text().ok()?).unwrap_or_default()
    }

    /// The further routing keys in the annotation `x-cc`.
    pub(crate) fn copies(&self) -> Result<Vec<&'a str>, Refusal> {
        let Some((_, keys)) = self.annotations.clone().named().find(|(name, _)| *name == "x-cc") else {
            return Ok(Vec::new());
        };
        let texts = keys.list().ok().and_then(|keys| keys.map(|key| key.ok()?.text().ok()?).collect());
        texts.ok_or(Refusal::Malformed("x-cc must be a list of strings"))
    }

    /// Where the anonymous relay is to send it.
    pub(crate) fn to(&self) -> Result<&'a str, Refusal> {
        let to = self.properties.clone().flatten().nth(2).and_then(|to| to.text().ok()?);
        to.ok_or_else(|| Refusal::BadAddress { address: "".into(), reason: "neither the target nor `to` has one" })
    }
}

/// Checks the body sections and footer, without looking inside structured values, and returns the end to store as
/// the body.
fn stored_body(sections: &[u8]) -> Decoded<&[u8]> {
    let mut previous = None;
    for section in body_sections(sections) {
        let (kind, value, is_last) = section?;
        let in_order = match previous {
            None => true,
            Some(FOOTER) => false,
            Some(previous) => kind == FOOTER || (kind == previous && kind != VALUE),
        };
        match (kind, value.typed()?) {
            _ if !in_order => return Err(OUT_OF_PLACE),
            (DATA | VALUE, DecodedValue::Binary(bytes)) if previous.is_none() && is_last => return Ok(bytes),
            (VALUE, DecodedValue::Text(text)) if is_last => return Ok(text.as_bytes()),
            (DATA, DecodedValue::Binary(_)) | (SEQUENCE, DecodedValue::List(_)) | (VALUE, _) => {}
            (FOOTER, DecodedValue::Map(_) | DecodedValue::Null) => value.validate()?,
            _ => return Err(Malformed("a section has the wrong type")),
        }
        previous = Some(kind);
    }
    Ok(sections)
}

/// Each section's descriptor and value, and whether it is the last. Stop at the first error.
pub(super) fn body_sections(mut rest: &[u8]) -> impl Iterator<Item = Decoded<(u8, EncodedValue<'_>, bool)>> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| match take_descriptor(&mut rest)? {
            Some(kind @ DATA..=FOOTER) => Ok((kind, EncodedValue::take(&mut rest)?, rest.is_empty())),
            _ => Err(OUT_OF_PLACE),
        })
    })
}
