//! A live queue: its durable contents, and the members and leases that exist only while the broker runs.
//!
//! Everything happens in a [`Turn`], under the queue's one lock. A turn does no I/O and takes no other queue's
//! lock; what it wants done outside is noted as an effect, and carried out after unlocking.

mod command;
mod contents;
mod dead_letter;
mod declare;
mod delay;
mod dispatch;
mod expiry;
mod fresh;
mod group;
mod groups;
mod keys;
mod line;
mod member;
mod members;
mod repeats;
mod retention;
mod settle;
mod steal;
mod stream;
mod terms;
mod turn;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use command::Command;
pub(crate) use contents::Contents;
use dead_letter::Funeral;
pub(crate) use group::Group;
pub(crate) use groups::{Groups, Seat};
pub(crate) use member::{Bell, MemberKey, effective_window};
use parking_lot::Mutex;
pub(crate) use terms::Terms;
pub(crate) use turn::Turn;
use turn::Volatile;

use crate::catalog::{Host, Owner};
use crate::record::QueueKey;
use crate::shared::Shared;
use crate::{QueueName, QueueOverrides, QueueSettings, Settings, Time};

pub(crate) struct Queue {
    pub key: QueueKey,
    pub host: Host,
    pub name: QueueName,
    /// A transient queue logs nothing and is in no checkpoint.
    pub durable: bool,
    pub owner: Option<Owner>,
    pub settings: QueueSettings,
    overrides: QueueOverrides,
    /// What the ledger says, for those who do not hold the lock.
    deleted: AtomicBool,
    state: Mutex<State>,
}

struct State {
    contents: Contents,
    groups: Groups,
    volatile: Volatile,
}

impl Queue {
    pub(crate) fn new(
        key: QueueKey,
        contents: Contents,
        owner: Option<Owner>,
        settings: &Settings,
        now: Time,
    ) -> Arc<Self> {
        let (host, name, durable) = (contents.host.clone(), contents.name.clone(), contents.durable);
        let overrides = settings.entry(&host, name.as_str()).cloned().unwrap_or_default();
        let settings = overrides.applied_to(&settings.defaults_in(&host));
        let state = State { groups: Groups::of(&contents.ledger, now), contents, volatile: Volatile::new(now) }.into();
        Arc::new(Self { key, host, name, durable, owner, settings, overrides, deleted: false.into(), state })
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Acquire)
    }

    /// Locks the queue, runs `act`, unlocks, and then carries out the effects.
    pub(crate) fn turn<T>(
        self: &Arc<Self>,
        shared: &Shared,
        now: Time,
        act: impl FnOnce(&mut Groups, &mut Turn<'_>) -> T,
    ) -> T {
        let mut funeral = Funeral::default();
        let result = self.turn_within(&mut funeral, shared, now, act);
        funeral.carry_out(shared, now);
        result
    }

    /// Leaves its dead letters to `funeral`. One can push out another, so a chain may be as long as its queues.
    fn turn_within<T>(
        self: &Arc<Self>,
        funeral: &mut Funeral,
        shared: &Shared,
        now: Time,
        act: impl FnOnce(&mut Groups, &mut Turn<'_>) -> T,
    ) -> T {
        let mut state = self.state.lock();
        let State { contents, groups, volatile } = &mut *state;
        let mut turn = Turn::begin(self, shared, contents, volatile, now);
        let result = act(groups, &mut turn);
        let effects = turn.end();
        drop(state);
        effects.carry_out(self, funeral, shared, now);
        result
    }
}
