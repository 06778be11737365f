//! A connection that reconnects by itself. It then resends the unconfirmed publishes in order, and subscribes again.

mod connection;
mod driver;
mod error;
mod packets;
mod subscriptions;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Publish, PublishProperties};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tracing::Instrument;

pub(crate) use self::connection::Delivery;
use self::driver::ConnectionTask;
pub(crate) use self::subscriptions::SubscriptionSpec;
use self::subscriptions::{Subscription, SubscriptionCommand, SubscriptionState};
use crate::Error;
use crate::endpoint::ConnectOptions;
use crate::envelope::UserProperties;
use crate::task_scope::TaskScope;

/// The most publishes that await a confirm. Further ones wait with their callers.
const WINDOW: usize = 512;
/// The most deliveries that wait for one subscription. Beyond that the link stops reading.
pub(crate) const INBOX_MESSAGES: usize = 256;

type ResultSender<T = ()> = oneshot::Sender<Result<T, Error>>;
/// A publish, and the caller who waits for the user properties of its PUBACK.
type PublishRequest = (Publish, ResultSender<UserProperties>);

/// A handle on the driver task. Dropping it closes the connection.
pub(crate) struct BrokerConnection {
    /// The channel is unbounded, because waiting for room would let publishes overtake each other. Each publish has a
    /// waiting caller, which bounds their number.
    publishes: UnboundedSender<PublishRequest>,
    commands: UnboundedSender<SubscriptionCommand>,
    /// Why the last connection failed, until a new one is open.
    last_error: Arc<Mutex<Option<String>>>,
    timeout: Duration,
    closing: DropGuard,
}

impl BrokerConnection {
    pub(crate) fn open(options: ConnectOptions, timeout: Duration, scope: &TaskScope) -> Self {
        let ((publishes, to_publish), (commands, to_apply)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (last_error, closing) = (Arc::default(), scope.stopping.child_token());
        let span = tracing::info_span!(parent: None, "connection", id = ?options.client_id);
        let driver = ConnectionTask::new(options, Arc::clone(&last_error));
        scope.spawn(driver.run(to_publish, to_apply, closing.clone()).instrument(span));
        Self { publishes, commands, last_error, timeout, closing: closing.drop_guard() }
    }

    /// Resolves to the properties of the broker's confirm. If this is dropped first, the message is not sent again.
    pub(crate) async fn publish(
        &self,
        topic: String,
        payload: Bytes,
        with: PublishProperties,
    ) -> Result<UserProperties, Error> {
        self.request(&self.publishes, |reply| (Publish::new(topic, QoS::AtLeastOnce, payload, Some(with)), reply)).await
    }

    pub(crate) async fn command(
        &self,
        address: String,
        user_properties: UserProperties,
    ) -> Result<UserProperties, Error> {
        self.publish(address, Bytes::new(), PublishProperties { user_properties, ..Default::default() }).await
    }

    /// Resolves when the subscription is live.
    pub(crate) async fn subscribe(self: &Arc<Self>, spec: SubscriptionSpec) -> Result<SubscriptionHandle, Error> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let (sender, inbox) = mpsc::channel(INBOX_MESSAGES);
        let handle = SubscriptionHandle { id: IDS.fetch_add(1, Ordering::Relaxed), inbox, link: self.clone() };
        let state = SubscriptionState::Unsubscribed;
        let subscription = |reply| Subscription { spec, inbox: sender, starting: Some(reply), state };
        self.request(&self.commands, |reply| SubscriptionCommand::Subscribe(handle.id, subscription(reply))).await?;
        Ok(handle)
    }

    /// Waits for the confirms that callers still await, and disconnects.
    pub(crate) async fn close(&self) {
        self.closing.token().cancel();
        self.commands.closed().await;
    }

    /// Sends the driver what `make` returns, and waits for the reply until the client's timeout.
    async fn request<T, A>(
        &self,
        to: &UnboundedSender<T>,
        make: impl FnOnce(ResultSender<A>) -> T,
    ) -> Result<A, Error> {
        let (reply, answer) = oneshot::channel();
        if self.closing.token().is_cancelled() || to.send(make(reply)).is_err() {
            return Err(Error::Stopped);
        }
        match tokio::time::timeout(self.timeout, answer).await {
            Ok(answer) => answer.unwrap_or(Err(Error::Stopped)),
            Err(_) => Err(Error::Unavailable(self.last_error.lock().clone().unwrap_or_else(|| "timed out".into()))),
        }
    }
}

/// A subscription's deliveries. It keeps its link open, and dropping it unsubscribes.
pub(crate) struct SubscriptionHandle {
    id: u64,
    pub inbox: mpsc::Receiver<Delivery>,
    pub link: Arc<BrokerConnection>,
}

impl SubscriptionHandle {
    /// Unsubscribes. The inbox ends after the last delivery that the broker had sent.
    pub(crate) fn unsubscribe(&self) {
        _ = self.link.commands.send(SubscriptionCommand::Unsubscribe(self.id));
    }
}

impl Drop for SubscriptionHandle {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
