//! Follows a queue's dead-letter exchange, to find the queues that hold its dead letters.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use weir_api::{DeadLetterQueue, Queue};

use super::QueueArg;
use super::dlq::SUFFIX;
use crate::output::{TableRow, row};
use crate::{ApiClient, ApiPath, ExitStatus};

/// The queues that hold some dead letter of `queue`, its `.dlq` first.
pub(super) fn holders(api: &ApiClient, queue: &QueueArg) -> Result<Vec<DeadLetterQueue>> {
    let mut holders: Vec<DeadLetterQueue> = api.all(queue.route().join("dead-letter-queues"))?;
    holders.retain(|holder| holder.dead_letters > 0);
    Ok(holders)
}

/// The queue whose offsets a command means. Several may each have a copy of one dead letter, so it never takes them
/// all.
pub(super) fn one_holder(api: &ApiClient, queue: &QueueArg, named: Option<QueueArg>) -> Result<String> {
    if let Some(QueueArg(name)) = named {
        return Ok(name);
    }
    let names = Vec::from_iter(holders(api, queue)?.into_iter().map(|holder| holder.name));
    match &names[..] {
        [] => Ok(format!("{}{SUFFIX}", queue.0)),
        [first, rest @ ..] if rest.is_empty() || is_own_dlq(queue, first) => Ok(first.clone()),
        _ => Err(ExitStatus::Usage.because(format!("its dead letters are in {names:?}; choose one with --in"))),
    }
}

pub(super) fn is_own_dlq(queue: &QueueArg, holder: &str) -> bool {
    holder.strip_suffix(SUFFIX) == Some(&queue.0)
}

pub(super) fn letters_in(queue: &QueueArg, holder: &str) -> ApiPath {
    queue.route().join("dead-letters").with("in", holder)
}

/// The queues that have messages, and that some queue's dead-letter exchange leads to.
pub(super) fn behind_exchanges(api: &ApiClient) -> Result<Vec<TableRow>> {
    let (mut routes, mut rows) = (HashSet::new(), BTreeMap::new());
    for Queue { name, dead_letter_exchange, dead_letter_routing_key, .. } in api.all(ApiPath::to("queues"))? {
        let Some(exchange) = dead_letter_exchange.filter(|it| routes.insert((it.clone(), dead_letter_routing_key)))
        else {
            continue;
        };
        let queue = QueueArg(name);
        for holder in api.all::<DeadLetterQueue>(queue.route().join("dead-letter-queues"))? {
            if holder.messages > 0 && !is_own_dlq(&queue, &holder.name) {
                let row = row!["Queue" => holder.name, "Messages" => holder.messages, "Exchange" => exchange, "From, among others" => queue.0];
                rows.entry(holder.name).or_insert(row);
            }
        }
    }
    Ok(rows.into_values().collect())
}
