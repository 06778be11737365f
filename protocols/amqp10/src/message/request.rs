//! A message as a request to the management node.

use weir_model::HeaderValue;

use super::read_field;
use crate::codec::descriptor::{PROPERTIES, VALUE};
use crate::codec::{Decoded, EncodedValue, EncodedValues, take_descriptor};

pub(crate) struct Request<'a> {
    pub id: EncodedValue<'a>,
    /// The subject.
    pub method: &'a str,
    /// The `to` address.
    pub path: &'a str,
    pub body: HeaderValue,
}

impl<'a> Request<'a> {
    /// The sections may be in any order, since RabbitMQ's Python client sends an empty body first.
    pub(crate) fn read(mut payload: &'a [u8], nesting: usize) -> Decoded<Self> {
        let (mut properties, mut body) = (EncodedValues::default(), EncodedValue::default());
        while !payload.is_empty() {
            let (kind, value) = (take_descriptor(&mut payload)?, EncodedValue::take(&mut payload)?);
            value.validate_within(nesting)?;
            match kind {
                Some(PROPERTIES) => properties = value.list()?,
                Some(VALUE) => body = value,
                _ => {}
            }
        }
        let mut given = properties.flatten();
        let [id, _user_id, to, subject] = std::array::from_fn(|_| given.next().unwrap_or_default());
        let (method, path) = (subject.text()?.unwrap_or_default(), to.text()?.unwrap_or_default());
        Ok(Self { id, method, path, body: read_field(body) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_may_come_before_the_properties() {
        let request = Request::read(b"\0Sw@\0Ss\xc0\x0c\x04@@\xa1\x02/q\xa1\x03GET", 8).unwrap();
        assert_eq!((request.method, request.path, request.body), ("GET", "/q", HeaderValue::Null));
    }
}
