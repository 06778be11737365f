//! What a connection's channels share.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use weir_access::{Pass, Peer, Rights};
use weir_core::{DeleteIf, Engine, Publisher, QueueRef, Quoted, Source, Time};

use crate::Shared;
use crate::channel::Token;
use crate::fault::{Code, Fault};
use crate::handshake::Tuning;
use crate::login::Pending;

pub(crate) struct Context {
    pub shared: Arc<Shared>,
    /// The broker as this client sees it, from its virtual host.
    pub engine: Engine,
    pub peer: Peer,
    pub client: String,
    /// What a message's `user-id` must be: the user's name, or without users the one that the client gave.
    pub user: Box<[u8]>,
    pub login: Option<Pending>,
    /// From the login until `connection.open`.
    pub pass: Option<Pass>,
    pub rights: Rights,
    pub tuning: Tuning,
    pub waker: Waker,
    pub publisher: Publisher<Token>,
    /// Routes into `publisher`.
    pub router: weir_exchanges::Publisher,
    /// By id.
    exclusive_queues: HashMap<u64, QueueRef>,
}

impl Context {
    pub(crate) fn new(shared: Arc<Shared>, peer: Peer, waker: Waker) -> Self {
        let (engine, client) = (shared.engine.for_client(), peer.address.to_string());
        Self {
            publisher: engine.publisher(waker.clone(), &client),
            router: shared.exchanges.publisher(&engine, waker.clone()),
            user: Box::default(),
            login: None,
            pass: None,
            rights: Rights::none(&engine),
            tuning: Tuning::initial(engine.limits().channels),
            exclusive_queues: HashMap::new(),
            shared,
            engine,
            peer,
            client,
            waker,
        }
    }

    pub(crate) fn enter(&mut self, virtual_host: &str) -> Result<(), Fault> {
        let unknown = || Code::NotAllowed.because(format_args!("vhost {} not found", Quoted::from(virtual_host)));
        self.engine = self.engine.in_virtual_host(virtual_host).ok_or_else(unknown)?;
        let entered = self.pass.take().ok_or_else(unknown)?.enter(&self.engine, None);
        self.rights = entered.map_err(|refusal| Code::NotAllowed.because(refusal))?;
        self.publisher = self.engine.publisher(self.waker.clone(), &self.client);
        self.router = self.shared.exchanges.publisher(&self.engine, self.waker.clone());
        Ok(())
    }

    /// Ties an exclusive queue's life to the connection's.
    pub(crate) fn own(&mut self, queue: QueueRef) {
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            self.exclusive_queues.retain(|_, queue| !queue.is_deleted());
        }
        self.exclusive_queues.insert(queue.id(), queue);
    }

    pub(crate) fn delete_exclusive_queues(&mut self, now: Time) {
        for (_, queue) in self.exclusive_queues.drain().filter(|(_, queue)| !queue.is_deleted()) {
            // It fails only if the queue has just expired.
            _ = Source::parse(queue.name().as_str()).and_then(|it| self.engine.delete(&it, DeleteIf::default(), now));
        }
    }
}
