//! An engine on one thread, with a clock that the test moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use weir_core::*;
use weir_model::*;

pub(crate) const NONE: [u64; 0] = [];

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Storage so small that a few messages go through checkpoints, segments, compaction and reused log files.
pub(crate) fn tiny_storage(settings: &mut Settings) {
    let storage = &mut settings.storage;
    (storage.log_file_bytes, storage.checkpoint_log_bytes, storage.tail_bytes) = (500, 1500, 600);
    (storage.block_bytes, storage.cache_bytes) = (150, 400);
}

/// Where the batches of a log file end, if it has not been used before.
pub(crate) fn seal_position(log: &[u8]) -> usize {
    log.windows(7).rposition(|bytes| bytes == b"WEIRLOG").unwrap()
}

pub(crate) struct Rig {
    pub engine: Engine,
    pub workers: Workers,
    pub disk: MemoryDisk,
    pub settings: Settings,
    pub now: Time,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    /// Stealing and backoff are off unless `configure` turns them on, so that they do not muddle tests of other things.
    pub(crate) fn with(configure: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        (settings.defaults.steal_enabled, settings.defaults.retry) = (false, RetryPolicy::IMMEDIATE);
        configure(&mut settings);
        Self::open(MemoryDisk::default(), settings, Time::from_ms(1_700_000_000_000)).unwrap()
    }

    pub(crate) fn on_defaults() -> Self {
        Self::with(|settings| *settings = Settings::default())
    }

    /// An engine whose configuration lists the queue `q`.
    pub(crate) fn with_queue(tiny: bool, configure: impl FnOnce(&mut QueueOverrides)) -> Self {
        Self::with(|settings| {
            tiny.then(|| tiny_storage(settings));
            configure(settings.virtual_host("/").queues.entry(QueueName::new("q").unwrap()).or_default());
        })
    }

    pub(crate) fn open(
        disk: MemoryDisk,
        settings: Settings,
        clocks: impl Into<ClockReadings>,
    ) -> Result<Self, StorageError> {
        let (engine, workers) = Engine::open(Arc::new(disk.clone()), settings.clone(), clocks)?;
        let now = engine.started_at();
        Ok(Self { engine, workers, disk, settings, now })
    }

    /// Cuts the power, losing all that was not synced, and starts again. Members of the old engine are dead.
    pub(crate) fn crash(&mut self) {
        let now = self.now + Duration::from_millis(1);
        *self = Self::open(self.disk.after_power_loss(|| false), self.settings.clone(), now).unwrap();
        self.run();
    }

    pub(crate) fn run(&mut self) {
        self.workers.run_until_idle(self.now).unwrap();
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.run();
    }

    pub(crate) fn pass(&mut self, ms: u64) {
        self.now = self.now + Duration::from_millis(ms);
        self.run();
    }

    /// Publishes to `q` with these options.
    pub(crate) fn publish_job(&mut self, options: &[(&str, &str)]) {
        self.send("$queue/q", b"job", options).unwrap();
        self.run();
    }

    /// Publishes a job for each letter, with that as its body and its fairness key. `-` stands for no key.
    pub(crate) fn publish_keyed(&mut self, keys: &str) {
        for key in keys.split_inclusive(|_| true) {
            let options = [("fairness-key", key)];
            self.send("$queue/q", key.as_bytes(), if key == "-" { &[] } else { &options }).unwrap();
            self.run();
        }
    }

    /// Has the member ack what it is delivered, until it has had `most` or all goes quiet. Returns the bodies.
    pub(crate) fn work(&mut self, member: &mut Member, most: usize) -> String {
        let mut done = String::new();
        while done.len() < most
            && let deliveries = self.deliveries(member)
            && !deliveries.is_empty()
        {
            for delivery in deliveries {
                done.push_str(str::from_utf8(delivery.message().body()).unwrap());
                self.settle(member, delivery.offset().0, Outcome::Ack);
            }
        }
        done
    }

