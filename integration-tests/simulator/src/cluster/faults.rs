//! The faults of machines and of the network. Any number can overlap, except that only one node at a time is without
//! its data, which is what the cluster promises to survive.

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use weir_cluster::{AdminCommand, NodeId};

use super::SimCluster;
use super::membership::OperatorTask;
use crate::rng::{Odds, Rng};
use crate::scenario::random_odds;
use crate::state::SimState;
use crate::{Counter, run_record};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerLoss,
    /// The disk stops after a few more operations, and then the power goes.
    PowerLossInDiskWork,
    PowerLossEverywhere,
    Terminate,
    Pause,
    SlowDisk,
    FullDisk,
    LostDisk,
    Isolate,
    BlockLink,
    SlowLink,
    ResetConnections,
    Replace,
    TransferLeader,
    Verify,
}

/// Each with its usual odds at a step.
const FAULTS: [(Fault, u64); 16] = [
    (Fault::Kill, 300),
    (Fault::PowerLoss, 300),
    (Fault::PowerLossInDiskWork, 300),
    (Fault::PowerLossEverywhere, 1000),
    (Fault::Terminate, 400),
    (Fault::Pause, 300),
    (Fault::SlowDisk, 400),
    (Fault::FullDisk, 400),
    (Fault::LostDisk, 100),
    (Fault::Isolate, 300),
    (Fault::BlockLink, 200),
    (Fault::SlowLink, 200),
    (Fault::ResetConnections, 200),
    (Fault::Replace, 200),
    (Fault::TransferLeader, 300),
    (Fault::Verify, 100),
];

pub(super) struct FaultInjector {
    odds: [(Fault, Odds); FAULTS.len()],
    /// The nodes that have had SIGTERM, and exit once they have handed over.
    terminating: Vec<(NodeId, Receiver<()>)>,
}

