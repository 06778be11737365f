//! The keys and offsets that queues have used, so that none is used twice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_model::{Offset, QueueName};

use super::QueueSpec;
use crate::namespace::Namespace;
use crate::storage::QueueNumber;

/// Bounds the memory for the names of deleted queues, since any publish can create a queue.
const MAX_RETIRED_NAMES: usize = 10_000;

type RetiredName = (Namespace, QueueName);

/// What the catalog remembers beyond the queues themselves, so that nothing is used twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CatalogHistory {
    pub next_key: QueueNumber,
    /// The next offsets of deleted durable queues. A new queue of the same name continues from there, so that a late
    /// ack or a saved position cannot refer to another message.
    retired: BTreeMap<RetiredName, (QueueNumber, Offset)>,
    /// The names in `retired`, in the order in which they are forgotten. It is built when the first has to be.
    #[serde(skip)]
    by_age: Option<BTreeMap<QueueNumber, RetiredName>>,
    /// No new queue starts below this. A repair raises it, since a queue may have been lost along with its name.
    floor: Offset,
}

impl CatalogHistory {
    pub(crate) fn first_offset(&self, host: &Namespace, name: &QueueName) -> Offset {
        let retired = self.retired.get(&(host.clone(), name.clone())).map_or(Offset(0), |&(_, next)| next);
        if host.is_internal() { retired } else { retired.max(self.floor) }
    }

    /// The highest of all keys and offsets.
    pub(crate) fn highest_number(&self) -> u64 {
        self.retired.values().map(|(_, next)| next.0).fold(self.next_key.0.max(self.floor.0), u64::max)
    }

    /// No new queue gets this key.
    pub(crate) fn reserve(&mut self, key: QueueNumber) {
        self.next_key = self.next_key.max(QueueNumber(key.0 + 1));
    }

    /// Skips the offsets that lost records may have used: any queue may have got to `reached` and then stored
    /// `messages` more. Returns the new floor.
    pub(crate) fn skip(&mut self, messages: u64, reached: Offset) -> Offset {
        self.retired.values_mut().for_each(|(_, next)| next.0 += messages);
        self.floor = Offset(self.floor.max(reached).0 + messages);
        self.floor
    }

    pub(crate) fn created(&mut self, key: QueueNumber, spec: &QueueSpec) {
        self.next_key = QueueNumber(key.0 + 1);
        self.forget(&(spec.host.clone(), spec.name.clone()));
    }

    pub(crate) fn deleted(&mut self, key: QueueNumber, host: Namespace, name: QueueName, next_offset: Offset) {
        if next_offset > Offset(0) && !host.is_internal() {
            let name = (host, name);
            self.forget(&name);
            self.by_age.iter_mut().for_each(|by_age| _ = by_age.insert(key, name.clone()));
            self.retired.insert(name, (key, next_offset));
        }
        if self.retired.len() > MAX_RETIRED_NAMES {
            let by_age = || self.retired.iter().map(|(name, &(key, _))| (key, name.clone())).collect();
            let oldest = self.by_age.get_or_insert_with(by_age).pop_first();
            oldest.inspect(|(_, name)| _ = self.retired.remove(name));
        }
    }

    fn forget(&mut self, name: &RetiredName) {
        if let Some(((key, _), by_age)) = self.retired.remove(name).zip(self.by_age.as_mut()) {
            by_age.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn name(number: u64) -> RetiredName {
        (Namespace::new(Namespace::DEFAULT), QueueName::new(&format!("q{number}")).unwrap())
    }

    fn delete(history: &mut CatalogHistory, key: u64, (host, name): RetiredName) {
        history.deleted(QueueNumber(key), host, name, Offset(7));
    }

    #[test]
    fn the_names_of_the_oldest_queues_are_forgotten_also_after_a_restart() {
        let (mut history, most) = (CatalogHistory::default(), MAX_RETIRED_NAMES as u64);
        (0..=most).for_each(|key| delete(&mut history, key, name(key)));
        delete(&mut history, most + 1, name(1));
        delete(&mut history, most + 2, name(most + 2));
        history = postcard::from_bytes(&postcard::to_stdvec(&history).unwrap()).unwrap();
        delete(&mut history, most + 3, name(most + 3));
        let first_offsets = [0, 1, 2, 3, 4].map(name).map(|(host, name)| history.first_offset(&host, &name).0);
        assert_eq!((first_offsets, history.retired.len()), ([0, 7, 0, 0, 7], MAX_RETIRED_NAMES));
    }

    #[test]
    fn a_delete_costs_no_more_once_names_must_be_forgotten() {
        let (mut history, mut keys) = (CatalogHistory::default(), 0..);
        // The fastest of many is one that nothing else on the machine has interrupted.
        let mut fastest_of = |count| {
            let times = keys.by_ref().take(count).map(|key| {
                let start = Instant::now();
                delete(&mut history, key, name(key));
                start.elapsed()
            });
            times.min().unwrap()
        };
        let [_, before, _, after] = [MAX_RETIRED_NAMES - 200, 200, 1, 200].map(&mut fastest_of);
        assert!(after < 20 * before, "{after:?} against {before:?}");
    }
}
