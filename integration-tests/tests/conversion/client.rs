//! A client of any protocol that sends and receives every convertible property, each in that protocol's own field.

use std::collections::BTreeMap;

use amqprs::channel::{BasicConsumeArguments, QueueDeclareArguments};
use fe2o3_amqp::types::messaging::{ApplicationProperties, Header, Message, MessageId, Properties, Source, Target};
use fe2o3_amqp::types::primitives::{SimpleValue, Timestamp};
use fe2o3_amqp::{Receiver, Sender};
use weir_tests::amqp091::{self, BasicProperties, FieldTable, FieldValue};
use weir_tests::mqtt::{self, MqttClient, PubAckReason, PublishProperties};
use weir_tests::{Broker, amqp10, soon};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Mqtt,
    Amqp091,
    Amqp10,
}

pub(crate) const PROTOCOLS: [Protocol; 3] = [Protocol::Mqtt, Protocol::Amqp091, Protocol::Amqp10];
pub(crate) const HEADERS: [&str; 3] = ["text", "number", "flag"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PortableMessage {
    pub body: Vec<u8>,
    pub message_id: Option<String>,
    pub correlation_id: Option<Vec<u8>>,
    pub reply_to: Option<String>,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub subject: Option<String>,
    pub priority: Option<u8>,
    pub created_ms: Option<u64>,
    pub ttl_ms: Option<u32>,
    /// Only [`HEADERS`] are read.
    pub headers: BTreeMap<&'static str, HeaderValue>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HeaderValue {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl HeaderValue {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

pub(crate) enum AnyClient {
    Mqtt(MqttClient),
    Amqp091(amqp091::Client, amqp091::Consumer),
    Amqp10 { _client: amqp10::Client, relay: Box<Sender>, receiver: Box<Receiver> },
}

impl AnyClient {
    /// Reads `queue`, as a plain consumer where the protocol has those.
    pub(crate) async fn reading(protocol: Protocol, broker: &Broker, queue: &str) -> Self {
        let client = amqp091::Client::connect(broker).await;
        client.declare(queue).await;
        match protocol {
            Protocol::Mqtt => {
                Self::Mqtt(MqttClient::member(broker, queue, &format!("$queue/{queue}"), &[("ack-mode", "auto")]).await)
            }
            Protocol::Amqp091 => Self::over_amqp091(client, queue).await,
            Protocol::Amqp10 => Self::over_amqp10(broker, queue.into()).await.0,
        }
    }

    /// Waits for replies as is usual on its protocol, and returns the address to give in requests.
    pub(crate) async fn requester(protocol: Protocol, broker: &Broker) -> (Self, String) {
        match protocol {
            Protocol::Mqtt => {
                let topic = "replies/v1.2/50%";
                (Self::Mqtt(MqttClient::member(broker, "", topic, &[]).await), topic.to_owned())
            }
            Protocol::Amqp091 => {
                let client = amqp091::Client::connect(broker).await;
                let declared =
                    soon(client.channel.queue_declare(QueueDeclareArguments::exclusive_server_named())).await;
                let (queue, ..) = declared.unwrap().unwrap();
                (Self::over_amqp091(client, &queue).await, queue)
            }
            Protocol::Amqp10 => Self::over_amqp10(broker, Source::builder().dynamic(true).build()).await,
        }
    }

    /// A requester that uses RabbitMQ's direct reply-to, and the address to give in requests.
    pub(crate) async fn direct_requester(broker: &Broker) -> (Self, String) {
        let (client, address) = (amqp091::Client::connect(broker).await, "amq.rabbitmq.reply-to");
        let consumer = client.consume_as(BasicConsumeArguments::new(address, "").manual_ack(false).finish()).await;
        (Self::Amqp091(client, consumer), address.to_owned())
    }

    async fn over_amqp091(client: amqp091::Client, queue: &str) -> Self {
        let consumer = client.consume(queue, &[]).await;
        Self::Amqp091(client, consumer)
    }

    async fn over_amqp10(broker: &Broker, source: Source) -> (Self, String) {
        let mut client = amqp10::Client::connect(broker).await;
        let relay = Sender::builder().name("relay").target(Target::default()).attach(&mut client.session);
        let relay = soon(relay).await.unwrap().into();
        let receiver =
            soon(Receiver::builder().name("inbox").source(source).attach(&mut client.session)).await.unwrap();
        let address = receiver.source().clone().unwrap().address.unwrap();
        (Self::Amqp10 { _client: client, relay, receiver: receiver.into() }, address)
    }

    /// Sends what the protocol has a place for, and waits until that is confirmed as routed.
    pub(crate) async fn send(&mut self, address: &str, portable: &PortableMessage) {
        match self {
            Self::Mqtt(client) => {
                assert_eq!(
                    client.publish_with(address, &portable.body, to_mqtt(portable)).await.reason,
                    PubAckReason::Success
                )
            }
            Self::Amqp091(client, _) => client.publish_with(address, to_amqp091(portable), portable.body.clone()).await,
            Self::Amqp10 { relay, .. } => {
                let (header, properties, headers) = to_amqp10(address, portable.clone());
                let message = Message::builder().header(header).properties(properties).application_properties(headers);
                assert!(soon(relay.send(message.data(portable.body.clone()).build())).await.unwrap().is_accepted());
            }
        }
    }

    pub(crate) async fn receive(&mut self) -> PortableMessage {
        match self {
            Self::Mqtt(client) => from_mqtt(&client.next().await),
            Self::Amqp091(_, consumer) => from_amqp091(&consumer.next().await),
            Self::Amqp10 { receiver, .. } => from_amqp10(&amqp10::next(receiver).await),
        }
    }
}

fn to_mqtt(portable: &PortableMessage) -> PublishProperties {
    PublishProperties {
        correlation_data: portable.correlation_id.clone().map(Into::into),
        response_topic: portable.reply_to.clone(),
        content_type: portable.content_type.clone(),
        message_expiry_interval: portable.ttl_ms.map(|ms| ms / 1000),
        user_properties: portable.headers.iter().map(|(name, value)| (name.to_string(), value.text())).collect(),
        ..PublishProperties::default()
    }
}

fn from_mqtt(delivery: &mqtt::Publish) -> PortableMessage {
    let properties = delivery.properties.clone().unwrap_or_default();
    let user = |name| mqtt::property(delivery, name).map(str::to_owned);
    PortableMessage {
        body: delivery.payload.to_vec(),
        message_id: user("original-message-id"),
        correlation_id: properties.correlation_data.map(Into::into),
        reply_to: properties.response_topic,
        content_type: properties.content_type,
        content_encoding: user("content-encoding"),
        subject: user("subject"),
        priority: user("priority").map(|text| text.parse().unwrap()),
        created_ms: user("timestamp").map(|text| text.parse().unwrap()),
        // MQTT is told the time that is left, so this rounds up to the minute.
        ttl_ms: properties.message_expiry_interval.map(|seconds| seconds.next_multiple_of(60) * 1000),
        headers: HEADERS.into_iter().filter_map(|name| Some((name, HeaderValue::Text(user(name)?)))).collect(),
    }
}

fn to_amqp091(portable: &PortableMessage) -> BasicProperties {
    let (mut properties, mut headers) = (BasicProperties::default(), FieldTable::new());
    for (&name, value) in &portable.headers {
        let value = match value {
            HeaderValue::Text(text) => text.as_str().into(),
            HeaderValue::Number(number) => FieldValue::l(*number),
            HeaderValue::Flag(flag) => FieldValue::t(*flag),
        };
        headers.insert(name.try_into().unwrap(), value);
    }
    portable.message_id.as_ref().map(|id| properties.with_message_id(id));
    portable.correlation_id.as_ref().map(|id| properties.with_correlation_id(str::from_utf8(id).unwrap()));
    portable.reply_to.as_ref().map(|address| properties.with_reply_to(address));
    portable.content_type.as_ref().map(|text| properties.with_content_type(text));
    portable.content_encoding.as_ref().map(|text| properties.with_content_encoding(text));
    portable.subject.as_ref().map(|text| properties.with_message_type(text));
    portable.priority.map(|priority| properties.with_priority(priority));
    portable.created_ms.map(|ms| properties.with_timestamp(ms / 1000));
    portable.ttl_ms.map(|ms| properties.with_expiration(&ms.to_string()));
    properties.with_headers(headers).finish()
}

fn from_amqp091(delivery: &amqp091::Delivery) -> PortableMessage {
    let properties = &delivery.properties;
    let typed = |value| match value {
        FieldValue::S(text) => HeaderValue::Text(text.into()),
        FieldValue::l(number) => HeaderValue::Number(number),
        FieldValue::t(flag) => HeaderValue::Flag(flag),
        other => panic!("{other:?}"),
    };
    PortableMessage {
        body: delivery.body.clone(),
        message_id: properties.message_id().cloned(),
        correlation_id: properties.correlation_id().cloned().map(Into::into),
        reply_to: properties.reply_to().cloned(),
        content_type: properties.content_type().cloned(),
        content_encoding: properties.content_encoding().cloned(),
        subject: properties.message_type().cloned(),
        priority: properties.priority(),
        created_ms: properties.timestamp().map(|seconds| seconds * 1000),
        ttl_ms: properties.expiration().map(|text| text.parse().unwrap()),
        headers: HEADERS.into_iter().filter_map(|name| Some((name, typed(delivery.header(name)?)))).collect(),
    }
}

fn to_amqp10(address: &str, portable: PortableMessage) -> (Option<Header>, Properties, ApplicationProperties) {
    let id = |id| String::from_utf8(id).map_or_else(|it| MessageId::Binary(it.into_bytes().into()), MessageId::String);
    let properties = Properties {
        to: Some(address.to_owned()),
        message_id: portable.message_id.map(MessageId::String),
        correlation_id: portable.correlation_id.map(id),
        reply_to: portable.reply_to,
        content_type: portable.content_type.map(Into::into),
        content_encoding: portable.content_encoding.map(Into::into),
        subject: portable.subject,
        creation_time: portable.created_ms.map(|ms| Timestamp::from_milliseconds(ms as i64)),
        ..Properties::default()
    };
    let headers =
        portable.headers.into_iter().fold(ApplicationProperties::builder(), |all, (name, value)| match value {
            HeaderValue::Text(text) => all.insert(name, text),
            HeaderValue::Number(number) => all.insert(name, number),
            HeaderValue::Flag(flag) => all.insert(name, flag),
        });
    let header = portable.priority.map(|priority| Header::builder().priority(priority).ttl(portable.ttl_ms).build());
    (header, properties, headers.build())
}

fn from_amqp10(delivery: &amqp10::Delivery) -> PortableMessage {
    let message = delivery.message();
    let (header, properties) = (message.header.clone().unwrap(), message.properties.clone().unwrap_or_default());
    let id = |id| match id {
        MessageId::String(text) => text.into_bytes(),
        MessageId::Binary(bytes) => bytes.into_vec(),
        other => panic!("{other:?}"),
    };
    let typed = |name: &str| {
        Some(match message.application_properties.as_ref()?.0.get(name)? {
            SimpleValue::String(text) => HeaderValue::Text(text.clone()),
            SimpleValue::Long(number) => HeaderValue::Number(*number),
            SimpleValue::Bool(flag) => HeaderValue::Flag(*flag),
            other => panic!("{other:?}"),
        })
    };
    PortableMessage {
        body: amqp10::body(delivery),
        message_id: properties.message_id.map(|it| String::from_utf8(id(it)).unwrap()),
        correlation_id: properties.correlation_id.map(id),
        reply_to: properties.reply_to,
        content_type: properties.content_type.map(|symbol| symbol.0),
        content_encoding: properties.content_encoding.map(|symbol| symbol.0),
        subject: properties.subject,
        priority: Some(header.priority).filter(|priority| *priority != Default::default()).map(|priority| priority.0),
        created_ms: properties.creation_time.map(|time| time.milliseconds() as u64),
        ttl_ms: header.ttl.map(|left| left.next_multiple_of(60_000)),
        headers: HEADERS.into_iter().filter_map(|name| Some((name, typed(name)?))).collect(),
    }
}
