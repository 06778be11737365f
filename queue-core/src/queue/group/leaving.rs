//! What a member hands back when it leaves in good order. None of that counts as failed.

use std::collections::VecDeque;
use std::time::Duration;

use weir_model::{EventKind, LeaveReason, Offset, Time};

use super::settings::MemberSettings;
use super::settler::DeliverySettler;
use crate::queue::{Event, MemberNumber, QueueTxn};
use crate::state::{DeliveryAttempts, FailureKind, GroupChange};

/// Some libraries nack their buffer just before they say that they are leaving. This is how long before.
const PARDON_WITHIN: Duration = Duration::from_secs(1);
const MAX_PARDONS: usize = 4096;

/// What a group needs to know about a member for when it leaves.
#[derive(Default)]
pub(super) struct Departure {
    /// Its client has said that it is leaving.
    has_begun: bool,
    has_handed_back_oldest: bool,
    /// Its latest nacks of deliveries that were behind an older one, and so may never have been started.
    overtaking_nacks: VecDeque<(Time, Offset)>,
}

impl Departure {
    pub(super) fn note_overtaking_nack(&mut self, offset: Offset, now: Time) {
        let nacks = &mut self.overtaking_nacks;
        while nacks.len() >= MAX_PARDONS || nacks.front().is_some_and(|&(at, _)| now.since(at) > PARDON_WITHIN) {
            nacks.pop_front();
        }
        nacks.push_back((now, offset));
    }
}

impl DeliverySettler<'_> {
    /// The member's client has said that it is leaving.
    pub(crate) fn begin_leaving(&mut self, key: MemberNumber, txn: &mut QueueTxn<'_>) {
        let member = &mut self.members[key];
        if member.settings.fails_by_leaving {
            return;
        }
        member.departure.has_begun = true;
        for (at, offset) in std::mem::take(&mut member.departure.overtaking_nacks) {
            if txn.now.since(at) <= PARDON_WITHIN && txn.progress(self.key).attempts(offset).failures > 0 {
                txn.change_group(self.key, GroupChange::Pardon(offset));
            }
        }
    }

    /// Takes back all that a member holds as it goes.
    pub(super) fn take_back(&mut self, key: MemberNumber, leave_reason: LeaveReason, txn: &mut QueueTxn<'_>) {
        if leave_reason == LeaveReason::Left {
            self.begin_leaving(key, txn);
        }
        let (member, held) = (&self.members[key], Vec::from_iter(self.members[key].in_flight.offsets()));
        let kind = if leave_reason == LeaveReason::Lost { EventKind::WorkerLost } else { EventKind::Returned };
        txn.note(Event::in_group(kind, self.key).by(&member.client), held.iter().copied());
        for offset in held {
            self.members.end_lease(offset, txn);
            if leave_reason == LeaveReason::BrokerStopping {
                self.dispatcher.retry(offset, Some(key), txn);
            } else {
                self.fail_unless_leaving(offset, key, FailureKind::Suspect, true, txn);
            }
        }
    }

    /// Call it when a lease has ended. `was_oldest` is whether the member held no older one.
    pub(super) fn fail_unless_leaving(
        &mut self,
        offset: Offset,
        key: MemberNumber,
        kind: FailureKind,
        was_oldest: bool,
        txn: &mut QueueTxn<'_>,
    ) {
        let departure = &mut self.members[key].departure;
        if !departure.has_begun {
            return self.fail(offset, key, kind, None, txn);
        }
        let was_running = was_oldest && !std::mem::replace(&mut departure.has_handed_back_oldest, true);
        let delay = if was_running { self.hand_back_delay(offset, key, txn) } else { Duration::ZERO };
        self.retry_after(delay, offset, key, txn);
    }

    /// A worker that crashes may still close in good order. The job that it keeps leaving on must let the others pass.
    fn hand_back_delay(&self, offset: Offset, key: MemberNumber, txn: &QueueTxn<'_>) -> Duration {
        let member = &self.members[key];
        let MemberSettings { failure_limit, retry, .. } = member.settings;
        let DeliveryAttempts { deliveries, failures, .. } = txn.progress(self.key).attempts(offset);
        let times = deliveries.saturating_sub(failures);
        let Some(excess) = failure_limit.and_then(|limit| times.checked_sub(limit)) else { return Duration::ZERO };
        tracing::warn!(
            queue = ?txn.queue.name,
            group = ?member.origin.group_id,
            %offset,
            times,
            client = ?member.client,
            "consumers keep leaving while they work on this message, which may be what stops them",
        );
        // It starts at the second retry's backoff, since the first retry may have none.
        retry.backoff(excess.saturating_add(2), offset.0)
    }
}
