//! Making and ending a session's subscriptions. A persistent session stores them.

use std::sync::Arc;

use weir_core::Lsn;
use weir_model::{JoinRequest, QuotedText, Refusal, Time, is_queue_address};
use weir_topics::{RetainedCursor, SubscribeError, SubscriptionTerms, split_share};

use super::ClientSession;
use crate::connection::Gateway;
use crate::consumer::Consumer;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::session_terms::{RetainHandling, StoredSubscription};

/// A persistent session keeps the options of each subscription to a queue.
const MAX_STORED_OPTIONS_BYTES: usize = 4096;

/// Whether an MQTT filter, shared or not, is a `$queue/` address.
pub fn is_queue_filter(filter: &str) -> bool {
    is_queue_address(split_share(filter).1)
}

impl ClientSession {
    /// Those of a persistent session, in the order of their filters.
    pub fn stored_subscriptions(&self) -> impl Iterator<Item = &StoredSubscription> {
        self.stored.iter().flat_map(|stored| stored.subscriptions())
    }

    /// Adds a subscription to ordinary topics, or replaces the terms of the one with this filter.
    pub fn subscribe_to_topics(
        &mut self,
        gateway: &Gateway,
        (filter, terms): (&str, SubscriptionTerms),
        replay: RetainHandling,
        now: Time,
    ) -> PendingAnswer<Result<(), SubscribeError>> {
        let mut subscribe = || {
            self.check_storage(filter, &[])?;
            check_right(gateway, filter)?;
            self.subscriber.check_room(filter, now)?;
            let start = self.stored.as_ref().map(|it| self.store.engine().offsets(&it.session_queue, now).end);
            let is_new = match self.subscriber.subscribe(filter, terms) {
                Ok(is_new) => is_new,
                Err(error) => return Ok((Err(error), Lsn::default())),
            };
            self.restrict(gateway, filter);
            if replay == RetainHandling::Always || (replay == RetainHandling::IfNew && is_new) {
                self.subscriber.replay_retained(filter, terms, RetainedCursor::new(start.unwrap_or_default()));
            }
            Ok((Ok(()), self.store_subscription(filter, terms, &[], now)))
        };
        let subscribed = subscribe();
        match &subscribed {
            Err(reason) => log_refusal(gateway, filter, reason),
            Ok((Err(reason), _)) => log_refusal(gateway, filter, reason),
            Ok((Ok(()), _)) => {}
        }
        PendingAnswer::new(subscribed)
    }

    /// Joins a queue's group. A persistent session stores `options`, for the protocol to join with again.
    pub fn subscribe_to_queue(
        &mut self,
        gateway: &Gateway,
        (filter, terms): (&str, SubscriptionTerms),
        options: &[u8],
        subscription: JoinRequest<'_>,
        now: Time,
    ) -> PendingAnswer<Consumer> {
        let joined = self.check_storage(filter, options).and_then(|()| gateway.join(subscription, now));
        let mut store = || self.store_subscription(filter, terms, options, now);
        PendingAnswer::new(joined.map(|(consumer, lsn)| (consumer, lsn.max(store()))))
    }

    /// Answers with whether it had a subscription to ordinary topics with this filter. One to a queue is only
    /// removed from the disk: cancel its consumer too.
    pub fn unsubscribe(&mut self, filter: &str, now: Time) -> PendingAnswer<bool> {
        let CommitBarrier(lsn) = self.forget_subscription(filter, now);
        PendingAnswer::new(Ok((self.subscriber.unsubscribe(filter), lsn)))
    }

    /// Removes a subscription from the disk, so that the next connection does not bring it back.
    pub fn forget_subscription(&mut self, filter: &str, now: Time) -> CommitBarrier {
        CommitBarrier(self.stored.as_mut().map(|it| self.store.table.unsubscribe(it, filter, now)).unwrap_or_default())
    }

    /// Ends the subscriptions to ordinary topics that the user may no longer have, and filters the others by the user's
    /// rights. None if none has ended.
    pub fn drop_denied_topics(&mut self, gateway: &Gateway, now: Time) -> Option<CommitBarrier> {
        let is_denied =
            |filter: &&str| check_right(gateway, filter).inspect_err(|it| log_refusal(gateway, filter, it)).is_err();
        let denied = Vec::from_iter(self.subscriber.filters().filter(is_denied).map(str::to_owned));
        let end = |filter: &String| {
            self.subscriber.unsubscribe(filter);
            self.forget_subscription(filter, now)
        };
        let barrier = denied.iter().map(end).max();
        self.restrict_all(gateway);
        barrier
    }

    pub(super) fn restrict_all(&mut self, gateway: &Gateway) {
        for filter in Vec::from_iter(self.subscriber.filters().map(str::to_owned)) {
            self.restrict(gateway, &filter);
        }
    }

    fn restrict(&mut self, gateway: &Gateway, filter: &str) {
        let (share, pattern) = split_share(filter);
        self.subscriber
            .restrict(filter, gateway.local().rights.receive_rights(share, pattern).map(|it| Arc::new(it) as _));
    }

    fn check_storage(&self, filter: &str, options: &[u8]) -> Result<(), Refusal> {
        let limit = MAX_STORED_OPTIONS_BYTES;
        match &self.stored {
            Some(_) if options.len() > limit => {
                Err(Refusal::TooMany { what: "bytes of options in a persistent session", limit })
            }
            Some(stored) if stored.subscriptions.contains_key(filter) => Ok(()),
            Some(_) if !self.store.engine().has_disk_space() => Err(Refusal::DiskFull),
            _ => Ok(()),
        }
    }

    fn store_subscription(&mut self, filter: &str, terms: SubscriptionTerms, options: &[u8], now: Time) -> Lsn {
        let (Some(stored), table) = (&mut self.stored, &self.store.table) else { return Lsn::default() };
        let subscription = StoredSubscription { filter: filter.to_owned(), terms, options: options.to_vec() };
        self.store.engine().atomically(|| {
            let subscribed = table.subscribe(stored, subscription, now);
            subscribed.max(table.save_cursors(stored, &mut self.subscriber, now))
        })
    }
}

fn check_right(gateway: &Gateway, filter: &str) -> Result<(), Refusal> {
    let (share, pattern) = split_share(filter);
    gateway.local().rights.subscribe(share, pattern)
}

fn log_refusal(gateway: &Gateway, filter: &str, reason: &dyn std::fmt::Display) {
    let filter = QuotedText::from(filter);
    tracing::warn!(target: super::LOG_TARGET, client = ?gateway.client(), %filter, %reason, "subscription refused");
}
