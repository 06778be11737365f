//! `weir bench`: what it counts, and not how fast anything is.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use weir_tests::{Authority, Broker, wait_until};

use crate::runner::*;
use crate::terminal::at_terminal;

const SCHEMES: [&str; 3] = ["mqtt", "amqp", "amqp10"];

fn bench(broker: &Broker, scheme: &str, options: &str) -> String {
    let port = if scheme == "mqtt" { broker.mqtt_port() } else { broker.amqp_port() };
    format!("bench {scheme}://127.0.0.1:{port} {options}")
}

fn counts(outcome: &Value) -> Value {
    ["published", "confirmed", "delivered", "missing", "duplicates", "leftovers"].map(|it| outcome[it].clone()).into()
}

fn wait_for_messages(broker: &Broker, count: u64) {
    wait_until("the queues' total", || broker.json("status")["messages"] == count);
}

#[test]
fn every_protocol_moves_all_messages_and_leaves_none() {
    let broker = Broker::start();
    let shapes = [
        ("--messages 1001 --to $queue/one", 1001, 1),
        ("--messages 10 --size 300KiB --to $queue/large", 10, 1),
        ("--messages 300 --queues 5 --groups 2 --window 1 --prefetch 1 --lead 3 --to $queue/many", 300, 2),
    ];
    for (scheme, (shape, messages, copies)) in SCHEMES.into_iter().flat_map(|it| shapes.map(|shape| (it, shape))) {
        let outcome = broker.json(bench(&broker, scheme, shape));
        assert_eq!(counts(&outcome), json!([messages, messages, messages * copies, 0, 0, 0]), "{scheme} {shape}");
        let latency = |percentile| outcome["delivery_latency_us"][percentile].as_u64().unwrap();
        assert!(0 < latency("p50") && latency("p50") <= latency("max"), "{outcome}");
        wait_for_messages(&broker, 0);
    }
}

