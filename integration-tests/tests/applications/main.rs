//! Programs as they are written for RabbitMQ: pika and Celery from Debian, and amqplib from `package.json`.

use std::process::Command;

use weir_tests::Broker;

const PYTHON: &str = "/usr/bin/python3";

/// Each script is a test suite in its own language.
fn passes(interpreter: &str, script: &str) {
    let broker = Broker::start();
    let output = Command::new("timeout")
        .args(["120", interpreter, script])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/applications"))
        .env("AMQP_URL", format!("amqp://guest:guest@127.0.0.1:{}", broker.amqp_port()))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn the_usual_patterns_work_from_pika() {
    passes(PYTHON, "patterns.py");
}

#[test]
fn the_usual_patterns_work_from_amqplib() {
    passes("node", "patterns.js");
}

#[test]
fn a_celery_worker_runs_tasks_and_answers_pings() {
    passes(PYTHON, "tasks.py");
}
