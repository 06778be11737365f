//! The checks on `$cancel`. Even one that is too late, or gets no answer, may take its job from the groups that wait.

use super::{Oracle, OutputStamp};
use crate::workload::{MessageCopy, Subscription};
use crate::{Counter, run_record};

/// The answer, if that said that the cancel was in time.
pub(super) struct Cancel(Option<OutputStamp>);

impl Oracle {
    pub(crate) fn cancel_sent(&mut self, number: usize) {
        self.cancels.insert(number, Cancel(None));
    }

    pub(super) fn cancel_answered(&mut self, number: usize, is_in_time: bool, stamp: OutputStamp) {
        run_record::count(if is_in_time { Counter::Cancelled } else { Counter::CancelRefused });
        self.cancels.insert(number, Cancel(is_in_time.then_some(stamp)));
    }

    /// A redriven job has no cancel id.
    pub(super) fn may_be_cancelled(&self, copy: MessageCopy) -> bool {
        self.cancels.contains_key(&copy.number)
            && Subscription::ON_JOBS.contains(&copy.subscription)
            && copy.redriven_to.is_none()
    }

    /// A job that is cancelled in time is not delivered afterwards, and no worker has it unless a crash has made the
    /// broker forget a delivery.
    pub(super) fn check_cancels(&self) {
        for (&copy, history) in self.histories.iter().filter(|(copy, _)| self.may_be_cancelled(**copy)) {
            let Cancel(Some(answer)) = self.cancels[&copy.number] else { continue };
            for delivery in &history.deliveries {
                let is_later = answer.tick < delivery.decided_since.tick;
                check!(CancelledNeverStarts, !is_later, "{copy} was cancelled, and has come afterwards");
                let is_remembered = delivery.decided_since.incarnation >= answer.incarnation;
                let is_handed_back = history.is_nacked;
                check!(
                    CancelledNeverStarts,
                    !is_remembered || is_handed_back,
                    "{copy} was cancelled while a worker had it"
                );
            }
        }
    }
}
