use std::sync::Arc;
use std::{fs, io};

use futures_util::{SinkExt, StreamExt};
use rumqttc::Transport;
use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::tungstenite::Message;
use weir_tests::mqtt::{MqttClient, MqttOptions};
use weir_tests::{Authority, Broker, soon, weir};

const CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0";
const CONNACK: &[u8] = b"\x20\x02\0\0";

async fn dial(broker: &Broker, listener: &str, client: Arc<ClientConfig>) -> io::Result<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(("127.0.0.1", broker.port(listener))).await?;
    soon(TlsConnector::from(client).connect("localhost".try_into().unwrap(), socket)).await
}

/// The first four bytes of the answer.
async fn ask(broker: &Broker, listener: &str, client: Arc<ClientConfig>, request: &[u8]) -> io::Result<[u8; 4]> {
    let (mut stream, mut answer) = (dial(broker, listener, client).await?, [0; 4]);
    stream.write_all(request).await?;
    soon(stream.read_exact(&mut answer)).await.map(|_| answer)
}

async fn mqtt(broker: &Broker, id: &str, client: Arc<ClientConfig>) -> MqttClient {
    let mut options = MqttOptions::new(id, "localhost", broker.port("mqtts"));
    options.set_transport(Transport::tls_with_config(rumqttc::TlsConfiguration::Rustls(client)));
    options.set_max_packet_size(Some(32 << 20));
    MqttClient::connect_with(options).await
}

