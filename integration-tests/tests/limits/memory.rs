//! The broker here can allocate 512 MiB, and aborts if it asks for more.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::{iter, thread};

use tokio::sync::{Mutex, MutexGuard};
use weir_tests::amqp091::Notice;
use weir_tests::mqtt::{MqttClient, QoS};
use weir_tests::{Broker, amqp091, wait_until};

use crate::assert_served;
use crate::raw::{self, RawAmqpClient};

const BLOCKED: raw::Method = (10, 60);
const UNBLOCKED: raw::Method = (10, 61);

/// Starts a broker with the memory cap. The guard runs these tests one at a time, to bound their total memory.
pub(crate) async fn capped(config: &str) -> (Broker, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    (
        Broker::with_ulimit("-d 524288", &format!("limits: {{ max_memory: 256MiB, handshake_timeout: 1h }}\n{config}")),
        turn,
    )
}

/// Writes on a thread of its own until it is done or dropped.
struct Flood(TcpStream);

impl Flood {
    fn new(socket: &TcpStream, mut pieces: impl Iterator<Item = Arc<[u8]>> + Send + 'static) -> Self {
        let mut writer = socket.try_clone().unwrap();
        thread::spawn(move || pieces.try_for_each(|piece| writer.write_all(&piece)));
        Self(socket.try_clone().unwrap())
    }

    fn endless(socket: &TcpStream, piece: &Arc<[u8]>) -> Self {
        Self::new(socket, iter::repeat(piece.clone()))
    }
}

