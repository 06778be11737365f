//! Idle members take over what is waiting in a busy member's line.

use super::Turn;
use super::group::{Group, Retry};
use super::member::{Member, MemberKey};
use super::members::Preference;

impl Group {
    pub(super) fn steal_if_due(&mut self, turn: &mut Turn<'_>) {
        if self.next_steal.is_none_or(|due| turn.now < due) {
            return;
        }
        for thief in self.members.keys() {
            let member = &self.members[thief];
            if member.terms.stealing && member.holds_nothing() && member.room() > 0 {
                if self.loading || !matches!(self.next_ready(turn), Ok(None)) || !self.steal_for(thief, turn) {
                    break;
                }
                self.dispatch(turn);
            }
        }
        let worth_another_look = self.busiest().is_some() || self.members.iter().any(|(_, member)| member.has_mail());
        self.next_steal = worth_another_look.then(|| turn.now + turn.queue.settings.steal_interval);
    }

    /// Returns whether there was anything to take.
    fn steal_for(&mut self, thief: MemberKey, turn: &mut Turn<'_>) -> bool {
        let Some(victim) = self.busiest() else { return false };
        let most = (victim.line.len() / 2).min(self.members[thief].room());
        let waiting = victim.line.waiting(turn.queue.settings.steal_interval, turn.now).map(|ticket| ticket.offset);
        let taken: Vec<_> = waiting.filter(|offset| !self.stolen.contains(offset)).take(most).collect();
        for &offset in &taken {
            self.end_lease(offset, turn);
            self.stolen.insert(offset);
            self.retries.insert(offset, Retry { preference: Preference::This(thief), stolen: true });
        }
        turn.shared.meters.stolen.increment(taken.len() as u64);
        !taken.is_empty()
    }

    fn busiest(&self) -> Option<&Member> {
        let members = self.members.iter().map(|(_, member)| member);
        members.filter(|member| member.terms.stealing && !member.line.is_empty()).max_by_key(|member| member.line.len())
    }
}
