//! The commands that document consumer groups, run by a shell as they are typed. Only the port differs.
//! The modules have Mosquitto itself beside Weir.

mod access;
mod bridges;
mod peer;
mod terminal;

use terminal::{ShellCommand, run};
use weir_tests::{Broker, wait_until};

const JOIN_WORKERS: &str = r"mosquitto_sub -p 1883 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group workers";

#[test]
fn example_1_a_worker_pool() {
    let broker = Broker::start();
    let workers = [
        r"mosquitto_sub -p 1883 -i worker-1 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group workers",
        r"mosquitto_sub -p 1883 -i worker-2 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group workers",
        r"mosquitto_sub -p 1883 -i worker-3 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group workers",
    ]
    .map(|command| ShellCommand::subscribe(&broker, command));
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 'order-1'");
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 'order-2'");
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 'order-3'");
    let mut received = workers.each_ref().map(ShellCommand::line);
    received.sort();
    assert_eq!(received, ["order-1", "order-2", "order-3"]);
}

#[test]
fn example_2_fan_out_to_groups() {
    let broker = Broker::start();
    let groups = [
        r"mosquitto_sub -p 1883 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group processors",
        r"mosquitto_sub -p 1883 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group audit",
        r"mosquitto_sub -p 1883 -t '$queue/orders/#' -q 1 \
  -D subscribe user-property consumer-group analytics",
    ]
    .map(|command| ShellCommand::subscribe(&broker, command));
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 'order-1'");
    assert_eq!(groups.each_ref().map(ShellCommand::line), ["order-1"; 3]);
}

#[test]
fn example_3_filtered_consumption() {
    let broker = Broker::start();
    let [eu, us, images] = [
        r"mosquitto_sub -p 1883 -t '$queue/orders/eu/#' -q 1 \
  -D subscribe user-property consumer-group eu-processors",
        r"mosquitto_sub -p 1883 -t '$queue/orders/us/#' -q 1 \
  -D subscribe user-property consumer-group us-processors",
        r"mosquitto_sub -p 1883 -t '$queue/orders/+/images/#' -q 1 \
  -D subscribe user-property consumer-group image-processors",
    ]
    .map(|command| ShellCommand::subscribe(&broker, command));
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders/eu/images/resize' -m 'photo.png'");
    assert_eq!([eu.line(), images.line()], ["photo.png"; 2]);
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders/us' -m 'later'");
    assert_eq!(us.line(), "later");
}

/// A broker whose `workers` hold `orders:0` to `orders:42`, each with its offset as its body.
fn workers_holding_order_42(subscribe: &str) -> (Broker, ShellCommand) {
    let broker = Broker::start();
    let worker = ShellCommand::subscribe(&broker, subscribe);
    run(&broker, "seq 0 42 | mosquitto_pub -p 1883 -t '$queue/orders/eu' -q 1 -l");
    (0..=42).for_each(|offset| assert_eq!(worker.line(), offset.to_string()));
    (broker, worker)
}

#[test]
fn ack_settles_a_message_with_or_without_a_filter_on_the_group() {
    for subscribe in [JOIN_WORKERS, &JOIN_WORKERS.replace("orders/#", "orders/eu/#")] {
        let (broker, worker) = workers_holding_order_42(subscribe);
        run(
            &broker,
            r#"mosquitto_pub -p 1883 -t '$queue/orders/$ack' -m '' \
  -D publish user-property message-id "orders:42" \
  -D publish user-property group-id "workers""#,
        );
        wait_until("the settlement", || broker.metric("weir_acknowledgements_total") == Some(1.0));
        drop(worker);
        let successor = ShellCommand::subscribe(&broker, subscribe);
        (0..42).for_each(|offset| assert_eq!(successor.line(), offset.to_string()));
        run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders/eu' -m 43");
        assert_eq!(successor.line(), "43");
    }
}

#[test]
fn a_member_that_never_acks_prints_all_that_is_published() {
    let broker = Broker::with_config("queue_manager: { visibility_timeout: 200ms, retry: { max_backoff: 10ms } }");
    let worker = ShellCommand::subscribe(&broker, JOIN_WORKERS);
    run(&broker, "seq 250 | mosquitto_pub -p 1883 -t '$queue/orders' -q 1 -l");
    let mut unseen = std::collections::BTreeSet::from_iter((1..=250).map(|number| number.to_string()));
    while !unseen.is_empty() {
        unseen.remove(&worker.line());
    }
}