    /// Sends publishes with their options as one batch, and asks for their receipts.
    pub(crate) fn receipts(
        &mut self,
        batch: &[(&str, &[(&str, &str)])],
    ) -> Vec<Result<Option<PublishReceipt>, Refusal>> {
        let mut publisher = self.engine.publisher(Waker::noop().clone(), "test");
        for (address, headers) in batch {
            publisher.push(address, Content::new(PropertyFormat::Mqtt, b"", b"job"), texts(headers), (), self.now);
            publisher.ask_for_receipt();
        }
        let (results, mut receipts) = (publisher.flush(self.now).1, BTreeMap::from_iter(publisher.take_receipts()));
        self.run();
        results.enumerate().map(|(index, ((), result))| result.map(|()| receipts.remove(&index))).collect()
    }

    /// Publishes without running the workers, so nothing is committed yet.
    pub(crate) fn send(&mut self, address: &str, body: &[u8], headers: &[(&str, &str)]) -> Result<Lsn, Refusal> {
        let mut publisher = self.engine.publisher(Waker::noop().clone(), "test");
        publisher.push(address, Content::new(PropertyFormat::Mqtt, b"", body), texts(headers), (), self.now);
        let (lsn, mut results) = publisher.flush(self.now);
        results.next().unwrap().1.map(|()| lsn)
    }

    /// Publishes one message to each of these queues, as an exchange does, without running the workers.
    pub(crate) fn fan_out(&mut self, queues: &[impl AsRef<str>], message: &Message) {
        let target = |name: &str| self.engine.target_queue(&format!("$queue/{name}"), self.now).unwrap();
        let mut publisher = self.engine.publisher(Waker::noop().clone(), "test");
        publisher.push_routed(message, &Vec::from_iter(queues.iter().map(|name| target(name.as_ref()))), ());
        publisher.flush(self.now).1.for_each(|((), result)| result.unwrap());
    }

    pub(crate) fn publish(&mut self, address: &str, count: usize) {
        for _ in 0..count {
            self.send(address, b"job", &[]).unwrap();
            self.run();
        }
    }

    pub(crate) fn command(&mut self, address: &str, headers: &[(&str, &str)]) -> Result<(), Refusal> {
        let result = self.send(address, b"", headers);
        self.run();
        result.map(drop)
    }

    /// A member that settles as AMQP does.
    pub(crate) fn join(&mut self, address: &str, options: &[(&str, &str)]) -> Member {
        self.try_join(address, options, |_| {}).unwrap()
    }

    pub(crate) fn worker(&mut self, prefetch: u16) -> Member {
        self.join("$queue/q", &[("consumer-group", "workers"), ("prefetch", &prefetch.to_string())])
    }

