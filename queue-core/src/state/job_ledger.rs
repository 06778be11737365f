//! What a ledger knows of fairness keys, cancel ids, and jobs that were cancelled or made due.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_model::{CancelCommand, GroupNumber, MessageTags, Offset, Time};

use super::{Ledger, RateBuckets};
use crate::storage::OffsetSet;

/// A queue remembers this many of the messages that were last cancelled, and as many cancels that had a `dedup-id`.
pub(crate) const REMEMBERED_CANCELS: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobLedger {
    /// No message from here on has a fairness key.
    pub keyed_below: Offset,
    /// No message from here on has a cancel id.
    pub cancellable_below: Offset,
    /// Oldest first.
    pub cancelled: VecDeque<CancelledMessage>,
    /// The cancels that had a `dedup-id`, oldest first.
    pub past_cancels: VecDeque<PastCancel>,
    /// The last of those for each command.
    #[serde(skip)]
    last_cancels: HashMap<CancelCommand, (Time, CancelCounts)>,
    /// The held messages whose publisher's delay an operator has ended.
    pub made_due: OffsetSet,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CancelledMessage {
    pub offset: Offset,
    /// Set if the cancel was too late, and took the message from this group all the same.
    pub only_in: Option<GroupNumber>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PastCancel {
    pub command: CancelCommand,
    pub at: Time,
    pub counts: CancelCounts,
}

/// How many messages a cancel has found that no group had started, that one had had, and that one was working on.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CancelCounts {
    pub in_time: u64,
    pub started: u64,
    pub running: u64,
}

impl JobLedger {
    pub(super) fn note_cancelled(&mut self, messages: &[CancelledMessage]) {
        self.cancelled.extend(messages);
        self.cancelled.drain(..self.cancelled.len().saturating_sub(REMEMBERED_CANCELS));
    }

    pub(super) fn note_cancel(&mut self, cancel: PastCancel) {
        if self.past_cancels.len() >= REMEMBERED_CANCELS
            && let Some(oldest) = self.past_cancels.pop_front()
            && self.last_cancels.get(&oldest.command).is_some_and(|&(at, _)| at == oldest.at)
        {
            self.last_cancels.remove(&oldest.command);
        }
        self.last_cancels.insert(cancel.command, (cancel.at, cancel.counts));
        self.past_cancels.push_back(cancel);
    }
}

impl Ledger {
    pub(crate) fn keyed_below(&self) -> Offset {
        self.jobs.as_ref().map_or(Offset(0), |jobs| jobs.keyed_below)
    }

    pub(crate) fn cancellable_below(&self) -> Offset {
        self.jobs.as_ref().map_or(Offset(0), |jobs| jobs.cancellable_below)
    }

    /// Whether it was cancelled in time, or else in `group`.
    pub(crate) fn was_cancelled(&self, offset: Offset, group: Option<GroupNumber>) -> bool {
        let mut cancelled = self.jobs.iter().flat_map(|jobs| &jobs.cancelled);
        cancelled.any(|it| it.offset == offset && (it.only_in.is_none() || it.only_in == group))
    }

    /// What the same command has found, if it has a `dedup-id` and was carried out after `since`.
    pub(crate) fn counts_of_past(&self, command: CancelCommand, since: Time) -> Option<CancelCounts> {
        let jobs = command.dedup_id.and(self.jobs.as_ref())?;
        jobs.last_cancels.get(&command).filter(|&&(at, _)| at > since).map(|&(_, counts)| counts)
    }

    pub(crate) fn was_made_due(&self, offset: Offset) -> bool {
        self.jobs.as_ref().is_some_and(|jobs| jobs.made_due.contains(offset))
    }

    pub(super) fn note_tags(&mut self, offset: Offset, tags: MessageTags) {
        if tags.fairness_key.is_some() {
            self.jobs.get_or_insert_default().keyed_below = self.keyed_below().max(offset.next());
        }
        if tags.cancel_id.is_some() {
            self.jobs.get_or_insert_default().cancellable_below = self.cancellable_below().max(offset.next());
        }
    }

    /// Ends a message's delay, and its backoff in every group.
    pub(super) fn make_due(&mut self, offset: Offset) {
        self.delayed.remove(offset);
        self.jobs.get_or_insert_default().made_due.insert(offset);
        let attempts = self.groups.values_mut().filter_map(|progress| progress.pending.get_mut(&offset));
        attempts.for_each(|attempts| attempts.not_before = Time::default());
    }
}

/// What a checkpoint stores of one queue's jobs after the ledgers, since a ledger's stored layout is fixed.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredJobState {
    jobs: Option<Box<JobLedger>>,
    rates: BTreeMap<GroupNumber, Box<RateBuckets>>,
    handed_back: BTreeMap<GroupNumber, BTreeSet<Offset>>,
    dedup_offsets: Vec<Offset>,
}

impl StoredJobState {
    /// None if the queue has nothing to store.
    pub(super) fn of(ledger: &Ledger) -> Option<Self> {
        let rates = ledger.groups.iter().filter_map(|(&key, progress)| Some((key, progress.rates.clone()?)));
        let (rates, dedup_offsets) = (BTreeMap::from_iter(rates), ledger.recent_ids.offsets());
        let handed_back = ledger.groups.iter().filter(|(_, progress)| !progress.handed_back.is_empty());
        let handed_back = BTreeMap::from_iter(handed_back.map(|(&key, progress)| (key, progress.handed_back.clone())));
        let is_any = ledger.jobs.is_some() || !rates.is_empty() || !handed_back.is_empty() || !dedup_offsets.is_empty();
        is_any.then(|| Self { jobs: ledger.jobs.clone(), rates, handed_back, dedup_offsets })
    }

    pub(super) fn restore(mut self, ledger: &mut Ledger) {
        if let Some(jobs) = &mut self.jobs {
            jobs.last_cancels = jobs.past_cancels.iter().map(|past| (past.command, (past.at, past.counts))).collect();
        }
        ledger.jobs = self.jobs;
        for (key, progress) in &mut ledger.groups {
            progress.rates = self.rates.remove(key);
            progress.handed_back = self.handed_back.remove(key).unwrap_or_default();
        }
        ledger.recent_ids.restore_offsets(self.dedup_offsets);
    }
}
