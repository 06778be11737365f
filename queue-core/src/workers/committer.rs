//! Decides when the log is written, and watches the disk's free space as it grows.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Step, Worker};
use crate::shared::Shared;
use crate::storage::log::Writer;
use crate::{StorageError, Time};

/// For this long after a sync, records that nobody waits for start no other. A publish would have to queue behind it.
const REST_TIME: Duration = Duration::from_millis(5);
/// Free space is measured after this much log, and this often because other programs use the disk too.
const MEASURE_SPACE_BYTES: u64 = 1 << 20;
const MEASURE_SPACE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Committer {
    shared: Arc<Shared>,
    writer: Writer,
    rests_until: Time,
    measured: Time,
    unmeasured_bytes: u64,
}

impl Committer {
    pub(super) fn new(shared: Arc<Shared>, writer: Writer) -> Self {
        Self { shared, writer, rests_until: Time::default(), measured: Time::default(), unmeasured_bytes: 0 }
    }
}

impl Worker for Committer {
    fn step(&mut self, now: Time, waker: &Waker) -> Result<Step, StorageError> {
        let Shared { log, log_files, pressure, space, meters, .. } = &*self.shared;
        let (written, until) = if !log.is_wanted(waker) && now < self.rests_until {
            (self.writer.seal().map(|()| 0), self.rests_until)
        } else {
            (self.writer.write_batch(log, log_files, waker), now + MEASURE_SPACE_EVERY)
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
            if space.is_tight() {
                pressure.checkpointer.notify();
            }
        }
        if bytes == 0 {
            return Ok(idle);
        }
        self.rests_until = now + REST_TIME;
        meters.log_syncs.increment(1);
        meters.log_bytes.increment(bytes);
        pressure.log_grew(bytes);
        Ok(Step::Busy)
    }
}
