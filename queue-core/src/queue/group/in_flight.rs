//! A member's unsettled deliveries, in the order in which it got them and so presumably works through them.

use std::collections::VecDeque;
use std::time::Duration;

use weir_model::{AckToken, DeliveryReceipt, Offset, Time};

#[derive(Default)]
pub(crate) struct InFlight {
    /// Sorted by receipt.
    leases: VecDeque<Lease>,
    /// How many leases have been extended. While none has, the one at the front is always the next to expire.
    extended: usize,
}

#[derive(Clone, Copy)]
struct Lease {
    ack_token: AckToken,
    sent: Time,
    /// A lease runs from the latest `start` of itself and all before it, so one write restarts every lease behind.
    start: Time,
    /// Its own length, once it has been extended.
    extension: Option<Duration>,
    /// How many the member held when this was sent.
    ahead: usize,
}

/// What a delivery that has ended shows about its member's speed.
#[derive(Clone, Copy)]
pub(crate) struct Turnaround {
    pub took: Duration,
    /// How many the member held when it was sent.
    pub ahead: usize,
    /// How many earlier deliveries the member still holds.
    pub overtook: usize,
}

impl InFlight {
    pub(crate) fn len(&self) -> usize {
        self.leases.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    pub(crate) fn push(&mut self, ack_token: AckToken, now: Time) {
        self.leases.push_back(Lease { ack_token, sent: now, start: now, extension: None, ahead: self.len() });
    }

    /// The member has settled `receipt`, so the leases that were waiting behind it start again.
    pub(super) fn restart_behind(&mut self, receipt: DeliveryReceipt, now: Time) {
        let behind = self.find(receipt).map_or_else(|index| index, |index| index + 1);
        if let Some(lease) = self.leases.get_mut(behind) {
            lease.start = lease.start.max(now);
        }
    }

    pub(crate) fn remove(&mut self, receipt: DeliveryReceipt, now: Time) -> Option<Turnaround> {
        let index = self.find(receipt).ok()?;
        let removed = self.leases.remove(index)?;
        self.extended -= usize::from(removed.extension.is_some());
        if let Some(next) = self.leases.get_mut(index) {
            next.start = next.start.max(removed.start);
        }
        Some(Turnaround { took: now.since(removed.sent), ahead: removed.ahead, overtook: index })
    }

    pub(super) fn contains(&self, receipt: DeliveryReceipt) -> bool {
        self.find(receipt).is_ok()
    }

    pub(super) fn is_oldest(&self, receipt: DeliveryReceipt) -> bool {
        self.find(receipt) == Ok(0)
    }

    pub(super) fn has_extension(&self) -> bool {
        self.extended > 0
    }

    pub(super) fn oldest_sent(&self) -> Option<Time> {
        self.leases.front().map(|lease| lease.sent)
    }

    pub(super) fn newest(&self) -> Option<DeliveryReceipt> {
        self.leases.back().map(|lease| lease.ack_token.receipt)
    }

    pub(crate) fn tokens(&self) -> impl DoubleEndedIterator<Item = AckToken> {
        self.leases.iter().map(|lease| lease.ack_token)
    }

    pub(crate) fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.leases.iter().map(|lease| lease.ack_token.offset)
    }

    /// Each lease's offset, when it was sent, and when it ends.
    pub(crate) fn deadlines(&self, timeout: Option<Duration>) -> impl Iterator<Item = (Offset, Time, Option<Time>)> {
        self.leases.iter().scan(Time::default(), move |start, lease| {
            *start = lease.start.max(*start);
            let length = lease.extension.or(timeout).filter(|&length| length != Duration::MAX);
            Some((lease.ack_token.offset, lease.sent, length.map(|length| *start + length)))
        })
    }

    /// Starts a lease again with a length of its own, and with it those behind.
    pub(crate) fn extend(&mut self, receipt: DeliveryReceipt, length: Duration, now: Time) {
        let Ok(index) = self.find(receipt) else { return };
        let lease = &mut self.leases[index];
        lease.start = lease.start.max(now);
        self.extended += usize::from(lease.extension.replace(length).is_none());
    }

    pub(crate) fn expiry(&self, timeout: Option<Duration>) -> Option<Time> {
        self.contenders(timeout).map(|(_, _, end)| end).min()
    }

    /// The next lease that has expired, and when it started.
    pub(crate) fn expired(&self, timeout: Option<Duration>, now: Time) -> Option<(AckToken, Time)> {
        let (index, start, _) = self.contenders(timeout).find(|&(_, _, end)| end <= now)?;
        Some((self.leases[index].ack_token, start))
    }

    /// The place, start and end of each lease that could be the next to expire.
    fn contenders(&self, timeout: Option<Duration>) -> impl Iterator<Item = (usize, Time, Time)> {
        let (mut start, mut extended_left) = (Time::default(), self.extended);
        let mut is_covered = false;
        let leases = self.leases.iter().enumerate().map_while(move |(index, lease)| {
            // An ordinary lease ends no later than any ordinary one behind it.
            if is_covered && extended_left == 0 {
                return None;
            }
            start = start.max(lease.start);
            extended_left -= usize::from(lease.extension.is_some());
            is_covered |= lease.extension.is_none();
            Some(lease.extension.or(timeout).map(|length| (index, start, start + length)))
        });
        leases.flatten()
    }

    /// The deliveries after the first, newest first.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Offset> {
        self.leases.iter().skip(1).rev().map(|lease| lease.ack_token.offset)
    }

    fn find(&self, receipt: DeliveryReceipt) -> Result<usize, usize> {
        match self.leases.front() {
            Some(front) if front.ack_token.receipt == receipt => Ok(0),
            _ => self.leases.binary_search_by_key(&receipt, |lease| lease.ack_token.receipt),
        }
    }
}
