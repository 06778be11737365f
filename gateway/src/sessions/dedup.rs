//! The ids of the last messages that have come over a bridge, by which one that is sent again is known.
//!
//! A queue's `dedup-id`s would not do: they are forgotten after minutes, an outage can last days, and ordinary topics
//! have none. A bridge sends only the messages in its window again, so a count bounds these instead.

use std::collections::{HashSet, VecDeque};

use super::table::SessionTableEntry;

/// The ids in one entry of the table. The last entry is written again for every batch.
const CHUNK_IDS: usize = 64;
/// Several times a bridge's window.
pub(super) const CHUNKS: usize = 64;

#[derive(Default)]
pub(crate) struct RecentDedupIds {
    /// Oldest first, each with its number.
    chunks: VecDeque<(u64, Vec<u64>)>,
    /// These, and those of the batch that is being published.
    known: HashSet<u64>,
}

impl RecentDedupIds {
    /// Takes the entries of the table in any order.
    pub(super) fn restore(&mut self, number: u64, ids: Vec<u64>) {
        self.known.extend(&ids);
        self.chunks.insert(self.chunks.partition_point(|&(earlier, _)| earlier < number), (number, ids));
    }

    /// False if the id is known. Otherwise it is from now on, and must be [kept](Self::keep) or
    /// [released](Self::release).
    pub(super) fn claim(&mut self, id: u64) -> bool {
        self.known.insert(id)
    }

    pub(super) fn release(&mut self, id: u64) {
        self.known.remove(&id);
    }

    /// Returns the entries that have changed. A new one has the name of the one that it pushes out.
    pub(super) fn keep(&mut self, ids: impl IntoIterator<Item = u64>, key: u64) -> Vec<SessionTableEntry> {
        let mut first_changed = u64::MAX;
        for id in ids {
            match self.chunks.back_mut() {
                Some((_, last)) if last.len() < CHUNK_IDS => last.push(id),
                last => {
                    let number = last.map_or(0, |(number, _)| *number + 1);
                    self.chunks.push_back((number, vec![id]));
                }
            }
            first_changed = first_changed.min(self.chunks[self.chunks.len() - 1].0);
        }
        let excess = self.chunks.len().saturating_sub(CHUNKS);
        self.chunks.drain(..excess).flat_map(|(_, ids)| ids).for_each(|id| _ = self.known.remove(&id));
        let changed = self.chunks.iter().filter(|(number, _)| *number >= first_changed);
        changed.map(|(number, ids)| SessionTableEntry::DedupIds { key, number: *number, ids: ids.clone() }).collect()
    }
}

pub(super) fn chunk_name(key: u64, number: u64) -> String {
    format!("{key}/d{}", number % CHUNKS as u64)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_table_holds_what_memory_does() {
        let (mut recent, mut table, mut next) = (RecentDedupIds::default(), HashMap::new(), 0);
        for count in [1, 63, 1, 5000, 700, 0, 2] {
            assert!((next..next + count).all(|id| recent.claim(id)));
            for entry in recent.keep(next..next + count, 7) {
                let SessionTableEntry::DedupIds { number, ids, .. } = entry else { unreachable!() };
                table.insert(chunk_name(7, number), (number, ids));
            }
            next += count;
            let mut restored = RecentDedupIds::default();
            table.values().cloned().for_each(|(number, ids)| restored.restore(number, ids));
            assert_eq!((&restored.chunks, &restored.known), (&recent.chunks, &recent.known));
            assert!((next.saturating_sub(4000)..next).all(|id| !restored.claim(id)));
        }
        assert!(recent.claim(0));
    }
}
