//! What clients see of a cluster, on any node and across a change of leader.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use weir_tests::amqp091::{Client, Notice};
use weir_tests::mqtt::{MqttClient, MqttOptions, PubAckReason, QoS, SubscribeReasonCode, property, user_properties};
use weir_tests::{Authority, Broker, wait_until, weir};

use weir_tests::cluster::{Cluster, SECRET, alone};

const WORKERS: [(&str, &str); 1] = [("consumer-group", "workers")];

#[test]
fn one_command_starts_three_nodes_whose_workers_share_a_pool() {
    let (_alone, home, runtime) = (alone(), tempfile::tempdir().unwrap(), Runtime::new().unwrap());
    let mut command = weir();
    let mut nodes =
        command.args(["local-cluster", "--free-ports"]).current_dir(&home).stdout(Stdio::piped()).spawn().unwrap();
    let mut table = BufReader::new(nodes.stdout.take().unwrap()).lines().skip(1);
    let mqtt_port = |row: &str| row.split_whitespace().nth(1)?.strip_prefix("127.0.0.1:")?.parse().ok();
    let ports: Vec<u16> = table.by_ref().take(3).map(|row| mqtt_port(&row.unwrap()).unwrap()).collect();
    let served = runtime.spawn(async move {
        let mut workers = Vec::new();
        for (number, &port) in ports.iter().enumerate() {
            let mut worker =
                MqttClient::connect_with(MqttOptions::new(format!("worker-{number}"), "127.0.0.1", port)).await;
            let suback = worker.subscribe("$queue/orders/#", QoS::AtLeastOnce, &WORKERS).await;
            assert_eq!(suback.return_codes, [SubscribeReasonCode::Success(QoS::AtLeastOnce)]);
            workers.push(worker);
        }
        let mut publisher = MqttClient::connect_with(MqttOptions::new("shop", "127.0.0.1", ports[0])).await;
        for order in ["order-1", "order-2", "order-3"] {
            publisher.publish("$queue/orders", order).await;
        }
        let mut received = Vec::new();
        for worker in &mut workers {
            received.push(worker.next().await.payload);
        }
        received.sort();
        assert_eq!(received, ["order-1", "order-2", "order-3"]);
    });
    let served = runtime.block_on(served);
    kill_process(Pid::from_child(&nodes), Signal::INT).unwrap();
    assert!(nodes.wait().unwrap().success());
    served.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_serves_every_protocol_and_the_api() {
    let cluster = Cluster::start();
    for id in 1..=3 {
        for (scheme, listener) in [("mqtt", "mqtt"), ("amqp", "amqp"), ("amqp10", "amqp")] {
            let load =
                format!("bench {scheme}://127.0.0.1:{} --to $queue/jobs --messages 200", cluster[id].port(listener));
            assert_eq!(cluster.json(id, &load)["delivered"], 200);
        }
        cluster.weir(id, &format!("publish notes from-{id}")).unwrap();
        assert_eq!(cluster.json(id, "queue show notes")["messages"], id);
    }
    let follower = cluster.others(cluster.settle())[0];
    assert_eq!(cluster.bench(follower, "--to $queue/large --size 5MiB --messages 2")["delivered"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn topics_and_client_ids_span_the_nodes() {
    let cluster = Cluster::start();
    let mut first = MqttClient::member(&cluster[1], "device", "news/#", &[]).await;
    let mut reader = MqttClient::member(&cluster[2], "reader", "news/#", &[]).await;
    MqttClient::connect(&cluster[3], "publisher").await.publish("news/eu", "hello").await;
    assert_eq!([first.next().await.payload, reader.next().await.payload], ["hello"; 2]);
    let _second = MqttClient::connect(&cluster[3], "device").await;
    assert!(format!("{:?}", first.closed().await).contains("SessionTakenOver"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ack_behind_a_misdirected_publish_does_not_count() {
    let cluster = Cluster::start();
    let mut worker = Client::connect(&cluster[1]).await;
    worker.declare("jobs").await;
    let mut jobs = worker.consume("jobs", &[]).await;
    worker.publish("jobs", "done").await;
    worker.publish("jobs", "failed").await;
    for (exchange, job) in [("amq.fanout", jobs.next().await), ("missing", jobs.next().await)] {
        worker.route((exchange, ""), Default::default(), "result").await;
        worker.ack(&job).await;
    }
    while worker.notice().await != Notice::Closed(404) {}
    assert_eq!(Client::connect(&cluster[2]).await.consume("jobs", &[]).await.next().await.text(), "failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ack_behind_a_sound_publish_counts_although_a_later_frame_closes_the_channel() {
    let cluster = Cluster::start();
    let mut worker = Client::connect(&cluster[1]).await;
    worker.declare("jobs").await;
    let mut jobs = worker.consume("jobs", &[]).await;
    worker.publish("jobs", "done").await;
    worker.publish("jobs", "left").await;
    let (done, _left) = (jobs.next().await, jobs.next().await);
    worker.route(("amq.fanout", ""), Default::default(), "result").await;
    worker.ack(&done).await;
    worker.ack(&done).await;
    while worker.notice().await != Notice::Closed(406) {}
    assert_eq!(Client::connect(&cluster[2]).await.consume("jobs", &[]).await.next().await.text(), "left");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ack_behind_a_slow_publish_counts_although_another_job_passes_the_ack_timeout() {
    let cluster = Cluster::planned(3, "queue_manager: { ack_timeout: 1s }").started();
    let leader = cluster.settle();
    let mut worker = Client::connect(&cluster[leader]).await;
    worker.declare("jobs").await;
    worker.publish("jobs", "done").await;
    worker.publish("jobs", "overdue").await;
    let mut jobs = worker.consume("jobs", &[]).await;
    let done = jobs.next().await;
    cluster.network.set_latency(Duration::from_millis(700));
    worker.route(("amq.fanout", ""), Default::default(), "result").await;
    worker.ack(&done).await;
    while worker.notice().await != Notice::Closed(406) {}
    cluster.network.set_latency(Duration::ZERO);
    assert_eq!(Client::connect(&cluster[leader]).await.consume("jobs", &[]).await.next().await.text(), "overdue");
}

#[test]
fn publishes_that_the_leader_has_yet_to_answer_count_towards_receive_maximum() {
    let cluster = Cluster::planned(3, "mqtt: { receive_maximum: 2 }").started();
    let mut socket = TcpStream::connect(("127.0.0.1", cluster[1].mqtt_port())).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.write_all(b"\x10\x0e\0\x04MQTT\x05\x02\0\0\0\0\x01c").unwrap();
    socket.write_all(&[1, 2, 3].map(|id| [0x34, 6, 0, 1, b't', 0, id, 0]).concat()).unwrap();
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();
    assert!(String::from_utf8_lossy(&replies).contains("Receive Maximum"), "{replies:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publish_at_qos_2_that_reaches_the_leader_after_its_resend_is_stored_once() {
    const CONNECT: &[u8] = b"\x10\x0d\0\x04MQTT\x04\0\0\0\0\x01c";
    const PUBLISH: &[u8] = b"\x34\x0c\0\x08$queue/q\0\x01";
    let cluster = Cluster::start();
    let leader = cluster.settle();
    let node = cluster.others(leader)[0];
    let exchange = |mut socket: &TcpStream, packet: &[u8], expected: [u8; 4]| {
        let mut reply = [0; 4];
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.write_all(packet).and_then(|()| socket.read_exact(&mut reply)).unwrap();
        assert_eq!(reply, expected);
    };
    let [mut old, new] = [node, leader].map(|id| TcpStream::connect(("127.0.0.1", cluster[id].mqtt_port())).unwrap());
    exchange(&old, CONNECT, [0x20, 2, 0, 0]);
    cluster.network.cut(node, leader);
    old.write_all(PUBLISH).unwrap();
    exchange(&new, CONNECT, [0x20, 2, 1, 0]);
    exchange(&new, PUBLISH, [0x50, 2, 0, 1]);
    cluster.network.heal();
    // This one crosses the same link, behind the old connection's.
    MqttClient::connect(&cluster[node], "other").await.publish("$queue/q", "later").await;
    assert_eq!(cluster.json(leader, "queue show q")["messages"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_durable_state_outlives_the_leader() {
    let mut cluster = Cluster::planned(3, "queue_manager: { max_delivery_count: 1 }").started();
    let leader = cluster.settle();
    let node = cluster.others(leader)[0];
    let shop = Client::connect(&cluster[node]).await;
    shop.declare_exchange("events", "fanout", true).await;
    shop.declare("audit").await;
    shop.bind("audit", "events", "").await;
    let mut sleeper = MqttClient::resume(&cluster[node], "sleeper").await;
    sleeper.subscribe("alerts", QoS::AtLeastOnce, &[]).await;
    drop(sleeper);
    wait_until("the session to be left", || cluster.json(node, "session list")[0]["connected"] == false);
    let mut worker = MqttClient::member(&cluster[leader], "worker", "$queue/jobs", &WORKERS).await;
    let mut publisher = MqttClient::connect(&cluster[node], "publisher").await;
    publisher.raw.publish("state", QoS::AtLeastOnce, true, "on").await.unwrap();
    publisher.reply().await;
    publisher.publish("alerts", "fire").await;
    for (job, command) in [("done", Some("$ack")), ("bad", Some("$reject")), ("held", None)] {
        publisher.publish("$queue/jobs", job).await;
        let delivery = worker.next().await;
        if let Some(command) = command {
            worker.settle(&delivery, command).await;
        }
    }
    let later = || user_properties(&[("dedup-id", "once"), ("delay", "1h")]);
    assert_eq!(publisher.publish_with("$queue/later", "", later()).await.reason, PubAckReason::Success);

    cluster.kill(leader);
    worker.closed().await;
    cluster.settle();
    let mut worker = MqttClient::member(&cluster[node], "worker", "$queue/jobs", &WORKERS).await;
    let again = worker.next().await;
    assert_eq!((&again.payload[..], property(&again, "delivery-count")), (&b"held"[..], Some("2")));
    assert_eq!(cluster.json(node, "queue show jobs.dlq")["messages"], 1);
    assert_eq!(MqttClient::resume(&cluster[node], "sleeper").await.next().await.payload, "fire");
    assert_eq!(MqttClient::member(&cluster[node], "panel", "state", &[]).await.next().await.payload, "on");
    assert_eq!(cluster.json(node, "binding list")[0]["destination"], "audit");
    worker.publish_with("$queue/later", "", later()).await;
    let later = cluster.json(node, "queue show later");
    assert_eq!([&later["messages"], &later["delayed"]], [1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_group_resumes_after_its_commit_under_the_next_leader() {
    let mut cluster = Cluster::planned(3, "queues: [{ name: log, type: stream }]").started();
    let leader = cluster.settle();
    let node = cluster.others(leader)[0];
    let by_hand = [("consumer-group", "readers"), ("auto-commit", "false")];
    let mut reader = MqttClient::member(&cluster[leader], "reader", "$queue/log", &by_hand).await;
    let mut publisher = MqttClient::connect(&cluster[node], "publisher").await;
    for entry in ["first", "second", "third"] {
        publisher.publish("$queue/log", entry).await;
        assert_eq!(reader.next().await.payload, entry);
    }
    let commit = user_properties(&[("group-id", "readers"), ("offset", "1")]);
    assert_eq!(publisher.publish_with("$queue/log/$commit", "", commit).await.reason, PubAckReason::Success);

    cluster.kill(leader);
    reader.closed().await;
    cluster.settle();
    let mut reader = MqttClient::member(&cluster[node], "reader", "$queue/log", &by_hand).await;
    assert_eq!(reader.next().await.payload, "third");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_confirms_nothing_and_lets_its_clients_go() {
    let mut cluster = Cluster::planned(3, "").with_default_timeout().started();
    let leader = cluster.settle();
    let mut publisher = MqttClient::connect(&cluster[leader], "publisher").await;
    publisher.publish("$queue/jobs", "before").await;
    let mut shop = Client::connect(&cluster[leader]).await;
    cluster.isolate(leader);
    publisher.raw.publish("$queue/jobs", QoS::AtLeastOnce, false, "unknown").await.unwrap();
    shop.send("$queue/jobs", Default::default(), "unknown").await;
    assert!(format!("{:?}", publisher.try_reply().await.unwrap_err()).contains("lost touch with the cluster"));
    assert!(format!("{:?}", shop.notice().await).contains("Nack"));
    assert!(!cluster.is_ready(leader));
    assert_eq!(cluster.weir(leader, "queue list").unwrap_err().0, 5);

    cluster.stop_waiting_for(leader);
    cluster.weir(cluster.settle(), "publish jobs after").unwrap();
    cluster.network.heal();
    cluster.resume_waiting_for(leader);
    cluster.settle();
    // The old leader has also dropped what its engine had applied and no other node had.
    cluster.make_leader(leader);
    assert_eq!(cluster.weir(leader, "message jobs:1 --body").unwrap(), "after");
    assert_eq!(cluster.json(leader, "queue show jobs")["messages"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_stopped_hands_over_and_says_why_to_its_clients() {
    let mut cluster = Cluster::start();
    let leader = cluster.settle();
    let node = cluster.others(leader)[0];
    let mut client = MqttClient::connect(&cluster[leader], "device").await;
    let term = cluster.status(node)["term"].as_u64().unwrap();
    cluster.stop(leader);
    // No election timeout has had to pass.
    let status = cluster.status(node);
    assert_eq!(status["term"], term + 1, "{status}");
    assert!(format!("{:?}", client.closed().await).contains("ServerShuttingDown"));
    assert_ne!(cluster.settle(), leader);
}

#[tokio::test(flavor = "multi_thread")]
async fn peers_can_use_tls_and_need_the_secret_all_the_same() {
    let ca = Authority::default();
    let more = format!("  tls_ca: {:?}\n{}  require_client_certificate: true", ca.path("ca.pem"), ca.config());
    let mut cluster = Cluster::planned(3, &more).started();
    cluster.stop(3);
    let stranger = Broker::with_config(&cluster.config(3).replace(SECRET, &SECRET.replace('0', "x")));
    cluster.adopt(3, stranger);
    cluster.stop_waiting_for(3);
    let leader = cluster.settle();
    assert_eq!(cluster.bench(cluster.others(leader)[0], "--messages 100")["delivered"], 100);
    cluster[3].wait_for_log("its secret differs");
    assert!(!cluster.is_ready(3) && !cluster[leader].log().contains(SECRET));
}

#[test]
fn an_idle_leader_gives_back_the_threads_that_have_read_a_backlog() {
    let cluster = Cluster::start();
    let leader = cluster.settle();
    cluster.bench(leader, "--queues 4 --consumers 0 --messages 2000 --size 16KiB");
    assert_eq!(cluster.bench(leader, "--queues 4 --publishers 0 --messages 2000 --size 16KiB")["delivered"], 2000);
    let threads_named = |names: &[&str]| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", cluster[leader].pid())).unwrap();
        let all = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
        all.filter(|name| names.contains(&name.trim())).count()
    };
    wait_until("one thread to be left", || threads_named(&["pool", "loader", "timers", "spills", "history"]) == 1);
}
