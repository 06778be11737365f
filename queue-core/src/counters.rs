//! The core's counters, looked up once so that the registry stays off the per-message path.

use metrics::{Counter, counter, describe_counter};
use weir_model::Protocol;

pub(crate) struct EngineCounters {
    /// Indexed by [`Protocol`].
    pub unroutable: [Counter; Protocol::LABELS.len()],
    pub stored: Counter,
    pub delivered: Counter,
    pub acknowledged: Counter,
    pub failed: Counter,
    pub stolen: Counter,
    pub dead_lettered: Counter,
    pub kept: Counter,
    pub redriven: Counter,
    pub discarded: Counter,
    pub repeats: Counter,
    pub ids_forgotten_early: Counter,
    pub backlog_warnings: Counter,
    pub checkpoints: Counter,
    pub spilled_bytes: Counter,
    pub blocks_read: Counter,
    pub storage_errors: Counter,
}

impl EngineCounters {
    pub(crate) fn register() -> Self {
        describe_counter!("weir_publishes_refused_total", "Publishes and commands that were refused, by reason.");
        describe_counter!("weir_messages_dropped_total", "Unsettled messages that were dropped, by reason.");
        describe_counter!("weir_publishes_unroutable_total", "Publishes that reached no queue and no subscriber.");
        Self {
            unroutable: Protocol::LABELS.map(|label| counter!("weir_publishes_unroutable_total", "protocol" => label)),
            stored: meter("weir_messages_stored_total", "Messages stored in queues."),
            delivered: meter("weir_deliveries_total", "Deliveries from queues, repeats included."),
            acknowledged: meter("weir_acknowledgements_total", "Messages that a group settled as done."),
            failed: meter("weir_delivery_failures_total", "Nacks and lost leases that count towards a limit."),
            stolen: meter("weir_steals_total", "Deliveries that an idle member took from a stalled one."),
            dead_lettered: meter("weir_dead_letters_total", "Messages moved to a dead-letter queue."),
            kept: meter("weir_dead_letters_kept_total", "Dead letters that had to wait for a route or for room."),
            redriven: meter("weir_redrives_total", "Dead letters that an operator sent back."),
            discarded: meter("weir_messages_discarded_total", "Rejected messages that had no dead-letter queue."),
            repeats: meter("weir_repeats_total", "Publishes confirmed and not stored, for repeating a dedup-id."),
            ids_forgotten_early: meter("weir_dedup_ids_evicted_total", "Ids forgotten within their window, for room."),
            backlog_warnings: meter("weir_backlog_warnings_total", "Warnings that MQTT backlogs approach a bound."),
            checkpoints: meter("weir_checkpoints_total", "Checkpoints completed."),
            spilled_bytes: meter("weir_spilled_bytes_total", "Bytes that transient queues have written to disk."),
            blocks_read: meter("weir_blocks_read_total", "Blocks read back from segments for consumers."),
            storage_errors: storage_errors(),
        }
    }
}

/// A follower has no engine, and counts these errors too.
pub(crate) fn storage_errors() -> Counter {
    meter("weir_storage_errors_total", "Failed reads, checkpoints and spills, which are retried.")
}

pub(crate) struct LogCounters {
    pub syncs: Counter,
    pub bytes: Counter,
}

impl LogCounters {
    pub(crate) fn register() -> Self {
        Self {
            syncs: meter("weir_log_syncs_total", "Batches written to the log and synced."),
            bytes: meter("weir_log_bytes_total", "Bytes written to the log."),
        }
    }
}

fn meter(name: &'static str, help: &'static str) -> Counter {
    describe_counter!(name, help);
    counter!(name)
}
