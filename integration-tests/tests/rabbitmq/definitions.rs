//! `weir import rabbitmq FILE`.

use std::io::Write;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weir_tests::Broker;

use crate::http::assert_has;
use crate::runner::{CliRunner, REFUSED, each};
use crate::{As, HASH, table};

fn file_with(text: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    file
}

fn import(file: &NamedTempFile, options: &str) -> String {
    format!("import rabbitmq {} {options}", file.path().display())
}

fn definitions() -> Value {
    let all = |user, host| json!({ "user": user, "vhost": host, "configure": ".*", "write": ".*", "read": ".*" });
    json!({
        "rabbit_version": "4.2.5",
        "vhosts": [{ "name": "/" }, { "name": "shop", "metadata": { "default_queue_type": "quorum" } }],
        "users": [
            { "name": "root", "password_hash": HASH, "tags": ["administrator"] },
            { "name": "app", "password_hash": HASH, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": [] },
        ],
        "permissions": [all("root", "/"), all("app", "shop")],
        "policies": [{ "vhost": "shop", "name": "short", "pattern": "^jobs", "definition": { "max-length": 1 } }],
        "queues": [{ "vhost": "shop", "name": "jobs", "durable": true, "arguments": { "x-queue-type": "classic" } }],
        "exchanges": [{ "vhost": "shop", "name": "orders", "type": "topic", "durable": true }],
        "bindings": [
            { "vhost": "shop", "source": "orders", "destination": "jobs", "destination_type": "queue", "routing_key": "#" },
        ],
    })
}

#[tokio::test]
async fn an_application_runs_on_the_imported_definitions_with_its_old_password() {
    let (mut broker, file) = (Broker::start(), file_with(definitions().to_string()));
    let before = broker.run("export");
    assert!(broker.run(import(&file, "--dry-run")).starts_with("This would import 8 objects"));
    assert_eq!(broker.run("export"), before);
    broker.run(import(&file, ""));
    broker.restart();
    assert_eq!(As("root", &broker).json(import(&file, ""))["changes"], json!([]));

    assert!(
        As("app", &broker).connect_to("/").await.is_none() && As("root", &broker).connect_to("shop").await.is_none()
    );
    let mut app = As("app", &broker).connect_to("shop").await.unwrap();
    app.declare_with("jobs", table(json!({ "x-queue-type": "classic" }))).await;
    app.route(("orders", "a"), <_>::default(), "dropped").await;
    let last = app.route(("orders", "b"), <_>::default(), "kept").await;
    app.confirmed(last).await;
    assert_eq!(app.consume("jobs", &[]).await.next().await.text(), "kept");
}

#[test]
fn an_export_in_either_form_makes_the_same_broker() {
    let (broker, file) = (Broker::start(), file_with(definitions().to_string()));
    broker.run(import(&file, ""));
    let (root, first, second) = (As("root", &broker), Broker::start(), Broker::start());
    As("", &first).change("POST", "definitions", root.get("definitions"));
    second.run(["apply", file_with(root.run("export")).path().to_str().unwrap()]);
    assert_eq!([&first, &second].map(|it| As("root", it).run("export")), [(); 2].map(|()| root.run("export")));
}

#[test]
fn a_file_as_an_editor_or_rabbitmq_3_saves_it_gives_the_same() {
    let broker = Broker::start();
    let changes = |text: String| broker.json(import(&file_with(text), "--dry-run"))["changes"].take();
    let mut older = definitions();
    (older["users"][0]["tags"], older["users"][1]["tags"]) = ("administrator".into(), "".into());
    older["rabbit_version"] = "3.8.9".into();
    for text in [format!("\u{feff}{:#}\n", definitions()).replace('\n', "\r\n"), older.to_string()] {
        assert_eq!(changes(text), changes(definitions().to_string()));
    }
    for (text, cause) in [("{\"users\": [", "not JSON"), ("{\"a\": 1}", "not a definitions file"), ("", "not JSON")] {
        assert!(broker.fails(REFUSED, import(&file_with(text), "")).contains(cause), "{text}");
    }
}

#[test]
fn an_export_of_one_virtual_host_needs_the_hosts_name() {
    let (broker, file) = (Broker::start(), file_with(r#"{ "queues": [{ "name": "jobs", "durable": true }] }"#));
    assert!(broker.fails(REFUSED, import(&file, "")).contains("--vhost"));
    broker.run(import(&file, "--vhost shop"));
    assert_has(&As("", &broker).get("queues")[0], json!({ "name": "jobs", "vhost": "shop" }));
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_named_and_grants_nothing() {
    let (broker, mut file) = (Broker::start(), definitions());
    file["parameters"] = json!([{ "component": "shovel", "vhost": "shop", "name": "old", "value": {} }]);
    file["exchanges"][0]["type"] = "x-random".into();
    file["topic_permissions"] = json!([{ "user": "app", "vhost": "shop", "exchange": "x", "write": "(", "read": "" }]);
    assert_eq!(As("", &broker).status("POST", "definitions", file.clone()), 400);
    let left_out = each(&broker.json(import(&file_with(file.to_string()), ""))["left_out"], "object");
    let expected = [
        r#"topic permissions of "app" in "shop""#,
        r#"exchange "orders" in "shop""#,
        r#"binding from "orders" to "jobs" in "shop""#,
        r#"shovel "old" in "shop""#,
    ];
    assert_eq!(left_out, json!(expected));
    assert!(As("app", &broker).connect_to("shop").await.is_none());
}

#[tokio::test]
async fn a_password_is_checked_against_each_of_rabbitmqs_hashes() {
    let broker = crate::broker_with_root();
    for (algorithm, hash) in [
        ("sha512", "c2FsdPag9wkKIC5LCZbCc/EFFTlYm3n4cZgXJZNxqVzUrXGfZvnfclvoe/oEeRUwp3tDktmGTHu7xqqYqziRkVmy3xo="),
        ("md5", "c2FsdNx76ggKI4dTMW+A9Ya+WjY="),
    ] {
        for (named, status) in [(Some(algorithm), 204), (None, 204), (Some("sha256"), 400)] {
            As("root", &broker).add_user("ann", "", [".*"; 3]);
            let algorithm = named.map(|name| format!("rabbit_password_hashing_{name}"));
            let user = json!({ "password_hash": hash, "hashing_algorithm": algorithm, "tags": "" });
            assert_eq!(As("root", &broker).status("PUT", "users/ann", user), status);
            assert!(As("ann", &broker).connect_to("/").await.is_some());
        }
    }
}

#[test]
fn a_policy_that_is_left_out_takes_the_lower_ones_of_its_host_with_it() {
    let (broker, mut file) = (Broker::start(), definitions());
    let policy = |host, name, pattern, priority| json!({ "vhost": host, "name": name, "pattern": pattern, "priority": priority, "definition": { "expires": 9 } });
    let bad = policy("shop", "bad", "[z-a]", 5);
    file["policies"] =
        json!([policy("shop", "low", "a", 1), bad, policy("shop", "high", "a", 9), policy("/", "x", "a", 1)]);
    let left_out = broker.json(import(&file_with(file.to_string()), ""))["left_out"].take();
    assert!(left_out[1]["reason"].as_str().unwrap().contains("invalid character class range"), "{left_out}");
    assert_eq!(each(&As("root", &broker).get("policies"), "name"), json!(["x", "high"]));
}
