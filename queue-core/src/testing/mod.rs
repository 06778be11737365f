//! What only tests and benchmarks need. The feature `testing` turns it on.

mod memory_disk;

use std::task::Waker;

use weir_model::{Content, Message, Time, UnixTime};

pub use self::memory_disk::MemoryDisk;
use crate::clock::ClockReadings;
use crate::engine::{QueuePublisher, QueueRef, WorkerProgress, Workers};
use crate::storage::StorageResult;

/// A system clock that has never been set, and nothing else.
impl From<Time> for ClockReadings {
    fn from(now: Time) -> Self {
        Self::new(UnixTime::from_ms(now.as_ms()), None)
    }
}

impl Workers {
    /// Runs every worker on this thread until none has anything to do at `now`, and the log is committed.
    pub fn run_until_idle(&mut self, now: Time) -> StorageResult<()> {
        // `Waker::noop()` need not equal its own clone, and the loaders would then remember it anew at every step.
        let waker = Waker::noop().clone();
        loop {
            self.records.flush(self.records.appended());
            let mut busy = false;
            for worker in
                [&mut self.timers, &mut self.loaders[0], &mut self.log, &mut self.checkpoints, &mut self.spills]
            {
                busy |= worker.step(now, &waker)? == WorkerProgress::Busy;
            }
            if !busy {
                return Ok(());
            }
        }
    }
}

impl<T> QueuePublisher<T> {
    /// Adds an ordinary publish to each queue whose `topics` match it. Its result is `Ok` if there is none.
    pub fn push_topic(&mut self, topic: &str, content: Content<'_>, token: T, now: Time) {
        self.push_result(Ok(()), token);
        self.also_store_by_topic(topic, content, now);
    }

    /// Adds a message to queues that the caller has routed it to, each named once. They may be in any namespace.
    pub fn push_routed(&mut self, message: &Message, queues: &[QueueRef], token: T) {
        self.push_result(Ok(()), token);
        queues.iter().for_each(|queue| self.also_store_in(message.clone(), queue));
    }
}
