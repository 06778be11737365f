//! A node that comes back without all that it had neither leads nor helps to elect until it has caught up.

use std::time::Duration;

use weir_tests::cluster::Cluster;
use weir_tests::{Broker, wait_until, weir};

use crate::files;

const FILL: &str = "--size 100KB --window 4 --consumers 0 --messages";
const RECEIVING: &str = "receiving a snapshot";

/// Starts an empty node, and returns once the leader has sent it about `bytes` and can send no more.
fn stall_catching_up(cluster: &mut Cluster, leader: u64, node: u64, bytes: usize) {
    cluster.network.cut_after(leader, node, bytes);
    cluster.run(node);
    wait_until("it to be catching up", || cluster.network.is_cut(leader, node));
}

#[track_caller]
fn assert_all_hold(cluster: &Cluster, messages: u64) {
    assert_eq!(cluster.json(cluster.settle(), "queue show bench")["messages"], messages);
    cluster.assert_identical();
}

#[test]
fn emptied_nodes_wait_for_a_survivor_that_dies_while_they_catch_up() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let survivor = cluster.settle();
    cluster.bench(survivor, &format!("{FILL} 400"));
    let emptied = cluster.others(survivor);
    emptied.iter().for_each(|&id| cluster.lose_disk(id));
    cluster.stop(survivor);
    cluster.refound(survivor);
    cluster.run(survivor);
    emptied.iter().for_each(|&id| stall_catching_up(&mut cluster, survivor, id, 4 << 20));
    cluster.kill(survivor);
    cluster.assert_serves_nobody(emptied[0]);
    // They serve nobody after a restart either, although they then have files.
    emptied.iter().for_each(|&id| cluster.run(id));
    cluster.assert_serves_nobody(emptied[1]);
    cluster.network.heal();
    cluster.run(survivor);
    assert_all_hold(&cluster, 400);
}

#[test]
fn an_emptied_node_that_was_once_the_only_voter_does_not_lead_again() {
    let mut cluster = Cluster::planned(1, "").with_default_timeout().started();
    cluster.bench(1, &format!("{FILL} 100"));
    for id in [2, 3] {
        cluster.add(id, 1);
        cluster.run(id);
        cluster.settle();
    }
    cluster.make_leader(2);
    cluster.lose_disk(1);
    stall_catching_up(&mut cluster, 2, 1, 3 << 20);
    cluster.assert_serves_nobody(1);
    cluster.bench(3, &format!("{FILL} 1"));
    cluster.network.heal();
    assert_all_hold(&cluster, 101);
}

#[test]
fn an_emptied_founder_does_not_take_the_others_back_to_its_first_snapshot() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout();
    let mut single = Broker::start();
    let fill = format!("bench amqp://127.0.0.1:{} --consumers 0 --messages 1", single.amqp_port());
    assert!(weir().args(fill.split(' ')).output().unwrap().status.success());
    single.restart_with(&cluster.config(3));
    cluster.adopt(3, single);
    (1..=2).for_each(|id| cluster.run(id));
    cluster.settle();
    cluster.make_leader(1);
    // This is too little for a checkpoint, so the snapshot is still the founder's.
    cluster.bench(1, "--size 20KB --window 4 --consumers 0 --messages 100");
    cluster.lose_disk(3);
    // The leader never hears that the snapshot has arrived, and so sends none of the entries after it.
    cluster.network.set_latency(Duration::from_millis(50));
    let received = cluster[3].log().matches(RECEIVING).count();
    cluster.run(3);
    wait_until("the snapshot to begin", || cluster[3].log().matches(RECEIVING).count() > received);
    cluster.network.cut(3, 1);
    wait_until("the snapshot to be installed", || !files::paths(&cluster[3], "segment").is_empty());
    cluster.network.set_latency(Duration::ZERO);
    cluster.kill(1);
    (2..=3).for_each(|id| cluster.assert_serves_nobody(id));
    cluster.network.heal();
    cluster.run(1);
    assert_all_hold(&cluster, 101);
}

