//! Permissions as regular expressions, and RabbitMQ's users and tags.

use amqprs::channel::{BasicConsumeArguments, QueueBindArguments, QueueDeclareArguments, QueuePurgeArguments};
use serde_json::{Value, json};
use weir_tests::amqp091::{BasicProperties, Client, Notice};
use weir_tests::mqtt::{MqttClient, PubAckReason, PublishProperties};
use weir_tests::{Broker, soon, weir};

use crate::runner::{FAILED, each, fails};
use crate::{As, PASSWORD, broker_with_root, table};

async fn may_publish(user: As<'_>, route: (&str, &str)) -> bool {
    let mut client = user.connect().await;
    client.route(route, <_>::default(), "").await;
    client.notice().await != Notice::Closed(403)
}

async fn may_declare(user: As<'_>, queue: &str) -> bool {
    let Client { channel, connection: _open, .. } = user.connect().await;
    soon(channel.queue_declare(QueueDeclareArguments::durable_client_named(queue))).await.is_ok()
}

async fn may_bind(user: As<'_>, queue: &str, exchange: &str, key: &str) -> bool {
    let Client { channel, connection: _open, .. } = user.connect().await;
    soon(channel.queue_bind(QueueBindArguments::new(queue, exchange, key))).await.is_ok()
}

#[tokio::test]
async fn the_three_expressions_are_unanchored_and_an_empty_one_matches_nothing() {
    let broker = broker_with_root();
    let (root, ann) = (As("root", &broker), As("ann", &broker));
    root.add_user("ann", "", ["jobs", "^amq\\.direct$", ""]);
    assert!(may_declare(ann, "my-jobs-1").await && !may_declare(ann, "other").await);
    assert!(may_publish(ann, ("amq.direct", "")).await && !may_publish(ann, ("amq.fanout", "")).await);
    assert!(!may_publish(ann, ("", "my-jobs-1")).await);
    assert!(!may_bind(ann, "my-jobs-1", "amq.direct", "").await);

    root.add_user("ann", "", ["^(?!amq\\.).*", "^amq\\.default$", ""]);
    assert!(may_publish(ann, ("", "my-jobs-1")).await && may_declare(ann, "other").await);
    root.put("vhosts/shop", Value::Null);
    assert!(ann.connect_to("shop").await.is_none());
    assert_eq!(root.status("PUT", "permissions/%2F/ann", json!({ "configure": "(", "write": "", "read": "" })), 400);
}

#[tokio::test]
async fn binding_needs_write_on_the_queue_and_read_on_the_exchange() {
    let broker = broker_with_root();
    let (root, ann) = (As("root", &broker), As("ann", &broker));
    root.put("queues/%2F/jobs", json!({ "durable": true }));
    root.add_user("ann", "", ["", "^jobs$", "^amq\\.(topic|direct)$"]);
    assert!(may_bind(ann, "jobs", "amq.direct", "a").await && may_bind(ann, "jobs", "amq.topic", "#").await);
    assert!(!may_bind(ann, "jobs", "amq.fanout", "").await);
}

#[tokio::test]
async fn topic_permissions_narrow_the_keys_on_amqp_and_on_mqtt() {
    let broker = broker_with_root();
    let (root, ann) = (As("root", &broker), As("ann", &broker));
    root.put("queues/%2F/jobs", json!({ "durable": true }));
    root.add_user("ann", "", [".*"; 3]);
    assert!(may_publish(ann, ("amq.topic", "bob.a")).await);
    let own = json!({ "exchange": "amq.topic", "write": "^{username}\\.", "read": "^news\\." });
    root.put("topic-permissions/%2F/ann", own);
    assert!(may_publish(ann, ("amq.topic", "ann.a")).await && !may_publish(ann, ("amq.topic", "bob.a")).await);
    assert!(may_bind(ann, "jobs", "amq.topic", "news.#").await && !may_bind(ann, "jobs", "amq.topic", "#").await);

    root.put("exchanges/%2F/inner", json!({ "type": "fanout" }));
    root.add_user("ann", "management", [".*"; 3]);
    ann.change("POST", "bindings/%2F/e/inner/e/amq.topic", Value::Null);

    let mut options = MqttClient::options(&broker, "device");
    options.set_credentials("ann", PASSWORD);
    let mut device = MqttClient::try_connect_with(options).await.ok().unwrap();
    for (topic, is_refused) in [("ann/a", false), ("bob/a", true)] {
        let reason = device.publish_with(topic, "", PublishProperties::default()).await.reason;
        assert_eq!(reason == PubAckReason::NotAuthorized, is_refused, "{topic}");
    }
}

#[tokio::test]
async fn a_new_password_leaves_connections_open() {
    let broker = broker_with_root();
    let (root, ann) = (As("root", &broker), As("ann", &broker));
    root.add_user("ann", "", [".*"; 3]);
    let client = ann.connect().await;
    root.put("users/ann", json!({ "password": "newer", "tags": "" }));
    assert!(ann.connect_to("/").await.is_none());
    assert_eq!(client.declare("jobs").await, (0, 0));
}

