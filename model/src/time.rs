//! Time as an argument: the core never reads a clock.

use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A moment on the broker's own clock, in milliseconds. All ages and deadlines are counted on it.
///
/// It starts from the system clock, and then runs evenly and never backwards however that is set. Clients see only
/// [`UnixTime`]s: see `Engine::system_time`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(u64);

/// Milliseconds since the Unix epoch, by the system clock or a client's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnixTime(u64);

impl Time {
    pub const fn from_ms(ms: u64) -> Self {
        Self(ms)
    }

    pub const fn as_ms(self) -> u64 {
        self.0
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn before(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// The sooner of two deadlines, either of which may be unset.
    pub fn sooner(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).min()
    }
}

/// Saturates, because durations come from clients.
impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl UnixTime {
    pub const fn from_ms(ms: u64) -> Self {
        Self(ms)
    }

    pub const fn as_ms(self) -> u64 {
        self.0
    }

    /// Rounds up to a millisecond.
    pub(crate) fn parse_rfc3339(text: &str) -> Option<Self> {
        let since_epoch = SystemTime::try_from(text.parse::<jiff::Timestamp>().ok()?).ok()?.duration_since(UNIX_EPOCH);
        Some(Self(since_epoch.unwrap_or_default().as_nanos().div_ceil(1_000_000) as u64))
    }
}

impl From<SystemTime> for UnixTime {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}
