//! All the state of a run, and the faults that come between steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use weir_cluster::NodeId;
use weir_core::{CLOCK_TOLERANCE, Engine, MemoryDisk, QueueReport};
use weir_model::Time;

use crate::broker::{SimBroker, WorkerKind};
use crate::client::SimClient;
use crate::clock::MachineClocks;
use crate::damage::BitFlipInjector;
use crate::node::SimNode;
use crate::oracle::Oracle;
use crate::protocol::Protocol;
use crate::rng::{Odds, Rng};
use crate::scenario::{ClientSpec, FaultRates, Scenario};
use crate::socket::{SimSocket, StepContext};
use crate::ticks::TickHistory;
use crate::workload::Subscription;
use crate::{Counter, run_record};

pub(crate) const EPOCH_MS: u64 = 1_800_000_000_000;
const OVERLAPS_PER_STEP: u64 = 2;
const MAX_PAUSE_MS: u64 = 3_600_000;
/// The odds at each step that a full disk gets space back, and that the broker notices a vanished client.
const RECOVERY_ODDS: Odds = Odds(120);

/// A shared handle on the state. It is unlocked while the broker may use the disk, since the disk locks it too.
#[derive(Clone)]
pub(crate) struct SharedState(Arc<Mutex<SimState>>);

impl SharedState {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(SimState::new(seed))))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, SimState> {
        self.0.try_lock().expect("no connection touches the disk")
    }
}

pub(crate) struct SimState {
    pub scenario: Scenario,
    /// `None` once the faults are over.
    pub faults: Option<FaultRates>,
    pub rng: Rng,
    /// The true time, which the broker's time must follow.
    pub now: Time,
    /// How far the clock has been advanced in all. Unlike `now`, this never follows a broker.
    pub elapsed_ms: u64,
    pub machine: MachineClocks,
    pub memory_disk: MemoryDisk,
    pub capacity: Option<u64>,
    /// Whether the disk of a cluster's leader may fail any operation.
    pub has_faulty_disk: bool,
    pub damage: BitFlipInjector,
    /// Whether a checkpoint has met a failed read or a flipped bit.
    pub has_checkpoint_misread: bool,
    pub broker: Option<SimBroker>,
    /// The running nodes of a cluster.
    pub nodes: BTreeMap<NodeId, SimNode>,
    /// When a connection last had a turn, as `elapsed_ms` has it.
    pub last_turn_ms: u64,
    /// How many incarnations of the broker have ended, including those that never finished recovery.
    pub incarnation: u64,
    /// The worker steps in progress. All but the last are waiting for the disk.
    pub worker_steps: Vec<WorkerStep>,
    /// How many more steps may overlap disk operations. Each can cause more of them, so a run needs a limit.
    pub overlaps_left: u64,
    pub oracle: Oracle,
    pub ticks: TickHistory,
    clients: Vec<SimClient>,
    /// Sockets that their clients have abandoned.
    abandoned: Vec<SimSocket>,
}

pub(crate) struct WorkerStep {
    pub kind: WorkerKind,
    pub is_compacting: bool,
    /// A disk operation has failed during this step.
    pub may_fail: bool,
    pub must_fail: bool,
}

impl WorkerStep {
    pub(crate) fn of(kind: WorkerKind) -> Self {
        Self { kind, is_compacting: false, may_fail: false, must_fail: false }
    }
}

