//! One connection's gateway: its virtual host, its rights and the queues that it owns.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use weir_access::{Principal, Rights, RightsChange};
use weir_core::Engine;
use weir_model::{Limits, MemoryLevel, Protocol, Refusal, Time, ViewReaders};
use weir_topics::{DropReason, TopicDelivery};

use crate::backend::{Backend, BackendKind};
use crate::exclusive::ExclusiveQueues;
use crate::operation::VirtualHostError;
use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::protocol::ClientIdentity;
use crate::services::BrokerServices;
use crate::uplink::RemoteConnection;
use crate::wire::{Answer, Entry, Request};

/// The broker as one client sees it. It allows nothing until the client has [entered](Self::enter) a virtual host.
pub struct Gateway {
    backend: Backend,
    pub(crate) protocol: Protocol,
    pub(crate) client: Arc<str>,
    waker: Waker,
    pub(crate) side: GatewaySide,
}

pub(crate) enum GatewaySide {
    Local(LocalGateway),
    Remote(RemoteGateway),
}

/// The engine is in this process.
pub(crate) struct LocalGateway {
    pub services: BrokerServices,
    pub engine: Engine,
    pub rights: Rights,
    pub exclusive_queues: Mutex<ExclusiveQueues>,
    /// This is the leader's gateway for a client that is connected through a link.
    pub serves_link: bool,
}

/// The leader has a gateway of its own for the client, which checks every right.
pub(crate) struct RemoteGateway {
    pub connection: Arc<RemoteConnection>,
    principal: Principal,
    virtual_host: Box<str>,
}

impl Gateway {
    /// `client` names the connection in the log and to operators. `waker` is woken whenever it has something to do.
    pub fn new(backend: impl Into<Backend>, protocol: Protocol, client: Arc<str>, waker: Waker) -> Self {
        let backend = backend.into();
        let side = match backend.0.clone() {
            BackendKind::Local(services) => {
                let (engine, exclusive_queues) = (services.0.engine.for_client(), Mutex::default());
                let rights = Rights::none(&engine);
                GatewaySide::Local(LocalGateway { services, engine, rights, exclusive_queues, serves_link: false })
            }
            BackendKind::Remote(connection) => GatewaySide::Remote(RemoteGateway {
                connection,
                principal: Principal::nobody(),
                virtual_host: "/".into(),
            }),
        };
        Self { backend, protocol, client, waker, side }
    }

    /// The leader's gateway for a client that is connected through a link.
    pub(crate) fn for_link(services: &BrokerServices, protocol: Protocol, client: Arc<str>, waker: Waker) -> Self {
        let mut gateway = Self::new(services, protocol, client, waker);
        if let GatewaySide::Local(local) = &mut gateway.side {
            (local.serves_link, local.exclusive_queues) = (true, ExclusiveQueues::with_changes().into());
        }
        gateway
    }

    /// For code that runs only where the engine is.
    pub(crate) fn local(&self) -> &LocalGateway {
        match &self.side {
            GatewaySide::Local(local) => local,
            GatewaySide::Remote(_) => unreachable!("what is in this process is used through a gateway to it"),
        }
    }

