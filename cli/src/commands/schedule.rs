//! `weir schedule`.

use anyhow::Result;
use clap::{Args, Subcommand};
use weir_api::{NewSchedule, Schedule};

use super::envelope::EnvelopeArgs;
use super::{QUEUE, QueueArg};
use crate::output::{TableCell, TableRow, TextReport, none, row};
use crate::{ApiClient, ApiPath, OutputFormat};

#[derive(Subcommand)]
pub enum ScheduleCommand {
    /// List schedules, with their last and next tick
    #[command(visible_alias = "ls")]
    List,
    /// Show a schedule, and the job that it stores
    Show {
        /// Its name
        name: String,
    },
    /// Create a schedule, or replace all that it has
    Set(SetArgs),
    /// Remove a schedule; the jobs that it has stored stay
    #[command(visible_alias = "remove")]
    Delete {
        /// Its name
        name: String,
    },
}

#[derive(Args)]
pub struct SetArgs {
    /// Its name
    name: String,
    /// A cron expression in quotes, such as '0 3 * * *'; a sixth field in front is the second
    cron: String,
    #[arg(help = QUEUE)]
    queue: QueueArg,
    /// The body of each job; empty if left out
    body: Option<String>,
    /// The time zone of the cron expression, such as Europe/Paris; UTC if left out
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    #[command(flatten)]
    envelope: EnvelopeArgs,
}

impl ScheduleCommand {
    pub(super) fn run(self, api: &ApiClient, out: OutputFormat) -> Result<()> {
        let route = ApiPath::to("schedules");
        match self {
            Self::List => {
                let schedules: Vec<Schedule> = api.all(route)?;
                let report = TextReport::list(&schedules, schedule_row, none("schedules", false));
                out.show(&schedules, schedules.iter().map(refusal).fold(report, TextReport::remark))
            }
            Self::Show { name } => {
                let schedule: Schedule = api.get(route.join(name))?;
                out.show(&schedule, details(&schedule))
            }
            Self::Set(SetArgs { name, cron, queue: QueueArg(queue), body, timezone, envelope }) => {
                let (headers, EnvelopeArgs { key, content_type, .. }) = (envelope.headers([])?, envelope);
                let new = NewSchedule { cron, timezone, queue, key, body, content_type, headers: Some(headers) };
                let schedule: Schedule = api.put(route.join(&name), &new)?;
                out.tell(
                    &schedule,
                    format!("Set the schedule {name:?}, whose next tick is {}.", schedule.next_tick.text()),
                )
            }
            Self::Delete { name } => {
                api.delete::<()>(route.join(&name))?;
                out.done(format!("Removed the schedule {name:?}."))
            }
        }
    }
}

fn schedule_row(schedule: &Schedule) -> TableRow {
    row![
        "Schedule" => schedule.name,
        "Cron" => schedule.cron,
        "Time zone" => schedule.timezone,
        "Queue" => schedule.queue,
        "Last tick" => schedule.last_tick,
        "Next tick" => schedule.next_tick,
        "Owner" => schedule.owner,
    ]
}

fn details(schedule: &Schedule) -> TextReport {
    let mut fields = schedule_row(schedule);
    fields.extend(row!["Key" => schedule.key, "Content type" => schedule.content_type]);
    let headers = schedule.headers.iter().map(|(name, value)| row!["Name" => name, "Value" => value]);
    let report = TextReport::fields(fields).remark(refusal(schedule)).section("Headers", headers);
    if schedule.body.is_empty() { report } else { report.quotation("Body", &schedule.body) }
}

fn refusal(schedule: &Schedule) -> Option<String> {
    Some(format!(
        "The job of {:?} is refused, and will be tried again: {}",
        schedule.name,
        schedule.last_error.as_ref()?
    ))
}
