//! The groups of one queue: creating and deleting them, and members joining and leaving.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use weir_model::{
    AckToken, DEFAULT_GROUP, DeliveryOrigin, EventKind, Filter, GroupId, GroupNumber, JoinRequest, LeaveReason, Mode,
    Offset, Outcome, QuotedText, Refusal, StartPosition, Time,
};

use super::group::settings::MemberSettings;
use super::{
    DeclaredQueue, Event, Group, Member, MemberClaim, MemberNumber, MessageTotals, PollSignal, QueueTxn, note_use,
};
use crate::state::{FilterIndex, GroupChange, Ledger, QueueChange};
use crate::storage::OffsetSet;

/// Has an entry for each group in the ledger, and for each private cursor.
pub(crate) struct Groups {
    /// Boxed, since a node of the tree has room for eleven and most queues have one.
    all: BTreeMap<GroupNumber, Box<Group>>,
    filters: FilterIndex,
    /// The keys of private cursors count down from the maximum, which the ledger's keys never reach.
    last_private: GroupNumber,
}

/// Identifies a member within its queue.
pub(crate) struct MemberHandle {
    pub group: GroupNumber,
    pub member: MemberNumber,
    pub settings: MemberSettings,
    /// Where its stream group was when it joined, unless that was still seeking a time.
    pub start: Option<Offset>,
    pub notifier: Arc<PollSignal>,
    pub origin: Arc<DeliveryOrigin>,
}

impl Groups {
    pub(crate) fn of(ledger: &Ledger, now: Time) -> Self {
        let all = ledger.groups.iter().map(|(&key, progress)| (key, Box::new(Group::of(key, progress, ledger))));
        let mut all = BTreeMap::from_iter(all);
        all.values_mut().for_each(|group| group.last_attended = now);
        let mut filters = FilterIndex::default();
        ledger.groups.iter().for_each(|(&key, progress)| filters.insert(&progress.id.filter, key));
        Self { all, filters, last_private: GroupNumber(u64::MAX) }
    }

    /// The queue's `own` totals, with those of its groups.
    pub(crate) fn totals_with(&self, mut own: MessageTotals) -> MessageTotals {
        self.iter().for_each(|group| own += group.totals);
        own
    }

    /// A group that has members is missing only if its queue has been deleted.
    pub(crate) fn get(&mut self, key: GroupNumber) -> Option<&mut Group> {
        self.all.get_mut(&key).map(Box::as_mut)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.all.values().map(Box::as_ref)
    }

    pub(crate) fn dispatch(&mut self, txn: &mut QueueTxn<'_>) {
        self.iter_mut().for_each(|group| group.dispatch(txn));
    }

    /// Dispatches in the groups that are to get any of the messages just stored, which are those from `first` on.
    pub(super) fn dispatch_stored(&mut self, first: Offset, txn: &mut QueueTxn<'_>) {
        if !self.filters.has_filters() {
            return self.dispatch(txn);
        }
        let (mut first_matches, mut offset) = (BTreeMap::new(), first);
        while let Some(stored) = txn.contents.store.get(offset) {
            let mut matched = |key| {
                first_matches.entry(key).or_insert(offset);
                self.all
                    .get_mut(&key)
                    .and_then(|group| group.matches.as_mut())
                    .into_iter()
                    .for_each(|it| it.add(offset));
            };
            stored.message.only_for().into_iter().for_each(&mut matched);
            self.filters.each_match(stored.message.key(), matched);
            offset = offset.next();
        }
        for (key, offset) in first_matches {
            if let Some(group) = self.get(key) {
                group.dispatcher.note_match(offset);
                group.dispatch(txn);
            }
        }
        // The other stream groups commit what they have passed over at a tick.
        txn.tick_by(txn.now + txn.effective.all.auto_commit_interval);
    }

    /// The first message that some stream group's filter has yet to examine.
    pub(crate) fn first_unexamined(&self) -> Option<Offset> {
        self.iter().filter_map(|group| group.matches.as_ref()?.unexamined.first()).min()
    }

