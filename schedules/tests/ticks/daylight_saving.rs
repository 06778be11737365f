//! Changes of daylight saving. In Paris, 2027-03-28 has no hour from 02:00, and 2027-10-31 has it twice. Both changes
//! are at 01:00 UTC.

use std::iter;

use serde_json::json;
use weir_core::Settings;
use weir_model::UnixTime;

use crate::rig::{Rig, at, schedule, text};

/// The times in UTC of the jobs from 23:45 on the day before until 02:45.
fn times_in_paris(cron: &str, (eve, day): (&str, &str), crashes: bool) -> Vec<String> {
    let keys = json!({ "cron": cron, "timezone": "Europe/Paris" });
    let mut rig = Rig::with(&format!("{eve} 23:45:00"), keys, Settings::default());
    for time in ["00:15", "00:45", "01:15", "01:45", "02:45"] {
        rig.run_until(&format!("{day} {time}:00"));
        if crashes {
            rig.crash_until(&format!("{day} {time}:01"));
        }
    }
    rig.times()
}

const SPRING: (&str, &str) = ("2027-03-27", "2027-03-28");
const AUTUMN: (&str, &str) = ("2027-10-30", "2027-10-31");

#[test]
fn a_job_in_the_skipped_hour_runs_at_its_end_and_one_in_the_repeated_hour_once() {
    for (cron, crashes) in [("30 2 * * *", false), ("30 2 * * *", true), ("30 2,14 * * *", false)] {
        assert_eq!(times_in_paris(cron, SPRING, crashes), ["01:00:00"], "{cron}");
        assert_eq!(times_in_paris(cron, AUTUMN, crashes), ["00:30:00"], "{cron}");
    }
}

#[test]
fn an_hourly_job_runs_in_every_real_hour() {
    for change in [SPRING, AUTUMN] {
        assert_eq!(times_in_paris("30 * * * *", change, false), ["00:30:00", "01:30:00", "02:30:00"]);
    }
}

#[test]
fn an_outage_over_a_change_gives_one_job() {
    for ((eve, day), tick) in [(SPRING, "01:00:00"), (AUTUMN, "00:30:00")] {
        let keys = json!({ "cron": "30 2 * * *", "timezone": "Europe/Paris" });
        let mut rig = Rig::with(&format!("{eve} 00:00:00"), keys, Settings::default());
        rig.crash_until(&format!("{day} 01:10:00"));
        rig.run_until(&format!("{day} 02:45:00"));
        assert_eq!(rig.ticks(), [format!("{day} {tick}")]);
    }
}

/// These zones change at midnight, just before it, by half an hour and by two hours.
#[test]
fn a_daily_job_has_one_tick_for_each_day_of_a_year() {
    const HOUR_MS: u64 = 3_600_000;
    for zone in ["America/New_York", "America/Santiago", "America/Nuuk", "Australia/Lord_Howe", "Antarctica/Troll"] {
        for cron in ["0 0", "30 0", "45 1", "0 2", "15 2", "0 3", "30 23"].map(|time| format!("{time} * * *")) {
            let timetable = schedule(json!({ "cron": cron, "timezone": zone })).timetable;
            let first = timetable.first_after(at("2027-01-01 00:00:00"));
            let ticks = Vec::from_iter(iter::successors(first, |&tick| timetable.first_after(tick)).take(366));
            assert_eq!(ticks[365].as_ms() - ticks[0].as_ms(), 365 * 24 * HOUR_MS, "{cron} in {zone}");
            for pair in ticks.windows(2) {
                let (day_ms, place) =
                    (pair[1].as_ms() - pair[0].as_ms(), format!("{cron} in {zone} at {}", text(pair[1])));
                assert!((22 * HOUR_MS..=26 * HOUR_MS).contains(&day_ms), "{place}");
                assert_eq!(timetable.last_until(UnixTime::from_ms(pair[1].as_ms() - 1)), Some(pair[0]), "{place}");
            }
        }
    }
}
