//! Reading a queue as a log: in order, from any position, without removing anything.

use std::fmt;
use std::sync::{Arc, Once};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::endpoint::ConnectOptions;
use crate::envelope::{
    MESSAGE_TYPE, STREAM_OFFSET, STREAM_TIMESTAMP, UserProperties, find, pairs, parse_time, since_epoch,
};
use crate::link::{Delivery, INBOX_MESSAGES, SubscriptionHandle, SubscriptionSpec};
use crate::naming::{QueueTopic, TypeName};
use crate::{BoxError, Client, Codec, Error, Json, Message, syntax};

const START: &str = "stream-offset";

type Decode<T> = Box<dyn Fn(Bytes) -> Result<T, BoxError> + Send + Sync>;

/// A position in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message held.
    First,
    /// The newest message held.
    Last,
    /// The next message to be stored.
    Next,
    /// This offset, or the oldest message held if that offset has been removed.
    Offset(u64),
    /// The first message stored at or after this time.
    Time(SystemTime),
}

impl Position {
    fn option(self) -> String {
        match self {
            Self::First => "first".into(),
            Self::Last => "last".into(),
            Self::Next => "next".into(),
            Self::Offset(offset) => format!("offset={offset}"),
            Self::Time(time) => format!("timestamp={}", since_epoch(time).as_millis()),
        }
    }
}

/// A message and its offset in the stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry<T> {
    /// The offset to [commit](Reader::commit) once the message has been processed.
    pub offset: u64,
    /// When the broker stored it.
    pub stored_at: SystemTime,
    /// The message.
    pub message: Message<T>,
}

impl Client {
    /// Returns a builder for a [`Reader`] of JSON bodies. `topic` is a queue's name, optionally followed by a filter on
    /// keys, as in `readings/eu/#`.
    pub fn reader<T: DeserializeOwned + 'static>(&self, topic: &str) -> ReaderBuilder<T> {
        ReaderBuilder::new(self, topic, Box::new(Json::read))
    }

    /// Like [`reader`](Self::reader), but decodes bodies with `codec`.
    pub fn reader_with<T>(&self, codec: impl Codec<T>, topic: &str) -> ReaderBuilder<T> {
        ReaderBuilder::new(self, topic, Box::new(move |payload| codec.decode(payload)))
    }
}

/// Settings for a [`Reader`].
#[must_use]
pub struct ReaderBuilder<T> {
    client: Client,
    topic: QueueTopic,
    decode: Decode<T>,
    type_name: TypeName,
    group: Option<String>,
    start: Option<Position>,
}

impl<T> ReaderBuilder<T> {
    fn new(client: &Client, topic: &str, decode: Decode<T>) -> Self {
        let (client, topic, type_name) = (client.clone(), QueueTopic::new(topic), TypeName::of::<T>());
        Self { client, topic, decode, type_name, group: None, start: None }
    }

    /// Sets the group under which the broker stores this reader's commits. Give each reader its own.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Sets where to start. The default is after the group's last commit, or else the first message.
    pub fn start_at(self, position: Position) -> Self {
        Self { start: Some(position), ..self }
    }

    /// Sets the message type to accept, which by default is the Rust type's name. A message that names another type is
    /// skipped.
    pub fn message_type(mut self, name: impl Into<String>) -> Self {
        self.type_name.on_wire = Some(name.into());
        self
    }

    /// Connects, and returns once the reader is subscribed at its start position.
    pub async fn open(self) -> Result<Reader<T>, Error> {
        self.group.iter().try_for_each(|group| syntax::check_name("group", group))?;
        // With manual acks, the prefetch holds back a stream that is read slowly, while confirms still arrive.
        let options = ConnectOptions { has_manual_acks: true, ..self.client.options("reader")? };
        let stream = self.subscribe(&options, self.start).await?;
        Ok(Reader { settings: self, options, stream })
    }

    async fn subscribe(&self, options: &ConnectOptions, start: Option<Position>) -> Result<StreamSubscription, Error> {
        let cursor = Arc::new(StreamCursor { group: self.group.clone(), next: start.into(), pinned: Once::new() });
        let (for_options, for_grant) = (cursor.clone(), cursor.clone());
        let spec = SubscriptionSpec {
            filters: vec![self.topic.filter()?],
            options: Box::new(move || for_options.options()),
            on_granted: Box::new(move |granted| for_grant.pin_start(&granted)),
        };
        Ok(StreamSubscription { cursor, subscription: self.client.open(options.clone()).subscribe(spec).await? })
    }
}

