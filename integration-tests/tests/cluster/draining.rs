//! `weir cluster drain`.

use weir_tests::amqp091::Client;
use weir_tests::cluster::Cluster;
use weir_tests::mqtt::MqttClient;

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
    assert!(format!("{:?}", shop.notice().await).contains("320"));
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
