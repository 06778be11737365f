//! What a connection's driver needs from whatever serves its client.

use std::task::Waker;

use weir_core::{Engine, Lsn};
use weir_gateway::LinkedClient;
use weir_model::{MemoryLevel, Time};

use crate::clock;

pub(crate) enum ConnectionHost {
    Engine(Engine),
    /// A cluster's leader, whichever node that is.
    Link(LinkedClient),
}

impl ConnectionHost {
    /// A linked connection outlasts engines, whose clocks differ.
    pub(crate) fn now(&self) -> Time {
        match self {
            Self::Engine(_) => clock::now(),
            Self::Link(_) => clock::steady(),
        }
    }

    pub(super) fn link(&self) -> Option<&LinkedClient> {
        if let Self::Link(link) = self { Some(link) } else { None }
    }

    /// How far the connection's output may be sent.
    pub(super) fn committed(&self) -> Lsn {
        match self {
            Self::Engine(engine) => engine.committed(),
            Self::Link(link) => link.committed(),
        }
    }

    pub(super) fn wake_at(&self, position: Lsn, waker: &Waker) {
        match self {
            Self::Engine(engine) => engine.wake_at(position, waker),
            Self::Link(link) => link.wake_at(position),
        }
    }

    pub(super) fn memory(&self, now: Time) -> MemoryLevel {
        match self {
            Self::Engine(engine) => engine.memory(now),
            Self::Link(link) => link.memory(now),
        }
    }

    /// Whether it has lost all that it held, for want of a leader.
    pub(super) fn is_cut_off(&self) -> bool {
        self.link().is_some_and(LinkedClient::is_cut_off)
    }
}
