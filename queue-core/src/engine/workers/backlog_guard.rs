//! Keeps the backlogs of persistent sessions within the disk space that they may take together.
//!
//! It looks at them before each checkpoint, and so costs a publish nothing. They can grow only by what fits in memory
//! until the next one, and the checkpoint gives back the space of what was dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use weir_model::Time;

use crate::engine::EngineState;
use crate::queue::{BacklogReport, Queue, WARNING_FULLNESS, WARNING_INTERVAL, cap_backlog};
use crate::storage::{BacklogSpace, Lsn, SegmentList};

/// Other programs change the disk's free space too, so it also looks this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A cut frees this part of the bound more than it must, so that not every checkpoint makes a new gap.
const EXTRA_CUT_DIVISOR: u64 = 32;
/// Connected sessions lose nothing while they take less than this part of the bound together. Among many small
/// backlogs, a burst would otherwise make a healthy subscriber the one that is furthest behind.
const CONNECTED_DIVISOR: u64 = 4;
/// Messages in flight cannot be dropped, so they may take half of the bound. One session gets this part of what is left
/// of that half.
const IN_FLIGHT_DIVISOR: u64 = 8;

#[derive(Default)]
pub(super) struct BacklogGuard {
    pub next_check: Time,
    next_warning: Time,
    /// The end of the log at the last survey, and the space that backlogs took then.
    surveyed: Option<(Lsn, SpaceInUse)>,
    /// What has been dropped since the last checkpoint, and is still on the disk.
    unreturned_bytes: u64,
    has_capped: bool,
}

/// The disk space that all backlogs take, and the part of it that is in flight.
#[derive(Clone, Copy)]
struct SpaceInUse {
    used: u64,
    sent: u64,
}

impl SpaceInUse {
    fn of(backlogs: &[(Arc<Queue>, BacklogReport)]) -> Self {
        let sent = backlogs.iter().map(|(_, report)| disk_bytes_at(report.sent_bytes, report)).sum();
        Self { used: used_bytes(backlogs), sent }
    }
}

impl BacklogGuard {
    /// Returns whether it has dropped messages, whose space a checkpoint must now give back. This blocks.
    pub(super) fn check(&mut self, engine: &EngineState, segments: &SegmentList, now: Time) -> bool {
        self.next_check = now + CHECK_INTERVAL;
        let (services, files) = (&engine.services, &engine.files);
        let (space, pressure, message_bytes) = (&services.space, &services.pressure, services.limits.message_bytes);
        let measured = BacklogSpace::measure(&*files.disk, &files.settings, segments, space, pressure, message_bytes);
        let Ok(space) = measured else { return false };
        let (appended, mut backlogs) = (services.log.appended(), None);
        // An idle broker does not look at each session again.
        let in_use @ SpaceInUse { used, sent } = match self.surveyed {
            Some((then, in_use)) if then == appended => in_use,
            _ => SpaceInUse::of(backlogs.insert(engine.survey_backlogs(now)).as_slice()),
        };
        self.surveyed = Some((appended, in_use));
        let limit = space.limit(used + self.unreturned_bytes);
        engine.backlog_limit.store(limit, Relaxed);
        engine.in_flight_limit.store((limit / 2).saturating_sub(sent) / IN_FLIGHT_DIVISOR, Relaxed);

        let most = space.at_checkpoint(limit);
        let is_over = used > most && space.is_worth_freeing(used);
        if used as f64 > most as f64 * WARNING_FULLNESS && self.next_warning <= now {
            self.next_warning = now + WARNING_INTERVAL;
            warn(engine, backlogs.get_or_insert_with(|| engine.survey_backlogs(now)).as_slice(), limit);
        }
        if !is_over && !self.has_capped {
            return false;
        }
        self.has_capped = is_over;
        let backlogs = backlogs.unwrap_or_else(|| engine.survey_backlogs(now));
        let levels = is_over.then(|| Levels::within(most - limit / EXTRA_CUT_DIVISOR - sent.min(limit / 2), &backlogs));
        for (queue, report) in &backlogs {
            engine.transact(queue, now, |groups, txn| cap_backlog(groups, levels.map(|it| it.of(report)), txn));
        }
        let freed = used.saturating_sub(used_bytes(&engine.survey_backlogs(now)));
        self.unreturned_bytes += freed;
        is_over && freed > 0
    }

