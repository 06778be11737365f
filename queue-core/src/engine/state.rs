//! The state that every handle on an engine, and every worker, shares.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use weir_model::{DeleteConditions, Mode, Offset, QuotedText, Refusal, Time};

use super::backend::DataFiles;
use super::catalog::Catalog;
use super::dead_letters::TxnRunner;
use super::routing::TopicQueues;
use super::workers::loader::{BlockPart, LoaderQueue};
use super::workers::timers::QueueTimers;
use super::{DeadLetterRouter, RemovedMessages};
use crate::clock::ClockReadings;
use crate::namespace::Namespace;
use crate::queue::{
    Groups, Queue, QueueServices, QueueTxn, TxnEffects, become_stream, follow_settings, is_abandoned, purge_queue,
};
use crate::state::QueueChange;
use crate::storage::{Lsn, StorageError, StorageResult};

/// Joins the queues to what they share: the catalog, the data files, the timers and the loaders.
pub(crate) struct EngineState {
    pub services: Arc<QueueServices>,
    pub catalog: Catalog,
    pub files: DataFiles,
    pub topic_queues: TopicQueues,
    pub timers: QueueTimers,
    pub loads: LoaderQueue,
    pub router: OnceLock<Weak<dyn DeadLetterRouter>>,
    pub next_owner: AtomicU64,
    /// The disk space that the backlogs of sessions may take together, as last measured.
    pub backlog_limit: AtomicU64,
    /// How many bytes one session may have in flight.
    pub in_flight_limit: AtomicU64,
    /// Keeps two redrives from sending the same dead letter back.
    pub redriving: Mutex<()>,
}

impl EngineState {
    /// Runs `act` under the queue's lock. Then it carries out the effects, and moves any dead letters.
    pub(crate) fn transact<T>(
        &self,
        queue: &Arc<Queue>,
        now: Time,
        act: impl FnOnce(&mut Groups, &mut QueueTxn<'_>) -> T,
    ) -> T {
        let mut dead_letters = TxnRunner::new(self, now);
        let result = dead_letters.transact(queue, act);
        dead_letters.finish();
        result
    }

    pub(super) fn apply_effects(&self, queue: &Arc<Queue>, effects: TxnEffects, now: Time) {
        let QueueServices { log, pressure, spill, .. } = &*self.services;
        if let Some(lsn) = effects.urgent {
            log.flush(lsn);
        } else if effects.logged {
            log.flush_lazily();
        }
        if effects.made_garbage && queue.is_logged {
            pressure.garbage_made();
        } else if effects.made_garbage {
            spill.garbage_made();
        }
        if let Some(deadline) = effects.next_tick {
            self.timers.set(queue, deadline);
        }
        effects.wakes.iter().for_each(|(lsn, waker)| log.wake_at(*lsn, waker));
        effects.loads.into_iter().for_each(|block| self.loads.request(queue, block, BlockPart::Messages));
        effects.tags_loads.into_iter().for_each(|block| self.loads.request(queue, block, BlockPart::Tags));
        if effects.request_deletion {
            let used_again = || Refusal::Conflict("the queue is in use again".into());
            _ = self
                .catalog
                .delete(queue, self, now, |groups, txn| is_abandoned(groups, txn).then_some(()).ok_or_else(used_again));
        }
    }

    /// Call it when the broker's settings or the queue's own have changed.
    pub(crate) fn apply_settings(&self, queue: &Arc<Queue>, now: Time) -> Lsn {
        self.transact(queue, now, |groups, txn| {
            let lsn = follow_settings(groups, txn);
            if !txn.contents.ledger.deleted {
                self.topic_queues.set(queue, &txn.effective.all.topics);
            }
            lsn
        })
    }

    pub(crate) fn purge(&self, queue: &Arc<Queue>, end: Option<Offset>, now: Time) -> RemovedMessages {
        self.transact(queue, now, |groups, txn| RemovedMessages {
            messages: purge_queue(groups, end.unwrap_or(txn.contents.ledger.next_offset), txn),
            in_flight: 0,
            lsn: txn.contents.applied,
        })
    }

    pub(crate) fn delete(
        &self,
        queue: &Arc<Queue>,
        only: DeleteConditions,
        now: Time,
    ) -> Result<RemovedMessages, Refusal> {
        let refuse =
            |state| Err(Refusal::Conflict(format!("the queue {} is {state}", QuotedText::from(queue.name.as_str()))));
        let ((messages, in_flight), lsn) =
            self.catalog.delete(queue, self, now, |groups, txn| match groups.waiting(txn) {
                _ if only.unused && groups.has_members() => refuse("in use"),
                1.. if only.empty => refuse("not empty"),
                waiting => Ok((waiting, txn.contents.ledger.held.len() - waiting)),
            })?;
        if !queue.is_transient && !queue.host.is_internal() {
            tracing::info!(target: "weir_core::queue", queue = ?queue.name, messages, "deleted a queue");
        }
        Ok(RemovedMessages { messages, in_flight, lsn })
    }

    pub(crate) fn router(&self) -> Option<Arc<dyn DeadLetterRouter>> {
        self.router.get()?.upgrade()
    }

    /// Stores what the next engine needs to go on from this one's time.
    pub(super) fn begin_clock(&self, clocks: &ClockReadings) {
        let step_ms = self.services.clock.observe(clocks.system, self.services.clock.started_at);
        if let Some(seconds) = step_ms.map(|ms| ms / 1000).filter(|&seconds| seconds != 0) {
            tracing::warn!(seconds, "the system clock has stepped since the queues last ran; no age or delay changes");
        }
        if step_ms.is_some() || clocks.uptime.is_some() {
            self.store_clock(self.services.clock.started_at);
        }
    }

    pub(super) fn store_clock(&self, now: Time) {
        let (name, entry) = self.services.clock.table_entry();
        let _together = self.services.log.hold();
        let table = self.catalog.ensure(&Namespace::new(Namespace::TABLES), &name, now);
        self.transact(&table, now, |_, txn| {
            let former = txn.contents.ledger.held.clone();
            txn.store(vec![entry]);
            txn.change(QueueChange::Drop(former));
        });
    }

    /// Creates the queues that the configuration lists. A classic one may become a stream, but not the reverse.
    pub(super) fn create_listed_queues(&self, now: Time) -> StorageResult<()> {
        let settings = self.catalog.settings();
        for host in settings.host_names().map(Namespace::new) {
            for (name, entry) in settings.host(&host).into_iter().flat_map(|it| &it.queues) {
                let queue = self.catalog.ensure(&host, name, now);
                self.transact(&queue, now, |groups, txn| {
                    match (txn.contents.ledger.mode, entry.mode) {
                        (Mode::Stream, Some(Mode::Classic)) => return Err(StorageError::IsStream(name.clone())),
                        (_, Some(Mode::Stream)) => become_stream(groups, txn),
                        _ => {}
                    }
                    self.topic_queues.set(&queue, &txn.effective.all.topics);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}
