//! A consumer whose group is in this process.

use std::task::Waker;

use weir_core::QueueConsumer;
use weir_model::{Delivery, DeliveryCredit, Outcome, StreamFilter, Time, ViewReaders};

pub(crate) struct LocalConsumer {
    pub member: QueueConsumer,
    filter: Option<Box<AppliedFilter>>,
}

/// A stream's filter is applied here, since the core cannot read a message's headers.
pub(super) struct AppliedFilter {
    pub filter: StreamFilter,
    pub readers: ViewReaders,
    pub waker: Waker,
    /// Whether it has taken deliveries out of the last poll, and so left credit unused.
    pub has_passed_over: bool,
}

impl LocalConsumer {
    pub(super) fn new(member: QueueConsumer, filter: Option<AppliedFilter>) -> Self {
        Self { member, filter: filter.map(Box::new) }
    }

    pub(super) fn poll(&mut self, now: Time, room: DeliveryCredit, deliveries: &mut Vec<Delivery>) {
        let first = deliveries.len();
        self.member.poll(now, room, deliveries);
        let Some(AppliedFilter { filter, readers, waker, has_passed_over }) = self.filter.as_deref_mut() else {
            return;
        };
        let polled = deliveries.len();
        let is_unwanted = |delivery: &mut Delivery| !filter.matches(&readers.view(delivery.message()));
        deliveries.extract_if(first.., is_unwanted).for_each(|it| self.member.settle(it.ack_token(), Outcome::Ack));
        *has_passed_over = deliveries.len() < polled;
        if *has_passed_over {
            waker.wake_by_ref();
        }
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.member.is_exhausted() && !self.filter.as_ref().is_some_and(|filter| filter.has_passed_over)
    }
}
