//! Which of a queue's messages are dead letters of which queue and group, so that they can be counted without reading.

use std::collections::BTreeMap;

use weir_model::{Offset, QueueName};

use crate::storage::OffsetSet;

#[derive(Default)]
pub(crate) struct DeadLetterIndex {
    /// The messages from here on have yet to be added.
    pub next: Offset,
    letters: BTreeMap<(QueueName, Option<String>), OffsetSet>,
}

impl DeadLetterIndex {
    pub(crate) fn add(&mut self, offset: Offset, origin: QueueName, group: Option<String>) {
        self.letters.entry((origin, group)).or_default().insert(offset);
    }

    pub(crate) fn retain(&mut self, held: &OffsetSet) {
        self.letters.values_mut().for_each(|letters| *letters = letters.shared_with(held));
        self.letters.retain(|_, letters| !letters.is_empty());
    }

    /// None stands for any.
    pub(crate) fn matching(&self, origin: Option<&QueueName>, group: Option<&str>) -> OffsetSet {
        let mut found = OffsetSet::default();
        for ((queue, failed_by), letters) in &self.letters {
            if origin.is_none_or(|origin| origin == queue) && (group.is_none() || group == failed_by.as_deref()) {
                found.absorb(letters.clone());
            }
        }
        found
    }
}
