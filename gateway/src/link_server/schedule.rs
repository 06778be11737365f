//! Which connections need a turn: those that have been woken, and those whose deadline has come.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::{Wake, Waker};

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use weir_model::Time;

/// The leader's number for a connection of any node.
pub(super) type ConnectionKey = u64;

#[derive(Default)]
pub(super) struct Schedule {
    woken: Arc<WokenConnections>,
    deadlines: BTreeSet<(Time, ConnectionKey)>,
}

#[derive(Default)]
struct WokenConnections {
    keys: Mutex<VecDeque<ConnectionKey>>,
    server: AtomicWaker,
}

/// One connection's place in the schedule.
pub(super) struct ScheduleEntry {
    state: Arc<WakeState>,
    pub waker: Waker,
    deadline: Option<Time>,
}

struct WakeState {
    key: ConnectionKey,
    is_woken: AtomicBool,
    woken: Arc<WokenConnections>,
}

impl Wake for WakeState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, AcqRel) {
            self.woken.keys.lock().push_back(self.key);
            self.woken.server.wake();
        }
    }
}

impl Schedule {
    pub(super) fn entry(&self, key: ConnectionKey) -> ScheduleEntry {
        let state = Arc::new(WakeState { key, is_woken: false.into(), woken: self.woken.clone() });
        ScheduleEntry { waker: state.clone().into(), state, deadline: None }
    }

    /// Those that have been woken, in that order. Each stays woken until its turn [begins](ScheduleEntry::begin_turn).
    pub(super) fn take_woken(&self) -> VecDeque<ConnectionKey> {
        mem::take(&mut self.woken.keys.lock())
    }

    /// Says whether any has been woken. If not, `server` is woken with the next.
    pub(super) fn has_woken(&self, server: &Waker) -> bool {
        self.woken.server.register(server);
        !self.woken.keys.lock().is_empty()
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<ConnectionKey> {
        self.next_deadline().filter(|&deadline| deadline <= now)?;
        self.deadlines.pop_first().map(|(_, key)| key)
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A deadline that moves later stays, since an early turn does no harm.
    pub(super) fn wake_by(&mut self, entry: &mut ScheduleEntry, deadline: Time) {
        if entry.deadline.is_none_or(|set| deadline < set) {
            self.clear(entry);
            self.deadlines.insert((*entry.deadline.insert(deadline), entry.state.key));
        }
    }

    pub(super) fn clear(&mut self, entry: &mut ScheduleEntry) {
        entry.deadline.take().into_iter().for_each(|set| _ = self.deadlines.remove(&(set, entry.state.key)));
    }
}

impl ScheduleEntry {
    /// A wake from now on brings another turn.
    pub(super) fn begin_turn(&self) {
        self.state.is_woken.swap(false, AcqRel);
    }
}
