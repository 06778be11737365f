use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;

use serde_json::{Value, json};
use tempfile::TempDir;
use weir_tests::mqtt::property;
use weir_tests::{Broker, wait_until};

use crate::runner::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_gets_what_was_published() {
    let broker = Broker::start();
    let mut worker = worker(&broker, "w", "workers").await;
    broker.run("publish orders {} --key eu/fr -H trace=a=b --content-type application/json --correlation-id 7");
    let delivery = worker.next().await;
    assert_eq!((&delivery.topic[..], &delivery.payload[..]), (&b"$queue/orders/eu/fr"[..], &b"{}"[..]));
    assert_eq!(property(&delivery, "trace"), Some("a=b"));
    let properties = delivery.properties.unwrap();
    assert_eq!(
        (properties.content_type.unwrap(), properties.correlation_data.unwrap()),
        ("application/json".into(), "7".into())
    );
    assert_row(&broker.run("message orders:0"), &["trace", "a=b"]);

    broker.fails(USAGE, "publish orders x -H a=1 -H a=2");
    broker.fails(USAGE, "publish $queue/orders/eu x --key us");
    broker.fails(REFUSED, "publish orders x --key $ack");
}

#[test]
fn a_body_comes_back_byte_for_byte() {
    let (broker, home) = (Broker::start(), tempfile::tempdir().unwrap());
    let body = Vec::from_iter((0..=255).cycle().take(3 << 20));
    fs::write(home.path().join("body"), &body).unwrap();
    succeeds(broker.command("publish orders --file body").current_dir(&home));
    broker.run_with_input("publish orders", &body);
    for id in ["orders:0", "orders:1"] {
        assert!(ends_with(0, &mut broker.command(["message", id, "--body"])).stdout == body);
    }
    assert!(broker.run("message orders:0").contains("Start of the body, in Base64"));
    assert_row(&broker.run("queue browse orders"), &["orders:1", "(3.0 MiB of binary data)"]);
    assert!(fails(FAILED, broker.command("publish orders --file absent").current_dir(&home)).contains("absent"));
    broker.fails(NOT_FOUND, "message orders:2");
    broker.fails(USAGE, "message orders");
}

#[test]
fn a_body_over_the_limit_is_refused_however_large() {
    let (broker, home) = (Broker::with_config("limits: { max_message_size: 1KiB }"), tempfile::tempdir().unwrap());
    for size in [1025, 12 << 20] {
        fs::write(home.path().join("body"), vec![b'x'; size]).unwrap();
        let error = fails(REFUSED, broker.command("publish orders --file body").current_dir(&home));
        assert!(error.contains("over the limit of 1024"), "{error}");
    }
}

#[test]
fn publisher_options_have_their_effect() {
    let broker = Broker::start();
    broker.run("queue create orders");
    broker.run("group create orders workers");
    broker.run("publish orders first --delay 1h --ordering-key customer-1 --dedup-id a");
    broker.run("publish orders repeat --dedup-id a");
    assert_eq!(each(&broker.json("queue browse orders"), "body"), json!(["first"]));
    let shown = broker.run("message orders:0");
    assert_row(&shown, &["Ordering key:", "customer-1"]);
    assert_row(&shown, &["workers", "delayed"]);

    let due = broker.json("message orders:0")["message"]["deliver_at"].clone();
    broker.run(["publish", "orders", "second", "--deliver-at", due.as_str().unwrap()]);
    assert_eq!(broker.json("message orders:1")["message"]["deliver_at"], due);
    assert!(broker.fails(REFUSED, "publish orders x --deliver-at soon").contains("deliver-at"));
    assert!(broker.fails(USAGE, "publish orders x --delay 30").contains("unit"));
}

#[test]
fn lines_become_messages_and_browsing_leaves_them_there() {
    let broker = Broker::start();
    let said: Value =
        serde_json::from_str(&broker.run_with_input("publish orders --lines --json", "a\r\n\nb\nc")).unwrap();
    assert_eq!(said, json!({ "published": 3, "first_message_id": "orders:0", "last_message_id": "orders:2" }));
    let start = broker.run("queue browse orders -n 2");
    assert_row(&start, &["orders:1", "b"]);
    assert!(start.ends_with("There are more: --from 2\n"));
    assert_eq!(each(&broker.json("queue browse orders --from 2"), "body"), json!(["c"]));
    assert_eq!(each(&broker.json("queue browse orders --from 1h"), "body"), json!(["a", "b", "c"]));
}

/// `weir tail`, once it is following. It ends with the broker at the latest.
struct Tail {
    process: Child,
    home: TempDir,
}

