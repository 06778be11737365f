//! What has lately happened to a queue's messages. It is kept in memory, for an operator who asks about one of them.
//!
//! An event covers a whole batch, so a busy queue pays a few bytes for each batch and not for each message.

mod budget;
mod ring;
mod runs;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_model::{EventKind, GroupNumber, Offset, Time};

pub(crate) use self::budget::EventBudget;
use self::ring::EventRing;
use self::runs::{Run, Runs, runs_of};
use super::QueueTxn;
use crate::storage::OffsetSet;

/// A client id can have 64 KiB.
const MAX_WORKER_BYTES: usize = 128;
/// An event about a more scattered set of messages is not recorded.
const MAX_RUNS: usize = 2048;

/// What happened, apart from when and to which messages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Event<'a> {
    pub kind: EventKind,
    pub group: Option<GroupNumber>,
    pub worker: Option<&'a str>,
    pub reason: Option<&'a str>,
    /// The queue and offset of the message that it became, or came from.
    #[serde(borrow)]
    pub other: Option<(&'a str, Offset)>,
}

impl<'a> Event<'a> {
    pub(crate) fn new(kind: EventKind) -> Self {
        Self { kind, group: None, worker: None, reason: None, other: None }
    }

    pub(crate) fn in_group(kind: EventKind, group: GroupNumber) -> Self {
        Self { group: Some(group), ..Self::new(kind) }
    }

    pub(crate) fn by(self, worker: &'a str) -> Self {
        Self { worker: Some(&worker[..worker.floor_char_boundary(MAX_WORKER_BYTES)]), ..self }
    }

    pub(crate) fn because(self, reason: impl Into<Option<&'a str>>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub(crate) fn linked_to(self, queue: &'a str, offset: Offset) -> Self {
        Self { other: Some((queue, offset)), ..self }
    }
}

/// An event as a ring holds it. The serial comes first, so that the ring can read it alone.
#[derive(Serialize, Deserialize)]
struct Entry<'a, R> {
    serial: u64,
    at: Time,
    #[serde(borrow)]
    event: Event<'a>,
    runs: R,
}

/// One queue's events. Routine ones have a ring of their own, so that a busy queue does not push out its failures.
pub(crate) struct EventLog {
    routine: EventRing,
    notable: EventRing,
    last_serial: u64,
}

/// A copy of a queue's events, to search without its lock.
#[derive(Default)]
pub(crate) struct EventsCopy {
    rings: [Vec<u8>; 2],
    /// No event after this one has been forgotten.
    forgotten_through: u64,
}

impl EventLog {
    fn new(budget: &Arc<EventBudget>) -> Self {
        Self { routine: EventRing::new(budget), notable: EventRing::new(budget), last_serial: 0 }
    }

    fn record(&mut self, at: Time, event: Event<'_>, runs: &[Run]) {
        self.last_serial += 1;
        let ring = if event.kind.is_routine() { &mut self.routine } else { &mut self.notable };
        match runs.len() {
            ..=MAX_RUNS => ring.push(self.last_serial, &Entry { serial: self.last_serial, at, event, runs }),
            _ => ring.forgotten_through = self.last_serial,
        }
    }

    /// Gives back memory if other queues have come to need it. Call it in each transaction.
    pub(super) fn follow_budget(&mut self) {
        self.routine.follow_budget();
        self.notable.follow_budget();
    }
}

impl EventsCopy {
    /// The events of one message, oldest first, and whether they are all that it has had.
    pub(crate) fn of_message(&self, offset: Offset) -> (Vec<(Time, Event<'_>)>, bool) {
        let entries = self.rings.iter().flat_map(|bytes| ring::entries(bytes));
        let entries = entries.map(|bytes| postcard::from_bytes::<Entry<'_, Vec<Run>>>(bytes).expect("it was encoded"));
        let mut found = Vec::from_iter(entries.filter(|entry| entry.runs.iter().any(|run| run.contains(offset))));
        found.sort_by_key(|entry| entry.serial);
        let is_start = |it: &Entry<'_, _>| it.event.kind == EventKind::Stored && it.serial > self.forgotten_through;
        let is_complete = found.first().is_some_and(is_start);
        (found.into_iter().map(|entry| (entry.at, entry.event)).collect(), is_complete)
    }
}

impl QueueTxn<'_> {
    pub(crate) fn note(&mut self, event: Event<'_>, offsets: impl IntoIterator<Item = Offset>) {
        self.note_runs(event, || runs_of(offsets));
    }

    pub(super) fn note_range(&mut self, event: Event<'_>, range: Range<Offset>) {
        self.note_runs(event, || Runs::from_iter([Run::from(range)]));
    }

    /// This takes a time in proportion to the set's words, and not to its offsets.
    pub(super) fn note_set(&mut self, event: Event<'_>, offsets: &OffsetSet) {
        self.note_runs(event, || offsets.ranges().take(MAX_RUNS + 1).map(Run::from).collect());
    }

    /// Nobody can ask about a message of a table or of a session's backlog.
    fn note_runs(&mut self, event: Event<'_>, runs: impl FnOnce() -> Runs) {
        if !self.queue.host.is_internal()
            && let runs = runs()
            && !runs.is_empty()
        {
            let log = self.runtime.events.get_or_insert_with(|| EventLog::new(&self.services.event_budget).into());
            log.record(self.now, event, &runs);
        }
    }

    pub(crate) fn copy_events(&self) -> EventsCopy {
        let copy = |EventLog { routine, notable, .. }: &EventLog| EventsCopy {
            rings: [routine, notable].map(|ring| ring.bytes().to_vec()),
            forgotten_through: routine.forgotten_through.max(notable.forgotten_through),
        };
        self.runtime.events.as_deref().map(copy).unwrap_or_default()
    }
}
