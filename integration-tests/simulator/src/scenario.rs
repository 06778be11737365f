//! The scenario that a seed generates. Each omits some faults and features and exaggerates others (swarm testing),
//! which reaches states that an even mix seldom does.

use std::time::Duration;

use weir_core::{RetryPolicy, Settings};
use weir_model::{Filter, Mode, QueueName};

use crate::protocol::Protocol;
use crate::rng::{Odds, Rng};
use crate::workload::{Route, Subscription, TOPICS};

#[derive(Debug)]
pub(crate) struct Scenario {
    pub settings: Settings,
    pub client_specs: Vec<ClientSpec>,
    /// The number of steps during which faults are injected.
    pub steps: u64,
    pub actor_weights: [(Actor, u64); 5],
    /// Whether every answer reaches its gateway in a later step.
    pub delays_answers: bool,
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
    Answer,
}

#[derive(Clone, Copy, Debug)]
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
    pub crash_in_recovery: Odds,
    pub failed_write: Odds,
    pub failed_sync: Odds,
    pub failed_other: Odds,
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
    pub max_filler_bytes: usize,
    pub settle: Odds,
    pub nack: Odds,
    pub reject: Odds,
    pub twice: Odds,
    pub removal: Odds,
    pub stall: Odds,
    pub cut: Odds,
    pub vanish: Odds,
    pub fragment: Odds,
    pub socket_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientSpec {
    pub protocol: Protocol,
    /// Whether its MQTT session outlasts its connection.
    pub is_persistent: bool,
    /// Whether it settles jobs with `$ack` and the like.
    pub settles_by_command: bool,
    pub prefetch: u64,
    pub subscriptions: Vec<Subscription>,
    pub routes: Vec<Route>,
}

impl Scenario {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let delays_answers = rng.chance(Odds(3));
        let actor_weights = [
            (Actor::Worker, 2..=8),
            (Actor::Connection, 5..=12),
            (Actor::Client, 5..=12),
            (Actor::Clock, 1..=2),
            (Actor::Answer, if delays_answers { 3..=12 } else { 0..=0 }),
        ];
        Self {
            delays_answers,
            settings: settings(rng),
            client_specs: client_specs(rng),
            steps: rng.weighted(&[(300, 25), (500, 20), (1000, 4), (3000, 1)]),
            actor_weights: actor_weights.map(|(turn, weight)| (turn, rng.in_range(weight))),
            pace_ms: rng.pick(&[5, 50, 200, 800]),
            overlap: Odds(rng.pick(&[2, 3, 8])),
            faults: FaultRates::new(rng),
            behavior: ClientBehavior::new(rng),
        }
    }

    /// Whether a job can fail often enough to become a dead letter.
    pub(crate) fn limits_deliveries(&self) -> bool {
        self.settings.defaults.max_delivery_count < u32::MAX
    }
}

/// Returns "never" for half of the seeds. For the rest, the odds are between one in `usual / 2` and one in `usual * 3`.
fn random_odds(rng: &mut Rng, usual: u64) -> Odds {
    if rng.coin_flip() { Odds(rng.in_range(usual / 2..=usual * 3)) } else { Odds::NEVER }
}

impl FaultRates {
    fn new(rng: &mut Rng) -> Self {
        Self {
            crash: random_odds(rng, 200),
            clean_stop: random_odds(rng, 300),
            full_disk: random_odds(rng, 200),
            pause: random_odds(rng, 200),
            clock_step: random_odds(rng, 200),
            crash_in_log: random_odds(rng, 30),
            crash_in_checkpoint: random_odds(rng, 80),
            crash_in_recovery: random_odds(rng, 40),
            failed_write: random_odds(rng, 80),
            failed_sync: random_odds(rng, 80),
            failed_other: random_odds(rng, 100),
            flipped_bit: random_odds(rng, 2),
            clock_step_while_down: random_odds(rng, 2),
        }
    }
}

impl ClientBehavior {
    fn new(rng: &mut Rng) -> Self {
        Self {
            publish: Odds(rng.in_range(2..=5)),
            ordering_key: random_odds(rng, 2),
            delay: random_odds(rng, 4),
            resend: random_odds(rng, 2),
            max_filler_bytes: rng.weighted(&[(20, 50), (200, 45), (1500, 4), (12_000, 1)]),
            settle: Odds(rng.pick(&[1, 1, 2, 4, 12])),
            nack: random_odds(rng, 3),
            reject: random_odds(rng, 6),
            twice: random_odds(rng, 10),
            removal: random_odds(rng, 10),
            stall: random_odds(rng, 60),
            cut: random_odds(rng, 50),
            vanish: random_odds(rng, 70),
            fragment: random_odds(rng, 4),
            socket_bytes: rng.pick(&[400, 4000, 100_000]),
        }
    }

    /// Returns the behavior after the faults: clients ack everything at once, and stop publishing at random.
    pub(crate) fn without_faults(self) -> Self {
        let [publish, nack, reject, twice, removal, stall, cut, vanish, fragment] = [Odds::NEVER; _];
        Self { publish, settle: Odds(1), nack, reject, twice, removal, stall, cut, vanish, fragment, ..self }
    }
}

