//! A JWT in place of a password.

mod expiry;
mod issuer;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use amqprs::connection::OpenConnectionArguments;
use data_encoding::BASE64URL_NOPAD;
use issuer::{JwksServer, SigningKey, claims, in_secs};
use jsonwebtoken::{EncodingKey, Header};
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, LastWill};
use serde_json::json;
use weir_tests::amqp091::Client;
use weir_tests::mqtt::{MqttClient, MqttOptions, QoS};
use weir_tests::{Broker, soon, wait_until, weir};

use crate::clients::{amqp10, mqtt5};
use crate::users::config;

const ROLE: &str = "roles: [{ name: app, admin: monitor, permissions: [{ allow: all, topics: ['{user}/#'] }] }]\n";

/// `keys` says where the keys are.
fn with_tokens(keys: &str) -> String {
    format!("{ROLE}tokens: {{ issuer: 'https://issuer', audience: weir, roles: [app], {keys} }}\n")
}

fn broker_for(server: &JwksServer, users: &str) -> Broker {
    Broker::with_config(&(with_tokens(&format!("jwks_url: '{}'", server.url)) + users))
}

fn mqtt_options(broker: &Broker, id: &str, token: &str) -> MqttOptions {
    let mut options = MqttClient::options(broker, id);
    options.set_credentials("ignored", token);
    options
}

fn bearer_request(broker: &Broker, token: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(("127.0.0.1", broker.http_port())).unwrap(), String::new());
    write!(socket, "GET /api/v1/status HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

/// Over MQTT 5, MQTT 3.1.1, AMQP 0.9.1, AMQP 1.0 and HTTP, which must agree.
async fn is_accepted(broker: &Broker, token: &str) -> bool {
    let mut version3 = rumqttc::MqttOptions::new("three", "127.0.0.1", broker.mqtt_port());
    version3.set_credentials("ignored", token).set_max_packet_size(1 << 20, 1 << 20);
    let answers = [
        mqtt5::connack(mqtt_options(broker, "five", token)).await == ConnectReturnCode::Success,
        soon(rumqttc::AsyncClient::new(version3, 1).1.poll()).await.is_ok(),
        Client::open(&OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), "", token)).await.is_ok(),
        amqp10::open(broker, ("", token), "/").await.is_ok(),
        bearer_request(broker, token).starts_with("HTTP/1.0 200"),
    ];
    assert_eq!(answers, [answers[0]; 5]);
    answers[0]
}

