//! Qpid Proton's Python client, from Debian's `python3-qpid-proton`, against the real broker.

use tokio::process::Command;
use weir_tests::{Broker, soon};

#[tokio::test]
async fn proton_sends_receives_drains_and_settles_in_every_mode() {
    let broker = Broker::with_config("queue_manager: { retry: { max_backoff: 0s } }");
    let mut python = Command::new("/usr/bin/python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proton/modes.py")).kill_on_drop(true);
    let output =
        soon(python.env("AMQP_URL", format!("amqp://127.0.0.1:{}", broker.amqp_port())).output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
