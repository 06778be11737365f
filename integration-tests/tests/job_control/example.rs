//! The example `webhooks`, with its own settings.

use std::process::Stdio;

use tokio::process::Command;
use weir_tests::{Broker, soon};

use crate::http::Api;

#[tokio::test]
async fn the_webhook_example_does_what_it_says() {
    let broker = Broker::with_config(include_str!("../../../client/examples/webhooks.yaml"));
    let mut example = Command::new(env!("CARGO_BIN_EXE_webhooks-example"));
    example.arg(format!("mqtt://127.0.0.1:{}", broker.mqtt_port())).stdin(Stdio::null()).kill_on_drop(true);
    let output = soon(example.output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let output = String::from_utf8(output.stdout).unwrap();
    assert!(output.starts_with("scheduled webhooks:43\ncancelled 1 for leaving\n"), "{output}");

    let times_of = |tenant: &str| -> Vec<u64> {
        let lines = output.lines().filter_map(|line| line.split_once(&format!(" ms: {tenant} got ")));
        lines.map(|(ms, _)| ms.trim().parse().unwrap()).collect()
    };
    let [bulk, small, busy, flaky, leaving] = ["bulk", "small", "busy", "flaky", "leaving"].map(times_of);
    assert_eq!([&bulk, &small, &busy, &flaky, &leaving].map(Vec::len), [40, 1, 1, 1, 0], "{output}");
    // After a burst of 5, the other 35 take 50 ms each.
    assert!(bulk[39] >= 1740 && small[0] <= bulk[15] && busy[0] >= 1000 && flaky[0] >= 500, "{output}");
    let queue = Api::of(&broker).get("/queues/webhooks").ok();
    assert_eq!([&queue["messages"], &queue["dead_letters"]], [0, 0], "{queue}");
}
