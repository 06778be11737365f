//! One connection's gateway: its virtual host, its rights and the queues that it owns.

use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;
use weir_access::{ConsumePermit, Principal, Rights, RightsChange};
use weir_core::{Engine, Lsn, QueueRef};
use weir_model::{DeleteConditions, Limits, Protocol, QueueName, QueueSource, Refusal, Time, ViewReaders};
use weir_topics::{DropReason, TopicDelivery};

use crate::output::CommitBarrier;
use crate::pending::PendingAnswer;
use crate::protocol::ClientIdentity;
use crate::services::BrokerServices;

/// The broker as one client sees it. It allows nothing until the client has [entered](Self::enter) a virtual host.
pub struct Gateway {
    pub(crate) backend: BrokerServices,
    pub(crate) protocol: Protocol,
    pub(crate) engine: Engine,
    pub(crate) rights: Rights,
    pub(crate) client: Arc<str>,
    waker: Waker,
    exclusive_queues: FxHashMap<QueueName, QueueRef>,
}

/// Why a client cannot enter a virtual host.
#[derive(Debug)]
pub enum VirtualHostError {
    NoSuchVirtualHost,
    Denied(Refusal),
}

impl Gateway {
    /// `client` names the connection in the log and to operators. `waker` is woken whenever it has something to do.
    pub fn new(backend: &BrokerServices, protocol: Protocol, client: Arc<str>, waker: Waker) -> Self {
        let engine = backend.0.engine.for_client();
        let (rights, exclusive_queues) = (Rights::none(&engine), FxHashMap::default());
        Self { backend: backend.clone(), protocol, engine, rights, client, waker, exclusive_queues }
    }

    /// Takes on the rights of a login. `client_id` is an MQTT client's.
    pub fn enter(
        &mut self,
        principal: &Principal,
        virtual_host: &str,
        client_id: Option<&str>,
    ) -> Result<(), VirtualHostError> {
        let engine = self.engine.in_virtual_host(virtual_host).ok_or(VirtualHostError::NoSuchVirtualHost)?;
        self.rights = principal.enter(&engine, client_id).map_err(VirtualHostError::Denied)?;
        self.engine = engine;
        Ok(())
    }

    pub fn backend(&self) -> &BrokerServices {
        &self.backend
    }

    pub fn limits(&self) -> &Limits {
        self.engine.limits()
    }

    pub fn readers(&self) -> &ViewReaders {
        self.backend.readers()
    }

    pub fn identity(&self) -> ClientIdentity<'_> {
        ClientIdentity { client: &self.client, virtual_host: self.engine.virtual_host(), user: self.principal().user() }
    }

    pub fn client(&self) -> &str {
        &self.client
    }

    pub fn rename_client(&mut self, client: Arc<str>) {
        self.client = client;
    }

    pub fn principal(&self) -> &Principal {
        self.rights.principal()
    }

    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Commits once all that the broker has done so far is durable, such as a deletion that a client will hear of.
    pub fn barrier(&self) -> CommitBarrier {
        CommitBarrier(self.engine.appended())
    }

    /// Whether the connection may have another of `what`, of which it has `count`.
    pub fn check_room(&self, what: &'static str, count: usize, limit: usize, now: Time) -> Result<(), Refusal> {
        self.engine.check_room(what, count, limit, now)
    }

    /// Says what has become of its rights since the last call. Call it in every poll, and poll by the time that its
    /// [login expires](Self::login_expires_at).
    pub fn review_rights(&mut self, now: Time) -> RightsChange {
        self.rights.review(now)
    }

    /// None unless it has logged in with a token.
    pub fn login_expires_at(&self, now: Time) -> Option<Time> {
        self.rights.expires_at(now)
    }

    /// Takes on the expiry of a new login by the same user.
    pub fn renew_login(&mut self, renewed: &Principal) -> Result<(), Refusal> {
        self.rights.renew(renewed)
    }

    /// Ask for each consumer when the rights have [changed](RightsChange::Changed).
    pub fn may_consume(&self, permit: &ConsumePermit) -> Result<(), Refusal> {
        self.rights.recheck_consumer(permit)
    }

    /// Whether the user may see a message on an ordinary topic. If not, it is counted as dropped.
    pub fn may_receive(&mut self, offer: TopicDelivery<'_>) -> bool {
        let is_allowed = self.rights.may_receive(offer.attributes.share_name(), offer.message.key());
        self.count_dropped(DropReason::Denied, usize::from(!is_allowed));
        is_allowed
    }

    /// Counts messages on ordinary topics that this client will not get.
    pub fn count_dropped(&self, reason: DropReason, messages: usize) {
        self.backend.0.topics.count_dropped(reason, messages);
    }

    /// Deletes an exclusive queue of this connection, unless it has gone already.
    pub fn delete_exclusive_queue(&mut self, name: &str, now: Time) {
        if self.exclusive_queues.remove(name).is_some_and(|queue| !queue.is_deleted()) {
            // It fails only if the queue has just expired.
            _ = QueueSource::parse(name)
                .and_then(|source| self.engine.delete(&source, DeleteConditions::default(), now));
        }
    }

    /// The connection has ended, and its exclusive queues end with it.
    pub fn close(&mut self, now: Time) {
        for name in Vec::from_iter(self.exclusive_queues.keys().cloned()) {
            self.delete_exclusive_queue(name.as_str(), now);
        }
    }

    pub(crate) fn own(&mut self, queue: QueueRef) {
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            self.exclusive_queues.retain(|_, queue| !queue.is_deleted());
        }
        self.exclusive_queues.insert(queue.name().clone(), queue);
    }

    /// Sends a request's result back over the link.
    pub(crate) fn answer<T>(&self, result: Result<(T, Lsn), Refusal>) -> PendingAnswer<T> {
        PendingAnswer::new(result, self.backend.0.link.send_answer(&self.waker))
    }
}
