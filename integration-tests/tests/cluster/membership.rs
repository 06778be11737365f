//! Nodes come, go and catch up.

use std::fs;

use serde_json::{Value, json};
use weir_tests::{Broker, wait_until, weir};

use weir_tests::cluster::Cluster;

/// This is more than a replica's log keeps, so a node that misses it needs a snapshot.
const BACKLOG: &str = "--to $queue/backlog --size 256KiB --messages 400 --window 4";

fn roles(status: &Value) -> Vec<(u64, bool)> {
    let members = status["members"].as_array().unwrap().iter();
    members.map(|it| (it["id"].as_u64().unwrap(), it["role"] != "learner")).collect()
}

#[test]
fn a_node_that_lost_its_disk_catches_up_by_snapshot_and_can_lead() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let victim = cluster.others(leader)[0];
    cluster.bench(leader, &format!("{BACKLOG} --consumers 0"));
    wait_until("a purge", || cluster[leader].metric("weir_cluster_first_index") > Some(10.0));
    cluster.lose_disk(victim);
    cluster.run(victim);
    cluster.settle();
    assert_eq!(cluster[victim].log().matches("receiving a snapshot").count(), 2, "one was the founder's");
    cluster.run(victim);
    cluster.settle();
    cluster.make_leader(victim);
    assert_eq!(cluster.bench(victim, &format!("{BACKLOG} --publishers 0"))["delivered"], 400);
}

#[test]
fn a_node_that_the_majority_depends_on_catches_up_by_snapshot() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let stale = cluster.others(cluster.settle())[0];
    cluster.kill(stale);
    let leader = cluster.settle();
    wait_until("it to be given up", || cluster.status(leader)["members"][stale as usize - 1]["answering"] == false);
    cluster.bench(leader, &format!("{BACKLOG} --consumers 0"));
    wait_until("a purge", || cluster[leader].metric("weir_cluster_first_index") > Some(10.0));
    cluster.kill(cluster.others(leader)[0]);
    cluster.run(stale);
    cluster.settle();
    assert!(cluster[stale].log().matches("receiving a snapshot").count() > 1, "one was the founder's");
    cluster.weir(stale, "publish jobs job").unwrap();
}

#[test]
fn a_new_leader_takes_admin_commands_as_soon_as_the_transfer_returns() {
    let cluster = Cluster::start();
    for id in [1, 2, 3].repeat(3) {
        cluster.weir(id % 3 + 1, &format!("cluster transfer-leader {id}")).unwrap();
        assert_eq!(cluster.status(id)["leader"], id);
    }
    cluster.weir(3, "cluster remove 3 --yes").unwrap();
}

#[test]
fn a_node_that_lost_its_disk_does_not_help_a_stale_one_to_lead() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let leader = cluster.settle();
    let [stale, emptied] = cluster.others(leader)[..] else { panic!("not three nodes") };
    cluster.kill(stale);
    cluster.weir(leader, "publish jobs precious").unwrap();
    cluster.kill(leader);
    cluster.lose_disk(emptied);
    [stale, emptied].into_iter().for_each(|id| cluster.run(id));
    cluster.assert_serves_nobody(stale);
    cluster.run(leader);
    cluster.settle();
    assert_eq!(cluster.weir(emptied, "message jobs:0 --body").unwrap(), "precious");
}

#[test]
fn three_nodes_grow_to_five_and_shrink_again() {
    let mut cluster = Cluster::start();
    cluster.weir(1, "publish jobs first").unwrap();
    for id in [4, 5] {
        cluster.add(id, 2);
        assert_eq!(roles(&cluster.status(1)).pop(), Some((id, false)));
        cluster.run(id);
        cluster.settle();
    }
    assert_eq!(roles(&cluster.status(1)), Vec::from_iter((1..=5).map(|id| (id, true))));
    for (command, status) in [
        ("add 4 a:1", 4),
        ("add 6 nowhere", 4),
        (&*format!("add 6 {}", cluster.addresses[&1]), 4),
        ("remove 9 --yes", 3),
        ("remove 1", 6),
        ("transfer-leader 9", 3),
    ] {
        assert_eq!(cluster.weir(3, &format!("cluster {command}")).unwrap_err().0, status, "{command}");
    }

    cluster.make_leader(1);
    (1..=2).for_each(|id| cluster.kill(id));
    cluster.settle();
    assert!(cluster.weir(3, "cluster remove 4 --yes").unwrap_err().1.contains("no majority"));
    (1..=2).for_each(|id| _ = cluster.weir(3, &format!("cluster remove {id} --yes")).unwrap());
    cluster.kill(3);
    assert_eq!(roles(&cluster.status(cluster.settle())), [(3, true), (4, true), (5, true)]);
    assert_eq!(cluster.weir(5, "message jobs:0 --body").unwrap(), "first");
}

