//! One delivery, from its arrival to its settlement.

use std::sync::Arc;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::PublishProperties;
use tokio::time::{Instant, sleep};

use super::lease::{Lease, Ticket};
use super::pool::Pool;
use crate::envelope::{MESSAGE_TYPE, Received, millis, pairs};
use crate::failure::catching;
use crate::link::Delivery;
use crate::{Error, Exhausted, Failure};

/// The broker keeps no more of a reason.
const MAX_REASON_BYTES: usize = 256;

enum Verdict {
    Ack,
    /// With the wait that is left of this worker's own backoff, if that was cut short.
    Nack(Option<Duration>),
    Reject(String),
}

pub(super) async fn work(pool: Arc<Pool>, delivery: Delivery) {
    let (received, ticket) = (&delivery.received, Ticket::of(&delivery.received));
    if !pool.plan.type_name.takes(received.get(MESSAGE_TYPE)) {
        tracing::debug!(message_type = ?received.get(MESSAGE_TYPE).unwrap_or_default(), "skipped a message of another type");
        return settle(&pool, ticket, Verdict::Ack).await;
    }
    if pool.leases.hand_over(&ticket) {
        return;
    }
    let lease = Lease::new(&pool, ticket);
    let handle = async {
        let _slot = delivery.lost.run_until_cancelled(pool.slots.acquire()).await?;
        lease.begin_handling();
        Some(attempt(&pool, received).await)
    };
    let verdict = tokio::select! {
        biased;
        never = lease.keep() => match never {},
        verdict = handle => verdict,
    };
    if let Some(verdict) = verdict {
        settle(&pool, lease.into_ticket(), verdict).await;
    }
}

async fn attempt(pool: &Pool, received: &Received) -> Verdict {
    let mut message = received.message();
    message.cancellation = pool.run.cancelled.child_token();
    loop {
        let Err(failure) = catching((pool.plan.handler)(message.clone())).await else { return Verdict::Ack };
        if pool.run.cancelled.is_cancelled() {
            return Verdict::Nack(None);
        }
        failure.report(&message, pool.on_error.as_ref());
        let Some(backoff) = pool.plan.retry.after(message.attempt) else {
            return give_up(pool, received, &failure).await;
        };
        let began = Instant::now();
        if pool.run.stopping.run_until_cancelled(sleep(backoff)).await.is_none() {
            return Verdict::Nack(Some(backoff.saturating_sub(began.elapsed())));
        }
        message.attempt = message.attempt.saturating_add(1);
    }
}

async fn give_up(pool: &Pool, received: &Received, failure: &Failure) -> Verdict {
    let mut reason = failure.to_string().replace('\0', " ");
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    tracing::warn!(action = ?pool.plan.exhausted, "gave up on the message");
    match (pool.plan.exhausted, &pool.plan.dead_letter) {
        (Exhausted::Drop, _) => Verdict::Ack,
        (Exhausted::Requeue, _) => Verdict::Nack(None),
        (Exhausted::DeadLetter, None) => Verdict::Reject(reason),
        (Exhausted::DeadLetter, Some(address)) => match copy_to(address, pool, received, &reason).await {
            Ok(()) => Verdict::Ack,
            Err(error) => {
                tracing::error!(error = ?error.to_string(), "cannot publish the dead letter, so it goes to the queue's own");
                Verdict::Reject(reason)
            }
        },
    }
}

/// Publishes a dead letter with the properties that the broker's own have. Its key is one more, since `address` may
/// have a key of its own.
async fn copy_to(address: &str, pool: &Pool, received: &Received, reason: &str) -> Result<(), Error> {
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
    pool.client.publishing()?.publish(address.to_owned(), received.payload.clone(), properties).await
}

async fn settle(pool: &Pool, ticket: Ticket, verdict: Verdict) {
    let (verb, ticket) = match verdict {
        Verdict::Ack => ("$ack", ticket),
        Verdict::Nack(None) => ("$nack", ticket),
        Verdict::Nack(Some(delay)) => ("$nack", ticket.with("delay", millis(delay))),
        Verdict::Reject(reason) => ("$reject", ticket.with("reason", reason)),
    };
    if let Err(error) = pool.link.command(pool.plan.topic.command(verb), ticket.0).await {
        tracing::warn!(error = ?error.to_string(), verb, "cannot settle the message, so it may come again");
    }
}
