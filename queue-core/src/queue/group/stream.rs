//! Stream mode: a group that is a cursor over the queue, and removes nothing.

use weir_model::{GroupNumber, Offset, StartPosition, Time};

use super::dispatcher::Dispatcher;
use super::in_flight::InFlight;
use super::members::Members;
use super::redeliveries::Redeliveries;
use crate::clock::Clock;
use crate::queue::txn::NotLoaded;
use crate::queue::{Member, MemberNumber, QueueTxn};
use crate::state::{GroupChange, Ledger};
use crate::storage::OffsetSet;

/// The offset that `start` stands for, or else the time to search for.
pub(crate) fn resolve_start(start: StartPosition, ledger: &Ledger, clock: &Clock, now: Time) -> Result<Offset, Time> {
    match start {
        StartPosition::First => Ok(Offset(0)),
        StartPosition::Last => Ok(ledger.held.last().unwrap_or(ledger.next_offset)),
        StartPosition::Next => Ok(ledger.next_offset),
        StartPosition::Offset(offset) => Ok(offset.min(ledger.next_offset)),
        StartPosition::Time(system) => Err(clock.first_time(system)),
        StartPosition::Age(age) => Err(now.before(age)),
    }
}

/// Places a stream group's cursor, and commits how far its members have acknowledged.
#[derive(Default)]
pub(crate) struct StreamPosition {
    key: GroupNumber,
    /// A private cursor is not in the ledger, and ends with its one member.
    pub private: bool,
    /// A time to seek to, until the block that holds it has been read.
    pub seeking: Option<Time>,
    /// Whether a seek has yet to be committed.
    has_moved: bool,
    pub next_commit: Option<Time>,
}

impl StreamPosition {
    pub(crate) fn new(key: GroupNumber, private: bool) -> Self {
        Self { key, private, ..Self::default() }
    }

    /// Places the cursor for a member that is about to join. Only a lone member may move it.
    pub(crate) fn position_for(
        &mut self,
        members: &mut Members,
        dispatcher: &mut Dispatcher,
        start: Option<StartPosition>,
        client: &str,
        txn: &mut QueueTxn<'_>,
    ) {
        if members.values().any(|member| !member.cancelled) {
            if start.is_some() {
                let (queue, group) = (&txn.queue.name, txn.progress(self.key).id.to_string());
                tracing::info!(?client, ?queue, ?group, "stream-offset is ignored, as the group has other members");
            }
            return;
        }
        // A cancelled member may still acknowledge, so the cursor stays where it is for its successor.
        if start.is_none() && !members.is_empty() {
            return;
        }
        members.iter_mut().for_each(|cancelled| cancelled.in_flight = InFlight::default());
        let ledger = &txn.contents.ledger;
        let committed = ledger.groups.get(&self.key).map_or(Offset(0), |progress| progress.committed);
        let resolved = start.map_or(Ok(committed), |start| resolve_start(start, ledger, &txn.services.clock, txn.now));
        let (cursor, seeking) = (resolved.unwrap_or(committed), resolved.err());
        (dispatcher.cursor, dispatcher.retries, dispatcher.oversized) =
            (cursor, Redeliveries::default(), OffsetSet::default());
        dispatcher.already_read = OffsetSet::default();
        (self.seeking, self.has_moved) = (seeking, start.is_some());
    }

    /// Finishes a seek, and schedules the next automatic commit.
    pub(super) fn prepare_to_read(
        &mut self,
        members: &Members,
        dispatcher: &mut Dispatcher,
        txn: &mut QueueTxn<'_>,
    ) -> Result<(), NotLoaded> {
        if !self.private && !members.is_empty() {
            txn.tick_by(*self.next_commit.get_or_insert(txn.now + txn.effective.all.auto_commit_interval));
        }
        if let Some(time) = self.seeking {
            dispatcher.cursor = txn.first_at(time)?;
            self.seeking = None;
        }
        // Commit the seek now. Otherwise a crash would return the group to its old position, and skip what it is about
        // to read.
        if std::mem::take(&mut self.has_moved) {
            self.auto_commit(members, dispatcher, txn);
        }
        Ok(())
    }

    /// A member is leaving. The cursor goes back to the first delivery that it did not acknowledge.
    pub(super) fn rewind_for(
        &mut self,
        members: &mut Members,
        dispatcher: &mut Dispatcher,
        key: MemberNumber,
        txn: &mut QueueTxn<'_>,
    ) {
        members[key].in_flight.offsets().for_each(|offset| _ = dispatcher.already_read.remove(offset));
        if let Some(first) = members[key].in_flight.offsets().min().filter(|&first| first < dispatcher.cursor) {
            for member in members.keys() {
                dispatcher.empty_outbox(members, member);
            }
            (dispatcher.cursor, dispatcher.already_read) = (first, OffsetSet::default());
            dispatcher.retries.retain(|offset| offset < first);
        }
        self.auto_commit(members, dispatcher, txn);
    }

    pub(super) fn commit_if_due(&mut self, members: &Members, dispatcher: &Dispatcher, txn: &mut QueueTxn<'_>) {
        if self.next_commit.take_if(|due| *due <= txn.now).is_some() {
            self.auto_commit(members, dispatcher, txn);
        }
    }

    fn auto_commit(&mut self, members: &Members, dispatcher: &Dispatcher, txn: &mut QueueTxn<'_>) {
        let acknowledged = self.acknowledged_below(members, dispatcher, txn);
        if let Some(position) = acknowledged.filter(|&it| it != txn.progress(self.key).committed) {
            txn.change_group(self.key, GroupChange::Commit(position));
        }
    }

    /// The position below which all is acknowledged, if there are members and none commits by hand.
    pub(super) fn acknowledged_below(
        &self,
        members: &Members,
        dispatcher: &Dispatcher,
        txn: &QueueTxn<'_>,
    ) -> Option<Offset> {
        let commits_by_hand = members.values().any(|member| !member.settings.auto_commit);
        if self.private || members.is_empty() || commits_by_hand {
            None
        } else {
            self.read_below(members, dispatcher, txn)
        }
    }

    /// The position below which all has been delivered and acknowledged. None while it seeks a time.
    pub(super) fn read_below(&self, members: &Members, dispatcher: &Dispatcher, txn: &QueueTxn<'_>) -> Option<Offset> {
        if self.seeking.is_some() {
            return None;
        }
        let outstanding = members.values().flat_map(Member::outstanding);
        let oversized = dispatcher.oversized.iter().find(|&offset| txn.contents.ledger.held.contains(offset));
        let waiting = dispatcher.retries.lowest().into_iter().chain(oversized);
        Some(outstanding.chain(waiting).fold(dispatcher.position(&txn.contents.ledger), Offset::min))
    }
}