    /// Takes on the rights of a login. `client_id` is an MQTT client's.
    pub fn enter(
        &mut self,
        principal: &Principal,
        virtual_host: &str,
        client_id: Option<&str>,
    ) -> PendingAnswer<(), VirtualHostError> {
        match &mut self.side {
            GatewaySide::Local(local) => PendingAnswer::ready(local.enter(principal, virtual_host, client_id)),
            GatewaySide::Remote(remote) => {
                (remote.principal, remote.virtual_host) = (principal.clone(), virtual_host.into());
                let (virtual_host, client_id) = (virtual_host.into(), client_id.map(String::from));
                let entry =
                    Entry { login: principal.summary(), virtual_host, client_id, client: self.client.to_string() };
                PendingAnswer::awaiting_result(remote.connection.ask(Request::Enter(entry.into())), |answer| {
                    match answer {
                        Answer::Done => Ok(()),
                        Answer::NotEntered(error) => Err(error),
                        _ => Err(VirtualHostError::Denied(Refusal::Unavailable)),
                    }
                })
            }
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn limits(&self) -> &Limits {
        self.backend.limits()
    }

    pub fn readers(&self) -> &ViewReaders {
        self.backend.readers()
    }

    pub fn identity(&self) -> ClientIdentity<'_> {
        let virtual_host = match &self.side {
            GatewaySide::Local(local) => local.engine.virtual_host(),
            GatewaySide::Remote(remote) => &remote.virtual_host,
        };
        ClientIdentity { client: &self.client, virtual_host, user: self.principal().user() }
    }

    pub fn client(&self) -> &str {
        &self.client
    }

    /// Call it before the client [enters](Self::enter).
    pub fn rename_client(&mut self, client: Arc<str>) {
        self.client = client;
    }

    pub fn principal(&self) -> &Principal {
        match &self.side {
            GatewaySide::Local(local) => local.rights.principal(),
            GatewaySide::Remote(remote) => &remote.principal,
        }
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Commits once all that the broker has done so far is durable, such as a deletion that a client will hear of.
    pub fn barrier(&self) -> CommitBarrier {
        match &self.side {
            GatewaySide::Local(local) => CommitBarrier(local.engine.appended()),
            GatewaySide::Remote(remote) => remote.connection.barrier(),
        }
    }

    /// Commits once all that this client has sent has taken effect. Write an answer behind it if the client may take
    /// that as a sign of it, as when it has closed a channel.
    pub fn caught_up(&self) -> CommitBarrier {
        match &self.side {
            GatewaySide::Local(_) => CommitBarrier::default(),
            GatewaySide::Remote(remote) => remote.connection.barrier(),
        }
    }

    /// Whether the connection may have another of `what`, of which it has `count`.
    pub fn check_room(&self, what: &'static str, count: usize, limit: usize, now: Time) -> Result<(), Refusal> {
        MemoryLevel::check_room(what, count, limit, || self.backend.memory(now))
    }

    /// Says what has become of its rights since the last call. Call it in every poll, and poll by the time that its
    /// [login expires](Self::login_expires_at).
    pub fn review_rights(&mut self, now: Time) -> RightsChange {
        match &mut self.side {
            GatewaySide::Local(local) => local.rights.review(now),
            GatewaySide::Remote(remote) => {
                remote.connection.take_rights_update().map_or(RightsChange::Unchanged, |update| {
                    update.login.into_iter().for_each(|login| remote.principal = login.into());
                    update.change
                })
            }
        }
    }

    /// None unless it has logged in with a token, and nothing else will wake it then.
    pub fn login_expires_at(&self, now: Time) -> Option<Time> {
        match &self.side {
            GatewaySide::Local(local) => local.rights.expires_at(now),
            GatewaySide::Remote(_) => None,
        }
    }

    /// Takes on the expiry of a new login by the same user.
    pub fn renew_login(&mut self, renewed: &Principal) -> Result<(), Refusal> {
        match &mut self.side {
            GatewaySide::Local(local) => local.rights.renew(renewed),
            GatewaySide::Remote(remote) => {
                remote.principal.renew(renewed).map(|()| remote.connection.tell(Request::RenewLogin(renewed.summary())))
            }
        }
    }

    /// Whether the user may see a message on an ordinary topic. If not, it is counted as dropped.
    pub fn may_receive(&mut self, offer: TopicDelivery<'_>) -> bool {
        let GatewaySide::Local(local) = &mut self.side else { return true };
        let is_allowed = local.rights.may_receive(offer.attributes.share_name(), offer.message.key());
        self.count_dropped(DropReason::Denied, usize::from(!is_allowed));
        is_allowed
    }

    /// Counts messages on ordinary topics that this client will not get.
    pub fn count_dropped(&self, reason: DropReason, messages: usize) {
        match &self.side {
            GatewaySide::Local(local) => local.services.topics().count_dropped(reason, messages),
            GatewaySide::Remote(remote) => remote.connection.link.0.count_dropped(reason, messages),
        }
    }
}

impl LocalGateway {
    fn enter(&mut self, principal: &Principal, host: &str, client_id: Option<&str>) -> Result<(), VirtualHostError> {
        let engine = self.engine.in_virtual_host(host).ok_or(VirtualHostError::NoSuchVirtualHost)?;
        self.rights = principal.enter(&engine, client_id).map_err(VirtualHostError::Denied)?;
        self.engine = engine;
        Ok(())
    }
}
