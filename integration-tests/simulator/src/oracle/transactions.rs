//! The checks on transactions. If a commit gets no answer, any one of its messages shows that it took effect.

use super::{Oracle, OutputStamp};
use crate::wire::Settlement;
use crate::workload::{MessageCopy, Origin, Route};
use crate::{Counter, run_record};

/// A transaction whose commit has been sent.
#[derive(Clone)]
pub(super) struct Transaction {
    publishes: Vec<usize>,
    acks: Vec<MessageCopy>,
    /// Whether the commit succeeded, if the client has heard.
    answer: Option<bool>,
}

impl Oracle {
    /// Returns the transaction's number. Each settlement comes with the timestamp of its delivery.
    pub(crate) fn commit_sent(
        &mut self,
        publishes: Vec<usize>,
        settlements: impl Iterator<Item = (MessageCopy, Settlement, OutputStamp)>,
    ) -> usize {
        let mut acks = Vec::new();
        for (copy, settlement, stamp) in settlements {
            self.may_have_settled(copy, settlement, stamp);
            acks.extend((settlement == Settlement::Ack).then_some(copy));
        }
        self.transactions.push(Transaction { publishes, acks, answer: None });
        self.transactions.len() - 1
    }

    pub(crate) fn published_in(&self, transaction: usize) -> Vec<usize> {
        self.transactions[transaction].publishes.clone()
    }

    pub(super) fn commit_answered(&mut self, number: usize, is_success: bool, stamp: OutputStamp) {
        run_record::count(if is_success { Counter::Committed } else { Counter::CommitRefused });
        self.transactions[number].answer = Some(is_success);
        if is_success {
            self.published_in(number).into_iter().for_each(|message| self.confirm(message, stamp));
            // A stream group stores its position only now and then.
            for copy in self.transactions[number].acks.clone().into_iter().filter(|it| it.subscription.is_classic()) {
                self.settle_durably(copy, stamp.tick);
            }
        }
    }

    /// Checks each transaction's messages, and counts the acks of those that may have taken effect. The other acks must
    /// have led to another delivery.
    pub(super) fn resolve_transactions(&mut self) {
        let mut applied = Vec::new();
        for Transaction { publishes, acks, answer } in self.transactions.clone() {
            let first_seen = publishes.iter().filter_map(|&number| self.first_seen(number)).min();
            let is_applied = answer.unwrap_or(first_seen.is_some());
            if is_applied {
                self.check_applied(&publishes, &acks, first_seen);
                applied.extend(&publishes);
            }
            if answer.is_none() && !publishes.is_empty() {
                run_record::count(if is_applied { Counter::UnansweredApplied } else { Counter::UnansweredDropped });
            }
            let must_arrive = |&number: &usize| {
                let message = &self.messages[number].message;
                !matches!(message.route, Route::Scratch | Route::Archive) && message.time_to_live.is_none()
            };
            if is_applied || (answer.is_none() && !publishes.iter().any(must_arrive)) {
                acks.into_iter().for_each(|copy| self.histories.entry(copy).or_default().is_acked = true);
            }
        }
        for message in self.messages.iter().map(|it| it.message).filter(|it| it.origin == Origin::Transaction) {
            let is_stray = !applied.contains(&message.number) && self.first_seen(message.number).is_some();
            check!(AllOrNothing, !is_stray, "#{} was delivered, and its transaction did not commit", message.number);
        }
    }

    fn check_applied(&self, publishes: &[usize], acks: &[MessageCopy], first_seen: Option<u64>) {
        if let Some(copy) = publishes.iter().find_map(|&number| self.missed_copy(number)) {
            check!(AllOrNothing, false, "a transaction took effect, but {copy} never arrived");
        }
        for copy in acks.iter().filter(|copy| copy.subscription.is_classic()) {
            let is_later = |delivery: &OutputStamp| first_seen.is_some_and(|tick| tick < delivery.decided_since.tick);
            let has_returned = self.histories[copy].deliveries.iter().any(is_later);
            check!(AllOrNothing, !has_returned, "a transaction took effect, but not its ack of {copy}");
        }
    }
}
