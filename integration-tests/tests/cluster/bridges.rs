//! A cluster runs each bridge once, on its leader.

use weir_tests::bridging::{TcpProxy, bridge_state, bridge_to, next_number, publish_numbers, wait_for_bridge};
use weir_tests::cluster::Cluster;
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_goes_on_with_the_backlog_and_repeats_nothing() {
    let (centre, proxy) = (Broker::start(), TcpProxy::default());
    let mut cluster = Cluster::planned(3, &bridge_to(&proxy.url(), "out: [a]")).started();
    let (leader, mut there) = (cluster.settle(), MqttClient::member(&centre, "reader", "a", &[]).await);
    publish_numbers(&cluster[leader], 0..5000, QoS::AtLeastOnce, |_| "a").await;
    proxy.connect_to(centre.mqtt_port());
    wait_until("the bridge to send", || bridge_state(&cluster[leader])["sent"] != 0);
    assert_eq!(centre.metric(r#"weir_connections{protocol="mqtt"}"#), Some(2.0));
    cluster.kill(leader);
    let follower = cluster.others(cluster.settle())[0];
    publish_numbers(&cluster[follower], 5000..5001, QoS::AtLeastOnce, |_| "a").await;
    for number in 0..=5000 {
        assert_eq!(next_number(&mut there).await, number);
    }
    wait_for_bridge(&cluster[follower], "lag", 0);
}
