//! Requests about queues, exchanges and bindings. Each checks the client's rights first.

use weir_core::{DeclaredQueue, Lsn};
use weir_exchanges::{Binding, BindingRef, ExchangeSpec, Exchanges};
use weir_model::{
    DeleteConditions, QueueArguments, QueueSource, QueueType, QuotedText, Refusal, Time, is_queue_address,
};

use crate::connection::Gateway;
use crate::pending::PendingAnswer;

/// What the names of a broker's own queues start with.
const RESERVED_PREFIX: &str = "amq.";
const SERVER_NAMED_PREFIX: &str = "amq.gen-";

impl Gateway {
    /// The name under which a client declares a queue: its own, or one that the broker chooses if it gives none.
    pub fn name_to_declare(&self, given: &str, now: Time) -> Result<String, Refusal> {
        if given.is_empty() {
            return Ok(self.backend.unique_name(SERVER_NAMED_PREFIX, now));
        } else if QueueSource::parse(given)?.queue().as_str().starts_with(RESERVED_PREFIX) {
            return Err(Refusal::Denied(format!("queue name {} has a reserved prefix", QuotedText::from(given))));
        }
        Ok(given.to_owned())
    }

    /// As [`inspect_queue`](Self::inspect_queue), with the queue's type, flags and arguments.
    pub fn describe_queue(&self, address: &str, now: Time) -> PendingAnswer<(DeclaredQueue, QueueArguments)> {
        let arguments = || Ok(self.engine.admin().queue(QueueSource::parse(address)?.queue().as_str())?.arguments(now));
        self.inspect_queue(address, now).map_result(|queue| Ok((queue?, arguments()?)))
    }

    /// Declares a durable queue, unless one of that name exists.
    pub fn ensure_queue(&mut self, name: &str, now: Time) -> PendingAnswer<()> {
        if self.engine.admin().queue(name).is_ok() {
            return PendingAnswer::ready(Ok(()));
        }
        match self.name_to_declare(name, now) {
            Ok(name) => self.declare_queue(&name, &QueueArguments::default(), now).map(drop),
            Err(refusal) => PendingAnswer::ready(Err(refusal)),
        }
    }

    /// Describes a queue that exists.
    pub fn inspect_queue(&self, address: &str, now: Time) -> PendingAnswer<DeclaredQueue> {
        let inspect = || {
            let source = QueueSource::parse(address)?;
            self.rights.inspect_queue(address)?;
            self.engine.declare(&source, None, now)
        };
        self.answer(inspect().map(|queue| (queue, queue.lsn)))
    }

    /// Creates a queue, or checks that the one which exists agrees with `arguments`.
    pub fn declare_queue(
        &mut self,
        address: &str,
        arguments: &QueueArguments,
        now: Time,
    ) -> PendingAnswer<DeclaredQueue> {
        let mut declare = || {
            let source = QueueSource::parse(address)?;
            self.rights.declare_queue(address, &arguments.without_flags())?;
            let declared = self.engine.declare(&source, Some(arguments), now)?;
            // A `$queue/` address is always shared.
            if arguments.exclusive && !is_queue_address(address) {
                self.own(self.engine.queue(&source)?);
            }
            Ok((declared, declared.lsn))
        };
        let declared = declare();
        self.answer(declared)
    }

    /// Creates a transient queue that only this connection can read. Anyone can publish to it by its plain name.
    pub fn declare_reply_queue(&mut self, name: &str, auto_delete: bool, now: Time) -> PendingAnswer<DeclaredQueue> {
        let mut arguments = QueueArguments::default();
        (arguments.transient, arguments.exclusive, arguments.auto_delete) = (true, true, auto_delete);
        self.declare_queue(name, &arguments, now)
    }

