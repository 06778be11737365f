//! A message for many queues is replicated, and kept by each node, once.

use std::fs;

use amqprs::BasicProperties;
use weir_tests::cluster::Cluster;
use weir_tests::{Broker, amqp091};

use crate::files;

const QUEUES: usize = 40;
const BODY_BYTES: usize = 9 << 20;

fn stored_bytes(node: &Broker) -> usize {
    let files = fs::read_dir(node.data_dir()).unwrap().flatten().filter(|file| file.file_name() != "ballast");
    files.filter_map(|file| Some(file.metadata().ok()?.len() as usize)).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_has_one_copy_even_from_a_snapshot() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let mut client = amqp091::Client::connect(&cluster[leader]).await;
    for queue in (0..QUEUES).map(|index| format!("q{index}")) {
        client.declare(&queue).await;
        client.bind(&queue, "amq.fanout", "").await;
    }
    let sequence = client.route(("amq.fanout", ""), BasicProperties::default(), vec![7; BODY_BYTES]).await;
    client.confirmed(sequence).await;
    (1..=3).for_each(|id| files::wait_for_checkpoint(&cluster[id]));
    (1..=3).for_each(|id| assert!(stored_bytes(&cluster[id]) < 3 * BODY_BYTES));

    let emptied = cluster.others(leader)[0];
    cluster.lose_disk(emptied);
    cluster.run(emptied);
    cluster.settle();
    cluster.assert_identical();
    assert!(stored_bytes(&cluster[emptied]) < 3 * BODY_BYTES);
    cluster.make_leader(emptied);
    let client = amqp091::Client::connect(&cluster[emptied]).await;
    assert!(client.consume("q39", &[]).await.next().await.body == vec![7; BODY_BYTES]);
}
