//! What counts towards `max_delivery_count`, and how failed jobs are retried.

use std::time::{Duration, Instant};

use weir_tests::mqtt::{MqttClient, property};
use weir_tests::{Broker, amqp10, amqp091, wait_until};

use crate::clients::{Member, PROTOCOLS, Protocol, Settlement, TestMessage, fill};
use crate::harness::{Harness, QUEUE};

const WORKERS: [(&str, &str); 1] = [("consumer-group", "workers")];
const ONE_ATTEMPT: &str = "queue_manager: { max_delivery_count: 1 }";

fn held(broker: &Broker, queue: &str) -> Option<f64> {
    broker.metric(&format!(r#"weir_queue_messages{{vhost="/",queue="{queue}"}}"#))
}

async fn dead_letter(harness: &Harness) -> TestMessage {
    Member::join(harness.protocol, &harness.broker, "$queue/jobs.dlq", "operator", 1).await.next().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_never_settles_gets_each_job_no_more_often_than_the_limit() {
    let broker = Broker::with_config("queue_manager: { visibility_timeout: 100ms, retry: { max_backoff: 10ms } }");
    fill(&broker, QUEUE, 50).await;
    let mut consumer = MqttClient::member(&broker, "reader", QUEUE, &WORKERS).await;
    let mut deliveries = [0; 50];
    for _ in 0..250 {
        deliveries[property(&consumer.next().await, "offset").unwrap().parse::<usize>().unwrap()] += 1;
    }
    wait_until("the dead letters", || held(&broker, "jobs.dlq") == Some(50.0));
    assert_eq!((deliveries, broker.metric("weir_deliveries_total")), ([5; 50], Some(250.0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_job_that_kills_a_concurrent_worker_becomes_a_dead_letter() {
    let harness = Harness::with_config(Protocol::Mqtt, "queue_manager: { retry: { max_backoff: 0s } }");
    fill(&harness.broker, QUEUE, 4).await;
    for _ in 1..=2 {
        let mut worker = harness.worker(4).await;
        while worker.next().await.offset() != 3 {}
        drop(worker);
        let members = r#"weir_group_members{vhost="/",queue="jobs",group="workers"}"#;
        wait_until("the worker to be lost", || harness.broker.metric(members) == Some(0.0));
    }

    // Had the healthy jobs been sent with the poison again, they would die with it, since it is the last to be settled.
    for attempt in 3..=5 {
        let mut worker = harness.worker(4).await;
        for healthy in (0..3).filter(|_| attempt == 3) {
            assert_eq!(worker.next().await.offset(), healthy);
            assert_eq!(harness.broker.metric("weir_deliveries_total"), Some(9.0 + healthy as f64));
            worker.try_settle(Settlement::Ack).await;
        }
        assert_eq!(worker.next().await.offset(), 3);
    }
    assert_eq!(dead_letter(&harness).await.properties["dead-letter-offset"], "3");
    assert_eq!([held(&harness.broker, "jobs"), held(&harness.broker, "jobs.dlq")], [Some(0.0), Some(1.0)]);
}

#[tokio::test]
async fn retries_after_the_first_are_spread_out() {
    for protocol in PROTOCOLS {
        let harness = Harness::new(protocol);
        fill(&harness.broker, QUEUE, 1).await;
        let mut worker = harness.worker(1).await;
        worker.handle(Settlement::Nack).await;
        let began = Instant::now();
        worker.handle(Settlement::Nack).await;
        assert_eq!(worker.next().await.properties["delivery-count"], "3");
        assert!(began.elapsed() >= Duration::from_secs(1), "{protocol:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn leaving_in_good_order_is_no_failure_on_any_protocol_and_a_broken_connection_is() {
    let broker = Broker::with_config(ONE_ATTEMPT);
    fill(&broker, QUEUE, 1).await;

    let mut mqtt = MqttClient::member(&broker, "disconnects", QUEUE, &WORKERS).await;
    mqtt.next().await;
    mqtt.raw.disconnect().await.unwrap();
    mqtt.closed().await;

    let mut mqtt = MqttClient::member(&broker, "unsubscribes", QUEUE, &WORKERS).await;
    mqtt.next().await;
    mqtt.raw.unsubscribe(QUEUE).await.unwrap();
    mqtt.reply().await;
    drop(mqtt);

    let client = amqp091::Client::connect(&broker).await;
    client.join(QUEUE, "workers").await.next().await;
    client.close().await;

    let mut client = amqp10::Client::connect(&broker).await;
    let mut receiver = client.receiver(QUEUE, &WORKERS).await;
    amqp10::next(&mut receiver).await;
    receiver.close().await.unwrap();

    let mut mqtt = MqttClient::member(&broker, "crashes", QUEUE, &WORKERS).await;
    assert_eq!(property(&mqtt.next().await, "delivery-count"), Some("5"));
    drop(mqtt);
    wait_until("the dead letter", || held(&broker, "jobs.dlq") == Some(1.0));
}

#[tokio::test]
async fn a_dead_letter_has_the_reason_of_the_last_nack_that_gave_one_before_a_restart() {
    for protocol in PROTOCOLS {
        let config = "queue_manager: { max_delivery_count: 3, retry: { max_backoff: 0s } }";
        let mut harness = Harness::with_config(protocol, config);
        fill(&harness.broker, QUEUE, 1).await;
        let mut worker = harness.worker(9).await;
        for reason in ["timed out", "no such customer"] {
            harness.command("$nack", &worker.next().await, &[("reason", reason)]).await;
        }
        harness.broker.stop();
        harness.broker.restart();
        let mut worker = harness.worker(9).await;
        worker.handle(Settlement::Nack).await;
        let letter = dead_letter(&harness).await.properties;
        assert_eq!(
            [&letter["dead-letter-reason"], &letter["dead-letter-detail"]],
            ["max-deliveries", "no such customer"]
        );
    }
}
