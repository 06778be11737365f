//! Idle members take over what is waiting in a busy member's line.

use super::Turn;
use super::group::Group;
use super::member::{Member, MemberKey};
use crate::Offset;

impl Group {
    pub(super) fn steal_if_due(&mut self, turn: &mut Turn<'_>) {
        if self.next_steal.is_none_or(|due| turn.now < due) {
            return;
        }
        for thief in self.members.keys() {
            let member = &self.members[thief];
            if !self.paused && member.terms.stealing && member.holds_nothing() && member.room() > 0 {
                if self.loading || !matches!(self.next_ready(turn), Ok(None)) {
                    break;
                }
                let loot = self.loot(self.members[thief].room(), turn);
                if loot.is_empty() {
                    break;
                }
                loot.into_iter().rev().for_each(|offset| self.steal(offset, thief, turn));
            }
        }
        let worth_another_look = self.busiest().is_some() || self.members.iter().any(|(_, member)| member.has_mail());
        self.next_steal = worth_another_look.then(|| turn.now + turn.rules.all.steal_interval);
    }

    /// What may be taken from the busiest member, newest first.
    fn loot(&self, most: usize, turn: &Turn<'_>) -> Vec<Offset> {
        let Some(victim) = self.busiest() else { return Vec::new() };
        let waiting = victim.line.waiting(turn.rules.all.steal_interval, turn.now).map(|ticket| ticket.offset);
        waiting
            .filter(|offset| !self.stolen.contains(offset) && !self.keys.is_head(*offset))
            .take(most.min(victim.line.len() / 2))
            .collect()
    }

    /// The lease stays where it is unless the thief can have the message now. One on disk is read for next time.
    fn steal(&mut self, offset: Offset, thief: MemberKey, turn: &mut Turn<'_>) {
        if let Ok(offer) = self.prepare(offset, true, turn)
            && offer.fits(&self.members[thief])
        {
            self.end_lease(offset, turn);
            self.stolen.insert(offset);
            offer.assign(&mut self.members[thief], turn);
            self.totals.stolen += 1;
            turn.shared.meters.stolen.increment(1);
        }
    }

    fn busiest(&self) -> Option<&Member> {
        let members = self.members.iter().map(|(_, member)| member);
        members.filter(|member| member.terms.stealing && !member.line.is_empty()).max_by_key(|member| member.line.len())
    }
}
