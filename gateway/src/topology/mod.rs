//! Requests about queues, exchanges and bindings.

mod perform;

use weir_core::DeclaredQueue;
use weir_exchanges::{Binding, ExchangeSpec, StoredBinding};
use weir_model::{DeleteConditions, QueueArguments, Refusal, Time};

use crate::connection::{Gateway, GatewaySide};
use crate::operation::{Operation, OperationResult};
use crate::pending::PendingAnswer;
use crate::wire::{Answer, Request};

const SERVER_NAMED_PREFIX: &str = "amq.gen-";

impl Gateway {
    /// The name under which a client declares a queue: its own, or one that the broker chooses if it gives none.
    pub fn name_to_declare(&self, given: &str, now: Time) -> Result<String, Refusal> {
        if given.is_empty() {
            return Ok(self.backend().unique_name(SERVER_NAMED_PREFIX, now));
        }
        perform::check_unreserved(given).map(|()| given.to_owned())
    }

    /// Describes a queue that exists.
    pub fn inspect_queue(&self, address: &str, now: Time) -> PendingAnswer<DeclaredQueue> {
        self.request(Operation::InspectQueue(address.into()), OperationResult::queue, now)
    }

    /// As [`inspect_queue`](Self::inspect_queue), with the queue's type, flags and arguments.
    pub fn describe_queue(&self, address: &str, now: Time) -> PendingAnswer<(DeclaredQueue, QueueArguments)> {
        let read = |result| match result {
            OperationResult::QueueWithArguments(queue, arguments) => Some((queue, *arguments)),
            _ => None,
        };
        self.request(Operation::DescribeQueue(address.into()), read, now)
    }

    /// Declares a durable queue, unless one of that name exists.
    pub fn ensure_queue(&self, name: &str, now: Time) -> PendingAnswer<()> {
        self.change(Operation::EnsureQueue(name.into()), now)
    }

    /// Creates a queue, or checks that the one which exists agrees with `arguments`.
    pub fn declare_queue(&self, address: &str, arguments: &QueueArguments, now: Time) -> PendingAnswer<DeclaredQueue> {
        self.request(Operation::DeclareQueue(address.into(), arguments.clone().into()), OperationResult::queue, now)
    }

    /// Creates a transient queue that only this connection can read. Anyone can publish to it by its plain name.
    pub fn declare_reply_queue(&self, name: &str, auto_delete: bool, now: Time) -> PendingAnswer<DeclaredQueue> {
        let mut arguments = QueueArguments::default();
        (arguments.transient, arguments.exclusive, arguments.auto_delete) = (true, true, auto_delete);
        self.declare_queue(name, &arguments, now)
    }

    /// Answers with how many messages it has removed.
    pub fn purge_queue(&self, address: &str, now: Time) -> PendingAnswer<u64> {
        self.request(Operation::PurgeQueue(address.into()), OperationResult::messages, now)
    }

    /// Answers with how many messages it held. A queue that does not exist is no error, as on RabbitMQ.
    pub fn delete_queue(&self, address: &str, only: DeleteConditions, now: Time) -> PendingAnswer<u64> {
        self.request(Operation::DeleteQueue(address.into(), only), OperationResult::messages, now)
    }

    /// Deletes an exclusive queue of this connection, unless it has gone already.
    pub fn delete_exclusive_queue(&self, name: &str, now: Time) {
        _ = self.change(Operation::DeleteExclusiveQueues(Some(name.into())), now);
    }

    /// The connection has ended, and its exclusive queues end with it.
    pub fn close(&self, now: Time) {
        _ = self.change(Operation::DeleteExclusiveQueues(None), now);
    }

    /// Checks that an exchange exists.
    pub fn inspect_exchange(&self, name: &str, now: Time) -> PendingAnswer<()> {
        self.change(Operation::InspectExchange(name.into()), now)
    }

    pub fn declare_exchange(&self, name: &str, spec: ExchangeSpec, now: Time) -> PendingAnswer<()> {
        self.change(Operation::DeclareExchange(name.into(), spec), now)
    }

    pub fn delete_exchange(&self, name: &str, if_unused: bool, now: Time) -> PendingAnswer<()> {
        self.change(Operation::DeleteExchange { name: name.into(), if_unused }, now)
    }

    pub fn bind(&self, binding: Binding<'_>, now: Time) -> PendingAnswer<()> {
        self.change(Operation::Bind(binding.into()), now)
    }

    pub fn unbind(&self, binding: Binding<'_>, now: Time) -> PendingAnswer<()> {
        self.change(Operation::Unbind(binding.into()), now)
    }

    /// The bindings that differ from `like` in their arguments at most, each with its id.
    pub fn find_bindings(&self, like: Binding<'_>, now: Time) -> PendingAnswer<Vec<(u64, StoredBinding)>> {
        let read = |result| if let OperationResult::Bindings(bindings) = result { Some(bindings) } else { None };
        self.request(Operation::FindBindings(like.into()), read, now)
    }

    /// Removes the one among [those](Self::find_bindings) that has this id, if there is one.
    pub fn unbind_by_id(&self, like: Binding<'_>, id: u64, now: Time) -> PendingAnswer<()> {
        self.change(Operation::UnbindById(like.into(), id), now)
    }

    fn change(&self, operation: Operation, now: Time) -> PendingAnswer<()> {
        self.request(operation, |_| Some(()), now)
    }

    fn request<T: Send + 'static>(
        &self,
        operation: Operation,
        read: fn(OperationResult) -> Option<T>,
        now: Time,
    ) -> PendingAnswer<T> {
        match &self.side {
            GatewaySide::Local(local) => PendingAnswer::new(local.perform(operation, now))
                .map(move |result| read(result).expect("each operation has one kind of result")),
            GatewaySide::Remote(remote) => {
                let read = move |answer| if let Answer::Operated(result) = answer { read(result) } else { None };
                PendingAnswer::awaiting(remote.connection.ask(Request::Operate(operation)), read)
            }
        }
    }
}
