//! A connection ends when its token expires, unless the client renews that.

use amqprs::connection::OpenConnectionArguments;
use fe2o3_amqp::types::messaging::{Message, Properties};
use fe2o3_amqp::types::primitives::Binary;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weir_tests::mqtt::MqttClient;
use weir_tests::{Broker, amqp091, soon};

use super::issuer::{JwksServer, SigningKey, claims, in_secs};
use super::{broker_for, mqtt_options};
use crate::clients::{self, amqp10, mqtt5};

/// An MQTT 5 packet whose last properties are the Authentication Method and `token`.
fn with_token(first_byte: u8, head: &[u8], token: &str, tail: &[u8]) -> Vec<u8> {
    let varint = |length: usize| [length as u8 | 0x80, (length >> 7) as u8];
    let properties = [&b"\x15\0\x0aOAUTH2-JWT\x16"[..], &(token.len() as u16).to_be_bytes(), token.as_bytes()].concat();
    let body = [head, &varint(properties.len()), &properties, tail].concat();
    [&[first_byte][..], &varint(body.len()), &body].concat()
}

/// The first byte and the body of the answer.
async fn ask(socket: &mut TcpStream, packet: &[u8]) -> (u8, Vec<u8>) {
    socket.write_all(packet).await.unwrap();
    let (first_byte, mut body) =
        (soon(socket.read_u8()).await.unwrap(), vec![0; socket.read_u8().await.unwrap().into()]);
    socket.read_exact(&mut body).await.unwrap();
    (first_byte, body)
}

async fn connect_with_method(broker: &Broker, token: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", broker.mqtt_port())).await.unwrap();
    let (_, connack) = ask(&mut socket, &with_token(0x10, b"\0\x04MQTT\x05\x02\0\0", token, b"\0\0")).await;
    assert!(connack[1] == 0 && connack.ends_with(b"OAUTH2-JWT"));
    socket
}

/// Returns the status.
async fn put_token(client: &mut weir_tests::amqp10::Client, token: &str) -> String {
    let (mut requests, mut responses) = (client.sender("/management").await, client.receiver("/management", &[]).await);
    let properties = Properties::builder().message_id(1).to("/auth/tokens").subject("PUT").reply_to("$me").build();
    soon(requests.send(Message::builder().properties(properties).value(Binary::from(token)).build())).await.unwrap();
    let status = weir_tests::amqp10::next(&mut responses).await.into_message().properties.unwrap().subject.unwrap();
    soon(requests.close()).await.and(soon(responses.close()).await).unwrap();
    status
}

#[tokio::test(flavor = "multi_thread")]
async fn each_protocol_closes_at_expiry_unless_it_has_renewed() {
    let key = SigningKey::new("one");
    let broker = broker_for(&JwksServer::with(&[&key]), "");
    let [long, others] = [json!({}), json!({ "sub": "bob" })].map(|changes| key.sign(&claims(changes)));
    let short = key.sign(&claims(json!({ "exp": in_secs(4) })));
    let over_091 = async || {
        amqp091::Client::open(&OpenConnectionArguments::new("127.0.0.1", broker.amqp_port(), "", &short)).await.unwrap()
    };
    let over_10 = async || amqp10::open(&broker, ("", &short), "/").await.unwrap();
    let mut expiring =
        (MqttClient::connect_with(mqtt_options(&broker, "a", &short)).await, over_091().await, over_10().await);

    let auth = |token| with_token(0xF0, &[0x19], token, &[]);
    let mut mqtt = connect_with_method(&broker, &short).await;
    assert_eq!(ask(&mut mqtt, &auth(&long)).await.0, 0xF0);
    let version091 = over_091().await;
    soon(version091.connection.update_secret(&long, "age")).await.unwrap();
    let mut version10 = weir_tests::amqp10::Client::over(over_10().await).await;
    assert_eq!([put_token(&mut version10, &others).await, put_token(&mut version10, &long).await], ["403", "204"]);

    mqtt5::expect_disconnect(&mut expiring.0).await;
    clients::amqp091::closed(&expiring.1).await;
    assert!(format!("{:?}", soon(expiring.2.on_close()).await).contains("the token has expired"));
    assert_eq!(ask(&mut mqtt, b"\xC0\0").await.0, 0xD0);
    assert_eq!(put_token(&mut version10, &long).await, "204");
    soon(version091.connection.update_secret(&long, "age")).await.unwrap();

    assert_eq!(ask(&mut mqtt, &auth(&others)).await.0, 0xE0);
    tokio::select! {
        () = clients::amqp091::closed(&version091) => {}
        _ = version091.connection.update_secret(&others, "theft") => clients::amqp091::closed(&version091).await,
    }
}