    /// Runs the stream groups' filters over the routing keys of all held messages in `range`.
    pub(crate) fn examine<'a>(&mut self, range: Range<Offset>, keys: impl Iterator<Item = (Offset, &'a str)>) {
        let (mut matching, none) = (BTreeMap::<_, OffsetSet>::new(), OffsetSet::default());
        for (offset, key) in keys {
            self.filters.each_match(key, |group| matching.entry(group).or_default().insert(offset));
        }
        for (key, group) in &mut self.all {
            group.matches.iter_mut().for_each(|it| it.examine(range.clone(), matching.get(key).unwrap_or(&none)));
        }
    }

    /// Removes every group, and wakes their members.
    pub(super) fn clear(&mut self, txn: &mut QueueTxn<'_>) {
        let groups = std::mem::take(&mut self.all);
        self.filters = FilterIndex::default();
        groups.values().flat_map(|group| group.members.values()).for_each(|member| member.notify(txn));
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.all.values_mut().map(Box::as_mut)
    }

    pub(crate) fn join(
        &mut self,
        subscription: JoinRequest<'_>,
        (id, named): (GroupId, bool),
        claim: Option<&MemberClaim>,
        txn: &mut QueueTxn<'_>,
    ) -> Result<MemberHandle, Refusal> {
        let watches = subscription.only_watches(txn.contents.ledger.mode);
        let asked = if watches { Some(Mode::Stream) } else { subscription.options.mode() };
        let plain = subscription.is_plain();
        let group_id = id.to_string();
        if subscription.fetches && txn.contents.ledger.mode == Mode::Stream {
            return Err(Refusal::Unsupported("fetching from a stream"));
        }
        // What the filter passes over must not be settled for other members.
        let reads_alone = asked.unwrap_or(txn.contents.ledger.mode) == Mode::Stream && *id.name == *DEFAULT_GROUP;
        if subscription.options.stream_filter.is_some() && !reads_alone {
            return Err(Refusal::Conflict("x-stream-filter needs a stream, and no consumer group".into()));
        }
        let group = self.find_or_create(id, named, asked, txn)?;
        let mode = if group.stream.is_some() { Mode::Stream } else { Mode::Classic };
        if claim.is_none() {
            group.admit(&subscription, txn)?;
        }
        if let Some(stream) = group.stream.as_mut().filter(|_| claim.is_none_or(|it| it.read_below.is_none())) {
            let start = subscription.options.start.or(plain.then_some(StartPosition::Next));
            stream.position_for(&mut group.members, &mut group.dispatcher, start, subscription.client, txn);
        }
        let quorum = txn.contents.ledger.arguments.as_ref().is_some_and(|it| it.quorum);
        let origin = DeliveryOrigin { queue: txn.queue.name.clone(), group_id, plain, mode, quorum };
        let settings = MemberSettings::new(&subscription, mode, txn);
        let start = group.stream.as_ref().filter(|stream| stream.seeking.is_none()).map(|_| group.dispatcher.cursor);
        let member = group.join(Member::new(subscription, origin, settings), txn);
        claim.into_iter().for_each(|claim| group.grant(member, claim, txn));
        group.dispatch(txn);
        txn.runtime.had_consumer |= settings.is_consumer();
        let Member { notifier, origin, .. } = &group.members[member];
        Ok(MemberHandle {
            group: group.key,
            member,
            settings,
            start,
            notifier: notifier.clone(),
            origin: origin.clone(),
        })
    }

    pub(super) fn find_or_create(
        &mut self,
        id: GroupId,
        named: bool,
        asked: Option<Mode>,
        txn: &mut QueueTxn<'_>,
    ) -> Result<&mut Group, Refusal> {
        let ledger = &txn.contents.ledger;
        if ledger.deleted {
            return Err(Refusal::NoSuchQueue(txn.queue.name.as_str().into()));
        }
        let mode = asked.unwrap_or(ledger.mode);
        let private = mode == Mode::Stream && *id.name == *DEFAULT_GROUP;
        if let Some(key) = ledger.find(&id).filter(|_| !private) {
            let progress = txn.progress(key);
            if asked.is_some_and(|asked| asked != progress.mode) {
                let mode = progress.mode;
                return Err(Refusal::Conflict(format!("the group was created in {mode} mode, and keeps it")));
            }
            if named && !progress.named {
                txn.change_group(key, GroupChange::Name);
            }
            return Ok(&mut self[key]);
        }
        txn.services.check_room("groups on a queue", self.all.len(), txn.services.limits.groups, txn.now)?;
        let filter = id.filter.clone();
        let group = if private {
            self.last_private.0 -= 1;
            Group::new(self.last_private, Some(id.filter), true)
        } else {
            let key = ledger.next_group;
            txn.change(QueueChange::CreateGroup { group: key, id, named, mode });
            if !named && mode == Mode::Classic && !txn.queue.is_backlog {
                txn.change_group(key, GroupChange::LacksWorkers(true));
            }
            Group::of(key, txn.progress(key), &txn.contents.ledger)
        };
        self.filters.insert(&filter, group.key);
        Ok(self.all.entry(group.key).or_insert(group.into()))
    }

    pub(crate) fn create(
        &mut self,
        id: GroupId,
        mode: Option<Mode>,
        txn: &mut QueueTxn<'_>,
    ) -> Result<&mut Group, Refusal> {
        if txn.contents.ledger.find(&id).is_some() {
            return Err(Refusal::Conflict(format!("the group {} exists", QuotedText::from(id.to_string().as_str()))));
        }
        if mode.unwrap_or(txn.contents.ledger.mode) == Mode::Stream && *id.name == *DEFAULT_GROUP {
            return Err(Refusal::Conflict("in stream mode, consumers of the group default get private cursors".into()));
        }
        self.find_or_create(id, true, mode, txn)
    }

    pub(crate) fn delete_group(&mut self, key: GroupNumber, txn: &mut QueueTxn<'_>) -> Result<(), Refusal> {
        let progress = txn.progress(key);
        let id = progress.id.to_string();
        let refuse = |state| Err(Refusal::Conflict(format!("the group {} {state}", QuotedText::from(id.as_str()))));
        if !self[key].members.is_empty() {
            return refuse("has members");
        }
        if !progress.dead.is_empty() {
            return refuse("is still moving a dead letter");
        }
        tracing::info!(queue = ?txn.queue.name, group = ?id, "deleted a group");
        self.end(key, "group-deleted", txn);
        Ok(())
    }

    /// Takes held messages from every group and from the queue, and returns how many they were. `why` goes into their
    /// stories.
    pub(crate) fn remove<'a>(
        &mut self,
        dropped: OffsetSet,
        why: impl Into<Option<Event<'a>>>,
        txn: &mut QueueTxn<'_>,
    ) -> u64 {
        let count = dropped.len();
        if count > 0 {
            let owing = Vec::from_iter(txn.contents.ledger.owing().map(|(&key, _)| key));
            why.into().into_iter().for_each(|why| note_removal(why, &dropped, &owing, txn));
            owing.iter().for_each(|&key| self[key].forget(&dropped, txn));
            txn.change(QueueChange::Drop(dropped));
            // Members may have room again, and keys may be free.
            owing.iter().for_each(|&key| self[key].dispatch(txn));
        }
        count
    }

    /// Removes a member after applying its last outcomes. A private cursor ends with its member.
    pub(crate) fn leave(
        &mut self,
        handle: &MemberHandle,
        answers: impl ExactSizeIterator<Item = (AckToken, Outcome)>,
        leave_reason: LeaveReason,
        txn: &mut QueueTxn<'_>,
    ) {
        let Some(group) = self.get(handle.group) else { return };
        let member = &group.members[handle.member];
        let is_use = member.is_consuming() && !member.stops_with_broker(leave_reason);
        group.answer(handle.member, answers, txn);
        group.leave(handle.member, leave_reason, txn);
        group.last_attended = txn.now;
        group.dispatch(txn);
        if group.is_private() {
            self.end(handle.group, "group-deleted", txn);
        }
        if is_use {
            note_use(self, txn);
        }
    }

    /// Ends a group that has no members. The messages that only it still owed are dropped for `reason`.
    pub(crate) fn end(&mut self, key: GroupNumber, reason: &'static str, txn: &mut QueueTxn<'_>) {
        let Some(group) = self.all.remove(&key) else { return };
        let filter = group.dispatcher.stream_filter.as_ref().unwrap_or_else(|| &txn.progress(key).id.filter);
        self.filters.remove(filter, key);
        *txn.totals += group.totals;
        if !group.is_private() {
            let owed = txn.progress(key).owed.clone();
            txn.note_set(Event::in_group(EventKind::Skipped, key).because(reason), &owed);
            txn.change_and_count(QueueChange::DeleteGroup { group: key }, reason);
        }
    }

    /// The messages that are leased to a member of a classic group, or in one's outbox.
    pub(super) fn in_flight(&self, txn: &QueueTxn<'_>) -> OffsetSet {
        let owing = txn.contents.ledger.owing().filter_map(|(key, _)| self.all.get(key));
        let members = owing.flat_map(|group| group.members.values());
        members.flat_map(Member::outstanding).collect()
    }

    /// The same, and those that a group has given up on and that have yet to move. The queue must not make a second
    /// dead letter of these, or drop the first.
    pub(super) fn in_flight_or_dead(&self, txn: &QueueTxn<'_>) -> OffsetSet {
        let mut all = self.in_flight(txn);
        txn.contents
            .ledger
            .owing()
            .flat_map(|(_, progress)| progress.dead.keys())
            .for_each(|&offset| all.insert(offset));
        all
    }

    /// How many messages are held and not in flight.
    pub(crate) fn waiting(&self, txn: &QueueTxn<'_>) -> u64 {
        txn.contents.ledger.held.len() - self.in_flight(txn).len()
    }

    pub(crate) fn has_members(&self) -> bool {
        self.all.values().any(|group| group.members.values().any(Member::is_consuming))
    }

    /// The queue as AMQP's `queue.declare-ok` describes it, which is by its `default` group and private cursors.
    pub(crate) fn describe(&self, txn: &QueueTxn<'_>) -> DeclaredQueue {
        let ledger = &txn.contents.ledger;
        let default = ledger.find(&GroupId { name: DEFAULT_GROUP.into(), filter: Filter::default() });
        let messages = default.map_or(ledger.held.len() - ledger.delayed.len() - ledger.kept.len(), |key| {
            let progress = txn.progress(key);
            let delayed = ledger.delayed.shared_with(&progress.owed).len();
            progress.owed.len() - delayed - (self.all[&key].members.leases.len() + progress.dead.len()) as u64
        });
        let counted = self.all.values().filter(|group| Some(group.key) == default || group.is_private());
        let consumers = counted.map(|group| group.members.active_members()).sum();
        DeclaredQueue { messages, consumers, lsn: txn.contents.applied }
    }
}

/// Notes the event in each group that loses a message by it, since another group may have settled that message.
fn note_removal(why: Event<'_>, dropped: &OffsetSet, owing: &[GroupNumber], txn: &mut QueueTxn<'_>) {
    let mut unowed = dropped.clone();
    for &key in owing {
        let lost = dropped.shared_with(&txn.progress(key).owed);
        txn.note_set(Event { group: Some(key), ..why }, &lost);
        unowed.subtract(&lost);
    }
    txn.note_set(why, &unowed);
}

impl Index<GroupNumber> for Groups {
    type Output = Group;

    fn index(&self, key: GroupNumber) -> &Group {
        &self.all[&key]
    }
}

impl IndexMut<GroupNumber> for Groups {
    fn index_mut(&mut self, key: GroupNumber) -> &mut Group {
        self.all.get_mut(&key).expect("every group in the ledger is here")
    }
}
