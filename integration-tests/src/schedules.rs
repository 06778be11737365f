//! A schedule that ticks every second, and the jobs that it has stored.

use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::Broker;

pub const EVERY_SECOND: &str = "schedules: [{ name: beat, cron: '* * * * * *', queue: ticks }]\n";

/// The tick of each job in a queue of the virtual host `/`, in Unix seconds.
pub fn ticks_in(broker: &Broker, queue: &str) -> Vec<u64> {
    ticks_in_host(broker, "/", queue)
}

/// It is empty if the queue does not exist.
pub fn ticks_in_host(broker: &Broker, virtual_host: &str, queue: &str) -> Vec<u64> {
    let (_, page) = broker.get(&format!("/api/v1/queues/{queue}/messages?limit=1000&vhost={virtual_host}"));
    let page: Value = serde_json::from_str(&page).unwrap();
    let headers = page["items"].as_array().into_iter().flatten().flat_map(|job| job["headers"].as_array().unwrap());
    let ticks = headers.filter(|header| header["name"] == "scheduled-at").map(|it| it["value"].as_str().unwrap());
    ticks.map(|tick| humantime::parse_rfc3339(tick).unwrap().duration_since(UNIX_EPOCH).unwrap().as_secs()).collect()
}

/// Panics if a second has two jobs, or if seconds lack theirs in more places than there were outages.
#[track_caller]
pub fn assert_once_each(ticks: &[u64], outages: usize) {
    assert!(ticks.is_sorted_by(|a, b| a < b), "a tick is repeated: {ticks:?}");
    assert!(ticks.windows(2).filter(|pair| pair[1] > pair[0] + 1).count() <= outages, "a tick is missed: {ticks:?}");
}
