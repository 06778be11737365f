use weir_tests::amqp091::Client;
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, wait_until};

fn of_queue(broker: &Broker, family: &str, queue: &str) -> Option<f64> {
    broker.metric(&format!(r#"weir_queue_{family}{{vhost="/",queue="{queue}"}}"#))
}

fn of_group(broker: &Broker, family: &str, queue: &str, group: &str) -> Option<f64> {
    broker.metric(&format!(r#"weir_group_{family}{{vhost="/",queue="{queue}",group="{group}"}}"#))
}

#[tokio::test]
async fn each_group_has_its_own_numbers_until_its_queue_is_deleted() {
    let broker = Broker::with_config("queue_manager: { max_delivery_count: 2 }");
    let mut client = Client::connect(&broker).await;
    client.qos(1).await;
    let mut workers = client.join("$queue/jobs", "workers").await;
    let _audit = client.join("$queue/jobs", "audit").await;
    for body in ["done", "poison", "held", "waiting"] {
        client.publish("$queue/jobs", body).await;
    }
    client.ack(&workers.next().await).await;
    client.nack(&workers.next().await).await;
    client.nack(&workers.next().await).await;
    assert_eq!(workers.next().await.text(), "held");
    wait_until("the dead letter", || of_queue(&broker, "messages", "jobs.dlq") == Some(1.0));

    let expected = [
        ("lag_messages", 2, 4),
        ("pending_messages", 1, 1),
        ("members", 1, 1),
        ("paused", 0, 0),
        ("deliveries_total", 4, 1),
        ("redeliveries_total", 1, 0),
        ("acknowledgements_total", 1, 0),
        ("failures_total", 2, 0),
        ("dead_letters_total", 1, 0),
    ];
    for (family, workers, audit) in expected {
        let found = ["workers", "audit"].map(|group| of_group(&broker, family, "jobs", group));
        assert_eq!(found, [Some(workers.into()), Some(audit.into())], "{family}");
    }
    for (family, value) in [("messages", 4.0), ("stored_total", 4.0), ("consumers", 2.0), ("dropped_total", 0.0)] {
        assert_eq!(of_queue(&broker, family, "jobs"), Some(value), "{family}");
    }
    let age = || of_group(&broker, "oldest_age_seconds", "jobs", "audit").unwrap();
    let earlier = age();
    assert!(earlier < 60.0, "{earlier}");
    wait_until("the oldest message to age", || age() > earlier);

    client.delete("jobs").await;
    let page = broker.get("/metrics").1;
    // Its dead letter is still there, and needs attention.
    let mut left = page.lines().filter(|line| line.contains(r#"queue="jobs""#));
    assert!(left.all(|line| line.starts_with(r#"weir_finding_messages{kind="dead_letters""#)), "{page}");
    client.delete("jobs.dlq").await;
    wait_until("the finding to end", || !broker.get("/metrics").1.contains(r#"queue="jobs"#));
}

#[tokio::test]
async fn beyond_the_limits_the_largest_backlogs_keep_their_series() {
    let mut broker = Broker::with_config("metrics: { max_queues: 2, max_groups: 1 }");
    let mut client = Client::connect(&broker).await;
    let mut members = Vec::new();
    for (queue, messages) in [("$queue/a", 1), ("$queue/b", 1), ("$queue/c", 2)] {
        members.push(client.join(queue, "g").await);
        for _ in 0..messages {
            client.publish(queue, "").await;
        }
    }
    let queues = ["a", "b", "c"];
    assert_eq!(queues.map(|queue| of_queue(&broker, "messages", queue)), [Some(1.0), None, Some(2.0)]);
    assert_eq!(queues.map(|queue| of_group(&broker, "lag_messages", queue, "g")), [None, None, Some(2.0)]);
    let omitted = ["queue", "group"].map(|kind| broker.metric(&format!(r#"weir_metrics_omitted{{kind="{kind}"}}"#)));
    assert_eq!(omitted, [Some(1.0), Some(2.0)]);

    broker.reload_with("metrics: { max_queues: 0, max_groups: 0 }");
    assert!(!broker.get("/metrics").1.contains("queue=\""));
    assert_eq!(["weir_queues", "weir_messages"].map(|name| broker.metric(name)), [Some(3.0), Some(4.0)]);
}

#[tokio::test]
async fn two_groups_that_display_alike_do_not_repeat_a_series() {
    let broker = Broker::start();
    let _implied = MqttClient::member(&broker, "a@b", "$queue/jobs", &[]).await;
    let _filtered = MqttClient::member(&broker, "other", "$queue/jobs/b", &[("consumer-group", "a")]).await;
    assert_eq!(of_queue(&broker, "consumers", "jobs"), Some(2.0));
    assert_eq!(broker.get("/metrics").1.matches("weir_group_members{").count(), 1);
}

#[tokio::test]
async fn syncs_disk_and_memory_are_measured() {
    let mut broker = Broker::start();
    let value = |name| broker.metric(name).unwrap();
    let mut client = Client::connect(&broker).await;
    let (syncs, seconds) = (value("weir_disk_sync_seconds_count"), value("weir_disk_sync_seconds_sum"));
    client.publish("$queue/jobs", vec![0; 1 << 20]).await;
    assert!(value("weir_disk_sync_seconds_count") > syncs && value("weir_disk_sync_seconds_sum") > seconds);
    for bytes in ["weir_disk_used_bytes", "weir_disk_available_bytes", "process_resident_memory_bytes"] {
        assert!(value(bytes) > f64::from(1 << 20), "{bytes}");
    }
    assert_eq!(value("weir_disk_full"), 0.0);
    broker.restart_with("limits: { disk_reserve: 1000PiB }");
    assert_eq!(broker.metric("weir_disk_full"), Some(1.0));
}

#[test]
fn every_metric_is_in_the_manual() {
    let manual = include_str!("../../../docs/metrics.md");
    let page = Broker::start().get("/metrics").1;
    let names = Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()));
    assert!(names.len() > 40, "{page}");
    for name in names {
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
    }
}
