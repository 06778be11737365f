//! A cluster runs each schedule once, on its leader.

use weir_tests::cluster::Cluster;
use weir_tests::schedules::{EVERY_SECOND, assert_once_each, ticks_in};
use weir_tests::wait_until;

#[test]
fn each_tick_has_one_job_across_a_handover_and_a_failover() {
    let mut cluster = Cluster::planned(3, EVERY_SECOND).started();
    let two_more = |cluster: &Cluster| {
        let follower = &cluster[cluster.others(cluster.settle())[0]];
        let count = ticks_in(follower, "ticks").len();
        wait_until("two more ticks", || ticks_in(follower, "ticks").len() >= count + 2);
        ticks_in(follower, "ticks")
    };
    two_more(&cluster);
    let leader = cluster.others(cluster.settle())[0];
    cluster.make_leader(leader);
    let before = two_more(&cluster);
    cluster.kill(leader);
    let after = two_more(&cluster);
    assert!(after.starts_with(&before), "{before:?} and then {after:?}");
    assert_once_each(&after, 2);
}
