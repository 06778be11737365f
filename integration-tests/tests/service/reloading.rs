use weir_tests::Broker;
use weir_tests::amqp091::Client;

fn flags(broker: &Broker) -> [f64; 2] {
    ["weir_config_reload_failed", "weir_config_needs_restart"].map(|name| broker.metric(name).unwrap())
}

fn has_queue(broker: &Broker, name: &str) -> bool {
    broker.get("/metrics").1.contains(&format!("queue=\"{name}\""))
}

#[tokio::test]
async fn a_reload_reaches_a_member_that_stays_connected() {
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let mut worker = client.join("$queue/jobs", "workers").await;

    let outcome = broker.reload_with("queue_manager: { max_delivery_count: 1 }\nqueues: [{ name: added }]");
    assert!(outcome.ends_with("reloaded the configuration\n"), "{outcome}");
    assert!(has_queue(&broker, "added"));
    client.publish("$queue/jobs", "poison").await;
    client.nack(&worker.next().await).await;
    assert_eq!(client.join("$queue/jobs.dlq", "undertakers").await.next().await.text(), "poison");
}

#[test]
fn a_failed_reload_changes_nothing_and_says_why() {
    let mut broker = Broker::with_config("queues: [{ name: history, type: stream }]");
    let faults = [
        ("{ name: b, steal_interval: 5 }", "config.yaml: line 2: queues[1].steal_interval: expected a duration"),
        ("{ name: history, type: classic }", "the queue \"history\" is a stream"),
    ];
    for (entry, reason) in faults {
        let outcome = broker.reload_with(&format!("metrics: {{ max_queues: 0 }}\nqueues: [{{ name: a }}, {entry}]"));
        assert!(outcome.contains("ERROR") && outcome.contains(reason), "{outcome}");
        assert!(has_queue(&broker, "history") && !has_queue(&broker, "a"));
        assert_eq!(flags(&broker), [1.0, 0.0]);
    }
    broker.reload_with("");
    assert_eq!(flags(&broker), [0.0, 0.0]);
}

#[tokio::test]
async fn keys_that_need_a_restart_are_named_for_as_long_as_they_differ() {
    let mut broker = Broker::start();
    let changed = "limits: { max_message_size: 1 }\nvirtual_hosts: [staging]\nqueues: [{ name: added }]";
    for _ in 0..2 {
        let outcome = broker.reload_with(changed);
        assert!(outcome.ends_with("need a restart keys=\"limits.max_message_size\"\n"), "{outcome}");
    }
    assert!(has_queue(&broker, "added"));
    assert_eq!(flags(&broker), [0.0, 1.0]);
    Client::connect(&broker).await.publish("$queue/added", "more than a byte").await;
    broker.reload_with("");
    assert_eq!(flags(&broker), [0.0, 0.0]);
}

#[test]
fn the_log_level_follows_a_reload() {
    let mut broker = Broker::with_config("log: { level: error }");
    assert_eq!(broker.log(), "");
    assert!(broker.reload_with("log: { level: info }").contains("INFO"));
}
