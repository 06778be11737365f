//! Tables of arguments and headers as JSON.

use data_encoding::BASE64;
use serde_json::{Value, json};
use weir_model::{HeaderValue, UnixTime};

use super::JsonObject;

/// JSON lacks these two types, so such a value is an object with one of these keys.
const BINARY: &str = "$binary";
const TIMESTAMP: &str = "$timestamp_ms";

pub fn from_json(table: &JsonObject) -> Vec<(String, HeaderValue)> {
    table.iter().map(|(name, value)| (name.clone(), header(value))).collect()
}

fn header(json: &Value) -> HeaderValue {
    match json {
        Value::Null => HeaderValue::Null,
        Value::Bool(flag) => HeaderValue::Bool(*flag),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| HeaderValue::Float(number.as_f64().unwrap_or_default()), HeaderValue::Integer),
        Value::String(text) => HeaderValue::Text(text.clone()),
        Value::Array(items) => HeaderValue::List(items.iter().map(header).collect()),
        Value::Object(table) => {
            let binary = || BASE64.decode(table.get(BINARY)?.as_str()?.as_bytes()).ok().map(HeaderValue::Binary);
            let time = || table.get(TIMESTAMP)?.as_u64().map(|ms| HeaderValue::Timestamp(UnixTime::from_ms(ms)));
            binary().or_else(time).filter(|_| table.len() == 1).unwrap_or_else(|| HeaderValue::Map(from_json(table)))
        }
    }
}

pub fn to_json(entries: &[(String, HeaderValue)]) -> JsonObject {
    entries.iter().map(|(name, value)| (name.clone(), header_json(value))).collect()
}

fn header_json(value: &HeaderValue) -> Value {
    match value {
        HeaderValue::Null => Value::Null,
        HeaderValue::Bool(flag) => json!(flag),
        HeaderValue::Integer(number) => json!(number),
        HeaderValue::Float(number) => json!(number),
        HeaderValue::Text(text) => json!(text),
        HeaderValue::Binary(bytes) => json!({ BINARY: BASE64.encode(bytes) }),
        HeaderValue::Timestamp(time) => json!({ TIMESTAMP: time.as_ms() }),
        HeaderValue::List(items) => items.iter().map(header_json).collect(),
        HeaderValue::Map(entries) => to_json(entries).into(),
    }
}

/// A table as options and arguments are read.
pub(crate) fn values(table: &[(String, HeaderValue)]) -> impl Iterator<Item = (&str, weir_model::Value<'_>)> {
    table.iter().map(|(name, value)| (name.as_str(), value.as_value()))
}
