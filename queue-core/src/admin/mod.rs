//! What an operator can see and do, beyond what clients can.
//!
//! A call that says that it blocks may read the disk, though never under a queue's lock. A call that changes
//! something returns the [`Lsn`] to wait for.

mod backup;
mod browse;
mod dead_letters;
mod groups;
mod jobs;
mod settings;
mod story;

use std::sync::Arc;
use std::task::Waker;

use weir_model::{DeleteConditions, Mode, Offset, QueueName, QuotedText, Refusal, Time, is_queue_address};

pub use self::backup::{Backup, VerifySummary, verify};
pub use self::browse::{DeadLetterReport, MessagePage, StoredMessage};
pub use self::dead_letters::{DeadLetterBatchResult, DeadLetterSelection};
pub use self::groups::NewGroup;
pub use self::settings::ExpectedDrop;
pub use self::story::{MessageStatusReport, MessageStory, StoryEvent};
use crate::engine::{Engine, EngineState, QueueTemplate, RemovedMessages};
use crate::namespace::Namespace;
use crate::queue::{
    Groups, Holdup, MessageTotals, OldestMessage, PurgeImpact, Queue, QueueReport, QueueTxn, purge_impact,
    queue_report, silent_consumers, suspect_backlogs,
};
use crate::settings::QueueOverrides;
use crate::storage::{Lsn, StorageError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("no group {0}")]
    NoSuchGroup(QuotedText),
    #[error("no message has had the offset {0} yet")]
    NoSuchMessage(Offset),
}

type AdminResult<T> = Result<T, AdminError>;

/// An operator's view of one virtual host, from [`Engine::admin`](crate::Engine::admin).
#[derive(Clone)]
pub struct Admin {
    engine: Arc<EngineState>,
    host: Namespace,
}

/// An operator's handle on one queue, which may be some client's exclusive one.
#[derive(Clone)]
pub struct QueueAdmin {
    engine: Arc<EngineState>,
    queue: Arc<Queue>,
}

impl Engine {
    /// An operator's view of this virtual host.
    pub fn admin(&self) -> Admin {
        Admin { engine: self.state.clone(), host: self.host.clone() }
    }

    /// How many more queues all virtual hosts together may have.
    pub fn room_for_queues(&self) -> usize {
        self.limits().queues.saturating_sub(self.state.catalog.count())
    }

    /// Starts a copy of everything that is committed, in every virtual host. This blocks. Only one can run at a time.
    pub fn back_up(&self) -> AdminResult<Backup> {
        Backup::begin(&self.state)
    }
}

impl Admin {
    /// Every queue, by name.
    pub fn queues(&self) -> Vec<QueueAdmin> {
        self.engine.catalog.list(&self.host).into_iter().map(|queue| self.handle(queue)).collect()
    }

    pub fn queue(&self, name: &str) -> Result<QueueAdmin, Refusal> {
        self.engine.catalog.find(&self.host, name).map(|queue| self.handle(queue))
    }

    /// The sum of the totals of the queues that have been deleted.
    pub fn deleted_totals(&self) -> MessageTotals {
        self.engine.catalog.deleted_totals(&self.host)
    }

    /// Creates a durable queue. A client's first declaration can still set its arguments.
    pub fn create_queue(
        &self,
        name: &str,
        mode: Mode,
        settings: &QueueOverrides,
        now: Time,
    ) -> Result<(QueueAdmin, Lsn), Refusal> {
        if is_queue_address(name) {
            return Err(Refusal::BadAddress { address: name.into(), reason: "give the name without $queue/" });
        }
        if self.queue(name).is_ok() {
            return Err(Refusal::Conflict(format!("the queue {} exists", QuotedText::from(name))));
        }
        let _with_its_settings = self.engine.services.log.hold();
        let template = QueueTemplate::with_mode(Some(mode));
        let queue = self.handle(self.engine.catalog.open(&self.host, name, template, now)?);
        let lsn = queue.set_settings(settings, now);
        Ok((queue, lsn))
    }

    /// Whether storage is so far behind that publishers wait, as a long redrive must too. If so, `waker` is woken
    /// later.
    pub fn is_behind(&self, waker: &Waker) -> bool {
        let services = &*self.engine.services;
        if services.log.is_backlogged() {
            services.log.wake_at(services.log.appended(), waker);
            return true;
        }
        services.can_store() && services.pressure.blocks(waker)
    }

    fn handle(&self, queue: Arc<Queue>) -> QueueAdmin {
        QueueAdmin { engine: self.engine.clone(), queue }
    }
}

impl QueueAdmin {
    pub fn name(&self) -> &QueueName {
        &self.queue.name
    }

