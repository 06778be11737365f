//! The checks on redrives. A crash can undo a redrive, so the operator may send one letter back several times, and
//! exactly one of those must take effect.

use weir_core::{DeadLetterReport, Lsn};
use weir_model::Time;

use super::Oracle;
use crate::workload::{MessageCopy, Subscription};
use crate::{Counter, run_record};

/// One attempt to send a letter back.
pub(super) struct Redrive {
    failed: MessageCopy,
    /// The job that the letter becomes.
    returned: MessageCopy,
    incarnation: usize,
    lsn: Lsn,
    /// Whether it is known that no crash has undone it, or can.
    is_committed: bool,
}

impl Oracle {
    /// Records a letter that the operator has found in `jobs.dlq`, and returns the job that failed.
    pub(crate) fn letter_found(&mut self, body: &[u8], report: &DeadLetterReport, now: Time) -> MessageCopy {
        let number = self.message_with("the operator", body).number;
        let failed = self.failed_job(number, report.group.as_deref(), report.offset.map(|offset| offset.0));
        let stamp = self.stamp(now);
        self.dead_letter_seen(failed, None, stamp);
        self.histories.entry(failed.letter_for(Subscription::DeadLetters)).or_default();
        let is_in_effect = |it: &Redrive| it.is_committed || it.incarnation == stamp.incarnation;
        let has_left = self.redrives.iter().any(|it| it.failed == failed && is_in_effect(it));
        check!(RedrivesOnce, !has_left, "{failed} was redriven, and is still a dead letter");
        failed
    }

    pub(crate) fn redriven(&mut self, failed: MessageCopy, offset: u64, lsn: Lsn) {
        note!("the operator redrives {failed} to offset {offset}");
        let (returned, incarnation) = (MessageCopy { redriven_to: Some(offset), ..failed }, self.incarnation());
        if self.redrives.iter().any(|earlier| earlier.failed == failed) {
            run_record::count(Counter::RedriveUndone);
        }
        // The attempt that a crash has undone may have had the same offset.
        self.redrives.retain(|earlier| earlier.returned != returned);
        self.redrives.push(Redrive { failed, returned, incarnation, lsn, is_committed: false });
    }

    /// Call it before the incarnation that has ended is counted.
    pub(super) fn commit_redrives(&mut self, committed: Lsn) {
        let incarnation = self.incarnation();
        for redrive in self.redrives.iter_mut().filter(|redrive| redrive.incarnation == incarnation) {
            redrive.is_committed |= redrive.lsn <= committed;
        }
    }

    /// The copy that a group of `jobs` has at this offset, which a redrive may have put there.
    pub(super) fn job_at(&mut self, number: usize, group: Subscription, offset: Option<u64>) -> MessageCopy {
        let copy = MessageCopy { redriven_to: offset, ..MessageCopy::new(number, group) };
        if let Some(redrive) = self.redrives.iter_mut().find(|redrive| redrive.returned == copy) {
            redrive.is_committed = true;
            return copy;
        }
        let is_for_another =
            self.redrives.iter().any(|it| (it.returned.number, it.returned.redriven_to) == (number, offset));
        check!(RedrivesOnce, !is_for_another, "{copy} had failed in another group");
        MessageCopy::new(number, group)
    }

    /// Checks that each redriven letter has returned once, unless its consumer has had it after a crash.
    pub(super) fn resolve_redrives(&mut self) {
        for redrive @ Redrive { failed, .. } in &self.redrives {
            let attempts = self.redrives.iter().filter(|other| other.failed == *failed);
            let returns = attempts.filter(|other| self.histories.contains_key(&other.returned)).count();
            let has_returned = self.histories.contains_key(&redrive.returned);
            let is_in_effect = redrive.is_committed || redrive.incarnation == self.incarnation();
            check!(RedrivesOnce, returns <= 1, "{failed} has returned {returns} times");
            let letter = self.histories.entry(failed.letter_for(Subscription::DeadLetters)).or_default();
            letter.is_acked |= returns == 1;
            let is_lost = !letter.is_acked || (is_in_effect && !has_returned);
            check!(RedrivesOnce, !is_lost, "{failed} was redriven, and never reached its group");
            if has_returned {
                run_record::count(Counter::Redriven);
            }
        }
    }
}
