//! Requests about queues, exchanges and bindings as plain data, so that they can pass to another node.

use serde::{Deserialize, Serialize};
use weir_core::DeclaredQueue;
use weir_exchanges::{ExchangeSpec, StoredBinding};
use weir_model::{DeleteConditions, QueueArguments, Refusal};

/// The method of the same name on [`Gateway`](crate::Gateway) describes each.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Operation {
    InspectQueue(String),
    DescribeQueue(String),
    EnsureQueue(String),
    DeclareQueue(String, Box<QueueArguments>),
    PurgeQueue(String),
    DeleteQueue(String, DeleteConditions),
    /// The one of this name, or else all.
    DeleteExclusiveQueues(Option<String>),
    InspectExchange(String),
    DeclareExchange(String, ExchangeSpec),
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    Bind(StoredBinding),
    Unbind(StoredBinding),
    FindBindings(StoredBinding),
    UnbindById(StoredBinding, u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum OperationResult {
    Done,
    Messages(u64),
    Queue(DeclaredQueue),
    QueueWithArguments(DeclaredQueue, Box<QueueArguments>),
    Bindings(Vec<(u64, StoredBinding)>),
}

/// Why a client cannot enter a virtual host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VirtualHostError {
    NoSuchVirtualHost,
    Denied(Refusal),
}

impl OperationResult {
    pub(crate) fn queue(self) -> Option<DeclaredQueue> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }

    pub(crate) fn messages(self) -> Option<u64> {
        if let Self::Messages(messages) = self { Some(messages) } else { None }
    }
}