/// Reads a stream in order. After a lost connection it resumes where it was.
///
/// ```no_run
/// # async fn example(client: weir_client::Client) -> Result<(), weir_client::Error> {
/// let mut reader = client.reader::<f64>("readings").group("audit").open().await?;
/// loop {
///     let entry = reader.next().await?;
///     println!("{}: {}", entry.offset, entry.message.body);
///     reader.commit(entry.offset).await?;
/// }
/// # }
/// ```
pub struct Reader<T> {
    settings: ReaderBuilder<T>,
    /// The client id stays the same across seeks, so that the broker never sees two members.
    options: ConnectOptions,
    stream: StreamSubscription,
}

struct StreamSubscription {
    cursor: Arc<StreamCursor>,
    subscription: SubscriptionHandle,
}

impl<T> Reader<T> {
    /// Waits for the next message. This is cancel-safe: dropping the future loses no message.
    ///
    /// After [`Error::Decode`], the next call continues with the following message. After a shutdown it returns
    /// [`Error::Stopped`].
    pub async fn next(&mut self) -> Result<Entry<T>, Error> {
        loop {
            let delivery = self.stream.subscription.inbox.recv().await.ok_or(Error::Stopped)?;
            let received = &delivery.received;
            let offset: u64 = received.get(STREAM_OFFSET).and_then(|text| text.parse().ok()).unwrap_or_default();
            delivery.acknowledge();
            if !self.stream.cursor.advance_past(offset, &delivery)
                || !self.settings.type_name.accepts(received.get(MESSAGE_TYPE))
            {
                continue;
            }
            let body = (self.settings.decode)(received.payload.clone());
            let body = body.map_err(|error| Error::Decode(format!("offset {offset}: {error}").into()))?;
            let stored_at = received.get(STREAM_TIMESTAMP).and_then(parse_time).unwrap_or(UNIX_EPOCH);
            return Ok(Entry { offset, stored_at, message: received.message().with_body(body) });
        }
    }

    /// Continues from `position`, without committing. If this fails, seek again before reading.
    pub async fn seek(&mut self, position: Position) -> Result<(), Error> {
        // A full inbox would keep the link from closing.
        self.stream.subscription.inbox.close();
        self.stream.subscription.link.close().await;
        self.stream = self.settings.subscribe(&self.options, Some(position)).await?;
        Ok(())
    }

    /// Records durably that the group has processed every message up to and including `offset`.
    pub async fn commit(&self, offset: u64) -> Result<(), Error> {
        let ReaderBuilder { client, topic, group, .. } = &self.settings;
        let group = group.as_ref().ok_or_else(|| Error::Invalid("a reader needs a group to commit".into()))?;
        let id =
            topic.clone().simplified().0.split_once('/').map_or(group.clone(), |(_, keys)| format!("{group}@{keys}"));
        let properties = pairs([("group-id", &id), ("offset", &offset.to_string())]);
        client.publishing()?.command(topic.command("$commit"), properties).await.map(drop)
    }
}

impl<T> fmt::Debug for Reader<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reader").field("topic", &self.settings.topic.0).finish_non_exhaustive()
    }
}

/// The position from which a reader subscribes, at first and after a reconnection.
struct StreamCursor {
    group: Option<String>,
    /// `None` means the group's committed position.
    next: Mutex<Option<Position>>,
    pinned: Once,
}

impl StreamCursor {
    /// Returns false if the delivery's connection has ended, since the next connection delivers the message again.
    fn advance_past(&self, offset: u64, delivery: &Delivery) -> bool {
        let mut next = self.next.lock();
        let is_current = !delivery.lost.is_cancelled();
        if is_current {
            *next = Some(Position::Offset(offset + 1));
        }
        is_current
    }

    fn options(&self) -> UserProperties {
        // In stream mode, `default` asks for a private cursor.
        let (group, prefetch) = (self.group.as_deref().unwrap_or("default"), INBOX_MESSAGES.to_string());
        let mut options =
            pairs([("mode", "stream"), ("consumer-group", group), ("auto-commit", "false"), ("prefetch", &prefetch)]);
        options.extend(self.next.lock().map(|next| (START.into(), next.option())));
        options
    }

    /// `Next` would mean a later message after a reconnection, so it is pinned to the offset that it meant first.
    fn pin_start(&self, granted: &UserProperties) {
        if let Some(start) = find(granted, START).and_then(|text| text.parse().ok()) {
            self.pinned.call_once(|| *self.next.lock() = Some(Position::Offset(start)));
        }
    }
}
