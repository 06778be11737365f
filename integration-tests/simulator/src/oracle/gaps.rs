//! The checks on gaps in a session's backlog. It may lose messages only at a bound, and never silently.

use super::Oracle;
use crate::workload::{MessageCopy, Subscription};
use crate::{Counter, run_record};

/// What is known of the messages that one client's session has missed.
#[derive(Default)]
pub(super) struct Gap {
    subscription: Option<Subscription>,
    /// The number that the operator is shown.
    missed: u64,
    /// The sum of the numbers that the client has been told. It may be told of one gap twice.
    told: u64,
}

impl Oracle {
    /// Backlogs reach their share of the disk only if that is small.
    pub(crate) fn disk_filled(&mut self) {
        self.has_disk_filled = true;
    }

    pub(crate) fn gap_told(&mut self, client: &str, missed: u64) {
        note!("{client} hears that it has missed {missed} messages");
        self.gaps.entry(client.into()).or_default().told += missed;
    }

    /// Records how many messages the operator is shown that a client's session has missed.
    pub(crate) fn gap_shown(&mut self, client: &str, subscription: Subscription, missed: u64) {
        let has_bound = self.has_disk_filled || self.features.backlog_messages.is_some();
        let may_miss = has_bound && !self.features.backlogs_refuse;
        check!(NothingLost, may_miss || missed == 0, "{client} has missed {missed} messages, though there was room");
        let gap = self.gaps.entry(client.into()).or_default();
        (gap.subscription, gap.missed) = (Some(subscription), missed);
    }

    /// Call it once the client has connected after the last gap.
    pub(crate) fn check_gap_told(&self, client: &str) {
        let (missed, told) = self.gaps.get(client).map_or((0, 0), |gap| (gap.missed, gap.told));
        check!(GapsAreTold, told >= missed, "{client} has missed {missed} messages, and was told of {told}");
    }

    pub(super) fn missed_by(&self, subscription: Subscription) -> u64 {
        self.gaps.values().filter(|gap| gap.subscription == Some(subscription)).map(|gap| gap.missed).sum()
    }

    /// Checks the copies that only a gap can explain.
    pub(super) fn check_gaps(&self, lost: &[MessageCopy]) {
        for copy in lost {
            run_record::count(Counter::Missed);
            let count = lost.iter().filter(|other| other.subscription == copy.subscription).count() as u64;
            let missed = self.missed_by(copy.subscription);
            check!(GapsAreTold, count <= missed, "{copy} is one of {count} that are gone, but the gap is {missed}");
        }
    }
}
