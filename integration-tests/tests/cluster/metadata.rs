//! Users, virtual hosts and policies are the same on every node, whatever each node's file says.

use std::io::{Write, read_to_string};
use std::net::TcpStream;

use serde_json::{Value, json};
use weir_tests::cluster::Cluster;
use weir_tests::{Broker, wait_until, weir};

const OPEN: &str = "allow_anonymous: true\nanonymous: { admin: full }\n";
/// `ann:secret`, for HTTP's basic authentication.
const ANN: &str = "YW5uOnNlY3JldA==";

fn with_ann() -> String {
    format!(
        "{OPEN}users: [{{ name: ann, admin: full, password_hash: '{}' }}, {{ name: bob }}]",
        weir_access::hash_password(b"secret").unwrap()
    )
}

/// Asks a route that the node answers itself, leader or not.
fn lets_ann_in(cluster: &Cluster, id: u64) -> bool {
    let mut socket = TcpStream::connect(("127.0.0.1", cluster[id].http_port())).unwrap();
    write!(socket, "GET /metrics HTTP/1.0\r\nAuthorization: Basic {ANN}\r\n\r\n").unwrap();
    read_to_string(socket).unwrap().starts_with("HTTP/1.0 200")
}

fn own_snapshot(cluster: &Cluster, id: u64) -> Value {
    serde_json::from_str(&cluster[id].get("/api/v1/cluster/metadata").1).unwrap()
}

fn assert_same_everywhere(cluster: &Cluster) {
    let leader = cluster.settle();
    let export = cluster.json(leader, "export");
    for id in cluster.others(leader) {
        wait_until("the follower's snapshot", || own_snapshot(cluster, id) == export);
    }
}

fn differing(cluster: &Cluster, id: u64) -> Vec<u64> {
    let members = cluster.status(id)["members"].as_array().unwrap().clone();
    members.iter().filter(|it| it["file_differs"] == true).map(|it| it["id"].as_u64().unwrap()).collect()
}

#[test]
fn what_is_changed_through_one_node_holds_on_the_others_when_it_is_killed() {
    let mut cluster = Cluster::planned(3, OPEN).started();
    let leader = cluster.settle();
    for command in [
        "user add ann --no-password --role monitor",
        "vhost add shop",
        "policy set short * retention.max_messages=2 --vhost shop",
        "queue create orders max_priority=3 --vhost shop",
        "exchange create events --vhost shop",
        "binding create events orders --vhost shop",
    ] {
        cluster.weir(leader, command).unwrap();
    }
    let export = cluster.json(leader, "export");
    assert_same_everywhere(&cluster);
    cluster.kill(leader);
    let next = cluster.settle();
    assert_eq!(cluster.json(next, "export"), export);
    let through = cluster.others(next)[0];
    assert_eq!([(); 3].map(|()| cluster.weir(through, "publish new x --vhost shop").is_ok()), [true, true, false]);

    cluster.weir(through, "queue delete orders --yes --vhost shop").unwrap();
    cluster.lose_disk(leader);
    cluster.run(leader);
    assert_same_everywhere(&cluster);
}

#[test]
fn a_removed_user_stays_removed_through_restarts_and_elections_with_stale_files() {
    let mut cluster = Cluster::planned(3, &with_ann()).started();
    let leader = cluster.settle();
    assert!((1..=3).all(|id| lets_ann_in(&cluster, id)));
    cluster.weir(leader, "user delete ann --yes").unwrap();
    // Bob goes by an edit to one follower's file.
    let (edited, without_bob) = (cluster.others(leader)[0], ", { name: bob }");
    let config = cluster.config(edited).replace(without_bob, ", { name: carl }");
    assert!(cluster[edited].reload_with(&config).contains("reloaded the configuration"));
    assert_same_everywhere(&cluster);
    assert_eq!(differing(&cluster, leader), cluster.others(edited));

    (1..=3).for_each(|id| cluster.kill(id));
    cluster.run(edited);
    assert!(!lets_ann_in(&cluster, edited), "without a leader");
    (1..=3).filter(|&id| id != edited).for_each(|id| cluster.run(id));
    for id in 1..=3 {
        cluster.make_leader(id);
        assert_eq!(cluster.json(id, "export")["users"], json!([{ "name": "carl" }]));
        assert!(!lets_ann_in(&cluster, id));
    }
}

#[test]
fn a_node_with_a_tighter_file_is_named_and_drops_nothing_when_it_leads() {
    let mut cluster =
        Cluster::planned(3, "queue_manager: { overflow: drop-oldest, retention: { max_messages: 10 } }").started();
    let leader = cluster.settle();
    let stale = cluster.others(leader)[0];
    for id in cluster.others(stale) {
        let config = cluster.config(id).replace("max_messages: 10", "max_messages: 5000");
        cluster[id].reload_with(&config);
    }
    cluster.bench(leader, "--to $queue/jobs --consumers 0 --messages 1000");
    cluster.kill(stale);
    cluster.run(stale);
    cluster.settle();
    cluster.make_leader(stale);
    assert_eq!(cluster.json(stale, "queue show jobs")["messages"], 1000);

    let named = format!("file of node {stale} differs");
    assert!(cluster.weir(leader, "status").unwrap().contains(&named));
    assert_eq!(cluster.weir(leader, "cluster status").unwrap().matches("differs").count(), 1);
    let metric = |id| cluster[leader].metric(&format!("weir_cluster_file_differs{{node=\"{id}\"}}"));
    assert_eq!([stale, leader].map(metric), [Some(1.0), Some(0.0)]);
}

#[test]
fn a_node_that_was_administered_alone_brings_its_metadata_into_the_cluster() {
    let (mut cluster, mut alone) = (Cluster::planned(3, ""), Broker::start());
    let url = format!("http://127.0.0.1:{}", alone.http_port());
    assert!(weir().args(["vhost", "add", "shop", "--url", &url]).output().unwrap().status.success());
    alone.restart_with(&cluster.config(3));
    cluster.adopt(3, alone);
    (1..=2).for_each(|id| cluster.run(id));
    assert_eq!(cluster.json(cluster.settle(), "export"), json!({ "virtual_hosts": ["shop"] }));
}
