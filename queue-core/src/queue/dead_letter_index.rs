//! Which of a queue's messages are dead letters of which queue and group, so that they can be counted without reading,
//! and found with little.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use weir_model::{Offset, QueueName};

use crate::storage::OffsetSet;

/// Messages die in about the order in which they came, so few blocks span any one of them.
const BLOCK_LETTERS: u64 = 256;

#[derive(Default)]
pub(crate) struct DeadLetterIndex {
    /// The messages from here on have yet to be added.
    pub next: Offset,
    letters: BTreeMap<(QueueName, Option<String>), OffsetSet>,
    /// The lowest and highest offsets that the letters of each block had before they died.
    originals: BTreeMap<u64, RangeInclusive<Offset>>,
}

impl DeadLetterIndex {
    pub(crate) fn add(&mut self, offset: Offset, origin: QueueName, group: Option<String>, original: Option<Offset>) {
        self.letters.entry((origin, group)).or_default().insert(offset);
        if let Some(original) = original {
            let span = self.originals.entry(offset.0 / BLOCK_LETTERS).or_insert(original..=original);
            *span = original.min(*span.start())..=original.max(*span.end());
        }
    }

    /// Where the dead letters of the message that had this offset may be.
    pub(crate) fn blocks_with(&self, original: Offset) -> Vec<Range<Offset>> {
        self.originals
            .iter()
            .filter(|(_, span)| span.contains(&original))
            .map(|(&block, _)| offsets_of(block))
            .collect()
    }

    pub(crate) fn retain(&mut self, held: &OffsetSet) {
        self.letters.values_mut().for_each(|letters| *letters = letters.shared_with(held));
        self.letters.retain(|_, letters| !letters.is_empty());
        let holds_any = |Range { start, end }| held.first_from(start).is_some_and(|first| first < end);
        self.originals.retain(|&block, _| holds_any(offsets_of(block)));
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

fn offsets_of(block: u64) -> Range<Offset> {
    Offset(block * BLOCK_LETTERS)..Offset((block + 1) * BLOCK_LETTERS)
}
