//! Schedules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Owner, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub name: String,
    pub vhost: String,
    pub cron: String,
    pub timezone: String,
    pub queue: String,
    pub key: Option<String>,
    pub body: String,
    pub content_type: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The tick of its last job.
    pub last_tick: Option<Timestamp>,
    /// The first tick that has no job yet. It is in the past while the job is refused.
    pub next_tick: Option<Timestamp>,
    /// Why that job is refused. It is tried again, and this is null once it is stored.
    pub last_error: Option<String>,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// Minute, hour, day of the month, month and day of the week. A sixth field in front is the second.
    #[schema(example = "0 3 * * *")]
    pub cron: String,
    /// A name from the IANA database. UTC if left out.
    #[schema(example = "Europe/Paris")]
    pub timezone: Option<String>,
    #[schema(example = "reports")]
    pub queue: String,
    /// The routing key of each job.
    pub key: Option<String>,
    /// Text of at most 16 KiB. Empty if left out.
    pub body: Option<String>,
    pub content_type: Option<String>,
    /// At most 4 KiB. They may hold publisher options, except for `dedup-id` and `deliver-at`.
    pub headers: Option<BTreeMap<String, String>>,
}
