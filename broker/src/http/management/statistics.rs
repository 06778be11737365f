//! The message counts and rates of one queue, or the sums over several.

use serde_json::{Value, json};
use weir_core::{Engine, MessageTotals, QueueReport, RATE_WINDOW};
use weir_model::Mode;

use crate::clock;

#[derive(Default)]
pub(super) struct Statistics {
    pub queues: u64,
    pub consumers: u64,
    ready: u64,
    unacknowledged: u64,
    totals: MessageTotals,
    recent: MessageTotals,
}

impl Statistics {
    pub(super) fn of_hosts(hosts: &[Engine]) -> Self {
        let queues = hosts.iter().flat_map(|host| host.admin().queues());
        queues.fold(Self::default(), |sums, queue| sums.with(&queue.report(clock::now())))
    }

    /// Delayed messages and kept dead letters are left out, since no consumer could take them.
    pub(super) fn with(mut self, queue: &QueueReport) -> Self {
        let messages = queue.messages.saturating_sub(queue.delayed + queue.kept_dead_letters);
        let leased = queue.groups.iter().filter(|group| group.mode == Mode::Classic).map(|group| group.pending);
        let unacknowledged = leased.sum::<u64>().min(messages);
        (self.queues, self.consumers) = (self.queues + 1, self.consumers + queue.consumers);
        (self.ready, self.unacknowledged) =
            (self.ready + messages - unacknowledged, self.unacknowledged + unacknowledged);
        self.totals += queue.totals;
        self.recent += queue.recent;
        self
    }

    pub(super) fn add_counts_to(&self, object: &mut Value) {
        object["messages"] = (self.ready + self.unacknowledged).into();
        object["messages_ready"] = self.ready.into();
        object["messages_unacknowledged"] = self.unacknowledged.into();
    }

    pub(super) fn message_stats(&self) -> Value {
        let counts = |it: MessageTotals| [it.stored, it.delivered, it.acknowledged, it.redelivered];
        let mut stats = json!({});
        let named = ["publish", "deliver_get", "ack", "redeliver"].into_iter().zip(counts(self.totals));
        for ((name, total), recent) in named.zip(counts(self.recent)) {
            stats[name] = total.into();
            stats[format!("{name}_details")] = json!({ "rate": recent as f64 / RATE_WINDOW.as_secs_f64() });
        }
        stats
    }
}
