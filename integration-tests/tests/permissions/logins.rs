use std::io::{Read, Write};
use std::net::TcpStream;

use amqprs::security::SecurityCredentials;
use fe2o3_amqp::Connection;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::types::messaging::Properties;
use rumqttc::v5::mqttbytes::v5::ConnectReturnCode;
use weir_tests::amqp091::{BasicProperties, Client, Notice};
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, soon, wait_until};

use crate::clients::{amqp10, amqp091, mqtt5};
use crate::users::{OPEN_METRICS, PASSWORD, config, may, user};

const HASHES: &str = "weir_password_hashes_total";

/// Metrics need no login here, so that reading the count of hashes does not add one.
fn with_open_metrics() -> Broker {
    Broker::with_config(&format!("{OPEN_METRICS}{}", config([])))
}

/// An MQTT 3.1.1 CONNECT as `root`, sent without waiting for the answer.
fn send_connect(broker: &Broker, password: &str) -> TcpStream {
    send_connect_over(TcpStream::connect(("127.0.0.1", broker.mqtt_port())).unwrap(), password)
}

fn send_connect_over(mut socket: TcpStream, password: &str) -> TcpStream {
    let body = [b"\0\x04MQTT\x04\xC2\0\0\0\0\0\x04root\0", &[password.len() as u8][..], password.as_bytes()].concat();
    socket.write_all(&[&[0x10, body.len() as u8], &body[..]].concat()).unwrap();
    socket
}

fn return_code(socket: &mut TcpStream) -> u8 {
    let mut connack = [0; 4];
    socket.read_exact(&mut connack).unwrap();
    connack[3]
}

#[tokio::test]
async fn wrong_credentials_get_each_protocols_refusal_and_stay_out_of_the_log() {
    let broker = Broker::with_config(&format!("log: {{ level: trace }}\n{}", config([])));
    for (name, password) in [("root", "wrong-sesame"), ("nobody", PASSWORD), ("root", "")] {
        let mut options = MqttClient::options(&broker, "a");
        options.set_credentials(name, password);
        assert_eq!(mqtt5::connack(options).await, ConnectReturnCode::BadUserNamePassword);
        for credentials in [SecurityCredentials::new_plain, SecurityCredentials::new_amqplain] {
            let arguments = amqp091::arguments(&broker, name).credentials(credentials(name, password)).finish();
            assert!(Client::open(&arguments).await.is_err());
        }
        let refusal = format!("{:?}", amqp10::open(&broker, (name, password), "/").await.unwrap_err());
        assert!(refusal.contains("code: Auth"), "{refusal}");
    }
    assert_eq!(return_code(&mut send_connect(&broker, "wrong-sesame")), 4);
    assert_eq!(mqtt5::connack(MqttClient::options(&broker, "a")).await, ConnectReturnCode::NotAuthorized);
    let url = format!("amqp://127.0.0.1:{}", broker.amqp_port());
    assert!(soon(Connection::open("without SASL", &*url)).await.is_err());

    let amqplain = SecurityCredentials::new_amqplain("root", PASSWORD);
    Client::open(amqp091::arguments(&broker, "root").credentials(amqplain)).await.unwrap();
    let log = broker.log();
    assert_eq!(log.matches("ACCESS_REFUSED").count(), 6, "{log}");
    assert!(!log.contains("sesame") && !log.contains("argon2"), "{log}");
}

