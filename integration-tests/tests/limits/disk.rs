//! A disk that is nearly full, and one that takes no more.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use weir_tests::amqp091::{BasicProperties, Client, table};
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, wait_until};

use crate::assert_served;

const MIB: u64 = 1 << 20;
/// Other tests use the same file system, so this is well above zero and well below the size of the copies.
const HEADROOM_BYTES: u64 = 600 * MIB;
const RECEIVERS: usize = 200;
const MESSAGE_BYTES: usize = 4 << 20;

fn restart_near_the_reserve(broker: &mut Broker) {
    let free = broker.metric("weir_disk_available_bytes").unwrap() as u64;
    broker.restart_with(&format!("limits: {{ disk_reserve: {} }}", free - HEADROOM_BYTES));
}

fn stored_bytes(broker: &Broker) -> u64 {
    let files = fs::read_dir(broker.data_dir()).unwrap().flatten().filter(|file| file.file_name() != "ballast");
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_whose_copies_would_pass_the_reserve_is_stored_once() {
    let mut broker = Broker::start();
    let client = Client::connect(&broker).await;
    for number in 0..RECEIVERS {
        let mut device = MqttClient::resume(&broker, &format!("device-{number}")).await;
        device.subscribe("firmware", QoS::AtLeastOnce, &[]).await;
        client.declare(&format!("q{number}")).await;
        client.bind(&format!("q{number}"), "amq.fanout", "").await;
    }
    restart_near_the_reserve(&mut broker);

    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    publisher.publish("firmware", vec![0; MESSAGE_BYTES]).await;
    let mut client = Client::connect(&broker).await;
    let sequence = client.route(("amq.fanout", ""), BasicProperties::default(), vec![0; MESSAGE_BYTES]).await;
    client.confirmed(sequence).await;

    client.declare_with("work", table(&[("x-dead-letter-exchange", "amq.fanout")])).await;
    client.publish("work", vec![0; MESSAGE_BYTES]).await;
    client.reject(&client.consume("work", &[]).await.next().await).await;
    let mut last = client.consume(&format!("q{}", RECEIVERS - 1), &[]).await;
    assert_eq!([last.next().await.body.len(), last.next().await.body.len()], [MESSAGE_BYTES; 2]);
    assert_eq!(MqttClient::resume(&broker, "device-0").await.next().await.payload.len(), MESSAGE_BYTES);
    assert_served(&broker).await;
    assert!(stored_bytes(&broker) < 48 * MIB);
    assert!(broker.stop().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_a_few_of_the_queues_that_share_a_full_disk_frees_their_space() {
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    for number in (0..20).cycle().take(80) {
        client.publish(&format!("$queue/q{number}"), vec![0; 200 << 10]).await;
    }
    broker.restart_with("limits: { disk_reserve: 1000PiB }");
    let client = Client::connect(&broker).await;
    for number in 0..5 {
        client.delete(&format!("q{number}")).await;
    }
    wait_until("a quarter to be freed", || stored_bytes(&broker) < 13 * MIB);
    assert_eq!(client.declare("q19").await.0, 4);
    assert_eq!(broker.get("/readyz"), (200, "ready, but refusing publishes: the disk is full or failing\n".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_whose_log_finds_no_room_is_not_ready_and_can_be_stopped() {
    let mut broker = Broker::start();
    // One of these is the name of the next log file.
    let names = Vec::from_iter((2..100).map(|first| format!("log-{first:020}")));
    names.iter().for_each(|name| symlink("/dev/full", broker.data_dir().join(name)).unwrap());
    let mut client = Client::connect(&broker).await;
    client.publish("$queue/jobs", vec![0; 16 << 20]).await;
    let unanswered = tokio::spawn(async move { client.purge("jobs").await });
    wait_until("it to say so", || broker.get("/readyz") == (503, "the log does not commit\n".into()));
    assert_eq!(broker.stop().code(), Some(1));
    unanswered.abort();

    for name in names {
        fs::remove_file(broker.data_dir().join(&name)).unwrap();
        broker.log().contains(&name).then(|| File::create(broker.data_dir().join(name)).unwrap());
    }
    broker.restart();
    assert_eq!(Client::connect(&broker).await.declare("$queue/jobs").await.0, 1);
}
