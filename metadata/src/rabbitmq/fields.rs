//! Reads the keys of a JSON object as leniently as RabbitMQ does.

use serde_json::Value;

use crate::objects::JsonObject;

/// A key that is null counts as missing. An error names the key, and never quotes its value.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a JsonObject);

impl<'a> Fields<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn text(self, key: &str) -> Result<Option<&'a str>, String> {
        self.get(key).map(|value| value.as_str().ok_or_else(|| format!("{key} must be a string"))).transpose()
    }

    pub fn required(self, key: &str) -> Result<&'a str, String> {
        self.text(key)?.ok_or_else(|| format!("{key} is missing"))
    }

    /// `rabbitmqadmin` sends flags and numbers as strings.
    pub fn flag(self, key: &str) -> Result<bool, String> {
        let read = |value: &Value| value.as_bool().or_else(|| value.as_str()?.parse().ok());
        self.get(key).map_or(Some(false), read).ok_or_else(|| format!("{key} must be true or false"))
    }

    pub fn number(self, key: &str) -> Result<Option<i64>, String> {
        let read = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        self.get(key).map(|value| read(value).ok_or_else(|| format!("{key} must be a whole number"))).transpose()
    }

    /// Erlang writes an empty table as an empty list.
    pub fn table(self, key: &str) -> Result<JsonObject, String> {
        match self.get(key) {
            Some(Value::Object(table)) => Ok(table.clone()),
            Some(Value::Array(items)) if items.is_empty() => Ok(JsonObject::new()),
            None => Ok(JsonObject::new()),
            Some(_) => Err(format!("{key} must be an object")),
        }
    }

    /// A list, or as RabbitMQ 3 has it, one string with commas.
    pub fn tags(self) -> Result<Option<Vec<String>>, String> {
        let tags: Option<Vec<_>> = match self.get("tags") {
            None => return Ok(None),
            Some(Value::Array(items)) => items.iter().map(Value::as_str).collect(),
            Some(other) => other.as_str().map(|text| text.split(',').collect()),
        };
        let tags = tags.ok_or("tags must be a list of strings")?.into_iter().map(str::trim);
        Ok(Some(tags.filter(|tag| !tag.is_empty()).map(str::to_owned).collect()))
    }
}
