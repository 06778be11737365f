//! Stops, deadlines and shutdown.

use std::pin::pin;
use std::time::Duration;

use futures_util::poll;
use weir_client::{Error, Retry};
use weir_tests::soon;

use crate::rig::*;

const MOMENT: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_bus_finishes_what_it_holds_takes_no_more_and_can_start_again() {
    let (rig, mut jobs) = (Rig::new().await, Jobs::new());
    let bus = rig.start(jobs.worker()).await;
    assert!(matches!(bus.start().await, Err(Error::AlreadyRunning)));
    rig.publish([1, 2]).await;
    let job = jobs.next().await;
    let mut stop = pin!(bus.stop(AGES));
    assert!(poll!(&mut stop).is_pending() && !bus.running());
    rig.publish([3]).await;
    assert!(poll!(&mut stop).is_pending());
    drop(job);
    soon(stop).await.unwrap();
    assert!(jobs.is_idle());
    assert_eq!(rig.api("queues/Order")["messages"], 2);

    bus.stop(Duration::ZERO).await.unwrap();
    bus.start().await.unwrap();
    let job = jobs.next().await;
    assert_eq!((job.body.0, job.delivery_count), (2, 1));
}

#[tokio::test]
async fn at_the_deadline_a_job_is_cancelled_and_goes_back() {
    let (rig, mut jobs) = (Rig::new().await, Jobs::new());
    let bus = rig.start(jobs.worker()).await;
    rig.publish([1]).await;
    let stuck = jobs.next().await;
    assert!(matches!(bus.stop(MOMENT).await, Err(Error::DeadlinePassed)));
    assert!(stuck.cancellation.is_cancelled());
    bus.stop(AGES).await.unwrap();
    _ = rig.start(jobs.worker()).await;
    assert_eq!(jobs.next().await.delivery_count, 2);
    assert!(stuck.was_dropped());
}

#[tokio::test]
async fn a_stop_gives_a_backoff_to_the_broker_to_wait_out() {
    let (rig, mut jobs) = (Rig::new().await, Jobs::new());
    let bus = rig.start(jobs.worker().retry(Retry::fixed(1, AGES))).await;
    rig.publish([1, 2]).await;
    jobs.next().await.fail("later");
    soon(bus.stop(AGES)).await.unwrap();
    _ = rig.start(jobs.worker()).await;
    assert_eq!(jobs.next().await.body.0, 2);
    eventually(|| rig.api("queues/Order")["messages"] == 1).await;
    assert!(jobs.is_idle());
}

#[tokio::test]
async fn a_subscriber_drains_up_to_the_deadline_and_stopping_twice_is_no_error() {
    let (rig, mut events, mut witness) = (Rig::new().await, Events::new(), Events::new());
    let subscriber = rig.client.subscriber().on("a", events.handler());
    rig.client.subscriber().on("b", witness.handler()).start().await.unwrap();
    assert!(subscriber.stop(AGES).await.is_ok() && !subscriber.running());
    subscriber.start().await.unwrap();
    for (channel, number) in [("a", 1), ("a", 2), ("b", 3)] {
        rig.broadcast(channel, number).await;
    }
    witness.next().await;
    let mut stop = pin!(subscriber.stop(AGES));
    assert!(poll!(&mut stop).is_pending() && !subscriber.running());
    assert_eq!(events.next_number().await, 1);
    let last = events.next().await;
    assert!(poll!(&mut stop).is_pending());
    drop(last);
    soon(stop).await.unwrap();

    subscriber.start().await.unwrap();
    rig.broadcast("a", 4).await;
    let stuck = events.next().await;
    assert!(matches!(subscriber.stop(MOMENT).await, Err(Error::DeadlinePassed)));
    assert!(stuck.0.cancellation().is_cancelled() && subscriber.stop(AGES).await.is_ok());
}

#[tokio::test]
async fn a_busy_subscriber_takes_nothing_that_is_published_after_its_stop() {
    let (rig, mut events, mut witness) = (Rig::new().await, Events::new(), Events::new());
    let subscriber = rig.client.subscriber().on("a", events.handler());
    subscriber.start().await.unwrap();
    rig.client.subscriber().on("a", witness.handler()).start().await.unwrap();
    let mut publish = async |number| {
        rig.broadcast("a", number).await;
        assert_eq!(witness.next_number().await, number);
    };
    publish(1).await;
    publish(2).await;
    let mut stop = pin!(subscriber.stop(AGES));
    assert!(poll!(&mut stop).is_pending());
    publish(3).await;
    assert_eq!([events.next_number().await, events.next_number().await], [1, 2]);
    soon(stop).await.unwrap();
    assert!(events.is_idle());
}

#[tokio::test]
async fn a_shutdown_stops_handlers_before_it_closes_their_connections() {
    let (rig, mut jobs, mut events) = (Rig::new().await, Jobs::new(), Events::new());
    let (bus, subscriber) = (rig.start(jobs.worker()).await, rig.client.subscriber().on("a", events.handler()));
    subscriber.start().await.unwrap();
    let mut reader = rig.client.reader::<Order>("log").open().await.unwrap();
    rig.publish([1]).await;
    rig.broadcast("a", 1).await;
    let (job, event) = (jobs.next().await, events.next().await);
    let mut shutdown = pin!(rig.client.shutdown(AGES));
    assert!(poll!(&mut shutdown).is_pending() && !bus.running() && !subscriber.running());
    drop(job);
    rig.drained("Order").await;
    assert!(poll!(&mut shutdown).is_pending());
    event.0.client().publish(&Refund(1)).await.unwrap();
    drop(event);
    soon(shutdown).await.unwrap();

    eventually(|| rig.broker.metric(r#"weir_connections{protocol="mqtt"}"#) == Some(0.0)).await;
    assert!(matches!(rig.client.publish(&Order(2)).await, Err(Error::Stopped)));
    assert!(matches!((bus.start().await, soon(reader.next()).await), (Err(Error::Stopped), Err(Error::Stopped))));
    rig.client.shutdown(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_shutdown_does_not_wait_for_a_broker_that_is_gone() {
    let (mut rig, jobs) = (Rig::new().await, Jobs::new());
    _ = rig.start(jobs.worker()).await;
    rig.client.subscriber().on("a", Events::new().handler()).start().await.unwrap();
    rig.broadcast("b", 1).await;
    rig.broker.kill();
    soon(rig.client.shutdown(AGES)).await.unwrap();
}

#[tokio::test]
async fn a_process_that_only_consumes_runs_until_sigterm() {
    let (rig, mut events) = (Rig::new().await, Events::new());
    let subscriber = rig.client.subscriber().on("a", events.handler());
    subscriber.start().await.unwrap();
    let mut waiting = pin!(rig.client.shutdown_on_signal(AGES));
    assert!(poll!(&mut waiting).is_pending());
    rig.broadcast("a", 1).await;
    assert_eq!(events.next_number().await, 1);
    assert!(poll!(&mut waiting).is_pending() && subscriber.running());
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM).unwrap();
    soon(waiting).await.unwrap();
    assert!(!subscriber.running());
}
