//! Stops, deadlines and shutdown.

use std::pin::pin;
use std::time::Duration;

use futures_util::poll;
use weir_client::{Error, Retry};
use weir_tests::soon;

use crate::harness::*;

const SHORT_WAIT: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_bus_finishes_what_it_holds_takes_no_more_and_can_start_again() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    let bus = harness.start(jobs.worker()).await;
    assert!(matches!(bus.start().await, Err(Error::AlreadyRunning)));
    harness.publish([1, 2]).await;
    let job = jobs.next().await;
    let mut stop = pin!(bus.stop(VERY_LONG));
    assert!(poll!(&mut stop).is_pending() && !bus.running());
    harness.publish([3]).await;
    assert!(poll!(&mut stop).is_pending());
    drop(job);
    soon(stop).await.unwrap();
    assert!(jobs.is_idle());
    assert_eq!(harness.api("queues/Order")["messages"], 2);

    bus.stop(Duration::ZERO).await.unwrap();
    bus.start().await.unwrap();
    let job = jobs.next().await;
    assert_eq!((job.body.0, job.delivery_count), (2, 1));
}

#[tokio::test]
async fn at_the_deadline_a_job_is_cancelled_and_goes_back() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    let bus = harness.start(jobs.worker()).await;
    harness.publish([1]).await;
    let stuck = jobs.next().await;
    assert!(matches!(bus.stop(SHORT_WAIT).await, Err(Error::DeadlinePassed)));
    assert!(stuck.cancellation.is_cancelled());
    bus.stop(VERY_LONG).await.unwrap();
    _ = harness.start(jobs.worker()).await;
    assert_eq!(jobs.next().await.delivery_count, 2);
    assert!(stuck.was_dropped());
}

#[tokio::test]
async fn stops_during_one_long_job_do_not_make_it_a_dead_letter() {
    let (harness, mut jobs) = (Harness::with_config("queue_manager: { max_delivery_count: 1 }").await, Jobs::new());
    harness.publish([1]).await;
    for delivery_count in 1..=5 {
        let bus = harness.start(jobs.worker()).await;
        let job = jobs.next().await;
        assert_eq!(job.delivery_count, delivery_count);
        assert!(matches!(bus.stop(SHORT_WAIT).await, Err(Error::DeadlinePassed)));
    }
}

#[tokio::test]
async fn a_stop_during_a_backoff_nacks_with_the_remaining_delay() {
    let (harness, mut jobs) = (Harness::new().await, Jobs::new());
    let bus = harness.start(jobs.worker().retry(Retry::fixed(1, VERY_LONG))).await;
    harness.publish([1, 2]).await;
    jobs.next().await.fail("later");
    soon(bus.stop(VERY_LONG)).await.unwrap();
    _ = harness.start(jobs.worker()).await;
    assert_eq!(jobs.next().await.body.0, 2);
    eventually(|| harness.api("queues/Order")["messages"] == 1).await;
    assert!(jobs.is_idle());
}

#[tokio::test]
async fn a_subscriber_drains_up_to_the_deadline_and_stopping_twice_is_no_error() {
    let (harness, mut events, mut observer) = (Harness::new().await, Events::new(), Events::new());
    let subscriber = harness.client.subscriber().on("a", events.handler());
    harness.client.subscriber().on("b", observer.handler()).start().await.unwrap();
    assert!(subscriber.stop(VERY_LONG).await.is_ok() && !subscriber.running());
    subscriber.start().await.unwrap();
    for (channel, number) in [("a", 1), ("a", 2), ("b", 3)] {
        harness.broadcast(channel, number).await;
    }
    observer.next().await;
    let mut stop = pin!(subscriber.stop(VERY_LONG));
    assert!(poll!(&mut stop).is_pending() && !subscriber.running());
    assert_eq!(events.next_number().await, 1);
    let last = events.next().await;
    assert!(poll!(&mut stop).is_pending());
    drop(last);
    soon(stop).await.unwrap();

    subscriber.start().await.unwrap();
    harness.broadcast("a", 4).await;
    let stuck = events.next().await;
    assert!(matches!(subscriber.stop(SHORT_WAIT).await, Err(Error::DeadlinePassed)));
    assert!(stuck.0.cancellation().is_cancelled() && subscriber.stop(VERY_LONG).await.is_ok());
}

#[tokio::test]
async fn a_busy_subscriber_takes_nothing_that_is_published_after_its_stop() {
    let (harness, mut events, mut observer) = (Harness::new().await, Events::new(), Events::new());
    let subscriber = harness.client.subscriber().on("a", events.handler());
    subscriber.start().await.unwrap();
    harness.client.subscriber().on("a", observer.handler()).start().await.unwrap();
    let mut publish = async |number| {
        harness.broadcast("a", number).await;
        assert_eq!(observer.next_number().await, number);
    };
    publish(1).await;
    publish(2).await;
    let mut stop = pin!(subscriber.stop(VERY_LONG));
    assert!(poll!(&mut stop).is_pending());
    publish(3).await;
    assert_eq!([events.next_number().await, events.next_number().await], [1, 2]);
    soon(stop).await.unwrap();
    assert!(events.is_idle());
}

#[tokio::test]
async fn a_shutdown_stops_handlers_before_it_closes_their_connections() {
    let (harness, mut jobs, mut events) = (Harness::new().await, Jobs::new(), Events::new());
    let (bus, subscriber) = (harness.start(jobs.worker()).await, harness.client.subscriber().on("a", events.handler()));
    subscriber.start().await.unwrap();
    let mut reader = harness.client.reader::<Order>("log").open().await.unwrap();
    harness.publish([1]).await;
    harness.broadcast("a", 1).await;
    let (job, event) = (jobs.next().await, events.next().await);
    let mut shutdown = pin!(harness.client.shutdown(VERY_LONG));
    assert!(poll!(&mut shutdown).is_pending() && !bus.running() && !subscriber.running());
    drop(job);
    harness.drained("Order").await;
    assert!(poll!(&mut shutdown).is_pending());
    event.0.client().publish(&Refund(1)).await.unwrap();
    drop(event);
    soon(shutdown).await.unwrap();

    eventually(|| harness.broker.metric(r#"weir_connections{protocol="mqtt"}"#) == Some(0.0)).await;
    assert!(matches!(harness.client.publish(&Order(2)).await, Err(Error::Stopped)));
    assert!(matches!((bus.start().await, soon(reader.next()).await), (Err(Error::Stopped), Err(Error::Stopped))));
    harness.client.shutdown(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_shutdown_does_not_wait_for_a_broker_that_is_gone() {
    let (mut harness, jobs) = (Harness::new().await, Jobs::new());
    _ = harness.start(jobs.worker()).await;
    harness.client.subscriber().on("a", Events::new().handler()).start().await.unwrap();
    harness.broadcast("b", 1).await;
    harness.broker.kill();
    soon(harness.client.shutdown(VERY_LONG)).await.unwrap();
}

#[tokio::test]
async fn a_process_that_only_consumes_runs_until_sigterm() {
    let (harness, mut events) = (Harness::new().await, Events::new());
    let subscriber = harness.client.subscriber().on("a", events.handler());
    subscriber.start().await.unwrap();
    let mut waiting = pin!(harness.client.shutdown_on_signal(VERY_LONG));
    assert!(poll!(&mut waiting).is_pending());
    harness.broadcast("a", 1).await;
    assert_eq!(events.next_number().await, 1);
    assert!(poll!(&mut waiting).is_pending() && subscriber.running());
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM).unwrap();
    soon(waiting).await.unwrap();
    assert!(!subscriber.running());
}
