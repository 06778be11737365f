//! Faults under load. Each node has a publisher and a worker, which connect again whenever they are cut off.
//!
//! For a longer run: `WEIR_FAULTS=120 cargo test --workspace --test cluster faults -- --nocapture`.
//! With `WEIR_NODES=5`, a second node is down during each fault.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rumqttc::v5::mqttbytes::v5::Packet;
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;
use weir_tests::mqtt::{
    MqttClient, MqttOptions, PubAckReason, Publish, QoS, SubscribeProperties, property, user_properties,
};
use weir_tests::wait_until;

use crate::history::{History, Job};
use weir_tests::cluster::Cluster;

const JOBS: &str = "$queue/jobs";
const WINDOW: u64 = 8;
/// A key's jobs are worked one at a time, so a publisher that is this far ahead slows down.
const LEAD: usize = 200;
const RECONNECT_AFTER: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Pause,
    Isolate,
    Mute,
    Deafen,
    CutOneLink,
    Stop,
    LoseDisk,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [Kill, Pause, Isolate, Mute, Deafen, CutOneLink, Stop, LoseDisk]
};

#[derive(Clone, Default)]
struct Load {
    history: Arc<Mutex<History>>,
    /// Of the nodes that run.
    ports: Arc<Mutex<BTreeMap<u64, u16>>>,
}

/// Padded to a length that depends on the job, so that damage shows too.
fn body((publisher, number): Job) -> String {
    format!("{publisher} {number:<width$}", width = (number * 37 % 3000) as usize)
}

fn read(delivery: &Publish) -> (Job, u64) {
    let mut words = str::from_utf8(&delivery.payload).unwrap().split_whitespace().map(|word| word.parse().unwrap());
    let job = (words.next().unwrap(), words.next().unwrap());
    assert_eq!(delivery.payload, body(job));
    (job, property(delivery, "offset").unwrap().parse().unwrap())
}

impl Load {
    async fn connect(&self, node: u64, name: &str) -> Option<MqttClient> {
        sleep(RECONNECT_AFTER).await;
        let port = *self.ports.lock().unwrap().get(&node)?;
        let mut options = MqttOptions::new(format!("{name}-{node}"), "127.0.0.1", port);
        let mut network = options.network_options();
        network.set_tcp_nodelay(true);
        options.set_manual_acks(true).set_network_options(network);
        MqttClient::try_connect_with(options).await.ok()
    }

    async fn publish(&self, node: u64) -> Option<()> {
        let mut client = self.connect(node, "publisher").await?;
        loop {
            let numbers = {
                let history = &mut *self.history.lock().unwrap();
                let (is_ahead, sent) =
                    (history.confirmed.len() > history.worked.len() + LEAD, history.sent.entry(node).or_default());
                let count = if is_ahead { 1 } else { WINDOW };
                *sent += count;
                *sent - count..*sent
            };
            for number in numbers.clone() {
                let key = user_properties(&[("ordering-key", &node.to_string())]);
                client
                    .raw
                    .publish_with_properties(JOBS, QoS::AtLeastOnce, false, body((node, number)), key)
                    .await
                    .ok()?;
            }
            for number in numbers {
                let reply = client.try_reply().await.ok()?;
                assert!(matches!(&reply, Packet::PubAck(it) if it.reason == PubAckReason::Success), "{reply:?}");
                self.history.lock().unwrap().confirmed.insert((node, number));
            }
        }
    }

    async fn consume(&self, node: u64, group: &str) -> Option<()> {
        let mut client = self.connect(node, group).await?;
        let user_properties = user_properties(&[("consumer-group", group), ("ack-mode", "auto")]).user_properties;
        let options = SubscribeProperties { id: None, user_properties };
        client.raw.subscribe_with_properties(JOBS, QoS::AtLeastOnce, options).await.ok()?;
        loop {
            let delivery = client.try_next().await.ok()?;
            {
                let History { worked, audited, .. } = &mut *self.history.lock().unwrap();
                if group == "workers" { worked } else { audited }.push(read(&delivery));
            }
            client.raw.ack(&delivery).await.ok()?;
        }
    }

    fn start(&self, node: u64, group: Option<&'static str>, tasks: &mut JoinSet<()>) {
        let load = self.clone();
        tasks.spawn(async move {
            loop {
                match group {
                    Some(group) => load.consume(node, group).await,
                    None => load.publish(node).await,
                };
            }
        });
    }

    /// Waits for the confirm of a job that has yet to be sent through one of these nodes.
    #[track_caller]
    fn wait_for_confirms(&self, nodes: &[u64]) {
        let sent = self.history.lock().unwrap().sent.clone();
        let is_new =
            |node: &u64| self.history.lock().unwrap().confirmed_of(*node) >= sent.get(node).copied().or(Some(0));
        wait_until("confirms", || nodes.iter().any(is_new));
    }
}

