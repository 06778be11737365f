//! What a publisher can ask for a message: its order and its turn among others, a delay, a name to cancel it by, and
//! that it be stored only once.

use std::borrow::Cow;
use std::time::Duration;

use crate::address::MAX_NAME_BYTES;
use crate::ids::{CancelId, DedupId, FairnessKey, MessageTags};
use crate::notes::MessageMetadata;
use crate::option_names::OptionNames;
use crate::value::NamedOption;
use crate::{Refusal, Time, UnixTime, Value};

const MAX_DELAY: Duration = Duration::from_hours(366 * 24);

/// Which header names count as options. A program written for another broker may use the bare names for other things.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptionSpelling {
    /// A publish to a `$queue/` address takes every option, with or without `x-`.
    Any,
    /// Any other publish takes only names with `x-`, and not `x-delay`.
    Prefixed,
    /// A publish to a delayed-message exchange takes all names with `x-`.
    PrefixedWithDelay,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PublishOptions {
    ordering_key: Option<Box<str>>,
    delay_ends: Option<Time>,
    /// The requested system time, and the broker's time at which the system clock will show it.
    deliver_at: Option<(UnixTime, Time)>,
    arrives_when_due: bool,
    dedup_id: Option<DedupId>,
    pub(crate) tags: MessageTags,
    /// Notes of the further routing keys, as they are stored.
    more_keys: Option<Vec<u8>>,
}

impl PublishOptions {
    pub const NONE: Self = Self {
        ordering_key: None,
        delay_ends: None,
        deliver_at: None,
        arrives_when_due: false,
        dedup_id: None,
        tags: MessageTags::NONE,
        more_keys: None,
    };

    /// Picks out the options from a publisher's properties, and passes over the rest. The system clock shows `system`
    /// now.
    pub fn parse<'a>(
        headers: impl IntoIterator<Item = (&'a str, Value<'a>)>,
        spelling: OptionSpelling,
        now: Time,
        system: UnixTime,
    ) -> Result<Self, Refusal> {
        const NAMES: &[&str] = &["ordering-key", "delay", "deliver-at", "dedup-id", "fairness-key", "cancel-id"];
        let counts = |name: &str| match spelling {
            OptionSpelling::Any => true,
            OptionSpelling::Prefixed => name.starts_with("x-") && name != "x-delay",
            OptionSpelling::PrefixedWithDelay => name.starts_with("x-"),
        };
        let (mut options, mut names) = (Self::NONE, OptionNames::among_headers(NAMES));
        for option in headers.into_iter().filter(|(name, _)| counts(name)).filter_map(|it| names.recognise(it)) {
            match option.name {
                "ordering-key" => options.ordering_key = Some(identifier(option)?.into()),
                "dedup-id" => options.dedup_id = Some(DedupId::of(&identifier(option)?)),
                "fairness-key" => options.tags.fairness_key = Some(FairnessKey::of(&identifier(option)?)),
                "cancel-id" => options.tags.cancel_id = Some(CancelId::of(&identifier(option)?)),
                // RabbitMQ's plug-in negates the header of a message that it has delayed, and clients pass that on.
                "delay"
                    if spelling == OptionSpelling::PrefixedWithDelay
                        && option.milliseconds().is_some_and(i64::is_negative) => {}
                "delay" => options.delay_ends = options.delay_ends.max(delay_end(delay(option)?, now)),
                _ => options.deliver_at = options.deliver_at.max(deliver_at(option, now, system)?),
            }
        }
        // Elsewhere the publisher may never have heard of these options.
        if spelling == OptionSpelling::Any {
            names.check_spelling()?;
        }
        options.arrives_when_due = spelling == OptionSpelling::PrefixedWithDelay && options.not_before().is_some();
        Ok(options)
    }

    /// Has the message remember its `CC` and `BCC` keys, which route it again if it becomes a dead letter.
    #[must_use]
    pub fn with_copies(mut self, cc: &[&str], bcc: &[&str]) -> Self {
        let notes =
            cc.iter().map(|key| MessageMetadata::Cc(key)).chain(bcc.iter().map(|key| MessageMetadata::Bcc(key)));
        notes.for_each(|note| note.put(self.more_keys.get_or_insert_default()));
        self
    }

    /// When the delay is over, if there is one.
    pub fn not_before(&self) -> Option<Time> {
        self.delay_ends.max(self.deliver_at.map(|(_, time)| time))
    }

    pub(crate) fn put_notes(&self, notes: &mut Vec<u8>) {
        self.more_keys.iter().for_each(|keys| notes.extend_from_slice(keys));
        self.ordering_key.iter().for_each(|key| MessageMetadata::OrderingKey(key).put(notes));
        self.not_before().into_iter().for_each(|time| MessageMetadata::NotBefore(time).put(notes));
        if let Some((at, _)) = self.deliver_at {
            MessageMetadata::DeliverAt { at, delay_ends: self.delay_ends.unwrap_or_default() }.put(notes);
        }
        if self.arrives_when_due {
            MessageMetadata::ArrivesWhenDue.put(notes);
        }
        self.dedup_id.iter().for_each(|&id| MessageMetadata::DedupId(id).put(notes));
    }
}

