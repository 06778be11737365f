//! The exclusive queues of one connection.

use std::mem;

use rustc_hash::FxHashMap;
use weir_core::{Engine, QueueRef};
use weir_model::{DeleteConditions, QueueName, QueueSource, Time};

#[derive(Default)]
pub(crate) struct ExclusiveQueues {
    queues: FxHashMap<QueueName, QueueRef>,
    /// Kept only for a client on another node.
    changes: Option<Box<OwnershipChanges>>,
}

/// The queues that a connection has gained, and the ids of some that have gone.
pub(crate) type OwnershipChanges = (Vec<(u64, QueueName)>, Vec<u64>);

impl ExclusiveQueues {
    pub(crate) fn with_changes() -> Self {
        Self { changes: Some(Box::default()), ..Self::default() }
    }

    pub(crate) fn take_changes(&mut self) -> OwnershipChanges {
        self.changes.as_deref_mut().map(mem::take).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, queue: QueueRef) {
        let mut gone = Vec::new();
        if self.queues.len() == self.queues.capacity() {
            gone.extend(self.queues.extract_if(|_, queue| queue.is_deleted()).map(|(_, queue)| queue.id()));
        }
        let (id, name) = (queue.id(), queue.name().clone());
        gone.extend(self.queues.insert(name.clone(), queue).map(|earlier| earlier.id()).filter(|&it| it != id));
        if let Some(changes) = &mut self.changes {
            changes.0.push((id, name));
            changes.1.append(&mut gone);
        }
    }

    /// Deletes the one of this name, or else all, unless they have gone already.
    pub(crate) fn delete(&mut self, name: Option<&str>, engine: &Engine, now: Time) {
        let removed = match name {
            Some(name) => Vec::from_iter(self.queues.remove(name)),
            None => Vec::from_iter(mem::take(&mut self.queues).into_values()),
        };
        self.changes.iter_mut().for_each(|changes| changes.1.extend(removed.iter().map(QueueRef::id)));
        for queue in removed.into_iter().filter(|queue| !queue.is_deleted()) {
            // It fails only if the queue has just expired.
            _ = QueueSource::parse(queue.name().as_str())
                .and_then(|source| engine.delete(&source, DeleteConditions::default(), now));
        }
    }
}
