//! Lets an operator inspect, create, pause, seek and delete groups.

use weir_model::{GroupId, GroupNumber, Mode, Offset, Refusal, StartPosition, Time};

use super::{AdminError, AdminResult, QueueAdmin};
use crate::queue::{
    GroupImpact, Groups, MemberReport, PendingReport, QueueTxn, deletion_impact, member_reports, pending_reports,
    seek_impact,
};
use crate::storage::Lsn;

/// A group to make ahead of its consumers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct NewGroup<'a> {
    pub name: &'a str,
    pub filter: Option<&'a str>,
    /// The queue's type if unset.
    pub mode: Option<Mode>,
    /// If unset, it starts with everything held.
    pub start: Option<StartPosition>,
}

impl QueueAdmin {
    /// Returns the group's id. This blocks if it starts at a time.
    pub fn create_group(&self, new: NewGroup<'_>, now: Time) -> AdminResult<(String, Lsn)> {
        let id = GroupId::parse(new.name, new.filter)?;
        let start = new.start.map(|start| self.locate_for_group(start, now)).transpose()?;
        let _with_its_start = self.engine.services.log.hold();
        self.txn(now, |groups, txn| {
            let group = groups.create(id.clone(), new.mode, txn)?;
            match start {
                Some(start) => _ = group.seek(start, false, txn),
                None => group.dispatch(txn),
            }
            Ok((id.to_string(), txn.contents.applied))
        })
    }

    /// Fails while the group has members. A classic queue drops the messages that only this group had yet to settle.
    pub fn delete_group(&self, id: &str, now: Time) -> AdminResult<Lsn> {
        self.with_group(id, now, |groups, key, txn| groups.delete_group(key, txn).map(|()| txn.contents.applied))?
            .map_err(AdminError::Refused)
    }

    /// A paused group gets no deliveries, also after a restart. Those that are out can still be settled.
    pub fn pause_group(&self, id: &str, paused: bool, now: Time) -> AdminResult<Lsn> {
        self.with_group(id, now, |groups, key, txn| groups[key].pause(paused, txn))
    }

    /// The group goes on with every held message from `to`, and is done with those before. This blocks if `to` is a
    /// time.
    pub fn seek_group(&self, id: &str, to: StartPosition, now: Time) -> AdminResult<Lsn> {
        let to = self.locate_for_group(to, now)?;
        self.with_group(id, now, |groups, key, txn| groups[key].seek(to, true, txn))
    }

    /// The group's members, in the order in which they joined.
    pub fn members(&self, id: &str, now: Time) -> AdminResult<Vec<MemberReport>> {
        self.with_group(id, now, |groups, key, _| member_reports(&groups[key]))
    }

    /// The first `limit` pending deliveries from the offset `from` on, and how many there are in all.
    pub fn pending(&self, id: &str, from: Offset, limit: usize, now: Time) -> AdminResult<(Vec<PendingReport>, u64)> {
        self.with_group(id, now, |groups, key, txn| {
            (pending_reports(&groups[key], from, limit, txn), groups[key].members.pending_count())
        })
    }

    /// Where a seek to `to` would put the group, and what it would do. This blocks if `to` is a time.
    pub fn seek_impact(&self, id: &str, to: StartPosition, now: Time) -> AdminResult<(Offset, GroupImpact)> {
        let to = self.locate_for_group(to, now)?;
        self.with_group(id, now, |groups, key, txn| (to, seek_impact(groups, key, to, txn)))
    }

    pub fn group_deletion_impact(&self, id: &str, now: Time) -> AdminResult<GroupImpact> {
        self.with_group(id, now, |groups, key, txn| deletion_impact(groups, key, txn))
    }

    /// An offset beyond the end is most likely a Unix time, and would make the group skip everything.
    fn locate_for_group(&self, position: StartPosition, now: Time) -> AdminResult<Offset> {
        match (position, self.locate(position, now)?) {
            (StartPosition::Offset(asked), end) if asked > end => {
                Err(AdminError::Refused(Refusal::BadCommand(format!(
                    "the queue has only reached the offset {end}, not {asked}; write a Unix time as timestamp=<ms>"
                ))))
            }
            (_, offset) => Ok(offset),
        }
    }

    fn with_group<T>(
        &self,
        id: &str,
        now: Time,
        act: impl FnOnce(&mut Groups, GroupNumber, &mut QueueTxn<'_>) -> T,
    ) -> AdminResult<T> {
        self.txn(now, |groups, txn| {
            let key = txn.contents.ledger.find_shown(id).ok_or_else(|| AdminError::NoSuchGroup(id.into()))?;
            Ok(act(groups, key, txn))
        })
    }
}
