//! Setting and removing a schedule, and what its jobs have.

use serde_json::json;
use weir_core::Settings;
use weir_model::HeaderValue;

use crate::rig::{Rig, at};

#[test]
fn a_job_has_what_its_schedule_gives_it_and_options_take_effect() {
    let headers = json!({ "delay": "5m", "tenant": "a" });
    let keys =
        json!({ "cron": "@hourly", "key": "eu/fr", "body": "{}", "content_type": "text/json", "headers": headers });
    let mut rig = Rig::with("2027-01-01 09:59:58", keys, Settings::default());
    rig.run_until("2027-01-01 10:00:01");
    let [job] = &rig.jobs_in("q")[..] else { panic!("{:?}", rig.ticks()) };
    let view = weir_mqtt::read_view(&job.message);
    assert_eq!(
        (job.message.key(), &*view.body, view.content_type.as_deref()),
        ("eu/fr", &b"{}"[..], Some("text/json"))
    );
    assert_eq!((job.stored_at, job.deliver_at), (at("2027-01-01 10:00:00"), Some(at("2027-01-01 10:05:00.001"))));
    for (name, value) in [("tenant", "a"), ("schedule", "s"), ("scheduled-at", "2027-01-01T10:00:00Z")] {
        assert!(view.headers.contains(&(name.into(), HeaderValue::Text(value.into()))), "{:?}", view.headers);
    }
}

#[test]
fn other_times_start_from_now_and_that_survives_a_crash() {
    for keys in [json!({ "cron": "0 9 * * *" }), json!({ "cron": "0 10 * * *", "timezone": "Europe/Paris" })] {
        let mut rig = Rig::new("2027-01-01 08:00:00", "0 10 * * *");
        rig.pause_until("2027-01-01 09:30:00");
        rig.set(keys);
        rig.crash_until("2027-01-01 10:30:00");
        assert_eq!((rig.ticks().len(), rig.report().next_tick), (0, Some(at("2027-01-02 09:00:00"))));
    }
}

#[test]
fn another_body_loses_no_tick() {
    let mut rig = Rig::new("2027-01-01 09:00:00", "0 10 * * *");
    rig.pause_until("2027-01-01 10:00:00.001");
    rig.set(json!({ "cron": "0  10 * * *", "timezone": "utc", "body": "new" }));
    assert_eq!(Vec::from_iter(rig.jobs_in("q").iter().map(|job| job.message.body())), [b"new"]);
}

#[test]
fn a_removed_schedule_leaves_nothing_behind() {
    let mut rig = Rig::new("2027-01-01 10:00:30", "* * * * *");
    rig.run_until("2027-01-01 10:01:30");
    rig.remove();
    assert_eq!((rig.run(), rig.rows(), rig.schedules.reports().len()), (None, 0, 0));
    rig.pause_until("2027-01-01 10:05:30");
    rig.set(json!({ "cron": "* * * * *" }));
    assert_eq!((rig.times(), rig.report().last_tick, rig.rows()), (vec!["10:01:00".to_owned()], None, 1));

    rig.forget();
    rig.crash_until("2027-01-01 10:07:00");
    assert_eq!((rig.ticks().len(), rig.rows()), (1, 0));
}
