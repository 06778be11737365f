//! `weir cluster drain`.

use weir_tests::amqp091::Client;
use weir_tests::cluster::Cluster;
use weir_tests::mqtt::MqttClient;
use weir_tests::{wait_until, weir};

#[tokio::test(flavor = "multi_thread")]
async fn a_drained_node_hands_over_says_goodbye_and_takes_no_clients_until_it_is_undone() {
    let cluster = Cluster::start();
    let drained = cluster.settle();
    let other = cluster.others(drained)[0];
    let (mut device, mut shop) =
        (MqttClient::connect(&cluster[drained], "device").await, Client::connect(&cluster[drained]).await);
    let mut bystander = MqttClient::connect(&cluster[other], "bystander").await;

    cluster.weir(other, &format!("cluster drain {drained} --over 1s")).unwrap();
    assert!(format!("{:?}", device.closed().await).contains("ServerShuttingDown"));
    assert_eq!(shop.try_notice().await, None);
    bystander.publish("$queue/jobs", "job").await;
    assert_ne!(cluster.status(other)["leader"], drained);
    assert_eq!(cluster[drained].get("/readyz"), (503, "draining\n".into()));
    assert!(MqttClient::try_connect_with(MqttClient::options(&cluster[drained], "late")).await.is_err());
    assert!(cluster.weir(other, &format!("cluster transfer-leader {drained}")).is_err());

    cluster.weir(drained, "cluster drain --undo").unwrap();
    cluster.settle();
    MqttClient::connect(&cluster[drained], "device").await.publish("$queue/jobs", "job").await;
    assert!(cluster.weir(other, "cluster drain 9").is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undo_ends_a_drain_whose_command_still_waits() {
    let cluster = Cluster::start();
    let _clients = [MqttClient::connect(&cluster[2], "first").await, MqttClient::connect(&cluster[2], "second").await];
    let url = format!("http://127.0.0.1:{}", cluster[1].http_port());
    let mut drain = weir().args(["cluster", "drain", "2", "--over", "1h", "--url", &url]).spawn().unwrap();
    wait_until("the drain to begin", || cluster[2].get("/readyz").1 == "draining\n");
    cluster.weir(1, "cluster drain 2 --undo").unwrap();
    assert_eq!(drain.wait().unwrap().code(), Some(4));
    cluster.settle();
}
