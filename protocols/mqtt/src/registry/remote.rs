//! The leader's client ids, as the clients of a cluster's nodes get and keep them.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use weir_gateway::{
    ClientSession, Gateway, LeaseStatus, MqttTraffic, SessionDirectory, SessionEnd, SessionGrant, SessionLease,
    SessionRecord, SessionRules, SessionStore, label,
};
use weir_model::{Refusal, Time};

use super::{ClientIdHolder, ClientIdSlot, ClientRegistry};
use crate::client::{ANOTHER_USERS_SESSION, LagLog, MAX_TAKEOVER_WAIT};
use crate::context::ServerContext;

pub(crate) struct RemoteSessions(pub Arc<ClientRegistry>);

pub(crate) struct RemoteHolder {
    /// Tells its connection from the id's others.
    serial: u64,
    pub session: ClientSession,
    waker: Waker,
    /// Those of the connections that wait for the id, in order.
    successors: Vec<Waker>,
}

impl RemoteHolder {
    /// Its session has been detached. Returns that unless it has ended.
    pub(super) fn leave(self, server: &ServerContext, now: Time) -> Option<ClientSession> {
        server.counters.disconnected();
        [self.waker].into_iter().chain(self.successors).for_each(Waker::wake);
        self.session.leave(now)
    }
}

impl RemoteSessions {
    fn lease(
        &self,
        slot: &Arc<ClientIdSlot>,
        holder: &mut ClientIdHolder,
        session: ClientSession,
        waker: &Waker,
    ) -> Box<dyn SessionLease> {
        let (serial, lag_log) = (self.0.next_serial(), LagLog::new(session.lag_gauge()));
        self.0.server.counters.connected();
        *holder = ClientIdHolder::Remote(
            RemoteHolder { serial, session, waker: waker.clone(), successors: Vec::new() }.into(),
        );
        Box::new(RemoteLease { registry: self.0.clone(), slot: slot.clone(), serial, lag_log })
    }
}

impl SessionDirectory for RemoteSessions {
    fn store(&self) -> &Arc<SessionStore> {
        self.0.server.sessions()
    }

    fn rules(&self) -> SessionRules {
        let server = &self.0.server;
        SessionRules {
            max_expiry_secs: server.session_expiry_secs(u32::MAX),
            bridge_ids: server.bridge_ids.read().clone(),
        }
    }

    fn connect(
        &self,
        gateway: &Gateway,
        record: &SessionRecord,
        resumes: bool,
        asked_at: Time,
        now: Time,
    ) -> SessionGrant {
        let (registry, name) = (&self.0, self.0.session_name(&record.client_id, gateway));
        if record.expiry_secs > 0 {
            registry.make_room_for(&name, now);
        }
        registry.with(&name, |slot, holder| {
            if !registry.may_take(holder, gateway) {
                return SessionGrant::Refused(Refusal::Denied(ANOTHER_USERS_SESSION.detail.into()));
            }
            if let ClientIdHolder::Remote(earlier) = holder
                && now < asked_at + MAX_TAKEOVER_WAIT
            {
                if !earlier.successors.iter().any(|known| known.will_wake(gateway.waker())) {
                    earlier.successors.push(gateway.waker().clone());
                    earlier.waker.wake_by_ref();
                }
                return SessionGrant::NotYet(asked_at + MAX_TAKEOVER_WAIT);
            }
            let earlier = registry.take_session(holder, now).map(|session| session.state);
            let record = SessionRecord { client_id: name.clone(), ..record.clone() };
            let (session, answer) = self.store().connect(gateway, record, earlier, resumes, now);
            match answer.into_parts().0 {
                Ok(is_present) => SessionGrant::Granted(self.lease(slot, holder, session, gateway.waker()), is_present),
                Err(refusal) => SessionGrant::Refused(refusal),
            }
        })
    }

    fn reclaim(
        &self,
        name: &str,
        waker: &Waker,
        resume: &mut dyn FnMut(Option<ClientSession>) -> Result<ClientSession, Option<Box<ClientSession>>>,
    ) -> Option<Box<dyn SessionLease>> {
        self.0.with(name, |slot, holder| {
            let stored = match mem::take(holder) {
                ClientIdHolder::Nobody => None,
                ClientIdHolder::Offline(session) => {
                    Some(session.state).inspect(|session| self.0.unlist_offline(session))
                }
                in_use => {
                    *holder = in_use;
                    return None;
                }
            };
            match resume(stored) {
                Ok(session) => return Some(self.lease(slot, holder, session, waker)),
                Err(stored) => stored.into_iter().for_each(|session| *holder = self.0.set_offline((*session).into())),
            }
            None
        })
    }

    fn count_traffic(&self, traffic: MqttTraffic, earlier: MqttTraffic) {
        self.0.server.counters.add_traffic(traffic, earlier);
    }
}

struct RemoteLease {
    registry: Arc<ClientRegistry>,
    slot: Arc<ClientIdSlot>,
    serial: u64,
    lag_log: LagLog,
}

impl RemoteLease {
    fn with_holder<T>(&self, act: impl FnOnce(&mut RemoteHolder) -> T) -> Result<T, SessionEnd> {
        let own = |holder: &mut ClientIdHolder| match holder {
            ClientIdHolder::Remote(remote) if remote.serial == self.serial => Some(act(remote)),
            _ => None,
        };
        self.registry.with_slot(&self.slot, own).flatten().ok_or_else(|| self.slot.end())
    }
}

impl SessionLease for RemoteLease {
    fn with(&self, act: &mut dyn FnMut(&mut ClientSession)) -> Result<(), SessionEnd> {
        self.with_holder(|holder| act(&mut holder.session))
    }

    fn poll(&mut self, now: Time) -> Result<LeaseStatus, SessionEnd> {
        let is_wanted = self.with_holder(|holder| !holder.successors.is_empty())?;
        Ok(LeaseStatus { is_wanted, deadline: self.lag_log.poll(label(&self.slot.id), now) })
    }

    fn release(mut self: Box<Self>, now: Time) {
        self.registry.with_slot(&self.slot, |holder| match mem::take(holder) {
            ClientIdHolder::Remote(remote) if remote.serial == self.serial => {
                if let Some(session) = remote.leave(&self.registry.server, now) {
                    *holder = self.registry.set_offline(session.into());
                }
            }
            other => *holder = other,
        });
        self.lag_log.report_missed(label(&self.slot.id));
    }
}
