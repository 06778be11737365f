//! Decides when the log is written, and watches the disk's free space as it grows.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Step, Worker};
use crate::storage::log::{Log, Sink};
use crate::storage::pressure::Pressure;
use crate::storage::space::Space;
use crate::{StorageError, Time};

/// For this long after a sync, records that nobody waits for start no other. A publish would have to queue behind it.
const REST_TIME: Duration = Duration::from_millis(5);
/// Free space is measured after this much log, and this often because other programs use the disk too.
const MEASURE_SPACE_BYTES: u64 = 1 << 20;
const MEASURE_SPACE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Committer {
    log: Arc<Log>,
    sink: Box<dyn Sink>,
    space: Arc<Space>,
    /// Of the queues that the log's records are about, unless they are a cluster's.
    pressure: Option<Arc<Pressure>>,
    rests_until: Time,
    measured: Time,
    unmeasured_bytes: u64,
}

impl Committer {
    pub(crate) fn new(log: Arc<Log>, sink: Box<dyn Sink>, space: Arc<Space>, pressure: Option<Arc<Pressure>>) -> Self {
        let (rests_until, measured, unmeasured_bytes) = Default::default();
        Self { log, sink, space, pressure, rests_until, measured, unmeasured_bytes }
    }
}

impl Worker for Committer {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        let Self { log, sink, space, pressure, .. } = self;
        let (written, until) = if !log.is_wanted(waker) && now < self.rests_until {
            (sink.rest().map(|()| 0), self.rests_until)
        } else {
            (sink.write_batch(log, waker), now + MEASURE_SPACE_EVERY)
        };
        let idle = Step::Idle { until: Some(until) };
        let bytes = match written {
            Err(error) if error.is_disk_full() => return Ok(if space.ran_out() { Step::Busy } else { idle }),
            written => written?,
        };
        self.unmeasured_bytes += bytes;
        if self.unmeasured_bytes >= MEASURE_SPACE_BYTES || now.since(self.measured) >= MEASURE_SPACE_EVERY {
            (self.unmeasured_bytes, self.measured) = (0, now);
            space.measure();
            pressure.iter().filter(|_| space.is_tight()).for_each(|pressure| pressure.checkpointer.notify());
        }
        if bytes == 0 {
            return Ok(idle);
        }
        self.rests_until = now + REST_TIME;
        pressure.iter().for_each(|pressure| pressure.log_grew(bytes));
        Ok(Step::Busy)
    }
}
