//! Pools of healthy workers: what runs twice, how work spreads, and who is in the pool.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use weir_tests::mqtt::{MqttClient, property};
use weir_tests::{Broker, soon, wait_until};

use crate::clients::{Member, OptionValue, PROTOCOLS, Protocol, Settlement, fill};
use crate::harness::{Harness, QUEUE};

const WORKERS: (&str, OptionValue<'_>) = ("consumer-group", OptionValue::Text("workers"));

/// Runs jobs one at a time, and reports its `number` and the offset as it starts each.
async fn work(mut member: Member, number: usize, job_time: Duration, started: UnboundedSender<(usize, u64)>) {
    loop {
        let job = member.next().await;
        started.send((number, job.offset())).unwrap();
        tokio::time::sleep(job_time).await;
        member.try_settle(Settlement::Ack).await;
    }
}

/// Has a second worker join once the first has begun on `jobs`. Returns how many each started, and the number of
/// steals.
async fn two_workers(harness: &Harness, prefetch: Option<u64>, jobs: usize, job_time: Duration) -> ([usize; 2], f64) {
    let Harness { broker, protocol } = harness;
    fill(broker, QUEUE, jobs).await;
    let options = Vec::from_iter([WORKERS].into_iter().chain(prefetch.map(|it| ("prefetch", OptionValue::Number(it)))));
    let ((started, mut starts), mut workers) = (mpsc::unbounded_channel(), JoinSet::new());
    let (mut runs, mut seen) = ([0; 2], vec![false; jobs]);
    while seen.contains(&false) {
        if let number @ ..2 = workers.len() {
            let member = Member::join_with(*protocol, broker, QUEUE, &options).await;
            workers.spawn(work(member, number, job_time, started.clone()));
        }
        let (number, offset) = soon(starts.recv()).await.unwrap();
        (runs[number], seen[offset as usize]) = (runs[number] + 1, true);
    }
    wait_until("an empty queue", || broker.metric("weir_messages") == Some(0.0));
    (runs, broker.metric("weir_steals_total").unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_second_worker_shares_slow_jobs_and_none_runs_twice() {
    for protocol in PROTOCOLS {
        let ([first, second], steals) =
            two_workers(&Harness::new(protocol), None, 30, Duration::from_millis(100)).await;
        assert_eq!((first + second, steals), (30, 0.0), "{protocol:?}");
        assert!(second >= 4, "{protocol:?}: {second}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_stolen_from_a_worker_that_takes_several_intervals_over_its_prefetch() {
    let harness = Harness::with_config(Protocol::Amqp091, "queue_manager: { steal_interval: 1s }");
    assert_eq!(two_workers(&harness, Some(30), 30, Duration::from_millis(100)).await, ([30, 0], 0.0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_idle_worker_steals_one_of_the_jobs_that_are_longer_than_the_interval() {
    let harness = Harness::with_config(Protocol::Amqp091, "queue_manager: { steal_interval: 20ms }");
    let (_, steals) = two_workers(&harness, Some(6), 6, Duration::from_millis(400)).await;
    assert!(steals <= 1.0, "{steals}");
}

#[tokio::test]
async fn a_hung_workers_job_moves_long_before_the_timeout() {
    for protocol in PROTOCOLS {
        let harness = Harness::with_config(protocol, "queue_manager: { steal_interval: 50ms, visibility_timeout: 1h }");
        fill(&harness.broker, QUEUE, 2).await;
        let mut hung = harness.worker(2).await;
        assert_eq!([hung.next().await.offset(), hung.next().await.offset()], [0, 1]);
        assert_eq!(harness.worker(2).await.next().await.offset(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_with_generated_client_ids_are_one_pool_that_a_restart_rejoins() {
    let broker = Broker::start();
    let mut workers = Vec::new();
    for id in ["mqttjs_1a2b3c4d", "mqttjs_5e6f7a8b", "mqttjs_9c0d1e2f"] {
        workers.push(MqttClient::member(&broker, id, QUEUE, &[("ack-mode", "auto")]).await);
    }
    fill(&broker, QUEUE, 10).await;
    wait_until("an empty queue", || broker.metric("weir_messages") == Some(0.0));
    assert_eq!(broker.metric("weir_deliveries_total"), Some(10.0));

    drop(workers);
    let mut restarted = MqttClient::member(&broker, "mqttjs_00ff00ff", QUEUE, &[]).await;
    fill(&broker, QUEUE, 1).await;
    let job = restarted.next().await;
    assert_eq!([property(&job, "offset"), property(&job, "group-id")], [Some("10"), Some("default")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_look_at_a_queue_gets_no_publisher_refused() {
    let config = "queues: [{ name: jobs, retention: { max_messages: 10 } }]";
    let harness = Harness::with_config(Protocol::Mqtt, config);
    let mut worker = harness.worker(1).await;
    drop(MqttClient::member(&harness.broker, "", QUEUE, &[]).await);
    let members = r#"weir_group_members{vhost="/",queue="jobs",group="default"}"#;
    wait_until("the look to end", || harness.broker.metric(members) == Some(0.0));
    let mut publisher = MqttClient::connect(&harness.broker, "shop").await;
    for offset in 0..35 {
        publisher.publish(QUEUE, "job").await;
        assert_eq!(worker.handle(Settlement::Ack).await.offset(), offset);
    }
    assert!(harness.broker.metric(r#"weir_messages_dropped_total{reason="group-unused"}"#) >= Some(25.0));
    harness.broker.wait_for_log(r#"group="default" reason="group-unused""#);
}
