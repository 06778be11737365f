//! What becomes of a publish.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weir_tests::amqp091::{BasicProperties, Client, Notice, table};
use weir_tests::{Broker, soon};

#[tokio::test]
async fn confirmed_messages_survive_a_kill_with_their_properties() {
    let mut broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.declare("jobs").await;
    let properties = BasicProperties::default().with_app_id("shop").with_headers(table(&[("queue", "mine")])).finish();
    for n in 0..500 {
        client.send("jobs", properties.clone(), n.to_string()).await;
    }
    client.confirmed(500).await;
    broker.restart();
    let client = Client::connect(&broker).await;
    assert_eq!(client.declare("jobs").await, (500, 0));
    let mut consumer = client.consume("jobs", &[]).await;
    for n in 0..500 {
        let delivery = consumer.next().await;
        assert_eq!(delivery.text(), n.to_string());
        assert_eq!(delivery.properties.to_string(), properties.to_string());
    }
}

#[tokio::test]
async fn a_message_at_the_size_limit_arrives_and_one_over_it_is_nacked() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let body: Vec<u8> = (0..=250).cycle().take((16 << 20) + 1).collect();
    client.send("$queue/files", BasicProperties::default(), body.clone()).await;
    assert_eq!(client.notice().await, Notice::Nacked(1));
    broker.wait_for_log("over the limit");
    client.publish("$queue/files", &body[1..]).await;
    assert!(client.consume("files", &[]).await.next().await.body == body[1..]);
}

#[tokio::test]
async fn an_unroutable_message_comes_back_before_its_confirm() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    client.send("absent", BasicProperties::default(), "lost").await;
    assert_eq!([client.notice().await, client.notice().await], [Notice::Returned("lost".into()), Notice::Acked(1)]);
}

#[tokio::test]
async fn a_malformed_frame_closes_only_its_connection() {
    let broker = Broker::start();
    let mut bystander = Client::connect(&broker).await;
    let mut stream = TcpStream::connect(("127.0.0.1", broker.amqp_port())).await.unwrap();
    stream.write_all(b"AMQP\0\0\x09\x01\x09\0\0\0\0\0\0\xce").await.unwrap();
    let mut answer = Vec::new();
    soon(stream.read_to_end(&mut answer)).await.unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("FRAME_ERROR - unknown frame type 9"));
    broker.wait_for_log("unknown frame type 9");
    bystander.publish("$queue/q", "still served").await;
}
