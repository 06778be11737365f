//! Lets idle members take over deliveries that are waiting at a member that has gone silent.
//!
//! Such a member may be hung, or busy with a long job, and in the second case it will run a stolen job too. So an idle
//! member risks one job early, and the rest move only when their leases are nearly over.

use std::time::Duration;

use rustc_hash::FxHashSet;
use weir_model::{EventKind, Offset, Time};

use super::dispatcher::Dispatcher;
use super::members::Members;
use super::offer::UnassignedDelivery;
use crate::queue::{Event, Member, MemberNumber, QueueTxn};

/// While a member is stalled, the group looks for idle ones this many times in each `steal_interval`.
const CHECKS_PER_INTERVAL: u32 = 5;
const SHORTEST_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct WorkStealer {
    /// Pending messages that have been stolen. Each is stolen at most once.
    pub stolen: FxHashSet<Offset>,
    /// The members that were hung at the last tick, and may have more to steal.
    hung: Vec<MemberNumber>,
}

/// When a member's deliveries can be stolen, unless it answers first.
#[derive(Clone, Copy)]
struct Silence {
    stalled_at: Time,
    hung_at: Time,
}

impl Silence {
    /// None for a member that holds only the job it is working on, or that has asked for more time. Also none under a
    /// limit, which a job that runs twice would pass.
    fn of(member: &Member, txn: &QueueTxn<'_>) -> Option<Self> {
        let is_limited = txn.effective.all.has_delivery_limits();
        if !member.settings.stealing || is_limited || member.in_flight.len() < 2 || member.in_flight.has_extension() {
            return None;
        }
        let longest = member.settings.lease.unwrap_or(txn.effective.all.visibility_timeout) / 4 * 3;
        let stalled_at = member.pace.stalls_at(txn.effective.all.steal_interval, longest);
        Some(Self { stalled_at, hung_at: stalled_at.max(member.pace.silent_since() + longest) })
    }
}

/// When the group must next have a tick, to see whether to steal from this member.
pub(super) fn next_check(member: &Member, txn: &QueueTxn<'_>) -> Option<Time> {
    let pause = (txn.effective.all.steal_interval / CHECKS_PER_INTERVAL).max(SHORTEST_CHECK_INTERVAL);
    Silence::of(member, txn).map(|it| if txn.now < it.stalled_at { it.stalled_at } else { txn.now + pause })
}

impl WorkStealer {
    /// Finds the silent members, and lets each idle member that has not yet done so take one delivery from them.
    /// Returns how many changed hands.
    pub(super) fn steal_from_stalled(
        &mut self,
        members: &mut Members,
        dispatcher: &mut Dispatcher,
        txn: &mut QueueTxn<'_>,
    ) -> u64 {
        self.hung.clear();
        let mut count = 0;
        for victim in members.keys() {
            match Silence::of(&members[victim], txn) {
                Some(silence) if silence.hung_at <= txn.now => self.hung.push(victim),
                Some(silence) if silence.stalled_at <= txn.now => {
                    while self.steal_one(victim, false, members, dispatcher, txn) {
                        count += 1;
                    }
                }
                _ => {}
            }
        }
        count + self.steal_from_hung(members, dispatcher, txn)
    }

    /// Lets each idle member take one delivery from a hung member. It follows every dispatch, so that a member takes
    /// the next as soon as it is idle again.
    pub(super) fn steal_from_hung(
        &mut self,
        members: &mut Members,
        dispatcher: &mut Dispatcher,
        txn: &mut QueueTxn<'_>,
    ) -> u64 {
        let mut count = 0;
        while let Some(&victim) = self.hung.last() {
            let silence = members.get(victim).and_then(|member| Silence::of(member, txn));
            let has_more = silence.is_some_and(|silence| silence.hung_at <= txn.now)
                && self.candidate(&members[victim], dispatcher).is_some();
            if !has_more {
                self.hung.pop();
            } else if self.steal_one(victim, true, members, dispatcher, txn) {
                count += 1;
            } else {
                break;
            }
        }
        count
    }

    /// Call it after a dispatch, when a member that is idle has nothing else to get.
    fn steal_one(
        &mut self,
        victim: MemberNumber,
        is_hung: bool,
        members: &mut Members,
        dispatcher: &mut Dispatcher,
        txn: &mut QueueTxn<'_>,
    ) -> bool {
        let may_steal = |member: &Member| {
            member.settings.stealing
                && member.is_idle()
                && member.overdue_since.is_none()
                && (is_hung || !member.has_risked_a_duplicate)
        };
        if dispatcher.paused || dispatcher.loading || !members.with_room().any(|(_, member)| may_steal(member)) {
            return false;
        }
        let Some(offset) = self.candidate(&members[victim], dispatcher) else { return false };
        // The lease moves only if the thief can have the message now. One on disk is read for the next check.
        let Ok(offer) = UnassignedDelivery::new(offset, dispatcher.classic_key(), true, txn) else { return false };
        let Some(thief) = members.pick(None, |member| may_steal(member) && offer.fits(member)) else { return false };
        let stolen = dispatcher.classic_key().map(|key| Event::in_group(EventKind::Stolen, key));
        stolen.into_iter().for_each(|stolen| txn.note(stolen.by(&members[victim].client), [offset]));
        members.end_stolen_lease(offset, txn);
        self.stolen.insert(offset);
        members[thief].has_risked_a_duplicate = !is_hung;
        if members[victim].suspect.is_some_and(|suspect| suspect.offset == offset) {
            members[thief].suspect = Some(offer.ack_token());
        }
        dispatcher.assign(offer, thief, members, txn);
        true
    }

    /// The delivery that the member would get to last, of those that may move.
    fn candidate(&self, victim: &Member, dispatcher: &Dispatcher) -> Option<Offset> {
        victim.in_flight.waiting().find(|offset| !self.stolen.contains(offset) && !dispatcher.keys.is_head(*offset))
    }
}