impl SimState {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let scenario = Scenario::new(&mut rng);
        note!(
            "{:?}\n{:?}\n{:?}\n{:?}\n{:?}",
            scenario.features,
            scenario.settings.storage,
            scenario.settings.defaults,
            scenario.faults,
            scenario.behavior
        );
        Self {
            faults: Some(scenario.faults),
            rng,
            now: Time::from_ms(EPOCH_MS),
            elapsed_ms: 0,
            machine: MachineClocks::default(),
            memory_disk: MemoryDisk::default(),
            capacity: None,
            has_faulty_disk: false,
            damage: BitFlipInjector::default(),
            has_checkpoint_misread: false,
            broker: None,
            nodes: BTreeMap::new(),
            last_turn_ms: 0,
            incarnation: 0,
            worker_steps: Vec::new(),
            overlaps_left: OVERLAPS_PER_STEP * scenario.steps,
            oracle: Oracle::new(&scenario),
            ticks: TickHistory::for_seed(seed),
            clients: scenario
                .client_specs
                .iter()
                .enumerate()
                .map(|(index, spec)| SimClient::new(index, spec.clone()))
                .collect(),
            abandoned: Vec::new(),
            scenario,
        }
    }

    pub(crate) fn engine(&self) -> (Engine, Time) {
        (self.broker.as_ref().expect("the broker is running").engine.clone(), self.now)
    }

    /// Whether a leader serves every running node of the cluster.
    pub(crate) fn is_served(&self) -> bool {
        self.broker.as_ref().is_some_and(SimBroker::is_serving) && self.nodes.values().all(|it| it.uplink.is_served())
    }

    pub(crate) fn advance_clock(&mut self, ms: u64) {
        self.elapsed_ms += ms;
        run_record::set_clock(self.elapsed_ms as i64);
        self.set_clock(self.now + Duration::from_millis(ms));
    }

    fn set_clock(&mut self, now: Time) {
        self.now = now;
        self.oracle.see_clock(now);
    }

    fn split(&mut self) -> (StepContext<'_>, &mut Vec<SimClient>, &mut Vec<SimSocket>) {
        let Self { scenario, rng, now, broker, nodes, oracle, clients, abandoned, .. } = self;
        let (behavior, features) = (&scenario.behavior, scenario.features);
        (StepContext { broker: broker.as_ref(), nodes, rng, oracle, behavior, features, now: *now }, clients, abandoned)
    }

    /// Lets some client act. Returns whether one had anything to do.
    pub(crate) fn run_client(&mut self) -> bool {
        let (mut context, clients, abandoned) = self.split();
        context.rng.rotated_indexes(clients.len()).any(|index| clients[index].act(&mut context, abandoned))
    }

    /// Gives some connection a turn. Returns whether one was due.
    pub(crate) fn run_connection(&mut self) -> bool {
        let (mut context, clients, abandoned) = self.split();
        abandoned.retain(|socket| !socket.is_closed());
        let has_run = context.rng.rotated_indexes(clients.len() + abandoned.len()).any(|index| {
            let socket = match index.checked_sub(clients.len()) {
                Some(index) => Some(&mut abandoned[index]),
                None => clients[index].socket(),
            };
            let Some(socket) = socket else { return false };
            socket.is_due(&context).then(|| socket.turn(&mut context)).is_some()
        });
        self.last_turn_ms = if has_run { self.elapsed_ms } else { self.last_turn_ms };
        has_run
    }

    /// Visits the sockets of a cluster's node, or those of the single node.
    fn for_each_socket(&mut self, node: Option<NodeId>, visit: fn(&mut SimSocket, &mut StepContext<'_>)) {
        let (mut context, clients, abandoned) = self.split();
        let sockets = clients.iter_mut().filter_map(SimClient::socket).chain(abandoned);
        sockets.filter(|socket| socket.node() == node).for_each(|socket| visit(socket, &mut context));
    }

    pub(crate) fn shut_down_sessions(&mut self, node: Option<NodeId>) {
        node.and_then(|id| self.nodes.get_mut(&id)).into_iter().for_each(|node| node.is_accepting = false);
        self.for_each_socket(node, SimSocket::shut_down);
    }

    /// Ends the connections of a node whose process has ended.
    pub(crate) fn end_node(&mut self, node: NodeId) {
        self.for_each_socket(Some(node), SimSocket::abort);
        self.nodes.remove(&node);
    }

    /// Injects the faults that leave the broker running.
    pub(crate) fn inject_faults(&mut self, faults: &FaultRates) {
        if self.rng.chance(faults.pause) {
            self.pause();
        }
        if let Some(SimBroker { engine, .. }) = self.broker.as_ref().filter(|_| self.rng.chance(faults.clock_step)) {
            self.machine.step(&mut self.rng);
            engine.observe_clock(self.machine.system(self.now), self.now);
            self.machine.recorded(engine.appended());
        }
        if self.capacity.is_none() && self.rng.chance(faults.full_disk) {
            let slack = self.rng.in_range(0..=2 * self.scenario.settings.storage.reserve_bytes);
            run_record::count(Counter::FullDisk);
            self.oracle.disk_filled();
            self.set_capacity(Some(self.memory_disk.used_bytes() + slack));
        } else if self.capacity.is_some() && self.rng.chance(RECOVERY_ODDS) {
            self.set_capacity(None);
        }
        if !self.abandoned.is_empty() && self.rng.chance(RECOVERY_ODDS) {
            self.abandoned[0].is_hung_up = true;
        }
    }

    fn set_capacity(&mut self, capacity: Option<u64>) {
        note!("the disk has {} bytes in use, and room for {capacity:?}", self.memory_disk.used_bytes());
        self.capacity = capacity;
        self.memory_disk.set_capacity(capacity);
    }

    fn pause(&mut self) {
        let most = self.rng.pick(&[30_000, MAX_PAUSE_MS]);
        let pause = self.rng.in_range(1000..=most);
        run_record::count(Counter::Pause);
        note!("everything pauses");
        self.advance_clock(pause);
    }

    /// Checks the time at which an engine has started. If it could not know the true time, the run adopts the engine's.
    pub(crate) fn resume_time(&mut self, engine: &Engine) {
        let resumed = engine.started_at();
        let error = resumed.since(self.now).max(self.now.since(resumed).saturating_sub(self.machine.allowed_lag()));
        let is_right = error <= CLOCK_TOLERANCE || !self.machine.can_tell_the_time();
        check!(TimeRunsEvenly, is_right, "the broker's time is wrong by {error:?}");
        self.machine.redefine(self.now, resumed);
        self.machine.recorded(engine.appended());
        self.adopt_time(resumed);
    }

    pub(crate) fn adopt_time(&mut self, time: Time) {
        self.set_clock(time);
        self.oracle.clock_set_back(time);
        self.clients.iter_mut().for_each(SimClient::wake_up);
    }

    pub(crate) fn crash(&mut self) {
        self.end_incarnation(false);
        if self.rng.chance(Odds(3)) {
            // Writes without an fsync stay in the page cache, and a later power loss may still drop them.
            run_record::count(Counter::Kill);
            note!("the broker is killed");
        } else {
            self.lose_power();
        }
    }

    pub(crate) fn lose_power(&mut self) {
        let quarters_kept = self.rng.below(5);
        run_record::count(Counter::PowerLoss);
        self.machine.reboot();
        note!("the power fails, and {quarters_kept} in 4 of the unsynced changes survive");
        self.memory_disk = self.memory_disk.after_power_loss(|| {
            let survives = self.rng.below(4) < quarters_kept;
            if !survives {
                run_record::count(Counter::Dropped);
            }
            survives
        });
        self.memory_disk.set_capacity(self.capacity);
        self.damage.power_lost();
    }

    pub(crate) fn end_incarnation(&mut self, is_clean: bool) {
        self.incarnation += 1;
        if let Some(broker) = self.broker.take() {
            self.machine.broker_ended(broker.engine.committed());
            self.oracle.ended(broker.engine.committed(), is_clean);
            self.for_each_socket(None, SimSocket::abort);
            broker.links.inspect(|links| drop(links.close()));
        }
    }

    /// Ends all faults, and adds a reader that checks what the stream has kept.
    pub(crate) fn end_faults(&mut self) {
        note!("the faults are over");
        (self.faults, self.scenario.behavior) = (None, self.scenario.behavior.without_faults());
        self.set_capacity(None);
        self.damage.restore(&self.memory_disk);
        self.abandoned.iter_mut().for_each(|socket| socket.is_hung_up = true);
        self.clients.iter_mut().for_each(SimClient::end_faults);
        let late_reader = ClientSpec::consumer(Subscription::LateReader, self.scenario.features, &mut self.rng);
        self.clients.push(SimClient::new(self.clients.len(), ClientSpec { prefetch: 100, ..late_reader }));
    }

    /// Lets the oracle see what the list of sessions says of their gaps.
    pub(crate) fn list_gaps(&mut self) {
        let mqtt = &self.broker.as_ref().expect("the broker is running").mqtt;
        for (client, _, subscription) in self.clients.iter().filter_map(SimClient::lasting_session) {
            let missed = mqtt.session(client, self.now).expect("its client is connected").missed;
            self.oracle.gap_shown(client, subscription, missed);
        }
    }

    /// Checks that each MQTT 5 client has heard of its gaps. Call it once all have connected again.
    pub(crate) fn check_gaps_told(&self) {
        let sessions = self.clients.iter().filter_map(SimClient::lasting_session);
        let with_properties = sessions.filter(|&(_, protocol, _)| protocol == Protocol::Mqtt5);
        with_properties.for_each(|(client, ..)| self.oracle.check_gap_told(client));
    }

    /// Describes something that should have drained by now and has not.
    pub(crate) fn unfinished(&self, queues: &[QueueReport], session_queues: &[QueueReport]) -> Option<String> {
        let subscriptions = || self.scenario.client_specs.iter().flat_map(|spec| &spec.subscriptions);
        // If no client reads the dead letters, the operator redrives them.
        let is_consumed = |name| {
            let mut classic = subscriptions().chain([&Subscription::DeadLetters]).filter(|it| it.is_classic());
            classic.any(|subscription| subscription.queue() == Some(name))
        };
        let is_behind = |queue: &QueueReport| queue.groups.iter().any(|it| it.lag + it.pending + it.delayed > 0);
        let queue = queues.iter().find(|it| is_behind(it) || (it.messages > 0 && is_consumed(it.name.as_str())));
        let backlog = queue.or(session_queues.iter().find(|session_queue| session_queue.messages > 0));
        let leaked =
            self.abandoned.iter().any(|socket| !socket.is_closed()).then(|| "a closed connection lives on".into());
        self.clients.iter().find_map(SimClient::unfinished).or(leaked).or(backlog.map(|queue| format!("{queue:?}")))
    }
}
