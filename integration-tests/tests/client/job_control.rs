//! Ids, fairness keys, cancelling and deferring.

use std::time::Duration;

use weir_client::{Cancellation, Defer, Error, RefusalKind, Retry};
use weir_tests::soon;

use crate::harness::*;

fn counts(outcome: Result<Cancellation, Error>) -> (u64, bool) {
    outcome.map(|it| (it.cancelled, it.was_too_late)).unwrap()
}

#[tokio::test]
async fn a_confirmation_has_both_ids_and_knows_a_duplicate() {
    let harness = Harness::new().await;
    harness.publish([0]).await;
    for is_duplicate in [false, true] {
        let said = soon(harness.client.publish(&Order(1)).id("own").dedup_id("once").confirmation()).await.unwrap();
        assert_eq!((&*said.id, said.message_id.as_deref(), said.is_duplicate), ("own", Some("Order:1"), is_duplicate));
    }
    assert_eq!(soon(harness.client.publish(&Order(2)).id("own")).await.unwrap(), "own");
    assert_eq!(soon(harness.client.publish(&3).channel("news").confirmation()).await.unwrap().message_id, None);
}

#[tokio::test]
async fn a_small_tenant_does_not_wait_behind_a_large_one() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    for (order, tenant) in (0..10).map(|order| (order, "large")).chain([(10, "small")]) {
        soon(harness.client.publish(&Order(order)).fairness_key(tenant)).await.unwrap();
    }
    let _bus = harness.start(jobs.worker()).await;
    let mut first = Vec::new();
    for _ in 0..2 {
        let job = jobs.next().await;
        assert!(job.headers.is_empty(), "{:?}", job.headers);
        first.push(job.body.0);
    }
    first.sort_unstable();
    assert_eq!(first, [0, 10]);
}

#[tokio::test]
async fn a_cancel_says_whether_it_was_too_late() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    let client = &harness.client;
    for (order, id) in [(0, "a"), (1, "a"), (2, "b"), (3, "b"), (4, "c"), (5, "d")] {
        soon(client.publish(&Order(order)).cancel_id(id)).await.unwrap();
    }
    let _bus = harness.start(jobs.worker()).await;
    let started = jobs.next().await;
    assert_eq!(counts(client.cancel("Order", "a").await), (1, true));
    assert_eq!(counts(client.cancel("Order", "b").await), (2, false));
    assert_eq!(counts(client.cancel_message("Order:4").await), (1, false));
    assert_eq!(counts(client.cancel_message("Order:0").await), (0, true));
    drop(started);
    assert_eq!(jobs.next().await.body, Order(5));

    assert!(matches!(client.cancel("Order", "").await, Err(Error::Refused(it)) if it.kind == RefusalKind::BadRequest));
    for invalid in
        [client.cancel_message("Order").await, client.cancel("a+", "a").await, client.cancel("a", "\0").await]
    {
        assert!(matches!(invalid, Err(Error::Invalid(_))), "{invalid:?}");
    }
}

#[tokio::test]
async fn a_cancel_whose_answer_is_lost_is_not_too_late_for_what_it_removed() {
    let harness = Harness::new().await;
    soon(harness.client.publish(&Order(0)).cancel_id("a")).await.unwrap();
    harness.proxy.lose_next_reply();
    assert_eq!(counts(soon(harness.client.cancel("Order", "a")).await), (1, false));
    assert_eq!(harness.proxy.logins().len(), 2);
}

#[tokio::test]
async fn a_deferred_job_frees_its_worker_and_has_not_failed() {
    let (harness, mut jobs) = (Harness::with_config("queue_manager: { max_delivery_count: 1 }").await, Jobs::new());
    let failures = HandlerCalls::new();
    let record = failures.recorder();
    let bus = harness.client.bus().retry(Retry::immediate(5)).on_error(move |_, _| record(()));
    soon(bus.worker(jobs.worker()).build().unwrap().start()).await.unwrap();
    harness.publish([1]).await;
    for delay in [Duration::ZERO, Duration::from_millis(20), VERY_LONG] {
        let job = jobs.next().await;
        assert_eq!((job.body.0, job.attempt, job.delivery_count), (1, 1, 1));
        job.fail(Defer(delay));
    }
    harness.publish([2]).await;
    let job = jobs.next().await;
    assert_eq!(job.body, Order(2));
    assert_eq!(harness.api("queues/Order/messages/0")["groups"][0]["state"], "delayed");
    assert!(failures.is_idle());

    job.fail(Defer(Duration::MAX));
    let letter = harness.first_in("Order.dlq").await;
    assert!(weir_tests::mqtt::property(&letter, "dead-letter-detail").unwrap().contains("bad delay"));
}
