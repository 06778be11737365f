//! Sending one message.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rumqttc::v5::mqttbytes::v5::PublishProperties;
use serde::Serialize;

use crate::envelope::{MESSAGE_ID, MESSAGE_TYPE, TIMESTAMP, UserProperties, find, is_option, millis, since_epoch};
use crate::naming::TypeName;
use crate::{BoxError, Client, Codec, Error, Json, syntax};

impl Client {
    /// Publishes `body` as JSON, by default to the queue that is named after its type.
    ///
    /// ```no_run
    /// # async fn example(client: weir_client::Client) -> Result<(), weir_client::Error> {
    /// #[derive(serde::Serialize)]
    /// struct OrderCreated {
    ///     id: u64,
    /// }
    ///
    /// client.publish(&OrderCreated { id: 1 }).await?;
    /// client.publish(&OrderCreated { id: 2 }).topic("orders/eu").ordering_key("customer-7").await?;
    /// # Ok(()) }
    /// ```
    pub fn publish<T: Serialize + ?Sized>(&self, body: &T) -> Publish {
        Publish::new(self, TypeName::of::<T>(), Some(Json::CONTENT_TYPE), Json::write(body))
    }

    /// Like [`publish`](Self::publish), but encodes the body with `codec`.
    pub fn publish_with<T>(&self, codec: &impl Codec<T>, body: &T) -> Publish {
        Publish::new(self, TypeName::of::<T>(), codec.content_type(), codec.encode(body))
    }
}

/// A message that is ready to send. Awaiting it sends it, and returns its [id](Self::id) once the broker has confirmed
/// it. For the id that its queue gives it, await [`confirmation`](Self::confirmation) instead.
///
/// If the connection is lost before the confirm, the message is resent, so it may be stored twice unless it has a
/// [`dedup_id`](Self::dedup_id). Awaiting many at once is much faster than awaiting them one by one.
#[derive(Debug)]
#[must_use = "nothing is sent until it is awaited"]
pub struct Publish {
    client: Client,
    type_name: TypeName,
    content_type: Option<String>,
    payload: Result<Bytes, BoxError>,
    destination: Destination,
    id: Option<String>,
    correlation_id: Option<String>,
    headers: UserProperties,
    options: UserProperties,
}

/// What the broker has said about a message that it has confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmation {
    /// The [id](Publish::id) in the message's envelope.
    pub id: String,
    /// Its queue and offset, such as `orders:42`, which [`Client::cancel_message`] and `weir message` take. For a
    /// duplicate this is the original's. A message on a channel has one only if exactly one queue stores it.
    pub message_id: Option<String>,
    /// Whether it repeats a [`dedup_id`](Publish::dedup_id), and so was not stored again.
    pub is_duplicate: bool,
}

#[derive(Debug)]
enum Destination {
    Topic(Option<String>),
    Channel(String),
}

impl Publish {
    fn new(client: &Client, type_name: TypeName, content_type: Option<&str>, payload: Result<Bytes, BoxError>) -> Self {
        Self {
            client: client.clone(),
            type_name,
            content_type: content_type.map(Into::into),
            payload,
            destination: Destination::Topic(None),
            id: None,
            correlation_id: None,
            headers: UserProperties::new(),
            options: UserProperties::new(),
        }
    }

    /// Sends the message to this durable queue, for workers and readers. A key may follow the name, as in `orders/eu`.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { destination: Destination::Topic(Some(topic.into())), ..self }
    }

    /// Sends the message to this ordinary MQTT topic instead of a queue. Only current subscribers receive it.
    pub fn channel(self, channel: impl Into<String>) -> Self {
        Self { destination: Destination::Channel(channel.into()), ..self }
    }

    /// Sets the message type, which by default is the Rust type's name. This also changes the default topic.
    pub fn message_type(mut self, name: impl Into<String>) -> Self {
        self.type_name.on_wire = Some(name.into());
        self
    }

    /// Sets the message id. The default is a new UUID.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets the correlation id, which ties the message to a request or a trace.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self { correlation_id: Some(id.into()), ..self }
    }

    /// Adds a header. The publish fails if the name is `message-id`, `message-type`, `timestamp` or a publish option.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the ordering key. Each group handles the messages with one key one at a time, in publish order.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        self.option("x-ordering-key", key.into())
    }

    /// Sets the fairness key, such as a tenant's name. Each group takes the keys in turn, and the queue's `per_key`
    /// limits apply to each.
    pub fn fairness_key(self, key: impl Into<String>) -> Self {
        self.option("x-fairness-key", key.into())
    }

    /// Sets the id by which [`Client::cancel`] finds the message. Several messages may share one.
    pub fn cancel_id(self, id: impl Into<String>) -> Self {
        self.option("x-cancel-id", id.into())
    }

    /// Delays delivery by this long, which may be up to a year.
    pub fn delay(self, delay: Duration) -> Self {
        self.option("x-delay", millis(delay))
    }

    /// Delays delivery until this time.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        self.option("x-deliver-at", millis(since_epoch(time)))
    }

    /// Sets the deduplication id. A repeat within the queue's `dedup_window` is confirmed but not stored.
    pub fn dedup_id(self, id: impl Into<String>) -> Self {
        self.option("x-dedup-id", id.into())
    }

    fn option(mut self, name: &str, value: String) -> Self {
        self.options.retain(|option| option.0 != name);
        self.options.push((name.into(), value));
        self
    }

    /// Sends the message as awaiting it does, and returns all that the broker's confirm says.
    pub async fn confirmation(self) -> Result<Confirmation, Error> {
        let address = match self.destination {
            Destination::Topic(topic) => self.type_name.topic(topic, self.client.namer())?.address()?,
            Destination::Channel(_) if find(&self.options, "x-delay").is_some() => {
                return Err(Error::Invalid("a delay needs a queue, and this is published to a channel".into()));
            }
            Destination::Channel(channel) => syntax::check_topic("channel", &channel).map(|()| channel)?,
        };
        let is_reserved = |name: &str| is_option(name) || [MESSAGE_ID, MESSAGE_TYPE, TIMESTAMP].contains(&name);
        if let Some((name, _)) = self.headers.iter().find(|header| is_reserved(&header.0)) {
            return Err(Error::invalid("header", name, "is reserved"));
        }
        let id = self.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let now = since_epoch(SystemTime::now()).as_millis();
        let mut user_properties = vec![(MESSAGE_ID.into(), id.clone()), (TIMESTAMP.into(), now.to_string())];
        user_properties.extend(self.type_name.on_wire.map(|name| (MESSAGE_TYPE.into(), name)));
        user_properties.extend(self.headers.into_iter().chain(self.options));

        for (name, value) in &user_properties {
            syntax::check_name("header", name)?;
            syntax::check_value(name, value)?;
        }
        self.content_type.iter().try_for_each(|text| syntax::check_name("content type", text))?;
        self.correlation_id.iter().try_for_each(|id| syntax::check_value("correlation id", id))?;

        let (content_type, correlation_data) = (self.content_type, self.correlation_id.map(Bytes::from));
        let properties = PublishProperties { content_type, correlation_data, user_properties, ..Default::default() };
        let said = self.client.publishing()?.publish(address, self.payload.map_err(Error::Encode)?, properties).await?;
        let message_id = find(&said, MESSAGE_ID).map(str::to_owned);
        Ok(Confirmation { id, message_id, is_duplicate: find(&said, "duplicate") == Some("true") })
    }
}

impl IntoFuture for Publish {
    type Output = Result<String, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.confirmation().await?.id) })
    }
}
