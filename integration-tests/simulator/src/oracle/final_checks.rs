//! The checks that need the whole run.

use std::collections::BTreeMap;

use super::{DeliveryHistory, Oracle};
use crate::workload::topology::LETTER_QUEUES;
use crate::workload::{MessageCopy, Resend, Subscription};
use crate::{Counter, run_record};

impl Oracle {
    /// Runs the final checks, once the broker reports that it has nothing left to deliver.
    pub(crate) fn drained(&mut self) {
        self.check_retained_arrived();
        self.drained = Some(self.tick());
        self.resolve_transactions();
        self.resolve_redrives();
        self.check_wills();
        for copy in self.histories.keys() {
            check!(NothingInvented, !self.messages[copy.number].is_refused, "{copy} was refused, and was delivered");
        }
        self.check_nothing_lost();
        self.check_publish_order();
        self.check_key_order();
        self.check_cancels();
        self.check_limits();
        self.check_turns();
        self.count_shared_bodies();
    }

    /// Checks that the broker may have dropped each copy that nobody has settled.
    fn check_nothing_lost(&self) {
        let confirmed = self.messages.iter().filter(|sent| sent.confirmed.is_some());
        let undelivered = confirmed.flat_map(|sent| self.undelivered_copies(sent.message.number));
        let undelivered = undelivered.chain(self.undelivered_letters()).map(|copy| (copy, "never arrived"));
        let unsettled = self.histories.iter().filter(|(_, history)| !history.is_acked && !history.is_dead);
        let unsettled = unsettled.map(|(&copy, _)| (copy, "was delivered, and is gone without having been settled"));
        let mut in_gaps = Vec::new();
        for (copy, problem) in undelivered.chain(unsettled) {
            let cause = self.cause_of_drop(copy);
            check!(
                ExpiresOnTime,
                cause.is_some() || !self.has_time_to_live(copy),
                "{copy} {problem}, and had time left"
            );
            check!(NothingLost, cause.is_some(), "{copy} {problem}");
            match cause.unwrap() {
                Counter::Missed => in_gaps.push(copy),
                cause => run_record::count(cause),
            }
        }
        self.check_gaps(&in_gaps);
    }

    /// The missing copies of the dead letters of `mirror` that someone has seen.
    fn undelivered_letters(&self) -> impl Iterator<Item = MessageCopy> {
        let dead =
            self.histories.iter().filter(|(job, it)| it.is_dead && job.subscription == Subscription::MirrorWorkers);
        let letters = dead.flat_map(|(job, _)| {
            let session = self.messages[job.number].subscribed.iter().filter(|&&it| it == Subscription::LetterSession);
            let readers = (0..LETTER_QUEUES.len()).map(Subscription::MirrorLetters).chain(session.copied());
            readers.map(|reader| job.letter_for(reader))
        });
        letters.filter(|letter| !self.histories.contains_key(letter))
    }

    /// A copy that nobody has seen and that no rule lets the broker drop, given that it has accepted the message.
    pub(super) fn missed_copy(&self, number: usize) -> Option<MessageCopy> {
        self.undelivered_copies(number).find(|&copy| self.cause_of_drop(copy).is_none())
    }

    fn undelivered_copies(&self, number: usize) -> impl Iterator<Item = MessageCopy> {
        use Subscription::*;
        let sent = &self.messages[number];
        let is_missing = move |subscription| !self.histories.contains_key(&MessageCopy::new(number, subscription));
        // A stream keeps every message for later readers. A classic queue keeps one until some group has had it.
        let is_owed = move |&subscription: &Subscription| match subscription {
            RetainedReader(_) => false,
            MirrorWorkers | CappedWorkers => true,
            Workers if is_missing(EuWorkers) => true,
            _ => subscription.is_stream() || sent.subscribed.contains(&subscription),
        };
        let wanting = self.subscribed.iter().copied().filter(|subscription| subscription.wants(&sent.message));
        wanting.filter(is_owed).filter(move |&it| is_missing(it)).map(move |it| MessageCopy::new(number, it))
    }

    /// A queue stores what one connection sends in the order of sending.
    fn check_publish_order(&self) {
        let mut latest = BTreeMap::new();
        for sent in self.messages.iter().filter(|sent| sent.message.resend == Resend::Never) {
            let number = sent.message.number;
            let published =
                sent.offsets.iter().filter(|(copy, _)| copy.failed_in.is_none() && copy.redriven_to.is_none());
            for &(copy, offset) in published {
                let queue = copy.subscription.queue().unwrap();
                if let Some((before, earlier)) = latest.insert((sent.connection, queue), (offset, number)) {
                    check!(KeyOrder, before < offset, "#{number} is ahead of #{earlier} in {queue}");
                }
            }
        }
    }

    fn check_key_order(&self) {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (&copy, history) in
            self.histories.iter().filter(|(copy, _)| Subscription::ON_JOBS.contains(&copy.subscription))
        {
            let message = &self.messages[copy.number].message;
            if let Some((key, offset)) = message.ordering_key.zip(self.offset_of(copy)) {
                by_key.entry((copy.subscription, message.fairness_key, key)).or_default().push((offset, copy, history));
            }
        }
        for mut copies in by_key.into_values() {
            copies.sort_by_key(|&(offset, ..)| offset);
            for (index, &(_, later, later_history)) in copies.iter().enumerate() {
                for &(_, earlier, _) in &copies[..index] {
                    check!(KeyOrder, self.has_waited(later_history, earlier), "{later} did not wait for {earlier}");
                }
            }
        }
    }

    /// Whether the group was done with the `earlier` message of a key whenever it delivered the `later`.
    fn has_waited(&self, later: &DeliveryHistory, earlier: MessageCopy) -> bool {
        let (copy, earlier) = (earlier, &self.histories[&earlier]);
        later.deliveries.iter().all(|delivery| {
            // A crash can undo the move to the dead-letter queue, like any settlement.
            let has_crashed = (delivery.decided_since.incarnation..=delivery.incarnation)
                .any(|it| self.clean_endings.get(it) == Some(&false));
            let may_be_spent = self.max_delivery_count.is_some() && (earlier.is_dead || has_crashed);
            let may_be_gone =
                may_be_spent || self.may_be_cancelled(copy) || self.may_have_expired(copy, delivery.clock);
            let came_after = earlier.deliveries.iter().any(|it| {
                it.incarnation == delivery.decided_since.incarnation && it.decided_since.tick > delivery.tick
            });
            (earlier.settled_by_client.is_some_and(|tick| tick < delivery.tick) || may_be_gone) && !came_after
        })
    }
}