fn inflict(fault: Fault, victim: u64, cluster: &mut Cluster, load: &Load) {
    let others = cluster.others(victim);
    if matches!(fault, Fault::Kill | Fault::Stop | Fault::LoseDisk) {
        load.ports.lock().unwrap().remove(&victim);
    }
    match fault {
        Fault::Kill => cluster.kill(victim),
        Fault::Stop => cluster.stop(victim),
        Fault::LoseDisk => cluster.lose_disk(victim),
        Fault::Pause => cluster[victim].pause(),
        _ => {
            for &other in &others[..if fault == Fault::CutOneLink { 1 } else { others.len() }] {
                (fault != Fault::Deafen).then(|| cluster.network.cut(victim, other));
                (fault != Fault::Mute).then(|| cluster.network.cut(other, victim));
            }
        }
    }
}

fn mend(fault: Fault, victim: u64, cluster: &mut Cluster, load: &Load) {
    match fault {
        Fault::Kill | Fault::Stop | Fault::LoseDisk => cluster.run(victim),
        Fault::Pause => cluster[victim].signal(Signal::CONT),
        Fault::CutOneLink => {}
        _ => wait_until("the victim to notice", || !cluster.is_ready(victim)),
    }
    cluster.network.heal();
    load.ports.lock().unwrap().insert(victim, cluster[victim].mqtt_port());
}

/// Fails if any of the tasks has.
async fn end(mut tasks: JoinSet<()>) {
    tasks.abort_all();
    while let Some(ended) = tasks.join_next().await {
        assert!(ended.unwrap_err().is_cancelled());
    }
}

/// Waits for as long as the group makes progress.
fn drain(cluster: &Cluster, group: &str) {
    let mut left = u64::MAX;
    while left > 0 {
        let before = left;
        wait_until("the group to drain", || {
            let group = cluster[2].get(&format!("/api/v1/queues/jobs/groups/{group}")).1;
            left = serde_json::from_str::<Value>(&group).unwrap()["lag"].as_u64().unwrap_or(before);
            left < before
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_invents_or_reorders_a_message() {
    let count = env::var("WEIR_FAULTS").map_or(FAULTS.len() + 2, |count| count.parse().unwrap());
    let size = env::var("WEIR_NODES").map_or(3, |size| size.parse().unwrap());
    let mut cluster = Cluster::planned(size, "queue_manager: { max_delivery_count: 1000, visibility_timeout: 2s }")
        .with_default_timeout()
        .started();
    for command in ["queue create jobs", "group create jobs workers", "group create jobs auditors"] {
        cluster.weir(1, command).unwrap();
    }
    let (load, mut publishers, mut consumers) = (Load::default(), JoinSet::new(), JoinSet::new());
    for node in 1..=size {
        load.ports.lock().unwrap().insert(node, cluster[node].mqtt_port());
        load.start(node, None, &mut publishers);
        load.start(node, Some("workers"), &mut consumers);
    }

    let mut outages = BTreeMap::<_, Vec<_>>::new();
    for (round, fault) in FAULTS.into_iter().cycle().take(count).enumerate() {
        let leader = cluster.settle();
        (1..=size).for_each(|node| load.wait_for_confirms(&[node]));
        // The two cycles have no common factor, so each fault meets the leader and the followers.
        let victim = if round % 3 == 2 { cluster.others(leader)[round % 2] } else { leader };
        let followers = cluster.others(leader).into_iter().filter(|&node| node != victim);
        let also_down = Vec::from_iter(followers.take(size as usize / 2 - 1));
        also_down.iter().for_each(|&node| inflict(Fault::Kill, node, &mut cluster, &load));
        let (others, started) = (cluster.others(victim), Instant::now());
        inflict(fault, victim, &mut cluster, &load);
        load.wait_for_confirms(&others);
        outages.entry((fault, victim == leader)).or_default().push(started.elapsed().as_millis());
        mend(fault, victim, &mut cluster, &load);
        also_down.iter().for_each(|&node| mend(Fault::Kill, node, &mut cluster, &load));
    }

    cluster.settle();
    println!("milliseconds until a confirm, by fault and whether it hit the leader: {outages:?}");
    end(publishers).await;
    drain(&cluster, "workers");
    end(consumers).await;
    let mut auditors = JoinSet::new();
    load.start(1, Some("auditors"), &mut auditors);
    drain(&cluster, "auditors");
    end(auditors).await;
    let history = load.history.lock().unwrap().clone();
    assert_eq!(history.check(), Ok(()));
    let distinct = BTreeSet::from_iter(&history.worked).len();
    println!("{count} faults, {} confirmed, {} repeats", history.confirmed.len(), history.worked.len() - distinct);
}
