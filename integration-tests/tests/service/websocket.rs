//! MQTT over the `mqtt_ws` listener, with packets written out by hand so that they can be cut anywhere.

use futures_util::{SinkExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};
use weir_tests::{Broker, soon};

type Socket = WebSocketStream<TcpStream>;

const CONNECT: &[u8] = b"\x10\x0f\0\x04MQTT\x04\x02\0\0\0\x03w-1";
const CONNACK: &[u8] = b"\x20\x02\0\0";

async fn open(broker: &Broker) -> Socket {
    let uri = format!("ws://127.0.0.1:{}/mqtt", broker.mqtt_ws_port()).parse().unwrap();
    let request = ClientRequestBuilder::new(uri).with_sub_protocol("other").with_sub_protocol("mqtt");
    let stream = TcpStream::connect(("127.0.0.1", broker.mqtt_ws_port())).await.unwrap();
    let (socket, response) = soon(tokio_tungstenite::client_async(request, stream)).await.unwrap();
    assert_eq!(response.headers()["sec-websocket-protocol"], "mqtt");
    socket
}

async fn expect(socket: &mut Socket, expected: &[u8]) {
    let mut received = Vec::new();
    while received.len() < expected.len() {
        received.extend(soon(socket.next()).await.unwrap().unwrap().into_data());
    }
    assert!(received == expected, "received {:x?}", &received[..received.len().min(40)]);
}

#[tokio::test]
async fn a_large_job_goes_in_and_comes_out_however_its_packets_are_framed() {
    let broker = Broker::start();
    let mut socket = open(&broker).await;
    let body = vec![7; (1 << 20) - 12];
    let publish = [b"\x32\x80\x80\x40\0\x08$queue/q\0\x01", &body[..]].concat();
    let bytes = [CONNECT, &publish].concat();
    for piece in [&bytes[..3], &bytes[3..30], &bytes[30..]] {
        socket.send(Message::binary(piece.to_vec())).await.unwrap();
    }
    expect(&mut socket, &[CONNACK, b"\x40\x02\0\x01"].concat()).await;

    socket.send(Message::binary(&b"\x82\x0d\0\x02\0\x08$queue/q\0"[..])).await.unwrap();
    expect(&mut socket, &[&b"\x90\x03\0\x02\0\x30\xfe\xff\x3f\0\x08$queue/q"[..], &body].concat()).await;
}

#[tokio::test]
async fn text_closes_only_its_own_connection() {
    let broker = Broker::start();
    let (mut bad, mut good) = (open(&broker).await, open(&broker).await);
    bad.send(Message::text("hello")).await.unwrap();
    assert!(!matches!(soon(bad.next()).await, Some(Ok(Message::Binary(_)))));
    broker.wait_for_log("MQTT goes in binary messages");
    good.send(Message::binary(CONNECT)).await.unwrap();
    expect(&mut good, CONNACK).await;
}

#[tokio::test]
async fn a_ping_is_answered_and_a_claimed_length_takes_no_memory() {
    let broker = Broker::start();
    let mut socket = open(&broker).await;
    socket.send(Message::Ping("there?".into())).await.unwrap();
    assert_eq!(soon(socket.next()).await.unwrap().unwrap(), Message::Pong("there?".into()));

    let header = [&[0x82, 0xFF][..], &(2_u64 << 30).to_be_bytes(), &[0; 4]].concat();
    socket.get_mut().write_all(&[&header, CONNECT].concat()).await.unwrap();
    expect(&mut socket, CONNACK).await;
    assert!(broker.metric("weir_memory_used_bytes").unwrap() < 16e6);
}
