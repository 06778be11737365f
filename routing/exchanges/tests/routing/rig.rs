use std::sync::Arc;
use std::task::Waker;

use weir_core::{Engine, MemoryDisk, Settings, Workers};
pub(crate) use weir_exchanges::BindingDestination::{Exchange, Queue};
use weir_exchanges::{Binding, BindingDestination, Exchanges};
pub(crate) use weir_exchanges::{ExchangeKind, ExchangeSpec};
pub(crate) use weir_model::Refusal;
use weir_model::{
    Content, DeleteConditions, ExchangeRoute, HeaderValue, Message, MessageView, PropertyFormat, QueueArguments,
    QueueSource, Time, ViewReaders,
};
use weir_topics::Topics;

pub(crate) const NOW: Time = Time::from_ms(1_000_000);
pub(crate) const NOWHERE: [&str; 0] = [];

pub(crate) struct Rig {
    pub engine: Engine,
    pub exchanges: Exchanges,
    pub topics: Topics,
    pub workers: Workers,
    pub disk: Arc<MemoryDisk>,
    settings: Settings,
}

/// A message's properties are `name=value` words.
fn read_view(message: &Message) -> MessageView {
    let mut view = MessageView::default();
    view.headers = fields(str::from_utf8(message.properties()).unwrap());
    view
}

fn fields(words: &str) -> Vec<(String, HeaderValue)> {
    let field = |word: &str| match word.split_once('=') {
        Some((name, value)) => {
            (name.to_owned(), value.parse().map_or(HeaderValue::Text(value.into()), HeaderValue::Integer))
        }
        None => (word.to_owned(), HeaderValue::Null),
    };
    words.split_whitespace().map(field).collect()
}

/// `key` is the routing key, and then any arguments, as words.
pub(crate) fn binding<'a>(exchange: &'a str, to: BindingDestination<'a>, key: &'a str) -> Binding<'a> {
    let (routing_key, arguments) = key.split_once(' ').unwrap_or((key, ""));
    Binding { exchange, to, routing_key, arguments: fields(arguments) }
}

pub(crate) fn durable(kind: ExchangeKind) -> ExchangeSpec {
    ExchangeSpec { kind, durable: true, ..ExchangeSpec::default() }
}

impl Rig {
    /// With the durable queues `a`, `b` and `c`, and the virtual host `other`.
    pub(crate) fn new() -> Self {
        Self::with(Settings::default())
    }

    pub(crate) fn with(mut settings: Settings) -> Self {
        settings.virtual_host("other");
        let rig = Self::open(Arc::default(), settings);
        ["a", "b", "c"].into_iter().for_each(|name| rig.queue(name, QueueArguments::default()));
        rig
    }

    fn open(disk: Arc<MemoryDisk>, settings: Settings) -> Self {
        let (engine, workers) = Engine::open(disk.clone(), settings.clone(), NOW).unwrap();
        let topics = Topics::open(&engine, NOW).unwrap();
        let readers = ViewReaders::default().with(PropertyFormat::Amqp091, read_view);
        let exchanges = Exchanges::open(&engine, topics.clone(), readers, NOW).unwrap();
        Self { engine, exchanges, topics, workers, disk, settings }
    }

    pub(crate) fn restart(mut self) -> Self {
        self.workers.run_until_idle(NOW).unwrap();
        Self::open(self.disk, self.settings)
    }

    pub(crate) fn queue(&self, name: &str, arguments: QueueArguments) {
        self.engine.declare(&QueueSource::parse(name).unwrap(), Some(&arguments), NOW).unwrap();
    }

    pub(crate) fn delete_queue(&self, name: &str) {
        self.engine.delete(&QueueSource::parse(name).unwrap(), DeleteConditions::default(), NOW).unwrap();
    }

    pub(crate) fn declare(&self, name: &str, spec: ExchangeSpec) {
        self.exchanges.declare(&self.engine, name, spec, NOW).unwrap();
    }

    pub(crate) fn exists(&self, name: &str) -> bool {
        self.exchanges.check(&self.engine, name).is_ok()
    }

    pub(crate) fn bind(&self, exchange: &str, to: BindingDestination<'_>, key: &str) {
        self.exchanges.bind(&self.engine, binding(exchange, to, key), NOW).unwrap();
    }

    pub(crate) fn unbind(&self, exchange: &str, to: BindingDestination<'_>, key: &str) {
        self.exchanges.unbind(&self.engine, binding(exchange, to, key), NOW).unwrap();
    }

    /// Publishes with `keys`, which are separated by commas and followed by any headers. Says whether it was routed.
    pub(crate) fn publish(&mut self, exchange: &str, keys: &str) -> Result<bool, Refusal> {
        let (keys, headers) = keys.split_once(' ').unwrap_or((keys, ""));
        let keys: Vec<_> = keys.split(',').collect();
        let content = Content::new(PropertyFormat::Amqp091, headers.as_bytes(), b"body");
        let mut publisher = self.publisher();
        let mut queues = self.engine.publisher(Waker::noop().clone(), "test");
        let routed =
            publisher.publish(ExchangeRoute { exchange, routing_key: keys[0] }, &keys[1..], content, &mut queues, NOW);
        publisher.topics.flush(&mut queues, NOW);
        assert_eq!(Vec::from_iter(queues.flush(NOW).1), Vec::from_iter(routed.is_ok().then_some(((), Ok(())))));
        routed
    }

    pub(crate) fn publisher(&self) -> weir_exchanges::ExchangePublisher {
        let topics = self.topics.publisher(Waker::noop().clone());
        weir_exchanges::ExchangePublisher::new(&self.exchanges, &self.engine, topics)
    }

    /// The queues that a publish reaches.
    pub(crate) fn route(&mut self, exchange: &str, keys: &str) -> Vec<String> {
        let routed = self.publish(exchange, keys).unwrap();
        let reached = self.drain();
        assert_eq!(routed, !reached.is_empty());
        reached
    }

    /// Empties every queue, and names each once for every message that it had.
    pub(crate) fn drain(&mut self) -> Vec<String> {
        self.workers.run_until_idle(NOW).unwrap();
        let copies = |name: &str| {
            let removed = self.engine.purge(&QueueSource::parse(name).unwrap(), NOW).unwrap();
            vec![name.to_owned(); removed.messages as usize]
        };
        self.engine.queues().iter().flat_map(|queue| copies(queue.name().as_str())).collect()
    }
}
