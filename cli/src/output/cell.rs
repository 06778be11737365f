//! How each kind of value reads in a table.

use std::fmt::{self, Display};
use std::time::SystemTime;

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::Value;
use weir_api::{ClusterRole, DestinationType, MessageState, Mode, Owner, Protocol, ReplicaState, Timestamp};
use weir_model::UnixTime;

pub trait TableCell {
    /// Quantities are aligned on the right.
    const IS_QUANTITY: bool = false;

    fn text(&self) -> String;

    fn titled(&self, title: &'static str) -> TitledCell {
        TitledCell { title, text: self.text(), is_quantity: Self::IS_QUANTITY }
    }
}

#[derive(Clone)]
pub struct TitledCell {
    pub title: &'static str,
    /// Empty if there is no value.
    pub text: String,
    pub is_quantity: bool,
}

/// A [`TableRow`](super::TableRow), from `"Title" => value` pairs.
macro_rules! row {
    ($($title:literal => $value:expr),* $(,)?) => {
        vec![$($crate::output::TableCell::titled(&$value, $title)),*]
    };
}
pub(crate) use row;

/// Implements [`TableCell`] for several types alike.
macro_rules! cells {
    ($($type:ty),* => $text:expr, is_quantity: $is_quantity:literal) => {
        $(impl TableCell for $type {
            const IS_QUANTITY: bool = $is_quantity;

            fn text(&self) -> String {
                $text(self)
            }
        })*
    };
}

cells!(i32, u32, u64, HumanAge, ByteSize => ToString::to_string, is_quantity: true);
cells!(str, String, Timestamp => ToString::to_string, is_quantity: false);
cells!(ClusterRole, DestinationType, Mode, Protocol, ReplicaState, MessageState, Owner => json_text, is_quantity: false);
cells!(Value => json_text, is_quantity: false);

/// A string has no quotes, and null is no value.
fn json_text(value: &impl Serialize) -> String {
    match serde_json::json!(value) {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl TableCell for bool {
    fn text(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

impl TableCell for Vec<String> {
    fn text(&self) -> String {
        self.join(", ")
    }
}

impl<T: TableCell> TableCell for Option<T> {
    const IS_QUANTITY: bool = T::IS_QUANTITY;

    fn text(&self) -> String {
        self.as_ref().map(T::text).unwrap_or_default()
    }
}

impl<T: TableCell + ?Sized> TableCell for &T {
    const IS_QUANTITY: bool = T::IS_QUANTITY;

    fn text(&self) -> String {
        T::text(self)
    }
}

/// Milliseconds, shown in their two largest units.
pub struct HumanAge(pub u64);

impl HumanAge {
    pub fn since(then: Timestamp) -> Self {
        Self(UnixTime::from(SystemTime::now()).as_ms().saturating_sub(then.0.as_ms()))
    }
}

impl Display for HumanAge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 / 1000 {
            0 => write!(f, "{}ms", self.0),
            seconds @ ..60 => write!(f, "{seconds}s"),
            seconds @ ..3600 => write!(f, "{}m{:02}s", seconds / 60, seconds % 60),
            seconds @ ..86_400 => write!(f, "{}h{:02}m", seconds / 3600, seconds / 60 % 60),
            seconds => write!(f, "{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
        }
    }
}

/// "1 message", "2 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_keeps_its_two_largest_units() {
        let ages = [999, 59_999, 60_000, 3_599_000, 3_900_000, 90_000_000].map(|ms| HumanAge(ms).to_string());
        assert_eq!(ages, ["999ms", "59s", "1m00s", "59m59s", "1h05m", "1d01h"]);
    }
}
