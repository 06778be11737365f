//! One queue: its durable contents, and the members and leases that exist only while the broker runs.
//!
//! Everything happens in a [`QueueTxn`], under the queue's one lock. A transaction does no I/O and takes no other
//! queue's lock. It returns [`TxnEffects`], which the engine carries out after unlocking. Outside its own queue it can
//! reach only the [`QueueServices`].

mod admission;
mod backlog;
mod cancel;
mod cancel_index;
mod command;
mod dead_letter;
mod dead_letter_index;
mod dedup;
mod delay;
mod events;
mod expected_drops;
mod expiry;
mod group;
mod groups;
mod holdups;
mod impact;
mod inspect;
mod kept;
mod limit;
mod memory;
mod operations;
mod rates;
mod report;
mod retention;
mod services;
mod spill;
mod txn;
mod unused;
mod usage;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use weir_model::{MemoryLevel, Offset, QueueName, Refusal, Time};

pub(crate) use self::admission::{
    LeftOut, admit_messages, backlog_with, check_admission, check_import, has_room_for_dead_letter,
};
pub use self::backlog::{BacklogReport, WARNING_FULLNESS};
pub(crate) use self::backlog::{WARNING_INTERVAL, acknowledge_missed, backlog_report, cap_backlog, miss_messages};
pub(crate) use self::cancel::{CancelPlan, cancel_messages};
use self::cancel_index::CancelIndex;
pub(crate) use self::command::{check_command, run_commands};
pub(crate) use self::dead_letter::{DeadLetterMove, ForwardAttempt, ForwardFailure, NewDeadLetter, SUBSCRIBERS};
pub(crate) use self::dead_letter_index::DeadLetterIndex;
pub(crate) use self::delay::make_due;
pub(crate) use self::events::{Event, EventBudget, EventsCopy};
pub(crate) use self::expected_drops::DropEstimate;
pub(crate) use self::group::Group;
pub(crate) use self::group::member::{Member, MemberNumber, MemberStatus, PollSignal, effective_window};
pub use self::group::remote::{HeldDelivery, LeaseChange, MemberClaim};
pub(crate) use self::group::stream::resolve_start;
pub(crate) use self::groups::{Groups, MemberHandle};
pub use self::holdups::{
    Holdup, NEARLY_FULL, NEGLECT_TIME, SilenceSymptom, SilentConsumer, UnattendedBacklog, is_large_backlog,
};
pub(crate) use self::holdups::{silent_consumers, suspect_backlogs};
pub use self::impact::{CancelImpact, GroupImpact, PurgeImpact};
pub(crate) use self::impact::{deletion_impact, purge_impact, seek_impact};
pub(crate) use self::inspect::{GroupMessageState, member_reports, message_states, pending_reports, queue_report};
pub(crate) use self::kept::DeadLetterResend;
pub use self::memory::MemoryBudget;
pub(crate) use self::operations::{
    become_stream, declare_queue, delete_queue, follow_settings, resume_queue, store_messages, tick_queue,
};
pub use self::rates::RATE_WINDOW;
pub use self::report::{
    ConsumerReport, DeclaredQueue, GroupReport, MemberReport, MessageStatus, MessageTotals, OldestMessage,
    PendingReport, QueueFill, QueueReport, SettingsReport,
};
pub(crate) use self::retention::purge_queue;
pub(crate) use self::services::QueueServices;
use self::txn::QueueRuntime;
pub(crate) use self::txn::{QueueTxn, TxnEffects};
pub(crate) use self::usage::{is_abandoned, note_lost_consumers, note_use, set_unused_timer};
use crate::namespace::Namespace;
use crate::settings::{EffectiveSettings, Settings};
use crate::state::QueueContents;
use crate::storage::{Disk, QueueNumber, StorageResult};

/// The connection that an exclusive queue belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExclusiveOwner(pub u64);

impl ExclusiveOwner {
    /// A client of an earlier engine, which has not come back yet.
    pub(crate) const ABSENT: Self = Self(u64::MAX);
}

