//! A cluster in place of the single node. The clients and the oracle are the same, and see each term as one incarnation
//! of the broker. Each connection is to some node, and outlasts the terms.
//!
//! Each `machine` runs a `process` with the real cluster code, and they talk over the `network`. The simulator runs the
//! engine of the `leader`. The `faults` and the operator's changes of `membership` come between steps, and `run` leads
//! from the first start to the last check.

mod faults;
mod host;
mod leader;
#[cfg(test)]
mod link_tests;
mod machine;
mod membership;
mod network;
mod process;
mod run;

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cluster::{ClusterSecret, ClusterSettings, NodeId};

use self::leader::Leadership;
use self::machine::Machine;
use self::membership::Operator;
use self::network::Network;
pub(crate) use self::run::run;
use crate::node::SimNode;
use crate::rng::{Odds, Rng};
use crate::state::SimState;
use crate::{Counter, run_record};

/// If the clock moves further at once, every machine is paused meanwhile.
const LONGEST_RUN_MS: u64 = 2000;

struct SimCluster {
    /// The true milliseconds since the start of the run, as far as the machines have got.
    now: u64,
    election_timeout_ms: u64,
    machines: BTreeMap<NodeId, Machine>,
    network: Network,
    /// When the network next has something to deliver.
    next_arrival: Option<u64>,
    leadership: Leadership,
    operator: Operator,
    rng: Rng,
}

impl SimCluster {
    fn new(mut rng: Rng) -> Self {
        host::install(rng.next_u64());
        let peers = BTreeMap::from_iter((1..=rng.pick(&[3, 3, 3, 5])).map(|id| (id, id.to_string())));
        let mut settings = ClusterSettings::new(1, ClusterSecret("simulated".into()), peers.clone());
        settings.election_timeout = rng.pick(&[Duration::from_millis(400), settings.election_timeout]);
        settings.kept_log_bytes = rng.pick(&[500, 5000, settings.kept_log_bytes]);
        settings.part_bytes = rng.pick(&[150, 1000, settings.part_bytes]);
        let (most_skew_ms, drifts) = (rng.pick(&[0, 0, 30_000, 86_400_000]), rng.chance(Odds(3)));
        note!("{settings:?}, clocks that are up to {most_skew_ms} ms wrong, and drift: {drifts}");
        let mut machine = |id| {
            settings.id = id;
            (id, Machine::new(settings.clone(), most_skew_ms, drifts, &mut rng))
        };
        Self {
            now: 0,
            machines: peers.into_keys().map(&mut machine).collect(),
            election_timeout_ms: settings.election_timeout.as_millis() as u64,
            network: Network::default(),
            next_arrival: None,
            leadership: Leadership::new(most_skew_ms > 0, drifts),
            operator: Operator::default(),
            rng,
        }
    }

    fn machine(&mut self, id: NodeId) -> &mut Machine {
        self.machines.get_mut(&id).expect("the node exists")
    }

    /// The longest that a machine runs before the network looks at what it has sent.
    fn quiet_tick_ms(&self) -> u64 {
        self.election_timeout_ms / 32
    }

    /// Lets the machines catch up with the clock.
    fn catch_up(&mut self, state: &mut SimState) {
        check_errors(false);
        self.follow_engine(state);
        if state.elapsed_ms - self.now > LONGEST_RUN_MS {
            self.now = state.elapsed_ms - 1;
        }
        let has_run = self.now < state.elapsed_ms;
        while self.now < state.elapsed_ms {
            let most = self.quiet_tick_ms().min(state.elapsed_ms - self.now);
            self.tick(self.next_arrival.map_or(most, |due| due.saturating_sub(self.now).clamp(1, most)), state);
        }
        run_record::set_clock(self.now as i64);
        if has_run {
            self.machines.values_mut().for_each(Machine::check_replica_id);
        }
        self.operate();
    }

    fn tick(&mut self, ms: u64, state: &mut SimState) {
        let from = self.now;
        self.now += ms;
        run_record::set_clock(self.now as i64);
        for id in 1..=self.machines.len() as NodeId {
            self.end_due_faults(id, state);
            let machine = self.machines.get_mut(&id).unwrap();
            let is_due = machine.process.is_none() && machine.down_until <= from;
            let started = if is_due { machine.start(from, &state.scenario.settings, &self.network) } else { Ok(()) };
            let result = started.and_then(|()| machine.run(from, self.now));
            check_errors(!machine.is_established);
            if let Some(process) = &machine.process {
                let node = state.nodes.entry(id).or_insert_with(|| SimNode::new(process.uplink.clone()));
                node.now = machine.running_time(self.now);
            }
            if let Err(error) = result {
                note!("node {id} exits: {error}");
                check!(Recovers, machine.has_faulty_disk(), "node {id} exits, though its disk has not failed: {error}");
                self.kill(id, state);
            }
        }
        let machines = &self.machines;
        let accept = |id, socket| machines[&id].process.iter().zip([socket]).for_each(|(it, socket)| it.accept(socket));
        self.next_arrival = self.network.step(self.now, &mut self.rng, accept);
        self.follow_leaders(state);
    }

    /// Ends a node's process, which starts again a little later.
    fn kill(&mut self, id: NodeId, state: &mut SimState) {
        let down_until = self.now + self.outage_ms();
        let machine = self.machines.get_mut(&id).unwrap();
        machine.kill(|| {
            state.end_node(id);
            self.leadership.end_on(id, state);
        });
        machine.down_until = down_until;
    }

    /// A machine without power answers nothing, not even with a reset.
    fn cut_power(&mut self, id: NodeId, state: &mut SimState) {
        self.kill(id, state);
        let machine = self.machines.get_mut(&id).unwrap();
        machine.lose_power(self.now, &mut self.rng);
        let until = machine.down_until;
        self.machines.keys().for_each(|&other| self.network.block((id, other), until));
    }

    /// Some outages are too short for an election, and some outlast several.
    fn outage_ms(&mut self) -> u64 {
        let most = self.election_timeout_ms * self.rng.pick(&[1, 3, 6]);
        self.rng.in_range(1..=most)
    }

    fn end_due_faults(&mut self, id: NodeId, state: &mut SimState) {
        let now = self.now;
        let machine = self.machine(id);
        if machine.full_until.take_if(|until| *until <= now).is_some() {
            note!("the disk of node {id} has room again");
            machine.disk.set_capacity(None);
        }
        if machine.fails_until.is_some_and(|until| until <= now) {
            run_record::count(Counter::CrashInDiskWork);
            self.cut_power(id, state);
        }
    }
}

/// Checks what has been logged. A crash while a node discards its replica leaves files that count as damaged.
fn check_errors(may_have_discarded: bool) {
    for error in run_record::take_errors() {
        check!(ReplicasAgree, !error.contains("a replica differs"), "a node logs{error}");
        let is_damaged = error.contains("is damaged") && !may_have_discarded;
        check!(NothingLost, !is_damaged, "no bit was flipped, but a node logs{error}");
    }
}
