//! A slip in one node's file costs the cluster neither its data nor its majority.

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
fn no_cluster_is_founded_beside_data_that_a_refused_node_may_have() {
    let ca = Authority::default();
    let tls = format!("  tls_ca: {:?}\n{}", ca.path("ca.pem"), ca.config());
    let other_secret = SECRET.replace('0', "x");
    for (secret, its_tls, others_tls) in [(&*other_secret, "", ""), (SECRET, "", &*tls), (SECRET, &*tls, "")] {
        let mut cluster = Cluster::planned(3, others_tls);
        let mut single = Broker::start();
        let publish = format!("publish jobs precious --url 127.0.0.1:{}", single.http_port());
        assert!(weir().args(publish.split(' ')).output().unwrap().status.success());
        single.restart_with(&(cluster.config(1).replace(SECRET, secret).replace(others_tls, "") + its_tls));
        cluster.adopt(1, single);
        (2..=3).for_each(|id| cluster.run(id));
        cluster[2].wait_for_log("a peer that may have data runs, and the handshake with it fails");
        cluster.run(1);
        cluster.settle();
        assert_eq!(cluster.weir(3, "message jobs:0 --body").unwrap(), "precious");
    }
}
