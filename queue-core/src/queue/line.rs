//! A member's leases, in the order in which it got them and so presumably works through them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::delivery::Receipt;
use crate::{Offset, Ticket, Time};

#[derive(Default)]
pub(super) struct Line {
    /// Receipts rise along the line.
    leases: VecDeque<Lease>,
    /// When the lease at the front got there.
    first_since: Time,
}

#[derive(Clone, Copy)]
struct Lease {
    ticket: Ticket,
    sent: Time,
    /// A lease runs from the latest `start` at or before its place. So one write restarts all that are behind,
    /// and the front lease is always the next to expire.
    start: Time,
}

/// A lease that ended without an answer.
pub(super) struct Lost {
    pub ticket: Ticket,
    /// Whether the member must have been working on it. Those that waited behind it are not to blame.
    pub is_failure: bool,
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.leases.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    pub(super) fn push(&mut self, ticket: Ticket, now: Time) {
        if self.is_empty() {
            self.first_since = now;
        }
        self.leases.push_back(Lease { ticket, sent: now, start: now });
    }

    /// The member has answered for `receipt`, so the leases that were waiting their turn behind it start again.
    pub(super) fn restart_behind(&mut self, receipt: Receipt, now: Time) {
        let behind = self.find(receipt).map_or_else(|index| index, |index| index + 1);
        if let Some(lease) = self.leases.get_mut(behind) {
            lease.start = lease.start.max(now);
        }
    }

    pub(super) fn remove(&mut self, receipt: Receipt, now: Time) {
        let Ok(index) = self.find(receipt) else { return };
        let removed = self.leases.remove(index);
        if let Some((removed, next)) = removed.zip(self.leases.get_mut(index)) {
            next.start = next.start.max(removed.start);
        }
        if index == 0 {
            self.first_since = now;
        }
    }

    pub(super) fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.leases.iter().map(|lease| lease.ticket.offset)
    }

    pub(super) fn expiry(&self, timeout: Duration) -> Option<Time> {
        self.leases.front().map(|lease| lease.start + timeout)
    }

    /// The next lease that has run out. It is a failure if it was at the front all along.
    pub(super) fn expired(&self, timeout: Duration, now: Time) -> Option<Lost> {
        let lease = self.leases.front().filter(|lease| lease.start + timeout <= now)?;
        Some(Lost { ticket: lease.ticket, is_failure: self.first_since <= lease.start })
    }

    /// Every lease, as lost when the member disconnects. The one at the front is a failure.
    pub(super) fn abandoned(&self) -> Vec<Lost> {
        self.leases
            .iter()
            .enumerate()
            .map(|(index, lease)| Lost { ticket: lease.ticket, is_failure: index == 0 })
            .collect()
    }

    /// Those behind the front that have been held for `at_least`, newest first.
    pub(super) fn waiting(&self, at_least: Duration, now: Time) -> impl Iterator<Item = Ticket> {
        self.leases.iter().skip(1).rev().filter(move |lease| lease.sent + at_least <= now).map(|lease| lease.ticket)
    }

    fn find(&self, receipt: Receipt) -> Result<usize, usize> {
        match self.leases.front() {
            Some(front) if front.ticket.receipt == receipt => Ok(0),
            _ => self.leases.binary_search_by_key(&receipt, |lease| lease.ticket.receipt),
        }
    }
}
