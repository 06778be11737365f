//! The checks on `rate_limit` and `max_in_flight` in the groups of `jobs`.
//!
//! A client cannot tell exactly when a delivery began, so each check counts only the deliveries of which it is certain.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_core::{DeliveryLimits, Rate};
use weir_model::Time;

use super::{Oracle, OutputStamp, Receiver};
use crate::wire::Delivery;
use crate::workload::{MessageCopy, Subscription};
use crate::{Counter, run_record};

/// The lateness that a group may make up for.
const SLACK: Duration = Duration::from_millis(25);

pub(super) struct JobDelivery {
    pub copy: MessageCopy,
    pub connection: u64,
    pub stamp: OutputStamp,
    /// The broker decided on it at this time or later.
    earliest: Time,
    /// These two are unknown over MQTT 3.
    pub receipt: Option<u64>,
    pub is_first: bool,
}

impl Oracle {
    pub(super) fn note_job_delivery(
        &mut self,
        copy: MessageCopy,
        receiver: Receiver<'_>,
        delivery: &Delivery,
        stamp: OutputStamp,
    ) {
        if !Subscription::ON_JOBS.contains(&copy.subscription) {
            return;
        }
        let starts = || self.engine_starts.iter().filter(|&&(tick, _)| tick < stamp.tick);
        // An engine may start at an earlier time than the last one had reached.
        let at_least = |tick: u64, time: Time| starts().filter(|it| it.0 > tick).map(|it| it.1).fold(time, Time::min);
        let (sent, opened) = (self.messages[copy.number].sent, stamp.decided_since);
        let connected =
            if self.is_cluster { Some(at_least(opened.tick, opened.now)) } else { starts().next_back().map(|it| it.1) };
        self.job_deliveries.push(JobDelivery {
            copy,
            connection: receiver.connection,
            stamp,
            earliest: at_least(sent.tick, sent.now).max(connected.unwrap_or_default()),
            receipt: delivery.property("receipt").map(|receipt| receipt.parse().unwrap()),
            is_first: delivery.property("delivery-count") == Some("1"),
        });
    }

    pub(crate) fn lifting_rates(&mut self) {
        self.rates_lifted = self.rates_lifted.or(Some(self.tick()));
    }

    pub(super) fn check_limits(&self) {
        // A key of None stands for the whole group.
        let mut limited = BTreeMap::<_, Vec<_>>::new();
        for delivery in &self.job_deliveries {
            let key = self.messages[delivery.copy.number].message.fairness_key;
            limited.entry((delivery.copy.subscription, None)).or_default().push(delivery);
            key.into_iter()
                .for_each(|key| limited.entry((delivery.copy.subscription, Some(key))).or_default().push(delivery));
        }
        for (who @ (_, key), mut deliveries) in limited {
            let jobs = self.features.jobs;
            let DeliveryLimits { rate_limit, burst, max_in_flight } =
                if key.is_some() { jobs.per_key } else { jobs.per_group };
            deliveries.sort_by_key(|delivery| delivery.stamp.tick);
            if let Some(excess) = rate_limit.and_then(|rate| self.most_over_rate(&deliveries, rate)) {
                check!(WithinLimits, excess <= i64::from(burst), "{who:?} got {excess} jobs more than its rate allows");
                (excess == i64::from(burst)).then(|| run_record::count(Counter::AtRateLimit));
            }
            if let Some((most, held)) = max_in_flight.zip(max_in_flight.and_then(|_| self.most_held(&deliveries))) {
                check!(WithinLimits, held <= most as usize, "{who:?} held {held} jobs at once");
                (held == most as usize).then(|| run_record::count(Counter::AtMaxInFlight));
            }
        }
    }

    /// The most by which the deliveries in any span of time exceed what the rate alone allows for it.
    fn most_over_rate(&self, deliveries: &[&JobDelivery], Rate { count, period }: Rate) -> Option<i64> {
        let limited = || deliveries.iter().filter(|it| self.rates_lifted.is_none_or(|tick| it.stamp.tick < tick));
        let spans = limited().flat_map(|first| {
            (1..).zip(limited().filter(|it| it.earliest >= first.earliest)).map(|(started, last)| {
                let length = last.stamp.clock.since(first.earliest) + SLACK;
                started - (length.as_millis() * u128::from(count) / period.as_millis()) as i64
            })
        });
        spans.max()
    }

    /// The most jobs whose leases certainly ran at one time.
    fn most_held(&self, deliveries: &[&JobDelivery]) -> Option<usize> {
        let mut last_served = BTreeMap::new();
        deliveries.iter().for_each(|it| _ = last_served.insert(it.connection, it.stamp.tick));
        let held_at = |moment: OutputStamp| {
            let is_held = |it: &&&JobDelivery| {
                let leased_at = if self.is_cluster { it.earliest } else { it.stamp.now };
                (it.stamp.tick..=last_served[&it.connection]).contains(&moment.tick)
                    && it.stamp.decided_since.incarnation == moment.incarnation
                    && moment.clock < leased_at + self.lease
                    && self.histories[&it.copy].answered.is_none_or(|tick| moment.tick < tick)
            };
            deliveries.iter().filter(is_held).count()
        };
        deliveries.iter().map(|delivery| held_at(delivery.stamp)).max()
    }
}
