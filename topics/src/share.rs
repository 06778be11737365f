//! A shared subscription: each message goes to one of its members.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::Time;

use crate::inbox::{Inbox, Readiness};
use crate::tree::Route;
use crate::{Qos, SubscriberId, Topics};

#[derive(Default)]
pub(crate) struct Share(Mutex<Members>);

#[derive(Default)]
struct Members {
    routes: BTreeMap<SubscriberId, Route>,
    last_picked: SubscriberId,
}

pub(crate) struct Pick {
    pub route: Route,
    /// None while it is away.
    pub inbox: Option<Arc<Inbox>>,
}

impl Share {
    pub(crate) fn join(&self, route: Route) {
        self.0.lock().routes.insert(route.to, route);
    }

    /// Says whether no member is left.
    pub(crate) fn leave(&self, id: SubscriberId) -> bool {
        let mut members = self.0.lock();
        members.routes.remove(&id);
        members.routes.is_empty()
    }

    /// The next in turn among the members that are readiest for a message published at `qos`.
    pub(crate) fn pick(&self, topics: &Topics, qos: Qos, now: Time) -> Option<Pick> {
        let Members { routes, last_picked } = &mut *self.0.lock();
        let inboxes = topics.0.inboxes.read();
        let mut best: Option<(Readiness, &Route)> = None;
        for (id, route) in routes.range((Excluded(*last_picked), Unbounded)).chain(routes.range(..=*last_picked)) {
            let connected = inboxes.get(id).and_then(|inbox| inbox.readiness(now));
            let Some(readiness) = connected.or(route.mailbox(qos).map(|_| Readiness::Away)) else { continue };
            if best.is_none_or(|(best, _)| readiness < best) {
                best = Some((readiness, route));
            }
            if readiness == Readiness::Ready {
                break;
            }
        }
        let (_, route) = best?;
        *last_picked = route.to;
        Some(Pick { route: route.clone(), inbox: inboxes.get(&route.to).cloned() })
    }
}
