//! Schedules in the file and on the command line.

use serde_json::json;
use weir_tests::amqp091::Client;
use weir_tests::mqtt::{MqttClient, property};
use weir_tests::schedules::{EVERY_SECOND, assert_once_each, ticks_in, ticks_in_host};
use weir_tests::{Broker, wait_until};

use crate::runner::{CliRunner, NOT_FOUND, REFUSED, USAGE, assert_row, each, succeeds};
use crate::{file_with, path_of};

#[tokio::test]
async fn workers_of_two_protocols_get_the_job_with_its_origin() {
    let broker = Broker::with_config(
        "schedules: [{ name: beat, cron: '* * * * * *', queue: jobs, key: eu, body: run, headers: { tenant: 7 } }]",
    );
    let mut device = MqttClient::member(&broker, "device", "$queue/jobs/eu", &[("consumer-group", "a")]).await;
    let job = device.next().await;
    assert_eq!(
        (&*job.payload, property(&job, "schedule"), property(&job, "tenant")),
        (&b"run"[..], Some("beat"), Some("7"))
    );
    assert!(humantime::parse_rfc3339(property(&job, "scheduled-at").unwrap()).is_ok());

    let client = Client::connect(&broker).await;
    let job = client.join("$queue/jobs", "b").await.next().await;
    assert_eq!((job.text(), job.header("schedule")), ("run", Some("beat".into())));
}

#[test]
fn a_schedule_of_the_file_outlasts_a_kill_and_follows_reloads() {
    let mut broker = Broker::with_config(EVERY_SECOND);
    wait_until("two ticks", || ticks_in(&broker, "ticks").len() >= 2);
    broker.restart();
    let count = ticks_in(&broker, "ticks").len();
    wait_until("a tick after the restart", || ticks_in(&broker, "ticks").len() > count);

    broker.reload_with(&EVERY_SECOND.replace("queue: ticks", "queue: others"));
    wait_until("a tick in the other queue", || !ticks_in(&broker, "others").is_empty());
    let [first, second] = ["ticks", "others"].map(|queue| ticks_in(&broker, queue));
    assert_once_each(&[first, second].concat(), 1);
    assert_eq!(each(&broker.json("schedule list"), "owner"), json!(["file"]));
    broker.reload_with("");
    assert_eq!(broker.run("schedule list"), "No schedules.\n");
}

#[test]
fn the_command_line_sets_shows_and_deletes_one() {
    let mut broker = Broker::start();
    let options = ["--timezone=asia/kolkata", "-Hdelay=1m", "--key=eu", "--content-type=text/plain"];
    let mut set = broker.command(["schedule", "set", "leap", "0 3 29 2 *", "$queue/reports", "one\ntwo"]);
    assert!(succeeds(set.args(options)).ends_with("-02-28T21:30:00.000Z.\n"));
    broker.restart();
    assert_row(&broker.run("schedule list"), &["leap", "0 3 29 2 *", "Asia/Kolkata", "reports", "-", "api"]);
    let shown = broker.run("schedule show leap");
    [["Key:", "eu"], ["Content type:", "text/plain"], ["delay", "1m"]].iter().for_each(|row| assert_row(&shown, row));
    assert!(shown.ends_with("| one\n| two\n"), "{shown}");

    assert!(broker.fails(REFUSED, "schedule set leap @often reports").contains("cron: expected five fields"));
    broker.fails(USAGE, "schedule set leap @daily reports -H a=1 -H a=2");
    broker.run("schedule delete leap");
    broker.fails(NOT_FOUND, "schedule show leap");
    broker.fails(NOT_FOUND, "schedule delete leap");
}

#[test]
fn a_refused_job_is_reported_until_it_is_stored() {
    let broker =
        Broker::with_config(&format!("queues: [{{ name: ticks, retention: {{ max_messages: 1 }} }}]\n{EVERY_SECOND}"));
    let reason = r#"the queue "ticks" is full"#;
    wait_until("a refusal", || broker.json("schedule show beat")["last_error"] == reason);
    assert!(broker.run("schedule list").contains(reason));
    broker.wait_for_log(r#"a schedule's job is refused, and will be tried again schedule="beat""#);
    wait_until("a finding", || broker.run("status").contains(r#"The schedule "beat" cannot store its job"#));
    broker.run("queue purge ticks --yes");
    broker.wait_for_log("a schedule's job is stored after all");
    wait_until("the job", || ticks_in(&broker, "ticks").len() == 1);
}

#[test]
fn a_schedule_runs_only_while_its_virtual_host_is_there() {
    let mut broker = Broker::with_config("virtual_hosts: [shop]");
    broker.run(["schedule", "set", "beat", "* * * * * *", "ticks", "--vhost", "shop"]);
    assert_eq!(broker.json("schedule list"), json!([]));
    let has_ticked = |broker: &Broker| !broker.json("schedule show beat --vhost shop")["last_tick"].is_null();
    wait_until("a tick", || has_ticked(&broker));
    assert_eq!(
        (each(&broker.json("queue list --vhost shop"), "name"), broker.json("queue list")),
        (json!(["ticks"]), json!([]))
    );

    // Another schedule shows a second that has passed while the host was closed.
    broker.reload_with(EVERY_SECOND);
    wait_until("two ticks", || ticks_in(&broker, "ticks").len() >= 2);
    let while_closed = ticks_in(&broker, "ticks")[1];
    broker.reload_with("virtual_hosts: [shop]");
    wait_until("a tick after the host's return", || has_ticked(&broker));
    assert!(!ticks_in_host(&broker, "shop", "ticks").contains(&while_closed));

    broker.run("vhost delete shop --yes");
    broker.run("vhost add shop");
    assert_eq!(
        [broker.json("schedule list --vhost shop"), broker.json("queue list --vhost shop")],
        [json!([]), json!([])]
    );
}

#[test]
fn a_document_may_not_pass_the_limit_on_schedules() {
    let broker = Broker::start();
    let entries = (0..=10_000).map(|number| format!("- {{ name: s{number}, cron: '@daily', queue: q }}\n"));
    let file = file_with(format!("schedules:\n{}", String::from_iter(entries)));
    assert!(broker.fails(REFUSED, ["apply", path_of(&file)]).contains("the limit of 10000 schedules"));
}