impl Tail {
    fn start(broker: &Broker, arguments: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let create = |name| File::create(home.path().join(name)).unwrap();
        let process = broker.command(arguments).stdout(create("out")).stderr(create("err")).spawn().unwrap();
        let tail = Self { process, home };
        wait_until("tail to start", || tail.read("err").contains("Following"));
        tail
    }

    fn read(&self, name: impl Into<PathBuf>) -> String {
        fs::read_to_string(self.home.path().join(name.into())).unwrap()
    }

    fn status(&mut self) -> Option<i32> {
        wait_until("tail to end", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().code()
    }
}

#[test]
fn tail_follows_without_consuming() {
    let mut broker = Broker::start();
    broker.run("publish orders old");
    let mut tail = Tail::start(&broker, "tail orders --json --count 3");
    broker.fill("orders", 4);
    assert_eq!(tail.status(), Some(0));
    let lines: Value = tail.read("out").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    assert_eq!(each(&lines, "body"), json!(["0", "1", "2"]));
    let queue = broker.json("queue show orders");
    assert_eq!((&queue["messages"], &queue["groups"]), (&json!(5), &json!(0)));

    assert_row(&broker.run("tail orders --from first --count 1"), &["orders:0", "old"]);
    broker.fails(NOT_FOUND, "tail elsewhere");
    let mut tail = Tail::start(&broker, "tail orders");
    broker.stop();
    assert_eq!(tail.status(), Some(UNREACHABLE));
}

#[test]
fn tail_says_what_it_missed() {
    use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

    let broker = Broker::start();
    broker.run("queue create orders");
    let mut tail = Tail::start(&broker, "tail orders --count 1");
    let pid = Pid::from_child(&tail.process);
    kill_process(pid, Signal::STOP).unwrap();
    waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    broker.fill("orders", 2);
    broker.run("queue purge orders --yes");
    broker.run("publish orders seen");
    kill_process(pid, Signal::CONT).unwrap();
    assert_eq!(tail.status(), Some(0));
    assert!(tail.read("err").ends_with("(2 messages came and went unseen)\n"));
    assert_row(&tail.read("out"), &["orders:2", "seen"]);
}

#[test]
fn a_publish_says_the_id_and_whether_it_is_a_duplicate() {
    let broker = Broker::start();
    assert_eq!(broker.run("publish orders a --dedup-id once"), "Published 1 message to \"orders\", as orders:0.\n");
    assert!(broker.run("publish orders a --dedup-id once").contains("duplicate of orders:0"));
    let said = |id, duplicate| json!({ "published": 1, "message_id": id, "duplicate": duplicate });
    assert_eq!(broker.json("publish orders a --dedup-id once"), said("orders:0", true));
    assert_eq!(broker.json("publish orders b"), said("orders:1", false));
    assert!(broker.run_with_input("publish orders --lines", "c\nd\ne").contains("from orders:2 to orders:4"));
    assert!(broker.fails(REFUSED, ["publish", "orders", "f", "--fairness-key", ""]).contains("bad fairness-key"));
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_are_cancelled_made_due_and_shown_as_limited() {
    let broker = Broker::with_config("queues: [{ name: orders, per_key: { max_in_flight: 1 } }]");
    let mut worker = worker(&broker, "w", "workers").await;
    broker.run_with_input("publish orders --lines --fairness-key acme --cancel-id batch", "a\nb\nc");
    broker.run_with_input("publish orders --lines --delay 1h", "d\ne");
    assert_eq!(worker.next().await.payload, "a");
    assert_row(&broker.run("message orders:1"), &["workers", "rate-limited"]);

    assert_eq!(broker.run("cancel orders --cancel-id batch"), "Cancelled 2 messages. It was too late for 1 more.\n");
    assert_eq!(broker.json("cancel orders:3"), json!({ "cancelled": 1, "too_late": 0 }));
    assert_row(&broker.run("message orders:3"), &["workers", "cancelled"]);
    assert!(broker.fails(REFUSED, "cancel orders:0").contains("too late"));
    assert!(broker.fails(USAGE, "cancel orders").contains("--cancel-id"));
    broker.fails(NOT_FOUND, "cancel absent:0");

    broker.fails(REFUSED, "make-due orders:0");
    broker.run("make-due orders:4");
    assert_eq!(worker.next().await.payload, "e");

    broker.run("queue create unattended");
    broker.run("publish unattended job");
    broker.run("cancel unattended:0");
    assert_row(&broker.run("message unattended:0"), &["State:", "cancelled"]);
}