#[tokio::test]
async fn anonymous_clients_get_what_the_configuration_grants_them() {
    let anonymous = may(&["allow: all, topics: [lobby], queues: [lobby]"]);
    let broker = Broker::with_config(&format!("allow_anonymous: true\nanonymous: {{ {anonymous} }}\n{}", config([])));
    let mut mqtt = MqttClient::connect(&broker, "a").await;
    assert!(mqtt5::publish(&mut mqtt, "lobby", &[]).await && !mqtt5::publish(&mut mqtt, "vault", &[]).await);
    assert_eq!(mqtt5::connack(mqtt5::options(&broker, "nobody", "b")).await, ConnectReturnCode::BadUserNamePassword);

    let nameless = SecurityCredentials::new_plain("", "");
    let mut classic = Client::open(amqp091::arguments(&broker, "").credentials(nameless)).await.unwrap();
    for (address, expected) in [("$queue/lobby", true), ("$queue/vault", false)] {
        assert_eq!(amqp091::publish(&mut classic, ("", address), BasicProperties::default()).await, expected);
    }

    let url = format!("amqp://127.0.0.1:{}", broker.amqp_port());
    let with_sasl = Connection::builder().container_id("a").sasl_profile(SaslProfile::Anonymous).open(&*url);
    for connection in [soon(with_sasl).await, soon(Connection::open("b", &*url)).await] {
        let client = &mut weir_tests::amqp10::Client::over(connection.unwrap()).await;
        assert!(amqp10::publish(client, Some("$queue/lobby".into()), Properties::default(), &[]).await);
        assert!(!amqp10::publish(client, Some("$queue/vault".into()), Properties::default(), &[]).await);
    }
}

#[tokio::test]
async fn a_user_enters_only_its_virtual_hosts_and_a_rule_can_be_for_one_of_them() {
    let rules = may(&["allow: all, queues: ['*'], virtual_hosts: [shop]"]);
    let users = config([user("ann", &format!("virtual_hosts: [sho*], {rules}")), user("bob", "")]);
    let broker = Broker::with_config(&format!("virtual_hosts: [shop, show]\n{users}"));
    for (name, host, expected) in
        [("ann", "shop", true), ("ann", "/", false), ("bob", "shop", false), ("root", "shop", true)]
    {
        assert_eq!(Client::open(amqp091::arguments(&broker, name).virtual_host(host)).await.is_ok(), expected);
        let ending = async { amqp10::open(&broker, (name, PASSWORD), host).await.unwrap().close().await };
        assert_eq!(soon(ending).await.map_or_else(amqp10::denied, |()| true), expected);
    }
    assert_eq!(mqtt5::connack(mqtt5::options(&broker, "ann", "a")).await, ConnectReturnCode::NotAuthorized);
    for (host, expected) in [("shop", true), ("show", false)] {
        let mut ann = Client::open(amqp091::arguments(&broker, "ann").virtual_host(host)).await.unwrap();
        assert_eq!(amqp091::publish(&mut ann, ("", "$queue/a"), BasicProperties::default()).await, expected);
    }
}

#[tokio::test]
async fn a_user_id_must_name_the_publisher() {
    let broker = Broker::with_config(&config([]));
    let (mut classic, mut modern) = (amqp091::connect(&broker, "root").await, amqp10::connect(&broker, "root").await);
    for (name, expected, notice) in [("root", true, Notice::Acked(1)), ("ann", false, Notice::Closed(406))] {
        classic.send("$queue/a", BasicProperties::default().with_user_id(name).finish(), "x").await;
        assert_eq!(classic.notice().await, notice);
        let signed = Properties { user_id: Some(name.as_bytes().to_vec().into()), ..Properties::default() };
        assert_eq!(amqp10::publish(&mut modern, Some("$queue/a".into()), signed, &[]).await, expected);
    }
}

#[tokio::test]
async fn update_secret_requires_the_users_password() {
    let broker = Broker::with_config(&config([]));
    let client = amqp091::connect(&broker, "root").await;
    soon(client.connection.update_secret(PASSWORD, "renewed")).await.unwrap();
    tokio::select! {
        Ok(()) = client.connection.update_secret("wrong", "renewed") => panic!("it was accepted"),
        () = amqp091::closed(&client) => broker.wait_for_log("NOT_ALLOWED"),
    }
}

