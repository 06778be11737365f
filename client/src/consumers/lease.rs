//! Keeping hold of a message for as long as its handler needs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::pool::Pool;
use crate::envelope::{MESSAGE_ID, Pairs, Received, find, millis, pairs};

const LENGTH: &str = "visibility-timeout";
/// So that two renewals in a row may be late.
const RENEWALS_PER_LENGTH: u32 = 3;

/// The properties by which a command names one delivery.
#[derive(Clone)]
pub(super) struct Ticket(pub Pairs);

impl Ticket {
    pub(super) fn of(received: &Received) -> Self {
        Self(pairs([MESSAGE_ID, "group-id", "receipt"].map(|name| (name, received.get(name).unwrap_or_default()))))
    }

    pub(super) fn with(mut self, name: &str, value: String) -> Self {
        self.0.push((name.into(), value));
        self
    }

    fn message_id(&self) -> &str {
        find(&self.0, MESSAGE_ID).unwrap_or_default()
    }
}

/// A pool's leases.
pub(super) struct Leases {
    length: Mutex<Duration>,
    /// Those of the messages that are being handled.
    by_message_id: Mutex<HashMap<String, watch::Sender<Ticket>>>,
}

impl Default for Leases {
    fn default() -> Self {
        Self { length: Duration::from_secs(30).into(), by_message_id: Mutex::default() }
    }
}

impl Leases {
    /// From the terms of the subscription.
    pub(super) fn set_length(&self, terms: &Pairs) {
        if let Some(length) = find(terms, LENGTH).and_then(|text| text.parse().ok()) {
            *self.length.lock() = Duration::from_millis(length);
        }
    }

    /// After a reconnection, a message may come back while its handler is still running. That handler then takes the
    /// new lease over, in place of a second one. Returns whether it did.
    pub(super) fn hand_over(&self, ticket: &Ticket) -> bool {
        self.by_message_id.lock().get(ticket.message_id()).map(|lease| lease.send_replace(ticket.clone())).is_some()
    }
}

/// One message's lease, under its latest receipt.
pub(super) struct Lease<'a> {
    pool: &'a Pool,
    ticket: watch::Sender<Ticket>,
}

impl<'a> Lease<'a> {
    pub(super) fn new(pool: &'a Pool, ticket: Ticket) -> Self {
        Self { pool, ticket: watch::Sender::new(ticket) }
    }

    /// From now on it takes over later deliveries of its message.
    pub(super) fn begin_handling(&self) {
        let id = self.ticket.borrow().message_id().to_owned();
        self.pool.leases.by_message_id.lock().insert(id, self.ticket.clone());
    }

    /// Renews it at once, which also stops it from being stolen, and then for as long as this is polled.
    pub(super) async fn keep(&self) -> Infallible {
        let mut tickets = self.ticket.subscribe();
        loop {
            // Named each time, since the queue's own may have been shortened.
            let length = *self.pool.leases.length.lock();
            let ticket = tickets.borrow_and_update().clone().with(LENGTH, millis(length));
            let renew = async {
                if let Err(error) = self.pool.link.command(self.pool.plan.topic.command("$extend"), ticket.0).await {
                    tracing::debug!(error = ?error.to_string(), "cannot renew the lease");
                }
            };
            tokio::select! {
                _ = async { tokio::join!(renew, sleep(length / RENEWALS_PER_LENGTH)) } => {}
                _ = tickets.changed() => {}
            }
        }
    }

    /// What to settle with. It takes over nothing more.
    pub(super) fn into_ticket(self) -> Ticket {
        let ticket = self.ticket.clone();
        drop(self);
        ticket.borrow().clone()
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let id = self.ticket.borrow().message_id().to_owned();
        let mut handling = self.pool.leases.by_message_id.lock();
        if handling.get(&id).is_some_and(|lease| lease.same_channel(&self.ticket)) {
            handling.remove(&id);
        }
    }
}
