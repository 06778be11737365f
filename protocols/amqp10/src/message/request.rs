//! A message as a request to the management node.

use weir_model::HeaderValue;

use super::read_field;
use super::sections::{LeadingSections, body_sections};
use crate::codec::{Decoded, EncodedValue};

pub(crate) struct Request<'a> {
    pub id: EncodedValue<'a>,
    /// The subject.
    pub method: &'a str,
    /// The `to` address.
    pub path: &'a str,
    pub body: HeaderValue,
}

impl<'a> Request<'a> {
    pub(crate) fn read(payload: &'a [u8], nesting: usize) -> Decoded<Self> {
        let head = LeadingSections::read(payload, |section| section.validate_within(nesting))?;
        let body = body_sections(head.rest).next().transpose()?.map(|(_, value, _)| value).unwrap_or_default();
        body.validate_within(nesting)?;
        let mut given = head.properties.items.flatten();
        let [id, _user_id, to, subject] = std::array::from_fn(|_| given.next().unwrap_or_default());
        let (method, path) = (subject.text()?.unwrap_or_default(), to.text()?.unwrap_or_default());
        Ok(Self { id, method, path, body: read_field(body) })
    }
}
