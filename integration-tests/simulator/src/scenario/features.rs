//! The parts of the workload that only some seeds have, so that each run stays short.

use std::ops::RangeInclusive;
use std::time::Duration;

use weir_core::{DeliveryLimits, Rate};

use crate::rng::{Odds, Rng};
use crate::workload::topology::FanOut;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Features {
    /// One publish goes to many queues and sessions, which let go of it at different times.
    pub fan_out: Option<FanOut>,
    /// A limit on each session's backlog.
    pub backlog_messages: Option<u64>,
    /// Whether a backlog at a bound refuses publishes. If not, it drops its oldest messages.
    pub backlogs_refuse: bool,
    pub expiry: bool,
    pub retained: bool,
    pub wills: bool,
    pub transactions: bool,
    pub redrives: bool,
    pub jobs: JobFeatures,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobFeatures {
    pub has_fairness_keys: bool,
    pub per_group: DeliveryLimits,
    pub per_key: DeliveryLimits,
    /// The odds that a client cancels one of its jobs, at each opportunity.
    pub cancel: Odds,
    /// The odds that a worker defers a job in place of a nack.
    pub defer: Odds,
}

impl JobFeatures {
    /// Two seeds in three have none.
    fn new(rng: &mut Rng) -> Self {
        if !rng.chance(Odds(3)) {
            return Self::default();
        }
        let mut limits = |odds| DeliveryLimits {
            rate_limit: rng
                .chance(odds)
                .then(|| Rate { count: 1, period: Duration::from_millis(rng.pick(&[50, 700, 5000])) }),
            burst: rng.pick(&[1, 1, 4]),
            max_in_flight: rng.chance(odds).then(|| rng.pick(&[1, 2, 5])),
        };
        let (per_group, per_key) = (limits(Odds(3)), limits(Odds(4)));
        let (cancel, defer) = (Odds(rng.pick(&[0, 2, 6])), Odds(rng.pick(&[0, 2])));
        Self { has_fairness_keys: !rng.chance(Odds(5)), per_group, per_key, cancel, defer }
    }
}

impl Features {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let jobs = JobFeatures::new(&mut rng.fork());
        let fan_out = rng.chance(Odds(3)).then(|| FanOut {
            capped_messages: rng.in_range(1..=8),
            capped_refuses: rng.chance(Odds(4)),
            mirror_messages: rng.coin_flip().then(|| rng.in_range(1..=6)),
            dead_letters_at_least_once: rng.coin_flip(),
        });
        let [expiry, retained, wills, transactions, redrives] = [(); _].map(|()| rng.chance(Odds(4)));
        let backlogs_refuse = rng.chance(Odds(4));
        let backlog_messages =
            (fan_out.is_some() && !backlogs_refuse && rng.chance(Odds(4))).then(|| rng.in_range(2..=8));
        Self { fan_out, backlog_messages, backlogs_refuse, expiry, retained, wills, transactions, redrives, jobs }
    }

    /// How often an operator looks into the queues, or redrives dead letters.
    pub(super) fn operator_weight(self) -> RangeInclusive<u64> {
        match self {
            Self { redrives: true, .. } => 2..=4,
            Self { fan_out: Some(_), .. } | Self { expiry: true, .. } => 1..=1,
            _ => 0..=0,
        }
    }
}
