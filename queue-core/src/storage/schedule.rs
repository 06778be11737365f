//! When the next checkpoint is taken, by an engine or by a replica.

use std::time::Duration;

use metrics::Counter;

use super::checkpoint::Segments;
use super::pressure::Pressure;
use super::space::Space;
use crate::{StorageError, Time, meters};

/// Garbage in segments is left this long, so that a burst of settlements costs one checkpoint.
const RECLAIM_AFTER: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Schedule {
    reclaim_at: Option<Time>,
    retry_at: Time,
    errors: Counter,
}

impl Schedule {
    pub(crate) fn new(pressure: &Pressure, segments: &Segments) -> Self {
        // The last run may have stopped before it got to its garbage.
        if !segments.sizes.is_empty() {
            pressure.garbage_made();
        }
        Self { reclaim_at: None, retry_at: Time::default(), errors: meters::storage_errors() }
    }

    pub(crate) fn due_at(&mut self, pressure: &Pressure, needs_space: bool, now: Time) -> Option<Time> {
        if pressure.has_garbage() {
            self.reclaim_at.get_or_insert(now + RECLAIM_AFTER);
        }
        let due = Time::sooner((pressure.is_due() || needs_space).then_some(now), self.reclaim_at)?;
        Some(due.max(self.retry_at))
    }

    /// A checkpoint is durable, and the files that it has freed have been `swept`. If it has left garbage behind,
    /// another follows at once.
    pub(crate) fn done(
        &mut self,
        has_left_garbage: bool,
        swept: Result<(), StorageError>,
        pressure: &Pressure,
    ) -> Result<(), StorageError> {
        self.reclaim_at = has_left_garbage.then(Time::default);
        swept.or_else(|error| self.bear(error, "a spent file stays for now").map(|()| pressure.garbage_made()))
    }

    /// Plans another try.
    pub(crate) fn failed(&mut self, error: StorageError, space: &Space, now: Time) -> Result<(), StorageError> {
        if error.is_disk_full() {
            space.ran_out();
        }
        self.retry_at = now + RETRY_AFTER;
        self.reclaim_at = Some(self.retry_at);
        self.bear(error, "a checkpoint failed, and will be tried again")
    }

    /// Reports the error, or gives it back if it is a sync that has failed.
    fn bear(&self, error: StorageError, consequence: &str) -> Result<(), StorageError> {
        if matches!(error, StorageError::Sync { .. }) {
            return Err(error);
        }
        tracing::error!(%error, "{consequence}");
        self.errors.increment(1);
        Ok(())
    }
}
