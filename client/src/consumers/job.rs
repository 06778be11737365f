//! One delivery, from its arrival to its settlement.

use std::sync::Arc;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::PublishProperties;
use tokio::time::{Instant, sleep};

use super::lease::{DeliveryRef, Lease};
use super::pool::WorkerPool;
use crate::envelope::{MESSAGE_TYPE, ReceivedPublish, millis, pairs};
use crate::failure::catch_panic;
use crate::link::Delivery;
use crate::{Defer, Error, Exhausted, Failure};

/// The broker truncates a longer reason.
const MAX_REASON_BYTES: usize = 256;

enum Settlement {
    Ack,
    /// Carries the reason, and the rest of this worker's backoff if a stop interrupted it.
    Nack(String, Option<Duration>),
    Reject(String),
    Defer(Duration),
}

pub(super) async fn work(pool: Arc<WorkerPool>, delivery: Delivery) {
    let (received, target) = (&delivery.received, DeliveryRef::of(&delivery.received));
    if !pool.config.type_name.accepts(received.get(MESSAGE_TYPE)) {
        tracing::debug!(message_type = ?received.get(MESSAGE_TYPE).unwrap_or_default(), "skipped a message of another type");
        return settle(&pool, target, Settlement::Ack).await;
    }
    if pool.leases.hand_over(&target) {
        return;
    }
    let lease = Lease::new(&pool, target);
    let handle = async {
        let _slot = delivery.lost.run_until_cancelled(pool.slots.acquire()).await?;
        lease.begin_handling();
        attempt(&pool, received).await
    };
    let settlement = tokio::select! {
        biased;
        never = lease.keep_renewing() => match never {},
        settlement = handle => settlement,
    };
    if let Some(settlement) = settlement {
        settle(&pool, lease.into_delivery_ref(), settlement).await;
    }
}

/// None if a stop cancelled the handler. The message then goes back when the worker leaves, which is no failure.
async fn attempt(pool: &WorkerPool, received: &ReceivedPublish) -> Option<Settlement> {
    let mut message = received.message();
    message.cancellation = pool.scope.cancelled.child_token();
    loop {
        let Err(failure) = catch_panic((pool.config.handler)(message.clone())).await else {
            return Some(Settlement::Ack);
        };
        if let Some(Defer(delay)) = Defer::within(&failure) {
            return Some(Settlement::Defer(delay));
        } else if pool.scope.cancelled.is_cancelled() {
            return None;
        }
        failure.report(&message, pool.config.hook.as_ref());
        let Some(backoff) = pool.config.retry.after(message.attempt) else {
            return Some(give_up(pool, received, &failure).await);
        };
        let began = Instant::now();
        if pool.scope.stopping.run_until_cancelled(sleep(backoff)).await.is_none() {
            return Some(Settlement::Nack(reason_for(&failure), Some(backoff.saturating_sub(began.elapsed()))));
        }
        message.attempt = message.attempt.saturating_add(1);
    }
}

fn reason_for(failure: &Failure) -> String {
    let mut reason = failure.to_string().replace('\0', " ");
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    reason
}

async fn give_up(pool: &WorkerPool, received: &ReceivedPublish, failure: &Failure) -> Settlement {
    let reason = reason_for(failure);
    tracing::warn!(action = ?pool.config.exhausted, "gave up on the message");
    match (pool.config.exhausted, &pool.config.dead_letter) {
        (Exhausted::Drop, _) => Settlement::Ack,
        (Exhausted::Requeue, _) => Settlement::Nack(reason, None),
        (Exhausted::DeadLetter, None) => Settlement::Reject(reason),
        (Exhausted::DeadLetter, Some(address)) => match copy_to(address, pool, received, &reason).await {
            Ok(()) => Settlement::Ack,
            Err(error) => {
                tracing::error!(error = ?error.to_string(), "cannot publish the dead letter, so it goes to the queue's own");
                Settlement::Reject(reason)
            }
        },
    }
}

/// Publishes a dead letter with the same properties as the broker's own. The original key goes in an extra property,
/// because `address` may have a key of its own.
async fn copy_to(address: &str, pool: &WorkerPool, received: &ReceivedPublish, reason: &str) -> Result<(), Error> {
    let added = |name| received.get(name).unwrap_or_default();
    let mut user_properties = pairs([
        ("dead-letter-reason", "rejected"),
        ("dead-letter-detail", reason),
        ("dead-letter-queue", added("queue")),
        ("dead-letter-group", added("group-id")),
        ("dead-letter-offset", added("offset")),
    ]);
    user_properties.extend(received.get("key").map(|key| ("dead-letter-key".into(), key.into())));
    user_properties.extend(received.as_published().filter(|(name, _)| !name.starts_with("dead-letter-")));
    let properties =
        PublishProperties { user_properties, message_expiry_interval: None, ..received.properties.clone() };
    pool.client.publishing()?.publish(address.to_owned(), received.payload.clone(), properties).await.map(drop)
}

async fn settle(pool: &WorkerPool, target: DeliveryRef, settlement: Settlement) {
    let send = |verb, target: DeliveryRef| pool.link.command(pool.config.topic.command(verb), target.0);
    let sent = match settlement {
        Settlement::Ack => send("$ack", target).await,
        Settlement::Nack(reason, None) => send("$nack", target.with("reason", reason)).await,
        Settlement::Nack(reason, Some(delay)) => {
            send("$nack", target.with("reason", reason).with("delay", millis(delay))).await
        }
        Settlement::Reject(reason) => send("$reject", target.with("reason", reason)).await,
        Settlement::Defer(delay) => match send("$defer", target.clone().with("delay", millis(delay))).await {
            // The job would otherwise keep its place in the prefetch until its lease ends.
            Err(Error::Refused(refusal)) => {
                tracing::warn!(reason = ?refusal.reason, "cannot defer the message, so it counts as failed");
                send("$nack", target.with("reason", refusal.reason)).await
            }
            sent => sent,
        },
    };
    if let Err(error) = sent {
        tracing::warn!(error = ?error.to_string(), "cannot settle the message, so it may come again");
    }
}