#[test]
fn a_majority_of_empty_nodes_founds_no_second_cluster() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    cluster.make_leader(3);
    cluster.bench(3, "--consumers 0 --messages 1000");
    (1..=2).for_each(|id| cluster.lose_disk(id));
    cluster.stop(3);
    (1..=2).for_each(|id| cluster.run(id));
    (1..=2).for_each(|id| cluster.assert_serves_nobody(id));
    cluster[1].wait_for_log("node 3 does not answer, and a new cluster needs every peer");
    cluster.refound(3);
    cluster.run(3);
    assert_all_hold(&cluster, 1000);
}

#[test]
fn an_emptied_node_whose_peers_are_outdated_founds_no_second_cluster() {
    let mut cluster = Cluster::planned(1, "").started();
    let alone = cluster.config(1);
    for id in [2, 3] {
        cluster.add(id, 1);
        cluster.run(id);
        cluster.settle();
    }
    // As a follower it is called at every heartbeat, and as a lost leader only at the others' polls.
    for leader in [2, 1] {
        cluster.make_leader(leader);
        cluster.lose_disk(1);
        cluster.adopt(1, Broker::with_config(&alone));
        cluster[1].wait_for_log("of an existing cluster has called, and is not in cluster.peers");
        cluster.run(1);
        cluster.assert_identical();
    }
}

#[test]
fn a_grown_cluster_confirms_nothing_on_one_disk() {
    let mut cluster = Cluster::planned(1, "").with_default_timeout().started();
    cluster.bench(1, &format!("{FILL} 100"));
    for id in [2, 3] {
        cluster.add(id, 1);
        cluster.run(id);
        cluster.settle();
    }
    cluster.make_leader(1);
    for id in [3, 2] {
        cluster.lose_disk(id);
        stall_catching_up(&mut cluster, 1, id, 3 << 20);
    }
    cluster.assert_serves_nobody(1);
    cluster.network.heal();
    assert_all_hold(&cluster, 100);
}

#[test]
fn nodes_that_have_run_alone_and_stored_nothing_form_a_cluster() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout();
    for id in 1..=3 {
        let mut node = Broker::with_config(&format!("virtual_hosts: [only-on-{id}]"));
        assert!(node.stop().success());
        node.restart_with(&cluster.config(id));
        cluster.adopt(id, node);
    }
    cluster.bench(cluster.settle(), "--consumers 0 --messages 10");
    wait_until("their own metadata to go", || {
        (1..=3).all(|id| !cluster[id].get("/api/v1/cluster/metadata").1.contains("only-on"))
    });
    assert_all_hold(&cluster, 10);
}

#[test]
fn a_node_keeps_what_a_leader_that_an_old_copy_elected_lacks() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    cluster.make_leader(1);
    (2..=3).for_each(|id| cluster.stop(id));
    let old = files::read(&cluster[2]);
    cluster.run(2);
    cluster.settle();
    cluster.bench(1, &format!("{FILL} 120"));
    files::wait_for_checkpoint(&cluster[1]);
    (1..=2).for_each(|id| cluster.kill(id));
    files::replace(&cluster[2], &old);
    (2..=3).for_each(|id| cluster.run(id));
    cluster.settle();

    cluster.run(1);
    assert!(!cluster[1].wait_for_exit().success());
    assert!(cluster[1].log().contains("confirmed messages that the leader lacks"));
    assert_eq!(files::salvage(&cluster[1]), 120);
}

#[test]
fn a_node_that_is_put_back_to_an_old_copy_fetches_the_rest() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let node = cluster.others(leader)[0];
    cluster.stop(node);
    let old = files::read(&cluster[node]);
    cluster.run(node);
    cluster.bench(leader, "--consumers 0 --messages 100");
    cluster.assert_identical();
    cluster.kill(node);
    files::replace(&cluster[node], &old);
    cluster.run(node);
    cluster[node].wait_for_log("older than what it has acknowledged");
    assert_all_hold(&cluster, 100);

    // By now that copy is of a replica which has been replaced.
    cluster.kill(node);
    files::replace(&cluster[node], &old);
    cluster.run(node);
    cluster[node].wait_for_log("this node gives up its replica");
    assert_all_hold(&cluster, 100);
}

#[test]
fn a_leader_that_comes_back_follows_its_successor() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    for _ in 0..4 {
        cluster.make_leader(3);
        cluster.kill(3);
        let successor = cluster.settle();
        let term = cluster.status(successor)["term"].clone();
        cluster.run(3);
        assert_eq!((cluster.settle(), &cluster.status(3)["term"]), (successor, &term));
    }
}
