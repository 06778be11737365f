//! The scenario that a seed generates. Each omits some faults and features and exaggerates others (swarm testing),
//! which reaches states that an even mix seldom does.

mod clients;
mod features;

use std::time::Duration;

use weir_core::{RetryPolicy, Settings};
use weir_model::{Filter, Mode, Overflow, QueueName, Retention};

use self::clients::client_specs;
pub(crate) use self::clients::{ClientSpec, MAX_WILL_DELAY};
pub(crate) use self::features::Features;
use crate::rng::{Odds, Rng};
use crate::workload::topology::{LETTER_QUEUES, TOPICS};

#[derive(Debug)]
pub(crate) struct Scenario {
    pub features: Features,
    pub settings: Settings,
    pub client_specs: Vec<ClientSpec>,
    /// The number of steps during which faults are injected.
    pub steps: u64,
    pub actor_weights: [(Actor, u64); 5],
    /// The most that the clock moves in one step.
    pub pace_ms: u64,
    /// The odds that others act while a worker waits for the disk. They are drawn again after each such step.
    pub overlap: Odds,
    pub faults: FaultRates,
    pub behavior: ClientBehavior,
}

/// Who acts in a step.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Actor {
    Worker,
    Connection,
    Client,
    Clock,
    Operator,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FaultRates {
    // At each step.
    pub crash: Odds,
    pub clean_stop: Odds,
    pub full_disk: Odds,
    pub pause: Odds,
    pub clock_step: Odds,
    // At each disk operation.
    pub crash_in_log: Odds,
    pub crash_in_checkpoint: Odds,
    pub crash_in_spill: Odds,
    pub crash_in_recovery: Odds,
    pub failed_write: Odds,
    pub failed_sync: Odds,
    pub failed_other: Odds,
    // At each redrive.
    pub crash_after_redrive: Odds,
    // At each start.
    pub flipped_bit: Odds,
    pub clock_step_while_down: Odds,
}

/// The odds of each client or network behavior, at each opportunity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientBehavior {
    pub publish: Odds,
    pub ordering_key: Odds,
    pub delay: Odds,
    pub resend: Odds,
    pub expiry: Odds,
    pub max_filler_bytes: usize,
    /// The odds that a body is about as large as a block of a segment, or larger.
    pub large_body: Odds,
    pub block_bytes: usize,
    /// The odds that a transaction ends with a commit, and with a rollback.
    pub commit: Odds,
    pub roll_back: Odds,
    pub settle: Odds,
    pub nack: Odds,
    pub reject: Odds,
    pub twice: Odds,
    pub removal: Odds,
    pub stall: Odds,
    /// For the clients that come and go.
    pub leave: Odds,
    pub discard_session: Odds,
    pub cut: Odds,
    pub vanish: Odds,
    pub fragment: Odds,
    pub socket_bytes: usize,
}

impl Scenario {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let features = Features::new(rng);
        let actor_weights = [
            (Actor::Worker, 2..=8),
            (Actor::Connection, 5..=12),
            (Actor::Client, 5..=12),
            (Actor::Clock, 1..=2),
            (Actor::Operator, features.operator_weight()),
        ];
        let settings = settings(features, rng);
        // Its clients take some steps to declare the queues and to subscribe.
        let setup_steps = if features.fan_out.is_some() { 150 } else { 0 };
        Self {
            features,
            client_specs: client_specs(features, rng),
            steps: setup_steps + rng.weighted(&[(300, 25), (500, 20), (1000, 4), (3000, 1)]),
            actor_weights: actor_weights.map(|(turn, weight)| (turn, rng.in_range(weight))),
            pace_ms: rng.pick(&[5, 50, 200, 800]),
            overlap: Odds(rng.pick(&[2, 3, 8])),
            faults: FaultRates::new(rng),
            behavior: ClientBehavior::new(features, &settings, rng),
            settings,
        }
    }
}

/// Returns "never" for half of the seeds. For the rest, the odds are between one in `usual / 2` and one in `usual * 3`.
pub(crate) fn random_odds(rng: &mut Rng, usual: u64) -> Odds {
    if rng.coin_flip() { Odds(rng.in_range(usual / 2..=usual * 3)) } else { Odds::NEVER }
}

impl FaultRates {
    /// For a cluster, whose machines have faults of their own.
    pub(crate) fn only_pauses(pause: Odds) -> Self {
        Self { pause, ..Self::default() }
    }

    fn new(rng: &mut Rng) -> Self {
        Self {
            crash: random_odds(rng, 200),
            clean_stop: random_odds(rng, 300),
            full_disk: random_odds(rng, 200),
            pause: random_odds(rng, 200),
            clock_step: random_odds(rng, 200),
            crash_in_log: random_odds(rng, 30),
            crash_in_checkpoint: random_odds(rng, 80),
            crash_in_spill: random_odds(rng, 5),
            crash_in_recovery: random_odds(rng, 40),
            failed_write: random_odds(rng, 80),
            failed_sync: random_odds(rng, 80),
            failed_other: random_odds(rng, 100),
            crash_after_redrive: random_odds(rng, 2),
            flipped_bit: random_odds(rng, 2),
            clock_step_while_down: random_odds(rng, 2),
        }
    }
}

