//! How an AMQP 0.9.1 client ends its transactions.

use std::mem;

use super::SimClient;
use super::consuming::UnsettledDelivery;
use crate::socket::StepContext;
use crate::wire::Settlement;
use crate::{Counter, run_record};

/// What a client has sent since its last commit or rollback.
#[derive(Default)]
pub(super) struct OpenTransaction {
    pub publishes: Vec<usize>,
    pub settlements: Vec<(UnsettledDelivery, Settlement)>,
}

impl SimClient {
    /// Returns whether it sent a commit or a rollback.
    pub(super) fn end_transaction(&mut self, context: &mut StepContext<'_>) -> bool {
        let open = &mut self.connection().transaction;
        if (open.publishes.is_empty() && open.settlements.is_empty()) || !context.rng.chance(context.behavior.commit) {
            return false;
        }
        let OpenTransaction { publishes, settlements } = mem::take(open);
        let number = if context.rng.chance(context.behavior.roll_back) {
            run_record::count(Counter::RolledBack);
            note!("{} rolls back", self.name);
            self.unconfirmed.retain(|message| !publishes.contains(&message.number));
            self.unsettled.extend(settlements.into_iter().map(|(delivery, _)| delivery));
            None
        } else {
            let settlements = settlements.into_iter().map(|(it, settlement)| (it.copy, settlement, it.stamp));
            let number = context.oracle.commit_sent(publishes, settlements);
            note!("{} commits Transaction({number})", self.name);
            Some(number)
        };
        self.send(|codec, out| codec.end_transaction(number, out));
        true
    }
}