    /// A member that settles by command, as MQTT 5 does.
    pub(crate) fn commander(&mut self, address: &str, options: &[(&str, &str)]) -> Member {
        let like_mqtt = |subscription: &mut JoinRequest<'_>| {
            (subscription.ack_support, subscription.settles_by_command) = (AckSupport::Arrival, true);
        };
        self.try_join(address, options, like_mqtt).unwrap()
    }

    pub(crate) fn try_join(
        &mut self,
        address: &str,
        options: &[(&str, &str)],
        adjust: impl FnOnce(&mut JoinRequest<'_>),
    ) -> Result<Member, Refusal> {
        let woken = Arc::new(WakeFlag(true.into()));
        let (source, options) = (QueueSource::parse(address)?, ConsumerOptions::parse(texts(options))?);
        let mut subscription = JoinRequest::new(source, options, AckSupport::Settlement, woken.clone().into(), "test");
        adjust(&mut subscription);
        let (consumer, _) = self.engine.subscribe(subscription, self.now)?;
        let mut member = Member { consumer, woken, window: usize::MAX, inbox: Vec::new(), seen: BTreeMap::new() };
        member.poll(self.now);
        Ok(member)
    }

    /// What the member is delivered before all goes quiet. It polls only when woken, as a connection does.
    pub(crate) fn deliveries(&mut self, member: &mut Member) -> Vec<Delivery> {
        self.run();
        while member.poll_if_woken(self.now) {
            self.run();
        }
        std::mem::take(&mut member.inbox)
    }

    pub(crate) fn offsets(&mut self, member: &mut Member) -> Vec<u64> {
        self.deliveries(member).iter().map(|delivery| delivery.offset().0).collect()
    }

    /// The offsets delivered, each with its `delivery-count`.
    pub(crate) fn counts(&mut self, member: &mut Member) -> Vec<(u64, u32)> {
        self.deliveries(member).iter().map(|delivery| (delivery.offset().0, delivery.count())).collect()
    }

    /// Settles the member's latest delivery of `offset`.
    pub(crate) fn settle(&mut self, member: &mut Member, offset: u64, outcome: Outcome) {
        member.consumer.settle(member.seen[&offset].ack_token(), outcome);
        member.poll(self.now);
        self.run();
    }

    pub(crate) fn leave(&mut self, member: Member) {
        member.consumer.close(self.now, LeaveReason::Left);
        self.run();
    }

    /// The member's connection breaks.
    pub(crate) fn lose(&mut self, member: Member) {
        member.consumer.close(self.now, LeaveReason::Lost);
        self.run();
    }

    pub(crate) fn declare(&mut self, address: &str, arguments: &[(&str, &str)]) -> Result<DeclaredQueue, Refusal> {
        self.engine.declare(&QueueSource::parse(address)?, Some(&QueueArguments::parse(texts(arguments))?), self.now)
    }

    /// The offsets that `q` holds, as a private cursor sees them.
    pub(crate) fn contents(&mut self) -> Vec<u64> {
        let mut reader = self.join("$queue/q", &[("stream-offset", "first")]);
        self.offsets(&mut reader)
    }

    /// How many messages a new group would start with. The queue must have no `default` group.
    pub(crate) fn held(&mut self, queue: &str) -> u64 {
        self.run();
        self.engine.declare(&QueueSource::parse(queue).unwrap(), None, self.now).map_or(0, |declared| declared.messages)
    }
}

fn texts<'a>(pairs: &'a [(&str, &str)]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
    pairs.iter().map(|&(name, value)| (name, Value::Text(value)))
}

pub(crate) struct Member {
    pub consumer: QueueConsumer,
    /// Like link credit: deliveries use it up.
    pub window: usize,
    pub inbox: Vec<Delivery>,
    pub seen: BTreeMap<u64, Delivery>,
    woken: Arc<WakeFlag>,
}

impl Member {
    pub(crate) fn poll(&mut self, now: Time) {
        let before = self.inbox.len();
        self.consumer.poll(now, DeliveryCredit { messages: self.window, bytes: 1 << 16 }, &mut self.inbox);
        self.window -= self.inbox.len() - before;
        self.seen.extend(self.inbox[before..].iter().map(|delivery| (delivery.offset().0, delivery.clone())));
    }

    pub(crate) fn poll_if_woken(&mut self, now: Time) -> bool {
        let woken = self.woken.take();
        if woken {
            self.poll(now);
        }
        woken
    }
}

#[derive(Default)]
pub(crate) struct WakeFlag(AtomicBool);

impl WakeFlag {
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, SeqCst)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// What the broker adds to a delivery, as text.
pub(crate) fn properties(delivery: &Delivery) -> BTreeMap<&'static str, String> {
    let mut properties = BTreeMap::new();
    delivery.added_properties(|name, value| {
        let text = match value {
            Value::Text(text) => text.to_owned(),
            Value::Integer(number) => number.to_string(),
            other => panic!("{name} is {other:?}"),
        };
        properties.insert(name, text);
    });
    properties
}
