//! A slip in one node's file costs the cluster neither its data nor its majority.

use std::time::Instant;

use weir_tests::cluster::{Cluster, SECRET};
use weir_tests::{Authority, Broker, weir};

#[test]
fn a_newcomer_with_a_members_id_does_not_unseat_it() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let [healthy, lost] = cluster.others(leader)[..] else { panic!("not three nodes") };
    cluster.lose_disk(lost);
    let twin = Broker::with_config(&cluster.config(healthy));
    twin.wait_for_log(&format!("another node has the id {healthy}"));
    cluster.weir(healthy, "publish jobs job").unwrap();
    cluster.run(lost);
    cluster.settle();
}

#[test]
fn of_two_nodes_with_one_id_only_the_one_at_its_address_founds() {
    let mut cluster = Cluster::planned(3, "");
    cluster.run(1);
    let twin = Broker::with_config(&cluster.config(2));
    twin.wait_for_log("no peer finds this node at its address");
    cluster.run(2);
    cluster.settle();
    twin.wait_for_log("another node has the id 2");
}

#[test]
fn no_cluster_is_founded_beside_data_that_a_refused_node_may_have() {
    let ca = Authority::default();
    let tls = format!("  tls_ca: {:?}\n{}", ca.path("ca.pem"), ca.config());
    let other_secret = SECRET.replace('0', "x");
    for (secret, its_tls, others_tls) in [(&*other_secret, "", ""), (SECRET, "", &*tls), (SECRET, &*tls, "")] {
        let mut cluster = Cluster::planned(3, others_tls);
        let (mut single, started) = (Broker::start(), Instant::now());
        let publish = format!("publish jobs precious --url 127.0.0.1:{}", single.http_port());
        assert!(weir().args(publish.split(' ')).output().unwrap().status.success());
        single.restart_with(&(cluster.config(1).replace(SECRET, secret).replace(others_tls, "") + its_tls));
        cluster.adopt(1, single);
        (2..=3).for_each(|id| cluster.run(id));
        cluster[2].wait_for_log("a peer that may have data fails the handshake, or has stopped");
        let complaints = cluster[2].log().matches("cannot talk to a peer").count();
        assert!(complaints as u64 <= started.elapsed().as_secs(), "{complaints}");
        cluster.run(1);
        cluster.settle();
        assert_eq!(cluster.weir(3, "message jobs:0 --body").unwrap(), "precious");
    }
}
