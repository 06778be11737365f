//! A live queue: its durable contents, and the members and leases that exist only while the broker runs.
//!
//! Everything happens in a [`Turn`], under the queue's one lock. A turn does no I/O and takes no other queue's
//! lock; what it wants done outside is noted as an effect, and carried out after unlocking.

mod command;
mod contents;
mod dead_letter;
mod declare;
mod dispatch;
mod group;
mod groups;
mod line;
mod member;
mod members;
mod retention;
mod settle;
mod steal;
mod stream;
mod terms;
mod turn;

use std::sync::Arc;

pub(crate) use command::Command;
pub(crate) use contents::Contents;
pub(crate) use group::Group;
pub(crate) use groups::{Groups, Seat};
pub(crate) use member::{Bell, MemberKey, effective_window};
use parking_lot::Mutex;
pub(crate) use terms::Terms;
pub(crate) use turn::Turn;
use turn::{Effects, Volatile};

use crate::engine::Shared;
use crate::record::QueueKey;
use crate::{QueueName, QueueOverrides, QueueSettings, Settings, Time};

pub(crate) struct Queue {
    pub key: QueueKey,
    pub name: QueueName,
    pub settings: QueueSettings,
    overrides: QueueOverrides,
    state: Mutex<State>,
}

struct State {
    contents: Contents,
    groups: Groups,
    volatile: Volatile,
}

impl Queue {
    pub(crate) fn new(key: QueueKey, name: QueueName, contents: Contents, settings: &Settings, now: Time) -> Arc<Self> {
        let overrides = settings.queues.get(&name).cloned().unwrap_or_default();
        let state = State { groups: Groups::of(&contents.ledger), contents, volatile: Volatile::new(now) };
        Arc::new(Self { key, name, settings: overrides.applied_to(&settings.defaults), overrides, state: state.into() })
    }

    /// Locks the queue, runs `act`, unlocks, and then carries out the effects.
    pub(crate) fn turn<T>(
        self: &Arc<Self>,
        shared: &Shared,
        now: Time,
        act: impl FnOnce(&mut Groups, &mut Turn<'_>) -> T,
    ) -> T {
        let (result, effects) = self.locked(shared, now, act);
        effects.carry_out(self, shared, now);
        result
    }

    fn locked<T>(&self, shared: &Shared, now: Time, act: impl FnOnce(&mut Groups, &mut Turn<'_>) -> T) -> (T, Effects) {
        let State { contents, groups, volatile } = &mut *self.state.lock();
        let mut turn = Turn::begin(self, shared, contents, volatile, now);
        let result = act(groups, &mut turn);
        (result, turn.end())
    }
}
