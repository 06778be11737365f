//! A queue's settings as an operator sees and changes them, and what a change would drop.

use std::sync::Arc;

use weir_model::{Mode, Offset, Overflow, QueueArguments, QueueName, QueueType, Refusal, Time};

use super::QueueAdmin;
use crate::engine::Engine;
use crate::queue::{DropEstimate, SettingsReport, become_stream, declare_queue};
use crate::settings::{QueueFacts, QueueOverrides, Settings};
use crate::state::QueueChange;
use crate::storage::{Lsn, StorageResult};

/// The messages that one queue would lose at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedDrop {
    /// The virtual host and the name. None for the backlog of a session.
    pub queue: Option<(String, QueueName)>,
    pub messages: u64,
}

impl Engine {
    /// What all queues would lose under `settings`. `own` gives a queue's own settings, if those change too. This
    /// blocks.
    pub fn expected_drops(
        &self,
        settings: &Settings,
        own: impl Fn(&str, &QueueName) -> Option<QueueOverrides>,
        now: Time,
    ) -> StorageResult<Vec<ExpectedDrop>> {
        let mut drops = Vec::new();
        for queue in self.state.catalog.all() {
            let admin = QueueAdmin { engine: Arc::clone(&self.state), queue: queue.clone() };
            let messages = admin.expected_drop(settings, own(queue.host.as_str(), &queue.name), now)?;
            if messages > 0 {
                let queue = (!queue.is_backlog).then(|| (queue.host.as_str().to_owned(), queue.name.clone()));
                drops.push(ExpectedDrop { queue, messages });
            }
        }
        Ok(drops)
    }
}

impl QueueAdmin {
    pub fn settings(&self, now: Time) -> SettingsReport {
        let settings = self.engine.catalog.settings();
        self.txn(now, |_, txn| {
            let (arguments, own) = (txn.contents.ledger.arguments.clone(), &txn.contents.ledger.settings);
            let sources = settings.sources(txn.contents.facts(), QueueOverrides::from_list(own));
            SettingsReport {
                in_effect: txn.effective.shown(),
                for_plain_consumers: txn.effective.plain,
                sources: sources.into_iter().map(|(source, overrides)| (source, overrides.into_owned())).collect(),
                queue_type: QueueType::of(txn.contents.ledger.mode, arguments.as_ref()),
                arguments,
            }
        })
    }

    /// What a client would declare it with: its arguments if it has any, with its true type and flags.
    pub fn arguments(&self, now: Time) -> QueueArguments {
        let (mode, declared) =
            self.txn(now, |_, txn| (txn.contents.ledger.mode, txn.contents.ledger.arguments.clone()));
        let (queue_type, mut arguments) = (QueueType::of(mode, declared.as_ref()), declared.unwrap_or_default());
        arguments.set_type(queue_type);
        arguments.transient &= !self.is_durable();
        arguments
    }

    /// The dead-letter exchange in effect, and the routing key if one is set.
    pub fn dead_letter_route(&self, now: Time) -> Option<(String, Option<String>)> {
        self.txn(now, |_, txn| {
            let settings = &txn.effective.all;
            Some((settings.dead_letter_exchange.clone()?, settings.dead_letter_routing_key.clone()))
        })
    }

    /// Replaces the queue's own settings, for its present members and messages too. `mode` is not looked at.
    pub fn set_settings(&self, settings: &QueueOverrides, now: Time) -> Lsn {
        self.store_settings(settings, now);
        self.engine.apply_settings(&self.queue, now)
    }

    /// Like `set_settings`, but they take effect only when the queue [follows](Engine::follow_settings) them.
    pub fn store_settings(&self, settings: &QueueOverrides, now: Time) {
        self.txn(now, |_, txn| txn.change(QueueChange::Configure(settings.to_list())));
    }

    /// As a client's declaration, except that it does not count as a use of the queue.
    pub fn declare(&self, arguments: &QueueArguments, now: Time) -> Result<(), Refusal> {
        self.txn(now, |groups, txn| declare_queue(groups, arguments, true, txn))
    }

    pub fn become_stream(&self, now: Time) {
        self.txn(now, become_stream);
    }

    /// How many messages the queue would drop, or dead-letter, under `settings` and with `own` as its own. This blocks.
    pub fn expected_drop(&self, settings: &Settings, own: Option<QueueOverrides>, now: Time) -> StorageResult<u64> {
        let DropEstimate { by_size, stored_before, kept } = self.txn(now, |groups, txn| {
            let ledger = &txn.contents.ledger;
            if ledger.held.is_empty() {
                return DropEstimate::default();
            }
            let own = own.unwrap_or_else(|| QueueOverrides::from_list(&ledger.settings));
            let mode = own.mode.unwrap_or(ledger.mode);
            let mut new = settings.effective(QueueFacts { mode, ..txn.contents.facts() }, own);
            if mode == Mode::Stream {
                new.all.overflow = Overflow::DropOldest;
            }
            DropEstimate::of(&new, groups, txn)
        });
        let Some(time) = stored_before else { return Ok(by_size + kept) };
        let end = self.first_stored_at(time, now)?;
        Ok(self.txn(now, |_, txn| {
            let mut old = txn.contents.ledger.held.within(Offset(0)..end);
            old.subtract(&txn.contents.ledger.kept);
            old.len().max(by_size) + kept
        }))
    }
}