#[test]
fn input_pipelined_after_a_login_waits_for_its_result() {
    let mut broker = with_open_metrics();
    let mut socket = send_connect(&broker, PASSWORD);
    socket.write_all(b"\xC0\0").unwrap();
    let mut replies = [0; 6];
    socket.read_exact(&mut replies).unwrap();
    assert_eq!(&replies, b"\x20\x02\0\0\xD0\0");

    let plain = b"\0\0\0\x28\x02\x01\0\0\0\x53\x41\xC0\x1B\x02\xA3\x05PLAIN\xA0\x11\0root\0open-sesame";
    let [open, close]: [&[u8]; 2] =
        [b"\0\0\0\x11\x02\0\0\0\0\x53\x10\xC0\x04\x01\xA1\x01c", b"\0\0\0\x0C\x02\0\0\0\0\x53\x18\x45"];
    broker.restart();
    let mut socket = TcpStream::connect(("127.0.0.1", broker.amqp_port())).unwrap();
    socket.write_all(&[b"AMQP\x03\x01\0\0", &plain[..], b"AMQP\0\x01\0\0", open, &close[..5]].concat()).unwrap();
    wait_until("the login", || broker.metric(HASHES) == Some(1.0));
    socket.write_all(&close[5..]).unwrap();
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();
    let replies = String::from_utf8_lossy(&replies);
    assert!(replies.contains("ANONYMOUS-RELAY") && !replies.contains("amqp:"), "{replies:?}");
}

#[tokio::test]
async fn a_storm_of_logins_leaves_live_traffic_served() {
    let broker = with_open_metrics();
    let mut reconnects = Vec::from_iter((0..300).map(|_| send_connect(&broker, PASSWORD)));
    assert!(reconnects.drain(..).all(|mut socket| return_code(&mut socket) == 0));
    assert_eq!(broker.metric(HASHES), Some(1.0));

    let mut live = mqtt5::connect(&broker, "root", "live").await;
    assert!(mqtt5::subscribe(&mut live, "$queue/jobs", &[("ack-mode", "auto")]).await);
    let logins = Vec::from_iter((0..600).map(|n| send_connect(&broker, &format!("guess {n}"))));
    wait_until("the storm", || broker.metric(r#"weir_connections{protocol="mqtt"}"#) > Some(400.0));
    live.publish("$queue/jobs", "during the storm").await;
    assert_eq!(live.next().await.payload, "during the storm");
    assert_eq!(return_code(&mut send_connect(&broker, PASSWORD)), 0);
    assert!(broker.metric(HASHES) < Some(256.0), "the storm was over already");

    drop(logins);
    wait_until("the storm to leave", || broker.metric(r#"weir_connections{protocol="mqtt"}"#) == Some(1.0));
    let hashes = broker.metric(HASHES).unwrap();
    assert_eq!(return_code(&mut send_connect(&broker, "one more")), 4);
    assert!(broker.metric(HASHES) <= Some(hashes + 5.0), "more than the four threads had under way");
}

#[tokio::test]
async fn a_device_that_returns_from_another_address_costs_no_second_hash() {
    let broker = with_open_metrics();
    for address in ["127.0.0.1:0", "127.0.0.2:0"] {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        let socket = socket.connect(([127, 0, 0, 1], broker.mqtt_port()).into()).await.unwrap().into_std().unwrap();
        socket.set_nonblocking(false).unwrap();
        assert_eq!(return_code(&mut send_connect_over(socket, PASSWORD)), 0);
    }
    assert_eq!(broker.metric(HASHES), Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_waits_for_its_turn_beyond_the_handshake_timeout() {
    let broker = Broker::with_config(&format!(
        "limits: {{ handshake_timeout: 1s }}\n{}",
        config(["mqtt", "old", "new"].map(|it| user(it, "")))
    ));
    // This address may give 100 wrong passwords at once, and 20 a second after those.
    let _guesses = Vec::from_iter((0..140).map(|number| send_connect(&broker, &number.to_string())));
    tokio::join!(
        mqtt5::connect(&broker, "mqtt", "a"),
        amqp091::connect(&broker, "old"),
        amqp10::connect(&broker, "new")
    );
    assert!(!broker.log().contains("in time") && !broker.log().contains("too long"));
}
