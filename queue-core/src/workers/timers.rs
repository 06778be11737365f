//! One alarm per queue, so that idle queues cost no time.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Step, Worker};
use crate::queue::Queue;
use crate::record::QueueKey;
use crate::shared::Shared;
use crate::signal::Signal;
use crate::{StorageError, Time};

#[derive(Default)]
pub(crate) struct Alarms {
    schedule: Mutex<Schedule>,
    worker: Signal,
}

#[derive(Default)]
struct Schedule {
    by_time: BTreeMap<(Time, QueueKey), Weak<Queue>>,
    by_queue: FxHashMap<QueueKey, Time>,
}

impl Alarms {
    /// Sets a queue's alarm, unless it has an earlier one.
    pub(crate) fn set(&self, queue: &Arc<Queue>, at: Time) {
        let Schedule { by_time, by_queue } = &mut *self.schedule.lock();
        let time = by_queue.entry(queue.key).or_insert(at);
        by_time.remove(&(*time, queue.key));
        *time = at.min(*time);
        if by_time.first_key_value().is_none_or(|((first, _), _)| at < *first) {
            self.worker.notify();
        }
        by_time.insert((*time, queue.key), Arc::downgrade(queue));
    }

    /// The next queue whose alarm has rung, or else when one will.
    fn take_due(&self, now: Time) -> Result<Weak<Queue>, Option<Time>> {
        let Schedule { by_time, by_queue } = &mut *self.schedule.lock();
        let first = by_time.first_entry().ok_or(None)?;
        let (time, queue) = *first.key();
        if time > now {
            return Err(Some(time));
        }
        by_queue.remove(&queue);
        Ok(first.remove())
    }
}

pub(super) struct Timers(pub Arc<Shared>);

impl Worker for Timers {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        self.0.alarms.worker.listen(waker);
        match self.0.alarms.take_due(now).map(|queue| queue.upgrade()) {
            Ok(Some(queue)) => queue.turn(&self.0, now, |groups, turn| groups.tick(turn)),
            Ok(None) => {}
            Err(until) => return Ok(Step::Idle { until }),
        }
        Ok(Step::Busy)
    }
}