/// When a delay that starts `now` ends, or None for no delay. The clock drops fractions of a millisecond, so one
/// millisecond is added to make sure that nothing is early.
pub fn delay_end(delay: Duration, now: Time) -> Option<Time> {
    (!delay.is_zero()).then(|| now + delay + Duration::from_millis(1))
}

pub(crate) fn delay(option: NamedOption<'_>) -> Result<Duration, Refusal> {
    let delay = option.duration_or_zero().filter(|&delay| delay <= MAX_DELAY);
    delay.ok_or_else(|| option.refuse("a duration such as 30s, or milliseconds, of at most a year"))
}

/// Returns None if the time has already come.
fn deliver_at(option: NamedOption<'_>, now: Time, system: UnixTime) -> Result<Option<(UnixTime, Time)>, Refusal> {
    let time = match (option.value, option.milliseconds()) {
        (Value::Timestamp(time), _) => Some(time),
        (_, Some(ms)) => ms.try_into().ok().map(UnixTime::from_ms),
        _ => option.text().and_then(UnixTime::parse_rfc3339),
    };
    match time.map(|time| (time, Duration::from_millis(time.as_ms().saturating_sub(system.as_ms())))) {
        Some((time, wait)) if wait <= MAX_DELAY => Ok((!wait.is_zero()).then_some((time, now + wait))),
        _ => Err(option.refuse("an RFC 3339 time or Unix milliseconds, at most a year ahead")),
    }
}

/// A number is the same as its digits, so that a key means the same on every protocol.
pub(crate) fn identifier(option: NamedOption<'_>) -> Result<Cow<'_, str>, Refusal> {
    let text = match option.value {
        Value::Integer(number) => Some(number.to_string().into()),
        _ => option.text().filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len())).map(Cow::from),
    };
    text.ok_or_else(|| option.refuse("text of 1 to 255 bytes, or a whole number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time::from_ms(1000);
    const SYSTEM: UnixTime = UnixTime::from_ms(1_700_000_000_000);

    fn due(name: &str, value: Value<'_>, spelling: OptionSpelling) -> Result<Option<u64>, Refusal> {
        let options = PublishOptions::parse([(name, value)], spelling, NOW, SYSTEM)?;
        Ok(options.not_before().map(|due| due.as_ms() - NOW.as_ms()))
    }

    #[test]
    fn every_way_of_saying_when() {
        for (name, value, expected) in [
            ("delay", Value::Text("2s"), Some(2001)),
            ("x-delay", Value::Integer(2000), Some(2001)),
            ("delay", Value::Float(1999.2), Some(2001)),
            ("delay", Value::Text("1999.2"), Some(2001)),
            ("delay", Value::Text("0"), None),
            ("deliver-at", Value::Float(1_700_000_004_999.5), Some(5000)),
            ("deliver-at", Value::Text("1700000005000"), Some(5000)),
            ("deliver-at", Value::Text("2023-11-14T22:13:25Z"), Some(5000)),
            ("deliver-at", Value::Text("2023-11-14T23:13:25.0001+01:00"), Some(5001)),
            ("deliver-at", Value::Timestamp(UnixTime::from_ms(1)), None),
        ] {
            assert_eq!(due(name, value, OptionSpelling::Any), Ok(expected), "{value:?}");
        }
    }

    #[test]
    fn outside_a_queue_address_only_the_prefixed_spelling_counts() {
        let second = Value::Integer(1000);
        assert_eq!(due("delay", Value::Text("nonsense"), OptionSpelling::PrefixedWithDelay), Ok(None));
        assert_eq!(due("x-delay", second, OptionSpelling::Prefixed), Ok(None));
        assert_eq!(due("x-delay", second, OptionSpelling::PrefixedWithDelay), Ok(Some(1001)));
        assert_eq!(due("x-delay", Value::Integer(-1000), OptionSpelling::PrefixedWithDelay), Ok(None));
    }

    #[test]
    fn an_unusable_value_is_refused_by_name() {
        let long = "k".repeat(256);
        for (name, value) in [
            ("delay", Value::Text("2years")),
            ("delay", Value::Integer(-1)),
            ("delay", Value::Float(f64::NAN)),
            ("delay", Value::Float(1e300)),
            ("dedup-id", Value::Float(1.5)),
            ("deliver-at", Value::Text("2023-11-14T22:13:25")),
            ("deliver-at", Value::Text("2100-01-01T00:00:00Z")),
            ("ordering-key", Value::Text("")),
            ("dedup-id", Value::Text(&long)),
            ("fairness-key", Value::Text("")),
            ("cancel-id", Value::Bool(true)),
        ] {
            assert!(
                due(name, value, OptionSpelling::Any).unwrap_err().to_string().starts_with(&format!("bad {name} "))
            );
        }
    }
}
