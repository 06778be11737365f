//! The leader loses contact with the majority, or the majority is lost for good.

use amqprs::channel::QueueDeclareArguments;
use weir_tests::amqp091::Client;
use weir_tests::cluster::Cluster;
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, wait_until, weir};

#[test]
fn the_follower_of_a_leader_without_a_majority_is_not_ready() {
    let mut cluster = Cluster::planned(5, "").with_default_timeout().started();
    let leader = cluster.settle();
    let [follower, ref dead @ ..] = cluster.others(leader)[..] else { panic!("not five nodes") };
    let dead = dead.to_vec();
    dead.iter().for_each(|&id| cluster.kill(id));
    wait_until("it to notice", || cluster[follower].get("/readyz") == (503, "no leader\n".into()));
    // The leader probes its followers from time to time, and does so while this request waits.
    cluster.assert_serves_nobody(follower);
    let log = cluster[follower].log();
    assert!(log.rfind("the cluster has a leader") < log.rfind("no leader is in touch"));
    assert_eq!(cluster[follower].metric("weir_cluster_has_leader"), Some(0.0));

    cluster.run(dead[0]);
    cluster.settle();
    cluster.weir(follower, "publish jobs job").unwrap();
}

#[test]
fn the_follower_of_a_leader_without_a_majority_helps_the_rest_to_elect_another() {
    let mut cluster = Cluster::planned(5, "").with_default_timeout().started();
    let isolated = cluster.settle();
    let [follower, dead, third, fourth] = cluster.others(isolated)[..] else { panic!("not five nodes") };
    cluster.kill(dead);
    for id in [third, fourth] {
        cluster.network.cut(isolated, id);
        cluster.network.cut(id, isolated);
    }
    cluster.stop_waiting_for(isolated);
    cluster.settle();
    cluster.weir(follower, "publish jobs job").unwrap();
}

fn refound(node: &Broker, options: &[&str]) -> Option<i32> {
    weir().args(["refound", "--data-dir"]).arg(node.data_dir()).args(options).output().unwrap().status.code()
}

#[test]
fn a_lone_survivor_founds_a_new_cluster_which_the_old_nodes_cannot_enter() {
    let mut cluster = Cluster::start();
    let lost = cluster.settle();
    let [survivor, stale] = cluster.others(lost)[..] else { panic!("not three nodes") };
    cluster.kill(stale);
    // This is enough for a checkpoint, with more entries in the log after it.
    cluster.bench(lost, "--size 256KiB --messages 50 --window 4 --consumers 0");
    cluster.weir(lost, "publish jobs last").unwrap();
    cluster.lose_disk(lost);
    assert_eq!(refound(&cluster[survivor], &["--yes"]), Some(4), "it runs");
    cluster.kill(survivor);
    let tries = [&[][..], &["--yes"], &["--yes"]];
    assert_eq!(tries.map(|options| refound(&cluster[survivor], options)), [6, 0, 0].map(Some));

    [survivor, lost, stale].into_iter().for_each(|id| cluster.run(id));
    cluster[stale].wait_for_log("has another cluster's data");
    cluster.lose_disk(stale);
    cluster.run(stale);
    cluster.settle();
    cluster.stop(survivor);
    cluster.settle();
    assert_eq!(cluster.weir(stale, "message jobs:0 --body").unwrap(), "last");
    assert_eq!(cluster.bench(lost, "--size 256KiB --messages 50 --publishers 0")["delivered"], 50);
}

#[test]
fn emptied_nodes_wait_for_the_survivor_and_it_for_one_of_them() {
    let mut cluster = Cluster::start();
    cluster.add(4, 1);
    cluster.run(4);
    cluster.settle();
    cluster.make_leader(1);
    for id in [2, 3] {
        cluster.weir(1, &format!("cluster remove {id} --yes")).unwrap();
        cluster.lose_disk(id);
    }
    cluster.weir(1, "publish jobs precious").unwrap();
    let committed = cluster.status(1)["committed"].as_u64();
    cluster.lose_disk(4);
    cluster.run(1);
    wait_until("it to show its whole log", || cluster.status(1)["last_index"].as_u64() >= committed);

    // The empty nodes would be a majority of their peers, and only one of them has seen the survivor.
    cluster.run(4);
    cluster[4].wait_for_log("the nodes that have data have no leader");
    cluster.kill(1);
    (2..=3).for_each(|id| cluster.run(id));
    (2..=4).for_each(|id| cluster[id].wait_for_log("node 1 does not answer, and a new cluster needs every peer"));
    (2..=4).for_each(|id| cluster.kill(id));

    assert_eq!(refound(&cluster[1], &["--yes"]), Some(0));
    cluster.run(1);
    wait_until("it to say so", || cluster[1].get("/readyz").1 == "waiting for a second node to have the data\n");
    assert!(cluster.weir(1, "cluster status").unwrap().contains("until a second node"));
    cluster.run(4);
    cluster.settle();
    assert_eq!(cluster.weir(4, "message jobs:0 --body").unwrap(), "precious");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_replaces_silent_connections_before_its_lease_ends() {
    let cluster = Cluster::start();
    let mut publisher = MqttClient::connect(&cluster[cluster.settle()], "publisher").await;
    cluster.network.silence_connections();
    // The entry waits for a new connection too, for longer than a lease lasts.
    publisher.publish("$queue/jobs", "job").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transient_queue_outlasts_a_long_loss_of_the_quorum() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let mut client = Client::connect(&cluster[1]).await;
    client.channel.queue_declare(QueueDeclareArguments::new("jobs")).await.unwrap();
    client.publish("jobs", "job").await;
    (2..=3).for_each(|id| cluster.kill(id));
    assert_eq!(client.try_notice().await, None);
    (2..=3).for_each(|id| cluster.run(id));
    assert_eq!(cluster.json(cluster.settle(), "queue show jobs")["messages"], 1);

    (1..=3).for_each(|id| cluster.kill(id));
    (1..=3).for_each(|id| cluster.run(id));
    assert!(cluster.weir(cluster.settle(), "queue show jobs").is_err());
}

#[test]
fn a_single_nodes_data_is_not_refounded() {
    let mut single = Broker::start();
    single.kill();
    assert_eq!(refound(&single, &["--yes"]), Some(4));
    single.restart();
}

#[test]
fn a_single_nodes_data_is_not_extracted_and_the_target_stays_usable() {
    let (mut single, target) = (Broker::start(), tempfile::tempdir().unwrap());
    single.kill();
    for _ in 0..2 {
        let mut extract = weir();
        let output = extract.arg("extract").arg(target.path()).arg("--data-dir").arg(single.data_dir()).output();
        let std::process::Output { status, stderr, .. } = output.unwrap();
        let said = String::from_utf8(stderr).unwrap();
        assert!(status.code() == Some(4) && said.contains("holds no data of a cluster"), "{status}: {said}");
    }
}

#[test]
fn distant_nodes_found_a_cluster_and_elect_a_leader() {
    let cluster = Cluster::planned(3, "").with_default_timeout();
    cluster.network.set_latency(std::time::Duration::from_millis(55));
    let mut cluster = cluster.started();
    cluster.kill(cluster.settle());
    cluster.weir(cluster.settle(), "publish jobs job").unwrap();
}
