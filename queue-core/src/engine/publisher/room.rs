//! Asking for room ahead of the flush, for a publish or a whole batch that must be stored entirely or not at all.

use std::mem;

use weir_model::{Message, Refusal, Time};

use super::{MAX_COPIES, QueueBatch};
use crate::engine::{EngineState, ForwardLimits, QueuePublisher, QueueRef};
use crate::queue::{
    Groups, Queue, QueueFill, QueueServices, QueueTxn, backlog_with, check_admission, check_command, check_import,
};
use crate::storage::{DiskSpace, MessageBytes, OffsetSet, SpacePurpose};

impl<T> QueuePublisher<T> {
    /// Makes this a publisher of a dead letter's copies, which claim disk space as `limits` says.
    pub fn forwarding(self, limits: ForwardLimits) -> Self {
        Self { purpose: limits.purpose, ..self }
    }

    /// How full `queue` would be with the batch so far and `message`.
    pub fn backlog(&mut self, queue: &QueueRef, message: &Message, now: Time) -> QueueFill {
        let batch = self.batch_of(&queue.0);
        let mut backlog = self.batches[batch].backlog(Some(message), &self.engine, now);
        backlog.refusal = self.check_space(&queue.0).err().or(backlog.refusal);
        backlog
    }

    /// Why the last publish is refused, as far as is known without looking into its queues.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.results.last()?.1.as_ref().err()
    }

    /// Whether the last publish would succeed if the batch were carried out now.
    pub fn check_last(&mut self, now: Time) -> Result<(), Refusal> {
        self.claim_for_last();
        let last = self.results.len().checked_sub(1);
        let refusal = self.refusal().cloned().or_else(|| {
            let mut batches = self.batches.iter_mut().filter(|batch| batch.results.last() == last.as_ref());
            batches.find_map(|batch| batch.backlog(None, &self.engine, now).refusal)
        });
        refusal.map_or(Ok(()), Err)
    }

    /// Makes the last publish all or nothing: it reaches every one of its queues, or none.
    pub fn make_all_or_nothing(&mut self, now: Time) {
        match self.check_last(now) {
            Ok(()) => self.exempt_from_limits(),
            Err(refusal) => self.withdraw(refusal),
        }
    }

    /// Whether every publish in the batch would succeed, where being unroutable is no failure. If so, its cancels have
    /// taken effect and it must be flushed. That refuses none for lack of room, even if others have filled a queue
    /// meanwhile. If not, [`abandon`](Self::abandon) it.
    pub fn prepare(&mut self, now: Time) -> Result<(), Refusal> {
        self.prepare_with(check_admission, now)
    }

    /// As [`prepare`](Self::prepare), for messages from another broker. They never push out older ones.
    pub fn prepare_import(&mut self, now: Time) -> Result<(), Refusal> {
        self.prepare_with(|groups, messages, _, txn| check_import(groups, messages, txn), now)
    }

    fn prepare_with(
        &mut self,
        check_room: fn(&mut Groups, &[Message], &OffsetSet, &mut QueueTxn<'_>) -> Result<(), Refusal>,
        now: Time,
    ) -> Result<(), Refusal> {
        self.claim_for_last();
        let mut refusals = self.results.iter().filter_map(|(_, result)| result.as_ref().err());
        if let Some(refusal) = refusals.find(|refusal| !matches!(refusal, Refusal::Unroutable(_))) {
            return Err(refusal.clone());
        }
        // Only the queue's lock keeps a worker from taking a job that is to be cancelled. So the cancels are carried out
        // with their check, which must then be the last that can fail.
        let (cancelling, others): (Vec<_>, Vec<_>) = self.batches.iter_mut().partition(|it| !it.cancels.is_empty());
        if cancelling.len() > 1 {
            return Err(Refusal::BadCommand("a transaction can cancel in only one queue".into()));
        }
        for QueueBatch { queue, messages, commands, cancels, .. } in others.into_iter().chain(cancelling) {
            let checked: Result<(), Refusal> = self.engine.transact(queue, now, |groups, txn| {
                commands.iter().try_for_each(|(_, command)| check_command(command, &txn.contents.ledger).map(drop))?;
                let freed = cancels.check(groups, messages, txn)?;
                check_room(groups, messages, &freed, txn).map(|()| cancels.begin(groups, txn))
            });
            checked.inspect_err(|refusal| refusal.report_publish(&self.client))?;
        }
        self.exempt = (0..self.results.len()).collect();
        Ok(())
    }

    /// Exempts the last publish from limits on queues and disk space. Use it for a publish that has been checked, or
    /// that was confirmed earlier.
    pub fn exempt_from_limits(&mut self) {
        self.exempt.extend(self.results.len().checked_sub(1));
    }

    /// Whether the disk has no room for the last publish's copies in backlogs, though it has for the record of a gap.
    pub fn can_only_skip_backlogs(&self) -> bool {
        let QueueServices { space, pressure, .. } = &*self.engine.services;
        !self.can_store() && space.allows(SpacePurpose::Freeing) && !pressure.is_stuck()
    }

    /// Makes the sessions that the last publish goes to miss it, so that a full disk does not refuse it for their sake.
    pub fn skip_backlogs(&mut self) {
        self.last_skips_backlogs = true;
    }

    /// As [`refuse`](Self::refuse), and no queue gets the last publish.
    pub fn withdraw(&mut self, refusal: Refusal) {
        self.withdraw_from(|_| true, refusal);
    }

    /// Makes sure of disk space for `copies` of `message`, which the last publish is about to add.
    pub fn claim_copies(&mut self, copies: usize, message: &Message) -> Result<(), Refusal> {
        self.check_copies()?;
        let further_copies = copies.saturating_sub(1);
        self.fan_out.further_copies += further_copies;
        let further_cost = DiskSpace::cost_of_copy(message).saturating_mul(further_copies as u64);
        let cost = DiskSpace::cost_of(message.size()) + further_cost;
        self.claim_bytes(cost).map(|()| self.credit += cost)
    }

    /// Makes sure of disk space for an entry that goes into a [`Table`](crate::Table) before the flush.
    pub fn claim_entry(&mut self, message_bytes: usize) -> Result<(), Refusal> {
        self.claim_bytes(DiskSpace::cost_of(message_bytes))
    }

    /// For any purpose but growth, only the claim on disk space decides.
    fn can_store(&self) -> bool {
        self.purpose != SpacePurpose::Growth || self.engine.services.can_store()
    }

    fn claim_bytes(&mut self, bytes: u64) -> Result<(), Refusal> {
        let fits = self.can_store() && self.claim.grow(bytes, self.purpose);
        fits.then_some(()).ok_or(Refusal::DiskFull)
    }

    /// Claims disk space for all copies of the last publish or for none, so that an oversized publish leaves the space
    /// to others.
    pub(super) fn claim_for_last(&mut self) {
        let cost = mem::take(&mut self.last_cost);
        if cost <= self.credit {
            self.credit -= cost;
        } else if self.is_last_exempt() {
            self.claim.grow_anyway(cost - mem::take(&mut self.credit));
        } else if !self.claim.grow(cost, self.purpose) {
            self.withdraw_from(|queue| queue.is_logged, Refusal::DiskFull);
        }
    }

    /// Whether the batch has room for the copies of another publish.
    pub(super) fn check_copies(&self) -> Result<(), Refusal> {
        let fits = self.fan_out.further_copies < MAX_COPIES || self.is_last_exempt();
        fits.then_some(()).ok_or(Refusal::TooMany { what: "copies in one transaction", limit: MAX_COPIES })
    }

    pub(super) fn is_last_exempt(&self) -> bool {
        self.exempt.last().is_some_and(|index| index + 1 == self.results.len())
    }

    fn withdraw_from(&mut self, is_affected: impl Fn(&Queue) -> bool, refusal: Refusal) {
        let last = self.results.len() - 1;
        self.last_cost = 0;
        self.fan_out.start_publish();
        for batch in self.batches.iter_mut().filter(|batch| is_affected(&batch.queue)) {
            while batch.results.pop_if(|index| *index == last).is_some()
                && let Some(message) = batch.messages.pop()
            {
                if batch.measured.0 > batch.messages.len() {
                    batch.measured = (batch.messages.len(), batch.measured.1 - MessageBytes::of(&message));
                }
            }
        }
        self.last_is_stored = false;
        self.refuse(refusal);
    }

    pub(super) fn check_space(&self, queue: &Queue) -> Result<(), Refusal> {
        if queue.is_logged {
            return self.can_store().then_some(()).ok_or(Refusal::DiskFull);
        }
        let services = &self.engine.services;
        queue.lack_of_room(services, services.memory.last_level()).map_or(Ok(()), Err)
    }
}

impl QueueBatch {
    fn backlog(&mut self, more: Option<&Message>, engine: &EngineState, now: Time) -> QueueFill {
        let (count, size) = self.measured;
        self.measured = (self.messages.len(), size + self.messages[count..].iter().map(MessageBytes::of).sum());
        let count = (self.messages.len() + usize::from(more.is_some())) as u64;
        let size = self.measured.1 + more.map(MessageBytes::of).unwrap_or_default();
        engine.transact(&self.queue, now, |groups, txn| backlog_with(groups, count, size, txn))
    }
}
