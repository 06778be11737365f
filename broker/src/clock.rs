//! The only place where the broker asks what time it is.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

// The system's, except that it stands still with the timers in a test.
use tokio::time::Instant;
use weir_core::Time;

/// The wall clock is read once, so that setting it neither expires leases nor turns time back.
static START: LazyLock<(Time, Instant)> =
    LazyLock::new(|| (Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));

pub(crate) fn now() -> Time {
    let (wall, monotonic) = *START;
    wall + monotonic.elapsed()
}

pub(crate) fn until(deadline: Time) -> Duration {
    deadline.since(now())
}
