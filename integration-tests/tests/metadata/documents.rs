//! `weir export` and `weir apply`.

use serde_json::json;
use weir_tests::Broker;
use weir_tests::amqp091::{Client, table};

use crate::runner::{CliRunner, NOT_CONFIRMED, REFUSED, each};
use crate::{file_with, path_of};

/// Something of every kind, with names that YAML would read as numbers and flags.
const EVERYTHING: &str = r#"
allow_anonymous: true
anonymous: { admin: full }
roles: [{ name: device, client_ids: ["{user}-*"], permissions: [{ allow: [publish, consume], topics: ["d/{user}/#"] }] }]
users:
  - { name: "007", roles: [device, monitor], disabled: true, virtual_hosts: [] }
  - { name: ann, admin: full, password_hash: "$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAA" }
virtual_hosts: ["1.10"]
queue_manager: { retention: { max_age: 7d }, auto_create_queues: true, default_prefetch: 7 }
mqtt: { session_backlog: { max_bytes: 1GiB, overflow: refuse } }
policies: [{ name: "true", vhost: "1.10", pattern: "*", priority: -1, settings: { message_ttl: none, alternate_exchange: x } }]
queues:
  - { name: log, type: stream, topics: [a/#], retention: {} }
  - { name: log, vhost: "1.10", auto_delete: true, arguments: { x-max-length: 5, x-dead-letter-exchange: "7" } }
exchanges: [{ name: "null", vhost: "1.10", type: headers, delayed: true, alternate: amq.direct }]
bindings:
  - { vhost: "1.10", source: "null", destination: log, arguments: { a: 1, b: "1", c: 1.5, d: { $binary: /w== }, name: [x] } }
schedules:
  - { name: "1", vhost: "1.10", cron: "0 3 29 2 *", timezone: Europe/Paris, queue: "2", key: "3", body: "null", content_type: null, headers: { n: 1.10 } }
"#;

#[tokio::test]
async fn an_export_applied_to_an_empty_broker_exports_the_same() {
    let source = Broker::with_config(EVERYTHING);
    let arguments = table(&[("x-queue-type", "quorum"), ("x-max-age", "90D"), ("x-overflow", "reject-publish-dlx")]);
    let open = Broker::start();
    let client = Client::connect(&open).await;
    client.declare_with("declared", arguments.clone()).await;
    client.declare_exchange("transient", "fanout", false).await;
    client.bind("declared", "amq.topic", "a.#").await;
    source.run_with_input("apply -", open.run("export"));
    source.run("queue set log max_delivery_count=2");
    let export = source.run("export");
    assert!(export.contains("x-queue-type: quorum") && !export.contains("transient"), "{export}");
    assert_eq!(source.run_with_input("apply - --dry-run", &export), "Nothing differs.\n");

    let saved_on_windows = format!("\u{feff}{}", export.replace('\n', "\r\n"));
    for document in [export.clone(), source.run("export --json"), saved_on_windows] {
        let mut target = Broker::start();
        target.run_with_input("apply -", document);
        assert_eq!(target.run("export"), export);
        target.restart();
        assert_eq!(target.run("export"), export);
    }
    assert_eq!(Broker::with_config(&export).run("export"), export);

    // A client that declares the queue as before finds it the same.
    let target = Broker::start();
    target.run_with_input("apply -", open.run("export"));
    Client::connect(&target).await.declare_with("declared", arguments).await;
}

#[test]
fn a_bad_document_changes_nothing_and_the_error_names_its_place() {
    let broker = Broker::with_config("queues: [{ name: listed, max_delivery_count: 3 }]\nlimits: { max_queues: 3 }");
    broker.run("queue create log --type stream");
    broker.run("exchange create events");
    let before = broker.run("export");
    for (fault, expected) in [
        ("queues:\n- name: a\n- name: b\n  message_ttl: 5", "line 6: queues[1].message_ttl: expected a duration"),
        ("queues: [{ name: a }, { name: log, type: classic }]", r#"queues[1]: the queue "log" is a stream"#),
        (
            "queues: [{ name: listed, max_delivery_count: 4 }]",
            "queues[0]: the configuration file sets max_delivery_count",
        ),
        ("queues: [{ name: a }, { name: b }]", "queues"),
        ("exchanges: [{ name: new }, { name: events, type: topic }]", r#"exchanges[1]: the exchange "events" exists"#),
        ("bindings: [{ source: events, destination: nowhere }]", r#"bindings[0]: no queue "nowhere""#),
        ("users: [{ name: a, admin: full, roles: [b] }]", r#"users[0]: no role "b""#),
        ("users: [{ name: a }]", "no user who may administer"),
        ("schedules: [{ name: a, cron: 0 3, queue: a }]", "line 3: schedules[0].cron: expected five fields"),
        ("schedules: [{ name: a, cron: 0 3 31 4 *, queue: a }]", "line 3: schedules[0]: cron: no time ever"),
        ("schedules: [{ name: a, vhost: b, cron: 0 3 * * *, queue: a }]", r#"schedules[0]: no virtual host "b""#),
        ("user: []", "line 3: unknown field `user`"),
        ("\tqueues: []", "line 3: found a tab"),
    ] {
        let file = file_with(format!(
            "virtual_hosts: [new]\npolicies: [{{ name: p, pattern: p, settings: {{ expires: 1h }} }}]\n{fault}"
        ));
        let error = broker.fails(REFUSED, ["apply", path_of(&file)]);
        assert!(error.contains(expected) && error.contains(path_of(&file)), "{fault}: {error}");
        assert_eq!(broker.run("export"), before);
    }
}

#[test]
fn a_dry_run_shows_the_difference_and_pruning_removes_the_rest() {
    let broker = Broker::start();
    broker.run("queue create kept retention.max_age=7d");
    broker.fill("kept.dlq", 1);
    broker.fill("extra", 4);
    broker.run("policy set old * max_priority=3");
    broker.run(["schedule", "set", "leap", "0 0 29 2 *", "kept"]);
    let before = broker.run("export");
    let file =
        file_with("log: { level: warn }\nvirtual_hosts: [shop]\nqueues: [{ name: kept, retention: { max_age: 1d } }]");
    let difference = broker.run(["apply", path_of(&file), "--dry-run", "--prune"]);
    let expected = r#"+ virtual host "shop"
- policy "old"
- queue "extra"
~ queue "kept"
    retention.max_age: 7d -> 1d
- schedule "leap"
This would add 1, change 1 and remove 3, and drop 4 messages.
"#;
    assert!(difference.starts_with(expected) && difference.ends_with("own file: log\n"), "{difference}");
    broker.fails(NOT_CONFIRMED, ["apply", path_of(&file), "--prune"]);
    broker.fails(REFUSED, ["apply", path_of(&file_with("")), "--prune", "--yes"]);
    assert_eq!(broker.run("export"), before);

    broker.run(["apply", path_of(&file)]);
    assert_eq!(each(&broker.json("queue list"), "name"), json!(["extra", "kept", "kept.dlq"]));
    broker.run(["apply", path_of(&file), "--prune", "--yes"]);
    assert_eq!(each(&broker.json("queue list"), "name"), json!(["kept", "kept.dlq"]));
}

#[test]
fn a_backup_has_the_metadata() {
    let (source, home) = (Broker::start(), tempfile::tempdir().unwrap());
    source.run_with_input("apply -", EVERYTHING);
    let (archive, mut target) = (home.path().join("backup.tar"), Broker::start());
    source.run(["backup", archive.to_str().unwrap()]);
    target.kill();
    std::fs::remove_dir_all(target.data_dir()).unwrap();
    target.run(["restore", archive.to_str().unwrap(), "--data-dir", target.data_dir().to_str().unwrap()]);
    target.restart();
    assert_eq!(target.run("export"), source.run("export"));
}
