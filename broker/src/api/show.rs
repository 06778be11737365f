//! Messages of any protocol, and their values, in JSON.

use data_encoding::BASE64;
use serde_json::Value;
use weir_view::Field;

use super::model::Timestamp;

pub(super) fn field(value: &Field) -> Value {
    match value {
        Field::Null => Value::Null,
        Field::Bool(flag) => (*flag).into(),
        Field::Integer(number) => (*number).into(),
        Field::Float(number) => (*number).into(),
        Field::Text(text) => text.as_str().into(),
        Field::Binary(bytes) => str::from_utf8(bytes).map_or_else(|_| BASE64.encode(bytes).into(), Value::from),
        Field::Timestamp(time) => Timestamp(*time).to_string().into(),
        Field::List(items) => items.iter().map(field).collect(),
        Field::Map(entries) => entries.iter().map(|(name, value)| (name, field(value))).collect(),
    }
}