#[test]
fn each_tag_opens_its_part_of_the_api_and_no_more() {
    let broker = broker_with_root();
    let root = As("root", &broker);
    root.put("vhosts/other", Value::Null);
    root.put("queues/%2F/jobs", json!({ "durable": true }));
    let policy = json!({ "pattern": "^none$", "definition": { "max-length": 5 } });
    let get = json!({ "count": 1, "ackmode": "ack_requeue_true", "encoding": "auto" });
    for (tag, expected, hosts) in [
        ("", [false; 4], Value::Null),
        ("management", [true, false, false, false], json!(["/"])),
        ("policymaker", [true, true, false, false], json!(["/"])),
        ("monitoring", [true, false, true, false], json!(["/", "other"])),
        ("administrator", [true; 4], json!(["/", "other"])),
    ] {
        let ann = As("ann", &broker);
        root.add_user("ann", tag, [""; 3]);
        let calls = [("GET", "queues"), ("PUT", "policies/%2F/p"), ("GET", "nodes"), ("GET", "users")];
        assert_eq!(calls.map(|(method, path)| ann.status(method, path, policy.clone()) != 401), expected, "{tag}");
        assert_eq!(ann.status("GET", "definitions", Value::Null) != 401, expected[3], "{tag}");
        if !tag.is_empty() {
            assert_eq!(each(&ann.get("vhosts"), "name"), hosts, "{tag}");
            assert_eq!(ann.status("GET", "queues/other", Value::Null) != 401, expected[3], "{tag}");
        }
        // No tag stands in for a permission.
        assert_eq!(ann.status("POST", "queues/%2F/jobs/get", get.clone()), 401, "{tag}");
        assert_eq!(ann.status("DELETE", "queues/%2F/jobs", Value::Null), 401, "{tag}");
    }
    assert_eq!(As("nobody", &broker).status("GET", "overview", Value::Null), 401);
}

#[tokio::test]
async fn rabbitmqs_variables_make_the_first_user_and_a_virtual_host() {
    let variables =
        format!("export RABBITMQ_DEFAULT_USER=ann RABBITMQ_DEFAULT_PASS={PASSWORD} RABBITMQ_DEFAULT_VHOST=shop");
    let broker = Broker::after(&variables, "");
    assert!(As("ann", &broker).connect_to("shop").await.is_some());
    assert!(As("guest", &broker).connect_to("shop").await.is_none());

    let dir = tempfile::tempdir().unwrap();
    let error = fails(FAILED, weir().current_dir(&dir).args(["config", "check"]).env("RABBITMQ_DEFAULT_USER", "ann"));
    assert!(error.contains("RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS must be set together"), "{error}");
}

#[tokio::test]
async fn a_reader_can_add_no_group_and_no_queue_and_cannot_purge_a_stream() {
    let broker = broker_with_root();
    let (root, ann) = (As("root", &broker), As("ann", &broker));
    root.put("queues/%2F/jobs", json!({ "durable": true }));
    root.put("queues/%2F/events", json!({ "durable": true, "arguments": { "x-queue-type": "stream" } }));
    root.add_user("ann", "", ["", "", "^(jobs|events)$"]);
    for (queue, options, is_allowed) in [
        ("jobs", json!({}), true),
        ("amq.rabbitmq.reply-to", json!({}), true),
        ("jobs", json!({ "x-consumer-group": "mine" }), false),
        ("$queue/jobs/eu/#", json!({}), false),
        ("$queue/amq.rabbitmq.reply-to.mine", json!({}), false),
    ] {
        let client = ann.connect().await;
        let consume = BasicConsumeArguments::new(queue, "").arguments(table(options)).auto_ack(true).finish();
        assert_eq!(soon(client.channel.basic_consume_rx(consume)).await.is_ok(), is_allowed, "{queue}");
    }
    for (queue, is_allowed) in [("jobs", true), ("events", false)] {
        let client = ann.connect().await;
        assert_eq!(soon(client.channel.queue_purge(QueuePurgeArguments::new(queue))).await.is_ok(), is_allowed);
    }
}

#[tokio::test]
async fn only_an_impersonator_may_publish_with_anothers_user_id() {
    let broker = broker_with_root();
    As("root", &broker).put("queues/%2F/jobs", json!({ "durable": true }));
    for (tag, expected) in [("", Notice::Closed(406)), ("impersonator", Notice::Acked(1))] {
        As("root", &broker).add_user("ann", tag, [".*"; 3]);
        let mut client = As("ann", &broker).connect().await;
        client.send("jobs", BasicProperties::default().with_user_id("bob").finish(), "").await;
        assert_eq!(client.notice().await, expected);
    }
}
