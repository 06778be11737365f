//! AMQP 0.9.1, through lapin.

use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicNackOptions, BasicPublishOptions, ConfirmSelectOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer};
use weir_tests::Broker;

use super::{Letter, Options, Verdict};

async fn connect(broker: &Broker) -> (Connection, Channel) {
    let url = format!("amqp://127.0.0.1:{}", broker.amqp_port());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}

fn table<'a>(pairs: impl Iterator<Item = (&'a str, &'a String)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in pairs {
        table.insert(name.into(), AMQPValue::LongString(value.as_str().into()));
    }
    table
}

pub(crate) struct Publisher {
    _connection: Connection,
    channel: Channel,
    routing_key: ShortString,
}

impl Publisher {
    pub(super) async fn connect(broker: &Broker, address: &str) -> Self {
        let (_connection, channel) = connect(broker).await;
        channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
        Self { _connection, channel, routing_key: address.into() }
    }

    pub(super) async fn publish(&mut self, letters: &[Letter], mut confirmed: impl FnMut(&Letter)) -> Option<()> {
        let mut confirms = Vec::new();
        for letter in letters {
            let (key, options) = (self.routing_key.clone(), BasicPublishOptions::default());
            confirms.push(
                self.channel.basic_publish("".into(), key, options, &letter.body, properties(letter)).await.ok()?,
            );
        }
        for (letter, confirm) in letters.iter().zip(confirms) {
            assert!(confirm.await.ok()?.is_ack());
            confirmed(letter);
        }
        Some(())
    }
}

fn properties(letter: &Letter) -> BasicProperties {
    let headers = table(letter.properties.iter().map(|(name, value)| (name.as_str(), value)));
    let mut properties = BasicProperties::default().with_headers(headers);
    if let Some(content_type) = letter.content_type.as_deref() {
        properties = properties.with_content_type(content_type.into());
    }
    if let Some(id) = letter.correlation_id.as_deref() {
        properties = properties.with_correlation_id(id.into());
    }
    if let Some(address) = letter.reply_to.as_deref() {
        properties = properties.with_reply_to(address.into());
    }
    properties
}

pub(crate) struct Member {
    _connection: Connection,
    channel: Channel,
    consumer: Consumer,
    latest_tag: u64,
}

impl Member {
    pub(super) async fn join(broker: &Broker, address: &str, options: &Options) -> Self {
        let (_connection, channel) = connect(broker).await;
        let arguments = table(options.iter().map(|(name, value)| (*name, value)));
        let consumer =
            channel.basic_consume(address.into(), "".into(), BasicConsumeOptions::default(), arguments).await.unwrap();
        Self { _connection, channel, consumer, latest_tag: 0 }
    }

    pub(super) async fn next(&mut self) -> Option<Letter> {
        let delivery = self.consumer.next().await?.ok()?;
        self.latest_tag = delivery.delivery_tag;
        let given = &delivery.properties;
        let text = |field: &Option<ShortString>| field.as_ref().map(ShortString::to_string);
        let headers = given.headers().iter().flatten().map(|(name, value)| match value {
            AMQPValue::LongString(text) => (name.to_string(), text.to_string()),
            AMQPValue::LongLongInt(number) => (name.to_string(), number.to_string()),
            other => panic!("{name} is {other:?}"),
        });
        Some(Letter {
            content_type: text(given.content_type()),
            correlation_id: text(given.correlation_id()),
            reply_to: text(given.reply_to()),
            properties: headers.collect(),
            body: delivery.data,
        })
    }

    pub(super) async fn settle(&mut self, verdict: Verdict) -> Option<()> {
        let requeue = BasicNackOptions { multiple: false, requeue: true };
        match verdict {
            Verdict::Ack => self.channel.basic_ack(self.latest_tag, BasicAckOptions::default()).await.ok(),
            Verdict::Nack => self.channel.basic_nack(self.latest_tag, requeue).await.ok(),
        }
    }
}
