//! A node whose files are damaged is repaired from the others, and replicas that differ are reported.

use std::fs;

use weir_tests::cluster::Cluster;
use weir_tests::mqtt::{MqttClient, QoS, property};
use weir_tests::{wait_until, weir};

use crate::files;

const BACKLOG: &str = "--size 256KiB --messages 50 --window 4";
const REPAIR_STARTS: &str = "this node gives up its replica";

/// Starts a cluster that has segments on every node, and returns it with its leader.
fn filled() -> (Cluster, u64) {
    let cluster = Cluster::start();
    let leader = cluster.settle();
    fill(&cluster, leader);
    (cluster, leader)
}

fn fill(cluster: &Cluster, leader: u64) {
    cluster.bench(leader, &format!("{BACKLOG} --consumers 0"));
    (1..=3).for_each(|id| files::wait_for_checkpoint(&cluster[id]));
}

#[track_caller]
fn assert_repaired(cluster: &Cluster, node: u64) {
    wait_until("the replicas to agree", || cluster.weir(node, "cluster verify").is_ok());
    cluster.settle();
    cluster.make_leader(node);
    assert_eq!(cluster.bench(node, &format!("{BACKLOG} --publishers 0"))["delivered"], 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_cannot_read_a_segment_hands_over_and_is_repaired() {
    let (cluster, leader) = filled();
    files::corrupt(&cluster[leader], "segment");
    let options = [("consumer-group", "early"), ("prefetch", "50")];
    let mut worker = MqttClient::member(&cluster[leader], "worker", "$queue/bench", &options).await;
    for offset in 0..50 {
        assert_eq!(property(&worker.next().await, "offset"), Some(&*offset.to_string()));
    }
    cluster[leader].wait_for_log("this node has handed over reason=its data is damaged");
    cluster[leader].wait_for_log(REPAIR_STARTS);
    assert_repaired(&cluster, leader);
}

#[test]
fn a_damaged_snapshot_is_not_sent_again() {
    let (mut cluster, leader) = filled();
    let emptied = cluster.others(leader)[0];
    cluster.lose_disk(emptied);
    files::corrupt(&cluster[leader], "segment");
    cluster.run(emptied);
    cluster[leader].wait_for_log(REPAIR_STARTS);
    assert!(cluster[leader].log().matches("a snapshot did not arrive").count() <= 1);
    assert_repaired(&cluster, leader);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_that_cannot_read_its_retained_messages_hands_over_and_is_repaired() {
    let cluster = Cluster::start();
    let leader = cluster.settle();
    let mut publisher = MqttClient::connect(&cluster[leader], "publisher").await;
    publisher.raw.publish("state", QoS::AtLeastOnce, true, "on").await.unwrap();
    publisher.reply().await;
    fill(&cluster, leader);
    let node = cluster.others(leader)[0];
    files::corrupt(&cluster[node], "segment");
    // A periodic comparison may find the damage first, and then this is refused.
    _ = cluster.weir(node, &format!("cluster transfer-leader {node}"));
    cluster[node].wait_for_log(REPAIR_STARTS);
    assert_repaired(&cluster, node);
    assert_eq!(MqttClient::member(&cluster[node], "panel", "state", &[]).await.next().await.payload, "on");
}

#[test]
fn a_node_starts_on_any_damaged_or_missing_file_and_is_repaired() {
    let (mut cluster, leader) = filled();
    let node = cluster.others(leader)[0];
    for (prefix, is_removed) in [
        ("checkpoint-copy", false),
        ("checkpoint", false),
        ("log", false),
        ("log", true),
        ("member", false),
        ("segment", true),
    ] {
        cluster.weir(leader, "publish jobs job").unwrap();
        cluster.assert_identical();
        cluster.stop(node);
        match is_removed {
            true => files::paths(&cluster[node], prefix).iter().for_each(|path| fs::remove_file(path).unwrap()),
            false => files::corrupt(&cluster[node], prefix),
        }
        cluster.run(node);
        cluster.assert_identical();
    }
    assert_eq!(cluster[node].log().matches("will be fetched from the others").count(), 5);
    assert_repaired(&cluster, node);
}

#[test]
fn damage_that_no_client_meets_is_found_and_repaired_on_one_node_at_a_time() {
    let (cluster, leader) = filled();
    let damaged = cluster.others(leader);
    let times_alone = || cluster[leader].log().matches("until a second node has the data").count();
    let at_the_founding = times_alone();
    damaged.iter().for_each(|&node| files::corrupt(&cluster[node], "segment"));
    assert_eq!(cluster.weir(leader, "cluster verify").unwrap_err().0, 7);
    damaged.iter().for_each(|&node| cluster[node].wait_for_log(REPAIR_STARTS));
    assert_repaired(&cluster, damaged[0]);
    assert_eq!(times_alone(), at_the_founding);
}

#[test]
fn a_damaged_survivor_is_not_refounded_and_can_be_salvaged() {
    let (mut cluster, survivor) = filled();
    cluster.bench(survivor, "--consumers 0 --messages 7");
    (1..=3).for_each(|id| cluster.kill(id));
    assert_eq!(files::salvage(&cluster[survivor]), 57);

    files::corrupt(&cluster[survivor], "segment");
    let refounded = weir().args(["refound", "--yes", "--data-dir"]).arg(cluster[survivor].data_dir()).output().unwrap();
    assert_eq!(refounded.status.code(), Some(7), "{refounded:?}");
    // This corrupts the journal's first batch, which the checkpoint has made unnecessary.
    files::corrupt(&cluster[survivor], "log-00000000000000000001");
    let segments = files::paths(&cluster[survivor], "segment").len() as u64;
    let salvaged = files::salvage(&cluster[survivor]);
    assert!((57 - segments..57).contains(&salvaged), "{salvaged}");
}

#[test]
fn another_clusters_data_is_left_alone_even_if_it_is_damaged() {
    let mut other = Cluster::start();
    other.weir(1, "publish jobs theirs").unwrap();
    other.kill(3);
    files::corrupt(&other[3], "member");
    let theirs = files::read(&other[3]);
    drop(other);

    let mut cluster = Cluster::start();
    cluster.kill(3);
    files::replace(&cluster[3], &theirs);
    cluster.run(3);
    cluster[3].wait_for_log("has another cluster's data");
    cluster[3].wait_for_log("not a member of the cluster yet");
    assert!(files::read(&cluster[3]) == theirs);
}

#[test]
fn a_replica_that_differs_is_reported() {
    let (cluster, leader) = filled();
    wait_until("a comparison that nobody has asked for", || cluster.status(leader)["members"][0]["replica"] == "same");
    let [odd, sound] = cluster.others(leader)[..] else { panic!("not three nodes") };
    // The last byte of a block belongs to a message body. With a matching checksum, the node cannot detect the change
    // alone.
    let path = files::paths(&cluster[odd], "segment").remove(0);
    let mut segment = fs::read(&path).unwrap();
    let end = 24 + u32::from_le_bytes(*segment[12..].first_chunk().unwrap()) as usize;
    segment[end - 1] ^= 1;
    let checksum = crc32c::crc32c(&segment[12..end]);
    segment[8..12].copy_from_slice(&checksum.to_le_bytes());
    fs::write(path, segment).unwrap();

    let (status, message) = cluster.weir(sound, "cluster verify").unwrap_err();
    assert!(status == 7 && message.contains(&format!("node {odd} differs")), "{message}");
    cluster[leader].wait_for_log(&format!("a replica differs from the others node={odd}"));
    let (_, refusal) = cluster.weir(sound, &format!("cluster transfer-leader {odd}")).unwrap_err();
    assert!(refusal.contains("its replica differs"), "{refusal}");
    cluster.make_leader(sound);
    let differs = |id| cluster[sound].metric(&format!(r#"weir_cluster_replica_differs{{node="{id}"}}"#));
    assert_eq!([odd, sound, leader].map(differs), [1.0, 0.0, 0.0].map(Some));
}
