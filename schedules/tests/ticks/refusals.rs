//! Jobs that cannot be stored at their tick.

use serde_json::json;
use weir_core::Settings;
use weir_model::{QueueArguments, QueueSource, Refusal, Value};

use crate::rig::{Rig, at};

/// Its queue takes one job, and has that of 10:01.
fn with_full_queue() -> Rig {
    let mut rig = Rig::new("2027-01-01 10:00:30", "* * * * *");
    let arguments = [
        ("x-max-length", Value::Integer(1)),
        ("x-overflow", Value::Text("reject-publish-dlx")),
        ("x-dead-letter-exchange", Value::Text("failed")),
    ];
    let arguments = QueueArguments::parse(arguments).unwrap();
    rig.engine.declare(&QueueSource::parse("q").unwrap(), Some(&arguments), rig.now).unwrap();
    rig.run_until("2027-01-01 10:04:30");
    rig
}

#[test]
fn the_ticks_that_a_full_queue_refuses_give_one_job_once_it_has_room() {
    for crashes in [false, true] {
        let mut rig = with_full_queue();
        assert_eq!(rig.engine.admin().queue("q").unwrap().report(rig.now).totals.dead_lettered, 0);
        if crashes {
            rig.crash_until("2027-01-01 10:04:31");
        }
        let report = rig.report();
        assert_eq!(report.refusal.unwrap().to_string(), r#"the queue "q" is full"#);
        assert_eq!((rig.times(), report.next_tick), (vec!["10:01:00".to_owned()], Some(at("2027-01-01 10:02:00"))));
        rig.engine.admin().queue("q").unwrap().purge(rig.now);
        rig.run_until("2027-01-01 10:04:40");
        assert_eq!((rig.times(), rig.report().refusal), (vec!["10:04:00".to_owned()], None));
    }
}

#[test]
fn a_refused_job_goes_to_the_schedules_new_queue_at_once() {
    let mut rig = with_full_queue();
    rig.set(json!({ "cron": "* * * * *", "queue": "other" }));
    assert_eq!((rig.jobs_in("other").len(), rig.report().refusal), (1, None));
}

#[test]
fn a_job_waits_for_room_on_the_disk() {
    let mut rig = Rig::new("2027-01-01 10:00:30", "1 10 * * *");
    rig.disk.set_capacity(Some(rig.disk.used_bytes() + (1 << 20)));
    rig.run_until("2027-01-01 10:00:50");
    rig.run_until("2027-01-01 10:02:00");
    assert_eq!((rig.ticks().len(), rig.report().refusal), (0, Some(Refusal::DiskFull)));
    rig.disk.set_capacity(None);
    rig.run_until("2027-01-01 10:02:05");
    rig.run_until("2027-01-01 10:03:00");
    assert_eq!((rig.times(), rig.report().refusal), (vec!["10:01:00".to_owned()], None));
}

#[test]
fn a_job_waits_for_a_queue_that_no_publish_may_create() {
    let mut settings = Settings::default();
    settings.auto_create_queues = false;
    let mut rig = Rig::with("2027-01-01 10:00:30", json!({ "cron": "1 10 * * *" }), settings);
    rig.run_until("2027-01-01 10:02:00");
    assert_eq!(rig.report().refusal, Some(Refusal::NoSuchQueue("q".into())));
    rig.engine.declare(&QueueSource::parse("q").unwrap(), Some(&QueueArguments::default()), rig.now).unwrap();
    rig.run_until("2027-01-01 10:03:00");
    assert_eq!(rig.times(), ["10:01:00"]);
}