#[tokio::test]
async fn each_tls_listener_speaks_its_protocol_and_no_plain_text() {
    let ca = Authority::default();
    let broker = Broker::with_config(&ca.config());
    assert_eq!(ask(&broker, "mqtts", ca.client(None), CONNECT).await.unwrap(), CONNACK);
    assert_eq!(ask(&broker, "amqps", ca.client(None), b"AMQP\0\0\x09\x01").await.unwrap()[..3], [1, 0, 0]);
    assert_eq!(&ask(&broker, "amqps", ca.client(None), b"AMQP\0\x01\0\0").await.unwrap(), b"AMQP");
    assert_eq!(&ask(&broker, "https", ca.client(None), b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap(), b"HTTP");
    let stream = dial(&broker, "mqtt_wss", ca.client(None)).await.unwrap();
    let (mut socket, _) = soon(tokio_tungstenite::client_async("wss://localhost/", stream)).await.unwrap();
    socket.send(Message::binary(CONNECT)).await.unwrap();
    assert_eq!(soon(socket.next()).await.unwrap().unwrap().into_data(), CONNACK);

    let mut plain = TcpStream::connect(("127.0.0.1", broker.port("mqtts"))).await.unwrap();
    plain.write_all(CONNECT).await.unwrap();
    broker.wait_for_log("TLS handshake failed");
}

#[tokio::test]
async fn a_large_job_goes_in_and_out_whole() {
    let ca = Authority::default();
    let broker = Broker::with_config(&ca.config());
    let mut client = mqtt(&broker, "worker", ca.client(None)).await;
    let body: Vec<u8> = (0..3 << 20).map(|n| (n % 251) as u8).collect();
    client.subscribe("$queue/jobs", weir_tests::mqtt::QoS::AtLeastOnce, &[]).await;
    client.publish("$queue/jobs", &body).await;
    assert!(client.next().await.payload == body);
}

#[tokio::test]
async fn a_client_certificate_is_checked_if_shown_and_can_be_required() {
    let (ca, other_ca) = (Authority::default(), Authority::default());
    let mut broker = Broker::with_config(&ca.config());
    for required in [false, true] {
        broker.reload_with(&format!("{}  require_client_certificate: {required}", ca.config()));
        let gets_in = async |identity| ask(&broker, "mqtts", ca.client(identity), CONNECT).await.is_ok();
        assert!(gets_in(Some((&ca, "device"))).await);
        assert!(!gets_in(Some((&other_ca, "device"))).await);
        assert_eq!(gets_in(None).await, !required);
    }
}

#[tokio::test]
async fn a_reload_changes_the_certificate_for_new_connections_unless_it_is_unusable() {
    let (old, new) = (Authority::default(), Authority::default());
    let mut broker = Broker::with_config(&old.config());
    let mut early = mqtt(&broker, "early", old.client(None)).await;

    fs::copy(new.path("localhost.pem"), old.path("localhost.pem")).unwrap();
    assert!(broker.reload_with(&old.config()).contains("tls.key cannot be used with tls.certificate"));
    assert!(dial(&broker, "mqtts", old.client(None)).await.is_ok());

    fs::copy(new.path("localhost.key"), old.path("localhost.key")).unwrap();
    assert!(broker.reload_with(&old.config()).contains("reloaded the configuration"));
    assert!(dial(&broker, "mqtts", old.client(None)).await.is_err());
    assert!(dial(&broker, "https", new.client(None)).await.is_ok());
    early.publish("$queue/jobs", "still here").await;
}

#[test]
fn an_error_in_the_tls_settings_is_named_and_a_key_is_never_quoted() {
    let ca = Authority::default();
    let key = fs::read_to_string(ca.path("localhost.key")).unwrap();
    let secret = key.lines().nth(1).unwrap();
    fs::write(ca.path("cut.key"), key.replacen('\n', "", 1)).unwrap();
    fs::write(ca.path("windows.key"), key.replace('\n', "\r\n")).unwrap();
    let check = |config: &str| {
        fs::write(ca.path("config.yaml"), config).unwrap();
        let output = weir().args(["config", "check", "config.yaml"]).current_dir(ca.path("")).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let pasted = format!("certificate: localhost.pem, key: {key:?}");
    let with_tls = |keys: &str| format!("listeners: {{ mqtt: off, mqtts: localhost:0 }}\ntls: {{ {keys} }}");
    for (config, expected) in [
        (with_tls("certificate: localhost.pem, key: windows.key"), "is valid"),
        (with_tls("certificate: missing.pem, key: localhost.key"), "tls.certificate: missing.pem"),
        (with_tls("certificate: localhost.key, key: localhost.pem"), "it has no certificate in PEM form"),
        (with_tls("certificate: cut.key, key: localhost.key"), "it has no certificate in PEM form"),
        (with_tls("certificate: localhost.pem, key: cut.key"), "tls.key: cut.key: it has no unencrypted private key"),
        (with_tls(&pasted), "the paths of files, not their content"),
        (with_tls("certificate: localhost.pem"), "line 2: tls: missing field `key`"),
        (with_tls("certificate: a, key: b, require_client_certificate: true"), "needs tls.client_ca"),
        ("listeners: { amqps: localhost:0 }".into(), "listeners.amqps needs tls.certificate and tls.key"),
        ("tls: { certificate: a, key: b }".into(), "tls has no effect without a listener"),
        ("listeners: { mqtt: off, amqp: off, http: off }".into(), "all are off"),
    ] {
        let said = check(&config);
        assert!(said.contains(expected) && !said.contains(secret), "{config}: {said}");
    }
}

#[tokio::test]
async fn no_record_is_larger_than_max_record_size() {
    let ca = Authority::default();
    let broker = Broker::with_config(&format!("{}  max_record_size: 512B", ca.config()));
    let mut stream = dial(&broker, "https", ca.client(None)).await.unwrap();
    stream.write_all(b"GET /api/v1/openapi.json HTTP/1.0\r\n\r\n").await.and(stream.flush().await).unwrap();
    let mut bytes = Vec::new();
    soon(stream.get_mut().0.read_to_end(&mut bytes)).await.unwrap();
    let (mut rest, mut sizes) = (&bytes[..], Vec::new());
    while let [_, _, _, high, low, after @ ..] = rest {
        sizes.push(usize::from(u16::from_be_bytes([*high, *low])));
        rest = &after[sizes[sizes.len() - 1]..];
    }
    // Encryption adds the content's type and a tag of 16 bytes.
    assert_eq!(sizes.into_iter().max(), Some(512 + 17));
}