impl FaultInjector {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let odds = FAULTS.map(|(fault, usual)| (fault, random_odds(rng, usual)));
        note!("{odds:?}");
        Self { odds, terminating: Vec::new() }
    }

    pub(super) fn inject(&mut self, cluster: &mut SimCluster, state: &mut SimState) {
        for (fault, odds) in self.odds {
            if cluster.rng.chance(odds) {
                self.inject_one(fault, cluster, state);
                cluster.follow_term(state);
            }
        }
        self.finish_stops(cluster, state);
    }

    /// Ends the processes that have been told to stop and are ready to. Returns whether any others are left.
    pub(super) fn finish_stops(&mut self, cluster: &mut SimCluster, state: &mut SimState) -> bool {
        self.terminating.retain_mut(|(id, has_retired)| {
            let result = has_retired.try_recv();
            result.iter().for_each(|()| cluster.kill(*id, state));
            result == Err(TryRecvError::Empty)
        });
        if let Some(OperatorTask::Stop(id)) = cluster.operator.task {
            cluster.kill(id, state);
            if cluster.rng.coin_flip() {
                cluster.machine(id).lose_disk();
            }
            // No earlier request to remove it is to arrive after it has been added again.
            cluster.machines.keys().for_each(|&node| cluster.network.reset(node));
            cluster.operator.task = Some(OperatorTask::Add(id));
        }
        !self.terminating.is_empty()
    }

    fn inject_one(&mut self, fault: Fault, cluster: &mut SimCluster, state: &mut SimState) {
        let nodes = 1..=cluster.machines.len() as NodeId;
        let [any, other] = [(); 2].map(|()| cluster.rng.in_range(nodes.clone()));
        let id = cluster.leadership.node().filter(|_| cluster.rng.coin_flip()).unwrap_or(any);
        let (until, longest_delay) = (cluster.now + cluster.outage_ms(), cluster.election_timeout_ms);
        let is_possible = match fault {
            Fault::LostDisk | Fault::FullDisk | Fault::Replace => cluster.is_whole(),
            Fault::TransferLeader | Fault::Verify => cluster.operator.task.is_none(),
            _ => cluster.machines[&id].process.is_some(),
        };
        if !is_possible {
            return;
        }
        note!("{fault:?} at node {id}");
        let counter = match fault {
            Fault::Kill => {
                cluster.kill(id, state);
                Counter::Kill
            }
            Fault::PowerLoss => return cluster.cut_power(id, state),
            Fault::PowerLossInDiskWork => {
                let operations = cluster.rng.in_range(0..=30);
                let machine = cluster.machine(id);
                if machine.fails_until.is_none() {
                    machine.disk.fail_after(Some(operations));
                    machine.fails_until = Some(until);
                }
                return;
            }
            Fault::PowerLossEverywhere => return nodes.for_each(|id| cluster.cut_power(id, state)),
            Fault::Terminate => {
                state.shut_down_sessions(Some(id));
                let process = cluster.machines[&id].process.as_ref().unwrap();
                let node = process.cluster.clone();
                let stop = async move {
                    node.leave().await;
                    _ = Box::pin(node.retire()).await;
                };
                self.terminating.push((id, process.spawn(stop)));
                Counter::CleanStop
            }
            Fault::Pause => {
                cluster.machine(id).paused_until = until;
                state.nodes.entry(id).and_modify(|node| node.now = None);
                Counter::NodePause
            }
            Fault::SlowDisk => {
                cluster.machine(id).slow_disk_until = (until, cluster.rng.in_range(5..=longest_delay));
                Counter::SlowDisk
            }
            Fault::FullDisk => {
                let slack = cluster.rng.in_range(0..=2 * state.scenario.settings.storage.reserve_bytes);
                let machine = cluster.machine(id);
                machine.disk.set_capacity(Some(machine.disk.used_bytes() + slack));
                // It may give up its replica for want of room.
                (machine.full_until, machine.is_established) = (Some(until), false);
                state.oracle.disk_filled();
                Counter::FullDisk
            }
            Fault::LostDisk => {
                cluster.cut_power(id, state);
                cluster.machine(id).lose_disk();
                Counter::LostDisk
            }
            Fault::Isolate => {
                let (sends, receives) = cluster.rng.pick(&[(false, false), (true, false), (false, true)]);
                note!("node {id} sends: {sends}, receives: {receives}");
                let blocked = nodes.filter(|&it| it != id).flat_map(|it| [(sends, (id, it)), (receives, (it, id))]);
                blocked.filter(|(is_open, _)| !is_open).for_each(|(_, way)| cluster.network.block(way, until));
                Counter::Partition
            }
            Fault::BlockLink => {
                note!("nothing gets from node {id} to node {other}");
                cluster.network.block((id, other), until);
                Counter::Partition
            }
            Fault::SlowLink => {
                let most_ms = cluster.rng.in_range(5..=longest_delay);
                cluster.network.slow_down((id, other), until, most_ms);
                Counter::SlowLink
            }
            Fault::ResetConnections => {
                cluster.network.reset(id);
                Counter::PeerReset
            }
            Fault::Replace => {
                cluster.machine(id).is_established = false;
                cluster.operator.task = Some(OperatorTask::Remove(id));
                return;
            }
            Fault::TransferLeader | Fault::Verify => {
                let transfer = AdminCommand::TransferLeader(cluster.rng.coin_flip().then_some(other));
                let command = if let Fault::Verify = fault { AdminCommand::Verify } else { transfer };
                cluster.operator.task = Some(OperatorTask::Once(command));
                return;
            }
        };
        run_record::count(counter);
    }
}

impl SimCluster {
    /// Ends every fault now.
    pub(super) fn heal(&mut self) {
        self.network.heal();
        for machine in self.machines.values_mut() {
            (machine.down_until, machine.paused_until, machine.slow_disk_until) = (0, 0, (0, 0));
            machine.fails_until.iter_mut().chain(&mut machine.full_until).for_each(|until| *until = 0);
        }
    }
}
