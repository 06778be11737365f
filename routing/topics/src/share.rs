//! A shared subscription: each message goes to one of its members.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{QueueFill, QueueRef};
use weir_model::Time;

use crate::buffer::{SubscriberBuffer, SubscriberBuffers, SubscriberReadiness};
use crate::room::BACKLOG_BYTES;
use crate::route::SubscriberRoute;
use crate::subscription::{Qos, SubscriberId};

pub(crate) type SharedSubscription = Mutex<ShareMembers>;

#[derive(Default)]
pub(crate) struct ShareMembers {
    routes: BTreeMap<SubscriberId, SubscriberRoute>,
    /// Whoever gives a message to a member sets this, so that the next member has its turn.
    pub last_picked: SubscriberId,
}

pub(crate) struct ChosenMember {
    pub route: SubscriberRoute,
    pub readiness: SubscriberReadiness,
    /// None while it is away.
    pub buffer: Option<Arc<SubscriberBuffer>>,
}

impl ShareMembers {
    pub(crate) fn join(&mut self, route: SubscriberRoute) {
        self.routes.insert(route.to, route);
    }

    /// Says whether no member is left.
    pub(crate) fn leave(&mut self, id: SubscriberId) -> bool {
        self.routes.remove(&id);
        self.routes.is_empty()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = SubscriberId> {
        self.routes.keys().copied()
    }

    /// Whether every member takes a message that is published at `qos` through its session queue.
    pub(crate) fn have_only_session_queues(&self, qos: Qos) -> bool {
        self.routes.values().all(|route| route.session_queue(qos).is_some())
    }

    /// The next in turn among the members that take `topic`, and are readiest for a message published at `qos`.
    /// `backlog` says how a session queue would stand with it.
    pub(crate) fn choose(
        &self,
        buffers: &SubscriberBuffers,
        (topic, qos): (&str, Qos),
        mut backlog: impl FnMut(&QueueRef) -> QueueFill,
        now: Time,
    ) -> Option<ChosenMember> {
        let Self { routes, last_picked } = self;
        let buffers = buffers.read();
        let in_turn = routes.range((Excluded(*last_picked), Unbounded)).chain(routes.range(..=*last_picked));
        let in_turn = in_turn.filter(|(_, route)| route.takes(topic));
        let connected = in_turn.clone().filter_map(|(id, route)| {
            let in_memory = buffers.get(id)?.readiness(now)?;
            Some((route.session_queue(qos).map_or(in_memory, |it| rank(&backlog(it), true)), route))
        });
        let mut best = readiest(connected, SubscriberReadiness::Ready);
        if best.is_none_or(|((readiness, _), _)| readiness > SubscriberReadiness::Away) {
            let away = in_turn.filter_map(|(_, route)| Some((rank(&backlog(route.session_queue(qos)?), false), route)));
            best = readiest(best.into_iter().chain(away), SubscriberReadiness::Away);
        }
        let ((readiness, _), route) = best?;
        Some(ChosenMember { route: route.clone(), readiness, buffer: buffers.get(&route.to).cloned() })
    }
}

/// With the bytes that a slow member has waiting, so that one that has hung does not get an equal part.
type MemberRank = (SubscriberReadiness, u64);
type Ranked<'a> = (MemberRank, &'a SubscriberRoute);

fn rank(backlog: &QueueFill, is_connected: bool) -> MemberRank {
    match backlog.bytes {
        _ if backlog.refusal.is_some() || backlog.fullness > 1.0 => (SubscriberReadiness::Full, 0),
        _ if !is_connected => (SubscriberReadiness::Away, 0),
        bytes if bytes > BACKLOG_BYTES as u64 => (SubscriberReadiness::Slow, bytes),
        _ => (SubscriberReadiness::Ready, 0),
    }
}

/// The first of the best, looking no further than one that is `good_enough`.
fn readiest<'a>(members: impl Iterator<Item = Ranked<'a>>, good_enough: SubscriberReadiness) -> Option<Ranked<'a>> {
    let mut best: Option<Ranked<'a>> = None;
    for (rank, member) in members {
        if best.as_ref().is_none_or(|(best, _)| rank < *best) {
            best = Some((rank, member));
        }
        if rank.0 <= good_enough {
            break;
        }
    }
    best
}
