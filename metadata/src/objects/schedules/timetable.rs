//! The times at which a schedule ticks: a cron expression in a time zone.

use croner::parser::{CronParser, FixedTimeRule, Year};
use croner::{Cron, CronError};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use weir_model::{QuotedText, UnixTime};

use crate::scalars::refusal;
use crate::values;

const MAX_CRON_BYTES: usize = 255;
const EXPECTED_CRON: &str = "five fields such as 0 3 * * *, or six with the seconds in front";
/// The start of the year 4960. The search for a tick ends in the year 5000, and every date falls on every weekday in
/// between. So a search from here is short, and needs no clock, to show whether an expression ever matches.
const LATE_START: UnixTime = UnixTime::from_ms(94_355_280_000_000);

values! {
    CronText(CronExpression), CronExpression::parse;
    // The rules are built in, so all nodes agree on them, and a machine needs no tzdata.
    ZoneName(TimeZone), |text| {
        let zone = TimeZone::get(text).ok().filter(|zone| zone.iana_name().is_some());
        zone.ok_or_else(|| refusal(text, "the name of a time zone, such as Europe/Paris or UTC"))
    };
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CronExpression {
    /// With one space between the fields.
    text: String,
    cron: Cron,
}

impl CronExpression {
    fn parse(given: &str) -> Result<Self, String> {
        let text = Vec::from_iter(given.split_whitespace()).join(" ");
        // The parser's errors repeat parts of the text.
        if text.len() > MAX_CRON_BYTES || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(refusal(given, EXPECTED_CRON));
        }
        // A list of times such as `30 2,14` is kept through a change of daylight saving, as a single time is.
        let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        match parser.sloppy_ranges(true).build().parse(&text) {
            Ok(_) if has_overlong_step(&text) => Err(format!(
                "bad cron expression {}: a step is longer than its field, and would restart with it",
                QuotedText::from(given)
            )),
            Ok(cron) => Ok(Self { text, cron }),
            Err(CronError::ComponentError(reason) | CronError::IllegalCharacters(reason)) => {
                Err(format!("bad cron expression {}: {}", QuotedText::from(given), reason.trim_end_matches('.')))
            }
            Err(_) => Err(refusal(given, EXPECTED_CRON)),
        }
    }
}

/// `*/90` in the minutes would tick every hour, and not every 90 minutes.
fn has_overlong_step(text: &str) -> bool {
    // From the day of the week back to the second.
    const FIELD_SIZES: [u32; 6] = [7, 12, 31, 24, 60, 60];
    let step = |part: &str| part.split_once('/')?.1.parse::<u32>().ok();
    text.rsplit(' ').zip(FIELD_SIZES).any(|(field, size)| field.split(',').filter_map(step).any(|step| step > size))
}

/// Its ticks are whole seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Timetable {
    expression: CronExpression,
    zone: TimeZone,
}

impl Timetable {
    pub(super) const DEFAULT_ZONE: &str = "UTC";

    pub(super) fn new(CronText(expression): CronText, zone: Option<ZoneName>) -> Result<Self, String> {
        let timetable = Self { expression, zone: zone.map_or(TimeZone::UTC, |ZoneName(zone)| zone) };
        match timetable.first_after(LATE_START) {
            Some(_) => Ok(timetable),
            None => Err(format!("cron: no time ever matches {}", QuotedText::from(timetable.cron()))),
        }
    }

    pub fn cron(&self) -> &str {
        &self.expression.text
    }

    pub fn time_zone(&self) -> &str {
        self.zone.iana_name().unwrap_or(Self::DEFAULT_ZONE)
    }

    pub fn first_after(&self, time: UnixTime) -> Option<UnixTime> {
        unix_time(self.expression.cron.find_next_occurrence(&self.local(time)?, false).ok()?)
    }

    /// The last tick at or before `time`.
    pub fn last_until(&self, time: UnixTime) -> Option<UnixTime> {
        unix_time(self.expression.cron.find_previous_occurrence(&self.local(time)?, true).ok()?)
    }

    fn local(&self, time: UnixTime) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second((time.as_ms() / 1000).cast_signed()).ok()?;
        Some(second.to_zoned_datetime(self.zone.clone()))
    }
}

fn unix_time(local: ZonedDateTime) -> Option<UnixTime> {
    local.timestamp().as_millisecond().try_into().ok().map(UnixTime::from_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_may_be_as_long_as_its_field_and_no_longer() {
        for text in ["*/60 */60 */24 */31 */12 */7", "*/45 * * * *"] {
            assert_eq!(CronExpression::parse(text).map(drop), Ok(()));
        }
        for text in ["*/90 * * * *", "0 1,*/36 * * *", "*/61 * * * * *", "0 0 * * */14"] {
            assert!(CronExpression::parse(text).unwrap_err().contains("a step is longer"), "{text}");
        }
    }
}
