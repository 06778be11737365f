//! Schedules, each of which stores a job in a queue at the times of a cron expression.

mod timetable;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_model::{
    OptionSpelling, PublishAction, PublishOptions, PublishTarget, QUEUE_PREFIX, QueueName, QuotedText, Time, UnixTime,
    option_name,
};

pub use self::timetable::Timetable;
use self::timetable::{CronText, ZoneName};
use super::{Checked, Object, host_or_default, unless_default_host, without_nulls};
use crate::key::{Key, Kind};
use crate::scalars::text_if;

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_HEADER_BYTES: usize = 4 << 10;
/// These options are about one message. With the same value in every job, they would drop or bunch the ticks.
const OPTIONS_OF_ONE_MESSAGE: [&str; 2] = ["dedup-id", "deliver-at"];

#[derive(Clone, Debug)]
pub struct Schedule {
    pub name: String,
    pub virtual_host: String,
    pub timetable: Timetable,
    pub queue: QueueName,
    /// The routing key of its jobs.
    pub routing_key: Option<String>,
    pub body: String,
    pub content_type: Option<String>,
    pub headers: BTreeMap<String, String>,
}

mod schedule_scalars {
    use weir_model::{QUEUE_PREFIX, QueueName, QueueSource};

    crate::scalars! {
        pub(super),
        label -> String, "text of 1 to 255 bytes, without control characters", |text| {
            super::is_label(text).then(|| text.to_owned())
        };
        queue -> QueueName, "a queue's name of 1 to 255 bytes, without /, + or #, that does not start with $", |text| {
            QueueSource::parse(&format!("{QUEUE_PREFIX}{text}")).ok().map(|it| it.queue).filter(|it| it.as_str() == text)
        };
    }
}

// As options, these tell YAML's null from the text "null".
crate::values! {
    KeyText(String), |text| text_if(!text.is_empty(), text, "a routing key");
    BodyText(String), |text| text_if(text.len() <= MAX_BODY_BYTES, text, "text of at most 16KiB");
    ContentType(String), |text| text_if(is_label(text), text, "text of 1 to 255 bytes, without control characters");
}

fn is_label(text: &str) -> bool {
    (1..=255).contains(&text.len()) && !text.contains(char::is_control)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleSection {
    #[serde(deserialize_with = "schedule_scalars::label")]
    name: String,
    #[serde(default, deserialize_with = "crate::scalars::name")]
    vhost: Option<String>,
    cron: CronText,
    timezone: Option<ZoneName>,
    #[serde(deserialize_with = "schedule_scalars::queue")]
    queue: QueueName,
    key: Option<KeyText>,
    body: Option<BodyText>,
    content_type: Option<ContentType>,
    headers: Option<BTreeMap<String, String>>,
}

impl Checked for Schedule {
    type Section = ScheduleSection;

    fn check(section: ScheduleSection) -> Result<Self, String> {
        let schedule = Self {
            name: section.name,
            virtual_host: host_or_default(section.vhost),
            timetable: Timetable::new(section.cron, section.timezone)?,
            queue: section.queue,
            routing_key: section.key.map(|it| it.0),
            body: section.body.map(|it| it.0).unwrap_or_default(),
            content_type: section.content_type.map(|it| it.0),
            headers: section.headers.unwrap_or_default(),
        };
        check_address(&schedule.address()).map_err(|fault| format!("key: {fault}"))?;
        check_headers(&schedule.headers).map_err(|fault| format!("headers: {fault}"))?;
        Ok(schedule)
    }
}

fn check_address(address: &str) -> Result<(), String> {
    match PublishTarget::parse(address).map_err(|refusal| refusal.to_string())?.action {
        PublishAction::Command(_) => Err(format!("{} is a command", QuotedText::from(address))),
        _ => Ok(()),
    }
}

fn check_headers(headers: &BTreeMap<String, String>) -> Result<(), String> {
    if headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_HEADER_BYTES {
        return Err("the names and values together are over 4KiB".into());
    }
    for (name, value) in headers {
        let fault = match name.as_str() {
            _ if !is_label(name) => "needs a name of 1 to 255 bytes, without control characters",
            _ if value.contains('\0') => "has a NUL in its value",
            Schedule::NAME_HEADER | Schedule::TICK_HEADER => "is set by the schedule itself",
            name if OPTIONS_OF_ONE_MESSAGE.contains(&option_name(name)) => "cannot have the same value at every tick",
            _ => continue,
        };
        return Err(format!("{} {fault}", QuotedText::from(name.as_str())));
    }
    let values = headers.iter().map(|(name, value)| (name.as_str(), weir_model::Value::Text(value)));
    let options = PublishOptions::parse(values, OptionSpelling::Any, Time::default(), UnixTime::default());
    options.map(drop).map_err(|refusal| refusal.to_string())
}

impl Schedule {
    /// The header in which a job has its schedule's name.
    pub const NAME_HEADER: &str = "schedule";
    /// The header in which a job has the time of its tick.
    pub const TICK_HEADER: &str = "scheduled-at";

    /// Where its jobs are published.
    pub fn address(&self) -> String {
        let key = self.routing_key.as_ref().map(|key| format!("/{key}")).unwrap_or_default();
        format!("{QUEUE_PREFIX}{}{key}", self.queue.as_str())
    }
}

impl Object for Schedule {
    fn key(&self) -> Key {
        Key::new(Kind::Schedule, &self.virtual_host, &self.name)
    }

    fn to_json(&self) -> Value {
        let entries = [
            ("name", self.name.as_str().into()),
            ("vhost", unless_default_host(&self.virtual_host)),
            ("cron", self.timetable.cron().into()),
            ("timezone", Some(self.timetable.time_zone()).filter(|&zone| zone != Timetable::DEFAULT_ZONE).into()),
            ("queue", self.queue.as_str().into()),
            ("key", self.routing_key.as_deref().into()),
            ("body", Some(self.body.as_str()).filter(|body| !body.is_empty()).into()),
            ("content_type", self.content_type.as_deref().into()),
            ("headers", json!(Some(&self.headers).filter(|headers| !headers.is_empty()))),
        ];
        without_nulls(entries).into()
    }
}
