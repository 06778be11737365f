//! The queues that exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::engine::Shared;
use crate::queue::{Contents, Queue};
use crate::record::{QueueKey, Record};
use crate::storage::log::Log;
use crate::{Lsn, QueueName, Refusal, Time};

/// Any publish can make a queue, and each takes memory.
const MAX_QUEUES: usize = 100_000;

pub(crate) struct Catalog(RwLock<Entries>);

struct Entries {
    queues: BTreeMap<QueueName, Arc<Queue>>,
    next_key: QueueKey,
}

/// The catalog as it is just before the record `replay_from`.
pub(crate) struct Cut {
    pub replay_from: Lsn,
    pub next_key: QueueKey,
    pub queues: Vec<Arc<Queue>>,
}

impl Catalog {
    pub(crate) fn new(queues: impl IntoIterator<Item = Arc<Queue>>, next_key: QueueKey) -> Self {
        let queues = queues.into_iter().map(|queue| (queue.name.clone(), queue)).collect();
        Self(RwLock::new(Entries { queues, next_key }))
    }

    pub(crate) fn find(&self, name: &str) -> Result<Arc<Queue>, Refusal> {
        self.0.read().queues.get(name).cloned().ok_or_else(|| Refusal::NoSuchQueue(name.into()))
    }

    /// Finds a queue for a client, and makes it if it is missing and `create` says so.
    pub(crate) fn open(&self, name: &str, create: bool, shared: &Shared, now: Time) -> Result<Arc<Queue>, Refusal> {
        match self.find(name) {
            Err(_) if create && self.0.read().queues.len() >= MAX_QUEUES => {
                Err(Refusal::TooMany { what: "queues", limit: MAX_QUEUES })
            }
            Err(_) if create => Ok(self.ensure(&QueueName::new(name)?, shared, now)),
            found => found,
        }
    }

    /// Finds or makes a queue that the broker itself needs, which no limit stands in the way of.
    pub(crate) fn ensure(&self, name: &QueueName, shared: &Shared, now: Time) -> Arc<Queue> {
        let Entries { queues, next_key } = &mut *self.0.write();
        let queue = queues.entry(name.clone()).or_insert_with(|| {
            let key = *next_key;
            next_key.0 += 1;
            let created = shared.log.append(&Record::CreateQueue { queue: key, name: name.clone() });
            shared.log.flush();
            Queue::new(key, name.clone(), Contents::empty(created), &shared.settings, now)
        });
        queue.clone()
    }

    pub(crate) fn cut(&self, log: &Log) -> Cut {
        let entries = self.0.read();
        let queues = entries.queues.values().cloned().collect();
        Cut { replay_from: log.appended().next(), next_key: entries.next_key, queues }
    }
}
