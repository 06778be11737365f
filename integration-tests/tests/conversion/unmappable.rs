//! Values that the other protocol has no place for.

use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{ApplicationProperties, Message, MessageAnnotations, MessageId, Properties};
use fe2o3_amqp::types::primitives::{SimpleValue, Uuid, Value};
use weir_tests::amqp091::{self, BasicProperties, FieldTable, FieldValue, table};
use weir_tests::mqtt::{MqttClient, PublishProperties, property};
use weir_tests::{Broker, amqp10, soon};

use crate::client::{AnyClient, PortableMessage, Protocol};

const QUEUE: &str = "$queue/odd";

#[tokio::test]
async fn void_array_and_nested_headers_leave_amqp_091() {
    let broker = Broker::start();
    let array = FieldValue::A(vec![FieldValue::V, FieldValue::F(table(&[("deep", "value")]))].try_into().unwrap());
    let mut headers = FieldTable::new();
    for (name, value) in [("void", FieldValue::V), ("array", array), ("plain", "kept".into())] {
        headers.insert(name.try_into().unwrap(), value);
    }
    let properties = BasicProperties::default().with_headers(headers).with_expiration("3600500").finish();
    amqp091::Client::connect(&broker).await.publish_with(QUEUE, properties, "body").await;
    let mut client = amqp10::Client::connect(&broker).await;
    let message = amqp10::next(&mut client.receiver(QUEUE, &[]).await).await.into_message();
    assert!((3_560_000..=3_600_500).contains(&message.header.unwrap().ttl.unwrap()));
    assert_eq!(message.application_properties.unwrap().0.get("void"), Some(&SimpleValue::Null));
    let nested = Value::Map([(Value::from("deep"), Value::from("value"))].into_iter().collect());
    let array = message.message_annotations.unwrap().get(&OwnedKey::from("x-array")).cloned();
    assert_eq!(array, Some(Value::List(vec![Value::Null, nested])));

    let delivery = MqttClient::member(&broker, "mqtt", QUEUE, &[]).await.next().await;
    assert_eq!(["void", "array", "plain"].map(|name| property(&delivery, name)), [None, None, Some("kept")]);
    assert!((3560..=3601).contains(&delivery.properties.unwrap().message_expiry_interval.unwrap()));
}

#[tokio::test]
async fn void_array_and_nested_values_leave_amqp_10() {
    let broker = Broker::start();
    let nested = Value::List(vec![Value::Null, Value::Array(vec![Value::Long(1)].into())]);
    let message = Message::builder()
        .message_annotations(MessageAnnotations::builder().insert("x-nested", nested).build())
        .application_properties(ApplicationProperties::builder().insert("void", SimpleValue::Null).build())
        .value(vec![1, 2]);
    let mut client = amqp10::Client::connect(&broker).await;
    assert!(soon(client.sender(QUEUE).await.send(message.build())).await.unwrap().is_accepted());

    let amqp_client = amqp091::Client::connect(&broker).await;
    let delivery = amqp_client.consume("odd", &[]).await.next().await;
    let array = |values: Vec<_>| FieldValue::A(values.try_into().unwrap());
    assert_eq!(delivery.header("x-nested"), Some(array(vec![FieldValue::V, array(vec![FieldValue::l(1)])])));
    assert_eq!(delivery.header("void"), Some(FieldValue::V));
    let over_mqtt = MqttClient::member(&broker, "mqtt", QUEUE, &[]).await.next().await;
    assert_eq!(over_mqtt.payload, delivery.body);
    assert_eq!(over_mqtt.properties.unwrap().content_type.as_deref(), Some("message/vnd.rabbitmq.amqp"));
}

#[tokio::test]
async fn an_oversize_id_travels_in_a_header_both_ways() {
    let broker = Broker::start();
    let (mut requester, id) = (MqttClient::member(&broker, "mqtt", "replies", &[]).await, "c".repeat(256));
    let (correlation_data, response_topic) = (Some(id.clone().into()), Some("replies".into()));
    requester
        .publish_with(QUEUE, "", PublishProperties { correlation_data, response_topic, ..Default::default() })
        .await;

    let mut responder = amqp091::Client::connect(&broker).await;
    let request = responder.consume("odd", &[]).await.next().await;
    assert_eq!(
        (request.properties.correlation_id(), request.header("x-correlation-id")),
        (None, Some(id.as_str().into()))
    );
    let reply = BasicProperties::default().with_headers(table(&[("x-correlation-id", &id)])).finish();
    responder.publish_with(request.properties.reply_to().unwrap(), reply, "").await;
    assert_eq!(requester.next().await.properties.unwrap().correlation_data, Some(id.into()));
}

#[tokio::test]
async fn a_uuid_comes_back_as_one_to_a_reply_address_on_an_exchange() {
    let broker = Broker::start();
    let amqp_client = amqp091::Client::connect(&broker).await;
    amqp_client.declare("replies").await;
    amqp_client.bind("replies", "amq.direct", "a/b").await;
    let mut client = amqp10::Client::connect(&broker).await;
    let mut replies = client.receiver("/queues/replies", &[]).await;
    let id = MessageId::Uuid(Uuid::from([0xAB; 16]));
    for protocol in [Protocol::Mqtt, Protocol::Amqp091] {
        let service = format!("{protocol:?}");
        let mut responder = AnyClient::reading(protocol, &broker, &service).await;
        let properties =
            Properties::builder().correlation_id(id.clone()).reply_to("/exchanges/amq.direct/a%2Fb").build();
        let mut sender = client.sender(&service).await;
        soon(sender.send(Message::builder().properties(properties).value(()).build())).await.unwrap();

        let PortableMessage { reply_to, correlation_id, .. } = responder.receive().await;
        responder.send(&reply_to.unwrap(), &PortableMessage { correlation_id, ..PortableMessage::default() }).await;
        assert_eq!(
            amqp10::next(&mut replies).await.into_message().properties.unwrap().correlation_id,
            Some(id.clone())
        );
    }
}
