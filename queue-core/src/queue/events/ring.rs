//! A buffer of encoded events, which grows while the budget allows and then forgets its older half.
//!
//! Each entry follows its length, in two bytes.

use std::iter;
use std::sync::Arc;

use serde::Serialize;

use super::budget::{EventBudget, SMALLEST_RING};

const LENGTH_BYTES: usize = size_of::<u16>();

pub(super) struct EventRing {
    buffer: Box<[u8]>,
    len: usize,
    /// The serial of the last event that has been dropped or left out.
    pub forgotten_through: u64,
    budget: Arc<EventBudget>,
}

pub(super) fn entries(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let length = u16::from_le_bytes(*bytes.first_chunk()?);
        Some(&bytes.split_off(..LENGTH_BYTES + usize::from(length))?[LENGTH_BYTES..])
    })
}

impl EventRing {
    pub(super) fn new(budget: &Arc<EventBudget>) -> Self {
        Self { buffer: Box::default(), len: 0, forgotten_through: 0, budget: budget.clone() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// `entry` starts with its serial.
    pub(super) fn push(&mut self, serial: u64, entry: &impl Serialize) {
        while self.try_push(entry).is_none() {
            let doubled = (2 * self.buffer.len()).max(SMALLEST_RING);
            if self.budget.try_grow(self.buffer.len(), doubled) {
                self.reallocate(doubled);
            } else if self.len > 0 {
                self.forget_down_to(self.len / 2);
            } else {
                return self.forgotten_through = serial;
            }
        }
    }

    pub(super) fn follow_budget(&mut self) {
        let limit = self.budget.ring_limit();
        if self.buffer.len() > limit {
            self.forget_down_to(limit);
            self.budget.shrink(self.buffer.len(), limit);
            self.reallocate(limit);
        }
    }

    fn try_push(&mut self, entry: &impl Serialize) -> Option<()> {
        let (length, room) = self.buffer[self.len..].split_first_chunk_mut()?;
        let written = postcard::to_slice(entry, room).ok()?.len();
        *length = u16::try_from(written).ok()?.to_le_bytes();
        self.len += LENGTH_BYTES + written;
        Some(())
    }

    fn forget_down_to(&mut self, bytes: usize) {
        let (mut start, mut last) = (0, None);
        for entry in entries(self.bytes()) {
            if self.len - start <= bytes {
                break;
            }
            (start, last) = (start + LENGTH_BYTES + entry.len(), Some(entry));
        }
        let serial = last.map_or(0, |entry| postcard::from_bytes(entry).expect("it was encoded"));
        self.forgotten_through = self.forgotten_through.max(serial);
        self.buffer.copy_within(start..self.len, 0);
        self.len -= start;
    }

    fn reallocate(&mut self, size: usize) {
        let mut buffer = vec![0; size].into_boxed_slice();
        buffer[..self.len].copy_from_slice(self.bytes());
        self.buffer = buffer;
    }
}

impl Drop for EventRing {
    fn drop(&mut self) {
        self.budget.shrink(self.buffer.len(), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOTAL: usize = 64 << 10;

    fn filled(budget: &Arc<EventBudget>, events: u64) -> EventRing {
        let mut ring = EventRing::new(budget);
        (1..=events).for_each(|serial| ring.push(serial, &(serial, "some worker")));
        ring
    }

    fn assert_has_newest(ring: &EventRing, last: u64) {
        let serials = entries(ring.bytes()).map(|entry| postcard::from_bytes::<u64>(entry).unwrap());
        assert!(serials.eq(ring.forgotten_through + 1..=last));
    }

    #[test]
    fn rings_share_the_budget_and_the_largest_give_way() {
        let budget = Arc::new(EventBudget::default());
        budget.limit_to(TOTAL);
        let mut rings = vec![filled(&budget, 100_000)];
        assert_eq!(rings[0].buffer.len(), TOTAL / 2);
        for _ in 0..60 {
            rings.push(filled(&budget, 10));
            rings.iter_mut().for_each(EventRing::follow_budget);
            assert!(rings.iter().map(|ring| ring.buffer.len()).sum::<usize>() <= TOTAL);
        }
        assert_eq!(rings[0].buffer.len(), TOTAL / 4);
        assert_has_newest(&rings[0], 100_000);
        rings.iter().skip(1).for_each(|ring| assert_has_newest(ring, 10));
        assert!(rings.iter().skip(1).all(|ring| ring.forgotten_through == 0));

        drop(rings);
        assert_eq!(filled(&budget, 100_000).buffer.len(), TOTAL / 2);
    }
}
