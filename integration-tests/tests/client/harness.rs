//! A broker with a client, and handlers that the test controls.

use std::io::Write;
use std::sync::{Mutex, Once};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use weir_client::{BoxError, Bus, Client, ClientBuilder, Context, Event, HandlerResult, Message, Worker};
use weir_tests::mqtt::{MqttClient, Publish};
use weir_tests::{Broker, soon};

use crate::proxy::Proxy;

/// Longer than any test may take.
pub(crate) const VERY_LONG: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refund(pub u32);

pub(crate) struct Harness {
    pub broker: Broker,
    pub proxy: Proxy,
    /// This client connects through the proxy.
    pub client: Client,
}

impl Harness {
    pub(crate) async fn new() -> Self {
        Self::with_config("").await
    }

    pub(crate) async fn with_config(config: &str) -> Self {
        capture_logs();
        let broker = Broker::with_config(config);
        let proxy = Proxy::to(&broker, None).await;
        Self { client: Self::builder_for(proxy.port).build().unwrap(), broker, proxy }
    }

    /// Builds a client that does not ping, so that a test can advance its clock.
    fn builder_for(port: u16) -> ClientBuilder {
        Client::builder().url(format!("mqtt://127.0.0.1:{port}")).keep_alive(10 * VERY_LONG)
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        Self::builder_for(self.proxy.port)
    }

    /// A client that bypasses the proxy, and so stands for another process.
    pub(crate) fn direct(&self) -> Client {
        Self::builder_for(self.broker.mqtt_port()).build().unwrap()
    }

    pub(crate) async fn start(&self, worker: Worker) -> Bus {
        start(&self.client, worker).await
    }

    pub(crate) async fn publish(&self, orders: impl IntoIterator<Item = u32>) {
        for order in orders {
            soon(self.client.publish(&Order(order))).await.unwrap();
        }
    }

    pub(crate) async fn broadcast(&self, channel: &str, payload: u32) {
        soon(self.client.publish(&payload).channel(channel)).await.unwrap();
    }

    /// Kills the broker with SIGKILL, and restarts it behind the same port.
    pub(crate) fn crash(&mut self) {
        self.proxy.close();
        self.broker.restart();
        self.proxy.open_to(&self.broker);
    }

    pub(crate) fn api(&self, path: &str) -> Value {
        serde_json::from_str(&self.broker.get(&format!("/api/v1/{path}")).1).unwrap()
    }

    /// Waits until everything in the queue is settled.
    pub(crate) async fn drained(&self, queue: &str) {
        eventually(|| self.api(&format!("queues/{queue}"))["messages"] == 0).await;
    }

    /// The queue's first message, as any other MQTT client sees it.
    pub(crate) async fn first_in(&self, queue: &str) -> Publish {
        MqttClient::member(&self.broker, "onlooker", &format!("$queue/{queue}"), &[]).await.next().await
    }
}

pub(crate) async fn start(client: &Client, worker: Worker) -> Bus {
    let bus = client.bus().worker(worker).build().unwrap();
    soon(bus.start()).await.unwrap();
    bus
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
}

/// Moves the test's clock on, and lets what was due run.
pub(crate) async fn advance_clock(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

/// A handler that is running, and waits to be told how to end. Dropping this lets it succeed.
pub(crate) struct HandlerCall<M> {
    given: M,
    outcome: oneshot::Sender<HandlerResult>,
}

impl<M> HandlerCall<M> {
    pub(crate) fn fail(self, error: impl Into<BoxError>) {
        self.outcome.send(Err(error.into())).unwrap();
    }

    pub(crate) fn was_dropped(&self) -> bool {
        self.outcome.is_closed()
    }
}

impl<M> std::ops::Deref for HandlerCall<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.given
    }
}

/// Makes handlers, and hands each of their calls to the test.
pub(crate) struct HandlerCalls<M> {
    sender: mpsc::UnboundedSender<HandlerCall<M>>,
    receiver: mpsc::UnboundedReceiver<HandlerCall<M>>,
}

async fn call<M>(sender: mpsc::UnboundedSender<HandlerCall<M>>, given: M) -> HandlerResult {
    let (outcome, told) = oneshot::channel();
    _ = sender.send(HandlerCall { given, outcome });
    told.await.unwrap_or(Ok(()))
}

impl<M: Send + 'static> HandlerCalls<M> {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }

    #[track_caller]
    pub(crate) fn next(&mut self) -> impl Future<Output = HandlerCall<M>> {
        soon(async { self.receiver.recv().await.unwrap() })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.receiver.is_empty()
    }

    /// Returns a callback for a hook. Unlike a handler, it does not wait for the test.
    pub(crate) fn recorder(&self) -> impl Fn(M) + Send + Sync + use<M> {
        let sender = self.sender.clone();
        move |given| _ = sender.send(HandlerCall { given, outcome: oneshot::channel().0 })
    }
}

impl<T: DeserializeOwned + Send + 'static> HandlerCalls<Message<T>> {
    pub(crate) fn worker(&self) -> Worker {
        let sender = self.sender.clone();
        Worker::new(move |message: Message<T>| call(sender, message))
    }
}

pub(crate) type Jobs = HandlerCalls<Message<Order>>;
pub(crate) type Events = HandlerCalls<(Context, Event)>;

type Handling = futures_util::future::BoxFuture<'static, HandlerResult>;

impl Events {
    pub(crate) fn handler(&self) -> impl FnOnce(Context, Event) -> Handling + Clone + Send + Sync + use<> {
        let sender = self.sender.clone();
        move |context, event| Box::pin(call(sender, (context, event)))
    }

    pub(crate) async fn next_number(&mut self) -> u32 {
        self.next().await.1.json().unwrap()
    }
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogCapture;

impl Write for LogCapture {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn capture_logs() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(tracing::Level::DEBUG)
            .with_writer(|| LogCapture)
            .init()
    });
}

/// Waits for a line with all these parts. Every test logs to the same place.
pub(crate) async fn logged(parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    eventually(|| String::from_utf8_lossy(&LOG.lock().unwrap()).lines().any(has_all)).await;
}
