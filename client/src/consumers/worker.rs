//! A consumer with its options, and the checked plan that they become.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;

use crate::envelope::Pairs;
use crate::naming::{Namer, Topic, TypeName};
use crate::{BoxError, Codec, Consumer, Error, Failure, Json, Message, Retry, syntax};

/// The consumer options that a worker sets itself, or that would take its leases away.
const OWN_OPTIONS: [&str; 6] = ["consumer-group", "prefetch", "ack-mode", "mode", "stream-offset", "auto-commit"];

/// Decodes and consumes.
type Handler = Box<dyn Fn(Message<Bytes>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// What becomes of a message when its last attempt has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exhausted {
    /// It goes to `<queue>.dlq` with the error as its reason, or to the worker's [own topic](Worker::dead_letter).
    #[default]
    DeadLetter,
    /// It goes back to the group, under the queue's own backoff and `max_delivery_count`.
    Requeue,
    /// It is logged and acknowledged.
    Drop,
}

/// A [`Consumer`] and its options. On a [`Bus`](crate::Bus) it becomes one member of one group.
#[must_use]
pub struct Worker {
    handler: Handler,
    type_name: TypeName,
    topic: Option<String>,
    group: Option<String>,
    concurrency: u16,
    retry: Option<Retry>,
    dead_letter: Option<String>,
    exhausted: Exhausted,
    hints: Pairs,
}

impl Worker {
    /// For JSON bodies.
    pub fn new<T: DeserializeOwned + Send + 'static>(consumer: impl Consumer<T>) -> Self {
        Self::decoding(Json::read, consumer)
    }

    /// For bodies in another format.
    pub fn with_codec<T: Send + 'static>(codec: impl Codec<T>, consumer: impl Consumer<T>) -> Self {
        Self::decoding(move |payload| codec.decode(payload), consumer)
    }

    fn decoding<T: Send + 'static>(
        decode: impl Fn(Bytes) -> Result<T, BoxError> + Send + Sync + 'static,
        consumer: impl Consumer<T>,
    ) -> Self {
        let parts = Arc::new((decode, consumer));
        let handler: Handler = Box::new(move |message| {
            let parts = parts.clone();
            Box::pin(async move {
                let (decode, consumer) = &*parts;
                let body = decode(message.body.clone()).map_err(Failure::Undecodable)?;
                consumer.consume(message.with_body(body)).await.map_err(Failure::Error)
            })
        });
        let (topic, group, retry, dead_letter, exhausted, hints) = Default::default();
        Self {
            handler,
            type_name: TypeName::of::<T>(),
            topic,
            group,
            concurrency: 1,
            retry,
            dead_letter,
            exhausted,
            hints,
        }
    }

    /// The queue, and after it a filter on keys if wanted: `orders` or `orders/eu/#`. The default is the type's name,
    /// through the client's [namer](crate::ClientBuilder::topic_namer).
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Workers in one group share its messages, and each group gets them all. The default is the topic.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// How many messages it handles at once, which is also its prefetch. The default is 1.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency, ..self }
    }

    /// In place of the [bus's](crate::BusBuilder::retry).
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// Publishes dead letters to this queue, in place of `<queue>.dlq`.
    pub fn dead_letter(self, topic: impl Into<String>) -> Self {
        Self { dead_letter: Some(topic.into()), ..self }
    }

    /// The default is [`Exhausted::DeadLetter`].
    pub fn on_exhausted(self, exhausted: Exhausted) -> Self {
        Self { exhausted, ..self }
    }

    /// In place of the Rust type's name. A message that names another type is acknowledged and skipped.
    pub fn message_type(mut self, name: impl Into<String>) -> Self {
        self.type_name.on_wire = Some(name.into());
        self
    }

    /// Passes a consumer option to the broker, such as `visibility-timeout` or `priority`.
    pub fn hint(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.hints.push((name.into(), value.into()));
        self
    }

    pub(super) fn plan(self, namer: &Namer, usual_retry: Retry) -> Result<Plan, Error> {
        let Self { handler, type_name, concurrency, exhausted, hints, .. } = self;
        let topic = type_name.topic(self.topic, namer)?.simplified();
        let (filter, group) = (topic.filter()?, self.group.unwrap_or_else(|| topic.0.clone()));
        syntax::check_name("group", &group)?;
        for (name, value) in &hints {
            syntax::check_name("hint", name)?;
            syntax::check_value(name, value)?;
            if OWN_OPTIONS.contains(&name.strip_prefix("x-").unwrap_or(name)) {
                return Err(Error::invalid("hint", name, "is an option that the worker sets itself"));
            }
        }
        let refuse = |problem| Err(Error::invalid("worker on", &topic.0, problem));
        let dead_letter = match self.dead_letter.as_deref().map(Topic::new) {
            Some(_) if exhausted != Exhausted::DeadLetter => {
                return refuse("has a dead-letter topic and no use for it");
            }
            Some(to) if to.queue() == topic.queue() => return refuse("would consume its own dead letters"),
            to => to.map(|to| to.address()).transpose()?,
        };
        if concurrency == 0 {
            return refuse("has a concurrency of 0");
        }
        let retry = self.retry.unwrap_or(usual_retry);
        Ok(Plan { handler, type_name, topic, filter, group, concurrency, retry, dead_letter, exhausted, hints })
    }
}

/// A worker with its defaults filled in.
pub(super) struct Plan {
    pub handler: Handler,
    pub type_name: TypeName,
    pub topic: Topic,
    pub filter: String,
    pub group: String,
    pub concurrency: u16,
    pub retry: Retry,
    /// An address.
    pub dead_letter: Option<String>,
    pub exhausted: Exhausted,
    pub hints: Pairs,
}