#[test]
fn messages_get_each_of_the_fairness_keys() {
    let broker = Broker::start();
    broker.run(bench(&broker, "amqp", "--messages 100 --consumers 0 --fairness-keys 3"));
    let messages = broker.json("queue browse bench --limit 100");
    let keys = messages.as_array().unwrap().iter().map(|it| it["headers"][0]["value"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(keys), ["0", "1", "2"].into());
}

#[test]
fn each_consumer_of_a_topic_or_stream_gets_everything_unless_they_are_in_groups() {
    let broker = Broker::start();
    for (scheme, shape, confirmed, copies) in [
        ("mqtt", "", 100, 4),
        ("mqtt", "--qos 0", 0, 4),
        ("mqtt", "--groups 2", 100, 2),
        ("amqp", "--queue-type stream", 100, 4),
        ("amqp", "--queue-type quorum", 100, 1),
    ] {
        let outcome = broker.json(bench(&broker, scheme, &format!("--messages 100 {shape}")));
        assert_eq!(counts(&outcome), json!([100, confirmed, 100 * copies, 0, 0, 0]), "{scheme} {shape}");
    }
}

#[test]
fn a_backlog_is_made_on_one_protocol_and_read_on_another() {
    let broker = Broker::start();
    let filled = broker.json(bench(&broker, "amqp", "--consumers 0 --messages 500"));
    assert_eq!(counts(&filled), json!([500, 500, 0, null, 0, 0]));
    let drained = broker.json(bench(&broker, "amqp10", "--publishers 0 --messages 500"));
    assert_eq!(counts(&drained), json!([0, 0, 500, null, 0, 500]));
}

#[test]
fn a_drain_counts_all_that_it_takes() {
    let broker = Broker::start();
    for scheme in SCHEMES {
        broker.json(bench(&broker, "amqp", &format!("--to $queue/{scheme} --consumers 0 --messages 2000")));
        let drain = bench(&broker, scheme, &format!("--to $queue/{scheme} --publishers 0 --messages 10"));
        let taken = broker.json(drain)["delivered"].as_u64().unwrap();
        assert_eq!(broker.json(format!("queue show {scheme}"))["messages"], 2000 - taken, "{scheme}");
    }
}

#[test]
fn a_rate_and_a_duration_bound_what_is_published() {
    let broker = Broker::start();
    let outcome = broker.json(bench(&broker, "amqp", "--rate 100 --duration 500ms"));
    assert!((1..=50).contains(&outcome["published"].as_u64().unwrap()), "{outcome}");
}

#[test]
fn a_confirmed_message_that_never_arrives_fails_the_run() {
    let broker = Broker::start();
    // Its group takes no message from the queue.
    broker.run("queue create bench");
    broker.run("group create bench bench-0");
    broker.run("group pause bench bench-0");
    let output = ends_with(FAILED, &mut broker.command(bench(&broker, "amqp", "--messages 7 --timeout 4s")));
    assert_row(&String::from_utf8_lossy(&output.stdout), &["Missing:", "7"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("7 messages did not arrive"));
}

#[test]
fn a_foreign_message_stops_the_run_and_stays_in_the_queue() {
    let broker = Broker::start();
    broker.fill("orders", 1);
    for scheme in SCHEMES {
        let stderr = broker.fails(FAILED, bench(&broker, scheme, "--to $queue/orders --publishers 0 --consumers 1"));
        assert!(stderr.contains("not from weir bench"), "{scheme}: {stderr}");
    }
    assert_eq!(broker.json("queue show orders")["messages"], 1);
}

#[test]
fn a_refusal_is_passed_on_with_its_reason() {
    let broker = Broker::with_config(
        "limits: { max_message_size: 1KiB }\nqueue_manager: { auto_create_queues: false }\nqueues: [{ name: q }]",
    );
    for scheme in SCHEMES {
        let stderr = broker.fails(REFUSED, bench(&broker, scheme, "--to $queue/q --size 2KiB"));
        assert!(stderr.contains(if scheme == "amqp" { "basic.nack" } else { "1024" }), "{scheme}: {stderr}");
    }
    for scheme in ["mqtt", "amqp10"] {
        assert!(broker.fails(REFUSED, bench(&broker, scheme, "--to $queue/none")).contains("refused"));
    }
}

#[test]
fn it_logs_in_over_tls_and_enters_a_virtual_host() {
    let (ca, hash) = (Authority::default(), weir_access::hash_password(b"sesame").unwrap());
    let rule = "{ allow: all, queues: [bench], topics: [bench] }";
    let user = format!("{{ name: ann, password_hash: '{hash}', virtual_hosts: [/, lab], permissions: [{rule}] }}");
    let broker = Broker::with_config(&format!("{}virtual_hosts: [lab]\nusers: [{user}]", ca.config()));
    ca.issue("ann");
    fs::write(ca.path("both.pem"), ["ann.pem", "ann.key"].map(|it| fs::read(ca.path(it)).unwrap()).concat()).unwrap();
    for scheme in SCHEMES {
        let port = broker.port(if scheme == "mqtt" { "mqtts" } else { "amqps" });
        let bench = format!("bench {scheme}s://localhost:{port} --messages 9 --ca-file ca.pem");
        succeeds(broker.command(format!("{bench} --cert-file both.pem")).current_dir(ca.path("")));
        let command = |password, options| {
            let mut command = broker.command(format!("{bench} --user ann {options}"));
            command.current_dir(ca.path("")).env("WEIR_PASSWORD", password);
            command
        };
        assert_row(&succeeds(&mut command("sesame", "")), &["Missing:", "0"]);
        fails(REFUSED, &mut command("wrong", ""));
        if scheme != "mqtt" {
            succeeds(&mut command("sesame", "--vhost lab"));
            fails(REFUSED, &mut command("sesame", "--vhost other"));
        }
    }
}

#[test]
fn an_interrupt_ends_the_run_with_its_figures_and_a_dead_broker_fails_it() {
    let mut broker = Broker::start();
    let start = |broker: &Broker, queue: &str| {
        let options = format!("--to $queue/{queue} --rate 100 --duration 1h --consumers 0");
        let run = broker.command(bench(broker, "amqp10", &options)).stdout(Stdio::piped()).spawn().unwrap();
        let is_filling = |it: &Value| it["name"] == queue && it["messages"] != 0;
        wait_until("a publish", || broker.json("queue list").as_array().unwrap().iter().any(is_filling));
        run
    };
    let run = start(&broker, "first");
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let output = run.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("Published:"), "{output:?}");

    let mut run = start(&broker, "second");
    broker.pause();
    assert!(broker.fails(UNREACHABLE, bench(&broker, "amqp", "--timeout 100ms")).contains("does not answer"));
    broker.kill();
    assert_eq!(run.wait().unwrap().code(), Some(UNREACHABLE));
}

#[test]
fn progress_is_shown_at_a_terminal() {
    let broker = Broker::start();
    let (status, screen) = at_terminal(&broker, bench(&broker, "mqtt", "--rate 50 --messages 60"), "");
    assert!(status == 0 && screen.contains(" published, "), "{screen}");
}

#[test]
fn an_option_that_would_have_no_effect_is_refused() {
    let broker = Broker::start();
    for (scheme, options, cause) in [
        ("amqp", "--qos 0", "--qos is for MQTT"),
        ("mqtt", "--vhost lab", "no virtual hosts"),
        ("amqp10", "--queue-type quorum", "--queue-type is for AMQP 0.9.1"),
        ("amqp", "--url http://127.0.0.1:1", "--url is for the HTTP API"),
        ("amqp", "--ca-file ca.pem", "amqps://"),
        ("amqp", "--groups 5", "more groups than consumers"),
        ("amqp", "--size 3", "from 28B"),
        ("amqp", "--timeout 0s", "--timeout is zero"),
        ("mqtt", "--qos 0 --consumers 0", "only consumers can tell"),
        ("http", "", "bad URL"),
    ] {
        assert!(broker.fails(USAGE, bench(&broker, scheme, options)).contains(cause), "{scheme} {options}");
    }
}
