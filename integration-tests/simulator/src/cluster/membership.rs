//! The cluster's operator, who replaces nodes, moves the leadership and compares the replicas, one request at a time.

use tokio::sync::oneshot::Receiver;
use tokio::sync::oneshot::error::TryRecvError;
use weir_cluster::{AdminCommand, ClusterChangeError, NodeId};

use super::SimCluster;
use crate::{Counter, run_record};

type Answer = Result<(), ClusterChangeError>;

#[derive(Default)]
pub(super) struct Operator {
    pub task: Option<OperatorTask>,
    answer: Option<Receiver<Answer>>,
    next_request_at: u64,
}

#[derive(Clone, Debug)]
pub(super) enum OperatorTask {
    /// It is repeated until the node has left.
    Remove(NodeId),
    /// The node is out, and its process is to be stopped.
    Stop(NodeId),
    /// It is repeated until the node is ready, since an addition that has not committed can be undone.
    Add(NodeId),
    Once(AdminCommand),
}

impl SimCluster {
    /// Whether an operator would say that the cluster can spare any one node.
    pub(super) fn is_whole(&self) -> bool {
        self.operator.task.is_none() && self.machines.values().all(|machine| machine.is_established)
    }

    pub(super) fn operate(&mut self) {
        self.note_ready_nodes();
        match self.operator.answer.as_mut().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => {}
            Some(answer) => self.take_answer(answer.ok()),
            None if self.now >= self.operator.next_request_at => self.send_request(),
            None => {}
        }
    }

    /// This is what `/readyz` says.
    fn note_ready_nodes(&mut self) {
        for machine in self.machines.values_mut().filter(|it| !it.is_established && !it.has_faulty_disk()) {
            let is_leaving = matches!(self.operator.task, Some(OperatorTask::Remove(id) | OperatorTask::Stop(id)) if id == machine.id());
            let Some(process) = machine.process.as_ref().filter(|_| !is_leaving) else { continue };
            let views = process.cluster.views();
            let view = views.borrow();
            machine.is_established = view.leader.is_some() && view.has_caught_up && view.is_voter && !view.awaits_copy;
        }
    }

    fn send_request(&mut self) {
        let command = match self.operator.task.clone() {
            None | Some(OperatorTask::Stop(_)) => return,
            Some(OperatorTask::Add(id)) if self.machines[&id].is_established => {
                run_record::count(Counter::Replaced);
                self.operator.task = None;
                return;
            }
            Some(OperatorTask::Add(id)) => AdminCommand::Add(id, id.to_string()),
            Some(OperatorTask::Remove(id)) => AdminCommand::Remove(id),
            Some(OperatorTask::Once(command)) => command,
        };
        let id = self.rng.in_range(1..=self.machines.len() as NodeId);
        let Some(process) = &self.machines[&id].process else { return };
        note!("the operator asks node {id} for {command:?}");
        let cluster = process.cluster.clone();
        self.operator.answer = Some(process.spawn(async move { Box::pin(cluster.execute(command)).await }));
    }

    /// None if the node has ended.
    fn take_answer(&mut self, answer: Option<Answer>) {
        note!("the operator is told {answer:?}");
        (self.operator.answer, self.operator.next_request_at) = (None, self.now + self.election_timeout_ms / 2);
        self.operator.task = match (self.operator.task.take(), answer) {
            (Some(OperatorTask::Remove(id)), Some(Ok(()) | Err(ClusterChangeError::NoSuchMember(_)))) => {
                Some(OperatorTask::Stop(id))
            }
            (Some(OperatorTask::Once(_)), _) => None,
            (task, _) => task,
        };
    }
}
