//! The message of one tick.

use std::time::{Duration, SystemTime};

use weir_core::QueuePublisher;
use weir_metadata::objects::Schedule;
use weir_model::{Content, Limits, PropertyFormat, Refusal, Time, UnixTime, Value};

/// Checks that a broker with these limits can store the schedule's jobs.
pub fn check_job(schedule: &Schedule, limits: &Limits) -> Result<(), Refusal> {
    limits.check_content(content(schedule, &properties(schedule, UnixTime::default())?))
}

/// Adds the job for `tick` to the publisher's batch.
pub(crate) fn push_job(
    schedule: &Schedule,
    tick: UnixTime,
    publisher: &mut QueuePublisher<()>,
    now: Time,
) -> Result<(), Refusal> {
    let options = own_headers(schedule).map(|(name, value)| (name, Value::Text(value)));
    publisher.push(&schedule.address(), content(schedule, &properties(schedule, tick)?), options, (), now);
    Ok(())
}

fn content<'a>(schedule: &'a Schedule, properties: &'a [u8]) -> Content<'a> {
    Content::new(PropertyFormat::Mqtt, properties, schedule.body.as_bytes())
}

fn properties(schedule: &Schedule, tick: UnixTime) -> Result<Vec<u8>, Refusal> {
    let tick = SystemTime::UNIX_EPOCH + Duration::from_millis(tick.as_ms());
    let tick = humantime::format_rfc3339_seconds(tick).to_string();
    let origin = [(Schedule::NAME_HEADER, schedule.name.as_str()), (Schedule::TICK_HEADER, &tick)];
    weir_mqtt::compose_properties(schedule.content_type.as_deref(), None, own_headers(schedule).chain(origin))
}

fn own_headers(schedule: &Schedule) -> impl Iterator<Item = (&str, &str)> {
    schedule.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}