fn settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings::default();
    let storage = &mut settings.storage;
    storage.log_file_bytes = rng.in_range(200..=1200);
    storage.checkpoint_log_bytes = rng.in_range(700..=3000);
    storage.tail_bytes = rng.in_range(400..=2000);
    storage.block_bytes = rng.in_range(100..=700);
    storage.cache_bytes = rng.in_range(100..=3000);
    storage.reserve_bytes = rng.in_range(1000..=8000);

    let mut millis = |range| Duration::from_millis(rng.in_range(range));
    // A backlog then loses nothing on a full disk, so every confirmed message must arrive.
    settings.session_queues.overflow = weir_model::Overflow::Refuse;
    let queues = &mut settings.defaults;
    queues.visibility_timeout = millis(200..=10_000);
    queues.auto_commit_interval = millis(100..=5000);
    queues.consumer_timeout = millis(2000..=60_000);
    queues.steal_interval = millis(100..=3000);
    // No run outlasts this window, so a resent message is always deduplicated.
    queues.dedup_window = Duration::from_hours(100_000);
    queues.steal_enabled = rng.coin_flip();
    queues.max_delivery_count = rng.pick(&[1, 3, u32::MAX, u32::MAX]);
    queues.retry = rng.pick(&[RetryPolicy::IMMEDIATE, RetryPolicy::default()]);

    let events = settings.queues.entry(QueueName::new("events").unwrap()).or_default();
    (events.mode, events.topics) = (Some(Mode::Stream), vec![Filter::parse(TOPICS).unwrap()]);
    settings
}

fn client_specs(rng: &mut Rng) -> Vec<ClientSpec> {
    use Subscription::*;
    let mut subscriptions = vec![Workers, DeadLetters];
    let optional = [
        Workers,
        Workers,
        EuWorkers,
        EuWorkers,
        ScratchWorkers,
        AutoCommit,
        AutoCommit,
        ManualCommit,
        SessionQos1,
        SessionQos2,
        SharedSessions,
        SharedSessions,
    ];
    subscriptions.extend(optional.into_iter().filter(|_| rng.chance(Odds(3))));
    let mut client_specs: Vec<ClientSpec> = Vec::new();
    for subscription in subscriptions {
        let host = client_specs.iter_mut().find(|spec| spec.can_take(subscription)).filter(|_| rng.chance(Odds(3)));
        match host {
            Some(spec) => spec.subscriptions.push(subscription),
            None => client_specs.push(ClientSpec::consumer(subscription, rng)),
        }
    }
    for _ in 0..rng.in_range(2..=3) {
        client_specs.push(ClientSpec::new(rng.pick(&Protocol::ALL), rng));
    }
    for spec in &mut client_specs {
        if spec.subscriptions.is_empty() || rng.chance(Odds(4)) {
            let special = if spec.protocol.is_mqtt() { Route::Topic } else { Route::Exchange };
            let routes = [Route::Jobs, Route::Events, Route::Scratch, special, special];
            spec.routes = routes.into_iter().filter(|_| rng.coin_flip()).chain([Route::Jobs]).collect();
        }
    }
    client_specs
}

impl ClientSpec {
    fn new(protocol: Protocol, rng: &mut Rng) -> Self {
        Self {
            protocol,
            is_persistent: protocol.is_mqtt() && rng.coin_flip(),
            settles_by_command: protocol == Protocol::Mqtt5 && rng.coin_flip(),
            prefetch: rng.pick(&[1, 3, 20]),
            subscriptions: Vec::new(),
            routes: Vec::new(),
        }
    }

    pub(crate) fn consumer(subscription: Subscription, rng: &mut Rng) -> Self {
        loop {
            let spec = Self::new(rng.pick(&Protocol::ALL), rng);
            if spec.can_take(subscription) {
                return Self { subscriptions: vec![subscription], ..spec };
            }
        }
    }

    fn can_take(&self, subscription: Subscription) -> bool {
        // MQTT 3 has no properties, which tell subscriptions, offsets and dead letters apart.
        let is_mqtt3 = self.protocol == Protocol::Mqtt3;
        let is_able = match subscription {
            Subscription::SessionQos1 | Subscription::SessionQos2 | Subscription::SharedSessions => {
                self.is_persistent && self.subscriptions.iter().all(|other| other.queue().is_some())
            }
            Subscription::ManualCommit => self.protocol == Protocol::Mqtt5,
            Subscription::DeadLetters | Subscription::LateReader => !is_mqtt3,
            // A session forgets its subscription to a queue that is deleted.
            Subscription::ScratchWorkers => !is_mqtt3 && !self.is_persistent,
            Subscription::Workers | Subscription::EuWorkers | Subscription::AutoCommit => true,
        };
        let is_taken = self.subscriptions.iter().any(|other| is_mqtt3 || other.address() == subscription.address());
        is_able && !is_taken
    }
}
