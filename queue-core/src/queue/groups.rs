//! A queue's groups, and what happens to all of them at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::group::Group;
use super::member::{Bell, Member, MemberKey};
use super::{Terms, Turn};
use crate::delivery::Origin;
use crate::ledger::Ledger;
use crate::record::{Change, Grave, GroupChange, GroupKey};
use crate::subscription::{DEFAULT_GROUP, GroupId};
use crate::{Declared, Filter, Message, Refusal, Subscription};

/// Each publish visits every group, and clients with random ids make one each.
const MAX_GROUPS: usize = 10_000;

/// Has an entry for each group in the ledger.
pub(crate) struct Groups(BTreeMap<GroupKey, Group>);

impl Groups {
    pub(super) fn of(ledger: &Ledger) -> Self {
        Self(ledger.groups.iter().map(|(&key, progress)| (key, Group::new(key, progress))).collect())
    }

    pub(crate) fn get(&mut self, key: GroupKey) -> &mut Group {
        self.0.get_mut(&key).expect("a group with members or condemned messages is never deleted")
    }

    pub(crate) fn store(&mut self, messages: Vec<Message>, from: Option<Grave>, turn: &mut Turn<'_>) {
        turn.store(messages, from);
        self.dispatch(turn);
    }

    pub(crate) fn dispatch(&mut self, turn: &mut Turn<'_>) {
        self.0.values_mut().for_each(|group| group.dispatch(turn));
    }

    pub(crate) fn join(
        &mut self,
        subscription: Subscription<'_>,
        (id, named): (GroupId, bool),
        terms: Terms,
        bell: Arc<Bell>,
        turn: &mut Turn<'_>,
    ) -> Result<(GroupKey, MemberKey), Refusal> {
        let origin =
            Origin { queue: turn.queue.name.clone(), group_id: id.to_string(), plain: subscription.is_plain() };
        let key = match turn.contents.ledger.find(&id) {
            Some(key) => key,
            None => self.create(id, named, turn)?,
        };
        if named && !turn.progress(key).named {
            turn.change_group(key, GroupChange::Name);
        }
        Ok((key, self.get(key).join(Member::new(subscription, origin, terms, bell), turn)))
    }

    fn create(&mut self, id: GroupId, named: bool, turn: &mut Turn<'_>) -> Result<GroupKey, Refusal> {
        if self.0.len() >= MAX_GROUPS {
            return Err(Refusal::TooMany { what: "groups on a queue", limit: MAX_GROUPS });
        }
        let key = turn.contents.ledger.next_group;
        turn.change(Change::CreateGroup { group: key, id, named });
        self.0.entry(key).or_insert(Group::new(key, turn.progress(key))).dispatch(turn);
        Ok(key)
    }

    pub(crate) fn tick(&mut self, turn: &mut Turn<'_>) {
        turn.clear_alarm();
        self.0.retain(|&key, group| {
            let expired = group.expiry(turn).is_some_and(|expiry| expiry <= turn.now);
            if expired {
                let group = turn.progress(key).id.to_string();
                tracing::info!(queue = ?turn.queue.name, ?group, "deleted an unnamed group that had no members");
                turn.change(Change::DeleteGroup { group: key });
            } else {
                group.tick(turn);
            }
            !expired
        });
    }

    /// The queue as AMQP's `queue.declare-ok` describes it, which is by its `default` group.
    pub(crate) fn describe(&mut self, turn: &Turn<'_>) -> Declared {
        let (ledger, lsn) = (&turn.contents.ledger, turn.contents.applied);
        let Some(key) = ledger.find(&GroupId { name: DEFAULT_GROUP.into(), filter: Filter::default() }) else {
            return Declared { messages: ledger.held.len(), consumers: 0, lsn };
        };
        let (group, progress) = (self.get(key), turn.progress(key));
        let messages = progress.owed.len() - (group.leases.len() + progress.condemned.len()) as u64;
        let consumers = group.members.iter().filter(|(_, member)| !member.cancelled).count() as u64;
        Declared { messages, consumers, lsn }
    }
}