/// A queue: the facts that never change, and its state behind one lock.
pub(crate) struct Queue {
    pub key: QueueNumber,
    pub host: Namespace,
    pub name: QueueName,
    /// Whether it holds the messages of a persistent session.
    pub is_backlog: bool,
    /// That session's client id, by which an operator knows the backlog.
    pub client_id: OnceLock<Arc<str>>,
    /// A copy of the ledger's count of what that session has missed, for reading without the lock.
    pub missed: AtomicU64,
    pub is_transient: bool,
    /// On a single node, a transient queue logs nothing and is in no checkpoint.
    pub is_logged: bool,
    /// Set for an exclusive queue. Its client gets a new number from each engine.
    pub owner: Option<Mutex<ExclusiveOwner>>,
    /// The times of the oldest messages that the last report had to read, so that the next need not.
    pub oldest_on_disk: Mutex<BTreeMap<Offset, Time>>,
    /// Built when an operator first looks for dead letters in the queue.
    pub dead_letter_index: Mutex<Option<Box<DeadLetterIndex>>>,
    /// What the queue's messages added to the pressure on checkpoints or spills after the last transaction. It leaves
    /// out shared payloads, which are counted once for all queues.
    pub tail_bytes: AtomicU64,
    /// The memory that a transient queue's backlog took then, shared payloads included. It is 0 if the queue keeps up.
    pub spill_bytes: AtomicU64,
    /// The offset of the next message, as of the last transaction.
    pub next_offset: AtomicU64,
    /// Each publisher's batch for this queue holds a clone until it has been carried out.
    pub open_batches: Arc<()>,
    /// A copy of the ledger's flag, for reading without the lock.
    deleted: AtomicBool,
    /// Whether the ledger has a client's arguments.
    is_declared: AtomicBool,
    state: Mutex<QueueState>,
}

struct QueueState {
    contents: QueueContents,
    groups: Groups,
    effective: EffectiveSettings,
    totals: MessageTotals,
    runtime: QueueRuntime,
}

impl Queue {
    pub(crate) fn new(
        key: QueueNumber,
        contents: QueueContents,
        owner: Option<ExclusiveOwner>,
        settings: &Settings,
        now: Time,
    ) -> Arc<Self> {
        let effective = contents.settings_under(settings);
        let (groups, runtime) = (Groups::of(&contents.ledger, now), QueueRuntime::new(now));
        Arc::new(Self {
            key,
            host: contents.host.clone(),
            name: contents.name.clone(),
            is_backlog: contents.host.as_str() == Namespace::SESSION_QUEUES,
            client_id: OnceLock::new(),
            missed: contents.ledger.gap.missed.into(),
            is_transient: contents.ledger.is_transient,
            is_logged: contents.is_logged,
            owner: owner.map(Mutex::new),
            oldest_on_disk: Mutex::default(),
            dead_letter_index: Mutex::default(),
            tail_bytes: 0.into(),
            spill_bytes: 0.into(),
            next_offset: contents.ledger.next_offset.0.into(),
            open_batches: Arc::default(),
            deleted: false.into(),
            is_declared: contents.ledger.arguments.is_some().into(),
            state: QueueState { contents, groups, effective, totals: MessageTotals::default(), runtime }.into(),
        })
    }

    /// Call it for a queue that has been recovered, before it is in use. This blocks.
    pub(crate) fn index_cancel_ids(&self, disk: &dyn Disk) -> StorageResult<()> {
        let QueueState { contents, runtime, .. } = &mut *self.state.lock();
        runtime.cancel_index = CancelIndex::read(contents, disk)?.map(Box::new);
        Ok(())
    }

    pub(crate) fn name_in_log(&self) -> Cow<'_, str> {
        if self.is_backlog { format!("backlog of {}", self.client_in_log()).into() } else { self.name.as_str().into() }
    }

    /// A backlog's client id, shortened. The backlog of a session that ended in an earlier run has none.
    pub(crate) fn client_in_log(&self) -> &str {
        self.client_id.get().map_or("", |id| &id[..id.floor_char_boundary(128)])
    }

    /// Why this queue takes no more messages, if it is transient and has nowhere to keep them.
    pub(crate) fn lack_of_room(&self, services: &QueueServices, memory: MemoryLevel) -> Option<Refusal> {
        if self.is_logged {
            return None;
        }
        let is_full = services.spill.refuses(self.spill_bytes.load(Ordering::Relaxed));
        let refusal = is_full.then(|| Refusal::QueueFull(self.name.as_str().into()));
        refusal.or(memory.refuse_from(MemoryLevel::Full).err())
    }

    /// Whether it is a dead-letter queue of Weir's own, and not a client's queue that has such a name.
    pub(crate) fn is_own_dead_letter_queue(&self) -> bool {
        self.name.holds_dead_letters() && !self.is_declared.load(Ordering::Relaxed)
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Acquire)
    }
}
