use rumqttc::v5::mqttbytes::v5::ConnectReturnCode;
use rumqttc::{TlsConfiguration, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weir_tests::mqtt::{MqttClient, MqttOptions};
use weir_tests::{Authority, Broker, soon};

use crate::clients::mqtt5;
use crate::users::{config, may};

/// Up to `connection.start-ok`, with the mechanism `EXTERNAL`.
const AMQP091_LOGIN: &[u8] = b"AMQP\0\0\x09\x01\x01\0\0\0\0\0\x16\0\x0a\0\x0b\0\0\0\0\x08EXTERNAL\0\0\0\0\0\xCE";
/// Everything up to `sasl-init`, with the mechanism `EXTERNAL`.
const AMQP10_LOGIN: &[u8] = b"AMQP\x03\x01\0\0\0\0\0\x18\x02\x01\0\0\0\x53\x41\xC0\x0B\x01\xA3\x08EXTERNAL";

#[tokio::test]
async fn a_certificate_is_its_user_on_every_protocol() {
    let ca = Authority::default();
    let device = format!("- {{ name: device, admin: read-only, {} }}\n", may(&["allow: publish, topics: ['{user}']"]));
    let broker = Broker::with_config(&format!("{}{}", ca.config(), config([device])));
    for (name, is_user) in [("device", true), ("unlisted", false)] {
        let tls = ca.client(Some((&ca, name)));
        let dial = async |listener| {
            let socket = TcpStream::connect(("127.0.0.1", broker.port(listener))).await.unwrap();
            soon(TlsConnector::from(tls.clone()).connect("localhost".try_into().unwrap(), socket)).await.unwrap()
        };
        let mut options = MqttOptions::new("a", "localhost", broker.port("mqtts"));
        options.set_transport(Transport::tls_with_config(TlsConfiguration::Rustls(tls.clone())));
        assert_eq!(mqtt5::connack(options.clone()).await == ConnectReturnCode::Success, is_user);
        if is_user {
            let mut client = MqttClient::connect_with(options).await;
            assert!(mqtt5::publish(&mut client, "device", &[]).await && !mqtt5::publish(&mut client, "a", &[]).await);
        }

        let (mut amqp10, mut frame) = (dial("amqps").await, vec![0; 8]);
        amqp10.write_all(AMQP10_LOGIN).await.unwrap();
        soon(amqp10.read_exact(&mut frame)).await.unwrap();
        for _mechanisms_and_outcome in 0..2 {
            frame = vec![0; soon(amqp10.read_u32()).await.unwrap() as usize - 4];
            soon(amqp10.read_exact(&mut frame)).await.unwrap();
        }
        assert_eq!(frame.last(), Some(&u8::from(!is_user)));

        let mut amqp091 = dial("amqps").await;
        amqp091.write_all(AMQP091_LOGIN).await.unwrap();
        let mut methods = Vec::new();
        for _ in 0..2 {
            let mut frame = vec![0; 7];
            soon(amqp091.read_exact(&mut frame)).await.unwrap();
            frame = vec![0; usize::from(u16::from_be_bytes([frame[5], frame[6]])) + 1];
            soon(amqp091.read_exact(&mut frame)).await.unwrap();
            methods.push(frame[3]);
        }
        let (start, tune, close) = (10, 30, 50);
        assert_eq!(methods, [start, if is_user { tune } else { close }]);

        let (mut https, mut status) = (dial("https").await, [0; 12]);
        https.write_all(b"GET /api/v1/status HTTP/1.0\r\n\r\n").await.unwrap();
        soon(https.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status[9..], if is_user { b"200" } else { b"401" });
    }
}

const DEVICES: &str = "roles: [{ name: device, permissions: [{ allow: all, topics: ['{user}/#'] }] }]\n";

fn with_certificate(broker: &Broker, ca: &Authority, name: &str) -> MqttOptions {
    let mut options = MqttOptions::new(name, "localhost", broker.port("mqtts"));
    options.set_transport(Transport::tls_with_config(TlsConfiguration::Rustls(ca.client(Some((ca, name))))));
    options
}

#[tokio::test]
async fn a_name_that_is_not_listed_can_have_a_role() {
    let ca = Authority::default();
    let config = |more: &str| format!("{}{DEVICES}client_certificates: {{ roles: [device] }}\n{more}", ca.config());
    let mut broker = Broker::with_config(&config(""));
    let mut clients = Vec::new();
    for name in ["aa:bb", "lost"] {
        let client = clients.push_mut(MqttClient::connect_with(with_certificate(&broker, &ca, name)).await);
        assert!(mqtt5::publish(client, &format!("{name}/a"), &[]).await && !mqtt5::publish(client, "a", &[]).await);
    }
    assert_eq!(mqtt5::connack(MqttClient::options(&broker, "plain")).await, ConnectReturnCode::NotAuthorized);

    broker.reload_with(&config("users: [{ name: lost, disabled: true }]"));
    mqtt5::expect_disconnect(&mut clients[1]).await;
    assert_ne!(mqtt5::connack(with_certificate(&broker, &ca, "lost")).await, ConnectReturnCode::Success);
    assert!(mqtt5::publish(&mut clients[0], "aa:bb/a", &[]).await);
    broker.reload_with(&format!("{}users: [{{ name: lost }}]", ca.config()));
    mqtt5::expect_disconnect(&mut clients[0]).await;
}

#[tokio::test]
async fn a_certificate_can_always_decide_or_never() {
    let ca = Authority::default();
    for (login, expected) in [("without-password", [true, false]), ("always", [true, true]), ("never", [false, false])]
    {
        let broker =
            Broker::with_config(&format!("{}client_certificates: {{ login: {login} }}\n{}", ca.config(), config([])));
        let (alone, mut with_password) =
            (with_certificate(&broker, &ca, "root"), with_certificate(&broker, &ca, "root"));
        with_password.set_credentials("any", "thing");
        let codes = [mqtt5::connack(alone).await, mqtt5::connack(with_password).await];
        assert_eq!(codes.map(|code| code == ConnectReturnCode::Success), expected, "{login}");
    }
}

#[tokio::test]
async fn a_revoked_certificate_is_refused_and_loses_its_connection() {
    let (ca, other) = (Authority::default(), Authority::default());
    let with_list = |of: &Authority| {
        format!("{}  crl: {:?}\n{DEVICES}client_certificates: {{ roles: [device] }}", ca.config(), of.path("crl.pem"))
    };
    ca.revoke(&["stolen"]);
    let mut broker = Broker::with_config(&with_list(&ca));
    let connect = async |broker: &Broker, name| MqttClient::try_connect_with(with_certificate(broker, &ca, name)).await;
    assert!(connect(&broker, "stolen").await.is_err());
    let (mut lost, mut kept) = (connect(&broker, "lost").await.unwrap(), connect(&broker, "kept").await.unwrap());

    ca.revoke(&["stolen", "lost"]);
    broker.reload_with(&with_list(&ca));
    lost.closed().await;
    assert!(connect(&broker, "lost").await.is_err() && mqtt5::publish(&mut kept, "kept/a", &[]).await);

    ca.revoke_until(2021, &[]);
    broker.reload_with(&with_list(&ca));
    assert!(connect(&broker, "late").await.is_err());

    // Another authority's list says nothing of this one's certificates.
    other.revoke(&[]);
    broker.reload_with(&with_list(&other));
    assert!(connect(&broker, "stolen").await.is_err());
}
