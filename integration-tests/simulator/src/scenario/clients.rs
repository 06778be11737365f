//! The clients of a scenario: what each speaks, subscribes to and publishes.

use std::time::Duration;

use super::Features;
use crate::protocol::Protocol;
use crate::rng::{Odds, Rng};
use crate::workload::{Route, Subscription};

pub(crate) const MAX_WILL_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct ClientSpec {
    pub protocol: Protocol,
    /// Whether its MQTT session outlasts its connection.
    pub is_persistent: bool,
    /// Whether it settles jobs with `$ack` and the like.
    pub settles_by_command: bool,
    /// Whether its AMQP 0.9.1 channel uses transactions in place of confirms.
    pub is_transactional: bool,
    /// If this is set, every connection has a will with this delay.
    pub will_delay: Option<Duration>,
    /// If this is set, the client leaves now and then, and has these odds of returning at each opportunity.
    pub returns: Option<Odds>,
    pub prefetch: u64,
    pub subscriptions: Vec<Subscription>,
    pub routes: Vec<Route>,
}

pub(super) fn client_specs(features: Features, rng: &mut Rng) -> Vec<ClientSpec> {
    let mut specs: Vec<ClientSpec> = Vec::new();
    for subscription in subscriptions(features, rng) {
        // Subscriptions share clients more often where there are many, so that each client has enough turns.
        let shares = Odds(if features.fan_out.is_some() { 2 } else { 3 });
        match specs.iter_mut().find(|spec| spec.can_take(subscription, features) && rng.chance(shares)) {
            Some(spec) => spec.subscriptions.push(subscription),
            None => specs.push(ClientSpec::consumer(subscription, features, rng)),
        }
    }
    for spec in &mut specs {
        // An absent consumer leaves a backlog, which a transient queue must spill.
        let is_transient = spec.subscriptions.contains(&Subscription::TransientWorkers);
        if spec.resubscribes() || is_transient || (features.fan_out.is_some() && rng.chance(Odds(3))) {
            spec.returns = Some(Odds(rng.pick(&[4, 15, 60])));
        }
    }

    let needs_amqp091 = features.fan_out.is_some() || features.transactions;
    let mut publishers = Vec::from_iter(needs_amqp091.then_some(Protocol::Amqp091));
    publishers.extend(features.retained.then(|| rng.pick(&Protocol::MQTT)));
    publishers.resize_with(rng.in_range(2..=3) as usize, || rng.pick(&Protocol::ALL));
    specs.extend(publishers.into_iter().map(|protocol| ClientSpec::new(protocol, rng)));
    for spec in &mut specs {
        if spec.subscriptions.is_empty() || (!spec.resubscribes() && rng.chance(Odds(4))) {
            spec.routes = routes(spec.protocol, features, rng);
        }
        spec.is_transactional = features.transactions && spec.protocol == Protocol::Amqp091 && !rng.chance(Odds(4));
        // Its transactions then have both publishes and acks.
        if spec.is_transactional && spec.subscriptions.is_empty() && rng.coin_flip() {
            spec.subscriptions.push(Subscription::Workers);
        }
    }
    if features.wills {
        specs.extend((0..rng.in_range(1..=2)).map(|_| ClientSpec::with_will(rng)));
    }
    specs
}

fn subscriptions(features: Features, rng: &mut Rng) -> Vec<Subscription> {
    use Subscription::*;
    let mut all = vec![Workers];
    let mut optional = vec![Workers, Workers, EuWorkers, EuWorkers, ScratchWorkers, AutoCommit, AutoCommit];
    optional.extend([ManualCommit, Session(0), Session(1), SharedSessions, SharedSessions]);
    // A consumer of dead letters leaves few to redrive.
    if features.redrives { &mut optional } else { &mut all }.push(DeadLetters);
    if features.fan_out.is_some() {
        all.extend([MirrorWorkers, MirrorLetters(0), MirrorLetters(1), CappedWorkers, Session(2), Session(3)]);
        all.extend([LetterSession, ScratchSession, TransientWorkers].into_iter().filter(|_| rng.coin_flip()));
    }
    if features.retained {
        all.push(RetainedReader(0));
        optional.push(RetainedReader(1));
    }
    all.extend(optional.into_iter().filter(|_| rng.chance(Odds(3))));
    all
}