#[test]
fn nack_retries_a_message() {
    let (broker, worker) = workers_holding_order_42(JOIN_WORKERS);
    run(
        &broker,
        r#"mosquitto_pub -p 1883 -t '$queue/orders/$nack' -m '' \
  -D publish user-property message-id "orders:42" \
  -D publish user-property group-id "workers""#,
    );
    assert_eq!(worker.line(), "42");
}

#[test]
fn reject_dead_letters_a_message() {
    let (broker, _worker) = workers_holding_order_42(JOIN_WORKERS);
    run(
        &broker,
        r#"mosquitto_pub -p 1883 -t '$queue/orders/$reject' -m '' \
  -D publish user-property message-id "orders:42" \
  -D publish user-property group-id "workers" \
  -D publish user-property reason "invalid payload""#,
    );
    let letter =
        ShellCommand::subscribe(&broker, "mosquitto_sub -p 1883 -V 5 -t '$queue/orders.dlq' -F '%p %P'").line();
    assert!(letter.starts_with("42 ") && letter.contains("dead-letter-detail:invalid payload"), "{letter}");
}

#[test]
fn mqtt_3_clients_are_grouped_by_the_prefix_of_their_id() {
    let broker = Broker::start();
    let [first, second, audit] = ["-i worker-1", "-i worker-2 -V 31 -q 1", "-i audit-1 -q 2"]
        .map(|flags| ShellCommand::subscribe(&broker, &format!("mosquitto_sub -p 1883 -t '$queue/orders/#' {flags}")));
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 1 -q 1 -V 31");
    run(&broker, "mosquitto_pub -p 1883 -t '$queue/orders' -m 2 -q 2");
    let mut shared = [first.line(), second.line()];
    shared.sort();
    assert_eq!([shared, [audit.line(), audit.line()]], [["1", "2"]; 2]);
}

#[test]
fn ordinary_topics_cross_versions_at_every_qos() {
    let broker = Broker::start();
    let versions = ["31", "311", "5"];
    let subscribers = versions.map(|version| {
        ShellCommand::subscribe(&broker, &format!("mosquitto_sub -p 1883 -V {version} -t 'a/+' -q 2 -F '%t %q'"))
    });
    for (version, qos) in versions.into_iter().flat_map(|version| [0, 1, 2].map(|qos| (version, qos))) {
        run(&broker, &format!("mosquitto_pub -p 1883 -V {version} -t a/{version} -q {qos} -m hello"));
        subscribers.iter().for_each(|subscriber| assert_eq!(subscriber.line(), format!("a/{version} {qos}")));
    }
}

#[test]
fn a_persistent_session_and_a_retained_message_outlast_a_crash() {
    let mut broker = Broker::start();
    let sessions = ["311", "5"].map(|version| format!("mosquitto_sub -p 1883 -V {version} -i {version} -c -q 2 -t a"));
    sessions.iter().for_each(|subscribe| run(&broker, &format!("{subscribe} -E")));
    run(&broker, "mosquitto_pub -p 1883 -t a -q 2 -m waiting");
    run(&broker, "mosquitto_pub -p 1883 -t b -q 1 -r -m retained");
    broker.restart();
    sessions.iter().for_each(|subscribe| assert_eq!(ShellCommand::subscribe(&broker, subscribe).line(), "waiting"));
    assert_eq!(ShellCommand::subscribe(&broker, "mosquitto_sub -p 1883 -t '#' -F '%t %r %p'").line(), "b 1 retained");
}

#[test]
fn a_delayed_will_comes_with_no_connection_there() {
    let broker = Broker::start();
    let watcher = ShellCommand::subscribe(&broker, "mosquitto_sub -p 1883 -t status");
    let will = "--will-topic status --will-payload gone -D will will-delay-interval 1";
    drop(ShellCommand::subscribe(&broker, &format!("mosquitto_sub -p 1883 -V 5 -i device -x 60 -t a {will}")));
    assert_eq!(watcher.line(), "gone");
}

#[test]
fn watching_a_queue_leaves_its_jobs() {
    let broker = Broker::start();
    run(&broker, "seq 100 | mosquitto_pub -p 1883 -t '$queue/new' -q 1 -l");
    for version in ["31", "311", "5"] {
        let look = format!("mosquitto_sub -p 1883 -t '$queue/new/#' -C 1 -V {version}");
        assert_eq!(ShellCommand::subscribe(&broker, &look).line(), "1");
        assert_eq!(broker.metric("weir_messages"), Some(100.0));
    }
}
