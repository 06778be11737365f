//! amqp091-go's own tests and workers on it, built from Debian's `golang-go` and
//! `golang-github-rabbitmq-amqp091-go-dev`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use weir_tests::amqp091::Client;
use weir_tests::cluster::{Cluster, alone};
use weir_tests::{Broker, go, soon};

static WORKER: LazyLock<PathBuf> = LazyLock::new(|| build("worker"));

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn build(name: &str) -> PathBuf {
    go::build(&format!("{}/tests/go/{name}.go", env!("CARGO_MANIFEST_DIR")), SCRATCH)
}

struct Worker {
    _process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    async fn start(broker: &Broker, address: &str, consumer_tag: &str) -> Self {
        Self::run(&WORKER, broker, &[address, consumer_tag]).await
    }

    async fn run(program: &Path, broker: &Broker, arguments: &[&str]) -> Self {
        let url = format!("amqp://127.0.0.1:{}/", broker.amqp_port());
        let mut command = Command::new(program);
        let mut process = command.arg(url).args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut worker = Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), _process: process };
        assert_eq!(worker.line().await, "ready");
        worker
    }

    async fn line(&mut self) -> String {
        soon(self.lines.next_line()).await.unwrap().expect("the worker ended")
    }
}

#[test]
fn the_clients_own_tests_pass() {
    // Some of these tests time out after 100 ms, so the two runs must not overlap.
    let _alone = alone();
    run_the_clients_own_tests(&Broker::start());
}

#[test]
fn the_clients_own_tests_pass_against_a_follower() {
    let cluster = Cluster::start();
    run_the_clients_own_tests(&cluster[cluster.others(cluster.settle())[0]]);
}

fn run_the_clients_own_tests(broker: &Broker) {
    // Its examples are left out, since they ignore `AMQP_URL`. So is `TestTLSHandshake`, which gives a mock 10 ms.
    let output = go::command(SCRATCH)
        .args(["test", "-tags=integration", "-run=^Test([^T]|T[^L])", "-v", "-count=1", "-vet=off", "-timeout=5m"])
        .arg("github.com/rabbitmq/amqp091-go")
        .env("AMQP_URL", format!("amqp://guest:guest@127.0.0.1:{}/", broker.amqp_port()))
        .output()
        .expect("go is installed");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}\n{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(report.lines().filter(|line| line.starts_with("--- PASS: Test")).count(), 114);
}

#[tokio::test]
async fn a_pool_of_workers_takes_tasks_in_turn() {
    let broker = Broker::start();
    let mut workers = Vec::new();
    for _ in 0..3 {
        workers.push(Worker::start(&broker, "$queue/tasks/#", "").await);
    }
    let mut publisher = Client::connect(&broker).await;
    for body in ["a", "b", "c"] {
        publisher.publish("$queue/tasks", body).await;
    }
    let mut lines = Vec::new();
    for worker in &mut workers {
        lines.push(worker.line().await);
    }
    lines.sort();
    assert_eq!(lines, ["a tasks:0 workers 1", "b tasks:1 workers 1", "c tasks:2 workers 1"]);
}

#[tokio::test]
async fn a_worker_acks_nacks_and_rejects() {
    let broker = Broker::start();
    let mut publisher = Client::connect(&broker).await;
    for body in ["flaky", "poison", "good"] {
        publisher.publish("$queue/orders/eu", body).await;
    }
    let mut worker = Worker::start(&broker, "$queue/orders/#", "consumer-tag").await;
    for line in
        ["flaky orders:0 workers 1", "flaky orders:0 workers 2", "poison orders:1 workers 1", "good orders:2 workers 1"]
    {
        assert_eq!(worker.line().await, line);
    }
    assert_eq!(publisher.consume("orders.dlq", &[]).await.next().await.text(), "poison");
}

#[tokio::test]
async fn a_reader_makes_a_stream_commits_by_hand_and_replays() {
    let (program, mut broker) = (build("reader"), Broker::start());
    let mut reader = Worker::run(&program, &broker, &[]).await;
    let mut publisher = Client::connect(&broker).await;
    for (offset, body) in ["a", "commit", "b"].into_iter().enumerate() {
        publisher.publish("my-stream", body).await;
        assert_eq!(reader.line().await, format!("{body} {offset}"));
    }
    broker.restart();
    assert_eq!(Client::connect(&broker).await.join("my-stream", "readers").await.next().await.text(), "b");
    broker.restart();
    assert_eq!(Worker::run(&program, &broker, &[]).await.line().await, "a 0");
}

#[tokio::test]
async fn a_publisher_feeds_a_typed_rust_consumer() {
    #[derive(serde::Deserialize)]
    struct OrderCreated {
        id: u64,
    }

    let (program, broker) = (build("publisher"), Broker::start());
    let (seen, mut orders) = tokio::sync::mpsc::unbounded_channel();
    let consumer =
        weir_client::Worker::new(async move |order: weir_client::Message<OrderCreated>| Ok(seen.send(order)?));
    let client = weir_client::Client::new(format!("mqtt://127.0.0.1:{}", broker.mqtt_port())).unwrap();
    client.bus().worker(consumer.topic("orders")).build().unwrap().start().await.unwrap();
    Worker::run(&program, &broker, &[]).await;

    let order = soon(orders.recv()).await.unwrap();
    assert_eq!((order.body.id, &*order.id, order.correlation_id.as_deref()), (7, "order-7", Some("request-1")));
    assert_eq!(order.timestamp, Some(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_800_000_000)));
    assert_eq!(Vec::from_iter(order.headers), [("tenant".to_owned(), "acme".to_owned())]);
}
