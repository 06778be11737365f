//! The background task that runs a link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rumqttc::v5::mqttbytes::v5::{Packet, PubAck, PubAckReason, Publish};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::error::{ConnectionError, reason};
use super::packets::PacketStream;
use super::subscriptions::{SubscriptionCommand, SubscriptionTable};
use super::{Delivery, PublishRequest, WINDOW};
use crate::endpoint::ConnectOptions;
use crate::{Error, RefusalKind, Retry};

const MAX_BACKOFF: Duration = Duration::from_secs(5);
const RECONNECT: Retry = Retry::exponential(u32::MAX, Duration::from_millis(50), MAX_BACKOFF);

pub(super) struct ConnectionTask {
    options: ConnectOptions,
    connection: Connection,
    failures: u32,
    last_error: Arc<Mutex<Option<String>>>,
    /// Publishes that await a PUBACK, oldest first, which is the order of PUBACKs. While connected, all have been sent.
    unconfirmed: VecDeque<PublishRequest>,
    /// Publishes that wait for room in the window.
    waiting: VecDeque<PublishRequest>,
    subscriptions: SubscriptionTable,
    /// Nothing more is read while a delivery waits for room in an inbox. Pings and requests still go out.
    undelivered: VecDeque<(mpsc::Sender<Delivery>, Delivery)>,
}

impl ConnectionTask {
    pub(super) fn new(options: ConnectOptions, last_error: Arc<Mutex<Option<String>>>) -> Self {
        Self {
            connection: Connection::open(options.clone(), Duration::ZERO),
            options,
            failures: 0,
            last_error,
            unconfirmed: VecDeque::new(),
            waiting: VecDeque::new(),
            subscriptions: SubscriptionTable::default(),
            undelivered: VecDeque::new(),
        }
    }

    pub(super) async fn run(
        mut self,
        mut publishes: mpsc::UnboundedReceiver<PublishRequest>,
        mut commands: mpsc::UnboundedReceiver<SubscriptionCommand>,
        closing: CancellationToken,
    ) {
        let mut upkeep = interval(MAX_BACKOFF);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !publishes.is_closed() || !publishes.is_empty() || self.is_awaited() {
            let full_inbox = self.undelivered.front().map(|(inbox, _)| inbox.clone());
            tokio::select! {
                packet = self.connection.next(full_inbox.is_none()) => self.on_packet(packet),
                Some(room) = async { Some(full_inbox.clone()?.reserve_owned().await) } => {
                    self.undelivered.pop_front().zip(room.ok()).map(|((_, delivery), room)| room.send(delivery));
                }
                Some(publish) = publishes.recv() => self.waiting.push_back(publish),
                Some(command) = commands.recv() => self.subscriptions.apply(command),
                _ = upkeep.tick() => {
                    self.waiting.retain(|(_, reply)| !reply.is_closed());
                    // Retries the subscriptions that were refused.
                    self.subscriptions.subscribe_the_rest();
                }
                () = closing.cancelled(), if !publishes.is_closed() => publishes.close(),
            }
            while self.unconfirmed.len() < WINDOW
                && let Some(publish) = self.waiting.pop_front()
            {
                self.send(publish);
            }
        }
        self.connection.close().await;
    }

    fn is_awaited(&self) -> bool {
        self.unconfirmed.iter().chain(&self.waiting).any(|(_, reply)| !reply.is_closed())
    }

    fn send(&mut self, (publish, reply): PublishRequest) {
        if reply.is_closed() {
            return;
        }
        if let Some(PacketStream { max_packet_bytes, .. }) = self.connection.stream {
            // `size` does not yet count the packet id, nor the byte that the id may add to the length field.
            if publish.size() + 3 > max_packet_bytes as usize {
                let reason = format!("the message is over the broker's limit of {max_packet_bytes} bytes");
                _ = reply.send(Err(Error::refused(RefusalKind::TooLarge, reason)));
                return;
            }
            _ = self.connection.requests.send(Packet::Publish(publish.clone()));
        }
        self.unconfirmed.push_back((publish, reply));
    }

    fn on_packet(&mut self, packet: Result<Packet, ConnectionError>) {
        match packet {
            Ok(Packet::ConnAck(_)) => self.on_connack(),
            Ok(Packet::PubAck(puback)) => self.on_puback(puback),
            Ok(Packet::Publish(publish)) => self.on_publish(publish),
            Ok(Packet::SubAck(suback)) => self.subscriptions.on_suback(suback),
            Ok(Packet::UnsubAck(_)) => self.subscriptions.on_unsuback(),
            Ok(_) => {}
            Err(error) => self.reconnect(error),
        }
    }

    fn on_connack(&mut self) {
        if self.last_error.lock().take().is_some() {
            tracing::info!("connected to the broker");
        }
        // Resend before subscribing, so that `$ack`s arrive first and finished jobs are not redelivered.
        std::mem::take(&mut self.unconfirmed).into_iter().for_each(|publish| self.send(publish));
        self.subscriptions.on_connect(self.connection.requests.clone());
    }

    fn on_puback(&mut self, puback: PubAck) {
        let Some((_, reply)) = self.unconfirmed.pop_front() else { return };
        let refusal = match puback.reason {
            PubAckReason::Success | PubAckReason::NoMatchingSubscribers => None,
            PubAckReason::NotAuthorized => Some(RefusalKind::NotAuthorized),
            PubAckReason::TopicNameInvalid => Some(RefusalKind::BadAddress),
            PubAckReason::QuotaExceeded => Some(RefusalKind::QuotaExceeded),
            PubAckReason::UnspecifiedError => Some(RefusalKind::TooLate),
            _ => Some(RefusalKind::BadRequest),
        };
        let (reason_string, said) =
            puback.properties.map(|it| (it.reason_string, it.user_properties)).unwrap_or_default();
        _ = reply
            .send(refusal.map_or(Ok(said), |kind| Err(Error::refused(kind, reason(reason_string, puback.reason)))));
    }

    fn on_publish(&mut self, publish: Publish) {
        let delivery = self.connection.delivery(publish);
        for inbox in self.subscriptions.inboxes_for(&delivery.received.topic) {
            if let Err(mpsc::error::TrySendError::Full(delivery)) = inbox.try_send(delivery.clone()) {
                self.undelivered.push_back((inbox, delivery));
            }
        }
    }

    fn reconnect(&mut self, ConnectionError { reason, refusal }: ConnectionError) {
        // A broker that accepts connections only to drop them gets backoff too.
        let was_steady = self.connection.stream.as_ref().is_some_and(|it| it.opened_at.elapsed() > MAX_BACKOFF);
        self.failures = if was_steady { 1 } else { self.failures.saturating_add(1) };
        let backoff = RECONNECT.after(self.failures).unwrap_or(MAX_BACKOFF).mul_f64(0.5 + fastrand::f64() / 2.0);
        self.connection = Connection::open(self.options.clone(), backoff);
        self.subscriptions.on_disconnect();
        self.unconfirmed.retain(|(_, reply)| !reply.is_closed());

        if let Some(kind) = refusal {
            let refused = || Error::refused(kind, reason.clone());
            let publishes = self.unconfirmed.drain(..).chain(self.waiting.drain(..));
            publishes.for_each(|(_, reply)| _ = reply.send(Err(refused())));
            self.subscriptions.take_starting().for_each(|reply| _ = reply.send(Err(refused())));
        }
        if self.last_error.lock().replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::warn!(?reason, "no connection to the broker; trying again");
        }
    }
}