#[tokio::test]
async fn only_a_good_token_is_accepted_on_any_protocol() {
    let (key, impostor) = (SigningKey::new("one"), SigningKey::new("one"));
    let broker = broker_for(&JwksServer::with(&[&key]), &config([]));
    for good in [json!({}), json!({ "aud": "weir", "nbf": in_secs(30) })] {
        assert!(is_accepted(&broker, &key.sign(&claims(good))).await);
    }
    // The AMQP 1.0 client cannot send one of over 512 bytes.
    let large = key.sign(&claims(json!({ "groups": "x".repeat(8000) })));
    assert_eq!(mqtt5::connack(mqtt_options(&broker, "large", &large)).await, ConnectReturnCode::Success);
    assert!(bearer_request(&broker, &large).starts_with("HTTP/1.0 200"));
    let good = claims(json!({}));
    let [header, payload] =
        [json!({ "alg": "none" }), good.clone()].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes()));
    let public_key_as_secret = EncodingKey::from_secret(key.public_pem.as_bytes()).unwrap();
    for (token, reason) in [
        (format!("{header}.{payload}."), "is unsigned"),
        (impostor.sign(&good), "signature is wrong"),
        (jsonwebtoken::encode(&Header::default(), &good, &public_key_as_secret).unwrap(), "signature is wrong"),
        (key.sign(&claims(json!({ "exp": in_secs(-1) }))), "has expired"),
        (key.sign(&claims(json!({ "exp": null }))), "needs the claims"),
        (key.sign(&claims(json!({ "nbf": in_secs(300) }))), "not valid yet"),
        (key.sign(&claims(json!({ "aud": "other" }))), "for another audience"),
        (key.sign(&claims(json!({ "aud": null }))), "needs the claims"),
        (key.sign(&claims(json!({ "iss": "https://other" }))), "from another issuer"),
        (key.sign(&claims(json!({ "sub": "a\nb" }))), "no usable name"),
        (key.sign(&claims(json!({ "sub": "root" }))), "may not log in with a token"),
    ] {
        assert!(!is_accepted(&broker, &token).await, "{reason}");
        let response = bearer_request(&broker, &token);
        assert!(response.contains(reason), "{response}");
    }
    assert!(!broker.log().contains("eyJ"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_subject_is_a_user_with_the_role_even_for_a_will_after_a_crash() {
    let key = SigningKey::new("one");
    let server = JwksServer::with(&[&key]);
    let mut broker = broker_for(&server, "");
    let token = key.sign(&claims(json!({})));
    let mut options = mqtt_options(&broker, "a", &token);
    options.set_last_will(LastWill::new("ann/state", "gone", QoS::AtLeastOnce, true, None));
    let mut ann = MqttClient::connect_with(options).await;
    assert!(!mqtt5::publish(&mut ann, "bob/a", &[]).await);
    ann.raw.publish("ann/state", QoS::AtLeastOnce, true, "here").await.unwrap();
    ann.reply().await;
    assert_eq!(mqtt5::connack(MqttClient::options(&broker, "anonymous")).await, ConnectReturnCode::NotAuthorized);

    broker.restart();
    let mut ann = MqttClient::connect_with(mqtt_options(&broker, "b", &token)).await;
    assert!(mqtt5::subscribe(&mut ann, "#", &[]).await);
    while ann.next().await.payload != "gone" {}

    broker
        .reload_with(&(with_tokens(&format!("jwks_url: '{}'", server.url)) + "users: [{ name: ann, disabled: true }]"));
    mqtt5::expect_disconnect(&mut ann).await;
    assert!(!is_accepted(&broker, &token).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jwks_server_that_hangs_holds_up_only_tokens_with_an_unknown_key() {
    let (old, new) = (SigningKey::new("old"), SigningKey::new("new"));
    let (server, good) = (JwksServer::with(&[&old]), claims(json!({})));
    let broker = broker_for(&server, &config([]));
    assert!(is_accepted(&broker, &old.sign(&good)).await);
    server.hang();
    let waiting = tokio::spawn(mqtt5::connack(mqtt_options(&broker, "new", &new.sign(&good))));
    wait_until("the request for the keys", || server.has_hanging_request());
    assert!(is_accepted(&broker, &old.sign(&good)).await);
    mqtt5::connect(&broker, "root", "root").await;
    assert!(!waiting.is_finished());

    server.drop_hanging_requests();
    assert_eq!(soon(waiting).await.unwrap(), ConnectReturnCode::ServerUnavailable);
    assert!(is_accepted(&broker, &old.sign(&good)).await);
    server.serve(&[&new]);
    assert!(is_accepted(&broker, &new.sign(&good)).await);
    assert_eq!(
        mqtt5::connack(mqtt_options(&broker, "old", &old.sign(&good))).await,
        ConnectReturnCode::BadUserNamePassword
    );

    // The unknown key has the keys read again.
    server.serve(&[]);
    assert!(!is_accepted(&broker, &old.sign(&good)).await && !is_accepted(&broker, &new.sign(&good)).await);
}

#[tokio::test]
async fn keys_can_be_in_a_file() {
    let (folder, key, good) = (tempfile::tempdir().unwrap(), SigningKey::new("one"), claims(json!({ "user": "bob" })));
    let (pem, secret) = (folder.path().join("keys.pem"), folder.path().join("secret"));
    fs::write(&pem, format!("\u{feff}{}{}", SigningKey::new("two").public_pem, key.public_pem).replace('\n', "\r\n"))
        .unwrap();
    fs::write(&secret, format!("{}\n", "s".repeat(32))).unwrap();
    let mut broker = Broker::with_config(&with_tokens(&format!("public_key_file: {pem:?}, name_claim: user")));
    let mut bob = MqttClient::connect_with(mqtt_options(&broker, "a", &key.sign(&good))).await;
    assert!(mqtt5::publish(&mut bob, "bob/a", &[]).await);

    broker.restart_with(&with_tokens(&format!("secret_file: {secret:?}, algorithms: [HS512]")));
    let signed = |algorithm| {
        jsonwebtoken::encode(&Header::new(algorithm), &good, &EncodingKey::from_secret(&[b's'; 32]).unwrap()).unwrap()
    };
    assert!(is_accepted(&broker, &signed(jsonwebtoken::Algorithm::HS512)).await);
    assert!(!is_accepted(&broker, &signed(jsonwebtoken::Algorithm::HS256)).await);

    for (keys, cause) in [
        (format!("secret_file: {pem:?}"), "in PEM form, and no secret"),
        (format!("jwks_file: {secret:?}"), "it is not JSON"),
        (format!("public_key_file: {secret:?}"), "no public key"),
        ("jwks_url: 'http://issuer.example/keys'".into(), "expected an https:// URL"),
        ("name_claim: sub".into(), "exactly one of"),
    ] {
        fs::write(folder.path().join("config"), with_tokens(&keys)).unwrap();
        let error = weir().args(["config", "check"]).arg(folder.path().join("config")).output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&error).contains(cause), "{keys}: {}", String::from_utf8_lossy(&error));
    }
}
