//! A group's rate limit, as three workers on three protocols see it together.

use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use weir_tests::cluster::Cluster;
use weir_tests::{Broker, soon};

use crate::clients::{Member, PROTOCOLS, Protocol, Settlement, fill};
use crate::harness::JobQueue;

const CONFIG: &str = "queues: [{ name: limited, rate_limit: 20/s, burst: 12 }]";
const QUEUE: &str = "$queue/limited";
const RATE: f64 = 20.0;
const BURST: usize = 12;
const PREFETCH: u16 = 2;
/// What a group may make up for after a late timer.
const LEEWAY: Duration = Duration::from_millis(25);
/// The jobs that it takes even slow workers to use up a burst.
const RUN_UP: usize = 3 * BURST;
/// The jobs of one stretch, which takes about three seconds.
const STRETCH: usize = 60;

/// One worker on each protocol. Dropping this stops them.
struct Workers {
    arrivals: UnboundedReceiver<(Protocol, Instant)>,
    _tasks: JoinSet<Option<()>>,
}

impl Workers {
    async fn join(brokers: [&Broker; 3]) -> Self {
        let ((sender, arrivals), mut tasks) = (unbounded_channel(), JoinSet::new());
        for (protocol, broker) in PROTOCOLS.into_iter().zip(brokers) {
            let (mut member, sender) =
                (Member::join(protocol, broker, QUEUE, "workers", PREFETCH).await, sender.clone());
            tasks.spawn(async move {
                loop {
                    member.try_next().await?;
                    sender.send((protocol, Instant::now())).ok()?;
                    member.try_settle(Settlement::Ack).await?;
                }
            });
        }
        Self { arrivals, _tasks: tasks }
    }

    /// Lets a burst pass, and checks the rate of the stretch that follows. Returns when each of those jobs arrived.
    async fn keep_the_rate(&mut self) -> Vec<Instant> {
        let mut arrivals = Vec::new();
        while arrivals.len() < RUN_UP + STRETCH {
            arrivals.push(soon(self.arrivals.recv()).await.unwrap());
        }
        arrivals.sort_by_key(|&(_, at)| at);
        let steady = &arrivals[RUN_UP..];
        assert!(PROTOCOLS.iter().all(|protocol| steady.iter().any(|(by, _)| by == protocol)), "a worker had no job");
        // The median over many spans, because a busy machine can make any one job late.
        let mut spans = Vec::from_iter(steady.windows(STRETCH / 2 + 1).map(|span| span[STRETCH / 2].1 - span[0].1));
        spans.sort();
        let rate = (STRETCH / 2) as f64 / spans[spans.len() / 2].as_secs_f64();
        println!("{rate:.2} jobs a second");
        assert!((rate / RATE - 1.0).abs() <= 0.05, "{rate} jobs a second");
        arrivals.into_iter().map(|(_, at)| at).collect()
    }

    /// The jobs that have arrived since the last stretch.
    fn rest(&mut self) -> Vec<Instant> {
        std::iter::from_fn(|| self.arrivals.try_recv().ok()).map(|(_, at)| at).collect()
    }
}

fn assert_no_window_passes_the_limit(mut arrivals: Vec<Instant>) {
    // A job can be let through before a window begins, and arrive within it.
    let on_their_way = PROTOCOLS.len() * usize::from(PREFETCH);
    arrivals.sort();
    for (index, &start) in arrivals.iter().enumerate() {
        for (jobs, &end) in (1_usize..).zip(&arrivals[index..]) {
            let window = end - start;
            let allowed = RATE * (window + LEEWAY).as_secs_f64() + (BURST + on_their_way) as f64;
            assert!(jobs as f64 <= allowed, "{jobs} jobs in {window:?}, from job {index} on");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_protocols_share_a_rate_limit_through_a_restart() {
    let mut broker = Broker::with_config(CONFIG);
    fill(&broker, QUEUE, 600).await;
    let mut workers = Workers::join([&broker; 3]).await;
    let mut arrivals = workers.keep_the_rate().await;

    broker.restart();
    let mut successors = Workers::join([&broker; 3]).await;
    arrivals.extend(successors.keep_the_rate().await);
    arrivals.extend(workers.rest());
    assert_no_window_passes_the_limit(arrivals);
}

#[tokio::test(flavor = "multi_thread")]
async fn three_protocols_share_a_rate_limit_through_a_failover() {
    let mut cluster = Cluster::planned(3, CONFIG).started();
    let leader = cluster.settle();
    let [first, second] = cluster.others(leader).try_into().unwrap();
    fill(&cluster[first], QUEUE, 600).await;
    let mut workers = Workers::join([first, second, first].map(|id| &cluster[id])).await;
    let mut arrivals = workers.keep_the_rate().await;

    cluster.kill(leader);
    cluster.settle();
    arrivals.extend(workers.rest());
    arrivals.extend(workers.keep_the_rate().await);
    assert_no_window_passes_the_limit(arrivals);
}

#[tokio::test]
async fn a_job_that_waits_for_a_limit_says_so() {
    let broker = Broker::with_config("queue_manager: { per_key: { rate_limit: 1/m, burst: 1 } }");
    let queue = JobQueue::create(&broker, Protocol::Mqtt, "keyed");
    let mut worker = queue.worker().await;
    for (body, key) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        queue.publish(body, &[("fairness-key", key)]).await;
    }
    for body in ["a1", "b1"] {
        assert_eq!(worker.handle(Settlement::Ack).await.text(), body);
    }
    assert_eq!(queue.state(1), "rate-limited");
}