impl Drop for Flood {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

fn message_for(queue: &str) -> Arc<[u8]> {
    raw::publish(queue, b"", 12 << 10, &[0; 12 << 10]).into()
}

#[tokio::test]
async fn publishers_that_flood_a_transient_queue() {
    let (broker, _turn) = capped("").await;
    let mut clients = [(); 8].map(|()| RawAmqpClient::connect(&broker));
    clients[0].declare_transient("hog");
    clients[0].declare_transient("replies");
    let _floods = clients.each_ref().map(|client| Flood::endless(&client.0, &message_for("hog")));
    wait_until("the budget to be spilled", || broker.metric("weir_spilled_bytes_total") > Some(f64::from(256 << 20)));
    assert_served(&broker).await;
    amqp091::Client::connect(&broker).await.publish("replies", "other queues still take messages").await;
    assert!(!broker.log().contains("memory is running out"));
}

#[tokio::test]
async fn publishers_that_flood_the_disk() {
    let (broker, _turn) = capped("queue_manager: { retention: { max_bytes: 32MiB, overflow: drop-oldest } }").await;
    let clients: Vec<_> = (0..20).map(|_| RawAmqpClient::connect(&broker)).collect();
    let _floods: Vec<_> = clients.iter().map(|client| Flood::endless(&client.0, &message_for("$queue/hog"))).collect();
    wait_until("checkpoints", || broker.metric("weir_checkpoints_total") >= Some(3.0));
    assert_served(&broker).await;
}

#[tokio::test]
async fn publishers_that_never_finish_their_large_messages() {
    let (broker, _turn) = capped("").await;
    let most_of_one: Arc<[u8]> = [&b"\x30\x80\x80\x80\x08\0\x01t"[..], &vec![0; 15 << 20]].concat().into();
    let start = |_| Flood::new(&raw::mqtt(&broker).unwrap(), [most_of_one.clone()].into_iter());
    let _floods: Vec<_> = (0..60).map(start).collect();
    broker.wait_for_log("it leaves a large message or transaction unfinished");
    assert_served(&broker).await;
}

#[tokio::test]
async fn a_thousand_consumers_that_never_read() {
    let (broker, _turn) = capped("queues: [{ name: log, type: stream }]").await;
    let mut publisher = MqttClient::connect(&broker, "publisher").await;
    for _ in 0..200 {
        publisher.publish("$queue/log", vec![0; 7 << 10]).await;
    }
    let mut non_readers: Vec<_> = (0..1000).map(|_| raw::mqtt(&broker).unwrap()).collect();
    non_readers.iter_mut().for_each(|socket| socket.write_all(b"\x82\x0f\0\x01\0\x0a$queue/log\0").unwrap());
    assert_served(&broker).await;
    broker.wait_for_log("it does not read");
    assert_served(&broker).await;
}

#[tokio::test]
async fn five_thousand_half_open_connections() {
    let (broker, _turn) = capped("").await;
    // The first part of a CONNECT that claims 1 MiB.
    let part = [&b"\x10\xf0\xff\x3f"[..], &[0; 120 << 10]].concat();
    let half_open = |_| {
        let mut socket = raw::dial(broker.mqtt_port());
        socket.set_nonblocking(true).unwrap();
        _ = socket.write(&part);
        socket
    };
    let _crowd: Vec<_> = (0..5000).map(half_open).collect();
    broker.wait_for_log("memory is running out");
    assert_served(&broker).await;
}

#[tokio::test]
async fn frames_that_claim_two_gibibytes_and_tables_nested_deeply() {
    let (broker, _turn) = capped("").await;
    let answer = |mut socket: TcpStream, bytes: &[u8]| {
        socket.write_all(bytes).unwrap();
        raw::read_to_close(&socket)
    };
    assert_eq!(answer(raw::mqtt(&broker).unwrap(), b"\x30\xff\xff\xff\x7f"), "");
    assert!(answer(RawAmqpClient::connect(&broker).0, b"\x01\0\x01\x80\0\0\0").contains("FRAME_ERROR"));
    assert!(answer(raw::dial(broker.amqp_port()), b"AMQP\0\x01\0\0\x80\0\0\0\x02\0\0\0").contains("framing-error"));
    let request =
        "POST /api/v1/queues HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: 2147483648\r\n\r\n";
    let mut socket = raw::dial(broker.http_port());
    _ = socket.write_all(&[request.as_bytes(), &vec![b' '; 2 << 20]].concat());
    raw::read_to_close(&socket);

    let mut client = RawAmqpClient::connect(&broker);
    client.0.write_all(&raw::publish("$queue/q", b"", 2 << 30, b"x")).unwrap();
    assert!(client.expect((20, 40)).contains("over the limit"));
    let claim =
        |mut client: RawAmqpClient| client.0.write_all(&raw::publish("$queue/q", b"", 16 << 20, b"x")).map(|()| client);
    let _claims: Vec<_> = (0..100).map(|_| claim(RawAmqpClient::connect(&broker)).unwrap()).collect();

    let mut client = RawAmqpClient::connect(&broker);
    client.0.write_all(&raw::publish("$queue/q", &raw::nested_table(18_000), 0, b"")).unwrap();
    assert!(client.expect((10, 50)).contains("nested too deeply"));
    let lists =
        (0..14_000_u32).rev().flat_map(|below| [&[0xD0][..], &(9 * below + 5).to_be_bytes(), &[0, 0, 0, 1]].concat());
    let attach = [b"\x02\0\0\0\0\x53\x12".to_vec(), lists.collect(), vec![0x40]].concat();
    let frame = [&b"AMQP\0\x01\0\0"[..], &(attach.len() as u32 + 4).to_be_bytes(), &attach].concat();
    assert!(answer(raw::dial(broker.amqp_port()), &frame).contains("nest too deeply"));
    assert_served(&broker).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_publishers_acks_and_disconnect_are_still_handled() {
    let broker = Broker::with_config("limits: { max_memory: 64MiB, handshake_timeout: 1h }");
    let mut operator = amqp091::Client::connect(&broker).await;
    operator.publish("$queue/jobs", "job").await;
    let [mut worker, mut dying] = [(); 2].map(|()| RawAmqpClient::connect(&broker));
    worker.declare_transient("hog");
    worker.consume("$queue/jobs");

    // Memory is short before they flood. Otherwise the kernel may buffer more of the flood than the broker has room
    // for.
    let mut subscriber = MqttClient::connect(&broker, "hog").await;
    for number in (0..).take_while(|_| !broker.log().contains("memory is running out")) {
        subscriber.subscribe(&format!("{number}/{}", "x".repeat(60_000)), QoS::AtMostOnce, &[]).await;
    }
    let message = message_for("hog");
    let more_than_a_burst = || iter::repeat_n(message.clone(), 100);
    let dying_flood = Flood::new(&dying.0, more_than_a_burst());
    assert!(dying.expect(BLOCKED).contains("low on memory"));
    drop((dying_flood, dying));
    let ack = raw::method_frame(1, (60, 80), &[0, 0, 0, 0, 0, 0, 0, 1, 0]).into();
    let _flood = Flood::new(&worker.0, more_than_a_burst().chain([ack]).chain(iter::repeat(message.clone())));
    worker.expect(BLOCKED);
    wait_until("the ack", || broker.metric(r#"weir_queue_messages{vhost="/",queue="jobs"}"#) == Some(0.0));
    wait_until("the close", || broker.metric(r#"weir_connections{protocol="amqp091"}"#) == Some(2.0));
    drop(subscriber);
    worker.expect(UNBLOCKED);
}

#[tokio::test(flavor = "multi_thread")]
async fn failing_checkpoints_refuse_publishes_but_keep_reading_the_connection() {
    let broker = Broker::start();
    let obstacle = broker.obstruct_checkpoints();
    let mut worker = amqp091::Client::connect(&broker).await;
    worker.publish("$queue/jobs", "job").await;
    let mut jobs = worker.join("$queue/jobs", "workers").await;
    let job = jobs.next().await;
    for sent in 0.. {
        let sequence = worker.send("$queue/hog", Default::default(), vec![0; 1 << 20]).await;
        match worker.notice().await {
            Notice::Nacked(refused) if refused == sequence => break,
            notice => assert!(notice == Notice::Acked(sequence) && sent < 20, "{notice:?}"),
        }
    }
    assert_eq!(broker.metric("weir_disk_full"), Some(1.0));
    worker.ack(&job).await;
    wait_until("the ack", || broker.metric(r#"weir_queue_messages{vhost="/",queue="jobs"}"#) == Some(0.0));

    std::fs::remove_dir(obstacle).unwrap();
    wait_until("a checkpoint", || broker.metric("weir_disk_full") == Some(0.0));
    worker.publish("$queue/hog", "more").await;
}

#[tokio::test]
async fn an_obsolete_file_that_cannot_be_removed_blocks_no_publish() {
    let broker = Broker::start();
    std::fs::create_dir(broker.data_dir().join("segment-00000000000000099999")).unwrap();
    let mut publisher = amqp091::Client::connect(&broker).await;
    for _ in 0..30 {
        publisher.publish("$queue/hog", vec![0; 1 << 20]).await;
    }
    broker.wait_for_log("a spent file stays");
    assert!(!broker.log().contains("a checkpoint failed"));
}

#[tokio::test]
async fn a_session_full_of_subscriptions_locks_nobody_out() {
    let broker = Broker::with_config("limits: { max_memory: 64MiB }");
    let mut subscriber = MqttClient::resume(&broker, "hog").await;
    for number in 0.. {
        let suback = subscriber.subscribe(&format!("{number}/{}", "x".repeat(60_000)), QoS::AtLeastOnce, &[]).await;
        if let Some(refusal) = suback.properties.and_then(|it| it.reason_string) {
            assert_eq!(refusal, "the broker's memory is full");
            break;
        }
    }
    wait_until("a checkpoint to make room", || raw::mqtt(&broker).is_ok());
    assert_served(&broker).await;
}
