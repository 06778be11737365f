//! Carries out a request about queues, exchanges or bindings. Each checks the client's rights first.

use weir_core::{DeclaredQueue, Lsn};
use weir_exchanges::{Binding, BindingRef};
use weir_model::{
    DeleteConditions, QueueArguments, QueueSource, QueueType, QuotedText, Refusal, Time, is_queue_address,
};

use crate::connection::LocalGateway;
use crate::operation::{Operation, OperationResult};

/// What the names of a broker's own queues start with.
const RESERVED_PREFIX: &str = "amq.";

/// With what must commit before the client hears it.
type Performed = Result<(OperationResult, Lsn), Refusal>;

pub(super) fn check_unreserved(address: &str) -> Result<(), Refusal> {
    if QueueSource::parse(address)?.queue().as_str().starts_with(RESERVED_PREFIX) {
        return Err(Refusal::Denied(format!("queue name {} has a reserved prefix", QuotedText::from(address))));
    }
    Ok(())
}

impl LocalGateway {
    pub(crate) fn perform(&self, operation: Operation, now: Time) -> Performed {
        let (Self { engine, rights, .. }, exchanges) = (self, self.services.exchanges());
        let described = |queue: DeclaredQueue| (OperationResult::Queue(queue), queue.lsn);
        let lsn = match operation {
            Operation::InspectQueue(address) => return self.inspect_queue(&address, now).map(described),
            Operation::DescribeQueue(address) => {
                let queue = self.inspect_queue(&address, now)?;
                let arguments = engine.admin().queue(QueueSource::parse(&address)?.queue().as_str())?.arguments(now);
                return Ok((OperationResult::QueueWithArguments(queue, arguments.into()), queue.lsn));
            }
            Operation::EnsureQueue(name) if engine.admin().queue(&name).is_ok() => Lsn::default(),
            Operation::EnsureQueue(name) => {
                check_unreserved(&name)?;
                self.declare_queue(&name, &QueueArguments::default(), now)?.lsn
            }
            Operation::DeclareQueue(address, arguments) => {
                return self.declare_queue(&address, &arguments, now).map(described);
            }
            Operation::PurgeQueue(address) => return self.purge_queue(&address, now),
            Operation::DeleteQueue(address, only) => return self.delete_queue(&address, only, now),
            Operation::DeleteExclusiveQueues(name) => {
                self.exclusive_queues.lock().delete(name.as_deref(), engine, now);
                Lsn::default()
            }
            Operation::InspectExchange(name) => {
                rights.inspect_exchange(&name)?;
                exchanges.check(engine, &name)?
            }
            Operation::DeclareExchange(name, spec) => {
                rights.configure_exchange(&name, spec.alternate.as_deref())?;
                exchanges.declare(engine, &name, spec, now)?
            }
            Operation::DeleteExchange { name, if_unused } => {
                rights.configure_exchange(&name, None)?;
                exchanges.delete(engine, &name, if_unused, now)?
            }
            Operation::Bind(binding) => exchanges.bind(engine, self.allowed(binding.binding())?, now)?,
            Operation::Unbind(binding) => exchanges.unbind(engine, self.allowed(binding.binding())?, now)?,
            Operation::FindBindings(like) => {
                let found = self.bindings_like(&self.allowed(like.binding())?);
                let found = found.iter().map(|binding| (binding.id(), binding.request().into()));
                return Ok((OperationResult::Bindings(found.collect()), Lsn::default()));
            }
            Operation::UnbindById(like, id) => {
                match self.bindings_like(&like.binding()).into_iter().find(|binding| binding.id() == id) {
                    Some(binding) => exchanges.unbind(engine, self.allowed(binding.request())?, now)?,
                    None => self.allowed(like.binding()).map(|_| engine.appended())?,
                }
            }
        };
        Ok((OperationResult::Done, lsn))
    }

    fn inspect_queue(&self, address: &str, now: Time) -> Result<DeclaredQueue, Refusal> {
        let source = QueueSource::parse(address)?;
        self.rights.inspect_queue(address)?;
        self.engine.declare(&source, None, now)
    }

    fn declare_queue(&self, address: &str, arguments: &QueueArguments, now: Time) -> Result<DeclaredQueue, Refusal> {
        let source = QueueSource::parse(address)?;
        self.rights.declare_queue(address, &arguments.without_flags())?;
        let declared = self.engine.declare(&source, Some(arguments), now)?;
        // A `$queue/` address is always shared.
        if arguments.exclusive && !is_queue_address(address) {
            self.exclusive_queues.lock().add(self.engine.queue(&source)?);
        }
        Ok(declared)
    }

    fn purge_queue(&self, address: &str, now: Time) -> Performed {
        let source = QueueSource::parse(address)?;
        let queue = self.engine.admin().queue(source.queue().as_str());
        self.rights.purge_queue(address, queue.is_ok_and(|it| it.settings(now).queue_type == QueueType::Stream))?;
        self.engine.purge(&source, now).map(|removed| (OperationResult::Messages(removed.messages), removed.lsn))
    }

    fn delete_queue(&self, address: &str, only: DeleteConditions, now: Time) -> Performed {
        self.rights.configure_queue(address)?;
        match self.engine.delete(&QueueSource::parse(address)?, only, now) {
            // Another client's delete of it may not be on disk yet.
            Err(Refusal::NoSuchQueue(_)) => Ok((OperationResult::Messages(0), self.engine.appended())),
            deleted => deleted.map(|removed| (OperationResult::Messages(removed.messages), removed.lsn)),
        }
    }

    fn allowed<'a>(&self, binding: Binding<'a>) -> Result<Binding<'a>, Refusal> {
        self.rights.bind(&binding).map(|()| binding)
    }

    fn bindings_like(&self, like: &Binding<'_>) -> Vec<BindingRef> {
        let mut bindings = self.services.exchanges().bindings_from(&self.engine, like.exchange);
        bindings.retain(|it| (it.destination(), it.routing_key()) == (like.to, like.routing_key));
        bindings
    }
}