    /// Whether it survives a restart.
    pub fn is_durable(&self) -> bool {
        !self.queue.is_transient
    }

    /// `<name>.dlq`, if it exists.
    pub fn dead_letter_queue(&self) -> Option<Self> {
        self.sibling(&self.name().dead_letter_queue()).ok()
    }

    /// Whether it is the `.dlq` of a queue that does not exist.
    pub fn is_orphaned(&self) -> bool {
        self.name()
            .dead_letter_origin()
            .is_some_and(|origin| self.engine.catalog.find(&self.queue.host, origin).is_err())
    }

    /// This blocks only if an oldest message has changed and is not in memory, or a filtered stream group has a backlog
    /// from before a restart or a seek.
    pub fn report(&self, now: Time) -> QueueReport {
        let (mut report, unexamined) =
            self.txn(now, |groups, txn| (queue_report(groups, txn), groups.first_unexamined()));
        if self.examine_backlog(unexamined, now) {
            report = self.txn(now, queue_report);
        }
        report.groups.sort_by(|a, b| a.id.cmp(&b.id));
        let all_oldest = report.groups.iter_mut().flat_map(|group| &mut group.oldest).chain(&mut report.oldest);
        let mut known = self.queue.oldest_on_disk.lock();
        let earlier = std::mem::take(&mut *known);
        for OldestMessage { offset, since } in all_oldest.filter(|oldest| oldest.since.is_none()) {
            let read = || Some(self.stored(*offset, now).ok()??.due_since(now));
            *since = earlier.get(offset).or(known.get(offset)).copied().or_else(read);
            known.extend(since.map(|since| (*offset, since)));
        }
        report
    }

    /// Who holds the queue up. A backlog of `huge_bytes` or more counts sooner than others. This blocks as
    /// [`report`](Self::report) does, but only for a backlog that has long had no consumer.
    pub fn holdups(&self, huge_bytes: u64, now: Time) -> Vec<Holdup> {
        let (mut holdups, suspects) =
            self.txn(now, |groups, txn| (silent_consumers(groups, txn), suspect_backlogs(groups, huge_bytes, txn)));
        let known =
            |OldestMessage { offset, since }| since.or_else(|| self.queue.oldest_on_disk.lock().get(&offset).copied());
        if suspects.iter().any(|suspect| known(suspect.oldest).is_none()) {
            // A report reads the times that are not in memory, and remembers them.
            self.report(now);
        }
        holdups.extend(suspects.into_iter().filter_map(|suspect| {
            let read = || Some(self.stored(suspect.oldest.offset, now).ok()??.due_since(now));
            let oldest_due = known(suspect.oldest).or_else(read).unwrap_or(now);
            suspect.verdict(oldest_due, now)
        }));
        holdups
    }

    /// How many messages it holds.
    pub fn message_count(&self, now: Time) -> u64 {
        self.txn(now, |_, txn| txn.contents.ledger.held.len())
    }

    /// How many of those are dead letters that wait for a route or for room.
    pub fn kept_count(&self, now: Time) -> u64 {
        self.txn(now, |_, txn| txn.contents.ledger.kept.len())
    }

    /// How many of those no group is to get, in a classic queue that has groups, and the first of them.
    pub fn unwanted(&self, now: Time) -> Option<(u64, Offset)> {
        self.txn(now, |_, txn| {
            let unwanted = txn.contents.ledger.unwanted();
            Some((unwanted.len(), unwanted.first()?))
        })
    }

    /// As [`Engine::purge`](crate::Engine::purge).
    pub fn purge(&self, now: Time) -> RemovedMessages {
        self.engine.purge(&self.queue, None, now)
    }

    /// Like `purge`, but spares the messages from `end` on.
    pub fn purge_below(&self, end: Offset, now: Time) -> RemovedMessages {
        self.engine.purge(&self.queue, Some(end), now)
    }

    pub fn purge_impact(&self, now: Time) -> PurgeImpact {
        self.txn(now, |groups, txn| purge_impact(groups, txn))
    }

    /// As [`Engine::delete`](crate::Engine::delete).
    pub fn delete(&self, only: DeleteConditions, now: Time) -> Result<RemovedMessages, Refusal> {
        self.engine.delete(&self.queue, only, now)
    }

    fn sibling(&self, name: &QueueName) -> Result<Self, Refusal> {
        let queue = self.engine.catalog.find(&self.queue.host, name.as_str())?;
        Ok(Self { engine: self.engine.clone(), queue })
    }

    fn txn<T>(&self, now: Time, act: impl FnOnce(&mut Groups, &mut QueueTxn<'_>) -> T) -> T {
        self.engine.transact(&self.queue, now, act)
    }
}