    pub(super) fn checkpoint_done(&mut self) {
        self.unreturned_bytes = 0;
    }
}

fn used_bytes(backlogs: &[(Arc<Queue>, BacklogReport)]) -> u64 {
    backlogs.iter().map(|(_, report)| report.disk_bytes).sum()
}

fn warn(engine: &EngineState, backlogs: &[(Arc<Queue>, BacklogReport)], limit_bytes: u64) {
    let Some((queue, _)) = backlogs.iter().max_by_key(|(_, report)| report.bytes) else { return };
    engine.services.counters.backlog_warnings.increment(1);
    tracing::warn!(
        furthest_behind = ?queue.client_in_log(),
        used_bytes = used_bytes(backlogs),
        limit_bytes,
        "the backlogs of MQTT sessions are on their way to the disk space that they may take"
    );
}

/// The sizes that backlogs are cut down to.
///
/// A level is common to many, because a shared message leaves the disk only when every backlog has dropped it.
#[derive(Clone, Copy)]
struct Levels {
    absent: u64,
    connected: u64,
}

impl Levels {
    /// The highest at which the backlogs take no more than `disk_bytes`.
    fn within<T>(disk_bytes: u64, backlogs: &[(T, BacklogReport)]) -> Self {
        let all = || backlogs.iter().map(|(_, report)| report);
        let connected = || all().filter(|report| report.is_connected);
        let allowance = highest(|level| {
            connected().map(|report| disk_bytes_at(level, report)).sum::<u64>() <= disk_bytes / CONNECTED_DIVISOR
        });
        let at = |level: u64| Self { absent: level, connected: level.max(allowance) };
        at(highest(|level| all().map(|report| disk_bytes_at(at(level).of(report), report)).sum::<u64>() <= disk_bytes))
    }

    fn of(self, backlog: &BacklogReport) -> u64 {
        if backlog.is_connected { self.connected } else { self.absent }
    }
}

/// The disk space that a backlog would take if it were cut down to `level`.
fn disk_bytes_at(level: u64, backlog: &BacklogReport) -> u64 {
    if backlog.bytes <= level {
        return backlog.disk_bytes;
    }
    (u128::from(backlog.disk_bytes) * u128::from(level) / u128::from(backlog.bytes)) as u64
}

/// The highest level that `fits`, given that all below it do too.
fn highest(fits: impl Fn(u64) -> bool) -> u64 {
    (0..u64::BITS).rev().fold(0, |level, bit| Some(level | 1 << bit).filter(|&higher| fits(higher)).unwrap_or(level))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlog(bytes: u64, disk_bytes: u64, is_connected: bool) -> ((), BacklogReport) {
        ((), BacklogReport { bytes, disk_bytes, is_connected, ..BacklogReport::default() })
    }

    #[test]
    fn only_the_largest_are_cut() {
        let backlogs = [100, 5000, 9000].map(|bytes| backlog(bytes, bytes, false));
        assert_eq!(Levels::within(12_100, &backlogs).absent, 7000);
        assert_eq!(Levels::within(4100, &backlogs).absent, 2000);
    }

    #[test]
    fn backlogs_that_share_their_messages_are_cut_together_and_before_a_smaller_one() {
        let mut backlogs = vec![backlog(10_000, 100, false); 100];
        backlogs.push(backlog(1000, 1000, false));
        assert_eq!(Levels::within(6000, &backlogs).absent, 5099);
    }

    #[test]
    fn a_connected_session_keeps_a_burst_among_many_small_backlogs() {
        let mut backlogs = vec![backlog(100, 100, false); 100];
        backlogs.push(backlog(2000, 2000, true));
        let Levels { absent, connected } = Levels::within(10_000, &backlogs);
        assert!(absent == 80 && connected >= 2000);
        assert_eq!(Levels::within(4000, &backlogs).connected, 1000);
    }
}
