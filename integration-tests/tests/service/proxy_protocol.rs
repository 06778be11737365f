//! Clients behind a load balancer that speaks the PROXY protocol.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weir_tests::{Authority, Broker, soon};

const HEADER: &str = "PROXY TCP4 192.0.2.7 10.0.0.2 5 1883\r\n";
const CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0";
const ACCEPTED: Option<u8> = Some(0);

async fn open(port: u16, header: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.write_all(header.as_bytes()).await.unwrap();
    socket
}

/// CONNACK's code, or None if the connection is closed.
async fn connect(socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Option<u8> {
    socket.write_all(CONNECT).await.ok()?;
    soon(socket.read_u32()).await.ok().map(|connack| connack as u8)
}

#[tokio::test]
async fn a_listed_proxy_names_its_client_with_or_without_tls_and_must_do_so() {
    let ca = Authority::default();
    let broker = Broker::with_config(&format!(
        "{}allow_anonymous: true\nproxy_protocol: {{ from: [127.0.0.0/8] }}",
        ca.config()
    ));
    let mut plain = open(broker.mqtt_port(), HEADER).await;
    let socket = open(broker.port("mqtts"), &HEADER.replace(".7", ".8")).await;
    let secured = TlsConnector::from(ca.client(None)).connect("localhost".try_into().unwrap(), socket);
    let mut secured = soon(secured).await.unwrap();
    assert_eq!((connect(&mut plain).await, connect(&mut secured).await), (ACCEPTED, ACCEPTED));
    let connections = broker.get("/api/v1/connections").1;
    assert!(connections.contains("192.0.2.7:5") && connections.contains("192.0.2.8:5"), "{connections}");

    assert_eq!(connect(&mut open(broker.mqtt_port(), "").await).await, None);
    broker.wait_for_log("no valid PROXY header");
}

#[tokio::test]
async fn nobody_else_can_name_an_address() {
    for section in ["{ from: [10.0.0.1] }", "{ from: [127.0.0.1], listeners: [amqp] }"] {
        let broker = Broker::with_config(&format!("allow_anonymous: true\nproxy_protocol: {section}"));
        assert_eq!(connect(&mut open(broker.mqtt_port(), HEADER).await).await, None);
        assert_eq!(connect(&mut open(broker.mqtt_port(), "").await).await, ACCEPTED);
    }
}

#[tokio::test]
async fn a_proxy_on_loopback_does_not_open_a_broker_without_users() {
    let broker = Broker::with_config("proxy_protocol: { from: [127.0.0.1] }");
    assert_eq!(connect(&mut open(broker.mqtt_port(), HEADER).await).await, Some(5));
}
