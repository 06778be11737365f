//! What the sessions and their operator can learn about backlogs.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weir_model::{Overflow, Time};

use super::{Engine, EngineState, QueueRef};
use crate::namespace::Namespace;
use crate::queue::{BacklogReport, Queue, acknowledge_missed, backlog_report};

/// A session can go on reading however little room there is.
const LEAST_IN_FLIGHT_BYTES: u64 = 64 << 10;

/// All backlogs together.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BacklogsReport {
    /// The disk space that they may take, as of at most a few seconds ago.
    pub limit_bytes: u64,
    pub used_bytes: u64,
    /// The client ids of the largest backlogs, largest first.
    pub furthest_behind: Vec<Arc<str>>,
}

impl Engine {
    /// Describes the backlogs, and names at most `count` that are not empty. It locks each in turn.
    pub fn backlogs(&self, count: usize, now: Time) -> BacklogsReport {
        let mut backlogs = self.state.survey_backlogs(now);
        backlogs.sort_by_key(|(_, report)| Reverse(report.bytes));
        let behind = backlogs.iter().filter(|(_, report)| report.messages > 0);
        BacklogsReport {
            limit_bytes: self.state.backlog_limit.load(Relaxed),
            used_bytes: backlogs.iter().map(|(_, report)| report.disk_bytes).sum(),
            furthest_behind: behind.filter_map(|(queue, _)| queue.client_id.get().cloned()).take(count).collect(),
        }
    }

    pub fn backlog(&self, backlog: &QueueRef, now: Time) -> BacklogReport {
        self.state.transact(&backlog.0, now, |groups, txn| backlog_report(groups, txn))
    }

    /// How many bytes of its backlog one session may have in flight.
    pub fn in_flight_limit(&self) -> u64 {
        self.state.in_flight_limit.load(Relaxed).max(LEAST_IN_FLIGHT_BYTES)
    }

    /// Whether a session loses its oldest messages at a bound. If not, the operator has chosen to refuse publishes.
    pub fn backlogs_drop_oldest(&self) -> bool {
        self.state.catalog.settings().session_queues.overflow == Overflow::DropOldest
    }

    /// How many of the messages that a session has [missed](QueueRef::missed) its client knows of.
    pub fn acknowledged_missed(&self, backlog: &QueueRef, now: Time) -> u64 {
        self.state.transact(&backlog.0, now, |_, txn| txn.contents.ledger.gap.acknowledged)
    }

    /// Notes durably that a session's client knows of `missed` messages in all.
    pub fn acknowledge_missed(&self, backlog: &QueueRef, missed: u64, now: Time) {
        self.state.transact(&backlog.0, now, |_, txn| acknowledge_missed(missed, txn));
    }
}

impl EngineState {
    pub(super) fn survey_backlogs(&self, now: Time) -> Vec<(Arc<Queue>, BacklogReport)> {
        let survey = |queue| {
            let report = self.transact(&queue, now, |groups, txn| backlog_report(groups, txn));
            (queue, report)
        };
        self.catalog.list(&Namespace::new(Namespace::SESSION_QUEUES)).into_iter().map(survey).collect()
    }
}
