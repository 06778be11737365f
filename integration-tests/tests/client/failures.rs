//! Retries, and what follows the last.

use std::time::Duration;

use weir_client::{Exhausted, Failure, Message, Retry, Worker};
use weir_tests::mqtt::{MqttClient, property};

use crate::harness::*;

#[tokio::test]
async fn by_default_one_failure_makes_a_dead_letter_with_its_reason() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    _ = harness.start(jobs.worker()).await;
    harness.publish([1, 2]).await;
    jobs.next().await.fail(format!("no such\0customer {}", "é".repeat(50_000)));
    assert_eq!(jobs.next().await.body.0, 2);
    let letter = harness.first_in("Order.dlq").await;
    assert!(property(&letter, "dead-letter-detail").unwrap().starts_with("no such customer é"));
    assert_eq!(letter.payload, "1");
}

#[tokio::test]
async fn a_workers_retry_policy_overrides_the_bus_and_attempts_are_counted() {
    let (harness, mut usual, mut own) = (Harness::new().await, Jobs::new(), Jobs::new());
    let bus = harness.client.bus().retry(Retry::immediate(2)).worker(usual.worker().group("usual"));
    bus.worker(own.worker().group("own").retry(Retry::immediate(1))).build().unwrap().start().await.unwrap();
    harness.publish([1, 2]).await;
    for (jobs, attempts) in [(&mut usual, 3), (&mut own, 2)] {
        for attempt in 1..=attempts {
            let job = jobs.next().await;
            assert_eq!((job.body.0, job.attempt, job.delivery_count), (1, attempt, 1));
            job.fail("not yet");
        }
        jobs.next().await.fail("once");
        assert_eq!(jobs.next().await.body.0, 2);
    }
    harness.drained("Order").await;
    assert_eq!(harness.api("queues/Order.dlq")["messages"], 2);
}

#[tokio::test]
async fn a_retry_waits_out_its_backoff() {
    let (harness, mut jobs) = (Harness::with_config("queue_manager: {visibility_timeout: 1d}").await, Jobs::new());
    _ = harness.start(jobs.worker().retry(Retry::exponential(2, Duration::from_secs(100), VERY_LONG))).await;
    harness.publish([1]).await;
    for seconds in [100, 200] {
        jobs.next().await.fail("not yet");
        advance_clock(Duration::from_secs(seconds - 1)).await;
        assert!(jobs.is_idle());
        advance_clock(Duration::from_secs(2)).await;
        assert!(!jobs.is_idle());
    }
}

#[tokio::test]
async fn an_exhausted_message_can_be_dropped_or_requeued() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    let dropping = harness.start(jobs.worker().on_exhausted(Exhausted::Drop)).await;
    harness.publish([1]).await;
    jobs.next().await.fail("no");
    harness.drained("Order").await;
    assert_eq!(harness.broker.get("/api/v1/queues/Order.dlq").0, 404);
    dropping.stop(VERY_LONG).await.unwrap();

    _ = harness.start(jobs.worker().on_exhausted(Exhausted::Requeue)).await;
    harness.publish([2]).await;
    for delivery in 1..=5 {
        let job = jobs.next().await;
        assert_eq!((job.attempt, job.delivery_count), (1, delivery));
        job.fail("no");
    }
    assert_eq!(property(&harness.first_in("Order.dlq").await, "dead-letter-reason"), Some("max-deliveries"));
}

#[tokio::test]
async fn a_dead_letter_topic_gets_a_copy_from_each_group_that_failed() {
    let (harness, mut jobs, mut letters) = (Harness::new().await, Jobs::new(), Jobs::new());
    _ = harness.start(letters.worker().topic("failed")).await;
    for group in ["a", "b"] {
        _ = harness.start(jobs.worker().group(group).dead_letter("failed")).await;
    }
    let publish =
        harness.client.publish(&Order(1)).topic("Order/eu").correlation_id("c").header("key", "v").dedup_id("once");
    let id = publish.await.unwrap();
    for _ in 0..2 {
        jobs.next().await.fail("out of stock");
        let letter = letters.next().await;
        assert_eq!((letter.body.0, &letter.id, letter.correlation_id.as_deref()), (1, &id, Some("c")));
        let headers = ["key", "dead-letter-detail", "dead-letter-queue", "dead-letter-key"];
        assert_eq!(headers.map(|name| &*letter.headers[name]), ["v", "out of stock", "Order", "eu"]);
    }
    harness.drained("Order").await;
}

#[tokio::test]
async fn a_dead_letter_that_its_topic_refuses_goes_to_the_queues_own() {
    let (harness, mut jobs) =
        (Harness::with_config("queues: [{name: failed, retention: {max_messages: 1}}]").await, Jobs::new());
    harness.client.publish(&Order(0)).topic("failed").await.unwrap();
    _ = harness.start(jobs.worker().dead_letter("failed")).await;
    harness.publish([1]).await;
    jobs.next().await.fail("no");
    assert_eq!(harness.first_in("Order.dlq").await.payload, "1");
}

#[tokio::test]
async fn a_panic_and_an_undecodable_body_are_failures_like_any_other() {
    #[inline(never)]
    fn explode_deep_inside(order: u32) {
        assert!(order != 13, "unlucky {order}");
    }

    let (harness, mut failures) = (Harness::new().await, HandlerCalls::new());
    let record = failures.recorder();
    let bus = harness.client.bus().retry(Retry::immediate(1)).on_error(move |message, failure| {
        let backtrace = if let Failure::Panic { backtrace, .. } = failure { backtrace.to_string() } else { "".into() };
        record((message.attempt, failure.to_string(), backtrace));
        panic!("nor does a hook that panics wedge anything");
    });
    let worker = Worker::new(|order: Message<Order>| {
        explode_deep_inside(order.body.0);
        async { Ok(()) }
    });
    bus.worker(worker).build().unwrap().start().await.unwrap();
    let mut device = MqttClient::connect(&harness.broker, "device").await;
    for payload in ["13", "not json", "14"] {
        device.publish("$queue/Order", payload).await;
    }
    for (attempt, text) in [(1, "panicked: unlucky 13"), (2, "panicked"), (1, "cannot decode the body"), (2, "cannot")]
    {
        let failure = failures.next().await;
        assert!(failure.0 == attempt && failure.1.starts_with(text), "{:?}", *failure);
        assert_eq!(failure.2.contains("explode_deep_inside"), text.starts_with("panicked"), "{}", failure.2);
    }
    harness.drained("Order").await;
    assert_eq!(harness.api("queues/Order.dlq")["messages"], 2);
    logged(&["ERROR", "the handler panicked", "unlucky 13"]).await;
}
