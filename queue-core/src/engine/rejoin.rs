//! An engine whose clients were those of an earlier one, as a cluster's new leader is.

use std::sync::atomic::Ordering;

use weir_model::{DeleteConditions, JoinRequest, QueueName, Refusal, Time};

use super::{Engine, QueueConsumer, QueueRef};
use crate::queue::{ExclusiveOwner, MemberClaim, Queue, note_lost_consumers};

impl Engine {
    /// Says that clients outlast this engine and the one before it. Transient queues are then logged too, and no timer
    /// acts on a queue until [`finish_rejoin`](Self::finish_rejoin). Call it before the workers start.
    pub fn await_rejoin(&self) {
        self.state.services.logs_transient.store(true, Ordering::Relaxed);
        self.state.services.awaits_rejoin.store(true, Ordering::Release);
    }

    /// Whether what is transient has to be logged all the same, for the next engine.
    pub fn logs_transient(&self) -> bool {
        self.state.services.logs_transient.load(Ordering::Relaxed)
    }

    /// Makes this client the owner of an exclusive queue again. None if the queue with this [id](QueueRef::id) has
    /// gone.
    pub fn reclaim_queue(&self, name: &QueueName, id: u64) -> Option<QueueRef> {
        let queue = self.state.catalog.find(&self.host, name.as_str()).ok().filter(|queue| queue.key.0 == id)?;
        *queue.owner.as_ref()?.lock() = self.client?;
        Some(QueueRef(queue))
    }

    /// Joins a group again, with the deliveries and the position in `claim`. It creates no queue.
    pub fn rejoin(&self, request: JoinRequest<'_>, claim: &MemberClaim, now: Time) -> Result<QueueConsumer, Refusal> {
        let (name, group) = (request.source.queue.as_str(), request.group()?);
        let queue = self.state.catalog.find(&self.host, name).ok().filter(|queue| queue.key.0 == claim.queue);
        let queue = self.allowed(queue.ok_or_else(|| Refusal::NoSuchQueue(name.into()))?)?;
        let handle = self.state.transact(&queue, now, |groups, txn| groups.join(request, group, Some(claim), txn))?;
        Ok(QueueConsumer::new(self.state.clone(), queue, handle, now))
    }

    /// No more clients will come back. The exclusive and auto-delete queues of the others go, and the timers start.
    pub fn finish_rejoin(&self, now: Time) {
        self.state.services.awaits_rejoin.store(false, Ordering::Release);
        self.delete_queues(|queue| queue.owner.as_ref().is_some_and(|it| *it.lock() == ExclusiveOwner::ABSENT), now);
        for queue in self.state.catalog.all() {
            if queue.is_transient {
                self.state.transact(&queue, now, |_, txn| note_lost_consumers(txn));
            }
            self.state.timers.set(&queue, now);
        }
    }

    /// Deletes the transient queues that a cluster has logged, once none of its nodes has kept running.
    pub fn delete_transient_queues(&self, now: Time) {
        self.delete_queues(|queue| queue.is_transient, now);
    }

    fn delete_queues(&self, is_unwanted: impl Fn(&Queue) -> bool, now: Time) {
        for queue in self.state.catalog.all().iter().filter(|queue| is_unwanted(queue)) {
            _ = self.state.delete(queue, DeleteConditions::default(), now);
        }
    }
}