/// A route that is listed more often is taken more often.
fn routes(protocol: Protocol, features: Features, rng: &mut Rng) -> Vec<Route> {
    use Route::*;
    let special = if protocol.is_mqtt() { Topic } else { Exchange };
    let mut routes = Vec::from_iter([Jobs, Events, Scratch, special, special].into_iter().filter(|_| rng.coin_flip()));
    routes.push(Jobs);
    if features.fan_out.is_some() {
        routes.extend(if protocol.is_mqtt() { [Topic; 4] } else { [Fanout, Fanout, Fanout, Archive] });
    }
    if features.retained && protocol.is_mqtt() {
        routes.extend([Retained, Retained, Retained, RetainedRemoval]);
    }
    routes
}

impl ClientSpec {
    fn new(protocol: Protocol, rng: &mut Rng) -> Self {
        Self {
            protocol,
            is_persistent: protocol.is_mqtt() && rng.coin_flip(),
            settles_by_command: protocol == Protocol::Mqtt5 && rng.coin_flip(),
            is_transactional: false,
            will_delay: None,
            returns: None,
            prefetch: rng.pick(&[1, 3, 20]),
            subscriptions: Vec::new(),
            routes: Vec::new(),
        }
    }

    pub(crate) fn consumer(subscription: Subscription, features: Features, rng: &mut Rng) -> Self {
        loop {
            let spec = Self::new(rng.pick(&Protocol::ALL), rng);
            if spec.can_take(subscription, features) {
                return Self { subscriptions: vec![subscription], ..spec };
            }
        }
    }

    /// It has no subscription, since the broker may disconnect a consumer before it has read its DISCONNECT.
    fn with_will(rng: &mut Rng) -> Self {
        let spec = Self::new(rng.pick(&Protocol::MQTT), rng);
        let has_delay = spec.protocol == Protocol::Mqtt5 && spec.is_persistent && rng.coin_flip();
        let delay = Duration::from_secs(if has_delay { rng.in_range(1..=MAX_WILL_DELAY.as_secs()) } else { 0 });
        Self { will_delay: Some(delay), returns: Some(Odds(3)), routes: vec![Route::Jobs], ..spec }
    }

    /// Whether it subscribes on every connection, even if its session is persistent.
    pub(crate) fn resubscribes(&self) -> bool {
        matches!(self.subscriptions[..], [Subscription::ScratchSession | Subscription::RetainedReader(_)])
    }

    /// Whether its session expires, and is sometimes discarded by a Clean Start.
    pub(crate) fn has_scratch_session(&self) -> bool {
        self.subscriptions == [Subscription::ScratchSession]
    }

    fn can_take(&self, subscription: Subscription, features: Features) -> bool {
        use Subscription::*;
        // MQTT 3 has no properties, which tell subscriptions, offsets and dead letters apart.
        let is_mqtt3 = self.protocol == Protocol::Mqtt3;
        let is_able = match subscription {
            Session(_) | SharedSessions | LetterSession => {
                self.is_persistent && self.subscriptions.iter().all(|other| other.queue().is_some())
            }
            ScratchSession => self.is_persistent && !is_mqtt3 && self.subscriptions.is_empty(),
            RetainedReader(_) => self.protocol.is_mqtt() && self.subscriptions.is_empty(),
            ManualCommit => self.protocol == Protocol::Mqtt5,
            TransientWorkers => self.protocol == Protocol::Amqp091,
            DeadLetters | LateReader => !is_mqtt3,
            // A session forgets its subscription to a queue that is deleted.
            ScratchWorkers => !is_mqtt3 && !self.is_persistent,
            // Only its offset tells a redriven job from the one that failed.
            Workers | EuWorkers => !(is_mqtt3 && features.redrives),
            // Each refusal of its own publishes would disconnect it before it could make room for them.
            CappedWorkers => !(is_mqtt3 && features.fan_out.is_some_and(|fan_out| fan_out.capped_refuses)),
            AutoCommit | MirrorWorkers | MirrorLetters(_) => true,
        };
        let is_taken = self.subscriptions.iter().any(|other| is_mqtt3 || other.address() == subscription.address());
        is_able && !is_taken && !self.resubscribes()
    }
}