impl ClientBehavior {
    fn new(features: Features, settings: &Settings, rng: &mut Rng) -> Self {
        Self {
            publish: Odds(rng.in_range(2..=5)),
            ordering_key: random_odds(rng, 2),
            delay: random_odds(rng, 4),
            resend: random_odds(rng, 2),
            expiry: if features.expiry { Odds(rng.in_range(1..=3)) } else { Odds::NEVER },
            max_filler_bytes: rng.weighted(&[(20, 50), (200, 45), (1500, 4), (12_000, 1)]),
            large_body: if features.fan_out.is_some() { Odds(rng.pick(&[2, 4, 12])) } else { Odds::NEVER },
            block_bytes: settings.storage.block_bytes as usize,
            commit: Odds(rng.pick(&[1, 2, 5])),
            roll_back: random_odds(rng, 4),
            settle: Odds(rng.pick(&[1, 1, 2, 4, 12])),
            nack: random_odds(rng, 3),
            reject: if features.redrives { Odds(rng.in_range(2..=4)) } else { random_odds(rng, 6) },
            twice: random_odds(rng, 10),
            removal: random_odds(rng, 10),
            stall: random_odds(rng, 60),
            leave: Odds(rng.pick(&[3, 8, 20])),
            discard_session: Odds(3),
            cut: random_odds(rng, 50),
            vanish: random_odds(rng, 70),
            fragment: random_odds(rng, 4),
            socket_bytes: rng.pick(&[400, 4000, 100_000]),
        }
    }

    pub(crate) fn filler_bytes(&self, rng: &mut Rng) -> usize {
        if rng.chance(self.large_body) {
            self.block_bytes / 2 + rng.below(2 * self.block_bytes)
        } else {
            rng.below(self.max_filler_bytes)
        }
    }

    /// Returns the behavior after the faults: clients ack everything at once, and stop publishing at random.
    pub(crate) fn without_faults(self) -> Self {
        let [publish, nack, reject, twice, removal, stall, cut, vanish, fragment] = [Odds::NEVER; _];
        let calm = Self { publish, nack, reject, twice, removal, stall, cut, vanish, fragment, ..self };
        let ([roll_back, leave, discard_session], [settle, commit]) = ([Odds::NEVER; _], [Odds(1); _]);
        Self { roll_back, leave, discard_session, settle, commit, ..calm }
    }
}

fn settings(features: Features, rng: &mut Rng) -> Settings {
    let mut settings = Settings::default();
    let storage = &mut settings.storage;
    storage.log_file_bytes = rng.in_range(200..=1200);
    storage.checkpoint_log_bytes = rng.in_range(700..=3000);
    storage.tail_bytes = rng.in_range(400..=2000);
    storage.block_bytes = rng.in_range(100..=700);
    storage.cache_bytes = rng.in_range(100..=3000);
    storage.reserve_bytes = rng.in_range(1000..=8000);

    let mut millis = |range| Duration::from_millis(rng.in_range(range));
    let queues = &mut settings.defaults;
    queues.visibility_timeout = millis(200..=10_000);
    queues.auto_commit_interval = millis(100..=5000);
    queues.consumer_timeout = millis(2000..=60_000);
    queues.steal_interval = millis(100..=3000);
    // No run outlasts this window, so a resent message is always deduplicated.
    queues.dedup_window = Duration::from_hours(100_000);
    queues.steal_enabled = rng.coin_flip();
    queues.max_delivery_count = rng.pick(&[1, 3, u32::MAX, u32::MAX]);
    queues.retry = rng.pick(&[RetryPolicy::IMMEDIATE, RetryPolicy::BACKOFF]);
    (queues.per_group, queues.per_key) = (features.jobs.per_group, features.jobs.per_key);
    if features.jobs.has_fairness_keys {
        // Every message is then over an eighth of a block, so a key's share of a round stays at one.
        settings.storage.block_bytes = settings.storage.block_bytes.min(160);
    }

    settings.session_queues.retention.max_messages = features.backlog_messages;
    settings.session_queues.overflow = overflow(features.backlogs_refuse);

    let events = settings.virtual_host("/").queues.entry(QueueName::new("events").unwrap()).or_default();
    (events.mode, events.topics) = (Some(Mode::Stream), Some(vec![Filter::parse(TOPICS).unwrap()]));
    if let Some(fan_out) = features.fan_out {
        let capped = settings.virtual_host("/").queues.entry(QueueName::new("capped").unwrap()).or_default();
        capped.topics = Some(vec![Filter::parse(TOPICS).unwrap()]);
        capped.set_retention(Retention { max_messages: Some(fan_out.capped_messages), ..Retention::default() });
        capped.overflow = Some(overflow(fan_out.capped_refuses));
        // Nobody reads the dead letters of these queues.
        for name in LETTER_QUEUES.into_iter().chain(["capped"]) {
            settings.virtual_host("/").queues.entry(QueueName::new(name).unwrap()).or_default().max_delivery_count =
                Some(u32::MAX);
        }
    }
    settings
}

fn overflow(refuses: bool) -> Overflow {
    if refuses { Overflow::Refuse } else { Overflow::DropOldest }
}
