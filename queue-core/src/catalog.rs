//! The queues that exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::engine::Shared;
use crate::queue::{Contents, Groups, Queue, Turn};
use crate::record::{QueueKey, Record};
use crate::storage::log::Log;
use crate::{Lsn, Mode, Offset, QueueName, Refusal, Time};

/// Any publish can make a queue, and each takes memory.
const MAX_QUEUES: usize = 100_000;
const MAX_RETIRED_NAMES: usize = 10_000;

pub(crate) struct Catalog(RwLock<Entries>);

struct Entries {
    queues: BTreeMap<QueueName, Arc<Queue>>,
    history: History,
}

/// What the catalog remembers beyond the queues themselves, so that nothing is used twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    next_key: QueueKey,
    /// Where deleted queues had got to. A new queue of the same name goes on from there, so that a late
    /// acknowledgement or a saved position cannot mean another message.
    retired: BTreeMap<QueueName, (QueueKey, Offset)>,
}

impl History {
    pub(crate) fn created(&mut self, key: QueueKey, name: &QueueName) {
        self.next_key = QueueKey(key.0 + 1);
        self.retired.remove(name);
    }

    pub(crate) fn deleted(&mut self, key: QueueKey, name: QueueName, next_offset: Offset) {
        if next_offset > Offset(0) {
            self.retired.insert(name, (key, next_offset));
        }
        if self.retired.len() > MAX_RETIRED_NAMES {
            let oldest = self.retired.values().min().copied();
            self.retired.retain(|_, entry| Some(*entry) != oldest);
        }
    }
}

/// The catalog as it is just before the record `replay_from`.
pub(crate) struct Cut {
    pub replay_from: Lsn,
    pub history: History,
    pub queues: Vec<Arc<Queue>>,
}

impl Catalog {
    pub(crate) fn new(queues: impl IntoIterator<Item = Arc<Queue>>, history: History) -> Self {
        let queues = queues.into_iter().map(|queue| (queue.name.clone(), queue)).collect();
        Self(RwLock::new(Entries { queues, history }))
    }

    pub(crate) fn find(&self, name: &str) -> Result<Arc<Queue>, Refusal> {
        self.0.read().queues.get(name).cloned().ok_or_else(|| Refusal::NoSuchQueue(name.into()))
    }

    /// Finds a queue for a client, or makes one in `mode`.
    pub(crate) fn open(&self, name: &str, mode: Mode, shared: &Shared, now: Time) -> Result<Arc<Queue>, Refusal> {
        self.find(name).or_else(|_| {
            if self.0.read().queues.len() >= MAX_QUEUES {
                return Err(Refusal::TooMany { what: "queues", limit: MAX_QUEUES });
            }
            Ok(self.ensure(&QueueName::new(name)?, mode, shared, now))
        })
    }

    /// Finds or makes a queue that the broker itself needs, which no limit stands in the way of. A type in the
    /// configuration goes before `mode`.
    pub(crate) fn ensure(&self, name: &QueueName, mode: Mode, shared: &Shared, now: Time) -> Arc<Queue> {
        let Entries { queues, history } = &mut *self.0.write();
        let queue = queues.entry(name.clone()).or_insert_with(|| {
            let key = history.next_key;
            let first = history.retired.get(name).map_or(Offset(0), |&(_, next)| next);
            let mode = shared.settings.queues.get(name).and_then(|own| own.mode).unwrap_or(mode);
            history.created(key, name);
            let created = shared.log.append(&Record::CreateQueue { queue: key, name: name.clone(), mode, first });
            shared.log.flush();
            Queue::new(key, name.clone(), Contents::empty(mode, first, created), &shared.settings, now)
        });
        queue.clone()
    }

    /// Deletes a queue if `check` allows it, and returns what that did. The name is not free until the queue is gone.
    pub(crate) fn delete<T>(
        &self,
        name: &QueueName,
        shared: &Shared,
        now: Time,
        check: impl FnOnce(&mut Groups, &mut Turn<'_>) -> Result<T, Refusal>,
    ) -> Result<(T, Lsn), Refusal> {
        let mut entries = self.0.write();
        let queue = entries.queues.get(name).cloned().ok_or_else(|| Refusal::NoSuchQueue(name.as_str().into()))?;
        queue.turn(shared, now, |groups, turn| {
            let checked = check(groups, turn)?;
            groups.delete(turn);
            entries.queues.remove(name);
            entries.history.deleted(queue.key, name.clone(), turn.contents.ledger.next_offset);
            drop(entries);
            Ok((checked, turn.contents.applied))
        })
    }

    pub(crate) fn cut(&self, log: &Log) -> Cut {
        let entries = self.0.read();
        let queues = entries.queues.values().cloned().collect();
        Cut { replay_from: log.appended().next(), history: entries.history.clone(), queues }
    }
}
