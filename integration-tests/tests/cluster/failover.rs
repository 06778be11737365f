//! What the clients of the other nodes keep when the leader is killed.

use amqprs::FieldTable;
use amqprs::channel::QueueDeclareArguments;
use rumqttc::v5::mqttbytes::v5::LastWill;
use weir_tests::Broker;
use weir_tests::amqp091::Client;
use weir_tests::cluster::Cluster;
use weir_tests::mqtt::{MqttClient, PubAckReason, QoS, property, user_properties};

const WORKERS: [(&str, &str); 1] = [("consumer-group", "workers")];

/// Returns a cluster, its leader and its followers.
fn start() -> (Cluster, u64, [u64; 2]) {
    let cluster = Cluster::start();
    let leader = cluster.settle();
    let followers = cluster.others(leader).try_into().unwrap();
    (cluster, leader, followers)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_job_stays_with_its_worker_and_keeps_its_key() {
    let (mut cluster, leader, [first, second]) = start();
    let mut holder = MqttClient::member(&cluster[first], "holder", "$queue/jobs", &WORKERS).await;
    let mut publisher = MqttClient::connect(&cluster[second], "publisher").await;
    for job in ["held", "next"] {
        let puback = publisher.publish_with("$queue/jobs", job, user_properties(&[("ordering-key", "a")])).await;
        assert_eq!(puback.reason, PubAckReason::Success);
    }
    let held = holder.next().await;
    let mut idler = MqttClient::member(&cluster[second], "idler", "$queue/jobs", &WORKERS).await;

    cluster.kill(leader);
    publisher.publish("$queue/jobs", "later").await;
    let later = tokio::select! { job = holder.next() => job, job = idler.next() => job };
    assert_eq!(later.payload, "later");
    holder.settle(&held, "$ack").await;
    let next = tokio::select! { job = holder.next() => job, job = idler.next() => job };
    assert_eq!((&next.payload[..], property(&next, "delivery-count")), (&b"next"[..], Some("1")));
    assert_eq!(cluster.json(first, "queue show jobs")["messages"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn exclusive_and_transient_queues_stay_unless_their_owner_goes() {
    let (mut cluster, leader, [node, _]) = start();
    let (mut survivor, victim) = (Client::connect(&cluster[node]).await, Client::connect(&cluster[leader]).await);
    for (client, queue, is_exclusive) in [(&survivor, "own", true), (&victim, "lost", true), (&victim, "any", false)] {
        let arguments = QueueDeclareArguments::new(queue).exclusive(is_exclusive).finish();
        client.channel.queue_declare(arguments).await.unwrap();
    }
    for queue in ["own", "any"] {
        survivor.publish(queue, "before").await;
    }

    cluster.kill(leader);
    for queue in ["own", "any"] {
        survivor.publish(queue, "after").await;
        let mut consumer = survivor.consume(queue, &[]).await;
        assert_eq!([consumer.next().await.text(), consumer.next().await.text()], ["before", "after"]);
    }
    assert!(cluster.weir(node, "queue show lost").is_err());
    let stranger = Client::connect(&cluster[node]).await;
    assert!(stranger.channel.queue_declare(QueueDeclareArguments::new("own").passive(true).finish()).await.is_err());
}

async fn with_will(node: &Broker, id: &str) -> MqttClient {
    let mut options = MqttClient::options(node, id);
    options.set_last_will(LastWill::new("wills", id, QoS::AtLeastOnce, false, None));
    MqttClient::connect_with(options).await
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_wills_of_the_dead_nodes_clients_are_published() {
    let (mut cluster, leader, [first, second]) = start();
    let mut watcher = MqttClient::member(&cluster[first], "watcher", "wills", &[]).await;
    let (mut survivor, _victim) =
        (with_will(&cluster[second], "survivor").await, with_will(&cluster[leader], "victim").await);

    cluster.kill(leader);
    assert_eq!(watcher.next().await.payload, "victim");
    survivor.publish("wills", "still here").await;
    assert_eq!(watcher.next().await.payload, "still here");
    drop(survivor);
    assert_eq!(watcher.next().await.payload, "survivor");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clients_of_a_dead_follower_give_up_their_jobs_and_wills() {
    let (mut cluster, leader, [node, _]) = start();
    let mut watcher = MqttClient::member(&cluster[leader], "watcher", "wills", &[]).await;
    let mut victim = with_will(&cluster[node], "victim").await;
    victim.subscribe("$queue/jobs", QoS::AtLeastOnce, &WORKERS).await;
    watcher.publish("$queue/jobs", "held").await;
    victim.next().await;
    let mut worker = MqttClient::member(&cluster[leader], "worker", "$queue/jobs", &WORKERS).await;

    cluster.kill(node);
    assert_eq!([watcher.next().await.payload, worker.next().await.payload], ["victim", "held"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_and_sessions_go_on_without_a_gap_or_a_repeat() {
    let (mut cluster, leader, [first, second]) = start();
    let mut persistent = MqttClient::resume(&cluster[first], "persistent").await;
    persistent.subscribe("news", QoS::AtLeastOnce, &[]).await;
    let clean = MqttClient::member(&cluster[first], "clean", "news", &[]).await;
    let shared = MqttClient::member(&cluster[second], "shared", "$share/pool/news", &[]).await;
    let mut publisher = MqttClient::connect(&cluster[second], "publisher").await;
    for number in 0..100 {
        if number == 50 {
            cluster.kill(leader);
        }
        publisher.raw.publish("news", QoS::AtLeastOnce, false, number.to_string()).await.unwrap();
        // The kill finds some publishes on their way.
        if number >= 5 {
            publisher.reply().await;
        }
    }
    for mut subscriber in [persistent, clean, shared] {
        for number in 0..100 {
            assert_eq!(subscriber.next().await.payload, number.to_string());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_consumers_keep_their_order_and_an_old_connection_id_closes_nobody() {
    let (cluster, _, [node, next_leader]) = start();
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(Client::connect(&cluster[node]).await);
    }
    let mut arguments = FieldTable::new();
    arguments.insert("x-single-active-consumer".try_into().unwrap(), true.into());
    clients[0].declare_with("jobs", arguments).await;
    let mut consumers = Vec::new();
    for client in clients.iter().rev() {
        consumers.push(client.consume("jobs", &[]).await);
    }
    let old_id = cluster.json(node, "connection list")[0]["id"].clone();

    cluster.make_leader(next_leader);
    clients.pop().unwrap().close().await;
    clients[0].publish("jobs", "job").await;
    assert_eq!(consumers[1].next().await.text(), "job");
    assert!(cluster.weir(node, &format!("connection close {old_id} --yes")).is_err());
}