    /// Answers with how many messages it has removed.
    pub fn purge_queue(&self, address: &str, now: Time) -> PendingAnswer<u64> {
        let purged = QueueSource::parse(address).and_then(|source| {
            let queue = self.engine.admin().queue(source.queue().as_str());
            self.rights.purge_queue(address, queue.is_ok_and(|it| it.settings(now).queue_type == QueueType::Stream))?;
            self.engine.purge(&source, now)
        });
        self.answer(purged.map(|removed| (removed.messages, removed.lsn)))
    }

    /// Answers with how many messages it held. A queue that does not exist is no error, as on RabbitMQ.
    pub fn delete_queue(&self, address: &str, only: DeleteConditions, now: Time) -> PendingAnswer<u64> {
        self.answer(match self.configurable_queue(address).and_then(|source| self.engine.delete(&source, only, now)) {
            // Another client's delete of it may not be on disk yet.
            Err(Refusal::NoSuchQueue(_)) => Ok((0, self.engine.appended())),
            deleted => deleted.map(|removed| (removed.messages, removed.lsn)),
        })
    }

    /// Checks that an exchange exists.
    pub fn inspect_exchange(&self, name: &str) -> PendingAnswer<()> {
        self.ask_exchanges(self.rights.inspect_exchange(name), |exchanges| exchanges.check(&self.engine, name))
    }

    pub fn declare_exchange(&self, name: &str, spec: ExchangeSpec, now: Time) -> PendingAnswer<()> {
        let right = self.rights.configure_exchange(name, spec.alternate.as_deref());
        self.ask_exchanges(right, |exchanges| exchanges.declare(&self.engine, name, spec, now))
    }

    pub fn delete_exchange(&self, name: &str, if_unused: bool, now: Time) -> PendingAnswer<()> {
        let right = self.rights.configure_exchange(name, None);
        self.ask_exchanges(right, |exchanges| exchanges.delete(&self.engine, name, if_unused, now))
    }

    pub fn bind(&self, binding: Binding<'_>, now: Time) -> PendingAnswer<()> {
        self.ask_exchanges(self.rights.bind(&binding), |exchanges| exchanges.bind(&self.engine, binding, now))
    }

    pub fn unbind(&self, binding: Binding<'_>, now: Time) -> PendingAnswer<()> {
        self.ask_exchanges(self.rights.bind(&binding), |exchanges| exchanges.unbind(&self.engine, binding, now))
    }

    /// The bindings that differ from `like` in their arguments at most.
    pub fn find_bindings(&self, like: &Binding<'_>) -> PendingAnswer<Vec<BindingRef>> {
        self.answer(self.rights.bind(like).map(|()| (self.bindings_like(like), Lsn::default())))
    }

    /// Removes the one among [those](Self::find_bindings) that has this [id](BindingRef::id), if there is one.
    pub fn unbind_by_id(&self, like: Binding<'_>, id: u64, now: Time) -> PendingAnswer<()> {
        match self.bindings_like(&like).into_iter().find(|binding| binding.id() == id) {
            Some(binding) => self.unbind(binding.request(), now),
            None => self.ask_exchanges(self.rights.bind(&like), |_| Ok(self.engine.appended())),
        }
    }

    fn bindings_like(&self, like: &Binding<'_>) -> Vec<BindingRef> {
        let mut bindings = self.backend.exchanges().bindings_from(&self.engine, like.exchange);
        bindings.retain(|it| (it.destination(), it.routing_key()) == (like.to, like.routing_key));
        bindings
    }

    fn configurable_queue(&self, address: &str) -> Result<QueueSource, Refusal> {
        self.rights.configure_queue(address).and_then(|()| QueueSource::parse(address))
    }

    fn ask_exchanges(
        &self,
        right: Result<(), Refusal>,
        request: impl FnOnce(&Exchanges) -> Result<Lsn, Refusal>,
    ) -> PendingAnswer<()> {
        self.answer(right.and_then(|()| request(self.backend.exchanges())).map(|lsn| ((), lsn)))
    }
}
