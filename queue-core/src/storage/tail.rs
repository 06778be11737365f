//! A queue's messages since the last checkpoint, which are in memory and in the log.

use std::collections::VecDeque;

use super::store::Stored;
use super::weight::Weight;
use crate::{Offset, Time};

/// What a slot costs besides its message's own bytes, with allocator headers and the reference count.
const SLOT_BYTES: u64 = size_of::<Option<Stored>>() as u64 + 48;

#[derive(Default)]
pub(super) struct Tail {
    /// One slot per offset from `start`. A released message leaves `None`, but never at the front.
    slots: VecDeque<Option<Stored>>,
    start: Offset,
    weight: Weight,
}

impl Tail {
    pub(super) fn starting_at(start: Offset) -> Self {
        Self { start, ..Self::default() }
    }

    pub(super) fn start(&self) -> Offset {
        self.start
    }

    pub(super) fn weight(&self) -> Weight {
        self.weight
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.weight.whole + self.slots.len() as u64 * SLOT_BYTES
    }

    pub(super) fn push(&mut self, stored: Stored) {
        self.weight = self.weight + Weight::of(&stored.message);
        self.slots.push_back(Some(stored));
    }

    pub(super) fn get(&self, offset: Offset) -> Option<&Stored> {
        self.slots.get(offset.0.checked_sub(self.start.0)? as usize)?.as_ref()
    }

    pub(super) fn release(&mut self, offset: Offset) {
        let slot = self.slots[(offset.0 - self.start.0) as usize].take();
        self.forget(slot);
        self.trim(self.start);
    }

    /// The first offset from which every message was stored at `time` or later.
    pub(super) fn first_at(&self, time: Time) -> Offset {
        let (mut low, mut high) = (0, self.slots.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.slots.range(middle..high).flatten().next() {
                Some(stored) if stored.at < time => low = middle + 1,
                _ => high = middle,
            }
        }
        Offset(self.start.0 + low as u64)
    }

    pub(super) fn snapshot(&self) -> Vec<(Offset, Stored)> {
        let slots = (self.start.0..).map(Offset).zip(&self.slots);
        slots.filter_map(|(offset, slot)| Some((offset, slot.clone()?))).collect()
    }

    /// A checkpoint has taken what is below `below`.
    pub(super) fn spilled(&mut self, below: Offset) {
        self.trim(below);
        self.slots.shrink_to(2 * self.slots.len());
    }

    /// Drops the slots below `below`, and the empty ones that follow.
    fn trim(&mut self, below: Offset) {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.is_none() || self.start < below) {
            self.forget(slot);
            self.start = self.start.next();
        }
    }

    fn forget(&mut self, slot: Option<Stored>) {
        if let Some(stored) = slot {
            self.weight = self.weight - Weight::of(&stored.message);
        }
    }
}
