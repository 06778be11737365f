//! The parts of the workload that only some seeds have, so that each run stays short.

use std::ops::RangeInclusive;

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
}

impl Features {
    pub(super) fn new(rng: &mut Rng) -> Self {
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
        Self { fan_out, backlog_messages, backlogs_refuse, expiry, retained, wills, transactions, redrives }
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
