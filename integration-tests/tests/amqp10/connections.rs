use std::io::{Read, Write};
use std::net::TcpStream;

use fe2o3_amqp::Connection;
use fe2o3_amqp::sasl_profile::SaslProfile;
use weir_tests::amqp10::{Client, body, next, publish};
use weir_tests::{Broker, soon};

#[tokio::test]
async fn large_messages_cross_small_frames_after_either_sasl_mechanism() {
    let broker = Broker::start();
    let url = format!("amqp://127.0.0.1:{}", broker.amqp_port());
    let large: Vec<u8> = (0..300_000).map(|n| (n % 251) as u8).collect();
    let plain = SaslProfile::Plain { username: "any".into(), password: "thing".into() };
    for (profile, frame_bytes) in [(SaslProfile::Anonymous, 512), (plain, 1 << 20)] {
        let builder = Connection::builder().container_id("test").sasl_profile(profile).max_frame_size(frame_bytes);
        let mut client = Client::over(soon(builder.open(url.as_str())).await.unwrap()).await;
        let mut sender = client.sender("$queue/files").await;
        publish(&mut sender, &large).await;
        let mut receiver = client.receiver("$queue/files", &[]).await;
        let delivery = next(&mut receiver).await;
        assert!(body(&delivery) == large);
        receiver.accept(&delivery).await.unwrap();
        soon(receiver.close()).await.unwrap();
        soon(sender.close()).await.unwrap();
        soon(client.session.end()).await.unwrap();
        soon(client.connection.close()).await.unwrap();
    }
}

#[tokio::test]
async fn a_malformed_frame_closes_only_its_connection() {
    let broker = Broker::start();
    let mut client = Client::connect(&broker).await;
    let mut socket = TcpStream::connect(("127.0.0.1", broker.amqp_port())).unwrap();
    socket.write_all(b"AMQP\0\x01\0\0\0\0\0\x09\x02\0\0\0\xFF").unwrap();
    broker.wait_for_log("amqp:decode-error");
    let mut reply = Vec::new();
    socket.read_to_end(&mut reply).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("amqp:decode-error"));
    publish(&mut client.sender("$queue/orders").await, "still here").await;
}