#[test]
fn a_single_nodes_data_founds_a_cluster_whose_backup_opens_on_a_single_node() {
    let mut cluster = Cluster::planned(3, "");
    let mut single = Broker::start();
    let fill = format!("bench amqp://127.0.0.1:{} --consumers 0 --messages 100", single.amqp_port());
    assert!(weir().args(fill.split(' ')).output().unwrap().status.success());
    single.restart_with(&cluster.config(2));
    cluster.adopt(2, single);
    [1, 3].into_iter().for_each(|id| cluster.run(id));
    cluster.settle();
    cluster.kill(2);
    let follower = cluster.others(cluster.settle())[0];
    cluster.bench(follower, "--consumers 0 --messages 50");

    let (archive, mut restored) = (cluster[2].data_dir().with_file_name("backup.tar"), Broker::start());
    cluster.weir(follower, &format!("backup {}", archive.display())).unwrap();
    restored.kill();
    fs::remove_dir_all(restored.data_dir()).unwrap();
    assert!(
        weir()
            .arg("restore")
            .arg(archive)
            .arg("--data-dir")
            .arg(restored.data_dir())
            .output()
            .unwrap()
            .status
            .success()
    );
    restored.restart();
    assert_eq!(restored.metric(r#"weir_queue_messages{vhost="/",queue="bench"}"#), Some(150.0));

    // It has data of its own now, which a cluster that exists cannot take in.
    restored.restart_with(&cluster.config(2));
    assert!(!restored.wait_for_exit().success() && restored.log().contains("only the first member"));
    restored.restart_with("");
    assert_eq!(restored.metric(r#"weir_queue_messages{vhost="/",queue="bench"}"#), Some(150.0));

    let output = weir().arg("check").arg("--data-dir").arg(cluster[2].data_dir()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("member of a cluster"), "{output:?}");
}

#[test]
fn the_status_and_the_metrics_show_a_node_that_is_down() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let [up, down] = cluster.others(leader)[..] else { panic!("not three nodes") };
    cluster.kill(down);
    cluster.weir(up, "publish jobs job").unwrap();
    let member = || cluster.json(up, "cluster status")["members"][down as usize - 1].clone();
    wait_until("the silence to show", || member()["answering"] == json!(false));
    assert!(member()["lag"].as_u64() > Some(0) && cluster.weir(up, "cluster status").unwrap().contains("silent for"));
    assert!(cluster[leader].metric(&format!(r#"weir_cluster_replication_lag_entries{{node="{down}"}}"#)) > Some(0.0));
    assert_eq!(
        [leader, up].map(|id| cluster[id].metric(r#"weir_cluster_role{role="leader"}"#)),
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(cluster[up].metric("weir_cluster_term"), cluster.status(leader)["term"].as_f64());

    let manual = include_str!("../../../docs/cluster.md");
    let page = cluster[leader].get("/metrics").1;
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE weir_cluster")?.split(' ').next()) {
        assert!(manual.contains(&format!("`weir_cluster{name}`")), "{name}");
    }
    let alerts = include_str!("../../../packaging/prometheus/alerts.yaml");
    for name in alerts.split([' ', '\n', '(', ')', '{']).filter(|word| word.starts_with("weir_cluster_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[test]
fn a_voter_is_not_removed_just_after_another_has_died() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let [healthy, dead] = cluster.others(leader)[..] else { panic!("not three nodes") };
    let can_stop = |cluster: &Cluster| {
        let status = cluster.status(healthy);
        [leader, healthy, dead].map(|id| status["members"][id as usize - 1]["can_stop"].as_bool().unwrap())
    };
    weir_tests::wait_until("every node to be spare", || can_stop(&cluster) == [true; 3]);
    cluster.kill(dead);
    assert_eq!(can_stop(&cluster), [false, false, true]);
    assert!(cluster.weir(leader, &format!("cluster remove {healthy} --yes")).unwrap_err().1.contains("no majority"));
    cluster.weir(healthy, "publish jobs job").unwrap();

    cluster.run(dead);
    cluster.settle();
    cluster.weir(leader, &format!("cluster remove {healthy} --yes")).unwrap();
    weir_tests::wait_until("the node to lose its leader", || !cluster.is_ready(healthy));
    weir_tests::wait_until("it to learn why", || {
        cluster.weir(healthy, "cluster status").unwrap().contains("has been removed")
    });
    assert_eq!(cluster.status(leader)["removed"], false);
}

#[test]
fn a_sole_voter_serves_with_nobody_to_answer_it() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let leader = cluster.settle();
    for id in cluster.others(leader) {
        cluster.weir(leader, &format!("cluster remove {id} --yes")).unwrap();
        cluster.kill(id);
    }
    for id in [4, 5] {
        cluster.add(id, leader);
    }
    // The load lasts for longer than any lease.
    assert_eq!(cluster.bench(leader, "--publishers 1 --rate 20 --messages 40")["delivered"], 40);
}

#[test]
fn a_node_that_cannot_take_a_checkpoint_is_not_made_the_leader() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let [stuck, sound] = cluster.others(leader)[..] else { panic!("not three nodes") };
    let obstacle = cluster[stuck].obstruct_checkpoints();
    cluster.bench(leader, "--size 256KiB --messages 160 --window 4 --consumers 0");
    wait_until("it to fall behind", || cluster[stuck].get("/readyz") == (503, "cannot take a checkpoint\n".into()));
    assert!(cluster[stuck].metric("weir_storage_errors_total") > Some(0.0));
    let status = cluster.status(sound);
    let member = |id: u64| &status["members"][id as usize - 1];
    assert_eq!(member(stuck)["problem"], "it cannot take a checkpoint");
    assert_eq!([stuck, sound].map(|id| member(id)["can_stop"].as_bool().unwrap()), [true, false]);
    let refusal = cluster.weir(leader, &format!("cluster transfer-leader {stuck}")).unwrap_err().1;
    assert!(refusal.contains("it cannot take a checkpoint"), "{refusal}");
    cluster.weir(sound, "publish jobs job").unwrap();

    fs::remove_dir(obstacle).unwrap();
    cluster.settle();
    cluster.stop(sound);
    cluster.make_leader(stuck);
    assert_eq!(cluster.json(stuck, "queue show bench")["messages"], 160);
}

#[test]
fn a_leader_whose_checkpoints_fail_hands_over() {
    let mut cluster = Cluster::start();
    let stuck = cluster.settle();
    let obstacle = cluster[stuck].obstruct_checkpoints();
    cluster.stop_waiting_for(stuck);
    let sound = cluster.others(stuck)[0];
    let load = format!("bench amqp://127.0.0.1:{} --size 256KiB --window 4 --consumers 0", cluster[sound].amqp_port());
    cluster.weir(sound, &format!("{load} --messages 1000")).unwrap_err();
    cluster[stuck].wait_for_log("this node has handed over reason=it cannot take a checkpoint");
    cluster.settle();
    cluster.weir(stuck, "publish jobs job").unwrap();

    fs::remove_dir(obstacle).unwrap();
    cluster.resume_waiting_for(stuck);
    wait_until("it to be fit again", || cluster.weir(sound, &format!("cluster transfer-leader {stuck}")).is_ok());
    assert_eq!(cluster.settle(), stuck);
    assert_eq!(cluster.weir(stuck, "message jobs:0 --body").unwrap(), "job");
}

#[test]
fn a_leader_whose_disk_is_full_hands_over() {
    let mut cluster = Cluster::planned(3, "");
    let full = Broker::with_config(&format!("{}\nlimits: {{ disk_reserve: 1000TiB }}", cluster.config(1)));
    cluster.adopt(1, full);
    (2..=3).for_each(|id| cluster.run(id));
    wait_until("another to lead", || cluster.settle() != 1);
    // Node 1 will be the only running node with the last entry, and so the only one that can be elected.
    let leader = cluster.settle();
    let behind = 5 - leader;
    cluster.kill(behind);
    cluster.weir(leader, "publish jobs first").unwrap();
    cluster.kill(leader);
    cluster.run(behind);
    wait_until("it to hand over", || cluster.settle() == behind);
    cluster.weir(1, "publish jobs second").unwrap();
    assert!(cluster.weir(1, "cluster transfer-leader 1").unwrap_err().1.contains("its disk is full"));
}
